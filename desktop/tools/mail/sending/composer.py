"""Planning for `send_mail` and `save_draft`. The previewed OutgoingMessage is the same object that is sent."""

import mimetypes
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import FormField, MailPreview
from desktop.agent.tool import Context, DependencyPendingError, Plan, ToolError
from desktop.common.formatting import format_count, format_size
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail import effects
from desktop.tools.mail.accounts.registry import AccountClient, AccountRegistry
from desktop.tools.mail.contacts import list_frequent_recipients
from desktop.tools.mail.errors import MAIL_SETTINGS_HINT
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.imap.syntax import build_or_criteria, quote_string
from desktop.tools.mail.mailbox.message_ids import MailIdRegistry
from desktop.tools.mail.mailbox.read import load_message, load_message_text
from desktop.tools.mail.sending.body_format import has_formatting
from desktop.tools.mail.sending.outbox import OriginalMessage, Outbox, format_send_title
from desktop.tools.mail.sending.outgoing_message import (
    MailAddress,
    OutgoingAttachment,
    OutgoingMessage,
    parse_addresses,
    validate_single_line,
)
from desktop.tools.mail.sending.replies import build_forward, build_reply, get_valid_addresses
from desktop.tools.mail.sending.signatures import add_signature, replace_signature
from desktop.tools.toolbox import Kit
lazy from desktop.tools.documents.missing_results import format_missing_results_warning

MAX_ATTACHMENT_BYTES = 100_000_000  # total for one message
MAX_RECIPIENTS = 500
MAX_PREVIEW_HTML_CHARACTERS = 200_000  # a longer body is previewed as plain text, which is laid out in batches
SUGGESTION_CACHE_SECONDS = 300


@dataclass(frozen=True)
class ComposeRequest:
    """The arguments of a `send_mail` or `save_draft` call."""

    to: Sequence[str]
    subject: str
    body: str
    cc: Sequence[str]
    bcc: Sequence[str]
    attachments: Sequence[str]
    reply_to_id: str
    forward_id: str
    account: str


@dataclass(frozen=True)
class ComposedMail:
    """A validated message, with the state that is needed to revise, send or save it."""

    should_send: bool
    account: AccountClient
    message: OutgoingMessage
    original: OriginalMessage | None
    trusted_addresses: frozenset[str]  # typed by the user, or of the author who is being answered


@dataclass(frozen=True)
class ComposePlan(Plan):
    """A plan that exposes its message, so that later calls in the batch can detect a duplicate."""

    composed: ComposedMail = field(kw_only=True)


