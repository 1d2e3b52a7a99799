"""Finds the matching lines of a text in blocks, so that memory use does not depend on the size of the text."""

import io
import re
from collections.abc import Callable, Generator, Iterable
from typing import BinaryIO

from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.files.prefilter import CHUNK_BYTES, fold_text

SNIPPET_CHARACTERS = 200
BLOCK_CHARACTERS = 1 << 20


def detect_stream_encoding(file: BinaryIO, on_progress: Callable[[], None]) -> str:
    """Return the encoding of the first part of `file` that is not plain ASCII, or "" if that part is binary."""
    while (sample := file.read(CHUNK_BYTES)) and sample.isascii() and 0 not in sample and b"\x1b$" not in sample:
        on_progress()
    is_first_chunk = file.tell() <= CHUNK_BYTES
    if 0 in sample and not is_first_chunk:
        return "utf-8"  # NUL bytes after so much text are a gap in a log.
    if 0 not in sample:
        sample += file.readline(CHUNK_BYTES)  # A split character would rule out the right encoding.
    return decoded.encoding if (decoded := decode_text_file(sample)) else ""


def iter_text_blocks(file: BinaryIO, encoding: str, on_progress: Callable[[], None]) -> Generator[str]:
    """Yield the text of `file` from its start, with normalized line endings."""
    file.seek(0)
    stream = io.TextIOWrapper(file, encoding, "replace")
    try:
        while block := stream.read(BLOCK_CHARACTERS):
            yield (block + stream.readline(CHUNK_BYTES)).replace("\0", "").removeprefix("\ufeff")
            on_progress()
    finally:
        stream.detach()


def find_matching_lines(
    blocks: Iterable[str], pattern: re.Pattern[str], limit: int
) -> tuple[list[tuple[int, str]], int]:
    """Return up to `limit` pairs of line number and snippet, and the count of further matching lines.

    `pattern` is matched against the folded text, and may span two of `blocks`.
    """
    hits: list[tuple[int, str]] = []
    omitted_count = 0
    overlap = ""
    first_line_number = 1
    last_matched_line = 0
    for block in blocks:
        text = overlap + block
        folded_text = fold_text(text)  # Folding can change the length of a line, but not its number.
        lines: list[str] = []
        line_index = 0
        offset = 0
        for match in pattern.finditer(folded_text):
            line_index += folded_text.count("\n", offset, match.start())
            offset = match.start()
            if first_line_number + line_index <= last_matched_line:  # already found in the previous block
                continue
            last_matched_line = first_line_number + line_index
            if len(hits) == limit:
                omitted_count += 1
                continue
            lines = lines or text.split("\n")
            matched_lines = " ".join(lines[line_index : line_index + 1 + match[0].count("\n")])
            column = offset - folded_text.rfind("\n", 0, offset) - 1
            hits.append((last_matched_line, _format_snippet(matched_lines, column)))
        overlap = text[-(4 * len(pattern.pattern) + SNIPPET_CHARACTERS) :]
        first_line_number += text.count("\n") - overlap.count("\n")
    return hits, omitted_count


def _format_snippet(line: str, match_column: int) -> str:
    start = max(0, min(match_column - SNIPPET_CHARACTERS // 3, len(line) - SNIPPET_CHARACTERS))
    prefix = "…" if start else ""
    suffix = "…" if start + SNIPPET_CHARACTERS < len(line) else ""
    return prefix + line[start : start + SNIPPET_CHARACTERS].strip() + suffix
