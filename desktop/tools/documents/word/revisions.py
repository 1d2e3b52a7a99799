"""Records edits as tracked changes, and keeps new text out of other authors' tracked insertions."""

import copy
import datetime
import itertools
import re
from collections.abc import Iterator

from desktop.tools.diffs import find_changed_spans
from desktop.tools.documents.ooxml.package import (
    Element,
    OfficePackage,
    append_element,
    get_attribute,
    get_local_name,
    qualify_tag,
    remove_element,
    strip_invalid_xml_characters,
)
from desktop.tools.documents.word.reader import get_element_text, iter_visible_descendants, list_text_parts
from desktop.tools.documents.word.runs import create_run, insert_text_nodes, isolate_node

INSERTION_TAGS = ("{*}ins", "{*}moveTo")
_DELETION_TAGS = ("{*}del", "{*}moveFrom")
_FORMAT_CHANGE_TAGS = ("{*}rPrChange", "{*}pPrChange", "{*}trPrChange", "{*}tcPrChange")
_REVISION_TAGS = INSERTION_TAGS + _DELETION_TAGS + _FORMAT_CHANGE_TAGS
_DELETED_TAG_NAMES = {"t": "delText", "instrText": "delInstrText"}


class RevisionTracker:
    """Creates revision marks under the name `author`. If `is_enabled` is None, the document's state decides."""

    def __init__(self, package: OfficePackage, author: str, is_enabled: bool | None) -> None:
        self.package = package
        self.author = strip_invalid_xml_characters(author)
        self.date = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.is_enabled = _has_revisions(package) if is_enabled is None else is_enabled

    def create_mark(self, context: Element, name: str) -> Element:
        """Return a revision element in the namespace of `context`. `assign_ids` gives it its id."""
        attributes = {qualify_tag(context, "author"): self.author, qualify_tag(context, "date"): self.date}
        return context.makeelement(qualify_tag(context, name), attributes)

    def is_own(self, mark: Element | None) -> bool:
        return get_attribute(mark, "author") == self.author

    def replace_node_text(self, node: Element, text: str) -> list[Element]:
        """Change the text of `node` to `text`, word by word. Return the markers of the new paragraph breaks."""
        run = isolate_node(node)
        is_deletion_tracked = self.is_enabled and not self.is_own(next(run.iterancestors("{*}ins"), None))
        breaks = []
        for kind, piece in _diff_words(get_element_text(node), text):
            if kind == "del" and not is_deletion_tracked:
                continue
            run.addprevious(new_run := create_run(run))
            if kind != "ins" and get_local_name(node) != "t":
                new_run.append(copy.deepcopy(node))
            else:
                new_run.append(placeholder := node.makeelement(node.tag))
                breaks += insert_text_nodes(placeholder, piece)
            if kind == "ins":
                discard_revisions(new_run)
                move_out_of_insertions(new_run)
            if kind and self.is_enabled:
                self._wrap_run(new_run, kind)
        remove_element(run)
        return breaks

    def mark_paragraph_end(self, paragraph: Element, name: str) -> None:
        """Mark the break at the end of `paragraph` as inserted ("ins") or deleted ("del")."""
        properties = _get_or_create_properties(paragraph, "pPr")
        if (run_properties := properties.find("{*}rPr")) is None:
            successors = properties.findall("{*}sectPr") + properties.findall("{*}pPrChange")
            run_properties = append_element(properties, "rPr")
            properties.extend(successors)
        if run_properties.find(f"{{*}}{name}") is None:
            run_properties.insert(len(run_properties.findall("{*}ins")), self.create_mark(paragraph, name))

    def mark_row(self, row: Element, name: str) -> None:
        """Mark a table row and its contents as inserted ("ins") or deleted ("del")."""
        properties = _get_or_create_properties(row, "trPr")
        properties.extend([self.create_mark(row, name), *properties.findall("{*}trPrChange")])
        for run in list(iter_visible_descendants(row, "r")):
            self._wrap_run(run, name)
        for paragraph in list(iter_visible_descendants(row, "p")):
            self.mark_paragraph_end(paragraph, name)

    def assign_ids(self) -> None:
        """Give each new or split revision an unused id, and remove the insertions that are now empty."""
        roots = {part: self.package.get_xml(part) for part in list_text_parts(self.package)}
        annotations = [
            entry for root in roots.values() for entry in root.iter(*_REVISION_TAGS, "{*}bookmarkStart", "{*}comment")
        ]
        ids = [int(text) for entry in annotations if (text := get_attribute(entry, "id")).isdigit()]
        unused_ids = itertools.count(max(ids, default=0) + 1)
        for part in roots.keys() & self.package.modified_parts.keys():
            seen_ids = {""}
            for mark in list(roots[part].iter(*_REVISION_TAGS)):
                is_wrapper = not get_local_name(mark.getparent()).endswith("Pr")
                if is_wrapper and all(
                    get_local_name(entry) in ("r", "rPr") or entry.getparent().tag.endswith("}rPr")
                    for entry in mark.iterdescendants()
                ):
                    remove_element(mark)
                elif get_attribute(mark, "id") in seen_ids:
                    mark.set(qualify_tag(mark, "id"), str(next(unused_ids)))
                seen_ids.add(get_attribute(mark, "id"))
            self.package.commit_part(part)

    def _wrap_run(self, run: Element, name: str) -> None:
        run.addprevious(mark := self.create_mark(run, name))
        mark.append(run)
        for child in run if name == "del" else ():
            if deleted_name := _DELETED_TAG_NAMES.get(get_local_name(child)):
                child.tag = qualify_tag(child, deleted_name)


