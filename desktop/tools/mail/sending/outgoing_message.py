"""An outgoing message and its MIME encoding, with validation against header injection."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, getaddresses
from typing import NamedTuple

lazy import idna

from desktop.agent.tool import ToolError
from desktop.tools.mail.sending.body_format import RenderedText, render_body

_ATOM_PATTERN = r"[\w\u0900-\u0e7f!#$%&'*+/=?^`{|}~-]+"  # the vowel signs of Indian scripts and Thai are not in \w
_ADDRESS_PATTERN = re.compile(rf"({_ATOM_PATTERN}(?:\.{_ATOM_PATTERN})*)@([^\s@<>()\[\],;:\\\"]+)")
_NAME_ADDRESS_PATTERN = re.compile(r'([^<>@";]*)<([^<>]*)>[,;，；、 ]*+')
# Address books add these bidirectional controls around copied text.
_BIDI_CONTROL_PATTERN = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")


class MailAddress(NamedTuple):
    """A display name and an address."""

    name: str
    address: str

    @classmethod
    def create_validated(cls, name: str, address: str) -> MailAddress:
        """Return the address with a sanitized `name` and an IDNA-encoded domain. Raise ToolError if it is invalid."""
        invalid_address_error = ToolError(
            f"{address[:100]!r} is not a mail address. Write ann@example.org or Ann <ann@example.org>."
        )
        if not (match := _ADDRESS_PATTERN.fullmatch(address)) or len(address) > 254 or "=?" in address:
            raise invalid_address_error
        try:  # the preview shows the IDNA form too, which exposes homograph domains
            domain = idna.encode(match[2], uts46=True).decode().removesuffix(".")
        except UnicodeError:
            raise invalid_address_error from None
        return cls(" ".join(_CONTROL_CHARACTER_PATTERN.sub(" ", name).split())[:200], f"{match[1]}@{domain}")

    @property
    def normalized_address(self) -> str:
        return self.address.lower()

    def __str__(self) -> str:
        is_plain_name = re.fullmatch(r"[\w '-]*", self.name)
        name = self.name if is_plain_name else '"' + self.name.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return f"{name} <{self.address}>" if name else self.address

    def format_for_header(self) -> str:
        return str(self) if _is_header_safe(self.name) else f"{_encode_header(self.name)} <{self.address}>"


class OutgoingAttachment(NamedTuple):
    name: str
    media_type: str
    data: bytes
    display_name: str  # shown in the edit form: the file's path, or its name in the forwarded message
    path: str = ""  # the resolved path, or "" for a forwarded attachment


@dataclass(frozen=True)
class OutgoingMessage:
    sender: MailAddress
    to: tuple[MailAddress, ...]
    cc: tuple[MailAddress, ...]
    bcc: tuple[MailAddress, ...]
    subject: str
    body: str
    attachments: tuple[OutgoingAttachment, ...] = ()
    references: tuple[str, ...] = ()  # the last Message-ID is the message being replied to
    calendar: tuple[str, bytes] | None = None  # an iTIP method and its iCalendar object (RFC 6047)
    is_markdown: bool = False  # `body` is Markdown, and is sent as both plain text and HTML

    def render_text(self) -> RenderedText:
        """Return the body as it is sent. `html` is empty if only plain text is sent."""
        return render_body(self.body) if self.is_markdown else RenderedText(self.body, "")

    @property
    def recipients(self) -> list[MailAddress]:
        """The To, Cc and Bcc recipients, without duplicates."""
        return list({recipient.normalized_address: recipient for recipient in (*self.to, *self.cc, *self.bcc)}.values())

    def render_mime(self, message_id: str) -> tuple[bytes, bytes]:
        """Return the bytes to submit, and the sender's copy, which also has the Bcc header."""
        content = EmailMessage(SMTP.clone(cte_type="7bit"))
        plain_text, html = self.render_text()
        content.set_content(plain_text)
        if html:
            content.add_alternative(f'<html><body dir="auto">\n{html}\n</body></html>', subtype="html")
        if self.calendar:
            method, calendar_data = self.calendar
            content.add_alternative(calendar_data.decode(), subtype="calendar", params={"method": method})
        for file in self.attachments:
            media_type = (
                file.media_type
                if re.fullmatch(r"(?!message|multipart)[\w.+-]+/[\w.+-]+", file.media_type, re.ASCII)
                else ""
            )
            maintype, _, subtype = (media_type or "application/octet-stream").partition("/")
            content.add_attachment(file.data, maintype=maintype, subtype=subtype, filename=file.name)
        # Headers bypass EmailMessage, which would decode text that resembles an encoded word, including line breaks.
        headers = {
            "Date": formatdate(localtime=True),
            "From": self.sender.format_for_header(),
            "To": _format_address_list(self.to),
            "Cc": _format_address_list(self.cc),
            "Subject": self.subject if _is_header_safe(self.subject) else _encode_header(self.subject),
            "Message-ID": message_id,
            "In-Reply-To": "".join(self.references[-1:]),
            "References": "\r\n ".join(self.references),
        }
        data = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value).encode() + content.as_bytes()
        bcc_header = f"Bcc: {_format_address_list(self.bcc)}\r\n" if self.bcc else ""
        return data, bcc_header.encode() + data


def validate_single_line(label: str, text: str) -> str:
    """Return `text` stripped. If it has a control character, raise a ToolError that names `label`."""
    if _CONTROL_CHARACTER_PATTERN.search(text := text.strip()):
        raise ToolError(f"{label} holds a line break or a control character. It must be one line.")
    return text


def parse_addresses(label: str, entries: Iterable[str]) -> tuple[MailAddress, ...]:
    """Parse `entries`, each with one or more addresses, and remove duplicates. `label` names the field in errors."""
    addresses = []
    for entry in filter(
        None, (validate_single_line(label, _BIDI_CONTROL_PATTERN.sub("", entry)).strip(",; ") for entry in entries)
    ):
        if len(entry) > 50_000 or entry.count("(") > 100:
            raise ToolError(f"{label} is too long. Give each address by itself.")
        if re.fullmatch(f"(?:{_NAME_ADDRESS_PATTERN.pattern})++", entry):  # "Doe, Jo <jo@example.org>" is one person
            addresses += [
                MailAddress.create_validated(name, address.strip())
                for name, address in _NAME_ADDRESS_PATTERN.findall(entry)
            ]
            continue
        pairs = getaddresses([re.sub(r'("(?:[^"\\]|\\.)*")|[;，；、]', lambda match: match[1] or ",", entry)])
        # `getaddresses` guesses at malformed input, so each address must occur verbatim in `entry`.
        addresses += [
            MailAddress.create_validated(name, address if address and address in entry else entry)
            for name, address in pairs
        ]
    return tuple({recipient.normalized_address: recipient for recipient in addresses}.values())


def _format_address_list(addresses: Iterable[MailAddress]) -> str:
    return ",\r\n ".join(recipient.format_for_header() for recipient in addresses)


def _is_header_safe(text: str) -> bool:
    return text.isascii() and "=?" not in text and len(text) < 900


def _encode_header(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode(linesep="\r\n")
