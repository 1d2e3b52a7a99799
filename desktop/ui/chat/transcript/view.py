"""The scrolling transcript. Only rows near the viewport have widgets, so a long chat is as fast as a short one."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from operator import attrgetter

from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtGui import QContextMenuEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QWidget

from desktop.ui.chat.rendering.highlights import SearchHighlights, SearchMatch
from desktop.ui.chat.rendering.row_widget import RowWidget, TranscriptActions
from desktop.ui.chat.timeline import rows as row_types
from desktop.ui.chat.timeline.rows import TextRow, TranscriptRow, get_searchable_text
from desktop.ui.chat.transcript.selection import TranscriptSelection
from desktop.ui.widgets.controls import CONTENT_WIDTH_PIXELS, Button, remove_frame_and_background, show_menu
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.theme import scale_pixels, theme

FRAME_INTERVAL_MILLISECONDS = 45  # The interval between layout updates while a reply streams.
MARGIN_PIXELS = 24
_COMPACT_ROW_TYPES = (row_types.ToolGroupRow, row_types.ToolCallRow, row_types.DecisionRow, row_types.ThinkingRow)
_get_height = attrgetter("height")


class TranscriptView(QAbstractScrollArea):
    """A virtualized list of the timeline's rows. It follows the end of the chat while `is_auto_scrolling` is true."""

    def __init__(self, actions: TranscriptActions, create_widget: Callable[[TranscriptRow], RowWidget]) -> None:
        super().__init__()
        self._create_widget = create_widget
        self.setAccessibleName("Conversation")
        remove_frame_and_background(self)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.chat_actions = actions
        self.rows: list[TranscriptRow] = []
        self.widgets: dict[TranscriptRow, RowWidget] = {}
        self.is_auto_scrolling = True
        self.highlights = SearchHighlights()
        # The top visible row, and the number of its pixels that are above the viewport.
        self._anchor: tuple[TranscriptRow, int] | None = None
        self._is_updating_layout = False
        self._last_scroll_value = 0  # The scroll bar's value after the last layout.
        self.selection = TranscriptSelection(self, parent=self)
        self.frame_timer = CoalescingTimer(self, FRAME_INTERVAL_MILLISECONDS, self.update_layout)
        self._stream_idle_timer = CoalescingTimer(self, 600, self.update_layout)
        self.jump_button = Button("Jump to the latest", self.scroll_to_bottom, icon="down", text="")
        self.jump_button.setParent(self)
        self.jump_button.hide()
        self.verticalScrollBar().setSingleStep(28)
        self.verticalScrollBar().valueChanged.connect(self._on_scrolled)
        theme.changed.connect(self.redraw_all)
        self.installEventFilter(self.selection)

    def scroll_to_bottom(self) -> None:
        self.is_auto_scrolling = True
        self.update_layout()

    def reveal_row(self, row: TranscriptRow) -> None:
        """Scroll so that `row` starts a quarter of the way down the viewport."""
        self.is_auto_scrolling = False
        self._anchor = (row, -self.viewport().height() // 4)
        self.update_layout()

    def reveal_text(self, row: TranscriptRow, text: str) -> None:
        """Scroll to the segment of `row` that contains `text`, which must be case-folded."""
        if isinstance(row, TextRow) and row.is_unsplit:
            self.chat_actions.timeline.split_text_row(row)
            message_rows = [
                other_row
                for other_row in self.chat_actions.timeline.get_rows()
                if other_row.message_index == row.message_index
            ]
            row = next(
                (other_row for other_row in message_rows if text in get_searchable_text(other_row).casefold()), row
            )
        self.reveal_row(row)

    def focus_row(self, row: TranscriptRow) -> None:
        self.reveal_row(row)
        self.widgets[row].setFocus()

    def focusNextPrevChild(self, forwards: bool) -> bool:
        """Move the focus in row order, scrolling as needed. Qt's own tab order is the widgets' creation order."""
        focused_widget = QApplication.focusWidget()
        row = next((row for row, widget in self.widgets.items() if _contains_widget(widget, focused_widget)), None)
        if row not in self.rows:
            row = self._anchor[0] if forwards and self._anchor else None
        return self._focus_next_stop(row, forwards) or self.move_focus_outside_rows(self, forwards)

    def _focus_next_stop(self, row: TranscriptRow | None, forwards: bool) -> bool:
        """Focus the next tab stop in or beyond `row`, and return whether there is one."""
        focused_widget = QApplication.focusWidget()
        while row:
            if row not in self.widgets or not self.widgets[row].geometry().intersects(self.viewport().rect()):
                self.reveal_row(row)
            tab_stops = _get_tab_stops(self.widgets[row])
            if not forwards:
                tab_stops.reverse()
            if focused_widget in tab_stops:
                tab_stops = tab_stops[tab_stops.index(focused_widget) + 1 :]
            if tab_stops:
                tab_stops[0].setFocus(Qt.FocusReason.TabFocusReason)
                top = tab_stops[0].mapTo(self.viewport(), QPoint()).y()
                bottom_overflow = top + min(tab_stops[0].height(), 100) + MARGIN_PIXELS - self.viewport().height()
                self.scroll_by(min(0, top - MARGIN_PIXELS) or max(0, bottom_overflow))
                return True
            index = self.rows.index(row) + (1 if forwards else -1)
            row = self.rows[index] if 0 <= index < len(self.rows) else None
        return False

    def move_focus_outside_rows(self, start: QWidget, forwards: bool) -> bool:
        """Focus the window's next tab stop after `start`, skipping the row widgets.

        Qt appends them to the end of the focus chain, from where Tab would cycle between the rows and the composer.
        """
        widget: QWidget | None = start
        while widget := widget and (widget.nextInFocusChain() if forwards else widget.previousInFocusChain()):
            is_stop = (widget is self or not self.isAncestorOf(widget)) and _accepts_tab_focus(widget)
            if widget is start or (is_stop and widget.window() is self.window()):
                enters_backwards = widget is self and start is not self and not forwards and bool(self.rows)
                if not (enters_backwards and self._focus_next_stop(max(self.widgets, key=self.rows.index), False)):
                    widget.setFocus(Qt.FocusReason.TabFocusReason if forwards else Qt.FocusReason.BacktabFocusReason)
                break
        return True

    def redraw_all(self) -> None:
        self._remove_widgets(list(self.widgets))
        self.update_layout()

    def scroll_by(self, pixels: int) -> None:
        self.verticalScrollBar().setValue(self.verticalScrollBar().value() + pixels)

    def scroll_up_to(self, widget: QWidget) -> None:
        """Scroll up, if necessary, until the top of `widget` is visible."""
        self.scroll_by(min(0, widget.mapTo(self.viewport(), QPoint()).y() - MARGIN_PIXELS))

    def scroll_by_pages(self, page_count: int) -> None:
        self.scroll_by(page_count * (self.viewport().height() - 2 * MARGIN_PIXELS))

    def update_layout(self) -> None:
        if self._is_updating_layout:
            return
        self._is_updating_layout = True
        try:
            self.frame_timer.stop()
            self._lay_out_rows()
        finally:
            self._is_updating_layout = False

    def _lay_out_rows(self) -> None:
        self.rows = self.chat_actions.timeline.get_rows()
        self._widget_heights: dict[TranscriptRow, int] = {}
        self._stream_idle_timer.stop()
        if self.chat_actions.timeline.is_streaming:
            self._stream_idle_timer.schedule_call()
        viewport_height = self.viewport().height()
        self._content_width = max(
            120, min(scale_pixels(CONTENT_WIDTH_PIXELS), self.viewport().width() + 10 - 2 * MARGIN_PIXELS)
        )
        if self.is_auto_scrolling or not self._anchor or self._anchor[0] not in self.rows:
            self.is_auto_scrolling = True
        row_tops = (
            self._lay_out_from_bottom(viewport_height)
            if self.is_auto_scrolling
            else self._lay_out_from_anchor(viewport_height)
        )

        focused_widget = QApplication.focusWidget()
        offscreen_rows = [row for row in self.widgets if row not in row_tops]
        # The focused row and approval cards keep their widgets off screen, so that focus and input are preserved.
        retained_rows = [
            other_row
            for other_row in offscreen_rows
            if other_row in self.rows
            and (
                isinstance(other_row, row_types.ApprovalRow)
                or _contains_widget(self.widgets[other_row], focused_widget)
            )
        ]
        self._remove_widgets([row for row in offscreen_rows if row not in retained_rows])
        left = (self.viewport().width() + 10 - self._content_width) // 2
        for row in retained_rows:
            is_below = bool(row_tops) and self.rows.index(row) > self.rows.index(next(iter(row_tops)))
            self.widgets[row].move(left, viewport_height + 1000 if is_below else -1000 - row.height)
        for row, top in row_tops.items():
            height = self._widget_heights[row]
            self.widgets[row].setGeometry(left, top + row.height - height, self._content_width, height)
        self._sort_child_widgets()

        top_row = min(
            (row for row, top in row_tops.items() if top + row.height > 0), key=row_tops.__getitem__, default=None
        )
        self._anchor = (top_row, -row_tops[top_row]) if top_row else None
        scroll_bar = self.verticalScrollBar()
        scroll_bar.setPageStep(viewport_height)
        scroll_bar.setMaximum(max(0, sum(map(_get_height, self.rows)) + MARGIN_PIXELS - viewport_height))
        if top_row:
            scroll_bar.setValue(sum(map(_get_height, self.rows[: self.rows.index(top_row)])) - row_tops[top_row])
        # Halve the frame rate while text scrolls faster than it can be read.
        self.frame_timer.setInterval(
            FRAME_INTERVAL_MILLISECONDS * 2
            if self.is_auto_scrolling and scroll_bar.value() > self._last_scroll_value + scale_pixels(40)
            else FRAME_INTERVAL_MILLISECONDS
        )
        self._last_scroll_value = scroll_bar.value()
        scroll_bar.setEnabled(scroll_bar.maximum() > 0)
        self.jump_button.setVisible(not self.is_auto_scrolling)
        if not self.is_auto_scrolling:
            self.jump_button.adjustSize()
            self.jump_button.move(
                min(left + self._content_width + 8, self.viewport().width() - self.jump_button.width()),
                viewport_height - self.jump_button.height() - 8,
            )
        self.selection.apply_selection()

    def _sort_child_widgets(self) -> None:
        """Stack the row widgets from top to bottom, because a screen reader reads children in stacking order."""
        widgets = sorted(self.widgets.values(), key=QWidget.y)
        if widgets != [child for child in self.viewport().children() if child in widgets]:
            for widget in widgets:
                widget.raise_()

    def _lay_out_from_bottom(self, viewport_height: int) -> dict[TranscriptRow, int]:
        return self._lay_out_rows_above(len(self.rows), viewport_height - MARGIN_PIXELS, {})

    def _lay_out_rows_above(self, index: int, top: int, row_tops: dict[TranscriptRow, int]) -> dict[TranscriptRow, int]:
        """Position the rows before `index` above `top` until the viewport is full.

        Return `row_tops`, which maps each positioned row to its y coordinate.
        """
        while index > 0 and top > 0:
            index += self._split_row(index - 1)
            index -= 1
            top -= self._measure_row(index)
            row_tops[self.rows[index]] = top
        # A chat that does not fill the viewport starts at its top.
        return {row: row_top - top for row, row_top in row_tops.items()} if index == 0 and top > 0 else row_tops

    def _lay_out_from_anchor(self, viewport_height: int) -> dict[TranscriptRow, int]:
        assert self._anchor
        index = self.rows.index(self._anchor[0])
        self._split_row(index)
        row_tops = self._lay_out_rows_above(index, -self._anchor[1], {self._anchor[0]: -self._anchor[1]})
        index = self.rows.index(self._anchor[0])
        top = row_tops[self._anchor[0]]
        while index < len(self.rows) and top < viewport_height:
            self._split_row(index)
            row_tops[self.rows[index]] = top
            top += self._measure_row(index)
            index += 1
        if index == len(self.rows) and top <= viewport_height - MARGIN_PIXELS:
            self.is_auto_scrolling = True
            return self._lay_out_from_bottom(viewport_height)
        return row_tops

    def _split_row(self, index: int) -> int:
        """Split the row at `index` if it is an unsplit reply, and return the number of rows added."""
        row = self.rows[index]
        previous_row_count = len(self.rows)
        if isinstance(row, TextRow) and row.is_unsplit:
            self.chat_actions.timeline.split_text_row(row)
            self.rows = self.chat_actions.timeline.get_rows()
        return len(self.rows) - previous_row_count

    def _measure_row(self, index: int) -> int:
        """Create or refresh the widget of the row at `index`, and return the row's height including its spacing."""
        row = self.rows[index]
        if row not in self.widgets:
            self.widgets[row] = self._create_widget(row)
            self.widgets[row].setParent(self.viewport())
            row.is_stale = True
        widget = self.widgets[row]
        if row.is_stale:
            row.is_stale = False
            widget.refresh_content()
            widget.show()
            if widget.text_block:
                widget.text_block.installEventFilter(self.selection)
                widget.text_block.viewport().installEventFilter(self.selection)
                self.highlights.apply_highlights(row, widget.text_block)
        self._widget_heights[row] = widget.fit_to_width(self._content_width)
        row.height = _get_row_spacing(self.rows[index - 1] if index else None, row) + self._widget_heights[row]
        return row.height

    def _remove_widgets(self, rows: list[TranscriptRow]) -> None:
        for row in rows:
            widget = self.widgets.pop(row)
            if _contains_widget(widget, QApplication.focusWidget()):
                self.setFocus()  # Qt would move the focus to the next button, which may be Approve.
            widget.hide()
            widget.deleteLater()

    def highlight_text(self, text: str, current_match: SearchMatch | None = None) -> None:
        self.highlights = SearchHighlights(text, current_match)
        for row, widget in self.widgets.items():
            if widget.text_block:
                self.highlights.apply_highlights(row, widget.text_block)

    def _on_scrolled(self, value: int) -> None:
        if self._is_updating_layout or not self._anchor:
            return
        self.is_auto_scrolling = value >= self.verticalScrollBar().maximum()
        if abs(value - self._last_scroll_value) <= 2 * self.viewport().height() and value:
            # Scroll relative to the anchor, because the heights of off-screen rows are estimates.
            self._anchor = (self._anchor[0], self._anchor[1] + value - self._last_scroll_value)
        else:
            row_bottoms = list(accumulate(map(_get_height, self.rows)))
            index = min(bisect_right(row_bottoms, value), len(row_bottoms) - 1)
            self._anchor = (self.rows[index], min(value - row_bottoms[index] + self.rows[index].height, 40))
        self.update_layout()

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        """Do nothing, because `_on_scrolled` moves the widgets."""

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.update_layout()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.scroll_by(-(event.pixelDelta().y() or event.angleDelta().y() * 3 // 4))

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest and self._has_size_changes():
            self.frame_timer.schedule_call()
        return super().viewportEvent(event)

    def _has_size_changes(self) -> bool:
        return any(
            widget.layout() and widget.fit_to_width(widget.width()) != widget.height()
            for widget in self.widgets.values()
        )

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        show_menu(
            self,
            [("Copy", self.selection.copy_to_clipboard), ("Select all", self.selection.select_all)],
            event.globalPos(),
        )


def _contains_widget(widget: QWidget, descendant: QWidget | None) -> bool:
    return descendant is not None and widget.isAncestorOf(descendant)


def _accepts_tab_focus(widget: QWidget) -> bool:
    is_focusable = widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not widget.focusProxy()
    return bool(is_focusable) and widget.isVisible() and widget.isEnabled()


def _get_tab_stops(widget: QWidget) -> list[QWidget]:
    """Return the focusable descendants of `widget`, sorted from top to bottom and then from left to right."""

    def get_sort_key(tab_stop: QWidget) -> tuple[int, int]:
        center = tab_stop.mapTo(widget, tab_stop.rect().center())
        return center.y() // 16, center.x()

    return sorted(filter(_accepts_tab_focus, widget.findChildren(QWidget)), key=get_sort_key)


def _get_row_spacing(previous_row: TranscriptRow | None, row: TranscriptRow) -> int:
    if previous_row is None:
        return scale_pixels(28)
    if isinstance(row, TextRow) and row.previous_row:
        return 0 if row.segment.is_continuation else scale_pixels(10)
    if isinstance(row, row_types.ReplyFooterRow):
        return scale_pixels(2)
    if isinstance(previous_row, row_types.UserMessageRow | row_types.ReplyFooterRow):
        return scale_pixels(8)
    return (
        scale_pixels(6)
        if isinstance(row, _COMPACT_ROW_TYPES) and isinstance(previous_row, _COMPACT_ROW_TYPES)
        else scale_pixels(14)
    )
