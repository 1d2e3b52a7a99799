"""Highlighting of search matches in the transcript."""

from typing import NamedTuple

from PySide6.QtGui import QTextCharFormat
from PySide6.QtWidgets import QTextEdit

from desktop.ui.chat.timeline.rows import TranscriptRow
from desktop.ui.widgets.theme import get_color

SearchMatch = tuple[TranscriptRow, int]  # A row, and the index of the match within that row.


class SearchHighlights(NamedTuple):
    """The search text to highlight, and the match that is emphasized."""

    text: str = ""
    current_match: SearchMatch | None = None

    def apply_highlights(self, row: TranscriptRow, text_block: QTextEdit) -> None:
        if not self.text and not text_block.extraSelections():
            return
        selections: list[QTextEdit.ExtraSelection] = []
        cursor = text_block.document().find(self.text)
        while self.text and not cursor.isNull():
            is_current = self.current_match == (row, len(selections))
            char_format = QTextCharFormat()
            char_format.setBackground(get_color("pending" if is_current else "pending_fill"))
            char_format.setForeground(get_color("canvas" if is_current else "pending"))
            selection = QTextEdit.ExtraSelection()
            selection.cursor = cursor
            selection.format = char_format
            selections.append(selection)
            cursor = text_block.document().find(self.text, cursor)
        text_block.setExtraSelections(selections)
