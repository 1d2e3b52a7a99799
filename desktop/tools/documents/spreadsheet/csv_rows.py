"""Formats rows to be appended to a CSV file, in that file's dialect."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from itertools import islice

from desktop.agent.tool import ToolError
from desktop.tools.documents.spreadsheet.headers import MAX_HEADER_ROW, build_header_error, normalize_header

_SAMPLE_CHARACTERS = 100_000
_DECIMAL_COMMA_PATTERN = re.compile(r"-?\d+(?:\.\d{3})*,\d\d?")


def format_appended_rows(text: str, rows: Sequence[Mapping[str, str]], default_delimiter: str) -> str:
    """Return what to append to `text`, a CSV file with newlines as line endings. An empty file also gets a header."""
    requested_headers = list(dict.fromkeys(header for row in rows for header in row))
    start = text[:_SAMPLE_CHARACTERS].lstrip("\ufeff\n")
    requested_keys = set(map(normalize_header, requested_headers))
    # Title rows may precede the header, which is the first row that has the most requested keys.
    delimiter, headers = max(
        (
            (delimiter, row)
            for delimiter in (default_delimiter, *",;\t|")
            for row in islice(csv.reader(io.StringIO(start), delimiter=delimiter), MAX_HEADER_ROW)
        ),
        key=lambda candidate: (
            len(requested_keys.intersection(map(normalize_header, candidate[1]))),
            len(candidate[1]),
        ),
        default=(default_delimiter, requested_headers),
    )
    keys = list(map(normalize_header, headers))
    for header in requested_headers:
        if normalize_header(header) not in keys:
            raise build_header_error(requested_headers, headers)
        if keys.count(normalize_header(header)) > 1:
            raise ToolError(f"Several columns are named {header!r}. Use edit_file instead.")
    # In a column that uses decimal commas, a spreadsheet program would read 2.5 as text or as a date.
    sample_rows = csv.reader(io.StringIO(start), delimiter=delimiter)
    comma_keys = {
        key
        for row in sample_rows
        for key, cell in zip(keys, row, strict=False)
        if _DECIMAL_COMMA_PATTERN.fullmatch(cell)
    }
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
    if not start:
        writer.writerow(headers)
    elif not text.endswith("\n"):
        output.write("\n")
    for row in rows:
        values = {normalize_header(header): value for header, value in row.items()}
        for key in comma_keys & values.keys():
            values[key] = re.sub(r"^(-?\d+)\.(\d{1,2}|\d{4,})$", r"\1,\2", values[key])
        writer.writerow(values.get(key, "") for key in keys)
    return output.getvalue()
