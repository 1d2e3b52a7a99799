"""The `find_duplicates` tool."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from io import BytesIO

from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.access import read_plan
from desktop.tools.disk import filesystem
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.disk.paths import Paths, contains_private_key, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import DirectoryEntry, DirectoryWalker
from desktop.tools.toolbox import Kit

HEADER_BYTES = 8192  # most different files of equal size differ within this prefix


class DuplicateTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths

    def find_duplicates(self, context: Context, path: str) -> Plan:
        """Find files with the same contents, in a folder and below it."""
        resolved_path = self.paths.resolve(path)
        return read_plan(
            self.paths,
            [resolved_path],
            lambda context: _DuplicateFinder(self.paths, context).scan_directory(resolved_path),
        )


class _DuplicateFinder:
    """Groups files by size, then by the digest of their header, and then by the digest of their whole contents."""

    def __init__(self, paths: Paths, context: Context) -> None:
        self.paths = paths
        self.progress = ProgressReporter(context, "Files compared")
        self.walker = DirectoryWalker(paths, ProgressReporter(context, "Files listed"))
        self._first_path_by_inode: dict[tuple[int, int], str] = {}  # for files with multiple hard links

    def scan_directory(self, root: str) -> ToolOutput:
        size_groups = self._group_by_key(
            self.walker.walk_files(root, Glob.from_pattern("**", include_hidden=False)), self._get_comparable_size
        )
        self.progress.total_count = sum(map(len, size_groups))
        groups = []
        for size_group in size_groups:
            for header_group in self._group_by_key(size_group, self._hash_header):
                groups += (
                    self._group_by_key(header_group, self._hash_file)
                    if _get_file_size(header_group[0]) > HEADER_BYTES
                    else [header_group]
                )
            self.progress.report_progress(len(size_group))
        groups.sort(key=lambda group: -_get_redundant_bytes(group))
        summary = format_count(sum(len(group) - 1 for group in groups), "spare copy", "spare copies")
        heading = f"{format_count(len(groups), 'set')} of identical files, oldest first in each: {summary}"
        lines = [
            f"{heading}, {format_size(sum(map(_get_redundant_bytes, groups)))}."
            if groups
            else "No two files are the same."
        ]
        notices = self.walker.format_skip_notices()
        lines += [f"[{notice}]" for notice in notices]
        for group in groups:
            group.sort(key=lambda entry: (entry.stat().st_mtime_ns, len(entry.path), entry.path))
            lines += ["", f"{len(group)} of {format_size(_get_file_size(group[0]))}:"]
            lines += [escape_unprintable(self.paths.show(entry.path)) for entry in group]
        path_groups = [[self.paths.show(entry.path) for entry in group] for group in groups]
        return ToolOutput("\n".join(lines), summary, value=path_groups, notices=tuple(notices))

    def _group_by_key(
        self, entries: Iterable[DirectoryEntry], get_key: Callable[[DirectoryEntry], Hashable]
    ) -> list[list[DirectoryEntry]]:
        """Return the groups of two or more `entries` with the same key. Entries with a falsy key are omitted."""
        groups = defaultdict(list)
        for entry in entries:
            try:
                groups[get_key(entry)].append(entry)
            except ToolCancelledError:
                raise
            except (OSError, ToolError) as error:
                self.walker.record_skipped(entry.path, error if isinstance(error, OSError) else "changed meanwhile")
        return [group for key_value, group in groups.items() if key_value and len(group) > 1]

    def _get_comparable_size(self, entry: DirectoryEntry) -> int:
        if filesystem.is_cloud_placeholder(entry.path, entry.stat()):
            self.walker.record_skipped(entry.path, "only in the cloud")
            return 0
        if is_secret_name(entry.name):
            return 0
        stat_result = entry.stat()
        if not stat_result.st_nlink:  # on Windows, a directory entry has no link count or inode number
            stat_result = filesystem.read_stat(entry.path)
        if (
            stat_result.st_nlink > 1
            and self._first_path_by_inode.setdefault((stat_result.st_dev, stat_result.st_ino), entry.path) != entry.path
        ):
            self.walker.record_skipped(entry.path, "hard links, which take no extra space")
            return 0
        return stat_result.st_size

    def _hash_header(self, entry: DirectoryEntry) -> str:
        with self.paths.open_for_reading(entry.path) as file:
            header = file.read(HEADER_BYTES)
        if contains_private_key(header):
            return ""
        return filesystem.compute_digest(BytesIO(header), on_progress=self.progress.report_progress)

    def _hash_file(self, entry: DirectoryEntry) -> str:
        with self.paths.open_for_reading(entry.path) as file:
            return filesystem.compute_digest(file, on_progress=self.progress.report_progress)


def _get_file_size(entry: DirectoryEntry) -> int:
    return entry.stat().st_size


def _get_redundant_bytes(group: list[DirectoryEntry]) -> int:
    return _get_file_size(group[0]) * (len(group) - 1)
