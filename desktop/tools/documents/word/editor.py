"""Replaces text in a Word file and preserves everything else in it."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.edits import TextEditOptions
from desktop.tools.documents.ooxml.hyperlinks import sync_link_target
from desktop.tools.documents.ooxml.package import (
    Element,
    OfficePackage,
    append_element,
    get_attribute,
    get_local_name,
    qualify_tag,
    set_text,
    strip_invalid_xml_characters,
)
from desktop.tools.documents.ooxml.text_runs import splice_runs
from desktop.tools.documents.word.comments import add_comment
from desktop.tools.documents.word.numbering import ParagraphNumbering
from desktop.tools.documents.word.reader import get_element_text, list_text_parts
from desktop.tools.documents.word.revisions import INSERTION_TAGS, RevisionTracker, discard_revisions
from desktop.tools.documents.word.runs import (
    get_enclosing_paragraph,
    get_node_text,
    get_paragraph_text,
    get_story_nodes,
    get_text_nodes,
    insert_text_nodes,
)
from desktop.tools.documents.word.search import LIST_LABEL_PATTERN, PREFIX_PATTERN, find_matches

_REMEDY_TEXT = "Change one paragraph at a time, or write a new copy with write_file."


def replace_word_text(tracker: RevisionTracker, old_text: str, new_text: str, options: TextEditOptions) -> None:
    """Replace `old_text` with `new_text`. Raises ToolError unless it occurs once, or `options.replace_all` is True."""
    package = tracker.package
    matches = find_matches(package, old_text, author=tracker.author, replace_all=options.replace_all)
    if ParagraphNumbering(package).compute_prefix(matches[0].paragraph).strip("# "):
        # In a list, a line that starts with a label is a new item.
        new_text = re.sub(rf"\n(?= *(?:{LIST_LABEL_PATTERN}) )", "\n\n", new_text)
    if options.comment:
        add_comment(tracker, get_story_nodes(matches[0].story), matches[0].span, options.comment)
    for story in dict.fromkeys(match.story for match in matches):
        story_matches = [match for match in matches if match.story is story]
        nodes = get_story_nodes(story)
        start, end = story_matches[0].span
        matched_text = "".join(map(get_node_text, nodes))[start:end]
        # A heading mark or list label that old_text repeats from `read_file` is not text, and so is not inserted.
        prefix = next(PREFIX_PATTERN.finditer(old_text))[0]
        is_label_only = "\n" not in new_text and not matched_text.startswith(prefix)
        text = new_text.removeprefix(prefix) if is_label_only else new_text
        _replace_spans(tracker, nodes, spans=[match.span for match in story_matches], new_text=text)
        package.commit_part(story_matches[0].part)


@contextmanager
def sync_links_after_edit(package: OfficePackage) -> Iterator[None]:
    """On exit, update the target of each link whose text was its URL and was edited inside the block."""

    def list_links() -> list[tuple[str, str, Element]]:
        all_links = (
            (part, link) for part in list_text_parts(package) for link in package.get_xml(part).iter("{*}hyperlink")
        )
        return [
            (part, relationship_id, link) for part, link in all_links if (relationship_id := get_attribute(link, "id"))
        ]

    text_by_element = {link: get_paragraph_text(link) for _, _, link in list_links()}
    # Used for links that are copied into a new table row.
    text_by_id = {(part, relationship_id): text_by_element[link] for part, relationship_id, link in list_links()}
    yield
    for part, relationship_id, link in list_links():
        old_text = text_by_element.get(link, text_by_id[part, relationship_id])
        new_text = get_paragraph_text(link)
        if old_text != new_text:
            sync_link_target(package, part, link, old_text=old_text, new_text=new_text)
            package.commit_part(part)


def get_story_text(element: Element) -> str:
    """Return the text of the paragraphs in `element`, separated by blank lines."""
    return "".join(map(get_node_text, get_story_nodes(element))).removesuffix("\n\n")


def set_story_text(tracker: RevisionTracker, element: Element, new_text: str) -> None:
    """Replace all text in `element` with `new_text`. Unchanged words keep their formatting."""
    _replace_spans(tracker, get_story_nodes(element), spans=[(0, len(get_story_text(element)))], new_text=new_text)


def _replace_spans(
    tracker: RevisionTracker, nodes: list[Element], *, spans: list[tuple[int, int]], new_text: str
) -> None:
    new_texts = old_texts = list(map(get_node_text, nodes))
    new_text = re.sub(r"\n{2,}", "\n\n", strip_invalid_xml_characters(new_text))
    for start, end in reversed(spans):
        new_texts = splice_runs(new_texts, start, end, new_text)
    changes = [
        (node, text) for node, old_text, text in zip(nodes, old_texts, new_texts, strict=True) if text != old_text
    ]
    original_texts = {
        get_enclosing_paragraph(node): get_paragraph_text(get_enclosing_paragraph(node)) for node, _ in changes
    }
    # Maps each edited paragraph to the paragraphs that it is split into.
    split_paragraphs = {paragraph: [paragraph] for paragraph in original_texts}
    alternate_contents = list(nodes[0].iterancestors("{*}AlternateContent"))
    # Changes are applied in reverse order, with deletions first, because merging two paragraphs depends on their
    # remaining text.
    changes.sort(key=lambda change: not change[1] and get_local_name(change[0]) != "p")
    for node, text in reversed(changes):
        if any(control.find("{*}sdtPr/{*}dataBinding") is not None for control in node.iterancestors("{*}sdt")):
            raise ToolError("Word fills that text in by itself, and would change it back. Write a new copy instead.")
        split_paragraphs[get_enclosing_paragraph(node)].extend(
            _replace_paragraph_end(tracker, node, text)
            if get_local_name(node) == "p"
            else _replace_node_text(tracker, node, text)
        )
    numbering = ParagraphNumbering(tracker.package)
    for paragraph, paragraphs in split_paragraphs.items():
        original_properties = copy.deepcopy(paragraph.find("{*}pPr"))
        _restyle_split_paragraphs(paragraphs, original_texts[paragraph], numbering)
        if len(paragraphs) > 1:
            _mark_new_paragraphs(tracker, paragraphs, original_properties)
    for alternate_content in alternate_contents:  # A text box has a fallback copy for older programs, which must match.
        copies = zip(
            alternate_content.findall("{*}Choice//{*}txbxContent"),
            alternate_content.findall("{*}Fallback//{*}txbxContent"),
            strict=False,
        )
        for current, fallback in copies:
            fallback[:] = copy.deepcopy(current)[:]


def _mark_new_paragraphs(
    tracker: RevisionTracker, paragraphs: list[Element], original_properties: Element | None
) -> None:
    """Attribute the new breaks in a split paragraph. The last of `paragraphs` keeps the original break."""
    for paragraph in paragraphs:
        properties = paragraph.find("{*}pPr")
        if paragraph.getnext() in paragraphs:
            if properties is not None:
                discard_revisions(properties)
            if tracker.is_enabled:
                tracker.mark_paragraph_end(paragraph, "ins")
        elif tracker.is_enabled and properties is not None and properties.find("{*}pPrChange") is None:
            old_style = None if original_properties is None else original_properties.find("{*}pStyle")
            if get_attribute(old_style, "val") != get_attribute(properties.find("{*}pStyle"), "val"):
                # Rejecting the change must restore the style.
                properties.append(change := tracker.create_mark(paragraph, "pPrChange"))
                old_children = () if original_properties is None else list(original_properties)
                append_element(change, "pPr").extend(
                    child for child in old_children if get_local_name(child) not in ("rPr", "sectPr", "pPrChange")
                )


def _replace_paragraph_end(tracker: RevisionTracker, paragraph: Element, text: str) -> list[Element]:
    """Replace the break at the end of `paragraph` with `text`. Return the paragraphs that this adds."""
    appended_text = text.removesuffix("\n\n")
    text_element = None
    if appended_text:
        run_properties = [copy.deepcopy(properties) for properties in paragraph.findall("{*}r/{*}rPr")[-1:]]
        run = append_element(paragraph, "r")
        run.extend(run_properties)
        text_element = append_element(run, "t")
        set_text(text_element, "" if tracker.is_enabled else appended_text)
    if appended_text == text:
        _merge_next_paragraph(tracker, paragraph)
    return [] if text_element is None else _replace_node_text(tracker, text_element, appended_text)


def _replace_node_text(tracker: RevisionTracker, node: Element, text: str) -> list[Element]:
    """Replace `node` with `text`, which may contain tabs and breaks. Return the paragraphs that this adds."""
    paragraph = get_enclosing_paragraph(node)
    if tracker.is_enabled or next(node.iterancestors(*INSERTION_TAGS), None) is not None:
        breaks = tracker.replace_node_text(node, text)
    else:
        breaks = insert_text_nodes(node, text)
    return [_split_paragraph(paragraph, marker) for marker in reversed(breaks)]


def _split_paragraph(paragraph: Element, marker: Element) -> Element:
    """Move everything after `marker` into a new paragraph, remove `marker`, and return the new paragraph."""
    moved_children: list[Element] = []
    current = marker
    while current is not paragraph:
        parent = current.getparent()
        if get_local_name(parent) not in ("r", "p", "hyperlink", "ins"):
            raise ToolError(f"A new paragraph cannot start inside a field or form control. {_REMEDY_TEXT}")
        parent_copy = parent.makeelement(parent.tag, {} if parent is paragraph else parent.attrib)
        parent_copy.extend(
            [
                *(copy.deepcopy(child) for child in parent if get_local_name(child) in ("pPr", "rPr")),
                *moved_children,
                *current.itersiblings(),
            ]
        )
        moved_children = [parent_copy]
        current = parent
    marker.getparent().remove(marker)
    paragraph.addnext(parent_copy)
    for section in paragraph.findall("{*}pPr/{*}sectPr"):  # Section properties belong to the last paragraph only.
        section.getparent().remove(section)
    return parent_copy


def _merge_next_paragraph(tracker: RevisionTracker, paragraph: Element) -> None:
    following = next(paragraph.itersiblings("{*}p", "{*}tbl", "{*}sdt"), None)
    if following is None or get_local_name(following) != "p" or paragraph.find("{*}pPr/{*}sectPr") is not None:
        raise ToolError(f"That change would cross the edge of a table or section, which would be lost. {_REMEDY_TEXT}")
    if tracker.is_enabled and not tracker.is_own(paragraph.find("{*}pPr/{*}rPr/{*}ins")):
        tracker.mark_paragraph_end(paragraph, "del")
        return
    # The merged paragraph keeps the first paragraph's properties, unless that is empty or the second ends a section.
    properties_source = (
        following
        if tracker.is_enabled or not get_paragraph_text(paragraph) or following.find("{*}pPr/{*}sectPr") is not None
        else paragraph
    )
    paragraph[:] = [
        *properties_source.findall("{*}pPr"),
        *(child for child in (*paragraph, *following) if get_local_name(child) != "pPr"),
    ]
    following.getparent().remove(following)


def _restyle_split_paragraphs(paragraphs: list[Element], original_text: str, numbering: ParagraphNumbering) -> None:
    """Style the paragraphs that result from a split.

    A new paragraph is a heading only if its text starts with a heading mark. A typed label is removed from a paragraph
    that Word numbers automatically. The paragraph that shares the most words with `original_text` keeps its style.
    """
    main_paragraph = max(
        paragraphs, key=lambda paragraph: len(set(get_paragraph_text(paragraph).split()) & set(original_text.split()))
    )
    for paragraph in paragraphs:
        prefix = next(PREFIX_PATTERN.finditer(get_paragraph_text(paragraph)))
        if paragraph is main_paragraph and next(PREFIX_PATTERN.finditer(original_text))[0]:
            continue  # The prefix was literal text in the original paragraph.
        style_id = numbering.get_heading_style_id(len(prefix[1])) if prefix[1] else ""
        if style_id and paragraph is not main_paragraph:
            _set_paragraph_style(paragraph, style_id)
        elif paragraph is not main_paragraph and numbering.compute_prefix(paragraph).startswith("#"):
            heading_style = numbering.styles[get_attribute(paragraph.find("{*}pPr/{*}pStyle"), "val")]
            # Use the heading's next style, as Word does when Enter is pressed.
            _set_paragraph_style(paragraph, get_attribute(heading_style.find("{*}next"), "val", "Normal"))
        if prefix[0] and numbering.compute_prefix(paragraph):
            nodes = get_text_nodes(paragraph)
            new_texts = splice_runs([*map(get_element_text, nodes)], 0, prefix.end(), "")
            for node, text in zip(nodes, new_texts, strict=True):
                if text != get_element_text(node):
                    set_text(node, text)


def _set_paragraph_style(paragraph: Element, style_id: str) -> None:
    if (properties := paragraph.find("{*}pPr")) is None:
        properties = append_element(paragraph, "pPr")
        paragraph.insert(0, properties)
    revised_properties = [
        entry for entry in properties.findall("{*}rPr") if entry.xpath("*[@*[local-name()='author']]")
    ]
    section = properties.findall("{*}sectPr")
    properties[:] = [
        append_element(properties, "pStyle", **{qualify_tag(properties, "val"): style_id}),
        *revised_properties,
        *section,
    ]
