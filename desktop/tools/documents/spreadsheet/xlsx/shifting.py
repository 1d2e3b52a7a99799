"""Inserts and deletes rows and columns, and adjusts everything that refers to the cells that move."""

import itertools
import re
from dataclasses import dataclass

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element, append_element, get_local_name, remove_element
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_COLUMNS,
    MAX_ROWS,
    CellRange,
    format_cell_address,
    move_area,
    parse_cell_range,
    replace_references,
    shift_references,
)
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.grid import get_row_number
from desktop.tools.documents.spreadsheet.xlsx.references import (
    get_ranges,
    iter_pivot_sources,
    iter_range_elements,
    move_notes,
    rewrite_formulas,
    set_ranges,
)


@dataclass(frozen=True)
class Shift:
    """The insertion of `count` rows or columns before `index`, or a deletion from `index` if `count` is negative."""

    sheet_name: str
    is_rows: bool
    index: int
    count: int

    @property
    def max_index(self) -> int:
        return MAX_ROWS if self.is_rows else MAX_COLUMNS

    def get_span(self, cell_range: CellRange) -> tuple[int, int]:
        return (cell_range.top, cell_range.bottom) if self.is_rows else (cell_range.left, cell_range.right)

    def replace_span(self, cell_range: CellRange, first: int, last: int) -> CellRange:
        return (
            cell_range._replace(top=first, bottom=last) if self.is_rows else cell_range._replace(left=first, right=last)
        )

    def move_span(self, first: int, last: int) -> tuple[int, int] | None:
        """Return the new bounds of the span from `first` to `last`, or None if all of it is deleted."""
        if (first, last) == (1, self.max_index):
            return first, last
        if first >= self.index:
            first = max(self.index, first + self.count)
        if last >= self.index:
            last = min(self.max_index, max(self.index - 1, last + self.count))
        return (first, last) if first <= last else None

    def move_range(self, cell_range: CellRange) -> CellRange | None:
        span = self.move_span(*self.get_span(cell_range))
        return span and self.replace_span(cell_range, *span)

    def resizes(self, cell_range: CellRange) -> bool:
        first, last = self.get_span(cell_range)
        span = self.move_span(first, last)
        return span is None or span[1] - span[0] != last - first


def apply_shift(editor: WorkbookEditor, shift: Shift) -> None:
    """Insert or delete the cells. Raises ToolError if something that refers to them cannot be adjusted."""
    sheet_name = shift.sheet_name
    check_unprotected(editor, sheet_name)
    _check_movable(editor, shift)
    editor.unshare_formulas(sheet_name)
    new_headers = [
        header for table in editor.list_tables(sheet_name) for header in _shift_table_columns(editor, shift, table)
    ]
    for element in list(iter_range_elements(editor, sheet_name)):
        _shift_range_element(shift, element)
    for source in iter_pivot_sources(editor, sheet_name):
        if source.get("ref"):
            if not (source_range := shift.move_range(parse_cell_range(source.get("ref")))):
                raise ToolError("That would delete the source of a pivot table. Leave at least one of its rows.")
            set_ranges(source, [source_range])
    _shift_cells(editor, shift)
    rewrite_formulas(editor, lambda formula, host, element: _shift_formula(shift, formula, host, element))
    _shift_layout(editor, shift)
    move_notes(editor, sheet_name, shift.move_range)
    editor.modified_parts.update(editor.list_related_parts(sheet_name, "table"))
    editor.restricted_ranges.clear()
    for row, column, name in new_headers:
        editor.set_table_header((sheet_name, row, column), name)
    whole_sheet = CellRange(1, 1, MAX_ROWS, MAX_COLUMNS)
    editor.mark_changed(sheet_name, shift.replace_span(whole_sheet, max(1, shift.index - 1), shift.max_index))


def check_unprotected(editor: WorkbookEditor, sheet_name: str) -> None:
    protection = editor.get_sheet_xml(sheet_name).find("{*}sheetProtection")
    if protection is not None and protection.get("sheet") in ("1", "true"):
        raise ToolError(f"The sheet {sheet_name} is protected. Remove its protection in a spreadsheet program first.")


def _check_movable(editor: WorkbookEditor, shift: Shift) -> None:
    sheet = editor.get_sheet_xml(shift.sheet_name)
    if shift.get_span(editor.get_used_range(shift.sheet_name))[1] + shift.count > shift.max_index:
        raise ToolError(f"A sheet holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Insert fewer.")
    formulas = editor.list_formula_elements(shift.sheet_name)
    if sheet.find(".//{*}control") is not None or any(formula.get("t") == "dataTable" for formula in formulas):
        raise ToolError(
            f"{shift.sheet_name} has form controls or a what-if table, whose references Sayso cannot adjust. "
            "Make this change in a spreadsheet program."
        )
    blocks = [formula for formula in formulas if formula.get("t") == "array"]
    for part in editor.list_related_parts(shift.sheet_name, "pivotTable"):
        blocks.append(editor.package.get_xml(part).find("{*}location"))
        editor.modified_parts.add(part)
    for block in blocks:
        old_range = parse_cell_range(block.get("ref"))
        new_range = shift.move_range(old_range)
        if shift.resizes(old_range) and (new_range or get_local_name(block) == "location"):
            raise ToolError(
                f"That would split the array formula or pivot table in {block.get('ref')}. Choose another position."
            )
        if new_range:
            set_ranges(block, [new_range])


