"""Decoding, matching and re-encoding text files with their encoding, byte order mark and line endings preserved."""

import codecs
import re
import unicodedata
from dataclasses import dataclass

lazy import chardet

from desktop.agent.tool import ToolError
from desktop.tools.disk.code_pages import LATIN_CODE_PAGES, get_locale_code_page

_BYTE_ORDER_MARK = "\ufeff"
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ISO_2022_ESCAPES = (b"\x1b$B", b"\x1b$@", b"\x1b$)C")
_DECLARED_CODE_PAGE_PATTERN = re.compile(rb"""(?i)<(?:meta[^>]*charset|\?xml[^>]*encoding)\s*=\s*["']?(?!utf)\w""")
_ASCII_BYTES = bytes(range(128))
_CONTROL_BYTES_PATTERN = re.compile(rb"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_SAMPLE_BYTES = 200_000
_LINE_ENDING_PATTERN = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_ESCAPED_SPACE = re.escape(" ")
_ANY_SPACE_PATTERN = "[ \xa0\u202f]"
# Includes the Hangul vowel and final jamo and the kana voicing marks, which NFD separates from their syllable.
_COMBINING_MARK_PATTERN = "[\u0300-\u036f\u1160-\u11ff\u3099\u309a]"


@dataclass(frozen=True)
class TextFile:
    """The decoded contents of a text file, and the information needed to encode them again."""

    raw_text: str = ""  # with the file's original line endings
    encoding: str = "utf-8"
    byte_order_mark: str = ""

    @property
    def text(self) -> str:
        return normalize_line_endings(self.raw_text)

    @property
    def is_unicode(self) -> bool:
        return self.encoding.startswith("utf-")

    def apply_line_endings(self, text: str) -> str:
        """Convert `text` to the most frequent line ending in this file."""
        crlf_count = self.raw_text.count("\r\n")
        counts = {
            "\n": self.raw_text.count("\n") - crlf_count,
            "\r\n": crlf_count,
            "\r": self.raw_text.count("\r") - crlf_count,
        }
        if not any(counts.values()):
            return text
        return normalize_line_endings(text).replace("\n", max(counts, key=counts.__getitem__))

    def fall_back_to_utf8(self) -> TextFile:
        """Return this file, or a UTF-8 version if its encoding cannot represent `raw_text`."""
        try:
            self.raw_text.encode(self.encoding)
        except UnicodeEncodeError:
            return TextFile(self.raw_text)
        return self

    def to_bytes(self) -> bytes:
        try:
            return (self.byte_order_mark + self.raw_text).encode(self.encoding)
        except UnicodeEncodeError as error:
            error_message = f"This file is in {self.encoding}, which cannot hold {error.object[error.start]!r}."
            raise ToolError(f"{error_message} Use other characters, or replace the whole file.") from None


def decode_text_file(data: bytes, encoding: str = "") -> TextFile | None:
    """Decode `data` as `encoding`, or in the detected encoding if that is empty. Return None if `data` is binary.

    Invalid bytes become U+FFFD. Raises ToolError if `encoding` is unknown.
    """
    if not (encoding := encoding or _detect_encoding(data)):
        return None
    try:
        name = codecs.lookup(encoding).name
        # An exact round trip needs an explicit byte order and the byte order mark. ASCII is widened to UTF-8.
        if name in ("utf-16", "utf-32"):
            name += "-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        elif name in ("ascii", "utf-8-sig"):
            name = "utf-8"
        text = data.decode(name, "replace")
    except LookupError, ValueError:
        raise ToolError(f"{encoding!r} is not a text encoding. Give one such as utf-8, cp1252 or shift_jis.") from None
    byte_order_mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    return TextFile(text.removeprefix(_BYTE_ORDER_MARK), name, byte_order_mark)


def _detect_encoding(data: bytes) -> str:
    """Return the name of the encoding of `data`, or "" if `data` is binary."""
    is_iso_2022 = 0x1B in data and any(escape in data for escape in _ISO_2022_ESCAPES)
    if 0 not in data and not is_iso_2022 and _is_mostly_utf8(data):
        return "utf-8"
    code_page = get_locale_code_page()
    # Text with a few accents fits almost any code page, so others are offered only if the data calls for one.
    needs_other_code_page = (
        is_iso_2022
        or _DECLARED_CODE_PAGE_PATTERN.search(data, 0, 4096)
        or (code_page in LATIN_CODE_PAGES and _has_non_latin_words(data))
    )
    encoding = chardet.detect(
        data.replace(b"\x1b[", b"[").removesuffix(b"\x1a"),  # ANSI colours and the DOS end marker are not binary.
        prefer_superset=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        include_encodings=None if needs_other_code_page else (*_UNICODE_ENCODINGS, code_page),
        no_match_encoding=code_page,
    )["encoding"]
    if encoding:
        return encoding
    # A crash or a log rotation leaves runs of NUL bytes between the lines of a log.
    return "utf-8" if b"\n" in data and not _CONTROL_BYTES_PATTERN.search(data) and _is_mostly_utf8(data) else ""


def _is_mostly_utf8(data: bytes) -> bool:
    """Return True if `data` has at least as many valid multibyte UTF-8 characters as invalid bytes."""
    if data.isascii() or data.startswith(codecs.BOM_UTF8):
        return True
    text = data.decode("utf-8", "ignore")
    invalid_byte_count = len(data) - len(text.encode())
    return len(text) - len(text.encode("ascii", "ignore")) >= invalid_byte_count


def _has_non_latin_words(data: bytes) -> bool:
    """Return True if the non-ASCII bytes of `data` form whole words, which accents in Latin script do not."""
    sample = data[:_SAMPLE_BYTES]
    word_bytes = b"".join(re.findall(rb"[\x80-\xff]{3,}", sample))
    return len(set(word_bytes)) >= 5 and 3 * len(word_bytes) > len(sample.translate(None, _ASCII_BYTES))


def normalize_line_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def compile_text_pattern(text: str, *, match_any_space: bool = False) -> re.Pattern[str]:
    """Compile a pattern that matches `text` with any line endings, in NFC or NFD, and not before a combining mark."""
    forms = dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)])
    alternation = "|".join(re.escape(normalize_line_endings(form)) for form in forms).replace(
        "\\\n", _LINE_ENDING_PATTERN
    )
    if match_any_space:
        alternation = alternation.replace(_ESCAPED_SPACE, _ANY_SPACE_PATTERN)
    return re.compile(f"(?:{alternation})(?!{_COMBINING_MARK_PATTERN})")


def build_any_quote_pattern(text: str) -> str:
    """Return a regex for `text` with straight or curly quotes, because word processors substitute curly ones."""
    return re.sub('["“”]', '["“”]', re.sub("['‘’]", "['‘’]", re.escape(text)))


def format_match_count_error(match_count: int, name: str) -> str:
    """Return the error message for an `old_text` that does not occur exactly once in the file `name`."""
    if match_count:
        return f"old_text occurs {match_count} times in {name}. Include more of the text around it."
    return f"old_text was not found in {name}. Read the file, and copy the text exactly."
