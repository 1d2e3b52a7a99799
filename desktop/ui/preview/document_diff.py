"""Shows the diff of a document as a page with redlines, and the diff of a workbook as a grid."""

import html
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest

from PySide6.QtWidgets import QStackedLayout, QWidget

from desktop.agent.approval.previews import DiffPreview, escape_invisible, escape_single_line
from desktop.ui.preview.grid import ROW_HEIGHT_PIXELS, GridCell, create_grid
from desktop.ui.preview.long_text import LongTextView, iter_patch_lines
from desktop.ui.preview.page_view import PageView
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, LayoutItem, create_column, create_row
from desktop.ui.widgets.theme import scale_pixels

MAX_PAGE_CHARACTERS = 30_000  # A longer patch is shown as lines, which load in batches.
MAX_GRID_CHARACTERS = 300_000
MAX_SHEETS = 4
_MAX_COMPARED_WORDS = 400
_ROW_PATTERN = re.compile(r"(?:(.*?), row )??(\d+): (.*)")
_HEADING_PATTERN = re.compile(r"#{1,6} ")
_DELIMITER_ROW_PATTERN = re.compile(r"\|( *:?-{3,}:? *\|)+")

type SheetRows = dict[int, list[GridCell]]


def create_diff_view(preview: DiffPreview, max_rows: int) -> QWidget:
    """Create the view for `preview.layout`, with a button that switches to the plain line diff."""
    line_view = LongTextView("Differences", iter_patch_lines(preview.patch), is_diff=True, max_rows=max_rows)
    document_view = None
    if preview.layout == "page" and len(preview.patch) <= MAX_PAGE_CHARACTERS:
        document_view = _create_page(preview, max_rows)
    elif preview.layout == "grid" and len(preview.patch) <= MAX_GRID_CHARACTERS:
        document_view = _create_grids(preview, max_rows)
    if not document_view:
        return line_view

    def toggle_view() -> None:
        stack.setCurrentIndex(1 - stack.currentIndex())
        button.set_label(f"Show as a {preview.layout}" if stack.currentIndex() else "Show as lines")

    stack = QStackedLayout()
    stack_frame = Frame(layout=stack)
    stack_frame.setFixedHeight(
        document_view.sizeHint().boundedTo(document_view.maximumSize()).expandedTo(document_view.minimumSize()).height()
    )
    stack.addWidget(document_view)
    stack.addWidget(line_view)
    button = Button("Show as lines", toggle_view, "small")
    return Frame(layout=create_column(stack_frame, create_row(STRETCH, button, margins=(0, 0, 10, 0)), spacing=2))


def _create_page(preview: DiffPreview, max_rows: int) -> QWidget:
    page = PageView("Document", render_redlines(preview.patch))
    page.setAccessibleDescription(escape_invisible(preview.patch))  # a screen reader does not announce redlines
    document = page.document().clone(page)
    document.setTextWidth(scale_pixels(640))
    page.setFixedHeight(min(int(document.size().height()) + 4, scale_pixels(22) * max_rows))
    return page


def _iter_line_pairs(patch: str) -> Iterator[tuple[str | None, str | None]]:
    """Yield the old and new text of each line. None marks an added or removed line, and two mark a gap."""
    lines = escape_invisible(patch).split("\n")[1:]
    for is_changed, run in groupby(lines, lambda line: line.startswith(("+", "-"))):
        run_lines = list(run)
        if is_changed:
            yield from zip_longest(*([line[1:] for line in run_lines if line[0] == sign] for sign in "-+"))
        else:
            yield from ((line[1:], line[1:]) if line.startswith(" ") else (None, None) for line in run_lines)


