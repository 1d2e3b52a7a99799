"""The bar that searches the open chat."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent

from desktop.ui.chat.rendering.highlights import SearchMatch
from desktop.ui.chat.timeline.rows import TextRow, TranscriptRow, get_searchable_text
from desktop.ui.chat.transcript.view import TranscriptView
from desktop.ui.widgets.controls import Button, Frame, Label, create_line_edit, create_row


class FindBar(Frame):
    def __init__(self, transcript: TranscriptView) -> None:
        super().__init__()
        self.transcript = transcript
        self._match_index = -1
        self.query_edit = create_line_edit("Find in this chat", placeholder="Find in this chat")
        self.count_label = Label(role="meta")
        previous_button = Button("Previous match", lambda: self._move_to_match(-1), "icon", icon="chevron-up")
        next_button = Button("Next match", lambda: self._move_to_match(1), "icon", icon="chevron-down")
        close_button = Button("Close find", self.close_search, "icon", icon="close")
        self.setLayout(
            create_row(
                self.query_edit,
                self.count_label,
                previous_button,
                next_button,
                close_button,
                spacing=4,
                margins=(24, 8, 16, 8),
            )
        )
        self.query_edit.textChanged.connect(lambda: self._move_to_match(0))
        self.query_edit.returnPressed.connect(lambda: self._move_to_match(-1))

    def open_search(self) -> None:
        self.show()
        self.query_edit.setFocus()
        self.query_edit.selectAll()

    def close_search(self) -> None:
        self.transcript.setFocus()
        self.hide()
        self.transcript.highlight_text("")

    def _move_to_match(self, offset: int) -> None:
        """Move by `offset` matches.

        An `offset` of 0 selects the last match, which is nearest to the end of the chat.
        """
        self._match_index = self._match_index + offset if offset else -1
        query = self.query_edit.text()
        timeline = self.transcript.chat_actions.timeline
        while matches := _find_matches(timeline.get_rows(), query.casefold()):
            self._match_index %= len(matches)
            current_match = matches[self._match_index]
            row, _ = current_match
            if not (isinstance(row, TextRow) and row.is_unsplit):
                self.transcript.reveal_row(row)
                self.transcript.highlight_text(query, current_match)
                self.count_label.setText(f"{self._match_index + 1:,} of {len(matches):,}")
                return
            timeline.split_text_row(row)
        self.transcript.highlight_text("")
        self.count_label.setText("No matches" if query else "")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.close_search()


def _find_matches(rows: list[TranscriptRow], query: str) -> list[SearchMatch]:
    if not query:
        return []
    return [(row, index) for row in rows for index in range(get_searchable_text(row).casefold().count(query))]
