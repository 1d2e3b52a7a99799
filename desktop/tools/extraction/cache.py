"""Extracted values, keyed by a digest of the item and the request, so that a repeated job pays nothing twice."""

import json
import time
from pathlib import Path

from desktop.agent.messages import JsonObject
from desktop.store.database import Database

MAX_AGE_SECONDS = 30 * 24 * 3600

MIGRATIONS = {"001-results": "CREATE TABLE results (key TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL)"}


class ExtractionCache:
    """Every method blocks."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, MIGRATIONS)
        self.database.execute_sql("DELETE FROM results WHERE time < ?", time.time() - MAX_AGE_SECONDS)

    def get_values(self, key: str) -> JsonObject | None:
        rows = self.database.execute_sql("SELECT body FROM results WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def store_values(self, key: str, values: JsonObject) -> None:
        self.database.execute_sql("REPLACE INTO results VALUES (?, ?, ?)", key, time.time(), json.dumps(values))
