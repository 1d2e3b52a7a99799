"""Request validation as the hosted APIs do it. Validators raise RequestRejectedError where an API returns 400.

Each public validator is named after its wire format, so that callers can select it with `getattr`.
"""

import hashlib
import json
import re

IDENTIFIER_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class RequestRejectedError(Exception):
    pass


def require_condition(condition, problem):
    if not condition:
        raise RequestRejectedError(problem)


def strip_cache_control(value):
    if isinstance(value, dict):
        return {key: strip_cache_control(item) for key, item in value.items() if key != "cache_control"}
    return [strip_cache_control(item) for item in value] if isinstance(value, list) else value


def compute_thinking_signature(body, position, thinking):
    """Hash `thinking` with everything before message index `position`, because Claude signs that prefix too."""
    prefix = [body["model"], body.get("system"), body.get("tools"), body["messages"][:position], thinking]
    return hashlib.sha256(json.dumps(strip_cache_control(prefix), sort_keys=True).encode()).hexdigest()


def _validate_tools(tools):
    require_condition(len({name for name, _ in tools}) == len(tools), "tool names must be unique")
    require_condition(len(tools) <= 128, "too many tools")
    for name, schema in tools:
        require_condition(IDENTIFIER_PATTERN.fullmatch(name), f"bad tool name {name}")
        require_condition(
            schema.get("type") == "object" and not {"oneOf", "anyOf", "allOf"} & set(schema), f"bad schema for {name}"
        )
        require_condition('"x-' not in json.dumps(schema), f"nonstandard schema keyword in {name}")


def anthropic(body, headers):
    require_condition(headers.get("anthropic-version"), "anthropic-version is required")
    require_condition(body.get("max_tokens"), "max_tokens is required")
    require_condition(not {"temperature", "top_p", "top_k"} & set(body), "sampling parameters are not supported")
    require_condition(
        body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool_choice is not supported"
    )
    require_condition(
        "haiku-4-5" not in body["model"] or body.get("thinking", {}).get("type") != "adaptive", "no adaptive thinking"
    )
    require_condition(json.dumps(body).count('"cache_control":') <= 4, "at most 4 cache_control blocks")
    _validate_tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", ()) if "input_schema" in tool])
    names = [tool["name"] for tool in body.get("tools", ())]
    require_condition(len(set(names)) == len(names), "tool names must be unique")
    messages = body["messages"]
    pending_call_ids = []
    seen_call_ids = set()
    require_condition(messages and messages[0]["role"] == "user", "the first message must be the user's")
    for message_index, message in enumerate(messages):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        require_condition(blocks, "content must not be empty")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require_condition(
            sorted(results) == sorted(pending_call_ids), "each tool_use needs its tool_result in the next message"
        )
        require_condition(
            all(block["type"] == "tool_result" for block in blocks[: len(results)]), "tool results must come first"
        )
        pending_call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            require_condition(block["type"] != "text" or block["text"], "text blocks must not be empty")
            require_condition(
                block["type"] not in ("reasoning", "message", "function_call", "container"), "unknown block type"
            )
            if block["type"] == "server_tool_use" and message_index < len(messages) - 1:
                has_result = any(other.get("tool_use_id") == block["id"] for other in blocks)
                require_condition(has_result, "a server tool use was found without its result")
            if block["type"] == "tool_use":
                require_condition(
                    IDENTIFIER_PATTERN.fullmatch(block["id"]) and block["id"] not in seen_call_ids,
                    "tool_use ids must be valid and unique",
                )
                require_condition(
                    IDENTIFIER_PATTERN.fullmatch(block["name"]) and isinstance(block["input"], dict), "bad tool_use"
                )
                seen_call_ids.add(block["id"])
            if block["type"] == "thinking":
                is_signature_valid = block.get("signature") == compute_thinking_signature(
                    body, message_index, block["thinking"]
                )
                require_condition(is_signature_valid, "the thinking block is bound to a different conversation")
    require_condition(not pending_call_ids, "the last tool_use has no tool_result")
    is_paused = messages[-1]["role"] == "assistant" and any(b["type"] == "server_tool_use" for b in blocks)
    require_condition(messages[-1]["role"] == "user" or is_paused, "prefill is not supported")


