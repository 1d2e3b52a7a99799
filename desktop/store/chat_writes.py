"""The deferred writes of a chat, and reading its message tree as it will be once they are committed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from desktop.store.database import Database
from desktop.store.fulltext import normalize_for_index

FIRST_PROVISIONAL_ID = 2**62  # above every id that SQLite assigns

type MessageRow = tuple[int | None, str, str]  # parent id, kind, body


@dataclass(eq=False)
class AppendMessage:
    """Appends a message after the chat's head. With a `title`, it also creates or untrashes the chat."""

    database: Database
    key: str  # the chat id
    kind: str
    body: str
    search_text: str
    title: str | None
    model: str
    timestamp: float
    message_id: int | None = None  # set before the commit, so that a reader can recognize the row

    def execute(self) -> None:
        execute_sql = self.database.execute_sql
        try:
            with self.database.transaction():
                if self.title is not None:
                    insert = "INSERT INTO chats (id, title, model, updated) VALUES (?, ?, ?, ?)"
                    upsert = f"{insert} ON CONFLICT DO UPDATE SET binned = 0"
                    execute_sql(upsert, self.key, self.title, self.model, self.timestamp)
                insert = """INSERT INTO messages (chat, parent, kind, time, body)
                            SELECT id, head, ?, ?, ? FROM chats WHERE id = ? RETURNING id"""
                for (message_id,) in execute_sql(insert, self.kind, self.timestamp, self.body, self.key):
                    self.message_id = message_id
                    update = "UPDATE chats SET head = ?, updated = ?, model = ? WHERE id = ?"
                    execute_sql(update, message_id, self.timestamp, self.model, self.key)
                    if self.search_text:
                        execute_sql(
                            "INSERT INTO words (rowid, text) VALUES (?, ?)",
                            message_id,
                            normalize_for_index(self.search_text),
                        )
        except BaseException:
            self.message_id = None
            raise

    def update_rows(self, rows: dict[str, dict[str, Any]]) -> None:
        """Apply this write to `rows`, the `chats` table by id. The head stays at the last committed message."""
        if self.title is not None:
            new_row = {"id": self.key, "title": self.title, "head": None, "waiting": False, "pinned": False}
            rows.setdefault(self.key, new_row)["binned"] = False
        if row := rows.get(self.key):
            row.update({"updated": self.timestamp, "model": self.model, "head": self.message_id or row["head"]})


@dataclass(eq=False)
class UpdateChat:
    """Sets `columns` in the chat's row."""

    database: Database
    key: str  # the chat id
    columns: dict[str, Any]

    def execute(self) -> None:
        assignments = ", ".join(f"{name} = ?" for name in self.columns)
        self.database.execute_sql(f"UPDATE chats SET {assignments} WHERE id = ?", *self.columns.values(), self.key)

    def update_rows(self, rows: dict[str, dict[str, Any]]) -> None:
        if self.key in rows:
            rows[self.key].update(self.columns)


@dataclass(eq=False)
class ReleaseLock:
    """Releases a chat's file lock after its earlier writes, so that no other process can append before them."""

    key: str  # the chat id
    release: Callable[[], None]

    def execute(self) -> None:
        self.release()


def read_message_tree(
    database: Database, chat_id: str, *, with_bodies: bool
) -> tuple[int | None, dict[int, MessageRow]]:
    """Return the chat's head and its messages by id. A queued message has a provisional id."""
    pending_writes = database.write_queue.get_pending(chat_id)
    head_id = next((head_id for (head_id,) in database.read("SELECT head FROM chats WHERE id = ?", chat_id)), None)
    content_columns = "kind, body" if with_bodies else "'', ''"
    rows = database.read(f"SELECT id, parent, {content_columns} FROM messages WHERE chat = ?", chat_id)
    messages = {message_id: (parent_id, kind, body) for message_id, parent_id, kind, body in rows}
    queued_messages: dict[int, MessageRow] = {}
    for write in pending_writes:
        if isinstance(write, UpdateChat):
            head_id = write.columns.get("head", head_id)
        elif isinstance(write, AppendMessage):
            if (message_id := write.message_id) is None or message_id not in messages:
                message_id = FIRST_PROVISIONAL_ID + len(queued_messages)
                queued_messages[message_id] = (head_id, write.kind, write.body)
            head_id = message_id
    return head_id, messages | queued_messages
