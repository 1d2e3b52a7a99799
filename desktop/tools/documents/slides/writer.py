"""Creates a .pptx file from markdown. Text goes into the placeholders of the template's layouts."""

import copy
import datetime
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.enum.text import MSO_ANCHOR, PP_ALIGN
from pptx.util import Pt

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.images.converter import prepare_for_embedding
from desktop.tools.documents.markdown.blocks import Chart, Picture, Spans, Table, is_right_to_left, join_spans
from desktop.tools.documents.ooxml.package import OfficePackage, append_element, strip_invalid_xml_characters
from desktop.tools.documents.slides.charts import add_chart
from desktop.tools.documents.slides.content import (
    SlideContent,
    TextLine,
    Visual,
    estimate_line_count,
    estimate_text_height,
    parse_slides,
)
from desktop.tools.documents.slides.template import open_template

_MAX_PICTURE_PIXELS = 2560
_MIN_FONT_POINTS = 16  # Text that does not fit at this size continues on another slide.
_TABLE_FONT_POINTS = 16
_POINT = Pt(1)
_BODY_TYPES = (PP_PLACEHOLDER.OBJECT, PP_PLACEHOLDER.BODY, PP_PLACEHOLDER.SUBTITLE)
_TITLE_TYPES = (PP_PLACEHOLDER.TITLE, PP_PLACEHOLDER.CENTER_TITLE)
_ALIGNMENTS = {"right": PP_ALIGN.RIGHT, "center": PP_ALIGN.CENTER}


class _Box(NamedTuple):
    """A rectangle in EMU."""

    left: int
    top: int
    width: int
    height: int


def create_presentation(
    markdown: str, name: str, pictures: Mapping[str, bytes], template: bytes = b""
) -> GeneratedFile:
    """`pictures` maps each source in `markdown` to that file's contents. An empty `template` selects the default."""
    slides = parse_slides(strip_invalid_xml_characters(markdown))
    writer = _SlideWriter(open_template(template, "The template"), pictures)
    for content in slides:
        writer.add_slides(content)
    properties = writer.presentation.core_properties
    properties.title = join_spans(slides[0].title)[:255]
    properties.author = properties.last_modified_by = properties.comments = ""
    properties.created = properties.modified = datetime.datetime.now(datetime.UTC)
    buffer = io.BytesIO()
    writer.presentation.save(buffer)
    added_count = len(writer.presentation.slides) - len(slides)
    notice = f"Content that did not fit continues on {format_count(added_count, 'more slide')}." if added_count else ""
    return GeneratedFile(OfficePackage(buffer.getvalue(), name).to_bytes(mark_generated=True), notice)