def move_out_of_insertions(run: Element) -> None:
    """Split each tracked insertion that encloses `run`, so that `run` lies between the two halves."""
    while get_local_name(wrapper := run.getparent()) in ("ins", "moveTo"):
        if following := list(run.itersiblings()):
            wrapper.addnext(second_half := wrapper.makeelement(wrapper.tag, wrapper.attrib))
            second_half.extend(following)
        wrapper.addnext(run)


def discard_revisions(element: Element) -> None:
    """Accept the tracked changes in `element`, which is a copy, so that no author is credited with the copy."""
    for mark in list(element.iter(*_REVISION_TAGS)):
        for child in list(mark) if get_local_name(mark) in ("ins", "moveTo") else ():
            mark.addprevious(child)
        remove_element(mark)


def _has_revisions(package: OfficePackage) -> bool:
    settings = map(package.get_xml, package.get_related_parts(package.main_part, "settings").values())
    flags = [flag for root in settings for flag in root.iterfind("{*}trackRevisions")]
    return any(get_attribute(flag, "val") not in ("0", "false", "off") for flag in flags) or any(
        next(package.get_xml(part).iter(*_REVISION_TAGS), None) is not None for part in list_text_parts(package)
    )


def _get_or_create_properties(element: Element, name: str) -> Element:
    if (properties := element.find(f"{{*}}{name}")) is None:
        properties = append_element(element, name)
        element.insert(len(element.findall("{*}tblPrEx")), properties)
    return properties


def _diff_words(old_text: str, new_text: str) -> Iterator[tuple[str, str]]:
    """Yield (kind, text) pieces, where kind is "del", "ins", or "" for unchanged text."""
    old_tokens, new_tokens = (re.findall(r"\n+|\w+|.", text) for text in (old_text, new_text))
    spans: list[tuple[int, int, int, int]] = []
    for span in find_changed_spans(old_tokens, new_tokens):
        if spans and old_tokens[spans[-1][1] : span[0]] == [" "]:  # Adjacent words read better as one change.
            spans[-1] = (spans[-1][0], span[1], spans[-1][2], span[3])
        else:
            spans.append(span)
    position = 0
    for old_start, old_end, new_start, new_end in [*spans, (len(old_tokens), len(old_tokens), 0, 0)]:
        pieces = {
            "": old_tokens[position:old_start],
            "del": old_tokens[old_start:old_end],
            "ins": new_tokens[new_start:new_end],
        }
        yield from ((kind, "".join(tokens)) for kind, tokens in pieces.items() if tokens)
        position = old_end
