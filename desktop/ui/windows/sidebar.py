"""The sidebar: the chat list, and the buttons that open the pages."""

import datetime
from collections.abc import Mapping, Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPoint, QPointF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QMouseEvent, QPainter
from PySide6.QtWidgets import (
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from desktop.agent.approval.previews import escape_single_line
from desktop.application.chats.service import ChatRecord
from desktop.ui.chat.empty_state import Logo
from desktop.ui.widgets.controls import STRETCH, Button, Frame, Label, LayoutItem, create_column, create_row
from desktop.ui.widgets.picker import paint_item_background
from desktop.ui.widgets.theme import create_font, get_color, get_icon_pixmap, scale_pixels, theme

CHAT_ID_ROLE = Qt.ItemDataRole.UserRole
STATE_ROLE = Qt.ItemDataRole.AccessibleDescriptionRole
WAITING_LABEL = "Waiting for you"
WORKING_LABEL = "Working"
PAGE_SIZE = 60  # the initial row limit, which doubles on each scroll to the end
MAX_CHATS_PER_PROJECT = 6  # under the project's heading; its older chats are listed by date
# (maximum age in days, heading)
_AGE_GROUPS = ((0, "Today"), (1, "Yesterday"), (7, "Last 7 days"), (30, "Last 30 days"))


class ChatList(QListWidget):
    """Lists chats under project and date headings. It emits requests by chat id and changes no chat itself."""

    chat_selected = Signal(str)
    menu_requested = Signal(str, QPoint)
    rename_requested = Signal(str, str)
    trash_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Chats")
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setItemDelegate(_ChatItemDelegate(self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setEditTriggers(QListWidget.EditTrigger.EditKeyPressed | QListWidget.EditTrigger.DoubleClicked)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.items_by_chat_id: dict[str, QListWidgetItem] = {}
        self.open_chat_id = ""
        self._listed_entries: list[tuple[str, str, str]] = []  # (chat id, title, group heading)
        self._max_listed_chats = PAGE_SIZE
        self.project_names: Sequence[str] = ()
        self.verticalScrollBar().valueChanged.connect(self._on_scrolled)
        self.customContextMenuRequested.connect(self._request_context_menu)
        self.itemActivated.connect(lambda item: self.chat_selected.emit(item.data(CHAT_ID_ROLE)))

    def show_chats(self, chats: Sequence[ChatRecord], state_labels: Mapping[str, str], open_chat_id: str) -> None:
        """List `chats` and highlight `open_chat_id`. `state_labels` maps ids to WAITING_LABEL or WORKING_LABEL."""
        today = datetime.date.today()
        self._chats_and_states = (chats, state_labels)
        project_entries = [
            (chat.id, chat.title, escape_single_line(name))
            for name in self.project_names
            for chat in [chat for chat in chats if chat.project == name][:MAX_CHATS_PER_PROJECT]
        ]
        project_chat_ids = {entry[0] for entry in project_entries}
        entries = project_entries + [
            (chat.id, chat.title, _get_group_label(chat, today))
            for chat in chats[: self._max_listed_chats]
            if chat.id not in project_chat_ids
        ]
        was_listed = open_chat_id in self.items_by_chat_id  # a new chat is listed only after its first message
        if entries != self._listed_entries and self.state() != QListWidget.State.EditingState:
            self._populate_list(entries)
        for chat_id, item in self.items_by_chat_id.items():
            if item.data(STATE_ROLE) != state_labels.get(chat_id):
                item.setData(STATE_ROLE, state_labels.get(chat_id))
        if (open_chat_id != self.open_chat_id or not was_listed) and open_chat_id in self.items_by_chat_id:
            self.setCurrentItem(self.items_by_chat_id[open_chat_id])
            self.scrollToItem(self.items_by_chat_id[open_chat_id])
        self.open_chat_id = open_chat_id
        self.viewport().update()

    def start_rename(self, chat_id: str) -> None:
        """Open the inline title editor for `chat_id`, first extending the list to include that chat."""
        chats, state_labels = self._chats_and_states
        required_count = next((index + 1 for index, record in enumerate(chats) if record.id == chat_id), 0)
        self._max_listed_chats = max(self._max_listed_chats, required_count)
        self.show_chats(chats, state_labels, self.open_chat_id)
        if item := self.items_by_chat_id.get(chat_id):
            self.setCurrentItem(item)
            self.editItem(item)

    def _on_scrolled(self, value: int) -> None:
        if 0 < value == self.verticalScrollBar().maximum() and len(self._chats_and_states[0]) > self._max_listed_chats:
            self._max_listed_chats *= 2
            self.show_chats(*self._chats_and_states, self.open_chat_id)

    def _populate_list(self, entries: list[tuple[str, str, str]]) -> None:
        scroll_position = self.verticalScrollBar().value()
        current_row = self.currentRow()
        current_group = ""
        current_chat_id = self.currentItem().data(CHAT_ID_ROLE) if current_row >= 0 else ""
        self.clear()
        self._listed_entries = entries
        self.items_by_chat_id = {}
        editable_flags = QListWidgetItem().flags() | Qt.ItemFlag.ItemIsEditable
        for chat_id, title, group in entries:
            if group != current_group:
                current_group = group
                QListWidgetItem(group, self).setFlags(Qt.ItemFlag.NoItemFlags)
            item = self.items_by_chat_id[chat_id] = QListWidgetItem(escape_single_line(title))
            item.setData(CHAT_ID_ROLE, chat_id)
            item.setFlags(editable_flags)
            self.addItem(item)
        # Delete and F2 act on the current row, so the same chat must stay current when the order changes.
        current_item = self.items_by_chat_id.get(current_chat_id)
        self.setCurrentRow(self.row(current_item) if current_item else min(current_row, self.count() - 1))
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scroll_position)

    def _request_context_menu(self, point: QPoint) -> None:
        if (item := self.itemAt(point) or self.currentItem()) and item.data(CHAT_ID_ROLE):
            self.menu_requested.emit(item.data(CHAT_ID_ROLE), self.viewport().mapToGlobal(point))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        if event.button() == Qt.MouseButton.LeftButton and (item := self.itemAt(point)) and item.data(CHAT_ID_ROLE):
            if point.x() > self.viewport().width() - scale_pixels(30):
                self._request_context_menu(point)
            else:
                self.chat_selected.emit(item.data(CHAT_ID_ROLE))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Delete and (item := self.currentItem()) and item.data(CHAT_ID_ROLE):
            self.trash_requested.emit(item.data(CHAT_ID_ROLE))
        else:
            super().keyPressEvent(event)


def _get_group_label(chat: ChatRecord, today: datetime.date) -> str:
    age_days = (today - datetime.date.fromtimestamp(chat.updated_at)).days
    return (
        "Pinned"
        if chat.is_pinned
        else next((name for max_age_days, name in _AGE_GROUPS if age_days <= max_age_days), "Older")
    )


class _ChatItemDelegate(QStyledItemDelegate):
    def __init__(self, chat_list: ChatList) -> None:
        super().__init__(chat_list)
        self.chat_list = chat_list

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(0, scale_pixels(34))

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        chat_id = index.data(CHAT_ID_ROLE)
        state = index.data(STATE_ROLE)
        text_rect = option.rect.adjusted(10, 0, -scale_pixels(28), 0)
        is_open = chat_id == self.chat_list.open_chat_id
        is_hovered = bool(chat_id and option.state & QStyle.StateFlag.State_MouseOver)
        if is_open or is_hovered or option.state & QStyle.StateFlag.State_HasFocus:
            paint_item_background(painter, option, "selected" if is_open else "hover")
        painter.setFont(create_font(13 if chat_id else 12, 500 if is_open or not chat_id else 400))
        painter.setPen(get_color("text" if chat_id else "muted"))
        text = painter.fontMetrics().elidedText(index.data(), Qt.TextElideMode.ElideRight, text_rect.width())
        painter.drawText(
            text_rect if chat_id else text_rect.adjusted(0, scale_pixels(12), 0, 0), Qt.AlignmentFlag.AlignVCenter, text
        )
        indicator_center = QPointF(option.rect.right() - scale_pixels(15), option.rect.center().y() + 1)
        if is_hovered:
            painter.drawPixmap(indicator_center - QPointF(scale_pixels(8), scale_pixels(8)), get_icon_pixmap("more"))
        elif state:  # a filled circle means waiting and an outline means working, so colour is not the only cue
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(get_color("pending_dot" if state == WAITING_LABEL else "accent"))
            painter.setBrush(get_color("pending_dot") if state == WAITING_LABEL else Qt.BrushStyle.NoBrush)
            painter.drawEllipse(indicator_center, scale_pixels(3), scale_pixels(3))

    def setModelData(self, editor: QWidget, model: object, index: QModelIndex | QPersistentModelIndex) -> None:
        if isinstance(editor, QLineEdit) and (title := editor.text().strip()):
            self.chat_list.rename_requested.emit(index.data(CHAT_ID_ROLE), title)


class Sidebar(Frame):
    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.chat_list = ChatList()
        self.new_chat_button = _create_shortcut_button("New chat", "plus", "Ctrl+N")
        self.search_button = _create_shortcut_button("Search", "search", "Ctrl+K")
        icons = {
            "Waiting": "bell",
            "Bin": "trash",
            "Projects": "folder",
            "Activity": "clock",
            "Connections": "plug",
            "Settings": "sliders",
        }
        self.page_buttons = {name: Button(name, role="nav", icon=icon) for name, icon in icons.items()}
        waiting_button, *footer_buttons = self.page_buttons.values()
        brand_row = create_row(Logo(23), Label("Sayso", "wordmark"), STRETCH, margins=(8, 12, 0, 14))
        items: list[LayoutItem] = [
            brand_row,
            self.new_chat_button,
            self.search_button,
            waiting_button,
            self.chat_list,
            Frame("rule"),
            4,
            *footer_buttons,
        ]
        self.setLayout(create_column(*items, spacing=2, margins=(10, 0, 9, 10)))
        self._update_width()
        theme.changed.connect(self._update_width)

    def _update_width(self) -> None:
        self.setFixedWidth(scale_pixels(248))

    def show_counts(self, waiting_count: int, has_trashed_chats: bool) -> None:
        """Show the Waiting and Bin buttons only if their pages have entries."""
        self.page_buttons["Waiting"].set_label("Waiting", f"{WAITING_LABEL} ({waiting_count})")
        self.page_buttons["Waiting"].setVisible(waiting_count > 0)
        self.page_buttons["Bin"].setVisible(has_trashed_chats)


def _create_shortcut_button(name: str, icon: str, shortcut: str) -> Button:
    button = Button(name, role="nav", icon=icon)
    shortcut_text = QKeySequence(shortcut).toString(QKeySequence.SequenceFormat.NativeText).replace("+", " ")
    button.setLayout(create_row(STRETCH, Label(shortcut_text, "meta"), margins=(0, 0, 10, 0)))
    return button
