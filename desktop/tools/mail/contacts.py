"""The `find_contact` tool, which ranks correspondents and address book entries by how often the user writes to them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from functools import partial

from desktop.agent.tool import Context, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.cancellation import run_until_stopped
from desktop.tools.mail.extensions import MailExtension
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.imap.header_cache import MAX_MESSAGES_PER_FOLDER, HeaderListing, HeaderSummary
from desktop.tools.mail.imap.text_matching import fold_text
from desktop.tools.mail.mailbox.search_results import truncate_with_ellipsis

MAX_LISTED_CONTACTS = 30
RECENT_SENT_COUNT = 500
MIN_SIMILARITY = 0.75  # the difflib ratio at which a word counts as a misspelling, as "Meyer" does for "Meier"


@dataclass
class Contact:
    """One address, with the evidence that it is the person whom the user means."""

    address: str
    name: str = ""
    other_names: set[str] = field(default_factory=set)
    sent_count: int = 0
    received_count: int = 0
    last_sent_timestamp: float = 0
    is_in_address_book: bool = False
    details: str = ""

    @property
    def rank(self) -> tuple[int, bool, float, int]:
        """A sort key. Anybody can send the user mail, so `received_count` only breaks ties."""
        return self.sent_count, self.is_in_address_book, self.last_sent_timestamp, self.received_count

    def format_line(self) -> str:
        name = truncate_with_ellipsis(" ".join(self.name.split()), 100)
        facts = [f"{name} <{self.address}>" if name and self.address else self.address or f"{name} (no mail address)"]
        if self.sent_count:
            last_date = f", last on {datetime.fromtimestamp(self.last_sent_timestamp):%Y-%m-%d}"
            suffix = last_date if self.last_sent_timestamp > 0 else ""
            facts.append(f"the user sent {format_count(self.sent_count, 'mail')}{suffix}")
        elif self.address:
            facts.append("the user has not written to this address")
        if self.received_count:
            facts.append(f"{format_count(self.received_count, 'mail')} received")
        if self.is_in_address_book:
            facts.append("in the address book")
        return " | ".join(filter(None, [*facts, self.details]))


def find_contacts(
    accounts: Sequence[AccountClient], extensions: Sequence[MailExtension], query: str, context: Context
) -> ToolOutput:
    """List the contacts that match `query`, best first. A source that fails is reported in the result."""
    query_words = _split_words(query[:200])
    contacts: dict[str, Contact] = {}
    notes: list[str] = []
    for account in accounts:
        context.progress(f"Reading the addresses in {account.name}")
        try:
            summaries, is_complete = run_until_stopped(context.stopped, partial(_load_correspondence, account))
        except ToolCancelledError:
            raise
        except ToolError as error:
            notes.append(f"{account.name} was not searched: {error}")
            continue
        _count_correspondents(contacts, summaries)
        if not is_complete:
            notes.append(
                f"In {account.name}, only the latest {MAX_MESSAGES_PER_FOLDER:,} mails of each folder were read. "
                'For older ones, use search_mail with from: or to: and folder="all".'
            )
    address_book_keys = set()
    for extension in extensions:
        entries, warnings = extension.search_address_book(context, query)
        notes += warnings
        for entry in entries:
            for address in entry.addresses or ("",):
                address_book_keys.add(key := address.lower() or entry.name)
                contact = contacts.setdefault(key, Contact(address))
                contact.name = entry.name or contact.name
                contact.is_in_address_book = True
                contact.details = entry.details
    scored = [
        (score, contact)
        for key, contact in contacts.items()
        if (score := _score_match(query_words, contact) or int(key in address_book_keys))
    ]
    scored.sort(key=lambda item: (item[0] > 1, item[1].rank, item[0]), reverse=True)
    lines = [
        contact.format_line() + (" | not an exact match" if score == 1 else "")
        for score, contact in scored[:MAX_LISTED_CONTACTS]
    ]
    count_text = format_count(len(scored), "contact")
    heading = f"{count_text} for {query!r}, most written to first." if scored else f"No contact matches {query!r}."
    if len(scored) > 1:
        heading += " If it is not clear which one the user means, ask."
    if len(scored) > MAX_LISTED_CONTACTS:
        lines.append(f"{len(scored) - MAX_LISTED_CONTACTS:,} more are not shown. Give more of the name.")
    value = [
        {"name": contact.name, "address": contact.address, "sent_count": contact.sent_count} for _, contact in scored
    ]
    return ToolOutput("\n".join([heading, *lines, *notes]), count_text, value=value, notices=tuple(notes))


def _load_correspondence(account: AccountClient) -> tuple[list[tuple[HeaderSummary, bool]], bool]:
    """Return each recent message with whether it is in Sent, and whether that covers all of the account's mail."""

    def load_summaries(imap: ImapConnection) -> tuple[HeaderListing, str | None]:
        folder_list = imap.list_folders()
        sent_folder = folder_list.find_by_role("sent")
        folders = {*folder_list.list_searchable(), sent_folder} - {folder_list.find_by_role("drafts")}
        return account.header_cache.load_summaries(imap, sorted(filter(None, folders))), sent_folder

    listing, sent_folder = account.run_idempotent(load_summaries)
    # A From header can be forged, so only the Sent folder proves that the user wrote a message.
    summaries = [
        (summary, folder == sent_folder)
        for folder, summaries_by_uid in listing.summaries_by_folder.items()
        for summary in summaries_by_uid.values()
        if folder == sent_folder or summary.sender[1] != account.settings.address.lower()
    ]
    return summaries, not listing.incomplete_folders


def list_frequent_recipients(account: AccountClient, imap: ImapConnection) -> list[Contact]:
    """Return the recipients of the latest RECENT_SENT_COUNT sent messages, most written to first."""
    contacts: dict[str, Contact] = {}
    if sent_folder := imap.list_folders().find_by_role("sent"):
        listing = account.header_cache.load_summaries(imap, [sent_folder], RECENT_SENT_COUNT)
        _count_correspondents(contacts, ((item, True) for item in listing.summaries_by_folder[sent_folder].values()))
    return sorted(contacts.values(), key=lambda contact: contact.rank, reverse=True)


def _count_correspondents(contacts: dict[str, Contact], summaries: Iterable[tuple[HeaderSummary, bool]]) -> None:
    """Add the recipients of sent messages and the senders of received ones to `contacts`, keyed by address."""
    for summary, is_sent in summaries:
        named_addresses = (*summary.to, *summary.copied) if is_sent else (summary.sender,)
        for address, name in {address: name for name, address in named_addresses if address}.items():
            contact = contacts.setdefault(address, Contact(address))
            contact.other_names.add(name)
            if is_sent:
                contact.sent_count += 1
                contact.last_sent_timestamp = max(contact.last_sent_timestamp, summary.timestamp)
                contact.name = name or contact.name
            else:
                contact.received_count += 1
                contact.name = contact.name or name


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", fold_text(text))


def _score_match(query_words: list[str], contact: Contact) -> int:
    """Return 3 if all `query_words` are words of `contact`, 2 if they start words, 1 if they are similar, else 0."""
    words = _split_words(" ".join([contact.name, *contact.other_names, contact.address]))

    def score_word(query_word: str) -> int:
        if query_word in words:
            return 3
        if any(word.startswith(query_word) for word in words):
            return 2
        is_substring = any(query_word in word for word in words)
        return int(is_substring or bool(get_close_matches(query_word, words, 1, MIN_SIMILARITY)))

    return min(map(score_word, query_words), default=3)
