"""One open chat: sends and queues messages, stops turns, and resumes a turn that a previous process left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Literal

from desktop.agent.approval.requests import ApprovalRequest, ApprovalResponse
from desktop.agent.events import (
    ApprovalRequested,
    Event,
    EventCallback,
    MessageAdded,
    Reason,
    RetryStarted,
    TextDelta,
    ThinkingDelta,
    TurnFinished,
)
from desktop.agent.history import History
from desktop.agent.messages import (
    ApprovalEdit,
    ContextMessage,
    PromptConfig,
    Reply,
    ToolResult,
    UsageRecord,
    UserMessage,
    UserNotice,
)
from desktop.agent.providers.errors import ProviderError

logger = logging.getLogger(__name__)

# "stop": the user pressed Stop. "quit": Sayso is closing. "suspend": it is closing with an approval request pending.
_StopMode = Literal["stop", "quit", "suspend"]

_NOTICES_BY_REASON = {
    "max_steps": UserNotice("Sayso paused at its limit of steps for one turn.", remedy="continue"),
    "cut_off": UserNotice("The reply was cut off by the model's length limit.", remedy="continue"),
    "refused": UserNotice("The model declined to answer. Rephrase it, or try another model.", remedy="model"),
    "stopped": UserNotice("Stopped."),
}
UNFINISHED_TURN_NOTICE = UserNotice("Sayso was closed before it had finished.", remedy="continue")
_STOPPED_MESSAGE = "The user pressed Stop. Do not take that work up again unless they ask."
# Such calls remain after a restart or a failed write, so the user may never have seen their request.
_NOT_APPROVED_MESSAGE = "Not run: this had not been approved when the user sent their next message."


class ChatError(Exception):
    """The chat is temporarily unusable. The message is shown to the user."""


@dataclass
class PartialReply:
    """The chunks received so far for the reply that is streaming."""

    text_chunks: list[str] = field(default_factory=list)
    thinking_chunks: list[str] = field(default_factory=list)


class Session:
    """Runs the turns of one chat, one at a time, and passes their events to `listeners`."""

    def __init__(
        self,
        chat_id: str,
        run_turn: Callable[[Session], Awaitable[Reason]],
        acquire_lock: Callable[[History], AbstractContextManager[object]],
        persist_event: Callable[[Session, Event], None],
    ) -> None:
        """Create the session for `chat_id`. `run_turn` runs the agent loop.

        `acquire_lock` is held during each turn, and raises `ChatError` if another process holds it. `persist_event`
        queues each event for storage, and `history.flush` waits for that queue. If either fails, the turn ends.
        """
        self.id = chat_id
        self.model = ""
        self.project = ""  # the name of its project, if it has one
        self.history = History(emit=self._emit_event, chat_id=chat_id)
        self.listeners: list[EventCallback] = []
        self.queued_messages: list[UserMessage] = []
        self.partial_reply = PartialReply()
        self.pending_approvals: list[ApprovalRequested] = []
        self._run_turn = run_turn
        self._acquire_lock = acquire_lock
        self._persist_event = persist_event
        self._task: asyncio.Task[Reason] | None = None
        self._turn_task: asyncio.Future[Reason] | None = None
        self._stop_mode: _StopMode | None = None

    @property
    def is_running(self) -> bool:
        return self._task is not None

    def send_message(self, message: UserMessage) -> None:
        """Start a turn, or queue `message` for the next step and set aside every pending approval request."""
        if self._task:
            self.queued_messages.append(message)
            for approval in self.pending_approvals:
                if not approval.response.done():
                    approval.response.set_result(ApprovalResponse("deny", message.text, denies_remaining_calls=True))
        else:
            self._start_turn(message)

    def record_edit(self, call_id: str, values: dict[str, str]) -> None:
        """Record field values that the user typed on the card of `call_id` and did not save, for the model to read."""
        self.history.add(ApprovalEdit(call_id, values))

    def resume_turn(self) -> None:
        """Continue without a new message: after an error, at the step limit, or with pending calls."""
        if not self._task:
            self._start_turn(None)

    def restore_pending_turn(self) -> bool:
        """After a restart, show any pending approval request again.

        Return True if the last turn is unfinished and was not resumed here.
        """
        conversation_messages = (
            message
            for message in reversed(self.history.messages)
            if not isinstance(message, ContextMessage | PromptConfig | UsageRecord)
        )
        is_awaiting_reply = isinstance(next(conversation_messages, None), UserMessage | ToolResult)
        if self._task or not (is_awaiting_reply or self.history.get_pending_calls()):
            return False
        with self._acquire_lock(self.history):
            self.history.recover_interrupted_calls()
        if self.history.get_pending_calls():
            self._start_turn(None)
        return not self._task

    def stop_turn(self) -> None:
        self._request_stop("stop")

    async def suspend_turn(self) -> None:
        """Stop the turn because Sayso is quitting. It can be resumed, and a pending request stays unanswered."""
        self._request_stop("suspend" if self.pending_approvals else "quit")
        await self.wait_until_finished()

    async def wait_until_finished(self) -> Reason | None:
        return await asyncio.shield(self._task) if self._task else None

    async def request_approval(self, request: ApprovalRequest) -> ApprovalResponse:
        """Emit `ApprovalRequested` for `request`, and wait for a listener to set the response."""
        if not request.countdown_seconds:
            await self.history.flush()  # a request that was shown must be restored after a crash
        approval = ApprovalRequested(request, asyncio.get_running_loop().create_future())
        self.pending_approvals.append(approval)
        try:
            self._emit_event(approval)
            return await approval.response
        finally:
            self.pending_approvals.remove(approval)

    async def flush_queued_messages(self, history: History) -> None:
        """Add the messages sent during the last step to `history`. The loop calls this as a plugin."""
        while self.queued_messages:
            history.add(self.queued_messages.pop(0))

    def _start_turn(self, message: UserMessage | None) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._acquire_lock(self.history))
            self.history.recover_interrupted_calls()
            if message:
                self.history.resolve_pending_calls("skipped", _NOT_APPROVED_MESSAGE)
                self.history.add(message)
            self._stop_mode = None
            self._task = asyncio.ensure_future(self._run_with_lock(stack.pop_all()))

    def _request_stop(self, stop_mode: _StopMode) -> None:
        if self._task and not self._stop_mode:  # a second cancellation would interrupt the cleanup
            self._stop_mode = stop_mode
            if self._turn_task:
                self._turn_task.cancel()

    async def _run_with_lock(self, lock_stack: ExitStack) -> Reason:
        reason: Reason = "error"
        try:
            with lock_stack:
                while True:
                    reason = await self._run_turns()
                    self._persist_event(self, TurnFinished(reason))
                    if self._stop_mode == "stop":
                        self._stop_mode = None  # the stop request does not apply to later messages
                    await self.history.flush()
                    if not self.queued_messages:  # otherwise the user sent a message during the flush
                        break
        except Exception as error:  # the failure itself could not be stored, for example on a full disk
            logger.exception("Failed to store the end of a turn")
            reason = "error"
            notice = UserNotice(_build_error_notice(error).text, is_error=True)
            # If the history already ends with this error, the listeners have received it.
            if not (self.history.messages and self.history.messages[-1] == _build_error_notice(error)):
                self._notify_listeners(MessageAdded(notice))
        finally:
            self._task = self._turn_task = None
            self.partial_reply = PartialReply()
            self._notify_listeners(TurnFinished(reason))
        return reason

    async def _run_turns(self) -> Reason:
        """Run turns until no message is queued, then resolve pending calls and add the closing notice."""
        reason: Reason = "stopped"
        notice = None
        try:
            while not self._stop_mode:
                self._turn_task = asyncio.ensure_future(self._run_turn(self))
                reason = await self._turn_task
                if not (reason == "answer" and self.queued_messages):
                    break
        except asyncio.CancelledError:
            reason = "stopped"
        except Exception as error:
            reason = "error"
            notice = _build_error_notice(error)
        if self._stop_mode == "suspend" and not self.queued_messages:
            return "stopped"
        if reason == "stopped" or (self._stop_mode and self.queued_messages):
            reason = "stopped"
            text = "".join(self.partial_reply.text_chunks)
            thinking = "".join(self.partial_reply.thinking_chunks)
            if text or thinking:
                self.history.add(Reply(text, thinking=thinking, stop_reason="stopped", model=self.model))
            if self._stop_mode in ("quit", "suspend"):
                self._abort_pending_calls("Sayso was closed")
                notice = UNFINISHED_TURN_NOTICE
            elif self._stop_mode == "stop":
                self._abort_pending_calls("The user pressed Stop")
                self.history.add(ContextMessage(_STOPPED_MESSAGE))
            else:  # a plugin, such as the spending limit, ended the turn
                self._abort_pending_calls("Sayso ended the turn")
        self.history.resolve_pending_calls(
            "interrupted", "Sayso failed before this finished. Check before repeating it."
        )
        await self.flush_queued_messages(self.history)
        if notice := notice or _NOTICES_BY_REASON.get(reason):
            self.history.add(notice)
        return reason

    def _abort_pending_calls(self, cause: str) -> None:
        outcomes = self.history.get_approval_outcomes()
        for call in self.history.get_pending_calls():
            suffix = " before this finished." if call.id in outcomes else ", so this was not done."
            self.history.add(ToolResult(call.id, cause + suffix, "stopped", origin="sayso"))

    def _emit_event(self, event: Event) -> None:
        self._persist_event(self, event)
        match event:
            case TextDelta():
                self.partial_reply.text_chunks.append(event.text)
            case ThinkingDelta():
                self.partial_reply.thinking_chunks.append(event.text)
            case RetryStarted() | MessageAdded(Reply()):
                self.partial_reply = PartialReply()
        self._notify_listeners(event)

    def _notify_listeners(self, event: Event) -> None:
        """Call each listener. An exception is reported, and affects neither the turn nor the other listeners."""
        for listener in tuple(self.listeners):
            try:
                listener(event)
            except Exception as error:
                asyncio.get_event_loop().call_exception_handler({"message": "A listener failed", "exception": error})


def _build_error_notice(error: Exception) -> UserNotice:
    if isinstance(error, ProviderError):
        return UserNotice(str(error), is_error=True, remedy=error.remedy)
    if isinstance(error, ChatError):
        return UserNotice(str(error), is_error=True, remedy="retry")
    logger.error("A turn failed", exc_info=error)
    return UserNotice(
        f"Sayso hit an unexpected error ({type(error).__name__}: {error}).", is_error=True, remedy="retry"
    )
