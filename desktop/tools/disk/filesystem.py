"""Reading the state of a file system entry, and replacing an entry atomically."""

import errno
import hashlib
import os
import stat
import sys
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import BinaryIO, Literal, NamedTuple

from desktop.tools.disk.metadata import copy_metadata, replace_file
from desktop.tools.disk.overlay import get_backing_path, use_overlay
from desktop.tools.disk.similar_names import find_lookalike_name

DIRECTORY_SIZE_SENTINEL = -1  # the size field of a directory's `FileIdentity`

_MACOS_DATALESS_FLAG = 0x40000000  # macOS: SF_DATALESS
_WINDOWS_OFFLINE_ATTRIBUTES = 0x1000 | 0x40000 | 0x400000  # Windows: OFFLINE, RECALL_ON_OPEN, RECALL_ON_DATA_ACCESS

FileIdentity = tuple[int, int, int]  # inode, size and mtime_ns, which identify a file without reading it
ProgressCallback = Callable[[], None]  # called periodically during a long operation; it raises to cancel the operation


class State(NamedTuple):
    """The type, content and attributes of the entry at a path."""

    kind: Literal["absent", "file", "link", "folder", "other"] = "absent"
    content: str = ""  # a file's SHA-256, or a link's target
    mode: int | None = None  # None means the default mode of a new file
    mtime_ns: int | None = None  # None means the time of writing

    def has_same_content(self, other: State) -> bool:
        return self[:2] == other[:2]


def read_state(path: str, on_progress: ProgressCallback | None = None) -> State:
    """Return the state of `path` without following a symlink. A regular file is read in full to compute its digest."""
    path = get_backing_path(path, follow_symlinks=False)
    try:
        stat_result = os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return State()
    if stat.S_ISLNK(stat_result.st_mode):
        return State("link", os.readlink(path))
    if not stat.S_ISREG(stat_result.st_mode):
        return State("folder" if stat.S_ISDIR(stat_result.st_mode) else "other", "", stat.S_IMODE(stat_result.st_mode))
    with open(path, "rb", buffering=0) as file:
        return State(
            "file",
            compute_digest(file, on_progress=on_progress),
            stat.S_IMODE(stat_result.st_mode),
            stat_result.st_mtime_ns,
        )


def compute_digest(
    source: BinaryIO, copy_to: BinaryIO | None = None, on_progress: ProgressCallback | None = None
) -> str:
    """Return the SHA-256 of `source` in hexadecimal. The bytes are also written to `copy_to`, if it is given."""
    hasher = hashlib.sha256()
    while chunk := source.read(1 << 18):
        hasher.update(chunk)
        if copy_to:
            copy_to.write(chunk)
        if on_progress:
            on_progress()
    return hasher.hexdigest()


def get_identity_from_stat(stat_result: os.stat_result) -> FileIdentity:
    if stat.S_ISREG(stat_result.st_mode):
        return stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns
    return stat_result.st_ino, DIRECTORY_SIZE_SENTINEL if stat.S_ISDIR(stat_result.st_mode) else stat_result.st_size, 0


def read_identity(path: str) -> FileIdentity | None:
    """Return the identity of `path` without following a symlink, or None if it does not exist."""
    try:
        return get_identity_from_stat(read_stat(path))
    except FileNotFoundError, NotADirectoryError:
        return None


def has_hard_links(path: str) -> bool:
    """Return whether `path` has other hard links, which keep the old contents when `write_state` replaces it."""
    return path_exists(path) and read_stat(path).st_nlink > 1


def path_exists(path: str) -> bool:
    """Return the same as `os.path.lexists`, in a third of the time when `path` does not exist."""
    path = get_backing_path(path, follow_symlinks=False)
    return os.path.lexists(path) if sys.platform == "win32" else os.access(path, os.F_OK, follow_symlinks=False)


def read_stat(path: str) -> os.stat_result:
    """Return the same as `os.lstat`, including staged changes."""
    return os.lstat(get_backing_path(path, follow_symlinks=False))


