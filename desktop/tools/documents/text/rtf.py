"""Extracts the text of Rich Text Format files, as saved by TextEdit, WordPad and older programs."""

import re

from striprtf.striprtf import rtf_to_text

from desktop.agent.messages import replace_lone_surrogates
from desktop.tools.documents.base.markup import format_strikethrough, format_superscript

# These are Unicode noncharacters, so they do not occur in text.
_SUPERSCRIPT_SENTINEL = "\ufdd0"
_STRIKETHROUGH_SENTINEL = "\ufdd1"
# Without these replacements, striprtf merges deleted, strikethrough and superscript text into the adjacent text, and
# drops footnotes and text boxes.
_CONTROL_WORD_REPLACEMENTS = {
    "deleted": r"\*",
    "super": _SUPERSCRIPT_SENTINEL,
    "footnote": " [Footnote] ",
    "shp": "{}",
    "shpinst": "{}",
    "shptxt": "{}",
}
_CONTROL_WORD_PATTERN = re.compile(rf"\\\\|(?:\\\*)?\\({'|'.join(_CONTROL_WORD_REPLACEMENTS)})1?(?![a-z\d]) ?")
_STRIKETHROUGH_PATTERN = re.compile(r"(?<!\\)\\strike1?(?![a-z\d]) ?((?:[^\\{}]|\\(?!strike0|plain).)*+)", re.DOTALL)
# striprtf drops these parts, or does not mark them. Each key is a pattern for the control words that start the part.
_UNREAD_PARTS = {
    "(?:header|footer)[lrf]?": "headers and footers",
    "pict|object": "pictures and embedded objects",
    "annotation": "comments",
    "deleted|revised": "the marks of tracked changes, which are shown as accepted",
    "v": "the marks of hidden text",
}


def extract_rtf_text(data: bytes) -> str:
    source = _CONTROL_WORD_PATTERN.sub(
        lambda match: _CONTROL_WORD_REPLACEMENTS.get(match[1], match[0]), data.decode("cp1252", "replace")
    )
    source = _STRIKETHROUGH_PATTERN.sub(rf"{_STRIKETHROUGH_SENTINEL}\1{_STRIKETHROUGH_SENTINEL}", source)
    text: str = rtf_to_text(source, errors="replace")
    text = re.sub(
        f"{_SUPERSCRIPT_SENTINEL}+([^{_SUPERSCRIPT_SENTINEL}]*)", lambda match: format_superscript(match[1]), text
    )
    text = re.sub(
        f"{_STRIKETHROUGH_SENTINEL}([^{_STRIKETHROUGH_SENTINEL}]*){_STRIKETHROUGH_SENTINEL}?",
        lambda match: format_strikethrough(match[1]),
        text,
    )
    text = replace_lone_surrogates(text).strip()  # RTF encodes an emoji as a surrogate pair.
    unread_parts = [
        name for words, name in _UNREAD_PARTS.items() if re.search(rf"(?<!\\)\\(?:{words})1?(?![a-z\d])".encode(), data)
    ]
    return f"{text}\n[Left out of this RTF text: {'; '.join(unread_parts)}.]".lstrip() if unread_parts else text
