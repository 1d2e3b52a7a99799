"""Standing permissions, for one chat or for all of them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from desktop.agent.approval.policy import Grant
from desktop.agent.approval.requests import ApprovalScope
from desktop.store.database import Database

_ALL_CHATS_KEY = "grants"  # the write queue's key for grants that belong to no chat


@dataclass(frozen=True)
class StoredGrant:
    id: int
    chat_id: str | None  # None if the grant applies to every chat
    grant: Grant


@dataclass(eq=False)
class _AddGrant:
    database: Database
    key: str
    stored_grant: StoredGrant

    def execute(self) -> None:
        grant = self.stored_grant.grant
        insert = "INSERT INTO grants (id, chat, kind, target, label) VALUES (?, ?, ?, ?, ?)"
        self.database.execute_sql(
            insert, self.stored_grant.id, self.stored_grant.chat_id, grant.kind, grant.target, grant.label
        )


@dataclass(eq=False)
class _RevokeGrant:
    database: Database
    key: str
    grant_id: int

    def execute(self) -> None:
        self.database.execute_sql("DELETE FROM grants WHERE id = ?", self.grant_id)


class GrantStore:
    """Stores grants without waiting for the write lock. A change applies at once, and `flush` makes it durable."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._last_id = 0

    def list_grants(self) -> list[StoredGrant]:
        pending_writes = self.database.write_queue.get_pending()
        rows = self.database.read("SELECT id, chat, kind, target, label FROM grants ORDER BY id")
        grants = {
            grant_id: StoredGrant(id=grant_id, chat_id=chat_id, grant=Grant(kind=kind, target=target, label=label))
            for grant_id, chat_id, kind, target, label in rows
        }
        for write in pending_writes:
            if isinstance(write, _AddGrant):
                grants[write.stored_grant.id] = write.stored_grant
            elif isinstance(write, _RevokeGrant):
                grants.pop(write.grant_id, None)
        return list(grants.values())

    def get_chat_grants(self, chat_id: str) -> list[Grant]:
        """Return the grants for `chat_id` and those for every chat."""
        return [stored_grant.grant for stored_grant in self.list_grants() if stored_grant.chat_id in (None, chat_id)]

    def add_grant(self, chat_id: str | None, grant: Grant) -> None:
        """Add `grant` for `chat_id`, or for every chat if `chat_id` is None."""
        # The id comes from the clock and not from SQLite, so that a grant can be revoked while it is still queued.
        self._last_id = max(self._last_id + 1, time.time_ns())
        stored_grant = StoredGrant(id=self._last_id, chat_id=chat_id, grant=grant)
        self.database.write_queue.add(_AddGrant(self.database, chat_id or _ALL_CHATS_KEY, stored_grant))

    def revoke_grant(self, grant_id: int) -> None:
        for stored_grant in self.list_grants():
            if stored_grant.id == grant_id:
                self.database.write_queue.add(
                    _RevokeGrant(self.database, stored_grant.chat_id or _ALL_CHATS_KEY, grant_id)
                )

    async def flush(self) -> None:
        """Wait until every added or revoked grant is stored, or raise StoreError."""
        queue = self.database.write_queue
        for key in {write.key for write in queue.get_pending() if isinstance(write, _AddGrant | _RevokeGrant)}:
            await queue.flush(key)


@dataclass(frozen=True)
class ChatGrants:
    """The grants that apply to one chat. They are read on every call, so that a revocation applies at once."""

    store: GrantStore
    chat_id: str
    get_settings_grants: Callable[[], Sequence[Grant]]

    def list_grants(self) -> list[Grant]:
        return [*self.get_settings_grants(), *self.store.get_chat_grants(self.chat_id)]

    def add_grants(self, grants: Sequence[Grant], scope: ApprovalScope) -> None:
        for grant in grants:
            self.store.add_grant(self.chat_id if scope == "chat" else None, grant)
