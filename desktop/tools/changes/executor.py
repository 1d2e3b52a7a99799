"""Checking and applying journaled changes to the user's files. `undo.py` reverts them."""

import ntpath
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath

from desktop.agent.approval.policy import WRITE, Effect
from desktop.agent.tool import AccessRefusedError, Context, Plan, ToolError
from desktop.common.formatting import format_size
from desktop.tools.changes import renames
from desktop.tools.changes.batch import BatchExecutor
from desktop.tools.changes.journal import Journal
from desktop.tools.changes.office_locks import LockFileScanner
from desktop.tools.changes.staging import get_active_staging_area
from desktop.tools.changes.steps import Copy, Move, Put, Step, Trash, serialize_steps
from desktop.tools.changes.trash import TrashAllocator
from desktop.tools.changes.undo import FileUndoer, recover_records
from desktop.tools.disk import filesystem
from desktop.tools.disk.filesystem import State
from desktop.tools.disk.metadata import list_metadata_losses
from desktop.tools.disk.path_cache import CachedPathChecker, escape_unprintable
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.progress import ProgressReporter

__all__ = ["Copy", "FileChanges", "Move", "Put", "Step", "Trash"]

_MAX_WARNINGS_SHOWN = 5


class FileChanges:
    """The entry point for changing files. It also registers the journal's undo and recovery handlers for files."""

    def __init__(self, journal: Journal, paths: Paths) -> None:
        self.journal = journal
        self.paths = paths
        self._format_path = CachedPathChecker(paths).format_path
        journal.undo_handlers["files"] = lambda records: FileUndoer(journal, paths).undo_records(records)
        journal.recovery_handlers["files"] = recover_records
        journal.recover_interrupted_actions()

    def add_warnings[P: Plan](self, plan: P, steps: Sequence[Step]) -> P:
        """Return `plan` with the warnings for `steps`. No grant covers a warning, and a new one fails the check.

        Raise ToolError if `steps` would create a name that the platform forbids.
        """
        if sys.platform == "win32":
            self._check_windows_names(steps)
        if get_active_staging_area():  # the script's card has the warnings for all of its steps
            return plan
        shown_warnings = self._find_warnings(steps)
        check_plan = plan.check

        def check() -> None:
            if check_plan:
                check_plan()
            new_warnings = {
                text: path for text, path in self._find_warnings(steps).items() if text not in shown_warnings
            }
            if new_warnings:
                raise ToolError(f"This changed after it was shown: {_join_warnings(new_warnings)}")

        approval_effects = (Effect(WRITE, path, always_ask=True) for path in shown_warnings.values())
        return replace(
            plan, warning=_join_warnings(shown_warnings), effects=(*plan.effects, *approval_effects), check=check
        )

    def check(self, steps: Sequence[Step]) -> None:
        """Raise ToolError if a path in `steps` is protected or has changed since the steps were planned."""
        path_checker = CachedPathChecker(self.paths)
        moves = [step for step in steps if isinstance(step, Move)]
        occupied_targets = renames.find_occupied_targets(moves)
        planned_states = {step.source: State() for step in steps if isinstance(step, Trash)}
        planned_directories: set[str] = set()
        for step in steps:
            if isinstance(step, Put):
                self._check_put(
                    path_checker, step, planned_states=planned_states, planned_directories=planned_directories
                )
                continue
            path_checker.check_path(step.source, write=not isinstance(step, Copy))
            if filesystem.read_identity(step.source) != step.identity:
                raise self._build_changed_error(step.source)
            if not isinstance(step, Trash):
                path_checker.check_path(step.target)
                if step.target not in occupied_targets and filesystem.path_exists(step.target):
                    raise self._build_changed_error(step.target)
        occupant_paths = {occupant.source for occupant in occupied_targets.values()}
        for move in _get_cross_device_moves(moves):
            if move.target in occupied_targets or move.source in occupant_paths:
                raise ToolError("A name cannot be given up and taken at once between two disks. Use two calls.")
            self._check_cross_device_move(move)

    def apply(self, context: Context, title: str, steps: Sequence[Step]) -> None:
        """Apply `steps`, creating parent directories as needed. A ToolError reports which steps were applied.

        Puts run in order, followed by moves. A Trash step whose source is also the path of a Put runs first.
        Inside a script, the steps are only staged.
        """
        if staging_area := get_active_staging_area():
            self.check(steps)
            staging_area.collect_steps(steps)
            return
        with self.journal.acquire_lock():
            self.check(steps)
            trash_allocator = TrashAllocator()
            puts, moves = _expand_steps(steps, trash_allocator, ProgressReporter(context, "Reading"))
            backup_sizes = _get_backup_sizes(puts)
            stores_backups = sum(backup_sizes.values()) <= self.journal.max_backup_bytes
            records = serialize_steps(puts, moves)
            action_id = self.journal.begin_action(
                context,
                "files",
                escape_unprintable(title),
                steps=records,
                backup_sizes=backup_sizes if stores_backups else {},
            )
            batch = BatchExecutor(
                self.journal,
                self.paths,
                ProgressReporter(context, "Changes made", len(puts) + len(moves)),
                stores_backups=stores_backups,
            )
            try:
                batch.apply_steps(puts, moves, trash_allocator)
            except (ToolError, OSError) as error:
                batch.remove_unused_directories(steps)
                self.journal.finish_action(
                    action_id, serialize_steps(batch.applied_puts, batch.applied_moves), is_partial=True
                )
                raise batch.build_partial_failure_error(error, steps) from None
            else:
                self.journal.finish_action(action_id)
            finally:
                if not stores_backups:
                    self.journal.expire_action(action_id)

    def _check_windows_names(self, steps: Sequence[Step]) -> None:
        """Reject wildcards in new paths. `Paths.resolve` accepts them, because its argument may be a glob."""
        new_paths = (
            step.path if isinstance(step, Put) else step.target for step in steps if not isinstance(step, Trash)
        )
        if path := next(filter(ntpath.isreserved, new_paths), None):
            rule = 'A name cannot contain any of <>:"|?*'
            raise ToolError(f"{self._format_path(path)} is not a valid path on Windows. {rule}. Use another name.")

    def _find_warnings(self, steps: Sequence[Step]) -> dict[str, str]:
        """Map the text of each warning to the path that it concerns."""
        warnings = {}
        if sum(_get_backup_sizes(steps).values()) > self.journal.max_backup_bytes:
            text = (
                f"This cannot be undone: it replaces more than the {format_size(self.journal.max_backup_bytes)} that "
                f"Sayso keeps."
            )
            warnings[text] = next(step.path for step in steps if isinstance(step, Put))
        scanner = LockFileScanner()
        for path in _get_vacated_paths(steps):
            for document in scanner.find_open_documents(path):
                text = f"{self._format_path(document.path)} is open in {document.application}"
                warnings[f"{text}. Close it first, or saving it there may overwrite this change."] = path
        for source, target in _get_rewritten_paths(steps):
            if not filesystem.path_exists(source):
                continue
            losses = list_metadata_losses(source, filesystem.find_existing_ancestor(os.path.dirname(target)))
            if losses:
                text = f"{self._format_path(source)} will not keep its {' and '.join(losses)}, even after Undo"
                warnings[f"{text}: it gets those of a file that you create."] = source
        return warnings

    def _check_put(
        self,
        path_checker: CachedPathChecker,
        put: Put,
        *,
        planned_states: dict[str, State],
        planned_directories: set[str],
    ) -> None:
        """Check `put`. `planned_states` and `planned_directories` hold the results of earlier steps and are updated."""
        self.paths.check_not_protected(put.path, write=True)
        if put.after.kind == "link" and self.paths.contains_protected_path(put.path):
            raise AccessRefusedError(
                f"{self._format_path(put.path)} cannot become a link: a protected place lies below it."
            )
        if "other" in (put.before.kind, put.after.kind):
            raise ToolError(f"{self._format_path(put.path)} is not an ordinary file, link or folder.")
        if put.path in planned_states:
            current_state = planned_states[put.path]._replace(mode=put.before.mode)
        elif planned_directories and not planned_directories.isdisjoint(map(str, PurePath(put.path).parents)):
            current_state = State()
        else:
            path_checker.check_path(put.path)
            current_state = filesystem.read_state(put.path)
        if not current_state.has_same_content(put.before) or current_state.mode != put.before.mode:
            raise self._build_changed_error(put.path)
        planned_states[put.path] = put.after
        if put.after.kind == "folder" and put.before.kind != "folder":
            planned_directories.add(put.path)

    def _check_cross_device_move(self, move: Move) -> None:
        if get_active_staging_area():  # `move.source` may not be on disk yet; it is checked when the move is applied
            return
        for path in _walk_tree(move.source):
            for checked_path in (path, move.target + path[len(move.source) :]):
                self.paths.check_not_protected(checked_path, write=True)
            if filesystem.is_cloud_placeholder(path):
                raise ToolError(f"{self._format_path(path)} is only in the cloud. The user must download it first.")
            if not (os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path)):
                raise ToolError(f"{self._format_path(path)} is not an ordinary file, so it cannot go to another disk.")

    def _build_changed_error(self, path: str) -> ToolError:
        return ToolError(f"{self._format_path(path)} changed after it was shown. Read it again first.")


