"""Prevents git from treating tracked files that the sandbox hides as deleted.

The command sees a copy of each index in which those files have the skip-worktree flag, so git leaves their entries
unchanged. The flag is cleared from any index that the command writes. No hidden file is read.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import cache

from desktop.agent.approval.policy import is_within_any
from desktop.tools.shell.sandbox.git_index import SKIP_WORKTREE, GitIndex, parse_index, read_index_bytes

_GIT_FILE_PREFIX = b"gitdir: "  # a submodule's or linked worktree's `.git` is a file that names the real directory


class GitIndexMask:
    """The indexes that one command sees.

    Attributes:
        replacements: The flagged copy of each index, by the path of the real one.
        unsupported_paths: Indexes that may track a hidden file, but could not be parsed.
        outdated_names: Hidden files whose staged version the command changed, as a checkout or merge does.
    """

    def __init__(self, roots: Sequence[str], hidden: frozenset[str]) -> None:
        self._roots = roots
        self._hidden = hidden
        self._flagged_entries: dict[str, dict[bytes, bytes]] = {}  # index path -> entry name -> object id
        self.outdated_names: set[str] = set()
        self.replacements: dict[str, bytes] = {}
        self.unsupported_paths: list[str] = []
        for index_path, hidden_names in self._group_by_index().items():
            with suppress(OSError):  # missing before the first `git add`; if unreadable, then for git too
                self._flag_entries(index_path, hidden_names)

    def clear_flags(self, upper_directory: str, working_directory: str) -> None:
        """Remove the added flags from each index in `upper_directory`, the overlay of `working_directory`."""
        if not self._flagged_entries:
            return
        all_names = set[bytes]().union(*self._flagged_entries.values())
        for directory, _, file_names in os.walk(upper_directory):
            if "index" in file_names:
                upper_path = os.path.join(directory, "index")
                real_path = working_directory + upper_path.removeprefix(upper_directory)
                if not os.path.lexists(real_path):  # it may belong to a copied or moved repository
                    _clear_skip_worktree(upper_path, all_names)
                elif (flagged := self._flagged_entries.get(real_path)) and (
                    index := _clear_skip_worktree(upper_path, flagged)
                ):
                    staged = {(entry.name, entry.object_id) for entry in index.entries}
                    self.outdated_names.update(os.fsdecode(name) for name, _ in flagged.items() - staged)

    def _group_by_index(self) -> dict[str, set[bytes]]:
        """Return the hidden paths below each work tree, relative to it, by the path of its index."""
        find_index = cache(self._find_index)
        hidden_names = defaultdict[str, set[bytes]](set)
        for path in self._hidden:
            directory = path
            while directory != (directory := os.path.dirname(directory)):
                if index_path := find_index(directory):
                    hidden_names[index_path].add(os.fsencode(os.path.relpath(path, directory)))
        return hidden_names

    def _find_index(self, work_tree: str) -> str | None:
        git_path = os.path.join(work_tree, ".git")
        if os.path.isfile(git_path) and self._is_visible(git_path):
            with suppress(OSError, ValueError), open(git_path, "rb") as file:
                target = os.fsdecode(file.readline(4096).removeprefix(_GIT_FILE_PREFIX).rstrip(b"\r\n"))
                git_path = os.path.realpath(os.path.join(work_tree, target))
        index_path = os.path.realpath(os.path.join(git_path, "index"))
        return index_path if os.path.isfile(index_path) and self._is_visible(index_path) else None

    def _is_visible(self, path: str) -> bool:
        """Whether the command could read `path` anyway, so that a copy of it discloses nothing."""
        is_shown = os.path.realpath(path) == path and is_within_any(path, self._roots)
        return is_shown and not is_within_any(path, self._hidden)

    def _flag_entries(self, index_path: str, hidden_names: set[bytes]) -> None:
        data = read_index_bytes(index_path)
        is_plain = data[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and b"link" not in data
        if is_plain and not any(name in data for name in hidden_names):
            return  # the usual case, an untracked `.env`, needs no parsing
        if not (index := parse_index(data)):
            self.unsupported_paths.append(index_path)
            return
        directory_prefixes = tuple(name + b"/" for name in hidden_names)
        flagged = {}
        for entry in index.entries:
            is_hidden = entry.name in hidden_names or entry.name.startswith(directory_prefixes)
            if is_hidden and not entry.extended_flags & SKIP_WORKTREE:  # a flag that the user set must stay
                entry.extended_flags |= SKIP_WORKTREE
                flagged[entry.name] = entry.object_id
        if flagged:
            self._flagged_entries[index_path] = flagged
            self.replacements[index_path] = index.serialize()


def _clear_skip_worktree(path: str, names: Container[bytes]) -> GitIndex | None:
    info = os.lstat(path)
    if not stat.S_ISREG(info.st_mode):
        return None
    os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)  # the command may have removed these permissions
    if index := parse_index(read_index_bytes(path)):
        entries = [entry for entry in index.entries if entry.name in names and entry.extended_flags & SKIP_WORKTREE]
        for entry in entries:
            entry.extended_flags &= ~SKIP_WORKTREE
        if entries:
            with open(path, "wb") as file:
                file.write(index.serialize())
            os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))  # git compares it with the cached dates
    os.chmod(path, stat.S_IMODE(info.st_mode))
    return index