def _shift_table_columns(editor: WorkbookEditor, shift: Shift, table: Element) -> list[tuple[int, int, str]]:
    """Add or remove the column definitions of `table`. Return (row, column, name) for each new header."""
    old_range = parse_cell_range(table.get("ref"))
    new_range = shift.move_range(old_range)
    name = table.get("displayName")
    header_count, total_count = int(table.get("headerRowCount", 1)), int(table.get("totalsRowCount", 0))
    if not new_range or (
        shift.is_rows
        and (
            (header_count and not shift.move_span(old_range.top, old_range.top))
            or not shift.move_span(old_range.top + header_count, old_range.bottom - total_count)
        )
    ):
        raise ToolError(
            f"That would delete the header or all the data of the table {name}. Leave the header and one row."
        )
    if shift.is_rows and total_count and not shift.move_span(old_range.bottom, old_range.bottom):
        table.set("totalsRowCount", "0")
    if shift.is_rows or not shift.resizes(old_range):
        return []
    if shift.count > 0:
        names = add_table_columns(table, shift.index - old_range.left, [""] * shift.count)
        return [(old_range.top, shift.index + offset, text) for offset, text in enumerate(names) if header_count]
    columns = table.find("{*}tableColumns")
    for position, column in enumerate(list(columns), old_range.left):
        if not shift.move_span(position, position):
            _remove_table_column(editor, shift, name, column)
    columns.set("count", str(len(columns)))
    return []


def _remove_table_column(editor: WorkbookEditor, shift: Shift, table_name: str, column: Element) -> None:
    """Remove the definition `column`. Raises ToolError if a formula that remains refers to it by name."""
    remove_element(column)
    specifier = "[" + re.sub(r"([][#'])", r"'\1", column.get("name")).casefold() + "]"

    def check_formula(formula: str, sheet_name: str, element: Element) -> str:
        cell = element.getparent()
        is_deleted = (
            sheet_name == shift.sheet_name and cell.get("r") and not shift.move_range(parse_cell_range(cell.get("r")))
        )
        if specifier in formula.casefold() and table_name.casefold() in formula.casefold() and not is_deleted:
            raise _build_deleted_reference_error(formula, sheet_name, element)
        return formula

    rewrite_formulas(editor, check_formula, required_text="[")


def add_table_columns(table: Element, offset: int, names: list[str]) -> list[str]:
    """Insert column definitions at `offset`, and return their names. An empty or duplicate name is replaced."""
    columns = table.find("{*}tableColumns")
    unique_names = []
    for index, name in enumerate(names, offset):
        used_names = {column.get("name").casefold() for column in columns}
        candidates = itertools.chain([name], (f"{name or 'Column'}{number}" for number in itertools.count(1)))
        unique_names.append(next(text for text in candidates if text and text.casefold() not in used_names))
        column_id = str(max(int(column.get("id")) for column in columns) + 1)
        columns.insert(index, append_element(columns, "tableColumn", id=column_id, name=unique_names[-1]))
    columns.set("count", str(len(columns)))
    return unique_names


def _shift_range_element(shift: Shift, element: Element) -> None:
    old_ranges = get_ranges(element)
    new_ranges = [new_range for old_range in old_ranges if (new_range := shift.move_range(old_range))]
    name = get_local_name(element)
    if name == "mergeCell":
        new_ranges = [new_range for new_range in new_ranges if new_range[:2] != new_range[2:]]
    elif name == "autoFilter" and new_ranges and not shift.is_rows:
        for column_filter in element.findall("{*}filterColumn"):
            column = old_ranges[0].left + int(column_filter.get("colId"))
            if span := shift.move_span(column, column):
                column_filter.set("colId", str(span[0] - new_ranges[0].left))
            else:
                remove_element(column_filter)
    elif name in ("conditionalFormatting", "dataValidation") and new_ranges and shift.count < 0:
        # A rule's formulas are relative to its first cell, so they are rebased on the first cell that remains.
        origin = next(old_range for old_range in old_ranges if shift.move_range(old_range))
        first, last = shift.get_span(origin)
        if not shift.move_span(first, first):
            origin = shift.replace_span(origin, shift.index - shift.count, last)
        for formula in element.iter("{*}formula", "{*}formula1", "{*}formula2", "{*}f"):
            formula.text = formula.text and shift_references(
                formula.text, origin.top - old_ranges[0].top, origin.left - old_ranges[0].left
            )
    if new_ranges != old_ranges:
        set_ranges(element, new_ranges)


