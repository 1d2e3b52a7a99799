"""Converts a MIME message to plain text. Remote content is never loaded."""

import email
import re
from functools import cached_property

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count, format_size
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents.email.headers import MailHeaders, decode_charset
from desktop.tools.documents.email.parts import (
    MimePart,
    parse_mime_tree,
    sanitize_file_name,
    split_text_and_attachments,
)
lazy from desktop.tools.documents.text.html import html_to_text

_FORWARD_SUBJECT_PATTERN = re.compile(r"(fwd?|wg|tr|rv|enc|i|vs|转发|轉寄|転送)\s*[:：]", re.IGNORECASE)
_REPLY_SUBJECT_PATTERN = re.compile(r"(\[.*?\] ?)?(re|aw|sv|antw|odp|rif|r|res|回复|答复|返信)\s*[:：]", re.IGNORECASE)
# Clients that do not quote with ">" start the quoted history with a separator line or the earlier message's headers.
_QUOTED_HISTORY_PATTERN = re.compile(
    r"^ *-{3,} ?(original message|ursprüngliche nachricht|message d'origine|mensaje original) ?-{3,}"
    r"|^(?:[_-]{8,}\s*\n)?[ *]*(from|von|de|da|van|от) ?:.*\n(?:.*\n){0,2}?"
    r"[ *]*(sent|date|gesendet|envoyé|enviado|inviato|verzonden|отправлено) ?:",
    re.IGNORECASE | re.MULTILINE,
)
# Newsletters pad their preview text with these invisible characters.
_PADDING_PATTERN = re.compile("(?:[\u034f\u00ad\u200b\u200c\ufeff][ \u00a0\u2007]*){3,}")


class ParsedMessage:
    """A message's headers, body text and attachments."""

    def __init__(self, data: bytes) -> None:
        data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
        self.headers = MailHeaders(data)
        try:
            self._text_parts, self.attachments = split_text_and_attachments(
                parse_mime_tree(email.message_from_bytes(_repair_header_block(data)))
            )
        except RecursionError:
            raise ToolError("This mail's parts are nested too deeply to read. Open it in a mail program.") from None

    @cached_property
    def body(self) -> str:
        texts = (extract_part_text(part, part.data) for part in self._text_parts)
        return re.sub(r"\n{3,}", "\n\n", "\n\n".join(texts)).strip("\n")

    def get_attachment(self, name: str) -> MimePart:
        """Return the attachment called `name`, ignoring case. Raises ToolError unless exactly one matches."""
        requested_name = sanitize_file_name(name).casefold()
        exact_matches = [part for part in self.attachments if part.name.casefold() == requested_name]
        # A server truncates an unquoted file name at its first space.
        matches = exact_matches or [
            part for part in self.attachments if part.name.casefold().startswith(f"{requested_name} ")
        ]
        if len(matches) == 1:
            return matches[0]
        names = ", ".join(repr(part.name) for part in self.attachments) or "none"
        raise ToolError(f"That mail has no attachment named {name!r}. It has: {names}.")

    def format_headers(
        self, names: tuple[str, ...] = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
    ) -> str:
        return "\n".join(f"{name}: {value}" for name in names if (value := self.headers.get_decoded(name.lower())))

    def format_text(self, *, collapse_quotes: bool = True) -> str:
        attachment_lines = [
            f"Attachment: {part.name} ({format_size(part.omitted_bytes or len(part.data))})"
            for part in self.attachments
        ]
        subject = self.headers.get_decoded("subject")
        is_reply = self.headers.get_message_ids("in-reply-to", "references") or _REPLY_SUBJECT_PATTERN.match(subject)
        body = self.body
        if collapse_quotes and not _FORWARD_SUBJECT_PATTERN.match(subject):
            body = collapse_quoted_history(body, is_reply=bool(is_reply))
        return "\n".join([self.format_headers(), *attachment_lines, "", body or "[This mail has no text.]"])


def extract_eml_text(data: bytes) -> str:
    """Return the text of an .eml file. Quoted history is kept, because the rest of the thread is unavailable."""
    return ParsedMessage(data).format_text(collapse_quotes=False)


def extract_part_text(part: MimePart, data: bytes, *, is_complete: bool = True) -> str:
    """Decode `data`, the content of `part`, to plain text. `is_complete` is False if `data` is truncated."""
    text = normalize_line_endings(decode_charset(data, part.charset, is_complete=is_complete))
    if part.has_soft_line_breaks:
        text = re.sub(r"(?<!\n--) \n(?![>\n])", "", text)
    if part.media_type == "text/html":
        text = html_to_text(text)
    return "\n".join(map(str.rstrip, (text if text.isascii() else _PADDING_PATTERN.sub(" ", text)).split("\n")))


def collapse_quoted_history(body: str, is_reply: bool) -> str:
    """Replace the quoted history in `body` with a marker. Short quotes between inline replies are kept."""
    # Only replies are searched: in other messages, such as bookings, "From:" and "Date:" lines are content.
    match = _QUOTED_HISTORY_PATTERN.search(body) if is_reply else None
    history_start = match.start() if match else len(body)
    new_text = body[:history_start]
    history = body[history_start:]
    # Even indexes hold the sender's text, and odd indexes hold quotes.
    blocks = re.split(r"(^>.*(?:\n+>.*)*)", new_text, flags=re.MULTILINE)
    if not "".join(blocks[::2]).strip() or "forwarded message" in new_text.lower():
        return body
    for index in range(1, len(blocks), 2):
        text_before = blocks[index - 1].strip()
        text_after = blocks[index + 1].strip()
        is_leading = text_before.endswith(":") and "\n" not in text_before
        is_trailing = not text_after or text_after.startswith("--")
        if blocks[index].count("\n") >= 8 or (len(blocks) == 3 and (is_leading or is_trailing)):
            blocks[index] = _format_collapsed_marker(blocks[index])
    if history:
        blocks.append(_format_collapsed_marker(history))
    return "".join(blocks)


def _format_collapsed_marker(quote: str) -> str:
    return f"[{format_count(len(quote.splitlines()), 'quoted line')} folded]"


def _repair_header_block(data: bytes) -> bytes:
    """Remove malformed lines from the header block, because the standard parser would start the body at them."""
    header_block, *rest = re.split(rb"(\n\r?\n)", data, maxsplit=1)
    if not rest or not re.match(rb"[!-9;-~]+[ \t]*:|From ", header_block):
        return data
    lines = [line for line in header_block.split(b"\n") if re.match(rb"[ \t]|[!-9;-~]+:", line)]
    return b"".join([b"\n".join(lines), *rest])
