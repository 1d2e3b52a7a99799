"""Short mail ids for the model. An id encodes a folder, its UIDVALIDITY and a UID, so it is never reused."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from desktop.agent.tool import ToolError
from desktop.store.database import Database
from desktop.tools.mail.accounts.registry import AccountClient, AccountRegistry
from desktop.tools.mail.imap.client import FolderNotFoundError, ImapConnection
from desktop.tools.mail.imap.syntax import FetchResult

MIGRATIONS = {
    "001-places": """
        CREATE TABLE places (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            mailbox TEXT NOT NULL,
            folder TEXT NOT NULL,
            validity INTEGER NOT NULL,
            UNIQUE (mailbox, folder, validity)
        )
    """
}
_CHECKSUM_ALPHABET = "abcdefghijkmnpqrstuvwxyz"


class StaleMessageIdError(ToolError):
    """The ids are valid, but their messages were moved or deleted."""

    def __init__(self, ids: list[str]) -> None:
        id_list = ", ".join(ids[:10])
        if len(ids) > 10:
            id_list += f" and {len(ids) - 10} more"
        super().__init__(f"No mail is at {id_list} any more: it was moved or deleted. Search again for its new id.")


@dataclass(frozen=True)
class MailboxRef:
    """A folder of an account at one UIDVALIDITY. It is a row of the `places` table."""

    row_id: int
    account_identity: str  # see AccountClient.identity
    folder: str
    uid_validity: int

    def format_mail_id(self, uid: int) -> str:
        """Return the id for `uid`. It ends in a checksum, so that a mistyped id does not select another message."""
        checksum = zlib.crc32(f"{self.account_identity} {self.folder} {self.uid_validity} {uid}".encode())
        return f"{self.row_id}m{uid}{_CHECKSUM_ALPHABET[checksum % 24]}{_CHECKSUM_ALPHABET[checksum // 24 % 24]}"

    def fetch_messages(self, imap: ImapConnection, uids: list[int], items: str) -> dict[int, FetchResult]:
        """Fetch `items` for all of `uids`, or raise StaleMessageIdError if any is missing."""
        try:
            imap.select_folder(self.folder)
            fetched = imap.fetch_messages(uids, items) if imap.uid_validity == self.uid_validity else {}
        except FolderNotFoundError:
            fetched = {}
        if missing := [self.format_mail_id(uid) for uid in uids if uid not in fetched]:
            raise StaleMessageIdError(missing)
        return fetched


class MailIdRegistry:
    """Persists MailboxRef rows, and resolves mail ids to folders and UIDs."""

    def __init__(self, data_directory: Path, accounts: AccountRegistry) -> None:
        self.database = Database(data_directory / "mail.db", MIGRATIONS)
        self._accounts = accounts

    def get_mailbox_ref(self, account: AccountClient, imap: ImapConnection) -> MailboxRef:
        """Return the reference for the selected folder of `imap`."""
        return self.register_folder(account, imap.selected_folder, imap.uid_validity)

    def register_folder(self, account: AccountClient, folder: str, uid_validity: int) -> MailboxRef:
        """Return the reference for `folder` at `uid_validity`, inserting a row if it is new."""
        key = (account.identity, folder, uid_validity)
        select = "SELECT id FROM places WHERE mailbox = ? AND folder = ? AND validity = ?"
        if not self.database.execute_sql(select, *key):
            self.database.execute_sql("INSERT OR IGNORE INTO places (mailbox, folder, validity) VALUES (?, ?, ?)", *key)
        ((row_id,),) = self.database.execute_sql(select, *key)
        return MailboxRef(row_id=row_id, account_identity=account.identity, folder=folder, uid_validity=uid_validity)

    def resolve_ids(self, mail_ids: Iterable[str]) -> dict[MailboxRef, list[int]]:
        """Return the UIDs of `mail_ids`, grouped by folder. Raise ToolError for an invalid id."""
        rows = self.database.execute_sql("SELECT id, mailbox, folder, validity FROM places")
        mailboxes = {
            row_id: MailboxRef(row_id=row_id, account_identity=account_identity, folder=folder, uid_validity=validity)
            for row_id, account_identity, folder, validity in rows
        }
        uids: dict[MailboxRef, list[int]] = {}
        for mail_id in dict.fromkeys(raw_id.strip().removeprefix("id=") for raw_id in mail_ids):
            match = re.fullmatch(r"([0-9]{1,9})m([0-9]{1,10})[a-z]{2}", mail_id)
            mailbox = mailboxes.get(int(match[1])) if match else None
            if not match or not mailbox or mailbox.format_mail_id(int(match[2])) != mail_id:
                raise ToolError(f"{mail_id[:80]!r} is not the id of a mail. Copy one exactly from search_mail.")
            uids.setdefault(mailbox, []).append(int(match[2]))
        return uids

    def resolve_id(self, mail_id: str) -> tuple[MailboxRef, int]:
        ((mailbox, (uid,)),) = self.resolve_ids([mail_id]).items()
        return mailbox, uid

    def get_account(self, mailbox: MailboxRef) -> AccountClient:
        return self._accounts.get_by_identity(mailbox.account_identity)