def is_file(path: str) -> bool:
    """Return the same as `os.path.isfile`, including staged changes."""
    return os.path.isfile(get_backing_path(path))


def is_directory(path: str) -> bool:
    """Return the same as `os.path.isdir`, including staged changes."""
    return os.path.isdir(get_backing_path(path))


def resolve_unicode_form(path: str) -> str:
    """Return `path` with each component in the Unicode normalization form that exists on disk.

    NFC and NFD names look identical, and names created on macOS are often NFD. A component that exists in neither form
    resolves to a unique look-alike, such as a name with a no-break space in place of a plain one.
    """
    if (path.isascii() and not any(character in path for character in " '\"-")) or os.path.lexists(path):
        return path
    resolved_path, *names = PurePath(path).parts
    for name in names:
        forms = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
        candidate_paths = [os.path.join(resolved_path, form) for form in forms]
        resolved_path = next(filter(os.path.lexists, candidate_paths), None) or os.path.join(
            resolved_path, find_lookalike_name(resolved_path, name) or name
        )
    return resolved_path


def is_cloud_placeholder(path: str, stat_result: os.stat_result | None = None) -> bool:
    """Return whether `path` is a stub for a file stored in the cloud. Pass `stat_result` to save an lstat call."""
    if path.endswith(".icloud") and os.path.basename(path).startswith("."):
        return True
    if stat_result is None and sys.platform in ("darwin", "win32"):  # only these platforms have placeholder flags
        with suppress(OSError):
            stat_result = os.lstat(path)
    return bool(
        getattr(stat_result, "st_flags", 0) & _MACOS_DATALESS_FLAG
        or getattr(stat_result, "st_file_attributes", 0) & _WINDOWS_OFFLINE_ATTRIBUTES
    )


def find_existing_ancestor(path: str) -> str:
    """Return `path` if it exists, and otherwise its nearest existing ancestor."""
    while not path_exists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return path


def is_cross_device(directory: str, other_directory: str) -> bool:
    """Return whether a rename from `directory` to `other_directory` would fail with EXDEV. Neither needs to exist."""
    with use_overlay(None):
        directory, other_directory = find_existing_ancestor(directory), find_existing_ancestor(other_directory)
    # Two mounts of one device share st_dev. Renaming a nonexistent file between them still reports EXDEV.
    probe_name = f".sayso-{os.urandom(8).hex()}"
    try:
        os.rename(os.path.join(directory, probe_name), os.path.join(other_directory, probe_name))
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.stat(directory).st_dev != os.stat(other_directory).st_dev


def get_temporary_path(path: str, purpose: str = "") -> str:
    """Return a temporary path beside `path`. It is deterministic, so that crash recovery can find the file."""
    directory, name = os.path.split(path)
    return os.path.join(directory, f".sayso-{hashlib.sha256(os.fsencode(name + purpose)).hexdigest()[:16]}.tmp")


def rename_without_overwrite(source: str, target: str) -> None:
    """Rename `source` to `target`, and raise FileExistsError if `target` exists."""
    if path_exists(target):
        raise FileExistsError(errno.EEXIST, "Something else has that name now", target)
    os.rename(source, target)


def write_state(
    path: str,
    current_state: State,
    target_state: State,
    source: bytes | str = b"",
    attribute_source: str = "",
    on_progress: ProgressCallback | None = None,
    *,
    is_prepared: bool = False,
) -> None:
    """Change the entry at `path` from `current_state` to `target_state`.

    `source` is the new file's bytes, or the path of a file that contains them. The new entry gets the metadata of
    `attribute_source` or, by default, of the file that it replaces. If `is_prepared` is true, the caller has written
    the new file with `prepare_temporary_file`.
    """
    if current_state.has_same_content(target_state):
        _set_mode_and_time(path, target_state)
    elif target_state.kind in ("file", "link"):
        if not attribute_source and current_state.kind == "file":
            attribute_source = path
        _replace_atomically(
            path,
            current_state,
            target_state,
            source=source,
            attribute_source=attribute_source,
            on_progress=on_progress,
            is_prepared=is_prepared,
        )
    else:
        _remove_entry(path, current_state)
        if target_state.kind == "folder":
            os.mkdir(path, 0o777 if target_state.mode is None else target_state.mode)
            if attribute_source and path_exists(attribute_source):
                copy_metadata(attribute_source, path)
            _try_set_mode_and_time(path, target_state)