def responses(body, headers):
    require_condition("max_tokens" not in body and "messages" not in body, "unknown parameter")
    require_condition(body.get("store") is False, "this test server insists that nothing is stored")
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    require_condition(all("name" in tool for tool in functions), "tools are flat in this API")
    require_condition(
        all(tool.get("strict") is False for tool in functions), "strict would make optional arguments required"
    )
    _validate_tools([(tool["name"], tool["parameters"]) for tool in functions])
    calls = []
    outputs = []
    for item in body["input"]:
        item_type = item.get("type", "message")
        require_condition(
            item_type in ("message", "reasoning", "function_call", "function_call_output", "web_search_call"),
            "bad item",
        )
        if item_type == "reasoning":
            require_condition("summary" in item, "reasoning needs a summary")
            require_condition(item.get("encrypted_content"), f"Item with id '{item.get('id')}' not found")
        elif item_type == "function_call":
            require_condition(
                IDENTIFIER_PATTERN.fullmatch(item["call_id"]) and IDENTIFIER_PATTERN.fullmatch(item["name"]),
                "bad function call",
            )
            calls.append(item["call_id"])
        elif item_type == "function_call_output":
            require_condition(item["call_id"] in calls, "no tool call found for this output")
            outputs.append(item["call_id"])
        elif item_type == "message" and not isinstance(item["content"], str):
            require_condition(
                item["role"] != "assistant" or {"id", "status"} <= set(item), "an output message needs its id"
            )
            content_types = ("output_text", "refusal") if item["role"] == "assistant" else ("input_text", "input_image")
            require_condition(
                all(part["type"] in content_types for part in item["content"]), "bad content type for the role"
            )
    require_condition(
        sorted(calls) == sorted(set(outputs)) == sorted(outputs), "each function call needs exactly one output"
    )


def chat(body, headers):
    """Apply the strictest rules of all OpenAI-compatible services, plus rules selected by the model name."""
    model = body["model"]
    require_condition(
        not {"max_tokens", "max_completion_tokens"} & set(body), "no one token limit suits both OpenAI and Mistral"
    )
    require_condition(body.get("tools") != [], "tools must not be empty")
    _validate_tools([(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", ())])
    allowed_next_roles = {
        None: "system user",
        "system": "user",
        "user": "assistant",
        "assistant": "user tool",
        "tool": "tool assistant",
    }
    previous_role = None
    pending_call_ids = []
    for message in body["messages"]:
        role = message["role"]
        calls = message.get("tool_calls", ())
        require_condition(
            role in allowed_next_roles[previous_role].split(),
            f"a {role} message cannot follow a {previous_role} message",
        )
        if role == "tool":
            require_condition(
                message["tool_call_id"] in pending_call_ids and isinstance(message["content"], str),
                "unexpected tool result",
            )
            pending_call_ids.remove(message["tool_call_id"])
        else:
            require_condition(not pending_call_ids, "each tool call needs its result")
            require_condition(message["content"] or calls, "a message must not be empty")
            pending_call_ids = [call["id"] for call in calls]
        for call in calls:
            require_condition(
                isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be a JSON object"
            )
            require_condition(
                not model.startswith("mistral") or re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), "ids have 9 characters"
            )
            require_condition(model.startswith("gemini") or "extra_content" not in call, "unknown field extra_content")
        if calls:
            require_condition(
                not model.startswith("gemini") or "extra_content" in calls[0], "missing thought_signature"
            )
            require_condition(
                not model.startswith("deepseek") or "reasoning_content" in message, "missing reasoning_content"
            )
        require_condition(
            not model.startswith("groq") or "reasoning_content" not in message, "reasoning_content is unsupported"
        )
        previous_role = role
    require_condition(
        previous_role in ("user", "tool") and not pending_call_ids, "the last message must be the user's or a tool's"
    )
