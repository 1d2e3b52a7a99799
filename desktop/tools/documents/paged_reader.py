"""Reads PDF files and images by page, and adds the recognised text of scans. These functions block.

Each page is recognised in its own worker call, so that the worker's timeout does not limit the length of a scan.
"""

import hashlib
import math
import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from desktop.agent.messages import Attachment
from desktop.agent.tool import ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.documents.base.markup import SCANNED_PAGE_TEXT
from desktop.tools.documents.base.pages import MAX_IMAGES_PER_READ, Page, PageList, PageSource
from desktop.tools.documents.base.pagination import MARKER_RESERVED_CHARACTERS, format_continuation_marker
from desktop.tools.documents.ocr.cache import load_cached_text, store_cached_text
from desktop.tools.documents.ocr.languages import LanguageSet, get_active_languages
from desktop.tools.documents.ocr.result import RecognizedText
from desktop.tools.documents.worker import DocumentParseError, run_in_worker
lazy import desktop.tools.documents.images.embedded as embedded
lazy import desktop.tools.documents.images.reader as images
lazy import desktop.tools.documents.pdf.reader as pdf
lazy from desktop.tools.documents.ocr.engine import recognize_image

# Which pages come with an image: the scans whose text is not reliable, all scans, or all pages.
type ImageMode = Literal["unreliable", "scans", "all"]

MAX_SCANS_PER_READ = 20
_CACHE_VERSION = 1  # Increment this when a change to the engine alters its results.
_OMITTED_IMAGE_NOTICE = "[To see the scan itself, use read_file with pictures=true.]"

# Each lambda defers a lazy import, so that a parser is loaded only in the worker process.
_SOURCES = frozendict(
    pdf=PageSource(
        unit="page",
        no_text_notice=SCANNED_PAGE_TEXT,
        list_pages=lambda *arguments: pdf.list_pages(*arguments),
        render_attachment=lambda *arguments: pdf.render_attachment(*arguments),
        render_grayscale=lambda *arguments: pdf.render_grayscale(*arguments),
    ),
    image=PageSource(
        unit="page",
        list_pages=lambda *arguments: images.list_pages(*arguments),
        render_attachment=lambda *arguments: images.render_attachment(*arguments),
        render_grayscale=lambda *arguments: images.render_grayscale(*arguments),
    ),
    office=PageSource(
        unit="picture",
        list_pages=lambda *arguments: embedded.list_pages(*arguments),
        render_attachment=lambda *arguments: embedded.render_attachment(*arguments),
        render_grayscale=lambda *arguments: embedded.render_grayscale(*arguments),
    ),
)


class NoImageTextError(ToolError):
    """An image has no recognised text."""


