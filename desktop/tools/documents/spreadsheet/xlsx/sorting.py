"""Sorts the rows under a header."""

import re
import unicodedata
from collections.abc import Sequence

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element, get_local_name, remove_element
from desktop.tools.documents.spreadsheet.formulas import (
    CellRange,
    format_cell_address,
    iter_references,
    parse_cell_range,
    replace_references,
    shift_references,
)
from desktop.tools.documents.spreadsheet.headers import normalize_header
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.grid import StoredValue, get_cell_position
from desktop.tools.documents.spreadsheet.xlsx.recalculation import compute_current_values
from desktop.tools.documents.spreadsheet.xlsx.references import (
    get_ranges,
    iter_range_elements,
    move_notes,
    rewrite_formulas,
    set_ranges,
)
from desktop.tools.documents.spreadsheet.xlsx.regions import DataRegion, find_region
from desktop.tools.documents.spreadsheet.xlsx.shifting import check_unprotected


def sort_rows(editor: WorkbookEditor, sheet_name: str, headers: Sequence[str], *, descending: bool) -> None:
    """Sort the data rows by the columns that `headers` name. Blank cells sort last, and total rows do not move."""
    region = find_region(editor, sheet_name, headers)
    sheet_name, bounds = region.sheet_name, region.cells
    check_unprotected(editor, sheet_name)
    editor.unshare_formulas(sheet_name)
    _check_sortable(editor, region)
    order = list(range(bounds.top, bounds.bottom + 1))
    for header in reversed(headers):  # The sort is stable, so the first header takes precedence.
        column = region.columns[normalize_header(header)]
        values = compute_current_values(editor, sheet_name, bounds._replace(left=column, right=column))
        keys = {
            get_cell_position(cell)[0]: _get_sort_key(value)
            for cell, value in values.items()
            if value not in (None, "")
        }
        order = sorted((row for row in order if row in keys), key=keys.__getitem__, reverse=descending) + [
            row for row in order if row not in keys
        ]
    new_rows = {old_row: new_row for new_row, old_row in enumerate(order, bounds.top)}

    def move_range(area: CellRange) -> CellRange:
        if area.top == area.bottom and area.overlaps_range(bounds):
            return area._replace(top=new_rows[area.top], bottom=new_rows[area.top])
        return area

    cells = list(editor.iter_cells(sheet_name, bounds))
    for cell in cells:
        remove_element(cell)
    for cell in cells:
        row, column = get_cell_position(cell)
        cell.set("r", format_cell_address(new_rows[row], column))
        for formula in cell.iterfind("{*}f"):
            formula.text = shift_references(formula.text or "", new_rows[row] - row, 0)
        editor.get_or_create_row(sheet_name, new_rows[row]).append(cell)
    for row_element in editor.list_rows(sheet_name, bounds.top, bounds.bottom):
        row_element.attrib.pop("spans", None)
        row_element[:] = sorted(row_element.findall("{*}c"), key=get_cell_position)
    for element in iter_range_elements(editor, sheet_name):
        if get_local_name(element) in ("hyperlink", "mergeCell", "dataValidation", "conditionalFormatting") and not any(
            any(iter_references(formula.text or "")) for formula in element.iter("{*}formula", "{*}formula1", "{*}f")
        ):
            set_ranges(element, [move_range(area) for area in get_ranges(element)])
    move_notes(editor, sheet_name, move_range)
    editor.restricted_ranges.clear()
    editor.mark_changed(sheet_name, bounds)


def _get_sort_key(value: StoredValue) -> tuple[int, float, str]:
    """Order numbers before text, and text before booleans, as Excel does."""
    if isinstance(value, str):
        return 1, 0, unicodedata.normalize("NFKD", value.casefold())
    return 2 if isinstance(value, bool) else 0, float(value or 0), ""


def _check_sortable(editor: WorkbookEditor, region: DataRegion) -> None:
    bounds = region.cells
    sheet = editor.get_sheet_xml(region.sheet_name)
    blocks = [area for merge in sheet.iterfind("{*}mergeCells/*") if (area := get_ranges(merge)[0]).top != area.bottom]
    blocks += [
        get_ranges(formula)[0] for formula in editor.list_formula_elements(region.sheet_name) if formula.get("ref")
    ]
    hidden_rows = [
        row
        for row in editor.list_rows(region.sheet_name, bounds.top, bounds.bottom)
        if row.get("hidden") in ("1", "true")
    ]
    if hidden_rows or any(map(bounds.overlaps_range, blocks)):
        raise ToolError(
            "Those rows include hidden rows, merged rows or array formulas. Sort them in a spreadsheet program."
        )

    def check_formula(formula: str, host_sheet_name: str, element: Element) -> str:
        if not (address := element.getparent().get("r")):
            return formula
        host = parse_cell_range(address)
        is_moved = host_sheet_name == region.sheet_name and host.overlaps_range(bounds)

        def check_area(sheet_name: str, text: str) -> str:
            area = parse_cell_range(text)
            is_on_sheet = (sheet_name or host_sheet_name).casefold() == region.sheet_name.casefold()
            is_relative = bool(re.search(r"(?<![$\d])\d", text))
            is_inside = is_on_sheet and area.overlaps_range(bounds)
            if is_moved and is_relative:
                is_safe = is_inside and area.top == area.bottom == host.top
            else:
                is_safe = not is_inside or (area.top <= bounds.top and area.bottom >= bounds.bottom)
            if not is_safe:
                raise ToolError(
                    f"After sorting, {text} in the formula in {host_sheet_name}!{address} "
                    f"would refer to different data. Change that formula first."
                )
            return text

        return replace_references(formula, check_area)

    rewrite_formulas(editor, check_formula)
