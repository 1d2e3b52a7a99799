"""Merges, splits, rotates, fills and stamps PDF files. These functions run in the worker process."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

lazy import pypdf

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.base.file_types import build_password_error
from desktop.tools.documents.base.generated import GeneratedFile
lazy from desktop.tools.documents.images.converter import prepare_for_embedding
lazy from desktop.tools.documents.pdf.forms import fill_form
lazy from desktop.tools.documents.pdf.writer import MAX_PICTURE_PIXELS, create_overlay

MAX_OUTPUT_PAGES = 10_000
_LOST_TAGS_NOTICE = "The tags for screen readers are not kept."


@dataclass(frozen=True)
class Stamp:
    """A picture, and the position of its top left corner and its width in percent of the page as it is displayed."""

    path: str
    page: int
    left_percent: float
    top_percent: float
    width_percent: float = 25


@dataclass(frozen=True)
class PdfEditRequest:
    """Every page number refers to the joined `sources`, before `pages` selects from them."""

    sources: Sequence[tuple[str, bytes]]  # (name, contents)
    pages: str
    fields: Mapping[str, str]
    rotations: Mapping[str, int]  # from a page list to clockwise degrees
    stamps: Sequence[tuple[Stamp, bytes]]
    should_split: bool


def apply_pdf_edits(request: PdfEditRequest) -> list[GeneratedFile]:
    """Return the edited file or, if `request.should_split` is set, one file for each selected page."""
    writer, notices = _join_sources(request.sources)
    page_count = len(writer.pages)
    if request.fields:
        notices += fill_form(writer, request.fields)
    for page_list, degrees in request.rotations.items():
        if degrees % 90:
            raise ToolError(f"A page cannot be rotated by {degrees} degrees. Use 90, 180 or 270.")
        for index in set(parse_page_list(page_list, page_count)):
            writer.pages[index].rotation += degrees
    for stamp, picture in request.stamps:
        _add_stamp(writer.pages[parse_page_list(str(stamp.page), page_count)[0]], stamp, picture)
    indexes = parse_page_list(request.pages or "1-", page_count)
    is_whole = indexes == list(range(page_count)) and not request.should_split
    if not is_whole and "/StructTreeRoot" in writer.root_object:
        notices.append(_LOST_TAGS_NOTICE)
    notice = " ".join(notices)
    data = _serialize_pdf(writer)
    if is_whole:
        return [GeneratedFile(data, notice, format_count(page_count, "page"))]
    reader = pypdf.PdfReader(io.BytesIO(data))
    groups = [[index] for index in indexes] if request.should_split else [indexes]
    return [GeneratedFile(_select_pages(reader, group), notice, format_count(len(group), "page")) for group in groups]


def parse_page_list(text: str, page_count: int) -> list[int]:
    """Convert a list such as "1-3,7,9-" to 0-based indexes, in its order. "5-1" counts down."""
    indexes: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,9})(?:([-–])(\d{0,9}))?", part.replace(" ", ""))):
            raise ToolError(f'{text!r} is not a list of pages. Write it like "1-3,7", or "4-" for page 4 to the end.')
        first = int(match[1])
        last = int(match[3] or page_count) if match[2] else first
        if not 1 <= min(first, last) <= max(first, last) <= page_count:
            raise ToolError(f"There is no page {part.strip()}. The sources have {format_count(page_count, 'page')}.")
        indexes += range(first - 1, last) if first <= last else range(first - 1, last - 2, -1)
        if len(indexes) > MAX_OUTPUT_PAGES:
            raise ToolError(f"That is over the limit of {MAX_OUTPUT_PAGES:,} pages. Select fewer with pages.")
    return indexes


def _join_sources(sources: Sequence[tuple[str, bytes]]) -> tuple[pypdf.PdfWriter, list[str]]:
    """Return a writer with the pages of all `sources`, and notices about what the output does not keep."""
    notices = []
    readers = []
    field_names: set[str] = set()
    for number, (name, data) in enumerate(sources, 1):
        if b"%PDF-" not in data[:4096]:
            raise ToolError(f"{name} is not a PDF file. Make one from it with convert_file first.")
        readers.append(reader := pypdf.PdfReader(io.BytesIO(data)))
        if reader.is_encrypted:
            if not reader.decrypt(""):
                raise build_password_error(name)
            notices.append(f"The restrictions on {name} are not kept.")
        fields = reader.get_fields() or {}
        if any(field.get("/FT") == "/Sig" and field.get("/V") for field in fields.values()):
            notices.append(f"The digital signature of {name} is not valid in the output.")
        if not field_names.isdisjoint(fields):  # Fields with the same name would share one value.
            reader.add_form_topname(f"file{number}")
            notices.append(f"The form fields of {name} now start with file{number}.")
        field_names.update(fields)
    if len(readers) == 1:  # Cloning keeps tags, attachments and metadata, which `append` does not copy.
        return pypdf.PdfWriter(clone_from=readers[0]), notices
    if any("/StructTreeRoot" in reader.root_object for reader in readers):
        notices.append(_LOST_TAGS_NOTICE)
    writer = pypdf.PdfWriter()
    for (name, _), reader in zip(sources, readers, strict=True):
        writer.append(reader, outline_item=name.removesuffix(".pdf"))
        if reader.attachments:
            notices.append(f"The files embedded in {name} are not kept.")
    return writer, notices


def _select_pages(reader: pypdf.PdfReader, indexes: list[int]) -> bytes:
    writer = pypdf.PdfWriter()
    writer.append(reader, pages=indexes)
    _remove_unused_xobjects(writer)
    # Cloning copies only reachable objects, so those that were just unlinked are dropped.
    return _serialize_pdf(pypdf.PdfWriter(clone_from=io.BytesIO(_serialize_pdf(writer))))


def _remove_unused_xobjects(writer: pypdf.PdfWriter) -> None:
    """Remove the XObjects that no selected page draws.

    Pages often share one resource dictionary, so an extracted page would otherwise carry the other pages' images.
    """
    for page in writer.pages:
        resources: Any = page.get("/Resources", {})
        if not resources or "/XObject" not in resources:
            continue
        xobjects = resources["/XObject"]
        contents = page.get_contents()
        used_names = {
            operands[0]
            for operands, operator in (contents.operations if contents is not None else ())
            if operator == b"Do"
        }
        # A form with no resources of its own draws with those of its page.
        if any(
            xobjects[name].get("/Subtype") == "/Form" and "/Resources" not in xobjects[name]
            for name in used_names & set(xobjects)
        ):
            continue
        page_resources = pypdf.generic.DictionaryObject(resources.get_object())
        page_resources[pypdf.generic.NameObject("/XObject")] = pypdf.generic.DictionaryObject(
            {name: value for name, value in xobjects.items() if name in used_names}
        )
        page[pypdf.generic.NameObject("/Resources")] = page_resources


def _serialize_pdf(writer: pypdf.PdfWriter) -> bytes:
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def _add_stamp(page: pypdf.PageObject, stamp: Stamp, picture: bytes) -> None:
    [image] = prepare_for_embedding(picture, stamp.path, MAX_PICTURE_PIXELS)
    overlay = pypdf.PdfReader(io.BytesIO(create_overlay(image))).pages[0]
    box = page.cropbox
    rotation = page.rotation % 360
    page_width, page_height = (box.height, box.width) if rotation % 180 else (box.width, box.height)
    scale = page_width * stamp.width_percent / 100 / overlay.mediabox.width
    left = page_width * stamp.left_percent / 100
    bottom = page_height * (1 - stamp.top_percent / 100) - overlay.mediabox.height * scale
    if min(left, bottom, stamp.top_percent) < 0 or not 0 < stamp.width_percent <= 100 - stamp.left_percent:
        raise ToolError(f"{stamp.path} would not fit on page {stamp.page}. Move it, or reduce width_percent.")
    # The corner of the unrotated page that is displayed at the bottom left.
    origin = {0: box.lower_left, 90: box.lower_right, 180: box.upper_right, 270: box.upper_left}[rotation]
    transformation = pypdf.Transformation().scale(scale).translate(left, bottom).rotate(rotation).translate(*origin)
    page.merge_transformed_page(overlay, transformation)
    page.compress_content_streams()
