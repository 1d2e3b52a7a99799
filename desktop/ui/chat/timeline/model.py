"""Converts a session's messages and events to transcript rows.

It has no widgets, so it can also track a hidden chat.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse

from desktop.agent.events import (
    ApprovalRequested,
    Event,
    MessageAdded,
    ProgressUpdated,
    RetryStarted,
    TextDelta,
    ThinkingDelta,
    TurnFinished,
)
from desktop.agent.messages import (
    ApprovalDecision,
    CompactionSummary,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
    UserNotice,
)
from desktop.agent.session import Session
from desktop.ui.chat.timeline.folding import RowFolder
from desktop.ui.chat.timeline.rows import (
    ApprovalRow,
    BusyRow,
    DecisionRow,
    NoticeRow,
    ReplyFooterRow,
    TextRow,
    ThinkingRow,
    ToolCallRow,
    ToolGroupRow,
    TranscriptRow,
    UserMessageRow,
)
from desktop.ui.chat.timeline.segments import MarkdownSegment, MarkdownSplitter, split_markdown

MAX_OUTPUT_CHARACTERS = 20_000  # The amount of a running call's output that is retained.
# After this long with no new text, such as while a long tool call is generated, the busy row is shown.
STREAM_IDLE_SECONDS = 1.0
COMPACTION_NOTICE = UserNotice("From here on, the model sees a summary of the earlier messages.")


class Timeline:
    """The rows of one session. It listens to the session's events and calls `on_change` after each update."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.on_change: Callable[[], None] = lambda: None
        self.versions: dict[int, tuple[int, int]] = {}  # Maps a message index to (version index, version count).
        self.busy_row = BusyRow()
        self._last_approval_row: ApprovalRow | None = None
        self.rebuild_rows()
        session.listeners.append(self.handle_event)

    def close(self) -> None:
        self.session.listeners.remove(self.handle_event)
        self.on_change = lambda: None  # An open form calls `_on_form_closed` later.

    def rebuild_rows(self) -> None:
        """Recreate all rows from the session's history, partial reply and pending approvals."""
        self._rows: list[TranscriptRow] = []
        self.tool_rows: dict[str, ToolCallRow] = {}
        self.approval_rows: list[ApprovalRow] = []
        self._queued_rows: list[UserMessageRow] = []
        self._reset_stream()
        self.row_folder = RowFolder()
        self._turn_rows: list[DecisionRow] = []
        self.message_times: dict[int, float] = {}  # Maps a message index to the time at which it was added.
        self.message_count = 0
        for message in self.session.history.messages:
            self._add_message(message)
        for event in (
            ThinkingDelta("".join(self.session.partial_reply.thinking_chunks)),
            TextDelta("".join(self.session.partial_reply.text_chunks)),
        ):
            if event.text:
                self.handle_event(event)
        for approval_event in self.session.pending_approvals:
            self.handle_event(approval_event)

    def get_rows(self) -> list[TranscriptRow]:
        """Return the rows to display, in order."""
        self._flush_stream()
        self._queued_rows = [
            next((row for row in self._queued_rows if row.message is message), None)
            or UserMessageRow(message, is_queued=True)
            for message in self.session.queued_messages
        ]
        rows = self._rows
        # An approval card replaces the rows of its tool calls.
        hidden_rows = {
            self.tool_rows.get(call_id) for row in self.approval_rows for call_id in row.approval_event.request.call_ids
        }
        if hidden_rows:
            rows = [row for row in rows if row not in hidden_rows]
        last_row = rows[-1] if rows else None
        if folded_rows := self.row_folder.get_hidden_rows(hidden_rows):
            rows = list(filterfalse(folded_rows.__contains__, rows))
        is_working_silently = self.session.is_running and not self.approval_rows and not self.is_streaming
        ends_with_pending_call = isinstance(last_row, ToolCallRow) and not last_row.result
        busy_rows = [self.busy_row] if is_working_silently and not ends_with_pending_call else []
        return [
            *rows,
            *self._streaming_rows,
            *self.approval_rows,
            *busy_rows,
            *self._queued_rows,
        ]

    @property
    def is_streaming(self) -> bool:
        is_thinking = self._thinking_row is not None and self._thinking_row.is_streaming
        return bool(self._streaming_rows) and (
            is_thinking or time.monotonic() - self._last_text_at < STREAM_IDLE_SECONDS
        )

    def split_text_row(self, row: TextRow) -> None:
        """Split the stored reply in `row` into one row per segment.

        This is done on demand, because splitting every reply would make a long chat slow to open.
        """
        segments = split_markdown(row.segment.source) or [MarkdownSegment()]
        row.segment = segments[0]
        row.is_unsplit = False
        insert_index = self._rows.index(row) + 1
        text_rows = [row]
        for segment in segments[1:]:
            text_rows.append(_create_text_row(segment, row.message_index, text_rows[-1]))
        self._rows[insert_index:insert_index] = text_rows[1:]

    def add_notice(self, notice: UserNotice) -> None:
        """Show `notice` without adding it to the history."""
        self._append_row(NoticeRow(notice))
        self.on_change()

    def ends_with(self, notice: UserNotice) -> bool:
        return bool(self._rows) and isinstance(last_row := self._rows[-1], NoticeRow) and last_row.notice == notice

    def invalidate_row(self, row: TranscriptRow | None = None) -> None:
        """Mark `row` as stale. The default is the last row, whose buttons depend on whether a turn is running."""
        for stale_row in [row] if row else self._rows[-1:]:
            stale_row.is_stale = True
        self.on_change()

    def show_message_times(self, times: Sequence[float]) -> None:
        """Record the stored `times` of the first messages of the history."""
        self.message_times = dict(enumerate(times)) | self.message_times
        for row in self._rows:
            row.is_stale |= isinstance(row, ReplyFooterRow | ToolGroupRow)
        self.on_change()

    def show_undo_states(self, states: Mapping[str, str]) -> None:
        """Update the undo buttons from `states`, which maps the ID of each undoable call to its journal state."""
        undoable_count = 0  # The number of undoable cards so far in the current turn.
        for row in self._rows if states else ():
            if isinstance(row, UserMessageRow):
                undoable_count = 0
            elif isinstance(row, DecisionRow) and row.undo_state != "busy":
                call_states = {
                    states[tool_row.call.id]
                    for tool_row in row.tool_rows
                    if tool_row.result and tool_row.call.id in states
                }
                if call_states - {"undone", "redoable", "final"}:
                    undo_state = "possible"
                    undoable_count += 1
                else:
                    undo_state = "undone" if call_states and "final" not in call_states else ""
                row.can_redo = "redoable" in call_states
                if undo_state != row.undo_state:
                    row.undo_state = undo_state
                    row.files = None
                    row.is_stale = True
            elif isinstance(row, ReplyFooterRow) and (row.can_undo or undoable_count > 1):
                row.can_undo = undoable_count > 1
                row.is_stale = True
        self.on_change()

    def handle_event(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._pending_text.append(event.text)
            case ThinkingDelta():
                self._pending_thinking.append(event.text)
            case RetryStarted():
                self._reset_stream()
                self.busy_row.text = event.message
                self.busy_row.is_stale = True
            case MessageAdded():
                self.message_times[self.message_count] = time.time()
                self._add_message(event.message)
            case ProgressUpdated():
                self._update_progress(event)
            case ApprovalRequested():
                self._add_approval_request(event)
                for call in self.session.history.get_pending_calls():  # The other pending calls now show "Waiting".
                    self.tool_rows[call.id].is_stale = True
                    self.row_folder.invalidate_group(self.tool_rows[call.id].group_row)
            case TurnFinished():
                self._reset_stream()
                self.approval_rows = []
                self.busy_row = BusyRow()
                for row in self._rows[-50:]:
                    row.is_stale |= isinstance(row, NoticeRow) or (isinstance(row, ToolCallRow) and not row.result)
        self.on_change()

    def _append_row(self, row: TranscriptRow) -> None:
        if self._rows and isinstance(last_row := self._rows[-1], NoticeRow):
            last_row.is_stale = True  # A notice shows its remedy button only while it is the last row.
        row.message_index = self.message_count
        if group_row := self.row_folder.add_row(row):
            self._rows.append(group_row)
        self._rows.append(row)

    def is_last_row(self, row: TranscriptRow) -> bool:
        """Return whether `row` is the last row and no turn is running."""
        return bool(self._rows) and self._rows[-1] is row and not self.session.is_running

    def _add_message(self, message: Message) -> None:
        if isinstance(message, Reply):
            self._add_reply(message)
        elif isinstance(message, UserMessage):
            self._append_row(UserMessageRow(message, height=80))
            self._turn_rows = []
        elif isinstance(message, ToolResult):
            if tool_row := self.tool_rows.get(message.call_id):
                tool_row.result = message
                tool_row.result_index = self.message_count
                self.row_folder.invalidate_group(tool_row.group_row)
                tool_row.is_running = False
                tool_row.output = ""
                (tool_row.decision_row or tool_row).is_stale = True
            self._remove_approval_rows({message.call_id})
        elif isinstance(message, ApprovalDecision):
            self._add_decision(message)
        elif isinstance(message, UserNotice) or (isinstance(message, CompactionSummary) and message.text):
            self._append_row(NoticeRow(message if isinstance(message, UserNotice) else COMPACTION_NOTICE))
        self.message_count += 1

    def _add_reply(self, reply: Reply) -> None:
        streamed_rows: list[TranscriptRow] = []
        if self._streaming_rows or self._pending_text:
            self._pending_text.append("\n")  # The newline completes the last line.
            self._flush_stream()
            streamed_rows = [row for row in self._streaming_rows if isinstance(row, TextRow)]
        if reply.thinking.strip():
            thinking_row = self._thinking_row or ThinkingRow("")
            thinking_row.text = reply.thinking
            thinking_row.is_streaming = False
            thinking_row.is_stale = True
            self._append_row(thinking_row)
        for server_call in reply.server_tool_calls:
            self._append_row(
                ToolCallRow(
                    ToolCall("", server_call.name, server_call.arguments),
                    ToolResult("", server_call.result, links=server_call.links),
                )
            )
        for row in streamed_rows:
            self._append_row(row)
        if not streamed_rows and reply.text.strip():
            self._append_row(TextRow(MarkdownSegment(reply.text), is_unsplit=True, height=40 + len(reply.text) // 3))
        if reply.links or (reply.text and not reply.calls and reply.stop_reason != "paused"):
            self._append_row(
                ReplyFooterRow(reply.text, reply.links, model=reply.model, turn_rows=tuple(self._turn_rows), height=32)
            )
        for call in reply.calls:
            self.tool_rows[call.id] = ToolCallRow(call)
            self._append_row(self.tool_rows[call.id])
        if self._streaming_rows or self._pending_thinking or self.busy_row.text:
            self._reset_stream()
            self.busy_row = BusyRow()

    def _add_decision(self, decision: ApprovalDecision) -> None:
        call_ids = [call_id for item in decision.items for call_id in item.call_ids]
        row = DecisionRow(
            decision.items,
            decision.outcome,
            [self.tool_rows[call_id] for call_id in call_ids if call_id in self.tool_rows],
        )
        self._remove_approval_rows(set(call_ids))
        if not row.tool_rows:
            return
        for tool_row in row.tool_rows:
            tool_row.decision_row = row
            self.row_folder.invalidate_group(tool_row.group_row)
        self.row_folder.close_group()
        self._turn_rows.append(row)
        first_row = row.tool_rows[0]
        removed_rows = set(row.tool_rows[1:])
        row.message_index = first_row.message_index
        # The calls are among the last rows, so search backwards instead of scanning the whole chat.
        start = len(self._rows)
        while start > 0 and self._rows[start - 1].message_index >= first_row.message_index:
            start -= 1
        self._rows[start:] = [
            row if other_row is first_row else other_row
            for other_row in self._rows[start:]
            if other_row not in removed_rows
        ]

    def _update_progress(self, event: ProgressUpdated) -> None:
        if tool_row := self.tool_rows.get(event.call_id):
            tool_row.is_running = not tool_row.result
            tool_row.status = event.status or tool_row.status
            tool_row.output = (tool_row.output + event.output)[-MAX_OUTPUT_CHARACTERS:]
            if tool_row.group_row:
                tool_row.group_row.is_stale = True
            (tool_row.decision_row or tool_row).is_stale = True
        else:
            self.busy_row.text = event.status
            self.busy_row.is_stale = True

    def _add_approval_request(self, approval_event: ApprovalRequested) -> None:
        request = approval_event.request
        self._remove_approval_rows(set(request.call_ids))
        row = ApprovalRow(approval_event, error_message=request.error_message, requested_at=time.monotonic())
        if request.call_ids and not request.countdown_seconds:
            # After an edit or a cancelled countdown the same calls are requested again, so reuse the row and its input.
            if self._last_approval_row and self._last_approval_row.approval_event.request.call_ids == request.call_ids:
                row = self._last_approval_row
                row.update_request(approval_event)
            row.load_ticks(self.session.history)
            self._last_approval_row = row
        self.approval_rows.append(row)
        if not request.call_ids:
            approval_event.response.add_done_callback(lambda _: self._on_form_closed(approval_event))

    def _on_form_closed(self, approval_event: ApprovalRequested) -> None:
        self.approval_rows = [row for row in self.approval_rows if row.approval_event is not approval_event]
        self.on_change()

    def _remove_approval_rows(self, call_ids: set[str]) -> None:
        if self.approval_rows:
            self.approval_rows = [
                row for row in self.approval_rows if not call_ids & set(row.approval_event.request.call_ids)
            ]

    def _reset_stream(self) -> None:
        self._streaming_rows: list[TranscriptRow] = []
        self._last_approval_row = None
        self._thinking_row: ThinkingRow | None = None
        self._text_rows: list[TextRow] = []
        self._pending_thinking: list[str] = []
        self._pending_text: list[str] = []
        self._splitter = MarkdownSplitter()
        self._last_text_at = 0.0

    def _flush_stream(self) -> None:
        """Apply the text and thinking deltas that have arrived since the last frame to the streaming rows."""
        if self._pending_thinking:
            if not self._thinking_row:
                self._thinking_row = ThinkingRow("", is_streaming=True)
                self._streaming_rows.insert(0, self._thinking_row)
            self._thinking_row.text += "".join(self._pending_thinking)
            self._thinking_row.is_stale = True
            self._pending_thinking = []
        if not self._pending_text:
            return
        if self._thinking_row and self._thinking_row.is_streaming:
            self._thinking_row.is_streaming = False
            self._thinking_row.is_stale = True
        index = len(self._splitter.finished_segments)
        self._last_text_at = time.monotonic()
        self._splitter.feed_text("".join(self._pending_text))
        self._pending_text = []
        for segment in filter(None, [*self._splitter.finished_segments[index:], self._splitter.get_open_segment()]):
            if index == len(self._text_rows):
                self._text_rows.append(
                    _create_text_row(segment, self.message_count, self._text_rows[-1] if self._text_rows else None)
                )
                self._streaming_rows.append(self._text_rows[-1])
            elif (row := self._text_rows[index]).segment != segment:
                row.segment = segment
                row.is_stale = True
            index += 1


def _create_text_row(segment: MarkdownSegment, message_index: int, previous_row: TextRow | None) -> TextRow:
    estimated_height = 20 * segment.source.count("\n") + len(segment.source) // 5 + 24
    row = TextRow(segment, previous_row=previous_row, message_index=message_index, height=estimated_height)
    if previous_row:
        previous_row.next_row = row
    return row
