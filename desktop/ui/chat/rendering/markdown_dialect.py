"""A Markdown parser for model output. Strict CommonMark would drop characters from arithmetic and paths."""

import html
import re
from typing import Any
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis

from desktop.ui.chat.rendering.figures import format_placeholder
from desktop.ui.chat.rendering.file_references import FILE_LINK_PATTERN, parse_link_target

_LINE_BREAK_PATTERN = re.compile(r"<br ?/?>", re.I)
_WINDOWS_PATH_PATTERN = re.compile(r"(?:\b[A-Za-z]:|%\w+%|~)(?:\\[^\\\s]+)*$")
_LITERAL_MARKER_PATTERN = re.compile(r"(?<=[0-9A-Za-z)])\*(?=[0-9A-Za-z(])|(?<=\d)\*\*(?=\d)|__[a-z][a-z_]*__")
_CHECKBOX_SYMBOLS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_DISPLAY_MATH_PATTERN = re.compile(r"\$\$([^$`]{1,2000})\$\$|\\\[(?=\s|[^\]]*[\\=^_][^\]])([^`]{1,2000}?)\\\]")
# The closing dollar sign must follow a non-space and not precede a word, so "$5 and $10" and "$5-$10" do not match.
_INLINE_MATH_PATTERN = re.compile(
    r"(?<![\w$])\$(?=[^\s$,.)])([^$`\n]{1,500})(?<=[^\s(/-])\$(?![\w${])|\\\(([^`\n]{1,500}?)\\\)"
)
_AMOUNT_PATTERN = re.compile(r"\d[^\\^_=+]*\s[^\\^_=+]*")  # as in "$5 or 10$"
_FOOTNOTE_PATTERN = re.compile(r"\[\^(\w{1,20})\](:(?= ))?")
_FIRST_CJK_CHARACTER = "\u2e80"


def create_parser(indented_code: bool) -> MarkdownIt:
    """Create a parser that emits no raw HTML or images. `indented_code` enables indented code blocks."""
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "linkify": True})
    # Fuzzy matching would turn a file name such as notes.md into a link.
    parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # type: ignore[union-attr]
    parser.validateLink = _is_allowed_link  # type: ignore[method-assign]
    parser.inline.ruler.before("escape", "literal_text", _parse_literal_text)
    parser.inline.ruler.before("escape", "math", _parse_math)
    parser.inline.ruler.before("link", "file_link", _parse_file_link)
    parser.inline.ruler.before("link", "footnote", _parse_footnote)
    parser.inline.ruler.at("emphasis", _parse_emphasis)
    parser.core.ruler.before("inline", "checkboxes", _replace_checkboxes)
    # Images are disabled because Qt would load their URLs. Reference definitions are disabled because they apply only
    # within their own segment, and would disappear from the output.
    disabled_rules = ["image", "reference", *([] if indented_code else ["code"])]
    return parser.enable(["table", "strikethrough", "linkify"]).disable(disabled_rules)


def _is_allowed_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))


def _parse_literal_text(state: StateInline, silent: bool) -> bool:
    """An inline rule for <br>, images, and markers or backslashes that are meant as literal text."""
    source = state.src
    offset = state.pos
    char = source[offset]
    literal_text = ""
    # <br> is the only way to break a line in a table cell.
    if char == "<" and (match := _LINE_BREAK_PATTERN.match(source, offset, state.posMax)):
        if not silent:
            state.push("hardbreak", "br", 0)
        state.pos = match.end()
        return True
    # Skipping the "!" turns an image into a link.
    if char == "!" and re.match(r"!\[[^\]]+\]\(http", source[offset : offset + 300]):
        state.pos += 1
        return True
    if char in "*_" and (match := _LITERAL_MARKER_PATTERN.match(source, offset, state.posMax)):
        literal_text = match[0]
    elif char == "\\" and source[offset + 1 : offset + 2] in tuple("._$#([{!@+-"):
        literal_text = char if _WINDOWS_PATH_PATTERN.search(source, max(0, offset - 260), offset) else ""
    if not silent:
        state.pending += literal_text
    state.pos += len(literal_text)
    return bool(literal_text)


def _push_html(state: StateInline, silent: bool, match: re.Match[str], content: str) -> bool:
    """Consume `match` and emit the HTML `content`, whose untrusted parts the caller has escaped."""
    if not silent:
        state.push("html_inline", "", 0).content = content
    state.pos = match.end()
    return True


def _parse_math(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] in "$\\":
        for kind, pattern in (("display", _DISPLAY_MATH_PATTERN), ("inline", _INLINE_MATH_PATTERN)):
            match = pattern.match(state.src, state.pos, state.posMax)
            if match and not _AMOUNT_PATTERN.fullmatch(match[1] or ""):
                return _push_html(state, silent, match, format_placeholder(kind, (match[1] or match[2]).strip()))
    return False


def _parse_file_link(state: StateInline, silent: bool) -> bool:
    match = FILE_LINK_PATTERN.match(state.src, state.pos, state.posMax)
    if not (match and (path := parse_link_target(match[2]))):
        return False
    label = html.escape(match[1].strip("`*"))
    return _push_html(state, silent, match, f'<a href="preview:{quote(path, safe="", errors="replace")}">{label}</a>')


def _parse_footnote(state: StateInline, silent: bool) -> bool:
    """Show a reference and its definition in place, because they are usually in different segments."""
    match = _FOOTNOTE_PATTERN.match(state.src, state.pos, state.posMax)
    return match is not None and _push_html(state, silent, match, f"<sup>[{match[1]}]</sup>")


def _parse_emphasis(state: StateInline, silent: bool) -> bool:
    """Allow ** next to CJK characters without the space that CommonMark requires after punctuation."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    previous_char = state.src[start - 1 : start]
    next_char = state.src[state.pos : state.pos + 1]
    if state.src[start : state.pos] == "**" and max(previous_char, next_char) >= _FIRST_CJK_CHARACTER:
        for delimiter in state.delimiters[-2:]:
            delimiter.open = bool(next_char.strip())
            delimiter.close = bool(previous_char.strip())
    return True


def _replace_checkboxes(state: Any) -> None:
    for opening_token, token in zip(state.tokens, state.tokens[2:], strict=False):
        if (
            opening_token.type == "list_item_open"
            and token.type == "inline"
            and (symbol := _CHECKBOX_SYMBOLS.get(token.content[:4]))
        ):
            token.content = symbol + token.content[4:]
