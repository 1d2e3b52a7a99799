"""Plans that create or edit Word and Excel files."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError
from desktop.tools.access import create_failing_read_plan
from desktop.tools.documents import authoring
from desktop.tools.documents.base.edits import EditedDocument, TemplateValues, TextEditOptions
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.documents.writers import get_writer
from desktop.tools.files.file_edit import FileEdit, FileEditPlanner, format_escaped_formula_notice
from desktop.tools.files.output.sources import SourceReader

_REMOTE_PICTURE_PATTERN = re.compile(r"!\[[^]]*\]\(<?(?:\w+://|data:)")


class OfficeEditPlanner:
    """Plans edits of Office documents. Documents are parsed and generated in a worker process."""

    def __init__(self, edit_planner: FileEditPlanner) -> None:
        self.edit_planner = edit_planner

    def plan_write(self, context: Context, path: str, content: str, formulas: Collection[str]) -> Plan:
        edit = self._begin_edit(context, path)
        writer = get_writer(edit.path)
        if (extension := get_extension(edit.path)) != writer.new_file_extension:
            raise ToolError(f"A new {extension} file cannot be made. Write {writer.new_file_extension} instead.")

        def create_plan(content: str) -> Plan:
            cells = [cell.strip() for cell in re.split(r"(?<!\\)\||\n", content)] if writer.has_cells else []
            notice = _format_formula_notice(cells, formulas)
            local_content, remote_count = ("", 0) if writer.has_cells else _REMOTE_PICTURE_PATTERN.subn("(", content)
            if remote_count:
                notice = "A picture from a URL is only a placeholder. Save it with download_file, and give its path."
            sources = SourceReader(self.edit_planner.paths, context)
            edit_plan = sources.guard_plan(
                lambda: self._build_plan(
                    _add_formulas(replace(edit, formulas=frozenset(), notes=()), cells, formulas),
                    context,
                    authoring.create_document,
                    edit.old_content,
                    (content, formulas, sources.read_pictures(local_content, edit.path)),
                    notice=notice,
                )
            )
            field = FormField("content", "The whole file, as markdown", content, "text")
            return replace(edit_plan, fields=(field,), revise=lambda values: create_plan(values["content"]))

        return self._guard_content_errors(edit, lambda: create_plan(content))

    def plan_text_replacement(
        self, context: Context, path: str, old_text: str, new_text: str, options: TextEditOptions
    ) -> Plan:
        edit = self._begin_edit(context, path)

        def create_plan(new_text: str) -> Plan:
            self.edit_planner.check_file_exists(edit)
            edit_plan = self._build_plan(
                edit, context, authoring.replace_document_text, edit.new_content, (old_text, new_text, options)
            )
            field = FormField("new_text", "The new text", new_text, "text")
            return replace(edit_plan, fields=(field,), revise=lambda values: create_plan(values["new_text"]))

        return self._guard_content_errors(edit, lambda: create_plan(new_text))

    def plan_workbook_edit(
        self,
        context: Context,
        path: str,
        edit_function: Callable[..., EditedDocument],
        *arguments: Any,
        cell_texts: Collection[str] = (),
        formulas: Collection[str] = (),
        can_create: bool = False,
    ) -> Plan:
        """Plan the result of `edit_function(data, name, *arguments)`. `cell_texts` are the texts that it writes.

        If `can_create` is True, `data` is empty for a file that does not exist.
        """
        edit = self._begin_edit(context, path)

        def create_plan() -> Plan:
            if not can_create:
                self.edit_planner.check_file_exists(edit)
            notice = _format_formula_notice(cell_texts, formulas)
            return self._build_plan(
                _add_formulas(edit, cell_texts, formulas),
                context,
                edit_function,
                edit.new_content,
                arguments,
                notice=notice,
            )

        return self._guard_content_errors(edit, create_plan)

    def plan_template_fill(self, context: Context, template_data: bytes, output: str, values: TemplateValues) -> Plan:
        edit = replace(self._begin_edit(context, output), formulas=frozenset(), notes=())
        return self._build_plan(edit, context, authoring.fill_document_template, template_data, (values,))

    def _begin_edit(self, context: Context, path: str) -> FileEdit[bytes]:
        return self.edit_planner.begin_edit(context, path, lambda data, _: data)

    def _build_plan(
        self,
        edit: FileEdit[bytes],
        context: Context,
        edit_function: Callable[..., EditedDocument],
        data: bytes,
        arguments: tuple[Any, ...],
        *,
        notice: str = "",
    ) -> Plan:
        name = os.path.basename(edit.path)
        with translate_parse_errors(name):
            new_content, notes = run_in_worker(context.stopped, edit_function, data, name, *arguments)
            preview = run_in_worker(context.stopped, authoring.diff_documents, edit.old_content, new_content, name)
        edit = replace(edit, new_content=new_content, notes=tuple(dict.fromkeys(edit.notes + notes)))
        return self.edit_planner.build_plan(edit, new_content, preview, notice=notice)

    def _guard_content_errors(self, edit: FileEdit[bytes], create_plan: Callable[[], Plan]) -> Plan:
        """Call `create_plan`. Defer an error about an existing file until read access is approved."""
        try:
            return create_plan()
        except ToolError as error:
            if isinstance(error, ToolCancelledError) or not edit.old_content:
                raise
            return create_failing_read_plan(self.edit_planner.paths, edit.path, error)


def _add_formulas(edit: FileEdit[bytes], cells: Collection[str], formulas: Collection[str]) -> FileEdit[bytes]:
    cell_texts = {cell.removeprefix("**").removesuffix("**").replace("\\|", "|") for cell in cells}
    return replace(edit, formulas=edit.formulas | (cell_texts & set(formulas)))


def _format_formula_notice(cells: Collection[str], formulas: Collection[str]) -> str:
    return format_escaped_formula_notice(sum(cell.startswith("=") and cell not in formulas for cell in cells))
