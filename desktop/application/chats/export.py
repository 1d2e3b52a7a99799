"""Exporting a chat as Markdown or JSON."""

import json
import re
from collections.abc import Sequence

from desktop.agent.approval.requests import format_approval_item
from desktop.agent.messages import ApprovalDecision, Message, Reply, ToolResult, UserMessage, UserNotice
from desktop.store.chats import ChatRecord
from desktop.store.codec import dump_json
from desktop.store.message_codecs import MESSAGE_CODECS


def export_markdown(chat: ChatRecord, messages: Sequence[Message]) -> str:
    parts = [f"# {chat.title}"]
    for message in messages:
        match message:
            case UserMessage():
                parts += [
                    "## You",
                    _close_code_fence(message.text),
                    *(f"Attached: {attachment.name}" for attachment in message.attachments),
                ]
            case Reply():
                parts += ["## Sayso", _close_code_fence(message.text)]
                for call in message.calls:
                    parts += [
                        f"Called `{call.name}`:",
                        _wrap_in_code_fence(json.dumps(call.arguments, ensure_ascii=False)),
                    ]
                parts += [f"Source: <{link.url}>" for link in message.links]
            case ApprovalDecision():
                parts += [
                    f"{message.outcome.capitalize()}:",
                    *(_wrap_in_code_fence(format_approval_item(item)) for item in message.items),
                ]
            case ToolResult():
                parts += [f"Result ({message.status}):", _wrap_in_code_fence(message.content)]
            case UserNotice():
                parts.append(f"> {message.text}")
    return "\n\n".join(filter(None, parts)) + "\n"


def export_json(chat: ChatRecord, messages: Sequence[Message]) -> str:
    entries = [{"type": kind.lower()} | body for kind, body in map(MESSAGE_CODECS.encode_value, messages)]
    document = {"id": chat.id, "title": chat.title, "model": chat.model, "messages": entries}
    return dump_json(document, indent=2) + "\n"


def _close_code_fence(text: str) -> str:
    """Close an unterminated code fence in `text`, which would otherwise render the rest of the export as code."""
    fence = ""
    for delimiter, info_string in re.findall(r"^ {0,3}(`{3,}(?=[^`\n]*$)|~{3,})(.*)", text, re.M):
        if not fence:
            fence = delimiter
        elif delimiter.startswith(fence) and not info_string.strip():
            fence = ""
    return f"{text.rstrip()}\n{fence}" if fence else text


def _wrap_in_code_fence(text: str) -> str:
    """Return `text` in a code fence that is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}\n{text}\n{fence}"
