"""The message history of one branch of a chat. It is append-only, and all other chat state is derived from it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol, Self

from desktop.agent.approval.policy import TaintState
from desktop.agent.approval.requests import describe_edits
from desktop.agent.events import EventCallback, MessageAdded
from desktop.agent.messages import (
    ApprovalDecision,
    ApprovalEdit,
    ContextMessage,
    Message,
    Reply,
    ResultStatus,
    ToolCall,
    ToolResult,
    UserMessage,
    generate_id,
    replace_lone_surrogates,
)
from desktop.agent.model_info import ModelInfo, ModelRef

INTERRUPTED_MESSAGE = (
    "Sayso was closed while this ran, so it may or may not have taken effect. Check; do not just repeat it."
)


class ModelConfig(Protocol):
    """The part of `StepConfig` that a provider reads. The prompt comes from the history's latest `PromptConfig`."""

    @property
    def model(self) -> ModelRef: ...
    @property
    def model_info(self) -> ModelInfo: ...


class HistoryView:
    """Read-only access to a branch. Tools get this, so that only the loop and the gate can add messages."""

    messages: Sequence[Message]

    def __init__(self, messages: Sequence[Message] = (), chat_id: str = "") -> None:
        self.messages = messages
        self.chat_id = chat_id

    def find_last[M: Message](self, message_type: type[M]) -> M | None:
        return next((message for message in reversed(self.messages) if isinstance(message, message_type)), None)

    @property
    def turn_id(self) -> str:
        """The id of the latest user message, or "" if there is none."""
        user_message = self.find_last(UserMessage)
        return user_message.id if user_message else ""

    def get_messages_since_reply(self) -> Sequence[Message]:
        """Return the messages after the latest `Reply`, or all messages if there is no reply."""
        for index in reversed(range(len(self.messages))):
            if isinstance(self.messages[index], Reply):
                return self.messages[index + 1 :]
        return self.messages[:]

    def get_taint_state(self) -> TaintState:
        """Compute the taint state from the whole branch, so that neither compaction nor a restart clears it."""
        has_private_data = False
        user_texts: list[str] = []
        schedule_texts: list[str] = []
        search_result_urls: set[str] = set()
        for message in self.messages:
            if isinstance(message, UserMessage):
                has_private_data |= bool(message.attachments)
                texts = user_texts if message.origin == "user" else schedule_texts
                texts.append(message.text)
            elif isinstance(message, ToolResult | ContextMessage):
                has_private_data |= message.is_private
                if isinstance(message, ToolResult) and message.links:
                    search_result_urls.update(link.url for link in message.links)
        return TaintState(
            has_private_data=has_private_data,
            user_text="\n".join(user_texts),
            search_result_urls=frozenset(search_result_urls),
            schedule_text="\n".join(schedule_texts),
        )


async def _skip_flush() -> None:
    """The default `History.flush`, for a history that has no store."""


