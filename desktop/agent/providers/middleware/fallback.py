"""A chain of providers: when one cannot begin a reply, the next takes over for the rest of the turn."""

from collections.abc import Awaitable, Callable, Sequence

from desktop.agent.history import History
from desktop.agent.loop import Provider
from desktop.agent.messages import Reply, UserNotice
from desktop.agent.providers.errors import ProviderError
from desktop.agent.step_config import StaleConfigError


class FallbackProvider[P: Provider]:
    """Uses the first of `models` that works. `connect` creates the provider for a "provider/model" name."""

    def __init__(self, models: Sequence[str], connect: Callable[[str], Awaitable[P]]) -> None:
        self.has_failed = False  # True once any model has failed
        self._create_provider = connect
        self._provider: P | None = None
        self._remaining_models = list(dict.fromkeys(models))

    def reset_models(self, models: Sequence[str]) -> None:
        """Start again from the first of `models`."""
        self._provider = None
        self._remaining_models = list(dict.fromkeys(models))

    async def select_provider(self, history: History) -> P:
        """Return the provider that the next `reply` uses, skipping each model that cannot be connected."""
        while self._provider is None:
            try:
                self._provider = await self._create_provider(self._remaining_models[0])
            except ProviderError as error:
                if not self._fail_over(history, error):
                    raise
        return self._provider

    async def reply(self, history: History) -> Reply:
        provider = await self.select_provider(history)
        try:
            return await provider.reply(history)
        except ProviderError as error:
            if not self._fail_over(history, error):
                raise
            raise StaleConfigError(f"The model is now {self._remaining_models[0]}.") from error

    def _fail_over(self, history: History, error: ProviderError) -> bool:
        """Advance to the next model. Return False if none remains or the reply had begun."""
        self.has_failed = True
        if error.has_partial_reply or len(self._remaining_models) == 1:
            return False
        self.reset_models(self._remaining_models[1:])
        history.add(UserNotice(f"{error.summary}. {self._remaining_models[0]} takes over for this turn."))
        return True
