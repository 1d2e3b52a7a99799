"""Decoding of mail headers and character sets, including the non-standard forms that mail clients produce."""

import codecs
import re
from datetime import UTC, datetime
from email.errors import HeaderParseError
from email.header import decode_header
from email.utils import getaddresses, parsedate_to_datetime

from desktop.tools.disk.text_encoding import decode_text_file

MAX_HEADER_CHARACTERS = 20_000  # Longer header values are truncated.
_FIELD_PATTERN = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n[ \t].*)*)", re.MULTILINE)
_ENCODED_WORDS_PATTERN = re.compile(r"=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s*=\?[^?\s]+\?[bq]\?[^?]*\?=)*", re.IGNORECASE)
# Senders declare a standard charset but use their platform's superset of it.
_CHARSET_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "iso2022_jp": "iso2022_jp_ext",
}


def decode_charset(data: bytes, charset: str | None = None, *, is_complete: bool = True) -> str:
    """Decode `data` as `charset`, or in a detected encoding if that fails.

    If `is_complete` is False, `data` may end in the middle of a character.
    """
    try:
        ascii_name = (charset or "utf-8").encode("ascii", "ignore").decode()  # `lookup` deprecates non-ASCII names
        name = codecs.lookup(ascii_name.partition("*")[0]).name
        return data.decode(_CHARSET_SUPERSETS.get(name, name))
    except (LookupError, ValueError) as error:
        if not is_complete and isinstance(error, UnicodeDecodeError) and error.end == len(data):
            return decode_charset(data[: error.start], charset)
        decoded = decode_text_file(data)
        return decoded.raw_text if decoded else data.decode("utf-8", "replace")


def decode_surrogate_escapes(value: str) -> str:
    """Decode the non-ASCII bytes that the standard library's parser leaves in `value` as surrogate escapes."""
    return value if value.isascii() else decode_charset(value.encode("utf-8", "surrogateescape"))


def decode_header_value(value: str) -> str:
    """Decode the RFC 2047 encoded words in `value` and collapse its whitespace."""
    return " ".join((_ENCODED_WORDS_PATTERN.sub(_decode_encoded_words, value) if "=?" in value else value).split())


def _decode_encoded_words(match: re.Match[str]) -> str:
    try:
        return "".join(decode_charset(data, charset) for data, charset in decode_header(" ".join(match[0].split())))
    except HeaderParseError, ValueError:
        return match[0]


class MailHeaders:
    """The headers of one message. The `name` arguments must be lower-case."""

    def __init__(self, data: bytes) -> None:
        """Parse `data`, a header block or a whole message. If a header is repeated, its first value is used."""
        block = re.split(rb"\n\r?\n", data, maxsplit=1)[0].decode("ascii", "surrogateescape")
        self._values = {name.lower(): value for name, value in reversed(_FIELD_PATTERN.findall(block))}

    def get_raw(self, name: str) -> str:
        """Return the unfolded value of the header, with encoded words intact, or "" if it is missing."""
        return " ".join(decode_surrogate_escapes(self._values.get(name, "")[:MAX_HEADER_CHARACTERS]).split())

    def get_decoded(self, name: str) -> str:
        return decode_header_value(self.get_raw(name))

    def get_addresses(self, name: str) -> list[tuple[str, str]]:
        """Return (display name, address) pairs. Names are decoded after parsing, so a name cannot inject an address."""
        try:
            return [
                (decode_header_value(display_name), address)
                for display_name, address in getaddresses([self.get_raw(name)])
                if "@" in address
            ]
        except RecursionError:  # The header has deeply nested comments.
            return []

    def get_message_ids(self, *names: str) -> list[str]:
        """Return the distinct message ids in the headers `names`, in order."""
        message_ids = re.findall(r"<[!-;=?-~]{1,900}>", " ".join(map(self.get_raw, names)))
        return list(dict.fromkeys(message_ids))

    @property
    def message_id(self) -> str:
        return next(iter(self.get_message_ids("message-id")), "")

    @property
    def date(self) -> datetime | None:
        """The Date header in the local time zone, or None if it is missing or invalid."""
        try:
            date = parsedate_to_datetime(self._values.get("date", "")[:MAX_HEADER_CHARACTERS])
            return (date if date.tzinfo else date.replace(tzinfo=UTC)).astimezone()
        except ValueError, OverflowError, OSError:
            return None

    @property
    def is_list(self) -> bool:
        """True if the message comes from a mailing list or a bulk sender."""
        has_list_header = "list-id" in self._values or "list-unsubscribe" in self._values
        return has_list_header or self._values.get("precedence", "").strip().lower() in ("bulk", "list")
