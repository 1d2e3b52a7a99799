import io

import docx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from desktop.agent.tool import ToolError
from desktop.tools.documents.authoring import replace_document_text
from desktop.tools.documents.base.edits import TextEditOptions
from desktop.tools.documents.reader import extract_document_text
from tests.support.documents_fixtures import build_docx, build_image, build_run_xml, read_case, read_zip_parts
from tests.support.model_steps import build_call

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


def replace_text(data, old_text, new_text, **options):
    return replace_document_text(data, "a.docx", old_text, new_text, TextEditOptions(author="Sam", **options)).data


def read_text(data):
    return extract_document_text(data, "a.docx")


def resolve_revisions(data, *, accept):
    """Return the body's text with all of Sam's revisions accepted or rejected, and everybody else's accepted."""
    root = etree.fromstring(read_zip_parts(data)["word/document.xml"])
    ids = [mark.get(f"{W}id") for mark in root.iter(f"{W}ins", f"{W}del")]
    assert len(set(ids) - {None}) == len(ids)

    def is_removed(marks):
        return any((mark.tag == f"{W}del") == (accept or mark.get(f"{W}author") != "Sam") for mark in marks)

    text = ""
    for paragraph in root.iter(f"{W}p"):
        nodes = paragraph.iter(f"{W}t", f"{W}delText")
        text += "".join(node.text or "" for node in nodes if not is_removed(node.iterancestors(f"{W}ins", f"{W}del")))
        text += "" if is_removed(paragraph.xpath("*/*/*[local-name()='ins' or local-name()='del']")) else "\n\n"
    return text


async def test_an_edit_in_another_authors_insertion_is_tracked_under_the_users_name(harness):
    harness.configure_settings(folders=["~/Documents"], documents={"author": "Sam"})
    path = harness.write_file("Documents/a.docx", read_case("agreement-tracked.docx"))
    call = build_call(
        "edit_file", path="a.docx", old_text="No fee is due", new_text="The full fee is due", comment="As agreed <1>."
    )
    result = await harness.run_tool_calls(call)
    assert "tracked under the name Sam" in result.results[0].content
    text = read_text(path.read_bytes())
    assert "[Deleted by Sam: No]" in text
    assert "[Inserted by Sam: The full][Inserted by Northwind Legal:  fee is due]" in text
    assert [(comment.author, comment.text) for comment in docx.Document(path).comments] == [("Sam", "As agreed <1>.")]
    assert resolve_revisions(path.read_bytes(), accept=False) == resolve_revisions(
        read_case("agreement-tracked.docx"), accept=False
    )


def test_an_untracked_edit_is_not_attributed_to_the_author_of_the_insertion():
    text = read_text(replace_text(read_case("agreement-tracked.docx"), "No fee", "No extra fee", track_changes=False))
    assert "[Inserted by Northwind Legal:  No ]extra [Inserted by Northwind Legal: fee is" in text


def test_old_text_may_include_the_marks_that_read_file_shows():
    old_text = "7 days notice.[Inserted by Northwind Legal:  No fee is due for the notice period.]"
    data = replace_text(read_case("agreement-tracked.docx"), old_text, old_text.replace("7", "30"))
    assert "30 days notice. No fee is due for the notice period.\n" in resolve_revisions(data, accept=True)


TEXT = "one two three\n\nfour five\n\nsix"


@given(
    st.integers(0, len(TEXT) - 1),
    st.integers(1, 20),
    st.lists(st.sampled_from(["new", " ", "two", "\n\nx"]), max_size=4),
)
def test_accepting_gives_the_edit_and_rejecting_gives_the_original(start, length, tokens):
    old_text, new_text = TEXT[start : start + length], "".join(tokens)
    if TEXT.count(old_text) != 1 or old_text.strip("\n") != old_text:
        return
    insertion = f'<w:ins w:id="1" w:author="Ann">{build_run_xml("o thr")}</w:ins>'
    original = build_docx(
        build_run_xml("one tw") + insertion + build_run_xml("ee", "<w:b/>"),
        build_run_xml("four five"),
        build_run_xml("six"),
    )
    data = replace_text(original, old_text, new_text)
    assert resolve_revisions(data, accept=False) == f"{TEXT}\n\n"
    assert resolve_revisions(data, accept=True).split() == TEXT.replace(old_text, new_text).split()


