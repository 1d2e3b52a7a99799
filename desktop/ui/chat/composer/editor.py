"""The text input of the composer."""

from PySide6.QtCore import QByteArray, QMimeData, Qt, Signal
from PySide6.QtGui import QInputMethodEvent, QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QPlainTextEdit

from desktop.ui.widgets.controls import set_role
from desktop.ui.widgets.theme import scale_pixels

MAX_INLINE_PASTE_BYTES = 20_000  # Measured as UTF-8. A longer paste becomes an attachment.


def is_attachable(data: QMimeData) -> bool:
    """Return whether `data` holds local files, or an image without text."""
    # Spreadsheet applications copy cells as both an image and text, and the user expects the text.
    return any(url.isLocalFile() for url in data.urls()) or (data.hasImage() and not data.hasText())


class MessageEditor(QPlainTextEdit):
    """The text input. It grows to 10 lines, and emits signals for the keys and pastes that the composer handles."""

    enter_pressed = Signal()
    slash_typed = Signal()
    at_sign_typed = Signal()  # Only at the start of a word, so not in a mail address.
    page_scroll_requested = Signal(int)  # -1 for Page Up or 1 for Page Down, if the editor itself cannot scroll.
    data_dropped = Signal(QMimeData)
    long_text_pasted = Signal(QByteArray)  # The pasted text as UTF-8.

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName("Message")
        set_role(self, "bare")
        self.document().setDocumentMargin(0)
        self._is_composing = False
        self.document().documentLayout().documentSizeChanged.connect(self._update_height)
        self.textChanged.connect(self._update_alignment)

    def _update_alignment(self) -> None:
        """Right-align right-to-left text, which QPlainTextEdit orders correctly but aligns to the left."""
        is_right_to_left = self.document().firstBlock().textDirection() == Qt.LayoutDirection.RightToLeft
        alignment = Qt.AlignmentFlag.AlignRight if is_right_to_left else Qt.AlignmentFlag.AlignLeft
        if not (option := self.document().defaultTextOption()).alignment() & alignment:
            option.setAlignment(alignment | Qt.AlignmentFlag.AlignAbsolute)
            self.document().setDefaultTextOption(option)

    def _update_height(self) -> None:
        line_count = min(10, max(1, int(self.document().size().height())))
        self.setFixedHeight(line_count * self.fontMetrics().lineSpacing() + scale_pixels(6))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_height()

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        self._is_composing = bool(event.preeditString())
        super().inputMethodEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown) and not self.verticalScrollBar().maximum():
            self.page_scroll_requested.emit(-1 if event.key() == Qt.Key.Key_PageUp else 1)
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
            if event.text() == "/" and self.document().characterCount() == 2:
                self.slash_typed.emit()
            elif event.text() == "@" and not self.document().characterAt(self.textCursor().position() - 2).strip(
                "\0 \t\u2029"
            ):
                self.at_sign_typed.emit()
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        elif not self._is_composing:  # During input method composition, Enter confirms the preedit text.
            self.enter_pressed.emit()

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return is_attachable(source) or source.hasText()

    def insertFromMimeData(self, source: QMimeData) -> None:
        if is_attachable(source):
            self.data_dropped.emit(source)
        # The raw bytes are used because `source.text()` would make three copies.
        elif (data := source.data("text/plain")).size() > MAX_INLINE_PASTE_BYTES:
            self.long_text_pasted.emit(data)
        else:
            super().insertFromMimeData(source)
