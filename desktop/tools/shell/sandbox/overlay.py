"""Reads a command's changes from the overlay's upper layer, in time proportional to the paths that it touched."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.common.formatting import format_size
from desktop.tools.changes.steps import Put
from desktop.tools.changes.trash import TrashAllocator
from desktop.tools.disk.filesystem import FileIdentity, State, get_identity_from_stat, read_state
from desktop.tools.disk.paths import Paths
from desktop.tools.documents.base.extension_check import get_extension, matches_extension
from desktop.tools.shell.sandbox.git_index import has_same_staged_entries
from desktop.tools.shell.sandbox.staging import StagingDirectory

MAX_CHANGES = 50_000
MAX_DIRECTORY_DEPTH = 100

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_CACHE_NAMES = {
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".cache",
    ".eslintcache", ".parcel-cache", ".sass-cache", ".vite", ".turbo",
}  # fmt: skip


def format_name_list(names: Iterable[str], max_names: int = 10) -> str:
    sorted_names = sorted(names)
    return ", ".join(sorted_names[:max_names]) + (
        f" and {len(sorted_names) - max_names:,} more" if len(sorted_names) > max_names else ""
    )


class OverlayDiff:
    """The `Put` steps that would apply a command's changes, and the changes that are skipped."""

    def __init__(
        self,
        paths: Paths,
        directory: str,
        staging: StagingDirectory,
        hidden_paths: frozenset[str],
        start_time_ns: int,
        context: Context,
    ) -> None:
        """`start_time_ns` is the wall-clock time at which the command started."""
        self.paths = paths
        self.directory = directory
        self.steps: list[Put] = []
        self.skipped_by_reason: dict[str, list[str]] = defaultdict(list)
        self.retained_paths: set[str] = set()  # skipped paths that still exist, so their parents must stay
        self.trash_stamps: dict[str, FileIdentity] = {}  # deleted paths that can be trashed
        self._trash_allocator = TrashAllocator()
        self._staging = staging
        self._hidden_paths = hidden_paths
        self._start_time_ns = start_time_ns
        self._context = context
        self._replaced_bytes = 0  # total size of the backups that Undo would need
        if directory:
            self._compare_directory(directory, did_exist=True, was_removed=False)
        if all(map(self._is_git_index_refresh, self.steps)):
            self.steps.clear()
        self._hash_rename_candidates()
        self.misnamed = [step.path for step in self.steps if _is_misnamed(step)]

    def get_relative_path(self, path: str) -> str:
        return os.path.relpath(path, self.directory)

    def format_skip_notices(self) -> list[str]:
        notes = [
            f"Not applied ({reason}): {format_name_list(map(self.get_relative_path, paths))}."
            for reason, paths in self.skipped_by_reason.items()
        ]
        if self.misnamed:
            names = format_name_list(
                f"{self.get_relative_path(path)} is not in {get_extension(path)} format" for path in self.misnamed
            )
            notes.append(f"{names}. A new name does not convert a file.")
        return notes

    def _hash_rename_candidates(self) -> None:
        """Compute the digest of each deleted file whose mode and mtime match those of a created file."""
        created_signatures = {
            (step.after.mode, step.after.mtime_ns) for step in self.steps if step.before.kind == "absent"
        }
        for index, step in enumerate(self.steps):
            before = step.before
            if before.kind == "file" and not before.content and (before.mode, before.mtime_ns) in created_signatures:
                self.steps[index] = replace(step, before=read_state(step.path))

    def _get_upper_path(self, path: str) -> str:
        return self._staging.upper_directory + path[len(self.directory) :]

    def _is_git_index_refresh(self, step: Put) -> bool:
        is_index_file = step.path.endswith("/.git/index") and step.before.kind == step.after.kind == "file"
        return (
            is_index_file
            and step.before.mode == step.after.mode
            and has_same_staged_entries(step.path, self._get_upper_path(step.path))
        )

    def _compare_directory(self, directory: str, did_exist: bool, was_removed: bool) -> None:
        """Compare each entry of `directory`.

        If `was_removed`, entries missing from the upper layer count as deleted.
        """
        if directory.count(os.sep) - self.directory.count(os.sep) > MAX_DIRECTORY_DEPTH:
            raise ToolError(f"Nothing was changed: the command's folders are nested over {MAX_DIRECTORY_DEPTH} deep.")
        upper_path = self._get_upper_path(directory)
        written_names = (
            set(os.listdir(upper_path)) if os.path.isdir(upper_path) and not os.path.islink(upper_path) else set()
        )
        for name in sorted(written_names.union(os.listdir(directory) if did_exist and was_removed else ())):
            if self._context.stopped.is_set():
                raise ToolCancelledError("Stopped. Nothing was changed.")
            path = os.path.join(directory, name)
            self._compare_path(
                path,
                self._read_state_after(path) if name in written_names else State(),
                did_exist=did_exist,
                was_removed=was_removed,
            )

    def _compare_path(self, path: str, after: State, did_exist: bool, was_removed: bool) -> None:
        if path in self._hidden_paths:
            return self._record_skipped(path, "hidden from commands")
        if os.path.basename(path) in _CACHE_NAMES and after.kind != "absent":  # deleting a whole cache is intentional
            return self._record_skipped(path, "caches")
        before = self._read_state_before(path, after) if did_exist else State()
        was_directory = before.kind == "folder"
        is_directory = after.kind == "folder"
        was_removed = was_removed or not is_directory or _is_opaque(self._get_upper_path(path))
        has_changed = not (before.has_same_content(after) and before.mode == after.mode)
        if (has_changed or (was_directory and was_removed)) and (
            reason := self._get_rejection_reason(path, before, after)
        ):
            return self._record_skipped(path, reason)
        if has_changed:
            if len(self.steps) >= MAX_CHANGES:
                raise ToolError(f"Nothing was changed: over {MAX_CHANGES:,} files are too many. Do it in parts.")
            if len(self.steps) % 1000 == 999:
                self._context.progress(f"Looking at what changed: {len(self.steps) + 1:,} files so far")
            self.steps.append(Put(path, before, after, self._get_upper_path(path) if after.kind == "file" else b""))
        elif before.mtime_ns != after.mtime_ns and "/.git/" not in path:  # git touches every object that it reuses
            self.skipped_by_reason["only the date differs"].append(path)
        if was_directory or is_directory:
            self._compare_directory(path, was_directory, was_removed)
        return None

    def _record_skipped(self, path: str, reason: str) -> None:
        self.skipped_by_reason[reason].append(path)
        if os.path.lexists(path):
            self.retained_paths.add(path)

    def _get_rejection_reason(self, path: str, before: State, after: State) -> str | None:
        if self.paths.get_protection_reason(path, write=True):
            return "protected"
        if after.kind in ("file", "link") and self.paths.contains_protected_path(path):
            return "protected"
        if "other" in (before.kind, after.kind):
            return "not ordinary files"
        if after.kind == "link" and not self._is_link_contained(path, after.content):
            return "links that lead outside"
        return None

    def _is_link_contained(self, link: str, target: str) -> bool:
        # Reject `..` after a name, because that name may become a symlink once the other changes are applied.
        names = [name for name in target.split(os.sep) if name not in ("", ".")]
        if ".." in names[names.count("..") :]:
            return False
        resolved_path = os.path.realpath(os.path.join(os.path.dirname(link), target))
        return is_within_directory(resolved_path, self.directory) and not self.paths.get_protection_reason(
            resolved_path, write=True
        )

    def _read_state_after(self, path: str) -> State:
        upper_path = self._get_upper_path(path)
        mode = os.lstat(upper_path).st_mode
        if stat.S_ISCHR(mode):  # an overlayfs whiteout, which marks a deletion
            return State()
        if stat.S_ISREG(mode):  # keep the file readable for Undo, and clear setuid and setgid
            os.chmod(upper_path, mode & 0o777 | stat.S_IRUSR)
        return read_state(upper_path)

    def _read_state_before(self, path: str, after: State) -> State:
        """Return the real state of `path`. A file that goes to the trash is not read, so its `content` is empty."""
        try:
            info = os.lstat(path)
        except FileNotFoundError:
            return State()
        is_deleted = _KINDS.get(stat.S_IFMT(info.st_mode)) != after.kind
        if is_deleted and self._trash_allocator.has_trash(os.path.dirname(path)):
            self.trash_stamps[path] = get_identity_from_stat(info)
        else:
            self._replaced_bytes += info.st_size
        if self._replaced_bytes > self._staging.max_bytes:
            reason = (
                f"the command replaces or deletes over {format_size(self._staging.max_bytes)}, too much to keep for "
                f"Undo"
            )
            raise ToolError(f"Nothing was changed: {reason}. Do it in parts, or use move_files.")
        if path in self.trash_stamps and stat.S_ISREG(info.st_mode):
            state = State("file", "", stat.S_IMODE(info.st_mode), info.st_mtime_ns)
        else:
            state = read_state(path)
        # Check ctime after hashing, to detect any concurrent modification since the command started.
        if state.kind in ("file", "link") and self._start_time_ns <= os.lstat(path).st_ctime_ns <= time.time_ns():
            raise ToolError(
                f"Nothing was changed: {self.paths.show(path)} changed while the command ran. Run it again."
            )
        return state


def _is_misnamed(step: Put) -> bool:
    """Whether `step` writes a non-empty file in another format than its extension declares."""
    if not isinstance(step.source, str) or step.before.has_same_content(step.after) or not os.path.getsize(step.source):
        return False
    with open(step.source, "rb") as file:
        return not matches_extension(file, step.path)


def _is_opaque(directory: str) -> bool:
    """Return whether overlayfs marked `directory` as deleted and recreated."""
    return "user.overlay.opaque" in os.listxattr(directory) and os.getxattr(directory, "user.overlay.opaque") == b"y"
