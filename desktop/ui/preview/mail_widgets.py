"""The widgets that only a mail's card needs: its formatted body, address completion and the attachment picker."""

import re
from collections.abc import Sequence

from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QCompleter, QLineEdit, QPlainTextEdit, QWidget

from desktop.agent.approval.previews import escape_invisible
from desktop.ui.preview.long_text import LongTextView
from desktop.ui.widgets.controls import STRETCH, Button, Frame, choose_files, create_column, create_row

# Matches the complete addresses at the start of a list. A comma inside quotes does not end an address.
_COMPLETE_ADDRESSES_PATTERN = re.compile(r'(?:(?:"[^"]*"|[^",;])*+[,;]\s*)*')


class FormattedBodyView(LongTextView):
    """Shows the HTML that Sayso generated for a mail's body."""

    def __init__(self, html: str, max_rows: int) -> None:
        super().__init__("Body", (), monospace=False, max_rows=max_rows)
        self.document().setDefaultStyleSheet("div, li { line-height: 130%; }")
        self.setHtml(escape_invisible(html))
        frame_format = self.document().rootFrame().frameFormat()
        frame_format.setLeftMargin(14)
        self.document().rootFrame().setFrameFormat(frame_format)

    def loadResource(self, resource_type: int, name: QUrl | str) -> bytes:
        """Load no image, because the HTML may come from an imported chat."""
        return b""


class AddressCompleter(QCompleter):
    """Completes the last address in a comma-separated `line_edit` from `addresses`."""

    def __init__(self, addresses: Sequence[str], line_edit: QLineEdit) -> None:
        super().__init__(list(addresses), line_edit)
        self._preceding_text = ""
        self.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.setFilterMode(Qt.MatchFlag.MatchContains)
        self.setWidget(line_edit)
        line_edit.textEdited.connect(self._suggest_addresses)
        self.activated.connect(lambda address: line_edit.setText(self._preceding_text + address))

    def _suggest_addresses(self, text: str) -> None:
        self._preceding_text = match[0] if (match := _COMPLETE_ADDRESSES_PATTERN.match(text)) else ""
        self.setCompletionPrefix(text.removeprefix(self._preceding_text))
        if self.completionPrefix():
            self.complete()
        elif popup := self.popup():
            popup.hide()


def add_file_picker(text_edit: QPlainTextEdit) -> QWidget:
    """Return `text_edit` with a button that appends the paths from a file dialog, one a line."""

    def append_paths(paths: list[str]) -> None:
        text_edit.setPlainText("\n".join(filter(None, [text_edit.toPlainText().strip(), *paths])))

    button = Button("Add files…", lambda: choose_files(text_edit, "Attach files", append_paths), "small")
    return Frame(layout=create_column(text_edit, create_row(button, STRETCH), spacing=4))
