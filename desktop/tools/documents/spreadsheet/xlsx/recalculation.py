"""Updates the stored results of formulas after an edit.

The formula engine does not implement all of Excel. Its results are stored only if it reproduces the results that the
workbook had before the edit. Otherwise the stale results are removed, and the spreadsheet program computes them.
"""

import math
import re
from collections.abc import Iterator

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.ooxml.package import (
    CONTENT_TYPES_PART,
    Element,
    OfficePackage,
    append_element,
    get_relationships_part,
    qualify_tag,
)
from desktop.tools.documents.spreadsheet.formulas import CellRange
from desktop.tools.documents.spreadsheet.values import create_number_formatter
from desktop.tools.documents.spreadsheet.xlsx.dependencies import find_dependent_formulas, get_result_range
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.engine import evaluate_changed_rows
from desktop.tools.documents.spreadsheet.xlsx.grid import StoredValue, WorkbookGrid, get_cell_position
from desktop.tools.documents.spreadsheet.xlsx.reader import Workbook

_MAX_REPORTED_RESULTS = 12
_VOLATILE_PATTERN = re.compile(r"\b(?:TODAY|NOW|RAND|RANDBETWEEN|RANDARRAY)\(", re.IGNORECASE)
_AGGREGATE_PATTERN = re.compile(r"\b(?:SUM|SUBTOTAL|AVERAGE|COUNT)", re.IGNORECASE)
_TAGS_BEFORE_CALC_PROPERTIES = ("sheets", "functionGroups", "externalReferences", "definedNames")

# Maps (sheet name, cell address) to the cell's type and value.
_Results = dict[tuple[str, str], tuple[str, StoredValue]]


