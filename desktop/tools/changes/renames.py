"""Applying a set of renames as if simultaneously, including chains, cycles and case changes, without overwriting."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count

from desktop.tools.changes.steps import Move
from desktop.tools.disk import filesystem
from desktop.tools.disk.filesystem import FileIdentity


def fold_path(path: str) -> str:
    """Return a key that is equal for paths that differ only in case or Unicode normalization."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


def find_occupied_targets(moves: Sequence[Move]) -> dict[str, Move]:
    """Map each target that is currently occupied by the source of a move to that move."""
    moves_by_folded_source = {fold_path(move.source): move for move in moves}
    if moves_by_folded_source.keys().isdisjoint([fold_path(move.target) for move in moves]):
        return {}
    moves_by_source = {move.source: move for move in moves}
    occupied_targets = {}
    for move in moves:
        occupant = moves_by_source.get(move.target) or moves_by_folded_source.get(fold_path(move.target))
        if occupant and (occupant.source == move.target or _is_same_file(move.target, occupant.source)):
            occupied_targets[move.target] = occupant
    return occupied_targets


def order_moves(moves: Sequence[Move]) -> Iterator[Sequence[Move]]:
    """Yield groups in execution order: a single move, or a cycle in which each target is the next move's source."""
    occupied_targets = find_occupied_targets(moves)
    if not occupied_targets:
        yield from zip(moves)
        return
    pending_sources = {move.source for move in moves}
    for first_move in moves:
        chain: list[Move] = []
        move: Move | None = first_move
        while move and move.source in pending_sources:
            pending_sources.remove(move.source)
            chain.append(move)
            move = occupied_targets.get(move.target)
        yield from [chain] if chain and move is first_move else zip(reversed(chain))


def find_blocked_moves(moves: Sequence[Move], skipped_moves: Sequence[Move]) -> set[Move]:
    """Return the `moves` whose targets stay occupied, directly or through a chain, because of `skipped_moves`."""
    occupied_targets = find_occupied_targets([*moves, *skipped_moves])
    dependent_by_move = {occupied_targets[move.target]: move for move in moves if move.target in occupied_targets}
    blocked_moves = set()
    pending_moves = list(skipped_moves)
    while pending_moves:
        if move := dependent_by_move.pop(pending_moves.pop(), None):
            blocked_moves.add(move)
            pending_moves.append(move)
    return blocked_moves


def apply_move_group(group: Sequence[Move]) -> None:
    """Apply one group from `order_moves`. After a failure or a crash, `roll_back_cycles` restores a cycle."""
    first_move = group[0]
    if len(group) == 1 and (
        fold_path(first_move.source) != fold_path(first_move.target) or not find_occupied_targets(group)
    ):
        return filesystem.rename_without_overwrite(first_move.source, first_move.target)
    temporary_path = _get_cycle_temporary_path(first_move.source, first_move.identity)
    filesystem.rename_without_overwrite(first_move.source, temporary_path)
    for move in reversed(group[1:]):
        filesystem.rename_without_overwrite(move.source, move.target)
    return filesystem.rename_without_overwrite(temporary_path, first_move.target)


def roll_back_cycles(moves: Sequence[Move]) -> None:
    """Roll back each partly applied or partly undone rename cycle, restoring every file to `move.source`."""
    moves_by_target = {fold_path(move.target): move for move in moves} | {move.target: move for move in moves}
    for move in moves:
        incoming_move = moves_by_target.get(move.source) or moves_by_target.get(fold_path(move.source))
        temporary_paths = [
            _get_cycle_temporary_path(path, move.identity) for path in (move.source, move.target) if incoming_move
        ]
        for temporary_path in filter(filesystem.path_exists, temporary_paths):
            chain = []
            while incoming_move and incoming_move is not move and is_at_target(incoming_move):
                chain.append(incoming_move)
                incoming_move = moves_by_target.get(incoming_move.source) or moves_by_target.get(
                    fold_path(incoming_move.source)
                )
            with suppress(OSError):  # on failure, the temporary file still gets a visible name below
                for applied_move in reversed(chain):
                    filesystem.rename_without_overwrite(applied_move.target, applied_move.source)
            filesystem.rename_without_overwrite(temporary_path, find_unused_name(move.source, filesystem.path_exists))


def is_at_target(move: Move) -> bool:
    """Return whether crash recovery should treat `move` as applied. A missing file counts, so that undo reports it."""
    target_score = score_identity_match(filesystem.read_identity(move.target), move.identity)
    source_score = score_identity_match(filesystem.read_identity(move.source), move.identity)
    return target_score >= source_score


def score_identity_match(actual: FileIdentity | None, expected: FileIdentity) -> int:
    """Score the similarity of `actual` to `expected`.

    The score is -1 if the file is missing, 0 for a different file, 1 if only the inode matches (an in-place edit),
    2 if only the size and mtime match (an undone edit), and 3 if everything matches.
    """
    if actual is None:
        return -1
    inode_score = 1 if actual[0] == expected[0] else 0
    size_and_mtime_score = 2 if actual[1:] == expected[1:] else 0
    return inode_score + size_and_mtime_score


def find_unused_name(path: str, is_in_use: Callable[[str], bool], first_number: int = 2) -> str:
    """Return `path` if it is unused, and otherwise the first unused numbered variant, such as `report (2).pdf`."""
    if not is_in_use(path):
        return path
    stem, extension = os.path.splitext(path)
    if stem.endswith(".tar"):
        stem = stem.removesuffix(".tar")
        extension = f".tar{extension}"
    candidates = (f"{stem} ({number}){extension}" for number in count(first_number))
    return next(candidate for candidate in candidates if not is_in_use(candidate))


def _is_same_file(path: str, other_path: str) -> bool:
    return filesystem.path_exists(path) and filesystem.read_identity(path) == filesystem.read_identity(other_path)


def _get_cycle_temporary_path(path: str, identity: FileIdentity) -> str:
    """Crash recovery finds a file by this name, so it must not depend on the Python type of `identity`."""
    return filesystem.get_temporary_path(path, f"/{tuple(identity)}")
