"""Describes staged rows for the card. A file's row is built from its steps, so it shows exactly what is applied."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from desktop.agent.approval.previews import (
    ChangeListPreview,
    ChangeRow,
    DiffPreview,
    EventPreview,
    MailPreview,
    Preview,
    format_preview,
)
from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count, format_size
from desktop.tools.changes.steps import Copy, Move, Put
from desktop.tools.diffs import diff
from desktop.tools.disk.filesystem import DIRECTORY_SIZE_SENTINEL
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.disk.paths import Paths
from desktop.tools.documents.formats import get_kind_by_name
from desktop.tools.documents.reader import extract_document_text
from desktop.tools.scripts.staged.change_set import DeferredCall, FileCall, StagedRow, get_step_paths

MAX_DIFFED_BYTES = 50_000_000
_MAIL_GROUP = "Mail"


def describe_rows(paths: Paths, rows: Iterable[StagedRow], stop_event: threading.Event) -> dict[StagedRow, ChangeRow]:
    """Return the card's row for each of `rows`. The result is ordered by group, and `depends_on` uses that order."""
    rows_by_group: dict[str, dict[StagedRow, ChangeRow]] = {}
    for row in rows:
        description = (
            _describe_deferred_row(row.call, row.index)
            if isinstance(row.call, DeferredCall)
            else _describe_file_row(paths, row, row.call, stop_event)
        )
        rows_by_group.setdefault(description.group, {})[row] = description
    # Mail comes first, because it cannot be undone and must not be hidden below a long list of files.
    groups = [rows_by_group.pop(_MAIL_GROUP, {}), *rows_by_group.values()]
    descriptions = {row: description for group in groups for row, description in group.items()}
    indexes = {row: index for index, row in enumerate(descriptions)}
    return {
        row: replace(description, depends_on=tuple(sorted(indexes[dependency] for dependency in row.dependencies)))
        for row, description in descriptions.items()
    }


def format_totals(rows: Sequence[StagedRow]) -> str:
    """Return the number of rows of each kind, such as "create 30 files, send 30 mails"."""
    counts = Counter(map(_classify_row, rows))
    return ", ".join(f"{verb} {format_count(count, noun)}" for (verb, noun), count in counts.items())


def _classify_row(row: StagedRow) -> tuple[str, str]:
    """Return the verb and the noun under which `row` is counted."""
    if isinstance(row.call, DeferredCall):
        kinds = [effect.kind for effect in row.call.plan.effects if effect.kind.changes_state]
        if isinstance(row.call.plan.preview, MailPreview):
            return ("send", "mail") if any(kind.leaves_machine for kind in kinds) else ("save", "draft")
        return "make", f"{kinds[0].name.replace('_', ' ')} change"
    step = row.steps[0]
    if isinstance(step, Put):
        noun = "folder" if "folder" in (step.before.kind, step.after.kind) else "file"
        return "remove" if step.after.kind == "absent" else "create" if step.before.kind == "absent" else "edit", noun
    verb = "copy" if isinstance(step, Copy) else "move" if isinstance(step, Move) else "trash"
    if isinstance(step, Move) and os.path.dirname(step.source) == os.path.dirname(step.target):
        verb = "rename"
    return verb, "folder" if step.identity[1] == DIRECTORY_SIZE_SENTINEL else "file"


def _describe_deferred_row(call: DeferredCall, index: int) -> ChangeRow:
    title = escape_unprintable(call.plan.title)
    match call.plan.preview:
        case ChangeListPreview(rows=rows) if rows:
            return replace(rows[index], group=": ".join(filter(None, [title, rows[index].group])))
        case MailPreview() as mail:
            details = [f"new recipient {address}" for address in mail.unknown_recipients]
            details += [f"with {name}" for name in mail.attachments]
            return ChangeRow(title, detail=escape_unprintable(", ".join(details)), group=_MAIL_GROUP, mail=mail)
        case EventPreview() as event:
            detail = f"notifies {', '.join(event.recipients)}" if event.recipients else ""
            group = _MAIL_GROUP if event.recipients else "Calendar"
            return ChangeRow(title, detail=escape_unprintable(detail), group=group, patch=_format_as_patch(event))
        case preview:
            return ChangeRow(title, group="Other changes", patch=_format_as_patch(preview))


def _format_as_patch(preview: Preview) -> str:
    """Return the text of `preview` as context lines, so that none of it is drawn as an addition or a removal."""
    return "\n".join(f" {line}" for line in format_preview(preview).splitlines())


def _describe_file_row(paths: Paths, row: StagedRow, call: FileCall, stop_event: threading.Event) -> ChangeRow:
    step = row.steps[0]
    source, *targets = (escape_unprintable(paths.show(path)) for path in get_step_paths(step))
    description = ChangeRow(source, "".join(targets), group=_classify_row(row)[0].capitalize())
    if isinstance(call.preview, ChangeListPreview) and not row.merged_calls:
        # The tool's own row has details such as a directory's file count, or why a target was renamed.
        for tool_row in call.preview.rows[row.index : row.index + 1]:
            if os.path.basename(tool_row.text.rstrip("/")) == os.path.basename(source):
                return replace(description, detail=tool_row.detail, patch=tool_row.patch)
    if not (isinstance(step, Put) and step.after.kind == "file"):
        return description
    # A title ends with what the user must know about the file, such as ", with 2 formulas".
    notes = [edit.title.partition(f"{paths.show(step.path)}, ")[2] for edit in (*row.merged_calls, call)]
    details = [format_size(os.path.getsize(step.source)), *filter(None, dict.fromkeys(notes))]
    is_single_edit = len(call.steps) == 1 and not row.merged_calls
    preview = call.preview if is_single_edit else _diff_staged_file(paths, row, step, stop_event)
    if isinstance(preview, DiffPreview):
        details.insert(0, f"+{preview.added_line_count:,} −{preview.removed_line_count:,} lines")
        return replace(description, detail=", ".join(details), patch=preview.patch)
    return replace(description, detail=", ".join(details), patch=_format_as_patch(preview) if preview else "")


def _diff_staged_file(paths: Paths, row: StagedRow, put: Put, stop_event: threading.Event) -> DiffPreview | None:
    """Diff the text of the file before and after `put`. Return None if it has no text or is too large."""
    name = os.path.basename(put.path)
    if os.path.getsize(put.source) > MAX_DIFFED_BYTES or not (row.merged_calls or get_kind_by_name(name) == "text"):
        return None
    if put.before.kind == "file" and row.dependencies:  # the old content may be staged too, and not at `put.path`
        previews = [edit.preview for edit in (*row.merged_calls, row.call) if isinstance(edit, FileCall)]
        diffs = [preview for preview in previews if isinstance(preview, DiffPreview)]
        return DiffPreview(
            "\n".join(preview.patch for preview in diffs),
            sum(preview.added_line_count for preview in diffs),
            sum(preview.removed_line_count for preview in diffs),
        )
    with suppress(ToolError):
        old_data = b""
        if put.before.kind == "file":
            with paths.open_for_reading(put.path) as file:
                old_data = file.read()
        new_data = Path(os.fsdecode(put.source)).read_bytes()
        return diff(*(extract_document_text(data, name, stop_event) for data in (old_data, new_data)))
    return None
