"""The registry of readable formats.

To add a format, write its parser and add one entry to `FORMATS`, or to `OFFICE_FORMATS` if the format is stored in a
ZIP or OLE container.
"""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from desktop.tools.disk.text_encoding import TextFile, decode_text_file
from desktop.tools.documents.base.file_types import (
    OLE_SIGNATURE,
    RTF_SIGNATURE,
    SPREADSHEET_EXTENSIONS,
    WORD_EXTENSIONS,
    build_password_error,
    build_unsupported_error,
    get_extension,
)
from desktop.tools.documents.office import OfficeContainer
from desktop.tools.documents.spreadsheet.rendering import Sheet
lazy import desktop.tools.documents.pdf.reader as pdf
lazy from desktop.tools.documents.archive import list_zip_entries
lazy from desktop.tools.documents.email.message import extract_eml_text
lazy from desktop.tools.documents.email.outlook import extract_msg_text
lazy from desktop.tools.documents.slides.legacy_reader import extract_ppt_text
lazy from desktop.tools.documents.slides.reader import extract_slides_text
lazy from desktop.tools.documents.spreadsheet.legacy_reader import read_calamine_sheets
lazy from desktop.tools.documents.spreadsheet.xlsx.reader import Workbook
lazy from desktop.tools.documents.spreadsheet.xml_reader import read_xml_sheets
lazy from desktop.tools.documents.text.html import html_to_text
lazy from desktop.tools.documents.text.opendocument import extract_opendocument_text
lazy from desktop.tools.documents.text.rtf import extract_rtf_text
lazy from desktop.tools.documents.word.legacy.reader import extract_doc_text
lazy from desktop.tools.documents.word.reader import extract_word_text

_XML_WORKBOOK_PATTERN = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*<[?!][^>]*>)*\s*<(?:\w+:)?Workbook\s[^>]*schemas-microsoft-com:office:spreadsheet"
)


@dataclass(frozen=True, kw_only=True)
class DocumentFormat:
    """How to recognise and read one format.

    Attributes:
        kind: The format's unique name.
        extensions: Lower-case file extensions, each with its dot.
        signatures: Regular expressions for the first bytes. A match takes precedence over the extension.
        is_binary: True if writing text to such a file would corrupt it.
        parse: Takes (data, name) and returns all of the text or the sheets. It does no OCR, and is None for images.
    """

    kind: str
    extensions: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    is_binary: bool = False
    parse: Callable[[bytes, str], str | list[Sheet]] | None = None


@dataclass(frozen=True, kw_only=True)
class OfficeFormat:
    """One of the formats of the "office" kind, which are distinguished by the contents of their container.

    Attributes:
        name: The format's name, for developers.
        matches: Returns True if the container holds this format.
        parse: Returns the text or the sheets. Raises ToolError for a format that is recognised but not readable.
    """

    name: str
    matches: Callable[[OfficeContainer], bool]
    parse: Callable[[OfficeContainer], str | list[Sheet]]


def open_office_document(data: bytes, name: str) -> str | list[Sheet]:
    """Return the text of an Office document, or the sheets of a workbook, whose rows are read on demand."""
    container = OfficeContainer(data, name)
    for entry in OFFICE_FORMATS:
        if entry.matches(container):
            return entry.parse(container)
    raise build_unsupported_error(name)


def _parse_with_calamine(container: OfficeContainer) -> list[Sheet]:
    return read_calamine_sheets(container.data, container.name)


def _is_plain_archive(container: OfficeContainer) -> bool:
    # A file with an Office extension is a damaged or unsupported document, whose part names would be no use.
    return get_kind_by_name(container.name) != "office" and container.is_plain_zip()


def _reject_unsupported(container: OfficeContainer) -> NoReturn:
    raise build_unsupported_error(container.name)


def _reject_encrypted(container: OfficeContainer) -> NoReturn:
    raise build_password_error(container.name)


def decode_plain_file(data: bytes, name: str, encoding: str = "") -> TextFile:
    """Decode `data` as `encoding`, or in its detected encoding. Raises ToolError if it is binary."""
    if (decoded := decode_text_file(data, encoding)) is None:
        raise build_unsupported_error(name)
    return decoded


def decode_plain_text(data: bytes, name: str) -> str:
    return decode_plain_file(data, name).text