def _shift_cells(editor: WorkbookEditor, shift: Shift) -> None:
    deleted_rows = set()
    for row in editor.list_rows(shift.sheet_name, shift.index if shift.is_rows else 1, MAX_ROWS):
        row.attrib.pop("spans", None)
        for cell in row.findall("{*}c"):
            if target := shift.move_range(parse_cell_range(cell.get("r"))):
                cell.set("r", format_cell_address(target.top, target.left))
            else:
                editor.release_string_element(cell)
                row.remove(cell)
        if shift.is_rows:
            if span := shift.move_span(get_row_number(row), get_row_number(row)):
                row.set("r", str(span[0]))
            else:
                deleted_rows.add(row)
                remove_element(row)
    editor.rows[shift.sheet_name] = [row for row in editor.rows[shift.sheet_name] if row not in deleted_rows]


def _shift_formula(shift: Shift, formula: str, host_sheet_name: str, element: Element) -> str:
    target_name = shift.sheet_name.casefold()
    upper_formula = formula.upper()
    if (
        "INDIRECT(" in upper_formula
        and re.search(r'"[^"]*(?:!|\b[A-Z]{1,3}\$?\d*\b)[^"]*"', upper_formula)
        and (host_sheet_name == shift.sheet_name or target_name in formula.casefold())
    ):
        raise _build_unadjustable_error(formula, host_sheet_name, element)

    def shift_area(sheet_name: str, area: str) -> str:
        if ":" in sheet_name:  # A reference across several sheets cannot follow the cells of one of them.
            if shift.move_range(parse_cell_range(area)) != parse_cell_range(area):
                raise _build_unadjustable_error(formula, host_sheet_name, element)
            return area
        if (sheet_name or host_sheet_name).casefold() != target_name:
            return area
        old_range = parse_cell_range(area)
        if (new_range := shift.move_range(old_range)) == old_range:
            return area
        if not new_range:
            raise _build_deleted_reference_error(formula, host_sheet_name, element)
        # These functions count rows or columns with a number, which would then select the wrong one.
        if ("HLOOKUP(" if shift.is_rows else "VLOOKUP(") in upper_formula and shift.resizes(old_range):
            raise _build_unadjustable_error(formula, host_sheet_name, element)
        return move_area(area, new_range)

    return replace_references(formula, shift_area)


def _describe_formula(formula: str, sheet_name: str, element: Element) -> str:
    if element.getparent().get("r"):
        return f"={formula} in {sheet_name}, column {element.getparent().get('r').rstrip('0123456789')},"
    return f"={formula}, in a chart, name, link or rule,"


def _build_deleted_reference_error(formula: str, sheet_name: str, element: Element) -> ToolError:
    description = _describe_formula(formula, sheet_name, element)
    return ToolError(f"The formula {description} refers to cells that would be deleted. Change that formula first.")


def _build_unadjustable_error(formula: str, sheet_name: str, element: Element) -> ToolError:
    description = _describe_formula(formula, sheet_name, element)
    return ToolError(f"The formula {description} cannot be adjusted, and would read the wrong cells. Change it first.")


def _shift_layout(editor: WorkbookEditor, shift: Shift) -> None:
    """Move the column widths, page breaks, pictures and charts."""
    sheet = editor.get_sheet_xml(shift.sheet_name)
    for definitions in () if shift.is_rows else sheet.findall("{*}cols"):
        for definition in list(definitions):
            if span := shift.move_span(int(definition.get("min")), int(definition.get("max"))):
                definition.attrib.update({"min": str(span[0]), "max": str(span[1])})
            else:
                definitions.remove(definition)
        if not len(definitions):
            sheet.remove(definitions)

    def move_zero_based(text: str) -> str:
        span = shift.move_span(int(text) + 1, int(text) + 1)
        return str((span[0] if span else shift.index) - 1)

    for page_break in sheet.iterfind("{*}rowBreaks/*" if shift.is_rows else "{*}colBreaks/*"):
        page_break.set("id", move_zero_based(page_break.get("id", "0")))
    tag = "{*}row" if shift.is_rows else "{*}col"
    for part in editor.list_related_parts(shift.sheet_name, "drawing"):
        for start in editor.package.get_xml(part).iterfind(f".//{{*}}from/{tag}"):
            # The end moves by the same distance as the start, so that the object keeps its size.
            if distance := int(move_zero_based(start.text)) - int(start.text):
                for marker in start.getparent().getparent().iterfind(f"*/{tag}"):
                    marker.text = str(int(marker.text) + distance)
                editor.modified_parts.add(part)
