"""Extracts the text of a PowerPoint 97-2003 presentation (.ppt), as specified in [MS-PPT].

office-oxide is not used for this format, because it omits tables and speaker notes.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import olefile

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.file_types import build_password_error

_HEADER = struct.Struct("<HHI")
_ENCRYPTED_TOKEN = 0xF3D1C4DF
_CURRENT_USER_ATOM = b"\xf6\x0f"
_SLIDE_ATOM = 0x03EF
_SLIDE_PERSIST_ATOM = 0x03F3
_SLIDE_LIST = 0x0FF0
_TEXT_ENCODINGS = {0x0FA0: "utf-16-le", 0x0FA8: "latin-1"}  # TextCharsAtom and TextBytesAtom
_SLIDES_INSTANCE = 0
_NOTES_INSTANCE = 2
_LIMITS_NOTICE = (
    "[This is an old .ppt file. Pictures, charts, comments, link targets, footers and slide masters are left out, and "
    "each table cell is a line. A copy saved as .pptx shows them.]"
)


class _Record(NamedTuple):
    type: int
    instance: int
    is_container: bool
    body: memoryview


class _Page(NamedTuple):
    """A slide or a notes page."""

    record: _Record | None  # None if the file lacks it.
    outline_records: list[_Record]  # Placeholder text, which is stored outside the page.


def extract_ppt_text(data: bytes, name: str) -> str:
    with olefile.OleFileIO(io.BytesIO(data)) as storage:
        user = storage.openstream("Current User").read() if storage.exists("Current User") else b""
        stream = memoryview(storage.openstream("PowerPoint Document").read())
    if user[2:4] != _CURRENT_USER_ATOM:
        raise ToolError(f"{name} is in a format older than PowerPoint 97. Save a copy of it as .pptx.")
    token, edit_offset = struct.unpack_from("<II", user, 12)
    if token == _ENCRYPTED_TOKEN:
        raise build_password_error(name)
    records = _read_persist_directory(stream, edit_offset)
    document = records[struct.unpack_from("<I", _read_record(stream, edit_offset).body, 16)[0]]
    notes_pages = _list_pages(document, records, _NOTES_INSTANCE)
    blocks = []
    for number, slide in enumerate(_list_pages(document, records, _SLIDES_INSTANCE).values(), 1):
        lines = [f"[Slide {number}]", *_iter_lines(slide)]
        for child in _iter_children(slide.record) if slide.record else ():
            if child.type == _SLIDE_ATOM and (notes := notes_pages.get(struct.unpack_from("<I", child.body, 16)[0])):
                lines += [f"[Notes] {line}" for line in _iter_lines(notes)]
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, _LIMITS_NOTICE])


def _read_record(stream: memoryview, offset: int) -> _Record:
    options, record_type, length = _HEADER.unpack_from(stream, offset)
    start = offset + _HEADER.size
    return _Record(record_type, options >> 4, options & 0xF == 0xF, stream[start : start + length])


def _iter_children(record: _Record) -> Iterator[_Record]:
    offset = 0
    while record.is_container and offset + _HEADER.size <= len(record.body):
        yield (child := _read_record(record.body, offset))
        offset += _HEADER.size + len(child.body)


def _read_persist_directory(stream: memoryview, edit_offset: int) -> dict[int, _Record]:
    """Map each persist id to its newest record. The stream also holds records that later saves superseded."""
    records: dict[int, _Record] = {}
    while edit_offset:
        previous_offset, directory_offset = struct.unpack_from("<II", _read_record(stream, edit_offset).body, 8)
        words = (word for (word,) in struct.iter_unpack("<I", _read_record(stream, directory_offset).body))
        for entry in words:
            first_id = entry & 0xFFFFF
            for persist_id, offset in zip(range(first_id, first_id + (entry >> 20)), words, strict=False):
                if offset + _HEADER.size <= len(stream):
                    records.setdefault(persist_id, _read_record(stream, offset))
        edit_offset = previous_offset if previous_offset < edit_offset else 0
    return records


def _list_pages(document: _Record, records: dict[int, _Record], instance: int) -> dict[int, _Page]:
    """Return the pages of the slide list `instance` by id, in presentation order."""
    pages = {}
    for slide_list in _iter_children(document):
        if (slide_list.type, slide_list.instance) == (_SLIDE_LIST, instance):
            outline_records: list[_Record] = []
            for record in _iter_children(slide_list):
                if record.type == _SLIDE_PERSIST_ATOM:
                    persist_id, page_id = struct.unpack_from("<I8xI", record.body)
                    outline_records = []
                    pages[page_id] = _Page(records.get(persist_id), outline_records)
                else:
                    outline_records.append(record)
    return pages


def _iter_lines(page: _Page) -> Iterator[str]:
    if page.record is None:
        yield "[The shapes of this page are missing from the file.]"
    for record in filter(None, (*page.outline_records, page.record)):
        for text in _iter_texts(record):
            if text != "*":  # the placeholder of a slide number or date field
                yield from filter(str.strip, text.splitlines())


def _iter_texts(record: _Record) -> Iterator[str]:
    if encoding := _TEXT_ENCODINGS.get(record.type):
        yield str(record.body, encoding, "replace")
    for child in _iter_children(record):
        yield from _iter_texts(child)
