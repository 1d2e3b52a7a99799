"""Reads Outlook's own formats: saved messages (.msg) and TNEF attachments (winmail.dat)."""

import io
import os
from dataclasses import replace
from email.utils import format_datetime
from itertools import chain, count
from typing import NamedTuple

lazy import compressed_rtf
lazy import olefile
lazy import oxmsg
lazy import tnefparse
lazy from oxmsg.attachment import Attachment
lazy from oxmsg.storage import Storage

from desktop.common.formatting import format_size
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents.email.headers import decode_charset, decode_header_value
lazy from desktop.tools.documents.text.html import html_to_text
lazy from desktop.tools.documents.text.rtf import extract_rtf_text

# MAPI property ids, from [MS-OXPROPS].
_RECIPIENT_TYPE = 0x0C15
_PLAIN_BODY = 0x1000
_RTF_COMPRESSED = 0x1009
_DISPLAY_NAME = 0x3001
_SHORT_FILE_NAME = 0x3704
_STRING8_TYPE = 0x001E
_PROPERTIES_STREAM = "__properties_version1.0"
_RECIPIENT_HEADERS = {1: ("To", 0x0E04), 2: ("Cc", 0x0E03), 3: ("Bcc", 0x0E02)}


class TnefContent(NamedTuple):
    body: str
    attachments: list[tuple[str, bytes]]  # file names and contents


def parse_tnef(data: bytes) -> TnefContent:
    message = tnefparse.TNEF(data, do_checksum=False)
    attachments = []
    for attachment in message.attachments:
        # tnefparse's `name` property assumes UTF-8, but the short name is in the sender's code page.
        try:
            name = _decode_text(attachment.long_filename())
        except UnicodeDecodeError as error:
            name = decode_charset(error.object, message.codepage).strip("\0")
        attachments.append((name, bytes(attachment.data)))
    body = _choose_body(_decode_text(message.body), _decode_text(message.htmlbody), message.rtfbody)
    return TnefContent(body, attachments)


def extract_msg_text(data: bytes) -> str:
    return _format_message(_load_storage(data))


def list_msg_attachments(data: bytes) -> list[tuple[str, bytes | None]]:
    """Return each attachment's name and content. The content is None for a link or an OLE object."""
    return _list_attachments(_load_storage(data))


def _load_storage(data: bytes) -> Storage:
    with olefile.OleFileIO(io.BytesIO(data)) as container:
        return Storage.from_ole(container)


def _list_attachments(storage: Storage) -> list[tuple[str, bytes | None]]:
    """An attached message is returned as its text, followed by its own attachments."""
    attachments: list[tuple[str, bytes | None]] = []
    for attachment_storage in storage.iter_attachment_storages():
        attachment = Attachment(attachment_storage)
        other_names = map(attachment.properties.str_prop_value, (_SHORT_FILE_NAME, _DISPLAY_NAME))
        name = " ".join((attachment.file_name or next(filter(None, other_names), "attachment")).strip("\0").split())
        if inner_storage := _find_attached_message(attachment_storage):
            attachments += [(f"{name}.txt", _format_message(inner_storage).encode()), *_list_attachments(inner_storage)]
        else:
            attachments.append((name, attachment.file_bytes))
    return _number_duplicate_names(attachments)


def _number_duplicate_names(attachments: list[tuple[str, bytes | None]]) -> list[tuple[str, bytes | None]]:
    """Make each name unique, ignoring case, because an attachment is selected by its name."""
    unique_attachments: dict[str, tuple[str, bytes | None]] = {}
    for name, content in attachments:
        stem, extension = os.path.splitext(name)
        candidates = chain([name], (f"{stem} ({number}){extension}" for number in count(2)))
        unique_name = next(candidate for candidate in candidates if candidate.casefold() not in unique_attachments)
        unique_attachments[unique_name.casefold()] = unique_name, content
    return list(unique_attachments.values())


def _find_attached_message(attachment_storage: Storage) -> Storage | None:
    for storage in attachment_storage.storages:
        if any(stream.name == _PROPERTIES_STREAM for stream in storage.streams):
            # oxmsg expects the 32-byte header of a top-level message, and an attached message's has 24 bytes.
            streams = (
                replace(stream, bytes_=stream.bytes_[:24] + bytes(8) + stream.bytes_[24:])
                if stream.name == _PROPERTIES_STREAM
                else stream
                for stream in storage.streams
            )
            return replace(storage, streams=tuple(streams))
    return None


def _format_message(storage: Storage) -> str:
    message = oxmsg.Message(storage)
    headers = {"From": decode_header_value(message.sender or "")}
    for recipient_type, (header, names_property) in _RECIPIENT_HEADERS.items():
        recipients = [
            recipient
            for recipient in message.recipients
            if (recipient.properties.int_prop_value(_RECIPIENT_TYPE) or 1) & 3 == recipient_type
        ]
        # oxmsg decodes the message's own list of names in the right code page, but not `recipient.name`.
        names = (message.properties.str_prop_value(names_property) or "").strip("\0").split(";")
        if len(names) != len(recipients):
            names = [recipient.name for recipient in recipients]
        headers[header] = ", ".join(
            f"{name} <{recipient.email_address}>" for name, recipient in zip(names, recipients, strict=True)
        )
    headers["Date"] = format_datetime(message.sent_date) if message.sent_date else ""
    headers["Subject"] = message.subject
    lines = [f"{header}: {' '.join(value.split())}" for header, value in headers.items() if value]
    for name, content in _list_attachments(storage):
        lines.append(
            f"Attachment, not read: {name}" if content is None else f"Attachment: {name} ({format_size(len(content))})"
        )
    if not (body := _read_plain_body(message, storage).strip("\0\r\n ")):
        rtf = message.properties.binary_prop_value(_RTF_COMPRESSED)
        body = _choose_body("", message.html_body or "", compressed_rtf.decompress(rtf) if rtf else None)
    return "\n".join([*lines, "", normalize_line_endings(body) or "[This mail has no text.]"])


def _read_plain_body(message: oxmsg.Message, storage: Storage) -> str:
    try:
        return message.body or ""
    except LookupError, UnicodeDecodeError:  # oxmsg assumes the charset of the HTML body, which can differ.
        return decode_charset(storage.property_stream_bytes(_PLAIN_BODY, _STRING8_TYPE))


def _choose_body(plain_text: str, html: str, rtf: bytes | None) -> str:
    return plain_text.strip() or html_to_text(html) or (extract_rtf_text(rtf) if rtf else "")


def _decode_text(value: str | bytes | None) -> str:
    return (decode_charset(value) if isinstance(value, bytes) else value or "").strip("\0")
