"""Undoing file changes, and determining which steps are in effect after an interrupted batch or undo."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import ToolError
from desktop.tools.changes import renames
from desktop.tools.changes.journal import Journal
from desktop.tools.changes.office_locks import LockFileScanner
from desktop.tools.changes.steps import Move, Put, deserialize_steps, serialize_steps
from desktop.tools.disk import filesystem
from desktop.tools.disk.filesystem import State
from desktop.tools.disk.path_cache import CachedPathChecker, escape_unprintable
from desktop.tools.disk.paths import Paths


def partition_moves(puts: Sequence[Put], moves: Sequence[Move]) -> tuple[list[Move], list[Move]]:
    """Split `moves` into those that run before `puts`, because they vacate a Put's path, and those that run after."""
    paths = {put.path for put in puts}
    return [move for move in moves if move.source in paths], [move for move in moves if move.source not in paths]


def recover_records(records: Sequence[Any]) -> list[Any]:
    """Remove temporary files, and return the `records` that are in effect according to the file system."""
    puts, moves = deserialize_steps(records)
    occupied_paths = {move.source for move in partition_moves(puts, moves)[0] if not _reconcile_move(move)}
    puts = [put for put in puts if put.path not in occupied_paths]
    puts_by_path = defaultdict(list)
    for put in puts:
        puts_by_path[put.path].append(put)
    applied_put_ids = {id(put) for chain in puts_by_path.values() for put in chain[: _count_applied_puts(chain)]}
    renames.roll_back_cycles(moves)
    return serialize_steps(
        [put for put in puts if id(put) in applied_put_ids], [move for move in moves if _reconcile_move(move)]
    )


def _count_applied_puts(chain: Sequence[Put]) -> int:
    """Count the applied steps in one path's `chain`. If that is unknown, count all, because undo checks again."""
    path = chain[0].path
    current_state = State()
    try:
        directory = os.path.dirname(path)
        if os.path.realpath(directory) == directory:  # steps never write through a symlink
            filesystem.remove_if_exists(filesystem.get_temporary_path(path))
            current_state = filesystem.read_state(path)
    except OSError:
        return len(chain)
    states = [chain[0].before, *(put.after for put in chain)]
    content_matches = [index for index, state in enumerate(states) if current_state.has_same_content(state)]
    exact_matches = [
        index
        for index in content_matches
        if states[index].mode in (None, current_state.mode) and states[index].mtime_ns in (None, current_state.mtime_ns)
    ]
    return (exact_matches or content_matches or [len(chain)])[0]


def _reconcile_move(move: Move) -> bool:
    """Return whether `move` is in effect. If it is not, remove its trash info file."""
    with suppress(OSError):
        if not renames.is_at_target(move):
            _remove_trash_info(move)
            return False
    return True


def _remove_trash_info(move: Move) -> None:
    if move.trash_info_path and not filesystem.path_exists(move.target):
        filesystem.remove_if_exists(move.trash_info_path)