class MailComposer:
    """Builds plans for new messages, replies and forwards."""

    def __init__(self, kit: Kit, accounts: AccountRegistry, id_registry: MailIdRegistry, outbox: Outbox) -> None:
        self.paths = kit.paths
        self.accounts = accounts
        self.id_registry = id_registry
        self.outbox = outbox
        self._known_recipients: set[tuple[str, str]] = set()
        self._suggestions: dict[str, tuple[float, tuple[str, ...]]] = {}  # the expiry time and addresses, by identity

    def plan_message(self, context: Context, request: ComposeRequest, *, should_send: bool) -> Plan:
        if request.reply_to_id and request.forward_id:
            raise ToolError("Give reply_to_id or forward_id, not both.")
        to = parse_addresses("To", request.to)
        cc = parse_addresses("Cc", request.cc)
        bcc = parse_addresses("Bcc", request.bcc)
        subject = validate_single_line("The subject", request.subject)
        files = self._load_attachments(context, request.attachments)
        source_id = request.reply_to_id or request.forward_id
        load_source = load_message if request.forward_id else load_message_text
        source = load_source(self.id_registry, source_id) if source_id else None
        source_account = self.id_registry.get_account(source.mailbox) if source and not request.account else None
        account = source_account or self.accounts.get_by_name(request.account)
        message = OutgoingMessage(
            get_sender(account),
            to=to,
            cc=cc,
            bcc=bcc,
            subject=subject,
            body=add_signature(normalize_line_endings(request.body), account),
            is_markdown=True,
            attachments=files,
        )
        typed_addresses = extract_addresses(context.history.get_taint_state().user_text)
        original = None
        if source:
            message = (
                build_reply(message, source, typed_addresses) if request.reply_to_id else build_forward(message, source)
            )
            if request.reply_to_id:  # a different Reply-To address is still marked, because the author chose it
                authors = get_valid_addresses(source.parsed.headers, "from")
                typed_addresses |= {author.normalized_address for author in authors}
            original = OriginalMessage(
                source.mailbox.account_identity,
                source.fingerprint,
                "\\Answered" if request.reply_to_id else "$Forwarded",
            )
        composed = ComposedMail(should_send, account, message, original=original, trusted_addresses=typed_addresses)
        if any(isinstance(plan, ComposePlan) and plan.composed == composed for plan in context.pending_plans):
            raise ToolError("An earlier call in this reply is the very same mail, so this one was dropped.")
        return self.build_plan(context, composed)

    def build_plan(self, context: Context, composed: ComposedMail) -> Plan:
        account = composed.account
        message = composed.message
        should_send = composed.should_send
        if should_send and not message.recipients:
            raise ToolError("The mail has no recipient. Give at least one address.")
        if len(message.recipients) > MAX_RECIPIENTS:
            raise ToolError(f"That is over the limit of {MAX_RECIPIENTS} recipients for one mail.")
        if sum(len(file.data) for file in message.attachments) > MAX_ATTACHMENT_BYTES:
            raise ToolError(f"The attachments are over the limit of {format_size(MAX_ATTACHMENT_BYTES)}. Attach less.")
        to, cc, bcc = (tuple(map(str, group)) for group in (message.to, message.cc, message.bcc))
        unfamiliar_addresses = self._find_unfamiliar_recipients(composed)
        unfamiliar_recipients = tuple(
            str(recipient)
            for recipient in (*message.to, *message.cc, *message.bcc)
            if recipient.normalized_address in unfamiliar_addresses
        )
        attachment_labels = tuple(
            f"{file.display_name} ({format_size(len(file.data))})" for file in message.attachments
        )
        read_effects = [self.paths.get_read_effect(file.path) for file in message.attachments if file.path]
        title = format_send_title(message) if should_send else f"Save the draft “{message.subject or '(no subject)'}”"
        warnings = [
            self.outbox.get_duplicate_warning(context, title) if should_send else "",
            "An attachment may hold passwords or keys." if any(effect.always_ask for effect in read_effects) else "",
            *(format_missing_results_warning(file.data, file.name) for file in message.attachments),
            f"After you approve, you have {format_count(delay_seconds, 'second')} to take it back."
            if should_send and (delay_seconds := round(account.settings.send_delay))
            else "",
            "Once it has left, a mail cannot be taken back." if should_send else "",
        ]
        senders = tuple(client.settings.address for client in self.accounts.list_accounts())

        suggestions = self._suggest_recipients(account)
        plain_text, html = message.render_text()

        def check() -> None:
            if account not in self.accounts.list_accounts():
                raise ToolError(f"The settings of {account.name} changed after the mail was shown.")
            for file in message.attachments:
                if file.path and self._read_attachment(file.path).data != file.data:
                    raise ToolError(f"{file.display_name} changed after it was shown. Attach it again.")

        if should_send:
            run = partial(self.outbox.send_message, account, message, composed.original)
        else:
            run = partial(self.outbox.save_draft, account, message, title)
        return ComposePlan(
            title,
            MailPreview(
                str(message.sender),
                to,
                message.subject,
                body=plain_text,
                html=html if has_formatting(html) and len(html) <= MAX_PREVIEW_HTML_CHARACTERS else "",
                cc=cc,
                bcc=bcc,
                attachments=attachment_labels,
                unknown_recipients=unfamiliar_recipients,
            ),
            run,
            effects=(Effect(effects.SEND if should_send else effects.DRAFT, account.name), *read_effects),
            check=check,
            warning=" ".join(filter(None, warnings)),
            fields=(
                FormField("sender", "From", account.settings.address, input_type="choice", choices=senders),
                *(
                    FormField(name.lower(), name, ", ".join(group), input_type="addresses", choices=suggestions)
                    for name, group in (("To", to), ("Cc", cc), ("Bcc", bcc))
                ),
                FormField("subject", "Subject", message.subject),
                FormField("body", "Body", message.body, input_type="text"),
                FormField(
                    "attachments",
                    "Attachments, one a line",
                    "\n".join(file.display_name for file in message.attachments),
                    input_type="files",
                ),
            ),
            revise=partial(self._revise_plan, context, composed),
            delay_seconds=account.settings.send_delay if should_send else 0,
            composed=composed,
        )

    def _revise_plan(self, context: Context, previous: ComposedMail, values: Mapping[str, str]) -> Plan:
        is_same_sender = values["sender"] == previous.account.settings.address
        account = previous.account if is_same_sender else self.accounts.get_by_name(values["sender"])
        to, cc, bcc = (parse_addresses(name, [values[name.lower()]]) for name in ("To", "Cc", "Bcc"))
        try:
            files = self._load_attachments(context, values["attachments"].splitlines(), previous.message.attachments)
        except DependencyPendingError:
            raise ToolError("That file is written by this same card. Attach it once that is done.") from None
        body = normalize_line_endings(values["body"])
        if not is_same_sender:
            body = replace_signature(body, previous.account, account)
        message = OutgoingMessage(
            subject=validate_single_line("The subject", values["subject"]),
            body=body,
            is_markdown=True,
            sender=get_sender(account),
            to=to,
            cc=cc,
            bcc=bcc,
            attachments=files,
            references=previous.message.references,
        )
        previous_addresses = {recipient.normalized_address for recipient in previous.message.recipients}
        added_addresses = {recipient.normalized_address for recipient in message.recipients} - previous_addresses
        return self.build_plan(
            context,
            replace(
                previous,
                account=account,
                message=message,
                trusted_addresses=previous.trusted_addresses | added_addresses,
            ),
        )

    def _load_attachments(
        self, context: Context, sources: Sequence[str], existing_attachments: Sequence[OutgoingAttachment] = ()
    ) -> tuple[OutgoingAttachment, ...]:
        """Read `sources` now, so that the previewed bytes are sent.

        Pending messages that attach the same file share its bytes.
        """
        messages = [plan.composed.message for plan in context.pending_plans if isinstance(plan, ComposePlan)]
        attachments_by_path = {file.path: file for message in messages for file in message.attachments}
        attachments_by_name = {file.display_name: file for file in existing_attachments}
        files = []
        for source in dict.fromkeys(filter(None, map(str.strip, sources))):
            if source in attachments_by_name:
                files.append(attachments_by_name[source])
            else:
                path = self.paths.resolve(source, context)
                files.append(attachments_by_path.get(path) or self._read_attachment(path))
        return tuple(files)

    def _read_attachment(self, path: str) -> OutgoingAttachment:
        name = validate_single_line("An attachment's name", os.path.basename(path)).replace("=?", "=_")
        with self.paths.open_for_reading(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_ATTACHMENT_BYTES:
                raise ToolError(f"{name} is over the limit of {format_size(MAX_ATTACHMENT_BYTES)} for attachments.")
            media_type, compression = mimetypes.guess_type(name)
            return OutgoingAttachment(
                name,
                "" if compression else media_type or "",
                file.read(),
                display_name=self.paths.show(path),
                path=path,
            )

    def _suggest_recipients(self, account: AccountClient) -> tuple[str, ...]:
        """Return the completions for the address fields. They are cached, because one reply may plan many mails."""
        expires_at, suggestions = self._suggestions.get(account.identity, (0, ()))
        if time.monotonic() >= expires_at:
            addresses = []
            with suppress(ToolError):  # a mail can be sent while the IMAP server is unreachable
                for contact in account.run_idempotent(partial(list_frequent_recipients, account)):
                    with suppress(ToolError):
                        addresses.append(str(MailAddress.create_validated(contact.name, contact.address)))
            suggestions = tuple(addresses)
            self._suggestions[account.identity] = (time.monotonic() + SUGGESTION_CACHE_SECONDS, suggestions)
        return suggestions

    def _find_unfamiliar_recipients(self, composed: ComposedMail) -> set[str]:
        """Return the recipients that the user has neither typed nor sent mail to. Received mail does not count."""
        account = composed.account
        known_addresses = composed.trusted_addresses | {
            client.settings.address.lower() for client in self.accounts.list_accounts()
        }
        addresses = {recipient.normalized_address for recipient in composed.message.recipients} - known_addresses
        if addresses := {address for address in addresses if (account.identity, address) not in self._known_recipients}:
            past_recipients = account.run_idempotent(partial(_find_past_recipients, sorted(addresses)))
            self._known_recipients |= {(account.identity, address) for address in past_recipients}
            addresses -= past_recipients
        return addresses


def _find_past_recipients(addresses: list[str], imap: ImapConnection) -> set[str]:
    past_recipients: set[str] = set()
    if sent_folder := imap.list_folders().find_by_role("sent"):
        imap.select_folder(sent_folder)
        for address in addresses:
            if address not in past_recipients:  # the server matches substrings, so the headers of each hit are verified
                uids = imap.search_latest_uids(
                    build_or_criteria([[name, quote_string(address)] for name in ("TO", "CC", "BCC")]), 20
                )
                for fetch_result in imap.fetch_messages(uids, "BODY.PEEK[HEADER.FIELDS (TO CC BCC)]").values():
                    headers = MailHeaders(fetch_result[b"HEADER"] or b"")
                    past_recipients |= {
                        header_address.lower()
                        for name in ("to", "cc", "bcc")
                        for _, header_address in headers.get_addresses(name)
                    }
    return past_recipients


def extract_addresses(text: str) -> frozenset[str]:
    words = (word.strip(".:!?'`*‘’“”«»") for word in re.split(r'[\s<>()\[\],;"]+', text.lower()) if "@" in word)
    return frozenset(word.removeprefix("mailto:").removesuffix("'s") for word in words)


def get_sender(account: AccountClient) -> MailAddress:
    if not account.settings.address:
        raise ToolError(f"The mail account {account.name} has no address to send from. Set one {MAIL_SETTINGS_HINT}.")
    return MailAddress.create_validated(account.settings.name, account.settings.address)
