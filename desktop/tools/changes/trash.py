"""Moving files to the system's trash by renaming them.

The platform APIs choose the name in the trash themselves, and on Windows they may delete permanently instead.
Undo needs that name in the journal before the move, so this module implements each platform's trash layout.
"""

import os
import stat
import struct
import sys
import time
from functools import cache
from urllib.parse import quote
lazy import subprocess

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.tools.changes.renames import find_unused_name, fold_path
from desktop.tools.changes.steps import Move, Trash
from desktop.tools.disk import filesystem
from desktop.tools.disk.paths import is_secret_name

_MAX_NAME_BYTES = 200  # a numeric suffix and ".trashinfo" must still fit in 255 bytes


class TrashAllocator:
    """Allocates unique paths in the trash for the items of one batch."""

    def __init__(self, platform: str = sys.platform) -> None:
        self.platform = platform
        self._trash_directories: dict[str, str] = {}
        self._sources: set[str] = set()
        self._reserved_paths: set[str] = set()
        self._name_use_counts: dict[str, int] = {}

    def get_trash_directory(self, directory: str) -> str:
        """Return the trash directory on the same device as `directory`. It may not exist yet."""
        if directory not in self._trash_directories:
            trash_directory = self._find_trash_directory(directory)
            if is_within_directory(directory, trash_directory):
                raise AccessRefusedError("That is in the trash already, and Sayso deletes nothing for good.")
            if not os.access(filesystem.find_existing_ancestor(trash_directory), os.W_OK):
                raise ToolError(f"The disk that holds {directory} has no trash. Move the files to a folder instead.")
            self._trash_directories[directory] = trash_directory
        return self._trash_directories[directory]

    def has_trash(self, directory: str) -> bool:
        """Whether there is a trash for the entries of `directory`."""
        try:
            self.get_trash_directory(directory)
        except ToolError:
            return False
        return True

    def has_source(self, source: str) -> bool:
        return source in self._sources

    def allocate_move(self, step: Trash) -> Move:
        """Reserve a path in the trash for `step`, and return the move to it."""
        self._sources.add(step.source)
        directory, name = os.path.split(step.source)
        move = self._allocate_target(step, self.get_trash_directory(directory), name)
        if is_secret_name(name) and not is_secret_name(move.target):  # a search would read `.env (2)`
            return self._allocate_target(step, self.get_trash_directory(directory), f"{name}.key")
        return move

    def prepare_trash_entry(self, move: Move) -> None:
        """Create the trash directories, and write the info file with which the file manager can restore the item."""
        for path in filter(None, (move.target, move.trash_info_path)):
            _create_private_directory(os.path.dirname(path))
        if move.trash_info_path:
            with open(move.trash_info_path, "xb") as info_file:
                info_file.write(self._build_trash_info(move))

    def _allocate_target(self, step: Trash, trash_directory: str, name: str) -> Move:
        if self.platform == "win32":
            name = os.urandom(3).hex().upper() + os.path.splitext(name)[1]
            return Move(
                step.source,
                os.path.join(trash_directory, f"$R{name}"),
                step.identity,
                trash_info_path=os.path.join(trash_directory, f"$I{name}"),
            )
        if self.platform != "darwin":
            trash_directory = os.path.join(trash_directory, "files")
        preferred_path = os.path.join(
            trash_directory, os.fsencode(name)[-_MAX_NAME_BYTES:].decode(errors="ignore") or "item"
        )
        self._name_use_counts[preferred_path] = self._name_use_counts.get(preferred_path, 0) + 1
        target = find_unused_name(preferred_path, self._is_in_use, max(2, self._name_use_counts[preferred_path]))
        self._reserved_paths.add(fold_path(target))
        return Move(step.source, target, step.identity, trash_info_path=self._get_trash_info_path(target))

    def _find_trash_directory(self, directory: str) -> str:
        if self.platform == "win32":
            return _find_recycle_bin(directory)
        data_home = os.environ.get("XDG_DATA_HOME", "")
        data_home = data_home if os.path.isabs(data_home) else "~/.local/share"
        home_trash = os.path.realpath(
            os.path.expanduser("~/.Trash" if self.platform == "darwin" else f"{data_home}/Trash")
        )
        if not filesystem.is_cross_device(directory, home_trash):
            return home_trash
        mount_point = directory
        user_id = "0"  # Windows has no user IDs, and gets here only if `platform` names another system
        if sys.platform != "win32":
            user_id = str(os.getuid())
        while (parent := os.path.dirname(mount_point)) != mount_point and not filesystem.is_cross_device(
            mount_point, parent
        ):
            mount_point = parent
        shared_trash = os.path.join(mount_point, ".Trashes" if self.platform == "darwin" else ".Trash")
        is_sticky = os.path.isdir(shared_trash) and os.lstat(shared_trash).st_mode & stat.S_ISVTX
        trash_directory = (
            os.path.join(shared_trash, user_id)
            if is_sticky or self.platform == "darwin"
            else f"{shared_trash}-{user_id}"
        )
        if os.path.realpath(trash_directory) != trash_directory or (
            filesystem.path_exists(trash_directory) and str(os.stat(trash_directory).st_uid) != user_id
        ):
            raise ToolError(
                f"The trash at {trash_directory} is not the user's own. Move the files to a folder instead."
            )
        return trash_directory

    def _get_trash_info_path(self, target: str) -> str:
        files_directory, name = os.path.split(target)
        return (
            ""
            if self.platform == "darwin"
            else os.path.join(os.path.dirname(files_directory), "info", f"{name}.trashinfo")
        )

    def _is_in_use(self, target: str) -> bool:
        return (
            fold_path(target) in self._reserved_paths
            or filesystem.path_exists(target)
            or filesystem.path_exists(self._get_trash_info_path(target))
        )

    def _build_trash_info(self, move: Move) -> bytes:
        if self.platform == "win32":
            path = f"{move.source}\0".encode("utf-16-le", "surrogatepass")
            windows_filetime = time.time_ns() // 100 + 116_444_736_000_000_000
            return struct.pack("<qqqi", 2, max(move.identity[1], 0), windows_filetime, len(path) // 2) + path
        deletion_date = time.strftime("%Y-%m-%dT%H:%M:%S")
        return f"[Trash Info]\nPath={quote(os.fsencode(move.source))}\nDeletionDate={deletion_date}\n".encode()


def is_trash_move(move: Move) -> bool:
    """Whether `TrashAllocator` allocated the target of `move`. Only the macOS trash has no info file."""
    return bool(move.trash_info_path) or "/.Trash/" in move.target or "/.Trashes/" in move.target


def _create_private_directory(directory: str) -> None:
    if not filesystem.path_exists(directory):
        _create_private_directory(os.path.dirname(directory))
        os.mkdir(directory, 0o700)


def _find_recycle_bin(directory: str) -> str:
    trash_directory = os.path.join(os.path.splitdrive(directory)[0] + os.sep, "$Recycle.Bin", _get_windows_user_sid())
    if not os.path.isdir(trash_directory) or filesystem.is_cross_device(directory, trash_directory):
        raise ToolError(f"The drive that holds {directory} has no Recycle Bin. Move the files to a folder instead.")
    return trash_directory


@cache
def _get_windows_user_sid() -> str:
    command = [os.path.join(os.environ["SYSTEMROOT"], "System32", "whoami.exe"), "/user", "/nh"]
    creation_flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    return (
        subprocess.run(command, capture_output=True, check=True, creationflags=creation_flags)
        .stdout.split()[-1]
        .decode()
    )
