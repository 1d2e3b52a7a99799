"""Converts HTML to its visible text, preserving link targets, tables, lists and quotations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

lazy from lxml import etree

from desktop.tools.documents.base.markup import format_strikethrough, format_superscript, format_table_row

MAX_NESTING_DEPTH = 200  # Text in deeper lists, quotations and tables is kept without its structure.

_INVISIBLE_TAGS = {"script", "style", "template", "svg", "select", "iframe", "xml"}
_HEADING_PREFIXES = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPH_TAGS = {"p", "title", "hr", "dl", "figure", "section", "article"}
_LINE_TAGS = {"div", "dt", "dd", "header", "footer", "nav", "main", "aside", "address", "center", "form", "summary"}
_BLOCK_TAGS = {"blockquote", "ul", "ol", "li", "table", "tr", "td", "th", "caption", "pre", *_HEADING_PREFIXES}
_DISPLAY_NONE_PATTERN = re.compile(r"(?<![-\w])display\s*:\s*none", re.IGNORECASE)
# Newsletters pad their preview text with these invisible characters.
_PADDING_PATTERN = re.compile(r"(?<!\S)[\u034f\u200b-\u200d\ufeff]+(?!\S)|\u00ad")


def html_to_text(html: str) -> str:
    # A parser target is used because lxml's tree builder silently truncates deeply nested documents.
    extractor = _HtmlTextExtractor()
    parser = etree.HTMLParser(target=extractor, encoding="utf-8", huge_tree=True)
    parser.feed(html.encode("utf-8", "replace") or b" ")
    parser.close()
    return extractor.get_text()


@dataclass
class _Block:
    """A block element whose lines are formatted when its end tag is reached."""

    tag: str = ""
    number: int = 1  # For a list, the number of its next item. For a table cell, its column span.
    lines: list[str] = field(default_factory=list)
    line_fragments: list[str] = field(default_factory=list)  # The text of the current line.
    cells: list[list[str]] = field(default_factory=list)
    has_table: bool = False

    def end_line(self, *, even_if_empty: bool = False) -> None:
        raw_text = "".join(self.line_fragments)
        self.line_fragments = []
        if self.tag == "pre":
            if raw_text:
                self.lines += raw_text.splitlines()
            elif even_if_empty:
                self.lines.append("")
        elif line := " ".join(_PADDING_PATTERN.sub("", raw_text).split()):
            self.lines.append(line)
        elif even_if_empty:
            self.add_blank_line()

    def add_blank_line(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def finish_lines(self) -> list[str]:
        self.end_line()
        while self.lines and not self.lines[-1]:
            self.lines.pop()
        return self.lines


class _HtmlTextExtractor:
    """An lxml parser target. lxml calls the methods `start`, `data`, `end` and `close`."""

    def __init__(self) -> None:
        self.block_stack = [_Block()]
        # For each open element: the block that it started, its link target and the index of its first fragment.
        self.open_elements: list[tuple[_Block | None, str, int]] = []
        self.hidden_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if (
            self.hidden_depth
            or tag in _INVISIBLE_TAGS
            or "hidden" in attributes
            or _DISPLAY_NONE_PATTERN.search(attributes.get("style", ""))
        ):
            self.hidden_depth += 1
            return
        block = self.block_stack[-1]
        new_block = None
        self._add_break_for_tag(tag)
        if tag in _BLOCK_TAGS and len(self.block_stack) <= MAX_NESTING_DEPTH:
            number = attributes.get("start" if tag == "ol" else "colspan", "")
            new_block = _Block(tag, int(number) if number.isdecimal() and len(number) < 7 else 1)
            self.block_stack.append(new_block)
        elif tag == "br":
            block.end_line(even_if_empty=True)
        elif tag == "img" and (alt := attributes.get("alt", "").strip()):
            block.line_fragments.append(f" [Image: {alt}] ")
        self.open_elements.append(
            (new_block, attributes.get("href", "").strip() if tag == "a" else "", len(block.line_fragments))
        )

    def data(self, text: str) -> None:
        if not self.hidden_depth:
            self.block_stack[-1].line_fragments.append(text)

    def end(self, tag: str) -> None:
        if self.hidden_depth:
            self.hidden_depth -= 1
            return
        started_block, target, first_index = self.open_elements.pop()
        if started_block:
            self._close_block(self.block_stack.pop(), self.block_stack[-1])
        elif target.lower().startswith(("http:", "https:", "mailto:", "tel:", "ftp:")):
            fragments = self.block_stack[-1].line_fragments
            if "".join(fragments[first_index:]).strip().rstrip("/") not in (
                target.rstrip("/"),
                target.partition(":")[2],
            ):
                fragments.append(f" ({target})")
        elif tag in ("sup", "del", "s", "strike") and (
            inner_text := "".join(self.block_stack[-1].line_fragments[first_index:])
        ):
            self.block_stack[-1].line_fragments[first_index:] = [
                format_superscript(inner_text) if tag == "sup" else format_strikethrough(inner_text)
            ]
        self._add_break_for_tag(tag)

    def close(self) -> None:
        pass

    def get_text(self) -> str:
        while len(self.block_stack) > 1:
            self._close_block(self.block_stack.pop(), self.block_stack[-1])
        return "\n".join(self.block_stack[0].finish_lines())

    def _add_break_for_tag(self, tag: str) -> None:
        block = self.block_stack[-1]
        if tag in _LINE_TAGS or tag in _PARAGRAPH_TAGS or tag in _BLOCK_TAGS:
            block.end_line()
        if tag in _PARAGRAPH_TAGS or tag in _HEADING_PREFIXES or tag in ("blockquote", "table", "pre"):
            block.add_blank_line()

    def _close_block(self, block: _Block, parent: _Block) -> None:
        lines = block.finish_lines()
        parent.has_table |= block.has_table or block.tag == "table"
        if block.tag in ("td", "th") and parent.tag == "tr":
            parent.cells += [lines, *[[] for _ in range(min(block.number, 50) - 1)]]
        elif block.tag == "tr":
            parent.lines += lines + _format_row(block)
        elif block.tag == "blockquote":
            parent.lines += [f"> {line}".rstrip() for line in lines]
        elif block.tag == "li" and lines:
            bullet = f"{parent.number}. " if parent.tag == "ol" else "- "
            parent.lines += [bullet + lines[0], *(f"  {line}" for line in lines[1:] if line)]
            parent.number += 1
        elif block.tag in _HEADING_PREFIXES and lines:
            parent.lines.append(_HEADING_PREFIXES[block.tag] + " ".join(filter(None, lines)))
        else:
            parent.lines += lines


def _format_row(row: _Block) -> list[str]:
    """Format `row` as a table row, or as plain lines if it belongs to a layout table, as is common in mail."""
    if len(row.cells) < 2 or not any(row.cells) or any(len(cell) > (1 if row.has_table else 8) for cell in row.cells):
        return [line for cell in row.cells for line in cell]
    if row.has_table and sum(map(bool, row.cells)) == 1:
        return next(filter(None, row.cells))
    return [format_table_row(["\n".join(filter(None, cell)) for cell in row.cells])]
