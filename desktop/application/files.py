"""Locating and previewing the files that the window shows as chips."""

import os
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from desktop.agent.tool import ToolError
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
lazy from desktop.tools.changes.journal import JournalAction
lazy from desktop.tools.changes.steps import deserialize_steps
lazy from desktop.tools.disk.paths import Paths
lazy from desktop.tools.documents import preview
lazy from desktop.tools.documents.preview import FilePreview as FilePreview
lazy from desktop.tools.documents.reader import MAX_DOCUMENT_BYTES, translate_parse_errors
lazy from desktop.tools.documents.worker import DocumentParseError, run_in_worker
lazy from desktop.tools.files.read import read_file_bytes
lazy from desktop.tools.toolbox import Kit

MAX_LOCATED_FILES = 50
MAX_THUMBNAIL_SOURCE_BYTES = 50_000_000
# An allowlist, because the system runs many file types. HTML, SVG and macro-enabled documents can contain scripts.
_OPENABLE_EXTENSIONS = frozenset({
    *(".pdf", ".docx", ".doc", ".odt", ".rtf", ".xlsx", ".xls", ".ods", ".csv", ".tsv", ".pptx", ".ppt", ".odp"),
    *(".txt", ".md", ".log", ".json", ".eml", ".msg", ".ics", ".vcf", ".epub", ".zip"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic"),
    *(".mp3", ".m4a", ".wav", ".flac", ".ogg", ".mp4", ".mov", ".mkv", ".webm"),
})  # fmt: skip
_PROGRAM_SIGNATURES = (b"#!", b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"[Desktop Entry]")


class LocatedFile(NamedTuple):
    """An existing file or directory."""

    path: str  # resolved
    display_path: str
    is_directory: bool
    is_openable: bool  # whether the default application shows it without running it


class FileService:
    """Reads files for the user. It needs no grant, because nothing that it reads reaches the model."""

    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant

    async def locate_files(self, raw_paths: Iterable[str]) -> list[LocatedFile]:
        """Return up to MAX_LOCATED_FILES of `raw_paths`, omitting those that are missing or protected."""
        paths = (await self._assistant.load_tool_services()).paths
        return await run_in_thread(_locate_files, paths, raw_paths)

    async def locate_changed_files(self, chat_id: str, call_ids: Collection[str]) -> list[LocatedFile]:
        """Return the existing files that the calls `call_ids` wrote or moved."""
        kit = await self._assistant.load_tool_services()

        def locate_files() -> list[LocatedFile]:
            actions = [action for action in kit.journal.list_actions(chat_id) if action.call_id in call_ids]
            return locate_action_files(kit, actions)

        return await run_in_thread(locate_files)

    async def load_thumbnail(self, raw_path: str) -> bytes:
        """Return a small JPEG of the picture at `raw_path`, or b"" if it cannot be read."""
        paths = (await self._assistant.load_tool_services()).paths

        def build_thumbnail() -> bytes:
            with suppress(ToolError, OSError), translate_parse_errors(raw_path):
                data = read_file_bytes(paths, paths.resolve(raw_path), MAX_THUMBNAIL_SOURCE_BYTES)
                return run_in_worker(None, preview.build_thumbnail, data)
            return b""

        return await run_in_thread(build_thumbnail)

    async def warm_up_preview(self) -> None:
        """Start a worker process and import its parsers, which takes longer than most previews."""
        with suppress(ToolError, DocumentParseError):  # the preview itself reports a failure
            await run_in_thread(lambda: run_in_worker(None, preview.import_parsers))

    async def load_preview(self, path: str, page_index: int) -> FilePreview:
        """Parse the file in the worker process. Raise ToolError or OSError if it cannot be read."""
        paths = (await self._assistant.load_tool_services()).paths
        name = os.path.basename(path)
        stop_event = threading.Event()

        def build_preview() -> FilePreview:
            data = read_file_bytes(paths, path, MAX_DOCUMENT_BYTES)
            with translate_parse_errors(name):
                return run_in_worker(stop_event, preview.build_preview, data, name, page_index)

        try:
            return await run_in_thread(build_preview)
        finally:
            stop_event.set()  # ends the parser if this task was cancelled


def locate_action_files(kit: Kit, actions: Iterable[JournalAction]) -> list[LocatedFile]:
    """Return the existing files that `actions` wrote or moved. It blocks."""
    changed_paths = []
    for action in actions:
        if action.kind == "files" and action.state != "undone":
            puts, moves = deserialize_steps(kit.journal.get_steps(action.id))
            changed_paths += [put.path for put in puts if put.after.kind == "file"]
            changed_paths += [move.target for move in moves if not move.trash_info_path]
    return _locate_files(kit.paths, changed_paths)


def _locate_files(paths: Paths, raw_paths: Iterable[str]) -> list[LocatedFile]:
    files: dict[str, LocatedFile] = {}
    for raw_path in raw_paths:
        with suppress(ToolError, OSError, ValueError):
            path = paths.resolve(raw_path)
            if os.path.isdir(path):
                files[path] = LocatedFile(path, paths.show(path), is_directory=True, is_openable=False)
            elif os.path.isfile(path):
                files[path] = LocatedFile(path, paths.show(path), False, _has_openable_extension(path))
        if len(files) == MAX_LOCATED_FILES:
            break
    return list(files.values())


def _has_openable_extension(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _OPENABLE_EXTENSIONS


def is_safe_to_open(path: str) -> bool:
    """Check `path` again before it is opened. Some desktops choose the handler by content or follow a symlink."""
    with suppress(OSError):
        if os.path.isfile(path) and _has_openable_extension(os.path.realpath(path)):
            with open(path, "rb") as file:
                return not file.read(32).startswith(_PROGRAM_SIGNATURES)
    return False
