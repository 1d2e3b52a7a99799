"""Renders Markdown and code as the HTML subset that Qt supports. The input is escaped, so it cannot inject HTML."""

import html
import re
from functools import cache, lru_cache
from itertools import cycle
from typing import Any

lazy from pygments.lexers import LEXERS, get_lexer_by_name

from desktop.ui.chat.rendering import figures
from desktop.ui.chat.timeline.rows import TextRow
from desktop.ui.chat.timeline.segments import MarkdownSegment
from desktop.ui.widgets.controls import CONTENT_WIDTH_PIXELS
from desktop.ui.widgets.theme import MONO_FONT_FAMILY, scale_pixels, theme
lazy from desktop.ui.chat.rendering.markdown_dialect import create_parser

CHARACTER_WIDTH_PIXELS = 8.2  # The approximate width of a lowercase letter, including the spacing that a table needs.
CELL_PATTERN = re.compile(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", re.S)
_WIDE_CHARACTER_PATTERN = re.compile(r"[A-Z0-9]")
_LIST_CONTINUATION_PATTERN = re.compile(r"\A\s*?^ |^ {4,}(?:[-*+]|\d+[.)]) ", re.M)
_lexers: dict[str, Any] = {}


@cache
def _get_parser(indented_code: bool = False) -> Any:
    return create_parser(indented_code)


def preload_parser() -> None:
    """Import and initialize the parser. Call this on a worker thread, so that the first reply does not wait for it."""
    _get_parser().render("*a* https://example.org")


def build_style_sheet() -> str:
    colors = theme.colors
    return f"""
        p, li, h1, h2, h3, h4, h5, h6 {{ line-height: 130%; }}
        p, ul, ol, table, pre, blockquote {{ margin-top: 0; margin-bottom: {scale_pixels(10)}px; }}
        li {{ margin-bottom: {scale_pixels(3)}px; }} li ul, li ol, li p {{ margin-bottom: {scale_pixels(3)}px; }}
        .h1, .h2, .h3, .h4, .h5, .h6 {{ font-weight: 600;
            margin-top: {scale_pixels(8)}px;
            margin-bottom: {scale_pixels(6)}px; }}
        .h1 {{ font-size: {scale_pixels(20)}px; }}
        .h2 {{ font-size: {scale_pixels(17)}px; }}
        .h3 {{ font-size: {scale_pixels(15)}px; }}
        strong {{ font-weight: 600; }}
        a {{ color: {colors["accent"]}; }}
        code {{ font-family: "{MONO_FONT_FAMILY}"; font-size: {scale_pixels(12.5)}px;
            background-color: {colors["hover"]}; }}
        .figure {{ line-height: 100%; white-space: pre-wrap; }}
        pre {{ white-space: pre-wrap; }}
        blockquote {{ color: {colors["muted"]}; margin-left: {scale_pixels(16)}px; }}
        table {{ border-collapse: collapse; }} .nowrap {{ white-space: nowrap; }}
        hr {{ background-color: {colors["border"]}; }}
        th {{ font-weight: 600; text-align: left; border-bottom: 1px solid {colors["border"]}; }}
        td {{ border-bottom: 1px solid {colors["rule"]}; }}
        .code {{ font-family: "{MONO_FONT_FAMILY}";
            font-size: {scale_pixels(12)}px;
            white-space: pre-wrap;
            line-height: 140%;
            margin: 0; }}
        .keyword {{ color: {colors["keyword"]}; }}
        .name {{ color: {colors["name"]}; }}
        .comment {{ color: {colors["muted"]}; }}
        .string {{ color: {colors["added"]}; }}
        .number {{ color: {colors["pending"]}; }}
        .deleted {{ color: {colors["removed"]}; }}
    """


def render_plain_text(text: str) -> str:
    return f'<p style="white-space: pre-wrap">{html.escape(text)}</p>'


def render_portable_html(markdown: str) -> str:
    """Return `markdown` as HTML for other applications. A link to a local file becomes its label."""
    rendered_html = re.sub(r'<a href="preview:[^"]*">(.*?)</a>', r"\1", _get_parser().render(markdown))
    return rendered_html.replace("<table>", '<table border="1" cellspacing="0" cellpadding="4">')


def render_row(row: TextRow, width: int = CONTENT_WIDTH_PIXELS) -> str:
    preceding_code = row.previous_row.segment.source if row.previous_row and row.segment.is_continuation else ""
    return figures.insert_figures(render_segment(row.segment, preceding_code, width), width)


def render_segment(segment: MarkdownSegment, preceding_code: str = "", width: int = CONTENT_WIDTH_PIXELS) -> str:
    """Return `segment` as HTML for `width` pixels. `preceding_code` is the source of the segment that it continues."""
    if segment.figure_kind:
        return f'<p class="figure">{figures.format_placeholder(segment.figure_kind, segment.source)}</p>'
    if segment.language is not None:
        return f'<p class="code">{_highlight_code(segment.source, segment.language, preceding_code) or " "}</p>'
    table_header = "\n".join(segment.table_header.split("\n", 2)[:2])
    # Indented lines are not code if the segment starts inside a list, or if they are list items.
    has_indented_code = "\n\n    " in segment.source and not _LIST_CONTINUATION_PATTERN.search(segment.source)
    rendered_html: str = (_get_parser(True) if has_indented_code else _get_parser()).render(
        f"{table_header}\n{segment.source}"
    )
    # Headings become paragraphs, because Qt ignores the style sheet's font size for them.
    rendered_html = re.sub(r"<h(\d)>(.*?)</h\1>", r'<p class="h\1">\2</p>', rendered_html, flags=re.S)
    rendered_html = re.sub(r'<ol start="(\d+)"(?=>(.*))', _widen_list_indent, rendered_html, flags=re.S)
    if "<table>" in rendered_html:
        header_tables = [_render_table_header(segment.table_header)] if table_header else []
        rendered_html = re.sub(
            r"<table>(.*?)</table>",
            lambda match: _render_table(match[1], header_tables.pop() if header_tables else match[1], width),
            rendered_html,
            flags=re.S,
        )
        if table_header:
            rendered_html = re.sub(r"<thead>.*?</thead>", "", rendered_html, count=1, flags=re.S)
    return rendered_html.replace("<br />\n", "<br />").replace("\n</code></pre>", "</code></pre>").strip()


def _widen_list_indent(match: re.Match[str]) -> str:
    """Add a margin to an ordered list whose numbers exceed two digits, because Qt would clip 100 to 00."""
    digit_count = len(str(int(match[1]) + match[2].count("<li>") - 1))
    if digit_count <= 2:
        return match[0]
    return f'{match[0]} style="margin-left: {scale_pixels(9 * (digit_count - 2))}px"'


@lru_cache(4)
def _render_table_header(source: str) -> str:
    return str(_get_parser().render(source))


def _render_table(rows_html: str, first_segment_html: str, width: int) -> str:
    """Return a table of `rows_html`. Column widths come from `first_segment_html`, so that all segments align."""
    cell_texts = [html.unescape(re.sub(r"<[^>]*>", " ", cell)) for cell in CELL_PATTERN.findall(first_segment_html)]
    column_count = first_segment_html.count("</th>")
    columns = [cell_texts[index::column_count] for index in range(column_count)]
    # Each column fits its longest word, so that no number wraps. Columns with longer text share the remaining width.
    min_widths = [
        min(24, max(map(_estimate_text_width, " ".join(column).split()), default=1)) + 2 for column in columns
    ]
    preferred_widths = [min(60, max(map(_estimate_text_width, column))) + 3 for column in columns]
    character_pixels = CHARACTER_WIDTH_PIXELS * theme.scale
    growth_fraction = min(
        1, max(0, width / character_pixels - sum(min_widths)) / (sum(preferred_widths) - sum(min_widths))
    )
    weights = [
        minimum + growth_fraction * (preferred - minimum)
        for minimum, preferred in zip(min_widths, preferred_widths, strict=True)
    ]
    width_percentages = cycle(100 * weight / sum(weights) for weight in weights)
    cells_html = re.sub(r"<t[hd](?=[ >])", lambda cell: f'{cell[0]} width="{next(width_percentages):.1f}%"', rows_html)
    # Qt omits the bottom border of a cell that has a style attribute.
    cells_html = cells_html.replace('style="text-align:', 'align="')
    # A cell with one word, such as a number, widens its column instead of wrapping.
    cells_html = re.sub(r"(<td[^>]*)(?=>(?:<\w+>)*[^\s<]{1,30}(?:</\w+>)*</td>)", r'\1 class="nowrap"', cells_html)
    min_width = round(sum(min_widths) * character_pixels)
    table_width = min_width if min_width > width else "100%"  # `TextBlock` scrolls a wider table horizontally.
    return f'<table width="{table_width}" cellspacing="0" cellpadding="6">{cells_html}</table>'


def _estimate_text_width(text: str) -> float:
    """Return the approximate width of `text`, in units of one lowercase letter."""
    return len(text) + 0.2 * len(_WIDE_CHARACTER_PATTERN.findall(text))


def has_lexer(language: str) -> bool:
    """Return whether `language` needs no call to `load_lexer`."""
    return not language or language.lower() in _lexers


def load_lexer(language: str) -> None:
    """Load and cache the Pygments lexer for `language`.

    Call this on a worker thread, because compiling a lexer would block the UI. Code is rendered without highlighting
    until it has loaded.
    """
    name = language.lower()
    # WORKAROUND: LEXERS is undocumented, but get_lexer_by_name() scans for plugins when given an unknown name.
    is_known = any(name in aliases for _, _, aliases, _, _ in LEXERS.values())
    _lexers[name] = get_lexer_by_name(name, stripnl=False, ensurenl=True) if is_known else None


@cache
def _get_css_class(token: Any) -> str:
    token_types_by_class = {
        "comment": ("Comment", "Generic.Subheading"),
        "keyword": ("Keyword", "Operator.Word"),
        "string": ("Literal.String", "Generic.Inserted"),
        "number": ("Literal.Number",),
        "name": ("Name.Function", "Name.Class", "Name.Builtin", "Name.Tag", "Name.Decorator", "Name.Attribute"),
        "deleted": ("Generic.Deleted",),
    }
    return next(
        (name for name, token_types in token_types_by_class.items() if ".".join(token).startswith(token_types)), ""
    )


def _highlight_code(code: str, language: str, preceding_code: str) -> str:
    if not (lexer := _lexers.get(language.lower())):
        return html.escape(code)
    # Lex from the last unindented line of `preceding_code`, to detect a string or comment that is still open.
    block_offsets = [match.start() for match in re.finditer(r"(?:\A|(?<=\n\n))\S", preceding_code)]
    context_code = preceding_code[block_offsets[-1] :] + "\n" if block_offsets else ""
    html_parts = []
    end = len(context_code) + len(code)
    for offset, token, text in lexer.get_tokens_unprocessed(f"{context_code}{code}\n"):
        if text := html.escape(text[max(0, len(context_code) - offset) : max(0, end - offset)]):
            html_parts.append(f'<span class="{name}">{text}</span>' if (name := _get_css_class(token)) else text)
    return "".join(html_parts)
