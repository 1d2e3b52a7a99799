"""Opens the presentation that new slides are added to: the user's template, or the default 16:9 design."""

import io
from functools import cache
from typing import Any

import pptx
from lxml import etree
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.util import Inches

from desktop.tools.documents.markdown.blocks import SERIES_COLORS
from desktop.tools.documents.office import open_package
from desktop.tools.documents.ooxml.package import OfficePackage, append_element

_THEME_COLORS = {"dk2": SERIES_COLORS[0], "lt2": "F1F4F7", "hlink": SERIES_COLORS[0]} | {
    f"accent{number}": color for number, color in enumerate(SERIES_COLORS, 1)
}
_BODY_FONT_SIZES = (2200, 1900, 1700, 1600, 1600, 1600, 1600, 1600, 1600)  # by level, in hundredths of a point


def open_template(data: bytes, name: str) -> Any:
    """Return a presentation with the masters and layouts of `data`, a .pptx or .potx file, and no slides."""
    package = open_package(data or _build_default_template(), name)
    content_types = package.archive.read("[Content_Types].xml")
    package.modified_parts["[Content_Types].xml"] = content_types.replace(b"template.main", b"presentation.main")
    presentation: Any = pptx.Presentation(io.BytesIO(package.to_bytes(mark_generated=False)))
    for slide_id in presentation.element.findall("{*}sldIdLst/{*}sldId"):
        slide_id.getparent().remove(slide_id)
        presentation.part.rels.pop(slide_id.rId)
    # Sections and custom shows refer to the removed slides, which PowerPoint would report as corruption.
    for element in list(presentation.element.iter("{*}custShowLst", "{*}sectionLst")):
        removed = element.getparent() if element.tag.endswith("sectionLst") else element
        removed.getparent().remove(removed)
    return presentation


@cache
def _build_default_template() -> bytes:
    """Restyle the 4:3 template of python-pptx. All styling is in the master, the layouts and the theme."""
    presentation: Any = pptx.Presentation()
    presentation.slide_width = Inches(40 / 3)
    presentation.element.find("{*}sldSz").attrib.pop("type", None)
    master = presentation.slide_master
    for owner in (master, *presentation.slide_layouts):
        for element in owner.element.iterfind(".//{*}sp/{*}spPr/{*}xfrm/*"):
            attribute = "x" if "x" in element.attrib else "cx"
            element.set(attribute, str(int(element.get(attribute)) * 4 // 3))
    title_style = master.element.find(".//{*}titleStyle/{*}lvl1pPr")
    title_style.set("algn", "l")
    title_style.find("{*}defRPr").attrib.update({"sz": "3200", "b": "1"})
    title_style.find(".//{*}schemeClr").set("val", "tx2")
    for level, size in zip(master.element.find(".//{*}bodyStyle"), _BODY_FONT_SIZES, strict=True):
        level.find("{*}defRPr").set("sz", str(size))
        level.find("{*}spcBef/*").set("val", "50000")
    for index in (0, 2):  # Title Slide and Section Header
        _style_cover_layout(presentation.slide_layouts[index])
    buffer = io.BytesIO()
    presentation.save(buffer)
    package = OfficePackage(buffer.getvalue(), "template")
    theme_part = "ppt/theme/theme1.xml"
    theme = package.get_xml(theme_part)
    for name, color in _THEME_COLORS.items():
        theme.find(f".//{{*}}clrScheme/{{*}}{name}/*").set("val", color)
    for font in theme.iterfind(".//{*}fontScheme/*/{*}latin"):
        font.set("typeface", "Arial")  # It is installed or substituted with equal metrics on every system.
    package.commit_part(theme_part)
    return package.to_bytes(mark_generated=False)


def _style_cover_layout(layout: Any) -> None:
    layout.background.fill.solid()
    layout.background.fill.fore_color.theme_color = MSO_THEME_COLOR.TEXT_2
    for shape in layout.placeholders:
        if shape.placeholder_format.type in (PP_PLACEHOLDER.DATE, PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.SLIDE_NUMBER):
            continue
        is_title = shape.placeholder_format.idx == 0
        shape.left, shape.width, shape.height = Inches(1), Inches(11.3), Inches(2.4)
        shape.top = Inches(1.5 if is_title else 4)
        shape.element.find(".//{*}bodyPr").set("anchor", "b" if is_title else "t")
        list_style = shape.element.find(".//{*}lstStyle")
        etree.strip_elements(list_style, "{*}*")
        level = append_element(list_style, "lvl1pPr", marL="0", indent="0", algn="l")
        append_element(level, "buNone")
        run_style = append_element(level, "defRPr", sz="4400" if is_title else "2200")
        append_element(append_element(run_style, "solidFill"), "schemeClr", val="bg1")
