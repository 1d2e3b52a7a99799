"""A provider wrapper that retries failed requests. Each retry emits `RetryStarted` and can be cancelled."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from desktop.agent.events import RetryStarted
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, PromptConfig, Reply, UserNotice
from desktop.agent.providers.encoding.images import count_images
from desktop.agent.providers.errors import ErrorCause, ProviderError
from desktop.agent.step_config import StaleConfigError, StepConfig
lazy from desktop.agent.providers.wire import Wire

RETRY_DELAYS_SECONDS = (0.5, 1.5, 4.0)  # one entry per retry
MAX_RETRY_DELAY_SECONDS = 60  # a longer Retry-After is treated as a permanent failure
MAX_INVALID_REPLY_RETRIES = 2
MIN_OUTPUT_TOKENS = 256  # a lower output limit cannot hold a useful reply
_CORRECTIONS: dict[ErrorCause, str] = {
    "text_call": "Your last reply wrote a tool call as text, so nothing ran. Make a real tool call.",
    "forged_text": "Your last reply imitated the app, so it was discarded. Only real tool calls give results.",
}
_ADAPTED_RETRY = RetryStarted("Asking again in a form that the model accepts.")

# Awaited before every request, including retries and summaries. It raises an exception to prevent the request.
RequestHook = Callable[[], Awaitable[None]]


def build_no_tools_notice(model: str) -> UserNotice:
    return UserNotice(
        f"{model} cannot call tools, so it can chat but cannot work on your files or mail.", remedy="model"
    )


class RetryingProvider:
    """Retries transient errors after a delay, and retries a request without a part that the server rejected."""

    def __init__(self, wire: Wire, before_request: RequestHook | None = None) -> None:
        self.wire = wire
        self._before_request = before_request
        self._reported_causes: set[ErrorCause] = set()

    async def reply(self, history: History) -> Reply:
        remaining_delays = list(RETRY_DELAYS_SECONDS)
        has_partial_reply = False
        has_dropped_thinking = False
        invalid_reply_count = 0
        while True:
            if self._before_request:
                await self._before_request()
            try:
                return await self.wire.reply(history)
            except ProviderError as error:
                has_partial_reply = has_partial_reply or error.has_partial_reply
                error.has_partial_reply = has_partial_reply
                if self._report_limitation(error, history):
                    history.emit(_ADAPTED_RETRY)
                    raise StaleConfigError(f"The server reported {error.cause}.") from error
                if error.cause == "stale" and not has_dropped_thinking:
                    has_dropped_thinking = True
                    # Reasoning blocks before the latest `PromptConfig` are not sent, so repeating it drops them.
                    history.add(history.find_last(PromptConfig) or PromptConfig())
                    history.emit(_ADAPTED_RETRY)
                elif error.cause in _CORRECTIONS and invalid_reply_count < MAX_INVALID_REPLY_RETRIES:
                    invalid_reply_count += 1
                    history.add(ContextMessage(_CORRECTIONS[error.cause]))
                    if error.cause == "text_call" and isinstance(config := history.config, StepConfig):
                        model_info = replace(config.model_info, requires_tool_call=True)
                        history = history.with_config(replace(config, model_info=model_info))
                elif error.cause == "option":  # the wire reports each option once, and omits it from then on
                    history.emit(_ADAPTED_RETRY)
                elif error.is_transient and remaining_delays and error.retry_after_seconds <= MAX_RETRY_DELAY_SECONDS:
                    delay_seconds = max(remaining_delays.pop(0), error.retry_after_seconds)
                    history.emit(RetryStarted(f"{error.summary}. Trying again in {delay_seconds:g} s."))
                    await asyncio.sleep(delay_seconds)
                else:
                    raise

    def _report_limitation(self, error: ProviderError, history: History) -> bool:
        """Report to the model's facts that it rejects part of the request. Return whether a new config can help."""
        info = self.wire.get_model_info(history)
        if error.cause == "image_limit":  # the limit shrinks each time, so this ends
            sent_count = info.max_images or count_images(history.messages)
            max_images = error.stated_limit if 0 < error.stated_limit < sent_count else sent_count // 2
            if max_images:
                self.wire.facts.report_image_limit(history.chat_id, max_images)
                history.add(UserNotice(f"{error.summary}, so it sees only the newest {max_images}."))
            return bool(max_images)
        if error.cause == "output_limit":
            # The margin allows for credit that the rest of the turn uses up.
            max_output_tokens = error.stated_limit * 9 // 10
            is_usable = MIN_OUTPUT_TOKENS <= max_output_tokens < (info.max_output_tokens or error.stated_limit)
            if is_usable:
                self.wire.facts.report_output_limit(max_output_tokens)
            return is_usable
        if error.cause in self._reported_causes:
            return False
        if error.cause == "no_tools" and (history.find_last(PromptConfig) or PromptConfig()).tools:
            self.wire.facts.report_tools_rejected()
        elif error.cause == "no_images" and info.supports_images:
            self.wire.facts.report_images_rejected(history.chat_id)
            history.add(UserNotice(f"{error.summary}, so images are left out."))
        else:
            return False
        self._reported_causes.add(error.cause)
        return True
