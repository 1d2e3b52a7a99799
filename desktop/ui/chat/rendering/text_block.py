"""A selectable rich text widget that is as tall as its content and never loads external resources."""

import math
from typing import Any
from urllib.parse import unquote

from PySide6.QtCore import QEvent, QSize, Qt, QUrl, Signal
from PySide6.QtGui import QHelpEvent, QImage, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QTextBrowser, QToolTip

from desktop.agent.approval.previews import escape_single_line
from desktop.ui.chat.rendering import figures, markup
from desktop.ui.widgets.controls import format_tooltip, open_link, remove_frame_and_background
from desktop.ui.widgets.theme import create_font, scale_pixels


class TextBlock(QTextBrowser):
    file_link_clicked = Signal(str)  # the path, as the model wrote it

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.setUndoRedoEnabled(False)
        remove_frame_and_background(self)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setLineWrapMode(QTextBrowser.LineWrapMode.FixedPixelWidth)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextBrowserInteraction | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setFont(create_font(14))
        self.document().setDocumentMargin(0)
        self.document().setIndentWidth(scale_pixels(24))
        self.document().setDefaultStyleSheet(markup.build_style_sheet())
        self.anchorClicked.connect(self._open_link)

    def fit_to_width(self, width: int) -> int:
        """Wrap the text at `width` pixels, and return its height."""
        if self.lineWrapColumnOrWidth() != width:
            self.setLineWrapColumnOrWidth(width)
        return math.ceil(self.document().size().height())

    def select_range(self, start: int, end: int) -> None:
        cursor = self.textCursor()
        last_position = self.document().characterCount() - 1
        if (start, end) != (0, 0) or cursor.hasSelection():
            cursor.setPosition(min(start, last_position))
            cursor.setPosition(min(end, last_position), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(cursor)

    def loadResource(self, resource_type: int, name: QUrl | str) -> Any:
        if (image := figures.get_image(QUrl(name).toString(), self.devicePixelRatioF())) is not None:
            return image
        return QImage(1, 1, QImage.Format.Format_Alpha8)  # Returning None would make Qt load the URL itself.

    def minimumSizeHint(self) -> QSize:
        return QSize(0, 0)

    def wheelEvent(self, event: QWheelEvent) -> None:
        delta = event.angleDelta()
        is_horizontal = abs(delta.x()) > abs(delta.y()) or event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        if is_horizontal and (scroll_bar := self.horizontalScrollBar()).maximum():
            scroll_bar.setValue(scroll_bar.value() - (event.pixelDelta().x() or delta.x() or delta.y()))
        else:
            event.ignore()

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):  # The tooltip of a link shows its actual URL.
            target_url = QUrl(self.anchorAt(event.pos())).toEncoded().toStdString()
            if target_url.startswith("preview:"):
                target_url = escape_single_line(unquote(target_url.removeprefix("preview:")))
            QToolTip.showText(event.globalPos(), format_tooltip(target_url), self)
            return True
        return super().viewportEvent(event)

    def _open_link(self, url: QUrl) -> None:
        if url.scheme() == "preview":
            self.file_link_clicked.emit(url.path(QUrl.ComponentFormattingOption.FullyDecoded))
        else:
            open_link(url.toString())
