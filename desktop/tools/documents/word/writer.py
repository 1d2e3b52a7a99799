"""Creates a .docx file from markdown, using Word's built-in styles. No remote content is loaded."""

import datetime
import io
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, RGBColor
from docx.text.paragraph import Paragraph
from markdown_it.tree import SyntaxTreeNode as Node

from desktop.tools.documents.base.markdown_tables import fit_row_to_width, split_table_row
from desktop.tools.documents.markdown.blocks import create_parser, parse_chart
from desktop.tools.documents.ooxml.package import strip_invalid_xml_characters
lazy from desktop.tools.documents.images.converter import prepare_for_embedding
lazy from desktop.tools.documents.word.drawings import add_picture, add_word_chart

_ALIGNMENTS = {"text-align:right": WD_ALIGN_PARAGRAPH.RIGHT, "text-align:center": WD_ALIGN_PARAGRAPH.CENTER}
_FONT_FLAGS = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_CODE_FONT = "Consolas"
_MAX_PICTURE_PIXELS = 2400
_TEXT_WIDTH = Inches(6)  # The width between the margins of python-docx's default page.
_MAX_PICTURE_HEIGHT = Inches(7.5)


def create_word_document(markdown: str, pictures: Mapping[str, bytes]) -> bytes:
    """`pictures` maps image sources to their files. An image that is not in it becomes a text placeholder."""
    markdown = strip_invalid_xml_characters(markdown)
    writer = _WordWriter(markdown, pictures)
    for node in Node(create_parser().parse(markdown)).children:
        writer.write_block(node)
    buffer = io.BytesIO()
    writer.document.save(buffer)
    return buffer.getvalue()


def _create_element(tag: str, inner_xml: str = "", **attributes: object) -> Any:
    attributes_xml = " ".join(f'w:{name}="{value}"' for name, value in attributes.items())
    return parse_xml(f"<w:{tag} {nsdecls('w')} {attributes_xml}>{inner_xml}</w:{tag}>")


