"""Plans that save finished files, such as converted documents or the members of an archive."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from desktop.agent.approval.previews import ChangeListPreview, ChangeRow
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.changes.executor import FileChanges
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.disk.paths import Paths

_MAX_LISTED_FILES = 50  # in the tool's result; the card lists all of them


@dataclass(frozen=True)
class OutputFile:
    path: str  # resolved
    data: bytes
    description: str = ""
    patch: str = ""


def resolve_output_path(paths: Paths, context: Context, raw_path: str) -> str:
    """Resolve `raw_path` for writing. Raise ToolError if it is a directory or a read-only file."""
    path = paths.resolve(raw_path, context, write=True)
    if filesystem.is_directory(path) or raw_path.endswith(("/", os.sep)):
        raise ToolError(f"{paths.show(path)} is a folder. Give the path of a file, with its extension.")
    if os.path.lexists(path) and not os.access(path, os.W_OK):
        raise ToolError(f"{paths.show(path)} is read-only. Use another name.")
    return path


def plan_outputs(files: FileChanges, title: str, outputs: Sequence[OutputFile], notice: str = "") -> Plan:
    """Return a plan that writes `outputs`, with one row for each. `notice` is shown on the card and in the result."""
    paths = files.paths
    steps = [Put.file(output.path, filesystem.read_state(output.path), output.data) for output in outputs]
    if replaced_count := sum(step.before.kind == "file" for step in steps):
        title += f", replacing {format_count(replaced_count, 'file')}"
    rows = []
    for output, step in zip(outputs, steps, strict=True):
        replacement = "replaces the existing file" if step.before.kind == "file" else ""
        detail = ", ".join(filter(None, (output.description, format_size(len(output.data)), replacement)))
        rows.append(ChangeRow(paths.show(output.path), detail=detail, patch=output.patch))

    def run(context: Context) -> ToolOutput:
        indexes = [index for index in range(len(steps)) if index not in context.skipped_rows]
        if indexes:
            files.apply(context, title, [steps[index] for index in indexes])
        count_text = format_count(len(indexes), "file")
        lines = [f"{rows[index].text} ({rows[index].detail})" for index in indexes[:_MAX_LISTED_FILES]]
        if len(indexes) > _MAX_LISTED_FILES:
            lines.append(f"{len(indexes) - _MAX_LISTED_FILES:,} more are not listed. Use list_files to see them.")
        return ToolOutput("\n".join([f"Saved {count_text}:", *lines, notice]).strip(), count_text)

    size_text = format_size(sum(len(output.data) for output in outputs))
    plan = Plan(
        title,
        ChangeListPreview(f"{format_count(len(outputs), 'file')}, {size_text}. {notice}".strip(), tuple(rows)),
        run,
        effects=tuple(paths.writing(output.path, output.data) for output in outputs),
        check=lambda: files.check(steps),
    )
    return files.add_warnings(plan, steps)
