"""Adds rows to a table or list, and extends its formats, formulas and the ranges that cover it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element, append_element, get_local_name
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_ROWS,
    CellRange,
    format_cell_range,
    iter_references,
    move_area,
    parse_cell_range,
    replace_references,
    shift_references,
)
from desktop.tools.documents.spreadsheet.headers import TOTAL_LABEL_PATTERN, normalize_header
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.grid import CellRef, get_cell_position
from desktop.tools.documents.spreadsheet.xlsx.references import (
    get_ranges,
    iter_pivot_sources,
    iter_range_elements,
    rewrite_formulas,
    set_ranges,
)
from desktop.tools.documents.spreadsheet.xlsx.regions import (
    DataRegion,
    find_region,
    get_table_region,
)
from desktop.tools.documents.spreadsheet.xlsx.shifting import Shift, add_table_columns, apply_shift

_ROW_FORMAT_ATTRIBUTES = ("s", "customFormat", "ht", "customHeight")


def append_rows(
    editor: WorkbookEditor, rows: Sequence[Mapping[str, str]], sheet_name: str, formulas: Collection[str]
) -> str:
    """Add `rows`, which map headers to cell texts, after the last row of data. Return a line that says where."""
    region = find_region(editor, sheet_name, dict.fromkeys(header for row in rows for header in row))
    first_row = region.cells.bottom + 1
    new_cells = region.cells._replace(top=first_row, bottom=first_row + len(rows) - 1)
    if new_cells.bottom > MAX_ROWS:
        raise ToolError(f"A sheet holds at most {MAX_ROWS:,} rows. Put the rest on another sheet.")
    if not _is_available(editor, region, new_cells):
        apply_shift(editor, Shift(region.sheet_name, is_rows=True, index=first_row, count=len(rows)))
    extend_region(editor, region, len(rows))
    for row_number, row in enumerate(rows, first_row):
        for header, text in row.items():
            if text:
                editor.set_cell(
                    (region.sheet_name, row_number, region.columns[normalize_header(header)]), text, formulas
                )
    return f"Added {region.sheet_name}!{format_cell_range(new_cells)}."


def set_cells(editor: WorkbookEditor, cells: Mapping[str, str], formulas: Collection[str]) -> list[str]:
    """Apply `cells`, which maps addresses to texts. Return a line for each table that grows to include them."""
    texts = {editor.parse_cell_ref(reference): text for reference, text in cells.items()}
    notes = []
    for sheet_name in editor.rows:
        for table in editor.list_tables(sheet_name):
            old_reference = table.get("ref")
            _extend_table_right(editor, sheet_name, table, texts, formulas)
            _extend_table_down(editor, sheet_name, table, texts, formulas)
            if table.get("ref") != old_reference:
                notes.append(f"The table {table.get('displayName')} now covers {table.get('ref')}.")
    for cell_ref, text in texts.items():
        editor.set_cell(cell_ref, text, formulas)
    return notes


def extend_region(editor: WorkbookEditor, region: DataRegion, row_count: int) -> None:
    """Extend `region` over the `row_count` rows below it, which must be free."""
    _extend_references(editor, region, region.cells.bottom + row_count)
    if region.cells.bottom >= region.cells.top:
        copy_row_format(editor, region.sheet_name, region.get_row_range(region.cells.bottom), row_count)
    _fill_formulas(editor, region, row_count)
    if region.table is not None:
        region.table.attrib.pop("insertRow", None)  # This marks the table as empty.
    editor.mark_changed(
        region.sheet_name, region.cells._replace(top=region.cells.bottom + 1, bottom=region.cells.bottom + row_count)
    )
    editor.modified_parts.update(editor.list_related_parts(region.sheet_name, "table"))
    editor.restricted_ranges.clear()


def copy_row_format(editor: WorkbookEditor, sheet_name: str, source: CellRange, row_count: int) -> None:
    """Copy the height, styles and merges of the single row `source` to the `row_count` rows below it."""
    source_row = editor.get_or_create_row(sheet_name, source.top)
    styles = {get_cell_position(cell)[1]: cell.get("s", "0") for cell in editor.iter_cells(sheet_name, source)}
    merge_list = editor.get_sheet_xml(sheet_name).find("{*}mergeCells")
    merges = [] if merge_list is None else [parse_cell_range(merge.get("ref")) for merge in merge_list]
    source_merges = [merge for merge in merges if merge.top == merge.bottom and merge.overlaps_range(source)]
    for row_number in range(source.top + 1, source.top + row_count + 1):
        row = editor.get_or_create_row(sheet_name, row_number)
        row.attrib.update({name: source_row.get(name) for name in _ROW_FORMAT_ATTRIBUTES if source_row.get(name)})
        for column, style in styles.items():
            editor.get_or_create_cell((sheet_name, row_number, column)).set("s", style)
        for merge in source_merges:
            if not any(map((new_merge := merge._replace(top=row_number, bottom=row_number)).overlaps_range, merges)):
                append_element(merge_list, "mergeCell", ref=format_cell_range(new_merge))
                merge_list.attrib.pop("count", None)


def _is_available(editor: WorkbookEditor, region: DataRegion, new_cells: CellRange) -> bool:
    """Return True if `new_cells` are empty, apart from formulas that were filled down in advance."""
    if region.table is not None and int(region.table.get("totalsRowCount", 0)):
        return new_cells.bottom < parse_cell_range(region.table.get("ref")).bottom
    source_formulas = _read_row_formulas(editor, region, region.cells.bottom)
    for cell in editor.iter_cells(region.sheet_name, new_cells):
        row, column = get_cell_position(cell)
        formula = editor.read_formula(cell)
        if column in source_formulas:
            is_prefilled = formula == shift_references(source_formulas[column], row - region.cells.bottom, 0)
        else:
            is_prefilled = region.cells.bottom < region.cells.top and all(
                area.top == row or area.top < region.cells.top - 1
                for name, area in iter_references(formula)
                if not name
            )
        if editor.has_constant(cell) or (formula and not is_prefilled):
            return False
    return True


def _read_row_formulas(editor: WorkbookEditor, region: DataRegion, row: int) -> dict[int, str]:
    cells = editor.iter_cells(region.sheet_name, region.get_row_range(row)) if row >= region.cells.top else ()
    return {get_cell_position(cell)[1]: formula for cell in cells if (formula := editor.read_formula(cell))}


def _fill_formulas(editor: WorkbookEditor, region: DataRegion, row_count: int) -> None:
    last_row = region.cells.bottom
    # A formula without references, such as =12+5, is a value that belongs to its own row.
    formulas = {
        column: formula
        for column, formula in _read_row_formulas(editor, region, last_row).items()
        if "[" in formula or "(" in formula or any(iter_references(formula))
    }
    for column, definition in enumerate(
        () if region.table is None else region.table.find("{*}tableColumns"), region.cells.left
    ):
        if (formula := definition.findtext("{*}calculatedColumnFormula")) and not any(iter_references(formula)):
            formulas[column] = formula
    array_columns = {
        get_cell_position(cell)[1]
        for cell in editor.iter_cells(region.sheet_name, region.get_row_range(last_row))
        if cell.find("{*}f[@t='array']") is not None
    }
    for offset in range(1, row_count + 1):
        for column, formula in formulas.items():
            cell = editor.get_or_create_cell((region.sheet_name, last_row + offset, column))
            if cell.find("{*}f") is None:
                cell[:] = []
                cell.attrib.pop("t", None)
                attributes = {"t": "array", "ref": cell.get("r")} if column in array_columns else {}
                append_element(cell, "f", **attributes).text = shift_references(formula, offset, 0)


def _extend_references(editor: WorkbookEditor, region: DataRegion, new_bottom: int) -> None:
    """Extend to `new_bottom` each range that ends at the last row of `region`."""
    cells = region.cells

    def is_at_end(area: CellRange) -> bool:
        return (
            cells.bottom <= area.bottom < new_bottom
            and area.top <= max(cells.top, cells.bottom)
            and area.left <= cells.right
            and area.right >= cells.left
        )

    def extend_formula(formula: str, host_sheet_name: str, element: Element) -> str:
        address = element.getparent().get("r") if host_sheet_name == region.sheet_name else None

        def extend_area(sheet_name: str, text: str) -> str:
            area = parse_cell_range(text)
            if (
                ":" not in text
                or (sheet_name or host_sheet_name).casefold() != region.sheet_name.casefold()
                or not is_at_end(area)
            ):
                return text
            is_anchored = re.search(r"\$\d+$", text)
            host_row = parse_cell_range(address).top if address else 0
            # A running total, such as SUM(D$2:D9) in row 9, ends at its own row by design.
            if host_row == area.bottom and not is_anchored:
                return text
            # If there is no data yet, a range of several headers is a lookup, and a range of one is a total.
            if area.bottom < cells.top and area.left != area.right:
                return text
            covers_all_rows = area.top <= cells.top or (is_anchored and area.top == host_row)
            return move_area(text, area._replace(bottom=new_bottom)) if covers_all_rows else text

        return replace_references(formula, extend_area)

    rewrite_formulas(editor, extend_formula, required_text=":")
    for element in [*iter_range_elements(editor, region.sheet_name), *iter_pivot_sources(editor, region.sheet_name)]:
        if get_local_name(element) not in ("mergeCell", "hyperlink", "sparkline"):
            ranges = get_ranges(element)
            is_rule = not element.get("ref")
            new_ranges = [
                area._replace(bottom=new_bottom)
                if is_at_end(area) and (area.bottom >= cells.top or not is_rule)
                else area
                for area in ranges
            ]
            if new_ranges != ranges:
                set_ranges(element, new_ranges)


def _extend_table_down(
    editor: WorkbookEditor, sheet_name: str, table: Element, texts: Mapping[CellRef, str], formulas: Collection[str]
) -> None:
    bounds = parse_cell_range(table.get("ref"))
    row = bounds.bottom + 1
    while not int(table.get("totalsRowCount", 0)):
        row_texts = [
            text for column in range(bounds.left, bounds.right + 1) if (text := texts.get((sheet_name, row, column)))
        ]
        is_total = any(
            TOTAL_LABEL_PATTERN.fullmatch(text)
            or (
                text in formulas
                and re.match(r"=(SUM|SUBTOTAL|AVERAGE)\(", text, re.IGNORECASE)
                and "This Row" not in text
                and all(area.bottom < row for _, area in iter_references(text))
            )
            for text in row_texts
        )
        existing_cells = editor.iter_cells(sheet_name, bounds._replace(top=row, bottom=row))
        if (
            not row_texts
            or is_total
            or any(editor.has_constant(cell) or editor.read_formula(cell) for cell in existing_cells)
        ):
            break
        row += 1
    if row_count := row - bounds.bottom - 1:
        region = get_table_region(editor, sheet_name, table)
        extend_region(editor, replace(region, cells=region.cells._replace(bottom=bounds.bottom)), row_count)


def _extend_table_right(
    editor: WorkbookEditor, sheet_name: str, table: Element, texts: dict[CellRef, str], formulas: Collection[str]
) -> None:
    """Add a column for each header typed directly after the last one, and remove that header from `texts`."""
    while table.get("headerRowCount") != "0":
        bounds = parse_cell_range(table.get("ref"))
        header_ref = (sheet_name, bounds.top, bounds.right + 1)
        new_column = bounds._replace(left=bounds.right + 1, right=bounds.right + 1)
        if (
            not texts.get(header_ref)
            or texts[header_ref] in formulas
            or any(map(len, editor.iter_cells(sheet_name, new_column)))
        ):
            return
        (name,) = add_table_columns(table, bounds.right - bounds.left + 1, [" ".join(texts.pop(header_ref).split())])
        for element in (table, *table.iterfind("{*}autoFilter")):
            set_ranges(element, [get_ranges(element)[0]._replace(right=bounds.right + 1)])
        editor.set_table_header(header_ref, name)
        editor.modified_parts.update(editor.list_related_parts(sheet_name, "table"))
