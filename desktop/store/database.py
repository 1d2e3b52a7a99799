"""One SQLite database file with named migrations.

`execute_sql` and `transaction` may wait for the write lock, so they are for worker threads. The event loop uses `read`
and `write_queue`, which never wait for it.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

from desktop.agent.session import ChatError
from desktop.store.codec import FORMAT_VERSION
from desktop.store.write_queue import WriteQueue


class StoreError(ChatError):
    """Stored data cannot be used. The message is user-facing and gives the cause and the remedy."""


def describe_quarantined_databases(directory: Path) -> list[str]:
    """Return one user-facing sentence for each corrupt database that was quarantined in `directory`."""
    return [_format_quarantine_message(path) for path in sorted(directory.glob("*.damaged-*[0-9]"))]


class Database:
    """A thread-safe SQLite database. A file that is corrupt when opened is quarantined and replaced."""

    def __init__(self, path: Path, migrations: Mapping[str, str], *, durable: bool = False) -> None:
        """Open `path` and apply each new migration in order. With `durable`, a commit also survives a power failure."""
        self.path = path
        self.corruption_message = ""  # user-facing; set if the file was quarantined
        self._lock = threading.RLock()
        self._read_lock = threading.Lock()
        self._is_in_transaction = False
        self.write_queue = WriteQueue(self._lock)
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not self._open_connection(migrations, durable):
                with FileLock(f"{path}.repair.lock"):  # another process may have replaced the file meanwhile
                    while not self._open_connection(migrations, durable):
                        self._quarantine_file()
            self._read_connection = sqlite3.connect(path, timeout=15, isolation_level=None, check_same_thread=False)
            self._read_connection.execute("PRAGMA cache_size = -256")
        except (OSError, sqlite3.Error) as error:
            raise self.translate_error(error) from None

    def execute_sql(self, sql: str, *values: Any) -> list[Any]:
        """Execute `sql` after the queued writes, and return its rows."""
        with self._lock:
            if not self._is_in_transaction:  # a rollback must not discard queued writes
                self.write_queue.execute_pending_writes()
            return self._execute(self._connection, sql, values)

    def read(self, sql: str, *values: Any) -> list[Any]:
        """Return committed rows, without queued writes. In WAL mode, this connection never waits for a writer."""
        with self._read_lock:
            return self._execute(self._read_connection, sql, values)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Run the block in a write transaction, which is rolled back if the block raises."""
        with self._lock:
            self.execute_sql("BEGIN IMMEDIATE")
            self._is_in_transaction = True
            try:
                yield self._connection
                self.execute_sql("COMMIT")
            except BaseException:
                self._connection.rollback()
                raise
            finally:
                self._is_in_transaction = False

    def close(self) -> None:
        self.write_queue.close()
        with self._lock, self._read_lock:
            self._read_connection.close()
            self._connection.close()

    def build_corruption_error(self, detail: object) -> StoreError:
        return StoreError(f"Sayso cannot use {self.path} ({detail}). It is damaged: move it aside to start afresh.")

    def _execute(self, connection: sqlite3.Connection, sql: str, values: tuple[Any, ...]) -> list[Any]:
        try:
            return connection.execute(sql, values).fetchall()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self.translate_error(error) from error

    def _open_connection(self, migrations: Mapping[str, str], durable: bool) -> bool:
        """Open and migrate the database. Return False if the file is corrupt."""
        if is_new := not self.path.exists():  # opening an existing file here would drop this process's locks on it
            self.path.touch(mode=0o600)
        self._connection = sqlite3.connect(self.path, timeout=15, isolation_level=None, check_same_thread=False)
        try:
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._connection.execute("PRAGMA foreign_keys = ON")
            self._connection.execute("PRAGMA cache_size = -256")  # KiB; the OS already caches the file
            ((format_version,),) = self._connection.execute("PRAGMA user_version").fetchall()
            if format_version > FORMAT_VERSION:
                raise self._build_newer_version_error()
            if self._get_applied_migrations() != set(migrations):
                self._apply_migrations(migrations)
            if max(format_version, 1) < FORMAT_VERSION:  # SQLite's default of 0 stands for format 1
                self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        except BaseException as error:
            self._connection.close()
            if is_new or not _is_corruption_error(error):
                raise
            return False
        return True

    def _build_newer_version_error(self) -> StoreError:
        return StoreError(f"{self.path} was written by a newer Sayso. Upgrade Sayso to open it.")

    def _get_applied_migrations(self) -> set[str]:
        execute = self._connection.execute
        has_table = execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchall()
        return {name for (name,) in execute("SELECT name FROM migrations")} if has_table else set()

    def _apply_migrations(self, migrations: Mapping[str, str]) -> None:
        with FileLock(f"{self.path}.lock"):  # two processes may start at once
            applied_names = self._get_applied_migrations()
            if applied_names - set(migrations):
                if not applied_names >= set(migrations):
                    raise self.build_corruption_error("its list of versions is garbled")
                raise self._build_newer_version_error()
            pending_names = [name for name in migrations if name not in applied_names]
            if applied_names and pending_names:
                backup_path = Path(f"{self.path}.before-{pending_names[0]}")
                backup_path.touch(mode=0o600)
                with closing(sqlite3.connect(backup_path)) as backup:
                    self._connection.backup(backup)
            self._connection.execute("PRAGMA journal_mode = WAL")
            migration_sql = "".join(
                f"{migrations[name]}; INSERT INTO migrations VALUES ('{name}');" for name in pending_names
            )
            begin_sql = "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY);"
            self._connection.executescript(f"{begin_sql} {migration_sql} COMMIT;")

    def _quarantine_file(self) -> None:
        quarantine_path = Path(f"{self.path}.damaged-{datetime.now():%Y%m%d-%H%M%S-%f}")
        for suffix in ("-wal", "-shm", ""):
            if (file_path := Path(f"{self.path}{suffix}")).exists():
                file_path.rename(f"{quarantine_path}{suffix}")
        self.corruption_message = _format_quarantine_message(quarantine_path)

    def translate_error(self, error: Exception) -> StoreError:
        """Convert an SQLite or OS `error` into a user-facing StoreError."""
        # SQLITE_ERROR means that the stored schema does not match Sayso's SQL, so it counts as corruption.
        if _is_corruption_error(error) or _get_error_code(error) == sqlite3.SQLITE_ERROR:
            return self.build_corruption_error(
                error if _get_error_code(error) else "it holds something that is not text"
            )
        return StoreError(f"Sayso cannot use {self.path} ({error}). Check the disk's space and permissions.")


def _format_quarantine_message(path: Path) -> str:
    return f"{path.stem} was damaged, so Sayso began a new one. The old one is kept as {path}."


def _get_error_code(error: BaseException) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_corruption_error(error: BaseException) -> bool:
    is_decode_error = isinstance(error, UnicodeDecodeError | sqlite3.OperationalError) and not _get_error_code(error)
    return is_decode_error or _get_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
