from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from desktop.agent.tool import tool


class Address(BaseModel):
    title: str


class Person(BaseModel):
    kind: Literal["person"]
    address: Address | None = None


class Group(BaseModel):
    kind: Literal["group"]
    groups: list[Group] = []


PERSON = {"kind": "person", "address": {"title": "Home"}}


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        (dict[str, Person], {"a": PERSON}, {"a": {"kind": "person", "address": {}}}),
        (tuple[Person, int], [PERSON, 1], [{}, 1]),
        (Group, {"kind": "group", "groups": [{"kind": "group"}]}, {"kind": "group", "groups": [PERSON]}),
        (Annotated[Person | Group, Field(discriminator="kind")], PERSON, {"kind": "other"}),
    ],
)
def test_every_reference_in_a_nested_model_resolves(annotation, valid, invalid):
    def register(value):
        return value

    register.__annotations__ = {"value": annotation}
    validator = jsonschema.Draft202012Validator(tool(register).schema)
    assert validator.is_valid({"value": valid})
    assert not validator.is_valid({"value": invalid})
