"""Finds the existing file name that a typed name stands for."""

import os
import unicodedata
from contextlib import suppress

# Each of these looks like the ASCII character, or like nothing. macOS puts U+202F in the name of a screenshot.
_LOOKALIKES = str.maketrans(
    dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u3000", " ")
    | dict.fromkeys("‘’ʼ", "'")
    | dict.fromkeys("“”", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\xad\u200b\u200e\u200f\ufeff", "")
)


def find_lookalike_name(directory: str, name: str) -> str | None:
    """Return the only entry of `directory` that has special spaces, quotes or hyphens and looks like `name`."""
    key = _fold_name(name)
    matches = [entry for entry in list_names(directory) if not entry.isascii() and _fold_name(entry) == key]
    return matches[0] if len(matches) == 1 else None


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).translate(_LOOKALIKES)


def list_names(directory: str) -> list[str]:
    """Return the names in `directory`, or an empty list if it cannot be listed."""
    with suppress(OSError):
        return os.listdir(directory)
    return []
