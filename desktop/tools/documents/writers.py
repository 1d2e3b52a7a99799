"""The registry of writable formats other than plain text. To add a format, add one entry to `WRITERS`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.edits import EditedDocument, TextEditOptions
from desktop.tools.documents.base.file_types import EXCEL_EXTENSIONS, WORD_EXTENSIONS, get_extension
from desktop.tools.documents.base.template_fields import TemplateFields
lazy from desktop.tools.documents.office import open_package
lazy from desktop.tools.documents.ooxml.package import OfficePackage
lazy from desktop.tools.documents.spreadsheet.xlsx import operations as workbook_operations
lazy from desktop.tools.documents.spreadsheet.xlsx.preview import prepare_for_diff
lazy from desktop.tools.documents.word import operations as word_operations
lazy from desktop.tools.documents.word.writer import create_word_document


@dataclass(frozen=True, kw_only=True)
class DocumentWriter:
    """How to create and edit one format. The functions run in the worker process and do not access the disk.

    Attributes:
        extensions: Lower-case extensions of the files that can be edited, each with its dot.
        new_file_extension: The one extension with which a file can be created.
        edit_tool_names: The tools to suggest when a file cannot be overwritten.
        is_generated: Takes (data, name). True if Sayso created the file, so overwriting it loses no formatting.
        create: Takes (name, markdown, formulas, pictures) and returns the new file.
        replace_text: Takes (data, name, old_text, new_text, options) and returns the edited file.
        fill_template: Takes (data, name, fields) and returns the filled file.
        prepare_for_diff: Takes (old_data, new_data, name) and returns the two files whose text is compared.
        has_cells: Whether the tools that edit cells apply to the format.
    """

    extensions: tuple[str, ...]
    new_file_extension: str
    edit_tool_names: tuple[str, ...]
    is_generated: Callable[[bytes, str], bool]
    create: Callable[[str, str, Collection[str], Mapping[str, bytes]], EditedDocument]
    replace_text: Callable[[bytes, str, str, str, TextEditOptions], EditedDocument]
    fill_template: Callable[[bytes, str, TemplateFields], EditedDocument]
    prepare_for_diff: Callable[[bytes, bytes, str], tuple[bytes, bytes]] = lambda old, new, _: (old, new)
    has_cells: bool = False


def _is_generated_package(data: bytes, name: str) -> bool:
    return open_package(data, name).is_generated_by_app


def _create_word_file(name: str, markdown: str, _: Collection[str], pictures: Mapping[str, bytes]) -> EditedDocument:
    return EditedDocument(OfficePackage(create_word_document(markdown, pictures), name).to_bytes(mark_generated=True))


# The lambdas defer the lazy imports, so that only the worker process loads the editors.
WRITERS = (
    DocumentWriter(
        extensions=WORD_EXTENSIONS,
        new_file_extension=".docx",
        edit_tool_names=("edit_file",),
        is_generated=_is_generated_package,
        create=_create_word_file,
        replace_text=lambda *arguments: word_operations.replace_text(*arguments),
        fill_template=lambda *arguments: word_operations.fill_template(*arguments),
    ),
    DocumentWriter(
        extensions=EXCEL_EXTENSIONS,
        new_file_extension=".xlsx",
        edit_tool_names=("edit_cells", "edit_file"),
        is_generated=_is_generated_package,
        create=lambda name, markdown, formulas, _: workbook_operations.create_calculated_workbook(
            name, markdown, formulas
        ),
        replace_text=lambda *arguments: workbook_operations.replace_text(*arguments),
        fill_template=lambda *arguments: workbook_operations.fill_template(*arguments),
        prepare_for_diff=lambda *arguments: prepare_for_diff(*arguments),
        has_cells=True,
    ),
)


def find_writer(name: str) -> DocumentWriter | None:
    """Return the writer registered for the extension of `name`, if there is one."""
    return next((writer for writer in WRITERS if get_extension(name) in writer.extensions), None)


def get_writer(name: str) -> DocumentWriter:
    """Like `find_writer`, but raises ToolError if there is none."""
    if writer := find_writer(name):
        return writer
    extensions = " or ".join(entry.new_file_extension for entry in WRITERS)
    raise ToolError(f"{name} is not in a document format that Sayso writes. Use {extensions}.")
