"""Parses markdown into blocks. No markup remains in their text, so a renderer treats all of it as data."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode as Node

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.markdown_tables import fit_row_to_width, parse_tables, split_table_row
from desktop.tools.documents.ooxml.package import strip_invalid_xml_characters
from desktop.tools.documents.spreadsheet.values import parse_cell_value

CHART_KINDS = ("column", "bar", "line", "pie")
SERIES_COLORS = ("1F4E79", "2A9D8F", "E9A03B", "C8553D", "7B6D9E", "7F8C99")


@dataclass(frozen=True)
class Span:
    text: str
    marks: tuple[str, ...] = ()  # any of "strong", "em", "s" and "code_inline"
    url: str = ""


type Spans = Sequence[Span]


@dataclass(frozen=True)
class Paragraph:
    spans: Spans
    heading_level: int = 0


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Rule:
    is_page_break: bool = False


@dataclass(frozen=True)
class Quote:
    blocks: Sequence[Block]


@dataclass(frozen=True)
class ItemList:
    items: Sequence[Sequence[Block]]
    start: int | None  # None for a bullet list


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[Spans]]  # the first row is the header, and all rows have its length
    alignments: Sequence[str]  # for each column: "start", "center" or "right"


@dataclass(frozen=True)
class Picture:
    source: str
    description: str


@dataclass(frozen=True)
class ChartSeries:
    name: str
    values: Sequence[float | None]
    labels: Sequence[str]  # the values as they were written


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    categories: Sequence[str]
    series: Sequence[ChartSeries]
    number_format: str


type Block = Paragraph | Code | Rule | Quote | ItemList | Table | Picture | Chart


def create_parser() -> MarkdownIt:
    # The "reference" rule would consume lines such as "[Name]: Ann" as link definitions.
    parser = MarkdownIt("js-default").disable("reference")
    parser.inline.ruler.before("emphasis", "times", _parse_multiplication_sign)
    return parser


def parse_blocks(markdown: str) -> list[Block]:
    """Raises ToolError for a table row with too many cells, or an invalid chart."""
    markdown = strip_invalid_xml_characters(markdown)
    return _convert_nodes(Node(create_parser().parse(markdown)).children, markdown.split("\n"))


def list_picture_sources(markdown: str) -> list[str]:
    """Return each distinct `source` of the pictures in `markdown`."""
    tokens = create_parser().parse(markdown) if "![" in markdown else []
    images = [child for token in tokens for child in token.children or () if child.type == "image"]
    return list(dict.fromkeys(unquote(str(image.attrs["src"])) for image in images))


def parse_chart(info: str, body: str) -> Chart:
    """Parse a fenced block. `info` is "chart KIND TITLE", and `body` is a table whose first column has categories."""
    _, kind, *title = [*info.split(maxsplit=2), ""]
    rows = parse_tables(body)[0].rows if body.lstrip().startswith("|") else []
    if kind not in CHART_KINDS or len(rows) < 2 or len(rows[0]) < 2:
        raise ToolError(
            f"Start a chart with ```chart KIND Title, where KIND is {', '.join(CHART_KINDS)}. "
            "Put a markdown table in it, with a column of categories and a column for each series."
        )
    categories, *columns = zip(*(row + [""] * (len(rows[0]) - len(row)) for row in rows), strict=True)
    series = [ChartSeries(name, list(map(_parse_chart_value, labels)), labels) for name, *labels in columns]
    values = [value for entry in series for value in entry.values if value]
    if kind == "pie" and (len(series) > 1 or min(values, default=0) <= 0):
        raise ToolError("A pie chart needs one series, of positive values. Use a column chart instead.")
    number_format = parse_cell_value(max((label for entry in series for label in entry.labels), key=len)).number_format
    return Chart(kind, "".join(title), categories[1:], series, number_format or "General")


def build_table(rows: Sequence[Sequence[Spans]], alignments: Sequence[str] = ()) -> Table:
    """Pad `rows` to one length. A column with no entry in `alignments` is right-aligned if it holds only numbers."""
    column_count = max(map(len, rows))
    rows = [[*row, *[()] * (column_count - len(row))] for row in rows]

    def get_alignment(index: int) -> str:
        if index < len(alignments) and alignments[index]:
            return alignments[index]
        texts = [text for row in rows[1:] if (text := join_spans(row[index]))]
        is_numeric = all(re.fullmatch(r"[-+−(]?[$€£¥]?\s?\d[\d\s.,]*[%$€£¥kM]?\)?", text) for text in texts)
        return "right" if index and texts and is_numeric else "start"

    return Table(rows, list(map(get_alignment, range(column_count))))


def join_spans(spans: Spans) -> str:
    return "".join(span.text for span in spans)


def is_right_to_left(text: str) -> bool:
    """Return whether the first strongly directional character of `text` is right-to-left."""
    return next((kind != "L" for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), False)


def _parse_chart_value(text: str) -> float | None:
    if isinstance(value := parse_cell_value(text).value, float):
        return value
    if text:
        raise ToolError(f"The chart value {text!r} is not a number. Write it as 1200.5, and put units in the header.")
    return None


def _convert_nodes(nodes: Iterable[Node], source_lines: Sequence[str]) -> list[Block]:
    blocks: list[Block] = []
    for node in nodes:
        match node.type:
            case "paragraph" if node.children[0].content == "\\newpage":
                blocks.append(Rule(is_page_break=True))
            case "heading" | "paragraph":
                heading_level = int(node.tag[1]) if node.type == "heading" else 0
                for is_picture, group in groupby(_iter_inline(node), lambda item: isinstance(item, Picture)):
                    items = list(group)
                    spans = [item for item in items if isinstance(item, Span)]
                    if is_picture:
                        blocks += [item for item in items if isinstance(item, Picture)]
                    elif join_spans(spans).strip():
                        blocks.append(Paragraph(spans, heading_level))
            case "fence" if node.info.split()[:1] == ["chart"]:
                blocks.append(parse_chart(node.info, node.content))
            case "fence" | "code_block":
                blocks.append(Code(node.content.rstrip("\n")))
            case "hr":
                blocks.append(Rule())
            case "blockquote":
                blocks.append(Quote(_convert_nodes(node.children, source_lines)))
            case "bullet_list" | "ordered_list":
                start = int(node.attrs.get("start", 1)) if node.type == "ordered_list" else None
                blocks.append(ItemList([_convert_nodes(item.children, source_lines) for item in node.children], start))
            case "table":
                blocks += _convert_table(node, source_lines)
    return blocks


def _convert_table(node: Node, source_lines: Sequence[str]) -> list[Block]:
    """Return the table, followed by the pictures that its cells refer to."""
    row_nodes = [row for section in node.children for row in section.children]
    header_cells = row_nodes[0].children
    for row in row_nodes[1:]:
        line_index = row.map[0] if row.map else 0
        # The markdown parser silently drops extra cells, so they are checked in the source line.
        fit_row_to_width(split_table_row(source_lines[line_index].lstrip("> ")), len(header_cells), line_index + 1)
    cells = [[list(_iter_inline(cell)) for cell in row.children] for row in row_nodes]
    styles = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in header_cells]
    table = build_table(
        [[[item for item in cell if isinstance(item, Span)] for cell in row] for row in cells],
        [style.replace("left", "start") for style in styles],
    )
    return [table, *(item for row in cells for cell in row for item in cell if isinstance(item, Picture))]


def _iter_inline(node: Node, style: Span = Span("")) -> Iterator[Span | Picture]:
    for child in node.children:
        if child.type == "image":
            yield Picture(unquote(str(child.attrs["src"])), child.content)
        elif child.type == "link":
            url = str(child.attrs["href"])
            is_allowed = url.lower().startswith(("http:", "https:", "mailto:"))
            yield from _iter_inline(child, replace(style, url=url) if is_allowed else style)
        elif child.children:
            marks = style.marks if child.type == "inline" else (*style.marks, child.type)
            yield from _iter_inline(child, replace(style, marks=marks))
        elif child.type == "code_inline":
            yield replace(style, text=child.content, marks=(*style.marks, child.type))
        elif text := "\n" if child.type.endswith("break") else re.sub("<br ?/?>", "\n", child.content):
            yield replace(style, text=strip_invalid_xml_characters(text))


def _parse_multiplication_sign(state: StateInline, silent: bool) -> bool:
    """Parse an asterisk between digits as text. As emphasis, it would turn 5*3*2 into 532."""
    if not re.fullmatch(r"\d\*\d", state.src[state.pos - 1 : state.pos + 2]):
        return False
    if not silent:
        state.pending += "*"
    state.pos += 1
    return True
