"""A streaming reader for .xlsx cells, which reaches any row of a large sheet quickly and in little memory."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO

from lxml import etree

from desktop.tools.documents.ooxml.hyperlinks import get_implicit_scheme
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, qualify_tag
from desktop.tools.documents.spreadsheet import values
from desktop.tools.documents.spreadsheet.display import BUILTIN_DISPLAY_FORMATS, list_displayed_texts
from desktop.tools.documents.spreadsheet.formulas import (
    MAX_ROWS,
    format_column_letters,
    parse_cell_range,
    parse_column_letters,
    shift_references,
)
from desktop.tools.documents.spreadsheet.rendering import Sheet, SheetRow
from desktop.tools.documents.spreadsheet.xlsx.layout import LAYOUT_TAGS, SheetLayout, read_sheet_layout

# Built-in number formats by id, simplified to the parts that affect a value's meaning.
_BUILTIN_NUMBER_FORMATS = dict.fromkeys(range(1, 49), "0") | dict.fromkeys([2, 4, 7, 8, 39, 40, 43, 44], "0.00")
_BUILTIN_NUMBER_FORMATS |= {9: "0%", 10: "0.00%", 46: "[h]", 49: "@"}
_BUILTIN_NUMBER_FORMATS |= dict.fromkeys([*range(14, 18), 22, *range(27, 32), 36, *range(50, 59)], "yyyy")
_BUILTIN_NUMBER_FORMATS |= dict.fromkeys([*range(18, 22), *range(32, 36), 45, 47], "h")
_ROW_TAG_PATTERN = re.compile(rb'<(?:\w+:)?row r="(\d+)"')
_ESCAPE_PATTERN = re.compile(r"_x([0-9A-Fa-f]{4})_")
# Newer functions have this prefix in the file, but Excel does not display it.
_FUNCTION_PREFIX_PATTERN = re.compile(r"_xl(?:fn|ws|pm)\.")
_BLOCK_BYTES = 1 << 17

# Maps a shared formula's id to its text and the row and column of the cell that defines it.
SharedFormulas = dict[str, tuple[str, int, int]]


class Workbook:
    """The sheets, styles and shared strings of an .xlsx package."""

    def __init__(self, package: OfficePackage) -> None:
        self.package = package
        self.root = package.get_xml(package.main_part)
        is_1904 = get_attribute(self.root.find("{*}workbookPr"), "date1904") in ("1", "true")
        self.epoch = values.EPOCH_1904 if is_1904 else values.EPOCH
        parts = package.get_related_parts(package.main_part, "worksheet")
        self.sheet_elements = [
            sheet for sheet in self.root.iterfind("{*}sheets/{*}sheet") if get_attribute(sheet, "id") in parts
        ]
        self.sheet_parts: dict[str, str] = {
            sheet.get("name"): parts[get_attribute(sheet, "id")] for sheet in self.sheet_elements
        }
        self.styles_part = self._find_related_part("styles")
        self.strings_part = self._find_related_part("sharedStrings")
        self._value_tag = qualify_tag(self.root, "v")
        self._formula_tag = qualify_tag(self.root, "f")
        self._inline_string_tag = qualify_tag(self.root, "is")
        self._text_tag = qualify_tag(self.root, "t")
        self._shared_strings: list[str] = []
        self._unread_strings = self._stream_elements(self.strings_part, "si")
        self._number_formatters: dict[str | None, Callable[[float], str]] = {}
        self._struck_text_by_index: dict[int, str] = {}  # for shared strings that have strikethrough runs
        self._has_struck_runs = False
        self._layouts: dict[str, SheetLayout] = {}

    def list_sheets(self) -> list[Sheet]:
        def create_sheet(sheet_element: Element) -> Sheet:
            part = self.sheet_parts[sheet_element.get("name")]
            return Sheet(
                name=sheet_element.get("name"),
                is_hidden=sheet_element.get("state", "visible") != "visible",
                last_row=self._read_declared_last_row(part),
                iter_rows=lambda first_row: self.iter_rows(part, first_row),
                list_notes=lambda: self._get_layout(part).notes,
                search_rows=lambda query: self.iter_rows(part, query=query),
            )

        return [create_sheet(sheet_element) for sheet_element in self.sheet_elements]

    def iter_rows(self, part: str, first_row: int = 1, *, query: str = "") -> Iterator[SheetRow]:
        """Yield the rows of the sheet `part` from `first_row` on, with their notes and links.

        A cell that contains `query` only in its displayed form gets a note with that form.
        """
        row_number = 0
        shared_formulas = SharedFormulas()
        notes = self._read_notes(part)
        links = self._read_links(part)
        merge_notes = self._get_layout(part).merge_notes
        for row in self._stream_elements(part, "row", first_row):
            row_number = int(row.get("r") or row_number + 1)
            if row_number >= first_row:
                cells = self.read_row_cells(row, row_number, shared_formulas)
                row_notes = notes.get(row_number, "")
                for address, target in links.get(row_number, ()):
                    column_index = parse_cell_range(address).left - 1
                    cell_text = cells[column_index] if column_index < len(cells) else ""
                    if get_implicit_scheme(target, cell_text) is None:
                        row_notes += f" [Link on {address}: {target}]"
                if row_number in merge_notes and any(cells):
                    row_notes += merge_notes[row_number]
                if self._struck_styles or self._has_struck_runs:
                    row_notes += self._format_strikethrough_note(row, row_number, cells)
                if query:
                    row_notes += self._format_displayed_matches(row, row_number, cells, query)
                if row.get("hidden") in ("1", "true") and any(cells):
                    row_notes += " [hidden row]"
                yield SheetRow(row_number, cells, row_notes)
            elif row.find("{*}c/{*}f[@ref]") is not None:
                self.read_row_cells(row, row_number, shared_formulas)  # Later rows may use this row's shared formula.

    def read_row_cells(self, row: Element, row_number: int, shared_formulas: SharedFormulas) -> list[str]:
        """Return the text of each cell in `row` by column, and record its shared formulas in `shared_formulas`."""
        texts: list[str] = []
        for cell in row:
            text = ""
            formula = None
            for child in cell[:]:  # For so few children, a list is faster than lxml's iterator.
                if (tag := child.tag) == self._value_tag:
                    text = self._format_cell_value(value, cell.get("t"), cell.get("s")) if (value := child.text) else ""
                elif tag == self._inline_string_tag:
                    text = self.read_string(child)
                elif tag == self._formula_tag:
                    formula = child
            column = (
                parse_column_letters(address.rstrip("0123456789")) if (address := cell.get("r")) else len(texts) + 1
            )
            if formula is not None:
                formula_text = _FUNCTION_PREFIX_PATTERN.sub(
                    "", get_formula_text(formula, row_number, column, shared_formulas)
                )
                label = f"[formula ={formula_text}]" if formula_text else "[formula]"
                text = f"{text} {label}".lstrip()
            if column > len(texts) + 1 and text:
                texts += [""] * (column - len(texts) - 1)
            if text or not address:
                texts.append(text)
        return texts

    def read_string(self, string_element: Element) -> str:
        """Return the text of a shared or inline string element, with _xHHHH_ escapes decoded."""
        if len(string_element) == 1 and string_element[0].tag == self._text_tag:
            text: str = string_element[0].text or ""
        else:
            text = "".join(element.text or "" for element in get_text_elements(string_element))
            self._has_struck_runs = self._has_struck_runs or bool(_get_struck_text(string_element))
        return _ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text

    def get_number_format(self, style: str) -> str:
        return self._number_formats[int(style)] if int(style) < len(self._number_formats) else ""

    def _get_layout(self, part: str) -> SheetLayout:
        if part not in self._layouts:
            elements = self._stream_elements(part, LAYOUT_TAGS, MAX_ROWS + 1)
            self._layouts[part] = read_sheet_layout(self.package, part, elements)
        return self._layouts[part]

    def _format_strikethrough_note(self, row: Element, row_number: int, cells: list[str]) -> str:
        entries = []
        for cell, address, _ in _iter_filled_cells(row, row_number, cells):
            if cell.get("s", "0") in self._struck_styles:
                entries.append(address)
            elif cell.get("t") in ("s", "inlineStr"):
                if (inline_string := cell.find(self._inline_string_tag)) is not None:
                    text = _get_struck_text(inline_string)
                else:
                    text = self._struck_text_by_index.get(int(cell.findtext(self._value_tag) or -1), "")
                entries += [f'"{text}" in {address}'] if text else []
        return f" [Struck out: {', '.join(entries)}]" if entries else ""

    def _format_displayed_matches(self, row: Element, row_number: int, cells: list[str], query: str) -> str:
        notes = ""
        for cell, address, text in _iter_filled_cells(row, row_number, cells):
            codes = self._display_formats.get(cell.get("s", "0"))
            if codes and cell.get("t", "n") == "n" and query not in text and (value := cell.findtext(self._value_tag)):
                forms = (form for code in codes for form in list_displayed_texts(float(value), code, self.epoch))
                if match := next((form for form in forms if query in " ".join(form.casefold().split())), None):
                    notes += f" [{address} is shown as {match}]"
        return notes

    def _find_styles(self, path: str) -> list[Element]:
        return list(self.package.get_xml(self.styles_part).iterfind(path)) if self.styles_part else []

    @cached_property
    def _struck_styles(self) -> set[str]:
        struck_fonts = {
            str(index) for index, font in enumerate(self._find_styles("{*}fonts/{*}font")) if _is_struck(font)
        }
        styles = self._find_styles("{*}cellXfs/{*}xf")
        return {str(index) for index, style in enumerate(styles) if style.get("fontId") in struck_fonts}

    @cached_property
    def _display_formats(self) -> dict[str, tuple[str, ...]]:
        """Map each style index to the format codes that Excel may use to display it."""
        codes = BUILTIN_DISPLAY_FORMATS | {
            int(element.get("numFmtId")): (element.get("formatCode"),) for element in self._find_styles("{*}numFmts/*")
        }
        styles = self._find_styles("{*}cellXfs/{*}xf")
        return {str(index): codes.get(int(style.get("numFmtId", 0)), ()) for index, style in enumerate(styles)}

    def _find_related_part(self, relationship_type: str) -> str:
        related_parts = self.package.get_related_parts(self.package.main_part, relationship_type)
        return next(iter(related_parts.values()), "")

    @cached_property
    def _number_formats(self) -> list[str]:
        if not self.styles_part:
            return []
        styles = self.package.get_xml(self.styles_part)
        custom_formats = {
            int(element.get("numFmtId")): element.get("formatCode") for element in styles.iterfind("{*}numFmts/*")
        }
        codes = _BUILTIN_NUMBER_FORMATS | {
            format_id: "" if code.lower() == "general" else code for format_id, code in custom_formats.items()
        }
        return [codes.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]

    def _format_cell_value(self, value: str, cell_type: str | None, style: str | None) -> str:
        if cell_type in (None, "n"):
            if style not in self._number_formatters:
                self._number_formatters[style] = values.create_number_formatter(
                    self.get_number_format(style or "0"), self.epoch
                )
            return self._number_formatters[style](float(value))
        if cell_type == "s":
            index = int(value)
            while len(self._shared_strings) <= index:
                string_element = next(self._unread_strings)
                self._shared_strings.append(self.read_string(string_element))
                if self._has_struck_runs and (struck_text := _get_struck_text(string_element)):
                    self._struck_text_by_index[len(self._shared_strings) - 1] = struck_text
            return self._shared_strings[index]
        if cell_type == "b":
            return "TRUE" if value in ("1", "true") else "FALSE"
        return value

    def _read_notes(self, part: str) -> dict[int, str]:
        notes: dict[int, str] = {}
        for comments_part in self.package.get_related_parts(part, "comments").values():
            for note in self.package.get_xml(comments_part).iterfind("{*}commentList/{*}comment"):
                row = parse_cell_range(note.get("ref")).top
                note_text = " ".join(self.read_string(note.find("{*}text")).split())
                notes[row] = f"{notes.get(row, '')} [Note on {note.get('ref')}: {note_text}]"
        return notes

    def _read_links(self, part: str) -> dict[int, list[tuple[str, str]]]:
        """Map row numbers to (cell address, URL) pairs for external links, which are stored after the last row."""
        links: dict[int, list[tuple[str, str]]] = {}
        targets = self.package.get_related_parts(part, "hyperlink")
        for link in self._stream_elements(part, "hyperlink", MAX_ROWS + 1) if targets else ():
            if target := targets.get(get_attribute(link, "id")):
                url = "#".join(filter(None, (target, link.get("location"))))
                links.setdefault(parse_cell_range(link.get("ref")).top, []).append(
                    (link.get("ref"), " ".join(url.split()))
                )
        return links

    def _read_declared_last_row(self, part: str) -> int:
        """Return the last row that the sheet declares, or 0. The value may be wrong, so it is only for display."""
        with self.package.archive.open(part) as file:
            match = re.search(rb'dimension ref="[A-Z]+\d+:[A-Z]+(\d+)"', file.read(4096))
        return int(match[1]) if match else 0

    def _stream_elements(self, part: str, tag: str | tuple[str, ...], first_row: int = 1) -> Iterator[Element]:
        tags = [f"{{*}}{name}" for name in ([tag] if isinstance(tag, str) else tag)]
        parser = etree.XMLPullParser(tag=tags, resolve_entities=False)
        with self.package.archive.open(part) as file:
            for block in _iter_xml_blocks(file, first_row):
                parser.feed(block)
                if elements := [element for _, element in parser.read_events()]:
                    yield from elements
                    last = elements[-1]
                    parent = last.getparent()
                    elements.clear()  # Without these references, the deleted elements are freed immediately.
                    del parent[: parent.index(last)]
        parser.close()  # Raises if the XML is truncated.


def _iter_filled_cells(row: Element, row_number: int, texts: list[str]) -> Iterator[tuple[Element, str, str]]:
    """Yield the element, address and text of each cell of `row` that has text in `texts`."""
    column = 0
    for cell in row:
        column = parse_cell_range(address).left if (address := cell.get("r")) else column + 1
        if column <= len(texts) and texts[column - 1]:
            yield cell, f"{format_column_letters(column)}{row_number}", texts[column - 1]


def _is_struck(font: Element | None) -> bool:
    strike = None if font is None else font.find("{*}strike")
    return strike is not None and strike.get("val") not in ("0", "false")


def _get_struck_text(string_element: Element) -> str:
    runs = (run for run in string_element.iterfind("{*}r") if _is_struck(run.find("{*}rPr")))
    return " ".join(" ".join(run.findtext("{*}t", "") for run in runs).split())


def _iter_xml_blocks(file: IO[bytes], first_row: int) -> Iterator[bytes]:
    """Yield a sheet's XML, skipping blocks before `first_row`. Decompression is much faster than parsing."""
    pending_block = file.read(_BLOCK_BYTES)
    if first_row > 1 and (match := _ROW_TAG_PATTERN.search(pending_block)):
        yield pending_block[: match.start()]
        pending_block = pending_block[match.start() :]
        while (match := _ROW_TAG_PATTERN.search(block := file.read(_BLOCK_BYTES))) and int(match[1]) <= first_row:
            pending_block = block[match.start() :]
        pending_block += block
    while pending_block:
        yield pending_block
        pending_block = file.read(_BLOCK_BYTES)


def get_text_elements(string_element: Element) -> list[Element]:
    """Return the text elements of a string, excluding its phonetic runs."""
    return [*string_element.iterfind("{*}t"), *string_element.iterfind("{*}r/{*}t")]


def get_formula_text(formula: Element, row: int, column: int, shared_formulas: SharedFormulas) -> str:
    """Return the text of `formula`, or "" if it uses a shared formula that is not in `shared_formulas`.

    Call this in sheet order, because it records each shared formula that it encounters.
    """
    if formula.get("t") == "shared":
        if formula.text:
            shared_formulas[formula.get("si")] = (formula.text, row, column)
        elif origin := shared_formulas.get(formula.get("si")):
            text, origin_row, origin_column = origin
            return shift_references(text, row - origin_row, column - origin_column)
    return formula.text or ""
