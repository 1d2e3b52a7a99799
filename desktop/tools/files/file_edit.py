"""A pending edit of one file, and the plan that writes it."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import DiffPreview
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.changes.steps import Put
from desktop.tools.disk.filesystem import State, has_hard_links, is_directory, path_exists, read_state
from desktop.tools.disk.overlay import get_backing_path
from desktop.tools.files.read import read_file_bytes
from desktop.tools.toolbox import Kit

MAX_EDIT_BYTES = 50_000_000


@dataclass(frozen=True)
class FileEdit[T]:
    """The parsed contents of a file before and after an edit. `state` is the file's state on disk."""

    path: str
    state: State
    old_content: T
    new_content: T
    formulas: frozenset[str] = frozenset()  # the formulas that the model explicitly requested
    notes: tuple[str, ...] = ()  # lines for the card and the result, such as the totals that change
    earlier_plan: Plan | None = None  # the pending plan in the same reply that this edit extends


@dataclass(frozen=True)
class FileEditPlan(Plan):
    """A plan that keeps its edit, so that a later call in the same reply can extend it."""

    edit: FileEdit[Any] = field(kw_only=True)


class FileEditPlanner:
    """Reads a file into a `FileEdit`, and converts the finished edit to a plan."""

    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.files = kit.files

    def begin_edit[T](self, context: Context, raw_path: str, parse: Callable[[bytes, str], T]) -> FileEdit[T]:
        """Start an edit of `raw_path`, or continue a pending one.

        `parse` receives the file's bytes, which are empty for a new file, and its display path.
        """
        path = self.paths.resolve(raw_path, write=True)
        for plan in context.pending_plans:
            if isinstance(plan, FileEditPlan) and plan.edit.path == path:
                return replace(plan.edit, earlier_plan=plan)
        self.paths.resolve(raw_path, context, write=True)
        display_path = self.paths.show(path)
        state = State()
        data = b""
        if is_directory(path) or raw_path.endswith(("/", os.sep)):
            raise ToolError(f"{display_path} is a folder. Give the path of a file.")
        if path_exists(path):
            if not os.access(get_backing_path(path), os.W_OK):
                raise ToolError(f"{display_path} is read-only. Write a copy under another name.")
            data = read_file_bytes(self.paths, path, MAX_EDIT_BYTES)
            # Hash the same bytes that the diff uses, in case the file changes between the two reads.
            state = read_state(path)._replace(content=hashlib.sha256(data).hexdigest())
        content = parse(data, display_path)
        return FileEdit(path, state, old_content=content, new_content=content)

    def check_file_exists[T](self, edit: FileEdit[T]) -> None:
        if edit.state.kind == "absent" and not edit.earlier_plan:
            raise ToolError(f"{self.paths.show(edit.path)} does not exist. Use write_file to create it.")

    def build_plan[T](self, edit: FileEdit[T], content: bytes, preview: DiffPreview, notice: str = "") -> FileEditPlan:
        """Return a plan that writes `content` to `edit.path`. `notice` is appended to the tool's result."""
        display_path = self.paths.show(edit.path)
        exists = edit.state.kind == "file"
        step = Put.file(edit.path, edit.state, content)
        effect = self.paths.writing(edit.path, content)
        title = f"{'Edit' if exists else 'Create'} {display_path}"
        if edit.formulas:  # a formula runs on opening and can fetch a URL, so it is treated as a program
            title += f", with {format_count(len(edit.formulas), 'formula')}"
            effect = replace(effect, always_ask=True)
        if has_hard_links(edit.path):
            title += ", but not its hard links"
            notice = f"Its hard links keep the old contents. {notice}"

        effects: tuple[Effect, ...] = (effect,)
        if edit.notes:
            # A line that starts with a backslash is a heading in a patch.
            headings = [f"\\ {' '.join(note.split())}" for note in edit.notes]
            preview = replace(preview, patch="\n".join([*headings, preview.patch]).strip("\n"))
            notice = "\n".join([notice.strip(), *edit.notes])
            if exists:  # The notes disclose some of the file's contents.
                effects += (self.paths.get_read_effect(edit.path),)

        def run(context: Context) -> ToolOutput:
            self.files.apply(context, title, [step])
            result_text = f"{'Changed' if exists else 'Created'} {display_path}. {notice}"
            return ToolOutput(result_text.strip(), f"+{preview.added_line_count} −{preview.removed_line_count}")

        plan = FileEditPlan(
            title,
            preview,
            run,
            effects=effects,
            check=lambda: self.files.check([step]),
            replaced_plan=edit.earlier_plan,
            edit=edit,
        )
        plan = self.files.add_warnings(plan, [step])
        return _inherit_effects(plan, edit.earlier_plan) if edit.earlier_plan else plan


def _inherit_effects(plan: FileEditPlan, earlier_plan: Plan) -> FileEditPlan:
    """Add the effects and warning of `earlier_plan`, whose sources, such as a template, are in `plan`'s content."""
    new_warning = "" if plan.warning in earlier_plan.warning else plan.warning
    return replace(
        plan,
        effects=tuple(dict.fromkeys((*plan.effects, *earlier_plan.effects))),
        warning=f"{earlier_plan.warning} {new_warning}".strip(),
    )


def format_escaped_formula_notice(cell_count: int) -> str:
    """Return the notice for the model that `cell_count` formula-like cells were written as text."""
    notice = (
        f"{format_count(cell_count, 'cell')} that looked like a formula stayed text. "
        f"List any that you meant in formulas."
    )
    return notice if cell_count else ""
