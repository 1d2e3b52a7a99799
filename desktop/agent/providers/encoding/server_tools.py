"""Parses the tool calls that a provider executes itself. They are only displayed, and never reach the gate."""

from collections.abc import Iterable
from typing import Any

from desktop.agent.messages import JsonObject, Link, ServerToolCall

# The versions that every current model accepts. Later versions of the web tools also execute code.
ANTHROPIC_TOOL_TYPES = {
    "web_search": "web_search_20250305",
    "web_fetch": "web_fetch_20250910",
    "code_execution": "code_execution_20250825",
}
MAX_DISPLAYED_CHARACTERS = 20_000  # per result


def extract_links(sources: Iterable[Any]) -> tuple[Link, ...]:
    """Return one link for each distinct HTTP(S) URL in `sources`, which are citations or search results."""
    links_by_url = {
        source["url"]: Link(source["url"], str(source.get("title") or ""))
        for source in sources
        if isinstance(source, dict) and str(source.get("url")).startswith(("https://", "http://"))
    }
    return tuple(links_by_url.values())


def parse_anthropic_calls(blocks: list[JsonObject]) -> tuple[ServerToolCall, ...]:
    """Pair the calls and results in `blocks`. A pause splits a pair across two replies, so either may be missing."""
    use_blocks = {block["id"]: block for block in blocks if block["type"] == "server_tool_use"}
    result_blocks = {block["tool_use_id"]: block for block in blocks if block["type"].endswith("_tool_result")}
    calls = []
    for call_id in use_blocks | result_blocks:
        use_block = use_blocks.get(call_id, {})
        result_block = result_blocks.get(call_id, {})
        name = use_block.get("name") or result_block["type"].removesuffix("_tool_result")
        content = result_block.get("content") or []
        text = "" if isinstance(content, list) else _extract_result_text(content)
        links = extract_links(content if isinstance(content, list) else [content])
        arguments = use_block["input"] if isinstance(use_block.get("input"), dict) else {}
        calls.append(ServerToolCall(str(name), arguments, result=text[:MAX_DISPLAYED_CHARACTERS], links=links))
    return tuple(calls)


def parse_openai_calls(items: list[JsonObject]) -> tuple[ServerToolCall, ...]:
    calls = []
    for item in items:
        if item["type"] == "web_search_call":
            action = item.get("action") or {}
            arguments = {name: value for name, value in action.items() if value and name not in ("type", "sources")}
            result = "The search failed." if item.get("status") == "failed" else ""
            calls.append(
                ServerToolCall(
                    "web_search",
                    arguments,
                    result=result,
                    links=extract_links([action, *(action.get("sources") or ())]),
                )
            )
    return tuple(calls)


def _extract_result_text(content: JsonObject) -> str:
    if content.get("error_code"):
        return f"It failed: {content['error_code'].replace('_', ' ')}."
    if isinstance(page := content.get("content"), dict):
        source = page.get("source") or {}
        return str(source["data"]) if source.get("type") == "text" else ""
    return "\n".join(
        content[part]
        for part in ("stdout", "stderr", "content")
        if content.get(part) and isinstance(content[part], str)
    )
