"""Converts a sandboxed command's changes to preview rows, and the selected rows to executable steps."""

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import ChangeRow, DiffPreview
from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.common.formatting import format_size
from desktop.tools.changes.executor import Step
from desktop.tools.changes.steps import Put
from desktop.tools.diffs import diff
from desktop.tools.disk.filesystem import read_identity, read_state
from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.documents.formats import get_kind_by_name
from desktop.tools.documents.worker import DocumentParseError, run_in_worker
from desktop.tools.shell.sandbox.deletions import route_to_trash
from desktop.tools.shell.sandbox.overlay import OverlayDiff
lazy from desktop.tools.documents.authoring import diff_documents

MAX_DIFF_FILE_BYTES = 2_000_000
MAX_DIFF_DOCUMENT_BYTES = 50_000_000  # an Office file's size is mostly pictures
MAX_DIFF_DOCUMENTS = 200  # per command, because each one is parsed twice
MAX_TOTAL_DIFF_CHARACTERS = 10_000_000

_GROUP_ORDER = ("Changed", "Created", "Renamed", "Deleted")


@dataclass(frozen=True)
class ProposedChange:
    """One preview row and its steps: two for a rename, otherwise one."""

    row: ChangeRow
    steps: tuple[Put, ...]


class ChangeProposal:
    """The changes of one command. Methods take `skipped_rows`, the indexes in `changes` that the user deselected."""

    def __init__(self, overlay: OverlayDiff, context: Context) -> None:
        self._overlay = overlay
        self._paths = overlay.paths
        self._remaining_diff_characters = MAX_TOTAL_DIFF_CHARACTERS
        self._remaining_document_count = MAX_DIFF_DOCUMENTS
        self._stop_event = context.stopped
        steps = _drop_blocked_removals(overlay.steps, overlay.retained_paths)
        # A directory that is created or deleted along with its files gets no separate row.
        parents = _collect_ancestors(step.path for step in steps)
        self._implied_directory_steps = [
            step
            for step in steps
            if step.path in parents and {step.before.kind, step.after.kind} == {"absent", "folder"}
        ]
        implied_paths = {step.path for step in self._implied_directory_steps}
        changes = []
        for row_steps in _pair_renames([step for step in steps if step.path not in implied_paths]):
            if context.stopped.is_set():
                raise ToolCancelledError("Stopped. Nothing was changed.")
            changes.append(ProposedChange(self._build_row(*row_steps), row_steps))
        self.changes = sorted(changes, key=lambda change: _GROUP_ORDER.index(change.row.group))
        # Offer one grant for the working directory, not one for each modified subdirectory.
        self._grant_option = self._paths.writing(os.path.join(overlay.directory, "any")).offered_grant
        self._misnamed_paths = set(overlay.misnamed)
        self.effects = tuple(map(self._get_effect, steps))

    def get_selected_changes(self, skipped_rows: frozenset[int] = frozenset()) -> list[ProposedChange]:
        """Return the changes that are not skipped and do not depend on a skipped change to a parent or child path."""
        while skipped_rows and (blocked_rows := self._find_blocked_rows(skipped_rows)):
            skipped_rows |= blocked_rows  # a blocked rename leaves its source, which can block another row
        return [change for index, change in enumerate(self.changes) if index not in skipped_rows]

    def _find_blocked_rows(self, skipped_rows: frozenset[int]) -> set[int]:
        skipped_steps = [step for index in skipped_rows for step in self.changes[index].steps]
        non_directory_paths = {step.path for step in skipped_steps if step.before.kind != "folder"}
        non_empty_directories = _collect_ancestors(step.path for step in skipped_steps)

        def is_blocked(step: Put) -> bool:
            return (step.path in non_empty_directories and _is_removal(step)) or not non_directory_paths.isdisjoint(
                _collect_ancestors([step.path])
            )

        return {index for index, change in enumerate(self.changes) if any(map(is_blocked, change.steps))} - skipped_rows

    def format_summary(self, skipped_rows: frozenset[int] = frozenset()) -> str:
        counts = Counter(change.row.group for change in self.get_selected_changes(skipped_rows))
        return ", ".join(f"{count:,} {group.lower()}" for group, count in counts.items())

    def get_steps(self, skipped_rows: frozenset[int] = frozenset()) -> list[Step]:
        renames = [change.steps for change in self.get_selected_changes(skipped_rows) if change.row.group == "Renamed"]
        return route_to_trash(self._get_puts(skipped_rows), self._overlay.trash_stamps, renames)

    def _get_puts(self, skipped_rows: frozenset[int] = frozenset()) -> list[Put]:
        """Return the selected steps in order: writes with parents first, then removals with children first."""
        steps = [step for change in self.get_selected_changes(skipped_rows) for step in change.steps]
        required_directories = _collect_ancestors(step.path for step in steps)
        retained_paths = {step.path for change in self.changes for step in change.steps} - {step.path for step in steps}
        steps += _drop_blocked_removals(
            [step for step in self._implied_directory_steps if step.path in required_directories], retained_paths
        )
        steps.sort(key=lambda step: step.path)
        return [*(step for step in steps if not _is_removal(step)), *filter(_is_removal, reversed(steps))]

    def check_preconditions(self) -> None:
        """Raise `ToolError` if a staged file, or a path to be deleted, has changed since the preview.

        `FileChanges.check` covers neither staged contents nor new entries in a directory.
        """
        known_paths = {step.path for step in self._overlay.steps}
        identities = self._overlay.trash_stamps
        for step in self._get_puts():
            if isinstance(step.source, str) and not read_state(step.source).has_same_content(step.after):
                raise ToolError("What the command wrote is no longer as it was shown. Run it again.")
            removes_directory = step.before.kind == "folder" and _is_removal(step) and os.path.isdir(step.path)
            has_new_entries = removes_directory and any(
                os.path.join(step.path, name) not in known_paths for name in os.listdir(step.path)
            )
            if has_new_entries or (step.path in identities and read_identity(step.path) != identities[step.path]):
                raise ToolError(f"{self._paths.show(step.path)} changed after it was shown. Look at it again.")

    def _get_effect(self, step: Put) -> Effect:
        effect = self._paths.writing(step.path, _read_bytes(step.source, 2) if isinstance(step.source, str) else b"")
        is_executable = step.after.kind == "link" or (
            step.after.kind == "file" and (step.after.mode or 0) & stat.S_IXUSR
        )
        return replace(
            effect,
            offered_grant=self._grant_option,
            always_ask=effect.always_ask or bool(is_executable) or step.path in self._misnamed_paths,
        )

    def _build_row(self, step: Put, rename_target: Put | None = None) -> ChangeRow:
        before = step.before
        after = step.after
        name = self._overlay.get_relative_path(step.path)
        if rename_target:
            return ChangeRow(name, self._overlay.get_relative_path(rename_target.path), group="Renamed")
        if before.kind == "absent":
            group = "Created"
        elif after.kind == "absent":
            group = "Deleted"
        else:
            group = "Changed"
        details = []
        patch = ""
        if group == "Changed" and before.kind != after.kind:
            details.append(f"was a {before.kind}, becomes a {after.kind}")
        elif group == "Changed" and before.mode != after.mode:
            details.append(f"permissions {before.mode:o} → {after.mode:o}")
        elif after.kind == "file" and group == "Created" and (after.mode or 0) & stat.S_IXUSR:
            details.append("executable")
        if link := next((state for state in (after, before) if state.kind == "link"), None):
            details.append(f"link to {link.content}")
        if "file" in (before.kind, after.kind) and not before.has_same_content(after):
            detail, patch = self._diff_contents(step)
            details.append(detail)
        if group == "Deleted" and step.path not in self._overlay.trash_stamps:
            details.append("no trash here, so Undo restores only its contents, permissions and date")
        is_directory = {before.kind, after.kind} <= {"absent", "folder"}
        return ChangeRow(name + os.sep if is_directory else name, detail=", ".join(details), group=group, patch=patch)

    def _diff_contents(self, step: Put) -> tuple[str, str]:
        """Return the summary and the patch for `step`. The patch is empty if no diff can be shown."""
        compared_paths = [
            step.path if step.before.kind == "file" else "",
            step.source if isinstance(step.source, str) else "",
        ]
        sizes = [os.path.getsize(path) for path in compared_paths if path]
        size = " → ".join(map(format_size, sizes))
        is_document = step.after.kind == "file" and get_kind_by_name(step.path) == "office"
        max_bytes = MAX_DIFF_DOCUMENT_BYTES if is_document else MAX_DIFF_FILE_BYTES
        if max(sizes) > max_bytes or self._remaining_diff_characters < 0:
            return f"{size}, too much to show", ""
        if is_document and (document_diff := self._diff_documents(step.path, *compared_paths)):
            if not document_diff.patch:
                return f"{size}, the text is the same, but formatting or other contents may differ", ""
            return self._summarize_diff(document_diff)
        old_text, new_text = (_read_text(path) for path in compared_paths)
        if old_text is None or new_text is None:
            return f"{size}, not text", ""
        if old_text == new_text:
            return "only the encoding or line ends differ" if len(sizes) == 2 else "empty", ""
        return self._summarize_diff(diff(old_text, new_text))

    def _diff_documents(self, path: str, old_path: str, new_path: str) -> DiffPreview | None:
        """Diff the text of two Office files, of which `old_path` may be empty. Return None if one is unreadable."""
        self._remaining_document_count -= 1
        if self._remaining_document_count < 0 or not new_path:
            return None
        old_data = _read_bytes(old_path) if old_path else b""
        try:
            return run_in_worker(
                self._stop_event, diff_documents, old_data, _read_bytes(new_path), os.path.basename(path)
            )
        except ToolCancelledError:
            raise
        except ToolError, DocumentParseError:
            return None

    def _summarize_diff(self, text_diff: DiffPreview) -> tuple[str, str]:
        self._remaining_diff_characters -= len(text_diff.patch)
        return f"+{text_diff.added_line_count} −{text_diff.removed_line_count}", text_diff.patch


