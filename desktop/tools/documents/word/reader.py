"""Extracts a Word document's text, including numbering, tables, text boxes, headers, footnotes and comments."""

from collections.abc import Iterator

from desktop.tools.documents.base.markup import (
    format_image_marker,
    format_strikethrough,
    format_superscript,
    format_table_row,
)
from desktop.tools.documents.ooxml.drawings import EMBEDDED_OBJECT_TEXT, iter_chart_lines, iter_drawing_lines
from desktop.tools.documents.ooxml.equations import format_equation
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, get_local_name
from desktop.tools.documents.ooxml.symbols import decode_symbol_code, decode_symbol_text
from desktop.tools.documents.word.fragments import Fragment, join_fragments, parse_field_target
from desktop.tools.documents.word.imported_content import extract_imported_text
from desktop.tools.documents.word.numbering import ParagraphNumbering

SPECIAL_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# These hold properties, tracked deletions, and the fallback copy of a text box for older programs.
_SKIPPED_TAGS = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "Fallback"}
_NOTE_LABELS = {"footnote": "Footnote", "endnote": "Endnote", "comment": "Comment"}
_NOTE_REFERENCE_LABELS = {f"{name}Reference": label for name, label in _NOTE_LABELS.items()}
_CHANGE_LABELS = {"ins": "Inserted", "del": "Deleted", "moveTo": "Moved here", "moveFrom": "Moved away"}
_UNREAD_TAGS = _SKIPPED_TAGS - _CHANGE_LABELS.keys()
_FALSE_VALUES = ("0", "false", "off")
_MAX_IMPORT_DEPTH = 3


def extract_word_text(package: OfficePackage, import_depth: int = 0) -> str:
    """Return the text of `package`. `import_depth` counts the documents that enclose it as imported content."""
    numbering = ParagraphNumbering(package)
    blocks = []
    for part in list_text_parts(package):
        root = package.get_xml(part)
        extractor = _WordTextExtractor(package, part, numbering, import_depth)
        if get_local_name(root) in ("hdr", "ftr"):
            text = "\n".join(extractor.iter_blocks(root))
            labelled_text = f"[{'Header' if get_local_name(root) == 'hdr' else 'Footer'}] {text}"
            if text and labelled_text not in blocks:
                blocks.append(labelled_text)
        elif label := _NOTE_LABELS.get(get_local_name(root).removesuffix("s")):
            for note in root:
                if text := "\n".join(extractor.iter_blocks(note)).strip():
                    author = f", by {name}" if (name := get_attribute(note, "author")) else ""
                    blocks.append(f"[{label} {get_attribute(note, 'id')}{author}] {text}")
        else:
            blocks += extractor.iter_blocks(root)
    return "\n\n".join(blocks)


def list_text_parts(package: OfficePackage) -> list[str]:
    """Return the names of the parts that contain text, starting with the main part."""
    relationship_types = ("header", "footer", "footnotes", "endnotes", "comments")
    return [
        package.main_part,
        *(
            part
            for relationship_type in relationship_types
            for part in sorted(package.get_related_parts(package.main_part, relationship_type).values())
        ),
    ]


def iter_visible_descendants(element: Element, *names: str) -> Iterator[Element]:
    """Yield the outermost visible descendants of `element` whose local name is in `names`, in document order."""
    for child in element:
        if (name := get_local_name(child)) in names:
            yield child
        elif len(child) and name not in _SKIPPED_TAGS:
            yield from iter_visible_descendants(child, *names)


def get_table_rows(table: Element) -> list[Element]:
    """Return the rows of `table`, excluding tracked deletions."""
    return [row for row in iter_visible_descendants(table, "tr") if row.find("{*}trPr/{*}del") is None]


def get_grid_cells(row: Element) -> list[Element | None]:
    """Return the cells of `row` by grid column, with None for a column that is skipped or covered by a merge."""
    cells: list[Element | None] = [None] * min(63, int(get_attribute(row.find("{*}trPr/{*}gridBefore"), "val", "0")))
    for cell in iter_visible_descendants(row, "tc"):
        cells += [cell, *[None] * (min(63, int(get_attribute(cell.find("{*}tcPr/{*}gridSpan"), "val", "1"))) - 1)]
    return cells


