"""A loop plugin that ends the turn when the model keeps repeating a failing call."""

import json

from desktop.agent.events import Reason
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, Reply, ToolResult, UserMessage, UserNotice

WARNING_FAILURE_COUNT = 2
MAX_FAILURE_COUNT = 4


class RepeatedFailureGuard:
    """Counts consecutive failures of identical calls within one turn.

    It warns the model at `WARNING_FAILURE_COUNT` and ends the turn at `MAX_FAILURE_COUNT`.
    """

    def __init__(self) -> None:
        self._failure_counts: dict[tuple[str, str], int] = {}
        self._has_started = False

    async def __call__(self, history: History) -> Reason | None:
        if not self._has_started:  # failures from an earlier turn do not count, because the user has seen them
            self._has_started = True
            return None
        recent_messages = history.get_messages_since_reply()
        failed_call_ids = {
            message.call_id for message in recent_messages if isinstance(message, ToolResult) and message.is_error
        }
        if not failed_call_ids or any(isinstance(message, UserMessage) for message in recent_messages):
            self._failure_counts = {}
            return None
        calls = (history.find_last(Reply) or Reply()).calls
        call_keys = {
            (call.name, json.dumps(call.arguments, sort_keys=True)) for call in calls if call.id in failed_call_ids
        }
        counts = {key: self._failure_counts.get(key, 0) + 1 for key in call_keys}
        # If every call failed, earlier counts are kept, so that alternating between two calls is detected too.
        self._failure_counts = self._failure_counts | counts if len(failed_call_ids) == len(calls) else counts
        (tool_name, _), failure_count = max(counts.items(), key=lambda item: item[1])
        if failure_count >= MAX_FAILURE_COUNT:
            description = (
                f"The model made the same failing call to {tool_name[:64]} {failure_count} times, so Sayso stopped it"
            )
            history.add(
                UserNotice(f"{description}: rephrase the request, or try another model.", is_error=True, remedy="model")
            )
            return "error"
        if failure_count == WARNING_FAILURE_COUNT:
            history.add(
                ContextMessage("That call has failed twice. Do not repeat it: try another way, or tell the user.")
            )
        return None
