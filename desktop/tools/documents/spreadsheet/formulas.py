"""Parses and formats A1-style cell addresses and the references in formulas."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384

_CELL_PATTERN = r"\$?[A-Z]{1,3}\$?\d{1,7}"
_SHEET_PATTERN = r"'(?:[^']|'')+'|(?:\[\d+\])?[\w.]+(?::[\w.]+)?"
# A string literal, or the column specifier of a table reference. Either may look like an address, as in Sales[Q1].
_OPAQUE_PATTERN = r""""[^"]*"|\[(?!\d+\])(?:'.|[^][']|\[(?:'.|[^]['])*\])*\]"""
_SHEET_PREFIX_PATTERN = re.compile(rf"{_OPAQUE_PATTERN}|(?<![\w.#])(?P<sheet>{_SHEET_PATTERN})!")
_REFERENCE_PATTERN = re.compile(
    (
        rf"{_OPAQUE_PATTERN}|(?<![\w.$])(?:(?P<sheet>{_SHEET_PATTERN})!)?"
        rf"(?P<area>{_CELL_PATTERN}(?::"
        rf"{_CELL_PATTERN})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?\d{{1,7}}:\$?\d{{1,7}})(?![\w(!\[])"
    ),
    re.IGNORECASE,
)
_CORNER_PATTERN = re.compile(r"\$?([A-Z]*)\$?(\d*)")


class CellRange(NamedTuple):
    """A rectangle of cells. Its bounds are 1-based and inclusive."""

    top: int
    left: int
    bottom: int
    right: int

    def contains_cell(self, row: int, column: int) -> bool:
        return self.top <= row <= self.bottom and self.left <= column <= self.right

    def overlaps_range(self, other: CellRange) -> bool:
        return (
            self.top <= other.bottom
            and other.top <= self.bottom
            and self.left <= other.right
            and other.left <= self.right
        )


@cache
def parse_column_letters(letters: str) -> int:
    """Convert upper-case column letters to a 1-based column number: A is 1 and AA is 27."""
    return parse_column_letters(letters[:-1]) * 26 + ord(letters[-1]) - 64 if letters else 0


def format_column_letters(number: int) -> str:
    return format_column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number > 0 else ""


def format_cell_address(row: int, column: int) -> str:
    return f"{format_column_letters(column)}{row}"


def format_cell_range(cell_range: CellRange) -> str:
    first, last = format_cell_address(*cell_range[:2]), format_cell_address(*cell_range[2:])
    return first if first == last else f"{first}:{last}"


def parse_cell_range(text: str) -> CellRange:
    """Parse a range in one of the forms B2, B2:C9, B:C and 2:9."""
    letters = text.rstrip("0123456789")
    if letters != text and letters.isalpha():  # Fast path for a single cell, the most common case.
        row = int(text[len(letters) :])
        column = parse_column_letters(letters.upper())
        return CellRange(top=row, left=column, bottom=row, right=column)
    corners = [_CORNER_PATTERN.findall(corner)[0] for corner in text.upper().split(":")]
    rows = [int(digits) for _, digits in corners if digits] or [1, MAX_ROWS]
    columns = [parse_column_letters(letters) for letters, _ in corners if letters] or [1, MAX_COLUMNS]
    return CellRange(top=min(rows), left=min(columns), bottom=max(rows), right=max(columns))


def iter_references(formula: str) -> Iterator[tuple[str, CellRange]]:
    """Yield (sheet name, range) for each reference in `formula`. The name is "" if the reference has none."""
    for match in _REFERENCE_PATTERN.finditer(formula):
        if match["area"]:
            yield unquote_sheet_name(match["sheet"] or ""), parse_cell_range(match["area"])


def replace_references(formula: str, replace: Callable[[str, str], str]) -> str:
    """Replace the area of each reference, such as $B$2:$B$9, with the result of `replace(sheet_name, area)`."""

    def replace_match(match: re.Match[str]) -> str:
        if not (area := match["area"]):
            return match[0]
        return match[0].removesuffix(area) + replace(unquote_sheet_name(match["sheet"] or ""), area)

    return _REFERENCE_PATTERN.sub(replace_match, formula)


def move_area(area: str, cell_range: CellRange) -> str:
    """Return `area` with the bounds of `cell_range`. Its $ signs and its form, such as B:C, are preserved."""
    rows = iter((cell_range.top, cell_range.bottom))
    columns = iter((cell_range.left, cell_range.right))
    return re.sub(
        r"(\d+)|[A-Za-z]+", lambda match: str(next(rows)) if match[1] else format_column_letters(next(columns)), area
    )


def rename_sheet_references(formula: str, old_name: str, new_name: str) -> str:
    def rename_match(match: re.Match[str]) -> str:
        names = unquote_sheet_name(match["sheet"] or "").split(":")
        new_names = [new_name if name.casefold() == old_name.casefold() else name for name in names]
        return match[0] if new_names == names else f"{quote_sheet_name(':'.join(new_names))}!"

    return _SHEET_PREFIX_PATTERN.sub(rename_match, formula)


def qualify_table_references(formula: str, table_name: str) -> str:
    """Prefix `table_name` to each column reference that names no table, such as [Amount]."""
    return re.sub(
        rf"'(?:[^']|'')+'|([\w.]*)({_OPAQUE_PATTERN})",
        lambda match: table_name + match[0] if not match[1] and match[0].startswith("[") else match[0],
        formula,
    )


def quote_sheet_name(sheet_name: str) -> str:
    return "'" + sheet_name.replace("'", "''") + "'"


def unquote_sheet_name(sheet_name: str) -> str:
    return (
        sheet_name[1:-1].replace("''", "'") if sheet_name.startswith("'") and sheet_name.endswith("'") else sheet_name
    )


def shift_references(formula: str, row_offset: int, column_offset: int) -> str:
    """Return `formula` as if copied by `row_offset` and `column_offset`. Absolute references are unchanged."""

    def shift_coordinate(coordinate: re.Match[str]) -> str:
        if coordinate[1]:
            return coordinate[0]
        if coordinate[2].isdigit():
            return str(int(coordinate[2]) + row_offset)
        return format_column_letters(parse_column_letters(coordinate[2]) + column_offset)

    return replace_references(formula, lambda _, area: re.sub(r"(\$?)([A-Z]+|\d+)", shift_coordinate, area.upper()))
