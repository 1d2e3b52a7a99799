"""The checks of `Paths` for thousands of paths at a time, with results cached per directory."""

import os
from functools import cached_property

from desktop.agent.approval.previews import escape_single_line
from desktop.tools.disk.paths import Paths, is_program_name, may_be_alias, normalize_name


class CachedPathChecker:
    """Checks paths and caches file system state per directory, so create a new instance for each operation."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        # Each parent as written, mapped to its normalized and its resolved path, both with a trailing separator.
        self._resolved_parents: dict[str, tuple[str, str]] = {}
        # The protected names in each directory, or None if every name in it needs the full check.
        self._checked_directories: dict[str, frozenset[str] | None] = {}

    def resolve_path(self, raw_path: str) -> str:
        """Return the same as `Paths.resolve(raw_path, write=True, follow_symlinks=False)`."""
        parent, separator, name = raw_path.rpartition("/")
        if not name.strip(". ") or may_be_alias(name) or "\\" in name or ":" in name or "⟨" in name:
            return self.paths.resolve(raw_path, write=True, follow_symlinks=False)
        key = parent + separator
        if key not in self._resolved_parents:
            self._resolved_parents[key] = (
                os.path.join(os.path.normpath(self.paths.make_absolute(key or ".")), ""),
                os.path.join(self.paths.resolve(key or "."), ""),
            )
        normalized_parent, resolved_parent = self._resolved_parents[key]
        if normalized_parent != resolved_parent:
            self.paths.check_not_protected(normalized_parent + name, write=True)
        self.check_path(resolved_parent + name)
        return resolved_parent + name

    def check_path(self, path: str, *, write: bool = True) -> None:
        """Raise ToolError if the resolved `path` is protected, or if one of its ancestors has become a symlink."""
        directory, _, name = path.rpartition(os.sep)
        if directory not in self._checked_directories:
            parent = os.path.dirname(path)
            self.paths.check_not_symlinked(parent)
            # is_program_name is true for every path inside .git, where protection depends on the entry.
            needs_full_check = self.paths.get_protection_reason(parent, write=True) or is_program_name(parent)
            self._checked_directories[directory] = None if needs_full_check else self.get_protected_names(directory)
        protected_names = self._checked_directories[directory]
        name = normalize_name(name)
        if protected_names is None or name.startswith(".") or name in protected_names:
            self.paths.check_not_protected(path, write=write)

    def get_protected_names(self, directory: str) -> frozenset[str]:
        """Return the normalized protected names in an unprotected `directory`. Dotfiles need a separate check."""
        return self._protected_names_by_directory.get(normalize_name(directory).rstrip(os.sep), frozenset())

    @cached_property
    def _protected_names_by_directory(self) -> dict[str, frozenset[str]]:
        names_by_directory: dict[str, frozenset[str]] = {}
        for protected_path in (*self.paths.secret_paths, *self.paths.startup_paths):
            directory, _, name = normalize_name(protected_path).rpartition(os.sep)
            names_by_directory[directory] = names_by_directory.get(directory, frozenset()) | {name}
        return names_by_directory

    def format_path(self, path: str) -> str:
        return escape_unprintable(self.paths.show(path))


def escape_unprintable(name: str) -> str:
    """Escape the line breaks, control characters and undecodable bytes that a file name can contain."""
    return name if name.isprintable() else escape_single_line(name)
