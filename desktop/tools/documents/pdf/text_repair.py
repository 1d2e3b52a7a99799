"""Extracts a PDF page's text and corrects PDFium's output for ligatures, superscripts, hyphens and tables."""

import ctypes
import math
import re
from collections.abc import Callable
from itertools import groupby
from statistics import median, mode
from typing import Any, NamedTuple

import pypdfium2.raw as raw

from desktop.agent.messages import replace_lone_surrogates

_RIGHT_TO_LEFT_PATTERN = re.compile("[\u0590-\u08ff]+")
_LINE_END_HYPHEN = "\ufffe"  # PDFium emits this for a hyphen at the end of a line, and joins the two lines.
_LINE_PATTERN = re.compile(r"\S(?:[^\r\n]*\S)?")
_WORD_PATTERN = re.compile(r"\S+")
_NUMBER_PATTERN = re.compile(r"[0-9][0-9.,]*[0-9]")
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LINE_BREAK_PATTERN = re.compile(r"(?<=\S) ?\r\n(?=\S)(\d*)")
_REMOVED_CHARACTER = "\ufdd0"  # A noncharacter that keeps string indexes equal to PDFium's until the end.
_ANGLE_SAMPLE_COUNT = 25
_MAX_LINE_CHARACTERS = 250


class _BoundingBox(NamedTuple):
    left: float
    right: float
    height: float
    bottom: float


def extract_page_text(text_page: Any) -> str:
    text: str = text_page.get_text_range()
    if len(text) != (
        character_count := text_page.count_chars()
    ):  # Each string index must equal PDFium's character index.
        text = "".join(chr(raw.FPDFText_GetUnicode(text_page, index) or 32) for index in range(character_count))
    handle = text_page.raw
    rectangle = raw.FS_RECTF()
    quarter_turns = _count_quarter_turns(handle, text)

    def get_box(index: int) -> _BoundingBox:
        """Return the box of a character in coordinates in which the page's text runs from left to right."""
        raw.FPDFText_GetLooseCharBox(handle, index, rectangle)
        left, bottom, right, top = rectangle.left, rectangle.bottom, rectangle.right, rectangle.top
        for _ in range(quarter_turns):
            left, bottom, right, top = -top, left, -bottom, right
        return _BoundingBox(left=left, right=right, height=top - bottom, bottom=bottom)

    text = _LINE_BREAK_PATTERN.sub(lambda line_break: _repair_line_break(line_break, get_box), text)
    text = _RIGHT_TO_LEFT_PATTERN.sub(lambda word: _fix_ligature_order(handle, word), text)
    text = _NUMBER_PATTERN.sub(lambda number_match: _mark_superscript_suffix(number_match, get_box), text)
    text = "\n".join(_align_columns(text, get_box)).replace("\x02", _LINE_END_HYPHEN)
    # Between lower-case letters, a line-end hyphen is hyphenation. Elsewhere it is part of the text.
    text = re.sub(f"{_LINE_END_HYPHEN}(?<=[a-zß-ÿ]{_LINE_END_HYPHEN})(?=[a-zß-ÿ])", "", text)
    text = text.replace(_LINE_END_HYPHEN, "-")
    return replace_lone_surrogates(text)


