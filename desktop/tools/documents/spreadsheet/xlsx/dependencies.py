"""Finds the formulas that depend on given cells, without evaluating them."""

import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable

from desktop.tools.documents.ooxml.package import Element
from desktop.tools.documents.spreadsheet.formulas import CellRange, iter_references, parse_cell_range, quote_sheet_name
from desktop.tools.documents.spreadsheet.xlsx.grid import WorkbookGrid

_UNTRACEABLE_PATTERN = re.compile(r"\b(INDIRECT|OFFSET)\(|\):|:\w+\(|(?<![\w\[,])\[(?!\d+\])", re.IGNORECASE)
# Limit on passes over all formulas. If dependencies are still propagating then, every formula counts as dependent.
_MAX_PASSES = 12


def find_dependent_formulas(grid: WorkbookGrid, ranges: Iterable[tuple[str, CellRange]]) -> list[tuple[str, Element]]:
    """Return (sheet name, formula element) for each formula that is in `ranges` or may depend on them."""
    changed_cells = _ChangedCells(grid)
    for sheet_name, cell_range in ranges:
        changed_cells.add_range(sheet_name, cell_range)
    pending = [
        (sheet_name, formula, get_result_range(formula), changed_cells.get_formula_inputs(text, sheet_name))
        for sheet_name in grid.rows
        for formula, _, _, text in grid.iter_formulas(sheet_name)
    ]
    dependents = []
    for pass_index in range(_MAX_PASSES + 1):
        unaffected: list[tuple[str, Element, CellRange, list[tuple[str, CellRange]] | None]] = []
        for sheet_name, formula, result_range, inputs in pending:
            if (
                pass_index < _MAX_PASSES
                and inputs is not None
                and not changed_cells.overlaps_range(sheet_name.casefold(), result_range)
                and not any(changed_cells.overlaps_range(*cell_range) for cell_range in inputs)
            ):
                unaffected.append((sheet_name, formula, result_range, inputs))
            else:
                changed_cells.add_range(sheet_name, result_range)
                dependents.append((sheet_name, formula))
        if len(unaffected) == len(pending):
            break
        pending = unaffected
    return dependents


def get_result_range(formula: Element) -> CellRange:
    """Return the cells that hold the results of `formula`. Only an array formula has more than one."""
    return parse_cell_range(formula.get("ref") if formula.get("t") == "array" else formula.getparent().get("r"))


class _ChangedCells:
    """An index of changed cells that supports range queries."""

    def __init__(self, grid: WorkbookGrid) -> None:
        self.rows_by_sheet_and_column: dict[str, dict[int, list[int]]] = {
            name.casefold(): defaultdict(list) for name in grid.rows
        }
        self.ranges_by_sheet: dict[str, list[CellRange]] = defaultdict(list)
        self.defined_names: dict[str, str] = defaultdict(str)
        for name in grid.workbook.root.iterfind("{*}definedNames/*"):
            self.defined_names[name.get("name").casefold()] += f" {name.text}"
        for sheet_name in grid.rows:  # A reference to any column of a table counts as one to the whole table.
            for table in grid.list_tables(sheet_name):
                self.defined_names[table.get("displayName").casefold()] = (
                    f"{quote_sheet_name(sheet_name)}!{table.get('ref')}"
                )

    def add_range(self, sheet_name: str, cell_range: CellRange) -> None:
        if cell_range[:2] == cell_range[2:]:
            insort(self.rows_by_sheet_and_column[sheet_name.casefold()][cell_range.left], cell_range.top)
        else:
            self.ranges_by_sheet[sheet_name.casefold()].append(cell_range)

    def get_formula_inputs(self, formula: str, sheet: str) -> list[tuple[str, CellRange]] | None:
        """Return the (sheet name, range) pairs that `formula` reads, or None if only evaluation can determine them."""
        texts = [formula]
        expanded_names: set[str] = set()
        # `texts` grows during the loop, so defined names are expanded transitively.
        for text in texts if self.defined_names else ():
            for word in set(re.findall(r"[\w.\\]+", text.casefold())) & self.defined_names.keys() - expanded_names:
                expanded_names.add(word)
                texts.append(self.defined_names[word])
        expanded_formula = " ".join(texts)
        references = [
            ((name or sheet).casefold(), cell_range) for name, cell_range in iter_references(expanded_formula)
        ]
        is_traceable = (
            formula
            and not _UNTRACEABLE_PATTERN.search(expanded_formula)
            and all(name in self.rows_by_sheet_and_column for name, _ in references)
        )
        return references if is_traceable else None

    def overlaps_range(self, sheet: str, cell_range: CellRange) -> bool:
        for column, rows in self.rows_by_sheet_and_column[sheet].items():
            index = bisect_left(rows, cell_range.top)
            if index < len(rows) and cell_range.contains_cell(rows[index], column):
                return True
        return any(map(cell_range.overlaps_range, self.ranges_by_sheet[sheet]))
