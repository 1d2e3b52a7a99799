"""File extensions, signatures and errors that the format registries and the parsers share."""

import os

from desktop.agent.tool import ToolError

# The Word and Excel extensions are those of the files that can be edited.
WORD_EXTENSIONS = (".docx", ".docm", ".dotx")
EXCEL_EXTENSIONS = (".xlsx", ".xlsm", ".xltx")
SPREADSHEET_EXTENSIONS = (*EXCEL_EXTENSIONS, ".xlsb", ".xls", ".ods")

OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # Password-protected OOXML files also have this signature.
RTF_SIGNATURE = b"{\\rtf"
_SUGGESTED_CONVERSIONS = {
    ".pages .wpd": ".docx or PDF",
    ".key": ".pptx or PDF",
    ".numbers": ".xlsx",
    ".psd .dng .cr2 .cr3 .nef .arw": "JPEG",
}
SUPPORTED_FORMATS_TEXT = (
    "text, PDF, Word, Excel, PowerPoint, OpenDocument, RTF, HTML, .eml, .msg, the list of a ZIP file, and images"
)


def get_extension(name: str) -> str:
    """Return the lower-case extension of `name` with its dot, or "" if it has none."""
    return os.path.splitext(name)[1].lower()


def build_password_error(name: str) -> ToolError:
    return ToolError(f"{name} is locked with a password. Open it and save a copy without one.")


def build_unsupported_error(name: str) -> ToolError:
    remedy = f"Sayso reads {SUPPORTED_FORMATS_TEXT}."
    for extensions, suggested_format in _SUGGESTED_CONVERSIONS.items():
        if get_extension(name) in extensions.split():
            remedy = f"Save a copy of it as {suggested_format}."
    return ToolError(f"{name} is an unsupported kind of binary file. {remedy}")
