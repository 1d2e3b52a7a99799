"""Evaluation of a query in a folder. The server does what it can do exactly, and the client checks the rest."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import cache, partial
from itertools import batched

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.imap.client import CommandRefusedError, ImapConnection
from desktop.tools.mail.imap.header_cache import MAX_MESSAGES_PER_FOLDER
from desktop.tools.mail.imap.query import MailQuery
from desktop.tools.mail.imap.quirks import YAHOO_VISIBLE_MESSAGE_COUNT
from desktop.tools.mail.imap.syntax import ImapArgument, quote_string
from desktop.tools.mail.imap.terms import (
    ADDRESS_FIELDS,
    AllOf,
    AnyOf,
    AttachmentHint,
    DateTerm,
    ListTerm,
    Not,
    ReplyTerm,
    SearchCriteria,
    Term,
    TextTerm,
    compile_term,
    extract_longest_ascii_run,
    is_searchable,
)
from desktop.tools.mail.imap.text_matching import contains_text, contains_whole_words
from desktop.tools.mail.mailbox.reply_states import ReplyIndex

# Where the server cannot narrow a search, the client checks this many of the most recently received candidates.
MAX_HEADER_CHECKS = 10_000
MAX_BODY_CHECKS = 500
BODY_PREFIX_BYTES = 100_000


class QueryMatcher:
    """Finds the messages of one account that match `query`, and records in `notes` why a result may be inexact."""

    def __init__(
        self, account: AccountClient, query: MailQuery, report_progress: Callable[[str], None] = lambda status: None
    ) -> None:
        self.account = account
        self.query = query
        self.report_progress = report_progress
        self._notes: dict[str, None] = {}  # an ordered set
        self._partial_match_counts: dict[TextTerm, int] = {}
        self._unchecked_uids: set[int] = set()
        self._reply_index: ReplyIndex | None = None

    @property
    def notes(self) -> list[str]:
        return [
            *self._notes,
            *(
                f"{format_count(count, 'mail')} with {term.text!r} only inside a longer name or address did not count "
                f"for {term.field}:. To match those too, write {term.field}:*{term.text}*."
                for term, count in self._partial_match_counts.items()
                if count
            ),
        ]

    def search_folder(self, imap: ImapConnection, folder: str) -> bytes:
        """Select `folder`, and return the matching UIDs in the format of `ImapConnection.search_uids`.

        The attachment filters of the query are not applied.
        """
        self._load_reply_index(imap, folder)
        imap.select_folder(folder)
        if imap.message_count == YAHOO_VISIBLE_MESSAGE_COUNT or (
            imap.quirks.is_yahoo and imap.message_count > YAHOO_VISIBLE_MESSAGE_COUNT * 0.99
        ):
            self._add_note(
                f"The server may show only the latest {YAHOO_VISIBLE_MESSAGE_COUNT:,} mails of {folder}, as Yahoo "
                "does. Older ones were then not searched, and the provider's website can find them."
            )
        if any(isinstance(term, ListTerm | AttachmentHint) for term in self.query.leaf_terms):
            _probe_header_presence_search(imap)
        if imap.quirks.matches_whole_words and any(isinstance(term, TextTerm) for term in self.query.leaf_terms):
            self._add_note("Gmail matches whole words only. For part of a word, write it as in invoic*.")
        while True:
            try:
                return self._evaluate_query(imap)
            except CommandRefusedError:
                if not self._learn_quirk(imap):
                    raise

    def _evaluate_query(self, imap: ImapConnection) -> bytes:
        criteria = self._compile_term(imap, self.query.root)
        matches = imap.search_uids(criteria.arguments, by_date="SORT" in imap.capabilities)
        if criteria.is_exact:
            return matches
        ordered_uids = matches.split()
        matching_uids = self._filter_uids(imap, self.query.root, set(map(int, ordered_uids)), is_prefiltered=True)
        return b" ".join(uid for uid in ordered_uids if int(uid) in matching_uids)

    def _learn_quirk(self, imap: ImapConnection) -> bool:
        """Record a quirk that may explain a refused search. Return False if none is left to try."""
        quirks = imap.quirks
        terms = self.query.leaf_terms
        has_non_ascii = any(isinstance(term, TextTerm) and not term.text.isascii() for term in terms)
        if has_non_ascii and not quirks.is_ascii_only:
            quirks.is_ascii_only = True
        elif quirks.has_gmail_search and AttachmentHint() in terms:
            quirks.has_gmail_search = False
        elif not quirks.refuses_date_search and any(isinstance(term, DateTerm) for term in terms):
            quirks.refuses_date_search = True
        else:
            return False
        return True

    def _compile_term(self, imap: ImapConnection, term: Term) -> SearchCriteria:
        return compile_term(term, imap.quirks, _has_outgoing_mail(imap, imap.selected_folder))

    def _filter_uids(self, imap: ImapConnection, term: Term, uids: set[int], *, is_prefiltered: bool) -> set[int]:
        """Return those of `uids` that match `term`. If `is_prefiltered`, they already match its server criteria."""
        criteria = self._compile_term(imap, term)
        if uids and criteria.arguments and not is_prefiltered:
            uids = uids & _search_uid_set(imap, criteria.arguments)
        if criteria.is_exact or not uids:
            return uids
        match term:
            case AllOf(terms):
                for child in terms:
                    uids = self._filter_uids(imap, child, uids, is_prefiltered=True)
                return uids
            case AnyOf(terms):
                return {uid for child in terms for uid in self._filter_uids(imap, child, uids, is_prefiltered=False)}
            case Not(child):
                self._unchecked_uids = set()  # a message that was not checked must not match the negation either
                return uids - self._filter_uids(imap, child, uids, is_prefiltered=False) - self._unchecked_uids
            case TextTerm():
                return self._filter_by_text(imap, term, uids)
            case DateTerm():
                checked_uids = self._limit_candidates(imap, uids, MAX_HEADER_CHECKS, "the date")
                return self._filter_by_headers(imap, checked_uids, "DATE", partial(_is_in_date_range, term))
            case ReplyTerm(state) if index := self._reply_index:
                answered_uids = _search_uid_set(imap, ["ANSWERED"])
                return {uid for uid in uids if index.has_state(state, imap.selected_folder, uid, uid in answered_uids)}
            case _:
                checked_uids = self._limit_candidates(imap, uids, MAX_HEADER_CHECKS, "is:list")
                fields = "LIST-ID LIST-UNSUBSCRIBE PRECEDENCE"
                return self._filter_by_headers(imap, checked_uids, fields, lambda headers: headers.is_list)

    def _filter_by_text(self, imap: ImapConnection, term: TextTerm, uids: set[int]) -> set[int]:
        is_body_search = term.field in ("text", "body")
        if not is_searchable(term, imap.quirks):
            is_shortened = imap.quirks.is_ascii_only and not term.text.isascii()
            server_text = extract_longest_ascii_run(term.text) if is_shortened else term.text
            hits = set[int]()
            if server_text:
                hits = uids & _search_uid_set(imap, [term.field.upper(), quote_string(server_text)])
            if is_shortened:
                self._add_note(f"This server searches only ASCII, so Sayso looked for {term.text!r} itself.")
            max_count = MAX_BODY_CHECKS if is_body_search else MAX_HEADER_CHECKS
            if is_body_search and not is_shortened:
                return hits | self._filter_by_body(
                    imap, term, self._limit_candidates(imap, uids - hits, max_count, repr(term.text))
                )
            uids = self._limit_candidates(imap, uids - hits, max_count, repr(term.text)) | self._limit_candidates(
                imap, hits, max_count, repr(term.text)
            )
        if is_body_search:
            return self._filter_by_body(imap, term, uids)
        matching_uids = set()
        for uid, headers in self._iter_headers(imap, uids, term.field.upper()):
            text = headers.get_decoded(term.field)
            if term.field in ADDRESS_FIELDS and contains_whole_words(term, text):
                matching_uids.add(uid)
            elif contains_text(term, text):
                if term.field in ADDRESS_FIELDS:
                    self._partial_match_counts[term] = self._partial_match_counts.get(term, 0) + 1
                else:
                    matching_uids.add(uid)
        return matching_uids

    def _filter_by_body(self, imap: ImapConnection, term: TextTerm, uids: set[int]) -> set[int]:
        matching_uids = set()
        for batch in batched(sorted(uids), 100, strict=False):
            self.report_progress(f"Reading mails in {imap.selected_folder}")
            for uid, message in imap.fetch_messages(batch, f"BODY.PEEK[]<0.{BODY_PREFIX_BYTES}>").items():
                with suppress(ToolError):  # the message is nested too deeply to parse
                    parsed = ParsedMessage(message.get(b"BODY") or b"")
                    if contains_text(
                        term, parsed.body if term.field == "body" else parsed.format_text(collapse_quotes=False)
                    ):
                        matching_uids.add(uid)
        return matching_uids

    def _filter_by_headers(
        self, imap: ImapConnection, uids: set[int], fields: str, predicate: Callable[[MailHeaders], bool]
    ) -> set[int]:
        return {uid for uid, headers in self._iter_headers(imap, uids, fields) if predicate(headers)}

    def _iter_headers(self, imap: ImapConnection, uids: set[int], fields: str) -> Iterator[tuple[int, MailHeaders]]:
        parse_headers = cache(MailHeaders)  # many messages have the same sender
        for batch in batched(sorted(uids), 2_000, strict=False):
            self.report_progress(f"Checking {format_count(len(uids), 'mail')} in {imap.selected_folder}")
            for uid, message in imap.fetch_messages(batch, f"BODY.PEEK[HEADER.FIELDS ({fields})]").items():
                yield uid, parse_headers(message.get(b"HEADER") or b"")

    def _limit_candidates(self, imap: ImapConnection, uids: set[int], max_count: int, description: str) -> set[int]:
        if len(uids) > max_count:
            self._add_note(
                f"This server cannot search exactly for {description}, and Sayso checked only the latest "
                f"{max_count:,} mails in {imap.selected_folder}, so the result may be incomplete. "
                "Add another term to narrow the search."
            )
        sorted_uids = sorted(uids)
        self._unchecked_uids.update(sorted_uids[:-max_count])
        return set(sorted_uids[-max_count:])

    def _load_reply_index(self, imap: ImapConnection, folder: str) -> None:
        states = {term.state for term in self.query.leaf_terms if isinstance(term, ReplyTerm)}
        if not states - {"answered", "unanswered"} and not (states and _has_outgoing_mail(imap, folder)):
            return
        if self._reply_index and folder in self._reply_index.listing.summaries_by_folder:
            return
        self.report_progress("Reading the threads of all folders")
        folder_list = imap.list_folders()
        sent_folder, trash_folder, drafts_folder = map(folder_list.find_by_role, ("sent", "trash", "drafts"))
        # A reply that the user has since trashed is still a reply, and a draft is not one.
        folders = {folder, sent_folder, trash_folder, *folder_list.list_searchable()} - {drafts_folder}
        listing = self.account.header_cache.load_summaries(imap, sorted(filter(None, folders)))
        if drafts_folder and imap.is_gmail:  # All Mail repeats the drafts
            drafts = self.account.header_cache.load_summaries(imap, [drafts_folder]).summaries_by_folder[drafts_folder]
            draft_ids = {summary.message_id for summary in drafts.values()} - {""}
            for name, summaries in listing.summaries_by_folder.items():
                listing.summaries_by_folder[name] = {
                    uid: summary for uid, summary in summaries.items() if summary.message_id not in draft_ids
                }
        listing.summaries_by_folder.setdefault(folder, {})
        self._reply_index = ReplyIndex(listing, self.query.own_addresses, sent_folder)
        if listing.incomplete_folders:
            self._add_note(
                f"Replies were traced only in the latest {MAX_MESSAGES_PER_FOLDER:,} mails of "
                f"{', '.join(listing.incomplete_folders)}, so the result may be wrong for older mail."
            )

    def _add_note(self, note: str) -> None:
        self._notes[note] = None


def _has_outgoing_mail(imap: ImapConnection, folder: str) -> bool:
    return folder == imap.list_folders().find_by_role("sent") or imap.is_all_mail(folder)


def _search_uid_set(imap: ImapConnection, criteria: list[ImapArgument]) -> set[int]:
    return set(map(int, imap.search_uids(criteria).split()))


def _is_in_date_range(term: DateTerm, headers: MailHeaders) -> bool:
    sent_at = headers.date
    return sent_at is not None and (term.since or date.min) <= sent_at.date() < (term.before or date.max)


def _probe_header_presence_search(imap: ImapConnection) -> None:
    """Test `HEADER name ""` on the last message. It matches everything on Proton Bridge, and nothing on some others."""
    if imap.quirks.can_search_header_presence is None and imap.message_count:
        try:
            hits = imap.search_uids(['* OR HEADER From "" HEADER Date "" NOT HEADER X-Sayso-Absent ""'])
        except CommandRefusedError:
            hits = b""
        imap.quirks.can_search_header_presence = bool(hits)
