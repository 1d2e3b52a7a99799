"""The `read_mail` tool, which returns one message, its thread or one of its attachments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from desktop.agent.tool import Context, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.cancellation import raise_if_stopped
from desktop.tools.mail.extensions import MailExtension
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.imap.partial_message import PartialFetch
from desktop.tools.mail.imap.pipeline import fetch_from_folders, fetch_individually
from desktop.tools.mail.mailbox import fingerprints
from desktop.tools.mail.mailbox.fingerprints import MessageFingerprint
from desktop.tools.mail.mailbox.message_ids import MailboxRef, MailIdRegistry, StaleMessageIdError
from desktop.tools.mail.mailbox.search_results import truncate_with_ellipsis
from desktop.tools.mail.mailbox.threads import MAX_THREAD_MESSAGES, MessageLocation, ThreadSearch
lazy from desktop.tools.documents.reader import read_document

MAX_MESSAGE_BYTES = 150_000_000
FETCH_BATCH_BYTES = 20_000_000


@dataclass(frozen=True)
class LoadedMessage:
    """A downloaded and parsed message, with its location."""

    mailbox: MailboxRef
    fingerprint: MessageFingerprint
    parsed: ParsedMessage
    data: bytes = b""  # the raw message; empty if only some of its parts were downloaded

    @property
    def mail_id(self) -> str:
        return self.mailbox.format_mail_id(self.fingerprint.uid)


def load_messages(account: AccountClient, mailbox: MailboxRef, uids: list[int]) -> Iterator[LoadedMessage]:
    """Download and yield the messages with `uids`, in batches of about FETCH_BATCH_BYTES."""

    def load_batch(uids: list[int], imap: ImapConnection) -> list[tuple[MessageFingerprint, bytes]]:
        bodies = mailbox.fetch_messages(imap, uids, "BODY.PEEK[]")
        return [(fingerprints_by_uid[uid], bodies[uid].get(b"BODY") or b"") for uid in uids]

    fingerprints_by_uid = {
        fingerprint.uid: fingerprint
        for fingerprint, _, _ in account.run_idempotent(partial(fetch_summaries, mailbox, uids))
    }
    batches: list[list[int]] = []
    remaining_bytes = 0
    for uid, fingerprint in fingerprints_by_uid.items():
        _check_message_size(mailbox, fingerprint)
        remaining_bytes -= fingerprint.size_bytes + 1
        if remaining_bytes < 0:
            batches.append([])
            remaining_bytes = FETCH_BATCH_BYTES - fingerprint.size_bytes
        batches[-1].append(uid)
    for batch in batches:
        for fingerprint, data in account.run_idempotent(partial(load_batch, batch)):
            yield LoadedMessage(mailbox, fingerprint, ParsedMessage(data), data)


def fetch_summaries(
    mailbox: MailboxRef, uids: list[int], imap: ImapConnection
) -> list[tuple[MessageFingerprint, MailHeaders, list[bytes]]]:
    """Return the fingerprint, main headers and flags of each of `uids`."""
    fetched = mailbox.fetch_messages(imap, uids, fingerprints.FINGERPRINT_FETCH_ITEMS)
    headers = {uid: MailHeaders(fetched[uid][b"HEADER"] or b"") for uid in uids}
    return [
        (
            MessageFingerprint.from_fetch_result(imap, uid, fetched[uid], headers=headers[uid]),
            headers[uid],
            fetched[uid][b"FLAGS"],
        )
        for uid in uids
    ]


def load_message(id_registry: MailIdRegistry, mail_id: str) -> LoadedMessage:
    mailbox, uid = id_registry.resolve_id(mail_id)
    return next(load_messages(id_registry.get_account(mailbox), mailbox, [uid]))


def load_message_text(id_registry: MailIdRegistry, mail_id: str, attachment: str = "") -> LoadedMessage:
    """Download a message without its large attachments, except for the one named `attachment`."""
    mailbox, uid = id_registry.resolve_id(mail_id)

    def load(imap: ImapConnection) -> LoadedMessage:
        summary = mailbox.fetch_messages(imap, [uid], f"BODYSTRUCTURE {fingerprints.FINGERPRINT_FETCH_ITEMS}")[uid]
        fingerprint = MessageFingerprint.from_fetch_result(imap, uid, summary, MailHeaders(summary[b"HEADER"] or b""))
        _check_message_size(mailbox, fingerprint)
        fetch = PartialFetch(summary.get(b"BODYSTRUCTURE", []), attachment)
        if not (content := imap.fetch_messages([uid], fetch.items).get(uid)):
            raise StaleMessageIdError([mail_id])
        return LoadedMessage(mailbox, fingerprint, fetch.parse_message(content))

    return id_registry.get_account(mailbox).run_idempotent(load)


def _check_message_size(mailbox: MailboxRef, fingerprint: MessageFingerprint) -> None:
    if fingerprint.size_bytes > MAX_MESSAGE_BYTES:
        mail_id = mailbox.format_mail_id(fingerprint.uid)
        raise ToolError(f"{mail_id} is over the limit of {format_size(MAX_MESSAGE_BYTES)}. Use a mail program.")


def read_message(
    id_registry: MailIdRegistry,
    context: Context,
    mail_id: str,
    *,
    thread: bool,
    quoted: bool,
    attachment: str,
    offset: int,
    extensions: Sequence[MailExtension],
) -> ToolOutput:
    """Return the text of `attachment` from `offset` if one is named, and otherwise of the message or its thread."""

    def format_message(parsed: ParsedMessage) -> str:
        descriptions = (extension.describe_message(context, parsed) for extension in extensions)
        return "\n\n".join([parsed.format_text(collapse_quotes=not quoted), *filter(None, descriptions)])

    loaded = load_message_text(id_registry, mail_id, attachment)
    if attachment:
        part = loaded.parsed.get_attachment(attachment)
        if part.omitted_bytes:  # the server reported it under another name
            part = load_message(id_registry, mail_id).parsed.get_attachment(attachment)
        return read_document(
            part.data, part.name, offset, max_characters=context.max_result_characters, stop_event=context.stopped
        )
    if not thread:
        return ToolOutput(
            format_message(loaded.parsed),
            truncate_with_ellipsis(loaded.fingerprint.subject, 60),
        )
    return _read_thread(id_registry, context, loaded, format_message)


def _read_thread(
    id_registry: MailIdRegistry, context: Context, start: LoadedMessage, format_message: Callable[[ParsedMessage], str]
) -> ToolOutput:
    def report_progress(status: str) -> None:
        raise_if_stopped(context.stopped)
        context.progress(status)

    def load_thread(imap: ImapConnection) -> tuple[dict[MessageLocation, ParsedMessage], list[str]]:
        start_location = (start.mailbox.folder, start.mailbox.uid_validity, start.fingerprint.uid)
        search = ThreadSearch(imap, start_location, start.parsed.headers, report_progress)
        members = search.find_members()
        locations = sorted(members, key=lambda key: date.timestamp() if (date := members[key].date) else 0)
        if len(locations) > MAX_THREAD_MESSAGES:
            search.notes.append(f"{len(locations):,} were found, and only the latest {MAX_THREAD_MESSAGES} are shown.")
        report_progress(f"Reading {format_count(len(locations), 'mail')}")
        return _download_texts(imap, locations[-MAX_THREAD_MESSAGES:]), search.notes

    account = id_registry.get_account(start.mailbox)
    messages, notes = account.run_idempotent(load_thread)
    count_text = f"{'at least ' if notes else ''}{format_count(len(messages), 'mail')}"
    texts = [" ".join([f"A thread of {count_text}, oldest first.", *notes])]
    for (folder, uid_validity, uid), parsed in messages.items():
        mail_id = id_registry.register_folder(account, folder, uid_validity).format_mail_id(uid)
        texts.append(f"id={mail_id} [in {folder}]\n{format_message(parsed)}")
    return ToolOutput("\n\n".join(texts), count_text)


def _download_texts(imap: ImapConnection, locations: list[MessageLocation]) -> dict[MessageLocation, ParsedMessage]:
    """Download the messages that are still at `locations`, in order and without their large attachments."""
    uids_by_folder: dict[str, list[int]] = {}
    for folder, _, uid in locations:
        uids_by_folder.setdefault(folder, []).append(uid)
    fetches = {
        folder: {uid: PartialFetch(message.get(b"BODYSTRUCTURE", [])) for uid, message in reply.messages.items()}
        for folder, reply in fetch_from_folders(imap, uids_by_folder, "BODYSTRUCTURE").items()
    }
    replies = fetch_individually(
        imap, {folder: {uid: fetch.items for uid, fetch in by_uid.items()} for folder, by_uid in fetches.items()}
    )
    if refused_folders := [folder for folder, reply in replies.items() if reply.is_refused]:
        raise ToolError(f"{imap.server} refused to send the thread's mails in {refused_folders[0]}. Try again.")
    return {
        (folder, uid_validity, uid): fetches[folder][uid].parse_message(replies[folder].messages[uid])
        for folder, uid_validity, uid in locations
        if replies[folder].uid_validity == uid_validity and uid in replies[folder].messages
    }
