"""Requests that a tool sends to a model outside the conversation, counted towards the chat's spending."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from desktop.agent.events import Event, MessageAdded, RetryStarted
from desktop.agent.history import History
from desktop.agent.messages import PromptConfig, Reply, TokenUsage, UsageRecord, UserMessage, generate_id
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.errors import ProviderError
from desktop.agent.providers.middleware.retry import RetryingProvider
from desktop.agent.session import Session
from desktop.agent.step_config import StaleConfigError
from desktop.application.turns.automation_limits import check_run_spending
from desktop.application.turns.spending import SpendingLimit
from desktop.common.threads import run_in_thread
from desktop.models.pricing import calculate_cost
from desktop.models.registry import ModelRegistry
from desktop.settings.file import SettingsFile
from desktop.store.chats import ChatStore
from desktop.tools.model_access import ModelRequestError, ModelUnavailableError
from desktop.tools.toolbox import Toolbox
lazy from desktop.agent.providers.wire import Wire

_FATAL_CAUSES = ("key", "forbidden", "credit", "model", "address", "network")


@dataclass(frozen=True)
class SessionModelAccess:
    """Implements `ModelAccess` for the open `sessions`, which are keyed by chat id."""

    sessions: Mapping[str, Session]
    models: ModelRegistry
    settings: SettingsFile
    chats: ChatStore
    toolboxes: Iterable[Toolbox]

    async def open_model(self, chat_id: str, model_name: str = "") -> SessionModel:
        session = self.sessions[chat_id]
        try:
            wire = await self.models.get_loaded_client(model_name or session.model)
        except ProviderError as error:
            raise ModelUnavailableError(str(error)) from None
        spending_limit = SpendingLimit(self.settings, self.chats, chat_id, session.request_approval)
        return SessionModel(wire, session.history, spending_limit, self.toolboxes)


class SessionModel:
    """Implements `IsolatedModel`. Only usage records reach `chat_history`."""

    def __init__(
        self, wire: Wire, chat_history: History, spending_limit: SpendingLimit, toolboxes: Iterable[Toolbox] = ()
    ) -> None:
        self._toolboxes = toolboxes
        self._wire = wire
        self._chat_history = chat_history
        self._spending_limit = spending_limit
        self._providers = spending_limit.settings.current.providers
        self._spending_lock = asyncio.Lock()  # concurrent requests share one approval
        self._is_over_limit = False

    @property
    def name(self) -> str:
        return self._wire.name

    @property
    def info(self) -> ModelInfo:
        return self._wire.model_info

    @property
    def is_built_in(self) -> bool:
        return self._providers[self._wire.ref.provider].kind == "local"

    async def estimate_cost_usd(self, usage: TokenUsage) -> float | None:
        cost = await run_in_thread(calculate_cost, self.name, usage, self._providers)
        return None if cost.unpriced_models else cost.cost_usd

    async def request_reply(self, prompt: PromptConfig, message: UserMessage, on_retry: Callable[[], None]) -> Reply:
        def emit(event: Event) -> None:
            if isinstance(event, RetryStarted):
                on_retry()
            elif isinstance(event, MessageAdded) and isinstance(event.message, UsageRecord):
                self._chat_history.add(event.message)

        # The unique chat id keeps one rejected image from disabling images for the other requests.
        history = History([prompt, message], emit, generate_id())
        try:
            reply = await RetryingProvider(self._wire, self._check_spending).reply(history)
        except StaleConfigError as error:
            raise ModelRequestError(str(error.__cause__)) from None
        except ProviderError as error:
            error_type = ModelUnavailableError if error.cause in _FATAL_CAUSES else ModelRequestError
            raise error_type(str(error)) from None
        self._chat_history.add(UsageRecord(self.name, reply.usage))
        return reply

    async def _check_spending(self) -> None:
        if not await check_run_spending(self._toolboxes, self._chat_history):
            raise ModelUnavailableError("The automation's daily spending limit was reached.")
        limits = self._spending_limit.settings.current.spending
        if not (limits.chat or limits.day):
            return
        async with self._spending_lock:
            await self._chat_history.flush()  # the total is read from the store
            self._is_over_limit = self._is_over_limit or bool(await self._spending_limit(self._chat_history))
        if self._is_over_limit:
            raise ModelUnavailableError("The spending limit was reached.")