class _WordWriter:
    def __init__(self, markdown: str, pictures: Mapping[str, bytes]) -> None:
        self.pictures = pictures
        self.available_width: int = _TEXT_WIDTH
        self.source_lines = markdown.split("\n")
        self.document: Any = docx.Document()
        properties = self.document.core_properties
        properties.author = properties.comments = ""
        properties.created = properties.modified = datetime.datetime.now(datetime.UTC)
        self.numbering = self.document.part.numbering_part.element
        self.section_properties = self.document.element.body.sectPr
        self.get_style_id = cache(lambda name: self.document.styles[name].style_id)

    def write_block(self, node: Node, depth: int = 0, style: str = "") -> None:
        match node.type:
            case "heading":
                self._write_inline(self._add_paragraph(f"Heading {node.tag[1]}"), node)
            case "paragraph":
                self._write_inline(self._add_paragraph(style, depth), node)
            case "fence" if node.info.split()[:1] == ["chart"]:
                add_word_chart(self._add_paragraph("").add_run(), parse_chart(node.info, node.content), _TEXT_WIDTH)
            case "fence" | "code_block":
                self._add_paragraph("", depth).add_run(node.content.rstrip("\n")).font.name = _CODE_FONT
            case "hr":
                border = _create_element("pBdr", '<w:bottom w:val="single" w:sz="6" w:space="1" w:color="auto"/>')
                self._add_paragraph("").paragraph_format.element.get_or_add_pPr().append(border)
            case "blockquote":
                for child in node.children:
                    self.write_block(child, depth, "Quote")
            case "bullet_list" | "ordered_list":
                self._write_list(node, min(depth, 8))
            case "table":
                self._write_table(node)

    def _add_paragraph(self, style: str, depth: int = 0) -> Any:
        # `Document.add_paragraph` is avoided because it searches the whole document on each call.
        element = _create_element("p")
        self.section_properties.addprevious(element)
        paragraph = Paragraph(element, self.document)
        if style:
            element.style = self.get_style_id(style)
        if depth:
            paragraph.paragraph_format.left_indent = Inches(depth / 4)
        return paragraph

    def _write_list(self, node: Node, depth: int) -> None:
        is_ordered = node.type == "ordered_list"
        # Each list has a separate numbering definition, so that its count restarts.
        level = _create_element(
            "lvl",
            f'<w:start w:val="{node.attrs.get("start", 1)}"/>'
            f'<w:numFmt w:val="{"decimal" if is_ordered else "bullet"}"/>'
            f'<w:lvlText w:val="{f"%{depth + 1}." if is_ordered else "•"}"/>'
            f'<w:pPr><w:ind w:left="{360 * (depth + 1)}" w:hanging="360"/></w:pPr>',
            ilvl=depth,
        )
        numbering_id = 1000 + len(self.numbering)
        definition = _create_element("abstractNum", abstractNumId=numbering_id)
        self.numbering.insert(0, definition)
        definition.append(level)
        self.numbering.append(_create_element("num", f'<w:abstractNumId w:val="{numbering_id}"/>', numId=numbering_id))
        for item in node.children:
            paragraph = self._add_paragraph("List Number" if is_ordered else "List Bullet")
            numbering_properties = paragraph.paragraph_format.element.pPr.get_or_add_numPr()
            numbering_properties.get_or_add_ilvl().val = depth
            numbering_properties.get_or_add_numId().val = numbering_id
            for index, child in enumerate(item.children):
                if index == 0 and child.type == "paragraph":
                    self._write_inline(paragraph, child)
                else:
                    self.write_block(child, depth + 1)

    def _write_table(self, node: Node) -> None:
        rows = [row for section in node.children for row in section.children]
        column_count = len(rows[0].children)
        table = self.document.add_table(0, column_count, "Table Grid")
        self.available_width = _TEXT_WIDTH * 9 // (10 * column_count)  # A tenth is left for the cell margins.
        for row in rows:
            line_index = row.map[0] if row.map else 0
            # The markdown parser silently drops extra cells, so they are checked in the source line.
            fit_row_to_width(split_table_row(self.source_lines[line_index].lstrip("> ")), column_count, line_index + 1)
            table_row = table.add_row()
            if row is rows[0]:
                # WORKAROUND: python-docx has no public API for a repeating header row, or for a row's XML element.
                table_row._tr.get_or_add_trPr().append(_create_element("tblHeader"))
            for cell_node, cell in zip(row.children, table_row.cells, strict=True):
                paragraph = cell.paragraphs[0]
                paragraph.alignment = _ALIGNMENTS.get(str(cell_node.attrs.get("style")))
                self._write_inline(paragraph, cell_node, ("strong",) if cell_node.type == "th" else ())
        self.available_width = _TEXT_WIDTH
        self._add_paragraph("")  # Word merges adjacent tables unless a paragraph separates them.

    def _write_inline(self, paragraph: Any, node: Node, marks: tuple[str, ...] = (), link: Any = None) -> None:
        for child in node.children:
            target = str(child.attrs.get("href", ""))
            if target.lower().startswith(("http:", "https:", "mailto:")):
                hyperlink = _create_element("hyperlink")
                paragraph.paragraph_format.element.append(hyperlink)
                hyperlink.rId = self.document.part.relate_to(target, RELATIONSHIP_TYPE.HYPERLINK, is_external=True)
                self._write_inline(paragraph, child, marks=(*marks, "link"), link=hyperlink)
            elif child.type == "image" and (source := unquote(str(child.attrs["src"]))) in self.pictures:
                (image,) = prepare_for_embedding(self.pictures[source], source, _MAX_PICTURE_PIXELS)
                add_picture(paragraph.add_run(), image.data, child.content, (self.available_width, _MAX_PICTURE_HEIGHT))
            elif child.type == "image":
                paragraph.add_run(f"[Image: {child.content or child.attrs['src']}]")
            elif child.children:
                self._write_inline(paragraph, child, marks=marks if target else (*marks, child.type), link=link)
            elif text := "\n" if child.type.endswith("break") else child.content:
                run = paragraph.add_run(
                    strip_invalid_xml_characters(
                        text if child.type == "code_inline" else re.sub("<br ?/?>", "\n", text)
                    )
                )
                for mark in _FONT_FLAGS.keys() & marks:
                    setattr(run.font, _FONT_FLAGS[mark], True)
                if child.type == "code_inline":
                    run.font.name = _CODE_FONT
                if link is not None:
                    run.font.color.rgb = RGBColor(0x05, 0x63, 0xC1)
                    link.append(run.element)
