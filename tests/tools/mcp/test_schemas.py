import json
import re

from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from desktop.tools.mcp.schemas import ArgumentSchema, assign_unique_names

KEYWORDS = "type properties required items anyOf oneOf allOf enum const $ref minimum maxItems default nullable a b"
STRING_VALUES = st.sampled_from(
    ["string", "array", "object", "#", "#/properties/a", "https://example.org/s", "a", "b", ""]
)
ARBITRARY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | STRING_VALUES,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), children, max_size=5)
    ),
)


@given(ARBITRARY_JSON, ARBITRARY_JSON)
def test_any_schema_becomes_a_valid_and_flat_one(root_schema, subschema):
    for source in (root_schema, {"properties": {"a": subschema, "b": root_schema}}):
        schema = ArgumentSchema(source).schema
        Draft202012Validator.check_schema(schema)
        json.dumps(schema, allow_nan=False)
        assert schema["type"] == "object"
        assert set(schema) <= {"type", "properties", "required", "additionalProperties"}


@given(st.lists(st.text(max_size=80) | st.sampled_from(["a.b", "a_b", "a b"]), max_size=12))
def test_names_are_acceptable_and_distinct(names):
    assigned_names = assign_unique_names(dict(enumerate(names))).values()
    assert len(set(assigned_names)) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in assigned_names)


def test_exponential_reference_expansion_is_bounded():
    levels = {str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefghij"}} for n in range(30)}
    assert len(json.dumps(ArgumentSchema({"$ref": "#/$defs/0", "$defs": levels}).schema)) < 20_000


def test_simplification_accepts_what_the_original_schema_accepts():
    properties = {
        "code": {"oneOf": [{"type": "string", "pattern": "^a"}, {"type": "string", "pattern": "^b"}]},
        "pair": {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}},
        "tags": {"type": "object", "patternProperties": {"^t": {}}, "additionalProperties": False},
        "maybe": {"type": "string", "nullable": True},
        "who": {"allOf": [{"$ref": "#/definitions/who"}, {"properties": {"age": {"type": "integer"}}}]},
    }
    person_schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    argument_schema = ArgumentSchema(
        {"properties": properties, "definitions": {"who": person_schema}, "required": ["maybe"]}
    )
    call_arguments = {"code": "a1", "pair": ["x", 1], "tags": {"t1": 1}, "maybe": None, "who": {"name": "x", "age": 3}}
    assert argument_schema.validate_arguments(call_arguments) == call_arguments
    assert list(argument_schema.schema["properties"]["who"]["properties"]) == ["age", "name"]
