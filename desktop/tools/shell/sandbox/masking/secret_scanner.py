"""Finds the protected paths and secret files that must be hidden from a sandboxed command.

A private key can have any name and any depth, so every file is inspected once. After that, inotify reports changes, and
the cost no longer depends on the size of the directory.
"""

import json
import os
import re
import stat
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from desktop.agent.approval.policy import is_within_any, is_within_directory
from desktop.agent.tool import Context, ToolCancelledError
from desktop.tools.disk.paths import Paths, contains_private_key, is_secret_name
from desktop.tools.shell.sandbox.masking import mounts
from desktop.tools.shell.sandbox.masking.inotify import InotifyWatcher

_MIN_KEY_BYTES = len("-----BEGIN PRIVATE KEY")
_MAX_CERTIFICATE_BUNDLE_BYTES = 2_000_000
_CERTIFICATE_BUNDLE_PATTERN = re.compile(
    rb"(?:\s|# (?:Issuer|Subject|Label|Serial|\w+ Fingerprint): .*+"
    rb"|-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]++-----END CERTIFICATE-----)++"
)
_EFFECTIVE_USER_ID = os.geteuid()
# Newer files are not cached, because a second write within the timestamp resolution leaves ctime unchanged.
_MIN_CACHE_AGE_NS = 2 * 10**9


class SecretFileScanner:
    """Maintains the set of secret paths below the scanned directories. It is thread-safe."""

    def __init__(self, paths: Paths, cache_path: Path) -> None:
        """`cache_path` stores scan results, so that the next process skips directories whose ctimes are unchanged."""
        self._paths = paths
        self._cache_path = cache_path
        self._lock = threading.Lock()
        self._watcher = InotifyWatcher()
        self._scanned_roots: set[str] = set()  # fully scanned and watched since
        self._secret_paths: set[str] = set()
        # Maps a directory to the hash of its ctimes and the names of its secret files.
        self._scan_cache: dict[str, tuple[int, list[str]]] = {}
        self._is_cache_dirty = False
        self._scanned_file_count = 0  # in the current scan
        with suppress(OSError, ValueError):
            self._scan_cache = json.loads(cache_path.read_bytes())

    def find_secret_paths(self, roots: Sequence[str], context: Context) -> frozenset[str]:
        """Return the paths to hide below `roots`, scanning only what has changed since the last call."""
        while not self._lock.acquire(timeout=0.3):  # a background scan may hold the lock for minutes
            _raise_if_cancelled(context)
            self._report_progress(context)
        try:
            self._apply_watch_events(context)
            for root in sorted(roots):
                was_scanned = is_within_any(root, self._scanned_roots)
                if not (self._watcher.add_watch(root) and was_scanned and mounts.is_local(root)):
                    self._scan_tree(root, context)
                    self._scanned_roots.add(root)
            return frozenset(path for path in self._secret_paths if is_within_any(path, roots))
        except BaseException:
            self._scanned_roots.clear()  # inotify events may have been consumed without being applied
            raise
        finally:
            if self._is_cache_dirty:
                self._save_cache()
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._watcher.close()

    def _apply_watch_events(self, context: Context) -> None:
        changed_paths = self._watcher.read_changes()
        if changed_paths is None:
            self._scanned_roots.clear()
        for path, was_directory in (changed_paths or {}).items():
            self._secret_paths.discard(path)
            with suppress(FileNotFoundError, NotADirectoryError):
                if was_directory:
                    self._secret_paths -= {other for other in self._secret_paths if is_within_directory(other, path)}
                info = os.lstat(path)
                if stat.S_ISDIR(info.st_mode):
                    self._scan_tree(path, context)
                elif self._paths.get_protection_reason(path) or _is_secret(path, info):
                    self._secret_paths.add(path)

    def _scan_tree(self, root: str, context: Context) -> None:
        self._secret_paths -= {path for path in self._secret_paths if is_within_directory(path, root)}
        pending_directories = [(root, True)]
        self._scanned_file_count = 0
        next_report_time = time.monotonic() + 0.3
        while pending_directories:
            _raise_if_cancelled(context)
            if time.monotonic() > next_report_time:
                self._report_progress(context)
                next_report_time = time.monotonic() + 0.3
            directory, may_contain_protected = pending_directories.pop()
            if self._paths.get_protection_reason(directory):
                self._secret_paths.add(directory)
                continue
            try:
                subdirectory_names, files = self._scan_directory(directory, context)
            except FileNotFoundError, NotADirectoryError:
                pass
            except OSError:
                self._secret_paths.add(directory)  # an unreadable directory is hidden
            else:
                self._scanned_file_count += len(files)
                # `contains_protected_path` is slow, and if it is false for a directory it is false for all descendants.
                may_contain_protected = may_contain_protected and self._paths.contains_protected_path(directory)
                if may_contain_protected:
                    self._secret_paths.update(
                        filter(self._paths.get_protection_reason, (os.path.join(directory, name) for name in files))
                    )
                pending_directories += [
                    (os.path.join(directory, name), may_contain_protected) for name in subdirectory_names
                ]

    def _report_progress(self, context: Context) -> None:
        context.progress(
            f"Looking for keys and passwords to hide from the command: {self._scanned_file_count:,} files so far"
        )

    def _scan_directory(self, directory: str, context: Context) -> tuple[list[str], Collection[str]]:
        """Record the secret files in `directory`, and return the names of its subdirectories and of its files."""
        subdirectory_names = []
        files = {}
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            self._watcher.add_watch(directory)  # before listing, so that no change is missed
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        subdirectory_names.append(entry.name)
                    else:
                        try:  # noqa: SIM105  (this runs once for every file)
                            files[entry.name] = entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            pass
            directory_info = os.fstat(descriptor)
            ctimes_ns = [directory_info.st_ctime_ns, *[info.st_ctime_ns for info in files.values()]]
            digest = hash((directory_info.st_ino, *ctimes_ns))
            cached_digest, secret_names = self._scan_cache.get(directory, (None, []))
            if cached_digest != digest:
                is_cacheable = max(ctimes_ns) < time.time_ns() - _MIN_CACHE_AGE_NS
                secret_names = []
                for name, info in files.items():
                    _raise_if_cancelled(context)
                    if _is_secret(name, info, descriptor):
                        secret_names.append(name)
                if is_cacheable and files:
                    self._scan_cache[directory] = (digest, secret_names)
                    self._is_cache_dirty = True
        finally:
            os.close(descriptor)
        self._secret_paths.update([os.path.join(directory, name) for name in secret_names])
        return subdirectory_names, files

    def _save_cache(self) -> None:
        self._is_cache_dirty = False
        with suppress(OSError):  # the cache is only an optimization
            temporary_path = self._cache_path.with_suffix(f".{os.getpid()}")
            temporary_path.write_text(json.dumps(self._scan_cache))
            temporary_path.replace(self._cache_path)


