"""The stored JSON form of each message kind. `codec.py` explains how to change the format."""

from typing import Any, Literal, get_args

from desktop.agent.approval.requests import ApprovalItem
from desktop.agent.messages import (
    ApprovalDecision,
    ApprovalEdit,
    Attachment,
    CompactionSummary,
    ContextMessage,
    JsonObject,
    Link,
    Message,
    PromptConfig,
    Reply,
    ResultStatus,
    ServerToolCall,
    StopReason,
    TicksChanged,
    TokenUsage,
    ToolCall,
    ToolResult,
    ToolSpec,
    UsageRecord,
    UserMessage,
    UserNotice,
)
from desktop.store.codec import Codec, CodecTable, encode_optional_field
from desktop.store.preview_codecs import PREVIEW_CODECS

_STOP_VALUES = get_args(StopReason)
_STATUS_VALUES = get_args(ResultStatus)


def _check_literal(value: Any, allowed: tuple[str, ...]) -> Any:
    if value not in allowed:
        raise ValueError(f"{value!r} is not one of {allowed}")
    return value


def encode_attachment(attachment: Attachment) -> JsonObject:
    return {
        "name": attachment.name,
        "media_type": attachment.media_type,
        "text": attachment.text,
        "image": attachment.image_base64,
        "fence": attachment.delimiter_id,
    }


def decode_attachment(body: JsonObject) -> Attachment:
    return Attachment(
        name=body["name"],
        media_type=body["media_type"],
        text=body["text"],
        image_base64=body["image"],
        delimiter_id=body["fence"],
    )


def encode_usage(usage: TokenUsage) -> JsonObject:
    return {
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cache_read": usage.cache_read_tokens,
        "cache_write": usage.cache_write_tokens,
        "searches": usage.search_count,
        **encode_optional_field("cost", usage.reported_cost_usd, 0),
    }


def decode_usage(body: JsonObject) -> TokenUsage:
    return TokenUsage(
        input_tokens=body["input"],
        output_tokens=body["output"],
        cache_read_tokens=body["cache_read"],
        cache_write_tokens=body["cache_write"],
        search_count=body["searches"],
        reported_cost_usd=body.get("cost", 0),
    )


def _encode_links(links: tuple[Link, ...]) -> list[JsonObject]:
    return [{"url": link.url, "title": link.title} for link in links]


def _decode_links(bodies: list[JsonObject]) -> tuple[Link, ...]:
    return tuple([Link(url=body["url"], title=body["title"]) for body in bodies])


def _encode_call(call: ToolCall) -> JsonObject:
    return {"id": call.id, "name": call.name, "arguments": call.arguments}


def _decode_call(body: JsonObject) -> ToolCall:
    return ToolCall(id=body["id"], name=body["name"], arguments=body["arguments"])


def _encode_server_tool_call(call: ServerToolCall) -> JsonObject:
    return {"name": call.name, "arguments": call.arguments, "result": call.result, "links": _encode_links(call.links)}


def _decode_server_tool_call(body: JsonObject) -> ServerToolCall:
    return ServerToolCall(
        name=body["name"], arguments=body["arguments"], result=body["result"], links=_decode_links(body["links"])
    )


def _encode_tool_spec(spec: ToolSpec) -> JsonObject:
    return {"name": spec.name, "description": spec.description, "schema": spec.schema}


def _decode_tool_spec(body: JsonObject) -> ToolSpec:
    return ToolSpec(name=body["name"], description=body["description"], schema=body["schema"])


def _encode_approval_item(item: ApprovalItem) -> JsonObject:
    kind, preview = PREVIEW_CODECS.encode_value(item.preview)
    return {"calls": item.call_ids, "title": item.title, "preview": preview | {"kind": kind}, "warning": item.warning}


def _decode_approval_item(body: JsonObject) -> ApprovalItem:
    preview = PREVIEW_CODECS.decode_value(body["preview"]["kind"], body["preview"])
    return ApprovalItem(call_ids=tuple(body["calls"]), title=body["title"], preview=preview, warning=body["warning"])


def _infer_origin(status: str, content: str) -> Literal["tool", "sayso"]:
    """Return the origin of a result stored without one. Format 1 put shell output in some denied results."""
    is_from_sayso = status in ("denied", "refused", "interrupted") and not content.startswith("The command ran")
    return "sayso" if is_from_sayso else "tool"


