"""Adds native charts to a sheet, and keeps the values that charts cache equal to their cells."""

import io
import re
import zipfile

import xlsxwriter
from lxml import etree

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import (
    RELATIONSHIPS_NAMESPACE,
    Element,
    append_element,
    get_local_name,
    remove_element,
    strip_invalid_xml_characters,
)
from desktop.tools.documents.spreadsheet.formulas import CellRange, iter_references
from desktop.tools.documents.spreadsheet.sheet_operations import ChartType
from desktop.tools.documents.spreadsheet.values import format_plain_number
from desktop.tools.documents.spreadsheet.xlsx.grid import WorkbookGrid, get_cell_position
from desktop.tools.documents.spreadsheet.xlsx.references import CHART_PART_PATTERN

_CONTENT_TYPE_PREFIX = "application/vnd.openxmlformats-officedocument."
_RELATIONSHIP_ID = f"{{{RELATIONSHIPS_NAMESPACE}}}id"
_TAGS_AFTER_DRAWING = (
    "legacyDrawing",
    "legacyDrawingHF",
    "drawingHF",
    "picture",
    "oleObjects",
    "controls",
    "webPublishItems",
    "tableParts",
    "extLst",
    "AlternateContent",
)
_CHART_HEIGHT_ROWS = 19
_MAX_SERIES = 255  # Excel's limit.


def add_chart(grid: WorkbookGrid, sheet_name: str, areas: list[CellRange], chart_type: ChartType, title: str) -> None:
    """Add a chart beside the data. The first column of `areas` has the categories, and their first row the names."""
    columns = [column for area in areas for column in range(area.left, area.right + 1)]
    top, bottom = areas[0].top, min(areas[0].bottom, grid.get_used_range(sheet_name).bottom)
    if not 2 <= len(columns) <= _MAX_SERIES or bottom <= top:
        raise ToolError(
            "Give a range with a header row, a column of labels and columns of numbers, such as A1:C9 or A1:A9,D1:D9."
        )
    package = grid.package
    drawing_parts = grid.list_related_parts(sheet_name, "drawing")
    chart_count = len(package.get_xml(drawing_parts[0])) if drawing_parts else 0
    label_cells = grid.iter_cells(sheet_name, CellRange(top + 1, columns[0], bottom, columns[0]))
    has_text_labels = any(isinstance(grid.read_value(cell), str) for cell in label_cells)
    # XlsxWriter generates the chart in an empty workbook, from which its parts are copied.
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet(sheet_name)
        chart = workbook.add_chart({"type": chart_type})
        for column in columns[1:]:
            chart.add_series(
                {
                    "name": [sheet_name, top - 1, column - 1],
                    "categories": [sheet_name, top, columns[0] - 1, bottom - 1, columns[0] - 1],
                    "categories_data": ["label"] if has_text_labels else None,  # Determines the type of the cache.
                    "values": [sheet_name, top, column - 1, bottom - 1, column - 1],
                    "gap": 60,
                }
            )
        if title:
            chart.set_title({"name": "title", "name_font": {"size": 14, "bold": False}})
        chart.set_legend({"position": "bottom", "none": len(columns) == 2 and chart_type != "pie"})
        value_axis = {"major_gridlines": {"visible": True, "line": {"color": "#D9D9D9"}}, "line": {"none": True}}
        chart.set_x_axis(value_axis if chart_type == "bar" else {})
        chart.set_y_axis({"reverse": True} if chart_type == "bar" else value_axis)
        chart.set_size({"width": 600, "height": 340})
        sheet.insert_chart(1 + chart_count * _CHART_HEIGHT_ROWS, grid.get_used_range(sheet_name).right + 1, chart)
    with zipfile.ZipFile(buffer) as archive:
        chart_xml, drawing_xml = archive.read("xl/charts/chart1.xml"), archive.read("xl/drawings/drawing1.xml")
    chart_part = package.add_part("xl/charts/chart{}.xml", f"{_CONTENT_TYPE_PREFIX}drawingml.chart+xml", chart_xml)
    # The title is set here because XlsxWriter would treat a title such as Sheet1!A1 as a formula.
    for text in package.get_xml(chart_part).iterfind(".//{*}title//{*}t"):
        text.text = strip_invalid_xml_characters(title)
    grid.modified_parts.add(chart_part)
    if drawing_parts:
        drawing_part = drawing_parts[0]
        package.get_xml(drawing_part).append(etree.fromstring(drawing_xml)[0])
    else:
        drawing_part = package.add_part("xl/drawings/drawing{}.xml", f"{_CONTENT_TYPE_PREFIX}drawing+xml", drawing_xml)
        _link_drawing(grid, sheet_name, drawing_part)
    drawing = package.get_xml(drawing_part)
    shape_id = max(int(shape.get("id")) for shape in drawing.iter("{*}cNvPr")) + 1
    drawing[-1].find(".//{*}cNvPr").attrib.update({"id": str(shape_id), "name": f"Chart {shape_id}"})
    drawing[-1].find(".//{*}chart").set(_RELATIONSHIP_ID, package.add_relationship(drawing_part, "chart", chart_part))
    grid.modified_parts.add(drawing_part)


