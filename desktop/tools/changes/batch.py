"""Executing the steps of one journal action, and tracking which of them were applied."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from itertools import batched

from desktop.agent.tool import ToolError
from desktop.tools.changes import renames
from desktop.tools.changes.journal import Journal
from desktop.tools.changes.overwrites import FSYNC_THREAD_COUNT, MAX_GROUP_SIZE, prepare_overwrites
from desktop.tools.changes.steps import Copy, Move, Put, Step
from desktop.tools.changes.trash import TrashAllocator
from desktop.tools.changes.undo import partition_moves, recover_records
from desktop.tools.disk import filesystem
from desktop.tools.disk.filesystem import State
from desktop.tools.disk.path_cache import CachedPathChecker
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.progress import ProgressReporter

MAX_LISTED_PATHS = 50  # in each of the "Done" and "Not done" lists of an error message


class BatchExecutor:
    """Applies expanded steps. After a failure, `applied_puts` and `applied_moves` contain the completed ones."""

    def __init__(self, journal: Journal, paths: Paths, progress: ProgressReporter, *, stores_backups: bool) -> None:
        self.journal = journal
        self.paths = paths
        self.progress = progress
        self.stores_backups = stores_backups
        self.applied_puts: list[Put] = []
        self.applied_moves: list[Move] = []
        self._format_path = CachedPathChecker(paths).format_path
        self._current_path = ""

    def apply_steps(self, puts: Sequence[Put], moves: Sequence[Move], trash_allocator: TrashAllocator) -> None:
        moves_before, moves_after = partition_moves(puts, moves)
        self._run_moves(moves_before, trash_allocator)
        with ThreadPoolExecutor(FSYNC_THREAD_COUNT) as fsync_pool:
            self._apply_puts(puts, fsync_pool)
        self._run_moves(moves_after, trash_allocator)

    def _apply_puts(self, puts: Sequence[Put], fsync_pool: Executor) -> None:
        step_counts = Counter(put.path for put in puts)
        for group in batched(puts, MAX_GROUP_SIZE, strict=False):
            # A path has one temporary file, so a path with several steps cannot be prepared in advance.
            candidates = [put for put in group if self.stores_backups and step_counts[put.path] == 1]
            with prepare_overwrites(
                candidates, self.paths, self.journal.backup_directory, self.progress, fsync_pool
            ) as prepared_paths:
                for put in group:
                    self.progress.report_progress(1)
                    self._apply_put(put, is_prepared=put.path in prepared_paths)
                    self.applied_puts.append(put)
                    prepared_paths.discard(put.path)

    def _run_moves(self, moves: Sequence[Move], trash_allocator: TrashAllocator) -> None:
        for group in renames.order_moves(moves):
            self.progress.report_progress(len(group))
            self._current_path = group[0].source
            try:
                if trash_allocator.has_source(self._current_path):
                    trash_allocator.prepare_trash_entry(group[0])
                renames.apply_move_group(group)
            except OSError:
                recover_records(group)
                raise
            self.applied_moves += group

    def remove_unused_directories(self, steps: Sequence[Step]) -> None:
        """Remove the implicitly created parent directories that are still empty."""
        requested_paths = {step.path for step in steps if isinstance(step, Put)}
        removed_paths: set[str] = set()
        for put in reversed(self.applied_puts):
            if put.after.kind == "folder" and not put.counterpart_path and put.path not in requested_paths:
                with suppress(OSError):
                    os.rmdir(put.path)
                    removed_paths.add(put.path)
        self.applied_puts = [put for put in self.applied_puts if put.path not in removed_paths]

    def build_partial_failure_error(self, error: OSError | ToolError, steps: Sequence[Step]) -> ToolError:
        """Return an error that reports `error` and lists which of `steps` were and were not applied."""
        changed_paths = {put.path for put in self.applied_puts} | {move.source for move in self.applied_moves}
        step_paths = [_get_reported_path(step) for step in steps]
        applied_paths = [path for path in step_paths if path in changed_paths]
        unapplied_paths = [path for path in step_paths if path not in changed_paths]
        reason = (
            f"{self._format_path(self._current_path)}: {error.strerror}." if isinstance(error, OSError) else str(error)
        )
        lines = [f"{reason} {len(applied_paths):,} of {len(steps):,} changes were made."]
        for label, paths in (("Done", applied_paths), ("Not done", unapplied_paths)):
            if paths and len(steps) > 1:
                suffix = f" and {len(paths) - MAX_LISTED_PATHS:,} more" if len(paths) > MAX_LISTED_PATHS else ""
                lines.append(f"{label}: {', '.join(map(self._format_path, paths[:MAX_LISTED_PATHS]))}{suffix}")
        if not {put.counterpart_path for put in self.applied_puts if put.after.kind != "absent"}.isdisjoint(
            unapplied_paths
        ):
            lines.append("Part of what was not done is at its new place already. The user can undo that too.")
        error_type = type(error) if isinstance(error, ToolError) else ToolError
        return error_type("\n".join(lines))

    def _apply_put(self, put: Put, *, is_prepared: bool) -> None:
        self._current_path = put.path
        on_progress = self.progress.report_progress
        self.paths.check_not_symlinked(os.path.dirname(put.path))
        if put.counterpart_path and put.before.kind == "file":
            filesystem.sync_file(put.counterpart_path)
            if not filesystem.read_state(put.counterpart_path, on_progress).has_same_content(put.before):
                raise ToolError(
                    f"The copy of {self._format_path(put.path)} did not come out right, so the original stays."
                )
        if put.needs_backup and self.stores_backups and not is_prepared:
            with self.paths.open_for_reading(put.path) as old_file:
                current_state = State("file", self.journal.store_backup(old_file, put.before.content, on_progress))
        else:
            current_state = filesystem.read_state(put.path, on_progress)
        if not current_state.has_same_content(put.before):
            raise ToolError(f"{self._format_path(put.path)} is being changed by another program.")
        filesystem.write_state(
            put.path,
            put.before,
            put.after,
            source=put.source,
            attribute_source=put.counterpart_path,
            on_progress=on_progress,
            is_prepared=is_prepared,
        )


def _get_reported_path(step: Step) -> str:
    """Return the path that represents `step` in an error message."""
    if isinstance(step, Put):
        return step.path
    return step.target if isinstance(step, Copy) else step.source
