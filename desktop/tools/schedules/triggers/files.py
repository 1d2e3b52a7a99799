"""The `on_file` trigger: finds the completely written files that have appeared since the previous check."""

import os
import sys
import time
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

lazy import psutil

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.tool import Context, ToolError
from desktop.tools.changes.steps import deserialize_steps
from desktop.tools.disk.filesystem import get_identity_from_stat
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import DirectoryWalker
from desktop.tools.schedules.store import ScheduleDefinition
from desktop.tools.schedules.triggers.state import MAX_ITEMS_PER_RUN, TriggerCheck, TriggerState

SETTLE_SECONDS = 2.0  # a file must be unchanged for this long
MAX_BURST_SECONDS = 10.0  # a settled file waits this long for the unsettled files of its burst
_PARTIAL_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".opdownload", ".aria2", ".tmp")
_PATH_KEY_PREFIX = "path "


def list_recent_files(paths: Paths, definition: ScheduleDefinition, count: int) -> list[str]:
    stats = _scan_files(paths, definition)
    return [paths.show(path) for path in sorted(stats, key=lambda path: -stats[path].st_mtime)[:count]]


def check_files(
    paths: Paths,
    definition: ScheduleDefinition,
    state: TriggerState,
    seen_keys: Set[str],
    own_steps: Sequence[Sequence[Any]],
) -> TriggerCheck:
    """Return the new files. `own_steps` has the journal records of each unrecorded action of the automation.

    A file is seen by its path, so that an edit does not fire, and by its identity, so that a rename or an undo does
    not. A path key is removed once the path is vacant, so that a new file can reuse the name.
    """
    stats = _scan_files(paths, definition)
    keys = set(seen_keys)
    for records in own_steps:
        _record_own_changes(keys, records, list(stats))
    present_keys = set(map(_get_path_key, stats))
    keys -= {key for key in keys if key.startswith(_PATH_KEY_PREFIX) and key not in present_keys}
    current_time = time.time()
    new_ages: dict[str, float] = {}
    for path, stat in stats.items():
        file_keys = _get_keys(path, stat)
        changed_at = max(stat.st_mtime, stat.st_ctime)
        if not keys.isdisjoint(file_keys) or (not state.has_baseline and stat.st_ctime <= state.started_at):
            keys |= file_keys
        elif not any(os.path.lexists(path + suffix) for suffix in _PARTIAL_SUFFIXES):
            new_ages[path] = abs(current_time - (changed_at if stat.st_mtime <= current_time else stat.st_ctime))
    settled_paths = [path for path, age_seconds in new_ages.items() if age_seconds >= SETTLE_SECONDS]
    has_unsettled_files = len(settled_paths) < len(new_ages)
    if has_unsettled_files and max(new_ages.values()) < MAX_BURST_SECONDS:
        settled_paths = []
    open_paths = _list_paths_open_for_writing() if settled_paths else set()
    item_paths = [path for path in settled_paths if path not in open_paths][:MAX_ITEMS_PER_RUN]
    keys.update(key for path in item_paths for key in _get_keys(path, stats[path]))
    return TriggerCheck(
        state,
        replace(state, has_baseline=True),
        items=tuple(map(paths.show, item_paths)),
        added_keys=keys - seen_keys,
        removed_keys=seen_keys - keys,
        has_unsettled_files=has_unsettled_files,
    )


def _scan_files(paths: Paths, definition: ScheduleDefinition) -> dict[str, os.stat_result]:
    """Return the matching files, without partial downloads and Office lock files."""
    paths.check_not_symlinked(definition.watched_directory)
    paths.check_not_protected(definition.watched_directory)
    if not os.path.isdir(definition.watched_directory):
        display_path = paths.show(definition.watched_directory)
        raise ToolError(f"The folder {display_path} is missing. Restore it, or edit the file pattern.")
    walker = DirectoryWalker(paths, ProgressReporter(Context(), "Files"))
    glob = Glob.from_pattern(definition.file_pattern, include_hidden=False)
    stats = {}
    for entry in walker.walk_files(definition.watched_directory, glob):
        # Safari keeps a partial file in a directory named `*.download`.
        is_partial = entry.name.lower().endswith(_PARTIAL_SUFFIXES) or f".download{os.sep}" in entry.path
        if not is_partial and not entry.name.startswith("~$"):
            with suppress(FileNotFoundError):
                stats[entry.path] = os.lstat(entry.path)  # `entry.stat` has no inode on Windows
    return stats


def _record_own_changes(keys: set[str], records: Sequence[Any], present_paths: Sequence[str]) -> None:
    """Update `keys` for one journal action: remove the paths that it vacated and add those that it wrote."""
    puts, moves = deserialize_steps(records)
    keys -= {_get_path_key(move.source) for move in moves}
    keys -= {_get_path_key(put.path) for put in puts if put.after.kind != "file"}
    keys |= {_get_path_key(put.path) for put in puts if put.after.kind == "file"}
    for move in moves:
        keys.add(_get_path_key(move.target))
        if os.path.isdir(move.target):
            keys.update(_get_path_key(path) for path in present_paths if is_within_directory(path, move.target))


def _get_path_key(path: str) -> str:
    return f"{_PATH_KEY_PREFIX}{path!a}"


def _get_keys(path: str, stat: os.stat_result) -> set[str]:
    """The version key survives a move to another volume and back, which changes the inode."""
    version_key = f"version {stat.st_size} {stat.st_mtime_ns} {path!a}"
    return {_get_path_key(path), version_key, f"identity {get_identity_from_stat(stat)}"}


def _list_paths_open_for_writing() -> set[str]:
    """Detect a stalled download that has no partial suffix. Only Linux reports the mode of an open file."""
    if sys.platform != "linux":
        return set()
    return {
        open_file.path
        for process in psutil.process_iter(["open_files"])
        for open_file in process.info["open_files"] or ()
        if open_file.mode != "r"
    }
