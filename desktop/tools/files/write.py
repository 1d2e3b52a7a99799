"""The `write_file`, `edit_file` and `edit_cells` tools."""

import re
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import Context, Plan, ToolError
from desktop.tools.access import create_failing_read_plan
from desktop.tools.diffs import diff
from desktop.tools.disk.text_encoding import (
    TextFile,
    compile_text_pattern,
    decode_text_file,
    format_match_count_error,
    normalize_line_endings,
)
from desktop.tools.documents import authoring
from desktop.tools.documents.base.edits import TextEditOptions
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.formats import get_kind_by_name, is_binary
from desktop.tools.documents.spreadsheet import csv_escaping
from desktop.tools.documents.writers import DocumentWriter, find_writer
from desktop.tools.files.file_edit import FileEdit, FileEditPlan, FileEditPlanner, format_escaped_formula_notice
from desktop.tools.files.office_write import OfficeEditPlanner
from desktop.tools.files.output.typesetting import TYPESET_EXTENSIONS, plan_typesetting
from desktop.tools.files.settings import DOCUMENTS_SECTION
from desktop.tools.toolbox import Kit


def _validate_formula(text: str) -> str:
    if not text.strip().startswith("=") or len(text.strip()) < 2:
        raise ValueError("give the cell's whole text, such as =SUM(B2:B9)")
    unquoted_text = re.sub(r"\"[^\"]*\"|'[^']*'", "", text)
    # Excel would report the whole workbook as corrupt.
    if '"' in unquoted_text or unquoted_text.count("(") != unquoted_text.count(")"):
        raise ValueError("its brackets or quotation marks do not pair up")
    return text.strip()


# Formulas are a separate argument, so that text copied from a file or a mail message cannot become a formula.
Formulas = tuple[Annotated[str, AfterValidator(_validate_formula)], ...]

MAX_EDITABLE_CELLS = 50  # the card has one field for each cell


class FileWriteTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.settings = kit.settings
        self.edit_planner = FileEditPlanner(kit)
        self.office_planner = OfficeEditPlanner(self.edit_planner)

    def write_file(
        self, context: Context, path: str, content: str, formulas: Formulas = (), template: str = ""
    ) -> Plan:
        """Create or replace a file. For .docx, .pdf or .pptx give markdown (# starts a slide; Notes: its notes;
        a table in a ```chart column|bar|line|pie fence is a chart); for .xlsx a table under each sheet's heading.
        A cell like =A1 stays text unless repeated in formulas."""
        extension = get_extension(self.paths.resolve(path, write=True))
        if template and extension != ".pptx":
            raise ToolError("template is a presentation whose design a new .pptx gets. For Word, use fill_template.")
        if extension in TYPESET_EXTENSIONS:
            return plan_typesetting(self.edit_planner, context, path, normalize_line_endings(content), template)
        if self._find_writer(path):
            return self.office_planner.plan_write(context, path, normalize_line_endings(content), formulas)
        return self.plan_rewrite(self.edit_planner.begin_edit(context, path, _decode_for_rewrite), content, formulas)

    def edit_file(
        self,
        context: Context,
        path: str,
        old_text: str,
        new_text: str,
        replace_all: bool = False,
        track_changes: bool | None = None,
        comment: str = "",
        encoding: str = "",
    ) -> Plan:
        """Replace text that occurs once in a text, .docx or .xlsx file. track_changes and comment are for .docx."""
        if not old_text:
            raise ToolError("old_text is empty. Give the text to replace, or use write_file.")
        writer = self._find_writer(path)
        if (track_changes or comment) and (not writer or writer.has_cells):
            raise ToolError("track_changes and comment apply to Word files only. Omit them.")
        if writer:
            author = self.settings.current.get_section(DOCUMENTS_SECTION).get_author_name()
            options = TextEditOptions(
                replace_all=replace_all, track_changes=track_changes, comment=comment, author=author
            )
            return self.office_planner.plan_text_replacement(
                context, path, normalize_line_endings(old_text), normalize_line_endings(new_text), options
            )
        edit = self.edit_planner.begin_edit(context, path, partial(decode_losslessly, encoding=encoding))
        file = edit.new_content
        try:
            self.edit_planner.check_file_exists(edit)
            matches = list(compile_text_pattern(old_text).finditer(file.raw_text))
            if not matches:
                matches = list(compile_text_pattern(old_text, match_any_space=True).finditer(file.raw_text))
            if not matches or (len(matches) > 1 and not replace_all):
                error_message = format_match_count_error(len(matches), self.paths.show(edit.path))
                if not matches and get_kind_by_name(edit.path) in ("html", "mail"):
                    error_message += " raw=true gives its source."
                raise ToolError(error_message)
        except ToolError as error:
            return create_failing_read_plan(self.paths, edit.path, error)
        replacement = file.apply_line_endings(new_text)
        raw_text = matches[0].re.sub(lambda _: replacement, file.raw_text)
        return self.build_text_plan(replace(edit, new_content=replace(file, raw_text=raw_text)))

    def edit_cells(self, context: Context, path: str, cells: dict[str, str], formulas: Formulas = ()) -> Plan:
        """Set cells in an .xlsx, as {"Sheet1!B2": "5"}. A value like =A1 stays text unless repeated in formulas."""
        writer = self._find_writer(path)
        if not (writer and writer.has_cells):
            raise ToolError("edit_cells changes .xlsx and .xlsm files. For CSV use edit_file; otherwise write a copy.")
        if not cells:
            raise ToolError('cells is empty. Give some, such as {"Sheet1!B2": "5"}.')
        plan = self.office_planner.plan_workbook_edit(
            context, path, authoring.set_workbook_cells, cells, formulas, cell_texts=cells.values(), formulas=formulas
        )
        if not isinstance(plan, FileEditPlan) or len(cells) > MAX_EDITABLE_CELLS:
            return plan
        fields = tuple(
            FormField(address, address, text, "text" if "\n" in text else "line") for address, text in cells.items()
        )
        return replace(
            plan, fields=fields, revise=lambda values: self.edit_cells(context, path, {**cells, **values}, formulas)
        )

    def _find_writer(self, path: str) -> DocumentWriter | None:
        return find_writer(self.paths.resolve(path, write=True))

    def plan_rewrite(self, edit: FileEdit[TextFile], text: str, formulas: Formulas = ()) -> Plan:
        """Plan to replace the contents with `text`, keeping the line endings and, if possible, the encoding."""
        if normalize_line_endings(text) != edit.new_content.text:
            raw_text = edit.old_content.apply_line_endings(text.removeprefix(edit.old_content.byte_order_mark))
            edit = replace(edit, new_content=replace(edit.old_content, raw_text=raw_text).fall_back_to_utf8())
        return self.build_text_plan(edit, formulas)

    def build_text_plan(self, edit: FileEdit[TextFile], formulas: Formulas = ()) -> Plan:
        edit, escaped_count = _escape_csv_formulas(edit, formulas) if csv_escaping.is_csv(edit.path) else (edit, 0)
        notice = format_escaped_formula_notice(escaped_count)
        title_suffix = ""
        if edit.new_content.encoding != edit.old_content.encoding:
            title_suffix = ", as UTF-8"
            notice = f"It was in {edit.old_content.encoding}, and is now UTF-8. {notice}"
        elif not edit.new_content.is_unicode:
            title_suffix = f", as {edit.new_content.encoding}"
            notice = f"It is not Unicode, and was read and saved as {edit.new_content.encoding}. {notice}"
        plan = self.edit_planner.build_plan(
            edit, edit.new_content.to_bytes(), diff(edit.old_content.text, edit.new_content.text), notice=notice
        )
        return replace(
            plan,
            title=plan.title + title_suffix,
            fields=(FormField("content", "The whole file", edit.new_content.text, "text"),),
            revise=lambda values: self.plan_rewrite(edit, values["content"]),
        )


def _escape_csv_formulas(edit: FileEdit[TextFile], formulas: Formulas) -> tuple[FileEdit[TextFile], int]:
    """Escape new CSV formulas that are not in `formulas`. Return the edit and the number of escaped cells."""
    cells = csv_escaping.find_formula_cells(edit.new_content.raw_text)
    requested_formulas = edit.formulas.union(formulas).intersection(cells)
    edit = replace(edit, formulas=requested_formulas)
    if requested_formulas.issuperset(cells):
        return edit, 0
    raw_text, escaped_count = csv_escaping.escape_formulas(
        edit.new_content.raw_text, requested_formulas.union(csv_escaping.find_formula_cells(edit.old_content.raw_text))
    )
    return replace(edit, new_content=replace(edit.new_content, raw_text=raw_text)), escaped_count


def _decode_for_rewrite(data: bytes, display_path: str, encoding: str = "") -> TextFile:
    if not data and is_binary(data, display_path):
        raise ToolError(
            f"Text would not make a working {get_extension(display_path)} file. "
            "Write .docx, .xlsx, .pdf, .pptx or text."
        )
    if not data:
        return TextFile()
    if is_binary(data, display_path) or (text_file := decode_text_file(data, encoding)) is None:
        raise ToolError(
            f"{display_path} is not plain text, so writing text there would damage it. Write a new file instead."
        )
    return text_file


def decode_losslessly(data: bytes, display_path: str, encoding: str = "") -> TextFile:
    """Decode `data` for an edit. Raise ToolError if it is binary, or if encoding it again would change it."""
    if (text_file := _decode_for_rewrite(data, display_path, encoding)).to_bytes() != data:
        raise ToolError(
            f"{display_path} has bytes that are not valid {text_file.encoding}, which an edit would lose. Write a copy."
        )
    return text_file
