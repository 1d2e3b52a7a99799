"""How a tool sends requests of its own to a model. The application implements these protocols."""

from collections.abc import Callable
from typing import Protocol

from desktop.agent.messages import PromptConfig, Reply, TokenUsage, UserMessage
from desktop.agent.model_info import ModelInfo


class ModelUnavailableError(Exception):
    """No further request can succeed, for example because of an invalid key or a spending limit."""


class ModelRequestError(Exception):
    """One request failed. Other requests may still succeed."""


class IsolatedModel(Protocol):
    """A model that sees nothing of the chat, although its usage counts towards the chat's spending."""

    @property
    def name(self) -> str: ...
    @property
    def info(self) -> ModelInfo: ...
    @property
    def is_built_in(self) -> bool: ...

    async def estimate_cost_usd(self, usage: TokenUsage) -> float | None:
        """Return the cost of one request with `usage`, or None if the model's price is unknown."""

    async def request_reply(self, prompt: PromptConfig, message: UserMessage, on_retry: Callable[[], None]) -> Reply:
        """Send one request, calling `on_retry` before each retry. Raise ModelUnavailableError or ModelRequestError."""


class ModelAccess(Protocol):
    async def open_model(self, chat_id: str, model_name: str = "") -> IsolatedModel:
        """Connect to `model_name`, or else to the model of the running chat `chat_id`."""
