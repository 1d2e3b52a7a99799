"""The `send_draft` tool, which sends the body and attachments of a stored draft byte for byte."""

import re
from dataclasses import dataclass, field, replace
from email.utils import formatdate

from desktop.agent.approval.policy import Effect
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.mail import effects
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.mailbox.organizer import MailOrganizer
from desktop.tools.mail.mailbox.read import load_message
from desktop.tools.mail.sending.composer import ComposedMail, MailComposer, extract_addresses, get_sender
from desktop.tools.mail.sending.outgoing_message import MailAddress, OutgoingAttachment, OutgoingMessage

# Header fields that are replaced when the draft is sent, or that hold a mail client's private notes.
_DROPPED_FIELD_PATTERN = re.compile(
    rb"(date|message-id|fcc|x-unsent|x-identity-key|x-account-key|x-uid|x-(mozilla|apple|evolution)-[\w-]*)\s*:", re.I
)


@dataclass(frozen=True)
class StoredDraft(OutgoingMessage):
    """A draft from the server. The inherited fields describe `source` for the preview."""

    source: bytes = field(kw_only=True, repr=False)

    def render_mime(self, message_id: str) -> tuple[bytes, bytes]:
        header, _, body = re.sub(rb"\r?\n", b"\r\n", self.source).partition(b"\r\n\r\n")
        new_fields = [f"Date: {formatdate(localtime=True)}", f"Message-ID: {message_id}"]
        if not MailHeaders(self.source).get_raw("from"):
            new_fields.append(f"From: {self.sender.format_for_header()}")
        header_fields = [
            *(line.encode() for line in new_fields),
            *(line for line in re.split(rb"\r\n(?![ \t])", header) if line and not _DROPPED_FIELD_PATTERN.match(line)),
        ]
        public_fields = [line for line in header_fields if not re.match(rb"(?i)bcc\s*:", line)]
        return b"\r\n".join([*public_fields, b"", body]), b"\r\n".join([*header_fields, b"", body])


def plan_draft_send(composer: MailComposer, organizer: MailOrganizer, context: Context, mail_id: str) -> Plan:
    """Plan to send the draft `mail_id` and then to move it to Trash, so that it is not sent again."""
    mailbox, uid = composer.id_registry.resolve_id(mail_id)
    account = composer.id_registry.get_account(mailbox)

    def is_draft(imap: ImapConnection) -> bool:
        flags = mailbox.fetch_messages(imap, [uid], "RFC822.SIZE")[uid][b"FLAGS"]
        is_in_drafts = mailbox.folder == imap.list_folders().find_by_role("drafts")
        return is_in_drafts or (imap.is_all_mail(mailbox.folder) and b"\\Draft" in flags)

    if not account.run_idempotent(is_draft):
        raise ToolError(f'{mail_id} is in {mailbox.folder}, not in Drafts. Find the draft with folder="Drafts".')
    loaded = load_message(composer.id_registry, mail_id)
    message = _describe_draft(loaded.parsed, loaded.data, get_sender(account))
    typed_addresses = extract_addresses(context.history.get_taint_state().user_text)
    send_plan = composer.build_plan(context, ComposedMail(True, account, message, None, typed_addresses))
    # A stored message never changes under its UID, so the check of this plan also detects an edited draft.
    trash_plan = organizer.plan_action(context, [mail_id], action="trash", folder="")

    def check() -> None:
        for plan in (send_plan, trash_plan):
            if plan.check:
                plan.check()

    def run(context: Context) -> ToolOutput:
        output = composer.outbox.send_message(account, message, None, context)
        try:
            trash_plan.run(context)
        except Exception as error:  # the message has been sent, so the call must not fail
            return replace(output, text=f"{output.text} The draft may still be in Drafts; do not resend it. {error}")
        return replace(output, text=f"{output.text} The draft was moved to Trash.")

    return replace(
        trash_plan,
        title=send_plan.title,
        preview=send_plan.preview,
        run=run,
        effects=(Effect(effects.SEND, account.name), *trash_plan.effects),
        check=check,
        warning=send_plan.warning,
        delay_seconds=send_plan.delay_seconds,
    )


def _describe_draft(parsed: ParsedMessage, source: bytes, default_sender: MailAddress) -> StoredDraft:
    def get_addresses(name: str) -> tuple[MailAddress, ...]:
        pairs = parsed.headers.get_addresses(name)
        raw_value = parsed.headers.get_raw(name)
        if raw_value and not pairs and not raw_value.endswith(":;"):  # an empty group, as in undisclosed-recipients:;
            raise ToolError(f"The draft's {name.title()} line has no valid address. Correct it in a mail program.")
        return tuple(MailAddress.create_validated(*pair) for pair in pairs)

    return StoredDraft(
        next(iter(get_addresses("from")), default_sender),
        to=get_addresses("to"),
        cc=get_addresses("cc"),
        bcc=get_addresses("bcc"),
        subject=parsed.headers.get_decoded("subject"),
        body=parsed.body,
        attachments=tuple(
            OutgoingAttachment(part.name, part.media_type, part.data, display_name=part.name)
            for part in parsed.attachments
        ),
        source=source,
    )
