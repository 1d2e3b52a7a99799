"""Small widgets that the transcript and the composer share: a spinner, attachment chips and link buttons."""

import base64
import time
from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import QRectF, QSize, Qt, QTimer, QUrl
from PySide6.QtGui import QHideEvent, QPainter, QPaintEvent, QPen, QPixmap, QShowEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.messages import Attachment, Link
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Handler,
    Icon,
    Label,
    LayoutItem,
    create_row,
    format_tooltip,
    open_link,
)
from desktop.ui.widgets.theme import get_color, scale_pixels
lazy from desktop.ui.preview.attachment_view import AttachmentDialog

MAX_VISIBLE_LINKS = 20


class Spinner(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Working")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._timer = QTimer(self, interval=80)
        self._timer.timeout.connect(self.update)

    def sizeHint(self) -> QSize:
        return QSize(scale_pixels(16), scale_pixels(16))

    def showEvent(self, event: QShowEvent) -> None:
        self._timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(get_color("accent"), 1.6, c=Qt.PenCapStyle.RoundCap))
            painter.drawArc(QRectF(self.rect()).adjusted(2, 2, -2, -2), -int(time.monotonic() % 1 * 5760), 4000)


def create_attachment_chip(attachment: Attachment, on_remove: Handler | None = None) -> Frame:
    """Create a chip with the name and thumbnail of `attachment`, and a remove button if `on_remove` is given."""
    icon_widget: QWidget = Icon("file")
    if attachment.image_base64 and (pixmap := QPixmap()).loadFromData(base64.b64decode(attachment.image_base64)):
        thumbnail = Label()
        icon_widget = thumbnail
        transformation_mode = Qt.TransformationMode.SmoothTransformation
        thumbnail.setPixmap(
            pixmap.scaledToHeight(scale_pixels(24 if on_remove else 72), transformation_mode).copy(
                0, 0, scale_pixels(160), scale_pixels(72)
            )
        )
    remove_button = (
        Button(f"Remove {attachment.name}", on_remove, "small", icon="close", text="") if on_remove else None
    )
    return Frame(
        "chip",
        create_row(
            icon_widget,
            _AttachmentNameButton(attachment),
            remove_button,
            spacing=2,
            margins=(8, 3, 3, 3) if on_remove else (8, 4, 4, 4),
        ),
    )


class _AttachmentNameButton(Button):
    """A button that opens the attachment and elides its name to fit the available width."""

    def __init__(self, attachment: Attachment) -> None:
        super().__init__(f"Open {attachment.name}", self._open_attachment, "small", text="")
        self._attachment = attachment
        self._layout = create_row(ElidedLabel(escape_single_line(attachment.name)), margins=(4, 0, 4, 0))
        self.setLayout(self._layout)

    def sizeHint(self) -> QSize:
        return QSize(min(scale_pixels(240), self._layout.sizeHint().width()), super().sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        return self._layout.minimumSize()

    def _open_attachment(self) -> None:
        AttachmentDialog(self._attachment, self.window()).open()


def create_link_buttons(links: Iterable[Link]) -> list[LayoutItem]:
    """Create a row for each distinct link, showing the URL's host beside the untrusted page title."""
    link_rows: list[LayoutItem] = []
    for link in list({link.url: link for link in links}.values())[:MAX_VISIBLE_LINKS]:
        url = QUrl(link.url)
        host = url.host(QUrl.ComponentFormattingOption.EncodeUnicode) or "link"
        button = Button(f"Open {host}", partial(open_link, link.url), "link", icon="link", text=host)
        button.setToolTip(format_tooltip(url.toEncoded().toStdString()))
        link_rows.append(create_row(button, ElidedLabel(escape_single_line(link.title), "meta"), STRETCH))
    return link_rows
