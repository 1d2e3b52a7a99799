"""Turns a new message into a reply to, or a forward of, an existing one."""

from contextlib import suppress
from dataclasses import replace

from desktop.agent.tool import ToolError
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.mailbox.read import LoadedMessage
from desktop.tools.mail.sending.body_format import FORWARD_SEPARATOR
from desktop.tools.mail.sending.outgoing_message import (
    MailAddress,
    OutgoingAttachment,
    OutgoingMessage,
)

MAX_QUOTED_LINES = 200


def build_reply(message: OutgoingMessage, source: LoadedMessage, typed_addresses: frozenset[str]) -> OutgoingMessage:
    headers = source.parsed.headers
    authors = get_valid_addresses(headers, "from")
    is_own_message = message.sender.normalized_address in {recipient.normalized_address for recipient in authors}
    reply_recipients = (
        get_valid_addresses(headers, "to") if is_own_message else get_valid_addresses(headers, "reply-to") or authors
    )
    # Replace the author's address with Reply-To, unless the user typed the author's address.
    replaced_addresses = (
        set() if is_own_message else {recipient.normalized_address for recipient in authors} - typed_addresses
    )
    to: list[MailAddress] = []
    for recipient in message.to:
        to += reply_recipients if recipient.normalized_address in replaced_addresses else [recipient]
    lines = source.parsed.body.splitlines()
    quote = [f"> {line}".rstrip() for line in lines[:MAX_QUOTED_LINES]]
    if len(lines) > MAX_QUOTED_LINES:
        quote.append("> […]")
    date_prefix = f"On {headers.date:%Y-%m-%d at %H:%M}, " if headers.date else ""
    reference_ids = list(
        dict.fromkeys(
            [
                *(headers.get_message_ids("references") or headers.get_message_ids("in-reply-to")),
                *headers.get_message_ids("message-id"),
            ]
        )
    )
    return replace(
        message,
        to=tuple({recipient.normalized_address: recipient for recipient in to or reply_recipients}.values()),
        subject=_build_subject(message, source, "Re"),
        body="\n".join([message.body.rstrip(), "", f"{date_prefix}{headers.get_decoded('from')} wrote:", *quote]),
        references=tuple(reference_ids[:1] + reference_ids[1:][-20:]) if headers.message_id else (),
    )


def build_forward(message: OutgoingMessage, source: LoadedMessage) -> OutgoingMessage:
    parsed = source.parsed
    heading = parsed.format_headers(("From", "Date", "Subject", "To", "Cc"))
    body = f"{message.body.rstrip()}\n\n{FORWARD_SEPARATOR}\n{heading}\n\n{parsed.body}"
    files = tuple(
        OutgoingAttachment(part.name, part.media_type, part.data, display_name=part.name) for part in parsed.attachments
    )
    return replace(
        message,
        subject=_build_subject(message, source, "Fwd"),
        body=body.lstrip("\n"),
        attachments=files + message.attachments,
    )


def get_valid_addresses(headers: MailHeaders, name: str) -> tuple[MailAddress, ...]:
    addresses = []
    for pair in headers.get_addresses(name):
        with suppress(ToolError):
            addresses.append(MailAddress.create_validated(*pair))
    return tuple(addresses)


def _build_subject(message: OutgoingMessage, source: LoadedMessage, prefix: str) -> str:
    original = "".join(filter(str.isprintable, source.parsed.headers.get_decoded("subject")))
    if message.subject not in ("", original):
        return message.subject
    return original if original.lower().startswith(f"{prefix.lower()}:") else f"{prefix}: {original}".strip()
