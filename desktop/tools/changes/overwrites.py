"""Writing the backups and temporary files of many overwrites in advance, so that their fsync calls run concurrently.

The file system combines concurrent calls into one journal commit. As for a single overwrite, a file is replaced only
after both its backup and its new contents are on disk, and crash recovery removes the temporary files.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path

from desktop.agent.tool import ToolError
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.progress import ProgressReporter

MAX_GROUP_SIZE = 256  # files; with MAX_FILE_BYTES, this limits the disk space of the temporary files
MAX_FILE_BYTES = 1 << 20  # the transfer time of a larger file outweighs the latency of its fsync
FSYNC_THREAD_COUNT = 32


@contextmanager
def prepare_overwrites(
    puts: Sequence[Put], paths: Paths, backup_directory: Path, progress: ProgressReporter, fsync_pool: Executor
) -> Iterator[set[str]]:
    """Yield the paths of `puts` whose backup and temporary file are on disk. The caller must hold the journal's lock.

    Each `Put.path` must be unique. The caller removes each path that it replaces from the set; the temporary files
    of the others are deleted on exit. A Put that fails here is omitted, so that applying it reports the error in order.
    """
    candidates = [put for put in puts if _is_small_overwrite(put)]
    if len(candidates) < 2:
        yield set()
        return
    futures = {put.path: fsync_pool.submit(_try_prepare_overwrite, put, paths, backup_directory) for put in candidates}
    prepared_paths = set(futures)
    try:
        for path, future in futures.items():
            progress.report_progress()
            if not future.result():
                prepared_paths.remove(path)
        yield prepared_paths
    finally:
        for path in prepared_paths:
            if not futures[path].cancel() and futures[path].result():
                with suppress(OSError):
                    filesystem.remove_if_exists(filesystem.get_temporary_path(path))


def _try_prepare_overwrite(put: Put, paths: Paths, backup_directory: Path) -> bool:
    """Write and flush the backup and the temporary file of `put`, and return whether that succeeded."""
    with suppress(OSError, ToolError):
        if backup_path := _write_backup(put, paths, backup_directory):
            with open(backup_path, "r+b", buffering=0) as backup_file:
                os.fsync(backup_file.fileno())
            filesystem.prepare_temporary_file(put.path, put.after, put.source)
            return True
    return False


def _is_small_overwrite(put: Put) -> bool:
    is_small = isinstance(put.source, bytes) and len(put.source) <= MAX_FILE_BYTES
    return is_small and put.needs_backup and put.after.kind == "file"


def _write_backup(put: Put, paths: Paths, backup_directory: Path) -> str | None:
    """Write the backup of `put.path` without fsync. Return its path, or None if it would not match `put.before`."""
    with paths.open_for_reading(put.path) as old_file:
        content = old_file.read(MAX_FILE_BYTES)
    if hashlib.sha256(content).hexdigest() != put.before.content:
        return None
    backup_directory.mkdir(exist_ok=True, mode=0o700)
    backup_path = os.path.join(backup_directory, put.before.content)
    try:
        with open(backup_path, "xb") as backup_file:
            backup_file.write(content)
    except FileExistsError:  # another action may need it, so it is never truncated; a crash may have left it partial
        return backup_path if filesystem.read_state(backup_path).has_same_content(put.before) else None
    return backup_path
