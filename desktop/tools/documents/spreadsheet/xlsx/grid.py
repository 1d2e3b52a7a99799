"""Random access to the rows, cells and tables of a workbook that is being edited."""

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element, OfficePackage, append_element, qualify_tag
from desktop.tools.documents.spreadsheet.formulas import (
    CellRange,
    format_cell_address,
    format_cell_range,
    parse_cell_range,
)
from desktop.tools.documents.spreadsheet.xlsx.reader import SharedFormulas, Workbook, get_formula_text

CellRef = tuple[str, int, int]  # sheet, row, column
StoredValue = str | float | bool | None


class WorkbookGrid:
    """The XML trees of a workbook's sheets, with a record of what has changed in them."""

    def __init__(self, package: OfficePackage) -> None:
        self.package = package
        self.workbook = Workbook(package)
        self.changed_ranges: dict[str, list[CellRange]] = defaultdict(list)  # by sheet part, which a rename preserves
        self.modified_parts: set[str] = set()
        self.rows: dict[str, list[Element]] = {}
        self.value_tag = qualify_tag(self.workbook.root, "v")
        self.formula_tag = qualify_tag(self.workbook.root, "f")
        for sheet_name in self.workbook.sheet_parts:
            sheet_data = self.get_sheet_xml(sheet_name).find("{*}sheetData")
            self.rows[sheet_name] = sheet_data.findall("{*}row")
            if sheet_data.xpath("count(*) != count(*/@r) or count(*/*) != count(*/*/@r)"):
                _fill_missing_addresses(self.rows[sheet_name])

    @cached_property
    def shared_strings(self) -> list[Element]:
        return list(self.package.get_xml(self.workbook.strings_part))

    def resolve_sheet_name(self, name: str) -> str:
        """Return the sheet that `name` identifies, ignoring case. `name` may be empty if there is only one sheet."""
        names = [sheet_name for sheet_name in self.rows if name.casefold() in ("", sheet_name.casefold())]
        if len(names) != 1:
            raise ToolError(f"Set sheet to the name of a sheet. The sheets are: {', '.join(self.rows)}.")
        return names[0]

    def get_sheet_xml(self, sheet_name: str) -> Element:
        return self.package.get_xml(self.workbook.sheet_parts[sheet_name])

    def list_related_parts(self, sheet_name: str, relationship_type: str) -> list[str]:
        return list(self.package.get_related_parts(self.workbook.sheet_parts[sheet_name], relationship_type).values())

    def list_tables(self, sheet_name: str) -> list[Element]:
        return [self.package.get_xml(part) for part in self.list_related_parts(sheet_name, "table")]

    def mark_changed(self, sheet_name: str, cell_range: CellRange) -> None:
        """Record that the values in `cell_range` have changed."""
        self.changed_ranges[self.workbook.sheet_parts[sheet_name]].append(cell_range)
        self.mark_modified(sheet_name)

    def mark_modified(self, sheet_name: str) -> None:
        """Record that the XML of a sheet must be serialized again."""
        self.modified_parts.add(self.workbook.sheet_parts[sheet_name])

    def commit_changes(self) -> None:
        """Write the modified parts to the package."""
        for sheet_name, part in self.workbook.sheet_parts.items():
            if part in self.modified_parts:
                for dimension in self.get_sheet_xml(sheet_name).iterfind("{*}dimension"):
                    dimension.set("ref", format_cell_range(self.get_used_range(sheet_name)))
        for part in self.modified_parts:
            self.package.commit_part(part)
        self.modified_parts.clear()

    def get_used_range(self, sheet_name: str) -> CellRange:
        """Return the range from A1 to the last row and column that have a cell."""
        rows = self.rows[sheet_name]
        last_columns = {row[-1].get("r", "A").rstrip("0123456789") for row in rows if len(row)}
        right = max((parse_cell_range(letters).left for letters in last_columns), default=1)
        return CellRange(1, 1, get_row_number(rows[-1]) if rows else 1, right)

    def list_rows(self, sheet_name: str, top: int, bottom: int) -> list[Element]:
        rows = self.rows[sheet_name]
        return rows[bisect_left(rows, top, key=get_row_number) : bisect_left(rows, bottom + 1, key=get_row_number)]

    def iter_cells(self, sheet_name: str, cell_range: CellRange) -> Iterator[Element]:
        """Yield the cells that exist in `cell_range`."""
        for row in self.list_rows(sheet_name, cell_range.top, cell_range.bottom):
            for cell in row.findall("{*}c"):
                if cell_range.left <= get_cell_position(cell)[1] <= cell_range.right:
                    yield cell

    def get_or_create_row(self, sheet_name: str, row_number: int) -> Element:
        rows = self.rows[sheet_name]
        index = bisect_left(rows, row_number, key=get_row_number)
        if index == len(rows) or get_row_number(rows[index]) != row_number:
            sheet_data = self.get_sheet_xml(sheet_name).find("{*}sheetData")
            rows.insert(index, append_element(sheet_data, "row", r=str(row_number)))
            if index + 1 < len(rows):
                rows[index + 1].addprevious(rows[index])
        return rows[index]

    def get_or_create_cell(self, cell_ref: CellRef) -> Element:
        sheet_name, row_number, column = cell_ref
        row = self.get_or_create_row(sheet_name, row_number)
        cells = row.findall("{*}c")
        index = bisect_left(cells, (row_number, column), key=get_cell_position)
        if index < len(cells) and get_cell_position(cells[index]) == (row_number, column):
            return cells[index]
        row.attrib.pop("spans", None)
        cell = append_element(row, "c", r=format_cell_address(row_number, column))
        row.insert(index, cell)
        # A new cell takes the style of the numeric cell above it, or else of its row or column.
        rows_above = self.list_rows(sheet_name, row_number - 1, row_number - 1)
        address_above = format_cell_address(row_number - 1, column)
        cells_above = [other for row_above in rows_above for other in row_above if other.get("r") == address_above]
        styles = [other.get("s") for other in cells_above if other.get("t", "n") == "n"] + [row.get("s")]
        if (definition := self.find_column_definition(sheet_name, column)) is not None:
            styles.append(definition.get("style"))
        if style := next(filter(None, styles), None):
            cell.set("s", style)
        return cell

    def find_column_definition(self, sheet_name: str, column: int) -> Element | None:
        definitions = self.get_sheet_xml(sheet_name).iterfind("{*}cols/*")
        return next((entry for entry in definitions if int(entry.get("min")) <= column <= int(entry.get("max"))), None)

    def set_column_width(self, sheet_name: str, column: int, width: float) -> None:
        sheet = self.get_sheet_xml(sheet_name)
        if (definitions := sheet.find("{*}cols")) is None:
            definitions = append_element(sheet, "cols")
            sheet.find("{*}sheetData").addprevious(definitions)
        if (definition := self.find_column_definition(sheet_name, column)) is None:
            definition = append_element(definitions, "col", min=str(column), max=str(column))
        # The other columns that share the definition get copies of it.
        for first, last in ((int(definition.get("min")), column - 1), (column + 1, int(definition.get("max")))):
            if first <= last:
                definitions.append(remainder := copy.copy(definition))
                remainder.attrib.update({"min": str(first), "max": str(last)})
        definition.attrib.update({"min": str(column), "max": str(column), "width": f"{width:g}", "customWidth": "1"})
        definitions[:] = sorted(definitions, key=lambda entry: int(entry.get("min")))

    def read_value(self, cell: Element) -> StoredValue:
        """Return the constant or the stored formula result in `cell`, or None if it has neither."""
        cell_type = cell.get("t", "n")
        if cell_type == "inlineStr":
            string_element = cell.find("{*}is")
            return None if string_element is None else self.workbook.read_string(string_element)
        text: str | None = next((child.text or "" for child in cell if child.tag == self.value_tag), None)
        if not text:
            return text if cell_type == "str" else None
        if cell_type == "s":
            return self.workbook.read_string(self.shared_strings[int(text)])
        if cell_type == "b":
            return text in ("1", "true")
        return float(text) if cell_type == "n" else text

    def has_constant(self, cell: Element) -> bool:
        return cell.find(self.formula_tag) is None and self.read_value(cell) not in (None, "")

    def list_formula_elements(self, sheet_name: str) -> list[Element]:
        return list(self.get_sheet_xml(sheet_name).find("{*}sheetData").iter(self.formula_tag))

    def iter_formulas(self, sheet_name: str) -> Iterator[tuple[Element, int, int, str]]:
        """Yield (element, row, column, formula text) for each formula in a sheet."""
        shared_formulas = SharedFormulas()
        for formula in self.list_formula_elements(sheet_name):
            row, column = get_cell_position(formula.getparent())
            yield formula, row, column, get_formula_text(formula, row, column, shared_formulas)

    def read_formula(self, cell: Element) -> str:
        """Return the formula of `cell` without its "=", or "" if it has none."""
        if (formula := cell.find(self.formula_tag)) is None:
            return ""
        shared_formulas = SharedFormulas()
        if formula.get("t") == "shared" and not formula.text:
            origins = (
                other for other in cell.getroottree().iter(self.formula_tag) if other.get("si") == formula.get("si")
            )
            if (origin := next((other for other in origins if other.text), None)) is not None:
                get_formula_text(origin, *get_cell_position(origin.getparent()), shared_formulas)
        return get_formula_text(formula, *get_cell_position(cell), shared_formulas)

    def unshare_formulas(self, sheet_name: str, shared_ids: Collection[str | None] | None = None) -> None:
        """Give each cell that uses one of `shared_ids`, or any shared formula if that is None, its own copy."""
        if shared_ids is not None and not any(shared_ids):
            return
        shared_formulas = SharedFormulas()
        for formula in self.list_formula_elements(sheet_name):
            if formula.get("t") == "shared" and (shared_ids is None or formula.get("si") in shared_ids):
                formula.text = get_formula_text(formula, *get_cell_position(formula.getparent()), shared_formulas)
                formula.attrib.clear()


def get_row_number(row: Element) -> int:
    return int(row.get("r"))


def get_cell_position(cell: Element) -> tuple[int, int]:
    """Return the row and column of `cell`."""
    return parse_cell_range(cell.get("r"))[:2]


def _fill_missing_addresses(rows: list[Element]) -> None:
    """Add the row and cell addresses, which are optional in the file."""
    row_number = 0
    for row in rows:
        row_number = int(row.get("r") or row_number + 1)
        row.set("r", str(row_number))
        column = 0
        for cell in row.iterfind("{*}c"):
            column = get_cell_position(cell)[1] if cell.get("r") else column + 1
            cell.set("r", format_cell_address(row_number, column))
