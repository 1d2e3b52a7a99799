"""Creating and editing Word and Excel files. These functions run in the worker process and do not access the disk."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from desktop.agent.approval.previews import DiffPreview
from desktop.agent.tool import ToolError
from desktop.tools.diffs import diff
from desktop.tools.documents.base.edits import EditedDocument, TemplateValues, TextEditOptions
from desktop.tools.documents.base.file_types import SPREADSHEET_EXTENSIONS, get_extension
from desktop.tools.documents.base.template_fields import TemplateFields
from desktop.tools.documents.formats import open_office_document
from desktop.tools.documents.spreadsheet.rendering import format_sheets
from desktop.tools.documents.spreadsheet.sheet_operations import SheetOperation
from desktop.tools.documents.writers import get_writer
lazy from desktop.tools.documents.conversion.tables import build_workbook
lazy from desktop.tools.documents.office import open_package
lazy from desktop.tools.documents.ooxml.package import CONTENT_TYPES_PART, strip_invalid_xml_characters
lazy from desktop.tools.documents.ooxml.properties import iter_text_properties
lazy from desktop.tools.documents.spreadsheet.xlsx import operations as workbook_operations
lazy from desktop.tools.documents.spreadsheet.xlsx import preview as workbook_preview

_DEFAULT_OPTIONS = TextEditOptions()


def create_document(
    old_data: bytes, name: str, content: str, formulas: Collection[str], pictures: Mapping[str, bytes] = frozendict()
) -> EditedDocument:
    """Return a new file made from the markdown `content`.

    `old_data` is the file to be overwritten, or empty if there is none. Raises ToolError if overwriting it would lose
    formatting. Only the cell texts listed in `formulas` are stored as formulas.
    """
    writer = get_writer(name)
    if old_data and not writer.is_generated(old_data, name):
        raise ToolError(
            f"Replacing {name} would lose its formatting and whatever else is not plain text. Change it with "
            f"{' or '.join(writer.edit_tool_names)}, or write a copy under another name."
        )
    return writer.create(name, content, formulas, pictures)


def replace_document_text(
    data: bytes, name: str, old_text: str, new_text: str, options: TextEditOptions = _DEFAULT_OPTIONS
) -> EditedDocument:
    """Return a copy of the file `data` with `old_text` replaced by `new_text`."""
    return get_writer(name).replace_text(data, name, old_text, new_text, options)


def set_workbook_cells(data: bytes, name: str, cells: Mapping[str, str], formulas: Collection[str]) -> EditedDocument:
    """Return a copy of the workbook `data` with `cells`, a mapping from address to text, applied."""
    if not get_writer(name).has_cells:
        raise ToolError(f"{name} has no cells to set. Change it with edit_file.")
    return workbook_operations.set_cells(data, name, cells, formulas)


def append_workbook_rows(
    data: bytes, name: str, rows: Sequence[Mapping[str, str]], sheet_name: str = "", formulas: Collection[str] = ()
) -> EditedDocument:
    """Return a copy of the workbook `data` with `rows`, each a mapping from header to text, added to its data.

    If `data` is empty, return a new workbook whose headers are the keys of `rows`.
    """
    if not data:
        headers = list(dict.fromkeys(header for row in rows for header in row))
        table = [headers, *([row.get(header, "") for header in headers] for row in rows)]
        return EditedDocument(build_workbook(table, sheet_name=sheet_name).data, ())
    return workbook_operations.append_rows(data, name, rows, sheet_name, formulas)


def apply_sheet_operations(data: bytes, name: str, operations: Sequence[SheetOperation]) -> EditedDocument:
    return workbook_operations.apply_operations(data, name, operations)


def count_missing_results(data: bytes, name: str) -> int:
    """Return the number of formulas in the workbook `data` that have no stored result."""
    return workbook_preview.count_missing_results(data, name)


def fill_document_template(data: bytes, name: str, values: TemplateValues) -> EditedDocument:
    """Return the template `data` with its fields filled, as a file named `name`. A missing value is a ToolError."""
    fields = TemplateFields(values)
    filled = get_writer(name).fill_template(data, name, fields)
    package = open_package(filled.data, name)
    for part, element in iter_text_properties(package):
        element.text = strip_invalid_xml_characters(fields.fill_text(element.text))
        package.commit_part(part)
    # Office refuses to open a file whose content type is that of a template if its extension is not.
    main_type = "document.main" if get_extension(name) == ".docx" else "sheet.main"
    for entry in package.get_xml(CONTENT_TYPES_PART):
        entry.set("ContentType", entry.get("ContentType").replace("ml.template.main", f"ml.{main_type}"))
    package.commit_part(CONTENT_TYPES_PART)
    return EditedDocument(package.to_bytes(mark_generated=False), (*filled.notes, *fields.check_complete()))


def diff_documents(old_data: bytes, new_data: bytes, name: str) -> DiffPreview:
    """Diff the text extracted from both files, so that the preview shows what `new_data` actually contains."""
    if old_data:
        old_data, new_data = get_writer(name).prepare_for_diff(old_data, new_data, name)
    old_text = _extract_text(old_data, name, is_edit=True) if old_data else ""
    new_text = _extract_text(new_data, name, is_edit=bool(old_data))
    return replace(diff(old_text, new_text), layout="grid" if get_extension(name) in SPREADSHEET_EXTENSIONS else "page")


@lru_cache(maxsize=2)  # The output of one edit is the input of the next.
def _extract_text(data: bytes, name: str, *, is_edit: bool) -> str:
    parsed = open_office_document(data, name)
    text = parsed if isinstance(parsed, str) else format_sheets(parsed, include_sheet_names=is_edit and len(parsed) > 1)
    return f"{text}\n"
