"""Checking a turn's final reply against what really happened in the turn."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from desktop.agent.events import Reason
from desktop.agent.history import History
from desktop.agent.messages import ApprovalDecision, Message, Reply, ToolResult, UserMessage, UserNotice
from desktop.agent.tool import Tool

NOTHING_CHANGED_NOTICE = UserNotice("Sayso changed, saved and sent nothing in this turn.")

_CHANGE_VERBS = (
    "updated|saved|created|written|edited|changed|replaced|renamed|moved|copied|deleted|removed|trashed|archived"
    "|sent|added|appended|scheduled|converted|filed"
)
CHANGE_CLAIM_PATTERN = re.compile(
    rf"(?:\bI(?:'ve|’ve| have)?|\b(?:has|have) been|\b(?:file|mail|email|event|it) (?:was|is))"
    rf"(?: now| just| successfully)* (?:{_CHANGE_VERBS})\b|^\W*(?:successfully )?(?:{_CHANGE_VERBS})\b",
    re.I,
)


def check_final_reply(history: History, tools: Mapping[str, Tool]) -> Reason:
    """Add a notice if the turn has no answer or claims a change that did not happen, and return how it ended."""
    messages = list(takewhile(lambda message: not isinstance(message, UserMessage), reversed(history.messages)))
    replies = [message for message in messages if isinstance(message, Reply)]
    if not replies:
        return "answer"
    final_reply = replies[0]
    if not final_reply.text.strip():
        if final_reply.thinking.strip():
            history.add(UserNotice("The model only thought, and gave no answer.", is_error=True, remedy="retry"))
            return "error"
        if not any(reply.text.strip() or reply.calls for reply in replies):
            history.add(UserNotice("The model sent an empty reply.", is_error=True, remedy="retry"))
            return "error"
    elif CHANGE_CLAIM_PATTERN.search(final_reply.text) and not _has_changes(messages, tools):
        history.add(NOTHING_CHANGED_NOTICE)
    return "answer"


def _has_changes(messages: Sequence[Message], tools: Mapping[str, Tool]) -> bool:
    """Return whether a call that can change something was permitted and may have run."""
    permitted_ids = {
        call_id
        for message in messages
        if isinstance(message, ApprovalDecision) and message.outcome != "denied" and not message.is_preliminary
        for item in message.items
        for call_id in item.call_ids
    }
    permitted_ids -= {
        call.id
        for message in messages
        if isinstance(message, Reply)
        for call in message.calls
        if call.name in tools and tools[call.name].reads
    }
    return any(isinstance(message, ToolResult) and message.call_id in permitted_ids for message in messages)
