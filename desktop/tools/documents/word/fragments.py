"""Marks for hidden text and tracked changes, and link fields, which the .docx and .doc readers share."""

import re
from collections.abc import Iterable
from itertools import groupby

_HYPERLINK_FIELD_PATTERN = re.compile(r'\s*HYPERLINK\s+"?([^"\s\\][^"]*)')

# The labels that apply to a piece of text, outermost first, and the text.
type Fragment = tuple[tuple[str, ...], str]


def join_fragments(fragments: Iterable[Fragment]) -> str:
    """Join `fragments`, enclosing each series that has the same labels in one marker."""
    texts = []
    for labels, group in groupby((fragment for fragment in fragments if fragment[1]), lambda fragment: fragment[0]):
        text = "".join(text for _, text in group)
        for label in reversed(labels):
            text = f"[{label}: {text}]"
        texts.append(text)
    return "".join(texts)


def parse_field_target(instruction: str) -> str:
    return match[1].strip() if (match := _HYPERLINK_FIELD_PATTERN.match(instruction)) else ""