MESSAGE_CODECS = CodecTable[Message](
    Codec(
        "User",
        UserMessage,
        lambda user_message: {
            "text": user_message.text,
            "attachments": [encode_attachment(attachment) for attachment in user_message.attachments],
            "id": user_message.id,
            **encode_optional_field("origin", user_message.origin, "user"),
        },
        lambda body: UserMessage(
            text=body["text"],
            attachments=tuple(map(decode_attachment, body["attachments"])),
            id=body["id"],
            origin=body.get("origin", "user"),
        ),
    ),
    Codec(
        "Reply",
        Reply,
        lambda reply: {
            "text": reply.text,
            "calls": [_encode_call(call) for call in reply.calls],
            "thinking": reply.thinking,
            "stop": reply.stop_reason,
            "model": reply.model,
            "raw": reply.raw_blocks,
            "usage": encode_usage(reply.usage),
            "provider_calls": [_encode_server_tool_call(call) for call in reply.server_tool_calls],
            "links": _encode_links(reply.links),
            "format": reply.wire_format,
            "window": reply.context_window,
        },
        lambda body: Reply(
            text=body["text"],
            calls=tuple(map(_decode_call, body["calls"])),
            thinking=body["thinking"],
            stop_reason=_check_literal(body["stop"], _STOP_VALUES),
            model=body["model"],
            raw_blocks=tuple(body["raw"]),
            usage=decode_usage(body["usage"]),
            server_tool_calls=tuple(map(_decode_server_tool_call, body["provider_calls"])),
            links=_decode_links(body["links"]),
            wire_format=body["format"],
            context_window=body["window"],
        ),
    ),
    Codec(
        "Result",
        ToolResult,
        lambda result: {
            "call": result.call_id,
            "content": result.content,
            "status": result.status,
            "summary": result.summary,
            "remark": result.annotation,
            "rest": result.overflow_content,
            "images": [encode_attachment(image) for image in result.images],
            "links": _encode_links(result.links),
            "private": result.is_private,
            "fence": result.delimiter_id,
            **encode_optional_field("origin", result.origin, _infer_origin(result.status, result.content)),
        },
        lambda body: ToolResult(
            call_id=body["call"],
            content=body["content"],
            status=_check_literal(body["status"], _STATUS_VALUES),
            summary=body["summary"],
            annotation=body["remark"],
            overflow_content=body["rest"],
            images=tuple(map(decode_attachment, body["images"])),
            links=_decode_links(body["links"]),
            is_private=body["private"],
            delimiter_id=body["fence"],
            origin=body.get("origin") or _infer_origin(body["status"], body["content"]),
        ),
    ),
    Codec(
        "Note",
        ContextMessage,
        lambda message: {"text": message.text, "topic": message.topic, "private": message.is_private},
        lambda body: ContextMessage(text=body["text"], topic=body["topic"], is_private=body["private"]),
    ),
    Codec(
        "Notice",
        UserNotice,
        lambda notice: {"text": notice.text, "error": notice.is_error, "remedy": notice.remedy, "topic": notice.topic},
        lambda body: UserNotice(text=body["text"], is_error=body["error"], remedy=body["remedy"], topic=body["topic"]),
    ),
    Codec(
        "Setup",
        PromptConfig,
        lambda config: {
            "system": config.system_prompt,
            "tools": [_encode_tool_spec(spec) for spec in config.tools],
            "provider_tools": config.server_tool_names,
            "loaded": config.loaded_tool_names,
            **encode_optional_field("response_schema", config.response_schema, None),
        },
        lambda body: PromptConfig(
            system_prompt=body["system"],
            tools=tuple(map(_decode_tool_spec, body["tools"])),
            server_tool_names=tuple(body["provider_tools"]),
            loaded_tool_names=tuple(body["loaded"]),
            response_schema=body.get("response_schema"),
        ),
    ),
    Codec(
        "Summary",
        CompactionSummary,
        lambda summary: {
            "text": summary.text,
            "upto": summary.end_index,
            "kept": summary.retained_indexes,
            "fence": summary.delimiter_id,
            "cuts": {str(index): length for index, length in summary.truncation_lengths.items()},
            "model": summary.model,
            "usage": encode_usage(summary.usage),
        },
        lambda body: CompactionSummary(
            text=body["text"],
            end_index=body["upto"],
            retained_indexes=tuple(body["kept"]),
            delimiter_id=body["fence"],
            truncation_lengths={int(index): length for index, length in body["cuts"].items()},
            model=body["model"],
            usage=decode_usage(body["usage"]),
        ),
    ),
    Codec(
        "Decision",
        ApprovalDecision,
        lambda decision: {
            "items": [_encode_approval_item(item) for item in decision.items],
            "outcome": decision.outcome,
            **encode_optional_field("preliminary", decision.is_preliminary, False),
        },
        lambda body: ApprovalDecision(
            items=tuple(map(_decode_approval_item, body["items"])),
            outcome=body["outcome"],
            is_preliminary=body.get("preliminary", False),
        ),
    ),
    Codec(
        "Edited",
        ApprovalEdit,
        lambda edit: {"call": edit.call_id, "values": edit.values},
        lambda body: ApprovalEdit(call_id=body["call"], values=body["values"]),
    ),
    Codec(
        "TicksChanged",
        TicksChanged,
        lambda ticks: {"call": ticks.call_id, "unticked": ticks.unticked, "ticked": ticks.ticked},
        lambda body: TicksChanged(call_id=body["call"], unticked=tuple(body["unticked"]), ticked=tuple(body["ticked"])),
    ),
    Codec(
        "UsageRecord",
        UsageRecord,
        lambda record: {"model": record.model, "usage": encode_usage(record.usage)},
        lambda body: UsageRecord(model=body["model"], usage=decode_usage(body["usage"])),
    ),
)
