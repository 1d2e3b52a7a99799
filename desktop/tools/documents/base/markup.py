"""The markup that all readers use for tables, and for formatting that changes the meaning of text."""

import re
from collections.abc import Sequence

SCANNED_PAGE_TEXT = "[This page has no text, only a scan or picture.]"
BLANK_PAGE_TEXT = "[This page is blank.]"
RECOGNIZED_TEXT_NOTICE = "[Text recognised by OCR, which can misread.]"
DOUBTFUL_FIGURES_PREFIX = "[Doubtful figures: "
# Matches the notices about scans, which are not part of a document's text.
SCAN_NOTICE_PATTERN = re.compile(
    "|".join(map(re.escape, (SCANNED_PAGE_TEXT, BLANK_PAGE_TEXT, RECOGNIZED_TEXT_NOTICE, DOUBTFUL_FIGURES_PREFIX)))
    + ".*"
)


def format_table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape_table_cell, cells))} |"


def escape_table_cell(text: str) -> str:
    """Escape line breaks and pipe characters in `text`, so that neither is read as the end of the cell."""
    return "<br>".join(text.replace("|", "\\|").splitlines())


def format_superscript(text: str) -> str:
    """Prefix numeric `text` with ^, so that an exponent or footnote number is not read as another digit."""
    starts_with_digit = text.lstrip("-−")[:1].isdecimal()
    return f"^{text}" if starts_with_digit else text


def format_image_marker(description: str = "") -> str:
    return f"[Image: {' '.join(description.split())}]" if description.strip() else "[Image]"


def format_strikethrough(text: str) -> str:
    return f"~~{text}~~" if text.strip() else text
