"""Converts MCP content blocks (text, images, resources, links and structured data) to text and attachments."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from mimetypes import guess_extension
from pathlib import PurePosixPath

import mcp_types as types

from desktop.agent.messages import Attachment, JsonObject
from desktop.agent.tool import ToolError, ToolOutput, serialize_value
from desktop.common.threads import run_in_thread
lazy from desktop.tools.files.attachments import attach_bytes

MAX_IMAGES = 8  # in one result
_BLOCK_CLASSES: dict[str, type[types.ContentBlock]] = {
    "image": types.ImageContent,
    "audio": types.AudioContent,
    "resource": types.EmbeddedResource,
    "resource_link": types.ResourceLink,
}
ResourceContents = types.TextResourceContents | types.BlobResourceContents


def repair_call_result(result: JsonObject) -> JsonObject:
    """Normalize a raw `tools/call` result.

    The call has already run, so a field that fails the SDK's validation must not make it an error.
    """
    blocks = result.get("content") or []
    if result.get("resultType", "complete") != "complete" or not isinstance(blocks, list):
        return result
    result = {name: value for name, value in result.items() if value is not None}
    # Only the newest protocol version allows structured content that is not an object.
    if not isinstance(data := result.get("structuredContent", {}), dict):
        result["structuredContent"] = {"result": data}
    return result | {"content": [_repair_block(block) for block in blocks]}


def _repair_block(block: object) -> JsonObject:
    if isinstance(block, dict):
        if block.get("type") == "text":
            return {"type": "text", "text": "" if block.get("text") is None else serialize_value(block["text"])}
        block = {name: value for name, value in block.items() if value is not None and name != "annotations"}
        with suppress(ValueError, LookupError):
            _BLOCK_CLASSES[str(block["type"])].model_validate(block)
            return block
    return {"type": "text", "text": "[Left out: content in a form that Sayso does not know.]"}


async def convert_call_result(result: types.CallToolResult) -> ToolOutput:
    """Return `result` as a `ToolOutput`, or raise `ToolError` if `result.is_error` is set."""
    texts, images = await convert_blocks(result.content)
    if (data := result.structured_content) is not None and not _is_duplicated_in_text(data, texts):
        serialized = serialize_value(data)
        # Servers often repeat a file's base64 data in the structured content.
        for encoded in filter(None, map(_get_base64_data, result.content)):
            serialized = serialized.replace(encoded, "[as above]")
        texts.append(serialized)
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "The server says that the call failed, but not why.")
    return ToolOutput(text or "The server returned nothing.", images=tuple(images))


async def convert_blocks(blocks: Sequence[types.ContentBlock]) -> tuple[list[str], list[Attachment]]:
    """Return the texts and images in `blocks`. An unsupported block becomes a text notice."""
    texts: list[str] = []
    images: list[Attachment] = []
    for block in blocks:
        try:
            match block:
                case types.TextContent():
                    texts.append(block.text)
                    continue
                case types.ResourceLink():
                    texts.append(f"[Resource {block.name}: {block.uri}] {block.description or ''}".strip())
                    continue
                case types.EmbeddedResource():
                    attachment = await convert_resource(block.resource)
                case types.ImageContent():
                    attachment = await run_in_thread(_decode_attachment, "image", block.mime_type, block.data)
                case _:
                    raise ToolError("Sayso cannot play sound.")
            if attachment.image_base64 and len(images) == MAX_IMAGES:
                raise ToolError(f"Only {MAX_IMAGES} images are shown.")
        except ToolError as error:
            texts.append(f"[Left out: {error}]")
        else:
            texts.append(f"[{attachment.name}]\n{attachment.text}".strip())
            if attachment.image_base64:
                images.append(attachment)
    return texts, images


async def convert_resource(contents: ResourceContents) -> Attachment:
    if isinstance(contents, types.TextResourceContents):
        return Attachment(contents.uri, text=contents.text)
    return await run_in_thread(
        _decode_attachment, PurePosixPath(contents.uri).name, contents.mime_type or "", contents.blob
    )


def _get_base64_data(block: types.ContentBlock) -> str:
    return getattr(block.resource, "blob", "") if block.type == "resource" else getattr(block, "data", "")


def _decode_attachment(name: str, media_type: str, encoded: str) -> Attachment:
    if not PurePosixPath(name).suffix:
        name += guess_extension(media_type) or ""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise ToolError(f"{name} is not valid base64.") from None
    return attach_bytes(name, data)[0]


def _is_duplicated_in_text(data: object, texts: Sequence[str]) -> bool:
    """Return whether `texts` already contains `data`, either whole or as the value of its only key."""
    data_variants = [data, *(data.values() if isinstance(data, dict) and len(data) == 1 else ())]
    text_variants: list[object] = ["\n".join(texts), list(texts)]
    with suppress(ValueError, RecursionError):
        if not any(variant in text_variants for variant in data_variants):
            parsed = [json.loads(text) for text in texts]
            text_variants += [parsed, *parsed[:1]]
    return bool(texts) and any(variant in text_variants for variant in data_variants)
