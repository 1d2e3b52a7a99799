"""The `on_mail` trigger: finds the matching messages that have arrived since the previous check."""

import imaplib
import re
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Any

from desktop.agent.tool import Context, ToolError
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.imap.client import FolderNotFoundError, ImapConnection
from desktop.tools.mail.imap.query import MailQuery, parse_query
from desktop.tools.mail.imap.terms import ServerTerm
from desktop.tools.mail.mailbox.fingerprints import FINGERPRINT_FETCH_ITEMS, MessageFingerprint
from desktop.tools.mail.mailbox.matcher import QueryMatcher
from desktop.tools.mail.mailbox.search import ALL_FOLDERS_ALIASES, MailSearch
from desktop.tools.mail.mailbox.search_results import summarize_structure
from desktop.tools.mail.service import MailService
from desktop.tools.schedules.store import ScheduleDefinition
from desktop.tools.schedules.triggers.state import MAX_ITEMS_PER_RUN, TriggerCheck, TriggerState

MAX_BASELINE_MESSAGES = 5_000  # per folder; after a UIDVALIDITY change, older ones are excluded by their arrival time
_CLOCK_SKEW_SECONDS = 3600
_MESSAGE_ID_PATTERN = re.compile(r"""[^\s<>"']+@[^\s<>"']+""")


def list_accounts(service: MailService, definition: ScheduleDefinition) -> list[AccountClient]:
    return (
        [service.accounts.get_by_name(definition.account)] if definition.account else service.accounts.list_accounts()
    )


def list_recent_mail(service: MailService, definition: ScheduleDefinition, count: int) -> list[str]:
    search = MailSearch(service.accounts, service.id_registry, Context(), definition.on_mail, "", definition.account)
    return search.list_latest_ids(count)


def check_mail(
    service: MailService,
    definition: ScheduleDefinition,
    state: TriggerState,
    seen_keys: Set[str],
    own_steps: Sequence[Sequence[Any]],
    *,
    is_baseline: bool = False,
) -> TriggerCheck:
    """Return the new messages. `own_steps` has the journal records of each unrecorded action of the automation.

    With `is_baseline`, record the existing messages as seen. An account that fails keeps its cursors.
    """
    own_addresses = [account.settings.address for account in service.accounts.list_accounts()]
    query = parse_query(definition.on_mail, list(filter(None, own_addresses)))
    # The records of a move, a draft and a sent message all contain its Message-ID.
    own_keys = {f"own {message_id}" for message_id in _MESSAGE_ID_PATTERN.findall(repr(own_steps))}
    scan = _MailScan(service, query, state, is_baseline, keys={*seen_keys, *own_keys}, cursors=dict(state.cursors))
    accounts = list_accounts(service, definition)
    errors = [] if accounts else ["No mail account is set up. Add one in Settings, under Mail."]
    for account in accounts:
        try:
            account.run_idempotent(partial(scan.scan_account, account))
        except ToolError as error:
            errors.append(f"{account.name} was not checked: {error}")
    return TriggerCheck(
        state,
        replace(state, has_baseline=True, cursors=scan.cursors),
        items=tuple(scan.items),
        added_keys=scan.keys - seen_keys,
        error_message=" ".join(errors),
    )


@dataclass
class _MailScan:
    """The accumulated result of one check. Scanning a folder again adds no duplicates, so it can be retried."""

    service: MailService
    query: MailQuery
    state: TriggerState
    is_baseline: bool
    keys: set[str]
    cursors: dict[str, list[int]]
    items: list[str] = field(default_factory=list)

    def scan_account(self, account: AccountClient, imap: ImapConnection) -> None:
        name = self.query.folder or "INBOX"
        if name.lower() in ALL_FOLDERS_ALIASES:
            folders = imap.list_folders(refresh=True).list_searchable()
        elif folder := imap.find_folder(name):
            folders = [folder]
        else:
            raise FolderNotFoundError(f"It has no folder {name!r}. Create the folder, or edit the query.")
        for folder in folders:
            self._scan_folder(account, imap, folder)

    def _scan_folder(self, account: AccountClient, imap: ImapConnection, folder: str) -> None:
        imap.select_folder(folder)
        mailbox = self.service.id_registry.get_mailbox_ref(account, imap)
        cursor_key = f"{account.identity} {folder}"
        uid_validity, checked_uid = self.cursors.get(cursor_key, (None, 0))
        earliest_arrival = 0.0
        if uid_validity != mailbox.uid_validity:  # UIDs do not identify the new messages, so keys and arrival times do
            checked_uid = 0
            earliest_arrival = int(self.state.started_at) - (0 if uid_validity is None else _CLOCK_SKEW_SECONDS)
        highest_uid = max([checked_uid, *imap.search_latest_uids([f"UID {checked_uid + 1}:*"], 1)])
        uids: list[int] = []
        if highest_uid > checked_uid:
            query = replace(self.query, terms=[ServerTerm(f"UID {checked_uid + 1}:{highest_uid}"), *self.query.terms])
            uids = sorted(map(int, QueryMatcher(account, query).search_folder(imap, folder).split()))
            if imap.uid_validity != mailbox.uid_validity:
                return
        checks_attachments = bool(self.query.attachment_filters) and not self.is_baseline
        fetch_items = f"BODYSTRUCTURE {FINGERPRINT_FETCH_ITEMS}" if checks_attachments else FINGERPRINT_FETCH_ITEMS
        for batch in batched(uids[-MAX_BASELINE_MESSAGES:] if self.is_baseline else uids, 500, strict=False):
            for uid, message in sorted(imap.fetch_messages(batch, fetch_items).items()):
                fingerprint = MessageFingerprint.from_fetch_result(
                    imap, uid, message, MailHeaders(message.get(b"HEADER") or b"")
                )
                message_id = fingerprint.message_id.strip("<>")
                keys = {f"digest {fingerprint.digest} {fingerprint.size_bytes}"}
                if message_id:  # a restore from a backup may change the arrival time, and so the digest
                    keys.add(f"id {message_id!a} {fingerprint.size_bytes}")
                if not self.keys.isdisjoint({*keys, f"own {message_id}"}):
                    continue
                if not self.is_baseline:
                    if _parse_arrival_time(message[b"INTERNALDATE"]) < earliest_arrival or (
                        checks_attachments and not self.query.matches_attachments(summarize_structure(message)[1])
                    ):
                        continue
                    if len(self.items) >= MAX_ITEMS_PER_RUN:
                        return  # the cursor is not advanced, so the next check finds the remaining messages
                    self.items.append(mailbox.format_mail_id(uid))
                self.keys |= keys
        self.cursors[cursor_key] = [mailbox.uid_validity, highest_uid]


def _parse_arrival_time(internal_date: bytes | None) -> float:
    """Return the timestamp of an INTERNALDATE, or the current time if it is malformed."""
    local_time = imaplib.Internaldate2tuple(b'INTERNALDATE "%26s"' % (internal_date or b""))
    return time.mktime(local_time) if local_time else time.time()
