"""The row types of a transcript.

Rows hold all view state, because their widgets are created and destroyed on scrolling.
"""

import re
from dataclasses import dataclass, field

from desktop.agent.approval.requests import ApprovalItem
from desktop.agent.events import ApprovalRequested
from desktop.agent.execution.row_selection import load_ticks, record_ticks
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import Link, ToolCall, ToolResult, UserMessage, UserNotice
from desktop.application.files import LocatedFile
from desktop.ui.chat.timeline.segments import MarkdownSegment

_TASK_PATTERN = re.compile(r"^ *(?:[-*]|\d+\.) \[([ xX])\] (.+)", re.MULTILINE)


@dataclass(eq=False, kw_only=True)
class TranscriptRow:
    message_index: int = 0  # The index of the row's message in the history.
    height: int = 48  # In pixels. It is an estimate until the row has been rendered.
    is_stale: bool = False  # True if the row's widget must be refreshed.
    files: list[LocatedFile] | None = None  # The files that the row shows as chips; None until they are located.


@dataclass(eq=False)
class TextRow(TranscriptRow):
    segment: MarkdownSegment
    is_unsplit: bool = False  # True for a stored reply that has not been split into segments yet.
    previous_row: TextRow | None = None
    next_row: TextRow | None = None
    scroll_offset: int = 0  # The horizontal scroll position of a wide table, in pixels.


@dataclass(eq=False)
class UserMessageRow(TranscriptRow):
    message: UserMessage
    is_queued: bool = False
    is_expanded: bool = False


@dataclass(eq=False)
class ThinkingRow(TranscriptRow):
    text: str
    is_streaming: bool = False
    is_expanded: bool = False


@dataclass(eq=False)
class ToolCallRow(TranscriptRow):
    call: ToolCall
    result: ToolResult | None = None
    is_running: bool = False
    status: str = ""
    output: str = ""
    is_expanded: bool = False
    decision_row: DecisionRow | None = None
    shows_raw_form: bool = False
    result_index: int = 0  # The index of `result` in the history.
    group_row: ToolGroupRow | None = None

    @property
    def checklist(self) -> list[tuple[bool, str]]:
        """The (is_done, text) items of the call's only argument, if it is a Markdown task list."""
        values = list((self.call.arguments or {}).values())
        text = values[0] if len(values) == 1 and isinstance(values[0], str) else ""
        return [(mark != " ", item) for mark, item in _TASK_PATTERN.findall(text)]


@dataclass(eq=False)
class ToolGroupRow(TranscriptRow):
    """One line that stands for consecutive tool calls and the thinking between them."""

    member_rows: list[ToolCallRow | ThinkingRow] = field(default_factory=list)
    tool_rows: list[ToolCallRow] = field(default_factory=list)  # The members that no card shows.
    is_expanded: bool = False


@dataclass(eq=False)
class ApprovalRow(TranscriptRow):
    """A pending approval request, with the user's input on its card."""

    approval_event: ApprovalRequested
    skipped_items: set[int] = field(default_factory=set)
    skipped_rows: dict[int, set[int]] = field(default_factory=dict)
    expanded_items: dict[int, bool] = field(default_factory=dict)
    edited_item_index: int | None = None
    values: dict[str, str] = field(default_factory=dict)  # The form values that have not been submitted yet.
    error_message: str = ""  # The validation error for `values`.
    scope: str = ""
    denial_reason: str | None = None  # None while the reason field is hidden.
    requested_at: float = 0.0

    def update_request(self, event: ApprovalRequested) -> None:
        """Replace the request with its revised version, and close the editor unless the edit was rejected."""
        self.approval_event = event
        self.error_message = event.request.error_message
        self.is_stale = True
        if self.scope not in event.request.scopes:
            self.scope = ""
        if not self.error_message:
            self.edited_item_index = None
            self.values = {}

    def load_ticks(self, history: HistoryView) -> None:
        """Restore the check box states that `record_ticks` stored in `history`."""
        self.skipped_items = set()
        self.skipped_rows = {}
        for index, item in enumerate(self.approval_event.request.items):
            is_unticked, self.skipped_rows[index] = load_ticks(history, item)
            if is_unticked:
                self.skipped_items.add(index)

    def record_ticks(self, history: History) -> None:
        for index, item in enumerate(self.approval_event.request.items):
            record_ticks(history, item, index in self.skipped_items, self.skipped_rows.get(index, set()))

    def get_unsaved_edits(self) -> dict[str, str]:
        """Return the values in the open editor that differ from the plan's."""
        if self.edited_item_index is None:
            return {}
        edits = {}
        for form_field in self.approval_event.request.fields[self.edited_item_index]:
            value = self.values.get(form_field.name, form_field.value)
            if value != form_field.value:
                edits[form_field.name] = value
        return edits


@dataclass(eq=False)
class DecisionRow(TranscriptRow):
    """A decided approval. It replaces the rows of its tool calls in the transcript."""

    items: tuple[ApprovalItem, ...]
    outcome: str
    tool_rows: list[ToolCallRow]
    undo_state: str = ""  # "", "possible", "busy" or "undone"
    can_redo: bool = False
    conflicts: list[str] = field(default_factory=list)
    is_expanded: bool = False


@dataclass(eq=False)
class NoticeRow(TranscriptRow):
    notice: UserNotice


@dataclass(eq=False)
class ReplyFooterRow(TranscriptRow):
    """The row below a reply, with its source links and action buttons."""

    text: str
    links: tuple[Link, ...] = ()
    can_undo: bool = False
    model: str = ""
    turn_rows: tuple[DecisionRow, ...] = ()  # The decided cards of the reply's turn.


@dataclass(eq=False)
class BusyRow(TranscriptRow):
    """The progress indicator that is shown while a turn runs without other visible activity."""

    text: str = ""


def get_searchable_text(row: TranscriptRow) -> str:
    if isinstance(row, TextRow):
        return row.segment.plain_text
    return row.message.text if isinstance(row, UserMessageRow) else ""
