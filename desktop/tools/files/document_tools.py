"""The `append_rows`, `edit_sheet` and `fill_template` tools."""

import datetime
import html
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from desktop.agent.approval.policy import WRITE, Effect
from desktop.agent.tool import Context, Plan, ToolError
from desktop.tools.access import create_failing_read_plan
from desktop.tools.disk.filesystem import is_file
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents import authoring
from desktop.tools.documents.base.edits import TemplateValues
from desktop.tools.documents.base.file_types import EXCEL_EXTENSIONS, get_extension
from desktop.tools.documents.base.template_fields import TemplateFields
from desktop.tools.documents.spreadsheet.csv_escaping import is_csv
from desktop.tools.documents.spreadsheet.csv_rows import format_appended_rows
from desktop.tools.documents.spreadsheet.sheet_operations import SheetOperation
from desktop.tools.documents.spreadsheet.values import format_plain_number
from desktop.tools.documents.writers import find_writer
from desktop.tools.files.output.sources import SourceReader
from desktop.tools.files.write import FileWriteTools, Formulas, decode_losslessly

_DOCUMENT_EXTENSIONS = {".dotx": ".docx", ".xltx": ".xlsx"}  # by the extension of their templates


class DocumentTools:
    def __init__(self, write_tools: FileWriteTools) -> None:
        self.write_tools = write_tools
        self.paths = write_tools.paths
        self.edit_planner = write_tools.edit_planner
        self.office_planner = write_tools.office_planner

    def append_rows(
        self, context: Context, path: str, rows: list[dict[str, Any]], sheet: str = "", formulas: Formulas = ()
    ) -> Plan:
        """Add rows, as objects keyed by column header, to a new or existing .xlsx or CSV file.
        In a workbook they go above any total row; formats, formulas and ranges are extended, so omit calculated
        columns. A value like =A1 stays text unless repeated in formulas."""
        if not rows or not all(rows):
            raise ToolError('rows is empty, or has an empty row. Give some, such as [{"Item": "Tea", "Price": 5}].')
        texts = [_format_row(row) for row in rows]
        if is_csv(resolved_path := self.paths.resolve(path, write=True)):
            return self._plan_csv_append(context, path, texts, formulas)
        if get_extension(resolved_path) not in EXCEL_EXTENSIONS:
            raise ToolError("append_rows changes .xlsx, .xlsm, .csv and .tsv files. For a Word table use edit_file.")
        cell_texts = [text for row in texts for text in row.values()]
        return self.office_planner.plan_workbook_edit(
            context,
            path,
            authoring.append_workbook_rows,
            texts,
            sheet,
            formulas,
            cell_texts=cell_texts,
            formulas=formulas,
            can_create=get_extension(resolved_path) == ".xlsx" and not formulas,
        )

    def edit_sheet(
        self,
        context: Context,
        path: str,
        operations: Annotated[list[SheetOperation], Field(min_length=1, max_length=200)],
    ) -> Plan:
        """Insert or delete rows and columns, add or rename sheets, sort, format or chart in an .xlsx.
        Operations run in order, and references are adjusted. range is like 5:7, C:D or A1:C9; inserted cells get
        those positions. name is a sheet's new name or a chart's title. sort takes column headers in by. A chart's
        range has a header row, and labels in its first column."""
        if get_extension(self.paths.resolve(path, write=True)) not in EXCEL_EXTENSIONS:
            raise ToolError("edit_sheet changes .xlsx and .xlsm files. Convert other files with convert_file first.")
        return self.office_planner.plan_workbook_edit(context, path, authoring.apply_sheet_operations, operations)

    def fill_template(self, context: Context, template: str, output: str, values: dict[str, Any]) -> Plan:
        """Copy a .docx, .xlsx or text template to output, filling its {{name}} fields from values.
        A list of objects, as in {"items": [{"price": 5}]}, repeats the table row or paragraph that has its fields."""
        template_path, output_path = self.paths.resolve(template), self.paths.resolve(output, write=True)
        extension = _DOCUMENT_EXTENSIONS.get(get_extension(template_path), get_extension(template_path))
        if output_path == template_path:
            raise ToolError("output is the template itself, whose fields would be lost. Choose another name.")
        if (find_writer(template_path) or find_writer(output_path)) and get_extension(output_path) != extension:
            raise ToolError(f"output must end in {extension}. For another format, use convert_file afterwards.")
        texts = _format_template_values(values)
        sources = SourceReader(self.paths, context)

        def create_plan() -> Plan:
            data = sources.read_source(template)
            if find_writer(template_path):
                return self.office_planner.plan_template_fill(context, data, output, texts)
            return self._plan_text_fill(
                context, decode_losslessly(data, self.paths.show(template_path)).text, output, texts
            )

        plan = sources.guard_plan(create_plan)
        if is_file(output_path) and any(effect.kind == WRITE for effect in plan.effects):
            warning = f"This replaces all of {os.path.basename(output_path)}. {plan.warning}".strip()
            return replace(plan, warning=warning, effects=(*plan.effects, Effect(WRITE, output_path, always_ask=True)))
        return plan

    def _plan_csv_append(self, context: Context, path: str, rows: list[dict[str, str]], formulas: Formulas) -> Plan:
        edit = self.edit_planner.begin_edit(context, path, decode_losslessly)
        file = edit.new_content
        try:
            added_text = format_appended_rows(file.text, rows, "," if get_extension(edit.path) == ".csv" else "\t")
        except ToolError as error:
            return create_failing_read_plan(self.paths, edit.path, error)
        file = replace(file, raw_text=file.raw_text + file.apply_line_endings(added_text)).fall_back_to_utf8()
        return self.write_tools.build_text_plan(replace(edit, new_content=file), formulas)

    def _plan_text_fill(self, context: Context, template_text: str, output: str, values: TemplateValues) -> Plan:
        fields = TemplateFields(values, escape=_get_escape_function(output))
        lines = []
        for line in template_text.split("\n"):
            repetitions = fields.list_repetitions(line)
            lines += [fields.fill_text(line, row) for row in ([{}] if repetitions is None else repetitions)]
        notes = fields.check_complete()
        edit = self.edit_planner.begin_edit(context, output, decode_losslessly)
        return self.write_tools.plan_rewrite(replace(edit, notes=notes), "\n".join(lines))


