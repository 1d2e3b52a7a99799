"""The base class of row widgets, and the protocol through which they call the chat pane."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import UserMessage
from desktop.application.files import FileService, LocatedFile
from desktop.ui.chat.rendering.text_block import TextBlock
from desktop.ui.chat.timeline.model import Timeline
from desktop.ui.chat.timeline.rows import ApprovalRow, DecisionRow, TranscriptRow
from desktop.ui.widgets.controls import LayoutItem, clear_layout, create_column, populate_layout
from desktop.ui.widgets.tasks import spawn_task
lazy from desktop.ui.preview.file_chips import create_file_chips


class TranscriptActions(Protocol):
    """The operations of the chat pane that row widgets use."""

    timeline: Timeline
    file_service: FileService

    async def preview_path(self, raw_path: str) -> None: ...
    def respond_to_approval(self, row: ApprovalRow, response: ApprovalResponse) -> None: ...
    def record_ticks(self, row: ApprovalRow) -> None: ...
    async def undo_card(self, row: DecisionRow) -> None: ...
    async def redo_card(self, row: DecisionRow) -> None: ...
    async def undo_turn(self, message_index: int) -> None: ...
    def send_message(self, message: UserMessage) -> bool: ...
    def stop_auto_scroll(self) -> None: ...
    def scroll_up_to(self, widget: QWidget) -> None: ...
    def update_layout(self) -> None: ...
    def apply_remedy(self, remedy: str) -> None: ...
    def edit_message(self, message_index: int) -> None: ...
    def retry_turn(self, message_index: int, anchor_widget: QWidget) -> None: ...
    async def switch_version(self, message_index: int, offset: int) -> None: ...


class RowWidget(QWidget):
    """Displays one `TranscriptRow`. It may be destroyed when scrolled out of view, so state belongs in `model`."""

    text_block: TextBlock | None = None  # Set if the row's text can be part of a multi-row selection.

    def __init__(self, row: TranscriptRow, actions: TranscriptActions) -> None:
        super().__init__()
        self.chat_actions = actions
        self.model = row

    def refresh_content(self) -> None:
        """Update the widget from the current state of `model`."""

    def fit_to_width(self, width: int) -> int:
        """Lay out the widget for `width` pixels, and return its height."""
        layout = self.layout()
        assert layout is not None
        return layout.totalHeightForWidth(width) if layout.hasHeightForWidth() else layout.totalSizeHint().height()

    def set_content(self, *items: LayoutItem) -> None:
        """Replace the widget's children with `items`."""
        if self.layout() is None:
            self._content_layout = create_column(spacing=6)
            self.setLayout(self._content_layout)
        clear_layout(self._content_layout)
        populate_layout(self._content_layout, items)
        # WORKAROUND: Qt would show the new children later, and measure the row without them until then. Only the
        # internal attribute WA_WState_ExplicitShowHide tells which children were hidden on purpose.
        if self.isVisible():
            for widget in self.findChildren(QWidget):
                if widget.parent() is self and not widget.testAttribute(Qt.WidgetAttribute.WA_WState_ExplicitShowHide):
                    widget.show()

    def create_file_chips(
        self, locate_files: Callable[[], Awaitable[list[LocatedFile]]], margin: int = 0
    ) -> QWidget | None:
        """Create chips for `model.files`. If that is None, await `locate_files` in a task, and refresh the row."""

        async def load_files() -> None:
            self.model.files = await locate_files()
            if self.model.files:
                self.chat_actions.timeline.invalidate_row(self.model)

        if self.model.files is None:
            spawn_task(load_files(), self)
        return create_file_chips(self.chat_actions.file_service, self.model.files or [], margin)

    def invalidate_row(self) -> None:
        """Refresh the widget and lay out the transcript. Call this after changing `model`."""
        self.model.is_stale = True
        self.chat_actions.update_layout()
