"""Parses markdown tables without inline markup, so a cell such as 2*3*4 or __init__ is data and not emphasis."""

import re
from dataclasses import dataclass, field

from desktop.agent.tool import ToolError

_DELIMITER_ROW_PATTERN = re.compile(r"\|?\s*:?-+:?\s*(\|\s*:?-+:?\s*)*\|?")
_HEADING_PATTERN = re.compile(r"#{1,6}\s+(.+)")


@dataclass
class MarkdownTable:
    name: str = ""
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Lines of text before and after the table.


def parse_tables(markdown: str) -> list[MarkdownTable]:
    """Return the tables in `markdown`, each named by the heading above it. Raises ToolError if there is none."""
    lines = [line.strip() for line in markdown.split("\n")]
    tables: list[MarkdownTable] = []
    headings: list[str] = []
    notes: list[str] = []
    table = None
    for line_number, (line, next_line) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if table and "|" in line:
            is_header_delimiter = (
                len(table.rows) == 1
                and _DELIMITER_ROW_PATTERN.fullmatch(line)
                and not _DELIMITER_ROW_PATTERN.fullmatch(lines[line_number - 2])
            )
            if not is_header_delimiter:
                table.rows.append(fit_row_to_width(split_table_row(line), len(table.rows[0]), line_number))
        elif line.startswith("|") or ("|" in line and _DELIMITER_ROW_PATTERN.fullmatch(next_line)):
            name = headings.pop() if headings else ""
            table = MarkdownTable(name, rows=[split_table_row(line)], notes=headings + notes)
            tables.append(table)
            headings = []
            notes = []
        else:
            table = None
            if heading := _HEADING_PATTERN.fullmatch(line):
                headings.append(heading[1])
            elif line and not line.startswith("```") and not _DELIMITER_ROW_PATTERN.fullmatch(line):
                target_notes = tables[-1].notes if tables and not headings else notes
                target_notes.append(line)
    if not tables:
        raise ToolError("A workbook is written from markdown tables, one a sheet: ## Name, | A | B |, |---|---|, rows.")
    tables[-1].notes += headings + notes
    return tables


def split_table_row(line: str) -> list[str]:
    parts = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
    return [unescape_table_cell(part) for part in (parts if parts[-1] else parts[:-1])]


def unescape_table_cell(escaped_text: str) -> str:
    return re.sub(r"<br ?/?>", "\n", escaped_text.strip().replace("\\|", "|"))


def fit_row_to_width(row: list[str], column_count: int, line_number: int) -> list[str]:
    """Drop the empty cells after `column_count`. Raises ToolError if one of them has text."""
    if any(row[column_count:]):
        message = f"Line {line_number} has {len(row)} cells, but its table's header has {column_count}."
        raise ToolError(f"{message} Write a bar inside a cell as \\|.")
    return row[:column_count]
