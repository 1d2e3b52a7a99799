"""Edits cells by their text, as `read_file` renders it."""

import re

from desktop.agent.tool import ToolError
from desktop.tools.disk.text_encoding import compile_text_pattern, format_match_count_error
from desktop.tools.documents.base.markdown_tables import unescape_table_cell
from desktop.tools.documents.spreadsheet.rendering import format_row_cells
from desktop.tools.documents.spreadsheet.xlsx.editor import WorkbookEditor


def edit_cell_text(editor: WorkbookEditor, old_text: str, new_text: str, *, replace_all: bool) -> None:
    """Replace `old_text` with `new_text`. Unless `replace_all` is True, it must occur exactly once."""
    required_row = 0  # 0 matches any row.
    row_prefix = re.match(r"(\d+): (?=.* \| )", old_text)
    if row_prefix and new_text.startswith(row_prefix[0]):
        required_row = int(row_prefix[1])
        old_text = old_text[row_prefix.end() :]
        new_text = new_text[row_prefix.end() :]
    old_text = old_text.strip("\n").replace("\n", "<br>")
    new_text = new_text.strip("\n").replace("\n", "<br>")
    # Also accept a markdown table row, the form that `write_file` takes.
    if all(text.startswith("| ") and text.endswith(" |") for text in (old_text, new_text)):
        old_text = old_text[2:-2]
        new_text = new_text[2:-2]
    pattern = compile_text_pattern(old_text, match_any_space=True)
    matches = [
        (sheet_name, row, matched_text)
        for sheet_name, part in editor.workbook.sheet_parts.items()
        for row in editor.workbook.iter_rows(part)
        if required_row in (0, row.number)
        for matched_text in pattern.findall(format_row_cells(row.cells))
    ]
    exact_matches = [match for match in matches if match[2] == old_text]
    matches = exact_matches or matches
    if not matches or (len(matches) > 1 and not replace_all):
        count_error = format_match_count_error(len(matches), editor.package.name)
        raise ToolError(f"{count_error} Or name the cell, with edit_cells.")
    for sheet_name, row, matched_text in matches:
        line = format_row_cells(row.cells)
        replacement = new_text if " | " in matched_text else new_text.replace("|", "\\|")
        old_cells = line.split(" | ")
        new_cells = line.replace(matched_text, replacement).split(" | ")
        if len(old_cells) != len(new_cells):
            raise ToolError("That would add or remove cells. Keep the bars as they are, or use edit_cells.")
        for column, (old_cell_text, text) in enumerate(zip(old_cells, new_cells, strict=True), 1):
            if text != old_cell_text:
                editor.set_cell((sheet_name, row.number, column), unescape_table_cell(text), (), is_text_edit=True)