def _count_quarter_turns(handle: Any, text: str) -> int:
    """Return the clockwise rotation of most of `text`, from 0 to 3 quarter turns."""
    indexes = [
        index for index in range(0, len(text), len(text) // _ANGLE_SAMPLE_COUNT + 1) if not text[index].isspace()
    ]
    angles: list[float] = [raw.FPDFText_GetCharAngle(handle, index) for index in indexes]
    return mode([round(angle / (math.pi / 2)) % 4 for angle in angles] or [0])


def _repair_line_break(line_break: re.Match[str], get_box: Callable[[int], _BoundingBox]) -> str:
    """Remove a line break that PDFium inserted at the start or end of a superscript or subscript."""
    before = get_box(line_break.start() - 1)
    after = get_box(line_break.start(1))
    smaller_height, larger_height = sorted((before.height, after.height))
    overlap = min(before.bottom + before.height, after.bottom + after.height) - max(before.bottom, after.bottom)
    gap = after.left - before.right
    if overlap <= smaller_height * 0.3 or smaller_height > larger_height * 0.9 or gap < -smaller_height / 2:
        return line_break[0]
    is_adjacent = gap < larger_height * 0.2
    digits = line_break[1]
    if is_adjacent and after.height < before.height and after.bottom > before.bottom:
        digits = digits.translate(_SUPERSCRIPT_DIGITS)
    elif digits and line_break.string[line_break.start() - 1] in "0123456789":
        is_adjacent = False  # Two numbers must not merge into one.
    return (_REMOVED_CHARACTER if is_adjacent else " ") * (line_break.start(1) - line_break.start()) + digits


def _fix_ligature_order(handle: Any, word: re.Match[str]) -> str:
    """Restore the letter order within each ligature, which PDFium reverses in right-to-left text."""
    x = ctypes.c_double()
    y = ctypes.c_double()

    def get_glyph_origin(index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        return x.value, y.value

    return "".join(
        word.string[index] for _, run in groupby(range(*word.span()), get_glyph_origin) for index in reversed(list(run))
    )


def _mark_superscript_suffix(number_match: re.Match[str], get_box: Callable[[int], _BoundingBox]) -> str:
    """Convert raised trailing digits to superscripts, so that an exponent or footnote is not read as a digit."""
    first_box = get_box(number_match.start())
    end = number_match.end()
    while (
        last_box := get_box(end - 1)
    ).height < first_box.height * 0.8 and last_box.bottom > first_box.bottom + first_box.height * 0.15:
        end -= 1
    return number_match.string[number_match.start() : end] + number_match.string[end : number_match.end()].translate(
        _SUPERSCRIPT_DIGITS
    )


def _align_columns(text: str, get_box: Callable[[int], _BoundingBox]) -> list[str]:
    """Return the lines of `text` with table cells padded into columns, so that empty cells are not misread."""
    lines = list(_LINE_PATTERN.finditer(text))
    plain_lines = [line[0].replace(_REMOVED_CHARACTER, "") for line in lines]
    end_boxes = [(get_box(line.start()), get_box(line.end() - 1)) for line in lines]
    character_widths = [
        (last_box.right - first_box.left) / len(line[0])
        for line, (first_box, last_box) in zip(lines, end_boxes, strict=True)
    ]
    if (
        sum(
            character_width > first_box.height * 0.65
            for character_width, (first_box, _) in zip(character_widths, end_boxes, strict=True)
        )
        < 2
    ):
        return plain_lines  # There are no wide gaps, so measuring each word is unnecessary.
    rows = [_split_cells(line, get_box) for line in lines]
    cells = [(bounds, cell_text) for row in rows if len(row) > 1 for bounds, cell_text in row]
    if not cells:
        return plain_lines
    margin = min(row[0][0].left for row in rows)
    character_width = max(1, 0.9 * median((bounds.right - bounds.left) / len(cell_text) for bounds, cell_text in cells))
    aligned_lines = []
    for row_index, row in enumerate(rows):
        in_table = any(len(nearby_row) > 1 for nearby_row in rows[max(0, row_index - 2) : row_index + 3])
        line = ""
        for bounds, cell_text in row:
            column = min(_MAX_LINE_CHARACTERS, round((bounds.left - margin) / character_width)) if in_table else 0
            if line:
                line += "  "
            line = line.ljust(column) + cell_text
        aligned_lines.append(line)
    return aligned_lines


def _split_cells(line: re.Match[str], get_box: Callable[[int], _BoundingBox]) -> list[tuple[_BoundingBox, str]]:
    """Split `line` at gaps of at least 0.9 times the text height. Return each cell's bounds and text."""
    cells: list[tuple[_BoundingBox, str]] = []
    for word in _WORD_PATTERN.finditer(line.string, *line.span()):
        bounds = get_box(word.start())._replace(right=get_box(word.end() - 1).right)
        word_text = word[0].replace(_REMOVED_CHARACTER, "")
        if cells and bounds.left - cells[-1][0].right < bounds.height * 0.9:
            cells[-1] = (cells[-1][0]._replace(right=bounds.right), f"{cells[-1][1]} {word_text}")
        else:
            cells.append((bounds, word_text))
    return cells
