"""Splits markdown into the contents of slides, and estimates the height of their text."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from desktop.agent.tool import ToolError
from desktop.tools.documents.markdown.blocks import (
    Block,
    Chart,
    Code,
    ItemList,
    Paragraph,
    Picture,
    Quote,
    Span,
    Spans,
    Table,
    create_parser,
    join_spans,
    parse_blocks,
)

# A fenced block is matched first, so that a "Notes:" line or a comment inside it stays code.
_NOTES_PATTERN = re.compile(
    r"^```.*?^```|<!--\s*(?:notes?:)?(?P<comment>.*?)-->|^(?:> ?)?(?:speaker )?notes:(?P<notes>.*)",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)

type Visual = Table | Picture | Chart


@dataclass(frozen=True)
class TextLine:
    spans: Spans
    level: int = 0
    is_list_item: bool = False
    list_start: int | None = None  # the first number of its list, if that is numbered


@dataclass(frozen=True)
class SlideContent:
    title: Spans
    lines: Sequence[TextLine] = field(default_factory=list)
    visuals: Sequence[Visual] = field(default_factory=list)
    notes: str = ""


def parse_slides(markdown: str) -> list[SlideContent]:
    """Return one slide for each level 1 heading, and one for any text before the first."""
    source_lines = markdown.split("\n")
    tokens = create_parser().parse(markdown)
    starts = [token.map[0] for token in tokens if token.tag == "h1" and token.map and token.level == 0]
    if not starts:
        raise ToolError("The content has no slides. Start each slide with a heading, such as: # Results")
    sections = ("\n".join(source_lines[start:end]) for start, end in pairwise([0, *starts, len(source_lines)]))
    return [_parse_slide(section) for section in sections if section.strip()]


def estimate_line_count(text: str, width_points: float, font_points: float) -> int:
    """Estimate how many lines `text` takes when it wraps at `width_points`."""
    widths_em = (
        sum(1 if unicodedata.east_asian_width(character) in "WF" else 0.54 for character in line)
        for line in text.split("\n")
    )
    return sum(max(1, math.ceil(width * font_points / max(width_points, 1))) for width in widths_em)


def estimate_text_height(line: TextLine, width_points: float, font_points: float) -> float:
    """Estimate the height of `line` in points, including the space before it."""
    line_count = estimate_line_count(join_spans(line.spans), width_points - 40 - 30 * line.level, font_points)
    return (line_count * 1.2 + 0.5) * font_points


def _parse_slide(markdown: str) -> SlideContent:
    notes = []

    def extract_notes(match: re.Match[str]) -> str:
        if not match.lastgroup:
            return match[0]
        notes.append(match[match.lastgroup].strip())
        return ""

    blocks = parse_blocks(_NOTES_PATTERN.sub(extract_notes, markdown))
    title: Spans = ()
    if blocks and isinstance(first := blocks[0], Paragraph) and first.heading_level == 1:
        title, blocks = first.spans, blocks[1:]
    items = list(_flatten_blocks(blocks, 0))
    lines = [item for item in items if isinstance(item, TextLine)]
    return SlideContent(title, lines, [item for item in items if not isinstance(item, TextLine)], "\n".join(notes))


def _flatten_blocks(blocks: Sequence[Block], level: int) -> Iterator[TextLine | Visual]:
    for block in blocks:
        match block:
            case Paragraph(spans, heading_level):
                yield TextLine(_add_mark(spans, "strong") if heading_level else spans, level)
            case Code(text):
                yield TextLine([Span(text, ("code_inline",))], level)
            case Quote(children):
                for item in _flatten_blocks(children, level):
                    yield replace(item, spans=_add_mark(item.spans, "em")) if isinstance(item, TextLine) else item
            case ItemList(items, start):
                for children in items:
                    if children and isinstance(first := children[0], Paragraph):
                        yield TextLine(first.spans, level, is_list_item=True, list_start=start)
                        children = children[1:]
                    yield from _flatten_blocks(children, min(level + 1, 8))
            case Table() | Picture() | Chart():
                yield block


def _add_mark(spans: Spans, mark: str) -> Spans:
    return [replace(span, marks=(*span.marks, mark)) for span in spans]
