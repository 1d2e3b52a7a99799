"""The `list_files` and `search_files` tools."""

import os
import stat
import time
from functools import lru_cache

from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.access import read_plan
from desktop.tools.disk.filesystem import is_cloud_placeholder
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import DirectoryEntry, DirectoryWalker
from desktop.tools.toolbox import Kit
lazy from desktop.tools.files.search import FileSearch

MAX_LISTED_ENTRIES = 20_000  # further entries are counted but not listed
_QUARTER_HOUR_SECONDS = 900


class FileBrowseTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.data_directory = kit.data_directory

    def list_files(self, context: Context, path: str, pattern: str = "") -> Plan:
        """List a folder, with sizes and dates. A pattern such as *.pdf filters it; **/*.pdf looks in subfolders too."""
        resolved_path = self.paths.resolve(path)
        glob = Glob.from_pattern(pattern, include_hidden=True)
        return read_plan(
            self.paths, [resolved_path], lambda context: self._list_directory(context, resolved_path, glob)
        )

    def search_files(self, context: Context, path: str, query: str) -> Plan:
        """Find text, ignoring case, in a file or in the names and contents of all below a folder, documents too."""
        if not query.strip():
            raise ToolError("The query is empty. Give the text to find, or use list_files.")
        resolved_path = self.paths.resolve(path)
        return read_plan(
            self.paths,
            [resolved_path],
            lambda context: FileSearch(self.paths, context, query, self.data_directory).search_path(resolved_path),
        )

    def _list_directory(self, context: Context, root: str, glob: Glob) -> ToolOutput:
        walker = DirectoryWalker(self.paths, ProgressReporter(context, "Files listed"))
        if context.is_script:
            files = self._describe_files(walker, root, glob)
            return ToolOutput("", value=files, notices=tuple(walker.format_skip_notices()))
        lines: list[str] = []
        entry_count = 0
        for relative_path, entries in walker.walk_directories(root, glob):
            entry_count += len(entries)
            for entry in entries[: MAX_LISTED_ENTRIES - len(lines)]:
                try:
                    lines.append(escape_unprintable(relative_path + entry.name) + _format_entry_details(entry))
                except OSError as error:
                    walker.record_skipped(entry.path, error)
        summary = format_count(entry_count, "item")
        notices = walker.format_skip_notices()
        if entry_count > len(lines) == MAX_LISTED_ENTRIES:
            notices.append(
                f"Only the first {MAX_LISTED_ENTRIES:,} are listed. Use a pattern or a subfolder for the others."
            )
        if not entry_count and glob.name_matcher is not bool:
            notices.append("A pattern must match the whole name: * stands for any text, and **/ for any subfolder.")
        heading = f"{summary} in {escape_unprintable(self.paths.show(root))}"
        return ToolOutput("\n".join([heading, *(f"[{notice}]" for notice in notices), *lines]), summary)

    def _describe_files(self, walker: DirectoryWalker, root: str, glob: Glob) -> list[dict[str, object]]:
        """Return the `path`, `size` and `modified` time of each regular file that `glob` matches."""
        files: list[dict[str, object]] = []
        for relative_path, entries in walker.walk_directories(root, glob):
            prefix = os.path.join(self.paths.show(root), relative_path.replace("/", os.sep))
            for entry in entries:
                try:
                    stat_result = entry.stat(follow_symlinks=False)
                except OSError as error:
                    walker.record_skipped(entry.path, error)
                    continue
                if stat.S_ISREG(stat_result.st_mode):
                    modified = _format_timestamp(int(stat_result.st_mtime))
                    files.append({"path": prefix + entry.name, "size": stat_result.st_size, "modified": modified})
                elif not stat.S_ISDIR(stat_result.st_mode):
                    walker.record_skipped(entry.path, "links and special files")
        return files


@lru_cache(maxsize=4096)
def _format_timestamp(seconds: int) -> str:
    """Format a time since the epoch as local ISO 8601. An out-of-range time gives an empty string."""
    try:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))
    except OverflowError, OSError, ValueError:
        return ""


def _format_entry_details(entry: DirectoryEntry) -> str:
    stat_result = entry.stat(follow_symlinks=False)
    if stat.S_ISDIR(stat_result.st_mode):
        return "/"
    if not stat.S_ISREG(stat_result.st_mode):
        directory_suffix = "/" if os.path.isdir(entry.path) else ""
        return directory_suffix + ("\tlink" if entry.is_symlink() else "\tspecial file")
    quarter_hour = stat_result.st_mtime_ns // (_QUARTER_HOUR_SECONDS * 10**9)
    details = f"\t{format_size(stat_result.st_size)}\t{_format_date(quarter_hour)}"
    return f"{details}\tonly in the cloud" if is_cloud_placeholder(entry.path, stat_result) else details


@lru_cache(maxsize=4096)
def _format_date(quarter_hour: int) -> str:
    """Format the local date of a quarter hour since the epoch.

    Caching by quarter hour is exact, because every UTC offset is a multiple of 15 minutes.
    """
    try:
        return time.strftime("%Y-%m-%d", time.localtime(quarter_hour * _QUARTER_HOUR_SECONDS))
    except OverflowError, OSError, ValueError:  # files from a corrupt archive can have out-of-range times
        return "no date"
