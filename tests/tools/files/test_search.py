import pytest

from tests.support.documents_fixtures import (
    SCANNED_PAGE_CONTENT,
    build_docx,
    build_ole_container,
    build_pdf,
    build_run_xml,
    build_xlsx,
)
from tests.support.model_steps import build_call


def build_workbook():
    def populate_workbook(workbook, first_sheet, second_sheet):
        second_sheet.write_rich_string("A2", "Zep", workbook.add_format({"bold": True}), "pelin")
        second_sheet.write("A3", 0.125, workbook.add_format({"num_format": "0%"}))

    return build_xlsx(populate_workbook, First=[["Straße"]], Second=[[True]])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("zeppelin", "a.xlsx, sheet Second: 2: Zeppelin"),
        ("12.5%", "a.xlsx, sheet Second: 3: 12.5%"),
        ("true", "a.xlsx, sheet Second: 1: TRUE"),
        ("STRASSE", "a.xlsx, sheet First: 1: Straße"),
        ("tenant's", "a.docx: The tenant’s rent"),
        ("page", "a.pdf, page 2: Another page"),
    ],
)
async def test_document_match_is_found_and_reports_its_location(harness, query, expected):
    for name, data in [
        ("xlsx", build_workbook()),
        ("docx", build_docx(build_run_xml("The tenant’s rent"))),
        ("pdf", build_pdf("One", "Another page")),
    ]:
        harness.write_file(f"Documents/a.{name}", data)
    turn = await harness.run_tool_calls(build_call("search_files", path=".", query=query))
    assert turn.results[0].content == f"~/Documents/{expected}"


async def test_search_reports_unsearchable_documents(harness):
    files = {
        "a.doc": build_ole_container("WordDocument"),
        "b.doc": rb"{\rtf1 A p\'61ge}",
        "scan.pdf": build_pdf("One", SCANNED_PAGE_CONTENT),
    }
    for name, data in (files | {"blank.pdf": build_pdf("")}).items():
        harness.write_file(f"Documents/{name}", data)
    turn = await harness.run_tool_calls(build_call("search_files", path=".", query="page"))
    assert turn.results[0].content.splitlines() == [
        "~/Documents/b.doc: A page",
        "[Left out (damaged): ~/Documents/a.doc]",
        "[Left out (scanned pages, which read_file shows as pictures): ~/Documents/scan.pdf]",
    ]
