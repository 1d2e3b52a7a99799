"""A popup list that is filtered as the user types. It is used for chat search, models and slash commands."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import QEvent, QModelIndex, QObject, QPersistentModelIndex, QPoint, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QKeyEvent, QPainter
from PySide6.QtWidgets import QApplication, QListWidget, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from desktop.ui.widgets.accessibility import announce_to_screen_reader
from desktop.ui.widgets.controls import (
    Frame,
    Handler,
    Icon,
    Label,
    call_handler,
    create_column,
    create_line_edit,
    create_row,
    set_role,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import create_font, get_color, scale_pixels

ROW_HEIGHT_PIXELS = 46
MAX_VISIBLE_ROWS = 8
_NAVIGATION_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


@dataclass(frozen=True)
class PickerOption:
    title: str
    on_select: Handler
    detail: str = ""


OptionSource = Callable[[str], Awaitable[Sequence[PickerOption]]]


def filter_options(options: Sequence[PickerOption], query: str) -> list[PickerOption]:
    """Return the options whose title or detail contains every word of `query`, ignoring case."""
    words = query.casefold().split()
    return [option for option in options if all(word in f"{option.title} {option.detail}".casefold() for word in words)]


class Picker(Frame):
    """A popup that lists the options that `fetch_options` returns for the query. It opens when constructed."""

    dismissed = Signal(str)  # Emitted with the query if the popup closes without a selection.

    def __init__(
        self, parent: QWidget, name: str, fetch_options: OptionSource, anchor_widget: QWidget | None = None
    ) -> None:
        super().__init__("popup")
        self.setParent(parent, Qt.WindowType.Popup)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.fetch_options = fetch_options
        self.anchor_widget = anchor_widget
        self._parent_window = parent.window()
        self._has_selection = False
        self.options: Sequence[PickerOption] = []
        self.query_edit = create_line_edit(name, placeholder=name)
        set_role(self.query_edit, "bare")
        self.option_list = QListWidget()
        self.option_list.setAccessibleName("Results")
        self.option_list.setUniformItemSizes(True)
        self.option_list.setMouseTracking(True)
        self.option_list.setItemDelegate(_OptionDelegate(self))
        self.option_list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.option_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.empty_label = Label("Nothing found.", "muted")
        self.empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        header_layout = create_row(Icon("search"), self.query_edit, margins=(14, 12, 14, 12))
        self.setLayout(
            create_column(
                header_layout, Frame("rule"), create_column(self.option_list, self.empty_label, margins=6), spacing=0
            )
        )
        self.empty_label.hide()
        self.option_list.setMinimumHeight(1)
        self.query_edit.installEventFilter(self)
        self.query_edit.textChanged.connect(self._start_search)
        self.query_edit.returnPressed.connect(lambda: spawn_task(self._on_enter_pressed(), self))
        self.option_list.itemClicked.connect(self._select_current_option)
        self.option_list.currentTextChanged.connect(lambda text: announce_to_screen_reader(self.query_edit, text))
        self._update_geometry()
        self.show()
        self.query_edit.setFocus()
        self._start_search("")

    def _update_geometry(self) -> None:
        """Fit the popup to its options, and position it above `anchor_widget` or near the top of the window."""
        window = self._parent_window
        row_count = min(max(len(self.options), 1), MAX_VISIBLE_ROWS)
        height = min(
            self.query_edit.sizeHint().height() + scale_pixels(ROW_HEIGHT_PIXELS) * row_count + 42, window.height() - 90
        )
        self.setFixedSize(min(scale_pixels(380 if self.anchor_widget else 560), window.width() - 24), height)
        if self.anchor_widget:
            position = self.anchor_widget.mapTo(window, QPoint(0, -height - 4))
            position = QPoint(min(position.x(), window.width() - self.width() - 8), max(position.y(), 8))
        else:
            position = QPoint((window.width() - self.width()) // 2, 70)
        self.move(window.mapToGlobal(position))

    def _start_search(self, query: str) -> None:
        self._search_task = spawn_task(self._update_options(query), self)

    async def _update_options(self, query: str) -> None:
        options = await self.fetch_options(query)
        if query == self.query_edit.text():  # Otherwise a newer search has superseded this one.
            self.options = options
            self.option_list.clear()
            self.option_list.addItems([f"{option.title}, {option.detail}".removesuffix(", ") for option in options])
            self.option_list.setCurrentRow(0)
            self.option_list.setVisible(bool(options))
            self.empty_label.setVisible(not options)
            self._update_geometry()

    async def _on_enter_pressed(self) -> None:
        await self._search_task  # Select from the results of the current query, not from stale ones.
        self._select_current_option()

    def _select_current_option(self) -> None:
        if self.isVisible() and 0 <= (index := self.option_list.currentRow()) < len(self.options):
            self._has_selection = True
            self.close()
            call_handler(self.options[index].on_select)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._has_selection:
            self.dismissed.emit(self.query_edit.text())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _NAVIGATION_KEYS:
            return QApplication.sendEvent(self.option_list, event)
        return False


class _OptionDelegate(QStyledItemDelegate):
    def __init__(self, picker: Picker) -> None:
        super().__init__(picker)
        self.picker = picker

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(0, scale_pixels(ROW_HEIGHT_PIXELS))

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        picker_option = self.picker.options[index.row()]
        text_rect = option.rect.adjusted(10, scale_pixels(5), -10, -scale_pixels(5))
        if option.state & (QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_MouseOver):
            paint_item_background(
                painter, option, "selected" if option.state & QStyle.StateFlag.State_Selected else "hover"
            )
        title_alignment = Qt.AlignmentFlag.AlignTop if picker_option.detail else Qt.AlignmentFlag.AlignVCenter
        lines = [
            (picker_option.title, create_font(13, 500), "text", title_alignment),
            (picker_option.detail, create_font(12), "muted", Qt.AlignmentFlag.AlignBottom),
        ]
        for text, font, color_token, alignment in lines:
            painter.setFont(font)
            painter.setPen(get_color(color_token))
            painter.drawText(
                text_rect,
                alignment,
                painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, text_rect.width()),
            )


def paint_item_background(painter: QPainter, option: QStyleOptionViewItem, color_token: str) -> None:
    """Paint the rounded background of a list item, with an outline if the item has the focus."""
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(get_color("accent") if option.state & QStyle.StateFlag.State_HasFocus else Qt.PenStyle.NoPen)
    painter.setBrush(get_color(color_token))
    painter.drawRoundedRect(option.rect.toRectF().adjusted(0.5, 1, -0.5, -1), 8, 8)
