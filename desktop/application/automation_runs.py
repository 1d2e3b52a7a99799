"""The outcome of an automation's runs, and recovery of a run that a crash or a quit interrupted."""

from collections.abc import Sequence
from contextlib import suppress

from desktop.agent.messages import ApprovalDecision, Message, Reply, ToolResult, UserMessage, UserNotice
from desktop.agent.session import UNFINISHED_TURN_NOTICE, ChatError
from desktop.application.assistant import Assistant
from desktop.tools.schedules.toolbox import ScheduleToolbox


def has_run_failed(assistant: Assistant, chat_id: str) -> bool:
    """Return whether the inactive run `chat_id` ended with an error or was interrupted. It blocks."""
    messages = assistant.chats.load_messages(chat_id)
    last_message = _find_last_visible_message(messages)
    return _is_interrupted(messages) or (isinstance(last_message, UserNotice) and last_message.is_error)


def resolve_latest_run(assistant: Assistant, toolbox: ScheduleToolbox, schedule_id: str) -> None:
    """Confirm the latest run, or delete it if it was interrupted before any decision, so that its items fire again.

    The gate stores a decision before any side effect, so such a run has changed nothing. This function blocks.
    """
    runs = toolbox.triggers.list_runs(schedule_id, 1)
    if not runs or runs[0].is_confirmed:
        return
    chat_id = runs[0].chat_id
    with suppress(ChatError), assistant.chats.lock_chat(chat_id):  # another process may be running it
        chat = assistant.chats.get_chat(chat_id)
        messages = assistant.chats.load_messages(chat_id) if chat else []
        has_decision = any(isinstance(message, ApprovalDecision) for message in messages)
        if has_decision or (chat and chat.is_awaiting_approval) or not _is_interrupted(messages):
            toolbox.triggers.confirm_run(chat_id)
        elif chat_id not in assistant.sessions:  # otherwise this process is starting or showing it
            assistant.chats.delete_chat(chat_id)  # first, because opening the chat would resume its pending call
            with toolbox.store.database.transaction():
                toolbox.triggers.roll_back_run(chat_id)


def _find_last_visible_message(messages: Sequence[Message]) -> Message | None:
    visible_types = (UserMessage, Reply, ToolResult, UserNotice)
    return next((message for message in reversed(messages) if isinstance(message, visible_types)), None)


def _is_interrupted(messages: Sequence[Message]) -> bool:
    message = _find_last_visible_message(messages)
    if isinstance(message, UserNotice):
        return message == UNFINISHED_TURN_NOTICE
    return not isinstance(message, Reply) or bool(message.calls)