def _get_escape_function(path: str) -> Callable[[str], str]:
    """Return the function that keeps a value from being read as markup in the text file `path`."""
    if is_csv(path):
        return lambda text: '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\n]', text) else text
    if get_extension(path) == ".json":
        return lambda text: json.dumps(text, ensure_ascii=False)[1:-1]
    return html.escape if get_extension(path) in (".html", ".htm", ".xml", ".svg") else str


def _format_value(name: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float():
            return format_plain_number(value)
        case str() | int() | datetime.date():
            return normalize_line_endings(str(value))
    raise ToolError(f"The value of {name} must be text or a number, not a {type(value).__name__}.")


def _format_row(row: Mapping[str, object]) -> dict[str, str]:
    """Convert `row` to text. A list, such as `unverified` in a row from `extract_fields`, is joined with commas."""
    return {
        name: ", ".join(_format_value(name, item) for item in (value if isinstance(value, list) else [value]))
        for name, value in row.items()
    }


def _format_template_values(values: Mapping[str, object]) -> TemplateValues:
    """Convert `values` to text. An object's keys become dotted names, and a null counts as a missing value."""
    texts: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            texts |= _format_template_values({f"{name}.{key}": item for key, item in value.items()})
        elif isinstance(value, list):
            texts[name] = [
                _format_template_values(item) if isinstance(item, dict) else _format_value(name, item) for item in value
            ]
            if any(
                isinstance(entry, list) for item in texts[name] if isinstance(item, dict) for entry in item.values()
            ):
                raise ToolError(f"{name} has a list inside a list. Give each repeated row its own flat list.")
        elif value is not None:
            texts[name] = _format_value(name, value)
    return texts
