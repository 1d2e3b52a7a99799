"""Applies the operations of `edit_sheet`."""

import re

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import RELATIONSHIPS_NAMESPACE, Element, append_element, qualify_tag
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_COLUMNS,
    MAX_ROWS,
    CellRange,
    parse_cell_range,
    rename_sheet_references,
    unquote_sheet_name,
)
from desktop.tools.documents.spreadsheet.sheet_operations import CellFormat, SheetOperation
from desktop.tools.documents.spreadsheet.xlsx.appending import copy_row_format
from desktop.tools.documents.spreadsheet.xlsx.charts import add_chart
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.references import iter_pivot_sources, rewrite_formulas
from desktop.tools.documents.spreadsheet.xlsx.shifting import Shift, apply_shift
from desktop.tools.documents.spreadsheet.xlsx.sorting import sort_rows

MAX_FORMATTED_CELLS = 500_000
_AREA_PATTERN = re.compile(r"[A-Z]{1,3}[1-9]\d*(:[A-Z]{1,3}[1-9]\d*)?|[A-Z]{1,3}(:[A-Z]{1,3})?|[1-9]\d*(:[1-9]\d*)?")
_WORKSHEET_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"


def apply_operation(editor: WorkbookEditor, operation: SheetOperation) -> str:
    """Apply `operation`, and return a line that describes it."""
    if operation.action == "add_sheet":
        _add_sheet(editor, name := operation.name or operation.sheet)
        return f"Added the sheet {name}."
    if operation.action == "sort":
        if not operation.by:
            raise ToolError('sort needs by, a list of column headers such as ["Date"].')
        sort_rows(editor, operation.sheet, operation.by, descending=operation.descending)
        return f"Sorted by {', '.join(operation.by)}, {'descending' if operation.descending else 'ascending'}."
    sheet_prefix, _, range_text = operation.range.rpartition("!")
    sheet_name = editor.resolve_sheet_name(unquote_sheet_name(sheet_prefix) or operation.sheet)
    if operation.action == "rename_sheet":
        _rename_sheet(editor, sheet_name, operation.name)
        return f"Renamed the sheet {sheet_name} to {operation.name}."
    areas = _parse_areas(range_text)
    location = f"{sheet_name}!{range_text}"
    if operation.action == "add_chart":
        add_chart(editor, sheet_name, areas, operation.chart_type, operation.name)
        return f"Added a {operation.chart_type} chart of {location}."
    if operation.action == "format":
        properties = {
            name: value for name, value in vars(operation.format or CellFormat()).items() if value is not None
        }
        if not operation.format or not properties:
            raise ToolError('format needs properties, such as {"bold": true}.')
        for area in areas:
            _format_cells(editor, sheet_name, area, operation.format)
        description = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in properties.items())
        return f"Formatted {location}: {description}."
    verb, _, noun = operation.action.partition("_")
    is_rows = noun == "rows"
    spans = sorted({(area.top, area.bottom) if is_rows else (area.left, area.right) for area in areas}, reverse=True)
    previous_first = MAX_ROWS + 1
    for first, last in spans:  # From the end, so that each span refers to the original positions.
        if (first, last) == (1, MAX_ROWS if is_rows else MAX_COLUMNS) or last >= previous_first:
            raise ToolError(
                f"{operation.action} needs a range such as {'5:7' if is_rows else 'C:D'}, without overlaps."
            )
        count = last - first + 1
        apply_shift(editor, Shift(sheet_name, is_rows, first, count if verb == "insert" else -count))
        if verb == "insert" and is_rows and first > 2:  # Row 1 is usually a header, whose format is not copied.
            copy_row_format(editor, sheet_name, CellRange(first - 1, 1, first - 1, MAX_COLUMNS), count)
        previous_first = first
    return f"{'Inserted' if verb == 'insert' else 'Deleted'} {noun} {location}."


def _parse_areas(text: str) -> list[CellRange]:
    texts = re.sub(r"[$ ]", "", text).upper().split(",")
    if all(map(_AREA_PATTERN.fullmatch, texts)):
        areas = list(map(parse_cell_range, texts))
        if all(area.bottom <= MAX_ROWS and area.right <= MAX_COLUMNS for area in areas):
            return areas
    raise ToolError(f"{text!r} is not a range. Give cells such as B2:D9, rows such as 5:7, or columns such as C:D.")


