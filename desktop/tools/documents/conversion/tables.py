"""Converts between CSV files and workbooks."""

import csv
import io
import re
from collections.abc import Sequence
from functools import cache

import xlsxwriter

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.formats import decode_plain_text
from desktop.tools.documents.office import open_package
from desktop.tools.documents.spreadsheet.csv_escaping import escape_formulas
from desktop.tools.documents.spreadsheet.formulas import MAX_COLUMNS, MAX_ROWS
from desktop.tools.documents.spreadsheet.legacy_reader import read_calamine_sheets
from desktop.tools.documents.spreadsheet.rendering import Sheet
from desktop.tools.documents.spreadsheet.values import CellValue, parse_cell_value
from desktop.tools.documents.spreadsheet.xlsx.writer import write_cell_value
from desktop.tools.documents.structured import parse_csv

_UNCALCULATED_FORMULA_PATTERN = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# A fraction of exactly three digits is excluded, because that comma may separate thousands.
_DECIMAL_COMMA_PATTERN = re.compile(r"(-?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+)),(\d{1,2}|\d{4,})")
# In a file that separates fields with semicolons, 1.234 and 1,234 can each mean either of two numbers.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def convert_csv_to_workbook(data: bytes, name: str) -> GeneratedFile:
    return build_workbook(*parse_csv(decode_plain_text(data, name), name))


def build_workbook(rows: Sequence[Sequence[str]], delimiter: str = ",", sheet_name: str = "") -> GeneratedFile:
    """Numbers and ISO dates become values. Everything else, including text that starts with =, stays text."""
    column_count = max(map(len, rows), default=0)
    if len(rows) > MAX_ROWS or column_count > MAX_COLUMNS:
        raise ToolError(f"A sheet holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Split the file.")
    code_columns = {column for row in rows[1:] for column, text in enumerate(row) if re.fullmatch(r"0\d+", text)}
    ambiguous_count = 0
    widths = [0] * column_count
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        try:
            sheet = workbook.add_worksheet(sheet_name or None)
        except xlsxwriter.exceptions.InvalidWorksheetName as error:
            raise ToolError(f"{error} Choose another name for sheet.") from None
        get_format = cache(
            lambda code, is_bold: workbook.add_format({"num_format": code or "General", "bold": is_bold})
        )
        for row_index, row in enumerate(rows):
            for column, text in enumerate(row):
                value, format_code = _parse_field(text)
                is_ambiguous = (
                    delimiter == ";" and isinstance(value, float) and bool(_AMBIGUOUS_NUMBER_PATTERN.fullmatch(text))
                )
                if is_ambiguous or (text.isdigit() and column in code_columns):
                    value, format_code = CellValue(text, "@")
                ambiguous_count += is_ambiguous
                write_cell_value(sheet, row_index, column, value, get_format(format_code, row_index == 0))
                widths[column] = max(widths[column], len(text))
        for column, width in enumerate(widths):
            sheet.set_column(column, column, min(60, max(8, width + 3)))
        sheet.freeze_panes(1, 0)
    notice = f"{format_count(ambiguous_count, 'cell')} such as 1.234 stayed text, because the decimal mark is unclear."
    return GeneratedFile(buffer.getvalue(), notice if ambiguous_count else "", format_count(len(rows), "row"))


def _parse_field(text: str) -> CellValue:
    """Like `parse_cell_value`, but also accepts surrounding spaces, an exponent, and any unambiguous decimal comma."""
    stripped_text = text.strip(" ")
    if re.fullmatch(r"-?\d\.\d{1,14}[eE][-+]\d\d", stripped_text):
        return CellValue(float(stripped_text), "0.00E+00")
    if match := _DECIMAL_COMMA_PATTERN.fullmatch(stripped_text):
        stripped_text = re.sub(r"[^-\d]", "", match[1]) + f".{match[2]}"
    parsed = parse_cell_value(stripped_text)
    return CellValue(text) if isinstance(parsed.value, str) else parsed


def convert_workbook_to_csv(data: bytes, name: str, sheet_name: str, delimiter: str) -> GeneratedFile:
    """Write the stored values of the sheet `sheet_name`, or of the first visible sheet if that is empty."""
    sheets = read_sheet_values(data, name, sheet_name)
    rows = [row.cells for row in sheets[0].iter_rows(1)]
    column_count = max(map(len, rows), default=0)
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(row + [""] * (column_count - len(row)) for row in rows)
    text, escaped_count = escape_formulas(buffer.getvalue(), ())
    notices = [format_uncalculated_notice(data, name)]
    if escaped_count:
        notices.append(f"{format_count(escaped_count, 'cell')} that looked like a formula got a leading apostrophe.")
    if len(sheets) > 1:
        notices.append(f"This is only the sheet {sheets[0].name}. The others are {_join_names(sheets[1:])}.")
    # Without a byte order mark, Excel decodes UTF-8 with the system's legacy code page.
    output = text.encode("ascii" if text.isascii() else "utf-8-sig")
    return GeneratedFile(output, " ".join(filter(None, notices)), format_count(len(rows), "row"))


def read_sheet_values(data: bytes, name: str, sheet_name: str) -> list[Sheet]:
    """Return the sheet `sheet_name`, or all visible sheets if that is empty. A formula gives its stored result."""
    sheets = read_calamine_sheets(data, name)
    selected = [
        sheet
        for sheet in sheets
        if (sheet.name.casefold() == sheet_name.casefold() if sheet_name else not sheet.is_hidden)
    ]
    if not selected:
        raise ToolError(f"{name} has no sheet named {sheet_name!r}. It has: {_join_names(sheets)}.")
    return selected


def format_uncalculated_notice(data: bytes, name: str) -> str:
    """Return a notice if the workbook has formulas with no stored result, or else an empty string."""
    if not data.startswith(b"PK"):
        return ""
    package = open_package(data, name)
    parts = package.get_related_parts(package.main_part, "worksheet").values()
    count = sum(len(_UNCALCULATED_FORMULA_PATTERN.findall(package.archive.read(part))) for part in parts)
    notice = f"{name} stores no result for {format_count(count, 'formula')}, so those cells are empty."
    return f"{notice} Open it and save it first to include them." if count else ""


def _join_names(sheets: Sequence[Sheet]) -> str:
    return ", ".join(sheet.name for sheet in sheets)
