"""The SQLite half of the index: each document's metadata and extracted text. The inverted index is derived from it."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# The index is a cache, so it has no migrations. Increase this when the schema or the terms change, to rebuild it.
SCHEMA_VERSION = 1
CATALOG_FILE_NAME = "catalog.db"
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS documents (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key BLOB NOT NULL UNIQUE,
        signature TEXT NOT NULL,
        name TEXT NOT NULL,
        label TEXT NOT NULL,
        extension TEXT NOT NULL,
        timestamp INTEGER NOT NULL,
        skip_reason TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS skipped_documents ON documents (key) WHERE skip_reason != '';
    CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, text BLOB NOT NULL);
    -- The ids whose insertion or deletion has not been committed to the inverted index.
    CREATE TABLE IF NOT EXISTS pending (sequence INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TRIGGER IF NOT EXISTS on_insert AFTER INSERT ON documents BEGIN
        INSERT INTO pending (id) VALUES (new.id);
    END;
    CREATE TRIGGER IF NOT EXISTS on_delete AFTER DELETE ON documents BEGIN
        INSERT INTO pending (id) VALUES (old.id);
        DELETE FROM texts WHERE id = old.id;
    END;
    PRAGMA user_version = {SCHEMA_VERSION};
    COMMIT;
"""
_COLUMNS = "key, signature, name, label, extension, timestamp, skip_reason"


class IndexCorruptError(Exception):
    """The stored index cannot be used, and must be rebuilt."""


@dataclass(frozen=True)
class Document:
    """A file, a mail or an attachment."""

    key: bytes  # from `build_file_key` or `build_mail_key`
    signature: str = ""  # changes when the content does
    name: str = ""  # the file name or subject; empty for an entry that must never be a hit
    label: str = ""  # the parent directories or the sender, which are searched at a low weight
    extension: str = ""
    timestamp: int = 0
    skip_reason: str = ""  # user-facing; set if some or all of the content is not indexed
    text: str = ""


FILE_KEY_PREFIX = b"f"
MAIL_KEY_PREFIX = b"m"


def build_file_key(path: str) -> bytes:
    return FILE_KEY_PREFIX + os.fsencode(path)


def build_directory_prefix(directory: str) -> bytes:
    """Return the prefix that the keys of all files below `directory` share."""
    return build_file_key(os.path.join(directory, ""))


def parse_file_key(key: bytes) -> str:
    return os.fsdecode(key[1:])


def build_file_signature(stat_result: os.stat_result) -> str:
    """Include ctime, which also changes with the permissions and when a program restores mtime."""
    return f"{stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}"


