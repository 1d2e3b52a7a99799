"""Validating parsed TOML against dataclass types. pydantic is not used, because it takes as long to import as Qt."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from desktop.settings.errors import InvalidSettingError

_TYPE_DESCRIPTIONS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def validate_table(value_types: Mapping[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    """Return `table` with each value converted to its type in `value_types`, or raise InvalidSettingError."""
    values = {}
    for key, value in table.items():
        if key not in value_types:
            raise InvalidSettingError(key, f"is not a setting; those that can stand here are {', '.join(value_types)}")
        try:
            values[key] = _validate_value(value_types[key], value)
        except InvalidSettingError as error:
            raise InvalidSettingError(f"{key}.{error.key}".rstrip("."), error.reason) from None
    return values


def find_line_number(key: str, text: str) -> int:
    """Return the line of `text` that sets the dotted `key` or, if there is none, its closest enclosing table."""
    table_name = ""
    best_line_number = 1
    best_prefix_length = 0
    for line_number, line in enumerate(text.split("\n"), 1):
        if not (match := re.match(r"\s*(?:\[(?P<table>[^\]]+)\]|(?P<key>[^=#]+)=)", line)):
            continue
        line_key = ".".join(part.strip(" \t\"'") for part in (match["table"] or match["key"]).split("."))
        if match["table"]:
            table_name = line_key
        elif table_name:
            line_key = f"{table_name}.{line_key}"
        prefix_length = _get_shared_prefix_length(key, line_key)
        if prefix_length > best_prefix_length:
            best_line_number = line_number
            best_prefix_length = prefix_length
    return best_line_number


def _get_shared_prefix_length(first_key: str, second_key: str) -> int:
    """Return the length of the shorter dotted key if it equals or encloses the other, and otherwise 0."""
    shorter_key, longer_key = sorted((first_key, second_key), key=len)
    return len(shorter_key) if f"{longer_key}.".startswith(f"{shorter_key}.") else 0


def _validate_value(value_type: Any, value: Any) -> Any:
    origin = get_origin(value_type)
    type_arguments = get_args(value_type)
    if origin is tuple:
        if not isinstance(value, list):
            raise InvalidSettingError("", "must be a list, in [square brackets]")
        return tuple(_validate_value(type_arguments[0], item) for item in value)
    if origin is dict or dataclasses.is_dataclass(value_type):
        if not isinstance(value, dict):
            raise InvalidSettingError("", "must be a table")
        if origin is dict:
            return validate_table(dict.fromkeys(value, type_arguments[1]), value)
        field_types = {field.name: field.type for field in dataclasses.fields(value_type)}
        return value_type(**validate_table(field_types, value))
    if origin is Literal and value not in type_arguments:
        choices = ", ".join(f'"{choice}"' for choice in type_arguments if choice)
        raise InvalidSettingError("", f"must be one of {choices}")
    is_int_for_float = value_type is float and type(value) is int
    if value_type in _TYPE_DESCRIPTIONS and type(value) is not value_type and not is_int_for_float:
        raise InvalidSettingError("", f"must be {_TYPE_DESCRIPTIONS[value_type]}")
    if value_type in (int, float) and not value >= 0:  # this form also rejects NaN
        raise InvalidSettingError("", "cannot be negative")
    return value