class Recalculation:
    """Create this before editing `editor`, whose file is `data` (None if new), and then call `update_results`."""

    def __init__(self, editor: WorkbookEditor, data: bytes | None) -> None:
        self.editor = editor
        self.old_data = data
        cells = list(_iter_result_cells(editor)) if data else []
        self.old_addresses = {cell: (sheet_name, cell.get("r")) for sheet_name, cell in cells}
        self.old_values = {cell: editor.read_value(cell) for _, cell in cells}
        # Libraries that cannot evaluate formulas store nothing, or 0, as every result.
        self.has_stored_results = any(self.old_values.values())

    def update_results(self) -> list[str]:
        """Store or remove the results, and return lines that describe the outcome."""
        editor = self.editor
        _remove_calculation_chain(editor.workbook)
        if not (cells := list(_iter_result_cells(editor))):
            return []
        _enable_recalculation_on_load(editor.workbook)
        if (results := _evaluate_edited_workbook(editor)) is None:
            return self._clear_stale_results()
        updates = [
            (sheet_name, cell, result)
            for sheet_name, cell in cells
            if (result := results.get((sheet_name, cell.get("r"))))
        ]
        updates = [update for update in updates if not _is_same_value(update[2][1], editor.read_value(update[1]))]
        # If no earlier result changes, the engine has just reproduced all of them.
        if any(cell in self.old_values for _, cell, _ in updates) and not self._check_old_results():
            return self._clear_stale_results()
        for sheet_name, cell, (cell_type, value) in updates:
            _clear_result(cell)
            if cell_type != "n":
                cell.set("t", cell_type)
            append_element(cell, "v").text = (
                value if isinstance(value, str) else repr(float(value or 0)).removesuffix(".0")
            )
            editor.mark_modified(sheet_name)
        described_cells = {cell: sheet_name for sheet_name, cell, _ in updates}
        if not self.has_stored_results:  # A stored 0 may have been the placeholder of a result that was not 0.
            described_cells = {cell: sheet_name for sheet_name, cell in cells}
        return self._describe_results(
            [
                (name, cell)
                for cell, name in described_cells.items()
                if not _is_same_value(editor.read_value(cell), self.old_values.get(cell))
            ]
        )

    def _check_old_results(self) -> bool:
        """Return whether the engine reproduces the results from before the edit, and compute the missing ones."""
        assert self.old_data
        if (grid := evaluate_changed_rows(self.old_data)) is None:
            return not self.has_stored_results
        results = _read_results(grid)
        mismatched_addresses = set()
        for cell, address in self.old_addresses.items():
            if address in results:
                if not self.has_stored_results or self.old_values[cell] is None:
                    self.old_values[cell] = results[address][1]
                elif not _is_same_value(results[address][1], self.old_values[cell]):
                    mismatched_addresses.add(address)
        return not mismatched_addresses or mismatched_addresses <= _find_volatile_cells(self.old_data)

    def _clear_stale_results(self) -> list[str]:
        editor = self.editor
        changed_ranges = [
            (sheet_name, cell_range)
            for sheet_name, part in editor.workbook.sheet_parts.items()
            for cell_range in editor.changed_ranges[part]
        ]
        if not self.has_stored_results:
            changed_ranges = [(sheet_name, editor.get_used_range(sheet_name)) for sheet_name in editor.rows]
        stale_formulas = find_dependent_formulas(editor, changed_ranges)
        for sheet_name, formula in stale_formulas:
            for cell in editor.iter_cells(sheet_name, get_result_range(formula)):
                _clear_result(cell)
            editor.mark_modified(sheet_name)
        if not stale_formulas:
            return []
        addresses = [f"{name}!{formula.getparent().get('r')}" for name, formula in stale_formulas[:5]]
        return [
            f"Sayso cannot calculate this workbook reliably, so results are missing for "
            f"{format_count(len(stale_formulas), 'formula')}, including {', '.join(addresses)}. "
            "They will appear when the file is opened in a spreadsheet program."
        ]

    def _describe_results(self, cells: list[tuple[str, Element]]) -> list[str]:
        """Describe the changed results, with errors first and totals next."""
        cells.sort(
            key=lambda entry: (entry[1].get("t") != "e", not _AGGREGATE_PATTERN.search(entry[1].findtext("{*}f", "")))
        )
        lines = []
        for sheet_name, cell in cells[:_MAX_REPORTED_RESULTS]:
            row, column = get_cell_position(cell)
            cells_to_left = self.editor.iter_cells(sheet_name, CellRange(row, 1, row, column - 1))
            labels = [
                text for other in cells_to_left if isinstance(text := self.editor.read_value(other), str) and text
            ]
            label = f" ({' '.join(labels[-1].split())[:40]})" if labels else ""
            values = (self.old_values.get(cell), self.editor.read_value(cell))
            texts = [self._format_value(cell, value) for value in values if value is not None]
            lines.append(f"{sheet_name}!{cell.get('r')}{label}: {' → '.join(texts)}")
        if (omitted_count := len(cells) - len(lines)) > 0:
            lines.append(f"{format_count(omitted_count, 'other result')} changed.")
        return lines

    def _format_value(self, cell: Element, value: StoredValue) -> str:
        if isinstance(value, float):
            format_code = self.editor.styles.get_number_format(cell.get("s", "0"))
            return create_number_formatter(format_code, self.editor.workbook.epoch)(value)
        return str(value).upper() if isinstance(value, bool) else " ".join(str(value).split())[:80] or '""'


def compute_current_values(
    editor: WorkbookEditor, sheet_name: str, cell_range: CellRange
) -> dict[Element, StoredValue]:
    """Return the value of each cell in `cell_range`, evaluating formulas whose stored results may be out of date."""
    values = {cell: editor.read_value(cell) for cell in editor.iter_cells(sheet_name, cell_range)}
    formula_cells = [cell for cell in values if cell.find(editor.formula_tag) is not None]
    if formula_cells and (editor.changed_ranges or not all(values[cell] for cell in formula_cells)):
        if (results := _evaluate_edited_workbook(editor)) is None:
            raise ToolError(
                "Sayso cannot calculate that column. Open and save the file in a spreadsheet program first."
            )
        values |= {cell: result[1] for cell in formula_cells if (result := results.get((sheet_name, cell.get("r"))))}
    return values


