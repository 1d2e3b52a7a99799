"""Indexes the mail accounts' messages and attachments, and serves them as a source of a search."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.common.formatting import format_count, format_size
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.cancellation import run_until_stopped
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.mailbox.message_ids import MailboxRef, MailIdRegistry
from desktop.tools.search.catalog import MAIL_KEY_PREFIX, Document
from desktop.tools.search.extraction import MAX_TEXT_CHARACTERS, TRUNCATED_REASON, add_extracted_text
from desktop.tools.search.index import SearchIndex
from desktop.tools.search.request import SearchHit

MAX_MESSAGE_BYTES = 50_000_000
_BATCH_MESSAGES = 200
_BATCH_BYTES = 10_000_000
_OVERSIZE_REASON = f"over {format_size(MAX_MESSAGE_BYTES)} or malformed, so only the headers are searched"


def build_mail_key(*components: str) -> bytes:
    """Join the account's identity, the folder, the mail id and the attachment's index, or the first few of them."""
    return MAIL_KEY_PREFIX + "".join(f"{component}\0" for component in components).encode(errors="replace")


def parse_mail_key(key: bytes) -> list[str]:
    return key[1:].decode().split("\0")[:-1]


def purge_removed_accounts(index: SearchIndex, accounts: Sequence[AccountClient]) -> None:
    """Remove the mail of every account that is not in `accounts`."""
    prefixes = tuple(build_mail_key(account.identity) for account in accounts)
    index.purge_documents(index.catalog.list_keys_outside(MAIL_KEY_PREFIX, prefixes))


class MailSource:
    """The mail of `accounts`, without Trash and Junk. A message never changes, so its UID decides its validity."""

    def __init__(
        self, index: SearchIndex, id_registry: MailIdRegistry, accounts: Sequence[AccountClient], context: Context
    ) -> None:
        self._index = index
        self._id_registry = id_registry
        self._context = context
        self._pending_accounts = list(accounts)
        self._names_by_identity = {account.identity: account.name for account in accounts}
        self.errors: dict[str, ToolError] = {}  # by account name
        self._missing_counts: dict[tuple[str, str], int] = {}  # by account name and folder
        self.key_prefixes = [build_mail_key(account.identity) for account in accounts]
        self.preferred_prefixes: list[bytes] = []

    def update_index(self) -> None:
        while self._pending_accounts:
            account = self._pending_accounts[0]
            try:
                self._update_account(account)
            except ToolCancelledError:
                raise
            except ToolError as error:
                self.errors[account.name] = error
            del self._pending_accounts[0]

    def verify_documents(self, documents: Sequence[Document]) -> list[Document]:
        """Return `documents`, because `update_index` has already removed the messages that the server lacks."""
        return list(documents)

    def build_hit(self, document: Document, score: float, location: str, passage: str) -> SearchHit:
        _, _, mail_id, attachment_index = parse_mail_key(document.key)
        sender, _, subject = document.label.split("\n")
        return SearchHit(
            score=score,
            name=subject if attachment_index else document.name,
            timestamp=document.timestamp,
            location=location,
            passage=passage,
            mail_id=mail_id,
            sender=sender,
            attachment_name=document.name if attachment_index else "",
        )

    def list_notices(self) -> list[str]:
        unchecked_text = "so new mail is missing, and hits may have been moved or deleted"
        notices = [
            f"The account {name} was not checked, {unchecked_text}: {error}" for name, error in self.errors.items()
        ]
        unfinished_names = {name for name, _ in self._missing_counts}
        notices += [
            f"The account {account.name} was not checked in time, {unchecked_text}. Search again."
            for account in self._pending_accounts
            if account.name not in unfinished_names
        ]
        notices += [
            f"Not searched (not indexed yet; search again, or use search_mail): {count:,} in {name}/{folder}"
            for (name, folder), count in self._missing_counts.items()
            if count
        ]
        counts_by_reason: dict[str, Counter[str]] = {}
        for prefix in self.key_prefixes:
            for key, reason in self._index.catalog.get_skip_reasons(prefix).items():
                identity, folder, *_ = parse_mail_key(key)
                counts_by_reason.setdefault(reason, Counter())[f"{self._names_by_identity[identity]}/{folder}"] += 1
        for reason, counts in counts_by_reason.items():
            items = [f"{count:,} in {folder}" for folder, count in counts.most_common(5)]
            items += [format_count(len(counts) - 5, "other folder")] if len(counts) > 5 else []
            notices.append(f"Mails or attachments not searched ({reason}): {', '.join(items)}")
        return notices

    def _run_imap[T](self, account: AccountClient, operation: Callable[[ImapConnection], T]) -> T:
        return run_until_stopped(self._context.stopped, partial(account.run_idempotent, operation))

    def _update_account(self, account: AccountClient) -> None:
        catalog = self._index.catalog
        listings = self._run_imap(account, partial(self._list_uids, account))
        folder_prefixes = tuple(build_mail_key(account.identity, mailbox.folder) for mailbox in listings)
        catalog.delete_documents(catalog.list_keys_outside(build_mail_key(account.identity), folder_prefixes))
        changed_folders = []
        for (mailbox, uids), prefix in zip(listings.items(), folder_prefixes, strict=True):
            # This entry records the listing that the folder was last completely indexed for.
            marker = Document(prefix, f"{mailbox.row_id} {mailbox.uid_validity} {len(uids)} {zlib.crc32(uids)}")
            if catalog.get_document_by_key(prefix) != marker:
                uids_by_id = {mailbox.format_mail_id(uid): uid for uid in map(int, uids.split())}
                catalog.delete_documents([prefix])
                ids_by_key = {key: parse_mail_key(key)[2] for key in catalog.get_signatures(prefix) if key != prefix}
                catalog.delete_documents([key for key, mail_id in ids_by_key.items() if mail_id not in uids_by_id])
                new_ids = uids_by_id.keys() - ids_by_key.values()
                changed_folders.append((mailbox, marker, sorted(map(uids_by_id.__getitem__, new_ids), reverse=True)))
                self._missing_counts[account.name, mailbox.folder] = len(new_ids)
        total_count = sum(len(new_uids) for *_, new_uids in changed_folders)
        progress = ProgressReporter(self._context, "Mails indexed", total_count)
        # Folders with few new messages go first, so that a large backlog does not delay them.
        for mailbox, marker, new_uids in sorted(changed_folders, key=lambda folder: len(folder[2])):
            for start in range(0, len(new_uids), _BATCH_MESSAGES):
                self._index_messages(account, mailbox, new_uids[start : start + _BATCH_MESSAGES], progress)
            catalog.put_documents([marker])
            del self._missing_counts[account.name, mailbox.folder]

    def _list_uids(self, account: AccountClient, imap: ImapConnection) -> dict[MailboxRef, bytes]:
        listings = {}
        for folder in imap.list_folders(refresh=True).list_searchable():
            imap.select_folder(folder)
            listings[self._id_registry.get_mailbox_ref(account, imap)] = imap.search_uids(["UNDELETED"])
        return listings

    def _index_messages(
        self, account: AccountClient, mailbox: MailboxRef, uids: list[int], progress: ProgressReporter
    ) -> None:
        documents: list[Document] = []
        try:
            for uid, data, is_complete in self._download_messages(account, mailbox, uids):
                documents += self._build_documents(mailbox, uid, data, is_complete)
                self._missing_counts[account.name, mailbox.folder] -= 1
                progress.report_progress(1)
        except ToolError:
            self._index.store_documents(documents)
            raise
        self._index.store_documents(documents)

    def _download_messages(
        self, account: AccountClient, mailbox: MailboxRef, uids: list[int]
    ) -> Iterator[tuple[int, bytes, bool]]:
        """Yield each message that still exists, and whether it is complete or only its header block."""

        def fetch_item(uids: list[int], item: str, result_key: bytes) -> dict[int, bytes]:
            def fetch_from_folder(imap: ImapConnection) -> dict[int, bytes]:
                imap.select_folder(mailbox.folder)
                if imap.uid_validity != mailbox.uid_validity:
                    raise ToolError(f"The server renumbered {mailbox.folder}. Search again.")
                return {uid: result.get(result_key) or b"" for uid, result in imap.fetch_messages(uids, item).items()}

            return self._run_imap(account, fetch_from_folder)

        sizes = {uid: int(size or 0) for uid, size in fetch_item(uids, "RFC822.SIZE", b"RFC822.SIZE").items()}
        batches: list[list[int]] = []
        remaining_bytes = 0
        for uid in sorted(sizes, reverse=True):
            if sizes[uid] > MAX_MESSAGE_BYTES:
                yield uid, fetch_item([uid], "BODY.PEEK[HEADER]", b"HEADER").get(uid, b""), False
                continue
            if (remaining_bytes := remaining_bytes - sizes[uid] - 1) < 0:
                batches.append([])
                remaining_bytes = _BATCH_BYTES - sizes[uid]
            batches[-1].append(uid)
        for batch in batches:
            for uid, data in fetch_item(batch, "BODY.PEEK[]", b"BODY").items():
                yield uid, data, True

    def _build_documents(self, mailbox: MailboxRef, uid: int, data: bytes, is_complete: bool) -> list[Document]:
        """Return the documents for a message and its attachments."""
        build_key = partial(build_mail_key, mailbox.account_identity, mailbox.folder, mailbox.format_mail_id(uid))
        headers = MailHeaders(data)
        subject = headers.get_decoded("subject") or "(no subject)"
        label = f"{headers.get_decoded('from')}\n{headers.get_decoded('to')} {headers.get_decoded('cc')}\n"
        timestamp = int(date.timestamp()) if (date := headers.date) else 0
        document = Document(build_key(""), name=subject, label=label, timestamp=timestamp)
        try:
            message = ParsedMessage(data)
            body = message.body
        except ToolError:
            is_complete = False
        if not is_complete:
            return [replace(document, skip_reason=_OVERSIZE_REASON)]
        skip_reason = TRUNCATED_REASON if len(body) > MAX_TEXT_CHARACTERS else ""
        documents = [replace(document, text=body[:MAX_TEXT_CHARACTERS], skip_reason=skip_reason)]
        for index, part in enumerate(message.attachments):
            if not part.is_inline_image:
                attachment = replace(
                    document,
                    key=build_key(str(index)),
                    name=part.name,
                    label=label + subject,
                    extension=get_extension(part.name),
                )
                documents.append(add_extracted_text(attachment, part.data, self._context.stopped))
        return documents
