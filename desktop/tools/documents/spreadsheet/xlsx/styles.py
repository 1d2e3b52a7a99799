"""Adds cell styles to a workbook. An existing style is never modified, because other cells may use it."""

import copy

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import Element, append_element, get_local_name
from desktop.tools.documents.spreadsheet.sheet_operations import CellFormat
from desktop.tools.documents.spreadsheet.xlsx.reader import Workbook

_LAST_BUILTIN_FORMAT_ID = 163
_FONT_PROPERTY_ORDER = ("b", "i", "strike", "condense", "extend", "outline", "shadow", "u", "vertAlign", "sz", "color")


class StyleTable:
    def __init__(self, workbook: Workbook) -> None:
        self.workbook = workbook
        self.derived_styles: dict[tuple[str, CellFormat], str] = {}
        self.derived_number_formats: dict[str, str] = {}

    def get_number_format(self, style_index: str) -> str:
        return self.derived_number_formats.get(style_index) or self.workbook.get_number_format(style_index)

    def derive_style(self, style_index: str, cell_format: CellFormat) -> str:
        """Return the index of a copy of the style at `style_index` with `cell_format` applied."""
        if (style_index, cell_format) not in self.derived_styles:
            if not self.workbook.styles_part:
                raise ToolError("This workbook has no styles, so it cannot show that value. Write a new copy instead.")
            number_format = cell_format.number_format or self.get_number_format(style_index)
            root = self.workbook.package.get_xml(self.workbook.styles_part)
            style = copy.deepcopy(root.find("{*}cellXfs")[int(style_index)])
            _apply_number_format(root, style, cell_format)
            _apply_font(root, style, cell_format)
            _apply_fill_and_border(root, style, cell_format)
            _apply_alignment(style, cell_format)
            new_index = self.derived_styles[style_index, cell_format] = _append_entry(root, "cellXfs", style)
            self.derived_number_formats[new_index] = number_format
            self.workbook.package.commit_part(self.workbook.styles_part)
        return self.derived_styles[style_index, cell_format]


def _append_entry(root: Element, list_name: str, entry: Element) -> str:
    entries = root.find(f"{{*}}{list_name}")
    entries.append(entry)
    entries.set("count", str(len(entries)))
    return str(len(entries) - 1)


def _format_argb(color: str) -> str:
    return f"FF{color.removeprefix('#').upper()}"


def _apply_number_format(root: Element, style: Element, cell_format: CellFormat) -> None:
    if cell_format.number_format:
        if root.find("{*}numFmts") is None:
            root.insert(0, append_element(root, "numFmts"))
        used_ids = [int(entry.get("numFmtId")) for entry in root.iter("{*}numFmt")]
        format_id = str(max([_LAST_BUILTIN_FORMAT_ID, *used_ids]) + 1)
        entry = append_element(root, "numFmt", numFmtId=format_id, formatCode=cell_format.number_format)
        _append_entry(root, "numFmts", entry)
        style.attrib.update({"numFmtId": format_id, "applyNumberFormat": "1"})


def _apply_font(root: Element, style: Element, cell_format: CellFormat) -> None:
    properties = {"b": cell_format.bold, "i": cell_format.italic, "color": cell_format.font_color}
    if not (properties := {name: value for name, value in properties.items() if value is not None}):
        return
    font = copy.deepcopy(root.find("{*}fonts")[int(style.get("fontId", 0))])
    font[:] = [child for child in font if get_local_name(child) not in properties]
    for name, value in properties.items():
        if value:
            append_element(font, name, **({"rgb": _format_argb(value)} if isinstance(value, str) else {}))
    ranks = {name: rank for rank, name in enumerate(_FONT_PROPERTY_ORDER)}
    font[:] = sorted(font, key=lambda child: ranks.get(get_local_name(child), len(ranks)))
    style.attrib.update({"fontId": _append_entry(root, "fonts", font), "applyFont": "1"})


def _apply_fill_and_border(root: Element, style: Element, cell_format: CellFormat) -> None:
    if cell_format.fill_color:
        fill = append_element(root, "fill")
        pattern = append_element(fill, "patternFill", patternType="solid")
        append_element(pattern, "fgColor", rgb=_format_argb(cell_format.fill_color))
        style.attrib.update({"fillId": _append_entry(root, "fills", fill), "applyFill": "1"})
    if cell_format.border is not None:
        border = append_element(root, "border")
        for side in ("left", "right", "top", "bottom") if cell_format.border else ():
            append_element(border, side, style="thin")
        style.attrib.update({"borderId": _append_entry(root, "borders", border), "applyBorder": "1"})


def _apply_alignment(style: Element, cell_format: CellFormat) -> None:
    if cell_format.align or cell_format.wrap is not None:
        if (alignment := style.find("{*}alignment")) is None:
            style.insert(0, alignment := append_element(style, "alignment"))
        if cell_format.align:
            alignment.set("horizontal", cell_format.align)
        if cell_format.wrap is not None:
            alignment.set("wrapText", str(int(cell_format.wrap)))
        style.set("applyAlignment", "1")
