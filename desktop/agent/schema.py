"""Converts a function's parameters to a JSON Schema, and validates the model's arguments against them."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, get_type_hints

lazy import pydantic
lazy from pydantic import ValidationError

from desktop.agent.messages import JsonObject

_SUBSCHEMA_KEYWORDS = {
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
}
_SUBSCHEMA_MAP_KEYWORDS = {"properties", "patternProperties"}


class ToolSignature:
    """The schema and validator for the parameters of `function`, except the first `skipped_parameter_count`.

    Each takes milliseconds to build, so both are built on first use.
    """

    def __init__(self, function: Callable[..., Any], skipped_parameter_count: int = 0) -> None:
        self._function = function
        self._skipped_parameter_count = skipped_parameter_count

    @cached_property
    def schema(self) -> JsonObject:
        return _flatten_schema(self._model.model_json_schema())

    @cached_property
    def _model(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self._function, include_extras=True)
        parameters = list(inspect.signature(self._function).parameters.values())[self._skipped_parameter_count :]
        fields: JsonObject = {
            parameter.name: (
                hints.get(parameter.name, Any),
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for parameter in parameters
        }
        # Unknown arguments are rejected, because the model may rely on one, such as `append`.
        config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        return pydantic.create_model(self._function.__name__, __config__=config, **fields)

    def validate_arguments(self, arguments: JsonObject) -> JsonObject:
        """Return `arguments` converted to the parameter types, or raise `ValueError` naming the invalid ones."""
        # Models write null for an optional argument that they mean to leave out.
        optional_names = {name for name, field in self._model.model_fields.items() if not field.is_required()}
        provided_arguments = {
            name: _parse_json_string(value, self.schema["properties"].get(name, {}))
            for name, value in arguments.items()
            if value is not None or name not in optional_names
        }
        try:
            return dict(self._model.model_validate(provided_arguments))
        except ValidationError as error:
            error_messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:8])
            raise ValueError("; ".join(error_messages)) from None


def _parse_json_string(value: Any, schema: JsonObject) -> Any:
    """Parse `value` if `schema` expects an array or object and the model sent one as a JSON string."""
    if isinstance(value, str) and schema.get("type") in ("array", "object"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _flatten_schema(schema: JsonObject) -> JsonObject:
    """Inline references and drop keywords that only cost tokens. Small models and some servers need a flat schema."""
    definitions = schema.get("$defs", {})
    recursive_names: list[str] = []  # a recursive model cannot be inlined, so it keeps its definition

    def flatten_node(node: Any, ancestors: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [flatten_node(item, ancestors) for item in node]
        if not isinstance(node, dict):
            return node
        if reference := node.get("$ref"):
            name = reference.rpartition("/")[2]
            if name in ancestors:
                if name not in recursive_names:
                    recursive_names.append(name)
                return {"$ref": reference}
            return flatten_node(definitions[name] | _omit_keys(node, "$ref"), (*ancestors, name))
        if "anyOf" in node:
            options = [option for option in node["anyOf"] if option != {"type": "null"}]
            if len(options) == 1:
                return flatten_node(options[0] | _omit_keys(node, "anyOf"), ancestors)
            node = node | {"anyOf": options}
        flat_node = _omit_keys(node, "title", "$defs", "discriminator")
        if not flat_node.get("default"):
            flat_node.pop("default", None)
        if flat_node.get("additionalProperties") is False:
            del flat_node["additionalProperties"]
        for keyword in flat_node.keys() & _SUBSCHEMA_KEYWORDS:
            flat_node[keyword] = flatten_node(flat_node[keyword], ancestors)
        for keyword in flat_node.keys() & _SUBSCHEMA_MAP_KEYWORDS:
            flat_node[keyword] = {
                key: flatten_node(subschema, ancestors) for key, subschema in flat_node[keyword].items()
            }
        return flat_node

    flat_schema: JsonObject = flatten_node(schema, ())
    for name in recursive_names:  # flattening a definition may append to this list
        flat_schema.setdefault("$defs", {})[name] = flatten_node(definitions[name], (name,))
    return flat_schema


def _omit_keys(mapping: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in mapping.items() if key not in keys}
