"""Edits cells in an .xlsx file and preserves everything else in it."""

import copy
import re
from collections.abc import Collection

from xlsxwriter.worksheet import Worksheet

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.hyperlinks import sync_link_target
from desktop.tools.documents.ooxml.package import (
    Element,
    OfficePackage,
    append_element,
    get_attribute,
    get_local_name,
    set_text,
)
from desktop.tools.documents.ooxml.text_runs import splice_runs
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_COLUMNS,
    MAX_ROWS,
    CellRange,
    format_cell_address,
    parse_cell_range,
    unquote_sheet_name,
)
from desktop.tools.documents.spreadsheet.sheet_operations import CellFormat
from desktop.tools.documents.spreadsheet.values import (
    CellValue,
    Formula,
    classify_number_format,
    get_format_affixes,
    get_format_currency,
    parse_cell_value,
)
from desktop.tools.documents.spreadsheet.xlsx.grid import CellRef, WorkbookGrid
from desktop.tools.documents.spreadsheet.xlsx.reader import get_text_elements
from desktop.tools.documents.spreadsheet.xlsx.styles import StyleTable

_DEFAULT_COLUMN_CHARACTERS = 10
_NEEDS_ESCAPE_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class WorkbookEditor(WorkbookGrid):
    """Sets cell values in a workbook's XML trees. `commit_changes` writes them to the package."""

    def __init__(self, package: OfficePackage) -> None:
        super().__init__(package)
        self.replaced_string_indexes: set[str] = set()
        self.replaced_texts: list[tuple[str, str]] = []  # (old text, new text) of each edited text cell
        self.styles = StyleTable(self.workbook)
        self.restricted_ranges: dict[str, list[tuple[str, str]]] = {}
        self.links = {
            sheet_name: {
                link.get("ref"): link
                for link in self.get_sheet_xml(sheet_name).iterfind("{*}hyperlinks/*")
                if get_attribute(link, "id")
            }
            for sheet_name in self.rows
        }

    def parse_cell_ref(self, reference: str) -> CellRef:
        """Parse a reference such as Costs!B2. The sheet name is optional if the workbook has only one sheet."""
        sheet, _, address = reference.strip().rpartition("!")
        names = [
            sheet_name
            for sheet_name in self.workbook.sheet_parts
            if not sheet or sheet_name.casefold() == unquote_sheet_name(sheet).casefold()
        ]
        if len(names) != 1:
            sheet_list = ", ".join(self.workbook.sheet_parts)
            raise ToolError(f"Start {reference!r} with the name of a sheet and a '!'. The sheets are: {sheet_list}.")
        cell_range = parse_cell_range(address) if re.fullmatch(r"\$?[A-Za-z]{1,3}\$?[1-9][0-9]{0,6}", address) else None
        if not cell_range or not CellRange(1, 1, MAX_ROWS, MAX_COLUMNS).contains_cell(cell_range.top, cell_range.left):
            raise ToolError(f"{reference!r} is not the address of a cell. Give one such as {names[0]}!B2.")
        return names[0], cell_range.top, cell_range.left

    def set_cell(self, cell_ref: CellRef, text: str, formulas: Collection[str], *, is_text_edit: bool = False) -> None:
        """Set the cell at `cell_ref` from `text`. If `is_text_edit` is True, a cell with a formula is refused."""
        self._check_editable(cell_ref)
        sheet_name = cell_ref[0]
        cell = self.get_or_create_cell(cell_ref)
        value, format_code = parse_cell_value(text, formulas, self.workbook.epoch)
        if (formula := cell.find("{*}f")) is not None:
            if is_text_edit:
                raise ToolError(f"{cell.get('r')} holds a formula, which would be lost. Use edit_cells to replace it.")
            self.unshare_formulas(sheet_name, {formula.get("si")} if formula.text else set())
        string_element = self.release_string_element(cell)
        current_format = self.styles.get_number_format(cell.get("s", "0"))
        # A number stored as text, such as a postcode, remains text. A word that is replaced by a number does not.
        old_text = self.workbook.read_string(string_element) if is_text_edit and string_element is not None else ""
        stays_text = (
            classify_number_format(current_format) == "text"
            or old_text.isdigit()
            or not isinstance(parse_cell_value(old_text).value, str)
        )
        if stays_text and not isinstance(value, Formula):
            value, format_code = CellValue(text)
        elif (
            text.isdigit()
            and text.isascii()
            and re.fullmatch("00+", current_format)
            and len(text) == len(current_format)
        ):
            value, format_code = CellValue(float(text))  # The cell's format restores the leading zeros.
        elif (affixed_number := _parse_affixed_number(text, current_format)) is not None:
            value, format_code = CellValue(affixed_number)
        elif value == text:
            _reject_localized_value(cell, text, current_format)
        if string_element is not None and (link := self.links.get(sheet_name, {}).get(cell.get("r"))) is not None:
            part = self.workbook.sheet_parts[sheet_name]
            sync_link_target(
                self.package, part, link, old_text=self.workbook.read_string(string_element), new_text=text
            )
        if string_element is not None:
            self.replaced_texts.append((self.workbook.read_string(string_element), text))
        cell[:] = []
        for attribute in ("t", "cm", "vm"):
            cell.attrib.pop(attribute, None)
        if isinstance(value, Formula):
            append_element(cell, "f").text = _add_function_prefixes(value)
        elif isinstance(value, str):
            self._write_string(cell, value, string_element)
        else:
            if isinstance(value, bool):
                cell.set("t", "b")
            append_element(cell, "v").text = repr(float(value)).removesuffix(".0")
            changes_currency = (
                get_format_currency(format_code)
                and get_format_currency(current_format)
                and get_format_currency(format_code) != get_format_currency(current_format)
            )
            if format_code and (
                not current_format
                or changes_currency
                or classify_number_format(format_code) not in ("number", classify_number_format(current_format))
            ):
                cell.set("s", self.styles.derive_style(cell.get("s", "0"), CellFormat(number_format=format_code)))
                self._widen_column(cell_ref, len(text) + 2)
        self.mark_changed(sheet_name, CellRange(*cell_ref[1:], *cell_ref[1:]))

    def copy_value(self, source: Element, cell_ref: CellRef) -> None:
        """Copy the constant in the cell `source` to the cell at `cell_ref`."""
        cell = self.get_or_create_cell(cell_ref)
        cell[:] = list(map(copy.deepcopy, source))
        cell.set("t", source.get("t", "n"))

    def set_table_header(self, cell_ref: CellRef, name: str) -> None:
        """Write the header of a new table column, in the style of the header to its left."""
        sheet_name, row, column = cell_ref
        cell = self.get_or_create_cell(cell_ref)
        cell.set("s", self.get_or_create_cell((sheet_name, row, column - 1)).get("s", "0"))
        cell[:] = []
        self._write_string(cell, name, None)
        self.mark_changed(sheet_name, CellRange(row, column, row, column))

    def commit_changes(self) -> None:
        super().commit_changes()
        # Replaced text that no cell uses any more is erased, so that it does not remain in the shared string table.
        for sheet_name in self.workbook.sheet_parts if self.replaced_string_indexes else ():
            self.replaced_string_indexes -= {
                value_element.text
                for value_element in self.get_sheet_xml(sheet_name).iterfind("{*}sheetData/*/*[@t='s']/{*}v")
            }
        if self.replaced_string_indexes:
            for index in self.replaced_string_indexes:
                item = self.shared_strings[int(index)]
                item[:] = []
                append_element(item, "t")
            self.package.commit_part(self.workbook.strings_part)
            self.replaced_string_indexes.clear()

    def _check_editable(self, cell_ref: CellRef) -> None:
        sheet_name, row, column = cell_ref
        address = format_cell_address(row, column)
        remedy = "Leave it, or write a new copy with write_file."
        for kind, range_text in self._get_restricted_ranges(sheet_name):
            if (cell_range := parse_cell_range(range_text)).contains_cell(row, column):
                if kind == "merged" and (row, column) != cell_range[:2]:
                    first_cell = format_cell_address(cell_range.top, cell_range.left)
                    raise ToolError(f"{address} is hidden in the merged cells {range_text}. Set {first_cell} instead.")
                if kind == "array" and cell_range[:2] != cell_range[2:]:
                    raise ToolError(
                        f"{address} is part of the formula that fills {range_text}, which would be lost. {remedy}"
                    )
                if kind == "table" and row == cell_range.top:
                    raise ToolError(f"{address} names a column of a table, whose formulas would break. {remedy}")

    def _get_restricted_ranges(self, sheet_name: str) -> list[tuple[str, str]]:
        """Return (kind, range) for the merged cells, array formulas and tables with headers in a sheet."""
        if sheet_name not in self.restricted_ranges:
            sheet = self.get_sheet_xml(sheet_name)
            tables = self.list_tables(sheet_name)
            self.restricted_ranges[sheet_name] = [
                *(("merged", merged.get("ref")) for merged in sheet.iterfind("{*}mergeCells/*")),
                *(
                    ("array", formula.get("ref"))
                    for formula in self.list_formula_elements(sheet_name)
                    if formula.get("t") in ("array", "dataTable")
                ),
                *(("table", table.get("ref")) for table in tables if table.get("headerRowCount") != "0"),
            ]
        return self.restricted_ranges[sheet_name]

    def _widen_column(self, cell_ref: CellRef, width: int) -> None:
        """Widen a column of default width, because a date that does not fit is displayed as ###."""
        sheet_name, _, column = cell_ref
        if width > _DEFAULT_COLUMN_CHARACTERS and self.find_column_definition(sheet_name, column) is None:
            self.set_column_width(sheet_name, column, width)

    def release_string_element(self, cell: Element) -> Element | None:
        """Return the string element of `cell`, if any, and mark a shared string for possible erasure."""
        if cell.get("t") == "s" and (index := cell.findtext("{*}v")):
            self.replaced_string_indexes.add(index)
            return self.shared_strings[int(index)]
        return cell.find("{*}is")

    def _write_string(self, cell: Element, text: str, old_string: Element | None) -> None:
        if not text:
            return
        text = _NEEDS_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        cell.set("t", "inlineStr")
        string_element = append_element(cell, "is")
        string_element.extend(
            copy.deepcopy(run) for run in (() if old_string is None else old_string) if get_local_name(run) == "r"
        )
        text_elements = [element for element in get_text_elements(string_element) if element.text] or [
            append_element(string_element, "t")
        ]
        old_texts = [element.text or "" for element in text_elements]
        new_texts = splice_runs(old_texts, 0, len("".join(old_texts)), text) if any(old_texts) else [text]
        for element, new_text in zip(text_elements, new_texts, strict=True):
            set_text(element, new_text)


