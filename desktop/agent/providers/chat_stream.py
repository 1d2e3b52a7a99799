"""Parses a Chat Completions stream. The SDK's own helper fails on the output of many compatible servers."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from desktop.agent.events import EventCallback, TextDelta, ThinkingDelta
from desktop.agent.messages import JsonObject, Reply, StopReason, TokenUsage, ToolCall
from desktop.agent.providers.errors import StreamError
from desktop.agent.providers.wire import parse_arguments, parse_token_count, parse_usage

_STOP_REASONS: dict[str, StopReason] = {"length": "cut_off", "model_length": "cut_off", "content_filter": "refused"}


@dataclass
class _PartialToolCall:
    id: str
    index: int | None
    name: str = ""
    argument_chunks: list[str] = field(default_factory=list)
    extra_fields: JsonObject = field(default_factory=dict)


class ChatStreamParser:
    """The `StreamParser` for Chat Completions."""

    def __init__(self, emit: EventCallback) -> None:
        self.emit = emit
        self.event_listeners: list[Callable[[JsonObject], None]] = []  # for fields that only one server sends
        self.text_chunks: list[str] = []
        self.thinking_chunks: list[str] = []
        self.calls: list[_PartialToolCall] = []
        self.reasoning_details: list[JsonObject] = []
        self.requires_reasoning_replay = False
        self.usage: JsonObject = {}
        self.finish_reason = ""
        self.buffered_text = ""  # text that may turn out to be a <think> or </think> tag
        self.think_tag_state: Literal["undecided", "thinking", "answering"] = "undecided"

    @property
    def has_tool_call(self) -> bool:
        return bool(self.calls)

    def get_usage(self) -> TokenUsage:
        cache_details = self.usage.get("prompt_tokens_details") or {}
        input_tokens = parse_token_count(self.usage.get("prompt_tokens")) or 0
        output_tokens = parse_token_count(self.usage.get("completion_tokens")) or 0
        total_tokens = parse_token_count(self.usage.get("total_tokens")) or 0
        if input_tokens:  # some servers count reasoning tokens only in the total
            output_tokens = max(output_tokens, total_tokens - input_tokens)
        usage = parse_usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_details.get("cached_tokens") or self.usage.get("prompt_cache_hit_tokens"),
            cache_write_tokens=cache_details.get("cache_write_tokens"),
        )
        costs = [self.usage.get("cost")]
        if self.usage.get("is_byok"):  # with the user's own upstream key, `cost` is only OpenRouter's fee
            costs.append((self.usage.get("cost_details") or {}).get("upstream_inference_cost"))
        return replace(
            usage, reported_cost_usd=sum(cost for cost in costs if isinstance(cost, int | float) and 0 < cost < 1e6)
        )

    def get_argument_text(self) -> str:
        return "".join("".join(call.argument_chunks) for call in self.calls)

    def feed_event(self, event: JsonObject) -> bool:
        if event.get("error") or event.get("object") == "error":
            raise StreamError(event)
        for listener in self.event_listeners:
            listener(event)
        self.usage = event.get("usage") or self.usage
        for choice in (event.get("choices") or ())[:1]:
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            # A non-streaming server sends one complete message. Some streaming servers repeat their output in one.
            is_complete_message = "delta" not in choice and not (
                self.text_chunks or self.thinking_chunks or self.buffered_text or self.calls
            )
            delta = choice.get("message" if is_complete_message else "delta") or {}
            self.requires_reasoning_replay |= bool(delta.get("reasoning_content"))
            self._append_thinking(delta.get("reasoning_content") or delta.get("reasoning") or "")
            for detail in delta.get("reasoning_details") or ():
                self._merge_reasoning_detail(detail)
            content = delta.get("content") or delta.get("refusal") or ""
            if isinstance(content, str):
                self._handle_content(content)
            else:
                for part in content:
                    self._append_thinking("".join(piece.get("text", "") for piece in part.get("thinking") or ()))
                    self._handle_content(part.get("text") or "")
            for call in delta.get("tool_calls") or ():
                self._merge_call_delta(call)
        return False  # usage, or an error, may still follow the finish reason

    def _append_thinking(self, text: str) -> None:
        if text:
            self.thinking_chunks.append(text)
            self.emit(ThinkingDelta(text))

    def _append_text(self, text: str) -> None:
        if text:
            self.text_chunks.append(text)
            self.emit(TextDelta(text))

    def _handle_content(self, text: str) -> None:
        """Split `text` into reasoning and answer: some models start their content with a <think> element."""
        text = self.buffered_text + text
        self.buffered_text = ""
        if self.think_tag_state == "undecided":
            if text.lstrip().startswith("<think>"):
                self.think_tag_state = "thinking"
                text = text.lstrip().removeprefix("<think>")
            elif "<think>".startswith(text.lstrip()):
                self.buffered_text = text
                return
            else:
                self.think_tag_state = "answering"
        if self.think_tag_state == "thinking":
            thought, closing_tag, text = text.partition("</think>")
            if closing_tag:
                self.think_tag_state = "answering"
            else:
                partial_tag_length = len("</think>") - 1
                self.buffered_text = thought[-partial_tag_length:]
                thought = thought[:-partial_tag_length]
            self._append_thinking(thought)
        self._append_text(text)

    def _merge_reasoning_detail(self, detail: JsonObject) -> None:
        last_detail = self.reasoning_details[-1] if self.reasoning_details else {}
        is_same_detail = (last_detail.get("type"), last_detail.get("index")) == (
            detail.get("type"),
            detail.get("index"),
        )
        if not last_detail or not is_same_detail or "data" in detail:
            self.reasoning_details.append(detail)
            return
        for name, value in detail.items():
            if value:
                last_detail[name] = (last_detail.get(name) or "") + value if name in ("text", "summary") else value

    def _merge_call_delta(self, delta: JsonObject) -> None:
        function = delta.get("function") or {}
        call_id = str(delta.get("id") or "")
        index = delta.get("index")
        candidates = [call for call in self.calls if index in (None, call.index)]
        call = next((call for call in reversed(candidates) if call_id in ("", call.id) or not call.id), None)
        # Without an id, a new call is recognized by a different name, or by a name after complete arguments.
        if call and not call_id and call.name and function.get("name"):
            argument_text = "".join(call.argument_chunks)
            is_repeated_call = (
                argument_text
                and (function.get("arguments") or index is None)
                and parse_arguments(argument_text) is not None
            )
            if is_repeated_call or function["name"] != call.name:
                call = None
        if call is None:
            call = _PartialToolCall(call_id, index)
            self.calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or function.get("name") or ""
        if arguments := function.get("arguments"):
            call.argument_chunks.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if delta.get("extra_content"):
            call.extra_fields["extra_content"] = delta["extra_content"]

    def build_reply(self, is_complete: bool) -> Reply | None:
        if not (is_complete or self.finish_reason) or self.finish_reason in ("error", "insufficient_system_resource"):
            return None
        if self.think_tag_state == "thinking":
            self._append_thinking(self.buffered_text)
        else:
            self._append_text(self.buffered_text)
        text = "".join(self.text_chunks)
        thinking = "".join(self.thinking_chunks)
        calls = [ToolCall(call.id, call.name, parse_arguments("".join(call.argument_chunks))) for call in self.calls]
        fields_by_call = [call.extra_fields for call in self.calls]
        message_fields: JsonObject = {"reasoning_content": thinking} if self.requires_reasoning_replay else {}
        if self.reasoning_details:
            message_fields["reasoning_details"] = self.reasoning_details
        stop_reason = _STOP_REASONS.get(self.finish_reason, "done")
        return Reply(
            text=text,
            calls=tuple(calls),
            thinking=thinking,
            stop_reason=stop_reason,
            raw_blocks=(message_fields, *fields_by_call),
            usage=self.get_usage(),
        )
