"""The base class of all pages, and factories for their sections, cards, fields and lists."""

import asyncio
from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QScrollArea, QWidget

from desktop.application.assistant import Assistant
from desktop.settings.schema import Settings
from desktop.ui.pages.settings_writer import ChangeSource, SettingsWriter
from desktop.ui.widgets.controls import (
    STRETCH,
    CenteredColumn,
    Frame,
    Icon,
    Label,
    LayoutItem,
    clear_layout,
    create_column,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.wheel_filter import disable_wheel_editing


class Page(QScrollArea):
    """A scrollable page. `PagePanel` creates a new instance each time it is opened, then awaits `load_content`."""

    saved = Signal()  # stored state changed, so the window reapplies the settings and restarts the toolboxes
    chat_requested = Signal(str)  # a chat id, or "" for a new chat
    project_chat_requested = Signal(str)  # the name of the project in which to start a chat
    page_requested = Signal(str)  # a page name from `registry`

    def __init__(self, assistant: Assistant) -> None:
        super().__init__()
        self.assistant = assistant
        self.settings_writer = SettingsWriter(assistant.settings)
        self.settings_writer.saved.connect(self._clear_error)
        self.settings_writer.failed.connect(self.show_error)
        self.body_layout = create_column(spacing=10)
        self.error_label = Label(role="error", wrap=True)
        content_frame = Frame(layout=create_column(self.error_label, self.body_layout, STRETCH, spacing=10))
        self.error_label.hide()
        centered_column = CenteredColumn(content_frame, top=24, bottom=32)
        centered_column.setObjectName("page")
        self.setWidget(centered_column)
        self.setWidgetResizable(True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)

    async def load_content(self) -> None:
        """Fill the page by calling `set_content`. Subclasses override this, and it is called again to redraw."""

    @property
    def settings(self) -> Settings:
        return self.assistant.settings.current

    def set_content(self, *items: LayoutItem) -> None:
        """Replace everything below the error label with `items`."""
        clear_layout(self.body_layout)
        populate_layout(self.body_layout, items)
        disable_wheel_editing(self)

    def save_settings(self, changes: ChangeSource) -> asyncio.Task[bool]:
        """Start saving `changes` to settings.toml on a worker thread. On failure, the page shows the error.

        Await the result to learn whether the save succeeded. If the page is destroyed first, the save continues but
        the await is cancelled, so that the caller does not touch deleted widgets.
        """
        result = self.settings_writer.enqueue_save(changes)

        async def wait_for_result() -> bool:
            return await result

        return spawn_task(wait_for_result(), self)

    def _clear_error(self) -> None:
        self.show_error("")

    def show_error(self, text: str) -> None:
        """Show `text` at the top of the page. An empty `text` hides the error label."""
        self.error_label.show_message(text)
        if text:
            self.verticalScrollBar().setValue(0)


def create_section(title: str, text: str = "", *actions: QWidget) -> QBoxLayout:
    """Return a heading with the explanation `text` below it and `actions` to its right."""
    text_column = create_column(Label(title, "title"), Label(text, "muted", wrap=True) if text else None, spacing=3)
    heading = create_row(text_column, *actions, spacing=12, margins=(0, 12, 0, 2))
    heading.setStretch(0, 1)
    return heading


def create_field(label: str, control: LayoutItem, hint: str = "") -> QBoxLayout:
    """Return `control` with `label` above it and `hint` below it."""
    return create_column(Label(label, "strong"), control, Label(hint, "meta", wrap=True) if hint else None, spacing=5)


def create_card(*items: LayoutItem) -> Frame:
    return Frame("card", create_column(*items, spacing=12, margins=14))


def create_list_entry(icon: str, title: str, detail: str = "", *actions: QWidget) -> QBoxLayout:
    """Return one row for `create_list`."""
    text_column = create_column(
        Label(title, wrap=True), Label(detail, "meta", wrap=True) if detail else None, spacing=2
    )
    entry_row = create_row(Icon(icon), text_column, *actions, spacing=10, margins=(14, 10, 12, 10))
    entry_row.setStretch(1, 1)
    return entry_row


def create_list(entries: Sequence[LayoutItem], empty_text: str = "") -> Frame:
    """Return a card of `entries` with separators between them, or `empty_text` if there are none."""
    if not entries:
        empty_label = Label(empty_text, "muted", wrap=True)
        empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        return Frame("tool", create_column(empty_label, margins=24))
    items = [entries[0]]
    for entry in entries[1:]:
        items += [Frame("rule"), entry]
    return Frame("card", create_column(*items, spacing=0))
