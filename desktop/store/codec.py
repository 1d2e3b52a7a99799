"""Converts values to and from stored JSON.

The string keys in `message_codecs.py` and `preview_codecs.py` are the storage format; no Python name is.
To add a field, add `**encode_optional_field("key", value.field, default)` to the type's encoder and
`field=body.get("key", default)` to its decoder. To add a message or preview kind, add a `Codec` to its table.
Increase `FORMAT_VERSION` when an older Sayso would misread the new data.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from desktop.agent.messages import (
    JsonObject,
)

FORMAT_VERSION = 1

_JSON_DECODER = json.JSONDecoder()


class UnknownKindError(ValueError):
    """A message or preview `kind` has no codec, so a newer Sayso wrote it."""


@dataclass(frozen=True)
class Codec[T]:
    """Converts instances of `value_type` to and from the JSON object that is stored under `kind`."""

    kind: str
    value_type: type[T]
    encode: Callable[[T], JsonObject]
    decode: Callable[[JsonObject], T]


class CodecTable[T]:
    """The codecs of a union's members, indexed by stored kind and by Python type."""

    def __init__(self, *codecs: Codec[Any]) -> None:
        self._by_kind: dict[str, Codec[T]] = {codec.kind: codec for codec in codecs}
        self._by_type: dict[type[T], Codec[T]] = {codec.value_type: codec for codec in codecs}

    def encode_value(self, value: T) -> tuple[str, JsonObject]:
        """Return the stored kind and body of `value`."""
        codec = self._by_type[type(value)]
        return codec.kind, codec.encode(value)

    def decode_value(self, kind: str, body: JsonObject) -> T:
        """Raise `UnknownKindError` for an unknown `kind`, and one of `DECODE_ERRORS` for a malformed `body`."""
        if kind not in self._by_kind:
            raise UnknownKindError(kind)
        return self._by_kind[kind].decode(body)


DECODE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def encode_optional_field(key: str, value: object, default: object) -> JsonObject:
    """Return the entry for a field added after format 1. It is omitted at `default`, so old chats export unchanged."""
    return {} if value == default else {key: value}


def dump_json(value: object, indent: int | None = None) -> str:
    """Serialize `value` as strict JSON. NaN and infinity, which a model may put in arguments, become null."""
    separators = (",", ": " if indent else ":")
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent, separators=separators)
    except ValueError:
        return dump_json(json.loads(json.dumps(value), parse_constant=lambda constant: None), indent)


def load_json(text: str) -> Any:
    """Parse the output of `dump_json`. This is about 30% faster than `json.loads`, which also scans for whitespace."""
    value, end_index = _JSON_DECODER.raw_decode(text)
    if end_index != len(text):
        raise ValueError(f"Unexpected data after the JSON value, at index {end_index}")
    return value
