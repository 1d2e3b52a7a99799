"""An in-memory cache of recent messages' addresses and thread headers, for contacts and reply states."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.imap.pipeline import fetch_from_folders, search_folders

MAX_MESSAGES_PER_FOLDER = 5_000  # the most recently received
_FETCH_ITEMS = (
    "BODY.PEEK[HEADER.FIELDS (FROM TO CC BCC DATE MESSAGE-ID IN-REPLY-TO REFERENCES "
    "LIST-ID LIST-UNSUBSCRIBE PRECEDENCE AUTO-SUBMITTED)]"
)
_ROBOT_ADDRESS_PATTERN = re.compile(r"[^@]*(no[-_.]?reply|do[-_.]?not[-_.]?reply|mailer-daemon|postmaster)[^@]*@")

type NamedAddress = tuple[str, str]  # a display name and a lower-case address


class HeaderSummary(NamedTuple):
    """The parsed headers of one message."""

    sender: NamedAddress
    to: tuple[NamedAddress, ...]
    copied: tuple[NamedAddress, ...]  # Cc and Bcc
    timestamp: float
    message_id: str
    ancestor_ids: tuple[str, ...]
    is_list: bool
    is_automatic: bool  # an auto-reply, a bounce, or a message from a no-reply address

    @classmethod
    def from_headers(cls, headers: MailHeaders) -> HeaderSummary:
        def get_addresses(*names: str) -> tuple[NamedAddress, ...]:
            pairs = (pair for name in names if headers.get_raw(name) for pair in headers.get_addresses(name))
            return tuple((display_name, address.lower()) for display_name, address in pairs)

        sender = next(iter(get_addresses("from")), ("", ""))
        date = headers.date
        return cls(
            sender=sender,
            to=get_addresses("to"),
            copied=get_addresses("cc", "bcc"),
            timestamp=date.timestamp() if date else 0,
            message_id=headers.message_id,
            ancestor_ids=tuple(headers.get_message_ids("references", "in-reply-to")),
            is_list=headers.is_list,
            is_automatic=headers.get_raw("auto-submitted").lower() not in ("", "no")
            or headers.get_raw("precedence").lower() == "auto_reply"
            or bool(_ROBOT_ADDRESS_PATTERN.match(sender[1])),
        )


class HeaderListing(NamedTuple):
    summaries_by_folder: dict[str, dict[int, HeaderSummary]]  # the inner key is the UID
    incomplete_folders: list[str]  # over the limit, or refused by the server


class HeaderCache:
    """The summaries of one account. Headers never change under one UID, so only new messages are fetched."""

    def __init__(self) -> None:
        self._summaries: dict[tuple[str, int], dict[int, HeaderSummary]] = {}  # by folder and UIDVALIDITY

    def load_summaries(
        self, imap: ImapConnection, folders: Sequence[str], max_count: int = MAX_MESSAGES_PER_FOLDER
    ) -> HeaderListing:
        """Return the latest `max_count` messages that are now in each of `folders`."""
        listings = search_folders(imap, folders, [["ALL"]])
        cached = {folder: self._summaries.get((folder, reply.uid_validity), {}) for folder, reply in listings.items()}
        latest_uids = {folder: set(reply.uids[-max_count:]) for folder, reply in listings.items()}
        fetched = fetch_from_folders(
            imap, {folder: uids - cached[folder].keys() for folder, uids in latest_uids.items()}, _FETCH_ITEMS
        )
        result = HeaderListing({}, [])
        for folder, listing in listings.items():
            summaries = {uid: summary for uid, summary in cached[folder].items() if uid in latest_uids[folder]}
            reply = fetched.get(folder, listing)
            if reply.uid_validity == listing.uid_validity:
                for uid, message in reply.messages.items():
                    summaries[uid] = HeaderSummary.from_headers(MailHeaders(message.get(b"HEADER") or b""))
            result.summaries_by_folder[folder] = summaries
            self._summaries[folder, listing.uid_validity] = cached[folder] | summaries
            if listing.is_refused or reply.is_refused or len(listing.uids) > max_count:
                result.incomplete_folders.append(folder)
        return result
