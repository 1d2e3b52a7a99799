"""Parses the text, formatting, styles and string tables of a .doc file."""

import io
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import olefile

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.file_types import build_password_error

# Indexes into the file header's list of table locations (FibRgFcLcb97).
_STYLES = 1
_FOOTNOTE_REFERENCES = 2
_CHARACTER_PAGES = 12
_PARAGRAPH_PAGES = 13
_FONTS = 15
_PIECES = 33
_AUTHORS = 51

_WORD_97_VERSION = 0xC0
_ENCRYPTED_FLAG = 0x0100
_SECOND_TABLE_FLAG = 0x0200
_SINGLE_BYTE_FLAG = 1 << 30
_PAGE_BYTES = 512
_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, 0, 3)  # by the top three bits of a property code; 0 is a variable size
_TABLE_DEFINITION = 0xD608
_PROPERTIES_IN_DATA_STREAM = 0x6646

HEADING_LEVEL = -1  # A pseudo-property that the built-in heading styles have.

type Properties = dict[int, int]  # Maps a property code (sprm) to its operand.


class Run(NamedTuple):
    position: int  # in characters from the start of the document
    text: str
    character: Properties
    paragraph: Properties


def read_integer(data: bytes, offset: int, byte_count: int = 2) -> int:
    return int.from_bytes(data[offset : offset + byte_count], "little")


def read_string(data: bytes, offset: int) -> tuple[str, int]:
    """Return the length-prefixed UTF-16 string at `offset`, and the offset after it."""
    end = offset + 2 + 2 * read_integer(data, offset)
    return data[offset + 2 : end].decode("utf-16-le", "replace"), end


