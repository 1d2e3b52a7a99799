"""OpenAI's Responses API, which its own models need in order to use tools while they reason."""

import json
import re
from dataclasses import replace
from typing import Any, ClassVar

import openai

from desktop.agent.context.request import ModelRequest, format_tool_result
from desktop.agent.events import EventCallback, TextDelta, ThinkingDelta
from desktop.agent.messages import Attachment, JsonObject, Reply, StopReason, TokenUsage, ToolCall, ToolResult
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.encoding import server_tools
from desktop.agent.providers.encoding.identifiers import sanitize_call_id, sanitize_tool_name
from desktop.agent.providers.errors import StreamError
from desktop.agent.providers.probe import probe_model_info
from desktop.agent.providers.wire import Wire, parse_arguments, parse_usage

_REASONING_MODEL_PATTERN = re.compile(r"(gpt-([5-9]|\d\d)|o\d)(?!.*chat)")


class Responses(Wire):
    """The `Wire` for the Responses API."""

    sdk: ClassVar[Any] = openai
    request_path = "/responses"
    messages_field = "input"
    optional_fields: ClassVar[dict[str, str]] = {
        "reasoning": r"reasoning.summar",
        "tool_choice": "tool_choice",
        "text": r"text\.format|json_schema",
    }

    def create_client(self, **options: Any) -> Any:
        return openai.AsyncOpenAI(**options)

    def create_stream_parser(self, request: ModelRequest, emit: EventCallback) -> _ResponsesStreamParser:
        return _ResponsesStreamParser(emit)

    async def list_models(self) -> list[str]:
        entries = await self.fetch_model_entries("/models")
        return [model["id"] for model in sorted(entries, key=lambda model: -(model.get("created") or 0))]

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        return await probe_model_info(self, "/models", load_model) if self.endpoint.base_url else ModelInfo()

    def build_body(self, request: ModelRequest) -> JsonObject:
        # With `store` off, OpenAI retains nothing, so the encrypted reasoning is replayed from the history.
        body: JsonObject = {"model": self.model, "stream": True, "store": False}
        if _REASONING_MODEL_PATTERN.match(self.model):
            body |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
        if request.prompt_config.system_prompt:
            body["instructions"] = request.prompt_config.system_prompt
        if request.prompt_config.tools:  # strict, the default, would make optional arguments required
            body["tools"] = [
                {
                    "type": "function",
                    "name": spec.name,
                    "description": spec.description,
                    "parameters": spec.schema,
                    "strict": False,
                }
                for spec in request.prompt_config.tools
            ]
        if request.prompt_config.server_tool_names:
            body["tools"] = [
                *body.get("tools", ()),
                *({"type": name} for name in request.prompt_config.server_tool_names),
            ]
            body["include"] = [*body.get("include", ()), "web_search_call.action.sources"]
        if schema := request.prompt_config.response_schema:
            body["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}
        items: list[JsonObject] = []
        for message in request.messages:
            if isinstance(message, Reply):
                items += _build_reply_items(message)
            elif isinstance(message, ToolResult):
                text = format_tool_result(message)
                output = (
                    [self._build_content_part(text), *map(self._build_content_part, message.images)]
                    if message.images
                    else text
                )
                items.append(
                    {"type": "function_call_output", "call_id": sanitize_call_id(message.call_id), "output": output}
                )
            else:
                items.append({"role": "user", "content": [self._build_content_part(part) for part in message.parts]})
        return body | {"input": items}

    def _build_content_part(self, part: str | Attachment) -> JsonObject:
        if isinstance(part, str):
            return {"type": "input_text", "text": part}
        return {
            "type": "input_image",
            "image_url": f"data:{part.media_type};base64,{part.image_base64}",
            "detail": "auto",
        }


def _build_reply_items(reply: Reply) -> list[JsonObject]:
    calls = [
        {
            "type": "function_call",
            "call_id": sanitize_call_id(call.id),
            "name": sanitize_tool_name(call.name),
            "arguments": json.dumps(call.arguments or {}, ensure_ascii=False),
        }
        for call in reply.calls
    ]
    if reply.raw_blocks:
        return [calls.pop(0) if item["type"] == "function_call" else item for item in reply.raw_blocks]
    return [_build_assistant_message(reply.text), *calls] if reply.text.strip() else list(calls)


def _build_assistant_message(text: str) -> JsonObject:
    """Build a message with string content. With output parts, the API requires the id of a stored message."""
    return {"type": "message", "role": "assistant", "content": text}


class _ResponsesStreamParser:
    def __init__(self, emit: EventCallback) -> None:
        self.emit = emit
        self.items: list[JsonObject] = []
        self.text_chunks: list[str] = []
        self.thinking_chunks: list[str] = []
        self.response: JsonObject = {}
        self.argument_chunks: list[str] = []

    @property
    def has_tool_call(self) -> bool:
        return bool(self.argument_chunks)

    def get_usage(self) -> TokenUsage:
        usage = self.response.get("usage") or {}
        cache_details = usage.get("input_tokens_details") or {}
        return parse_usage(
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            cache_read_tokens=cache_details.get("cached_tokens"),
            cache_write_tokens=cache_details.get("cache_write_tokens"),
            search_count=len(server_tools.parse_openai_calls(self.items)),
        )

    def get_argument_text(self) -> str:
        return "".join(self.argument_chunks)

    def feed_event(self, event: JsonObject) -> bool:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.text_chunks.append(event["delta"])
                self.emit(TextDelta(event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._append_thinking(event["delta"])
            case "response.reasoning_summary_part.added" if self.thinking_chunks:
                self._append_thinking("\n\n")
            case "response.function_call_arguments.delta":
                self.argument_chunks.append(event.get("delta") or "")
            case "response.output_item.done":  # only this event has the complete encrypted reasoning
                self.items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self.response = event["response"] | {"status": event["type"].removeprefix("response.")}
                return True
            case "response.failed":
                self.response = event["response"]  # for its usage
                raise StreamError(event["response"].get("error"))
            case "error" | None if event.get("error") or event.get("message"):
                raise StreamError(event)
        return False

    def _append_thinking(self, text: str) -> None:
        self.thinking_chunks.append(text)
        self.emit(ThinkingDelta(text))

    def build_reply(self, is_complete: bool) -> Reply | None:
        if not self.response:
            return None
        items = self.items or self.response.get("output") or []
        parts = [part for item in items if item["type"] == "message" for part in item.get("content") or ()]
        if not self.text_chunks and (
            full_text := "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        ):
            self.feed_event({"type": "response.output_text.delta", "delta": full_text})
        stop_reason: StopReason = "refused" if any(part.get("type") == "refusal" for part in parts) else "done"
        if self.response["status"] == "incomplete":
            incomplete_reason = (self.response.get("incomplete_details") or {}).get("reason")
            stop_reason = "refused" if incomplete_reason == "content_filter" else "cut_off"
        searches = server_tools.parse_openai_calls(items)
        return Reply(
            text="".join(self.text_chunks),
            calls=tuple(_parse_tool_call(item) for item in items if item["type"] == "function_call"),
            thinking="".join(self.thinking_chunks),
            stop_reason=stop_reason,
            raw_blocks=tuple(filter(None, map(_build_replay_item, items))) if stop_reason == "done" else (),
            usage=replace(self.get_usage(), search_count=len(searches)),
            server_tool_calls=searches,
            links=server_tools.extract_links(
                annotation for part in parts for annotation in part.get("annotations") or ()
            ),
        )


def _parse_tool_call(item: JsonObject) -> ToolCall:
    is_complete = item.get("status") != "incomplete"
    return ToolCall(
        item.get("call_id") or "", item["name"], parse_arguments(item.get("arguments") or "") if is_complete else None
    )


def _build_replay_item(item: JsonObject) -> JsonObject | None:
    """Return `item` as it is sent in later requests, or None for reasoning that has an id but no content."""
    if item["type"] == "reasoning":
        return {"summary": []} | item if item.get("encrypted_content") else None
    if item["type"] == "message":
        message = _build_assistant_message("".join(part.get("text") or "" for part in item.get("content") or ()))
        return message | {"phase": item["phase"]} if item.get("phase") else message
    return item
