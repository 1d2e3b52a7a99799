"""A read-only, selectable view for text of any length. Lines are added in batches as the user scrolls."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from PySide6.QtCore import QPoint, QRect, QRectF, QSize, Qt
from PySide6.QtGui import (
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QShowEvent,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextOption,
)
from PySide6.QtWidgets import QSizePolicy, QTextEdit

from desktop.agent.approval.previews import escape_invisible
from desktop.ui.widgets.controls import Label, remove_frame_and_background
from desktop.ui.widgets.theme import create_font, get_color, scale_pixels

MAX_VISIBLE_ROWS = 16
LINES_PER_BATCH = 100
MAX_LINE_CHARACTERS = 1500  # Qt lays out longer lines too slowly, so they are split into several blocks.
_HUNK_HEADER_PATTERN = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_COLOR_TOKENS_BY_SIGN = {"+": "added", "-": "removed"}


class DisplayLine(NamedTuple):
    """One line of a `LongTextView`. A line number of 0 is not displayed."""

    text: str
    sign: str = ""  # "+", "-", " " in a diff; "@" for a heading
    old_line_number: int = 0
    new_line_number: int = 0
    changed_spans: tuple[tuple[int, int], ...] = ()  # The (start, end) offsets of the changed words.


def iter_plain_lines(text: str) -> Iterator[DisplayLine]:
    return (DisplayLine(escape_invisible(match[0].removesuffix("\r"))) for match in re.finditer(r"^.*$", text, re.M))


def iter_patch_lines(patch: str) -> Iterator[DisplayLine]:
    """Yield the lines of the unified diff `patch`, with their line numbers and changed words."""
    lines = patch.split("\n")
    old_line_number = new_line_number = 0
    removed_indexes = range(0)  # The most recent run of removed lines.
    for index, raw_line in enumerate(lines):
        sign = raw_line[:1]
        if hunk_header := _HUNK_HEADER_PATTERN.match(raw_line):
            old_line_number = int(hunk_header[1])
            new_line_number = int(hunk_header[2])
            if index > 0:
                yield DisplayLine("⋯", "@")
            continue
        if sign not in ("+", "-", " "):
            yield DisplayLine(escape_invisible(raw_line.removeprefix("\\ ")), "@")
            continue
        if sign == "-" and index not in removed_indexes:
            run_end = next((i for i in range(index, len(lines)) if lines[i][:1] != "-"), len(lines))
            removed_indexes = range(index, run_end)
        # A removed line is paired with the line at the same offset in the run of added lines that follows it.
        if sign == "-":
            paired_index = index + len(removed_indexes)
            is_paired = paired_index < len(lines) and lines[paired_index][:1] == "+"
        else:
            paired_index = index - len(removed_indexes)
            is_paired = sign == "+" and paired_index in removed_indexes
        text = escape_invisible(raw_line[1:])
        yield DisplayLine(
            text,
            sign,
            old_line_number=0 if sign == "+" else old_line_number,
            new_line_number=0 if sign == "-" else new_line_number,
            changed_spans=_find_changed_spans(text, escape_invisible(lines[paired_index][1:])) if is_paired else (),
        )
        if sign != "+":
            old_line_number += 1
        if sign != "-":
            new_line_number += 1


def _find_changed_spans(text: str, other_text: str) -> tuple[tuple[int, int], ...]:
    """Return the spans of the words in `text` that differ from `other_text`, or () if all of them differ."""
    word_matches = list(re.finditer(r"\S+", text))
    other_words = other_text.split()
    words = [word[0] for word in word_matches]
    if len(word_matches) == len(other_words):
        changed_words = [
            word for word, other_word in zip(word_matches, other_words, strict=True) if word[0] != other_word
        ]
        return tuple(word.span() for word in changed_words) if len(changed_words) < len(word_matches) else ()
    start = _count_common_prefix(words, other_words)
    end = len(words) - _count_common_prefix(words[start:][::-1], other_words[start:][::-1])
    return ((word_matches[start].start(), word_matches[end - 1].end()),) if 0 < end - start < len(words) else ()


def _count_common_prefix(words: list[str], other_words: list[str]) -> int:
    for index, (word, other_word) in enumerate(zip(words, other_words, strict=False)):
        if word != other_word:
            return index
    return min(len(words), len(other_words))


class LongTextView(QTextEdit):
    """Shows `lines` as plain text or as a diff, and scrolls if there are more than `max_rows` rows."""

    def __init__(
        self,
        name: str,
        lines: Iterable[DisplayLine],
        *,
        is_diff: bool = False,
        monospace: bool = True,
        max_rows: int = MAX_VISIBLE_ROWS,
    ) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False)
        remove_frame_and_background(self)
        self.setAccessibleName(name)
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setLineWrapMode(QTextEdit.LineWrapMode.FixedPixelWidth)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFont(create_font(12, monospace=True) if monospace else create_font(14))
        self.setTabStopDistance(self.fontMetrics().horizontalAdvance("    "))
        self.document().setDocumentMargin(0)
        policy = QSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)
        self._is_diff = is_diff
        self._row_height = scale_pixels(22 if is_diff or not monospace else 19)
        self._max_rows = max_rows
        self._gutter_width = scale_pixels(76) if is_diff else 14
        self.verticalScrollBar().valueChanged.connect(self._on_scrolled)
        self.show_lines(lines)

    def show_lines(self, lines: Iterable[DisplayLine]) -> None:
        self._pending_lines: Iterator[DisplayLine] = iter(())
        self._lines: list[DisplayLine] = []
        self.clear()
        self._pending_lines = (
            line._replace(text=line.text[start : start + MAX_LINE_CHARACTERS], changed_spans=())
            if len(line.text) > MAX_LINE_CHARACTERS
            else line
            for line in lines
            for start in range(0, len(line.text) or 1, MAX_LINE_CHARACTERS)
        )
        self._add_batch()
        self.moveCursor(QTextCursor.MoveOperation.Start)
        self.verticalScrollBar().setValue(0)
        self.updateGeometry()

    def _add_batch(self) -> None:
        cursor = QTextCursor(self.document())
        block_format = QTextBlockFormat()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        hanging_indent = self.fontMetrics().horizontalAdvance("+ ") if self._is_diff else 0
        block_format.setLeftMargin(self._gutter_width + hanging_indent)
        block_format.setTextIndent(-hanging_indent)
        block_format.setLineHeight(self._row_height, QTextBlockFormat.LineHeightTypes.FixedHeight.value)
        block_format.setLayoutDirection(
            Qt.LayoutDirection.LeftToRight if self._is_diff else Qt.LayoutDirection.LayoutDirectionAuto
        )
        cursor.beginEditBlock()
        character_count = 0
        for line in islice(self._pending_lines, LINES_PER_BATCH):
            if self._lines:
                cursor.insertBlock()
            cursor.setBlockFormat(block_format)
            self._lines.append(line)
            if self._is_diff:  # The sign is part of the text, so that a screen reader reads it.
                cursor.insertText(
                    f"{line.sign.replace('@', ' ').replace('-', '−') or ' '} ",
                    _create_char_format(_COLOR_TOKENS_BY_SIGN.get(line.sign, "text")),
                )
            char_format = _create_char_format("muted" if line.sign in (" ", "@") else "text")
            offset = 0
            for start, end in line.changed_spans:
                cursor.insertText(line.text[offset:start], char_format)
                cursor.insertText(
                    line.text[start:end], _create_char_format("text", f"{_COLOR_TOKENS_BY_SIGN[line.sign]}_word")
                )
                offset = end
            cursor.insertText(line.text[offset:], char_format)
            character_count += len(line.text)
            if character_count > LINES_PER_BATCH * 100:
                break
        cursor.endEditBlock()

    def _on_scrolled(self, value: int) -> None:
        if value > self.verticalScrollBar().maximum() - self.height():
            self._add_batch()

    def heightForWidth(self, width: int) -> int:
        # The extra half row indicates that the view scrolls.
        max_height = self._max_rows * self._row_height + self._row_height // 2
        if len(self._lines) > self._max_rows:
            return max_height
        self._set_wrap_width(width)
        return min(max_height, math.ceil(self.document().size().height()) + scale_pixels(4))

    def _set_wrap_width(self, width: int) -> None:
        if self.lineWrapColumnOrWidth() != max(60, width - 14):
            self.setLineWrapColumnOrWidth(max(60, width - 14))

    def sizeHint(self) -> QSize:
        return QSize(scale_pixels(400), min(len(self._lines), self._max_rows) * self._row_height)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, self._row_height)

    def showEvent(self, event: QShowEvent) -> None:
        # Qt scrolls to the cursor before the size is known, which can hide the first line.
        scroll_value = self.verticalScrollBar().value()
        super().showEvent(event)
        self.verticalScrollBar().setValue(scroll_value)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._set_wrap_width(self.width())
        super().resizeEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._is_diff and self._lines:
            with QPainter(self.viewport()) as painter:
                self._paint_rows(painter)
        super().paintEvent(event)

    def _paint_rows(self, painter: QPainter) -> None:
        block = self.cursorForPosition(QPoint(0, 0)).block()
        layout = self.document().documentLayout()
        painter.setPen(get_color("muted"))
        while block.isValid():
            block_rect = layout.blockBoundingRect(block).translated(0, -self.verticalScrollBar().value())
            if block_rect.top() > self.height():
                break
            line = self._lines[block.blockNumber()]
            top = block_rect.top() + scale_pixels(2)
            if line.sign in _COLOR_TOKENS_BY_SIGN:
                height = max(1, block.layout().lineCount()) * self._row_height
                painter.fillRect(
                    QRectF(0, top, self.width(), height), get_color(f"{_COLOR_TOKENS_BY_SIGN[line.sign]}_line")
                )
            for column, line_number in enumerate((line.old_line_number, line.new_line_number)):
                if line_number:
                    painter.setFont(create_font(_get_line_number_font_size(line_number), monospace=True))
                    cell_rect = QRectF(scale_pixels(32) * column, top, scale_pixels(32), self._row_height)
                    painter.drawText(
                        cell_rect, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, str(line_number)
                    )
            block = block.next()


class WrappingLabel(Label):
    """A label that also wraps inside words. QLabel clips a word that is wider than the label."""

    def __init__(self, text: str, role: str) -> None:
        super().__init__(text, role, wrap=True)

    def _is_too_narrow(self, width: int) -> bool:
        return (
            self.fontMetrics().boundingRect(QRect(0, 0, width, 0), Qt.TextFlag.TextWordWrap, self.text()).width()
            > width
        )

    def heightForWidth(self, width: int) -> int:
        if not self._is_too_narrow(width):
            return super().heightForWidth(width)
        return (
            self.fontMetrics().boundingRect(QRect(0, 0, width, 0), Qt.TextFlag.TextWrapAnywhere, self.text()).height()
        )

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._is_too_narrow(self.width()):
            super().paintEvent(event)
            return
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.TextFlag.TextWrapAnywhere, self.text())


def _get_line_number_font_size(line_number: int) -> int:
    if line_number < 1000:
        return 12
    return 10 if line_number < 100_000 else 8


def _create_char_format(foreground_token: str, background_token: str = "") -> QTextCharFormat:
    char_format = QTextCharFormat()
    if foreground_token != "text":  # The default colour comes from the palette, so it follows theme changes.
        char_format.setForeground(get_color(foreground_token))
    if background_token:
        char_format.setBackground(get_color(background_token))
    return char_format