def test_table_rows_are_tracked():
    original = read_case("invoice-template.docx")
    total_row = "| Total |  |  | {{total}} |"
    data = replace_text(original, total_row, f"| VAT |  |  | 5 |\n{total_row}", track_changes=True, comment="Why")
    assert "| [Inserted by Sam: VAT] |" in read_text(data)
    assert resolve_revisions(data, accept=False) == resolve_revisions(original, accept=False)
    assert "[Row deleted by Sam]" in read_text(replace_text(original, f"{total_row}\n", "", track_changes=True))


def test_a_comment_needs_no_change_and_only_its_author_can_edit_it():
    data = replace_text(build_docx(build_run_xml("Pay in 90 days.")), "90 days", "90 days", comment="Too long")
    assert read_text(data) == "Pay in 90 days[Comment 1].\n\n[Comment 1, by Sam] Too long"
    with pytest.raises(ToolError, match="another person's comment"):
        replace_document_text(data, "a.docx", "Too long", "Fine", TextEditOptions(author="Ann"))


def test_text_that_is_shown_once_is_edited():
    data = replace_text(read_case("invoice-template.docx"), "# Invoice {{number}}", "# Quote 7")
    assert read_text(data).startswith("# Quote 7\n")
    assert "Invoice {{number}}" in read_text(data)

    def populate(document):
        section = document.sections[0]
        section.header.paragraphs[0].text = section.first_page_header.paragraphs[0].text = "Old Ltd"

    assert read_text(replace_text(build_docx(build=populate), "Old Ltd", "New Ltd")) == "[Header] New Ltd"


def test_a_name_that_is_replaced_everywhere_leaves_the_properties():
    def populate(document):
        document.core_properties.title = "Offer for Al Ray"
        document.core_properties.author = "Al Ray"

    original = build_docx(build_run_xml("Dear Al Ray,"), build_run_xml("Al Ray starts, Al Ray."), build=populate)
    assert (
        docx.Document(io.BytesIO(replace_text(original, "Dear Al Ray", "Dear Bo Li"))).core_properties.author
        == "Al Ray"
    )
    data = replace_text(original, "Al Ray", "Bo Li", replace_all=True)
    properties = docx.Document(io.BytesIO(data)).core_properties
    assert (properties.title, properties.author) == ("Offer for Bo Li", "")
    assert read_text(data) == "Dear Bo Li,\n\nBo Li starts, Bo Li."


async def test_replace_all_in_a_text_file_and_a_workbook(harness):
    path = harness.write_file("Documents/a.txt", "a b a")
    await harness.run_tool_calls(build_call("write_file", path="a.xlsx", content="| a | b |\n|-|-|\n| a | a |"))
    edits = [
        build_call("edit_file", path=name, old_text="a", new_text="\\1", replace_all=True)
        for name in ("a.txt", "a.xlsx")
    ]
    await harness.run_tool_calls(edits)
    assert path.read_text() == "\\1 b \\1"
    assert "1: \\1 | b\n2: \\1 | \\1" in extract_document_text(path.with_suffix(".xlsx").read_bytes(), "a.xlsx")


def build_linked_document():
    document = docx.Document()
    paragraph = document.add_paragraph("Pay ")
    link = etree.SubElement(paragraph._p, f"{W}hyperlink")
    link.set(qn("r:id"), document.part.relate_to("https://example.org/pay", RELATIONSHIP_TYPE.HYPERLINK, True))
    link.append(paragraph.add_run("online")._r)
    paragraph.add_run(" by May.").add_picture(io.BytesIO(build_image()))
    document.add_paragraph("See us (https://example.org/us) soon.")
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_old_text_may_include_link_targets_and_picture_markers_as_read():
    data = build_linked_document()
    old_text = "Pay online (https://example.org/pay) by May.[Image]"
    data = replace_text(data, old_text, old_text.replace("May", "June"))
    data = replace_text(data, "us (https://example.org/us) soon", "us (https://example.org/we) now")
    assert (
        read_text(data)
        == "Pay online (https://example.org/pay) by June.[Image]\n\nSee us (https://example.org/we) now."
    )


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [("online (https://example.org/pay)", "online (https://example.org/new)"), ("May.[Image]", "May.")],
)
def test_a_change_to_a_link_target_or_picture_marker_is_refused(old_text, new_text):
    with pytest.raises(ToolError, match="edit_file cannot change"):
        replace_text(build_linked_document(), old_text, new_text)
