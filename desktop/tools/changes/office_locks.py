"""Finding the documents that Word, Excel, PowerPoint or LibreOffice has open, by their lock files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from desktop.tools.changes.renames import fold_path

_LOCK_PREFIXES = ("~$", ".~lock.")


class OpenDocument(NamedTuple):
    path: str
    lock_path: str

    @property
    def application(self) -> str:
        return "Microsoft Office" if os.path.basename(self.lock_path).startswith("~$") else "LibreOffice"


class LockFileScanner:
    """Lists each directory once and caches the result, so create a new scanner for each check."""

    def __init__(self) -> None:
        self._locks_by_directory: dict[str, dict[str, str]] = {}

    def find_open_documents(self, path: str) -> list[OpenDocument]:
        """Return `path` if it is an open document or, if it is a directory, the open documents below it."""
        if os.path.isdir(path) and not os.path.islink(path):
            documents = []
            for directory, _, names in os.walk(path):
                if locks := _index_locks(names):
                    documents += _match_locks(directory, names, locks)
            return documents
        directory, name = os.path.split(path)
        if directory not in self._locks_by_directory:
            self._locks_by_directory[directory] = {}
            with suppress(OSError):  # the change itself reports an unusable directory
                self._locks_by_directory[directory] = _index_locks(os.listdir(directory))
        locks = self._locks_by_directory[directory]
        return _match_locks(directory, [name], locks) if locks else []


def _index_locks(names: Iterable[str]) -> dict[str, str]:
    return {fold_path(name): name for name in names if name.startswith(_LOCK_PREFIXES)}


def _match_locks(directory: str, names: Iterable[str], locks: dict[str, str]) -> list[OpenDocument]:
    documents = []
    for name in names:
        # Word drops one character from a stem of seven, and two from a longer one.
        dropped_count = min(2, max(0, len(os.path.splitext(name)[0]) - 6))
        candidates = map(fold_path, (f"~${name}", f"~${name[dropped_count:]}", f".~lock.{name}#"))
        lock_name = next((locks[candidate] for candidate in candidates if candidate in locks), None)
        if lock_name and lock_name != name:
            documents.append(OpenDocument(os.path.join(directory, name), os.path.join(directory, lock_name)))
    return documents