class BinaryWordFile:
    def __init__(self, data: bytes, name: str) -> None:
        with olefile.OleFileIO(io.BytesIO(data)) as storage:
            self._main: bytes = storage.openstream("WordDocument").read()
            flags = read_integer(self._main, 10)
            if flags & _ENCRYPTED_FLAG:
                raise build_password_error(name)
            if read_integer(self._main, 2) < _WORD_97_VERSION:
                raise ToolError(f"{name} is in a format older than Word 97. Save a copy of it as .docx.")
            self.table: bytes = storage.openstream("1Table" if flags & _SECOND_TABLE_FLAG else "0Table").read()
            self._data: bytes = storage.openstream("Data").read() if storage.exists("Data") else b""
        self.story_lengths: tuple[int, ...] = struct.unpack_from("<8I", self._main, 76)
        self._character_ranges = self._read_property_ranges(_CHARACTER_PAGES)
        self._paragraph_ranges = self._read_property_ranges(_PARAGRAPH_PAGES)

    def get_table_span(self, index: int) -> tuple[int, int]:
        """Return the start and end offsets in `table` of the structure `index`."""
        start, length = struct.unpack_from("<II", self._main, 154 + 8 * index)
        return start, start + length

    def _get_table(self, index: int) -> bytes:
        return self.table[slice(*self.get_table_span(index))]

    def iter_runs(self, start: int, end: int) -> Iterator[Run]:
        """Yield the text between the character positions `start` and `end`, split where its formatting changes."""
        for piece_start, piece_end, location in self._pieces:
            width = 1 if location & _SINGLE_BYTE_FLAG else 2
            piece_offset = (location ^ _SINGLE_BYTE_FLAG) // 2 if width == 1 else location
            position = max(start, piece_start)
            while position < (stop := min(end, piece_end)):
                offset = piece_offset + (position - piece_start) * width
                character_end, character = _find_range(self._character_ranges, offset)
                paragraph_end, paragraph = _find_range(self._paragraph_ranges, offset)
                count = max(1, min(stop - position, (min(character_end, paragraph_end) - offset) // width))
                text = self._main[offset : offset + count * width].decode(
                    "cp1252" if width == 1 else "utf-16-le", "replace"
                )
                yield Run(position, text, character, paragraph)
                position += count

    @cached_property
    def _pieces(self) -> list[tuple[int, int, int]]:
        """The start position, end position and encoded location of each piece of the text."""
        data = self._get_table(_PIECES)
        offset = 0
        while data[offset] == 1:  # property lists from fast saves
            offset += 3 + read_integer(data, offset + 1)
        positions, entries = _split_position_list(data[offset + 5 :], 8)
        return [
            (positions[index], positions[index + 1], read_integer(entry, 2, 4)) for index, entry in enumerate(entries)
        ]

    def _read_property_ranges(self, index: int) -> list[tuple[int, Properties]]:
        """Return the end offset and properties of each formatted range of the main stream, in order."""
        ranges = []
        for entry in _split_position_list(self._get_table(index), 4)[1]:
            page_offset = (read_integer(entry, 0, 4) & 0x3FFFFF) * _PAGE_BYTES
            page = self._main[page_offset : page_offset + _PAGE_BYTES]
            count = read_integer(page, _PAGE_BYTES - 1, 1)
            for number in range(count):
                start = 2 * page[4 * (count + 1) + number * (1 if index == _CHARACTER_PAGES else 13)]
                if index == _CHARACTER_PAGES:
                    properties = _parse_properties(page[start + 1 : start + 1 + page[start]] if start else b"")
                else:
                    properties = self._parse_paragraph_properties(page[start:]) if start else {}
                ranges.append((read_integer(page, 4 * (number + 1), 4), properties))
        return ranges

    def _parse_paragraph_properties(self, data: bytes) -> Properties:
        data = data[1 : 2 * data[0]] if data[0] else data[2 : 2 + 2 * data[1]]
        properties = _parse_properties(data[2:])
        if (offset := properties.get(_PROPERTIES_IN_DATA_STREAM)) is not None:
            properties |= _parse_properties(self._data[offset + 2 : offset + 2 + read_integer(self._data, offset)])
        inherited: Properties = {}
        style_index = read_integer(data, 0)
        for _ in self._styles:  # The bound ends a cycle of base styles.
            if style_index not in self._styles:
                break
            style_index, style_properties = self._styles[style_index]
            inherited = style_properties | inherited
        return inherited | properties

    @cached_property
    def _styles(self) -> dict[int, tuple[int, Properties]]:
        """Map the index of each paragraph style to the index of its base style and its own properties."""
        data = self._get_table(_STYLES)
        styles = {}
        offset = 2 + read_integer(data, 0)
        for index in range(read_integer(data, 2)):
            style = data[offset + 2 : offset + 2 + read_integer(data, offset)]
            offset += 2 + len(style) + len(style) % 2
            if read_integer(style, 2) & 0xF == 1:
                start = read_string(style, read_integer(data, 4))[1] + 2  # after the name and its terminator
                properties = _parse_properties(style[start + 4 : start + 2 + read_integer(style, start)])
                builtin_id = read_integer(style, 0) & 0xFFF
                properties[HEADING_LEVEL] = builtin_id if builtin_id <= 9 else 0
                styles[index] = (read_integer(style, 2) >> 4, properties)
        return styles

    @cached_property
    def footnote_numbers(self) -> dict[int, int]:
        """Map the position of each footnote reference to its number."""
        positions = _split_position_list(self._get_table(_FOOTNOTE_REFERENCES), 2)[0]
        return {position: number for number, position in enumerate(positions[:-1], 1)}

    @cached_property
    def font_names(self) -> dict[int, str]:
        data = self._get_table(_FONTS)
        names = {}
        offset = 4
        for index in range(read_integer(data, 0)):
            end = offset + 1 + read_integer(data, offset, 1)
            names[index] = data[offset + 40 : end].decode("utf-16-le", "replace").partition("\0")[0]
            offset = end
        return names

    @cached_property
    def author_names(self) -> dict[int, str]:
        data = self._get_table(_AUTHORS)
        names = {}
        offset = 6
        for index in range(read_integer(data, 2)):
            names[index], offset = read_string(data, offset)
        return names


def _split_position_list(data: bytes, entry_bytes: int) -> tuple[list[int], list[bytes]]:
    """Split a PLC structure into its n + 1 positions and its n entries of `entry_bytes` each."""
    count = max(0, len(data) - 4) // (4 + entry_bytes)
    start = 4 * (count + 1)
    positions = [read_integer(data, offset, 4) for offset in range(0, start, 4)]
    return positions, [data[start + index * entry_bytes : start + (index + 1) * entry_bytes] for index in range(count)]


def _find_range(ranges: list[tuple[int, Properties]], offset: int) -> tuple[int, Properties]:
    index = bisect_right(ranges, offset, key=lambda entry: entry[0])
    return ranges[index] if index < len(ranges) else (1 << 40, {})


def _parse_properties(data: bytes) -> Properties:
    properties = {}
    offset = 0
    while offset + 2 < len(data):
        code = read_integer(data, offset)
        offset += 2
        if size := _OPERAND_BYTES[code >> 13]:
            properties[code] = read_integer(data, offset, size)
        offset += size or 1 + read_integer(data, offset, 2 if code == _TABLE_DEFINITION else 1)
    return properties
