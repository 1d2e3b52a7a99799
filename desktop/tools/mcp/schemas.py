"""Simplifies a server's JSON Schema to the subset that every provider accepts.

One unsupported schema would fail a whole model request. Simplification only relaxes constraints, and removes all
references and regular expressions. Arguments are validated against the simplified schema, so validation never rejects a
call that the server would accept, fetches no URL, and cannot hang.
"""

import math
import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator

from desktop.agent.messages import JsonObject
from desktop.agent.tool import ToolError
from desktop.tools.mcp.configuration.server_config import compute_json_digest

MAX_SCHEMA_DEPTH = 12
MAX_SCHEMA_NODES = 500
MAX_TEXT_CHARACTERS = 2000
MAX_CHOICES = 500
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_BOUND_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LENGTH_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")


class ArgumentSchema:
    """A tool's simplified input schema, in which property names that providers reject have aliases."""

    def __init__(self, schema: object) -> None:
        self._root = schema
        self._remaining_nodes = MAX_SCHEMA_NODES
        root_schema = self._simplify_schema(schema, 0, ())
        # No provider accepts a top-level `anyOf`, so the properties of its options are merged.
        options = root_schema.get("anyOf", ())
        properties: JsonObject = {}
        for option in [*options, root_schema]:
            for name, subschema in option.get("properties", {}).items():
                properties[name] = (
                    {"anyOf": [properties[name], subschema]}
                    if properties.get(name, subschema) != subschema
                    else subschema
                )
        aliases = assign_unique_names({name: name for name in properties})
        self._server_names_by_alias = {alias: name for name, alias in aliases.items()}
        self.schema: JsonObject = {
            "type": "object",
            "properties": {aliases[name]: subschema for name, subschema in properties.items()},
        }
        if required := [aliases[name] for name in root_schema.get("required", ()) if name in aliases]:
            self.schema["required"] = required
        if "additionalProperties" in root_schema and not options:
            self.schema["additionalProperties"] = root_schema["additionalProperties"]

    def validate_arguments(self, arguments: JsonObject) -> JsonObject:
        """Return `arguments` without invalid top-level nulls, or raise `ToolError` if they violate the schema."""
        if errors := list(self._validator.iter_errors(arguments)):
            # Models write null for an optional argument that they mean to leave out.
            null_names = {error.path[0] for error in errors if error.instance is None and len(error.path) == 1}
            arguments = {name: value for name, value in arguments.items() if name not in null_names}
            errors = list(self._validator.iter_errors(arguments))
        if errors:
            error_messages = (
                f"{'.'.join(map(str, error.path)) or 'arguments'}: {error.message[:300]}" for error in errors[:8]
            )
            raise ToolError(f"Bad arguments: {'; '.join(error_messages)}. Call it again as its schema says.")
        return arguments

    def restore_server_names(self, arguments: JsonObject) -> JsonObject:
        """Return `arguments` with each alias replaced by the server's property name."""
        return {self._server_names_by_alias.get(name, name): value for name, value in arguments.items()}

    @cached_property
    def _validator(self) -> Draft202012Validator:
        return Draft202012Validator(self.schema)

    def _simplify_schema(self, schema: Any, depth: int, active_references: tuple[str, ...]) -> JsonObject:
        self._remaining_nodes -= 1
        if not isinstance(schema, dict) or depth > MAX_SCHEMA_DEPTH or self._remaining_nodes < 0:
            return {}

        def simplify_child(subschema: object) -> JsonObject:
            return self._simplify_schema(subschema, depth + 1, active_references)

        simplified = _copy_scalar_keywords(schema)
        if isinstance(properties := schema.get("properties"), dict):
            simplified["properties"] = {name: simplify_child(subschema) for name, subschema in properties.items()}
            if required := [name for name in properties if name in _list_or_empty(schema.get("required"))]:
                simplified["required"] = required
        if "patternProperties" not in schema and isinstance(
            additional_properties := schema.get("additionalProperties"), dict | bool
        ):
            simplified["additionalProperties"] = (
                additional_properties
                if isinstance(additional_properties, bool)
                else simplify_child(additional_properties)
            )
        if "items" in schema or "array" in simplified.get("type", ()):
            simplified["items"] = {} if "prefixItems" in schema else simplify_child(schema.get("items"))
        if options := _list_or_empty(schema.get("anyOf")) or _list_or_empty(schema.get("oneOf")):
            simplified["anyOf"] = [simplify_child(option) for option in options[:MAX_CHOICES]]

        subschemas = [simplify_child(subschema) for subschema in _list_or_empty(schema.get("allOf"))]
        if isinstance(reference := schema.get("$ref"), str) and reference not in active_references:
            subschemas.append(
                self._simplify_schema(self._resolve_reference(reference), depth + 1, (*active_references, reference))
            )
        for subschema in subschemas:
            simplified = _merge_schemas(subschema, simplified)
        if schema.get("nullable") is True and simplified:
            return {"anyOf": [simplified, {"type": "null"}]}
        return simplified

    def _resolve_reference(self, reference: str) -> object:
        node: Any = self._root if reference.startswith("#") else None
        for segment in unquote(reference).split("/")[1:]:
            children = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
            node = children.get(segment.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        return node


def assign_unique_names(requested_names: dict[Any, str]) -> dict[Any, str]:
    """Map each key of `requested_names` to a unique name that providers accept.

    Names that are already valid take priority in a collision.
    """
    sanitized_names = {key: re.sub(r"[^a-zA-Z0-9_-]", "_", name) for key, name in requested_names.items()}
    keys_by_name: dict[str, Any] = {}
    for key in sorted(requested_names, key=lambda key: sanitized_names[key] != requested_names[key]):
        name = sanitized_names[key]
        while name in keys_by_name or not 0 < len(name) <= 64:
            name = f"{name[:55]}_{compute_json_digest(key, name)[:8]}"
        keys_by_name[name] = key
    return {key: name for name, key in keys_by_name.items()}


def _copy_scalar_keywords(schema: JsonObject) -> JsonObject:
    simplified: JsonObject = {}
    json_types = _list_or_empty(schema.get("type")) or [schema.get("type")]
    if all(json_type in _JSON_TYPES for json_type in json_types):
        simplified["type"] = json_types[0] if len(set(json_types)) == 1 else list(dict.fromkeys(json_types))
    sentences = [schema.get("description"), isinstance(schema.get("pattern"), str) and f"Pattern: {schema['pattern']}"]
    if description := " ".join(sentence for sentence in sentences if sentence and isinstance(sentence, str)):
        simplified["description"] = description[:MAX_TEXT_CHARACTERS]
    if isinstance(schema.get("format"), str):
        simplified["format"] = schema["format"][:40]
    choices = [schema["const"]] if "const" in schema else _list_or_empty(schema.get("enum"))
    if 0 < len(choices) <= MAX_CHOICES and all(map(_is_small_scalar, choices)):
        simplified["enum"] = choices
    if schema.get("default") is not None and _is_small_scalar(schema["default"]):
        simplified["default"] = schema["default"]
    simplified |= {
        key: schema[key]
        for key in _BOUND_KEYWORDS
        if type(schema.get(key)) in (int, float) and _is_small_scalar(schema[key])
    }
    return simplified | {
        key: schema[key] for key in _LENGTH_KEYWORDS if type(schema.get(key)) is int and schema[key] >= 0
    }


def _merge_schemas(first: JsonObject, second: JsonObject) -> JsonObject:
    merged = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def _is_small_scalar(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_TEXT_CHARACTERS
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, int)


def _list_or_empty(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
