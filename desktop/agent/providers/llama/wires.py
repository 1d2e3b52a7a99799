"""The Chat Completions wires that apply the small-model profile."""

import re
from dataclasses import replace

from desktop.agent.context.request import ModelRequest
from desktop.agent.events import EventCallback, RetryStarted
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, JsonObject, PromptConfig, Reply, UsageRecord, UserMessage
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.chat import ChatCompletions
from desktop.agent.providers.chat_stream import ChatStreamParser
from desktop.agent.providers.llama.constrained import ConstrainedStreamParser, convert_request
from desktop.agent.providers.llama.prefix_cache import PrefixCache, report_prompt_progress
from desktop.agent.providers.llama.repeats import remove_repeated_calls
from desktop.agent.providers.wire import Endpoint
from desktop.agent.step_config import StepConfig

MAX_OUTPUT_TOKENS = 4096
_FILE_NAME_PATTERN = re.compile(r"\w\.(?:txt|md|csv|log|pdf|docx|xlsx|pptx|od[tsp]|zip|eml)\b", re.I)
_REPEAT_CORRECTION = ContextMessage("Answer the user now, from the results above. Say so if a part was not done.")


class CompatibleChat(ChatCompletions):
    """Applies the profile if the server is llama.cpp and cannot parse its model's calls, and otherwise adds nothing."""

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        info = await super().fetch_model_info(load_model)
        return replace(info, is_small=info.supports_tools and not info.has_native_calls)

    def build_body(self, request: ModelRequest) -> JsonObject:
        if not request.model_info.is_small:
            return super().build_body(request)
        body = super().build_body(convert_request(request) if _is_constrained(request) else request)
        if request.model_info.requires_answer and "tools" in body:
            body["tool_choice"] = "none"
        if _is_constrained(request):
            body["temperature"] = 0
        if "max_tokens" not in self.endpoint.params:  # n_predict would override the user's limit
            body["n_predict"] = MAX_OUTPUT_TOKENS
        return body | {"chat_template_kwargs": {"enable_thinking": False}, "return_progress": True}

    def create_stream_parser(self, request: ModelRequest, emit: EventCallback) -> ChatStreamParser:
        if not request.model_info.is_small:
            return super().create_stream_parser(request, emit)
        parser = ConstrainedStreamParser(emit) if _is_constrained(request) else ChatStreamParser(emit)
        parser.event_listeners.append(lambda event: report_prompt_progress(event, emit))
        return parser

    async def reply(self, history: History) -> Reply:
        """Return the next reply. If a small model only repeats finished calls, request an answer instead."""
        config = history.config
        if not (isinstance(config, StepConfig) and config.model_info.is_small):
            return await super().reply(history)
        if not config.model_info.has_native_calls and _names_unread_file(history):
            history = history.with_config(
                replace(config, model_info=replace(config.model_info, requires_tool_call=True))
            )
        reply = await super().reply(history)
        calls = remove_repeated_calls(reply.calls, history.messages, config.tools)
        if reply.calls and not calls:
            history.add(UsageRecord(self.name, reply.usage))
            history.add(_REPEAT_CORRECTION)
            history.emit(RetryStarted("The model repeated a finished step."))
            answer_config = replace(config, model_info=replace(config.model_info, requires_answer=True))
            reply = await super().reply(history.with_config(answer_config))
        return reply if calls == reply.calls else replace(reply, calls=calls, raw_blocks=())


class BuiltInChat(CompatibleChat):
    """The wire for Sayso's own llama.cpp server. It always applies the profile, and keeps the prefix on disk."""

    def __init__(self, model: str, endpoint: Endpoint) -> None:
        super().__init__(model, endpoint)
        self._prefix_cache = PrefixCache(self)
        self._has_loaded_prefix = False

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        return replace(await super().fetch_model_info(load_model), is_small=True)

    async def prepare_prefix(self, prompt: PromptConfig, emit: EventCallback) -> None:
        body = self._build_body_with_params(self.model_info, ModelRequest(prompt, []))
        await self._prefix_cache.load_prefix(body, emit)
        self._has_loaded_prefix = True

    async def reply(self, history: History) -> Reply:
        prompt = history.find_last(PromptConfig)
        # In a running chat, the server's cache holds more than the prefix.
        if prompt and prompt.tools and not (self._has_loaded_prefix and history.find_last(Reply)):
            await self.prepare_prefix(prompt, history.emit)
        return await super().reply(history)


def _names_unread_file(history: History) -> bool:
    """Return whether the turn's first step follows a message that names a file. A small model invents its contents."""
    return any(
        isinstance(message, UserMessage) and not message.attachments and _FILE_NAME_PATTERN.search(message.text)
        for message in history.get_messages_since_reply()
    )


def _is_constrained(request: ModelRequest) -> bool:
    return bool(request.prompt_config.tools) and not request.model_info.has_native_calls
