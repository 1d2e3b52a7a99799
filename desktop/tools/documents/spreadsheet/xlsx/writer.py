"""Creates an .xlsx file from markdown tables."""

import io
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import xlsxwriter

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.markdown_tables import MarkdownTable, parse_tables
from desktop.tools.documents.spreadsheet.formulas import MAX_COLUMNS, MAX_ROWS
from desktop.tools.documents.spreadsheet.values import CellValue, Formula, parse_cell_value

_BOLD_PATTERN = re.compile(r"\*\*([^*].*?)\*\*", re.DOTALL)


def create_workbook(markdown: str, formulas: Collection[str]) -> bytes:
    """Return a workbook with one sheet per table. Only the cell texts listed in `formulas` become formulas."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, "use_future_functions": True}) as workbook:

        @cache
        def get_format(format_code: str, *, is_bold: bool, is_wrapped: bool, is_right_aligned: bool) -> Any:
            properties = {
                "bold": is_bold,
                "text_wrap": is_wrapped,
                "valign": "top",
                "align": "right" if is_right_aligned else "",
            }
            return workbook.add_format({"num_format": format_code or "General", **properties})

        used_names: set[str] = set()
        for table in parse_tables(markdown):
            _write_sheet(
                workbook.add_worksheet(_allocate_sheet_name(table.name, used_names)), table, formulas, get_format
            )
    return buffer.getvalue()


def _allocate_sheet_name(heading: str, used_names: set[str]) -> str:
    """Derive a valid, unused sheet name from `heading`, and add it to `used_names`."""
    name = base_name = " ".join(re.sub(r"[\[\]:*?/\\\x00-\x1f]", " ", heading).split())[:31].strip("' ")
    number = 1 if base_name else len(used_names)
    while not name or name.lower() in (*used_names, "history"):  # Excel reserves the name "History".
        number += 1
        name = f"{base_name[:26]} {number}" if base_name else f"Sheet{number}"
    used_names.add(name.lower())
    return name


def _write_sheet(sheet: Any, table: MarkdownTable, formulas: Collection[str], get_format: Callable[..., Any]) -> None:
    # Notes go below the table, so that the header is row 1, as the model's formulas expect.
    rows = [*table.rows, [], *([note] for note in table.notes)]
    if len(rows) > MAX_ROWS or len(rows[0]) > MAX_COLUMNS:
        raise ToolError(f"A sheet holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Split the table.")
    code_columns = {column for row in rows[1:] for column, text in enumerate(row) if re.fullmatch(r"0\d+", text)}
    numeric_columns = {
        column for column, text in enumerate(rows[1]) if isinstance(parse_cell_value(text).value, float)
    } - code_columns
    widths = [0] * len(rows[0])
    for row_index, row in enumerate(rows):
        for column, source_text in enumerate(row):
            text = (
                bold_match[1]
                if (bold_match := _BOLD_PATTERN.fullmatch(source_text)) and "**" not in bold_match[1]
                else source_text
            )
            value, format_code = parse_cell_value(text, formulas)
            if text.isdigit() and column in code_columns:  # In a column that contains 02134, 90210 is also a code.
                value, format_code = CellValue(text, "@")
            in_table = row_index < len(table.rows)
            is_wrapped = in_table and ("\n" in text or len(text) > 60)
            cell_format = get_format(
                format_code,
                is_bold=text != source_text or row_index == 0,
                is_wrapped=is_wrapped,
                is_right_aligned=row_index == 0 and column in numeric_columns,
            )
            if isinstance(value, Formula):
                # The empty result replaces XlsxWriter's default of 0.
                sheet.write_formula(row_index, column, value, cell_format, "")
            else:
                write_cell_value(sheet, row_index, column, value, cell_format)
            if in_table:
                widths[column] = max(widths[column], 10 if isinstance(value, Formula) else len(text))
    for column, width in enumerate(widths):
        sheet.set_column(column, column, min(60, max(8, width + 3)))
    sheet.freeze_panes(1, 0)


def write_cell_value(sheet: Any, row: int, column: int, value: str | float | bool, cell_format: Any) -> None:
    """Write a constant to the XlsxWriter worksheet `sheet`. A string is always stored as text."""
    if not isinstance(value, str):
        sheet.write(row, column, value, cell_format)
    elif value.startswith("<r>") and value.endswith("</r>"):  # `write_string` would insert this value as raw XML.
        sheet.write_rich_string(row, column, value[0], value[1], value[2:], cell_format)
    elif value:
        sheet.write_string(row, column, value, cell_format)