def _raise_if_cancelled(context: Context) -> None:
    if context.stopped.is_set():
        raise ToolCancelledError("Stopped before the command began.")


def _is_secret(path: str, info: os.stat_result, directory_descriptor: int | None = None) -> bool:
    """Return whether `path` must be hidden. With `directory_descriptor`, `path` is a file name, which opens faster."""
    if not stat.S_ISREG(info.st_mode):
        return not stat.S_ISLNK(info.st_mode)  # a socket, FIFO or device could reach the host
    has_secret_name = is_secret_name(path)
    if info.st_size < _MIN_KEY_BYTES or (
        has_secret_name and not (path.endswith(".pem") and info.st_size <= _MAX_CERTIFICATE_BUNDLE_BYTES)
    ):
        return has_secret_name
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    if info.st_uid == _EFFECTIVE_USER_ID:
        flags |= os.O_NOATIME  # avoids an atime write, but is permitted only to the owner
    try:
        descriptor = os.open(path, flags, dir_fd=directory_descriptor)
        try:
            content = os.read(descriptor, info.st_size + 1 if has_secret_name else 4096)
        finally:
            os.close(descriptor)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)  # the command could chmod an unreadable file
    # A pure CA bundle stays visible, because pip, requests and httpx need one.
    if has_secret_name:
        return len(content) != info.st_size or not _CERTIFICATE_BUNDLE_PATTERN.fullmatch(content)
    return contains_private_key(content)
