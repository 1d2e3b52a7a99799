"""Reads .xls, .xlsb and .ods workbooks with calamine, which loads whole sheets and returns only values."""

import datetime
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import python_calamine as calamine

from desktop.tools.documents.base.file_types import build_password_error
from desktop.tools.documents.spreadsheet.formulas import CellRange
from desktop.tools.documents.spreadsheet.rendering import Sheet, SheetRow, build_merge_notes
from desktop.tools.documents.spreadsheet.values import format_clock_time, format_plain_number

_LIMITS_NOTICE = (
    "[Only values are read from this format. Save it as .xlsx for formulas, notes, drawings and hidden marks.]"
)


def read_calamine_sheets(data: bytes, name: str) -> list[Sheet]:
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.PasswordError:
        raise build_password_error(name) from None
    sheets = [
        _load_sheet(workbook, metadata)
        for metadata in workbook.sheets_metadata
        if metadata.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    return [sheet._replace(list_notes=lambda: [_LIMITS_NOTICE]) for sheet in sheets[:1]] + sheets[1:]


def _load_sheet(workbook: calamine.CalamineWorkbook, metadata: calamine.SheetMetadata) -> Sheet:
    sheet = workbook.get_sheet_by_name(metadata.name)
    table: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    merge_notes = {}
    with suppress(calamine.MergedCellsNotSupported):  # raised for .ods
        merge_notes = build_merge_notes(
            CellRange(top + 1, left + 1, bottom + 1, right + 1)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges
        )

    def iter_rows(first_row: int) -> Iterator[SheetRow]:
        for row_number, row in enumerate(table[max(first_row, 1) - 1 :], max(first_row, 1)):
            cells = [_format_cell_value(value) for value in row]
            while cells and not cells[-1]:
                cells.pop()
            yield SheetRow(row_number, cells, merge_notes.get(row_number, "") if cells else "")

    return Sheet(
        name=metadata.name,
        is_hidden=metadata.visible != calamine.SheetVisibleEnum.Visible,
        last_row=len(table),
        iter_rows=iter_rows,
    )


def _format_cell_value(value: Any) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            return format_plain_number(value)
        case calamine.CellError():
            return value.value
        case datetime.timedelta() if value.days >= 0:
            return format_clock_time(round(value.total_seconds()))
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)
