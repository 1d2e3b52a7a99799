"""The timeout, progress reports and user prompts of one MCP request."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from desktop.agent.tool import Context
from desktop.tools.mcp.session import SignInRequiredError

MAX_TIMEOUT_MULTIPLIER = 10  # progress can extend a call to this many times its `timeout`


class CallFinishedError(SignInRequiredError):
    """The call finished while a prompt to the user was still open."""


class PendingCall:
    """A request in flight. Its timeout restarts on each progress notification and is suspended during user prompts."""

    def __init__(self, context: Context, timeout_seconds: float) -> None:
        self.context = context
        self.timeout_seconds = timeout_seconds
        self.timeout = asyncio.timeout(timeout_seconds)
        self.pending_prompts: set[asyncio.Future[Any]] = set()
        self.is_finished = False
        self._hard_deadline = time.monotonic() + timeout_seconds * MAX_TIMEOUT_MULTIPLIER
        self._last_progress_time = 0.0

    async def handle_progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Forward a progress notification to `context` and reset the timeout, at a limited rate."""
        if time.monotonic() - self._last_progress_time > min(0.05, self.timeout_seconds / 10):
            self._last_progress_time = time.monotonic()
            percentage = f"{progress / total:.0%}" if total else ""
            self.context.progress(f"{percentage} {message or ''}".strip()[:200] or "Working")
            self._reset_timeout()

    async def wait_for_user[T](self, prompt: Awaitable[T]) -> T:
        """Await `prompt` with the timeout suspended. Raise `CallFinishedError` if the call finishes first."""
        start_time = time.monotonic()
        prompt_task = asyncio.ensure_future(prompt)
        self.pending_prompts.add(prompt_task)
        self._reset_timeout()
        try:
            # This runs in an SDK task. Awaiting `prompt_task` directly would propagate its cancellation and close the
            # connection.
            await asyncio.wait([prompt_task])
            if prompt_task.cancelled():
                raise CallFinishedError
            return prompt_task.result()
        finally:
            prompt_task.cancel()
            self.pending_prompts.discard(prompt_task)
            self._hard_deadline += time.monotonic() - start_time
            self._reset_timeout()

    def mark_finished(self) -> None:
        self.is_finished = True
        for prompt_task in self.pending_prompts:
            prompt_task.cancel()

    def _reset_timeout(self) -> None:
        if not self.is_finished and not self.timeout.expired():
            remaining_seconds = min(self.timeout_seconds, self._hard_deadline - time.monotonic())
            self.timeout.reschedule(
                None if self.pending_prompts else asyncio.get_running_loop().time() + remaining_seconds
            )
