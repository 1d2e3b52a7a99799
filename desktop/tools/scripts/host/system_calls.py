"""Serves the sandbox's `os` and `pathlib` calls through `FileAccess` and the file tools."""

import os
import re
import stat
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from pydantic_monty import NOT_HANDLED, MontyFileHandle, ScanEntry, StatResult

from desktop.agent.tool import ToolError
from desktop.tools.disk import filesystem
from desktop.tools.disk.overlay import get_backing_path
from desktop.tools.disk.paths import Paths
from desktop.tools.scripts.dialect import read_module_source
from desktop.tools.scripts.host.file_access import FileAccess
from desktop.tools.scripts.host.tool_calls import ToolCaller

_WRITE_OPERATIONS = ("Path.write_text", "Path.write_bytes", "Path.append_text", "Path.append_bytes")


class SystemCallHandler:
    """The `os` callback of a Monty session. `imported_modules` are the names that the script imports."""

    def __init__(self, paths: Paths, files: FileAccess, caller: ToolCaller, imported_modules: Collection[str]) -> None:
        self._paths = paths
        self._files = files
        self._caller = caller
        self.working_directory = _to_sandbox_path(os.path.dirname(paths.make_absolute("any")))
        # Monty looks for a module that it lacks in the working directory, where only Sayso's own may be found.
        self._module_names_by_path = {
            f"{name}{suffix}": name for name in imported_modules for suffix in ("/__init__.py", ".py")
        }
        self._written_paths: dict[str, str] = {}  # saves resolving the path again for each write to an open file

    def __call__(self, *, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], **_: Any) -> Any:
        if name == "os.getenv":
            return _to_sandbox_path(self._paths.home) if args[0] == "HOME" else args[1]
        if name != "open" and not name.startswith("Path."):
            return NOT_HANDLED
        raw_path = self._to_raw_path(args[0])
        if name == "Path.read_text" and raw_path in self._module_names_by_path:
            return read_module_source(self._module_names_by_path[raw_path])
        if name in ("Path.resolve", "Path.absolute"):
            return PurePosixPath(_to_sandbox_path(os.path.normpath(self._paths.make_absolute(raw_path))))
        if name in (*_WRITE_OPERATIONS, "Path.write_bytes_at", "Path.create_exclusive") or (
            name == "open" and "r" not in args[1]
        ):
            return self._write_file(name, raw_path, args)
        if name in ("Path.mkdir", "Path.unlink", "Path.rmdir", "Path.rename"):
            return self._change_entry(name, raw_path, args, kwargs)
        return self._read_entry(name, self._files.resolve_path(raw_path), args, kwargs)

    def _read_entry(self, name: str, path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "Path.read_text":
            return self._files.read_text(path)
        if name == "Path.read_bytes":
            return self._files.read_bytes(path)
        if name == "Path.iterdir":
            return [args[0] / relative_path for relative_path, _ in self._files.list_tree(path, "*")]
        if name == "Path.scan":
            return self._scan_directory(path, kwargs["max_depth"])
        self._files.prepare_read(path)
        if name == "open":
            self._paths.open_for_reading(path).close()
            return MontyFileHandle(str(args[0]), args[1])
        if name == "Path.stat":
            if not filesystem.path_exists(path):
                raise FileNotFoundError(f"{self._paths.show(path)} does not exist.")
            stat_result = filesystem.read_stat(path)
            if stat.S_ISDIR(stat_result.st_mode):
                return StatResult.dir_stat(mtime=stat_result.st_mtime)
            return StatResult.file_stat(stat_result.st_size, mtime=stat_result.st_mtime)
        if name == "Path.is_symlink":
            link_path = self._paths.resolve(self._to_raw_path(args[0]), follow_symlinks=False)
            return os.path.islink(get_backing_path(link_path, follow_symlinks=False))
        predicates = {"Path.exists": filesystem.path_exists, "Path.is_file": filesystem.is_file}
        return predicates.get(name, filesystem.is_directory)(path)

    def _scan_directory(self, root: str, max_depth: int | None) -> list[ScanEntry]:
        pattern = "**" if max_depth is None or max_depth > 1 else "*"
        return [
            ScanEntry("", True, False, False),
            *(
                ScanEntry(
                    path, entry.is_dir(follow_symlinks=False), entry.is_file(follow_symlinks=False), entry.is_symlink()
                )
                for path, entry in self._files.list_tree(root, pattern)
                if max_depth is None or path.count("/") < max_depth
            ),
        ]

    def _write_file(self, name: str, raw_path: str, args: tuple[Any, ...]) -> Any:
        if raw_path not in self._written_paths:
            self._written_paths[raw_path] = self._paths.resolve(self._files.resolve_path(raw_path), write=True)
        path = self._written_paths[raw_path]
        if name == "Path.create_exclusive" or (name == "open" and "x" in args[1]):
            self._files.prepare_read(path)
            if filesystem.path_exists(path):
                raise FileExistsError(f"{self._paths.show(path)} exists already.")
        if name == "Path.create_exclusive":
            return self._files.open_buffer(path, is_binary=False, should_append=False)
        if name == "open":
            self._files.open_buffer(path, is_binary="b" in args[1], should_append="a" in args[1])
            return MontyFileHandle(str(args[0]), args[1])
        data = args[-1]
        is_binary = isinstance(data, bytes)
        if name in ("Path.write_text", "Path.write_bytes"):
            self._files.open_buffer(path, is_binary=is_binary, should_append=False)
        offset = args[1] if name == "Path.write_bytes_at" else None
        self._files.write_buffer(path, data if is_binary else data.encode(), is_binary=is_binary, offset=offset)
        return len(data)

    def _change_entry(self, name: str, raw_path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._files.flush_buffers()
        path = self._paths.resolve(raw_path, write=True, follow_symlinks=False)
        if name == "Path.mkdir":
            if not filesystem.path_exists(path):
                self._files.create_directory(path)
            elif not (kwargs.get("exist_ok") and filesystem.is_directory(path)):
                raise FileExistsError(f"{self._paths.show(path)} exists already.")
            return
        if not filesystem.path_exists(path):  # the tools would read the name as a glob
            self._files.prepare_read(path)
            raise FileNotFoundError(f"{self._paths.show(path)} does not exist.")
        if name == "Path.rename":
            moves = [{"from": path, "to": self._to_raw_path(args[1])}]
            self._caller.call_tool(self._files.get_tool("move_files"), {"moves": moves})
        elif filesystem.is_directory(path) and (name == "Path.unlink" or self._files.list_tree(path, "*")):
            raise ToolError(f"{self._paths.show(path)} is a folder. Use trash_files to remove it with its contents.")
        else:
            self._caller.call_tool(self._files.get_tool("trash_files"), {"paths": [path]})

    def _to_raw_path(self, sandbox_path: PurePosixPath | MontyFileHandle) -> str:
        """Return the path as the script wrote it. Monty prefixes `~` and Windows paths with the working directory."""
        path = sandbox_path.path if isinstance(sandbox_path, MontyFileHandle) else str(sandbox_path)
        path = path.removeprefix(self.working_directory.rstrip("/") + "/")
        return re.sub(r"^/(?=[A-Za-z]:/)", "", path) if os.sep == "\\" else path


def _to_sandbox_path(path: str) -> str:
    """Return the absolute `path` in POSIX form, which on Windows is `/C:/Users`."""
    return "/" + path.replace(os.sep, "/").removeprefix("/")
