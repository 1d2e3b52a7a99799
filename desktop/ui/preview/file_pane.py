"""The pane that previews a file beside the chat."""

import os
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QImage, QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QScrollArea, QSizePolicy, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import ToolError
from desktop.application.files import FileService, LocatedFile
from desktop.common.threads import run_in_thread
from desktop.ui.preview.chips import Spinner
from desktop.ui.preview.file_actions import create_file_buttons
from desktop.ui.preview.grid import GridCell, create_grid
from desktop.ui.preview.page_view import PageView
from desktop.ui.preview.side_panel import close_side_panel
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Label,
    clear_layout,
    create_column,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels
lazy from desktop.application.files import FilePreview


class ImageView(QWidget):
    """Shows `image`, scaled down to the widget's width."""

    def __init__(self, name: str, image: QImage) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.image = image
        self._scaled_image = QImage()
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)

    def heightForWidth(self, width: int) -> int:
        return self.image.height() * min(width, self.image.width()) // max(1, self.image.width())

    def paintEvent(self, event: QPaintEvent) -> None:
        width = min(self.width(), self.image.width())
        if self._scaled_image.width() != (pixel_width := round(width * self.devicePixelRatioF())):
            self._scaled_image = self.image.scaledToWidth(pixel_width, Qt.TransformationMode.SmoothTransformation)
            self._scaled_image.setDevicePixelRatio(self.devicePixelRatioF())
        with QPainter(self) as painter:
            painter.drawImage((self.width() - width) // 2, 0, self._scaled_image)


class FilePane(Frame):
    """Shows one page, sheet or text part of `file` at a time."""

    def __init__(self, service: FileService, file: LocatedFile) -> None:
        super().__init__("pane")
        self._service = service
        self._file = file
        self._page_index = 0
        self._name = escape_single_line(os.path.basename(file.path))
        self.setAccessibleName(f"Preview of {self._name}")
        self.setWindowTitle(self._name)
        self._previous_button = Button("Previous page", partial(self._turn_page, -1), "icon", icon="chevron-left")
        self._next_button = Button("Next page", partial(self._turn_page, 1), "icon", icon="chevron-right")
        self._page_label = ElidedLabel(role="meta")
        self._pager = Frame(
            layout=create_row(STRETCH, self._previous_button, self._page_label, self._next_button, STRETCH, margins=4)
        )
        self._notice_label = Label(role="meta", wrap=True)
        self._body_layout = create_column()
        header = Frame(
            layout=create_row(
                ElidedLabel(self._name, "title"),
                STRETCH,
                *create_file_buttons(file, None, shows_text=False),
                Button("Close the preview", partial(close_side_panel, self), "icon", icon="close"),
                spacing=4,
                margins=(16, 0, 8, 0),
            )
        )
        header.setObjectName("header")
        body = create_column(self._notice_label, self._body_layout, self._pager, spacing=6, margins=12)
        body.setStretch(1, 1)
        layout = create_column(header, body, spacing=0)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self._pager.hide()
        self._notice_label.hide()
        self._turn_page(0)

    def minimumSizeHint(self) -> QSize:
        return QSize(scale_pixels(160), 0)

    def _turn_page(self, offset: int) -> None:
        self._page_index += offset
        self.setFocus()  # the buttons are disabled until the page count is known again
        self._previous_button.setEnabled(False)
        self._next_button.setEnabled(False)
        clear_layout(self._body_layout)
        populate_layout(self._body_layout, [create_row(STRETCH, Spinner(), Label("Reading…", "muted"), STRETCH)])
        spawn_task(self._load_page(), self)

    async def _load_page(self) -> None:
        try:
            preview = await self._service.load_preview(self._file.path, self._page_index)
        except (ToolError, OSError) as error:
            clear_layout(self._body_layout)
            error_label = Label(escape_single_line(format_exception(error)), "error", wrap=True)
            populate_layout(self._body_layout, [error_label, STRETCH])
            self._previous_button.setEnabled(self._page_index > 0)
            return
        image = await run_in_thread(QImage.fromData, preview.image_bytes)
        clear_layout(self._body_layout)
        self._body_layout.addWidget(self._create_content(preview, image))
        self._notice_label.show_message(preview.notice)
        position = f"{self._page_index + 1:,} of {preview.page_count:,}"
        self._page_label.setText(escape_single_line(" · ".join(filter(None, [preview.page_title, position]))))
        self._pager.setVisible(preview.page_count > 1)
        self._previous_button.setEnabled(self._page_index > 0)
        self._next_button.setEnabled(self._page_index + 1 < preview.page_count)

    def _create_content(self, preview: FilePreview, image: QImage) -> QWidget:
        if preview.image_bytes:
            image_view = ImageView("Page", image)
            image_view.setAccessibleDescription(preview.alternative_text)
            image_view.setObjectName("page")
            scroll_area = QScrollArea(widgetResizable=True)
            scroll_area.setAccessibleName("Page area")
            scroll_area.setWidget(image_view)
            return scroll_area
        if preview.rows:
            return create_grid("Sheet", {number: list(map(GridCell, cells)) for number, cells in preview.rows.items()})
        return Frame("card", create_column(PageView("Page", preview.html or '<p class="muted">This is empty.</p>')))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            close_side_panel(self)
        elif event.key() in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            (self._previous_button if event.key() == Qt.Key.Key_Left else self._next_button).click()
        else:
            super().keyPressEvent(event)
