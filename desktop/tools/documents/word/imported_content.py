"""Extracts the text of an `altChunk` part, which Word converts and merges into the document when it opens it."""

from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.documents.base.file_types import RTF_SIGNATURE, get_extension
lazy from desktop.tools.documents.email.message import ParsedMessage
lazy from desktop.tools.documents.text.html import html_to_text
lazy from desktop.tools.documents.text.rtf import extract_rtf_text


def extract_imported_text(data: bytes, part: str) -> str:
    extension = get_extension(part)
    if data.startswith(RTF_SIGNATURE):
        return extract_rtf_text(data)
    if extension in (".mht", ".mhtml") or data.lstrip().lower().startswith(b"mime-version:"):
        return ParsedMessage(data).body
    if (file := decode_text_file(data)) is None:
        return "[Imported content, not read]"
    return file.text if extension == ".txt" else html_to_text(file.text)
