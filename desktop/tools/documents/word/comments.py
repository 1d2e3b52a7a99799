"""Adds a comment to a range of text in a Word document."""

from desktop.agent.tool import ToolError
from desktop.tools.documents.ooxml.package import (
    Element,
    append_element,
    get_attribute,
    get_local_name,
    qualify_tag,
    set_text,
    strip_invalid_xml_characters,
)
from desktop.tools.documents.word.revisions import RevisionTracker, move_out_of_insertions
from desktop.tools.documents.word.runs import get_node_text, insert_text_nodes, isolate_node

_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.comments+xml"


def add_comment(tracker: RevisionTracker, nodes: list[Element], span: tuple[int, int], text: str) -> None:
    """Attach a comment by the author of `tracker` to `span`, a range of offsets in the text of `nodes`."""
    covered_nodes = _split_at_span(nodes, span)
    if (
        not covered_nodes
        or next(covered_nodes[0].iterancestors("{*}txbxContent", "{*}hdr", "{*}ftr", "{*}comment"), None) is not None
    ):
        raise ToolError(
            "Word allows a comment only on text in the body or in a note. Choose other text, or omit comment."
        )
    package = tracker.package
    if not (part := next(iter(package.get_related_parts(package.main_part, "comments").values()), "")):
        namespace = qualify_tag(package.get_xml(package.main_part), "").strip("{}")
        name = "word/comments{}.xml" if "word/comments.xml" in package.part_names else "word/comments.xml"
        part = package.add_part(name, _CONTENT_TYPE, f'<w:comments xmlns:w="{namespace}"/>'.encode())
        package.add_relationship(package.main_part, "comments", part)
    comments = package.get_xml(part)
    comment_id = {
        qualify_tag(comments, "id"): str(max((int(get_attribute(entry, "id")) for entry in comments), default=0) + 1)
    }
    comments.append(comment := tracker.create_mark(comments, "comment"))
    comment.attrib.update(comment_id)
    for line in filter(None, strip_invalid_xml_characters(text).split("\n")):
        insert_text_nodes(append_element(append_element(append_element(comment, "p"), "r"), "t"), line)
    package.commit_part(part)
    first_run, last_run = isolate_node(covered_nodes[0]), isolate_node(covered_nodes[-1])
    first_run.addprevious(start := append_element(comments, "commentRangeStart", **comment_id))
    last_run.addnext(reference_run := append_element(comments, "r"))
    append_element(reference_run, "commentReference", **comment_id)
    move_out_of_insertions(start)
    move_out_of_insertions(reference_run)
    reference_run.addprevious(append_element(comments, "commentRangeEnd", **comment_id))


def _split_at_span(nodes: list[Element], span: tuple[int, int]) -> list[Element]:
    """Split the text elements at both ends of `span`, and return those inside it."""
    covered_nodes = []
    offset = 0
    for node in nodes:
        text = get_node_text(node)
        start, end = max(0, span[0] - offset), min(len(text), span[1] - offset)
        offset += len(text)
        if start < end and get_local_name(node) != "p":
            covered_nodes.append(node)
            if (start, end) != (0, len(text)):
                for add_sibling, piece in ((node.addprevious, text[:start]), (node.addnext, text[end:])):
                    if piece:
                        add_sibling(sibling := node.makeelement(node.tag))
                        set_text(sibling, piece)
                set_text(node, text[start:end])
    return covered_nodes
