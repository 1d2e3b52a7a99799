"""Downloading a message without its large attachments, by rebuilding it from its other MIME parts."""

import email
import re
import secrets
from typing import Any

from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.documents.email.parts import (
    MimePart,
    parse_body_structure,
    sanitize_file_name,
    split_text_and_attachments,
)
from desktop.tools.mail.imap.syntax import FetchResult

MIN_OMITTED_BYTES = 30_000  # a smaller attachment is downloaded, so that its size is exact
# These attachments hold the message's text, further attachments or an invitation.
_CONTAINER_PATTERN = re.compile(r"tnef|pkcs7|calendar|/ics|winmail\.dat$|\.ics$|\.p7m$", re.IGNORECASE)


class PartialFetch:
    """The FETCH items for one message, and the parser of their response."""

    def __init__(self, structure: list[Any], required_attachment: str = "") -> None:
        """`structure` is the BODYSTRUCTURE. The attachment named `required_attachment` is never omitted."""
        self._token = secrets.token_hex(8)
        self._omitted_sizes: dict[str, int] = {}  # the estimated decoded size, by section
        try:
            self._root = parse_body_structure(structure)
            for part in split_text_and_attachments(self._root)[1]:
                size_bytes = _get_encoded_size(structure, part.section)
                if (
                    size_bytes >= MIN_OMITTED_BYTES
                    and part.name.casefold() != sanitize_file_name(required_attachment).casefold()
                    and not _CONTAINER_PATTERN.search(f"{part.media_type} {part.name}")
                ):
                    is_base64 = part.transfer_encoding == "base64"  # a line of 78 bytes encodes 57
                    self._omitted_sizes[part.section] = size_bytes * 57 // 78 if is_base64 else size_bytes
        except LookupError, TypeError, ValueError, AttributeError, RecursionError:
            self._omitted_sizes = {}  # the BODYSTRUCTURE is malformed, so the whole message is needed

    @property
    def items(self) -> str:
        if not self._omitted_sizes:
            return "BODY.PEEK[]"
        sections = _list_sections(self._root) if self._root.children else []
        names = [
            "HEADER",
            *(f"{section}.MIME" for section in sections),
            *(section for section in sections if section not in self._omitted_sizes),
        ]
        return " ".join(f"BODY.PEEK[{name}]" for name in names)

    def parse_message(self, fetch_result: FetchResult) -> ParsedMessage:
        """Parse the response. An omitted attachment has empty `data`, and its size in `omitted_bytes`."""
        if not self._omitted_sizes:
            return ParsedMessage(fetch_result.get(b"BODY") or b"")
        parsed = ParsedMessage(self._build_part(self._root, fetch_result, fetch_result.get(b"HEADER") or b""))
        for part in parsed.attachments:
            if match := re.search(rf"{self._token}/([\d.]+)".encode(), part.data[:200]):
                part.omitted_bytes = self._omitted_sizes[match[1].decode()]
                part.data = b""
        return parsed

    def _build_part(self, part: MimePart, fetch_result: FetchResult, header: bytes | None = None) -> bytes:
        """Return the MIME source of `part`. `header` is given for the root, whose header is the message's."""
        if part.children:
            if header is None:
                header = f"Content-Type: {part.media_type}; boundary={secrets.token_hex(16)}\r\n\r\n".encode("latin-1")
            boundary = email.message_from_bytes(header).get_boundary() or ""
            delimiter = b"\r\n--" + boundary.encode("ascii", "surrogateescape")
            children = (delimiter + b"\r\n" + self._build_part(child, fetch_result) for child in part.children)
            return b"".join([header, *children, delimiter, b"--\r\n"])
        header = header or fetch_result.get(f"BODY[{part.section}.MIME]".encode()) or b""
        header = header.rstrip(b"\r\n") + b"\r\n\r\n" if header.strip() else b"\r\n"
        if part.section in self._omitted_sizes:  # the parser uses the first of two equal header fields
            return b"Content-Transfer-Encoding: 8bit\r\n" + header + f"{self._token}/{part.section}".encode()
        return header + (fetch_result.get(f"BODY[{part.section}]".encode()) or b"")


def _list_sections(part: MimePart) -> list[str]:
    return [section for child in part.children for section in _list_sections(child)] or [part.section]


def _get_encoded_size(structure: list[Any], section: str) -> int:
    node = structure
    if isinstance(node[0], list):
        for number in section.split("."):
            node = node[int(number) - 1]
    return int(node[6])
