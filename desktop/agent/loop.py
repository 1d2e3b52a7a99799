"""The agent loop: stream a reply, pass its tool calls to the gate, append the results, and repeat."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

from desktop.agent.approval.requests import ApprovalHandler, deny_all
from desktop.agent.events import EventCallback, Reason
from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import ContextMessage, PromptConfig, Reply, UserMessage
from desktop.agent.step_config import StaleConfigError, StepConfig
from desktop.agent.tool import Tool

STEP_LIMIT_WARNING = "Only two steps are left in this turn. Wrap up: say what is done and what remains."


class Provider(Protocol):
    async def reply(self, history: History) -> Reply:
        """Stream the next reply through `history.emit` and return it, or raise ProviderError or StaleConfigError."""


# Runs before each step, and may add to the history. It returns a reason to end the turn, or None.
Plugin = Callable[[History], Awaitable[Reason | None]]
# Computes the config for the next request or, if the history has pending calls, for running those calls.
Configure = Callable[[History], Awaitable[StepConfig]]


async def run(
    history: History,
    provider: Provider,
    gate: Gate,
    plugins: Sequence[Plugin] = (),
    max_steps: int = 50,
    configure: Configure | None = None,
) -> Reason:
    """Run one turn and return the reason that it ended. To stop the turn, cancel its task.

    Without `configure`, the gate uses its own tools in every step.
    """
    if pending_calls := history.get_pending_calls():  # their approval request was pending when Sayso last quit
        await gate.run(pending_calls, await configure(history) if configure else None)
    for remaining_steps in range(max_steps, 0, -1):
        for plugin in plugins:
            if reason := await plugin(history):
                return reason
        if remaining_steps == 2 and max_steps > 2:
            history.add(ContextMessage(STEP_LIMIT_WARNING))

        reply, config = await _request_reply(history, provider, configure)

        if reply.stop_reason in ("cut_off", "refused"):
            history.resolve_pending_calls("failed", "Not run: the reply ended before it was complete.")
            return reply.stop_reason
        if reply.stop_reason == "done" and not reply.calls:
            return "answer"
        await gate.run(reply.calls, config)
    return "max_steps"


async def _request_reply(
    history: History, provider: Provider, configure: Configure | None
) -> tuple[Reply, StepConfig | None]:
    """Add the next reply to `history`, and return it with the config that produced it."""
    while True:
        with suppress(StaleConfigError):
            config = await configure(history) if configure else None
            if config and config.prompt != history.find_last(PromptConfig):
                history.add(config.prompt)
            reply = await provider.reply(history.with_config(config))
            return history.add(reply), config


async def answer(
    prompt: str,
    provider: Provider,
    tools: Sequence[Tool] = (),
    *,
    ask: ApprovalHandler = deny_all,
    emit: EventCallback = lambda event: None,
) -> str:
    """Run one turn for `prompt` with no UI, store or settings, and return the text of the last reply."""
    history = History([PromptConfig(tools=tuple(tool.spec for tool in tools)), UserMessage(prompt)], emit)
    await run(history, provider, Gate(history, {tool.name: tool for tool in tools}, ask))
    return (history.find_last(Reply) or Reply()).text
