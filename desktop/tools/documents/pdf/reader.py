"""Reads a PDF by page: its text, form fields and comments, and an image of any page."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw
lazy from PIL import Image

from desktop.agent.messages import Attachment
from desktop.common.formatting import format_count
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents.base.file_types import build_password_error
from desktop.tools.documents.base.markup import BLANK_PAGE_TEXT, SCANNED_PAGE_TEXT
from desktop.tools.documents.base.pages import Page, PageList
from desktop.tools.documents.base.pagination import get_requested_range
from desktop.tools.documents.pdf.text_repair import extract_page_text
lazy from desktop.tools.documents.images import reader as images_reader

_MAX_SCANNED_PAGE_CHARACTERS = 200  # A scanned page has little text, such as a scanner's stamp or a page number.
_OCR_SCALE = 300 / 72  # pixels per point


def list_pages(data: bytes, name: str, offset: int, limit: int, max_characters: int) -> PageList:
    """Return the pages from the 1-based `offset`, until their text exceeds `max_characters` (0 for no limit)."""
    with closing(open_pdf(data, name)) as document:
        pages = []
        character_count = 0
        for index in get_requested_range(len(document), offset, limit, "page"):
            with closing(document[index]) as page:
                text = _extract_text_and_annotations(page)
                is_scanned = len(text) < _MAX_SCANNED_PAGE_CHARACTERS and _is_scanned_page(page, text)
                lines = [text or ("" if is_scanned else BLANK_PAGE_TEXT)]
                if max_characters and not is_scanned:  # The notice must not be in the text that is searched.
                    lines += _describe_images(page)
            lines += _list_unread_parts(document) if index == 0 else ()
            pages.append(Page(index, f"[Page {index + 1}]", "\n".join(filter(None, lines)), is_scanned))
            character_count += len(text)
            if 0 < max_characters < character_count:
                break
        return PageList(pages, len(document))


def extract_pdf_text(data: bytes, name: str) -> str:
    """Return the text that the file stores, without recognising its scans."""
    pages = list_pages(data, name, 0, 0, 0).pages
    return "\n\n".join(f"{page.heading}\n{page.text or SCANNED_PAGE_TEXT}" for page in pages)


def render_attachment(data: bytes, name: str, index: int) -> Attachment:
    with closing(open_pdf(data, name)) as document, closing(document[index]) as page:
        return render_page(page, f"{name}, page {index + 1}")


def render_grayscale(data: bytes, name: str, index: int) -> Image.Image:
    with closing(open_pdf(data, name)) as document, closing(document[index]) as page:
        width, height = page.get_size()
        scale = min(_OCR_SCALE, (images_reader.MAX_OCR_PIXELS / (width * height)) ** 0.5)
        image: Image.Image = page.render(scale=scale, grayscale=True).to_pil().convert("L")
        return image


def _describe_images(page: Any) -> list[str]:
    image_count = sum(1 for _ in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return [f"[{format_count(image_count, 'image')} on this page, not shown]"] if image_count else []


def _list_unread_parts(document: Any) -> list[str]:
    names = (document.get_attachment(index).get_name() for index in range(document.count_attachments()))
    lines = [f"[Attached file, not read: {name}]" for name in names]
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        lines.append("[This is an XFA form, whose fields are not read. Print it to a new PDF in Adobe Reader.]")
    return lines


def open_pdf(data: bytes, name: str) -> Any:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise build_password_error(name) from None
        raise
    document.init_forms()
    return document


def _extract_text_and_annotations(page: Any) -> str:
    with closing(page.get_textpage()) as text_page:
        return "\n".join([extract_page_text(text_page), *_iter_annotations(page), *_iter_links(page, text_page)]).strip(
            "\n"
        )


def _iter_annotations(page: Any) -> Iterator[str]:
    """Yield the form fields and comments of `page`, which PDFium omits from the page text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtype = raw.FPDFAnnot_GetSubtype(annotation)
        form = page.formenv
        if subtype == raw.FPDF_ANNOT_WIDGET and form:
            if raw.FPDFAnnot_GetFormFieldType(form, annotation) != raw.FPDF_FORMFIELD_PUSHBUTTON:
                label = _read_pdfium_string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
                yield f"[Form field {label}: {_read_pdfium_string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)}]"
        elif subtype == raw.FPDF_ANNOT_FILEATTACHMENT:
            attachment = raw.FPDFAnnot_GetFileAttachment(annotation)
            yield f"[Attached file, not read: {_read_pdfium_string(raw.FPDFAttachment_GetName, attachment)}]"
        elif subtype not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _read_pdfium_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"[Comment: {comment}]"
        raw.FPDFPage_CloseAnnot(annotation)


def _iter_links(page: Any, text_page: Any) -> Iterator[str]:
    """Yield the text and URL of each external link of `page`, unless the text is that URL."""
    position = ctypes.c_int(0)
    link = raw.FPDF_LINK()
    rectangle = raw.FS_RECTF()
    while raw.FPDFLink_Enumerate(page, position, ctypes.byref(link)):
        action = raw.FPDFLink_GetAction(link)
        if not action or raw.FPDFAction_GetType(action) != raw.PDFACTION_URI:
            continue
        buffer = ctypes.create_string_buffer(raw.FPDFAction_GetURIPath(page.pdf, action, None, 0))
        raw.FPDFAction_GetURIPath(page.pdf, action, buffer, len(buffer))
        target = " ".join(buffer.value.decode(errors="replace").split())
        raw.FPDFLink_GetAnnotRect(link, rectangle)
        bottom, top = sorted((rectangle.bottom, rectangle.top))
        text = " ".join(text_page.get_text_bounded(rectangle.left, bottom, rectangle.right, top).split())
        if target.removeprefix("mailto:") not in (text, ""):
            yield f"[Link: {text} ({target})]" if text else f"[Link: {target}]"


def _read_pdfium_string(getter: Callable[..., int], *arguments: object) -> str:
    """Call the PDFium `getter` twice: first for the buffer size, then for the UTF-16 string."""
    buffer = (ctypes.c_ushort * (getter(*arguments, None, 0) // 2))()
    getter(*arguments, buffer, ctypes.sizeof(buffer))
    return normalize_line_endings(bytes(buffer).decode("utf-16-le", "replace").rstrip("\0"))


def _is_scanned_page(page: Any, text: str) -> bool:
    """Return True if `page` has objects but no `text`, or images cover over a quarter of it."""
    if not text:
        return bool(raw.FPDFPage_CountObjects(page))
    width, height = page.get_size()
    bounds = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return bool(sum((right - left) * (top - bottom) for left, bottom, right, top in bounds) > width * height / 4)


def render_page(page: Any, name: str) -> Attachment:
    return images_reader.encode_image_attachment(
        page.render(scale=(images_reader.MAX_EDGE_PIXELS - 1) / max(page.get_size())).to_pil(), name
    )
