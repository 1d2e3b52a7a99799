"""The end of a turn in which an automation runs its saved script, with no model."""

from desktop.agent.events import Reason
from desktop.agent.history import History
from desktop.agent.messages import Reply, ToolResult, UserMessage, UserNotice

_MAX_ERROR_CHARACTERS = 300


async def finish_script_turn(history: History) -> Reason | None:
    """End the turn if a schedule, and not a model, made its call. The loop calls this as a plugin."""
    result = None
    for message in reversed(history.messages):
        if isinstance(message, ToolResult):
            result = message
        elif isinstance(message, Reply) and message.model:
            return None
        elif isinstance(message, UserMessage):
            if message.origin != "schedule" or not result:
                return None
            if result.status in ("done", "denied", "skipped"):
                history.add(UserNotice("The script has finished."))
                return "answer"
            cause = " ".join(result.content.split())[-_MAX_ERROR_CHARACTERS:]
            history.add(UserNotice(f"The script failed: {cause}", is_error=True))
            return "error"
    return None
