"""`read_table` reads tables as people and their programs save them."""

import openpyxl
import pytest

from desktop.agent.tool import ToolError
from desktop.tools.documents.table_reader import parse_table
from tests.support.documents_fixtures import build_xlsx, read_case
from tests.support.model_steps import build_call

EXPECTED_ROWS = [{"name": "Ann", "city": "York, UK", "due": "1,5"}, {"name": "Bob", "city": "Bath", "due": "2,5"}]
SEMICOLON_CSV = "name;city;due\nAnn;York, UK;1,5\nBob;Bath;2,5\n"


@pytest.mark.parametrize(
    ("preamble", "quoted_text"),
    [
        ("Members;;\n;;\n", "Members"),
        ("# Exported, by hand\n# Source: Club\n", "# Exported, by hand; # Source: Club"),
        ("Account;123\nPeriod;May\n\n", "Account | 123; Period | May"),
    ],
)
def test_the_header_is_found_below_a_preamble_which_is_reported(preamble, quoted_text):
    rows, [notice] = parse_table((preamble + SEMICOLON_CSV).encode(), "t.csv", "")
    assert rows == EXPECTED_ROWS
    assert notice.endswith(f"Left out above it: {quoted_text}")


@pytest.mark.parametrize(
    "content",
    [
        'name, city, due\nAnn, "York, UK", "1,5"\nBob, Bath, "2,5"\n',
        "name ;city ;due ;\nAnn;York, UK;1,5;\n  \nBob;Bath;2,5;\n",
    ],
)
def test_padding_and_trailing_delimiters_are_ignored(content):
    assert parse_table(content.encode(), "t.csv", "") == (EXPECTED_ROWS, [])


@pytest.mark.parametrize("content", [",city\nAnn,York\nBob,Bath\n", "name\nAnn\nSmith, Bob\n", "a,,\nx,1,2\ny,3,4\n"])
def test_a_narrow_header_is_not_mistaken_for_a_title(content):
    rows, notices = parse_table(content.encode(), "t.csv", "")
    assert (len(rows), notices) == (2, [])


async def test_header_row_and_encoding_override_the_detection(harness):
    harness.write_file("Documents/t.csv", "a,b\nимя,город\nАня,Омск\n".encode("koi8-r"))
    call = build_call("run_python", code="print(read_table('t.csv', header_row=2, encoding='koi8-r'))")
    assert (await harness.run_tool_calls(call)).results[0].content == str([{"имя": "Аня", "город": "Омск"}])
    with pytest.raises(ToolError, match="header_row is 9"):
        parse_table(b"a\n1", "t.csv", "", 9)


def test_an_assumed_encoding_and_total_rows_are_reported():
    rows, notices = parse_table("item,cost\nTea,£1.50\nTotal,£1.50\n".encode("cp1252"), "t.csv", "")
    assert [row["cost"] for row in rows] == ["£1.50", "£1.50"]
    assert "cp1252 was assumed" in notices[0]
    assert notices[1].endswith("a sum must skip: Total | £1.50")


def test_a_title_above_a_sheet_is_skipped():
    data = build_xlsx(One=[["Sales"], [], ["Region", 2025, 2026], ["North", 1, 2]])
    rows, [notice] = parse_table(data, "t.xlsx", "")
    assert rows == [{"Region": "North", "2025": 1, "2026": 2}]
    assert "row 3 is the header" in notice


def test_formulas_with_no_stored_result_are_calculated():
    rows, _ = parse_table(read_case("mileage.xlsx"), "t.xlsx", "")
    assert sum(row["Claim"] for row in rows) == pytest.approx(204.75)


def test_a_merged_label_is_repeated_in_its_rows():
    rows, _ = parse_table(read_case("merged-cells.xlsx"), "t.xlsx", "")
    assert [row["Team"] for row in rows] == ["North", "North", ""]


def test_an_xls_file_is_read_by_its_content():
    html = b"<table><tr><td>Item<td>Qty<td>Price<tr><td>Bolts<td>12<td>340</table>"
    for data in (read_case("xml2003-compact.xls"), html):
        assert parse_table(data, "t.xls", "") == ([{"Item": "Bolts", "Qty": "12", "Price": "340"}], [])


async def test_a_single_item_is_accepted_for_a_list_parameter(harness):
    await harness.run_tool_calls(build_call("run_python", code="for n in (1, 2): append_rows('log.csv', {'n': n})"))
    assert (harness.documents / "log.csv").read_text() == "n\n1\n2\n"


async def test_append_rows_creates_a_workbook_and_then_extends_it(harness):
    code = """
append_rows("new.xlsx", [{"Shop": "A | **B**", "Total": 1.5}, {"Shop": "=1+1", "Code": "007"}], sheet="Receipts")
append_rows("new.xlsx", [{"Shop": "C", "Total": 2}])
"""
    await harness.run_tool_calls(build_call("run_python", code=code))
    sheet = openpyxl.load_workbook(harness.documents / "new.xlsx")["Receipts"]
    assert list(sheet.values) == [
        ("Shop", "Total", "Code"),
        ("A | **B**", 1.5, None),
        ("=1+1", None, "007"),
        ("C", 2, None),
    ]
    assert sheet["A3"].data_type == "s"


async def test_a_file_opened_as_utf_8_sig_gets_one_byte_order_mark(harness):
    for text in ("é", "=1+1"):  # The second run replaces a file that has the mark.
        code = f"with open('t.csv', 'w', encoding='utf-8-sig') as file: file.write({text!r})"
        await harness.run_tool_calls(build_call("run_python", code=code))
        assert (harness.documents / "t.csv").read_bytes() == text.replace("=", "'=").encode("utf-8-sig")


async def test_append_rows_joins_a_list_into_one_cell(harness):
    await harness.run_tool_calls(build_call("append_rows", path="t.csv", rows=[{"unverified": ["date", "total"]}]))
    assert (harness.documents / "t.csv").read_text() == 'unverified\n"date, total"\n'


async def test_an_invalid_sheet_name_is_not_reported_as_a_damaged_file(harness):
    turn = await harness.run_tool_calls(build_call("append_rows", path="t.xlsx", rows=[{"a": 1}], sheet="a/b"))
    assert turn.results[0].content.endswith("Choose another name for sheet.")


def test_a_word_file_is_not_reported_as_a_damaged_workbook():
    with pytest.raises(ToolError, match="not a CSV file or a workbook"):
        parse_table(read_case("symbols.docx"), "t.docx", "")


async def test_failed_and_unverified_extractions_are_reported_although_the_script_omits_them(harness):
    harness.write_file("Documents/a.txt", "Total 12.50")
    harness.write_file("Documents/b.pdf", "%PDF-damaged")
    code = """
rows = extract_fields(["a.txt", "b.pdf"], {"total": "the total"})
append_rows("t.csv", [{"Total": row["total"]} for row in rows if "error" not in row])
"""
    turn = await harness.run_turn("Go", build_call("run_python", code=code), '{"total": 99.5}', "Done.")
    content = turn.results[0].content
    assert "failed for 1 item (see `error`), including b.pdf." in content
    assert "not in the text for 1 item (see `unverified`), including a.txt." in content
