"""A fast check that excludes a workbook from a text search without parsing its XML."""

import re

from desktop.tools.documents.spreadsheet.display import CALENDAR_WORDS
lazy from desktop.tools.documents.ooxml.package import OfficePackage

_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 1 << 14


def may_contain_word(data: bytes, name: str, word: str) -> bool:
    """Return False only if no cell contains `word`.

    `word` must consist of lower-case ASCII letters. Digits cannot be checked, because numbers are stored unformatted.
    """
    # "true", "false" and "ss" may be stored as 1, 0 and ß, and a month or weekday as part of a number.
    if not data.startswith(b"PK") or word in "true false" or word in CALENDAR_WORDS or "ss" in word:
        return True
    package = OfficePackage(data, name)
    encoded_word = word.encode()
    for part in package.part_names:
        with package.archive.open(part) as file:
            buffer = b""
            while block := file.read(_BLOCK_BYTES):
                buffer = buffer[-_OVERLAP_BYTES:] + block.lower()
                # A word may be split across runs with different formatting.
                if encoded_word in buffer or (b"r>" in buffer and encoded_word in re.sub(rb"<[^<>]*>\s*", b"", buffer)):
                    return True
    return False
