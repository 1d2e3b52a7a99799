"""The local copy of every calendar and address book, indexed by time."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from desktop.store.database import Database
from desktop.tools.calendar.dav.collections import Collection, CollectionKind, Resource
from desktop.tools.calendar.events import EventDetails, IndexedResource, Occurrence, Participant
from desktop.tools.calendar.times import parse_iso_time, to_datetime
from desktop.tools.mail.extensions import AddressBookEntry

# Floating and all-day times are indexed as UTC, so a query is widened by more than any UTC offset.
QUERY_MARGIN_SECONDS = 2 * 86_400

MIGRATIONS = {
    "001-cache": """
        CREATE TABLE collections (
            id INTEGER PRIMARY KEY, account TEXT NOT NULL, kind TEXT NOT NULL, url TEXT NOT NULL, name TEXT NOT NULL,
            is_writable INTEGER NOT NULL, version TEXT NOT NULL DEFAULT '', synced_at REAL NOT NULL DEFAULT 0,
            UNIQUE (account, kind, url)
        );
        CREATE TABLE resources (
            id TEXT PRIMARY KEY, collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
            url TEXT NOT NULL, etag TEXT NOT NULL, uid TEXT NOT NULL, error TEXT NOT NULL,
            series_start REAL, series_end REAL, window_start REAL, window_end REAL,
            details TEXT NOT NULL, series_text TEXT
        );
        CREATE INDEX resources_by_collection ON resources (collection);
        CREATE INDEX resources_by_uid ON resources (uid);
        CREATE INDEX resources_with_error ON resources (collection) WHERE error != '';
        CREATE INDEX series ON resources (series_start, series_end, window_start, window_end)
            WHERE series_start IS NOT NULL;
        CREATE TABLE occurrences (
            resource TEXT NOT NULL REFERENCES resources ON DELETE CASCADE, details_index INTEGER NOT NULL,
            recurrence_id TEXT NOT NULL, start_text TEXT NOT NULL, end_text TEXT NOT NULL,
            start_time REAL NOT NULL, end_time REAL NOT NULL
        );
        CREATE INDEX occurrences_by_resource ON occurrences (resource);
        CREATE INDEX occurrences_by_time ON occurrences (end_time, start_time)
    """
}

_COLLECTION_COLUMNS = "c.id, c.account, c.url, c.name, c.is_writable, c.version, c.synced_at"


class CachedCollection(NamedTuple):
    id: int
    account_key: str
    url: str
    name: str
    is_writable: bool
    version: str
    synced_at: float


def compute_resource_id(collection: CachedCollection, url: str) -> str:
    """Return an id that stays the same if the cache is rebuilt."""
    return hashlib.sha256(f"{collection.account_key} {url}".encode()).hexdigest()[:12]


class CalendarCache:
    def __init__(self, path: Path) -> None:
        self.database = Database(path, MIGRATIONS)

    def delete_other_accounts(self, account_keys: Sequence[str]) -> None:
        sql = "DELETE FROM collections WHERE account NOT IN (SELECT value FROM json_each(?))"
        self.database.execute_sql(sql, json.dumps(account_keys))

    def list_collections(self, account_key: str, kind: CollectionKind) -> list[CachedCollection]:
        sql = f"SELECT {_COLLECTION_COLUMNS} FROM collections c WHERE account = ? AND kind = ? ORDER BY url"
        return [CachedCollection(*row) for row in self.database.read(sql, account_key, kind)]

    def replace_collections(self, account_key: str, kind: CollectionKind, collections: Sequence[Collection]) -> None:
        with self.database.transaction() as connection:
            connection.execute(
                "DELETE FROM collections WHERE account = ? AND kind = ? "
                "AND url NOT IN (SELECT value FROM json_each(?))",
                (account_key, kind, json.dumps([collection.url for collection in collections])),
            )
            connection.executemany(
                "INSERT INTO collections (account, kind, url, name, is_writable) VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET name = excluded.name, is_writable = excluded.is_writable",
                [(account_key, kind, item.url, item.name, item.is_writable) for item in collections],
            )

    def mark_synced(self, collection: CachedCollection, version: str, timestamp: float) -> None:
        sql = "UPDATE collections SET version = ?, synced_at = ? WHERE id = ?"
        self.database.execute_sql(sql, version, timestamp, collection.id)

    def has_synced_calendar(self) -> bool:
        return bool(self.database.read("SELECT 1 FROM collections WHERE kind = 'calendar' AND synced_at > 0"))

    def count_resources(self, collection: CachedCollection) -> int:
        return int(self.database.read("SELECT count(*) FROM resources WHERE collection = ?", collection.id)[0][0])

    def get_etags(self, collection: CachedCollection) -> dict[str, str]:
        return dict(self.database.read("SELECT url, etag FROM resources WHERE collection = ?", collection.id))

    def delete_resources(self, collection: CachedCollection, urls: Iterable[str]) -> None:
        with self.database.transaction() as connection:
            resource_ids = [(compute_resource_id(collection, url),) for url in urls]
            connection.executemany("DELETE FROM resources WHERE id = ?", resource_ids)

    def store_resources(
        self,
        collection: CachedCollection,
        resources: Iterable[tuple[Resource, IndexedResource]],
        window: tuple[float, float],
    ) -> None:
        with self.database.transaction() as connection:
            for resource, indexed in resources:
                resource_id = compute_resource_id(collection, resource.url)
                details = list(dict.fromkeys(occurrence.details for occurrence in indexed.occurrences))
                connection.execute("DELETE FROM resources WHERE id = ?", (resource_id,))
                connection.execute(
                    "INSERT INTO resources VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        *(resource_id, collection.id, resource.url, resource.etag, indexed.uid, indexed.error),
                        *(indexed.series_range or (None, None)),
                        *window,
                        json.dumps(indexed.contact or details),
                        resource.text if indexed.series_range else None,
                    ),
                )
                connection.executemany(
                    "INSERT INTO occurrences VALUES (?, ?, ?, ?, ?, ?, ?)",
                    [
                        (
                            *(resource_id, details.index(occurrence.details), occurrence.recurrence_id),
                            *(value.isoformat() for value in (occurrence.start, occurrence.end)),
                            *(to_datetime(value, UTC).timestamp() for value in (occurrence.start, occurrence.end)),
                        )
                        for occurrence in indexed.occurrences
                    ],
                )

    def list_unexpanded_series(self, start: float, end: float) -> dict[CachedCollection, list[Resource]]:
        """Return the series that may occur from `start` to `end`, but were expanded for a different window."""
        rows = self.database.read(
            f"SELECT r.url, etag, series_text, {_COLLECTION_COLUMNS} FROM resources r INDEXED BY series "
            "JOIN collections c ON c.id = collection "
            "WHERE series_start < ?2 AND series_end > ?1 AND (window_start > ?1 OR window_end < ?2)",
            start - QUERY_MARGIN_SECONDS,
            end + QUERY_MARGIN_SECONDS,
        )
        resources: dict[CachedCollection, list[Resource]] = {}
        for row in rows:
            resources.setdefault(CachedCollection(*row[3:]), []).append(Resource(*row[:3]))
        return resources

    def list_occurrences(self, start: float, end: float) -> list[Occurrence]:
        rows = self.database.read(
            "SELECT start_text, end_text, details -> details_index, recurrence_id, resource, name FROM occurrences "
            "JOIN resources r ON r.id = resource JOIN collections c ON c.id = collection "
            "WHERE end_time > ? AND start_time < ?",
            start - QUERY_MARGIN_SECONDS,
            end + QUERY_MARGIN_SECONDS,
        )
        occurrences = (
            Occurrence(parse_iso_time(row[0]), parse_iso_time(row[1]), _decode_details(row[2]), *row[3:])
            for row in rows
        )
        return sorted(
            (occurrence for occurrence in occurrences if occurrence.overlaps_range(start, end)),
            key=lambda occurrence: (occurrence.timestamps, occurrence.details.title),
        )

    def find_resources(self, *, resource_id: str = "", uid: str = "") -> list[tuple[CachedCollection, str]]:
        """Return the collection and URL of each calendar resource with `resource_id` or `uid`."""
        rows = self.database.read(
            f"SELECT r.url, {_COLLECTION_COLUMNS} FROM resources r JOIN collections c ON c.id = collection "
            f"WHERE kind = 'calendar' AND {'uid' if uid else 'r.id'} = ? ORDER BY is_writable DESC",
            uid or resource_id,
        )
        return [(CachedCollection(*row[1:]), row[0]) for row in rows]

    def list_contacts(self) -> list[AddressBookEntry]:
        rows = self.database.read(
            "SELECT details FROM collections c JOIN resources ON c.id = collection "
            "WHERE kind = 'addressbook' AND error = ''"
        )
        contacts = (json.loads(text) for (text,) in rows)
        return [AddressBookEntry(name, tuple(addresses), details) for name, addresses, details in contacts]

    def list_errors(self, collection: CachedCollection) -> list[str]:
        sql = "SELECT error FROM resources WHERE collection = ? AND error != ''"
        return [error for (error,) in self.database.read(sql, collection.id)]


def _decode_details(text: str) -> EventDetails:
    title, location, description, organizer, attendees, *rest = json.loads(text)
    participants = tuple(Participant(*attendee) for attendee in attendees)
    return EventDetails(title, location, description, organizer and Participant(*organizer), participants, *rest)
