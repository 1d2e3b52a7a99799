"""Normalizing text and queries for SQLite's full-text search, in any writing system."""

import re
import unicodedata

TOKENIZER = "unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean: each character counts as a word.
_UNSPACED_SCRIPT_PATTERN = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff])"
)


def normalize_for_index(text: str) -> str:
    """Case-fold non-ASCII `text`, and put spaces around each character of a script that has no word spacing."""
    if text.isascii():
        return text
    return re.sub(_UNSPACED_SCRIPT_PATTERN, r" \1 ", unicodedata.normalize("NFKC", text).casefold())


def build_query_phrases(query: str) -> list[str]:
    """Return one quoted FTS5 phrase for each word of `query`, so that no word is parsed as an operator."""
    words = [word for word in query.replace("\0", " ").split() if any(char.isalnum() for char in word)]
    return ['"' + normalize_for_index(word).replace('"', '""') + '"' for word in words]