def prepare_temporary_file(path: str, target_state: State, source: bytes | str) -> None:
    """Write and flush the temporary file that `write_state` will rename to `path`."""
    temporary_path = get_temporary_path(path)
    remove_if_exists(temporary_path)
    try:
        _write_temporary_file(temporary_path, target_state, source, on_progress=None, should_fsync=True)
    except BaseException:
        remove_if_exists(temporary_path)
        raise


def sync_file(path: str) -> None:
    """Flush the file at `path` to its storage device with fsync."""
    mode = "r+b" if sys.platform == "win32" else "rb"  # Windows flushes only what is open for writing
    with suppress(PermissionError), open(path, mode) as file:
        os.fsync(file.fileno())


def remove_if_exists(path: str) -> None:
    if path_exists(path):
        if sys.platform == "win32" and not os.path.islink(path):
            os.chmod(path, stat.S_IWRITE)
        os.unlink(path)


def _remove_entry(path: str, current_state: State) -> None:
    if current_state.kind == "folder":
        os.rmdir(path)
    elif current_state.kind != "absent":
        remove_if_exists(path)


def _replace_atomically(
    path: str,
    current_state: State,
    target_state: State,
    *,
    source: bytes | str,
    attribute_source: str,
    on_progress: ProgressCallback | None,
    is_prepared: bool,
) -> None:
    temporary_path = get_temporary_path(path)
    if not is_prepared:
        remove_if_exists(temporary_path)
    try:
        if target_state.kind == "link":
            os.symlink(target_state.content, temporary_path)
        elif not is_prepared:
            _write_temporary_file(
                temporary_path,
                target_state,
                source,
                on_progress=on_progress,
                should_fsync=current_state.kind != "absent",
            )
        if attribute_source and path_exists(attribute_source):
            copy_metadata(attribute_source, temporary_path)
        if target_state.kind == "file":
            _try_set_mode_and_time(temporary_path, target_state)
        if current_state.kind == "folder":
            os.rmdir(path)
        if current_state.kind == target_state.kind == "file":
            replace_file(temporary_path, path)
        elif current_state.kind in ("file", "link"):
            os.replace(temporary_path, path)
        else:
            rename_without_overwrite(temporary_path, path)
    except BaseException:
        remove_if_exists(temporary_path)
        raise


def _write_temporary_file(
    temporary_path: str,
    target_state: State,
    source: bytes | str,
    *,
    on_progress: ProgressCallback | None,
    should_fsync: bool,
) -> None:
    mode = 0o666 if target_state.mode is None else 0o600  # a private file must never be readable, even for a moment
    with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if isinstance(source, bytes):
            file.write(source)
        else:
            with open(source, "rb", buffering=0) as source_file:
                if compute_digest(source_file, file, on_progress) != target_state.content:
                    raise OSError(errno.EIO, "What was to be copied has changed", source)
        if should_fsync:
            file.flush()
            os.fsync(file.fileno())


def _try_set_mode_and_time(path: str, target_state: State) -> None:
    """Apply the mode and mtime of `target_state` to a newly created entry, if its file system permits that."""
    with suppress(PermissionError):  # FAT and exFAT have no permission bits
        _set_mode_and_time(path, target_state)


def _set_mode_and_time(path: str, target_state: State) -> None:
    if target_state.mtime_ns is not None:
        os.utime(path, ns=(target_state.mtime_ns, target_state.mtime_ns))
    if target_state.mode is not None:
        os.chmod(path, target_state.mode)
