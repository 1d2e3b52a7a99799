"""Execution of approved mail plans: a message is sent at most once, and a saved draft can be undone."""

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from smtplib import SMTP
from typing import Any, NamedTuple

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import ContextMessage, ToolResult, UserNotice
from desktop.agent.tool import Context, ToolCancelledError, ToolError, ToolOutput, get_parent_call_id
from desktop.tools.changes.journal import Journal, JournalAction
from desktop.tools.mail.accounts import smtp
from desktop.tools.mail.accounts.registry import AccountClient, AccountRegistry
from desktop.tools.mail.cancellation import CallAbandonedError, raise_if_stopped, run_until_stopped
from desktop.tools.mail.imap.client import FolderNotFoundError, ImapConnection
from desktop.tools.mail.imap.syntax import quote_string
from desktop.tools.mail.mailbox.fingerprints import MessageFingerprint
from desktop.tools.mail.mailbox.organizer import follow_moved_messages
from desktop.tools.mail.sending.outgoing_message import OutgoingMessage

SENT_ACTION_KIND = "sent"  # this journal action kind has no undo handler
DELIVERY_UNKNOWN_MESSAGE = (
    "It is unknown whether it was sent, and it may well have arrived. Do not send it again. "
    "Its absence from the Sent folder proves nothing: only a recipient can confirm it."
)
RECENT_ACTION_COUNT = 1_000  # journal entries, of all chats, that are searched for an unconfirmed send

logger = logging.getLogger(__name__)


class UnconfirmedSendError(ToolError):
    """The server may have accepted the mail. The status is not "failed", which would suggest a retry."""

    status = "interrupted"


class OriginalMessage(NamedTuple):
    """The message that is replied to or forwarded, and the flag to set on it after sending."""

    account_identity: str
    fingerprint: MessageFingerprint
    flag: str


def format_send_title(message: OutgoingMessage) -> str:
    first_recipient, *other_recipients = message.recipients
    suffix = f" and {len(other_recipients)} more" if other_recipients else ""
    return f"Send “{message.subject or '(no subject)'}” to {first_recipient.address}{suffix}"


