"""Schedules in their own SQLite database."""

import json
from dataclasses import dataclass
from pathlib import Path

from desktop.agent.approval.policy import Grant
from desktop.store.database import Database

MIGRATIONS = {
    "001-schedules": """
        CREATE TABLE schedules (
            id TEXT PRIMARY KEY,
            terms TEXT NOT NULL,
            since REAL NOT NULL,
            paused INTEGER NOT NULL DEFAULT 0,
            chat TEXT NOT NULL DEFAULT '',
            ran REAL NOT NULL DEFAULT 0
        )
    """,
    "002-triggers": """
        CREATE TABLE triggers (schedule TEXT PRIMARY KEY, state TEXT NOT NULL, status TEXT NOT NULL DEFAULT '');
        CREATE TABLE seen_items (
            schedule TEXT NOT NULL,
            key TEXT NOT NULL,
            chat TEXT NOT NULL,
            PRIMARY KEY (schedule, key)
        ) WITHOUT ROWID;
        CREATE TABLE runs (
            chat TEXT PRIMARY KEY,
            schedule TEXT NOT NULL,
            time REAL NOT NULL,
            item_count INTEGER NOT NULL,
            previous_state TEXT  -- the trigger's state before the run, until the run's chat is stored
        );
        CREATE INDEX runs_by_schedule ON runs (schedule)
    """,
}
_AUTOMATION_FIELDS = ("script", "on_mail", "account", "watched_directory", "file_pattern")


@dataclass(frozen=True)
class ScheduleDefinition:
    """The part of a schedule that the user approves.

    It has `prompt` or `script`, and one of `when`, `on_mail` and `watched_directory`.
    """

    name: str = ""
    prompt: str = ""
    when: str = ""  # a cron expression, or a date and time
    grants: tuple[Grant, ...] = ()
    script: str = ""
    on_mail: str = ""  # a mail query
    account: str = ""  # the name of the account that `on_mail` watches, or empty for all accounts
    watched_directory: str = ""  # a resolved path
    file_pattern: str = ""  # a glob below `watched_directory`

    @property
    def trigger(self) -> tuple[str, ...]:
        return self.on_mail, self.account, self.watched_directory, self.file_pattern

    @property
    def has_trigger(self) -> bool:
        return any(self.trigger)

    @property
    def is_automation(self) -> bool:
        """Whether its runs are listed under it, and not among the user's chats."""
        return self.has_trigger or bool(self.script)

    def to_json(self) -> str:
        """Return the stored form. Undo compares these strings, so their order and spacing must not change."""
        grants = [[grant.kind, grant.target, grant.label] for grant in self.grants]
        automation = [{name: getattr(self, name) for name in _AUTOMATION_FIELDS}] if self.is_automation else []
        return json.dumps([self.name, self.prompt, self.when, grants, *automation])

    @classmethod
    def from_json(cls, text: str) -> ScheduleDefinition:
        name, prompt, when, records, *automation = json.loads(text)
        grants = tuple(Grant(kind=kind, target=target, label=label) for kind, target, label in records)
        return ScheduleDefinition(name, prompt, when, grants, **(automation[0] if automation else {}))


@dataclass(frozen=True)
class Schedule:
    """A stored definition with its run state."""

    id: str
    definition: ScheduleDefinition
    due_after: float  # the schedule is due once, however many run times have passed since this timestamp
    is_paused: bool
    last_chat_id: str  # the chat of the latest run
    last_run_at: float


class ScheduleStore:
    def __init__(self, path: Path) -> None:
        self.database = Database(path, MIGRATIONS, durable=True)

    def list_schedules(self) -> list[Schedule]:
        rows = self.database.execute_sql("SELECT id, terms, since, paused, chat, ran FROM schedules ORDER BY rowid")
        return [
            Schedule(
                id=schedule_id,
                definition=ScheduleDefinition.from_json(definition_json),
                due_after=due_after,
                is_paused=is_paused,
                last_chat_id=chat_id,
                last_run_at=last_run_at,
            )
            for schedule_id, definition_json, due_after, is_paused, chat_id, last_run_at in rows
        ]

    def get_schedule(self, schedule_id: str) -> Schedule | None:
        return next((schedule for schedule in self.list_schedules() if schedule.id == schedule_id), None)

    def upsert_schedule(self, schedule_id: str, definition: ScheduleDefinition, due_after: float) -> None:
        insert_sql = "INSERT INTO schedules (id, terms, since) VALUES (?, ?, ?)"
        update_sql = "UPDATE SET terms = excluded.terms, since = excluded.since"
        self.database.execute_sql(
            f"{insert_sql} ON CONFLICT DO {update_sql}", schedule_id, definition.to_json(), due_after
        )

    def update_columns(
        self,
        schedule_id: str,
        *,
        due_after: float | None = None,
        is_paused: bool | None = None,
        last_chat_id: str | None = None,
        last_run_at: float | None = None,
    ) -> None:
        """Update the columns whose argument is not None."""
        values = {"since": due_after, "paused": is_paused, "chat": last_chat_id, "ran": last_run_at}
        columns = {name: value for name, value in values.items() if value is not None}
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.database.execute_sql(f"UPDATE schedules SET {assignments} WHERE id = ?", *columns.values(), schedule_id)

    def delete_schedule(self, schedule_id: str) -> None:
        self.database.execute_sql("DELETE FROM schedules WHERE id = ?", schedule_id)
