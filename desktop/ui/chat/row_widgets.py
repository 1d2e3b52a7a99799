"""Maps each transcript row type to its widget class."""

from desktop.ui.chat.cards.approval import ApprovalWidget
from desktop.ui.chat.cards.calls import DecisionWidget, ThinkingWidget, ToolCallWidget, ToolGroupWidget
from desktop.ui.chat.rendering.row_widget import RowWidget, TranscriptActions
from desktop.ui.chat.timeline import rows
from desktop.ui.chat.timeline.rows import TranscriptRow
from desktop.ui.chat.transcript.messages import (
    BusyWidget,
    NoticeWidget,
    ReplyFooterWidget,
    TextWidget,
    UserMessageWidget,
)

WIDGET_CLASSES: dict[type[TranscriptRow], type[RowWidget]] = {
    rows.TextRow: TextWidget,
    rows.UserMessageRow: UserMessageWidget,
    rows.ThinkingRow: ThinkingWidget,
    rows.ToolCallRow: ToolCallWidget,
    rows.ToolGroupRow: ToolGroupWidget,
    rows.ApprovalRow: ApprovalWidget,
    rows.DecisionRow: DecisionWidget,
    rows.NoticeRow: NoticeWidget,
    rows.ReplyFooterRow: ReplyFooterWidget,
    rows.BusyRow: BusyWidget,
}


def create_row_widget(row: TranscriptRow, actions: TranscriptActions) -> RowWidget:
    return WIDGET_CLASSES[type(row)](row, actions)
