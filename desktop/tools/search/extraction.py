"""Extracts the text to index from a file or an attachment."""

import os
import threading
from dataclasses import replace

from desktop.agent.tool import ToolCancelledError, ToolError
from desktop.tools.disk.filesystem import is_cloud_placeholder
from desktop.tools.disk.paths import Paths, contains_private_key, is_secret_name
from desktop.tools.documents.archive import ARCHIVE_HEADING_PREFIX
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.base.markup import SCANNED_PAGE_TEXT
from desktop.tools.documents.formats import detect_kind, get_kind_by_name
from desktop.tools.documents.reader import MAX_DOCUMENT_BYTES, extract_document_text
from desktop.tools.search.catalog import Document, build_file_key, build_file_signature

MAX_TEXT_CHARACTERS = 5_000_000
_HEADER_BYTES = 8192
_MAX_UNRECOGNIZED_BINARY_BYTES = 1_000_000
_LABEL_DIRECTORY_COUNT = 3

CLOUD_REASON = "only in the cloud"
UNREADABLE_REASON = "locked, damaged, unsupported or too large, so only the name is searched"
IMAGE_REASON = "pictures with no text that could be read, so only the name is searched"
SCANNED_REASON = "scanned pages that could not be read"
ARCHIVE_REASON = "the files inside archives, whose names are searched"
TRUNCATED_REASON = f"text after the first {MAX_TEXT_CHARACTERS:,} characters"


def load_file_document(paths: Paths, path: str, stat_result: os.stat_result, stopped: threading.Event) -> Document:
    """Return the document for the file at `path`. A failure to read it is recorded in `skip_reason`."""
    name = os.path.basename(path)
    # The first two components, such as "~/Documents", are common to most files.
    directory_names = paths.show(os.path.dirname(path)).split(os.sep)[2:]
    document = Document(
        build_file_key(path),
        build_file_signature(stat_result),
        name,
        " ".join(directory_names[-_LABEL_DIRECTORY_COUNT:]),
        get_extension(name),
        int(stat_result.st_mtime),
    )
    if is_cloud_placeholder(path, stat_result):
        return replace(document, skip_reason=CLOUD_REASON)
    try:
        with paths.open_for_reading(path) as file:
            header = file.read(_HEADER_BYTES)
            if stat_result.st_size > _get_size_limit(header, name):
                return replace(document, skip_reason=UNREADABLE_REASON)
            data = header + file.read(MAX_DOCUMENT_BYTES)
    except OSError, ToolError:
        return replace(document, skip_reason=UNREADABLE_REASON)
    return add_extracted_text(document, data, stopped)


def add_extracted_text(document: Document, data: bytes, stopped: threading.Event) -> Document:
    """Return `document` with the text of `data`. For a secret, return an entry that has no name and no text."""
    if is_secret_name(document.name) or contains_private_key(data):
        return Document(document.key, document.signature)
    try:
        text = extract_document_text(data, document.name, stopped)
    except ToolCancelledError:
        raise
    except ToolError:
        is_image = get_kind_by_name(document.name) == "image"
        return replace(document, skip_reason=IMAGE_REASON if is_image else UNREADABLE_REASON)
    if len(text) > MAX_TEXT_CHARACTERS:
        return replace(document, text=text[:MAX_TEXT_CHARACTERS], skip_reason=TRUNCATED_REASON)
    if text.startswith(ARCHIVE_HEADING_PREFIX):
        return replace(document, text=text, skip_reason=ARCHIVE_REASON)
    return replace(document, text=text, skip_reason=SCANNED_REASON if SCANNED_PAGE_TEXT in text else "")


def _get_size_limit(header: bytes, name: str) -> int:
    """Return a low limit for a binary file in no known format, such as a video, so that it is not read whole."""
    is_unrecognized = b"\0\0" in header and detect_kind(header, name) == "text"
    return _MAX_UNRECOGNIZED_BINARY_BYTES if is_unrecognized else MAX_DOCUMENT_BYTES
