"""The container that shows one page at a time, beside the navigation list of settings pages."""

import pkgutil
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.ui.pages.base import Page
from desktop.ui.pages.registry import FULL_WIDTH_PAGES, SETTINGS_PAGES
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from desktop.ui.widgets.controls import STRETCH, Button, Frame, clear_layout, create_column, create_row
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels


class PagePanel(QWidget):
    """Creates pages on demand and forwards their signals to the main window."""

    saved = Signal()
    chat_requested = Signal(str)
    project_chat_requested = Signal(str)
    page_requested = Signal(str)

    def __init__(self, assistant: Assistant) -> None:
        super().__init__()
        self.assistant = assistant
        self.page_name = ""
        self.page: Page | None = None
        self.page_buttons = {
            name: Button(name, partial(self.page_requested.emit, name), role="nav", icon=icon)
            for name, (icon, _) in SETTINGS_PAGES.items()
        }
        self.navigation_area = QScrollArea(widgetResizable=True)
        self.navigation_area.setObjectName("nav")
        self.navigation_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.navigation_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        button_frame = Frame(layout=create_column(*self.page_buttons.values(), STRETCH, spacing=2, margins=10))
        button_frame.setObjectName("page")
        self.navigation_area.setWidget(button_frame)
        self._page_layout = create_row()
        self.setLayout(create_row(self.navigation_area, self._page_layout, spacing=0))

    async def show_page(self, name: str) -> None:
        """Import, create and load the page that is registered as `name`, replacing the current page."""
        self.page_name = name
        self.navigation_area.setVisible(name in SETTINGS_PAGES)
        for button_name, button in self.page_buttons.items():
            button.set_current(button_name == name)
        await self.assistant.load_tool_services()
        _, class_path = (SETTINGS_PAGES | FULL_WIDTH_PAGES)[name]
        page_class = await run_in_thread(pkgutil.resolve_name, class_path)
        await wait_for_pending_saves(self.assistant.settings)  # so that the page does not show outdated values
        if self.page_name == name:  # another page may have been requested during the awaits
            clear_layout(self._page_layout)
            self.page = page = page_class(self.assistant)
            page.saved.connect(self.saved)
            page.settings_writer.saved.connect(self.saved)
            page.chat_requested.connect(self.chat_requested)
            page.project_chat_requested.connect(self.project_chat_requested)
            page.page_requested.connect(self.page_requested)
            self._page_layout.addWidget(page, 1)
            if self.hasFocus():
                page.setFocus()  # so that Tab enters the page instead of the navigation list
            spawn_task(page.load_content(), page)

    def close_page(self) -> None:
        self.page_name = ""
        self.page = None
        clear_layout(self._page_layout)

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_narrow = self.width() < scale_pixels(640)
        self.navigation_area.setFixedWidth(scale_pixels(38) + 22 if is_narrow else scale_pixels(176))
        for name, button in self.page_buttons.items():
            button.set_label(name, "" if is_narrow else None)
