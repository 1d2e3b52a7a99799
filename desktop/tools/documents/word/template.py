"""Fills the {{name}} fields of a Word template, and preserves its design."""

from collections.abc import Mapping
from itertools import accumulate

from desktop.tools.documents.base.template_fields import FIELD_PATTERN, TemplateFields
from desktop.tools.documents.ooxml.package import (
    Element,
    OfficePackage,
    get_local_name,
    remove_element,
    strip_invalid_xml_characters,
)
from desktop.tools.documents.word.editor import sync_links_after_edit
from desktop.tools.documents.word.reader import get_element_text, list_text_parts
from desktop.tools.documents.word.revisions import RevisionTracker
from desktop.tools.documents.word.runs import get_paragraph_text, get_text_nodes, insert_text_nodes
from desktop.tools.documents.word.table_editor import clone_block


def fill_word_template(package: OfficePackage, fields: TemplateFields) -> None:
    tracker = RevisionTracker(package, "", is_enabled=False)
    with sync_links_after_edit(package):
        for part in list_text_parts(package):
            if get_local_name(root := package.get_xml(part)) != "comments" and "{" in "".join(root.itertext()):
                _fill_children(tracker, root, fields, {})
                package.commit_part(part)
    tracker.assign_ids()


def _fill_children(
    tracker: RevisionTracker, parent: Element, fields: TemplateFields, row_values: Mapping[str, str]
) -> None:
    for child in list(parent):
        repetitions = None
        if not row_values and (name := get_local_name(child)) in ("tr", "p"):
            # A row that holds another table is layout, so the rows of the inner table repeat instead.
            paragraphs = [child] if name == "p" else [] if child.find(".//{*}tbl") is not None else child.iter("{*}p")
            repetitions = fields.list_repetitions("\n".join(map(get_paragraph_text, paragraphs)))
        if repetitions is None:
            _fill_block(tracker, child, fields, row_values)
            continue
        blocks = [child, *(clone_block(child) for _ in repetitions[1:])]
        for block in reversed(blocks[1:]):
            child.addnext(block)
        for block, values in zip(blocks, repetitions, strict=False):
            _fill_block(tracker, block, fields, values)
        if not repetitions:
            remove_element(child)
            if get_local_name(parent) == "tbl" and parent.find(".//{*}tr") is None:
                remove_element(parent)


def _fill_block(
    tracker: RevisionTracker, block: Element, fields: TemplateFields, row_values: Mapping[str, str]
) -> None:
    if get_local_name(block) != "p":
        _fill_children(tracker, block, fields, row_values)
        return
    for text_box in block.findall(".//{*}txbxContent"):
        _fill_children(tracker, text_box, fields, row_values)
    nodes = get_text_nodes(block)
    old_texts = list(map(get_element_text, nodes))
    offsets = list(accumulate(map(len, old_texts), initial=0))
    new_texts = list(old_texts)
    matches = [(match, fields.get_value(match[1], row_values)) for match in FIELD_PATTERN.finditer("".join(old_texts))]
    for match, value in reversed(matches):
        for index, offset in enumerate(offsets[:-1]):
            if offset < match.end() and offsets[index + 1] > match.start():
                # The value takes the formatting of the run in which the field's name starts.
                inserted_text = value if offset <= match.start(1) < offsets[index + 1] else ""
                start, end = max(0, match.start() - offset), min(match.end(), offsets[index + 1]) - offset
                new_texts[index] = new_texts[index][:start] + inserted_text + new_texts[index][end:]
    for node, old_text, text in zip(nodes, old_texts, map(strip_invalid_xml_characters, new_texts), strict=True):
        if text != old_text:
            for control in node.iterancestors("{*}sdt"):  # Word would restore a bound control's stored value.
                for flag in control.findall("{*}sdtPr/{*}dataBinding") + control.findall("{*}sdtPr/{*}showingPlcHdr"):
                    remove_element(flag)
            if next(node.iterancestors("{*}ins", "{*}moveTo"), None) is None:
                insert_text_nodes(node, text, has_paragraphs=False)
            else:
                for marker in tracker.replace_node_text(node, text):
                    insert_text_nodes(marker, "\n\n", has_paragraphs=False)
