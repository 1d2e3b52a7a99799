"""Splits Markdown into segments that render independently, so that streaming re-renders only the last segment.

A boundary depends only on the preceding text and the next line, so the segments do not depend on the chunk sizes.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property

SOFT_LIMIT_CHARACTERS = 500  # A longer segment ends at the next block or list item.
HARD_LIMIT_CHARACTERS = 3000  # A longer segment ends at the next line, and a longer line is split.
MAX_CODE_LINES = 30
MAX_TABLE_ROWS = 16
MAX_FIGURE_CHARACTERS = 10_000  # A longer diagram or formula is shown as code.
_FIGURE_KINDS_BY_LANGUAGE = {"mermaid": "diagram", "math": "display"}
_MATH_FENCES = {"$$": "$$", "\\[": "\\]"}  # Maps an opening line to its closing line.

_CODE_FENCE_PATTERN = re.compile(r"( *(?:[-*+] +|\d{1,9}[.)] +)?)(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")
_LIST_ITEM_PATTERN = re.compile(r"(?:[-*+]|(\d{1,9})[.)]) ")
_INLINE_MARKUP_PATTERN = re.compile(
    r"(```(?s:.*?)```)|(?<!\d)\*\*(\S.*?)\*\*|`([^`\n]+)`|\[([^\[\]\n]+)\]\(http[^)\s]+\)"
)
_CELL_SEPARATOR_PATTERN = re.compile(r"(?<!\\)\|")
_TABLE_DELIMITER_PATTERN = re.compile(r" {0,3}\|? *:?-+:? *(\| *:?-+:? *)*\|? *$")


@dataclass(frozen=True)
class MarkdownSegment:
    source: str = ""
    language: str | None = None  # None for prose. For fenced code, its language, which may be "".
    is_continuation: bool = False  # True if it continues the previous segment's code block, list or table.
    has_continuation: bool = False  # True if the code block continues in the next segment.
    table_header: str = ""  # For a continued table, the table's lines in its first segment.
    is_indented: bool = False
    figure_kind: str = ""  # "diagram" or "display" for a fence that is closed and is drawn.

    @cached_property  # The find bar reads this for every segment on each keystroke.
    def plain_text(self) -> str:
        """An approximation of the displayed text that needs no rendering."""
        return _INLINE_MARKUP_PATTERN.sub(r"\1\2\3\4", self.source) if self.language is None else self.source


class MarkdownSplitter:
    """An incremental splitter. `feed_text` appends each completed segment to `finished_segments`."""

    def __init__(self) -> None:
        self.finished_segments: list[MarkdownSegment] = []
        self._open_segment = MarkdownSegment()
        self._lines: list[str] = []
        self._character_count = 0
        self._partial_line = ""
        self._fence = ""  # The opening marker of the current code fence.
        self._fence_indent = 0
        self._nested_fence_count = 0  # The number of open fences inside a Markdown code block.
        self._table_lines: list[str] = []  # The current table's lines in its first segment.
        self._table_row_count = 0
        # The number of the last ordered list item, as displayed and as written in the source.
        self._displayed_item_number = self._source_item_number = 0

    def feed_text(self, text: str) -> None:
        *lines, partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            self._process_line(self._split_long_line(line).removesuffix("\r"))
        self._partial_line = self._split_long_line(partial_line)

    def get_open_segment(self) -> MarkdownSegment | None:
        """Return the unfinished segment with the text received so far, or None if it is empty."""
        partial_line = self._partial_line.removesuffix("\r")
        if self._fence:
            partial_line = "" if partial_line.strip(" " + self._fence[0]) == "" else self._dedent_line(partial_line)
        source = "\n".join([*self._lines, partial_line] if partial_line else self._lines)
        return replace(self._open_segment, source=source) if source.strip() or self._fence else None

    def _split_long_line(self, line: str) -> str:
        """Process the leading chunks of a `line` longer than HARD_LIMIT_CHARACTERS, and return the remainder."""
        start = 0
        while len(line) - start > HARD_LIMIT_CHARACTERS:
            end = (
                line.rfind(" ", start + HARD_LIMIT_CHARACTERS // 2, start + HARD_LIMIT_CHARACTERS) + 1
                or start + HARD_LIMIT_CHARACTERS
            )
            self._process_line(line[start:end])
            start = end
        return line[start:]

    def _process_line(self, line: str) -> None:
        if self._fence:
            segment = self._open_segment
            figure_kind = "" if segment.is_continuation else _FIGURE_KINDS_BY_LANGUAGE.get(segment.language or "", "")
            if self._is_closing_fence(line):
                if figure_kind and "".join(self._lines).strip():
                    self._open_segment = replace(self._open_segment, language=None, figure_kind=figure_kind)
                self._finish_segment(MarkdownSegment())
                self._fence = ""
                return
            is_full = len(self._lines) >= MAX_CODE_LINES or self._character_count > HARD_LIMIT_CHARACTERS
            if self._character_count > MAX_FIGURE_CHARACTERS if figure_kind else is_full:
                self._open_segment = replace(self._open_segment, has_continuation=True)
                self._finish_segment(replace(self._open_segment, is_continuation=True, has_continuation=False))
            line = self._dedent_line(line)
        elif line.strip() in _MATH_FENCES and not self._has_open_formula():
            self._finish_segment(MarkdownSegment(language="math"))
            self._fence = _MATH_FENCES[line.strip()]
            self._fence_indent = len(line) - len(line.lstrip())
            self._table_lines = []
            return
        elif fence_match := _CODE_FENCE_PATTERN.match(line):
            if fence_match[1].strip():  # The fence is the list item's only content, so emit an empty item before it.
                self._process_line(fence_match[1] + "&nbsp;")
            self._finish_segment(MarkdownSegment(language=fence_match[3], is_indented=bool(fence_match[1])))
            self._fence = fence_match[2]
            self._fence_indent = len(fence_match[1])
            self._table_lines = []
            return
        else:
            line = self._process_prose_line(line)
        self._lines.append(line)
        self._character_count += len(line) + 1

    def _has_open_formula(self) -> bool:
        return sum(line.count("$$") for line in self._lines) % 2 == 1

    def _is_closing_fence(self, line: str) -> bool:
        if self._fence in _MATH_FENCES.values():
            if is_closing := line.rstrip().endswith(self._fence):
                self._lines += filter(None, [line.strip().removesuffix(self._fence)])
            return is_closing
        stripped_line = line.lstrip()
        if not stripped_line.startswith(self._fence) or len(line) - len(stripped_line) >= self._fence_indent + 4:
            return False
        if stripped_line.rstrip().strip(self._fence[0]):
            # Models rarely use a longer outer fence, so count the fences that open inside a Markdown block.
            if self._open_segment.language in ("markdown", "md"):
                self._nested_fence_count += 1
            return False
        is_closing = self._nested_fence_count == 0
        self._nested_fence_count = max(0, self._nested_fence_count - 1)
        return is_closing

    def _process_prose_line(self, line: str) -> str:
        """Update the table and list state, finish the segment if needed, and return the line to append."""
        previous_line = self._lines[-1] if self._lines else ""
        if not line.strip():
            self._table_lines = []
        elif self._table_lines:
            if self._table_row_count >= MAX_TABLE_ROWS or self._character_count > HARD_LIMIT_CHARACTERS:
                self._finish_segment(MarkdownSegment(is_continuation=True, table_header="\n".join(self._table_lines)))
            column_count = len(_CELL_SEPARATOR_PATTERN.findall(self._table_lines[1].strip(" |"))) + 1
            line = _escape_extra_pipes(line, column_count)
            if not self._open_segment.table_header:
                self._table_lines.append(line)
            self._table_row_count += 1
        elif "|" in line and "|" in previous_line and _TABLE_DELIMITER_PATTERN.match(line):
            self._table_lines = [previous_line, line]
            self._table_row_count = 0
        else:
            item_match = _LIST_ITEM_PATTERN.match(line)
            starts_block = not previous_line.strip() and not line[0].isspace()
            if item_match and item_match[1]:
                line = f"{self._number_list_item(int(item_match[1]), previous_line)}{line[len(item_match[1]) :]}"
            elif item_match or starts_block or line[0] == "#":
                self._displayed_item_number = self._source_item_number = 0
            max_characters = SOFT_LIMIT_CHARACTERS if item_match or starts_block else HARD_LIMIT_CHARACTERS
            if self._character_count > max_characters or (starts_block and self._open_segment.table_header):
                self._finish_segment(MarkdownSegment(is_continuation=not starts_block))
        return line

    def _number_list_item(self, source_number: int, previous_line: str) -> int:
        """Return the number to display for an ordered list item.

        Markdown ignores all numbers but the first, so an item that breaks the sequence starts a new segment.
        """
        expected_number = self._displayed_item_number + 1
        # Some lists number every item "1.".
        self._displayed_item_number = (
            expected_number if source_number == self._source_item_number == 1 else source_number
        )
        self._source_item_number = source_number
        if expected_number not in (1, self._displayed_item_number):
            has_intro_line = (
                source_number == 1 and previous_line[:1].strip() and not _LIST_ITEM_PATTERN.match(previous_line)
            )
            if has_intro_line:
                self._lines.insert(-1, "")
            self._finish_segment(MarkdownSegment(is_continuation=not has_intro_line))
        return self._displayed_item_number

    def _dedent_line(self, line: str) -> str:
        return line[min(self._fence_indent, len(line) - len(line.lstrip(" "))) :]

    def _finish_segment(self, next_segment: MarkdownSegment) -> None:
        source = "\n".join(self._lines)
        if source.strip() or self._fence:
            self.finished_segments.append(replace(self._open_segment, source=source))
        self._open_segment = next_segment
        self._lines = []
        self._character_count = 0
        self._table_row_count = 0


def _escape_extra_pipes(row: str, column_count: int) -> str:
    """Escape the pipes in `row` that exceed `column_count` cells.

    The parser would drop the surplus cells, and their pipes are usually meant as text.
    """

    def split_cells() -> list[str]:
        return _CELL_SEPARATOR_PATTERN.split(row.strip().removeprefix("|").removesuffix("|"))

    if len(split_cells()) > column_count:
        row = re.sub(r"`[^`]+`", lambda match: _CELL_SEPARATOR_PATTERN.sub(r"\\|", match[0]), row)
    if len(cells := split_cells()) > column_count:
        row = "|".join(["", *cells[: column_count - 1], "\\|".join(cells[column_count - 1 :]), ""])
    return row


def split_markdown(text: str) -> list[MarkdownSegment]:
    splitter = MarkdownSplitter()
    splitter.feed_text(text.removesuffix("\n") + "\n")
    open_segment = splitter.get_open_segment()
    return [*splitter.finished_segments, open_segment] if open_segment else splitter.finished_segments
