"""Renders the Markdown that a model writes as the plain text and the HTML of one message.

Lines are rendered one by one, because a full Markdown parser would join lines, renumber lists and drop table cells.
Both forms have the same words. Neither loads an image or hides the address of a link.
"""

import re
from functools import cache
from html import escape
from itertools import groupby
from typing import NamedTuple

lazy from markdown_it import MarkdownIt

FORWARD_SEPARATOR = "---------- Forwarded message ----------"  # the text after it is not Markdown
_HEADING_PATTERN = re.compile(r"#{1,6} +(?=\S)")
_BULLET_PATTERN = re.compile(r"[-*] +(?=\S)")
_TABLE_RULE_PATTERN = re.compile(r"\|( *:?-+:? *\|)+ *")
_MAX_MARKUP_LINE_CHARACTERS = 10_000


class RenderedText(NamedTuple):
    plain_text: str
    html: str


def render_body(source: str) -> RenderedText:
    """Return both forms of `source`. Quoted lines, fenced code and a forwarded message keep every character."""
    own_text, separator, forwarded_text = source.partition(FORWARD_SEPARATOR)
    lines = _classify_lines(own_text.removesuffix("\n").split("\n") if separator else own_text.split("\n"))
    if separator:
        lines += [("literal", line) for line in (separator + forwarded_text).split("\n")]
    blocks = [_render_block(kind, [line for _, line in group]) for kind, group in groupby(lines, lambda item: item[0])]
    return RenderedText("\n".join(block.plain_text for block in blocks), "\n".join(block.html for block in blocks))


def has_formatting(html: str) -> bool:
    """Return whether the result of `render_body` looks different from its plain text."""
    return bool(re.search(r"<(?:strong|em|code|ul|table|pre)\b", html))


def _classify_lines(lines: list[str]) -> list[tuple[str, str]]:
    classified_lines: list[tuple[str, str]] = []
    is_in_fence = False
    for index, line in enumerate(lines):
        next_line = lines[index + 1] if index + 1 < len(lines) else ""
        if re.fullmatch(r"```[\w+-]* *", line):
            is_in_fence = not is_in_fence
            continue
        if is_in_fence:
            kind = "code"
        elif line.startswith(">"):
            kind = "quote"
        elif _BULLET_PATTERN.match(line):
            kind = "bullet"
        elif line.startswith("|") and (
            _TABLE_RULE_PATTERN.fullmatch(next_line) or (classified_lines and classified_lines[-1][0] == "table")
        ):
            kind = "table"
        else:
            kind = "text"
        classified_lines.append((kind, line))
    return classified_lines


def _render_block(kind: str, lines: list[str]) -> RenderedText:
    source = "\n".join(lines)
    match kind:
        case "code":
            return RenderedText(source, f'<pre style="margin:0">{escape(source)}</pre>')
        case "literal":
            return RenderedText(source, _join_lines([escape(line) for line in lines]))
        case "quote":
            quoted_html = _join_lines([escape(line[1:].removeprefix(" ")) for line in lines])
            style = "margin:0 0 0 8px;padding-left:8px;border-left:2px solid #ccc"
            return RenderedText(source, f'<blockquote type="cite" style="{style}">{quoted_html}</blockquote>')
        case "bullet":
            items = [_render_inline(_BULLET_PATTERN.sub("", line, count=1)) for line in lines]
            items_html = "".join(f"<li>{item.html}</li>" for item in items)
            return RenderedText(
                "\n".join(f"- {item.plain_text}" for item in items),
                f'<ul style="margin-top:0;margin-bottom:0">{items_html}</ul>',
            )
        case "table":
            rows = (line.strip()[1:].removesuffix("|") for line in lines if not _TABLE_RULE_PATTERN.fullmatch(line))
            rows_html = "".join(
                f"<tr>{''.join(f'<td>{_render_inline(cell.strip()).html}</td>' for cell in row.split('|'))}</tr>"
                for row in rows
            )
            return RenderedText(
                "\n".join(_render_inline(line).plain_text for line in lines),
                f'<table border="1" cellpadding="4" style="border-collapse:collapse">{rows_html}</table>',
            )
        case _:
            rendered_lines = [_render_text_line(line) for line in lines]
            return RenderedText(
                "\n".join(line.plain_text for line in rendered_lines),
                _join_lines([line.html for line in rendered_lines]),
            )


def _render_text_line(line: str) -> RenderedText:
    if heading := _HEADING_PATTERN.match(line):
        text = _render_inline(line[heading.end() :])
        return RenderedText(text.plain_text, f"<strong>{text.html}</strong>")
    return _render_inline(line)


def _join_lines(html_lines: list[str]) -> str:
    """Return one div for each line, with runs of spaces preserved."""
    return "\n".join(f"<div>{re.sub(r'^ |(?<= ) ', '&nbsp;', line) or '&nbsp;'}</div>" for line in html_lines)


@cache
def _get_inline_parser() -> MarkdownIt:
    return MarkdownIt("zero").enable(["emphasis", "backticks", "link"])


def _render_inline(line: str) -> RenderedText:
    if len(line) > _MAX_MARKUP_LINE_CHARACTERS or not re.search(r"[*`]|\]\(", line):
        return RenderedText(line, escape(line))
    plain_text = html = ""
    closings: list[RenderedText] = []
    for token in _get_inline_parser().parseInline(line)[0].children or ():
        if token.nesting < 0:
            piece = closings.pop()
        elif token.type == "link_open":
            url = str(token.attrs["href"])
            piece = RenderedText("", "")
            link_html = (
                f'<a href="{escape(url)}">{escape(url)}</a>' if re.match("https?:|mailto:", url) else escape(url)
            )
            closings.append(RenderedText(f" ({url})", f" ({link_html})"))
        elif token.nesting > 0:
            # Underscores, and asterisks inside a word, are more often part of a name or a product, as in 2*3*4.
            is_literal = "_" in token.markup or (token.markup == "*" and plain_text[-1:].isalnum())
            piece = RenderedText(token.markup, token.markup) if is_literal else RenderedText("", f"<{token.tag}>")
            closings.append(piece if is_literal else RenderedText("", f"</{token.tag}>"))
        else:
            content_html = escape(token.content)
            is_code = token.type == "code_inline"
            piece = RenderedText(token.content, f"<code>{content_html}</code>" if is_code else content_html)
        plain_text += piece.plain_text
        html += piece.html
    return RenderedText(plain_text, html)
