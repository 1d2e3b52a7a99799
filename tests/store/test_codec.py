import dataclasses
import itertools
import json
import typing
from typing import Any, Literal, get_args, get_origin

import pytest

from desktop.agent.approval.previews import Preview
from desktop.agent.messages import Message, Reply, ToolCall
from desktop.store.codec import dump_json
from desktop.store.message_codecs import MESSAGE_CODECS
from desktop.store.preview_codecs import PREVIEW_CODECS


def make_sample(annotation, counter):
    """Build a value of type `annotation` in which no field has its default and no two strings are equal."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        values = {}
        for field in dataclasses.fields(annotation):
            hint = hints[field.name]
            if hint is bool:
                values[field.name] = field.default is not True
            elif get_origin(hint) is Literal:
                values[field.name] = next((value for value in get_args(hint) if value != field.default), field.default)
            else:
                values[field.name] = make_sample(hint, counter)
        return annotation(**values)
    if origin is typing.Union:
        return make_sample(arguments[0], counter)
    if origin is Literal:
        return arguments[-1]
    if origin in (tuple, list, frozenset):
        return origin(make_sample(argument, counter) for argument in arguments if argument is not ...)
    if origin is not None:  # a mapping
        return {make_sample(arguments[0], counter): make_sample(arguments[1], counter)}
    if annotation is bool:
        return True
    return (str if annotation is Any else annotation)(next(counter))


@pytest.mark.parametrize(
    ("table", "value_type"),
    [
        *((MESSAGE_CODECS, member) for member in get_args(Message)),
        *((PREVIEW_CODECS, member) for member in get_args(Preview)),
    ],
    ids=lambda parameter: getattr(parameter, "__name__", ""),
)
def test_every_field_has_a_codec_entry(table, value_type):
    original = make_sample(value_type, itertools.count(1))
    kind, body = table.encode_value(original)
    decoded = table.decode_value(kind, json.loads(dump_json(body)))
    assert dataclasses.asdict(decoded) == dataclasses.asdict(original)  # `==` would skip `compare=False` fields


def test_non_finite_numbers_are_stored_as_null():
    _, body = MESSAGE_CODECS.encode_value(Reply(calls=(ToolCall("1", "tool", {"a": float("nan"), "b": float("inf")}),)))
    assert json.loads(dump_json(body))["calls"][0]["arguments"] == {"a": None, "b": None}