class Outbox:
    """Sends messages and saves drafts, recording each in the journal."""

    def __init__(self, journal: Journal, accounts: AccountRegistry, spool_directory: Path) -> None:
        """`spool_directory` holds each message from before submission until it is in Sent, to survive a crash."""
        self.journal = journal
        self.accounts = accounts
        self._spool_directory = spool_directory

    def get_duplicate_warning(self, context: Context, title: str) -> str:
        """Return a warning if a message with this `title` was or may have been sent already, and otherwise ""."""
        states = {action.state for action in self._list_send_actions(context.history) if action.title == title}
        if "begun" in states:
            return "A mail like this one may have been sent already in this chat."
        if states:
            return "A mail with this subject has already gone to this recipient in this chat."
        recent_actions = self.journal.list_recent_actions(RECENT_ACTION_COUNT)
        if any(
            (action.kind, action.title, action.state) == (SENT_ACTION_KIND, title, "begun") for action in recent_actions
        ):
            return "A mail like this one may have been sent already in another chat."
        return ""

    def send_message(
        self, account: AccountClient, message: OutgoingMessage, original: OriginalMessage | None, context: Context
    ) -> ToolOutput:
        """Submit `message`, save a copy to the Sent folder and flag `original`."""
        # One call may send several different messages, as a change to an event does.
        send_key = (context.history.turn_id, context.call_id, format_send_title(message))
        send_actions = self._list_send_actions(context.history)
        if any((action.turn_id, action.call_id, action.title) == send_key for action in send_actions):
            raise ToolError("This mail was handed to the server before, so it was not sent again.")
        message_id = _generate_message_id(message)
        data, sent_copy = message.render_mime(message_id)
        try:
            self._store_copy(message_id, sent_copy)
            refused_recipients = self._submit_via_smtp(account, message, message_id, data=data, context=context)
        except UnconfirmedSendError:
            raise
        except Exception as error:
            self._delete_spooled_copy(message_id)
            error_type = ToolCancelledError if isinstance(error, ToolCancelledError) else ToolError
            raise error_type(f"Not sent: {format_exception(error)}") from None
        # The message has been sent. No later error may be raised, or the model might send it again.
        warnings = (
            [f"It did NOT go to {smtp.format_refusals(refused_recipients)}: the server refused."]
            if refused_recipients
            else []
        )
        try:
            warnings += run_until_stopped(
                context.stopped, lambda: self._save_to_sent_folder(account.identity, message_id)
            )
        except CallAbandonedError:
            warnings.append(f"Stop was pressed before its copy was in Sent. {self._describe_copy(message_id)}")
        if original:
            try:
                original_account = self.accounts.get_by_identity(original.account_identity)
                raise_if_stopped(context.stopped)
                run_until_stopped(
                    context.stopped,
                    lambda: original_account.run_idempotent(lambda imap: _flag_original(imap, context, original)),
                )
            except Exception as error:
                warnings.append(f"The original could not be marked. {error}")
        accepted_addresses = ", ".join(
            recipient.address for recipient in message.recipients if recipient.address not in refused_recipients
        )
        if refused_recipients:
            summary = f"Refused: {', '.join(refused_recipients)}"
        elif warnings:
            summary = "Sent, with a problem"
        else:
            summary = "Sent"
        return ToolOutput(" ".join([f"Sent to {accepted_addresses}.", *warnings]), summary)

    def _submit_via_smtp(
        self, account: AccountClient, message: OutgoingMessage, message_id: str, data: bytes, context: Context
    ) -> dict[str, str]:
        """Return the refused recipients, with reasons. After any error but UnconfirmedSendError, nothing was sent."""
        recipients = [recipient.address for recipient in message.recipients]
        connection = ExitStack()

        def open_envelope() -> tuple[SMTP, dict[str, str]]:
            with ExitStack() as stack:
                server = account.connect_smtp()
                stack.callback(_close_quietly, server)
                refused_recipients = smtp.send_envelope(
                    server, message.sender.address, recipients, size_bytes=len(data)
                )
                connection.push(stack.pop_all())
                return server, refused_recipients

        server, refused_recipients = run_until_stopped(context.stopped, open_envelope, connection.close)
        try:
            with connection, smtp.disconnect_on_stop(server, context.stopped):
                if context.stopped.is_set():
                    raise ToolCancelledError("Stop was pressed in time.")
                # The action is persisted before DATA is sent, and stays "begun" until the outcome is known.
                action_id = self.journal.begin_action(
                    context, SENT_ACTION_KIND, format_send_title(message), [[account.identity, message_id]]
                )
                try:
                    smtp.send_data(server, data)
                except ToolError:
                    self._record_outcome(action_id, [])
                    raise
                self._record_outcome(action_id)
                with suppress(OSError):
                    server.putcmd("QUIT")
        except smtp.DeliveryUnknownError as error:
            with suppress(CallAbandonedError):
                if run_until_stopped(context.stopped, lambda: _is_in_sent(account, message_id)):
                    self._record_outcome(action_id)
                    return refused_recipients
            cause = f"The connection ended before the server answered ({error})."
            refusals = [f"It did NOT go to {smtp.format_refusals(refused_recipients)}."] if refused_recipients else []
            raise UnconfirmedSendError(
                " ".join([cause, DELIVERY_UNKNOWN_MESSAGE, *refusals, self._describe_copy(message_id)])
            ) from None
        return refused_recipients

    def _record_outcome(self, action_id: int, steps: Sequence[Any] | None = None) -> None:
        """Finish the journal entry. On failure it stays "begun", which must not hide the server's answer."""
        try:
            self.journal.finish_action(action_id, steps)
        except Exception:
            logger.warning("The outcome of mail action %d could not be journaled", action_id, exc_info=True)

    def _save_to_sent_folder(self, account_identity: str, message_id: str) -> list[str]:
        """Move the spooled copy to the Sent folder, and return any warnings. On failure the spooled copy remains."""
        try:
            account = self.accounts.get_by_identity(account_identity)
            spool_path = self._get_spool_path(message_id)
            if spool_path.exists() and not account.preset.files_sent:
                account.run_idempotent(
                    lambda imap: _append_if_absent(
                        imap, "sent", message_id, data=spool_path.read_bytes(), flags="\\Seen"
                    )
                )
        except Exception as error:
            return [f"No copy could be put in Sent. {error} {self._describe_copy(message_id)}"]
        self._delete_spooled_copy(message_id)
        return []

    def _store_copy(self, message_id: str, data: bytes) -> None:
        self._spool_directory.mkdir(0o700, exist_ok=True)
        with self._get_spool_path(message_id).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _describe_copy(self, message_id: str) -> str:
        path = self._get_spool_path(message_id)
        return f"A copy is kept at {path}" if path.exists() else "There is no copy on this computer."

    def _get_spool_path(self, message_id: str) -> Path:
        return self._spool_directory / f"{_compute_digest(message_id.encode())}.eml"

    def _delete_spooled_copy(self, message_id: str) -> None:
        with suppress(OSError):
            self._get_spool_path(message_id).unlink()

    def save_draft(self, account: AccountClient, message: OutgoingMessage, title: str, context: Context) -> ToolOutput:
        message_id = _generate_message_id(message)
        _, data = message.render_mime(message_id)
        folders = run_until_stopped(
            context.stopped, lambda: account.run_idempotent(lambda imap: imap.list_folders(refresh=True))
        )
        folder = folders.get_name_for_role("drafts")
        step = [
            account.identity,
            folder,
            folder not in folders.names,
            message_id,
            _compute_digest(data),
            message.subject,
        ]
        action_id = self.journal.begin_action(context, "draft", title, [step])
        is_unconfirmed = False  # True if the connection broke before the server confirmed a change

        def append_draft(imap: ImapConnection) -> None:
            nonlocal is_unconfirmed
            try:
                _append_if_absent(
                    imap,
                    "drafts",
                    message_id,
                    data=data,
                    flags="\\Draft \\Seen",
                    before_change=partial(raise_if_stopped, context.stopped),
                )
            finally:
                is_unconfirmed = imap.is_broken

        def roll_back() -> None:
            remaining_steps, _ = self.undo_drafts([step])
            self.journal.finish_action(action_id, None if is_unconfirmed else remaining_steps)

        try:
            run_until_stopped(context.stopped, lambda: account.run_idempotent(append_draft), roll_back)
        except CallAbandonedError as error:
            raise ToolCancelledError(
                f"{error} If it still saves the draft, Sayso removes it again; so does Undo."
            ) from None
        except ToolError:
            self.journal.finish_action(action_id, None if is_unconfirmed else [])
            raise
        self._record_outcome(action_id)
        return ToolOutput(f"Saved a draft in {folder}. It has not been sent.", f"Saved in {folder}")

    def undo_drafts(self, steps: list[Any]) -> tuple[list[Any], list[str]]:
        """Delete the draft in `steps` if its bytes are unchanged. Return the remaining steps and the conflicts."""
        ((account_identity, folder, created_folder, message_id, digest, subject),) = steps
        with self.accounts.get_by_identity(account_identity).acquire_imap() as imap, suppress(FolderNotFoundError):
            imap.select_folder(folder, write=True)
            drafts = imap.fetch_messages(_search_by_message_id(imap, message_id), "BODY.PEEK[]")
            unchanged_uids = [uid for uid, draft in drafts.items() if _compute_digest(draft[b"BODY"]) == digest]
            if drafts and not unchanged_uids:
                return steps, [f"The draft “{subject}” has been changed since, so it was left in {folder}."]
            imap.delete_messages(unchanged_uids)
            if created_folder:
                imap.delete_if_empty(folder)
        return [], []

    def recover_interrupted_sends(self, history: History) -> list[tuple[ContextMessage, UserNotice]]:
        """Determine the outcome of each send that a crash interrupted. Return messages for the model and the user."""
        results = (message for message in history.messages if isinstance(message, ToolResult))
        interrupted_call_ids = {
            result.call_id
            for result in results
            if result.status == "interrupted" and DELIVERY_UNKNOWN_MESSAGE not in result.content
        }
        reported_topics = {message.topic for message in history.messages if isinstance(message, ContextMessage)}
        reports = []
        for action in self._list_send_actions(history):
            if (
                get_parent_call_id(action.call_id) in interrupted_call_ids
                and (topic := f"sent {action.call_id}") not in reported_topics
            ):
                ((account_identity, message_id),) = self.journal.get_steps(action.id)
                outcome = f"{DELIVERY_UNKNOWN_MESSAGE} {self._describe_copy(message_id)}"
                if was_sent := action.state == "done" or self._confirm_from_sent_folder(
                    action, account_identity, message_id
                ):
                    outcome = " ".join(
                        ["It was sent. Do not send it again.", *self._save_to_sent_folder(account_identity, message_id)]
                    )
                text = f"{action.title}: Sayso was closed while this was under way. {outcome}"
                reports.append((ContextMessage(text, topic, is_private=True), UserNotice(text, is_error=not was_sent)))
        return reports

    def _confirm_from_sent_folder(self, action: JournalAction, account_identity: str, message_id: str) -> bool:
        with suppress(ToolError):
            if _is_in_sent(self.accounts.get_by_identity(account_identity), message_id):
                self._record_outcome(action.id)
                return True
        return False

    def _list_send_actions(self, history: HistoryView) -> list[JournalAction]:
        return [action for action in self.journal.list_actions(history.chat_id) if action.kind == SENT_ACTION_KIND]


