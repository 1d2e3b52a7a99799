"""Text selection across transcript rows, including rows that currently have no widget."""

from typing import Protocol

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QKeyEvent, QKeySequence, QMouseEvent, QTextCursor, QTextDocument
from PySide6.QtWidgets import QWidget

from desktop.ui.chat.rendering import clipboard, markup
from desktop.ui.chat.rendering.row_widget import RowWidget
from desktop.ui.chat.timeline.rows import TextRow, TranscriptRow, UserMessageRow

END_OFFSET = 1 << 30  # An offset beyond the end of any row's text.
TextPosition = tuple[TranscriptRow, int]


class SelectableView(Protocol):
    """The parts of the transcript view that `TranscriptSelection` uses."""

    rows: list[TranscriptRow]
    widgets: dict[TranscriptRow, RowWidget]

    def viewport(self) -> QWidget: ...
    def scroll_by(self, pixels: int, /) -> None: ...


class TranscriptSelection(QObject):
    """Tracks a selection once a drag leaves the row where it started. Qt handles selection within one row."""

    def __init__(self, view: SelectableView, parent: QObject) -> None:
        super().__init__(parent)
        self.view = view
        self.start: TextPosition | None = None
        self.end: TextPosition | None = None
        self._pointer_position = QPoint()
        # This timer scrolls while the pointer is held outside the viewport.
        self._drag_scroll_timer = QTimer(self, interval=30)
        self._drag_scroll_timer.timeout.connect(self._extend_selection)

    def clear_selection(self) -> None:
        self.start = self.end = None
        for widget in self.view.widgets.values():
            if widget.text_block:
                widget.text_block.select_range(0, 0)

    def select_all(self) -> None:
        if rows := self.view.rows:
            self.start = (rows[0], 0)
            self.end = (rows[-1], END_OFFSET)
            self.apply_selection()

    def apply_selection(self) -> None:
        """Show the selection in the rows that currently have widgets."""
        if self.end:
            spans = self._get_selected_spans()
            for row, widget in self.view.widgets.items():
                if widget.text_block:
                    widget.text_block.select_range(*spans.get(row, (0, 0)))

    def get_selected_text(self) -> str:
        return self._export_selection()[0]

    def _export_selection(self) -> tuple[str, str]:
        """Return the selection as plain text and as HTML."""
        if not self.end:
            text_blocks = [widget.text_block for widget in self.view.widgets.values() if widget.text_block]
            cursors = [text_block.textCursor() for text_block in text_blocks if text_block.textCursor().hasSelection()]
            return clipboard.export_selection(cursors[0]) if cursors else ("", "")
        text_parts = []
        html_parts = []
        for row, (start, end) in self._get_selected_spans().items():
            if isinstance(row, TextRow | UserMessageRow):
                document = QTextDocument()
                document.setDefaultStyleSheet(markup.build_style_sheet())
                document.setHtml(
                    markup.render_row(row) if isinstance(row, TextRow) else markup.render_plain_text(row.message.text)
                )
                cursor = QTextCursor(document)
                cursor.setPosition(min(start, document.characterCount() - 1))
                cursor.setPosition(min(end, document.characterCount() - 1), QTextCursor.MoveMode.KeepAnchor)
                text, rich_text = clipboard.export_selection(cursor)
                text_parts += ["\n" if isinstance(row, TextRow) and row.segment.is_continuation else "\n\n"]
                text_parts += [text.strip("\n")]
                html_parts.append(rich_text)
        return "".join(text_parts[1:]), "".join(html_parts)

    def copy_to_clipboard(self) -> None:
        text, rich_text = self._export_selection()
        if text:
            clipboard.set_clipboard(text, rich_text)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            if event.matches(QKeySequence.StandardKey.SelectAll):
                self.select_all()
                return True
            if event.matches(QKeySequence.StandardKey.Copy):
                self.copy_to_clipboard()
                return True
        elif isinstance(event, QMouseEvent):
            self._pointer_position = self.view.viewport().mapFromGlobal(event.globalPosition().toPoint())
            if event.type() == QEvent.Type.MouseButtonPress and event.button() == Qt.MouseButton.LeftButton:
                self.clear_selection()
                self.start = self._get_pointer_text_position()
            elif event.type() == QEvent.Type.MouseMove and event.buttons() & Qt.MouseButton.LeftButton:
                return self._extend_selection()
            elif event.type() == QEvent.Type.MouseButtonRelease:
                self._drag_scroll_timer.stop()
        return False

    def _extend_selection(self) -> bool:
        """Extend the selection to the pointer, and return whether a multi-row selection is active."""
        overshoot_pixels = min(0, self._pointer_position.y()) + max(
            0, self._pointer_position.y() - self.view.viewport().height()
        )
        if overshoot_pixels:
            self.view.scroll_by(overshoot_pixels)
            self._drag_scroll_timer.start()
        else:
            self._drag_scroll_timer.stop()
        text_position = self._get_pointer_text_position()
        if self.start and text_position and (self.end or text_position[0] is not self.start[0]):
            self.end = text_position
            self.apply_selection()
        return self.end is not None

    def _get_pointer_text_position(self) -> TextPosition | None:
        text_widgets = sorted(
            (widget for widget in self.view.widgets.values() if widget.text_block), key=lambda widget: widget.y()
        )
        widgets_above = [widget for widget in text_widgets if widget.y() <= self._pointer_position.y()]
        if not text_widgets:
            return None
        widget = widgets_above[-1] if widgets_above else text_widgets[0]
        text_block = widget.text_block
        if not text_block:
            return None
        point = text_block.mapFrom(self.view.viewport(), self._pointer_position)
        return widget.model, END_OFFSET if point.y() > text_block.height() else text_block.cursorForPosition(
            point
        ).position()

    def _get_selected_spans(self) -> dict[TranscriptRow, tuple[int, int]]:
        rows = self.view.rows
        if not (self.start and self.end and self.start[0] in rows and self.end[0] in rows):
            return {}
        (first_index, start), (last_index, end) = sorted(
            (rows.index(row), offset) for row, offset in (self.start, self.end)
        )
        return {
            rows[index]: (start if index == first_index else 0, end if index == last_index else END_OFFSET)
            for index in range(first_index, last_index + 1)
        }