# Each lambda defers a lazy import, so that a parser is loaded only in the worker process and only when it is used.
FORMATS = (
    DocumentFormat(
        kind="pdf",
        extensions=(".pdf",),
        signatures=(b"%PDF-",),
        is_binary=True,
        parse=lambda data, name: pdf.extract_pdf_text(data, name),
    ),
    DocumentFormat(
        kind="office",
        extensions=(
            *WORD_EXTENSIONS,
            *SPREADSHEET_EXTENSIONS,
            *(".pptx", ".pptm", ".ppsx", ".odt", ".odp", ".rtf", ".doc", ".ppt", ".pps", ".pages", ".numbers"),
            ".msg",
        ),
        signatures=(b"PK\x03\x04", b"PK\x05\x06", re.escape(OLE_SIGNATURE), re.escape(RTF_SIGNATURE)),
        is_binary=True,
        parse=open_office_document,
    ),
    DocumentFormat(
        kind="image",
        extensions=(
            ".png",
            ".jpg",
            ".jpeg",
            ".jfif",
            ".gif",
            ".webp",
            ".bmp",
            ".tif",
            ".tiff",
            ".avif",
            ".heic",
            ".heif",
        ),
        signatures=(
            *(b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF8[79]a", rb"II\*\x00", rb"MM\x00\*", b"RIFF.{4}WEBP"),
            b"\x00.{3}ftyp(?:hei[cxms]|mif1|avif)",
        ),
        is_binary=True,
    ),
    DocumentFormat(
        kind="html",
        extensions=(".html", ".htm", ".xhtml"),
        parse=lambda data, name: html_to_text(decode_plain_text(data, name)),
    ),
    DocumentFormat(kind="mail", extensions=(".eml",), parse=lambda data, _: extract_eml_text(data)),
    DocumentFormat(kind="xml workbook", parse=lambda data, _: read_xml_sheets(data)),
    DocumentFormat(kind="text", parse=decode_plain_text),  # the default for any other file
)
# The first match is used. RTF and OLE entries come first, because the others open the file as a ZIP archive.
OFFICE_FORMATS = (
    OfficeFormat(
        name="rtf",
        matches=lambda container: container.data.startswith(RTF_SIGNATURE),
        parse=lambda container: extract_rtf_text(container.data),
    ),
    OfficeFormat(
        name="msg",
        matches=lambda container: container.has_ole_stream("__properties_version1.0"),
        parse=lambda container: extract_msg_text(container.data),
    ),
    OfficeFormat(
        name="doc",
        matches=lambda container: container.has_ole_stream("WordDocument"),
        parse=lambda container: extract_doc_text(container.data, container.name),
    ),
    OfficeFormat(
        name="ppt",
        matches=lambda container: container.has_ole_stream("PowerPoint Document"),
        parse=lambda container: extract_ppt_text(container.data, container.name),
    ),
    OfficeFormat(
        name="xls",
        matches=lambda container: container.has_ole_stream("Workbook", "Book"),
        parse=_parse_with_calamine,
    ),
    OfficeFormat(name="other OLE file", matches=OfficeContainer.is_unencrypted_ole, parse=_reject_unsupported),
    OfficeFormat(name="zip", matches=_is_plain_archive, parse=lambda container: list_zip_entries(container.data)),
    OfficeFormat(
        name="docx",
        matches=lambda container: container.has_main_part(prefix="word/"),
        parse=lambda container: extract_word_text(container.package),
    ),
    OfficeFormat(
        name="pptx",
        matches=lambda container: container.has_main_part(prefix="ppt/"),
        parse=lambda container: extract_slides_text(container.package),
    ),
    OfficeFormat(
        name="xlsb",
        matches=lambda container: container.has_main_part(prefix="xl/", suffix=".bin"),
        parse=_parse_with_calamine,
    ),
    OfficeFormat(
        name="xlsx",
        matches=lambda container: container.has_main_part(prefix="xl/"),
        parse=lambda container: Workbook(container.package).list_sheets(),
    ),
    OfficeFormat(
        name="encrypted OpenDocument",
        matches=OfficeContainer.is_encrypted_opendocument,
        parse=_reject_encrypted,
    ),
    OfficeFormat(name="ods", matches=OfficeContainer.is_opendocument_spreadsheet, parse=_parse_with_calamine),
    OfficeFormat(
        name="odt or odp",
        matches=OfficeContainer.is_opendocument,
        parse=lambda container: extract_opendocument_text(container.package),
    ),
)
FORMATS_BY_KIND = frozendict({entry.kind: entry for entry in FORMATS})
_FORMATS_BY_GROUP_NAME = frozendict({f"f{index}": entry for index, entry in enumerate(FORMATS) if entry.signatures})
# One pattern for all signatures, because a script may detect the format of thousands of small files.
_SIGNATURE_PATTERN = re.compile(
    b"|".join(
        b"(?P<%b>%b)" % (group_name.encode(), b"|".join(entry.signatures))
        for group_name, entry in _FORMATS_BY_GROUP_NAME.items()
    ),
    re.DOTALL,
)
_KINDS_BY_EXTENSION = frozendict({extension: entry.kind for entry in FORMATS for extension in entry.extensions})


def get_kind_by_name(name: str) -> str:
    """Return the kind registered for the extension of `name`, or "text" if there is none."""
    return _KINDS_BY_EXTENSION.get(get_extension(name), "text")


def detect_kind(data: bytes, name: str) -> str:
    """Detect the format from the signature in `data`, or failing that from the extension of `name`."""
    if match := _SIGNATURE_PATTERN.match(data):
        return _FORMATS_BY_GROUP_NAME[match.lastgroup or ""].kind
    named_kind = get_kind_by_name(name)
    prefix = data[:4096]
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        prefix = prefix.decode("utf-16", "ignore").encode()
    if _XML_WORKBOOK_PATTERN.match(prefix):
        return "xml workbook"
    if FORMATS_BY_KIND[named_kind].is_binary and b"%PDF-" not in prefix:
        if re.match(rb"(?i)\s*MIME-Version:", prefix):  # Office's "single file web page"
            return "mail"
        # A bank's .xls is often a web page or a CSV file, and a failed download is a web page under any name.
        if re.search(rb"(?i)<(!doctype html|html|table)\b", prefix) and b"\0" not in prefix:
            return "html"
        if get_extension(name) in (".xls", ".rtf", ".doc", ".msg"):
            return "text"
    return named_kind


def is_binary(data: bytes, name: str) -> bool:
    """Return True if text would corrupt this file or, for empty `data`, would not match the extension of `name`."""
    if not data:
        return FORMATS_BY_KIND[get_kind_by_name(name)].is_binary or get_extension(name) == ".zip"
    return FORMATS_BY_KIND[detect_kind(data, name)].is_binary
