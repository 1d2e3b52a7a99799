"""A dialog that shows an attachment as the model receives it: its image or its extracted text."""

import base64

from PySide6.QtCore import Qt
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QDialog, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.messages import Attachment
from desktop.ui.preview.long_text import LongTextView, iter_plain_lines
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, Label, create_column, create_row
from desktop.ui.widgets.theme import scale_pixels


class AttachmentDialog(QDialog):
    def __init__(self, attachment: Attachment, window: QWidget) -> None:
        super().__init__(window)
        self.setWindowTitle("Attachment")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        max_size = self.screen().availableSize() * 0.7
        content: QWidget
        if attachment.image_base64 and (pixmap := QPixmap()).loadFromData(base64.b64decode(attachment.image_base64)):
            size = pixmap.size().boundedTo(max_size * self.devicePixelRatioF())
            pixmap = pixmap.scaled(size, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
            pixmap.setDevicePixelRatio(self.devicePixelRatioF())
            image_label = Label()
            image_label.setAccessibleName("The picture")
            image_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
            image_label.setPixmap(pixmap)
            content = image_label
        else:
            text_view = LongTextView(
                "The text", iter_plain_lines(attachment.text), max_rows=max_size.height() // scale_pixels(24)
            )
            content = Frame("card", create_column(text_view, margins=(0, 8, 4, 8)))
            self.setMinimumWidth(min(scale_pixels(720), max_size.width()))
        footer = create_row(
            Label("This is what the model gets.", "meta"), STRETCH, Button("Close", self.accept, "primary")
        )
        self.setLayout(
            create_column(
                ElidedLabel(escape_single_line(attachment.name), "title"), content, footer, spacing=12, margins=20
            )
        )
