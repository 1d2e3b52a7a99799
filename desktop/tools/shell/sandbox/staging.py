"""The temporary directory that stores a sandboxed command's writes until they are approved or denied."""

import fcntl
import os
import shutil
import stat
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from desktop.common.formatting import format_size

_DIRECTORY_PREFIX = "sayso-rehearsal-"
_RESERVED_FREE_BYTES = 100_000_000  # free space that a command must leave on the disk
_MIN_FILE_BYTES = 4096  # minimum size charged per file, so that empty files count against the quota


class StagingDirectory:
    """The upper, work and mask directories of one overlay. They are deleted when this object is collected."""

    def __init__(self, parent: str, max_bytes: int) -> None:
        self.root = tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=parent)
        self.max_bytes = max_bytes
        self.upper_directory = os.path.join(self.root, "upper")
        self.work_directory = os.path.join(self.root, "work")
        self._mask_directory = os.path.join(self.root, "mask")
        lock_descriptor = os.open(self.root, os.O_RDONLY)
        fcntl.flock(lock_descriptor, fcntl.LOCK_EX)  # tells `remove_stale_directories` that it is in use
        # A denied plan is discarded on an arbitrary thread, so cleanup must be automatic and must not block.
        self._finalizer = weakref.finalize(self, _remove_in_background, self.root, lock_descriptor)
        self._finalizer.atexit = False
        for directory in (self.upper_directory, self.work_directory, self._mask_directory):
            os.mkdir(directory)
        self._next_size_check_time = time.monotonic() + 0.1
        self._min_free_bytes = min(_RESERVED_FREE_BYTES, shutil.disk_usage(parent).free // 2)

    def get_mask_path(self, directory: str) -> str:
        """Return the counterpart of `directory` in the mask layer, whose whiteouts hide secret files."""
        return self._mask_directory + directory

    def create_whiteouts(
        self, directories: Iterable[str], hidden_paths: Iterable[str], replacements: Mapping[str, bytes]
    ) -> None:
        """Hide `hidden_paths` from the command, and give each file in `replacements` the mapped contents."""
        created_directories = set(directories)
        for directory in created_directories:
            os.makedirs(self.get_mask_path(directory), exist_ok=True)
        intermediate_directories = []
        for path in (*hidden_paths, *replacements):
            missing_directories = []
            directory = os.path.dirname(path)
            while directory not in created_directories:
                created_directories.add(directory)
                missing_directories.append(directory)
                directory = os.path.dirname(directory)
            intermediate_directories += missing_directories
            if missing_directories:
                os.makedirs(self.get_mask_path(missing_directories[0]), exist_ok=True)
            if path in replacements:
                Path(self.get_mask_path(path)).write_bytes(replacements[path])
                shutil.copystat(path, self.get_mask_path(path))
            else:
                os.mknod(self.get_mask_path(path), stat.S_IFCHR)  # overlayfs treats character device 0 as a whiteout
        for directory in intermediate_directories:  # an overlay shows the mode and dates of its top layer
            with suppress(FileNotFoundError):
                shutil.copystat(directory, self.get_mask_path(directory))

    def get_quota_violation(self, has_exited: bool = False) -> str | None:
        """Return the reason to abort the command, or None. Size checks are throttled to 10% of elapsed time."""
        if shutil.disk_usage(self.root).free < self._min_free_bytes:
            return "was about to fill the disk"
        if has_exited or time.monotonic() > self._next_size_check_time:
            start_time = time.monotonic()
            if self._measure_size(has_exited) > self.max_bytes:
                return (
                    f"wrote more than {format_size(self.max_bytes)}. The user can allow more in Settings, under Shell"
                )
            self._next_size_check_time = time.monotonic() + 9 * (time.monotonic() - start_time)
        return None

    def schedule_removal(self) -> None:
        self._finalizer()

    def _measure_size(self, has_exited: bool) -> int:
        total_bytes = 0
        pending_directories = [self.upper_directory]
        while pending_directories and total_bytes <= self.max_bytes:
            directory = pending_directories.pop()
            if has_exited:  # a running command could replace the directory with a symlink
                _add_permissions(directory, stat.S_IRUSR | stat.S_IXUSR)
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        info = entry.stat(follow_symlinks=False)
                        total_bytes += 0 if stat.S_ISCHR(info.st_mode) else max(info.st_size, _MIN_FILE_BYTES)
                        if stat.S_ISDIR(info.st_mode):
                            pending_directories.append(entry.path)
        return total_bytes


def remove_stale_directories(parent: str) -> None:
    """Delete the unlocked staging directories in `parent`, which a crashed process left behind."""
    for root in Path(parent).glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            if root.lstat().st_uid == os.getuid() and (root / "upper").exists():
                lock_descriptor = os.open(root, os.O_RDONLY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.close(lock_descriptor)
                else:
                    _remove_in_background(str(root), lock_descriptor)


def _add_permissions(directory: str, permissions: int) -> None:
    """Add the `permissions` bits to `directory`, because a command can remove the owner's access."""
    if stat.S_ISDIR(mode := os.lstat(directory).st_mode) and mode & permissions != permissions:
        os.chmod(directory, mode | permissions)


def _remove_in_background(root: str, lock_descriptor: int) -> None:
    def remove_tree() -> None:
        with suppress(OSError, RecursionError):
            for directory, subdirectory_names, _ in os.walk(root):
                for name in subdirectory_names:
                    _add_permissions(os.path.join(directory, name), stat.S_IRWXU)
            shutil.rmtree(root)
        os.close(lock_descriptor)

    threading.Thread(target=remove_tree).start()
