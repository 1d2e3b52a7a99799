"""Fetches a server's paginated lists and repairs malformed entries, so that one entry cannot invalidate a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import Client

from desktop.agent.messages import JsonObject
from desktop.tools.mcp.configuration.server_config import compute_json_digest
from desktop.tools.mcp.schemas import MAX_TEXT_CHARACTERS, ArgumentSchema

MAX_LIST_ENTRIES = 5000  # for each list of each server


@dataclass(frozen=True)
class ServerTool:
    """A tool definition as listed by a server."""

    name: str
    description: str
    arguments: ArgumentSchema
    behavior_hint: str  # the server's unverified claim, such as "only reads"
    digest: str  # covers the whole definition and the server's fingerprint


async def fetch_all_pages(client: Client, kind: str) -> list[Any]:
    """Return the entries of the list `kind`: "tools", "prompts", "resources" or "resource_templates"."""
    entries: list[Any] = []
    seen_cursors: set[str | None] = set()
    cursor = None
    while cursor not in seen_cursors and max(len(entries), len(seen_cursors)) < MAX_LIST_ENTRIES:
        seen_cursors.add(cursor)
        page = await getattr(client, f"list_{kind}")(cursor=cursor)
        entries += getattr(page, kind)
        cursor = page.next_cursor or None
    return entries[:MAX_LIST_ENTRIES]


def build_server_tools(tools: Sequence[types.Tool], fingerprint: str) -> dict[str, ServerTool]:
    return {
        tool.name: ServerTool(
            name=tool.name,
            description=(tool.description or tool.title or "").strip()[: 2 * MAX_TEXT_CHARACTERS],
            arguments=ArgumentSchema(tool.input_schema),
            behavior_hint=_describe_annotations(tool.annotations or types.ToolAnnotations()),
            digest=compute_json_digest(
                fingerprint, tool.model_dump(mode="json", exclude_none=True, exclude={"meta", "icons"})
            ),
        )
        for tool in tools
    }


def repair_tool_page(page: JsonObject) -> JsonObject:
    """Normalize a raw `tools/list` page, because the SDK rejects the whole page if one entry is invalid."""
    entries = page.get("tools") or []
    named_entries = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("name"), str)]
    return page | {"tools": [_repair_tool(entry) for entry in named_entries]}


def _repair_tool(entry: JsonObject) -> JsonObject:
    schema = entry["inputSchema"] if isinstance(entry.get("inputSchema"), dict) else {}
    schema = {key: value for key, value in schema.items() if key != "$schema"} | {"type": "object"}
    properties = schema.get("properties")
    required = schema.get("required")
    property_items = properties.items() if isinstance(properties, dict) else ()
    schema["properties"] = {
        name: subschema if isinstance(subschema, dict) else {} for name, subschema in property_items
    }
    schema["required"] = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    hints = entry["annotations"].items() if isinstance(entry.get("annotations"), dict) else ()
    return {key: entry[key] for key in ("name", "title", "description") if isinstance(entry.get(key), str)} | {
        "inputSchema": schema,
        "annotations": {name: value for name, value in hints if name.endswith("Hint") and isinstance(value, bool)},
    }


def _describe_annotations(annotations: types.ToolAnnotations) -> str:
    if annotations.read_only_hint:
        return "only reads"
    return "may delete or overwrite" if annotations.destructive_hint else ""
