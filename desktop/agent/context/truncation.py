"""Truncates messages for a request. The history keeps the full text, which the model can get with `read_more`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from desktop.agent.execution.prepared_call import READ_MORE_TOOL_NAME, truncate_result
from desktop.agent.messages import Attachment, ContextMessage, Message, Reply, ToolResult, UserMessage

CHARACTERS_PER_IMAGE = 4000  # the number of characters that one image counts as


def truncate_message(message: Message, max_characters: int) -> Message:
    """Return `message` with each of its texts truncated to about `max_characters`."""
    match message:
        case UserMessage():
            images = [attachment for attachment in message.attachments if attachment.image_base64]
            retained_images = images[: max_characters // CHARACTERS_PER_IMAGE]
            attachments = tuple(
                _truncate_attachment(
                    attachment, max_characters, f"{message.id}-{number}", keep_image=attachment in retained_images
                )
                for number, attachment in enumerate(message.attachments, 1)
            )
            return replace(
                message, text=truncate_middle(message.text, max_characters, message.id), attachments=attachments
            )
        case ToolResult():
            result = replace(
                truncate_result(message, max_characters, can_read_more=True),
                images=message.images[: max_characters // CHARACTERS_PER_IMAGE],
            )
            if omitted_count := len(message.images) - len(result.images):
                remark = f"[{omitted_count} of this result's {len(message.images)} images: left out, for lack of room.]"
                return replace(result, annotation=f"{result.annotation}\n{remark}".strip())
            return result
        case Reply():
            calls = tuple(
                replace(
                    call,
                    arguments={
                        name: _truncate_value(value, max_characters) for name, value in (call.arguments or {}).items()
                    },
                )
                for call in message.calls
            )
            return replace(message, text=truncate_middle(message.text, max_characters), calls=calls, raw_blocks=())
        case ContextMessage():
            return replace(message, text=truncate_middle(message.text, max_characters))
    return message


def truncate_middle(text: str, max_characters: int, text_id: str = "") -> str:
    """Remove the middle of `text`, because a question about a long text is usually at its start or end.

    If `text_id` is given, the marker tells the model how to read the removed part.
    """
    if len(text) <= max_characters:
        return text
    tail_length = max_characters // 4
    head_length = max_characters - tail_length
    instruction = (
        f' To read them, call {READ_MORE_TOOL_NAME} with id="{text_id}" and offset={head_length}.' if text_id else ""
    )
    return (
        f"{text[:head_length]}\n[{len(text) - max_characters:,} characters are left out "
        f"here.{instruction}]\n{text[len(text) - tail_length :]}"
    )


def find_full_text(messages: Sequence[Message], text_id: str) -> str | None:
    """Return the stored text of the result, message or attachment `text_id`, or None if there is none."""
    for message in reversed(messages):
        if isinstance(message, ToolResult) and message.call_id == text_id:
            return message.content + message.overflow_content
        if isinstance(message, UserMessage) and text_id.startswith(message.id):
            texts = {
                f"{message.id}-{number}": attachment.text for number, attachment in enumerate(message.attachments, 1)
            }
            return message.text if text_id == message.id else texts.get(text_id)
    return None


def _truncate_attachment(attachment: Attachment, max_characters: int, text_id: str, *, keep_image: bool) -> Attachment:
    text = truncate_middle(attachment.text, max_characters, text_id)
    if attachment.image_base64 and not keep_image:
        return replace(attachment, image_base64="", text=f"{text}\n[This image is left out, for lack of room.]".strip())
    return replace(attachment, text=text)


def _truncate_value(value: Any, max_characters: int) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= max_characters else truncate_middle(text, max_characters)
