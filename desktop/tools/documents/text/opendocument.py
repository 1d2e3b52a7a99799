"""Extracts the text of OpenDocument text documents (.odt) and presentations (.odp)."""

import re
from collections.abc import Iterator

from desktop.tools.documents.base.markup import (
    format_image_marker,
    format_strikethrough,
    format_superscript,
    format_table_row,
)
from desktop.tools.documents.ooxml.drawings import EMBEDDED_OBJECT_TEXT
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, get_local_name

_SPECIAL_CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
_SUPERSCRIPT_PATTERN = re.compile(r"super|[1-9]")  # The position is "super" or a positive percentage.

TextStyles = dict[str, Element]  # Maps a style name to its text-properties element.


def extract_opendocument_text(package: OfficePackage) -> str:
    content = package.get_xml("content.xml")
    styles = {
        get_attribute(properties.getparent(), "name"): properties
        for properties in content.iterfind("*/{*}style/{*}text-properties")
    }
    lines = list(_iter_lines(content.find("{*}body"), styles))
    lines += _iter_deletions(content)
    if "styles.xml" in package.part_names:
        for page_region in package.get_xml("styles.xml").iterfind("{*}master-styles/{*}master-page/*"):
            if (name := get_local_name(page_region).partition("-")[0]) in ("header", "footer"):
                text = "\n".join(_iter_lines(page_region, {})).strip()
                labelled_text = f"[{name.title()}] {text}"
                if text and labelled_text not in lines:
                    lines.append(labelled_text)
    return "\n".join(lines)


def _iter_deletions(content: Element) -> Iterator[str]:
    """Yield the tracked deletions, which are stored apart from the text, and a notice if there are insertions."""
    for deletion in content.iterfind("{*}body/*/{*}tracked-changes/*/{*}deletion"):
        text = " ".join("".join(paragraph.itertext()) for paragraph in deletion.iter("{*}p", "{*}h"))
        yield f"[Deleted by {deletion.findtext('.//{*}creator', 'an unknown author')}: {text}]"
    creators = content.iterfind("{*}body/*/{*}tracked-changes/*/{*}insertion//{*}creator")
    if authors := sorted({creator.text or "an unknown author" for creator in creators}):
        yield f"[The text includes tracked insertions by {', '.join(authors)}, which are not marked.]"


def _iter_lines(element: Element, styles: TextStyles) -> Iterator[str]:
    for child in element:
        if (name := get_local_name(child)) == "table-row":
            yield format_table_row(["\n".join(_iter_lines(cell, styles)) for cell in child])
        elif name in ("p", "h"):
            level = min(6, int(get_attribute(child, "outline-level", "1")))
            prefix = ""
            if name == "h":
                prefix = "#" * level + " "
            elif get_local_name(element) == "list-item":
                prefix = "- "
            yield prefix + _extract_inline_text(child, styles)
        elif name == "image":
            if child.getprevious() is None:  # A later one is a preview of the frame's first child.
                yield format_image_marker(element.findtext("{*}desc") or element.findtext("{*}title", ""))
        elif name in ("object", "object-ole"):
            yield EMBEDDED_OBJECT_TEXT
        elif name == "page":
            yield f"[Slide {sum(1 for _ in child.itersiblings('{*}page', preceding=True)) + 1}]"
            yield from _iter_lines(child, styles)
        elif name != "tracked-changes":
            yield from _iter_lines(child, styles)


def _extract_inline_text(element: Element, styles: TextStyles) -> str:
    fragments = [element.text or ""]
    for child in element:
        if (name := get_local_name(child)) in ("note", "annotation", "frame"):
            if text := " ".join(_iter_lines(child, styles)):
                fragments.append(f" [{text}] ")
        else:
            fragments.append(_SPECIAL_CHARACTERS.get(name) or _extract_inline_text(child, styles))
        fragments.append(child.tail or "")
    return _apply_formatting("".join(fragments), element, styles)


def _apply_formatting(text: str, element: Element, styles: TextStyles) -> str:
    properties = styles.get(get_attribute(element, "style-name"))
    target = get_attribute(element, "href")
    if _SUPERSCRIPT_PATTERN.match(get_attribute(properties, "text-position")):
        text = format_superscript(text)
    if get_attribute(properties, "text-line-through-style", "none") != "none":
        text = format_strikethrough(text)
    is_link = get_local_name(element) == "a" and not target.startswith("#") and target.removeprefix("mailto:") != text
    return f"{text} ({target})" if is_link else text