class Catalog:
    """One connection to the catalog, for use on one thread. Several processes may have the file open."""

    def __init__(self, directory: Path) -> None:
        self._connection = sqlite3.connect(directory / CATALOG_FILE_NAME, timeout=60, isolation_level=None)
        try:
            self._connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            ((version,),) = self._connection.execute("PRAGMA user_version")
            if not version:
                self._connection.executescript(_SCHEMA)
            elif version != SCHEMA_VERSION:
                raise IndexCorruptError(f"The catalog has schema version {version}, not {SCHEMA_VERSION}.")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def put_documents(self, documents: Iterable[Document]) -> None:
        """Insert `documents` in one transaction, replacing those with the same keys."""
        rows = [(document, zlib.compress(document.text.encode(errors="replace"), 1)) for document in documents]
        with self._begin_transaction() as connection:
            for document, compressed_text in rows:
                connection.execute("DELETE FROM documents WHERE key = ?", (document.key,))
                name, label, extension = (
                    value.encode(errors="replace").decode()
                    for value in (document.name, document.label, document.extension)
                )
                cursor = connection.execute(
                    f"INSERT INTO documents ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (
                        document.key,
                        document.signature,
                        name,
                        label,
                        extension,
                        document.timestamp,
                        document.skip_reason,
                    ),
                )
                connection.execute("INSERT INTO texts VALUES (?, ?)", (cursor.lastrowid, compressed_text))

    def delete_documents(self, keys: Sequence[bytes]) -> None:
        if keys:
            with self._begin_transaction() as connection:
                connection.executemany("DELETE FROM documents WHERE key = ?", [(key,) for key in keys])

    def get_document(self, document_id: int) -> Document | None:
        return self._select_document("id", document_id)

    def get_document_by_key(self, key: bytes) -> Document | None:
        return self._select_document("key", key)

    def get_signatures(self, prefix: bytes) -> dict[bytes, str]:
        """Return the signature of each document whose key starts with `prefix`."""
        select = "SELECT key, signature FROM documents WHERE key >= ? AND key < ?"
        return dict(self._connection.execute(select, _get_key_range(prefix)))

    def list_keys_outside(self, prefix: bytes, retained_prefixes: Sequence[bytes]) -> list[bytes]:
        """Return the keys that start with `prefix` and with none of `retained_prefixes`, which are longer."""
        start, end = _get_key_range(prefix)
        bounds = [start, *(bound for other in sorted(set(retained_prefixes)) for bound in _get_key_range(other)), end]
        select = "SELECT key FROM documents WHERE key >= ? AND key < ?"
        gaps = zip(bounds[::2], bounds[1::2], strict=True)
        return [key for gap in gaps for (key,) in self._connection.execute(select, gap)]

    def get_skip_reasons(self, prefix: bytes) -> dict[bytes, str]:
        select = """SELECT key, skip_reason FROM documents INDEXED BY skipped_documents
                    WHERE skip_reason != '' AND key >= ? AND key < ?"""
        return dict(self._connection.execute(select, _get_key_range(prefix)))

    def count_documents(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM documents").fetchone()[0])

    def count_searchable_documents(self, prefix: bytes) -> int:
        select = "SELECT count(*) FROM documents WHERE key >= ? AND key < ? AND name != ''"
        return int(self._connection.execute(select, _get_key_range(prefix)).fetchone()[0])

    def list_ids(self) -> list[int]:
        return [document_id for (document_id,) in self._connection.execute("SELECT id FROM documents")]

    def get_pending_ids(self) -> tuple[int, set[int]]:
        """Return the last sequence number, for `clear_pending_ids`, and the ids changed up to it."""
        rows = self._connection.execute("SELECT sequence, id FROM pending ORDER BY sequence").fetchall()
        return (rows[-1][0] if rows else 0), {document_id for _, document_id in rows}

    def clear_pending_ids(self, last_sequence: int) -> None:
        self._connection.execute("DELETE FROM pending WHERE sequence <= ?", (last_sequence,))

    def get_state(self, name: str) -> object:
        """Return the JSON value stored as `name`, or None."""
        row = self._connection.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def set_state(self, name: str, value: object) -> None:
        self._connection.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (name, json.dumps(value)))

    def truncate_log(self) -> None:
        """Empty the write-ahead log, which can still hold deleted text."""
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def check_integrity(self) -> None:
        """Read the whole file, and raise IndexCorruptError if it is inconsistent."""
        if (result := self._connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise IndexCorruptError(result)

    def _select_document(self, column: str, value: object) -> Document | None:
        select = f"SELECT {_COLUMNS}, text FROM documents JOIN texts USING (id) WHERE {column} = ?"
        if not (row := self._connection.execute(select, (value,)).fetchone()):
            return None
        key, signature, name, label, extension, timestamp, skip_reason, compressed_text = row
        try:
            text = zlib.decompress(compressed_text).decode()
        except zlib.error as error:
            raise IndexCorruptError(str(error)) from error
        return Document(key, signature, name, label, extension, timestamp, skip_reason, text)

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection


def _get_key_range(prefix: bytes) -> tuple[bytes, bytes]:
    return prefix, prefix[:-1] + bytes([prefix[-1] + 1])