def get_element_text(element: Element) -> str:
    return SPECIAL_CHARACTERS.get(get_local_name(element)) or element.text or ""


class _WordTextExtractor:
    """Converts the elements of one part to text."""

    def __init__(self, package: OfficePackage, part: str, numbering: ParagraphNumbering, import_depth: int) -> None:
        self.package = package
        self.part = part
        self.numbering = numbering
        self.import_depth = import_depth
        self.link_targets = package.get_related_parts(part, "hyperlink")
        self.field_instructions: list[str] = []  # one for each open field
        self.style_properties: dict[str, dict[str, Element]] = {}

    def iter_blocks(self, element: Element) -> Iterator[str]:
        for block in element:
            match name := get_local_name(block):
                case "tbl":
                    if rows := [self._extract_row_cells(row) for row in iter_visible_descendants(block, "tr")]:
                        yield "\n".join(map(format_table_row, [rows[0], ["---"] * len(rows[0]), *rows[1:]]))
                case "p":
                    # A deleted paragraph has no list number once the changes are accepted.
                    is_deleted = block.find("{*}pPr/{*}rPr/{*}del") is not None and block.find(".//{*}t") is None
                    prefix = "" if is_deleted else self.numbering.compute_prefix(block)
                    style_id = get_attribute(block.find("{*}pPr/{*}pStyle"), "val")
                    text = join_fragments(self._iter_fragments(block, (), self._get_style_properties(style_id)))
                    if text.strip():
                        yield prefix + text
                case "altChunk":
                    yield self._extract_imported_text(block)
                case _ if name not in _UNREAD_TAGS:
                    yield from self.iter_blocks(block)

    def _extract_row_cells(self, row: Element) -> list[str]:
        cells = ["" if cell is None else "\n".join(self.iter_blocks(cell)) for cell in get_grid_cells(row)]
        if cells and (deletion := row.find("{*}trPr/{*}del")) is not None:
            cells[0] = f"[Row deleted{_format_author(deletion)}] {cells[0]}"
        return cells

    def _extract_imported_text(self, reference: Element) -> str:
        part = self.package.get_related_parts(self.part, "aFChunk").get(get_attribute(reference, "id"), "")
        if part not in self.package.part_names or self.import_depth >= _MAX_IMPORT_DEPTH:
            return "[Imported content, not read]"
        data = self.package.archive.read(part)
        if data.startswith(b"PK"):
            return extract_word_text(OfficePackage(data, self.package.name), self.import_depth + 1)
        return extract_imported_text(data, part)

    def _get_style_properties(self, style_id: str) -> dict[str, Element]:
        """Return the run properties of the style `style_id` by tag, including inherited ones."""
        if style_id not in self.style_properties:
            self.style_properties[style_id] = {}  # ends a cycle of `basedOn` references
            if (style := self.numbering.styles.get(style_id)) is not None:
                inherited = self._get_style_properties(get_attribute(style.find("{*}basedOn"), "val"))
                self.style_properties[style_id] = inherited | _get_run_properties(style)
        return self.style_properties[style_id]

    def _iter_fragments(
        self, element: Element, labels: tuple[str, ...], properties: dict[str, Element]
    ) -> Iterator[Fragment]:
        for node in element:
            match name := get_local_name(node):
                case "r":
                    own_properties = _get_run_properties(node)
                    style_properties = self._get_style_properties(get_attribute(own_properties.get("rStyle"), "val"))
                    run_properties = properties | style_properties | own_properties
                    run_labels = (*labels, "Hidden") if _is_enabled(run_properties.get("vanish")) else labels
                    yield from self._iter_fragments(node, run_labels, run_properties)
                case "t" | "delText":
                    yield labels, _apply_formatting(node.text or "", properties)
                case "hyperlink" | "fldSimple":
                    fragments = list(self._iter_fragments(node, labels, properties))
                    yield from fragments
                    target = self.link_targets.get(get_attribute(node, "id"), "")
                    target = target or parse_field_target(get_attribute(node, "instr"))
                    if target.removeprefix("mailto:") not in ("".join(text for _, text in fragments), ""):
                        yield labels, f" ({target})"
                case "rt":  # a phonetic guide, which precedes its base text
                    yield labels, f"({join_fragments(self._iter_fragments(node, (), properties))})"
                case _ if name in _CHANGE_LABELS:
                    label = _CHANGE_LABELS[name] + _format_author(node)
                    yield from self._iter_fragments(node, (*labels, label), properties)
                case _ if name not in _UNREAD_TAGS:
                    if (text := self._format_object(node, name)) is None:
                        yield from self._iter_fragments(node, labels, properties)
                    else:
                        yield labels, text

    def _format_object(self, node: Element, name: str) -> str | None:
        """Return the text of `node`, whose local name is `name`, or None if only its children can have text."""
        match name:
            case "sym":
                return decode_symbol_code(int(get_attribute(node, "char", "20"), 16), get_attribute(node, "font"))
            case "oMath":
                return format_equation(node)
            case "oMathPara":
                return "\n".join(map(format_equation, node.iter("{*}oMath")))
            case "txbxContent":
                return "".join(f"\n{block}\n" for block in self.iter_blocks(node))
            case "docPr":
                if node.get("descr") or node.getparent().find(".//{*}pic") is not None:
                    return format_image_marker(node.get("descr", ""))
            case "imagedata":
                return format_image_marker(node.getparent().get("alt", ""))
            case "textpath":  # WordArt, which includes watermarks
                return str(node.get("string", ""))
            case "object" | "subDoc" | "contentPart":
                return EMBEDDED_OBJECT_TEXT
            case "chart" | "relIds":
                return self._format_graphic(node, is_chart=name == "chart")
            case "instrText" if self.field_instructions:
                self.field_instructions[-1] += node.text or ""
            case "fldChar":
                return self._format_field_boundary(node)
            case _ if name in _NOTE_REFERENCE_LABELS:
                return f"[{_NOTE_REFERENCE_LABELS[name]} {get_attribute(node, 'id')}]"
        return SPECIAL_CHARACTERS.get(name)

    def _format_graphic(self, reference: Element, *, is_chart: bool) -> str:
        parts = self.package.get_related_parts(self.part, "chart" if is_chart else "diagramData")
        part = parts.get(get_attribute(reference, "id" if is_chart else "dm"), "")
        if part not in self.package.part_names:
            return "[Chart or diagram, not read]"
        root = self.package.get_xml(part)
        return "\n".join(iter_chart_lines(root) if is_chart else ["[Diagram]", *iter_drawing_lines(root)])

    def _format_field_boundary(self, node: Element) -> str:
        """Return the state of a form field at its start, and the target of a hyperlink field at its end."""
        boundary = get_attribute(node, "fldCharType")
        if boundary == "begin":
            self.field_instructions.append("")
        elif boundary == "end" and self.field_instructions:
            target = parse_field_target(self.field_instructions.pop())
            return f" ({target})" if target else ""
        if (box := node.find("{*}ffData/{*}checkBox")) is not None:
            state = box.find("{*}checked")
            return "☒" if _is_enabled(box.find("{*}default") if state is None else state) else "☐"
        if entries := node.findall("{*}ffData/{*}ddList/{*}listEntry"):
            index = int(get_attribute(node.find("{*}ffData/{*}ddList/{*}result"), "val", "0"))
            return get_attribute(entries[index], "val") if index < len(entries) else ""
        return ""


def _format_author(change: Element) -> str:
    return f" by {author}" if (author := get_attribute(change, "author")) else ""


def _get_run_properties(element: Element) -> dict[str, Element]:
    return {get_local_name(child): child for group in element.iterchildren("{*}rPr") for child in group}


def _is_enabled(toggle: Element | None) -> bool:
    return toggle is not None and get_attribute(toggle, "val") not in _FALSE_VALUES


def _apply_formatting(text: str, properties: dict[str, Element]) -> str:
    if not properties:
        return text
    text = decode_symbol_text(text, get_attribute(properties.get("rFonts"), "ascii"))
    if get_attribute(properties.get("vertAlign"), "val") == "superscript":
        text = format_superscript(text)
    if _is_enabled(properties.get("strike")) or _is_enabled(properties.get("dstrike")):
        text = format_strikethrough(text)
    return text
