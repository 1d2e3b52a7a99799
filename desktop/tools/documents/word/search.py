"""Finds text, given as `read_file` shows it, in the stories of a Word document."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from desktop.agent.tool import ToolError
from desktop.tools.disk.text_encoding import build_any_quote_pattern, format_match_count_error
from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute, get_local_name
from desktop.tools.documents.word.numbering import ParagraphNumbering
from desktop.tools.documents.word.reader import list_text_parts
from desktop.tools.documents.word.runs import get_enclosing_paragraph, get_node_text, get_story_nodes, iter_stories

# `read_file` shows heading marks and list labels, but they are not part of the document's text.
LIST_LABEL_PATTERN = r"[-•]|\d{1,3}(?:\.\d+)+\.?|(?:\d{1,3}|[a-z]|[ivx]+)\.|\(?(?:\d{1,3}|[A-Za-z]|[ivx]+)\)"
PREFIX_PATTERN = re.compile(rf"^(?:(#+) )?(?: *(?:{LIST_LABEL_PATTERN}) )?", re.MULTILINE)
_PART_LABEL_PATTERN = re.compile(r"\[(Header|Footer|Footnote|Endnote)(?: \d+)?\] ")
_ROOT_NAMES = {"Header": "hdr", "Footer": "ftr", "Footnote": "footnotes", "Endnote": "endnotes"}
_MARK_PATTERN = re.compile(
    r"\[(?:(?:Inserted|Moved here|Hidden)(?: by [^][:]+)?: ([^][]*)|(?:Deleted|Moved away)(?: by [^][:]+)?: [^][]*"
    r"|(?:Comment|Footnote|Endnote) \d+)\]"
)
_OBJECT_MARK_PATTERN = re.compile(
    r"(?P<link> \((?:https?://|mailto:)(?:[^\s()]|\([^\s()]*\))+\))"
    r"|\[Image(?:: [^][]*)?\]|\[Embedded object, not read\]"
)


class TextMatch(NamedTuple):
    part: str
    story: Element
    span: tuple[int, int]  # Offsets in the story's text.
    paragraph: Element  # The paragraph in which the match starts.


def strip_reader_marks(text: str) -> str:
    """Remove the labels of tracked changes, notes and headers that `read_file` adds, and the deleted text."""
    text = text[label.end() :] if (label := _PART_LABEL_PATTERN.match(text)) else text
    while _MARK_PATTERN.search(text):  # Marks can nest.
        text = _MARK_PATTERN.sub(r"\1", text)
    return text


def strip_object_marks(package: OfficePackage, old_text: str, new_text: str) -> tuple[str, str]:
    """Remove the link targets and picture markers that `read_file` adds from both texts, unless they are literal text.

    Raises ToolError if `new_text` changes a link target or omits a picture, because a text edit does neither.
    """
    if not _OBJECT_MARK_PATTERN.search(old_text):
        return old_text, new_text
    document_text = "".join(
        get_node_text(node)
        for part in list_text_parts(package)
        for story in iter_stories(package.get_xml(part))
        for node in get_story_nodes(story)
    )
    has_new_link = any(mark["link"] and mark[0] not in old_text for mark in _OBJECT_MARK_PATTERN.finditer(new_text))
    marks = {mark[0]: mark for mark in _OBJECT_MARK_PATTERN.finditer(old_text) if mark[0] not in document_text}
    for text, mark in marks.items():
        if text not in new_text and (has_new_link or not mark["link"]):
            raise ToolError(f"{text.strip()} is a link target or an object, which edit_file cannot change. Keep it.")
        old_text, new_text = old_text.replace(text, ""), new_text.replace(text, "")
    return old_text, new_text


def find_matches(package: OfficePackage, old_text: str, *, author: str, replace_all: bool) -> list[TextMatch]:
    """Return the matches of `old_text`. Raises ToolError unless `read_file` shows it once, or `replace_all` is True."""
    label = _PART_LABEL_PATTERN.match(old_text)
    stories = [
        (part, story, get_story_nodes(story))
        for part in list_text_parts(package)
        if not label or get_local_name(package.get_xml(part)) == _ROOT_NAMES[label[1]]
        for story in iter_stories(package.get_xml(part))
    ]
    text = strip_reader_marks(old_text)
    matches = _search_stories(stories, old_text) or _search_stories(stories, text)
    if not matches and (matches := _search_stories(stories, PREFIX_PATTERN.sub("", text))):
        # The heading mark or list label distinguishes paragraphs that have the same text.
        numbering = ParagraphNumbering(package)
        prefixes = {
            node: numbering.compute_prefix(node).strip()
            for _, _, nodes in stories
            for node in nodes
            if get_local_name(node) == "p"
        }
        if prefix := next(PREFIX_PATTERN.finditer(text))[0].strip():
            matches = [match for match in matches if prefixes[match.paragraph] == prefix] or matches
    if not matches:
        raise ToolError(f"{format_match_count_error(0, package.name)} Leave out ~~, ^, checkboxes and [marks].")
    matches = [
        match
        for match in matches
        if all(get_attribute(comment, "author") == author for comment in match.paragraph.iterancestors("{*}comment"))
    ]
    if not matches:
        raise ToolError(
            "That text is in another person's comment, which must stay as they wrote it. Add a comment instead."
        )
    # Identical headers, such as those of the first and the other pages, are shown once and edited together.
    story_keys = {
        story: (story.tag, "".join(map(get_node_text, nodes)).strip())
        if get_local_name(story) in ("hdr", "ftr")
        else story
        for _, story, nodes in stories
    }
    if not replace_all and (count := len({(story_keys[match.story], match.span) for match in matches})) > 1:
        raise ToolError(format_match_count_error(count, package.name))
    return matches


def _search_stories(stories: list[tuple[str, Element, list[Element]]], text: str) -> list[TextMatch]:
    pattern = re.compile(re.sub(r"(\\\n)+", r"\\n+", re.sub(r"\\ |\xa0", "[ \xa0]", build_any_quote_pattern(text))))
    matches = []
    for part, story, nodes in stories if text else ():
        texts = list(map(get_node_text, nodes))
        end_offsets = list(accumulate(map(len, texts)))
        for match in pattern.finditer("".join(texts)):
            paragraph = get_enclosing_paragraph(nodes[bisect_right(end_offsets, match.start())])
            matches.append(TextMatch(part, story, match.span(), paragraph))
    return matches
