"""Counts the tokens in a request: the provider's last reported count, plus an estimate for later messages."""

import json
from collections.abc import Sequence

from desktop.agent.context.request import build_context_view, format_tool_call
from desktop.agent.messages import (
    CompactionSummary,
    ContextMessage,
    Message,
    PromptConfig,
    Reply,
    ToolResult,
    ToolSpec,
    UserMessage,
)

TOKENS_PER_IMAGE = 1200
DELIMITER_TOKENS = 30  # the delimiters around a result or an attachment


def estimate_text_tokens(text: str) -> int:
    """Return slightly more than common tokenizers count for `text`. Many of them use one token per digit."""
    data = text.encode(errors="replace")
    non_digit_count = len(data.translate(None, b"0123456789"))
    return int(non_digit_count / 3.7 + (len(data) - non_digit_count) * 0.9) + 1


def estimate_spec_tokens(spec: ToolSpec) -> int:
    return estimate_text_tokens(f"{spec.name}{spec.description}{json.dumps(spec.schema, separators=(',', ':'))}") + 15


def estimate_prefix_tokens(prompt_config: PromptConfig) -> int:
    """Estimate the tokens of the system prompt and the tool definitions."""
    return estimate_text_tokens(prompt_config.system_prompt) + sum(map(estimate_spec_tokens, prompt_config.tools))


def estimate_message_tokens(message: Message) -> int:
    """Estimate the tokens of `message`. A message that the model does not receive counts as 0."""
    match message:
        case ToolResult():
            return (
                estimate_text_tokens(message.content + message.annotation)
                + DELIMITER_TOKENS
                + TOKENS_PER_IMAGE * len(message.images)
            )
        case Reply():
            return (
                estimate_text_tokens(message.text)
                + sum(estimate_text_tokens(format_tool_call(call)) + 20 for call in message.calls)
                + 5
            )
        case UserMessage():
            attachment_tokens = (
                estimate_text_tokens(attachment.name + attachment.text)
                + DELIMITER_TOKENS
                + (TOKENS_PER_IMAGE if attachment.image_base64 else 0)
                for attachment in message.attachments
            )
            return estimate_text_tokens(message.text) + sum(attachment_tokens) + 10
        case ContextMessage():
            return estimate_text_tokens(message.text) + 10
    return 0


class TokenCounter:
    """Counts the tokens of a growing history incrementally, so that each message is estimated once."""

    def __init__(self) -> None:
        self.prefix_tokens = 0  # the estimate for the system prompt and tools
        self.scale_factor = 1.0  # the ratio of this model's reported counts to the estimates
        self.reported_tokens = 0  # the provider's count at its latest reply
        self._estimated_tokens = 0
        self._estimated_tokens_at_report = 0
        self._message_count = 0
        self._last_message: Message | None = None

    def count_tokens(self, messages: Sequence[Message]) -> int:
        """Return the number of tokens in the next request for `messages`."""
        new_messages = messages[self._message_count :]
        is_continuation = (
            0 < self._message_count <= len(messages) and messages[self._message_count - 1] is self._last_message
        )
        if is_continuation and not any(
            isinstance(message, PromptConfig | CompactionSummary) for message in new_messages
        ):
            for message in new_messages:
                self._add_message(message, has_current_prefix=True)
        else:
            view = build_context_view(messages)
            self.prefix_tokens = self._estimated_tokens = estimate_prefix_tokens(view.prompt_config)
            self.reported_tokens = self._estimated_tokens_at_report = 0
            for index, message in view.iter_messages(messages):
                self._add_message(message, has_current_prefix=index >= view.prefix_change_index)
        self._message_count = len(messages)
        self._last_message = messages[-1] if messages else None
        return self.reported_tokens + round(
            (self._estimated_tokens - self._estimated_tokens_at_report) * self.scale_factor
        )

    def _add_message(self, message: Message, has_current_prefix: bool) -> None:
        self._estimated_tokens += estimate_message_tokens(message)
        # When server tools ran, the provider reports the sum of several passes, so that count is ignored.
        if has_current_prefix and isinstance(message, Reply) and not message.server_tool_calls:
            reported_tokens = message.usage.input_tokens + message.usage.output_tokens
            # A lower count means that the server does not count tokens or has truncated the prompt.
            if reported_tokens > self._estimated_tokens / 2:
                self.reported_tokens = reported_tokens
                self._estimated_tokens_at_report = self._estimated_tokens
                self.scale_factor = min(2.0, max(1.0, reported_tokens / self._estimated_tokens))
