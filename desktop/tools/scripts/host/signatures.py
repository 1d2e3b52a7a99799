"""Converts between a tool's JSON Schema and a Python function: its signature text and its call arguments."""

import datetime
import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import PurePosixPath

from desktop.agent.messages import JsonObject
from desktop.agent.tool import Tool, ToolError

_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# What a function returns in a script, where that differs from the tool's description.
_RETURN_DESCRIPTIONS = {
    "list_files": "[{path, size, modified}], one a file",
    "read_file": "the whole text",
    "read_mail": "the whole text",
    "find_duplicates": "[[path]], oldest first",
    "find_documents": "[{path, id, passage}]",
    "list_events": "[{id, title, start, end, location, attendees, …}]",
    "search_mail": "[{id, from, to, subject, date, is_list}]",
    "extract_fields": "[{source, <fields>, error}]",
}


def format_signature(tool: Tool) -> str:
    required_names = tool.schema.get("required", ())
    parameters = (
        f"{name}: {_format_type(schema)}{'' if name in required_names else ' = …'}"
        for name, schema in tool.schema.get("properties", {}).items()
    )
    return_suffix = f" -> {_RETURN_DESCRIPTIONS[tool.name]}" if tool.name in _RETURN_DESCRIPTIONS else ""
    return f"{tool.name}({', '.join(parameters)}){return_suffix}"


def format_help(tools: Iterable[Tool]) -> str:
    return "\n".join(f"{format_signature(tool)}\n  {tool.description}" for tool in tools)


def bind_arguments(tool: Tool, positional: Sequence[object], keywords: Mapping[str, object]) -> JsonObject:
    """Return the call's arguments by name, as JSON values. Raise ToolError if they do not fit the signature."""
    names = list(tool.schema.get("properties", {}))
    if len(positional) > len(names):
        raise ToolError(f"Bad arguments: it takes at most {len(names)}, and got {len(positional)}.")
    arguments = dict(zip(names, positional, strict=False))
    if repeated_names := arguments.keys() & keywords.keys():
        raise ToolError(f"Bad arguments: {', '.join(sorted(repeated_names))} was given twice.")
    try:
        json_arguments: JsonObject = json.loads(json.dumps(arguments | dict(keywords), default=_convert_value))
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"Bad arguments: {error}.") from None
    for name, value in json_arguments.items():
        # A single item stands for a list of one. Otherwise a whole run would fail on `to="a@example.org"`.
        if isinstance(value, str | dict) and value and tool.schema["properties"].get(name, {}).get("type") == "array":
            json_arguments[name] = [value]
    return json_arguments


def _convert_value(value: object) -> object:
    match value:
        case Decimal():
            return format(value, "f")
        case PurePosixPath() | datetime.date() | datetime.time():
            return str(value)
        case set() | frozenset():
            return sorted(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be passed to a tool")


def _format_type(schema: JsonObject) -> str:
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_format_type, schema["anyOf"]))
    if schema.get("type") == "array":
        return f"list[{_format_type(schema.get('items', {}))}]"
    if schema.get("type") == "object":
        return f"{{{', '.join(schema['properties'])}}}" if "properties" in schema else "dict"
    return _TYPE_NAMES.get(schema.get("type", ""), "object")
