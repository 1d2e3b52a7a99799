"""Adds pictures and native charts to a Word document that is being created."""

import io
from typing import Any

from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx import Presentation

from desktop.tools.documents.markdown.blocks import Chart
from desktop.tools.documents.slides.charts import add_chart

_CHART_ASPECT_RATIO = 0.56
_FONT_SCALE = 0.7  # A slide's text is larger than a page's.
_BLANK_LAYOUT_INDEX = 6


def add_picture(run: Any, data: bytes, description: str, max_size: tuple[int, int]) -> None:
    """Add the PNG or JPEG image `data` to `run`, scaled down to fit `max_size`, a width and height in EMU."""
    shape = run.add_picture(io.BytesIO(data))
    scale = min(1, max_size[0] / shape.width, max_size[1] / shape.height)
    shape.width, shape.height = int(shape.width * scale), int(shape.height * scale)
    run.element.findall(".//{*}docPr")[-1].set("descr", description)


def add_word_chart(run: Any, chart: Chart, width: int) -> None:
    """Add `chart` to `run`, with its data in an embedded workbook. `width` is in EMU."""
    # python-docx has no charts. Word and PowerPoint share the chart format, so the parts are taken from a slide.
    presentation: Any = Presentation()
    height = int(width * _CHART_ASPECT_RATIO)
    slide = presentation.slides.add_slide(presentation.slide_layouts[_BLANK_LAYOUT_INDEX])
    source = add_chart(slide, chart, (0, 0, width, height)).chart
    for font in source.element.xpath("//*[@sz]"):
        font.set("sz", str(int(round(int(font.get("sz")) * _FONT_SCALE, -2))))
    package = run.part.package
    chart_part = Part(
        package.next_partname("/word/charts/chart%d.xml"), CONTENT_TYPE.DML_CHART, source.part.blob, package
    )
    relationship_id = run.part.relate_to(chart_part, RELATIONSHIP_TYPE.CHART)
    workbook_name = package.next_partname("/word/embeddings/Workbook%d.xlsx")
    workbook_part = Part(workbook_name, CONTENT_TYPE.SML_SHEET, source.part.chart_workbook.xlsx_part.blob, package)
    chart_part.load_rel(RELATIONSHIP_TYPE.PACKAGE, workbook_part, source.element.xlsx_part_rId)
    run.element.append(
        parse_xml(
            f'<w:drawing {nsdecls("w", "wp", "a", "c", "r")}><wp:inline><wp:extent cx="{width}" cy="{height}"/>'
            f'<wp:docPr id="{run.part.next_id}" name="Chart"/><a:graphic>'
            '<a:graphicData uri="http://schemas.openxmlformats.org/drawingml/2006/chart">'
            f'<c:chart r:id="{relationship_id}"/></a:graphicData></a:graphic></wp:inline></w:drawing>'
        )
    )