class History(HistoryView):
    """A writable branch. `add` appends a message and passes a `MessageAdded` event to `emit`."""

    messages: list[Message]

    def __init__(
        self, messages: Iterable[Message] = (), emit: EventCallback = lambda event: None, chat_id: str = ""
    ) -> None:
        super().__init__(chat_id=chat_id)
        self.emit = emit
        self.flush: Callable[[], Awaitable[None]] = _skip_flush  # waits until every message is stored, or raises
        self.config: ModelConfig | None = None
        self._source: History | None = None
        # Includes the ids of other branches, because the undo journal identifies calls by id.
        self._call_ids: set[str] = set()
        self.replace_messages(messages)

    def with_config(self, config: ModelConfig | None) -> Self:
        """Return a view that carries `config` and shares this history's messages and events."""
        view = copy(self)
        view.config = config
        view._source = self.source
        return view

    @property
    def source(self) -> History:
        """The history behind a `with_config` view, or else this one. Unlike a view, it outlives a step."""
        return self._source or self

    def get_view(self) -> HistoryView:
        return HistoryView(self.messages, self.chat_id)

    def replace_messages(self, messages: Iterable[Message]) -> None:
        """Replace all messages, after a branch switch or after another process has added to the chat."""
        self.messages = list(messages)
        replies = (message for message in self.messages if isinstance(message, Reply))
        self._call_ids |= {call.id for reply in replies for call in reply.calls}

    def reserve_call_ids(self, call_ids: Iterable[str]) -> None:
        """Keep new calls from reusing `call_ids`, which belong to branches that this process has not loaded."""
        self._call_ids.update(call_ids)

    def add[M: Message](self, message: M) -> M:
        """Append `message` and return the stored copy, which has valid Unicode and unique call ids."""
        message = replace_lone_surrogates(message)
        if isinstance(message, Reply) and message.calls:
            message = replace(message, calls=tuple(map(self._ensure_unique_call_id, message.calls)))
        # The call did not run, so no `PreparedCall` reports the user's edits.
        elif isinstance(message, ToolResult) and message.origin == "sayso":
            message = replace(message, annotation="\n".join(describe_edits(self._get_edits(message.call_id))))
        self.messages.append(message)
        try:
            self.emit(MessageAdded(message))
        except Exception:
            self.messages.pop()  # the message was not stored, so later messages must not depend on it
            raise
        return message

    def get_pending_calls(self) -> list[ToolCall]:
        """Return the calls of the latest reply that have no result yet."""
        reply = self.find_last(Reply)
        resolved_call_ids = {
            message.call_id for message in self.get_messages_since_reply() if isinstance(message, ToolResult)
        }
        return [call for call in reply.calls if call.id not in resolved_call_ids] if reply else []

    def resolve_pending_calls(self, status: ResultStatus, reason: str) -> None:
        """Give each pending call a result with `status` and the text `reason`, without running it."""
        for call in self.get_pending_calls():
            self.add(ToolResult(call.id, reason, status, origin="sayso"))

    def get_approval_outcomes(self) -> dict[str, str]:
        """Return the recorded outcomes of the latest reply's calls, by call id.

        A call with side effects runs only after its outcome is recorded.
        """
        outcomes: dict[str, str] = {}
        for message in self.get_messages_since_reply():
            if isinstance(message, ApprovalDecision) and not message.is_preliminary:
                for item in message.items:
                    for call_id in item.call_ids:
                        # The first outcome counts: denying a follow-up request does not undo the call.
                        outcomes.setdefault(call_id, message.outcome)
        return outcomes

    def recover_interrupted_calls(self) -> None:
        """After a crash, resolve each pending call that must not run: it may have run, was denied or is incomplete.

        The other calls stay pending and may still run.
        """
        outcomes = self.get_approval_outcomes()
        reply = self.find_last(Reply)
        for call in self.get_pending_calls():
            if outcomes.get(call.id) == "denied":
                self.add(ToolResult(call.id, "The user denied this.", "denied", origin="sayso"))
            elif outcomes.get(call.id) == "skipped":
                self.add(ToolResult(call.id, "Not run: the user set this aside.", "skipped", origin="sayso"))
            elif call.id in outcomes:
                self.add(ToolResult(call.id, INTERRUPTED_MESSAGE, "interrupted", is_private=True, origin="sayso"))
            elif reply and reply.stop_reason != "done":
                self.add(ToolResult(call.id, "Not run: the reply was not complete.", "failed", origin="sayso"))

    def _get_edits(self, call_id: str) -> dict[str, str]:
        values: dict[str, str] = {}
        for message in self.get_messages_since_reply():
            if isinstance(message, ApprovalEdit) and message.call_id == call_id:
                values |= message.values
        return values

    def _ensure_unique_call_id(self, call: ToolCall) -> ToolCall:
        if not call.id or call.id in self._call_ids:  # some servers send no id, or "0" every time
            call = replace(call, id=generate_id()[:9])
        self._call_ids.add(call.id)
        return call
