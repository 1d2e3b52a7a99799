"""Renders a workbook as text: a heading for each sheet, then a numbered line for each non-empty row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from desktop.agent.tool import ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.documents.base.markup import escape_table_cell
from desktop.tools.documents.base.pagination import MARKER_RESERVED_CHARACTERS
from desktop.tools.documents.spreadsheet.formulas import CellRange, format_column_letters

# An offset is `sheet_index * SHEET_OFFSET_STRIDE + row_number`, so it can be resolved without reading earlier sheets.
SHEET_OFFSET_STRIDE = 10_000_000
HIDDEN_COLUMNS_PREFIX = "[Hidden columns: "
_MAX_MARKED_MERGE_ROWS = 1000


class SheetRow(NamedTuple):
    number: int
    cells: list[str]
    notes: str = ""


class Sheet(NamedTuple):
    name: str
    is_hidden: bool
    last_row: int  # 0 if unknown.
    iter_rows: Callable[[int], Iterator[SheetRow]]  # Takes the number of the first row to yield.
    list_notes: Callable[[], list[str]] = (
        list  # Lines about the whole sheet, such as its hidden columns and text boxes.
    )
    # Takes a query, and yields all rows with a note for each cell that contains it only as displayed.
    search_rows: Callable[[str], Iterator[SheetRow]] | None = None


def build_merge_notes(ranges: Iterable[CellRange]) -> dict[int, str]:
    """Map each row number to the note that names the merged `ranges` that include the row."""
    names_by_row: dict[int, list[str]] = {}
    for top, left, bottom, right in ranges:
        name = f"{format_column_letters(left)}{top}:{format_column_letters(right)}{bottom}"
        for row_number in range(top, min(bottom, top + _MAX_MARKED_MERGE_ROWS) + 1):
            names_by_row.setdefault(row_number, []).append(name)
    return {row_number: f" [Merged: {', '.join(names)}]" for row_number, names in names_by_row.items()}


def format_row_cells(cells: Sequence[str]) -> str:
    joined_text = "".join(cells)
    return " | ".join(cells if joined_text.isprintable() and "|" not in joined_text else map(escape_table_cell, cells))


def format_sheets(sheets: Sequence[Sheet], *, include_sheet_names: bool = False, query: str = "") -> str:
    """Render all rows. `include_sheet_names` prefixes each row with its sheet, because a diff may omit headings.

    `query` is passed to each sheet's `search_rows`.
    """
    lines = []
    for sheet in sheets:
        prefix = f"{sheet.name}, row " if include_sheet_names else ""
        lines.append(_format_heading(sheet))
        lines += sheet.list_notes()
        rows = sheet.search_rows(query) if query and sheet.search_rows else sheet.iter_rows(1)
        lines.extend(prefix + _format_row(row) for row in _filter_nonempty_rows(rows))
    return "\n".join(lines)


def read_sheets(sheets: Sequence[Sheet], offset: int, limit: int, max_characters: int) -> ToolOutput:
    """Render up to `limit` rows (0 for no limit) from `offset` that fit in `max_characters`, and at least one."""
    first_sheet_index, first_row = divmod(max(offset, 1), SHEET_OFFSET_STRIDE)
    if first_sheet_index >= len(sheets):
        raise ToolError(f"The workbook has only {format_count(len(sheets), 'sheet')}. Use a smaller offset.")
    sheet_list = ", ".join(
        f"{sheet.name} at offset={index * SHEET_OFFSET_STRIDE + 1}" for index, sheet in enumerate(sheets)
    )
    sheet_list = sheet_list[: max_characters // 4]
    remaining_characters = max_characters - MARKER_RESERVED_CHARACTERS - len(sheet_list)
    blocks = []
    row_count = 0
    for index, sheet in enumerate(sheets[first_sheet_index:], first_sheet_index):
        lines: list[str] = []
        column_count = 0
        next_row = 0  # The first row that does not fit, or 0 if all rows fit.
        notes = sheet.list_notes()
        if first_row > 1:  # Later parts repeat only the notes that affect how the rows are read.
            notes = [note for note in notes if note.startswith(HIDDEN_COLUMNS_PREFIX)]
        remaining_characters -= len(sheet.name) + 30 + sum(len(note) + 1 for note in notes)
        for row in _filter_nonempty_rows(sheet.iter_rows(first_row)):
            line = _format_row(row)
            # Each new column adds up to 6 characters to the line of column letters.
            remaining_characters -= len(line) + 1 + 6 * max(0, len(row.cells) - column_count)
            if row_count and (remaining_characters < 0 or row_count == limit):
                next_row = row.number
                break
            lines.append(line)
            row_count += 1
            column_count = max(column_count, len(row.cells))
        if lines or not next_row:
            column_header = f"Row: {' | '.join(map(format_column_letters, range(1, column_count + 1)))}"
            empty_message = f"(No rows from {first_row} on.)" if first_row > 1 else "(This sheet is empty.)"
            if notes and first_row <= 1:
                empty_message = "(This sheet has no cells.)"
            blocks += [_format_heading(sheet), *notes, column_header if lines else empty_message, *lines]
        if next_row:
            total_suffix = f" of {sheet.last_row}" if sheet.last_row >= next_row else ""
            sheets_suffix = f" Sheets: {sheet_list}." if len(sheets) > 1 else ""
            next_offset = index * SHEET_OFFSET_STRIDE + next_row
            blocks.append(
                f"[{sheet.name} goes on at row {next_row}{total_suffix}. "
                f"To read on, use offset={next_offset}.{sheets_suffix}]"
            )
            break
        first_row = 1
    return ToolOutput("\n".join(blocks), format_count(row_count, "row"))


def format_hidden_columns(spans: Iterable[tuple[int, int]]) -> list[str]:
    """Return the note for the hidden column `spans`, which are 1-based and inclusive, or no note if there is none."""
    names = [":".join(dict.fromkeys(map(format_column_letters, span))) for span in spans]
    return [f"{HIDDEN_COLUMNS_PREFIX}{', '.join(names)}]"] if names else []


def _filter_nonempty_rows(rows: Iterable[SheetRow]) -> Iterator[SheetRow]:
    return (row for row in rows if any(row.cells) or row.notes)


def _format_heading(sheet: Sheet) -> str:
    return f"## {sheet.name} (hidden)" if sheet.is_hidden else f"## {sheet.name}"


def _format_row(row: SheetRow) -> str:
    return f"{row.number}: {format_row_cells(row.cells)}{row.notes}"
