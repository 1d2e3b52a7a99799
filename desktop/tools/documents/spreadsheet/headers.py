"""Matches the keys of a row to column headers."""

import re
from collections.abc import Collection

from desktop.agent.tool import ToolError

MAX_HEADER_ROW = 100
TOTAL_LABEL_PATTERN = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def normalize_header(text: str) -> str:
    return " ".join(text.split()).casefold()


def build_header_error(requested_headers: Collection[str], headers: Collection[str]) -> ToolError:
    known_keys = set(map(normalize_header, headers))
    unknown_headers = [repr(header) for header in requested_headers if normalize_header(header) not in known_keys]
    return ToolError(f"No column has the header {', '.join(unknown_headers)}. The headers are: {', '.join(headers)}.")
