"""Fills the {{name}} fields of a workbook template."""

from desktop.tools.documents.base.template_fields import FIELD_PATTERN, TemplateFields
from desktop.tools.documents.ooxml.package import strip_invalid_xml_characters
from desktop.tools.documents.spreadsheet.formulas import CellRange
from desktop.tools.documents.spreadsheet.xlsx.appending import extend_region
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor
from desktop.tools.documents.spreadsheet.xlsx.grid import get_cell_position, get_row_number
from desktop.tools.documents.spreadsheet.xlsx.regions import DataRegion
from desktop.tools.documents.spreadsheet.xlsx.shifting import Shift, apply_shift


def fill_workbook_template(editor: WorkbookEditor, fields: TemplateFields) -> None:
    for sheet_name in editor.rows:
        for row in list(editor.rows[sheet_name]):
            cells = row.findall("{*}c")
            texts = {
                get_cell_position(cell)[1]: text
                for cell in cells
                if isinstance(text := editor.read_value(cell), str)
                and FIELD_PATTERN.search(text)
                and editor.has_constant(cell)
            }
            if not texts:
                continue
            number = get_row_number(row)
            if (repetitions := fields.list_repetitions("\n".join(texts.values()))) == []:
                # The row is left blank, because formulas may refer to it.
                texts = dict.fromkeys(texts, "")
            elif repetitions and (copy_count := len(repetitions) - 1):
                bounds = CellRange(number, 1, number, get_cell_position(cells[-1])[1])
                apply_shift(editor, Shift(sheet_name, is_rows=True, index=number + 1, count=copy_count))
                extend_region(editor, DataRegion(sheet_name, bounds, {}), copy_count)
                for cell in filter(editor.has_constant, cells):
                    for offset in range(1, copy_count + 1):
                        editor.copy_value(cell, (sheet_name, number + offset, get_cell_position(cell)[1]))
            for row_number, values in enumerate(repetitions or [{}], number):
                for column, text in texts.items():
                    editor.set_cell((sheet_name, row_number, column), fields.fill_text(text, values), ())
        for margin in editor.get_sheet_xml(sheet_name).iterfind("{*}headerFooter/*"):
            # An ampersand starts a formatting code in a header or footer.
            margin.text = strip_invalid_xml_characters(
                FIELD_PATTERN.sub(lambda match: fields.get_value(match[1], {}).replace("&", "&&"), margin.text or "")
            )
            editor.mark_modified(sheet_name)
