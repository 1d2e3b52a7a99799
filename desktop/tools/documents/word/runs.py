"""Lists the text nodes of a Word document, and splits and rewrites the runs that hold them.

A story is a continuous flow of paragraphs, such as the body, a header or a text box. Its nodes are the text elements of
each paragraph, followed by the paragraph element, which represents the paragraph break.
"""

import copy
import re
from collections.abc import Iterator

from desktop.tools.documents.ooxml.package import Element, get_local_name, qualify_tag, remove_element, set_text
from desktop.tools.documents.word.reader import SPECIAL_CHARACTERS, get_element_text, iter_visible_descendants

_TAG_BY_CHARACTER = {"\t": "tab", "\n": "br"}


def iter_stories(root: Element) -> Iterator[Element]:
    yield root
    for text_box in iter_visible_descendants(root, "txbxContent"):
        yield from iter_stories(text_box)


def get_story_nodes(story: Element) -> list[Element]:
    return [
        node for paragraph in iter_visible_descendants(story, "p") for node in (*get_text_nodes(paragraph), paragraph)
    ]


def get_text_nodes(paragraph: Element) -> list[Element]:
    nodes = iter_visible_descendants(paragraph, "t", *SPECIAL_CHARACTERS, "txbxContent")
    return [node for node in nodes if get_local_name(node) != "txbxContent"]


def get_node_text(node: Element) -> str:
    """Return the text of `node`. A paragraph element represents the paragraph break."""
    return "\n\n" if get_local_name(node) == "p" else get_element_text(node)


def get_paragraph_text(paragraph: Element) -> str:
    return "".join(map(get_element_text, get_text_nodes(paragraph)))


def get_enclosing_paragraph(node: Element) -> Element:
    return node if get_local_name(node) == "p" else next(node.iterancestors("{*}p"))


def create_run(model: Element) -> Element:
    """Return an empty run with the formatting of the run `model`."""
    run = model.makeelement(model.tag)
    run.extend(map(copy.deepcopy, model.findall("{*}rPr")))
    return run


def isolate_node(node: Element) -> Element:
    """Split the run that holds `node`, so that it holds nothing else. Return that run."""
    run = node.getparent()
    if preceding := [child for child in run[: run.index(node)] if get_local_name(child) != "rPr"]:
        run.addprevious(previous_run := create_run(run))
        previous_run.extend(preceding)
    if following := list(node.itersiblings()):
        run.addnext(next_run := create_run(run))
        next_run.extend(following)
    return run


def insert_text_nodes(node: Element, text: str, *, has_paragraphs: bool = True) -> list[Element]:
    """Replace `node` with nodes for `text`. Return a marker for each blank line, if `has_paragraphs` is True."""
    breaks = []
    for token in filter(None, re.split(r"(\n\n|\n|\t)" if has_paragraphs else r"(\n|\t)", text)):
        new_node = node.makeelement(qualify_tag(node, _TAG_BY_CHARACTER.get(token, "t")))
        node.addprevious(new_node)
        if token == "\n\n":
            breaks.append(new_node)
        elif token not in _TAG_BY_CHARACTER:
            set_text(new_node, token)
    remove_element(node)
    return breaks
