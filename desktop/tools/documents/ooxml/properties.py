"""Removes a replaced name from a document's properties, where it would remain unseen."""

import re
from collections.abc import Callable, Iterable, Iterator

from desktop.tools.diffs import find_changed_spans
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_local_name, strip_invalid_xml_characters

_AUTHOR_PROPERTIES = ("creator", "lastModifiedBy")
_TEXT_PROPERTIES = ("title", "subject", "description", "keywords", "category", "Company", "Manager", "lpwstr")
_PUNCTUATION = ".,;:!?()\"'“”‘’"


def iter_text_properties(package: OfficePackage) -> Iterator[tuple[str, Element]]:
    """Yield (part, element) for each property that holds free text."""
    for relationship_type in ("core-properties", "extended-properties", "custom-properties"):
        for part in package.get_related_parts("", relationship_type).values():
            for element in package.get_xml(part).iter(
                *(f"{{*}}{name}" for name in _TEXT_PROPERTIES + _AUTHOR_PROPERTIES)
            ):
                if element.text:
                    yield part, element


def replace_in_properties(
    package: OfficePackage, replacements: Iterable[tuple[str, str]], is_in_content: Callable[[str], bool]
) -> list[str]:
    """Apply to the properties each changed name or number that is no longer in the content. Return what changed.

    `replacements` are (old text, new text) pairs. An author property is cleared, so that it names nobody falsely.
    """
    notes = []
    properties = list(iter_text_properties(package))
    for old_phrase, new_phrase in dict.fromkeys(
        phrase for pair in replacements for phrase in _iter_changed_phrases(*pair)
    ):
        pattern = re.compile(rf"(?<!\w){re.escape(old_phrase)}(?!\w)")
        matches = [(part, element) for part, element in properties if pattern.search(element.text)]
        for part, element in matches if matches and not is_in_content(old_phrase) else ():
            name = element.getparent().get("name") or get_local_name(element)
            element.text = (
                ""
                if name in _AUTHOR_PROPERTIES
                else strip_invalid_xml_characters(new_phrase).join(pattern.split(element.text))
            )
            package.commit_part(part)
            notes.append(f"The document property “{name}” contained “{old_phrase}”, and is now “{element.text}”.")
    return notes


def _iter_changed_phrases(old_text: str, new_text: str) -> Iterator[tuple[str, str]]:
    old_words, new_words = old_text.split(), new_text.split()
    for old_start, old_end, new_start, new_end in find_changed_spans(old_words, new_words):
        old_phrase = " ".join(old_words[old_start:old_end]).strip(_PUNCTUATION)
        if len(old_phrase) >= 3 and any(character.isupper() or character.isdigit() for character in old_phrase):
            yield old_phrase, " ".join(new_words[new_start:new_end]).strip(_PUNCTUATION)
