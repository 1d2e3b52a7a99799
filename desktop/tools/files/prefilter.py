"""Excluding files from a search without decoding them, because decoding would dominate the search time."""

import os
import re
import unicodedata

from desktop.tools.disk.filesystem import ProgressCallback
from desktop.tools.disk.overlay import get_backing_path
from desktop.tools.disk.text_encoding import decode_text_file

CHUNK_BYTES = 1 << 16  # small enough to stay in the CPU cache
_OPEN_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def fold_text(text: str) -> str:
    """Normalize the case, the Unicode composition and the no-break spaces of `text` for comparison."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text).casefold().replace("\xa0", " ").replace("\u202f", " ")


class SearchPrefilter:
    """A fast test on raw bytes for the longest line of `query`. It can give false positives only."""

    def __init__(self, query: str, on_progress: ProgressCallback) -> None:
        longest_line = max(unicodedata.normalize("NFC", query).splitlines() or [""], key=len)
        self._on_progress = on_progress
        self._folded_query = fold_text(longest_line)
        self._is_ascii_word = longest_line.isascii() and " " not in longest_line
        # All encodings without NUL bytes encode ASCII identically. For a short needle, rfind is the fastest search.
        self._ascii_fragment = max(re.split(r"[^\0-\x7f]| ", longest_line), key=len).lower().encode()[:32]
        self._overlap_bytes = 12 * len(longest_line)  # the maximum size of a character with its combining marks

    def may_match_file(self, path: str, *, include_binary: bool = False) -> bool:
        """Return False only if the file cannot contain the query, or is binary and `include_binary` is False."""
        descriptor = os.open(get_backing_path(path), _OPEN_FLAGS)
        try:
            chunk = buffer = os.read(descriptor, CHUNK_BYTES)
            if 0 in chunk:
                return include_binary or decode_text_file(chunk[:4096]) is not None
            while not (
                buffer.lower().rfind(self._ascii_fragment) >= 0
                and (self._is_ascii_word or self._may_match_chunk(buffer))
            ):
                if not (chunk := os.read(descriptor, CHUNK_BYTES)):
                    return False
                buffer = buffer[-self._overlap_bytes :] + chunk
                self._on_progress()
            return True
        finally:
            os.close(descriptor)

    def _may_match_chunk(self, buffer: bytes) -> bool:
        if buffer.isascii():
            return self._folded_query.encode() in buffer.lower() or 0x1B in buffer  # ESC may indicate ISO 2022
        # Invalid UTF-8, other than a character split at either end, indicates another encoding that may match.
        text = buffer.decode(errors="replace")
        return self._folded_query in fold_text(text) or "\ufffd" in (text if len(buffer) < CHUNK_BYTES else text[3:-1])
