"""Locates the rows of data under a header row, whether or not they are an Excel table."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_COLUMNS,
    MAX_ROWS,
    CellRange,
    iter_references,
    parse_cell_range,
    shift_references,
)
from desktop.tools.documents.spreadsheet.headers import (
    MAX_HEADER_ROW,
    TOTAL_LABEL_PATTERN,
    build_header_error,
    normalize_header,
)
from desktop.tools.documents.spreadsheet.values import format_plain_number
from desktop.tools.documents.spreadsheet.xlsx.grid import WorkbookGrid, get_cell_position, get_row_number


@dataclass(frozen=True)
class DataRegion:
    sheet_name: str
    cells: CellRange  # The data rows, without the header and totals. If there are none, `bottom` is `top - 1`.
    columns: dict[str, int]  # Maps each normalized header to its column.
    table: Element | None = None

    def get_row_range(self, row: int) -> CellRange:
        return self.cells._replace(top=row, bottom=row)


def find_region(grid: WorkbookGrid, sheet_name: str, headers: Collection[str]) -> DataRegion:
    """Return the only region that has all of `headers`. An empty `sheet_name` searches every sheet."""
    keys = set(map(normalize_header, headers))
    matches: list[DataRegion] = []
    closest_headers: list[str] = []
    for name in [grid.resolve_sheet_name(sheet_name)] if sheet_name else grid.rows:
        for header_range, table in _iter_header_candidates(grid, name):
            texts = _read_headers(grid, name, header_range)
            normalized_texts = list(map(normalize_header, texts.values()))
            if keys.issubset(normalized_texts):
                if duplicates := [key for key in keys if normalized_texts.count(key) > 1]:
                    raise ToolError(f"{name} has several columns named {duplicates[0]!r}. Use edit_cells instead.")
                matches.append(
                    get_table_region(grid, name, table)
                    if table is not None
                    else _get_plain_region(grid, name, header_range.top, texts, keys)
                )
                break
            closest_headers = max(
                closest_headers,
                list(texts.values()),
                key=lambda candidate: (len(keys.intersection(map(normalize_header, candidate))), bool(candidate)),
            )
    if len(matches) > 1:
        raise ToolError(
            f"Set sheet to one of those with these headers: {', '.join(match.sheet_name for match in matches)}."
        )
    if not matches:
        raise build_header_error(headers, closest_headers)
    return matches[0]


def get_table_region(grid: WorkbookGrid, sheet_name: str, table: Element) -> DataRegion:
    """Return the rows of `table` up to the last one that has a value."""
    bounds = parse_cell_range(table.get("ref"))
    cells = bounds._replace(
        top=bounds.top + int(table.get("headerRowCount", 1)), bottom=bounds.bottom - int(table.get("totalsRowCount", 0))
    )
    headers = _read_headers(grid, sheet_name, bounds._replace(bottom=bounds.top))
    columns = {normalize_header(text): column for column, text in headers.items()}
    return DataRegion(sheet_name, _trim_to_data(grid, sheet_name, cells), columns, table)


def _iter_header_candidates(grid: WorkbookGrid, sheet_name: str) -> Iterator[tuple[CellRange, Element | None]]:
    for table in grid.list_tables(sheet_name):
        bounds = parse_cell_range(table.get("ref"))
        yield bounds._replace(bottom=bounds.top), table
    for row in map(get_row_number, grid.list_rows(sheet_name, 1, MAX_HEADER_ROW)):
        yield CellRange(row, 1, row, MAX_COLUMNS), None


def _read_headers(grid: WorkbookGrid, sheet_name: str, header_range: CellRange) -> dict[int, str]:
    values = {get_cell_position(cell)[1]: grid.read_value(cell) for cell in grid.iter_cells(sheet_name, header_range)}
    return {
        column: format_plain_number(value) if isinstance(value, float) else str(value)
        for column, value in values.items()
        if value not in (None, "")
    }


def _get_plain_region(
    grid: WorkbookGrid, sheet_name: str, header_row: int, headers: dict[int, str], keys: Collection[str]
) -> DataRegion:
    columns = {normalize_header(text): column for column, text in headers.items()}
    left, right = min(columns[key] for key in keys), max(columns[key] for key in keys)
    while left - 1 in headers:
        left -= 1
    while right + 1 in headers:
        right += 1
    cells = _trim_to_data(grid, sheet_name, CellRange(header_row + 1, left, MAX_ROWS, right))

    def list_filled_columns(row: int) -> set[int]:
        row_cells = grid.iter_cells(sheet_name, CellRange(row, 1, row, MAX_COLUMNS))
        return {get_cell_position(cell)[1] for cell in row_cells if grid.has_constant(cell) or grid.read_formula(cell)}

    # A column beyond a blank one, or without a header, belongs to the same records if it is filled in the same rows.
    if cells.bottom >= cells.top:
        filled_columns = list_filled_columns(cells.top) & list_filled_columns(cells.bottom)
        next_row = CellRange(cells.bottom + 1, 1, cells.bottom + 1, MAX_COLUMNS)
        filled_columns -= {
            get_cell_position(cell)[1] for cell in grid.iter_cells(sheet_name, next_row) if grid.has_constant(cell)
        }
        cells = cells._replace(left=min([left, *filled_columns]), right=max([right, *filled_columns]))
    return DataRegion(sheet_name, cells, columns)


def _trim_to_data(grid: WorkbookGrid, sheet_name: str, cells: CellRange) -> CellRange:
    """Exclude the total row and everything below it, blank rows at both ends, and notes after a blank row."""
    header_bottom = cells.top - 1
    if (first_cell := next(filter(grid.has_constant, grid.iter_cells(sheet_name, cells)), None)) is not None:
        first_row = get_cell_position(first_cell)[0]
        # A total directly below blank rows marks those rows as the space for the data.
        if _find_total_row(grid, sheet_name, cells) > first_row:
            cells = cells._replace(top=first_row)
    cells = cells._replace(bottom=_find_total_row(grid, sheet_name, cells) - 1)
    last_row = 0  # The last row with a value, unless that turns out to be a note.
    previous_row = 0
    for row in map(get_row_number, reversed(grid.list_rows(sheet_name, cells.top, cells.bottom))):
        row_cells = grid.iter_cells(sheet_name, cells._replace(top=row, bottom=row))
        values = [grid.read_value(cell) for cell in row_cells if grid.has_constant(cell)]
        if not values:
            continue
        if TOTAL_LABEL_PATTERN.fullmatch(str(values[0]).strip()) and not any(
            isinstance(value, str) for value in values[1:]
        ):
            last_row = 0
            continue
        if not last_row or (previous_row > row + 1 and len(values) > 1):
            last_row = row
        previous_row = row
        if len(values) > 1 or cells.left == cells.right:
            break
    return cells._replace(bottom=last_row) if last_row else cells._replace(top=header_bottom + 1, bottom=header_bottom)


def _find_total_row(grid: WorkbookGrid, sheet_name: str, cells: CellRange) -> int:
    """Return the first row in `cells` that aggregates a column of the rows above it, or the row after `cells`."""
    for formula in grid.list_formula_elements(sheet_name):
        if ":" not in (text := formula.text or ""):
            continue
        row, column = get_cell_position(formula.getparent())
        if not cells.contains_cell(row, column) or not any(
            not name and area.top <= cells.top <= area.bottom < row and area.left <= column <= area.right
            for name, area in iter_references(text)
        ):
            continue
        # A running total has the same formula in the next row.
        below = [
            grid.read_formula(cell) for cell in grid.iter_cells(sheet_name, CellRange(row + 1, column, row + 1, column))
        ]
        if shift_references(text, 1, 0) not in below:
            return row
    return cells.bottom + 1
