"""The stored progress of triggers, and the runs of automations. It shares the database of `ScheduleStore`."""

import json
from dataclasses import asdict
from typing import NamedTuple

from desktop.store.database import Database
from desktop.tools.schedules.triggers.state import TriggerCheck, TriggerState


class AutomationRun(NamedTuple):
    chat_id: str
    started_at: float
    item_count: int
    is_confirmed: bool  # its chat was stored; otherwise Sayso may have crashed before the run began


class TriggerStore:
    """Call the methods that write inside a transaction, except `confirm_run` and `set_status`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_state(self, schedule_id: str) -> TriggerState | None:
        rows = self._database.execute_sql("SELECT state FROM triggers WHERE schedule = ?", schedule_id)
        return TriggerState(**json.loads(rows[0][0])) if rows else None

    def set_state(self, schedule_id: str, state: TriggerState) -> None:
        insert_sql = "INSERT INTO triggers (schedule, state) VALUES (?, ?)"
        self._database.execute_sql(
            f"{insert_sql} ON CONFLICT DO UPDATE SET state = excluded.state", schedule_id, json.dumps(asdict(state))
        )

    def reset_trigger(self, schedule_id: str, state: TriggerState | None) -> None:
        """Delete the trigger's progress, and start again from `state` unless it is None."""
        for table in ("triggers", "seen_items"):
            self._database.execute_sql(f"DELETE FROM {table} WHERE schedule = ?", schedule_id)
        if state:
            self.set_state(schedule_id, state)

    def is_current(self, schedule_id: str, check: TriggerCheck) -> bool:
        return self.get_state(schedule_id) == check.previous_state

    def get_status(self, schedule_id: str) -> str:
        """Return the reason that the latest check failed or was skipped, or an empty string."""
        rows = self._database.execute_sql("SELECT status FROM triggers WHERE schedule = ?", schedule_id)
        return str(rows[0][0]) if rows else ""

    def set_status(self, schedule_id: str, status: str) -> None:
        if status != self.get_status(schedule_id):
            self._database.execute_sql("UPDATE triggers SET status = ? WHERE schedule = ?", status, schedule_id)

    def load_seen_keys(self, schedule_id: str) -> set[str]:
        rows = self._database.execute_sql("SELECT key FROM seen_items WHERE schedule = ?", schedule_id)
        return {key for (key,) in rows}

    def save_check(self, schedule_id: str, check: TriggerCheck, chat_id: str = "") -> None:
        """Store the state and keys of `check`. `chat_id` is the run that handles its items."""
        self.set_state(schedule_id, check.state)
        self._database.execute_sql(
            "DELETE FROM seen_items WHERE schedule = ? AND key IN (SELECT value FROM json_each(?))",
            schedule_id,
            json.dumps(list(check.removed_keys)),
        )
        self._database.execute_sql(
            "INSERT OR IGNORE INTO seen_items SELECT ?, value, ? FROM json_each(?)",
            schedule_id,
            chat_id,
            json.dumps(list(check.added_keys)),
        )

    def add_run(self, schedule_id: str, chat_id: str, started_at: float, check: TriggerCheck | None) -> None:
        """Record an unconfirmed run, and mark the items of `check` as seen."""
        previous_state = json.dumps(asdict(check.previous_state) if check else None)
        item_count = len(check.items) if check else 0
        insert_sql = "INSERT INTO runs VALUES (?, ?, ?, ?, ?)"
        self._database.execute_sql(insert_sql, chat_id, schedule_id, started_at, item_count, previous_state)
        if check:
            self.save_check(schedule_id, check, chat_id)

    def confirm_run(self, chat_id: str) -> None:
        self._database.execute_sql("UPDATE runs SET previous_state = NULL WHERE chat = ?", chat_id)

    def roll_back_run(self, chat_id: str) -> None:
        """Delete an unconfirmed run that never began, so that its items fire again."""
        delete_sql = "DELETE FROM runs WHERE chat = ? AND previous_state NOT NULL RETURNING schedule, previous_state"
        for schedule_id, state_json in self._database.execute_sql(delete_sql, chat_id):
            self._database.execute_sql("DELETE FROM seen_items WHERE schedule = ? AND chat = ?", schedule_id, chat_id)
            if state := json.loads(state_json):
                self.set_state(schedule_id, TriggerState(**state))

    def list_runs(self, schedule_id: str, limit: int) -> list[AutomationRun]:
        """Return up to `limit` runs, newest first."""
        select_sql = "SELECT chat, time, item_count, previous_state IS NULL FROM runs WHERE schedule = ?"
        rows = self._database.execute_sql(f"{select_sql} ORDER BY rowid DESC LIMIT ?", schedule_id, limit)
        return [AutomationRun(*row) for row in rows]

    def delete_runs(self, schedule_id: str) -> None:
        self._database.execute_sql("DELETE FROM runs WHERE schedule = ?", schedule_id)