def _close_quietly(server: SMTP) -> None:
    with suppress(OSError):  # the message may have been sent, so this must not be reported as a failure
        server.close()


def _generate_message_id(message: OutgoingMessage) -> str:
    return f"<{uuid.uuid4()}@{message.sender.address.rpartition('@')[2]}>"


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _search_by_message_id(imap: ImapConnection, message_id: str) -> list[int]:
    return imap.search_latest_uids(["UNDELETED HEADER Message-ID", quote_string(message_id)], 10)


def _is_in_sent(account: AccountClient, message_id: str) -> bool:
    """Return whether the provider saved `message_id` to Sent, which proves it was sent. False is inconclusive."""

    def search_sent_folder(imap: ImapConnection) -> bool:
        imap.select_folder(imap.list_folders().get_name_for_role("sent"))
        return bool(_search_by_message_id(imap, message_id))

    try:
        return account.run_idempotent(search_sent_folder)
    except ToolError:
        return False


def _append_if_absent(
    imap: ImapConnection,
    role: str,
    message_id: str,
    data: bytes,
    flags: str,
    *,
    before_change: Callable[[], None] = lambda: None,
) -> None:
    if (folder := imap.list_folders(refresh=True).get_name_for_role(role)) not in imap.list_folders().names:
        before_change()
        imap.create_folder(folder)
    imap.select_folder(folder)
    if not _search_by_message_id(imap, message_id):
        before_change()
        imap.append_message(folder, data, flags)


def _flag_original(imap: ImapConnection, context: Context, original: OriginalMessage) -> None:
    for fingerprints in follow_moved_messages(
        imap, context, original.account_identity, fingerprints=[original.fingerprint]
    ):
        imap.store_flag((fingerprint.uid for fingerprint in fingerprints), original.flag, True)
