"""The `search_mail` tool: searching accounts and folders, and paginating the merged results."""

from dataclasses import dataclass, field
from functools import partial
from itertools import batched

from desktop.agent.tool import Context, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.accounts.registry import AccountClient, AccountRegistry
from desktop.tools.mail.imap.client import CommandRefusedError, FolderNotFoundError, ImapConnection, parse_latest_uids
from desktop.tools.mail.imap.query import parse_query
from desktop.tools.mail.imap.terms import ReplyTerm
from desktop.tools.mail.mailbox.counts import CountKey, HeaderHit, group_hits
from desktop.tools.mail.mailbox.matcher import QueryMatcher
from desktop.tools.mail.mailbox.message_ids import MailboxRef, MailIdRegistry
from desktop.tools.mail.mailbox.search_results import (
    HIT_HEADER_FIELDS,
    fetch_hits,
    summarize_structure,
    truncate_with_ellipsis,
)

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 200
DEFAULT_GROUP_COUNT = 25
MAX_LISTED_HITS = 100_000  # for counts and scripts
MAX_CLIENT_SORTED_HITS = 1_000  # without server-side SORT, this many of the latest hits are sorted by date locally
ALL_FOLDERS_ALIASES = ("all", "*", "anywhere")


@dataclass
class FolderSearchResult:
    """The search hits in one folder."""

    account: AccountClient
    mailbox: MailboxRef
    is_outgoing: bool
    uids: list[int]  # newest first, truncated after the requested page
    total_count: int
    is_count_exact: bool = True
    timestamps: dict[int, float] = field(default_factory=dict)


