"""Directory traversal that follows no symlinks and omits protected paths."""

import os
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from desktop.agent.tool import ToolError
from desktop.tools.disk.filesystem import is_cloud_placeholder, is_directory, path_exists
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.overlay import list_entries
from desktop.tools.disk.path_cache import CachedPathChecker, escape_unprintable
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.progress import ProgressReporter

DirectoryEntry = os.DirEntry[str]

VCS_DIRECTORY_NAMES = frozenset({".git", ".hg", ".svn"})
_MAX_PATHS_PER_NOTICE = 5
_get_entry_name = attrgetter("name")


class DirectoryWalker:
    """Traverses directory trees, and records each path that it skips with the reason."""

    def __init__(self, paths: Paths, progress: ProgressReporter) -> None:
        self.paths = paths
        self.progress = progress
        self._path_checker = CachedPathChecker(paths)
        self.protected_paths: list[str] = []
        self._skipped_by_reason: dict[str, list[str]] = defaultdict(list)

    def walk_directories(
        self, root: str, glob: Glob, excluded_names: frozenset[str] = VCS_DIRECTORY_NAMES
    ) -> Iterator[tuple[str, list[DirectoryEntry]]]:
        """Yield each directory's path relative to `root`, such as "" or "a/b/", and its matches sorted by name."""
        if not is_directory(root):
            explanation = (
                "is not a folder. Use read_file" if path_exists(root) else "does not exist. List the folder above"
            )
            raise ToolError(f"{self._path_checker.format_path(root)} {explanation}.")
        pending_directories = [(root, "", glob)]
        while pending_directories:
            directory, relative_path, glob = pending_directories.pop()
            try:
                entries = self._list_entries(directory)
            except OSError as error:
                if not relative_path:
                    raise
                self.record_skipped(directory, error)
                continue
            yield relative_path, entries if glob.name_matcher is bool else self._filter_matches(entries, glob)
            self.progress.report_progress(len(entries))
            for entry in reversed([entry for entry in entries if entry.is_dir(follow_symlinks=False)]):
                if (
                    entry.name not in excluded_names
                    and not entry.is_junction()
                    and (child_glob := glob.enter_directory(entry.name))
                ):
                    pending_directories.append((entry.path, f"{relative_path}{entry.name}/", child_glob))

    def walk_files(self, root: str, glob: Glob) -> Iterator[DirectoryEntry]:
        for _, entries in self.walk_directories(root, glob):
            yield from [entry for entry in entries if entry.is_file(follow_symlinks=False)]

    def record_skipped(self, path: str, reason: str | OSError) -> None:
        description = reason if isinstance(reason, str) else (reason.strerror or "unreadable").lower()
        self._skipped_by_reason[description].append(path)

    def format_skip_notices(self, max_path_count: int = _MAX_PATHS_PER_NOTICE) -> list[str]:
        """Return one notice per skip reason, so that a partial result is not mistaken for a complete one."""
        notices = []
        for reason, paths in self._skipped_by_reason.items():
            path_list = ", ".join(map(self._path_checker.format_path, paths[:max_path_count]))
            if len(paths) > max_path_count:
                path_list += f" and {len(paths) - max_path_count:,} more"
            notices.append(f"Left out ({escape_unprintable(reason)}): {path_list}")
        return notices

    def _filter_matches(self, entries: list[DirectoryEntry], glob: Glob) -> list[DirectoryEntry]:
        for entry in [entry for entry in entries if entry.name[0] == "." and not glob.name_matcher(entry.name)]:
            if is_cloud_placeholder(entry.path) and glob.name_matcher(entry.name[1:].removesuffix(".icloud")):
                self.record_skipped(entry.path, "only in the cloud")  # `.a.jpg.icloud` is the stub of `a.jpg`
        return [entry for entry in entries if glob.name_matcher(entry.name)]

    def _list_entries(self, directory: str) -> list[DirectoryEntry]:
        entries = sorted(list_entries(directory), key=_get_entry_name)
        protected_names = self._path_checker.get_protected_names(directory)
        entries_to_check = [
            entry
            for entry in entries
            if entry.name[0] == "." or (protected_names and entry.name.casefold() in protected_names)
        ]
        for entry in entries_to_check:
            if self.paths.get_protection_reason(entry.path):
                self.protected_paths.append(entry.path)
                entries.remove(entry)
        return entries