def _pair_renames(steps: list[Put]) -> Iterator[tuple[Put, ...]]:
    """Yield each step alone, except that a deletion and a creation of the same file state form one rename pair."""
    deletions_by_state: dict[object, dict[str, Put]] = defaultdict(dict)
    for step in steps:
        if (step.before.kind, step.after.kind) == ("file", "absent"):
            deletions_by_state[step.before][step.path] = step  # the key includes mtime, which distinguishes copies
    for step in steps:
        if step.before.kind == "absent" and (matching_deletions := deletions_by_state.get(step.after)):
            yield matching_deletions.pop(next(iter(matching_deletions))), step
        elif (step.before.kind, step.after.kind) != ("file", "absent"):
            yield (step,)
    yield from ((step,) for matching_deletions in deletions_by_state.values() for step in matching_deletions.values())


def _drop_blocked_removals(steps: list[Put], retained_paths: set[str]) -> list[Put]:
    """Return `steps` without the removals of directories that contain one of `retained_paths`."""
    non_empty_directories = _collect_ancestors(retained_paths)
    return [step for step in steps if not (step.path in non_empty_directories and _is_removal(step))]


def _is_removal(step: Put) -> bool:
    return step.after.kind == "absent" or (step.before.kind == "folder" and step.after.kind != "folder")


def _collect_ancestors(paths: Iterable[str]) -> set[str]:
    ancestors: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) not in ancestors:
            ancestors.add(path)
    return ancestors


def _read_bytes(path: str, max_bytes: int = -1) -> bytes:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW)) as file:
        return file.read(max_bytes)


def _read_text(path: str) -> str | None:
    if not path or not (data := _read_bytes(path)):
        return ""
    file = decode_text_file(data)
    return file.text if file else None
