"""Anthropic's Messages API."""

import re
from collections import defaultdict
from typing import Any, ClassVar

import anthropic

# Preloads 400 modules that the first error response would otherwise load on the event loop.
import anthropic.types.shared.error_details

from desktop.agent.context.request import ModelRequest, format_tool_result
from desktop.agent.events import EventCallback, TextDelta, ThinkingDelta
from desktop.agent.messages import Attachment, JsonObject, Reply, StopReason, TokenUsage, ToolCall, ToolResult
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.encoding import server_tools
from desktop.agent.providers.encoding.identifiers import sanitize_call_id, sanitize_tool_name
from desktop.agent.providers.errors import StreamError
from desktop.agent.providers.probe import probe_model_info
from desktop.agent.providers.wire import Wire, parse_arguments, parse_token_count, parse_usage

_MAX_OUTPUT_TOKENS = 64_000
_CACHE_CONTROL = {"type": "ephemeral"}
_NON_ADAPTIVE_MODEL_PATTERN = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8})?$)")
_STOP_REASONS: dict[str, StopReason] = {
    "pause_turn": "paused",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Anthropic(Wire):
    """The `Wire` for the Messages API."""

    sdk: ClassVar[Any] = anthropic
    request_path = "/v1/messages"
    optional_fields: ClassVar[dict[str, str]] = {
        "thinking": "adaptive",
        "cache_control": "cache_control",
        "output_config": "output_config|output format|[Ss]chema.* (too|union)",
    }

    def create_client(self, **options: Any) -> Any:
        return anthropic.AsyncAnthropic(open_telemetry=False, **options)

    def create_stream_parser(self, request: ModelRequest, emit: EventCallback) -> _AnthropicStreamParser:
        return _AnthropicStreamParser(emit)

    async def list_models(self) -> list[str]:
        return [model["id"] for model in await self.fetch_model_entries("/v1/models?limit=1000")]

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        model_entry = await self.probe_url(f"/v1/models/{self.model}")
        if context_window := parse_token_count(model_entry.get("max_input_tokens")):
            return ModelInfo(context_window, max_output_tokens=parse_token_count(model_entry.get("max_tokens")))
        return await probe_model_info(self, "/v1/models", load_model) if self.endpoint.base_url else ModelInfo()

    def build_body(self, request: ModelRequest) -> JsonObject:
        model_name = re.sub(r"^.*anthropic[./]", "", self.model)  # a gateway adds a prefix
        is_claude = model_name.startswith("claude-")
        info = request.model_info
        model_limit = info.max_output_tokens or (_MAX_OUTPUT_TOKENS if is_claude else 8192)
        max_tokens = min(model_limit, _MAX_OUTPUT_TOKENS)
        if info.context_window:
            max_tokens = min(max_tokens, info.context_window // 5)
        body: JsonObject = {"model": self.model, "max_tokens": max_tokens, "stream": True}
        if schema := request.prompt_config.response_schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        elif is_claude and not _NON_ADAPTIVE_MODEL_PATTERN.match(model_name):
            # Without "summarized", the model's reasoning between its calls would not be displayed.
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        tools = [
            {"name": spec.name, "description": spec.description, "input_schema": spec.schema}
            for spec in request.prompt_config.tools
        ]
        tools += [
            {"type": server_tools.ANTHROPIC_TOOL_TYPES[name], "name": name}
            for name in request.prompt_config.server_tool_names
        ]
        if tools:
            body["tools"] = tools
        if (
            isinstance(last_message := request.messages[-1], Reply)
            and last_message.raw_blocks[-1]["type"] == "container"
        ):
            body["container"] = last_message.raw_blocks[-1]["id"]  # paused code execution resumes in the same container
        if request.prompt_config.system_prompt:  # has its own cache breakpoint, so that new chats share it
            cache_fields = {} if "cache_control" in self._rejected_fields else {"cache_control": _CACHE_CONTROL}
            body["system"] = [{"type": "text", "text": request.prompt_config.system_prompt} | cache_fields]
        messages: list[JsonObject] = []
        for message in request.messages:
            if isinstance(message, Reply):
                role, blocks = "assistant", _build_reply_blocks(message)
            elif isinstance(message, ToolResult):
                role, blocks = "user", [self._build_result_block(message)]
            else:
                role, blocks = "user", [self._build_content_block(part) for part in message.parts]
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        if not schema:  # a one-off request would pay for a cache entry that nothing reads
            body["cache_control"] = _CACHE_CONTROL
        return body | {"messages": messages}

    def _build_result_block(self, result: ToolResult) -> JsonObject:
        text = format_tool_result(result)
        content = (
            [self._build_content_block(text), *map(self._build_content_block, result.images)] if result.images else text
        )
        block = {"type": "tool_result", "tool_use_id": sanitize_call_id(result.call_id), "content": content}
        return block | {"is_error": True} if result.is_error else block

    def _build_content_block(self, part: str | Attachment) -> JsonObject:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.image_base64}}


