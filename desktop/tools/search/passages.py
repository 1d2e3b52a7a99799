"""Selects the passage of a document that best matches a query, and its page, slide or sheet."""

import re
from collections.abc import Iterator, Sequence

from desktop.tools.documents.base.file_types import SPREADSHEET_EXTENSIONS
from desktop.tools.documents.base.markup import SCAN_NOTICE_PATTERN
from desktop.tools.search.inverted_index import TermWeights
from desktop.tools.search.terms import UNSPACED_RUN_PATTERN, fold_text

_CHUNK_CHARACTERS = 120
_PAGE_MARKER_PATTERN = re.compile(r"^\[((?:Page|Slide) \d+)[^\]\n]*\]$", re.MULTILINE)
_SHEET_HEADING_PATTERN = re.compile(r"^## (.+)", re.MULTILINE)
# Adjacent chunks form a passage, so that words on both sides of a chunk boundary are found together.
_CHUNK_PATTERN = re.compile(rf"\S.{{0,{_CHUNK_CHARACTERS}}}(?!\S)|\S{{1,{_CHUNK_CHARACTERS}}}", re.DOTALL)
_MAX_MATCHING_CHUNKS = 2_000  # per word; bounds the time for a long document


class PassageFinder:
    """Finds passages for one query."""

    def __init__(self, words: Sequence[TermWeights], chunks_per_passage: int = 2) -> None:
        self._chunks_per_passage = chunks_per_passage
        self._patterns = [re.compile("|".join(map(_build_term_pattern, terms))) for terms in words]

    def find_passage(self, text: str, extension: str = "") -> tuple[str, str]:
        """Return the location, such as "page 3" or "", and the best passage as one line."""
        chunks = [
            (location, chunk)
            for location, section in _split_sections(text, extension)
            for chunk in _CHUNK_PATTERN.findall(section)
        ]
        if not chunks:
            return "", ""
        folded_chunks = [fold_text(chunk) for _, chunk in chunks]
        scores: dict[int, float] = {}
        for pattern in self._patterns:
            indexes = [index for index, chunk in enumerate(folded_chunks) if pattern.search(chunk)]
            weight = 1 + 1 / max(len(indexes), 1)  # a word that is rare in the document counts for more
            indexes = indexes[:_MAX_MATCHING_CHUNKS]
            preceding_indexes = {index - 1 for index in indexes if index and chunks[index - 1][0] == chunks[index][0]}
            for index in {*indexes, *preceding_indexes}:
                scores[index] = scores.get(index, 0) + weight
        start = max(sorted(scores), key=scores.__getitem__, default=0)
        end = start + self._chunks_per_passage
        location = chunks[start][0]
        passage = " ".join(chunk for chunk_location, chunk in chunks[start:end] if chunk_location == location)
        has_earlier_text = start > 0 and chunks[start - 1][0] == location
        has_later_text = end < len(chunks) and chunks[end][0] == location
        return location, f"{'…' * has_earlier_text}{' '.join(passage.split())}{'…' * has_later_text}"


def _build_term_pattern(term: str) -> str:
    if UNSPACED_RUN_PATTERN.match(term) or not term.isascii():  # Arabic stemming also removes prefixes
        return re.escape(term)
    stem = term.removesuffix("i").removesuffix("e") if len(term) > 3 else term  # "policy" has the stem "polici"
    return rf"{re.escape(stem)}(?<![a-z0-9]{re.escape(stem)})"  # a literal start is faster than \b


def _split_sections(text: str, extension: str) -> Iterator[tuple[str, str]]:
    """Yield the location and text of each page, slide or sheet."""
    is_workbook = extension in SPREADSHEET_EXTENSIONS
    text = SCAN_NOTICE_PATTERN.sub("", text)
    first_section, *parts = (_SHEET_HEADING_PATTERN if is_workbook else _PAGE_MARKER_PATTERN).split(text)
    yield "", first_section
    for marker, section in zip(parts[::2], parts[1::2], strict=True):
        yield (f"sheet {marker}" if is_workbook else marker.lower()), section
