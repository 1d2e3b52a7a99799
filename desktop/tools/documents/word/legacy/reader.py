"""Extracts the text of a .doc file, with the same marks as the .docx reader."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from desktop.tools.documents.base.markup import (
    format_image_marker,
    format_strikethrough,
    format_superscript,
    format_table_row,
)
from desktop.tools.documents.ooxml.drawings import EMBEDDED_OBJECT_TEXT
from desktop.tools.documents.ooxml.symbols import decode_symbol_code, decode_symbol_text
from desktop.tools.documents.word.fragments import Fragment, join_fragments, parse_field_target
from desktop.tools.documents.word.legacy.binary_file import HEADING_LEVEL, BinaryWordFile, Properties, Run
from desktop.tools.documents.word.legacy.numbering import ListNumbering

# Property codes (sprm).
_DELETED = 0x0800
_INSERTED = 0x0801
_STRIKETHROUGH = 0x0837
_HIDDEN = 0x083C
_IN_TABLE = 0x2416
_ROW_END = 0x2417
_LIST_LEVEL = 0x260A
_VERTICAL_POSITION = 0x2A48
_DOUBLE_STRIKETHROUGH = 0x2A53
_LIST_INSTANCE = 0x460B
_INSERTION_AUTHOR = 0x4804
_DELETION_AUTHOR = 0x4863
_FONT = 0x4A4F
_SYMBOL = 0x6A09

# The stories in the order in which they are stored.
_STORY_NAMES = ("", "Footnote", "Header or footer", "Macro", "Comment", "Endnote", "Text box", "Text box")
_NOTE_STORIES = ("Footnote", "Comment", "Endnote")
_TOKEN_PATTERN = re.compile(r"[\x00-\x1f]|[^\x00-\x1f]+")
_PARAGRAPH_ENDS = "\r\x07\x0c"
_CONTROL_TEXTS = {
    "\x01": format_image_marker(),
    "\x08": "[Drawing]",
    "\t": "\t",
    "\x0b": "\n",
    "\x0e": "\n",
    "\x1e": "-",
}
_UNREAD_FIELD_TEXTS = {
    "EMBED": EMBEDDED_OBJECT_TEXT,
    "EQ": "[Equation, not read]",
    "FORMCHECKBOX": "[Check box, not read]",
    "FORMDROPDOWN": "[Drop-down list, not read]",
}


@dataclass
class _Field:
    instruction: str = ""
    has_result: bool = False  # True after the separator that ends the instruction.


def extract_doc_text(data: bytes, name: str) -> str:
    file = BinaryWordFile(data, name)
    numbering = ListNumbering(file)
    blocks: list[str] = []
    start = 0
    for story_name, length in zip(_STORY_NAMES, file.story_lengths, strict=True):
        story_blocks = _StoryReader(file, numbering, story_name).iter_blocks(file.iter_runs(start, start + length))
        if story_name and story_name not in _NOTE_STORIES:
            blocks += dict.fromkeys(f"[{story_name}] {block}" for block in story_blocks)
        else:
            blocks += story_blocks
        start += length
    return "\n\n".join(blocks)


class _StoryReader:
    def __init__(self, file: BinaryWordFile, numbering: ListNumbering, story_name: str) -> None:
        self.file = file
        self.numbering = numbering
        self.story_name = story_name
        self.open_fields: list[_Field] = []
        self.note_counts = Counter[str]()

    def iter_blocks(self, runs: Iterable[Run]) -> Iterator[str]:
        """Yield each paragraph and table of `runs`."""
        rows: list[str] = []
        cells: list[str] = []
        cell_lines: list[str] = []
        for text, end_mark, properties in self._iter_paragraphs(runs):
            if end_mark == "\x07" and properties.get(_ROW_END):
                rows += [format_table_row(cells), *([] if rows else [format_table_row(["---"] * len(cells))])]
                cells = []
            elif end_mark == "\x07":
                cells.append("\n".join(filter(None, [*cell_lines, text])))
                cell_lines = []
            elif end_mark and properties.get(_IN_TABLE):
                cell_lines.append(text)
            else:
                if cells or cell_lines:  # a row that has no end mark
                    rows.append(format_table_row([*cells, *cell_lines]))
                yield from filter(None, ("\n".join(rows), text))
                rows, cells, cell_lines = [], [], []

    def _iter_paragraphs(self, runs: Iterable[Run]) -> Iterator[tuple[str, str, Properties]]:
        """Yield the text, end mark and properties of each paragraph. The last one has no end mark."""
        fragments: list[Fragment] = []
        for run in runs:
            labels = self._list_labels(run.character)
            for token in _TOKEN_PATTERN.finditer(run.text):
                if token[0] not in _PARAGRAPH_ENDS:
                    fragments.append(
                        (labels, self._format_token(token[0], run.position + token.start(), run.character))
                    )
                    continue
                text = join_fragments(fragments)
                fragments = []
                # A page break shares its character with a section break, but does not end a list item.
                is_numbered = not _is_enabled(run.character, _DELETED) and (token[0] != "\x0c" or text)
                prefix = self._compute_prefix(run.paragraph) if is_numbered else ""
                yield prefix + text if text.strip() else "", token[0], run.paragraph
        yield join_fragments(fragments).strip(), "", {}

    def _compute_prefix(self, properties: Properties) -> str:
        label = self.numbering.compute_label(properties.get(_LIST_INSTANCE, 0), properties.get(_LIST_LEVEL, 0))
        return f"{'#' * level} {label.lstrip()}" if (level := properties.get(HEADING_LEVEL)) else label

    def _list_labels(self, properties: Properties) -> tuple[str, ...]:
        labels = []
        for code, label, author_code in (
            (_INSERTED, "Inserted", _INSERTION_AUTHOR),
            (_DELETED, "Deleted", _DELETION_AUTHOR),
        ):
            if _is_enabled(properties, code):
                author = self.file.author_names.get(properties.get(author_code, 0))
                labels.append(f"{label} by {author}" if author else label)
        return (*labels, "Hidden") if _is_enabled(properties, _HIDDEN) else tuple(labels)

    def _format_token(self, token: str, position: int, properties: Properties) -> str:
        if token == "\x13":
            self.open_fields.append(_Field())
            return ""
        if token == "\x14" and self.open_fields:
            self.open_fields[-1].has_result = True
            return ""
        if token == "\x15" and self.open_fields:
            instruction = self.open_fields.pop().instruction.strip()
            target = parse_field_target(instruction)
            return f" ({target})" if target else _UNREAD_FIELD_TEXTS.get(instruction.partition(" ")[0], "")
        if field := next((field for field in reversed(self.open_fields) if not field.has_result), None):
            field.instruction += token if token >= " " else ""
            return ""
        if token in "\x02\x05":
            return self._format_note_mark(token, position)
        return _CONTROL_TEXTS.get(token, "") if token < " " else self._apply_formatting(token, properties)

    def _format_note_mark(self, token: str, position: int) -> str:
        if number := self.file.footnote_numbers.get(position):
            return f"[Footnote {number}]"
        is_note_story = self.story_name in _NOTE_STORIES
        name = self.story_name if is_note_story else {"\x02": "Endnote", "\x05": "Comment"}[token]
        self.note_counts[name] += 1
        return f"[{name} {self.note_counts[name]}]"

    def _apply_formatting(self, text: str, properties: Properties) -> str:
        if symbol := properties.get(_SYMBOL):
            text = decode_symbol_code(symbol >> 16, self.file.font_names.get(symbol & 0xFFFF, "")) * len(text)
        elif _FONT in properties:
            text = decode_symbol_text(text, self.file.font_names.get(properties[_FONT], ""))
        if properties.get(_VERTICAL_POSITION) == 1:
            text = format_superscript(text)
        is_struck = _is_enabled(properties, _STRIKETHROUGH) or _is_enabled(properties, _DOUBLE_STRIKETHROUGH)
        return format_strikethrough(text) if is_struck else text


def _is_enabled(properties: Properties, code: int) -> bool:
    return bool(properties.get(code, 0) & 1)  # The operand 0x81 inverts the style's value, which is almost always off.
