"""Encodes a ScriptedReply as the event stream of each wire format.

Each public function is named after its wire format, so that callers can select it with `getattr`.
"""

import json

from tests.support.wire_rules import compute_thinking_signature


def _split_chunks(text, size):
    return [text[i : i + size] for i in range(0, len(text), size)]


def _serialize_arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _encode_typed_events(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def anthropic(say, body, tokens):
    blocks = []
    if say.thinking:
        deltas = [
            {"type": "thinking_delta", "thinking": chunk} for chunk in _split_chunks(say.thinking, say.chunk_characters)
        ]
        deltas.append(
            {
                "type": "signature_delta",
                "signature": compute_thinking_signature(body, len(body["messages"]), say.thinking),
            }
        )
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": chunk} for chunk in _split_chunks(say.text, say.chunk_characters)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in say.calls:
        deltas = [
            {"type": "input_json_delta", "partial_json": chunk}
            for chunk in _split_chunks(_serialize_arguments(call), say.chunk_characters * 8)
        ]
        blocks.append(({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas))
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    events = [{"type": "message_start", "message": message | {"usage": {"input_tokens": tokens, "output_tokens": 1}}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop_reason = "tool_use" if say.calls else "end_turn"
    if say.is_truncated:
        stop_reason = "max_tokens"
    events.append(
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": len(events)}}
    )
    return _encode_typed_events([*events, {"type": "message_stop"}])


def responses(say, body, tokens):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "output": []}
    events = [{"type": "response.created", "response": response}]
    items = []

    def add_output_item(output_item, delta_type, text):
        item_location = {"output_index": len(items), "item_id": output_item["id"], "content_index": 0}
        events.append({"type": "response.output_item.added", "output_index": len(items), "item": output_item})
        events.extend(
            {"type": delta_type, "delta": chunk} | item_location for chunk in _split_chunks(text, say.chunk_characters)
        )
        events.append({"type": "response.output_item.done", "output_index": len(items), "item": output_item})
        items.append(output_item)

    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        reasoning = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
        add_output_item(reasoning, "response.reasoning_summary_text.delta", say.thinking)
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        add_output_item(message, "response.output_text.delta", say.text)
    for call in say.calls:
        function = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        add_output_item(
            function | {"arguments": _serialize_arguments(call)}, "response.function_call_arguments.delta", ""
        )
    status = "incomplete" if say.is_truncated else "completed"
    usage = {"input_tokens": tokens, "output_tokens": len(events), "total_tokens": tokens + len(events)}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    details = {"reason": "max_output_tokens"} if say.is_truncated else None
    final_response = response | {"status": status, "output": items, "usage": usage, "incomplete_details": details}
    return _encode_typed_events([*events, {"type": f"response.{status}", "response": final_response}])


def chat(say, body, tokens):
    deltas = [
        {"role": "assistant"},
        *({"reasoning_content": chunk} for chunk in _split_chunks(say.thinking, say.chunk_characters)),
    ]
    deltas += [{"content": chunk} for chunk in _split_chunks(say.text, say.chunk_characters)]
    for index, call in enumerate(say.calls):
        call_header = {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        if index == 0 and body["model"].startswith("gemini"):
            call_header["extra_content"] = {"google": {"thought_signature": "signed"}}
        deltas.append({"tool_calls": [call_header]})
        argument_chunks = _split_chunks(_serialize_arguments(call), say.chunk_characters * 8)
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": chunk}}]} for chunk in argument_chunks]
    finish_reason = "tool_calls" if say.calls else "stop"
    if say.is_truncated:
        finish_reason = "length"
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
    usage = {"prompt_tokens": tokens, "completion_tokens": len(chunks), "total_tokens": tokens + len(chunks)}
    chunks.append({"choices": [], "usage": usage})
    common_fields = {"id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    return [*(f"data: {json.dumps(common_fields | chunk)}\n\n".encode() for chunk in chunks), b"data: [DONE]\n\n"]
