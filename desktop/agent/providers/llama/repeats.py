"""Recognising a call that repeats one which already finished in the same turn."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from desktop.agent.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from desktop.agent.tool import Tool

# Like a read, these can give a new result after another call.
_RERUNNABLE_TOOL_NAMES = ("run_python", "run_shell")


def remove_repeated_calls(
    calls: Sequence[ToolCall], messages: Sequence[Message], tools: Mapping[str, Tool]
) -> tuple[ToolCall, ...]:
    """Return `calls` without those that were done or denied in this turn. A read may recur after a change."""
    turn_messages = list(takewhile(lambda message: not isinstance(message, UserMessage), reversed(messages)))
    finished_ids = {
        message.call_id
        for message in turn_messages
        if isinstance(message, ToolResult) and message.status in ("done", "denied")
    }
    finished_calls = []
    has_later_change = False
    for call in (call for message in turn_messages if isinstance(message, Reply) for call in reversed(message.calls)):
        if call.id in finished_ids:
            is_read = call.name in tools and tools[call.name].reads
            if not (has_later_change and (is_read or call.name in _RERUNNABLE_TOOL_NAMES)):
                finished_calls.append((call.name, call.arguments))
            has_later_change |= not is_read
    return tuple(call for call in calls if (call.name, call.arguments) not in finished_calls)
