"""Deferred database writes, so that the event loop never waits for SQLite's write lock."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

logger = logging.getLogger(__name__)


class Write(Protocol):
    """A deferred write. Until it is committed, the store that queued it applies it to what it reads."""

    @property
    def key(self) -> str:
        """The write's group, such as a chat id. A failed write blocks later writes with the same key."""

    def execute(self) -> None: ...


class WriteQueue:
    """Executes writes in order on a background thread.

    A failed write is never dropped or reordered: it stays queued, and the next `add` or `flush` for its key retries it.
    """

    def __init__(self, connection_lock: threading.RLock) -> None:
        self._connection_lock = connection_lock
        self._executor = ThreadPoolExecutor(1, "database-writer")
        self._state_lock = threading.Lock()  # guards the next three attributes, and is never held during I/O
        self._writes: list[Write] = []
        self._errors: dict[str, Exception] = {}
        self._is_closed = False
        self._is_draining = False

    def add(self, write: Write) -> None:
        """Queue `write` and return at once."""
        with self._state_lock:
            self._writes.append(write)
            self._errors.pop(write.key, None)
            if not self._is_closed:
                self._executor.submit(self.execute_pending_writes)

    def get_pending(self, key: str | None = None) -> list[Write]:
        """Return the uncommitted writes for `key`, or for every key, oldest first.

        Call this before reading the database. A write that commits in between is then seen twice, and never missed.
        """
        with self._state_lock:
            return [write for write in self._writes if key in (None, write.key)]

    async def flush(self, key: str | None = None) -> None:
        """Wait until the writes for `key`, or for every key, are committed. Raise the error of one that fails."""
        if self.get_pending(key):
            self._clear_errors(key)
            await asyncio.wrap_future(self._executor.submit(self._drain_or_raise, key))

    def flush_blocking(self, key: str | None = None) -> None:
        """Like `flush`, for a worker thread."""
        self._clear_errors(key)
        self._drain_or_raise(key)

    def execute_pending_writes(self) -> None:
        """Execute, on the calling thread, each queued write whose key has not failed."""
        with self._connection_lock:
            if self._is_draining:  # called again by a write's own query
                return
            self._is_draining = True
            try:
                while write := self._get_next_write():
                    self._execute(write)
            finally:
                self._is_draining = False

    def close(self) -> None:
        """Make a last attempt at every queued write, and stop the thread."""
        with self._state_lock:
            self._is_closed = True
        self._executor.shutdown()
        self._clear_errors(None)
        self.execute_pending_writes()

    def _get_next_write(self) -> Write | None:
        with self._state_lock:
            return next((write for write in self._writes if write.key not in self._errors), None)

    def _execute(self, write: Write) -> None:
        try:
            write.execute()
        except Exception as error:
            logger.exception("A database write failed and stays queued")
            with self._state_lock:
                self._errors[write.key] = error
        else:
            with self._state_lock:
                self._writes.remove(write)

    def _drain_or_raise(self, key: str | None) -> None:
        writes = set(self.get_pending(key))
        while remaining := [write for write in self.get_pending(key) if write in writes]:
            if error := self._errors.get(remaining[0].key):
                raise error
            self.execute_pending_writes()

    def _clear_errors(self, key: str | None) -> None:
        with self._state_lock:
            self._errors = {
                failed_key: error for failed_key, error in self._errors.items() if key not in (None, failed_key)
            }
