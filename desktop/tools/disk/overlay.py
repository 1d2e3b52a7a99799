"""The view of the file system that a script's tool calls have: the disk, with the staged changes on top.

Each staged path maps to a backing path on disk: a staged file, the original of a moved entry, an empty directory or a
path that does not exist. Outside a script no overlay is active, and every path is its own backing path.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

_active_overlay: ContextVar[Overlay | None] = ContextVar("active_overlay", default=None)


class Overlay:
    """Maps resolved paths to backing paths. An entry also applies to its descendants."""

    def __init__(self, empty_directory: str) -> None:
        """`empty_directory` is the resolved path of a directory that stays empty."""
        self.empty_directory = empty_directory
        self.absent_path = os.path.join(empty_directory, "absent")
        self.accessed_paths: set[str] = set()  # the staged paths that were looked up, for dependency tracking
        self._backing_paths: dict[str, str] = {}
        self._names_by_directory: dict[str, set[str]] = defaultdict(set)

    def get_backing_path(self, path: str, *, follow_symlinks: bool = True) -> str:
        prefix = path
        while prefix not in self._backing_paths:
            prefix, separator, _ = prefix.rpartition(os.sep)
            if not separator or not self._backing_paths:
                return path
        self.accessed_paths.add(path)
        backing_path = self._backing_paths[prefix] + path[len(prefix) :]
        # `Paths.resolve` cannot see a symlink at its staged location, so it has not checked the link's target.
        checked_path = backing_path if follow_symlinks else os.path.dirname(backing_path)
        return backing_path if os.path.realpath(checked_path) == checked_path else self.absent_path

    def set_backing_path(self, path: str, backing_path: str) -> None:
        """Map `path` to `backing_path`, and stage its missing parent directories."""
        directory, name = os.path.split(path)
        if backing_path != self.absent_path and not os.path.lexists(self.get_backing_path(directory)):
            self.set_backing_path(directory, self.empty_directory)
        self._backing_paths[path] = backing_path
        self._names_by_directory[directory].add(name)

    def remove_tree(self, path: str) -> dict[str, str]:
        """Make `path` absent. Return the former backing paths of it and its staged descendants, keyed by suffix."""
        backing_paths = {"": self.get_backing_path(path, follow_symlinks=False)}
        pending_directories = [path]
        while pending_directories:
            directory = pending_directories.pop()
            for name in self._names_by_directory.pop(directory, ()):
                child_path = os.path.join(directory, name)
                backing_paths[child_path[len(path) :]] = self._backing_paths.pop(child_path)
                pending_directories.append(child_path)
        self.set_backing_path(path, self.absent_path)
        return backing_paths

    def list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        backing_directory = self.get_backing_path(directory)
        staged_names = self._names_by_directory.get(directory, set())
        with os.scandir(backing_directory) as iterator:
            entries = [entry for entry in iterator if entry.name not in staged_names]
        if backing_directory != directory:
            staged_names = staged_names | {entry.name for entry in entries}
            entries = []
        for name in staged_names:
            path = os.path.join(directory, name)
            if os.path.lexists(backing_path := self.get_backing_path(path, follow_symlinks=False)):
                entries.append(cast("os.DirEntry[str]", _StagedEntry(path, os.lstat(backing_path))))
        return entries


class _StagedEntry:
    """The interface of `os.DirEntry` for a staged path. It never follows a symlink."""

    def __init__(self, path: str, stat_result: os.stat_result) -> None:
        self.path = path
        self.name = os.path.basename(path)
        self._stat_result = stat_result

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._stat_result

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._stat_result.st_mode)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._stat_result.st_mode)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._stat_result.st_mode)

    def is_junction(self) -> bool:
        return bool(getattr(self._stat_result, "st_reparse_tag", 0))


@contextmanager
def use_overlay(overlay: Overlay | None) -> Iterator[None]:
    """Activate `overlay` in the current context. With None, the real disk is visible even inside a script."""
    token = _active_overlay.set(overlay)
    try:
        yield
    finally:
        _active_overlay.reset(token)


def get_active_overlay() -> Overlay | None:
    return _active_overlay.get()


def get_backing_path(path: str, *, follow_symlinks: bool = True) -> str:
    """Return the path to pass to `os` functions in place of the resolved `path`. It differs only inside a script."""
    overlay = _active_overlay.get()
    return overlay.get_backing_path(path, follow_symlinks=follow_symlinks) if overlay else path


def list_entries(directory: str) -> list[os.DirEntry[str]]:
    """Return the same as `os.scandir`, including staged entries."""
    if overlay := _active_overlay.get():
        return overlay.list_entries(directory)
    with os.scandir(directory) as iterator:
        return list(iterator)
