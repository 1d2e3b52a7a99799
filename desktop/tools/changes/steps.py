"""The step types that describe file changes, and their serialization in the journal. All paths are resolved."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from desktop.tools.disk.filesystem import FileIdentity, State


@dataclass(frozen=True)
class Put:
    """Changes the entry at `path` to the state `after`, provided that it is still in the state `before`."""

    path: str
    before: State
    after: State
    source: bytes | str = b""  # a file's new bytes, or the path of a file that holds them
    counterpart_path: str = ""  # for a copy, its original; for an original that is removed, its copy

    @classmethod
    def file(cls, path: str, before: State, content: bytes) -> Put:
        """Return a Put that writes `content` to `path` and keeps the mode of `before`."""
        return cls(path, before, State("file", hashlib.sha256(content).hexdigest(), before.mode), source=content)

    @property
    def needs_backup(self) -> bool:
        """Whether Undo will need the journal's copy of the old file."""
        return self.before.kind == "file" and not self.before.has_same_content(self.after) and not self.counterpart_path


class Move(NamedTuple):
    """Renames `source` to `target`. The moves of a batch act simultaneously, so a target can be another's source."""

    source: str
    target: str
    identity: FileIdentity
    trash_info_path: str = ""  # for a move to the trash, the metadata file that records the original path

    def get_inverse(self) -> Move:
        return Move(self.target, self.source, self.identity, self.trash_info_path)


class Copy(NamedTuple):
    """Copies one entry. A directory's contents need Copy steps of their own."""

    source: str
    target: str
    identity: FileIdentity


class Trash(NamedTuple):
    """Moves `source` to the system's trash."""

    source: str
    identity: FileIdentity


Step = Put | Move | Copy | Trash


def serialize_steps(puts: Sequence[Put], moves: Sequence[Move]) -> list[Any]:
    """Return the journal records for `puts` and `moves`, the two types to which every step is expanded."""
    return [
        *(["put", put.path, _encode_state(put.before), _encode_state(put.after), put.counterpart_path] for put in puts),
        *([move.source, move.target, list(move.identity), move.trash_info_path] for move in moves),
    ]


def deserialize_steps(records: Sequence[Any]) -> tuple[list[Put], list[Move]]:
    puts, moves = [], []
    for record in records:
        if record[0] == "put":
            _, path, before, after, counterpart_path = record
            puts.append(
                Put(
                    path=path,
                    before=_decode_state(before),
                    after=_decode_state(after),
                    counterpart_path=counterpart_path,
                )
            )
        else:
            source, target, identity, trash_info_path = record
            moves.append(Move(source=source, target=target, identity=tuple(identity), trash_info_path=trash_info_path))
    return puts, moves


def _encode_state(state: State) -> list[Any]:
    """The order of this list and the values of `kind`, including "folder", are the journal's storage format."""
    return [state.kind, state.content, state.mode, state.mtime_ns]


def _decode_state(record: Sequence[Any]) -> State:
    kind, content, mode, mtime_ns = record
    return State(kind=kind, content=content, mode=mode, mtime_ns=mtime_ns)
