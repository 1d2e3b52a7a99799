"""Chat storage. A chat is an append-only tree of messages, and its head is the last message of the current branch."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import EllipsisType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

lazy import filelock

from desktop.agent.messages import Message, UserMessage, replace_lone_surrogates
from desktop.agent.session import ChatError
from desktop.store.chat_writes import FIRST_PROVISIONAL_ID, AppendMessage, ReleaseLock, UpdateChat, read_message_tree
from desktop.store.codec import DECODE_ERRORS, UnknownKindError, dump_json, load_json
from desktop.store.database import Database, StoreError
from desktop.store.message_codecs import MESSAGE_CODECS
from desktop.store.search import get_search_text

MAX_TITLE_CHARACTERS = 60
_COLUMNS = ("id", "title", "model", "updated", "head", "waiting", "pinned", "binned", "project")
_GREETING_PATTERN = re.compile(
    r"^(((hi|hello|hey)[,!.]|please,?|(can|could|would|will) you|i (want|need) you to) +(?=\w))+", re.I
)


class ChatRecord(NamedTuple):
    """One row of the `chats` table."""

    id: str
    title: str
    model: str
    updated_at: float
    head_id: int | None
    is_awaiting_approval: bool
    is_pinned: bool
    is_trashed: bool
    project: str  # its name, or "" for none


class ChatStore:
    """Stores chats. Writes are queued, and reads include the queued writes.

    Only `delete_chat`, `mark_automation_run` and `get_call_ids` wait for the database's write lock.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._file_locks: WeakValueDictionary[str, filelock.BaseFileLock] = WeakValueDictionary()
        self._file_locks_mutex = threading.Lock()

    def list_chats(self, is_trashed: bool = False) -> list[ChatRecord]:
        """Return the chats in or outside the trash: pinned chats first, then the most recently updated."""
        chats = [
            chat for chat in self._select_chats("binned = ?", is_trashed).values() if chat.is_trashed == is_trashed
        ]
        return sorted(chats, key=lambda chat: (chat.is_pinned, chat.updated_at), reverse=True)

    def mark_automation_run(self, chat_id: str) -> None:
        """Record that an automation starts the chat `chat_id`. Call this on a worker thread."""
        self.database.execute_sql("INSERT INTO automation_runs VALUES (?)", chat_id)

    def list_automation_run_ids(self) -> set[str]:
        return {chat_id for (chat_id,) in self.database.read("SELECT chat FROM automation_runs")}

    def get_chat(self, chat_id: str) -> ChatRecord | None:
        return self._select_chats("id = ?", chat_id).get(chat_id)

    def update_chat(
        self,
        chat_id: str,
        *,
        title: str | EllipsisType = ...,
        model: str | EllipsisType = ...,
        updated: float | EllipsisType = ...,
        head: int | EllipsisType | None = ...,
        waiting: bool | EllipsisType = ...,
        pinned: bool | EllipsisType = ...,
        binned: bool | EllipsisType = ...,
        project: str | EllipsisType = ...,
    ) -> None:
        """Queue an update of the given columns. The keyword arguments are the column names in `migrations.py`."""
        if isinstance(head, int) and head >= FIRST_PROVISIONAL_ID:
            raise StoreError("That message is not saved yet. Try again in a moment.")
        values = {
            "title": replace_lone_surrogates(title),
            "model": model,
            "updated": updated,
            "head": head,
            "waiting": waiting,
            "pinned": pinned,
            "binned": binned,
            "project": project,
        }
        columns = {name: value for name, value in values.items() if value is not ...}
        self.database.write_queue.add(UpdateChat(self.database, chat_id, columns))

    async def flush(self, chat_id: str) -> None:
        """Wait until the chat's queued writes are committed, or raise StoreError."""
        await self.database.write_queue.flush(chat_id)

    def delete_chat(self, chat_id: str) -> None:
        """Delete the chat permanently, overwriting its content on disk. Call this on a worker thread."""
        execute_sql = self.database.execute_sql
        self.database.write_queue.flush_blocking(chat_id)  # a write that is still queued would recreate the chat
        execute_sql("PRAGMA secure_delete = ON")
        with self.database.transaction():
            execute_sql("DELETE FROM words WHERE rowid IN (SELECT id FROM messages WHERE chat = ?)", chat_id)
            execute_sql("DELETE FROM remembered WHERE name IN (?, ?)", f"draft/{chat_id}", f"draft/{chat_id}/files")
            execute_sql("DELETE FROM automation_runs WHERE chat = ?", chat_id)
            execute_sql("DELETE FROM chats WHERE id = ?", chat_id)
            execute_sql("INSERT INTO words (words) VALUES ('optimize')")  # purges the deleted words from the index
        execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        for backup_path in self.database.path.parent.glob(f"{self.database.path.name}.before-*"):
            backup_path.unlink(missing_ok=True)  # a copy from before a migration would still hold the chat

    def append_message(self, chat_id: str, message: Message, model: str) -> None:
        """Queue `message` for the end of the chat's current branch."""
        kind, body = MESSAGE_CODECS.encode_value(message)
        write = AppendMessage(
            database=self.database,
            key=chat_id,
            kind=kind,
            body=dump_json(body),
            search_text=get_search_text(message),
            title=_derive_title(message) if isinstance(message, UserMessage) else None,
            model=model,
            timestamp=time.time(),
        )
        self.database.write_queue.add(write)

    def load_messages(self, chat_id: str) -> list[Message]:
        """Return the messages of the current branch. Following parent ids here takes half as long as in SQL."""
        message_id, rows = read_message_tree(self.database, chat_id, with_bodies=True)
        branch = []
        try:
            while message_id is not None:
                message_id, kind, body = rows.pop(message_id)
                branch.append(MESSAGE_CODECS.decode_value(kind, load_json(body)))
            return branch[::-1]
        except UnknownKindError:
            raise StoreError("This chat was written by a newer Sayso. Upgrade Sayso to open it.") from None
        except DECODE_ERRORS:
            raise self.database.build_corruption_error("a message of this chat cannot be read") from None

    def load_message_times(self, chat_id: str) -> list[float]:
        """Return the time of each committed message of the current branch."""
        rows = self.database.read("SELECT id, parent, time FROM messages WHERE chat = ?", chat_id)
        parents_and_times = {message_id: (parent_id, timestamp) for message_id, parent_id, timestamp in rows}
        message_id = chat.head_id if (chat := self.get_chat(chat_id)) else None
        times = []
        while message_id in parents_and_times:
            message_id, timestamp = parents_and_times.pop(message_id)
            times.append(timestamp)
        return times[::-1]

    def get_call_ids(self, chat_id: str) -> list[str]:
        """Return the id of every tool call on any branch of the chat. Call this on a worker thread."""
        calls = "messages, json_each(CASE WHEN json_valid(body) THEN body END, '$.calls') AS call"
        select = f"SELECT json_extract(call.value, '$.id') FROM {calls} WHERE chat = ? AND kind = 'Reply'"
        return [call_id for (call_id,) in self.database.execute_sql(select, chat_id)]

    @contextmanager
    def lock_chat(self, chat_id: str) -> Iterator[None]:
        """Hold the chat's file lock during the block, and afterwards until its queued writes are committed.

        Raise ChatError if another process holds the lock. The operating system releases it after a crash.
        """
        try:
            with self._file_locks_mutex:
                path = self.database.path.parent / "locks" / chat_id
                lock = self._file_locks.setdefault(chat_id, filelock.FileLock(path, blocking=False, thread_local=False))
                lock.acquire()  # reentrant, because the previous turn's release may still be queued
        except filelock.Timeout:
            raise ChatError(
                "This chat is running in another Sayso window or terminal. Finish it there first."
            ) from None
        except OSError as error:
            raise self.database.translate_error(error) from None

        def release_lock() -> None:
            with self._file_locks_mutex:
                lock.release()

        try:
            yield
        finally:
            if self.database.write_queue.get_pending(chat_id):
                self.database.write_queue.add(ReleaseLock(chat_id, release_lock))
            else:
                release_lock()

    def _select_chats(self, condition: str, value: object) -> dict[str, ChatRecord]:
        """Return, by id, the chats that match `condition` and those with queued writes, with those writes applied."""
        pending_writes = self.database.write_queue.get_pending()
        select = f"""SELECT {", ".join(_COLUMNS)} FROM chats
                     WHERE {condition} OR id IN (SELECT value FROM json_each(?))"""
        result = self.database.read(select, value, json.dumps(list({write.key for write in pending_writes})))
        rows = {row[0]: dict(zip(_COLUMNS, row, strict=True)) for row in result}
        for write in pending_writes:
            if isinstance(write, AppendMessage | UpdateChat):
                write.update_rows(rows)
        return {chat_id: _decode_chat(row) for chat_id, row in rows.items()}


def _decode_chat(row: dict[str, Any]) -> ChatRecord:
    return ChatRecord(
        id=row["id"],
        title=row["title"],
        model=row["model"],
        updated_at=row["updated"],
        head_id=row["head"],
        is_awaiting_approval=row["waiting"],
        is_pinned=row["pinned"],
        is_trashed=row["binned"],
        project=row.get("project", ""),
    )


def _derive_title(first_message: UserMessage) -> str:
    """Return the first sentence of `first_message` without its greeting. A model request would cost time and money."""
    request = _GREETING_PATTERN.sub("", first_message.text[:400].strip())
    sentence = " ".join(re.split(r"(?<=\w{3})[.!](?:\s|$)|(?<=\?)\s|[。\n]", request)[0].split())
    title = sentence[:1].upper() + sentence[1:]
    if not title:
        title = first_message.attachments[0].name if first_message.attachments else "New chat"
    if len(title) <= MAX_TITLE_CHARACTERS:
        return title
    return title[:MAX_TITLE_CHARACTERS].rsplit(" ", 1)[0] + "…"
