"""Computes the list labels of the paragraphs of a .doc file."""

import re
from typing import NamedTuple

from desktop.tools.documents.word.legacy.binary_file import BinaryWordFile, read_integer, read_string
from desktop.tools.documents.word.numbering import format_list_number

_LISTS = 73
_LIST_INSTANCES = 74
_BULLET_FORMAT = 23
_NUMBER_FORMATS = {1: "upperRoman", 2: "lowerRoman", 3: "upperLetter", 4: "lowerLetter", 22: "decimalZero"}


class _Level(NamedTuple):
    start: int
    format_code: int
    is_legal: bool  # True if all numbers in the label are decimal.
    template: str  # The characters U+0000 to U+0008 stand for the counters of those levels.


class ListNumbering:
    """The list definitions of a document, with the current counters of each list."""

    def __init__(self, file: BinaryWordFile) -> None:
        levels_by_list = _read_lists(file)
        self._instances: dict[int, tuple[int, dict[int, _Level]]] = {}
        self._pending_restarts: dict[tuple[int, int], int] = {}  # by instance and level
        self._counters: dict[int, dict[int, int]] = {}  # by list id, then by level
        start, end = file.get_table_span(_LIST_INSTANCES)
        count = min(read_integer(file.table, start, 4), (end - start) // 16)
        offset = start + 4 + 16 * count
        for number in range(1, count + 1):
            entry = file.table[start + 16 * number - 12 : start + 16 * number + 4]
            list_id = read_integer(entry, 0, 4)
            levels = dict(levels_by_list.get(list_id, {}))
            offset += 4
            for _ in range(read_integer(entry, 12, 1)):
                start_value = read_integer(file.table, offset, 4)
                flags = read_integer(file.table, offset + 4, 1)
                offset += 8
                if flags & 0x20:  # The instance redefines this level.
                    levels[flags & 0xF], offset = _read_level(file.table, offset)
                    start_value = levels[flags & 0xF].start
                if flags & 0x10:
                    self._pending_restarts[number, flags & 0xF] = start_value
            self._instances[number] = (list_id, levels)

    def compute_label(self, instance: int, depth: int) -> str:
        """Advance the counter of the list `instance` at the 0-based `depth`, and return the paragraph's label."""
        list_id, levels = self._instances.get(instance, (0, {}))
        if (level := levels.get(depth)) is None:
            return ""
        if level.format_code == _BULLET_FORMAT:
            return "  " * depth + "- "
        counts = {index: count for index, count in self._counters.get(list_id, {}).items() if index <= depth}
        counts[depth] = self._pending_restarts.pop((instance, depth), counts.get(depth, level.start - 1) + 1)
        self._counters[list_id] = counts

        def format_counter(match: re.Match[str]) -> str:
            counted_level = levels.get(index := ord(match[0]), level)
            number_format = "" if level.is_legal else _NUMBER_FORMATS.get(counted_level.format_code, "")
            return format_list_number(counts.setdefault(index, counted_level.start), number_format)

        label = re.sub(r"[\x00-\x08]", format_counter, level.template)
        return f"{'  ' * depth}{label} " if label else ""


def _read_lists(file: BinaryWordFile) -> dict[int, dict[int, _Level]]:
    start, end = file.get_table_span(_LISTS)
    count = read_integer(file.table, start) if end > start else 0
    offset = start + 2 + 28 * count  # The levels of all lists follow the list entries.
    lists: dict[int, dict[int, _Level]] = {}
    for entry_offset in range(start + 2, offset, 28):
        levels = lists[read_integer(file.table, entry_offset, 4)] = {}
        for depth in range(1 if read_integer(file.table, entry_offset + 26, 1) & 1 else 9):
            levels[depth], offset = _read_level(file.table, offset)
    return lists


def _read_level(table: bytes, offset: int) -> tuple[_Level, int]:
    header = table[offset : offset + 28].ljust(28, b"\0")
    template, end = read_string(table, offset + 28 + header[24] + header[25])
    return _Level(read_integer(header, 0, 4), header[4], bool(header[5] & 4), template), end
