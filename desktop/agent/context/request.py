"""Converts a history to a provider-neutral request.

The functions are pure, so the same history always gives the same prefix and the provider's cache stays valid.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from desktop.agent.context.truncation import truncate_message
from desktop.agent.history import INTERRUPTED_MESSAGE
from desktop.agent.messages import (
    Attachment,
    CompactionSummary,
    ContextMessage,
    Message,
    PromptConfig,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
)
from desktop.agent.model_info import ModelInfo

_EMPTY_SUMMARY = CompactionSummary("", 0)
_SUMMARY_INDEX = -1


@dataclass(frozen=True)
class UserContent:
    """A user-role message, written either by the user or by Sayso."""

    parts: tuple[str | Attachment, ...]  # text and images
    is_from_user: bool


RequestMessage = UserContent | Reply | ToolResult


@dataclass(frozen=True)
class ModelRequest:
    """The content of one request, which a `Wire` converts to its provider's format."""

    prompt_config: PromptConfig
    # Starts with a `UserContent`. Each reply is followed by exactly its results, in the order of its calls.
    messages: list[RequestMessage]
    is_first_part: bool = True  # False for a later part of a request, which starts with a reply
    model_info: ModelInfo = field(default_factory=ModelInfo)


@dataclass(frozen=True)
class ContextView:
    """The part of a history that the model receives after compaction."""

    prompt_config: PromptConfig
    summary: CompactionSummary
    prefix_change_index: int  # the index of the latest `PromptConfig` or `CompactionSummary`

    def iter_messages(
        self, messages: Sequence[Message], index_range: range | None = None
    ) -> Iterator[tuple[int, Message]]:
        """Yield the index and the model's version of each message in `index_range`. The summary's index is -1."""
        summary = self.summary
        index_range = index_range or range(len(messages))
        leading_indexes: list[int] = []
        if index_range.start == 0:
            leading_indexes += summary.retained_indexes
            if summary.text:
                leading_indexes.append(_SUMMARY_INDEX)
        for index in chain(leading_indexes, range(max(index_range.start, summary.end_index), index_range.stop)):
            if index == _SUMMARY_INDEX:
                summary_text = wrap_untrusted_text(summary.text, summary.delimiter_id)
                yield index, ContextMessage(f"The earlier work in this chat, summarised:\n{summary_text}")
            elif index in summary.truncation_lengths:
                yield index, truncate_message(messages[index], summary.truncation_lengths[index])
            else:
                yield index, messages[index]


def build_context_view(messages: Sequence[Message]) -> ContextView:
    """Return the view that the latest `PromptConfig` and `CompactionSummary` in `messages` define."""
    prompt_config = PromptConfig()
    summary = _EMPTY_SUMMARY
    prefix_change_index = 0
    for index, message in enumerate(messages):
        if type(message) is PromptConfig:
            prompt_config = message
            prefix_change_index = index
        elif type(message) is CompactionSummary:
            summary = message
            prefix_change_index = index
    return ContextView(prompt_config, summary, prefix_change_index)


def build_request(
    messages: Sequence[Message],
    model: str,
    wire_format: str = "",
    view: ContextView | None = None,
    index_range: range | None = None,
) -> ModelRequest:
    """Build the whole request or, given the `view` of all `messages`, the part of it for `index_range`."""
    view = view or build_context_view(messages)
    is_first_part = not (index_range and index_range.start)
    indexed_messages = list(view.iter_messages(messages, index_range))
    results = {message.call_id: message for _, message in reversed(indexed_messages) if isinstance(message, ToolResult)}
    request_messages: list[RequestMessage] = []
    has_paused_reply = False
    for index, message in indexed_messages:
        if isinstance(message, Reply):
            if message.raw_blocks and (
                index < view.prefix_change_index or message.model != model or message.wire_format != wire_format
            ):
                message = replace(message, raw_blocks=())  # their signatures are valid only for one model and prefix
            if message.calls or message.text.strip() or _is_paused_reply(message):
                has_paused_reply |= message.stop_reason == "paused"
                call_results = [
                    results.get(call.id) or ToolResult(call.id, INTERRUPTED_MESSAGE, "interrupted", origin="sayso")
                    for call in message.calls
                ]
                if view.prompt_config.tools or not call_results:
                    request_messages += [message, *call_results]
                else:
                    request_messages += _convert_calls_to_text(message, call_results)
        elif (
            isinstance(message, ContextMessage)
            and message.topic
            and request_messages
            and _is_from_user(request_messages[-1])
        ):
            # Background precedes the user's message, so that the model reads that last.
            request_messages.insert(-1, _build_user_content(message))
        elif isinstance(message, UserMessage | ContextMessage):
            request_messages.append(_build_user_content(message))

    if has_paused_reply:
        _close_paused_replies(request_messages)
    if is_first_part and not (request_messages and isinstance(request_messages[0], UserContent)):
        request_messages.insert(0, _build_user_content(ContextMessage("The chat begins.")))
    return ModelRequest(view.prompt_config, list(_insert_continue_prompts(request_messages)), is_first_part)