def _build_reply_blocks(reply: Reply) -> list[JsonObject]:
    tool_use_blocks: list[JsonObject] = [
        {
            "type": "tool_use",
            "id": sanitize_call_id(call.id),
            "name": sanitize_tool_name(call.name),
            "input": call.arguments or {},
        }
        for call in reply.calls
    ]
    if not reply.raw_blocks:
        return [{"type": "text", "text": reply.text}, *tool_use_blocks] if reply.text.strip() else tool_use_blocks
    return [
        block | tool_use_blocks.pop(0) if block["type"] == "tool_use" else block
        for block in reply.raw_blocks
        if block["type"] != "container"
    ]


def _parse_tool_call(block: JsonObject) -> ToolCall:
    arguments = block.get("input", {})
    return ToolCall(block["id"], block["name"], arguments if isinstance(arguments, dict) else None)


class _AnthropicStreamParser:
    def __init__(self, emit: EventCallback) -> None:
        self.emit = emit
        self.blocks: dict[int, JsonObject] = {}
        self.chunks: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self.usage: JsonObject = {}
        self.stop_reason = ""
        self.container_id = ""

    @property
    def has_tool_call(self) -> bool:
        return any(name == "input" for _, name in self.chunks)

    def get_usage(self) -> TokenUsage:
        cache_read_tokens = self.usage.get("cache_read_input_tokens") or 0
        cache_write_tokens = self.usage.get("cache_creation_input_tokens") or 0
        return parse_usage(
            input_tokens=(self.usage.get("input_tokens") or 0) + cache_read_tokens + cache_write_tokens,
            output_tokens=self.usage.get("output_tokens"),
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            search_count=(self.usage.get("server_tool_use") or {}).get("web_search_requests"),
        )

    def get_argument_text(self) -> str:
        return "".join("".join(chunks) for (_, name), chunks in self.chunks.items() if name == "input")

    def feed_event(self, event: JsonObject) -> bool:
        match event.get("type"):
            case "content_block_delta":
                self._handle_delta(event["index"], event["delta"])
            case "content_block_start":
                block = self.blocks[event["index"]] = event["content_block"]
                if block["type"] == "text" and (text := block.pop("text", "")):
                    self._handle_delta(event["index"], {"type": "text_delta", "text": text})
            case "message_start":
                self.usage = event["message"].get("usage") or {}
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason") or self.stop_reason
                self.container_id = (event["delta"].get("container") or {}).get("id") or self.container_id
                self.usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}
            case "error":
                raise StreamError(event)
        return event.get("type") == "message_stop"

    def _handle_delta(self, index: int, delta: JsonObject) -> None:
        if name := _DELTA_FIELDS.get(delta["type"]):
            self.chunks[index, name].append(delta[name])
            if delta[name] and name != "signature":
                self.emit(TextDelta(delta[name]) if name == "text" else ThinkingDelta(delta[name]))
        elif delta["type"] == "input_json_delta":
            self.chunks[index, "input"].append(delta["partial_json"])
        elif delta["type"] == "citations_delta":
            block = self.blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]

    def build_reply(self, is_complete: bool) -> Reply | None:
        if not is_complete or self.stop_reason == "schema_enforcement_failed":
            return None
        for (index, name), chunks in self.chunks.items():
            if name != "input":
                self.blocks[index][name] = "".join(chunks)
            elif any(chunks):
                self.blocks[index]["input"] = parse_arguments("".join(chunks))
        blocks = list(self.blocks.values())
        stop_reason = _STOP_REASONS.get(self.stop_reason, "done")
        text = "".join(block.get("text", "") for block in blocks if block["type"] == "text")
        # The API rejects unfinished blocks, empty blocks and all-whitespace text when they are replayed.
        finished_blocks = blocks if stop_reason in ("done", "paused") else []
        raw_blocks = [
            block for block in finished_blocks if block["type"] != "text" or (block.get("text") and text.strip())
        ]
        if raw_blocks and stop_reason == "paused" and self.container_id:
            raw_blocks.append({"type": "container", "id": self.container_id})
        return Reply(
            text=text,
            calls=tuple(_parse_tool_call(block) for block in blocks if block["type"] == "tool_use"),
            thinking="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
            stop_reason=stop_reason,
            raw_blocks=tuple(raw_blocks),
            usage=self.get_usage(),
            server_tool_calls=server_tools.parse_anthropic_calls(blocks),
            links=server_tools.extract_links(citation for block in blocks for citation in block.get("citations") or ()),
        )