def _reject_localized_value(cell: Element, text: str, format_code: str) -> None:
    """Raise ToolError for a localized date or number, which would look correct but be stored as text.

    Sums and sorting would then ignore the value.
    """
    if classify_number_format(format_code) == "date" and re.fullmatch(r"\d{1,4}([./-])\d\d?\1\d{1,4}", text):
        raise ToolError(f"{cell.get('r')} is for dates, and {text} would be text there. Write it as YYYY-MM-DD.")
    is_number = cell.get("t", "n") == "n" and (format_code or cell.findtext("{*}v"))
    if is_number and re.fullmatch(r"-?\d+([. ]\d{3})*,\d+ ?[%€]?|-?\d{1,3}([. ']\d{3})+(\.\d+)? ?€?", text):
        raise ToolError(f"{cell.get('r')} is for numbers, and {text} would be text there. Write it like 1234.5.")


def _parse_affixed_number(text: str, format_code: str) -> float | None:
    """Return the number in text such as "6 kg" or "INV-0013" if `format_code` supplies the affixes, or None."""
    prefix, suffix = (re.escape(label.strip()) for label in get_format_affixes(format_code))
    match = re.fullmatch(rf"(-?){prefix} ?([0-9]{{1,15}}(?:\.[0-9]+)?) ?{suffix}", text)
    if match and (prefix or suffix) and classify_number_format(format_code) == "number":
        return float(match[1] + match[2])
    return None


def _add_function_prefixes(formula: str) -> str:
    """Add prefixes such as _xlfn. to newer functions. Excel displays #NAME? without them."""
    # WORKAROUND: XlsxWriter has no public function that adds the prefixes, so pyproject.toml bounds its version.
    return str(Worksheet()._prepare_formula(formula, expand_future_functions=True))