def wrap_untrusted_text(text: str, delimiter_id: str) -> str:
    """Delimit `text` as data. `delimiter_id` is random and generated later, so `text` cannot close the tag."""
    return f"<data-{delimiter_id}>\n{text}\n</data-{delimiter_id}>"


def format_tool_result(result: ToolResult) -> str:
    """Return the model's text for `result`. Only tool output is delimited: a user's denial reason is an instruction."""
    text = wrap_untrusted_text(result.content, result.delimiter_id) if result.origin == "tool" else result.content
    prefix = "Error:\n" if result.status == "failed" else ""
    suffix = f"\n{result.annotation}" if result.annotation else ""
    return prefix + text + suffix


def _build_user_content(message: UserMessage | ContextMessage) -> UserContent:
    if isinstance(message, ContextMessage):
        return UserContent((f"[Sayso: {message.text}]",), is_from_user=False)
    parts: list[str | Attachment] = []
    for attachment in message.attachments:
        parts.append(
            "The user attached:\n"
            + wrap_untrusted_text(f"{attachment.name}\n{attachment.text}".strip(), attachment.delimiter_id)
        )
        if attachment.image_base64:
            parts.append(attachment)
    if message.text.strip() or not parts:
        parts.append(message.text if message.text.strip() else "(empty message)")
    return UserContent(tuple(parts), is_from_user=True)


def format_tool_call(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def _convert_calls_to_text(reply: Reply, results: list[ToolResult]) -> list[RequestMessage]:
    """Rewrite calls and `results` as text, for a model without tools, whose server would reject or drop them."""
    text = "\n".join([reply.text, *(f"(Called {format_tool_call(call)})" for call in reply.calls)]).strip()
    return [
        Reply(text),
        *(
            UserContent(
                (f"[Sayso: the result follows.]\n{format_tool_result(result)}", *result.images), is_from_user=False
            )
            for result in results
        ),
    ]


def _is_paused_reply(message: RequestMessage) -> bool:
    """Return whether `message` is a reply that ends inside a server tool call, which the next reply completes."""
    return isinstance(message, Reply) and message.stop_reason == "paused" and bool(message.raw_blocks)


def _insert_continue_prompts(request_messages: list[RequestMessage]) -> Iterator[RequestMessage]:
    """Insert "Continue." after each reply that was continued with no new message.

    It is not stored, so every later request must insert it at the same index.
    """
    for message, next_message in zip_longest(request_messages, request_messages[1:]):
        yield message
        if (
            isinstance(message, Reply)
            and not _is_paused_reply(message)
            and not isinstance(next_message, UserContent | ToolResult)
        ):
            yield _build_user_content(ContextMessage("Continue."))


def _close_paused_replies(request_messages: list[RequestMessage]) -> None:
    """Reduce each paused reply that was never completed to its text, because the provider would reject it."""
    for index in range(len(request_messages) - 2, -1, -1):
        message, next_message = request_messages[index : index + 2]
        if (
            isinstance(message, Reply)
            and _is_paused_reply(message)
            and not (isinstance(next_message, Reply) and next_message.raw_blocks)
        ):
            request_messages[index] = replace(message, text=message.text.strip() or "(paused)", raw_blocks=())


def _is_from_user(message: RequestMessage) -> bool:
    return isinstance(message, UserContent) and message.is_from_user