def _link_drawing(grid: WorkbookGrid, sheet_name: str, drawing_part: str) -> None:
    sheet = grid.get_sheet_xml(sheet_name)
    relationship_id = grid.package.add_relationship(grid.workbook.sheet_parts[sheet_name], "drawing", drawing_part)
    link = append_element(sheet, "drawing", **{_RELATIONSHIP_ID: relationship_id})
    successors = (
        child for child in sheet.find("{*}sheetData").itersiblings() if get_local_name(child) in _TAGS_AFTER_DRAWING
    )
    if (successor := next(successors, None)) is not None:
        successor.addprevious(link)
    grid.mark_modified(sheet_name)


def update_chart_caches(grid: WorkbookGrid) -> None:
    """Rewrite each cache that differs from its cells. A cache whose cells cannot be determined is removed."""
    sheet_names = {name.casefold(): name for name in grid.rows}
    for part in filter(CHART_PART_PATTERN.fullmatch, sorted(grid.package.part_names)):
        for source in list(grid.package.get_xml(part).iter("{*}numRef", "{*}strRef", "{*}multiLvlStrRef")):
            formula = source.findtext("{*}f", "")
            cache = next((child for child in source if get_local_name(child).endswith("Cache")), None)
            if cache is None or re.match(r"'?\[[1-9]", formula):  # The cache is the only copy of another file's cells.
                continue
            match list(iter_references(formula)):
                case [(name, area)] if name.casefold() in sheet_names and cache.find("{*}lvl") is None:
                    if _update_cache(grid, cache, sheet_names[name.casefold()], area):
                        grid.modified_parts.add(part)
                case _:
                    remove_element(cache)
                    grid.modified_parts.add(part)


def _update_cache(grid: WorkbookGrid, cache: Element, sheet_name: str, area: CellRange) -> bool:
    """Return True if `cache` had to change."""
    width = area.right - area.left + 1
    points = {}
    for cell in grid.iter_cells(sheet_name, area):
        row, column = get_cell_position(cell)
        value = grid.read_value(cell)
        if isinstance(value, float) or (value and get_local_name(cache) == "strCache"):
            text = format_plain_number(value) if isinstance(value, float) else strip_invalid_xml_characters(str(value))
            points[str((row - area.top) * width + column - area.left)] = text
    point_count = str(width * (area.bottom - area.top + 1))
    old_points = {point.get("idx"): point.findtext("{*}v") for point in cache.iterfind("{*}pt")}
    if points == old_points and cache.find(f"{{*}}ptCount[@val='{point_count}']") is not None:
        return False
    cache[:] = cache.findall("{*}formatCode")
    append_element(cache, "ptCount", val=point_count)
    for index, text in points.items():
        append_element(append_element(cache, "pt", idx=index), "v").text = text
    return True
