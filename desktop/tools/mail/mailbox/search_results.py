"""Fetching search hits, and formatting each as one line."""

import binascii
import re
from dataclasses import dataclass

from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import extract_part_text
from desktop.tools.documents.email.parts import MimePart, parse_body_structure, split_text_and_attachments
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.imap.syntax import FetchResult

SNIPPET_CHARACTERS = 100
HIT_HEADER_FIELDS = "FROM TO SUBJECT DATE LIST-ID LIST-UNSUBSCRIBE PRECEDENCE"
_FLAG_LABELS = {b"\\Flagged": "flagged", b"\\Answered": "answered", b"\\Draft": "draft"}
_SNIPPET_NOISE_PATTERN = re.compile(r"^>.*|\(?<?https?://\S+|[-=_*#|]{3,}", re.MULTILINE)


@dataclass
class MailSearchHit:
    """The parts of a message that a search result shows."""

    headers: MailHeaders
    flags: list[bytes]
    text_part: MimePart | None
    attachment_names: list[str]
    snippet: str = ""

    def format_line(self, mail_id: str, location: str, is_outgoing: bool) -> str:
        date = self.headers.date
        correspondent = f"to {self.headers.get_decoded('to')}" if is_outgoing else self.headers.get_decoded("from")
        labels = [] if b"\\Seen" in self.flags else ["unread"]
        labels += [_FLAG_LABELS[flag] for flag in self.flags if flag in _FLAG_LABELS]
        if self.headers.is_list:
            labels.append("list")
        if location:
            labels.append(f"in {location}")
        label_text = f" [{', '.join(labels)}]" if labels else ""
        attachment_text = ", ".join(self.attachment_names[:8])
        if len(self.attachment_names) > 8:
            attachment_text += f" and {len(self.attachment_names) - 8} more"
        fields = [
            f"id={mail_id} {date.isoformat(' ')[:16] if date else 'undated'}{label_text}",
            truncate_with_ellipsis(correspondent, 100) or "(no sender)",
            truncate_with_ellipsis(self.headers.get_decoded("subject"), 150) or "(no subject)",
            self.snippet,
            f"attached: {attachment_text}" if attachment_text else "",
        ]
        return " | ".join(filter(None, fields))


def fetch_hits(imap: ImapConnection, uids: list[int]) -> dict[int, MailSearchHit]:
    """Fetch the headers in one round trip, and the snippets in one more for each distinct body section."""
    hits: dict[int, MailSearchHit] = {}
    sections: dict[str, list[int]] = {}
    for uid, fetch_result in imap.fetch_messages(
        uids, f"BODYSTRUCTURE BODY.PEEK[HEADER.FIELDS ({HIT_HEADER_FIELDS})]"
    ).items():
        text_part, attachment_names = summarize_structure(fetch_result)
        hits[uid] = MailSearchHit(
            MailHeaders(fetch_result.get(b"HEADER") or b""),
            fetch_result.get(b"FLAGS", []),
            text_part,
            attachment_names=attachment_names,
        )
        if text_part:  # HTML needs a longer prefix, because it often starts with a large style sheet
            prefix_bytes = 16_000 if text_part.media_type == "text/html" else 1_200
            sections.setdefault(f"BODY.PEEK[{text_part.section}]<0.{prefix_bytes}>", []).append(uid)
    for section, section_uids in sections.items():
        for uid, fetch_result in imap.fetch_messages(section_uids, section).items():
            if text_part := hits[uid].text_part:
                hits[uid].snippet = _build_snippet(text_part, fetch_result.get(b"BODY") or b"")
    return hits


def summarize_structure(fetch_result: FetchResult) -> tuple[MimePart | None, list[str]]:
    """Return the first text part and the attachment names from a BODYSTRUCTURE."""
    try:
        text_parts, attachments = split_text_and_attachments(parse_body_structure(fetch_result[b"BODYSTRUCTURE"]))
    except LookupError, TypeError, ValueError, AttributeError, RecursionError:
        return None, []  # one malformed BODYSTRUCTURE must not fail the whole search
    return next(iter(text_parts), None), [part.name for part in attachments if not part.is_inline_image]


def truncate_with_ellipsis(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _build_snippet(part: MimePart, data: bytes) -> str:
    if part.transfer_encoding == "base64":
        data = re.sub(rb"[^A-Za-z0-9+/]", b"", data)
        if len(data) % 4 == 1:  # a truncated body can end in one character, which cannot be decoded
            data = data[:-1]
        data = binascii.a2b_base64(data + b"==")
    elif part.transfer_encoding == "quoted-printable":
        data = binascii.a2b_qp(re.sub(rb"=[0-9A-F]?\Z", b"", data))
    text = _SNIPPET_NOISE_PATTERN.sub(" ", extract_part_text(part, data, is_complete=False))
    return truncate_with_ellipsis(
        " ".join(text.split(None, SNIPPET_CHARACTERS)[:SNIPPET_CHARACTERS]), SNIPPET_CHARACTERS
    )
