"""A script's direct access to files: whole reads, read-ahead for many small files, and buffered writes."""

import os
import stat
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.tool import AccessRefusedError, Context, Plan, Tool, ToolError, planned
from desktop.common.formatting import format_size
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.paths import contains_private_key, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.disk.walk import DirectoryEntry, DirectoryWalker
from desktop.tools.documents.formats import decode_plain_text, detect_kind, get_kind_by_name
from desktop.tools.documents.reader import check_size, extract_document_text
from desktop.tools.documents.spreadsheet.csv_escaping import is_csv
from desktop.tools.scripts.host.tool_calls import ScriptLimitError, ToolCaller
from desktop.tools.toolbox import Kit

MAX_READ_BYTES = 2_000_000_000  # in total, for one script
MAX_BUFFERED_BYTES = 200_000_000
MAX_READ_AHEAD_FILES = 1024
MAX_READ_AHEAD_FILE_BYTES = 16_384

_READ_FLAGS = sum(getattr(os, name, 0) for name in ("O_RDONLY", "O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
# Plain text has only these bytes below 0x80. Other control characters need the full encoding detection.
_PLAIN_TEXT_BYTES = b"\t\n\r" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))


@dataclass
class _WriteBuffer:
    content: bytearray
    is_binary: bool


class FileAccess:
    """Reads and writes files for one script. Call it on the script's thread, with the staging area as the overlay."""

    def __init__(self, kit: Kit, caller: ToolCaller, context: Context) -> None:
        self.input_paths: set[str] = set()  # from the `files` argument
        self._paths = kit.paths
        self._files = kit.files
        self._caller = caller
        self._progress = ProgressReporter(context, "Files read")
        self._read_byte_count = 0
        self._buffered_byte_count = 0
        self._buffers: dict[str, _WriteBuffer] = {}
        self._paths_by_basename: dict[str, set[str]] = {}
        self._batch_size = 1
        self._listing_key = ("", -1)  # a directory, and the number of staged file calls when it was listed
        self._listed_names: list[str] = []
        self._binary_writer = planned(self._write_bytes)
        self._directory_creator = planned(self._create_directory)

    def add_input_paths(self, paths: Sequence[str]) -> None:
        """Let the script open each of the resolved `paths` by its base name, if that is unique."""
        self.input_paths.update(paths)
        for path in paths:
            self._paths_by_basename.setdefault(os.path.basename(path), set()).add(path)

    def resolve_path(self, raw_path: str) -> str:
        candidates = self._paths_by_basename.get(raw_path, ())
        return next(iter(candidates)) if len(candidates) == 1 else self._paths.resolve(raw_path)

    def get_tool(self, name: str) -> Tool:
        if name not in self._caller.tools:
            raise AccessRefusedError(f"The user has switched off {name}, so a script cannot do this either.")
        return self._caller.tools[name]

    def prepare_read(self, path: str, tool_name: str = "read_file") -> None:
        """Obtain permission to read the resolved `path`, and stage the buffered writes at or below it."""
        if path not in self.input_paths:
            self.get_tool(tool_name)
        self.flush_buffers(path)
        self._caller.authorize_read(path)

    def read_bytes(self, path: str) -> bytes:
        self.prepare_read(path)
        if filesystem.is_cloud_placeholder(path):
            raise ToolError(f"{self._paths.show(path)} is only in the cloud. The user must download it first.")
        with self._paths.open_for_reading(path) as file:
            check_size(os.fstat(file.fileno()).st_size, self._paths.show(path))
            data = file.read()
        self._count_read(len(data), 1)
        return data

    def read_text(self, path: str) -> str:
        data = self.read_bytes(path)
        name = os.path.basename(path)
        text = _decode_simple_text(data, name)
        return extract_document_text(data, name, self._caller.stop_event) if text is None else text

    def read_ahead(self, raw_path: str, unused_count: int) -> dict[str, str]:
        """Return the text of `raw_path` and of the next files like it, because each call from the sandbox is slow.

        The batches grow while the script uses them fully. `unused_count` is what it left of the previous batch.
        """
        path = self.resolve_path(raw_path)
        texts = {raw_path: self.read_text(path)}
        directory, name = os.path.split(path)
        is_unchanged = self._listing_key[1] == self._caller.change_set.file_call_count
        self._batch_size = min(MAX_READ_AHEAD_FILES, self._batch_size * 4) if is_unchanged and not unused_count else 1
        if self._batch_size == 1:
            if not is_unchanged:
                self._listing_key = ("", self._caller.change_set.file_call_count)
        elif self._can_read_ahead(raw_path, path):
            prefix = raw_path.removesuffix(name)
            with suppress(OSError):  # the script's own read of that file reports the error
                for next_name in self._list_next_names(directory, name):
                    is_input_alias = prefix + next_name in self._paths_by_basename
                    if not is_input_alias and (text := self._read_small_text(directory, next_name)) is not None:
                        texts[prefix + next_name] = text
            self._count_read(sum(map(len, texts.values())) - len(texts[raw_path]), len(texts) - 1)
        return texts

    def list_tree(self, root: str, pattern: str) -> list[tuple[str, DirectoryEntry]]:
        """Return the entries below `root` that match `pattern`, each with its path relative to `root`."""
        self.prepare_read(root, "list_files")
        walker = DirectoryWalker(self._paths, self._progress)
        directories = walker.walk_directories(root, Glob.from_pattern(pattern, include_hidden=True))
        entries = [(prefix + entry.name, entry) for prefix, entries in directories for entry in entries]
        self._caller.add_notices(walker.format_skip_notices())
        return entries

    def open_buffer(self, path: str, *, is_binary: bool, should_append: bool) -> None:
        self.get_tool("write_file")
        self._paths.check_not_protected(path, write=True)
        if should_append and path in self._buffers and self._buffers[path].is_binary == is_binary:
            return
        content = b""
        if should_append and (path in self._buffers or filesystem.path_exists(path)):
            content = self.read_bytes(path)
            content = content if is_binary or not content else decode_plain_text(content, path).encode()
        self._buffers[path] = _WriteBuffer(bytearray(), is_binary)
        self.write_buffer(path, content, is_binary=is_binary)

    def write_buffer(self, path: str, data: bytes, *, is_binary: bool, offset: int | None = None) -> None:
        """Write `data` at `offset`, or else at the end."""
        if path not in self._buffers:
            self.open_buffer(path, is_binary=is_binary, should_append=True)
        buffer = self._buffers[path]
        offset = len(buffer.content) if offset is None else offset
        self._buffered_byte_count += len(data) + max(0, offset - len(buffer.content))
        if self._buffered_byte_count > MAX_BUFFERED_BYTES:
            raise ScriptLimitError(f"The script wrote more than the limit of {format_size(MAX_BUFFERED_BYTES)}.")
        buffer.content += bytes(max(0, offset - len(buffer.content)))
        buffer.content[offset : offset + len(data)] = data

    def flush_buffers(self, root: str | None = None) -> None:
        """Stage the files that were opened for writing at or below `root`, or all of them."""
        for path in [path for path in self._buffers if root is None or is_within_directory(path, root)]:
            buffer = self._buffers.pop(path)
            self._buffered_byte_count -= len(buffer.content)
            if buffer.is_binary and not is_csv(path):
                self._caller.call_tool(self._binary_writer, {"path": path, "content": bytes(buffer.content)})
            else:  # write_file keeps text from becoming a formula
                content = (
                    decode_plain_text(bytes(buffer.content), path) if buffer.is_binary else buffer.content.decode()
                )
                self._caller.call_tool(self.get_tool("write_file"), {"path": path, "content": content})

    def create_directory(self, path: str) -> None:
        self.get_tool("write_file")
        self._caller.call_tool(self._directory_creator, {"path": path})

    def _write_bytes(self, context: Context, path: str, content: bytes) -> Plan:
        path = self._paths.resolve(path, write=True)
        if get_kind_by_name(path) == "office":
            raise ToolError("An Office file cannot be written as bytes. Use write_file or copy_files.")
        state = filesystem.read_state(path)
        if state.kind not in ("file", "absent") or (state.mode is not None and not state.mode & stat.S_IWUSR):
            raise ToolError(f"{self._paths.show(path)} is not a writable file. Use another name.")
        return self._build_put_plan(Put.file(path, state, content), content)

    def _create_directory(self, context: Context, path: str) -> Plan:
        path = self._paths.resolve(path, write=True)
        return self._build_put_plan(Put(path, filesystem.State(), filesystem.State("folder")), b"")

    def _build_put_plan(self, put: Put, content: bytes) -> Plan:
        title = f"Write {self._paths.show(put.path)}"

        def run(context: Context) -> str:
            self._files.apply(context, title, [put])
            return f"Wrote {self._paths.show(put.path)}."

        return Plan(title, DetailsPreview(()), run, effects=(self._paths.writing(put.path, content),))

    def _can_read_ahead(self, raw_path: str, path: str) -> bool:
        """Return whether the siblings of `raw_path` are those of the resolved `path`, and need no approval."""
        directory, name = os.path.split(path)
        raw_directory, raw_name = os.path.split(self._paths.make_absolute(raw_path))
        return (
            raw_path.endswith(name)
            and raw_path not in self._paths_by_basename
            and (os.path.realpath(raw_directory), raw_name) == (directory, name)
            and "read_file" in self._caller.tools
            and self._caller.is_directory_readable(directory)
        )

    def _list_next_names(self, directory: str, name: str) -> list[str]:
        """Return the names after `name` in `directory` with the same extension, unless they are staged or secret."""
        listing_key = (directory, self._caller.change_set.file_call_count)
        if self._listing_key != listing_key:
            walker = DirectoryWalker(self._paths, self._progress)
            _, entries = next(walker.walk_directories(directory, Glob.from_pattern("*", include_hidden=True)))
            self._listed_names = [
                entry.name
                for entry in entries
                if isinstance(entry, os.DirEntry)
                and entry.is_file(follow_symlinks=False)  # a staged one is no DirEntry
            ]
            self._listing_key = listing_key
        start_index = bisect_right(self._listed_names, name)
        extension = os.path.splitext(name)[1]
        return (
            [
                next_name
                for next_name in self._listed_names[start_index : start_index + self._batch_size]
                if next_name.endswith(extension) and not is_secret_name(next_name)
            ]
            if get_kind_by_name(name) == "text"
            else []
        )

    def _read_small_text(self, directory: str, name: str) -> str | None:
        path = f"{directory}{os.sep}{name}"
        if path in self._buffers or filesystem.is_cloud_placeholder(path):
            return None
        descriptor = os.open(path, _READ_FLAGS)
        try:
            data = os.read(descriptor, MAX_READ_AHEAD_FILE_BYTES)
            is_complete = not os.read(descriptor, 1)
        finally:
            os.close(descriptor)
        return _decode_simple_text(data, name) if is_complete and not contains_private_key(data) else None

    def _count_read(self, byte_count: int, file_count: int) -> None:
        self._progress.report_progress(file_count)
        self._read_byte_count += byte_count
        if self._read_byte_count > MAX_READ_BYTES:
            raise ScriptLimitError(
                f"The script read more than the limit of {format_size(MAX_READ_BYTES)}. Read fewer files at a time."
            )


def _decode_simple_text(data: bytes, name: str) -> str | None:
    """Return the text of a plain UTF-8 file without the cost of encoding detection, or None for any other file."""
    if data.translate(None, _PLAIN_TEXT_BYTES) or detect_kind(data, name) != "text":
        return None
    try:
        return normalize_line_endings(data.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        return None