class _SlideWriter:
    def __init__(self, presentation: Any, pictures: Mapping[str, bytes]) -> None:
        self.presentation = presentation
        self.pictures = pictures
        layouts = [
            layout
            for layout in presentation.slide_layouts
            if _find_placeholders(layout, _TITLE_TYPES) and _find_placeholders(layout, _BODY_TYPES)
        ]
        if not layouts:
            raise ToolError("The template has no layout with a title and a text placeholder. Use another template.")
        self.layouts_by_type = {layout.element.get("type"): layout for layout in reversed(layouts)}
        self.content_layout = self.layouts_by_type.get("obj") or max(
            layouts, key=lambda layout: (body := _find_placeholders(layout, _BODY_TYPES)[0]).width * body.height
        )
        body = _find_placeholders(self.content_layout, _BODY_TYPES)[0]
        self.body_box = _Box(body.left, body.top, body.width, body.height)

    def add_slides(self, content: SlideContent) -> None:
        """Add the slide for `content`, and continuation slides for whatever does not fit."""
        is_first = len(self.presentation.slides) == 0
        is_short = len(content.lines) <= 3 and sum(len(join_spans(line.spans)) for line in content.lines) < 200
        is_cover = is_first and is_short and not any(line.is_list_item for line in content.lines)
        if not content.visuals and (is_cover or not content.lines):
            layout = self.layouts_by_type.get("title" if is_first else "secHead", self.content_layout)
            self._add_slide(layout, content)
            return
        text_box, visual_box = self._divide_body(content)
        line_pages = _paginate_items(
            content.lines,
            lambda line: estimate_text_height(line, text_box.width / _POINT, _MIN_FONT_POINTS),
            text_box.height / _POINT,
        )
        visuals = [page for visual in content.visuals for page in _paginate_visual(visual, visual_box)]
        for index, (lines, visual) in enumerate(zip_longest(line_pages, visuals)):
            page = replace(content, lines=lines or (), notes="" if index else content.notes)
            slide = self._add_slide(self.content_layout, page, text_box if visual else None)
            if visual:
                self._add_visual(slide, visual, visual_box if lines else self.body_box)

    def _divide_body(self, content: SlideContent) -> tuple[_Box, _Box]:
        """Return the boxes for text and for a visual. Short text goes above the visual, and longer text beside it."""
        box = self.body_box
        if not (content.lines and content.visuals):
            return box, box
        text_height = Pt(sum(estimate_text_height(line, box.width / _POINT, 22) for line in content.lines) + 12)
        if text_height < box.height * (0.4 if isinstance(content.visuals[0], Table) else 0.2):
            visual_box = box._replace(top=box.top + text_height, height=box.height - text_height)
            return box._replace(height=text_height), visual_box
        visual_box = box._replace(left=box.left + box.width * 40 // 100, width=box.width * 60 // 100)
        return box._replace(width=box.width * 38 // 100), visual_box

    def _add_slide(self, layout: Any, content: SlideContent, text_box: _Box | None = None) -> Any:
        slide = self.presentation.slides.add_slide(layout)
        title = _find_placeholders(slide, _TITLE_TYPES)[0]
        _write_spans(title.text_frame.paragraphs[0], content.title)
        _shrink_text(title, [TextLine(content.title)], "titleStyle", slide)
        body = _find_placeholders(slide, _BODY_TYPES)[0]
        if text_box:
            body.left, body.top, body.width, body.height = text_box
        for index, line in enumerate(content.lines):
            _write_line(body.text_frame.add_paragraph() if index else body.text_frame.paragraphs[0], line)
        _shrink_text(body, content.lines, "bodyStyle", slide)
        for shape in list(slide.placeholders):
            if not (shape.has_text_frame and shape.text_frame.text):
                shape.element.getparent().remove(shape.element)
        # A slide shows its number and footer only if it has its own copies of those placeholders.
        for shape in _find_placeholders(layout, (PP_PLACEHOLDER.SLIDE_NUMBER, PP_PLACEHOLDER.FOOTER)):
            if layout is self.content_layout and shape.text_frame.text:
                element = copy.deepcopy(shape.element)
                element.find(".//{*}cNvPr").set("id", str(1000 + len(slide.shapes)))
                slide.shapes.element.insert_element_before(element, "p:extLst")
        if content.notes:
            slide.notes_slide.notes_text_frame.text = content.notes
        return slide

    def _add_visual(self, slide: Any, visual: Visual, box: _Box) -> None:
        match visual:
            case Table():
                _add_table(slide, visual, box)
            case Chart():
                add_chart(slide, visual, box).element.find(".//{*}cNvPr").set("descr", visual.title)
            case Picture(source, description):
                [image] = prepare_for_embedding(self.pictures[source], source, _MAX_PICTURE_PIXELS)
                scale = min(box.width / image.width, box.height / image.height, _POINT * 1.5)
                width, height = int(image.width * scale), int(image.height * scale)
                left, top = box.left + (box.width - width) // 2, box.top + (box.height - height) // 2
                shape = slide.shapes.add_picture(io.BytesIO(image.data), left, top, width, height)
                shape.element.find(".//{*}cNvPr").set("descr", description)


def _find_placeholders(owner: Any, types: Sequence[PP_PLACEHOLDER]) -> list[Any]:
    """Return the placeholders of a slide or layout that have one of `types`, largest first."""
    shapes = [shape for shape in owner.placeholders if shape.placeholder_format.type in types]
    return sorted(shapes, key=lambda shape: -(shape.width or 0) * (shape.height or 0))


def _paginate_items[T](items: Sequence[T], get_height: Callable[[T], float], page_height: float) -> list[list[T]]:
    """Divide `items` into pages of about equal height, so that the last page is not nearly empty."""
    heights = list(map(get_height, items))
    target_height = sum(heights) / max(1, math.ceil(sum(heights) / page_height))
    pages: list[list[T]] = []
    used_height = math.inf
    for item, height in zip(items, heights, strict=True):
        if used_height >= target_height or used_height + height > page_height:
            pages.append([])
            used_height = 0
        pages[-1].append(item)
        used_height += height
    return pages


def _paginate_visual(visual: Visual, box: _Box) -> Sequence[Visual]:
    if not isinstance(visual, Table) or len(visual.rows) == 1:
        return [visual]
    header, *rows = visual.rows
    widths = _get_column_widths(visual, box)
    page_height = max(1, box.height - _estimate_row_height(header, widths))
    pages = _paginate_items(rows, lambda row: _estimate_row_height(row, widths), page_height)
    return [replace(visual, rows=[header, *page]) for page in pages]


def _get_column_widths(table: Table, box: _Box) -> list[int]:
    lengths = [min(40, max(len(join_spans(cell)) for cell in column)) + 5 for column in zip(*table.rows, strict=True)]
    return [box.width * length // sum(lengths) for length in lengths]


def _estimate_row_height(row: Sequence[Spans], widths: Sequence[int]) -> int:
    line_count = max(
        estimate_line_count(join_spans(cell), width / _POINT - 15, _TABLE_FONT_POINTS)
        for cell, width in zip(row, widths, strict=True)
    )
    return Pt(line_count * _TABLE_FONT_POINTS * 1.2 + 14)


def _add_table(slide: Any, table: Table, box: _Box) -> None:
    widths = _get_column_widths(table, box)
    native_table = slide.shapes.add_table(len(table.rows), len(widths), *box).table
    for column, width in zip(native_table.columns, widths, strict=True):
        column.width = width
    for native_row, row in zip(native_table.rows, table.rows, strict=True):
        native_row.height = _estimate_row_height(row, widths)
        for cell, spans, alignment in zip(native_row.cells, row, table.alignments, strict=True):
            cell.vertical_anchor = MSO_ANCHOR.MIDDLE
            paragraph = cell.text_frame.paragraphs[0]
            paragraph.alignment = _ALIGNMENTS.get(alignment)
            _write_spans(paragraph, spans)
            for styled_text in (paragraph, *paragraph.runs):
                styled_text.font.size = Pt(_TABLE_FONT_POINTS)


def _get_paragraph_properties(paragraph: Any) -> Any:
    return paragraph._p.get_or_add_pPr()  # WORKAROUND: python-pptx has no public API for bullets or text direction.


def _write_line(paragraph: Any, line: TextLine) -> None:
    paragraph.level = line.level
    properties = _get_paragraph_properties(paragraph)
    if not line.is_list_item:
        properties.attrib.update({"marL": str(Pt(27 * line.level)), "indent": "0"})
        append_element(properties, "buNone")
    elif line.list_start is not None:
        properties.attrib.update({"marL": str(Pt(36 + 27 * line.level)), "indent": str(Pt(-36))})
        append_element(properties, "buAutoNum", type="arabicPeriod", startAt=str(min(max(line.list_start, 1), 32767)))
    _write_spans(paragraph, line.spans)


def _write_spans(paragraph: Any, spans: Spans) -> None:
    if is_right_to_left(join_spans(spans)):
        _get_paragraph_properties(paragraph).attrib.update({"rtl": "1", "algn": "r"})
    for span in spans:
        for index, text in enumerate(span.text.split("\n")):
            if index:
                paragraph.add_line_break()
            run = paragraph.add_run()
            run.text = text
            run.font.bold = "strong" in span.marks or None
            run.font.italic = "em" in span.marks or None
            run.font.name = "Consolas" if "code_inline" in span.marks else None
            run.hyperlink.address = span.url or None
            if "s" in span.marks:
                run.font._element.set("strike", "sngStrike")  # WORKAROUND: python-pptx has no strikethrough property.


def _shrink_text(shape: Any, lines: Sequence[TextLine], style_name: str, slide: Any) -> None:
    """Reduce the font size of the placeholder `shape` if `lines` overflow it at the inherited size."""
    layout_shape = slide.slide_layout.placeholders.get(idx=shape.placeholder_format.idx)
    sizes = layout_shape.element.xpath(".//a:lvl1pPr/a:defRPr/@sz")
    sizes += slide.slide_layout.slide_master.element.xpath(f".//p:{style_name}/a:lvl1pPr/a:defRPr/@sz")
    inherited_points = font_points = int(sizes[0]) // 100 if sizes else 18
    while font_points > _MIN_FONT_POINTS // 2 and (
        sum(estimate_text_height(line, shape.width / _POINT, font_points) for line in lines) > shape.height / _POINT
    ):
        font_points -= 1
    for paragraph in shape.text_frame.paragraphs if font_points < inherited_points else ():
        for run in paragraph.runs:
            run.font.size = Pt(font_points - min(paragraph.level, 2))
