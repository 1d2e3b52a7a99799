"""Copies replies and tables as both plain text and HTML, so that mail programs and spreadsheets keep the structure."""

import csv
import html
import io
import re

from PySide6.QtCore import QMimeData
from PySide6.QtGui import QTextCursor, QTextDocumentFragment
from PySide6.QtWidgets import QApplication

from desktop.ui.chat.rendering import markup

_FORMULA_PATTERN = re.compile(r"=|[-+@](?![\s$£€¥\d.,%]*$)")


def set_clipboard(text: str, rich_text: str = "") -> None:
    mime_data = QMimeData()
    mime_data.setText(text)
    if rich_text:
        mime_data.setHtml(f'<meta charset="utf-8">{rich_text}')
    QApplication.clipboard().setMimeData(mime_data)


def copy_reply(markdown: str) -> None:
    set_clipboard(markdown, markup.render_portable_html(markdown))


def find_tables(markdown: str) -> list[list[list[str]]]:
    """Return the cell texts of each table in `markdown`, by row."""
    return [
        [
            [_strip_tags(cell) for cell in markup.CELL_PATTERN.findall(row)]
            for row in re.findall(r"<tr>(.*?)</tr>", table, re.S)
        ]
        for table in re.findall(r"<table.*?</table>", markup.render_portable_html(markdown), re.S)
    ]


def _strip_tags(cell_html: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", cell_html))


def copy_table(rows: list[list[str]]) -> None:
    """Copy `rows` as cells. An apostrophe precedes a cell that a spreadsheet would evaluate as a formula."""
    rows = [list(map(_escape_formula, row)) for row in rows]
    output = io.StringIO()
    csv.writer(output, delimiter="\t", lineterminator="\n").writerows(rows)
    html_rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    set_clipboard(output.getvalue(), f"<table>{''.join(f'<tr>{row}</tr>' for row in html_rows)}</table>")


def export_selection(cursor: QTextCursor) -> tuple[str, str]:
    """Return the selection of `cursor` as plain text with tab-separated cells, and as HTML without theme colours."""
    fragment = cursor.selection()
    rich_text = re.sub(r"(?s)^.*<body[^>]*>|</body>.*|<!--\w+-->", "", fragment.toHtml())
    rich_text = re.sub(r'<img [^>]*?alt="([^"]*)"[^>]*>', r"\1", rich_text)
    rich_text = re.sub(r' style="[^"]*"', lambda match: re.sub(r"[\w-]*color:[^;\"]*;?", "", match[0]), rich_text)
    rich_text = re.sub(r'<a href="preview:[^"]*">(.*?)</a>', r"\1", rich_text)
    if "<table" not in rich_text and "\ufffc" not in cursor.selectedText():
        return fragment.toPlainText(), rich_text

    def flatten_row(match: re.Match[str]) -> str:
        cells = (_strip_tags(cell).strip() for cell in markup.CELL_PATTERN.findall(match[0]))
        return f'<p style="white-space: pre-wrap">{html.escape("\t".join(map(_escape_formula, cells)))}</p>'

    flat_html = re.sub(r"</?(?:table|thead)[^>]*>", "", re.sub(r"(?s)<tr>.*?</tr>", flatten_row, rich_text))
    return QTextDocumentFragment.fromHtml(flat_html).toPlainText(), rich_text


def _escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell
