"""The entry points for editing a workbook. Each one updates the formula results and chart caches afterwards."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from desktop.tools.documents.base.edits import EditedDocument, TextEditOptions
from desktop.tools.documents.base.template_fields import TemplateFields
from desktop.tools.documents.office import open_package
from desktop.tools.documents.ooxml.package import OfficePackage
from desktop.tools.documents.ooxml.properties import replace_in_properties
from desktop.tools.documents.spreadsheet.sheet_operations import SheetOperation
from desktop.tools.documents.spreadsheet.xlsx import appending
from desktop.tools.documents.spreadsheet.xlsx.charts import update_chart_caches
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.recalculation import Recalculation
from desktop.tools.documents.spreadsheet.xlsx.references import iter_pivot_sources
from desktop.tools.documents.spreadsheet.xlsx.structure import apply_operation
from desktop.tools.documents.spreadsheet.xlsx.template import fill_workbook_template
from desktop.tools.documents.spreadsheet.xlsx.text_edit import edit_cell_text
from desktop.tools.documents.spreadsheet.xlsx.writer import create_workbook


def create_calculated_workbook(name: str, markdown: str, formulas: Collection[str]) -> EditedDocument:
    data = OfficePackage(create_workbook(markdown, formulas), name).to_bytes(mark_generated=True)
    return _edit_workbook(data, name, lambda _: (), is_new=True) if formulas else EditedDocument(data)


def set_cells(data: bytes, name: str, cells: Mapping[str, str], formulas: Collection[str]) -> EditedDocument:
    return _edit_workbook(data, name, lambda editor: appending.set_cells(editor, cells, formulas))


def replace_text(data: bytes, name: str, old_text: str, new_text: str, options: TextEditOptions) -> EditedDocument:
    return _edit_workbook(
        data, name, lambda editor: edit_cell_text(editor, old_text, new_text, replace_all=options.replace_all)
    )


def append_rows(
    data: bytes, name: str, rows: Sequence[Mapping[str, str]], sheet_name: str, formulas: Collection[str]
) -> EditedDocument:
    return _edit_workbook(data, name, lambda editor: [appending.append_rows(editor, rows, sheet_name, formulas)])


def apply_operations(data: bytes, name: str, operations: Sequence[SheetOperation]) -> EditedDocument:
    # Markdown cannot express formats or charts, so `write_file` must not replace a file that has them.
    is_plain = not any(entry.action in ("format", "add_chart") for entry in operations)
    return _edit_workbook(
        data, name, lambda editor: [apply_operation(editor, entry) for entry in operations], is_plain=is_plain
    )


def fill_template(data: bytes, name: str, fields: TemplateFields) -> EditedDocument:
    return _edit_workbook(data, name, lambda editor: fill_workbook_template(editor, fields))


def _edit_workbook(
    data: bytes,
    name: str,
    edit: Callable[[WorkbookEditor], Iterable[str] | None],
    *,
    is_new: bool = False,
    is_plain: bool = True,
) -> EditedDocument:
    package = open_package(data, name)
    editor = WorkbookEditor(package)
    recalculation = Recalculation(editor, None if is_new else data)
    notes = list(edit(editor) or ())
    notes += recalculation.update_results()
    update_chart_caches(editor)
    for sheet_name, part in editor.workbook.sheet_parts.items():
        if editor.changed_ranges[part] and list(iter_pivot_sources(editor, sheet_name)):
            notes.append(f"The pivot tables that read {sheet_name} keep the old values until the file is opened.")
    notes += replace_in_properties(package, editor.replaced_texts, lambda text: _contains_text(editor, text))
    editor.commit_changes()
    return EditedDocument(package.to_bytes(mark_generated=is_plain and package.is_generated_by_app), tuple(notes))


def _contains_text(editor: WorkbookEditor, text: str) -> bool:
    rows = (row for sheet_rows in editor.rows.values() for row in sheet_rows)
    return any(text in str(editor.read_value(cell)) for row in rows for cell in row)
