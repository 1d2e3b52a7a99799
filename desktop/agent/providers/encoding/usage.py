"""The token usage of a request whose reply did not complete."""

from collections.abc import Sequence
from dataclasses import replace

from desktop.agent.context.tokens import TokenCounter, estimate_text_tokens
from desktop.agent.messages import Message, TokenUsage


def estimate_partial_usage(reported: TokenUsage, messages: Sequence[Message], received_text: str) -> TokenUsage:
    """Complete `reported` with estimates: most servers report tokens, or output tokens, only when a stream ends."""
    return replace(
        reported,
        input_tokens=reported.input_tokens or TokenCounter().count_tokens(messages),
        output_tokens=max(reported.output_tokens, estimate_text_tokens(received_text) if received_text else 0),
    )