def _join_warnings(warnings: Collection[str]) -> str:
    texts = list(warnings)[:_MAX_WARNINGS_SHOWN]
    if omitted_count := len(warnings) - len(texts):
        texts.append(f"{omitted_count:,} more like these are not shown.")
    return " ".join(texts)


def _get_vacated_paths(steps: Sequence[Step]) -> Iterator[str]:
    """Yield each existing path that `steps` replace, move or trash."""
    for step in steps:
        if isinstance(step, Move | Trash):
            yield step.source
        elif isinstance(step, Put) and step.before.kind == "file" and not step.before.has_same_content(step.after):
            yield step.path


def _get_rewritten_paths(steps: Sequence[Step]) -> Iterator[tuple[str, str]]:
    """Yield the old and new path of each file that continues as a new inode."""
    for step in steps:
        if isinstance(step, Put) and step.before.kind == "file" and not step.before.has_same_content(step.after):
            yield step.path, step.counterpart_path or step.path
    for move in _get_cross_device_moves([step for step in steps if isinstance(step, Move)]):
        yield from ((path, move.target) for path in _walk_tree(move.source))


def _get_backup_sizes(steps: Sequence[Step]) -> dict[str, int]:
    """Return the size in bytes of each backup that `steps` need, keyed by content digest."""
    overwriting_puts = (step for step in steps if isinstance(step, Put) and step.needs_backup)
    return {put.before.content: (filesystem.read_identity(put.path) or (0, 0))[1] for put in overwriting_puts}


