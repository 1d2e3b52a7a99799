"""The journal of actions. It stores an action's steps and backups before execution, and the outcome afterwards.

Undo, crash recovery and the Activity view read it. Only the handlers for an action's `kind` interpret its steps. They
must inspect the actual state before acting, because after a crash any step may or may not have been applied.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

lazy from filelock import FileLock

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import Context, get_parent_call_id
from desktop.store.database import Database
from desktop.tools.disk import filesystem

MAX_BACKUP_BYTES = 2_000_000_000  # bytes of backups, for one action and for all large actions together
# Small actions have a separate quota, so that a large action never evicts one. Both are fractions of
# `Journal.max_backup_bytes`.
_SMALL_ACTION_FRACTION = 0.01
_SMALL_QUOTA_FRACTION = 0.25

MIGRATIONS = {
    "001-actions": """
        CREATE TABLE actions (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            chat TEXT NOT NULL,
            turn TEXT NOT NULL,
            call TEXT NOT NULL,
            kind TEXT NOT NULL,
            title TEXT NOT NULL,
            time REAL NOT NULL,
            state TEXT NOT NULL,
            untold TEXT NOT NULL DEFAULT '',  -- news of an undo that the model has yet to hear
            steps TEXT NOT NULL
        );
        CREATE INDEX actions_by_chat ON actions (chat)
    """,
    "002-kept": """
        ALTER TABLE actions ADD undoing INTEGER NOT NULL DEFAULT 0;  -- what was begun is its undo
        ALTER TABLE actions ADD crashed TEXT NOT NULL DEFAULT '';  -- news of a crash, likewise
        CREATE INDEX actions_begun ON actions (kind) WHERE state = 'begun';
        CREATE TABLE kept (action INTEGER NOT NULL, digest TEXT NOT NULL, size INTEGER NOT NULL);
        CREATE INDEX kept_by_action ON kept (action);
        CREATE INDEX kept_by_digest ON kept (digest, size)
    """,
    "003-redone": "ALTER TABLE actions ADD redone TEXT NOT NULL DEFAULT ''",  # a redo not yet reported to the model
}

_SELECT_ACTIONS_SQL = "SELECT id, chat, turn, call, kind, title, time, state FROM actions"

# Undoes the given steps. Returns the steps that it could not undo, and a message for each conflict.
UndoHandler = Callable[[list[Any]], tuple[list[Any], list[str]]]
# Cleans up after an interrupted action or undo. Returns those of the given steps that are in effect.
RecoveryHandler = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class JournalAction:
    """One row of the `actions` table, without its steps."""

    id: int
    chat_id: str
    turn_id: str
    call_id: str
    kind: str
    title: str
    timestamp: float
    state: Literal["begun", "done", "undone", "final"]  # final: the user has been told that it cannot be undone


@dataclass(eq=False)
class _ClearColumn:
    """A queued write that clears a notice column of one action."""

    database: Database
    key: str  # the chat id
    action_id: int
    column: str

    def execute(self) -> None:
        self.database.execute_sql(f"UPDATE actions SET {self.column} = '' WHERE id = ?", self.action_id)


def _decode_action(row: Sequence[Any]) -> JournalAction:
    action_id, chat_id, turn_id, call_id, kind, title, timestamp, state = row
    return JournalAction(
        id=action_id,
        chat_id=chat_id,
        turn_id=turn_id,
        call_id=call_id,
        kind=kind,
        title=title,
        timestamp=timestamp,
        state=state,
    )


class Journal:
    """Records actions in SQLite, stores file backups, and dispatches undo and crash recovery by action kind."""

    def __init__(self, data_directory: Path) -> None:
        self.database = Database(data_directory / "journal.db", MIGRATIONS, durable=True)
        self.backup_directory = data_directory / "kept"
        self.undo_handlers: dict[str, UndoHandler] = {}  # a kind with none, such as a sent mail, cannot be undone
        self.recovery_handlers: dict[str, RecoveryHandler] = {}  # for kinds that hold the lock throughout an action
        self.remote_kinds: set[str] = set()  # their undo handlers use the network, so they run unlocked
        self.max_backup_bytes = MAX_BACKUP_BYTES

    @contextmanager
    def acquire_lock(self, timeout_seconds: float = -1) -> Iterator[None]:
        """Acquire the cross-process change lock, and recover any interrupted action.

        Hold it from a change's last check until its end, so that two chats cannot overwrite each other's changes.
        """
        with FileLock(self.database.path.with_name("changes.lock"), timeout_seconds):
            # The process that began these actions no longer holds the lock, so it was interrupted.
            for action_id, kind, title, is_undo in self._list_interrupted_actions():
                self._recover_action(action_id, kind, title, is_undo=is_undo)
            yield

    def recover_interrupted_actions(self) -> None:
        """Reconcile the disk and the journal after a crash. Do nothing if another process holds the lock."""
        if self._list_interrupted_actions():
            with suppress(TimeoutError), self.acquire_lock(timeout_seconds=0):
                pass

    def store_backup(
        self, source: BinaryIO, expected_digest: str = "", on_progress: filesystem.ProgressCallback | None = None
    ) -> str:
        """Copy `source` to the backup directory and return its digest. The caller must hold the lock."""
        self.backup_directory.mkdir(exist_ok=True, mode=0o700)
        temporary_path = self.backup_directory / "incoming"
        try:
            with temporary_path.open("wb") as backup_file:
                digest = filesystem.compute_digest(source, backup_file, on_progress)
                backup_file.flush()
                os.fsync(backup_file.fileno())
            # A backup with any other digest has no row in `kept`, so it would never be deleted.
            if expected_digest in ("", digest):
                temporary_path.replace(self.backup_directory / digest)
        finally:
            temporary_path.unlink(missing_ok=True)
        return digest

    def begin_action(
        self,
        context: Context,
        kind: str,
        title: str,
        steps: Sequence[Any],
        backup_sizes: Mapping[str, int] | None = None,
    ) -> int:
        """Record an action as begun and return its id.

        `backup_sizes` maps the digest of each backup that it will store to its size. Older backups are evicted to fit.
        """
        values = (
            context.history.chat_id,
            context.history.turn_id,
            # A card finds the actions to undo by the id of the model's call.
            get_parent_call_id(context.call_id) if kind in self.undo_handlers else context.call_id,
            kind,
            title,
            time.time(),
            json.dumps(steps),
        )
        columns = "chat, turn, call, kind, title, time, steps, state"
        insert_sql = f"INSERT INTO actions ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, 'begun') RETURNING id"
        with self.database.transaction() as connection:
            action_id = int(self.database.execute_sql(insert_sql, *values)[0][0])
            connection.executemany(
                "INSERT INTO kept VALUES (?, ?, ?)",
                [(action_id, digest, size_bytes) for digest, size_bytes in (backup_sizes or {}).items()],
            )
        if backup_sizes:
            self._evict_backups(
                context, is_small=sum(backup_sizes.values()) <= self.max_backup_bytes * _SMALL_ACTION_FRACTION
            )
        return action_id

    def finish_action(self, action_id: int, steps: Sequence[Any] | None = None, *, is_partial: bool = False) -> None:
        """Mark an action as done. Pass the applied `steps` if they differ from the plan; an empty list deletes it."""
        if steps is None:
            self.database.execute_sql("UPDATE actions SET state = 'done' WHERE id = ?", action_id)
        elif steps:
            update_sql = "UPDATE actions SET state = 'done', steps = ?, title = title || ? WHERE id = ?"
            self.database.execute_sql(update_sql, json.dumps(steps), " (in part)" if is_partial else "", action_id)
        else:
            self._release_backups(action_id)
            self.database.execute_sql("DELETE FROM actions WHERE id = ?", action_id)

    def expire_action(self, action_id: int) -> None:
        """Delete an action's backups, after which it cannot be undone."""
        self.database.execute_sql("UPDATE actions SET kind = 'expired', steps = '[]' WHERE id = ?", action_id)
        self._release_backups(action_id)

    def get_backup_size(self) -> int:
        return int(self.database.execute_sql("SELECT total(size) FROM (SELECT DISTINCT digest, size FROM kept)")[0][0])

    def list_actions(self, chat_id: str | None = None) -> list[JournalAction]:
        """Return the actions of `chat_id`, or of all chats, oldest first."""
        rows = (
            self.database.execute_sql(f"{_SELECT_ACTIONS_SQL} WHERE chat = ?", chat_id)
            if chat_id
            else self.database.execute_sql(_SELECT_ACTIONS_SQL)
        )
        return [_decode_action(row) for row in sorted(rows)]

    def list_recent_actions(self, limit: int) -> list[JournalAction]:
        """Return up to `limit` actions from all chats, newest first."""
        return [
            _decode_action(row)
            for row in self.database.execute_sql(f"{_SELECT_ACTIONS_SQL} ORDER BY id DESC LIMIT ?", limit)
        ]

    def get_steps(self, action_id: int) -> list[Any]:
        steps: list[Any] = json.loads(
            self.database.execute_sql("SELECT steps FROM actions WHERE id = ?", action_id)[0][0]
        )
        return steps

    def get_latest_turn_actions(self, chat_id: str) -> list[JournalAction]:
        """Return the actions that are still in effect from the chat's latest turn that has any."""
        active_actions = [action for action in self.list_actions(chat_id) if action.state in ("begun", "done")]
        return [action for action in active_actions if action.turn_id == active_actions[-1].turn_id]

    def undo_actions(
        self, actions: Sequence[JournalAction], before_undo: Callable[[JournalAction], None] = lambda action: None
    ) -> list[str]:
        """Undo `actions`, newest first, calling `before_undo` with each. Return a message for each conflict."""
        conflicts = []
        for action in sorted(actions, key=lambda action: -action.id):
            with nullcontext() if action.kind in self.remote_kinds else self.acquire_lock():
                before_undo(action)
                conflicts += self._undo_action(action)
        return conflicts

    def pop_undo_notices(self, chat_id: str) -> list[str]:
        """Return and clear the titles of undone actions that have not been reported to the model."""
        return self._pop_notices(chat_id, "untold")

    def record_redo(self, undone_action: JournalAction) -> None:
        """Delete `undone_action`, which a newer action of the same call has repeated, and queue a notice."""
        latest_sql = "SELECT max(id) FROM actions WHERE chat = ? AND call = ?"
        update_sql = f"UPDATE actions SET redone = title WHERE id = ({latest_sql})"
        with self.database.transaction():
            self.database.execute_sql("DELETE FROM actions WHERE id = ?", undone_action.id)
            self.database.execute_sql(update_sql, undone_action.chat_id, undone_action.call_id)

    def pop_redo_notices(self, chat_id: str) -> list[str]:
        """Return and clear the titles of redone actions that have not been reported to the model."""
        return self._pop_notices(chat_id, "redone")

    def pop_crash_notices(self, chat_id: str) -> list[str]:
        """Return and clear the descriptions of interrupted actions that have not been reported to the model."""
        return self._pop_notices(chat_id, "crashed")

    def _evict_backups(self, context: Context, *, is_small: bool) -> None:
        """Expire the oldest actions of one size class until the class fits its quota.

        Actions of the current turn are exempt, even over the quota, because the turn is undone as a unit.
        """
        members_sql = "SELECT action FROM kept GROUP BY action HAVING (total(size) <= ?) = ?"
        usage_sql = f"SELECT total(size) FROM (SELECT DISTINCT digest, size FROM kept WHERE action IN ({members_sql}))"
        candidates_sql = (
            f"SELECT id FROM actions WHERE id IN ({members_sql}) AND NOT (chat = ? AND turn = ?) ORDER BY id"
        )
        size_class = (self.max_backup_bytes * _SMALL_ACTION_FRACTION, is_small)
        quota_bytes = self.max_backup_bytes * _SMALL_QUOTA_FRACTION if is_small else self.max_backup_bytes
        for (action_id,) in self.database.execute_sql(
            candidates_sql, *size_class, context.history.chat_id, context.history.turn_id
        ):
            if self.database.execute_sql(usage_sql, *size_class)[0][0] <= quota_bytes:
                break
            self.expire_action(action_id)

    def _pop_notices(self, chat_id: str, column: str) -> list[str]:
        """Return the chat's texts in `column` and queue clearing them. The event loop calls this, so it never waits."""
        queue = self.database.write_queue
        pending_clears = {
            (write.action_id, write.column) for write in queue.get_pending(chat_id) if isinstance(write, _ClearColumn)
        }
        rows = self.database.read(f"SELECT id, {column} FROM actions WHERE chat = ? AND {column} != ''", chat_id)
        texts = {action_id: text for action_id, text in rows if (action_id, column) not in pending_clears}
        for action_id in texts:
            queue.add(_ClearColumn(self.database, chat_id, action_id, column))
        return list(texts.values())

    def _undo_action(self, action: JournalAction) -> list[str]:
        # Query the row again, because `action` may predate a recovery, an expiry or another undo.
        rows = self.database.execute_sql("SELECT kind FROM actions WHERE id = ? AND state != 'undone'", action.id)
        if not rows:
            return []
        kind = rows[0][0]
        if kind not in self.undo_handlers:
            self.database.execute_sql("UPDATE actions SET state = 'final' WHERE id = ?", action.id)
            reason = ", because its old contents are not kept" if kind == "expired" else ""
            return [f"{action.title}: this cannot be taken back{reason}."]
        steps = self.get_steps(action.id)
        if kind in self.recovery_handlers:
            self.database.execute_sql("UPDATE actions SET state = 'begun', undoing = 1 WHERE id = ?", action.id)
        try:
            remaining_steps, conflicts = self.undo_handlers[kind](steps)
        except Exception as error:
            return [f"{action.title}: {format_exception(error)}"]
        if len(remaining_steps) < len(steps) or not remaining_steps or kind in self.recovery_handlers:
            self._record_undo(action.id, action.title, step_count=len(steps), remaining_steps=remaining_steps)
        return conflicts

    def _record_undo(self, action_id: int, title: str, *, step_count: int, remaining_steps: Sequence[Any]) -> None:
        notice: str | None = None
        if not remaining_steps:
            notice = title
        elif len(remaining_steps) < step_count:
            notice = f"{title} (in part)"
        update_sql = "UPDATE actions SET state = ?, untold = coalesce(?, untold), steps = ?, undoing = 0 WHERE id = ?"
        self.database.execute_sql(
            update_sql, "done" if remaining_steps else "undone", notice, json.dumps(remaining_steps), action_id
        )
        if not remaining_steps:
            self._release_backups(action_id)

    def _list_interrupted_actions(self) -> list[Any]:
        begun_rows = self.database.execute_sql("SELECT id, kind, title, undoing FROM actions WHERE state = 'begun'")
        return [row for row in begun_rows if row[1] in self.recovery_handlers]

    def _recover_action(self, action_id: int, kind: str, title: str, *, is_undo: bool) -> None:
        steps = self.get_steps(action_id)
        try:
            applied_steps = self.recovery_handlers[kind](steps)
        except OSError:
            return  # the disk is unavailable; the next lock acquisition retries
        if is_undo:
            self._record_undo(action_id, title, step_count=len(steps), remaining_steps=applied_steps)
            return
        notice = f"{title}: {len(applied_steps):,} of its {len(steps):,} steps were made, counting new folders"
        update_sql = "UPDATE actions SET state = ?, steps = ?, crashed = ?, title = title || ? WHERE id = ?"
        state = "done" if applied_steps else "undone"
        title_suffix = " (in part)" if 0 < len(applied_steps) < len(steps) else ""
        self.database.execute_sql(update_sql, state, json.dumps(applied_steps), notice, title_suffix, action_id)
        if not applied_steps:
            self._release_backups(action_id)

    def _release_backups(self, action_id: int) -> None:
        """Delete the backups that no other action references."""
        other_references_sql = "SELECT 1 FROM kept WHERE digest = own.digest AND action != own.action"
        select_sql = f"SELECT digest FROM kept own WHERE action = ? AND NOT EXISTS ({other_references_sql})"
        for (digest,) in self.database.execute_sql(select_sql, action_id):
            (self.backup_directory / digest).unlink(missing_ok=True)
        self.database.execute_sql("DELETE FROM kept WHERE action = ?", action_id)