def _evaluate_edited_workbook(editor: WorkbookEditor) -> _Results | None:
    """Return the results that may differ from the stored ones, or None if they cannot be stored."""
    editor.commit_changes()
    grid = evaluate_changed_rows(editor.package.to_bytes(mark_generated=False, compress=False))
    # The array ranges differ if a formula now spills into other cells.
    return _read_results(grid) if grid and _list_array_ranges(grid) == _list_array_ranges(editor) else None


def _list_array_ranges(grid: WorkbookGrid) -> set[tuple[str, CellRange]]:
    formulas = ((sheet_name, formula) for sheet_name in grid.rows for formula in grid.list_formula_elements(sheet_name))
    ranges = (
        (sheet_name, get_result_range(formula)) for sheet_name, formula in formulas if formula.get("t") == "array"
    )
    return {(sheet_name, area) for sheet_name, area in ranges if area[:2] != area[2:]}


def _read_results(grid: WorkbookGrid) -> _Results:
    return {
        (sheet_name, cell.get("r")): (cell.get("t", "n"), grid.read_value(cell))
        for sheet_name, cell in _iter_result_cells(grid)
    }


def _iter_result_cells(grid: WorkbookGrid) -> Iterator[tuple[str, Element]]:
    for sheet_name in grid.rows:
        for formula in grid.list_formula_elements(sheet_name):
            if formula.get("t") == "array":
                yield from ((sheet_name, cell) for cell in grid.iter_cells(sheet_name, get_result_range(formula)))
            else:
                yield sheet_name, formula.getparent()


def _find_volatile_cells(data: bytes) -> set[tuple[str, str]]:
    """Return the cells whose results depend on the clock or on random numbers, which no engine can reproduce."""
    grid = WorkbookGrid(OfficePackage(data, "The workbook"))
    ranges = [
        (sheet_name, get_result_range(formula))
        for sheet_name in grid.rows
        for formula, _, _, text in grid.iter_formulas(sheet_name)
        if _VOLATILE_PATTERN.search(text)
    ]
    dependents = find_dependent_formulas(grid, ranges) if ranges else []
    return {(sheet_name, formula.getparent().get("r")) for sheet_name, formula in dependents}


def _is_same_value(first: StoredValue, second: StoredValue) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-12, abs_tol=1e-9)
    return type(first) is type(second) and first == second


def _clear_result(cell: Element) -> None:
    cell.attrib.pop("t", None)
    cell[:] = cell.findall("{*}f")


def _enable_recalculation_on_load(workbook: Workbook) -> None:
    if (calc_properties := workbook.root.find("{*}calcPr")) is None:
        calc_properties = workbook.root.makeelement(qualify_tag(workbook.root, "calcPr"))
        predecessors = list(workbook.root.iterchildren(*(f"{{*}}{tag}" for tag in _TAGS_BEFORE_CALC_PROPERTIES)))
        predecessors[-1].addnext(calc_properties)
    calc_properties.set("fullCalcOnLoad", "1")
    workbook.package.commit_part(workbook.package.main_part)


def _remove_calculation_chain(workbook: Workbook) -> None:
    """Remove calcChain. Excel rebuilds it, but reports corruption if it lists a cell that has no formula."""
    package = workbook.package
    for relationship_id, part in package.get_related_parts(package.main_part, "calcChain").items():
        package.modified_parts[part] = None
        for listing_part, key, value in (
            (get_relationships_part(package.main_part), "Id", relationship_id),
            (CONTENT_TYPES_PART, "PartName", f"/{part}"),
        ):
            package.get_xml(listing_part)[:] = [
                entry for entry in package.get_xml(listing_part) if entry.get(key) != value
            ]
            package.commit_part(listing_part)
