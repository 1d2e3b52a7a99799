"""Tool calls for a chat template that has none: each step is one JSON object that a schema constrains."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from desktop.agent.context.request import ModelRequest, RequestMessage, UserContent, format_tool_result
from desktop.agent.events import Event, EventCallback, TextDelta
from desktop.agent.messages import JsonObject, PromptConfig, Reply, ToolCall, ToolResult, ToolSpec, generate_id
from desktop.agent.providers.chat_stream import ChatStreamParser
from desktop.agent.providers.wire import parse_arguments

_FORMAT_INSTRUCTIONS = (
    'Reply with one JSON object: {"tool": name, "arguments": {...}} to use a tool, '
    'or {"answer": text} when the work is done or needs no tool. Tools:'
)
_NEXT_STEP_PROMPT = "If part of my request is not done yet, use the next tool. Otherwise answer me."
_FAILED_STEP_PROMPT = "Compare the arguments with my request. Correct the call, or tell me what failed."


def convert_request(request: ModelRequest) -> ModelRequest:
    """Return `request` with its tools in the system prompt and the response schema, and its calls as plain messages."""
    specs = request.prompt_config.tools
    lines = [request.prompt_config.system_prompt, "", _FORMAT_INSTRUCTIONS]
    lines += [f"{spec.name}({_format_properties(spec.schema)}): {spec.description}" for spec in specs]
    alternatives = [] if request.model_info.requires_answer else [_build_call_schema(spec) for spec in specs]
    if not (alternatives and request.model_info.requires_tool_call):
        alternatives.append(_build_object_schema(answer={"type": "string", "minLength": 1}))
    return replace(
        request,
        prompt_config=PromptConfig("\n".join(lines), response_schema={"anyOf": alternatives}),
        messages=list(_convert_messages(request.messages)),
    )


def _build_object_schema(**properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _build_call_schema(spec: ToolSpec) -> JsonObject:
    # A nested $ref does not resolve, and llama.cpp rejects many patterns. The tool still validates its arguments.
    schema_text = json.dumps(spec.schema)
    is_convertible = '"$ref"' not in schema_text and '"pattern": "' not in schema_text
    arguments_schema = spec.schema if is_convertible else {"type": "object", "additionalProperties": True}
    return _build_object_schema(tool={"const": spec.name}, arguments=arguments_schema)


def _format_properties(schema: JsonObject) -> str:
    """Return a signature such as `path, ids?: [string]`. A property with no stated type is a string."""
    entries = []
    for name, property_schema in schema.get("properties", {}).items():
        type_text = _format_type(property_schema)
        optional_marker = "" if name in schema.get("required", ()) else "?"
        entries.append(name + optional_marker + ("" if type_text == "string" else f": {type_text}"))
    return ", ".join(entries)


def _format_type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if "items" in schema:
        return f"[{_format_type(schema['items'])}]"
    if "properties" in schema:
        return f"{{{_format_properties(schema)}}}"
    return str(schema.get("type", "any"))


def _convert_messages(messages: Sequence[RequestMessage]) -> Iterator[RequestMessage]:
    """Render each earlier step in the form in which the model must write the next one."""
    calls: dict[str, ToolCall] = {}
    for message in messages:
        if isinstance(message, ToolResult):
            call = calls[message.call_id]
            yield Reply(json.dumps({"tool": call.name, "arguments": call.arguments or {}}, ensure_ascii=False))
            next_prompt = _FAILED_STEP_PROMPT if message.status == "failed" else _NEXT_STEP_PROMPT
            text = f"Result of {call.name}:\n{format_tool_result(message)}\n{next_prompt}"
            yield UserContent((text, *message.images), is_from_user=False)
        elif not isinstance(message, Reply):
            yield message
        elif message.calls:
            calls = {call.id: call for call in message.calls}
        else:
            yield Reply(json.dumps({"answer": message.text}, ensure_ascii=False))


class ConstrainedStreamParser(ChatStreamParser):
    """Parses one step's JSON object, and streams the decoded text of an answer."""

    def __init__(self, emit: EventCallback) -> None:
        super().__init__(self._handle_event)
        self._emit_decoded = emit
        self._answer = ""

    def _handle_event(self, event: Event) -> None:
        if not isinstance(event, TextDelta):
            self._emit_decoded(event)
            return
        with suppress(ValueError):
            step = from_json("".join(self.text_chunks), allow_partial="trailing-strings")
            answer = step.get("answer") if isinstance(step, dict) else None
            if isinstance(answer, str) and len(answer) > len(self._answer):
                self._emit_decoded(TextDelta(answer[len(self._answer) :]))
                self._answer = answer

    def build_reply(self, is_complete: bool) -> Reply | None:
        if not (reply := super().build_reply(is_complete)):
            return None
        step = parse_arguments(reply.text) or {}
        if "tool" in step:
            arguments = step.get("arguments")
            call = ToolCall(generate_id(), step["tool"], arguments if isinstance(arguments, dict) else None)
            return replace(reply, text="", calls=(call,), raw_blocks=())
        if not self._answer and reply.stop_reason == "done":  # the server ignored the schema
            self._emit_decoded(TextDelta(reply.text))
            return reply
        return replace(reply, text=self._answer, raw_blocks=())
