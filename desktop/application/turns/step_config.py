"""Computing each step's config: the system prompt, and the tools that fit the model's context window."""

from collections.abc import Callable
from dataclasses import replace

from desktop.agent.context.tokens import TokenCounter, estimate_prefix_tokens
from desktop.agent.context.tool_selection import LOAD_TOOLS_NAME, ToolSelector
from desktop.agent.history import History
from desktop.agent.messages import PromptConfig, Reply, ToolResult, UserNotice
from desktop.agent.model_info import ModelFacts, ModelInfo, ModelRef
from desktop.agent.providers.middleware.retry import build_no_tools_notice
from desktop.agent.step_config import StepConfig
from desktop.agent.tool import MAX_RESULT_CHARACTERS, Tool
from desktop.application.turns.small_profile import (
    MAX_SMALL_RESULT_CHARACTERS,
    TOOL_SELECTION_WINDOW_TOKENS,
    shorten_tool,
)
from desktop.common.threads import run_in_thread
from desktop.models.pricing import look_up_context_window
from desktop.settings.file import SettingsFile

# For a shorter history, the price list is not loaded to look up the model's context window.
CONTEXT_WINDOW_LOOKUP_THRESHOLD_TOKENS = 24_000
LOCAL_DEFAULT_CONTEXT_WINDOW = 4096  # tokens; the default of Ollama and LM Studio


class StepConfigBuilder:
    """Builds the configs of one turn in `history`."""

    def __init__(
        self,
        history: History,
        settings: SettingsFile,
        get_tools: Callable[[], dict[str, Tool]],
        get_system_prompt: Callable[[ModelInfo], str],
    ) -> None:
        self._history = history
        self._settings = settings
        self._get_tools = get_tools
        self._get_system_prompt = get_system_prompt
        self._tool_selector = ToolSelector((history.find_last(PromptConfig) or PromptConfig()).loaded_tool_names)
        self._token_counter = TokenCounter()
        self._looked_up_models: set[ModelRef] = set()
        self._cached: tuple[object, StepConfig] | None = None  # the latest inputs, and the config built from them

    def build_for_open_calls(self) -> StepConfig:
        """Return the config for resuming the latest reply's calls. It needs no connection to the model."""
        reply = self._history.find_last(Reply) or Reply()
        return self._build_config(ModelRef.parse(reply.model), ModelInfo(context_window=reply.context_window or None))

    async def build_for_request(self, model: ModelRef, facts: ModelFacts) -> StepConfig:
        """Return the config for the next request to `model`, and warn the user once if it limits the work."""
        provider = self._settings.current.providers.get(model.provider)
        if provider and self._needs_listed_window(model, facts.get_info()):
            self._looked_up_models.add(model)
            facts.report_listed_window(await run_in_thread(look_up_context_window, provider, model.model_id))
        if self._tool_selector.deferred_tools:
            # A deferred tool that was called without its schema and failed is loaded for the next request.
            self._tool_selector.mark_loaded(_get_failed_tool_names(self._history))
            recent_messages = self._history.get_messages_since_reply()
            if any(isinstance(message, ToolResult) and message.overflow_content for message in recent_messages):
                self._tool_selector.mark_loaded(["read_more"])
        previous_config = self._cached[1] if self._cached else None
        config = self._build_config(model, facts.get_info(self._history.chat_id))
        notice = None if config is previous_config else _get_limitation_notice(config)
        if notice and notice not in self._history.messages:
            self._history.add(notice)
        return config

    def _needs_listed_window(self, model: ModelRef, model_info: ModelInfo) -> bool:
        if model_info.context_window or model in self._looked_up_models:
            return False
        return self._token_counter.count_tokens(self._history.messages) > CONTEXT_WINDOW_LOOKUP_THRESHOLD_TOKENS

    def _build_config(self, model: ModelRef, model_info: ModelInfo) -> StepConfig:
        tools = self._get_tools()
        provider = self._settings.current.providers.get(model.provider)
        prompt = PromptConfig(
            system_prompt=self._get_system_prompt(model_info),
            server_tool_names=provider.provider_tools if provider and model_info.supports_tools else (),
            loaded_tool_names=self._tool_selector.loaded_names,
        )
        inputs = (tools, prompt, model, model_info)
        if self._cached and self._cached[0] == inputs:
            return self._cached[1]
        available_tools = [
            tool for tool in tools.values() if model_info.supports_tools and tool.name not in prompt.server_tool_names
        ]
        selection_window = model_info.context_window
        result_limit = MAX_RESULT_CHARACTERS
        if model_info.is_small:
            available_tools = list(map(shorten_tool, available_tools))
            selection_window = min(selection_window or TOOL_SELECTION_WINDOW_TOKENS, TOOL_SELECTION_WINDOW_TOKENS)
            result_limit = MAX_SMALL_RESULT_CHARACTERS
        specs = self._tool_selector.select_specs(available_tools, selection_window)
        if self._tool_selector.deferred_tools:
            tools = tools | {LOAD_TOOLS_NAME: self._tool_selector.loader_tool}
        if model_info.context_window:
            result_limit = min(result_limit, model_info.context_window * 3 // 4)
        config = StepConfig(
            prompt=replace(prompt, tools=specs, loaded_tool_names=self._tool_selector.loaded_names),
            tools=frozendict(tools),
            result_limit=result_limit,
            model=model,
            model_info=model_info,
        )
        self._cached = inputs, config
        return config


def _get_limitation_notice(config: StepConfig) -> UserNotice | None:
    """Return a warning if the prompt prefix fills most of the context window or the model cannot call tools."""
    context_window = config.model_info.context_window
    model_id = config.model.model_id
    if context_window and estimate_prefix_tokens(config.prompt) > 0.7 * context_window:
        cause = f"Instructions and tools fill most of the {context_window:,} tokens that {model_id} can hold"
        return UserNotice(f"{cause}: give it a larger window, or choose another model.", remedy="model")
    if config.model_info.supports_tools and context_window == LOCAL_DEFAULT_CONTEXT_WINDOW:
        return UserNotice(
            f"{model_id} can hold only {context_window:,} tokens, which is too few for most files. "
            "In Ollama's settings or LM Studio's model settings, raise the context length to 16,000 or more."
        )
    return None if config.model_info.supports_tools else build_no_tools_notice(model_id)


def _get_failed_tool_names(history: History) -> list[str]:
    failed_call_ids = {
        message.call_id
        for message in history.get_messages_since_reply()
        if isinstance(message, ToolResult) and message.status == "failed"
    }
    return [call.name for call in (history.find_last(Reply) or Reply()).calls if call.id in failed_call_ids]
