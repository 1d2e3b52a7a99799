"""The view that a chat shows before its first message."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QIcon, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from desktop import get_resource_path
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Icon,
    Label,
    clear_layout,
    create_column,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.theme import scale_pixels, theme


class Logo(Icon):
    def __init__(self, size: int) -> None:
        super().__init__("", size=size)
        self._icon = QIcon(str(get_resource_path("sayso.svg")))
        theme.changed.connect(self.updateGeometry)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._icon.paint(painter, self.rect())


class EmptyChatView(QWidget):
    def __init__(self, on_suggestion: Callable[[str], None]) -> None:
        super().__init__()
        subtitle_label = Label("Sayso shows you every change first, and can take it back.", "muted", wrap=True)
        labels = [Label("What shall we do?", "heading", wrap=True), subtitle_label]
        for label in labels:
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._on_suggestion = on_suggestion
        self._suggestions: list[tuple[str, str]] = []
        self._suggestions_layout = create_column(spacing=2)
        self.suggestions_frame = Frame(layout=create_row(STRETCH, self._suggestions_layout, STRETCH))
        self.setLayout(
            create_column(
                STRETCH,
                create_row(STRETCH, Logo(44), STRETCH),
                *labels,
                12,
                self.suggestions_frame,
                STRETCH,
                spacing=10,
                margins=16,
            )
        )

    def show_suggestions(self, suggestions: list[tuple[str, str]]) -> None:
        """Show a button for each (icon, prompt) pair."""
        if suggestions != self._suggestions:
            self._suggestions = suggestions
            clear_layout(self._suggestions_layout)
            buttons = [Button(text, partial(self._on_suggestion, text), "nav", icon=icon) for icon, text in suggestions]
            populate_layout(self._suggestions_layout, buttons)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, 0)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.suggestions_frame.setVisible(self.height() > scale_pixels(350))
