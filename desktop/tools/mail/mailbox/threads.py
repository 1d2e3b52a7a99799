"""Finding the messages of a thread in all folders, with a few round trips however many folders there are."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.imap.client import CommandRefusedError, ImapConnection
from desktop.tools.mail.imap.pipeline import FolderReply, fetch_from_folders, search_folders
from desktop.tools.mail.imap.syntax import ImapArgument, build_or_criteria, quote_string
from desktop.tools.mail.imap.terms import extract_longest_ascii_run

MAX_THREAD_MESSAGES = 500
MAX_CANDIDATES_PER_FOLDER = 1_000  # the latest hits of one search whose headers are compared
MAX_SEARCH_ROUNDS = 25
_THREAD_HEADERS = ("references", "in-reply-to", "message-id")
_SUBJECT_PREFIX_PATTERN = re.compile(r"(\s*(\[[^\]]*\]|\w{1,4}(\[\d+\])?\s*[:：]))*")

type MessageLocation = tuple[str, int, int]  # a folder, its UIDVALIDITY and a UID


@dataclass
class ThreadSearch:
    """Collects candidates from the server, and links them by their Message-ID, In-Reply-To and References."""

    imap: ImapConnection
    start: MessageLocation
    start_headers: MailHeaders
    report_progress: Callable[[str], None]
    notes: list[str] = field(default_factory=list)
    _candidates: dict[MessageLocation, MailHeaders] = field(default_factory=dict)

    def find_members(self) -> dict[MessageLocation, MailHeaders]:
        """Return the thread's messages, with one copy of each."""
        self._candidates = {self.start: self.start_headers}
        folders = list(dict.fromkeys([*self.imap.list_folders().list_searchable(), self.start[0]]))
        if self._add_gmail_thread(folders):
            return _remove_duplicates(self._candidates)
        # The subject finds most of a thread at once, also where a search of References finds nothing.
        subject = self.start_headers.get_decoded("subject")
        subject_text = extract_longest_ascii_run(_SUBJECT_PREFIX_PATTERN.sub("", subject, count=1))[:100]
        if len(subject_text) > 1:
            self._add_candidates(search_folders(self.imap, folders, [["SUBJECT", quote_string(subject_text)]]))
        searched_ids: set[str] = set()
        for _ in range(MAX_SEARCH_ROUNDS):  # some clients reference only the direct parent
            members, thread_ids = self._link_candidates()
            if thread_ids <= searched_ids:
                return members
            if len(members) > MAX_THREAD_MESSAGES:
                break
            self.report_progress(f"Found {len(members)} mails of the thread")
            missing_ids = thread_ids - searched_ids - {headers.message_id for headers in members.values()}
            searches = [
                *_build_searches(("References", "In-Reply-To"), thread_ids - searched_ids),
                *_build_searches(("Message-ID",), missing_ids),
            ]
            searched_ids |= thread_ids
            replies = search_folders(self.imap, folders, searches)
            self._add_candidates(replies)
            if not self.notes and (refused_folders := [name for name, reply in replies.items() if reply.is_refused]):
                self._add_candidates(search_folders(self.imap, refused_folders, [["ALL"]]), max_count=300)
                self.notes.append(
                    "The server refused a search for replies, so an older reply with another subject may be missing."
                )
        self.notes.append("The thread may have more mails than were found.")
        return self._link_candidates()[0]

    def _add_gmail_thread(self, folders: list[str]) -> bool:
        """Add the messages that share the start's X-GM-THRID, and return whether the server supplied them."""
        if self.imap.quirks.has_gmail_search:
            folder, _, uid = self.start
            self.imap.select_folder(folder)
            with suppress(CommandRefusedError, KeyError):
                thread_id = int(self.imap.fetch_messages([uid], "X-GM-THRID")[uid][b"X-GM-THRID"])
                replies = search_folders(self.imap, folders, [[f"X-GM-THRID {thread_id}"]])
                self._add_candidates(replies)
                return not any(reply.is_refused for reply in replies.values())
        return False

    def _add_candidates(self, replies: dict[str, FolderReply], max_count: int = MAX_CANDIDATES_PER_FOLDER) -> None:
        new_uids = {
            folder: [
                uid for uid in reply.uids[-max_count:] if (folder, reply.uid_validity, uid) not in self._candidates
            ]
            for folder, reply in replies.items()
        }
        items = f"BODY.PEEK[HEADER.FIELDS (DATE {' '.join(_THREAD_HEADERS).upper()})]"
        for folder, reply in fetch_from_folders(self.imap, new_uids, items).items():
            for uid, message in reply.messages.items():
                self._candidates[folder, reply.uid_validity, uid] = MailHeaders(message.get(b"HEADER") or b"")

    def _link_candidates(self) -> tuple[dict[MessageLocation, MailHeaders], set[str]]:
        """Return the candidates that are connected to the start, and every message id that they mention."""
        ids_by_location = {
            location: headers.get_message_ids(*_THREAD_HEADERS) for location, headers in self._candidates.items()
        }
        locations_by_id: dict[str, list[MessageLocation]] = {}
        for location, message_ids in ids_by_location.items():
            for message_id in message_ids:
                locations_by_id.setdefault(message_id, []).append(location)
        members: dict[MessageLocation, MailHeaders] = {}
        thread_ids: set[str] = set()
        pending_locations = [self.start]
        while pending_locations:
            if (location := pending_locations.pop()) not in members:
                members[location] = self._candidates[location]
                thread_ids.update(ids_by_location[location])
                for message_id in ids_by_location[location]:
                    pending_locations += locations_by_id.pop(message_id, ())
        return _remove_duplicates(members), thread_ids


def _build_searches(header_names: tuple[str, ...], message_ids: set[str]) -> list[list[ImapArgument]]:
    criteria = [[f"HEADER {name}", quote_string(value)] for value in sorted(message_ids) for name in header_names]
    return [build_or_criteria(batch) for batch in batched(criteria, 60, strict=False)]


def _remove_duplicates(messages: dict[MessageLocation, MailHeaders]) -> dict[MessageLocation, MailHeaders]:
    first_locations: dict[object, MessageLocation] = {}
    for location, headers in messages.items():
        first_locations.setdefault(headers.message_id or location, location)
    return {location: messages[location] for location in first_locations.values()}
