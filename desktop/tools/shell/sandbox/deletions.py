"""Translating a command's deletions into moves to the trash, which keep all metadata and need no backup."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from desktop.tools.changes.steps import Put, Step, Trash
from desktop.tools.disk.filesystem import FileIdentity, State


def route_to_trash(
    puts: Sequence[Put], identities: Mapping[str, FileIdentity], renames: Iterable[Sequence[Put]]
) -> list[Step]:
    """Return `puts` with a Trash step for each outermost deleted path that is in `identities`.

    Each of `renames` is the pair of Puts that removes and creates one file. Each gets the other's path as its
    `counterpart_path`, so the new file takes the metadata of the old one, and Undo restores the old one from the new
    one.
    """
    deleted_paths = {put.path for put in puts if put.path in identities}
    # These go to the trash before any Put runs, because something of another kind takes their path.
    replaced_paths = {put.path for put in puts if put.path in deleted_paths and put.after.kind != "absent"}
    counterpart_paths: dict[str, str] = {}
    for removal, creation in renames:
        if not _has_ancestor_in(removal.path, replaced_paths):
            counterpart_paths |= {removal.path: creation.path, creation.path: removal.path}
    steps: list[Step] = []
    for put in puts:
        if put.path in counterpart_paths:
            steps.append(replace(put, counterpart_path=counterpart_paths[put.path]))
        elif put.path not in deleted_paths:
            steps.append(put)
        else:
            if not _has_ancestor_in(put.path, deleted_paths):
                steps.append(Trash(put.path, identities[put.path]))
            if put.path in replaced_paths:
                steps.append(replace(put, before=State()))
    return steps


def _has_ancestor_in(path: str, directories: set[str]) -> bool:
    return bool(directories) and not directories.isdisjoint(map(os.fspath, PurePath(path).parents))
