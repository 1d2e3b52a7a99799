"""The staging area of a script. While it is the active overlay, `FileChanges.apply` changes only this view."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.changes.steps import Copy, Move, Put, Step, Trash
from desktop.tools.disk.overlay import Overlay, get_active_overlay

MAX_STAGED_BYTES = 2_000_000_000


class StagingLimitError(ToolError):
    """The staged files exceed MAX_STAGED_BYTES."""


class StagingArea(Overlay):
    """An overlay that stores the content of staged files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = Path(os.path.realpath(directory))
        super().__init__(str(self.directory / "empty"))
        self.collected_steps: list[Step] = []  # passed to `FileChanges.apply`, and not yet visible
        self._staged_bytes = 0

    def collect_steps(self, steps: Sequence[Step]) -> None:
        """Append `steps` to `collected_steps`, with the content of each new file moved to the staging directory."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(self.empty_directory).mkdir(exist_ok=True)
        self.collected_steps += [self._store_content(step) if isinstance(step, Put) else step for step in steps]

    def discard_content(self, put: Put) -> None:
        """Delete the staged file of `put`, which a later step has replaced."""
        if os.path.exists(put.source):
            self._staged_bytes -= os.path.getsize(put.source)
            os.unlink(put.source)

    def show_steps(self, steps: Sequence[Step]) -> None:
        """Make the results of collected `steps` visible. As in the executor, the moves act simultaneously."""
        new_backing_paths = {}
        for step in steps:
            if isinstance(step, Copy):
                source = self.get_backing_path(step.source, follow_symlinks=False)
                is_directory = os.path.isdir(source) and not os.path.islink(source)
                new_backing_paths[step.target] = self.empty_directory if is_directory else source
        for step in steps:
            if isinstance(step, Move | Trash):
                tree = self.remove_tree(step.source)
                if isinstance(step, Move):
                    new_backing_paths |= {step.target + suffix: backing_path for suffix, backing_path in tree.items()}
            elif isinstance(step, Put):
                if step.after.kind == "absent":
                    self.remove_tree(step.path)
                elif step.after.kind == "file":
                    new_backing_paths[step.path] = os.fsdecode(step.source)
                elif step.before.kind != "folder":
                    new_backing_paths[step.path] = self.empty_directory
        for path, backing_path in new_backing_paths.items():
            self.set_backing_path(path, backing_path)

    def _store_content(self, put: Put) -> Put:
        if put.after.kind == "link":
            raise ToolError("A script cannot create a link. Call this tool outside the script.")
        if put.after.kind != "file":
            return put
        source = put.source if isinstance(put.source, bytes) else self.get_backing_path(put.source)
        self._staged_bytes += len(source) if isinstance(source, bytes) else os.path.getsize(source)
        if self._staged_bytes > MAX_STAGED_BYTES:
            raise StagingLimitError(
                f"The script's new files exceed the limit of {format_size(MAX_STAGED_BYTES)}. Do fewer at a time."
            )
        staged_path = self.directory / os.urandom(12).hex()
        if isinstance(source, bytes):
            staged_path.write_bytes(source)
        else:
            shutil.copyfile(source, staged_path)
        if put.after.mode is not None:
            staged_path.chmod(put.after.mode)
        return replace(put, source=str(staged_path))


def get_active_staging_area() -> StagingArea | None:
    overlay = get_active_overlay()
    return overlay if isinstance(overlay, StagingArea) else None
