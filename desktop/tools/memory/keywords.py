"""Keyword extraction: builds a full-text query from a user message in any script."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from desktop import get_resource_path
from desktop.store.fulltext import build_query_phrases, normalize_for_index

MAX_QUERY_WORDS = 200
# Only this many characters from each end of a long message are used. The request is seldom inside pasted text.
_EDGE_CHARACTERS = 2_000
# Hiragana mostly spells particles and inflections, so it also marks Japanese word boundaries.
_HIRAGANA_PATTERN = re.compile("([\u3041-\u3096]+)")
# The index drops symbols, so it cannot match terms such as "C++", "F#", "R&D" or "A/C".
_SYMBOLIC_TERM_PATTERN = re.compile(r"(?<![a-z0-9+#&/])[a-z](?:\+\+?|#|[&/][a-z])(?![a-z+#&/])")


def extract_symbolic_terms(text: str) -> set[str]:
    """Return the terms in `text` that consist of single letters and symbols, such as "c++"."""
    return set(_SYMBOLIC_TERM_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold()))


def build_fts_query(text: str, include_stop_words: bool = False) -> str:
    """Return an FTS5 query that matches any keyword of `text`, or "" if it has none."""
    text = text if len(text) < 2 * _EDGE_CHARACTERS else f"{text[:_EDGE_CHARACTERS]} {text[-_EDGE_CHARACTERS:]}"
    keywords = list(
        dict.fromkeys(word for word, is_stop_word in _tokenize_text(text) if include_stop_words or not is_stop_word)
    )
    half = MAX_QUERY_WORDS // 2
    keywords = keywords[:half] + keywords[half:][-half:]
    # SQLite's stemmer handles only English. For other languages, a prefix query matches inflected forms.
    stems = [word[: max(5, len(word) - 2)] for word in keywords if len(word) > 5 and word.isalpha()]
    return " OR ".join(
        [*build_query_phrases(" ".join(keywords)), *(f"{stem}*" for stem in build_query_phrases(" ".join(stems)))]
    )


def _tokenize_text(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each word of `text`, and whether it is a stop word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in text)
    for segment in _HIRAGANA_PATTERN.sub(r" \1 ", text).split():
        parts = normalize_for_index(segment).split()
        space_delimited_words = [part for part in parts if normalize_for_index(part) == part]
        yield from ((word, len(word) < 2 or word in _load_stop_words()) for word in space_delimited_words)
        # Scripts without spaces are split into n-grams: 2 characters for CJK, and 4 for alphabets such as Thai.
        characters = "".join(part for part in parts if part not in space_delimited_words)
        ngram_length = 4 if characters < "\u3000" else 2
        for start in range(max(len(characters) - ngram_length + 1, bool(characters))):
            word = characters[start : start + ngram_length]
            yield word, word in _load_stop_words() or bool(_HIRAGANA_PATTERN.match(word))


@cache
def _load_stop_words() -> frozenset[str]:
    return frozenset(get_resource_path("small-words.txt").read_text("utf-8").casefold().split())
