"""The `organize_mail` tool: journaled moves and flag changes."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import ChangeListPreview, ChangeRow
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.changes.journal import Journal
from desktop.tools.mail.accounts.registry import AccountRegistry
from desktop.tools.mail.cancellation import CallAbandonedError, raise_if_stopped, run_until_stopped
from desktop.tools.mail.effects import MAILBOX
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.mailbox.fingerprints import MessageFingerprint, find_unmoved_messages, locate_messages
from desktop.tools.mail.mailbox.message_ids import MailboxRef, MailIdRegistry
from desktop.tools.mail.mailbox.read import fetch_summaries
from desktop.tools.mail.mailbox.search import MailSearch
from desktop.tools.mail.mailbox.search_results import truncate_with_ellipsis
from desktop.tools.mail.mailbox.undo import (
    MailboxChange,
    decode_step,
    encode_step,
    group_by_change,
    undo_mailbox_changes,
)

MAX_MESSAGES = 10_000  # per call
BATCH_MESSAGE_COUNT = 500  # messages changed between two checks of the stop event


class OrganizeActionSpec(NamedTuple):
    """The title templates of an action before and after it runs, and the flag that it sets or clears, if any."""

    title: str
    completed_title: str
    flag: str = ""
    sets_flag: bool = False


ORGANIZE_ACTIONS = {
    "archive": OrganizeActionSpec("Archive {}", "Archived {}"),
    "trash": OrganizeActionSpec("Move {} to Trash", "Moved {} to Trash"),
    "move": OrganizeActionSpec("Move {}", "Moved {}"),
    "mark_read": OrganizeActionSpec("Mark {} as read", "Marked {} as read", "\\Seen", sets_flag=True),
    "mark_unread": OrganizeActionSpec("Mark {} as unread", "Marked {} as unread", "\\Seen"),
    "flag": OrganizeActionSpec("Flag {}", "Flagged {}", "\\Flagged", sets_flag=True),
    "unflag": OrganizeActionSpec("Unflag {}", "Unflagged {}", "\\Flagged"),
}


@dataclass(frozen=True)
class OrganizePlan(Plan):
    """A plan whose `moves` maps (account identity, fingerprint) to the target folder, for later calls to follow."""

    moves: dict[tuple[str, MessageFingerprint], str] = field(kw_only=True)


@dataclass
class BatchProgress:
    """The progress of one batch, updated by its worker thread."""

    done_count: int = 0
    action_ids: list[int] = field(default_factory=list)
    unconfirmed_id: int | None = None  # the journal action whose IMAP command has not succeeded


def get_pending_destination(context: Context, account_identity: str, fingerprint: MessageFingerprint) -> str:
    """Return the folder to which a pending plan moves the message, or "" if none moves it."""
    plans = (plan for plan in context.pending_plans if isinstance(plan, OrganizePlan))
    return next(
        (plan.moves[account_identity, fingerprint] for plan in plans if (account_identity, fingerprint) in plan.moves),
        "",
    )


def follow_moved_messages(
    imap: ImapConnection, context: Context, account_identity: str, fingerprints: Sequence[MessageFingerprint]
) -> Iterator[list[MessageFingerprint]]:
    """Yield the current fingerprints of messages from one folder, following the moves of pending plans.

    Each yielded group's folder is selected for writing.
    """
    imap.select_folder(fingerprints[0].folder, write=True)
    unmoved_messages = find_unmoved_messages(imap, fingerprints)
    yield list(unmoved_messages)
    moved: dict[str, list[MessageFingerprint]] = {}
    for fingerprint in fingerprints:
        if fingerprint not in unmoved_messages and (
            folder := get_pending_destination(context, account_identity, fingerprint)
        ):
            moved.setdefault(folder, []).append(fingerprint)
    for folder, moved_fingerprints in moved.items():
        located = locate_messages(imap, folder, moved_fingerprints)
        yield [
            fingerprint._replace(folder=folder, uid_validity=imap.uid_validity, uid=uid)
            for fingerprint, uid in located.items()
        ]


class MailOrganizer:
    """Plans and executes moves and flag changes."""

    def __init__(self, journal: Journal, accounts: AccountRegistry, id_registry: MailIdRegistry) -> None:
        self.journal = journal
        self.accounts = accounts
        self.id_registry = id_registry
        # The Stop event of the latest call to change each (mailbox, flag, mail digest).
        self._latest_calls = WeakValueDictionary[tuple[str, str, str], threading.Event]()

    def plan_query_action(self, context: Context, query: str, action: str, folder: str, account: str) -> Plan:
        """Plan `action` for the messages that match `query` now. Mail that arrives later is not affected."""
        search = MailSearch(self.accounts, self.id_registry, context, query=query, folder="", account=account)
        if search.query.unknown_terms:  # as text, a negated unknown term would match nearly every message
            raise ToolError(f"{search.query.unknown_terms[0]} names no field. Correct it, or put it in quotes.")
        results = search.list_all_hits(MAX_MESSAGES)
        if not (mail_ids := [result.mailbox.format_mail_id(uid) for result in results for uid in result.uids]):
            hint = "To look in every folder, add in:all." if search.location == "INBOX" else ""
            message = f"The query found nothing in {search.location}, so nothing was changed."
            raise ToolError(" ".join(filter(None, [message, hint, *search.notes])))
        return self.plan_action(context, mail_ids, action=action, folder=folder, query=query, notes=search.notes)

    def plan_action(
        self,
        context: Context,
        mail_ids: Sequence[str],
        action: str,
        folder: str,
        *,
        query: str = "",
        notes: Sequence[str] = (),
    ) -> Plan:
        """Plan `action` for `mail_ids`. If they came from `query`, `notes` state the limits of that search."""
        if not 0 < len(mail_ids) <= MAX_MESSAGES:
            raise ToolError(f"Give a query, or between 1 and {MAX_MESSAGES:,} ids from search_mail.")
        if action == "move" and not (folder.strip("/ ") and folder.isprintable()):
            raise ToolError("To move mail, give the name of a folder.")
        uids_by_mailbox = self.id_registry.resolve_ids(mail_ids)
        items: list[tuple[MailboxChange, MessageFingerprint]] = []
        rows = []
        if action in ("archive", "move"):
            for mailbox in list(uids_by_mailbox):
                self.id_registry.get_account(mailbox).run_idempotent(
                    partial(self._prefer_inbox, uids_by_mailbox, mailbox)
                )
        accounts = {mailbox: self.id_registry.get_account(mailbox) for mailbox in uids_by_mailbox}
        for mailbox, uids in uids_by_mailbox.items():
            account = accounts[mailbox]
            change = account.run_idempotent(partial(_build_change, mailbox, action, folder.strip()))
            group = f"{account.name}: {mailbox.folder}" if len(self.accounts.list_accounts()) > 1 else mailbox.folder
            if change.target_folder:
                group += f" → {change.target_folder}"
            if change.creates_folder:
                group += " (a new folder)"
            for fingerprint, headers, _ in account.run_idempotent(partial(fetch_summaries, mailbox, uids)):
                if change.target_folder and get_pending_destination(context, mailbox.account_identity, fingerprint):
                    raise ToolError(
                        f"An earlier call already moves {mailbox.format_mail_id(fingerprint.uid)}. Move each mail once."
                    )
                if change.target_folder != mailbox.folder:
                    items.append((change, fingerprint))
                    rows.append(
                        ChangeRow(
                            fingerprint.subject,
                            detail=truncate_with_ellipsis(headers.get_decoded("from"), 100),
                            group=group,
                        )
                    )
        if not items:
            raise ToolError(
                f"That mail is already in {change.target_folder}. Nothing needs doing, and nothing is ever deleted."
            )

        def check() -> None:
            for mailbox, uids in uids_by_mailbox.items():
                self.id_registry.get_account(mailbox).run_idempotent(
                    partial(mailbox.fetch_messages, uids=uids, items="RFC822.SIZE")
                )

        return OrganizePlan(
            _format_title(action, len(items), change),
            ChangeListPreview(format_count(len(items), "mail") + (f" for {query}" if query else ""), tuple(rows)),
            partial(self._execute_action, action, items, notes),
            effects=tuple(
                Effect(MAILBOX, name) for name in dict.fromkeys(account.name for account in accounts.values())
            ),
            check=check,
            moves={
                (change.account_identity, fingerprint): change.target_folder
                for change, fingerprint in items
                if change.target_folder
            },
        )

    def _prefer_inbox(
        self, uids_by_mailbox: dict[MailboxRef, list[int]], mailbox: MailboxRef, imap: ImapConnection
    ) -> None:
        """Replace UIDs in Gmail's All Mail with the same messages' inbox UIDs, so that a move takes them out of the
        inbox.
        """
        if imap.is_all_mail(mailbox.folder):
            located = locate_messages(
                imap,
                "INBOX",
                [fingerprint for fingerprint, _, _ in fetch_summaries(mailbox, uids_by_mailbox[mailbox], imap)],
            )
            if located:
                inbox = self.id_registry.get_mailbox_ref(self.id_registry.get_account(mailbox), imap)
                replaced_uids = {fingerprint.uid for fingerprint in located}
                uids_by_mailbox[inbox] = list(dict.fromkeys([*uids_by_mailbox.get(inbox, ()), *located.values()]))
                uids_by_mailbox[mailbox] = [uid for uid in uids_by_mailbox[mailbox] if uid not in replaced_uids]

    def _execute_action(
        self, action: str, items: list[tuple[MailboxChange, MessageFingerprint]], notes: Sequence[str], context: Context
    ) -> ToolOutput:
        selected_items = [item for index, item in enumerate(items) if index not in context.skipped_rows]
        self._latest_calls.update({_get_change_key(*item): context.stopped for item in selected_items})
        done_count = 0
        for change, fingerprints in group_by_change(selected_items).items():
            for start in range(0, len(fingerprints), BATCH_MESSAGE_COUNT):
                batch = BatchProgress()
                try:
                    raise_if_stopped(context.stopped)
                    context.progress(f"{done_count:,} of {len(selected_items):,}")
                    run_batch = partial(
                        self._run_batch,
                        context,
                        action,
                        change,
                        fingerprints[start : start + BATCH_MESSAGE_COUNT],
                        batch,
                    )
                    run_until_stopped(context.stopped, run_batch, partial(self._roll_back, context, batch))
                except ToolError as error:
                    raise type(error)(_describe_failure(error, done_count, len(selected_items), batch=batch)) from None
                done_count += batch.done_count
        summary = ORGANIZE_ACTIONS[action].completed_title.format(format_count(done_count, "mail"))
        text = f"{summary}."
        if target_folders := ", ".join(dict.fromkeys(change.target_folder for change, _ in selected_items)):
            text += f" Now in {target_folders}, under new ids."
        if done_count < len(selected_items):
            text += f" {len(selected_items) - done_count} had been moved or deleted meanwhile."
        return ToolOutput(" ".join([text, *notes]), summary)

    def _run_batch(
        self,
        context: Context,
        action: str,
        change: MailboxChange,
        fingerprints: list[MessageFingerprint],
        batch: BatchProgress,
    ) -> None:
        with self.accounts.get_by_identity(change.account_identity).acquire_imap() as imap:
            for located in follow_moved_messages(imap, context, change.account_identity, fingerprints=fingerprints):
                self._apply_change(imap, context, action, change=change, fingerprints=located, batch=batch)
                batch.done_count += len(located)

    def _roll_back(self, context: Context, batch: BatchProgress) -> None:
        """Reverse what the server did for `batch` after Stop, except to mails that a later call has changed."""
        for action_id in reversed(batch.action_ids):
            steps = self.journal.get_steps(action_id)
            keys = [_get_change_key(*decode_step(step)) for step in steps]
            revertible_steps = [
                step for step, key in zip(steps, keys, strict=True) if self._latest_calls.get(key) is context.stopped
            ]
            remaining_steps, _ = undo_mailbox_changes(self.accounts, revertible_steps)
            # Otherwise Undo may still need it.
            if action_id != batch.unconfirmed_id and len(revertible_steps) == len(steps):
                self.journal.finish_action(action_id, remaining_steps)

    def _apply_change(
        self,
        imap: ImapConnection,
        context: Context,
        action: str,
        change: MailboxChange,
        fingerprints: list[MessageFingerprint],
        batch: BatchProgress,
    ) -> None:
        if change.flag:  # skip messages already in the requested state, so that undo does not change them
            fetched = imap.fetch_messages((fingerprint.uid for fingerprint in fingerprints), "RFC822.SIZE")
            fingerprints = [
                fingerprint
                for fingerprint in fingerprints
                if fingerprint.uid in fetched
                and (change.flag.encode() in fetched[fingerprint.uid][b"FLAGS"]) != change.sets_flag
            ]
        if not fingerprints:
            return
        labels = (
            imap.fetch_labels(fingerprint.uid for fingerprint in fingerprints)
            if imap.drops_labels(change.target_folder)
            else {}
        )
        steps = [
            encode_step(
                change._replace(folder=imap.selected_folder, labels=labels.get(fingerprint.uid, "")), fingerprint
            )
            for fingerprint in fingerprints
        ]
        raise_if_stopped(context.stopped)
        action_id = self.journal.begin_action(
            context, "mailbox", _format_title(action, len(fingerprints), change), steps
        )
        batch.action_ids.append(action_id)
        batch.unconfirmed_id = action_id
        try:
            if change.creates_folder:
                imap.create_folder(change.target_folder)
        except ToolError:
            if not imap.is_broken:
                batch.action_ids.remove(action_id)
            batch.unconfirmed_id = None
            self.journal.finish_action(action_id, None if imap.is_broken else [])
            raise
        try:
            if change.flag:
                imap.store_flag((fingerprint.uid for fingerprint in fingerprints), change.flag, change.sets_flag)
            else:
                imap.move_messages([fingerprint.uid for fingerprint in fingerprints], change.target_folder)
            batch.unconfirmed_id = None
        finally:  # a failed command may have changed some messages, and undo checks each one first
            self.journal.finish_action(action_id)


def _get_change_key(change: MailboxChange, fingerprint: MessageFingerprint) -> tuple[str, str, str]:
    return change.account_identity, change.flag, fingerprint.digest


def _describe_failure(error: ToolError, done_count: int, total_count: int, batch: BatchProgress) -> str:
    """`done_count` excludes `batch`, which is rolled back if it was abandoned."""
    undo_hint = ""
    if isinstance(error, CallAbandonedError):
        if batch.action_ids:
            undo_hint = " If the server still carries out the last command, Sayso reverses it; so does Undo."
    else:
        done_count += batch.done_count
        if batch.unconfirmed_id is not None:
            undo_hint = " The last command may have changed more, which Undo takes back too."
    return f"{error} {done_count:,} of {format_count(total_count, 'mail')} were done by then.{undo_hint}"


def _format_title(action: str, message_count: int, change: MailboxChange) -> str:
    title = ORGANIZE_ACTIONS[action].title.format(format_count(message_count, "mail"))
    return f"{title} to {change.target_folder}" if action == "move" else title


def _build_change(mailbox: MailboxRef, action: str, folder: str, imap: ImapConnection) -> MailboxChange:
    spec = ORGANIZE_ACTIONS[action]
    if spec.flag:
        return MailboxChange(mailbox.account_identity, mailbox.folder, flag=spec.flag, sets_flag=spec.sets_flag)
    folders = imap.list_folders(refresh=True)
    if action == "move":
        target_folder = folders.find_by_name_or_role(folder) or folders.qualify_name(folder)
    else:
        target_folder = folders.get_name_for_role(action)
    return MailboxChange(
        mailbox.account_identity, mailbox.folder, target_folder, creates_folder=target_folder not in folders.names
    )
