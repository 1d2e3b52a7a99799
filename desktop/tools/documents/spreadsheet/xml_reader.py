"""Reads the XML Spreadsheet 2003 format, which many programs export under the extension .xls."""

from collections.abc import Iterator

from lxml import etree

from desktop.tools.documents.ooxml.package import Element, get_attribute
from desktop.tools.documents.spreadsheet.formulas import MAX_COLUMNS, CellRange, format_column_letters
from desktop.tools.documents.spreadsheet.rendering import Sheet, SheetRow, build_merge_notes, format_hidden_columns
from desktop.tools.documents.spreadsheet.values import EPOCH, classify_number_format, create_number_formatter

_NAMED_FORMATS = {"Percent": "0.00%", "Fixed": "0.00", "Standard": "0.00", "Currency": "0.00", "Euro Currency": "€0.00"}


def read_xml_sheets(data: bytes) -> list[Sheet]:
    # Exporters often write a blank line before the XML declaration.
    root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, huge_tree=True))
    styles = {get_attribute(style, "ID"): style for style in root.iterfind("{*}Styles/{*}Style")}
    return [_load_sheet(worksheet, styles) for worksheet in root.iterfind("{*}Worksheet")]


def _load_sheet(worksheet: Element, styles: dict[str, Element]) -> Sheet:
    merged_ranges: list[CellRange] = []
    rows = [
        _read_row(row, row_number, styles, merged_ranges)
        for row, row_number, _ in _iter_indexed(worksheet, "{*}Table/{*}Row", "Span")
    ]
    merge_notes = build_merge_notes(merged_ranges)
    rows = [row._replace(notes=row.notes + merge_notes.get(row.number, "")) if row.cells else row for row in rows]
    columns = _iter_indexed(worksheet, "{*}Table/{*}Column", "Span")
    notes = format_hidden_columns(
        (first, last) for column, first, last in columns if get_attribute(column, "Hidden") == "1"
    )
    return Sheet(
        name=get_attribute(worksheet, "Name"),
        is_hidden="Hidden" in worksheet.findtext("{*}WorksheetOptions/{*}Visible", ""),
        last_row=rows[-1].number if rows else 0,
        iter_rows=lambda first_row: (row for row in rows if row.number >= first_row),
        list_notes=lambda: notes,
    )


def _iter_indexed(parent: Element, path: str, span_attribute: str) -> Iterator[tuple[Element, int, int]]:
    """Yield each element at `path` with the first and last 1-based index that it covers."""
    last_index = 0
    for element in parent.iterfind(path):
        first_index = int(get_attribute(element, "Index") or last_index + 1)
        last_index = first_index + int(get_attribute(element, span_attribute) or 0)
        yield element, first_index, last_index


def _read_row(row: Element, row_number: int, styles: dict[str, Element], merged_ranges: list[CellRange]) -> SheetRow:
    """Return the cells of `row`, and append its merges to `merged_ranges`."""
    cells: list[str] = []
    notes = ""
    for cell, column, last_column in _iter_indexed(row, "{*}Cell", "MergeAcross"):
        if last_column > MAX_COLUMNS:
            raise ValueError(f"row {row_number} has over {MAX_COLUMNS:,} columns")
        address = f"{format_column_letters(column)}{row_number}"
        last_row = row_number + int(get_attribute(cell, "MergeDown") or 0)
        if (last_row, last_column) != (row_number, column):
            merged_ranges.append(CellRange(row_number, column, last_row, last_column))
        style = styles.get(get_attribute(cell, "StyleID"))
        text = _format_value(cell.find("{*}Data"), _get_style_value(style, "NumberFormat", "Format"))
        if formula := get_attribute(cell, "Formula"):
            text = f"{text} [formula {formula}]".lstrip()
        if text:
            cells += [*[""] * (column - len(cells) - 1), text]
            if _get_style_value(style, "Font", "StrikeThrough") == "1":
                notes += f" [Struck out: {address}]"
        if (comment := cell.find("{*}Comment")) is not None:
            notes += f" [Note on {address}: {' '.join(''.join(comment.itertext()).split())}]"
        if target := get_attribute(cell, "HRef"):
            notes += f" [Link on {address}: {target}]"
    if cells and get_attribute(row, "Hidden") == "1":
        notes += " [hidden row]"
    return SheetRow(row_number, cells, notes)


def _get_style_value(style: Element | None, tag: str, attribute: str) -> str:
    return "" if style is None else get_attribute(style.find(f"{{*}}{tag}"), attribute)


def _format_value(value: Element | None, format_code: str) -> str:
    text = "" if value is None else "".join(value.itertext())
    match get_attribute(value, "Type"):
        case "Boolean":
            return "TRUE" if text == "1" else "FALSE"
        case "DateTime":  # A time without a date is stored on 1899-12-31.
            return text.removesuffix(".000").removeprefix("1899-12-31T").removesuffix("T00:00:00").replace("T", " ")
        case "Number" if text.removeprefix("-").replace(".", "", 1).isdecimal():
            format_code = _NAMED_FORMATS.get(format_code, format_code)
            if "0" in format_code and classify_number_format(format_code) in ("number", "percent"):
                return create_number_formatter(format_code, EPOCH)(float(text))
    return text
