"""Finds and rewrites the references to cells that a workbook stores outside the cells themselves, and in formulas."""

import re
from collections.abc import Callable, Iterator

from desktop.tools.documents.ooxml.package import Element, get_local_name, remove_element
from desktop.tools.documents.spreadsheet.formulas import CellRange, format_cell_range, parse_cell_range
from desktop.tools.documents.spreadsheet.xlsx.grid import WorkbookGrid

CHART_PART_PATTERN = re.compile(r"xl/(?:drawings/)?charts/chart[^/]*\.xml")
_FORMULA_TAGS = [
    f"{{*}}{name}"
    for name in ("f", "formula", "formula1", "formula2", "calculatedColumnFormula", "totalsRowFormula", "definedName")
]
_RANGE_LIST_NAMES = {"mergeCells", "hyperlinks", "dataValidations", "ignoredErrors", "protectedRanges", "sparklines"}


def rewrite_formulas(
    grid: WorkbookGrid, rewrite: Callable[[str, str, Element], str], *, required_text: str = ""
) -> None:
    """Replace each formula that contains `required_text` with `rewrite(formula, sheet_name, element)`.

    This covers cells, rules, tables, defined names, charts and internal links. `sheet_name` is the sheet to which
    unqualified references refer, or "" if there is none.
    """
    parts = [("", grid.package.main_part)]
    parts += [("", part) for part in sorted(grid.package.part_names) if CHART_PART_PATTERN.fullmatch(part)]
    for sheet_name, part in grid.workbook.sheet_parts.items():
        parts += [(sheet_name, name) for name in (part, *grid.list_related_parts(sheet_name, "table"))]
        formulas = grid.list_formula_elements(sheet_name)
        grid.unshare_formulas(
            sheet_name, {entry.get("si") for entry in formulas if entry.text and required_text in entry.text}
        )
    for sheet_name, part in parts:
        root = grid.package.get_xml(part)
        for element in root.iter(*_FORMULA_TAGS):
            text = element.text
            if text and required_text in text and (new_text := rewrite(text, sheet_name, element)) != text:
                element.text = new_text
                grid.modified_parts.add(part)
        for link in root.iterfind("{*}hyperlinks/*[@location]"):
            is_external = any(key.endswith("}id") for key in link.attrib)
            if not is_external and (location := rewrite(link.get("location"), sheet_name, link)) != link.get(
                "location"
            ):
                link.set("location", location)
                grid.modified_parts.add(part)


def iter_range_elements(grid: WorkbookGrid, sheet_name: str) -> Iterator[Element]:
    """Yield the merges, links, rules, filters and tables of a sheet: each element that applies to a range of it."""
    roots = [
        child
        for child in grid.get_sheet_xml(sheet_name)
        if get_local_name(child) not in ("sheetData", "sheetViews", "dimension")
    ]
    for root in (*roots, *grid.list_tables(sheet_name)):
        yield from root.xpath("descendant-or-self::*[@ref or @sqref or *[local-name()='sqref']]")


def get_ranges(element: Element) -> list[CellRange]:
    text = element.get("ref") or element.get("sqref") or element.findtext("{*}sqref", "")
    return [parse_cell_range(area) for area in text.split()]


def set_ranges(element: Element, ranges: list[CellRange]) -> None:
    """Set the ranges to which `element` applies, or remove `element` if there are none."""
    text = " ".join(map(format_cell_range, ranges))
    if not ranges:
        parent = element.getparent()
        remove_element(element)
        if get_local_name(parent) in _RANGE_LIST_NAMES:
            if parent.get("count"):
                parent.set("count", str(len(parent)))
            if not len(parent):  # Excel reports an empty list as corruption.
                remove_element(parent)
    elif (child := element.find("{*}sqref")) is not None:
        child.text = text
    else:
        element.set("ref" if element.get("ref") else "sqref", text)


def iter_pivot_sources(grid: WorkbookGrid, sheet_name: str) -> Iterator[Element]:
    """Yield the sources of the pivot tables that read a sheet, and mark them to be refreshed on load."""
    table_names = {table.get("displayName") for table in grid.list_tables(sheet_name)}
    for part in grid.package.get_related_parts(grid.package.main_part, "pivotCacheDefinition").values():
        root = grid.package.get_xml(part)
        for source in root.iter("{*}worksheetSource"):
            if source.get("sheet") == sheet_name or source.get("name") in table_names:
                root.set("refreshOnLoad", "1")
                grid.modified_parts.add(part)
                yield source


def move_notes(grid: WorkbookGrid, sheet_name: str, move: Callable[[CellRange], CellRange | None]) -> None:
    """Move each note of a sheet to the cell that `move` returns for its cell, or remove it if that is None."""
    for relationship_type in ("comments", "threadedComment"):
        for part in grid.list_related_parts(sheet_name, relationship_type):
            for note in grid.package.get_xml(part).xpath("//*[@ref]"):
                target = move(parse_cell_range(note.get("ref")))
                set_ranges(note, [target] if target else [])
            grid.modified_parts.add(part)
    for part in grid.list_related_parts(sheet_name, "vmlDrawing"):
        for data in grid.package.get_xml(part).findall(".//{*}ClientData[@ObjectType='Note']"):
            row_element, column_element = data.find("{*}Row"), data.find("{*}Column")
            row, column = int(row_element.text) + 1, int(column_element.text) + 1
            if target := move(CellRange(row, column, row, column)):
                row_element.text, column_element.text = str(target.top - 1), str(target.left - 1)
                for anchor in data.iterfind("{*}Anchor"):
                    offsets = (target.left - column, 0, target.top - row, 0) * 2
                    numbers = map(int, anchor.text.split(","))
                    anchor.text = ", ".join(str(max(0, sum(pair))) for pair in zip(numbers, offsets, strict=True))
            else:
                remove_element(data.getparent())
            grid.modified_parts.add(part)
