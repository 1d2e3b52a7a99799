"""Chips that stand for files. Each can be previewed, opened, shown in the file manager and dragged out."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QMimeData, QPoint, QSize, Qt, QUrl
from PySide6.QtGui import QDrag, QEnterEvent, QMouseEvent, QResizeEvent
from PySide6.QtWidgets import QApplication, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.application.files import MAX_LOCATED_FILES, FileService, LocatedFile
from desktop.ui.preview.file_actions import create_file_buttons
from desktop.ui.preview.side_panel import show_side_panel
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Icon,
    Label,
    create_column,
    create_row,
    format_tooltip,
    populate_layout,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels
lazy from desktop.ui.preview.file_pane import FilePane

MAX_COLLAPSED_CHIPS = 3
MIN_LABELED_WIDTH_PIXELS = 360  # A narrower chip has icon buttons.


def preview_file(source_widget: QWidget, service: FileService, file: LocatedFile) -> None:
    show_side_panel(source_widget, FilePane(service, file))


class FileChip(Frame):
    _warm_up_task: asyncio.Task[None] | None = None  # shared, so that hovering starts only one worker

    def __init__(self, service: FileService, file: LocatedFile) -> None:
        super().__init__("chip")
        self.file = file
        self._service = service
        self._press_position: QPoint | None = None
        name = escape_single_line(os.path.basename(file.path) or file.path)
        self.setAccessibleName(name)
        self.setToolTip(format_tooltip(escape_single_line(file.display_path)))
        on_preview = partial(preview_file, self, service, file)
        self._labeled_buttons = create_file_buttons(file, on_preview)
        self._icon_buttons = create_file_buttons(file, on_preview, shows_text=False)
        icon = Icon("folder" if file.is_directory else "file")
        buttons = [*self._labeled_buttons, *self._icon_buttons]
        self.setLayout(create_row(icon, 2, ElidedLabel(name), STRETCH, *buttons, spacing=4, margins=(8, 3, 4, 3)))
        for button in self._icon_buttons:
            button.hide()

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_narrow = self.width() < scale_pixels(MIN_LABELED_WIDTH_PIXELS)
        for labeled_button, icon_button in zip(self._labeled_buttons, self._icon_buttons, strict=True):
            labeled_button.setHidden(is_narrow)
            icon_button.setVisible(is_narrow)

    def enterEvent(self, event: QEnterEvent) -> None:
        if not FileChip._warm_up_task or FileChip._warm_up_task.done():
            FileChip._warm_up_task = spawn_task(self._service.warm_up_preview())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press_position = event.position().toPoint() if event.button() == Qt.MouseButton.LeftButton else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._press_position is None:
            return
        if (event.position().toPoint() - self._press_position).manhattanLength() >= QApplication.startDragDistance():
            self._press_position = None
            # The window is the drag source, because the transcript may delete this chip during the drag.
            drag = QDrag(self.window())
            drag.setMimeData(self.create_mime_data())
            drag.setPixmap(self.grab())
            # The drag's nested event loop must not start inside a coroutine, and an event handler is not one.
            drag.exec(Qt.DropAction.CopyAction)

    def create_mime_data(self) -> QMimeData:
        mime_data = QMimeData()
        mime_data.setUrls([QUrl.fromLocalFile(self.file.path)])
        return mime_data


def create_file_chips(service: FileService, files: Sequence[LocatedFile], margin: int = 0) -> QWidget | None:
    """Create a column of chips with a button for those beyond MAX_COLLAPSED_CHIPS, or None if `files` is empty."""

    def show_all_chips() -> None:
        frame.setFocus()
        more_button.hide()
        notice = Label(f"Only the first {len(files)} files are listed.", "meta")
        chips = [FileChip(service, file) for file in files[MAX_COLLAPSED_CHIPS:]]
        populate_layout(layout, [*chips, notice if len(files) == MAX_LOCATED_FILES else None])

    if not files:
        return None
    layout = create_column(*(FileChip(service, file) for file in files[:MAX_COLLAPSED_CHIPS]), spacing=4)
    layout.setContentsMargins(margin, 2, margin, 2)
    if len(files) > MAX_COLLAPSED_CHIPS:
        more_button = Button("Show more files", show_all_chips, "link")
        layout.addWidget(more_button)
    frame = Frame(layout=layout)
    return frame
