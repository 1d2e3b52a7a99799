"""Generates a PDF file or a presentation from markdown, in the worker process."""

from collections.abc import Mapping

from desktop.agent.approval.previews import DiffPreview
from desktop.agent.tool import ToolError
from desktop.tools.diffs import diff
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.formats import FORMATS_BY_KIND, detect_kind
from desktop.tools.documents.office import open_package
from desktop.tools.documents.spreadsheet.rendering import format_sheets
lazy from desktop.tools.documents.pdf.writer import create_pdf, is_generated_pdf
lazy from desktop.tools.documents.slides.writer import create_presentation


def generate_from_markdown(
    old_data: bytes, name: str, markdown: str, pictures: Mapping[str, bytes], template: bytes = b""
) -> tuple[GeneratedFile, DiffPreview]:
    """Return the file `name`, and a diff from the text of `old_data`, the file that it replaces, to its own."""
    is_pdf = get_extension(name) == ".pdf"
    if old_data and not (is_generated_pdf(old_data) if is_pdf else _is_generated_package(old_data, name)):
        raise ToolError(f"{name} is not plain text, and replacing it would lose its design. Write a new file instead.")
    file = create_pdf(markdown, name, pictures) if is_pdf else create_presentation(markdown, name, pictures, template)
    return file, diff(f"{extract_text(old_data, name)}\n" if old_data else "", f"{extract_text(file.data, name)}\n")


def extract_text(data: bytes, name: str) -> str:
    """Return the text of a document, parsed in this process."""
    parse = FORMATS_BY_KIND[detect_kind(data, name)].parse
    parsed = parse(data, name) if parse else ""
    return parsed if isinstance(parsed, str) else format_sheets(parsed)


def _is_generated_package(data: bytes, name: str) -> bool:
    return data.startswith(b"PK") and open_package(data, name).is_generated_by_app
