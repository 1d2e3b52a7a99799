"""The `create_archive` and `extract_archive` tools."""

import io
import os
import time
from collections.abc import Iterator, Mapping
lazy import zipfile

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.tool import AccessRefusedError, Context, Plan, ToolError
from desktop.common.formatting import format_count
from desktop.tools.changes.outputs import OutputFile, plan_outputs, resolve_output_path
from desktop.tools.diffs import diff
from desktop.tools.disk import filesystem
from desktop.tools.disk.globs import Glob, is_glob_pattern
from desktop.tools.disk.paths import normalize_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import VCS_DIRECTORY_NAMES, DirectoryWalker
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.files.output.sources import SourceReader
from desktop.tools.toolbox import Kit
lazy import desktop.tools.documents.conversion.archives as archives

_MAX_LISTED_SKIPS = 10
_ZIP_DATE_RANGE = ((1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58))


class ArchiveTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.files = kit.files

    def create_archive(self, context: Context, paths: list[str], output: str) -> Plan:
        """Zip files, folders or globs."""
        output_path = resolve_output_path(self.paths, context, output)
        if get_extension(output_path) != ".zip":
            raise ToolError("Sayso makes only zip files. Give an output that ends in .zip.")
        sources = SourceReader(self.paths, context)

        def create_plan() -> Plan:
            walker = DirectoryWalker(self.paths, ProgressReporter(context, "Listing"))
            paths_by_name: dict[str, str] = {}
            for raw_path in paths:
                for name, path in self._iter_members(raw_path, sources, walker):
                    if path != output_path and paths_by_name.setdefault(name, path) != path:
                        raise ToolError(
                            f"Two files would both be {name} in the archive. Give the folders that hold them."
                        )
            if not 0 < len(paths_by_name) <= archives.MAX_MEMBERS:
                raise ToolError(f"An archive holds 1 to {archives.MAX_MEMBERS:,} files, not {len(paths_by_name):,}.")
            data = _compress_files(paths_by_name, sources)
            for path in walker.protected_paths:
                walker.record_skipped(path, "protected")
            listing = diff("", "".join(f"{name}\n" for name in paths_by_name)).patch
            file = OutputFile(output_path, data, format_count(len(paths_by_name), "file"), listing)
            title = f"Create {self.paths.show(output_path)}"
            return plan_outputs(self.files, title, [file], " ".join(walker.format_skip_notices()))

        return sources.guard_plan(create_plan)

    def extract_archive(self, context: Context, path: str, output_directory: str) -> Plan:
        """Unpack a zip file."""
        directory = self.paths.resolve(output_directory, context, write=True)
        if filesystem.is_file(directory):
            raise ToolError(f"{self.paths.show(directory)} is a file. Give a folder as output_directory.")
        sources = SourceReader(self.paths, context)

        def create_plan() -> Plan:
            name = os.path.basename(path)
            with translate_parse_errors(name):
                members, skipped = run_in_worker(
                    context.stopped, archives.read_archive_members, sources.read_source(path), name
                )
            outputs: dict[str, OutputFile] = {}
            progress = ProgressReporter(context, "Checking", len(members))
            for member_name, data in members:
                progress.report_progress(1)
                try:
                    target = self._resolve_member(directory, member_name)
                except AccessRefusedError:
                    skipped[member_name] = "its path is protected, invalid or leads through a link"
                    continue
                file = OutputFile(target, data)
                if outputs.setdefault(normalize_name(target), file) is not file:
                    skipped[member_name] = "an earlier member has the same name"
            notice = _format_skipped_members(skipped)
            if not outputs:
                raise ToolError(f"{name} has no files to unpack. {notice}".strip())
            title = f"Unpack {name} into {self.paths.show(directory)}"
            return plan_outputs(self.files, title, list(outputs.values()), notice)

        return sources.guard_plan(create_plan)

    def _resolve_member(self, directory: str, member_name: str) -> str:
        """Return the path for `member_name`, which is inside `directory` and does not exist."""
        target = os.path.join(directory, *member_name.split("/"))
        resolved_target = self.paths.resolve(target, write=True)
        if resolved_target != filesystem.resolve_unicode_form(target) or not is_within_directory(target, directory):
            raise AccessRefusedError(member_name)
        if filesystem.path_exists(resolved_target):
            raise ToolError(f"{self.paths.show(resolved_target)} exists already. Unpack into a new folder.")
        return resolved_target

    def _iter_members(self, raw_path: str, sources: SourceReader, walker: DirectoryWalker) -> Iterator[tuple[str, str]]:
        """Yield the name in the archive and the path of each file that `raw_path` selects."""
        root, pattern = self.paths.make_absolute(raw_path), ""
        while is_glob_pattern(root) and not filesystem.path_exists(self.paths.resolve(root)):
            root, segment = os.path.split(root)
            pattern = f"{segment}/{pattern}".rstrip("/")
        root = sources.resolve_source(root)
        if not pattern and not filesystem.is_directory(root):
            yield os.path.basename(root), root
            return
        prefix = "" if pattern else f"{os.path.basename(root)}/".lstrip("/")
        glob = Glob.from_pattern(pattern or "**/*", include_hidden=not pattern)
        file_count = 0
        for relative_path, entries in walker.walk_directories(root, glob):
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    file_count += 1
                    yield f"{prefix}{relative_path}{entry.name}", entry.path
                elif not entry.is_dir(follow_symlinks=False):
                    walker.record_skipped(entry.path, "not an ordinary file")
                elif entry.name in VCS_DIRECTORY_NAMES:
                    walker.record_skipped(entry.path, "version history")
                elif pattern and "**" not in pattern:
                    walker.record_skipped(entry.path, "a folder; add /** to the pattern to include its files")
        if not file_count:
            raise ToolError(f"{raw_path} has no files. Check it with list_files.")


def _compress_files(paths_by_name: Mapping[str, str], sources: SourceReader) -> bytes:
    progress = ProgressReporter(sources.context, "Compressing", len(paths_by_name))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in paths_by_name.items():
            progress.report_progress(1)
            data = sources.read_source(path)
            status = filesystem.read_stat(path)
            earliest, latest = _ZIP_DATE_RANGE
            member = zipfile.ZipInfo(name, min(max(time.localtime(status.st_mtime)[:6], earliest), latest))
            member.external_attr = (status.st_mode & 0xFFFF) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _format_skipped_members(reasons_by_name: Mapping[str, str]) -> str:
    entries = [f"{name!r} ({reason})" for name, reason in reasons_by_name.items()]
    if len(entries) > _MAX_LISTED_SKIPS:
        entries[_MAX_LISTED_SKIPS:] = [f"{len(entries) - _MAX_LISTED_SKIPS:,} more"]
    return f"Left out: {', '.join(entries)}." if entries else ""