def _format_cells(editor: WorkbookEditor, sheet_name: str, area: CellRange, cell_format: CellFormat) -> None:
    used_range = editor.get_used_range(sheet_name)
    rows = range(area.top, (used_range.bottom if area.bottom == MAX_ROWS else area.bottom) + 1)
    columns = range(area.left, (used_range.right if area.right == MAX_COLUMNS else area.right) + 1)
    if len(rows) * len(columns) > MAX_FORMATTED_CELLS:
        raise ToolError(f"At most {MAX_FORMATTED_CELLS:,} cells can be formatted at once. Give a smaller range.")
    for column in columns if cell_format.column_width else ():
        editor.set_column_width(sheet_name, column, cell_format.column_width or 0)
    if cell_format != CellFormat(column_width=cell_format.column_width):
        # All cells are created first, because a new cell inherits the style of the cell above it.
        for cell in [editor.get_or_create_cell((sheet_name, row, column)) for row in rows for column in columns]:
            cell.set("s", editor.styles.derive_style(cell.get("s", "0"), cell_format))
    editor.mark_modified(sheet_name)


def _check_sheet_name(editor: WorkbookEditor, name: str, current_name: str = "") -> None:
    if not re.fullmatch(r"(?!')[^][:*?/\\\x00-\x1f]{1,31}(?<!')", name) or name.casefold() == "history":
        raise ToolError(
            f"{name!r} cannot be a sheet's name. Set name to 1 to 31 characters, without [ ] : * ? / or \\."
        )
    sheets = editor.workbook.root.find("{*}sheets")
    if name.casefold() in {sheet.get("name").casefold() for sheet in sheets if sheet.get("name") != current_name}:
        raise ToolError(f"There is already a sheet named {name}. Choose another name.")
    protection = editor.workbook.root.find("{*}workbookProtection")
    if protection is not None and protection.get("lockStructure") in ("1", "true"):
        raise ToolError("The workbook's structure is protected. Remove its protection in a spreadsheet program first.")


def _add_sheet(editor: WorkbookEditor, name: str) -> None:
    _check_sheet_name(editor, name)
    package = editor.package
    namespace = qualify_tag(editor.workbook.root, "").strip("{}")
    xml = f'<worksheet xmlns="{namespace}"><dimension ref="A1"/><sheetData/></worksheet>'
    part = package.add_part("xl/worksheets/sheet{}.xml", _WORKSHEET_CONTENT_TYPE, xml.encode())
    sheets = editor.workbook.root.find("{*}sheets")
    sheet = append_element(
        sheets, "sheet", name=name, sheetId=str(max(int(entry.get("sheetId")) for entry in sheets) + 1)
    )
    sheet.set(f"{{{RELATIONSHIPS_NAMESPACE}}}id", package.add_relationship(package.main_part, "worksheet", part))
    editor.workbook.sheet_parts[name] = part
    editor.rows[name] = []
    editor.modified_parts.add(package.main_part)


def _rename_sheet(editor: WorkbookEditor, old_name: str, new_name: str) -> None:
    _check_sheet_name(editor, new_name, old_name)

    def rename_in_formula(formula: str, sheet_name: str, element: Element) -> str:
        if "INDIRECT(" in formula.upper() and old_name.casefold() in "".join(formula.split('"')[1::2]).casefold():
            raise ToolError(
                f"The formula ={formula} names {old_name} in text, which cannot be adjusted. Change it first."
            )
        return rename_sheet_references(formula, old_name, new_name)

    rewrite_formulas(editor, rename_in_formula, required_text="!")
    for source in iter_pivot_sources(editor, old_name):
        if source.get("sheet"):
            source.set("sheet", new_name)
    for sheet in editor.workbook.root.find("{*}sheets"):
        if sheet.get("name") == old_name:
            sheet.set("name", new_name)
    editor.workbook.sheet_parts[new_name] = editor.workbook.sheet_parts.pop(old_name)
    editor.rows[new_name] = editor.rows.pop(old_name)
    editor.restricted_ranges.clear()
    editor.modified_parts.add(editor.package.main_part)
