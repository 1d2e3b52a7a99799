"""A key-value store for UI state that persists between runs: drafts, window geometry and zoom."""

from dataclasses import dataclass

from desktop.agent.messages import replace_lone_surrogates
from desktop.store.database import Database


@dataclass(eq=False)
class _SetValue:
    database: Database
    key: str
    value: str

    def execute(self) -> None:
        if self.value:
            self.database.execute_sql("INSERT OR REPLACE INTO remembered VALUES (?, ?)", self.key, self.value)
        else:
            self.database.execute_sql("DELETE FROM remembered WHERE name = ?", self.key)


class UiStateStore:
    """Stores strings by name without waiting for the write lock. An empty string is equivalent to no value."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get_value(self, name: str) -> str:
        for write in reversed(self.database.write_queue.get_pending(name)):
            if isinstance(write, _SetValue):
                return write.value
        rows = self.database.read("SELECT value FROM remembered WHERE name = ?", name)
        return next((value for (value,) in rows), "")

    def set_value(self, name: str, value: str) -> None:
        self.database.write_queue.add(_SetValue(self.database, name, replace_lone_surrogates(value)))
