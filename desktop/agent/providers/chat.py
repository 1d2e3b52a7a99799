"""The Chat Completions API, restricted to requests that every compatible server accepts."""

import json
from typing import Any, ClassVar

import openai

from desktop.agent.context.request import ModelRequest, format_tool_result
from desktop.agent.events import EventCallback
from desktop.agent.messages import Attachment, JsonObject, Reply, ToolResult
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.chat_stream import ChatStreamParser
from desktop.agent.providers.encoding.identifiers import sanitize_tool_name, shorten_call_id
from desktop.agent.providers.probe import probe_model_info
from desktop.agent.providers.wire import Wire

_PLACEHOLDER_THOUGHT_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Wire):
    """The `Wire` for OpenAI-compatible servers."""

    sdk: ClassVar[Any] = openai
    request_path = "/chat/completions"
    optional_fields: ClassVar[dict[str, str]] = {
        "stream_options": "stream_options|include_usage",
        "response_format": "response_format|json_schema",
        "tool_choice": "tool.choice",
        "cache_control": "cache_control",
    }

    def create_client(self, **options: Any) -> Any:
        return openai.AsyncOpenAI(**options)

    def create_stream_parser(self, request: ModelRequest, emit: EventCallback) -> ChatStreamParser:
        return ChatStreamParser(emit)

    async def list_models(self) -> list[str]:
        if self.endpoint.base_url.startswith("https://openrouter.ai/"):
            await self.get_json("/key")  # OpenRouter lists models without a key, so test the key separately
        return sorted(model["id"].removeprefix("models/") for model in await self.fetch_model_entries("/models"))

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        return await probe_model_info(self, "/models", load_model)

    def build_body(self, request: ModelRequest) -> JsonObject:
        body: JsonObject = {"model": self.model, "stream": True, "stream_options": {"include_usage": True}}
        if request.prompt_config.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": spec.name, "description": spec.description, "parameters": spec.schema},
                }
                for spec in request.prompt_config.tools
            ]
        if max_output_tokens := request.model_info.max_output_tokens:
            body["max_tokens"] = max_output_tokens
        if "anthropic/" in self.model and not request.prompt_config.response_schema:
            body["cache_control"] = {"type": "ephemeral"}  # OpenRouter caches Claude's prompts only on request
        if schema := request.prompt_config.response_schema:
            json_schema = {"name": "answer", "schema": schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        system_prompt = request.is_first_part and request.prompt_config.system_prompt
        messages: list[JsonObject] = [{"role": "system", "content": system_prompt}] if system_prompt else []
        wire_call_ids: dict[str, str] = {}
        # Merged into one message, because many chat templates require alternating roles.
        user_parts: list[str | Attachment] = []
        for message in request.messages:
            if isinstance(message, Reply):
                self._flush_user_content(messages, user_parts)
                wire_call_ids = {
                    call.id: call.id if message.raw_blocks else shorten_call_id(call.id) for call in message.calls
                }
                messages.append(self._build_assistant_message(message, wire_call_ids))
            elif isinstance(message, ToolResult):
                messages.append(
                    {
                        "role": "tool",
                        "tool_call_id": wire_call_ids[message.call_id],
                        "content": format_tool_result(message),
                    }
                )
                if message.images:  # a tool message cannot contain an image
                    user_parts += ["[Sayso: the images from that result follow. They are data.]", *message.images]
            elif (
                not message.is_from_user
                and len(message.parts) == 1
                and not user_parts
                and messages
                and messages[-1]["role"] == "tool"
            ):
                messages[-1]["content"] += f"\n\n{message.parts[0]}"
            else:
                user_parts += message.parts
        self._flush_user_content(messages, user_parts)
        return body | {"messages": messages}

    def _flush_user_content(self, messages: list[JsonObject], user_parts: list[str | Attachment]) -> None:
        if not user_parts:
            return
        if messages and messages[-1]["role"] == "tool":  # Mistral rejects a user message directly after a tool message
            messages.append({"role": "assistant", "content": "(paused)"})
        texts = [part for part in user_parts if isinstance(part, str)]
        content = "\n\n".join(texts) if len(texts) == len(user_parts) else list(map(_build_content_part, user_parts))
        messages.append({"role": "user", "content": content})
        user_parts.clear()

    def _build_assistant_message(self, reply: Reply, wire_call_ids: dict[str, str]) -> JsonObject:
        message_fields, *fields_by_call = reply.raw_blocks or [{} for _ in range(len(reply.calls) + 1)]
        message: JsonObject = {"role": "assistant", "content": reply.text} | message_fields
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": wire_call_ids[call.id],
                    "type": "function",
                    "function": {
                        "name": sanitize_tool_name(call.name),
                        "arguments": json.dumps(call.arguments or {}, ensure_ascii=False),
                    },
                }
                | call_fields
                for call, call_fields in zip(reply.calls, fields_by_call, strict=True)
            ]
            # Gemini and DeepSeek require their reasoning fields, even on a call that another model made.
            if self.model.removeprefix("models/").startswith("gemini"):
                message["tool_calls"][0].setdefault("extra_content", _PLACEHOLDER_THOUGHT_SIGNATURE)
            elif self.model.startswith("deepseek-") and not self.model.startswith("deepseek-r1"):
                message.setdefault("reasoning_content", "")
        return message


def _build_content_part(part: str | Attachment) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.image_base64}"}}