class FileUndoer:
    """Undoes one action, newest step first. A step whose undo would lose later work is reported as a conflict."""

    def __init__(self, journal: Journal, paths: Paths) -> None:
        self.journal = journal
        self.paths = paths
        self.format_path = CachedPathChecker(paths).format_path
        self.conflicts: list[str] = []
        self._lock_scanner = LockFileScanner()
        self._blocked_paths: set[str] = set()  # a later step on these paths was not undone, so earlier ones cannot be
        # These directories need no conflict message, because an entry inside them already has one.
        self._directories_with_conflicts: set[str] = set()

    def undo_records(self, records: Sequence[Any]) -> tuple[list[Any], list[str]]:
        """Undo `records`. Return the records that remain in effect, and the conflict messages."""
        puts, moves = deserialize_steps(records)
        moves_before, moves_after = partition_moves(puts, moves)
        moves = self._undo_moves(moves_after)
        puts = [put for put in reversed(puts) if not self._undo_put(put)]
        moves += [move for move in moves_before if move.source in self._blocked_paths]
        moves += self._undo_moves([move for move in moves_before if move.source not in self._blocked_paths])
        return serialize_steps(puts[::-1], moves), self.conflicts

    def _undo_moves(self, moves: Sequence[Move]) -> list[Move]:
        """Revert `moves`, and return those that could not be reverted."""
        path_checker = CachedPathChecker(self.paths)
        inverse_moves: list[Move] = []
        remaining_moves: list[Move] = []
        for move in moves:
            try:
                path_checker.check_path(move.source)
                if not move.trash_info_path:  # the trash itself can be inside a protected directory
                    path_checker.check_path(move.target)
                if self._is_still_moved(move):
                    self._check_not_opened(move.target)
                    inverse_moves.append(move.get_inverse())
            except (ToolError, OSError) as error:
                remaining_moves.append(move)
                self._record_conflict(error, move.target)
        for directory in {os.path.dirname(move.target) for move in inverse_moves}:
            with suppress(OSError):  # the rename below reports the failure
                os.makedirs(directory, exist_ok=True)
        for group in renames.order_moves(inverse_moves):
            try:
                renames.apply_move_group(group)
                _remove_trash_info(group[0].get_inverse())
            except OSError as error:
                renames.roll_back_cycles(group)
                for move in group:
                    remaining_moves.append(move.get_inverse())
                    reason = (
                        f"{self.format_path(move.source)} could not go back to {self.format_path(move.target)}: "
                        f"{error.strerror}."
                    )
                    self._record_conflict(ToolError(reason), move.source)
        return remaining_moves

    def _is_still_moved(self, move: Move) -> bool:
        target_identity = filesystem.read_identity(move.target)
        # The trash reuses names and file systems reuse inodes, so in the trash a matching inode is not sufficient.
        min_score = 2 if move.trash_info_path else 1
        if renames.score_identity_match(target_identity, move.identity) >= min_score:
            return True
        if renames.score_identity_match(filesystem.read_identity(move.source), move.identity) > 1:
            _remove_trash_info(move)
            return False  # the user has already restored it
        if move.trash_info_path:
            raise ToolError(f"{self.format_path(move.source)} is no longer in the trash.")
        explanation = "has changed since, so it was left as it is" if target_identity else "is no longer there"
        raise ToolError(f"{self.format_path(move.target)} {explanation}. It was {self.format_path(move.source)}.")

    def _undo_put(self, put: Put) -> bool:
        """Revert `put`, and return whether that succeeded."""
        if put.path in self._blocked_paths:
            self._record_conflict(None, put.path)
            return False
        try:
            self._restore_previous_state(put)
        except (ToolError, OSError) as error:
            self._record_conflict(
                None if put.path in self._directories_with_conflicts else error, put.path, put.counterpart_path
            )
            return False
        return True

    def _restore_previous_state(self, put: Put) -> None:
        path = put.path
        before = put.before
        after = put.after
        display_path = self.format_path(put.path)
        self.paths.check_not_protected(path, write=True)
        self.paths.check_not_symlinked(os.path.dirname(path))
        current_state = filesystem.read_state(path)
        if not current_state.has_same_content(after):
            if current_state.has_same_content(before):
                return  # the user has already restored it
            raise ToolError(f"{display_path} has changed since, so it was left as it is.")
        if current_state.kind == "file":
            self._check_not_opened(path)
        if current_state.kind == "folder" and before.kind != "folder" and os.listdir(path):
            raise ToolError(f"{display_path} holds other files now, so it was left.")
        if put.counterpart_path and after.kind == "file" and not filesystem.path_exists(put.counterpart_path):
            raise ToolError(
                f"{display_path} was left, because its original, {self.format_path(put.counterpart_path)}, is gone."
            )
        if before.kind == current_state.kind and after.mode not in (None, current_state.mode):
            before = before._replace(mode=current_state.mode)  # keep a mode that the user has set since
        source = put.counterpart_path or str(self.journal.backup_directory / before.content)
        if (
            before.kind == "file"
            and not before.has_same_content(after)
            and not filesystem.read_state(source).has_same_content(before)
        ):
            reason = (
                f"{self.format_path(put.counterpart_path)} has changed or gone"
                if put.counterpart_path
                else "Sayso no longer has its old contents"
            )
            raise ToolError(f"{display_path} could not be restored: {reason}.")
        if before.kind != "absent":
            os.makedirs(os.path.dirname(path), exist_ok=True)
        filesystem.write_state(path, current_state, before, source=source, attribute_source=put.counterpart_path)
        if before.kind == "file":
            filesystem.sync_file(path)  # the backup or counterpart is deleted next

    def _check_not_opened(self, path: str) -> None:
        """Raise ToolError if a document at or below `path` was opened after the change.

        Older lock files were already reported in the approval request.
        """
        for document in self._lock_scanner.find_open_documents(path):
            if os.lstat(document.lock_path).st_ctime_ns >= os.lstat(path).st_ctime_ns:
                error_message = (
                    f"{self.format_path(document.path)} is open in {document.application}, so it was left as it is."
                )
                raise ToolError(
                    f"{error_message} Close it, or delete {self.format_path(document.lock_path)} if it is not open."
                )

    def _record_conflict(self, error: Exception | None, path: str, counterpart_path: str = "") -> None:
        self._blocked_paths |= {path, counterpart_path}
        self._directories_with_conflicts.add(os.path.dirname(path))
        if error:
            self.conflicts.append(escape_unprintable(format_exception(error)))
