"""Converts text in any script to index terms."""

import re
import unicodedata
from functools import cache

lazy import tantivy

MAX_QUERY_TERMS = 64
_MAX_TOKEN_BYTES = 120
_TOKEN_PATTERN = r"[\p{L}\p{N}\p{M}]+"
# Each of these stemmers changes only words of its own script, so they can be chained.
_INDEX_STEMMER_LANGUAGES = ("english", "russian", "greek", "arabic")
# Latin, Greek and Cyrillic accents, the soft hyphen, Hebrew points and Arabic vowel marks.
_IGNORED_MARK_PATTERN = re.compile("[\u0300-\u0305\u0307-\u036f\u00ad\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0640]")
_BREVE_PATTERN = re.compile("(?<!и)\u0306")  # й is a letter of its own, which the Russian stemmer needs
_UNDECOMPOSED_LETTERS = frozendict({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_UNDECOMPOSED_LETTER_PATTERN = re.compile(f"[{''.join(_UNDECOMPOSED_LETTERS)}]")
# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean, in which spaces do not delimit words.
UNSPACED_RUN_PATTERN = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]+"
)
_CAMEL_CASE_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])")


def fold_text(text: str) -> str:
    """Return `text` in lower case, without accents, compatibility forms or lone surrogates."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKD", text.encode(errors="replace").decode()).casefold()
    text = _BREVE_PATTERN.sub("", _IGNORED_MARK_PATTERN.sub("", text))
    return unicodedata.normalize("NFC", _UNDECOMPOSED_LETTER_PATTERN.sub(lambda m: _UNDECOMPOSED_LETTERS[m[0]], text))


def prepare_text(text: str) -> str:
    """Return the input of the index analyzer. Unspaced scripts are split into characters and character bigrams."""
    text = fold_text(text)
    if text.isascii():
        return text
    return UNSPACED_RUN_PATTERN.sub(lambda match: f" {' '.join([*match[0], *_list_bigrams(match[0])])} ", text)


def prepare_name(name: str) -> str:
    """Like `prepare_text`, but also split names such as "BoilerManual2024" into words."""
    extra_words = [
        part
        for word in re.findall(r"[^\W_]+", name)
        if len(parts := _CAMEL_CASE_PATTERN.split(word)) > 1
        for part in parts
    ]
    return prepare_text(" ".join([name, *extra_words]))


def split_query(query: str) -> list[str]:
    """Return the distinct folded words of `query`. English stop words are dropped unless there are no other words."""
    text = UNSPACED_RUN_PATTERN.sub(
        lambda match: f" {' '.join(_list_bigrams(match[0])) or match[0]} ", fold_text(query)
    )
    words = get_analyzer(removes_stop_words=True).analyze(text) or get_analyzer().analyze(text)
    return list(dict.fromkeys(words))[:MAX_QUERY_TERMS]


def stem_word(word: str, *languages: str) -> str:
    """Return the stem of the folded `word` in `languages`, which default to those of the index."""
    return "".join(get_analyzer(*(languages or _INDEX_STEMMER_LANGUAGES)).analyze(word))


def get_index_analyzer() -> tantivy.TextAnalyzer:
    return get_analyzer(*_INDEX_STEMMER_LANGUAGES)


@cache
def get_analyzer(*stemmer_languages: str, removes_stop_words: bool = False) -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(_TOKEN_PATTERN))
    builder = builder.filter(tantivy.Filter.remove_long(_MAX_TOKEN_BYTES))
    if removes_stop_words:
        builder = builder.filter(tantivy.Filter.stopword("english"))
    for language in stemmer_languages:
        builder = builder.filter(tantivy.Filter.stemmer(language))
    return builder.build()


def _list_bigrams(characters: str) -> list[str]:
    return [characters[index : index + 2] for index in range(len(characters) - 1)]