def render_redlines(patch: str) -> str:
    """Return `patch` as HTML. Removed words are struck out, and added words are underlined unless the file is new."""
    is_new_file = patch.startswith("@@ -0,0 ")
    blocks = []
    for old_line, new_line in _iter_line_pairs(patch):
        line = new_line or old_line or ""
        old_text = line if is_new_file else old_line or ""
        new_text = new_line or ""
        if old_line is None and new_line is None:
            blocks.append('<p class="muted">⋯</p>')
        elif not line.strip() or (_DELIMITER_ROW_PATTERN.fullmatch(line) and old_text in ("", line)):
            continue
        elif all(text.startswith("|") for text in (old_text, new_text) if text):
            cell_pairs = zip_longest(_split_cells(old_text), _split_cells(new_text), fillvalue="")
            blocks.append(f"<tr>{''.join(f'<td>{_render_words(*pair)}</td>' for pair in cell_pairs)}</tr>")
        elif (heading := _HEADING_PATTERN.match(line)) and all(
            text.startswith(heading[0]) for text in (old_text, new_text) if text
        ):
            blocks.append(
                f'<p class="heading">{_render_words(old_text[heading.end() :], new_text[heading.end() :])}</p>'
            )
        else:
            texts = (re.sub(r"^( *)[-*] ", r"\1• ", text) for text in (old_text, new_text))
            blocks.append(f'<p style="white-space: pre-wrap">{_render_words(*texts)}</p>')
    return re.sub(r"(?:<tr>.*?</tr>)+", r"<table>\g<0></table>", "".join(blocks))


def _split_cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line[1:].removesuffix("|"))]


def _render_words(old_text: str, new_text: str) -> str:
    old_words = re.findall(r"\s+|\S+", old_text)
    new_words = re.findall(r"\s+|\S+", new_text)
    parts = [("removed", old_text), ("added", new_text)]
    if old_text == new_text:
        parts = [("", new_text)]
    elif max(len(old_words), len(new_words)) <= _MAX_COMPARED_WORDS:
        parts = []
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
            str.isspace, old_words, new_words
        ).get_opcodes():
            parts.append(("" if tag == "equal" else "removed", "".join(old_words[old_start:old_end])))
            parts.append(("added", "" if tag == "equal" else "".join(new_words[new_start:new_end])))
    rendered_html = "".join(f'<span class="{name}">{html.escape(text)}</span>' for name, text in parts if text)
    return re.sub(r"\*\*([^*<]+)\*\*", r"<b>\1</b>", rendered_html)


def parse_sheet_changes(patch: str) -> dict[str, SheetRows] | None:
    """Return the rows in `patch` by sheet name, or None if it has a change that a grid would not show."""
    is_new_file = patch.startswith("@@ -0,0 ")
    versions: dict[str, dict[int, dict[str, list[str]]]] = {}  # by sheet, row number and diff sign
    heading = ""
    for line in patch.split("\n"):
        sign, text = line[:1], line[1:]
        if text.startswith("## ") and (sign == " " or is_new_file):
            heading = text[3:]
            if is_new_file:
                versions[heading] = {}
        elif (match := _ROW_PATTERN.fullmatch(text)) and "unchanged characters …]" not in text:
            cells = [cell.replace("\\|", "|") for cell in match[3].split(" | ")]
            versions.setdefault(match[1] or heading, {}).setdefault(int(match[2]), {})[" " if is_new_file else sign] = (
                cells
            )
        elif sign in ("+", "-"):
            return None
    return {name: {number: _compare_cells(rows[number]) for number in sorted(rows)} for name, rows in versions.items()}


def _compare_cells(cells_by_sign: dict[str, list[str]]) -> list[GridCell]:
    if " " in cells_by_sign:
        return list(map(GridCell, cells_by_sign[" "]))
    cell_pairs = zip_longest(cells_by_sign.get("-", []), cells_by_sign.get("+", []), fillvalue="")
    return [GridCell(new_text, None if old_text == new_text else old_text) for old_text, new_text in cell_pairs]


def _create_grids(preview: DiffPreview, max_rows: int) -> QWidget | None:
    sheets = parse_sheet_changes(preview.patch)
    if not sheets or len(sheets) > MAX_SHEETS:
        return None
    items: list[LayoutItem] = []
    for name, rows in sheets.items():
        grid = create_grid("Cells", rows)
        row_count = min(len(rows), max(3, max_rows * 22 // ROW_HEIGHT_PIXELS // len(sheets) - 3))
        grid.setFixedHeight(
            scale_pixels(ROW_HEIGHT_PIXELS) * row_count + grid.horizontalHeader().sizeHint().height() + 12
        )
        items += [ElidedLabel(escape_single_line(name), "meta") if name else None, grid]
    return Frame(layout=create_column(*items, spacing=4, margins=(14, 4, 14, 0)))
