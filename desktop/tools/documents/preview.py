"""Converts a file to what the preview pane shows. `build_preview` runs in the worker process."""

import base64
import html
import io
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

lazy from markdown_it import MarkdownIt
lazy from PIL import ImageOps

from desktop.tools.documents.base.file_types import build_unsupported_error, get_extension
from desktop.tools.documents.formats import FORMATS_BY_KIND, detect_kind
from desktop.tools.documents.spreadsheet.rendering import Sheet
lazy from desktop.tools.documents.images import reader as images_reader
lazy from desktop.tools.documents.pdf import reader as pdf_reader

MAX_TEXT_CHARACTERS = 20_000  # per preview page, because Qt lays out the text on the window's thread
THUMBNAIL_PIXELS = 96
MAX_SHEET_ROWS = 1000
MAX_SHEET_COLUMNS = 100


@dataclass(frozen=True)
class FilePreview:
    """One page of a file. It has `image_bytes`, `rows` or `html`."""

    page_count: int = 1
    page_title: str = ""
    image_bytes: bytes = b""
    rows: dict[int, list[str]] | None = None  # a sheet's cells by row number
    html: str = ""  # has no links or images
    alternative_text: str = ""  # the text of a page that is shown as an image
    notice: str = ""  # what the preview omits


def import_parsers() -> None:
    """Resolve this module's lazy imports."""
    _ = pdf_reader.open_pdf, images_reader.open_image, MarkdownIt


def build_preview(data: bytes, name: str, page_index: int) -> FilePreview:
    """Return the page, sheet or text part `page_index` of the file `data`."""
    kind = detect_kind(data, name) if data else "text"
    if kind == "pdf":
        with (
            closing(pdf_reader.open_pdf(data, name)) as document,
            closing(document[min(page_index, len(document) - 1)]) as page,
        ):
            return FilePreview(
                len(document),
                image_bytes=base64.b64decode(pdf_reader.render_page(page, name).image_base64),
                alternative_text=page.get_textpage().get_text_bounded(),
            )
    if kind == "image":
        with images_reader.open_image(data) as image:
            attachment = images_reader.encode_image_attachment(image, name)
        return FilePreview(image_bytes=base64.b64decode(attachment.image_base64))
    if not (parse := FORMATS_BY_KIND[kind].parse):
        raise build_unsupported_error(name)
    parsed = parse(data, name) if data else ""
    if not isinstance(parsed, str):
        return _build_sheet_preview(parsed, page_index) if parsed else FilePreview()
    parts = _split_text(parsed)
    text = parts[min(page_index, len(parts) - 1)]
    if kind in ("office", "html") or get_extension(name) in (".md", ".markdown"):
        parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
        rendered_html = parser.disable(["image", "link", "autolink", "reference", "code"]).render(text)
        notice = "" if kind == "text" else "This shows the text and tables, without the file's layout or pictures."
        return FilePreview(len(parts), html=rendered_html.replace("&lt;br&gt;", "<br>"), notice=notice)
    return FilePreview(len(parts), html=f'<p style="white-space: pre-wrap">{html.escape(text)}</p>')


def build_thumbnail(data: bytes) -> bytes:
    """Return a square JPEG thumbnail of the picture `data`."""
    output = io.BytesIO()
    with images_reader.open_image(data) as image:
        image.draft(None, (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        upright_image = images_reader.flatten_to_rgb(ImageOps.exif_transpose(image))
        ImageOps.fit(upright_image, (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS)).save(output, "jpeg")
    return output.getvalue()


def _split_text(text: str) -> list[str]:
    """Split `text` into parts of at most MAX_TEXT_CHARACTERS, at a line break where there is one."""
    parts = []
    start = 0
    while len(text) - start > MAX_TEXT_CHARACTERS:
        end = text.rfind("\n", start, start + MAX_TEXT_CHARACTERS) + 1 or start + MAX_TEXT_CHARACTERS
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def _build_sheet_preview(sheets: list[Sheet], sheet_index: int) -> FilePreview:
    sheet = sheets[min(sheet_index, len(sheets) - 1)]
    rows = list(islice((row for row in sheet.iter_rows(1) if any(row.cells)), MAX_SHEET_ROWS + 1))
    is_truncated = len(rows) > MAX_SHEET_ROWS or any(len(row.cells) > MAX_SHEET_COLUMNS for row in rows)
    notice = f"This shows up to {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS} columns. Open the file to see the rest."
    return FilePreview(
        len(sheets),
        page_title=sheet.name,
        rows={row.number: row.cells[:MAX_SHEET_COLUMNS] for row in rows[:MAX_SHEET_ROWS]},
        notice=notice if is_truncated else "",
    )
