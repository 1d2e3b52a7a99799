"""Client-side comparison of search text with decoded headers and bodies."""

import re
import unicodedata

from desktop.tools.mail.imap.terms import TextTerm


def fold_text(text: str) -> str:
    """Return `text` without case, Latin accents or typographic apostrophes."""
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).replace("’", "'")
    return text.casefold()


def contains_text(term: TextTerm, text: str) -> bool:
    return fold_text(term.text) in fold_text(text)


def contains_whole_words(term: TextTerm, text: str) -> bool:
    """Return whether `text` has `term` with no adjacent letter, so that "anna" does not match "Joanna".

    A wildcard waives the boundary on its side, and so does a script without case, which may not separate its words.
    """
    needle = fold_text(term.text)
    left_boundary = right_boundary = ""
    if needle[:1].islower() and not term.has_leading_wildcard:
        left_boundary = r"(?<![\w.+-])" if "@" in needle else r"(?<![^\W\d_])"
    if needle[-1:].islower() and not term.has_trailing_wildcard:
        right_boundary = r"(?![\w-]|\.\w)" if "." in needle.partition("@")[2] else r"(?![^\W\d_])"
    return bool(re.search(left_boundary + re.escape(needle) + right_boundary, fold_text(text)))