class MailSearch:
    """One query over one or more accounts and folders."""

    def __init__(
        self,
        accounts: AccountRegistry,
        id_registry: MailIdRegistry,
        context: Context,
        query: str,
        folder: str,
        account: str,
    ) -> None:
        self.id_registry = id_registry
        self.context = context
        self.accounts = [accounts.get_by_name(account)] if account else accounts.list_accounts()
        self.query = parse_query(
            query, [client.settings.address for client in accounts.list_accounts() if client.settings.address]
        )
        default_folder = "all" if ReplyTerm("awaiting-reply") in self.query.leaf_terms else "INBOX"
        self.folder = self.query.folder or folder.strip() or default_folder
        self.notes: list[str] = []  # the reasons why the result may be incomplete
        self.folder_names: list[str] = []
        self._needs_date_order = True

    @property
    def location(self) -> str:
        return "all folders" if self.folder.lower() in ALL_FOLDERS_ALIASES else self.folder

    def fetch_page(self, offset: int, limit: int) -> ToolOutput:
        """Return up to `limit` hits from `offset`. A `limit` of 0 selects the default."""
        offset = max(offset, 0)
        if self.context.is_script:
            hits = self._list_header_hits()[offset:][: limit or None]
            count_text = format_count(len(hits), "mail")
            value = [hit.to_script_value() for hit in hits]
            return ToolOutput("\n".join([count_text, *self.notes]), count_text, value=value, notices=tuple(self.notes))
        limit = max(1, min(limit or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, self.context.max_result_characters // 100))
        results = self._search_accounts(offset + limit)
        page_hits = [(result, uid) for result in results for uid in result.uids]
        if len(results) > 1:
            page_hits.sort(key=lambda hit: -hit[0].timestamps.get(hit[1], 0))
        page_hits = page_hits[offset : offset + limit]
        footer = list(self.notes)
        if not offset:
            folder_list = f"Folders: {', '.join(self.folder_names)}"
            footer.append(truncate_with_ellipsis(folder_list, self.context.max_result_characters // 10))
        lines = self._build_result_lines(
            results, page_hits, self.context.max_result_characters - len("\n".join(footer)) - 300
        )
        total_count = sum(result.total_count for result in results)
        is_count_exact = all(result.is_count_exact for result in results)
        count_text = f"{'' if is_count_exact else 'at least '}{format_count(total_count, 'mail')}"
        location = self.location
        if not lines:
            hint = "" if total_count or location == "all folders" else ' To look in the others too, use folder="all".'
            if total_count:
                heading = f"{location} has only {count_text} for this."
            elif self.notes:
                heading = f"Nothing was found in {location}, with the limits below.{hint}"
            else:
                heading = f"No mail in {location} matches.{hint}"
        else:
            end = offset + len(lines)
            heading = f"{offset + 1} to {end} of {count_text} in {location}, newest first."
            if end < total_count:
                footer.insert(0, f"For more, call again with offset={end}.")
        return ToolOutput("\n".join(filter(None, [heading, *lines, *footer])), count_text)

    def count_hits(self, count_key: CountKey, offset: int, limit: int) -> ToolOutput:
        """Return up to `limit` of the largest groups of hits from `offset`. A script receives all groups."""
        hits = self._list_header_hits()
        groups = group_hits(hits, count_key)
        offset = max(offset, 0)
        end = offset + max(1, min(limit or DEFAULT_GROUP_COUNT, MAX_PAGE_SIZE))
        count_text = format_count(len(hits), "mail")
        lines = [
            f"{count_text} in {self.location} from {format_count(len(groups), count_key)}, most mails first. "
            "Each id is that of the latest mail.",
            *(group.format_line() for group in groups[offset:end]),
        ]
        if remaining_count := sum(group.count for group in groups[end:]):
            lines.append(f"The others have {format_count(remaining_count, 'mail')}. For them, use offset={end}.")
        value = [{"id": group.latest_id, count_key: group.label, "count": group.count} for group in groups]
        return ToolOutput("\n".join([*lines, *self.notes]), count_text, value=value, notices=tuple(self.notes))

    def list_latest_ids(self, count: int) -> list[str]:
        """Return the ids of up to `count` hits, newest first."""
        hits = [(result, uid) for result in self._search_accounts(count) for uid in result.uids[:count]]
        hits.sort(key=lambda hit: -hit[0].timestamps.get(hit[1], 0))
        return [result.mailbox.format_mail_id(uid) for result, uid in hits[:count]]

    def list_all_hits(self, max_count: int) -> list[FolderSearchResult]:
        """Return every hit in no particular order, or raise ToolError if there are more than `max_count`."""
        self._needs_date_order = False
        results = self._search_accounts(max_count + 1)
        if sum(len(result.uids) for result in results) > max_count:
            raise ToolError(f"The query matches more than {max_count:,} mails. Split it by date, as with before:2025.")
        return results

    def _list_header_hits(self) -> list[HeaderHit]:
        def fetch_batch(mailbox: MailboxRef, uids: tuple[int, ...], imap: ImapConnection) -> list[HeaderHit]:
            imap.select_folder(mailbox.folder)
            is_valid = imap.uid_validity == mailbox.uid_validity
            fetched = imap.fetch_messages(uids if is_valid else (), f"BODY.PEEK[HEADER.FIELDS ({HIT_HEADER_FIELDS})]")
            return [
                HeaderHit(
                    mailbox.format_mail_id(uid),
                    MailHeaders(fetched[uid].get(b"HEADER") or b""),
                    is_unread=b"\\Seen" not in fetched[uid].get(b"FLAGS", ()),
                )
                for uid in uids
                if uid in fetched
            ]

        hits: list[HeaderHit] = []
        for result in self.list_all_hits(MAX_LISTED_HITS):
            for uids in batched(result.uids, 2_000, strict=False):
                self._report_progress(f"Listing {result.mailbox.folder}: {len(hits):,} mails so far")
                hits += result.account.run_idempotent(partial(fetch_batch, result.mailbox, uids))
        return sorted(hits, key=lambda hit: -(date.timestamp() if (date := hit.headers.date) else 0))

    def _search_accounts(self, required_count: int) -> list[FolderSearchResult]:
        """Search each account. One that fails is only noted, unless all fail."""
        results: list[FolderSearchResult] = []
        failure_count = 0
        for account in self.accounts:
            try:
                results += account.run_idempotent(partial(self._search_account, account, required_count))
            except ToolError as error:
                failure_count += 1
                if isinstance(error, ToolCancelledError) or failure_count == len(self.accounts):
                    raise
                self.notes.append(f"{account.name} was not searched: {error}")
        self.notes += [f"{term} names no field, so it was taken as text." for term in self.query.unknown_terms[:5]]
        return results

    def _search_account(
        self, account: AccountClient, required_count: int, imap: ImapConnection
    ) -> list[FolderSearchResult]:
        if self.folder.lower() in ALL_FOLDERS_ALIASES:
            folders = imap.list_folders(refresh=True).list_searchable()
        elif folder := imap.find_folder(self.folder):
            folders = [folder]
        else:
            names = ", ".join(imap.list_folders().names)
            raise FolderNotFoundError(f"{account.name} has no folder {self.folder!r}. Its folders are: {names}.")
        self.folder_names += [name for name in imap.list_folders().names if name not in self.folder_names]
        is_merged = len(folders) * len(self.accounts) > 1
        matcher = QueryMatcher(account, self.query, self._report_progress)
        results = []
        for folder in folders:
            try:
                results.append(
                    self._search_folder(matcher, imap, folder, required_count=required_count, is_merged=is_merged)
                )
            except (CommandRefusedError, FolderNotFoundError) as error:  # some listed folders cannot be opened
                if not results:
                    raise
                self.notes.append(f"{folder} was not searched: {error}")
        self.notes += [note for note in matcher.notes if note not in self.notes]
        return results

    def _search_folder(
        self, matcher: QueryMatcher, imap: ImapConnection, folder: str, required_count: int, is_merged: bool
    ) -> FolderSearchResult:
        self._report_progress(f"Searching {folder}")
        account = matcher.account
        supports_sort = "SORT" in imap.capabilities
        matches = matcher.search_folder(imap, folder)
        is_outgoing = folder in map(imap.list_folders().find_by_role, ("sent", "drafts"))
        result = FolderSearchResult(
            account,
            self.id_registry.get_mailbox_ref(account, imap),
            is_outgoing,
            uids=[],
            total_count=matches.count(b" ") + 1 if matches else 0,
        )
        if self.query.attachment_filters:
            self._filter_by_attachments(
                imap,
                result,
                matches,
                required_count=required_count if supports_sort else max(required_count, MAX_PAGE_SIZE),
            )
        else:
            result.uids = parse_latest_uids(
                matches, required_count if supports_sort else max(required_count, MAX_CLIENT_SORTED_HITS)
            )
        if not self._needs_date_order:
            return result
        if is_merged or not supports_sort:
            for uid, fetch_result in imap.fetch_messages(result.uids, "BODY.PEEK[HEADER.FIELDS (DATE)]").items():
                date = MailHeaders(fetch_result[b"HEADER"] or b"").date
                result.timestamps[uid] = date.timestamp() if date else 0
        if not supports_sort:  # sort a fixed number of hits, so that pages neither overlap nor leave gaps
            sorted_count = MAX_PAGE_SIZE if self.query.attachment_filters else MAX_CLIENT_SORTED_HITS
            result.uids[:sorted_count] = sorted(
                result.uids[:sorted_count], key=lambda uid: -result.timestamps.get(uid, 0)
            )
        return result

    def _filter_by_attachments(
        self, imap: ImapConnection, result: FolderSearchResult, matches: bytes, required_count: int
    ) -> None:
        """Check each BODYSTRUCTURE, newest first, until more than `required_count` messages match."""
        checked_count = 0
        while checked_count < result.total_count and len(result.uids) <= required_count:
            self._report_progress(
                f"Looking for attachments in {imap.selected_folder}: {checked_count:,} of {result.total_count:,}"
            )
            batch = parse_latest_uids(matches, 500)
            matches = matches.rsplit(None, 500)[0]
            checked_count += len(batch)
            fetched = imap.fetch_messages(batch, "BODYSTRUCTURE")
            result.uids += [
                uid
                for uid in batch
                if uid in fetched and self.query.matches_attachments(summarize_structure(fetched[uid])[1])
            ]
        result.is_count_exact = checked_count == result.total_count
        result.total_count = len(result.uids)

    def _build_result_lines(
        self,
        results: list[FolderSearchResult],
        page_hits: list[tuple[FolderSearchResult, int]],
        remaining_characters: int,
    ) -> list[str]:
        """Format the hits that fit in `remaining_characters`.

        A message that was just removed yields an empty line, which keeps the offsets correct.
        """
        lines_by_hit: dict[tuple[int, int], str] = {}
        for result in results:
            if uids := [uid for hit_result, uid in page_hits if hit_result is result]:
                lines_by_hit |= result.account.run_idempotent(
                    partial(self._fetch_hit_lines, result, uids, len(results) > 1)
                )
        lines: list[str] = []
        for result, uid in page_hits:
            line = lines_by_hit.get((result.mailbox.row_id, uid), "")
            remaining_characters -= len(line) + 1
            if remaining_characters < 0 and lines:
                break
            lines.append(line)
        return lines

    def _fetch_hit_lines(
        self, result: FolderSearchResult, uids: list[int], is_merged: bool, imap: ImapConnection
    ) -> dict[tuple[int, int], str]:
        mailbox = result.mailbox
        imap.select_folder(mailbox.folder)
        location = ""
        if is_merged:
            location = f"{result.account.name}: {mailbox.folder}" if len(self.accounts) > 1 else mailbox.folder
        hits = fetch_hits(imap, uids) if imap.uid_validity == mailbox.uid_validity else {}
        return {
            (mailbox.row_id, uid): hit.format_line(mailbox.format_mail_id(uid), location, result.is_outgoing)
            for uid, hit in hits.items()
        }

    def _report_progress(self, status: str) -> None:
        if self.context.stopped.is_set():
            raise ToolCancelledError("The search was stopped.")
        self.context.progress(status)
