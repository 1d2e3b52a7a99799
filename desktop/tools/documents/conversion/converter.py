"""The conversions that need no other program. These functions run in the worker process."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

lazy import pypdfium2

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.base.file_types import SPREADSHEET_EXTENSIONS, get_extension
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.conversion.markdown import extract_text
from desktop.tools.documents.formats import detect_kind
from desktop.tools.documents.spreadsheet.csv_escaping import is_csv
lazy import desktop.tools.documents.conversion.tables as tables
lazy import desktop.tools.documents.images.converter as images
lazy import desktop.tools.documents.markdown.blocks as blocks
lazy import desktop.tools.documents.pdf.writer as pdf
lazy from desktop.tools.documents.base.markdown_tables import split_table_row
lazy from desktop.tools.documents.conversion.printable import remove_unprinted_content
lazy from desktop.tools.documents.structured import parse_csv

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
MARKDOWN_EXTENSIONS = (".md", ".markdown")
RETYPESET_NOTICE = (
    "LibreOffice is not available for this file, so its text was set anew. "
    "The original's layout, fonts, pictures and charts are not kept."
)
# Labels that the readers add for the model, and that mean nothing to the PDF's recipient.
_READER_LABEL_PATTERN = re.compile(r"(?m)^\[(Header|Footer|Slide master)\] (\[image\]$)?")
_HIDDEN_CONTENT_NOTICE = "Any comments and hidden content are included, so check it before you send it."


@dataclass(frozen=True)
class ConversionRequest:
    data: bytes
    name: str
    extension: str  # of the output
    max_pixels: int = 0
    sheet: str = ""
    pictures: Mapping[str, bytes] = field(default_factory=frozendict)  # those that a markdown source refers to


def convert_document(request: ConversionRequest) -> GeneratedFile:
    """Raises ToolError if there is no conversion between the two formats."""
    data, name, extension = request.data, request.name, request.extension
    kind = detect_kind(data, name)
    if kind == "image" and extension in IMAGE_EXTENSIONS:
        image, frame_count = images.convert_image(data, name, extension, request.max_pixels)
        notice = f"This is only the first of its {frame_count} frames or pages." if frame_count > 1 else ""
        return GeneratedFile(image.data, notice, f"{image.width} × {image.height} pixels")
    if extension == ".pdf" and kind != "pdf":
        file = _convert_to_pdf(request, kind)
        return replace(file, description=describe_pdf(file.data))
    if extension == ".xlsx" and kind == "text" and (is_csv(name) or get_extension(name) in (".txt", ".xls")):
        return tables.convert_csv_to_workbook(data, name)
    if is_csv(f"output{extension}") and _is_workbook(name, kind):
        return tables.convert_workbook_to_csv(data, name, request.sheet, "," if extension == ".csv" else "\t")
    if extension in (".txt", *MARKDOWN_EXTENSIONS) and kind != "image":
        return GeneratedFile(f"{extract_text(data, name)}\n".encode(), "This holds only the text.")
    raise ToolError(
        f"{name} cannot be converted to {extension or 'a file with no extension'}. Sayso converts documents, sheets, "
        "mails and pictures to .pdf, CSV to and from .xlsx, pictures to other picture formats, and documents to .txt. "
        "One Office format to another needs LibreOffice."
    )


def describe_pdf(data: bytes) -> str:
    with pypdfium2.PdfDocument(io.BytesIO(data)) as document:
        return format_count(len(document), "page")


def _is_workbook(name: str, kind: str) -> bool:
    return kind == "office" and get_extension(name) in SPREADSHEET_EXTENSIONS


def _convert_to_pdf(request: ConversionRequest, kind: str) -> GeneratedFile:
    data, name = request.data, request.name
    if kind == "image":
        pages = images.prepare_for_embedding(data, name, request.max_pixels, all_pages=True)
        return GeneratedFile(pdf.create_picture_pages(pages, name))
    notice = ""
    if kind == "office":
        printable_data = remove_unprinted_content(data, name)
        data = printable_data or data
        notice = RETYPESET_NOTICE if printable_data else f"{RETYPESET_NOTICE} {_HIDDEN_CONTENT_NOTICE}"
    content: list[blocks.Block] = []
    if _is_workbook(name, kind):
        for sheet in tables.read_sheet_values(data, name, request.sheet):
            if table := _build_tables([row.cells for row in sheet.iter_rows(1)]):
                content += [blocks.Paragraph([blocks.Span(sheet.name)], heading_level=2), *table]
        notice += f" {tables.format_uncalculated_notice(data, name)}"
    elif kind == "text" and is_csv(name):
        content = _build_tables(parse_csv(extract_text(data, name), name)[0])
    elif get_extension(name) in MARKDOWN_EXTENSIONS:
        content = blocks.parse_blocks(extract_text(data, name))
    elif kind == "mail":
        content = _build_mail_blocks(extract_text(data, name))
        notice = "This holds the mail's text. Its attachments and pictures are only listed."
    elif kind == "text":
        content = _build_paragraphs(extract_text(data, name))
    else:
        content = _build_extracted_blocks(_READER_LABEL_PATTERN.sub("", extract_text(data, name)))
        notice = notice or "The text was set anew. The original's layout and pictures are not kept."
    file = pdf.typeset_blocks(content, name, request.pictures)
    return replace(file, notice=" ".join(f"{notice} {file.notice}".split()))


def _build_tables(rows: Sequence[Sequence[str]]) -> list[blocks.Block]:
    """Return one table without the empty rows and columns, or none if all are empty."""
    columns = [column for column in zip_longest(*filter(any, rows), fillvalue="") if any(column)]
    cells = [[[blocks.Span(text)] if text else [] for text in row] for row in zip(*columns, strict=True)]
    return [blocks.build_table(cells)] if cells else []


def _build_paragraphs(text: str) -> list[blocks.Block]:
    """Return `text` literally. Leading spaces become no-break spaces, so that indentation is kept."""
    text = re.sub(r"(?m)^ +", lambda match: "\xa0" * len(match[0]), text.expandtabs(4))
    return [blocks.Paragraph([blocks.Span(part)]) for part in re.split(r"\n\s*\n", text.strip("\n")) if part]


def _build_mail_blocks(text: str) -> list[blocks.Block]:
    header_text, _, body = text.partition("\n\n")
    headers = [line.partition(": ") for line in header_text.split("\n")]
    subject = next((value for label, _, value in headers if label == "Subject"), "(No subject)")
    spans = [
        span
        for label, _, value in headers
        if label != "Subject"
        for span in (blocks.Span("\n"), blocks.Span(f"{label}: ", ("strong",)), blocks.Span(value))
    ]
    heading = blocks.Paragraph([blocks.Span(subject)], heading_level=2)
    return [heading, blocks.Paragraph(spans[1:]), blocks.Rule(), *_build_extracted_blocks(body)]


def _build_extracted_blocks(text: str) -> list[blocks.Block]:
    """Convert a reader's output. Only its headings and tables are markup: an asterisk in it is the document's own."""
    content: list[blocks.Block] = []
    for index, part in enumerate(re.split(r"(?m)(^#{1,6} .+$|(?:^\|.*\|$\n?)+)", text)):
        if index % 2 == 0:
            content += _build_paragraphs(part)
        elif part.startswith("#"):
            marker, _, title = part.partition(" ")
            content.append(blocks.Paragraph([blocks.Span(title)], len(marker)))
        else:
            lines = [line for line in part.splitlines() if not re.fullmatch(r"(\| ?-{3,} ?)+\|", line)]
            content += _build_tables(list(map(split_table_row, lines)))
    return content
