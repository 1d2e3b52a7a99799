"""Requests for a model that accepts no images, or only a limited number."""

from collections.abc import Sequence
from dataclasses import replace

from desktop.agent.context.request import ModelRequest, RequestMessage, UserContent
from desktop.agent.messages import Attachment, Message, ToolResult, UserMessage, get_images

IMAGE_PLACEHOLDER = "[Sayso: an image is left out here, because this model cannot see images.]"
IMAGE_LIMIT_PLACEHOLDER = "[Sayso: this image is left out, because the model takes only the newest images.]"


def remove_images(request: ModelRequest) -> ModelRequest:
    """Return `request` with `IMAGE_PLACEHOLDER` in place of each image."""
    return replace(request, messages=[_remove_message_images(message) for message in request.messages])


def _remove_message_images(message: RequestMessage) -> RequestMessage:
    if isinstance(message, UserContent):
        return replace(
            message, parts=tuple(part if isinstance(part, str) else IMAGE_PLACEHOLDER for part in message.parts)
        )
    if isinstance(message, ToolResult) and message.images:
        annotation = "\n".join([message.annotation, *(IMAGE_PLACEHOLDER for _ in message.images)]).strip()
        return replace(message, images=(), annotation=annotation)
    return message


def count_images(messages: Sequence[Message]) -> int:
    return sum(len(get_images(message)) for message in messages)


def remove_oldest_images(messages: Sequence[Message], max_images: int) -> list[Message]:
    """Return `messages` with only the newest `max_images` images, and a placeholder for each of the others."""
    excess_count = count_images(messages) - max_images
    limited_messages = []
    for message in messages:
        if removed := get_images(message)[: max(0, excess_count)]:
            excess_count -= len(removed)
            message = _replace_images(message, removed)
        limited_messages.append(message)
    return limited_messages


def _replace_images(message: Message, removed: Sequence[Attachment]) -> Message:
    if isinstance(message, ToolResult):
        annotation = "\n".join([message.annotation, *(IMAGE_LIMIT_PLACEHOLDER for _ in removed)]).strip()
        return replace(message, images=message.images[len(removed) :], annotation=annotation)
    assert isinstance(message, UserMessage)
    attachments = (
        replace(attachment, image_base64="", text=f"{attachment.text}\n{IMAGE_LIMIT_PLACEHOLDER}")
        if any(attachment is image for image in removed)
        else attachment
        for attachment in message.attachments
    )
    return replace(message, attachments=tuple(attachments))
