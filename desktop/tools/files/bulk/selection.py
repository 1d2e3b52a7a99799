"""Expanding the model's paths and globs to file system entries, and computing the effects of changing them."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from desktop.agent.approval.policy import WRITE, Effect, Grant, is_within_directory
from desktop.agent.tool import AccessRefusedError, Context, DependencyPendingError, ToolError
from desktop.tools.disk import filesystem
from desktop.tools.disk.globs import Glob, is_glob_pattern
from desktop.tools.disk.path_cache import CachedPathChecker, escape_unprintable
from desktop.tools.disk.paths import Paths, is_program_name, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import DirectoryWalker

MAX_ITEMS = 200_000  # per call, including the contents of copied directories
MAX_LISTED_PATHS = 30  # per tool result

_MATCH_ALL_GLOB = Glob.from_pattern("**", include_hidden=True)


class SelectedPath:
    """A file, symlink or directory that a bulk operation acts on."""

    def __init__(self, path: str, stat_result: os.stat_result, is_glob_match: bool = False) -> None:
        self.path = path
        self.stat_result = stat_result
        self.is_glob_match = is_glob_match  # false if the path was named explicitly
        self.directory = get_parent_directory(path)
        self.name = path.rpartition(os.sep)[2]
        self.is_directory = stat.S_ISDIR(stat_result.st_mode)
        self.target = ""
        self.rename_reason = ""
        # For a directory, `add_descendant` accumulates the next four attributes.
        self.file_count = 0 if self.is_directory else 1
        self.size_bytes = 0 if self.is_directory else stat_result.st_size
        self.has_sensitive_content = False
        self.content_hash = 0  # an order-independent hash of the descendants' paths and identities

    @property
    def is_sensitive(self) -> bool:
        """Whether a change needs approval despite a write grant. This is `Paths.writing` without reading the file."""
        if self.is_directory:
            return self.has_sensitive_content
        is_executable = stat.S_ISREG(self.stat_result.st_mode) and self.stat_result.st_mode & stat.S_IXUSR
        return bool(is_executable) or is_sensitive_name(self.path)

    def add_descendant(self, descendant: SelectedPath) -> None:
        self.file_count += descendant.file_count
        self.size_bytes += descendant.size_bytes
        self.content_hash ^= hash((descendant.path, filesystem.get_identity_from_stat(descendant.stat_result)))
        self.has_sensitive_content = self.has_sensitive_content or descendant.is_sensitive


class PathSelection:
    """Finds the items of one bulk operation, and records which directories were read to do so."""

    def __init__(self, paths: Paths, context: Context) -> None:
        self.paths, self.path_checker, self.context = paths, CachedPathChecker(paths), context
        self.walker = DirectoryWalker(paths, ProgressReporter(context, "Files listed"))
        self.searched_directories: dict[str, None] = {}  # an ordered set of the directories that were listed
        self.unmatched_patterns: list[str] = []
        self._item_count = 0
        self._pending_write_paths = {
            effect.target for plan in context.pending_plans for effect in plan.effects if effect.kind == WRITE
        }

    def find_items(self, raw_path: str, *, write: bool = True) -> list[SelectedPath]:
        """Return the entries that `raw_path` names. An existing name is never interpreted as a glob."""
        path = (
            self.path_checker.resolve_path(raw_path) if write else self.paths.resolve(raw_path, follow_symlinks=False)
        )
        self.check_no_pending_write(path)
        if (existing_form := filesystem.resolve_unicode_form(path)) != path:
            path = existing_form
            self.path_checker.check_path(path, write=write)
        try:
            return [self._create_item(path, filesystem.read_stat(path))]
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError:  # Windows does not allow * in a name
            if not is_glob_pattern(raw_path):
                raise
        if not is_glob_pattern(raw_path):
            raise ToolError(f"{self.path_checker.format_path(path)} does not exist. Use list_files to find it.")
        items = list(self._expand_glob(path, write))
        if not items:
            self.unmatched_patterns.append(escape_unprintable(raw_path))
        return items

    def scan_moved_item(self, item: SelectedPath) -> None:
        """Add up the contents of a moved directory or symlink. Raise AccessRefusedError if any are protected."""
        self.check_no_protected_paths(item.path)
        if os.path.ismount(item.path):
            raise ToolError(f"{self.path_checker.format_path(item.path)} is a whole disk. Name what is on it instead.")
        if item.is_directory:
            # A separate walker discards the skip notices, because unreadable entries still move with the directory.
            walker = DirectoryWalker(self.paths, self.walker.progress)
            for _, entries in walker.walk_directories(item.path, _MATCH_ALL_GLOB, excluded_names=frozenset()):
                for entry in entries:
                    item.add_descendant(SelectedPath(entry.path, entry.stat(follow_symlinks=False)))
            self.check_no_protected_paths(item.path, has_protected_descendant=bool(walker.protected_paths))

    def list_descendants(self, item: SelectedPath) -> list[SelectedPath]:
        """Return the unprotected descendants of the directory `item`, for a copy."""
        self.searched_directories[item.path] = None
        previous_protected_count = len(self.walker.protected_paths)
        descendants = []
        for _, entries in self.walker.walk_directories(item.path, _MATCH_ALL_GLOB, excluded_names=frozenset({".git"})):
            for entry in entries:
                if entry.name.lower() == ".git":  # its hooks and settings cannot be written
                    self.walker.protected_paths.append(entry.path)
                else:
                    descendants.append(self._create_item(entry.path, filesystem.read_stat(entry.path)))
                    item.add_descendant(descendants[-1])
        for path in self.walker.protected_paths[previous_protected_count:]:
            self.walker.record_skipped(path, "protected")
        return descendants

    def check_no_pending_write(self, path: str) -> None:
        """Apply the pending write check of `Paths.resolve`, in time independent of the number of pending writes."""
        if self._pending_write_paths and (
            path in self._pending_write_ancestors
            or not self._pending_write_paths.isdisjoint([path, *iter_ancestors(path)])
        ):
            raise DependencyPendingError

    def check_no_protected_paths(self, path: str, has_protected_descendant: bool = False) -> None:
        """Refuse `path` as the source or target of a directory or symlink if a protected path is below it."""
        if (
            has_protected_descendant
            or self.paths.contains_protected_path(path)
            or f"{os.sep}.git{os.sep}" in path.lower()
        ):
            raise AccessRefusedError(
                f"{self.path_checker.format_path(path)} holds a protected place. The user cannot approve this either."
            )

    def get_read_effects(self) -> list[Effect]:
        return [
            self.paths.get_read_effect(directory) for directory in get_outermost_directories(self.searched_directories)
        ]

    def get_write_effects(self, changes: Sequence[tuple[str, bool]]) -> list[Effect]:
        """Return an effect for each pair of path and `always_ask`, offering the fewest grants that cover them all."""
        directories = [get_parent_directory(path) for path, _ in changes]
        grants_by_directory: dict[str, Grant | None] = {}
        for directory in sorted(set(directories), key=len):
            ancestor_grant = next(
                (grant for ancestor in iter_ancestors(directory) if (grant := grants_by_directory.get(ancestor))), None
            )
            grants_by_directory[directory] = (
                ancestor_grant or self.paths.writing(os.path.join(directory, "any")).offered_grant
            )
        return [
            Effect(WRITE, path, offered_grant=grants_by_directory[directory], always_ask=always_ask)
            for (path, always_ask), directory in zip(changes, directories, strict=True)
        ]

    def format_skip_notices(self) -> list[str]:
        notices = self.walker.format_skip_notices()
        if self.unmatched_patterns:
            return [f"Nothing matches {', '.join(truncate_name_list(self.unmatched_patterns))}", *notices]
        return notices

    @cached_property
    def _pending_write_ancestors(self) -> set[str]:
        return {
            ancestor
            for directory in set(map(get_parent_directory, self._pending_write_paths))
            for ancestor in (directory, *iter_ancestors(directory))
        }

    def _create_item(self, path: str, stat_result: os.stat_result, is_glob_match: bool = False) -> SelectedPath:
        self._item_count += 1
        if self._item_count > MAX_ITEMS:
            raise ToolError(f"That is over the limit of {MAX_ITEMS:,} files in one call. Do a subfolder at a time.")
        return SelectedPath(path, stat_result, is_glob_match)

    def _expand_glob(self, path: str, write: bool) -> Iterator[SelectedPath]:
        root = filesystem.find_existing_ancestor(path)
        pattern = path[len(root) :].lstrip(os.sep).replace(os.sep, "/")
        glob = Glob.from_pattern(pattern, include_hidden=False)
        self.searched_directories[root] = None
        prefix_length = len(os.path.join(root, ""))
        if any(
            is_within_directory(pending_path, root) and glob.overlaps_path(pending_path[prefix_length:].split(os.sep))
            for pending_path in self._pending_write_paths
        ):
            raise DependencyPendingError
        for _, entries in self.walker.walk_directories(root, glob):
            for entry in entries:
                # With **, each file is matched individually, so directories are omitted.
                if "**" not in pattern or not entry.is_dir(follow_symlinks=False):
                    self.path_checker.check_path(entry.path, write=write)
                    yield self._create_item(entry.path, filesystem.read_stat(entry.path), is_glob_match=True)


def is_sensitive_name(path: str) -> bool:
    return is_program_name(path) or is_secret_name(path)


def get_parent_directory(path: str) -> str:
    """Return the same as `os.path.dirname` for a resolved `path`, but faster."""
    directory = path.rpartition(os.sep)[0]
    return directory if os.sep in directory else os.path.dirname(path)


def iter_ancestors(path: str) -> Iterator[str]:
    while (directory := get_parent_directory(path)) != path:
        yield directory
        path = directory


def get_outermost_directories(directories: Iterable[str]) -> list[str]:
    unique_directories = dict.fromkeys(directories)
    return [
        directory
        for directory in unique_directories
        if not any(ancestor in unique_directories for ancestor in iter_ancestors(directory))
    ]


def format_directory_heading(paths: Paths, directory: str) -> str:
    return escape_unprintable(paths.show(directory))


def truncate_name_list(names: Sequence[str]) -> list[str]:
    """Return the first MAX_LISTED_PATHS `names`, followed by a count of any others."""
    if len(names) <= MAX_LISTED_PATHS:
        return list(names)
    return [*names[:MAX_LISTED_PATHS], f"and {len(names) - MAX_LISTED_PATHS:,} more"]
