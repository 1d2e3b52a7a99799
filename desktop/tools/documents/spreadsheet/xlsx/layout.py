"""Reads the content of an .xlsx sheet that is outside its cells: merges, hidden columns, tables and drawings."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from desktop.tools.documents.ooxml.drawings import EMBEDDED_OBJECT_TEXT, format_chart_title, iter_drawing_lines
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_local_name
from desktop.tools.documents.spreadsheet.formulas import parse_cell_range
from desktop.tools.documents.spreadsheet.rendering import build_merge_notes, format_hidden_columns

_PAGE_REGION_TAGS = tuple(f"{pages}{region}" for pages in ("odd", "even", "first") for region in ("Header", "Footer"))
LAYOUT_TAGS = ("col", "mergeCell", *_PAGE_REGION_TAGS)
_HEADER_CODE_PATTERN = re.compile(r'&(?:(&)|"[^"]*"|K[\w+-]{6}|\d+|[A-Z])')


class SheetLayout(NamedTuple):
    notes: list[str]
    merge_notes: dict[int, str]  # by row number


def read_sheet_layout(package: OfficePackage, part: str, elements: Iterable[Element]) -> SheetLayout:
    """Return the layout of the sheet `part`. `elements` are its elements whose tags are in `LAYOUT_TAGS`."""
    hidden_spans = []
    merged_ranges = []
    notes = []
    for element in elements:
        if (name := get_local_name(element)) == "mergeCell":
            merged_ranges.append(parse_cell_range(element.get("ref")))
        elif name == "col":
            if element.get("hidden") in ("1", "true") or float(element.get("width", 1)) == 0:
                hidden_spans.append((int(element.get("min")), int(element.get("max"))))
        elif words := _HEADER_CODE_PATTERN.sub(lambda code: code[1] or " ", element.text or "").split():
            notes.append(f"[{name[-6:]}] {' '.join(words)}")
    notes = [*format_hidden_columns(hidden_spans), *_iter_related_notes(package, part), *dict.fromkeys(notes)]
    return SheetLayout(notes, build_merge_notes(merged_ranges))


def _iter_related_notes(package: OfficePackage, part: str) -> Iterator[str]:
    def list_parts(source_part: str, relationship_type: str) -> list[str]:
        targets = package.get_related_parts(source_part, relationship_type).values()
        return [target for target in targets if target in package.part_names]

    for table in map(package.get_xml, list_parts(part, "table")):
        yield f"[Table {table.get('displayName')}: {table.get('ref')}]"
    for drawing_part in list_parts(part, "drawing"):
        for anchor in package.get_xml(drawing_part):
            if text := " ".join(" ".join(iter_drawing_lines(anchor)).split()):
                yield text if text.startswith("[Image") else f"[Text box: {text}]"
        yield from (format_chart_title(package.get_xml(chart)) for chart in list_parts(drawing_part, "chart"))
        for diagram in map(package.get_xml, list_parts(drawing_part, "diagramData")):
            yield f"[Diagram] {', '.join(iter_drawing_lines(diagram))}"
    if list_parts(part, "oleObject") or list_parts(part, "package"):
        yield EMBEDDED_OBJECT_TEXT
    if list_parts(part, "ctrlProp") or list_parts(part, "control"):
        yield "[Form controls, not read]"
