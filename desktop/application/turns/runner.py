"""Running one turn of a chat: connects the agent loop to the configured providers, tools and plugins."""

import time
from functools import cache

from desktop import get_resource_path
from desktop.agent import loop
from desktop.agent.context.request import build_context_view
from desktop.agent.events import Reason
from desktop.agent.execution.failure_guard import RepeatedFailureGuard
from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, UserNotice
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.errors import ProviderError
from desktop.agent.providers.middleware.compacting import CompactingProvider
from desktop.agent.providers.middleware.fallback import FallbackProvider
from desktop.agent.session import Session
from desktop.agent.step_config import StaleConfigError, StepConfig
from desktop.agent.tool import Tool
from desktop.application.turns.automation_limits import check_run_spending
from desktop.application.turns.outcome import check_final_reply
from desktop.application.turns.saved_script import finish_script_turn
from desktop.application.turns.spending import SpendingLimit, SpendingLimitError
from desktop.application.turns.step_config import StepConfigBuilder
from desktop.common.threads import run_in_thread
from desktop.models.registry import ModelRegistry
from desktop.settings.projects import get_active_project
from desktop.store.grants import ChatGrants
from desktop.tools.registry import ToolboxRegistry
from desktop.tools.toolbox import Kit


@cache
def load_system_prompt(is_small: bool = False) -> str:
    return get_resource_path("prompts/system-small.md" if is_small else "prompts/system.md").read_text("utf-8").strip()


class TurnRunner:
    """Runs one turn of `session`. Each turn has its own instance."""

    def __init__(self, session: Session, kit: Kit, toolboxes: ToolboxRegistry, models: ModelRegistry) -> None:
        self.session = session
        self.kit = kit
        self.toolboxes = toolboxes
        self.models = models
        self.pending_context_messages: list[ContextMessage] = []  # not yet added to the history
        self._chosen_model = session.model
        self._provider = FallbackProvider(self._get_model_chain(), self._create_provider)
        self._config_builder = StepConfigBuilder(
            session.history, kit.settings, self._get_enabled_tools, self._build_system_prompt
        )
        self._spending_limit = SpendingLimit(kit.settings, kit.chats, session.id, session.request_approval)

    async def run_turn(self) -> Reason:
        """Run the agent loop, and return the reason that it ended."""
        history = self.session.history
        settings = self.kit.settings.current
        grants = ChatGrants(self.kit.grants, self.session.id, self.kit.paths.get_read_grants)
        history.reserve_call_ids(await run_in_thread(self.kit.chats.get_call_ids, self.session.id))
        self.pending_context_messages.append(self._build_environment_message())
        await self.toolboxes.call_hook(lambda toolbox: toolbox.before_turn(history))
        messages_per_toolbox = await self.toolboxes.call_hook(
            lambda toolbox: toolbox.get_context_notes(history.get_view())
        )
        for context_messages in messages_per_toolbox:
            self.pending_context_messages += context_messages
        for notice in map(UserNotice, self.toolboxes.errors.values()):
            if notice not in history.messages:
                history.add(notice)
        gate = Gate(history, {}, self.session.request_approval, grants)  # each step's config supplies the tools
        plugins: list[loop.Plugin] = [
            self.session.flush_queued_messages,
            finish_script_turn,
            RepeatedFailureGuard(),
            self._add_context_messages,
        ]
        try:
            reason = await loop.run(history, self._provider, gate, plugins, settings.max_steps, self._configure_step)
        except SpendingLimitError:
            return "stopped"
        except ProviderError as error:
            if error.cause in ("key", "forbidden") and (keyring_error := self.models.keyring_error_message):
                raise ProviderError(f"The key could not be read. {keyring_error}", "key", "key") from None
            raise
        finally:
            if self._provider.has_failed:
                self.models.invalidate_clients()  # the user may fix a key or a server outside Sayso
        return check_final_reply(history, self._get_enabled_tools()) if reason == "answer" else reason

    async def prepare_prefix(self) -> None:
        """Have the model process the system prompt and the tools, without starting the turn."""
        # The hook determines which tools exist, and they must be the same as in the turn.
        await self.toolboxes.call_hook(lambda toolbox: toolbox.before_turn(self.session.history))
        wire = await self.models.get_client(self._chosen_model)
        config = await self._config_builder.build_for_request(wire.ref, wire.facts)
        await wire.prepare_prefix(config.prompt, lambda event: None)

    async def _configure_step(self, history: History) -> StepConfig:
        if history.get_pending_calls():  # a pending approval must be restored even if the model is unreachable
            return self._config_builder.build_for_open_calls()
        if self.session.model != self._chosen_model:
            self._chosen_model = self.session.model
            self._provider.reset_models(self._get_model_chain())
        wire = (await self._provider.select_provider(history)).wire
        return await self._config_builder.build_for_request(wire.ref, wire.facts)

    def _get_model_chain(self) -> list[str]:
        fallback_models = self.kit.settings.current.fallback if self._chosen_model else ()
        return [self._chosen_model, *fallback_models]

    async def _create_provider(self, model: str) -> CompactingProvider:
        return CompactingProvider(await self.models.get_loaded_client(model), self._check_request)

    async def _check_request(self) -> None:
        """Run before every request, because one step can make several: retries, summaries and fallbacks."""
        history = self.session.history
        if not await check_run_spending(self.kit.toolboxes, history) or await self._spending_limit(history):
            raise SpendingLimitError
        if self.session.model != self._chosen_model:  # the previous model must receive nothing more
            raise StaleConfigError(f"The user chose {self.session.model}.")

    def _build_system_prompt(self, model_info: ModelInfo) -> str:
        user_instructions = self.kit.settings.current.instructions.strip()
        parts = [load_system_prompt(model_info.is_small), *(toolbox.get_instructions() for toolbox in self.toolboxes)]
        if user_instructions:
            parts.append(f"The user's standing instructions:\n{user_instructions}")
        if project_instructions := get_active_project(self.kit.settings.current).instructions.strip():
            parts.append(f"The user's instructions for this project:\n{project_instructions}")
        return "\n\n".join(filter(None, parts))

    def _get_enabled_tools(self) -> dict[str, Tool]:
        disabled_names = self.kit.settings.current.tools_off
        return {
            tool.name: tool for toolbox in self.toolboxes for tool in toolbox.tools() if tool.name not in disabled_names
        }

    def _build_environment_message(self) -> ContextMessage:
        directories = ", ".join(map(self.kit.paths.show, self.kit.paths.get_granted_directories()))
        text = f"Today is {time.strftime('%A %Y-%m-%d')}."
        if directories:
            text += f" Folders that you may read freely: {directories}. Relative paths start in the first."
        return ContextMessage(text, topic="surroundings")

    async def _add_context_messages(self, history: History) -> None:
        """Append changed context as new messages, so that the provider's cached prompt prefix stays valid."""
        if self.pending_context_messages:
            visible_messages = build_context_view(history.messages).iter_messages(history.messages)
            messages_by_topic = {
                message.topic: message for _, message in visible_messages if isinstance(message, ContextMessage)
            }
            for context_message in self.pending_context_messages:
                if not context_message.topic or messages_by_topic.get(context_message.topic) != context_message:
                    history.add(context_message)
            self.pending_context_messages = []
        if redone_titles := self.kit.journal.pop_redo_notices(history.chat_id):
            history.add(ContextMessage(f"The user redid these after undoing them: {redone_titles}", is_private=True))
        if undone_titles := self.kit.journal.pop_undo_notices(history.chat_id):
            text = f"The user undid these, so they are as they were before: {undone_titles}"
            history.add(ContextMessage(text, is_private=True))
