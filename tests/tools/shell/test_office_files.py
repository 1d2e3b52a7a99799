"""Shell commands that change Office files."""

import pytest

from tests.support.documents_fixtures import build_docx, build_run_xml
from tests.support.output_fixtures import read_pdf_pages, run_tool

pytestmark = pytest.mark.platforms("linux")  # needs bubblewrap


async def test_the_card_shows_the_changed_text_of_an_office_file(harness):
    harness.write_file("Documents/a.docx", build_docx(build_run_xml("Pay 100")))
    harness.write_file("Documents/b.docx", build_docx(build_run_xml("Pay 900")))
    turn = await run_tool(harness, "run_shell", command="cp b.docx a.docx; printf 'PK\\3\\4\\0\\0' > damaged.xlsx")
    assert "-Pay 100\n+Pay 900" in turn.card_text
    assert "not text" in turn.card_text


@pytest.mark.full
async def test_libreoffice_starts_in_the_sandbox(harness):
    harness.write_file("Documents/a.docx", build_docx(build_run_xml("Hello")))
    turn = await run_tool(harness, "run_shell", command="soffice --headless --convert-to pdf a.docx")
    assert "Exit status 0" in turn.text
    assert read_pdf_pages(harness.documents / "a.pdf") == ["Hello"]
