"""Removes what an Office program would not print. The readers include it, but a PDF for others must not."""

from lxml import etree

from desktop.tools.documents.office import open_package
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, get_local_name
from desktop.tools.documents.spreadsheet.formulas import parse_column_letters

_UNPRINTED_RELATIONSHIP_SUFFIXES = ("/comments", "/notesSlide")


def remove_unprinted_content(data: bytes, name: str) -> bytes | None:
    """Return a copy for text extraction only, with tracked changes accepted, and with no comments, speaker notes or
    hidden text, slides, rows or columns. Return None if `data` is not a Word, PowerPoint or Excel XML package.
    """
    if not data.startswith(b"PK") or not (package := open_package(data, name)).main_part.endswith(".xml"):
        return None
    for part in package.part_names:
        if part.endswith(".rels"):
            root = package.get_xml(part)
            _remove_elements([item for item in root if item.get("Type", "").endswith(_UNPRINTED_RELATIONSHIP_SUFFIXES)])
        elif part.startswith("word/") and part.endswith(".xml"):
            _clean_word_part(package.get_xml(part))
        elif part.startswith("xl/worksheets/") and part.endswith(".xml"):
            _clean_worksheet(package.get_xml(part))
        elif part.startswith("ppt/") and part == package.main_part:
            _remove_hidden_slides(package)
        else:
            continue
        package.commit_part(part)
    # The copy is never saved, so it need not keep a signature, which would make `to_bytes` refuse.
    package.part_names = {part for part in package.part_names if not part.startswith("_xmlsignatures/")}
    return package.to_bytes(mark_generated=False)


def _remove_elements(elements: list[Element]) -> None:
    for element in elements:
        if (parent := element.getparent()) is not None:
            parent.remove(element)


def _clean_word_part(root: Element) -> None:
    hidden_runs = [
        mark.getparent().getparent()
        for mark in root.iterfind(".//{*}r/{*}rPr/{*}vanish")
        if get_attribute(mark, "val") not in ("0", "false", "off")
    ]
    deleted_rows = [mark.getparent().getparent() for mark in root.iterfind(".//{*}trPr/{*}del")]
    _remove_elements([*hidden_runs, *deleted_rows, *root.iter("{*}del", "{*}moveFrom", "{*}commentReference")])
    etree.strip_tags(root, "{*}ins", "{*}moveTo")


def _clean_worksheet(root: Element) -> None:
    hidden_elements = [item for item in root.iter("{*}row", "{*}col") if item.get("hidden") in ("1", "true")]
    column_spans = [
        (int(item.get("min")), int(item.get("max"))) for item in hidden_elements if get_local_name(item) == "col"
    ]
    for row in root.iter("{*}row") if column_spans else ():
        column = 0
        for cell in row:
            address = cell.get("r")
            column = parse_column_letters(address.rstrip("0123456789")) if address else column + 1
            if any(first <= column <= last for first, last in column_spans):
                del cell[:]
    _remove_elements(hidden_elements)


def _remove_hidden_slides(package: OfficePackage) -> None:
    slide_parts = package.get_related_parts(package.main_part, "slide")
    hidden_ids = {key for key, part in slide_parts.items() if package.get_xml(part).get("show") in ("0", "false")}
    references = package.get_xml(package.main_part).iterfind("{*}sldIdLst/{*}sldId")
    _remove_elements([reference for reference in references if not hidden_ids.isdisjoint(reference.values())])
