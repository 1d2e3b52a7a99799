"""Evaluates a workbook's formulas with the formula engine."""

import re
from functools import lru_cache

import formualizer

from desktop.tools.documents.ooxml.package import OfficePackage
from desktop.tools.documents.spreadsheet.formulas import MAX_COLUMNS, parse_cell_range, qualify_table_references
from desktop.tools.documents.spreadsheet.xlsx.grid import WorkbookGrid
from desktop.tools.documents.spreadsheet.xlsx.reader import Workbook

MAX_FORMULAS = 1_000_000


@lru_cache(maxsize=2)  # The preview evaluates the original file again.
def evaluate_workbook(data: bytes) -> bytes | None:
    """Return a copy of the workbook `data` with the engine's results, or None if the engine cannot compute them."""
    try:
        outcome = formualizer.recalculate_xlsx_bytes(
            _qualify_total_formulas(data), limits={"maxFormulaCells": MAX_FORMULAS, "maxColumns": MAX_COLUMNS}
        )
    except OSError, formualizer.ExcelEvaluationError:  # An unsupported feature, a circular reference or a limit.
        return None
    return None if outcome["summary"]["unknown_functions"] or outcome["coverage"] != "complete" else outcome["bytes"]


def _qualify_total_formulas(data: bytes) -> bytes:
    """Add the table's name to references such as SUBTOTAL(109,[Amount]), which the engine otherwise rejects."""
    package = OfficePackage(data, "The workbook")
    table_parts = [part for part in package.part_names if re.fullmatch(r"xl/tables/[^/]+\.xml", part)]
    if not any(package.get_xml(part).get("totalsRowCount") == "1" for part in table_parts):
        return data
    grid = WorkbookGrid(package)
    for sheet_name in grid.rows:
        for table in grid.list_tables(sheet_name):
            bounds = parse_cell_range(table.get("ref"))
            for cell in grid.iter_cells(sheet_name, bounds._replace(top=bounds.bottom)):
                for formula in cell.iterfind("{*}f"):
                    formula.text = qualify_table_references(formula.text or "", table.get("displayName"))
            grid.mark_modified(sheet_name)
    grid.commit_changes()
    return package.to_bytes(mark_generated=False, compress=False)


def evaluate_changed_rows(data: bytes) -> WorkbookGrid | None:
    """Like `evaluate_workbook`, but return a grid that may omit the rows whose stored results were already right."""
    if (evaluated_data := evaluate_workbook(data)) is None:
        return None
    old_package, package = OfficePackage(data, "The workbook"), OfficePackage(evaluated_data, "The workbook")
    for part in Workbook(package).sheet_parts.values():
        package.modified_parts[part] = drop_common_rows(old_package.archive.read(part), package.archive.read(part))[1]
    return WorkbookGrid(OfficePackage(package.to_bytes(mark_generated=False, compress=False), package.name))


def drop_common_rows(old_xml: bytes, new_xml: bytes) -> tuple[bytes, bytes]:
    """Return two versions of a sheet without the rows that are identical in both. This is much faster than parsing."""
    old_rows, new_rows = (xml.replace(b"<v></v>", b"<v/>").split(b"</row>") for xml in (old_xml, new_xml))
    # The first and last pieces include the XML around the rows. A row with a ref defines a shared or array formula.
    common_rows = {
        row
        for row in set(old_rows[1:-1]).intersection(new_rows[1:-1])
        if row.startswith(b'<row r="') and b' ref="' not in row
    }
    old_xml, new_xml = (b"</row>".join(row for row in rows if row not in common_rows) for rows in (old_rows, new_rows))
    return old_xml, new_xml
