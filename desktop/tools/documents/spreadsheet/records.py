"""Finds the header row of a table, and keys the other rows by it."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any

from desktop.agent.tool import ToolError
from desktop.tools.documents.spreadsheet.headers import MAX_HEADER_ROW, TOTAL_LABEL_PATTERN

type Table = Sequence[Sequence[Any]]

_LABEL_PATTERN = re.compile(r"[^\W\d]|^(?:19|20)\d\d(?:-\d\d(?:-01)?)?$")  # has a letter, or is a year or a month
_MAX_QUOTED_CHARACTERS = 300


def build_records(table: Table, header_row: int = 0) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the non-blank rows below the header, and notices about the other rows.

    `header_row` counts from 1, and is detected if it is 0.
    """
    if not 0 <= header_row <= len(table):
        raise ToolError(f"header_row is {header_row}, but must be from 1 to {len(table)}.")
    row_indexes = [index for index, row in enumerate(table) if _list_values(row)]
    if not row_indexes:
        return [], []
    header_index = header_row - 1 if header_row else _find_header_index(table, row_indexes[:MAX_HEADER_ROW])
    rows = [table[index] for index in row_indexes if index > header_index]
    headers = _build_headers(table[header_index], rows)
    records = [{header: row[column] if column < len(row) else "" for header, column in headers.items()} for row in rows]
    notices = []
    if not header_row and (titles := [table[index] for index in row_indexes if index < header_index]):
        notices.append(
            f"row {header_index + 1} is the header (header_row chooses another). "
            f"Left out above it: {_quote_rows(titles)}"
        )
    if total_rows := [row for row in rows if _is_total_row(row)]:
        notices.append(f"the rows include totals, which a sum must skip: {_quote_rows(total_rows)}")
    return records, notices


def _list_values(row: Sequence[Any]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _find_header_index(table: Table, row_indexes: list[int]) -> int:
    """Return the first of `row_indexes`, unless it starts a title block that is much narrower than the data."""
    rows = [_list_values(table[index]) for index in row_indexes]
    max_width = max(map(len, rows))
    position = next(position for position, row in enumerate(rows) if 2 * len(row) > max_width)
    # Name-value pairs above a narrow table can be over half as wide as it, but end with a blank row.
    widest_position = next(position for position, row in enumerate(rows) if len(row) == max_width)
    has_gap = row_indexes[widest_position] - row_indexes[widest_position - 1] > 1
    if has_gap and all(len(row) <= 2 for row in rows[:widest_position]):
        position = widest_position
    following_widths = [len(row) for row in rows[position + 1 : position + 11]]
    label_count = sum(bool(_LABEL_PATTERN.search(text)) for text in rows[position])
    first_row = table[row_indexes[0]]
    has_unnamed_index = position == 1 and first_row[0] == "" and len(rows[0]) == max_width - 1
    is_header = 2 * label_count > len(rows[position]) and median(following_widths or [0]) > len(rows[0])
    return row_indexes[position if is_header and not has_unnamed_index else 0]


def _build_headers(header_cells: Sequence[Any], rows: Table) -> dict[str, int]:
    """Map each header to its column index. An empty or repeated header is numbered, so no cell is lost."""
    headers: dict[str, int] = {}
    for column in range(max(map(len, [header_cells, *rows]))):
        header = str(header_cells[column]).strip() if column < len(header_cells) else ""
        if header or any(row[column] != "" for row in rows if column < len(row)):
            header = header or f"column {column + 1}"
            while header in headers:
                header = f"{header} ({column + 1})"
            headers[header] = column
    return headers


def _is_total_row(row: Sequence[Any]) -> bool:
    label, *values = _list_values(row)
    return bool(TOTAL_LABEL_PATTERN.fullmatch(label)) and not any(text[0].isalpha() for text in values)


def _quote_rows(rows: Table) -> str:
    text = "; ".join(" | ".join(_list_values(row)) for row in rows)
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else f"{text[:_MAX_QUOTED_CHARACTERS]}…"
