"""Reading any supported file as text or images. These functions block, and raise ToolError on failure."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from desktop.agent.tool import MAX_RESULT_CHARACTERS, ToolError, ToolOutput
from desktop.common.formatting import format_size
from desktop.tools.disk.text_encoding import TextFile
from desktop.tools.documents.base.file_types import RTF_SIGNATURE
from desktop.tools.documents.base.pagination import paginate_text
from desktop.tools.documents.formats import FORMATS_BY_KIND, decode_plain_file, decode_plain_text, detect_kind
from desktop.tools.documents.paged_reader import ImageMode, PagedDocument
from desktop.tools.documents.spreadsheet.display import may_match_displayed_text
from desktop.tools.documents.spreadsheet.rendering import Sheet, format_sheets, read_sheets
from desktop.tools.documents.worker import DocumentParseError, run_in_worker

MAX_DOCUMENT_BYTES = 250_000_000
_PAGED_KINDS = ("pdf", "image")


def read_document(
    data: bytes,
    name: str,
    offset: int = 0,
    limit: int = 0,
    max_characters: int = MAX_RESULT_CHARACTERS,
    stop_event: threading.Event | None = None,
    *,
    encoding: str = "",
    raw: bool = False,
    image_mode: ImageMode = "scans",
    uses_ocr_cache: bool = True,
) -> ToolOutput:
    """Return a range of the file that fits in `max_characters`.

    `offset` (1-based) and `limit` (0 for no limit) count pages in a PDF or TIFF, rows in a workbook, and lines
    otherwise. `encoding` overrides the detected encoding of a text or HTML file. `raw` returns the source of a
    text-based format. With the `image_mode` "all", an Office file returns its pictures in place of its text. Setting
    `stop_event` cancels the call.
    """
    kind = _check_and_detect_kind(data, name)
    if raw and FORMATS_BY_KIND[kind].is_binary and not data.startswith(RTF_SIGNATURE):
        raise ToolError(f"{name} is not stored as text, so it has no source for raw=true. Read it without raw.")
    if image_mode == "all" and kind not in _PAGED_KINDS and not (kind == "office" and data.startswith(b"PK")):
        raise ToolError(
            f"Pictures cannot be taken from {name}, only from PDF, .docx, .pptx, .xlsx and OpenDocument files. "
            "Read it without pictures=true."
        )
    if kind in _PAGED_KINDS or image_mode == "all":
        with translate_parse_errors(name):
            document = PagedDocument(kind, data, name, stop_event, uses_ocr_cache)
            return document.read_range(offset, limit, max_characters, image_mode)
    if not raw and kind not in ("text", "html"):
        with translate_parse_errors(name):
            return run_in_worker(stop_event, _read_range, kind, data, name, offset, limit, max_characters)
    file = decode_plain_file(data, name, encoding)
    notice = format_encoding_notice(file, data, is_assumed=not encoding)
    max_characters -= len(notice)
    if raw or kind == "text":
        output = paginate_text(file.text, offset, limit, max_characters)
    else:
        with translate_parse_errors(name):
            output = run_in_worker(
                stop_event, _read_range, kind, file.text.encode(), name, offset, limit, max_characters
            )
    summary = output.summary if file.is_unicode else f"{output.summary}, read as {file.encoding}"
    return replace(output, text=notice + output.text, summary=summary)


def format_encoding_notice(file: TextFile, data: bytes, *, is_assumed: bool) -> str:
    """Return a line that reports invalid bytes or an assumed code page, or "" if there is neither."""
    remedy = "If letters look wrong, give another as encoding."
    if "\ufffd" in file.raw_text and file.raw_text.encode(file.encoding, "replace") not in data:
        return f"[Read as {file.encoding}. Invalid bytes are shown as U+FFFD. {remedy}]\n"
    if is_assumed and not file.is_unicode:
        return f"[Not Unicode, so {file.encoding} was assumed. {remedy}]\n"
    return ""


def extract_document_text(
    data: bytes,
    name: str,
    stop_event: threading.Event | None = None,
    *,
    query: str = "",
    ocr_deadline: float = math.inf,
) -> str:
    """Return the whole text of the file. Setting `stop_event` cancels the call.

    If a workbook's cell contains `query` only in the form that Excel displays, that form is added to its row. No
    page is recognised after `time.monotonic()` passes `ocr_deadline`.
    """
    if (kind := _check_and_detect_kind(data, name)) == "text":
        return decode_plain_text(data, name)
    with translate_parse_errors(name):
        if kind in _PAGED_KINDS:
            return PagedDocument(kind, data, name, stop_event).extract_text(ocr_deadline)
        return run_in_worker(
            stop_event, _extract_text, kind, data, name, query if may_match_displayed_text(query) else ""
        )


def check_size(size_bytes: int, name: str, max_bytes: int = MAX_DOCUMENT_BYTES) -> None:
    """Raise ToolError if `size_bytes` exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise ToolError(
            f"{name} is {format_size(size_bytes)}, over the limit of {format_size(max_bytes)}. Split it up."
        )


@contextmanager
def translate_parse_errors(name: str) -> Iterator[None]:
    """Convert a DocumentParseError into a ToolError that names the file and the remedy."""
    try:
        yield
    except DocumentParseError as error:
        raise ToolError(f"{name} is damaged ({error}). Get it again, or open it and save a new copy.") from None


def _check_and_detect_kind(data: bytes, name: str) -> str:
    check_size(len(data), name)
    return detect_kind(data, name) if data else "text"


# The functions below run in the worker process, which imports each parser on first use.


def _read_range(kind: str, data: bytes, name: str, offset: int, limit: int, max_characters: int) -> ToolOutput:
    parsed = _parse_document(kind, data, name)
    return (
        paginate_text(parsed, offset, limit, max_characters)
        if isinstance(parsed, str)
        else read_sheets(parsed, offset, limit, max_characters)
    )


@lru_cache(maxsize=1)  # Scripts and searches are often retried, and extracting a large workbook is slow.
def _extract_text(kind: str, data: bytes, name: str, query: str) -> str:
    parsed = _parse_document(kind, data, name)
    return parsed if isinstance(parsed, str) else format_sheets(parsed, query=query)


@lru_cache(maxsize=1)
def _parse_document(kind: str, data: bytes, name: str) -> str | list[Sheet]:
    parse = FORMATS_BY_KIND[kind].parse
    assert parse, f"the kind {kind!r} is read by PagedDocument"
    return parse(data, name)
