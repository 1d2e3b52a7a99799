"""Redoing file changes. An undo first saves the action's steps and the contents that it is about to remove."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.history import History
from desktop.agent.messages import UserMessage
from desktop.agent.tool import Context, ToolError
from desktop.tools.changes.executor import FileChanges
from desktop.tools.changes.journal import JournalAction
from desktop.tools.changes.office_locks import LockFileScanner
from desktop.tools.changes.steps import Put, Step, Trash, deserialize_steps
from desktop.tools.disk import filesystem

MAX_REDO_ACTIONS = 200
MAX_REDO_BYTES = 200_000_000  # for all snapshots together
_STEPS_FILE_NAME = "steps.json"


class RedoStore:
    """Keeps one snapshot directory for each undone action, named by its id."""

    def __init__(self, files: FileChanges) -> None:
        self._files = files
        self._journal = files.journal
        self._directory = files.journal.backup_directory.with_name("redo")

    def can_redo(self, action: JournalAction) -> bool:
        return action.state == "undone" and (self._directory / str(action.id) / _STEPS_FILE_NAME).exists()

    def undo_actions(self, actions: Sequence[JournalAction]) -> list[str]:
        """Undo `actions`, newest first, saving a snapshot of each. Return a message for each conflict."""
        conflicts = self._journal.undo_actions(actions, self._save_snapshot)
        if self._directory.exists():
            self._evict_snapshots()
        return conflicts

    def redo_actions(self, actions: Sequence[JournalAction]) -> list[str]:
        """Apply `actions` again, oldest first, each as a new journal action. Stop at a conflict, and return it."""
        for action in sorted(filter(self.can_redo, actions), key=lambda action: action.id):
            history = History([UserMessage("", id=action.turn_id)], chat_id=action.chat_id)
            try:
                steps = self._load_steps(action)
                self._files.apply(Context(history.get_view(), action.call_id), action.title, steps)
            except (ToolError, OSError) as error:
                reason = format_exception(error).replace("after it was shown. Read it again first", "after the undo")
                return [f"{action.title} was not redone. {reason}"]
            self._journal.record_redo(action)
            shutil.rmtree(self._directory / str(action.id), ignore_errors=True)
        return []

    def _save_snapshot(self, action: JournalAction) -> None:
        """Save what a redo needs. A failure leaves no snapshot, and never prevents the undo."""
        directory = self._directory / str(action.id)
        # An earlier, partial undo may have saved all of the steps.
        if action.kind != "files" or (directory / _STEPS_FILE_NAME).exists():
            return
        try:
            records = self._journal.get_steps(action.id)
            puts = [put for put in deserialize_steps(records)[0] if _needs_saved_content(put)]
            if not records or sum(os.lstat(put.path).st_size for put in puts) > MAX_REDO_BYTES:
                return
            self._directory.mkdir(exist_ok=True, mode=0o700)
            directory.mkdir(exist_ok=True)
            for put in puts:
                with (
                    self._files.paths.open_for_reading(put.path) as source,
                    (directory / put.after.content).open("wb") as copy,
                ):
                    if filesystem.compute_digest(source, copy) != put.after.content:
                        raise ToolError(f"{put.path} has changed since the action.")
            (directory / "incoming").write_text(json.dumps(records), "utf-8")
            (directory / "incoming").replace(directory / _STEPS_FILE_NAME)
        except ToolError, OSError, IndexError:  # IndexError: a redo has replaced the action
            shutil.rmtree(directory, ignore_errors=True)

    def _load_steps(self, action: JournalAction) -> list[Step]:
        directory = self._directory / str(action.id)
        puts, moves = deserialize_steps(json.loads((directory / _STEPS_FILE_NAME).read_text("utf-8")))
        scanner = LockFileScanner()
        for path in [*(put.path for put in puts if put.before.kind == "file"), *(move.source for move in moves)]:
            for document in scanner.find_open_documents(path):
                raise ToolError(f"{self._files.paths.show(document.path)} is open in {document.application}. Close it.")
        steps: list[Step] = []
        for put in puts:
            source = str(directory / put.after.content) if _needs_saved_content(put) else put.counterpart_path
            if source and put.after.kind == "file" and not filesystem.read_state(source).has_same_content(put.after):
                raise ToolError(f"The original of {self._files.paths.show(put.path)} has changed or gone.")
            steps.append(replace(put, source=source))
        return steps + [Trash(move.source, move.identity) if move.trash_info_path else move for move in moves]

    def _evict_snapshots(self) -> None:
        """Delete the snapshots beyond MAX_REDO_ACTIONS or MAX_REDO_BYTES, oldest first."""
        with self._journal.acquire_lock():
            directories = sorted(self._directory.glob("*"), key=os.path.getmtime, reverse=True)
            total_bytes = 0
            for index, directory in enumerate(directories):
                total_bytes += sum(map(os.path.getsize, directory.glob("*")))
                if index >= MAX_REDO_ACTIONS or total_bytes > MAX_REDO_BYTES:
                    shutil.rmtree(directory, ignore_errors=True)


def _needs_saved_content(put: Put) -> bool:
    return put.after.kind == "file" and not put.counterpart_path and not put.before.has_same_content(put.after)
