"""The events that a turn emits. The UI, the command line and the store all consume the same events."""

from asyncio import Future
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from desktop.agent.approval.requests import ApprovalRequest, ApprovalResponse
from desktop.agent.messages import Message

Reason = Literal["answer", "max_steps", "cut_off", "refused", "stopped", "error"]


@dataclass(frozen=True)
class TextDelta:
    """The next chunk of the streaming reply's text."""

    text: str


@dataclass(frozen=True)
class ThinkingDelta:
    """The next chunk of the streaming reply's reasoning."""

    text: str


@dataclass(frozen=True)
class RetryStarted:
    """The request failed and is being retried. Consumers must discard the deltas received for it."""

    message: str


@dataclass(frozen=True)
class MessageAdded:
    message: Message


@dataclass(frozen=True)
class ProgressUpdated:
    """Progress of the tool call `call_id`, or of the turn itself if `call_id` is empty."""

    call_id: str = ""
    status: str = ""  # replaces the previous status
    output: str = ""  # is appended to the previous output


@dataclass(frozen=True)
class ApprovalRequested:
    """`request` is pending until the `response` future is done. Stopping the turn cancels that future."""

    request: ApprovalRequest
    response: Future[ApprovalResponse]


@dataclass(frozen=True)
class TurnFinished:
    reason: Reason


Event = TextDelta | ThinkingDelta | RetryStarted | MessageAdded | ProgressUpdated | ApprovalRequested | TurnFinished
EventCallback = Callable[[Event], None]
