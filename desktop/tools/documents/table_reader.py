"""Reads the rows of a CSV file or a sheet for a script's `read_table`. Call `parse_table` with `run_in_worker`."""

import datetime
import io
import re
from collections.abc import Sequence
from typing import Any

lazy import python_calamine as calamine

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.file_types import build_password_error
from desktop.tools.documents.base.markdown_tables import parse_tables
from desktop.tools.documents.formats import decode_plain_file, detect_kind, open_office_document
from desktop.tools.documents.reader import extract_document_text, format_encoding_notice
from desktop.tools.documents.spreadsheet.records import build_records
from desktop.tools.documents.structured import parse_csv
lazy from desktop.tools.documents.conversion.tables import format_uncalculated_notice
lazy from desktop.tools.documents.spreadsheet.xlsx.engine import evaluate_workbook
lazy from desktop.tools.documents.spreadsheet.xml_reader import read_xml_sheets

type _Table = list[list[Any]]


def parse_table(
    data: bytes, name: str, sheet_name: str, header_row: int = 0, encoding: str = ""
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the rows of a CSV file or a sheet keyed by column header, and notices of what was assumed or left out."""
    if not data:
        return [], []
    notices: list[str] = []
    match detect_kind(data, name):
        case "text":
            file = decode_plain_file(data, name, encoding)
            table = parse_csv(file.text, name)[0]
            if notice := format_encoding_notice(file, data, is_assumed=not encoding).strip("[]\n"):
                notices.append(f"{name}: {notice}")
        case "office" if not isinstance(open_office_document(data, name), str):
            table = _read_workbook_table(data, name, sheet_name, notices)
        case "xml workbook":
            table = _read_xml_table(data, name, sheet_name, notices)
        case "html":
            table = _read_html_table(data, name, sheet_name, notices)
        case _:
            raise ToolError(f"{name} is not a CSV file or a workbook. Use read_file.")
    records, row_notices = build_records(table, header_row)
    return records, [*notices, *(f"In {name}, {notice}" for notice in row_notices)]


def _select_sheet(sheet_names: Sequence[str], name: str, sheet_name: str, notices: list[str]) -> str:
    """Return the entry of `sheet_names` that is `sheet_name`, or else the first, with a notice about the others."""
    sheet_list = ", ".join(map(repr, sheet_names))
    matches = [candidate for candidate in sheet_names if sheet_name.casefold() in ("", candidate.casefold())]
    if not matches:
        raise ToolError(f"{name} has no sheet named {sheet_name!r}. Its sheets are {sheet_list}.")
    if len(matches) > 1:
        notices.append(f"read_table read only {matches[0]!r} of {name}, which has {sheet_list}.")
    return matches[0]


def _read_workbook_table(data: bytes, name: str, sheet_name: str, notices: list[str]) -> _Table:
    workbook = _open_workbook(data, name)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    sheets.sort(key=lambda sheet: sheet.visible != calamine.SheetVisibleEnum.Visible)
    sheet_name = _select_sheet([sheet.name for sheet in sheets], name, sheet_name, notices)
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # raised for .ods
        sheet, merged_ranges = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), []
    table = _read_cells(sheet)
    if notice := format_uncalculated_notice(data, name):
        if evaluated_data := evaluate_workbook(data):
            sheet = _open_workbook(evaluated_data, name).get_sheet_by_name(sheet_name, load_merged_cells=False)
            stored_table, table = table, _read_cells(sheet)
            for stored_row, row in zip(stored_table, table, strict=False):  # A stored result takes precedence.
                for column, value in enumerate(stored_row):
                    if value != "":
                        row[column] = value
        else:
            notices.append(notice)
    for (top, left), (bottom, _) in merged_ranges:
        # A merged label applies to each of its rows. A repeated number would be summed several times.
        if top < len(table) and left < len(table[top]) and isinstance(label := table[top][left], str):
            for row in table[top + 1 : bottom + 1]:
                if row.count("") < len(row):
                    row[left] = label
    return table


def _open_workbook(data: bytes, name: str) -> calamine.CalamineWorkbook:
    try:
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.PasswordError:
        raise build_password_error(name) from None


def _read_cells(sheet: calamine.CalamineSheet) -> _Table:
    return [list(map(_convert_cell, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]


def _convert_cell(value: Any) -> Any:
    match value:
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
        case calamine.CellError():
            return value.value
    return value


def _read_xml_table(data: bytes, name: str, sheet_name: str, notices: list[str]) -> _Table:
    sheets = {sheet.name: sheet for sheet in sorted(read_xml_sheets(data), key=lambda sheet: sheet.is_hidden)}
    rows = sheets[_select_sheet(list(sheets), name, sheet_name, notices)].iter_rows(1)
    return [[re.sub(r" ?\[formula =.*\]$", "", cell) for cell in row.cells] for row in rows]


def _read_html_table(data: bytes, name: str, sheet_name: str, notices: list[str]) -> _Table:
    try:
        tables = parse_tables(extract_document_text(data, name))
    except ToolError:
        raise ToolError(f"{name} is a web page with no regular table. Use read_file.") from None
    tables.sort(key=lambda table: -len(table.rows))
    rows_by_name = {f"Table {number}": table.rows for number, table in enumerate(tables, 1)}
    return rows_by_name[_select_sheet(list(rows_by_name), name, sheet_name, notices)]