def _get_cross_device_moves(moves: Sequence[Move]) -> list[Move]:
    is_cross_device = cache(filesystem.is_cross_device)
    return [move for move in moves if is_cross_device(_get_parent_prefix(move.source), _get_parent_prefix(move.target))]


def _get_parent_prefix(path: str) -> str:
    """Return `path` up to and including its last separator. This is faster than `os.path.dirname`."""
    return path[: path.rfind(os.sep) + 1]


def _walk_tree(root: str) -> Iterator[str]:
    """Yield `root` and all its descendants in pre-order, without following symlinks."""
    pending_paths = [root]
    while pending_paths:
        path = pending_paths.pop()
        yield path
        if os.path.isdir(path) and not os.path.islink(path):
            pending_paths += [os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True)]


def _expand_steps(
    steps: Sequence[Step], trash_allocator: TrashAllocator, progress: ProgressReporter
) -> tuple[list[Put], list[Move]]:
    """Convert `steps` to atomic operations: Puts and same-device renames."""
    moves = [step for step in steps if isinstance(step, Move)]
    cross_device_moves = set(_get_cross_device_moves(moves))
    puts: list[Put] = []
    for step in steps:
        if isinstance(step, Put):
            puts.append(step)
        elif isinstance(step, Copy):
            puts.append(_create_copy_step(step.source, step.target, progress))
        elif cross_device_moves and isinstance(step, Move) and step in cross_device_moves:
            copies = [
                _create_copy_step(path, step.target + path[len(step.source) :], progress)
                for path in _walk_tree(step.source)
            ]
            puts += copies
            puts += [
                Put(copy.counterpart_path, copy.after, State(), counterpart_path=copy.path) for copy in reversed(copies)
            ]
    same_device_moves = [move for move in moves if move not in cross_device_moves] if cross_device_moves else moves
    puts = _add_parent_directories(puts, same_device_moves)
    trash_moves = [trash_allocator.allocate_move(step) for step in steps if isinstance(step, Trash)]
    return puts, same_device_moves + trash_moves


def _create_copy_step(source: str, target: str, progress: ProgressReporter) -> Put:
    progress.report_progress(1)
    return Put(
        target, State(), filesystem.read_state(source, progress.report_progress), source=source, counterpart_path=source
    )


def _add_parent_directories(puts: Sequence[Put], moves: Sequence[Move]) -> list[Put]:
    """Return `puts` with extra steps that create missing parents and make each change of entry type recoverable."""
    ordered_puts: list[Put] = []
    final_mode_puts: list[Put] = []
    known_paths: set[str] = set()

    def add_missing_directories(directory: str) -> None:
        directory_puts = []
        while directory not in known_paths and not filesystem.path_exists(directory):
            directory_puts.append(Put(directory, State(), State("folder")))
            known_paths.add(directory)
            directory = os.path.dirname(directory)
        ordered_puts.extend(reversed(directory_puts))

    for put in puts:
        if put.after.kind != "absent":
            add_missing_directories(os.path.dirname(put.path))
        if put.before.kind != put.after.kind and "absent" not in (put.before.kind, put.after.kind):
            ordered_puts.append(Put(put.path, put.before, State()))  # a crash can occur between removal and creation
            put = replace(put, before=State())
        if put.after.kind == "folder" and put.after.mode is not None and put.after.mode & 0o700 != 0o700:
            writable_state = State("folder", "", put.after.mode | 0o700)  # writable until its contents exist
            final_mode_puts.append(Put(put.path, writable_state, put.after))
            put = replace(put, after=writable_state)
        ordered_puts.append(put)
        known_paths.add(put.path)
    for directory in dict.fromkeys(_get_parent_prefix(move.target) for move in moves):
        add_missing_directories(os.path.dirname(directory))
    return ordered_puts + final_mode_puts[::-1]
