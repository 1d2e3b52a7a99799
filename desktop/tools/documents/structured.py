"""Reads files as values: the cells of a CSV file, and a file's properties. Call these with `run_in_worker`."""

import csv
import datetime
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

lazy import pypdfium2 as pdfium

from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.formats import detect_kind
from desktop.tools.documents.spreadsheet.headers import MAX_HEADER_ROW
lazy from desktop.tools.documents.images.reader import open_image

_CSV_DELIMITERS = ",;\t|"
_EXIF_IFD_TAG = 0x8769
_DATE_TIME_ORIGINAL_TAG = 0x9003
_ORIENTATION_TAG = 0x0112
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_file_properties(data: bytes, name: str) -> dict[str, Any]:
    """Return `page_count` for a PDF, and `width`, `height` and any `taken_at` for an image."""
    kind = detect_kind(data, name) if data else "text"
    if kind == "pdf":
        with closing(pdfium.PdfDocument(data)) as document:
            return {"page_count": len(document)}
    if kind != "image":
        return {}
    with open_image(data) as image:
        exif = image.getexif()
        width, height = image.size[::-1] if exif.get(_ORIENTATION_TAG) in _TRANSPOSING_ORIENTATIONS else image.size
        properties: dict[str, Any] = {"width": width, "height": height}
        if image.format == "TIFF":
            properties["page_count"] = getattr(image, "n_frames", 1)
        with suppress(ValueError):  # a camera with no clock writes zeros or spaces
            capture_time = str(exif.get_ifd(_EXIF_IFD_TAG).get(_DATE_TIME_ORIGINAL_TAG)).strip("\0 ")
            properties["taken_at"] = datetime.datetime.fromisoformat(capture_time.replace(":", "-", 2)).isoformat()
    return properties


def parse_csv(text: str, name: str) -> tuple[list[list[str]], str]:
    """Return the rows of the CSV file `text`, and its delimiter."""
    if text[:4].lower() == "sep=" and text[5:6] == "\n":  # Excel's declaration of the delimiter
        delimiters, text = text[4], text[6:]
    else:
        delimiters = "\t" if get_extension(name) in (".tsv", ".tab") else _CSV_DELIMITERS
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    sample = text[:65_536]
    delimiter = max(delimiters, key=lambda candidate: _find_common_width(_parse_sample(sample, candidate)))
    header = next((row for row in _parse_sample(sample, delimiter) if len(row) > 1), [])
    is_padded = bool(header) and all(cell.startswith(" ") for cell in header[1:])
    return list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded)), delimiter


def _parse_sample(sample: str, delimiter: str) -> list[list[str]]:
    return list(islice(csv.reader(io.StringIO(sample), delimiter=delimiter), MAX_HEADER_ROW))


def _find_common_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return (row count, width) for the most frequent width above 1. Title rows therefore do not decide a delimiter."""
    row_counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(((row_count, width) for width, row_count in row_counts.items()), default=(0, 0))