@dataclass
class PagedDocument:
    """A file of the `kind` "pdf" or "image", or the pictures in one of the kind "office"."""

    kind: str
    data: bytes
    name: str
    stop_event: threading.Event | None = None
    uses_cache: bool = True

    def read_range(self, offset: int, limit: int, max_characters: int, image_mode: ImageMode) -> ToolOutput:
        """Return as many pages from the 1-based `offset` as fit in `max_characters`, and at least one."""
        page_list = self._list_pages(offset, limit, max_characters)
        texts: list[str] = []
        attachments: list[Attachment] = []
        character_count = scan_count = 0
        has_omitted_image = False
        for page in page_list.pages:
            text, recognized = self._format_page(page)
            is_image_required = page.has_image and (
                image_mode == "all" or (page.is_scanned and not recognized.is_reliable)
            )
            is_at_image_limit = len(attachments) == MAX_IMAGES_PER_READ
            character_count += len(text) + 2
            if texts and (
                character_count > max_characters - MARKER_RESERVED_CHARACTERS
                or (is_image_required and is_at_image_limit)
            ):
                break
            texts.append(text)
            if is_image_required or (page.is_scanned and image_mode == "scans" and not is_at_image_limit):
                attachments.append(
                    run_in_worker(self.stop_event, _render_attachment, self.kind, self.data, self.name, page.index)
                )
            elif page.is_scanned:
                has_omitted_image = True
            if (scan_count := scan_count + page.is_scanned) == MAX_SCANS_PER_READ:
                break
        unit = _SOURCES[self.kind].unit
        text = "\n\n".join(texts) + (f"\n{_OMITTED_IMAGE_NOTICE}" if has_omitted_image else "")
        text += format_continuation_marker(page_list.pages[0].index, len(texts), page_list.total_count, unit)
        return ToolOutput(text, page_list.summary or format_count(len(texts), unit), tuple(attachments))

    def extract_text(self, ocr_deadline: float = math.inf) -> str:
        """Return the text of all pages. Once `time.monotonic()` passes `ocr_deadline`, only cached scans are read."""
        pages = self._list_pages(0, 0, 0).pages
        if self.kind != "image":
            return "\n\n".join(self._format_page(page, ocr_deadline)[0] for page in pages)
        results = [self._recognize_page(page.index, ocr_deadline) for page in pages]
        if None in results:
            raise NoImageTextError(f"{self.name} is an image that there was no time to read, so search again.")
        if not any(result and result.text for result in results):
            raise NoImageTextError(f"{self.name} is an image with no readable text. Use read_file to look at it.")
        return "\n\n".join(
            (f"[Page {number}]\n" if len(results) > 1 else "")
            + (result.format_with_notices() if result and result.text else SCANNED_PAGE_TEXT)
            for number, result in enumerate(results, 1)
        )

    def _list_pages(self, offset: int, limit: int, max_characters: int) -> PageList:
        return run_in_worker(
            self.stop_event, _list_pages, self.kind, self.data, self.name, offset, limit, max_characters
        )

    def _format_page(self, page: Page, ocr_deadline: float = math.inf) -> tuple[str, RecognizedText]:
        """If recognition fails, return the page with the cause, because its image and other pages are still of use."""
        no_text_notice = _SOURCES[self.kind].no_text_notice
        recognized, lines = RecognizedText(), [page.text]
        try:
            if page.is_scanned and (result := self._recognize_page(page.index, ocr_deadline)):
                recognized = _remove_stored_lines(result, page.text)
                lines.append(recognized.format_with_notices() if recognized.text else "")
                lines = lines if any(lines) else [no_text_notice]
            elif page.is_scanned:
                lines.append(no_text_notice)
        except ToolCancelledError:
            raise
        except (ToolError, DocumentParseError) as error:
            lines += [no_text_notice, f"[Text recognition failed: {error}]"]
        return "\n".join(filter(None, (page.heading, *lines))), recognized

    def _recognize_page(self, index: int, deadline: float) -> RecognizedText | None:
        """Return None if the page is not cached and `deadline` has passed."""
        languages = get_active_languages()
        key = hashlib.sha256(repr((_CACHE_VERSION, self._digest, index, languages.codes)).encode()).hexdigest()
        if (result := load_cached_text(key)) or time.monotonic() > deadline:
            return result
        result = run_in_worker(self.stop_event, _recognize_page, self.kind, self.data, self.name, index, languages)
        if self.uses_cache:
            store_cached_text(key, result)
        return result

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def _remove_stored_lines(recognized: RecognizedText, stored_text: str) -> RecognizedText:
    """Remove the lines that the page also stores as text, so that an amount does not appear twice."""
    stored_lines = {"".join(line.split()) for line in stored_text.splitlines()}
    lines = [line for line in recognized.text.splitlines() if "".join(line.split()) not in stored_lines]
    return replace(recognized, text="\n".join(lines))


# The functions below run in the worker process.


def _list_pages(kind: str, data: bytes, name: str, offset: int, limit: int, max_characters: int) -> PageList:
    return _SOURCES[kind].list_pages(data, name, offset, limit, max_characters)


def _render_attachment(kind: str, data: bytes, name: str, index: int) -> Attachment:
    return _SOURCES[kind].render_attachment(data, name, index)


def _recognize_page(kind: str, data: bytes, name: str, index: int, languages: LanguageSet) -> RecognizedText:
    return recognize_image(_SOURCES[kind].render_grayscale(data, name, index), languages)
