import datetime
import io

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.agent.tool import ToolError
from desktop.tools.documents import authoring
from desktop.tools.documents.ooxml.text_runs import splice_runs
from desktop.tools.documents.reader import extract_document_text
from tests.support.app_harness import DENY
from tests.support.documents_fixtures import (
    build_docx,
    build_image,
    build_run_xml,
    build_xlsx,
    build_zip,
    find_changed_parts,
    read_zip_parts,
    replace_in_zip_part,
)
from tests.support.model_steps import build_call

SHEET_PART = "xl/worksheets/sheet1.xml"


def create_document(*arguments):
    return authoring.create_document(*arguments).data


def replace_document_text(*arguments):
    return authoring.replace_document_text(*arguments).data


def set_workbook_cells(*arguments):
    return authoring.set_workbook_cells(*arguments).data


def build_contract():
    def populate(document):
        document.add_heading("Terms", 1)
        document.add_paragraph("First", "List Number")
        document.add_paragraph("Second", "List Number")
        document.add_table(1, 2).cell(0, 1).text = "In a cell"
        document.add_picture(io.BytesIO(build_image()))
        document.sections[0].header.paragraphs[0].text = "Old Ltd"

    return build_docx(
        build_run_xml("Pay with")
        + build_run_xml("in ")
        + build_run_xml("3", "<w:b/>")
        + build_run_xml("0", "<w:b/>")
        + build_run_xml("\xa0days", "<w:i/>"),
        build=populate,
    )


def get_styled_paragraphs(data):
    return [
        (paragraph.style.name, paragraph.text)
        for paragraph in docx.Document(io.BytesIO(data)).paragraphs
        if paragraph.text
    ]


async def test_changed_words_keep_their_formatting_and_every_other_part_its_bytes(harness):
    original_data = build_contract()
    path = harness.write_file("Documents/a.docx", original_data)
    result = await harness.run_tool_calls(
        [
            build_call(
                "edit_file", path="a.docx", old_text="Pay within 30 days", new_text="Settle within 45 days <net>"
            ),
            build_call("edit_file", path="a.docx", old_text="Old Ltd", new_text="New & Co"),
        ]
    )
    (item,) = result.approval_requests[0].items
    assert "+Settle within 45\xa0days <net>" in item.preview.patch
    assert "+[Header] New & Co" in item.preview.patch
    runs = [(run.text, run.bold, run.italic) for run in docx.Document(path).paragraphs[0].runs if run.text]
    assert runs == [
        ("Settle with", None, None),
        ("in ", None, None),
        ("45", True, None),
        ("\xa0days <net>", None, True),
    ]
    assert find_changed_parts(original_data, path.read_bytes()) == {"word/document.xml", "word/header1.xml"}
    assert await harness.undo_latest_turn() == []
    assert path.read_bytes() == original_data


HEADING = ("Heading 1", "Terms")
FIRST = ("List Number", "First")
SECOND = ("List Number", "Second")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("# Terms", "# Rules", [("Heading 1", "Rules"), FIRST, SECOND]),
        ("Terms", "Terms\n\nRead\tthem.\nAll.", [HEADING, ("Normal", "Read\tthem.\nAll."), FIRST, SECOND]),
        ("First", "First\n\n2. Between", [HEADING, FIRST, ("List Number", "Between"), SECOND]),
        ("First", "Zeroth\n\nFirst", [HEADING, ("List Number", "Zeroth"), FIRST, SECOND]),
        ("1. First\n\n2. Second", "1. One\n\n2. Two", [HEADING, ("List Number", "One"), ("List Number", "Two")]),
        ("First\nSecond", "First and second", [HEADING, ("List Number", "First and second")]),
        ("# Terms", "# Scope\n\nAll.\n\n# Terms", [("Heading 1", "Scope"), ("Normal", "All."), HEADING, FIRST, SECOND]),
        (
            "Second",
            "Second\n\nMr. Li\n\n## End",
            [HEADING, FIRST, SECOND, ("List Number", "Mr. Li"), ("Heading 2", "End")],
        ),
        ("Terms\n\n", "", [FIRST, SECOND]),
        ("\n\nFirst", "", [HEADING, SECOND]),
        ("\n\nFirst", " here\n\nFirst", [("Heading 1", "Terms here"), FIRST, SECOND]),
    ],
)
def test_paragraphs_can_be_added_joined_and_removed(old_text, new_text, expected):
    assert get_styled_paragraphs(replace_document_text(build_contract(), "a.docx", old_text, new_text))[1:] == expected


def test_both_copies_of_a_text_box_change():
    text_box = f"<w:txbxContent><w:p>{build_run_xml('Boxed')}</w:p></w:txbxContent>"
    data = build_docx(
        f"<w:r><mc:AlternateContent><mc:Choice>{text_box}</mc:Choice><mc:Fallback>"
        f"{text_box}</mc:Fallback></mc:AlternateContent></w:r>"
    )
    assert (
        read_zip_parts(replace_document_text(data, "a.docx", "Boxed", "Fresh"))["word/document.xml"].count(b"Fresh")
        == 2
    )


@pytest.mark.parametrize(
    ("build_file", "old_text", "expected"),
    [
        (build_contract, "nowhere", "not found"),
        (build_contract, "r", r"occurs \d times"),
        (build_contract, "Second\n\nIn a cell", "edge of a table"),
        (
            lambda: build_zip(read_zip_parts(build_contract()) | {"_xmlsignatures/sig1.xml": "<a/>"}),
            "First",
            "is signed",
        ),
    ],
)
def test_invalid_word_edit_is_rejected(build_file, old_text, expected):
    with pytest.raises(ToolError, match=expected):
        replace_document_text(build_file(), "a.docx", old_text, "x")


@given(
    st.lists(st.text("ab .", max_size=4), min_size=1, max_size=5).filter(any), st.text("ab .", max_size=9), st.data()
)
def test_spliced_runs_concatenate_to_the_replaced_text(runs, new_text, data):
    joined_text = "".join(runs)
    start = data.draw(st.integers(0, len(joined_text) - 1))
    end = data.draw(st.integers(start + 1, len(joined_text)))
    assert "".join(splice_runs(runs, start, end, new_text)) == joined_text[:start] + new_text + joined_text[end:]


def build_budget():
    def populate(workbook, costs, summary):
        costs.write("B2", 5, workbook.add_format({"num_format": '"£"0.00', "bg_color": "yellow"}))
        costs.write_rich_string("A4", "Very ", workbook.add_format({"bold": True}), "old", " stock")
        costs.write_formula("C2", "=B2*2", None, 10)
        costs.write_formula("C3", "=B3*2", None, 14)
        costs.write_comment("A2", "Loose leaf")
        costs.insert_image("F1", "a.png", {"image_data": io.BytesIO(build_image())})
        chart = workbook.add_chart({"type": "pie"})
        chart.add_series({"values": "=Costs!B2:B3"})
        costs.insert_chart("F9", chart)
        costs.merge_range("A9:B9", "Merged")
        costs.write_array_formula("D6:D7", "{=B2:B3}", None, 5)
        workbook.define_name("Doubled", "=Costs!$C$2:$C$3")
        summary.write_formula("A1", "=A2+1", None, 25)
        summary.write_formula("A2", "=SUM(Doubled)", None, 24)
        summary.add_table("C1:C3", {"columns": [{"header": "Named"}]})

    return build_xlsx(populate, Costs=[["Item", "Price"], ["Tea"], ["Private name", 7]], Summary=[])


def load_workbook(data, **options):
    return openpyxl.load_workbook(io.BytesIO(data), **options)


async def test_changed_cells_keep_their_style_and_the_pictures_and_notes_their_bytes(harness):
    original_data = build_budget()
    path = harness.write_file("Documents/a.xlsx", original_data)
    cells = {"Costs!B2": 6.5, "costs!a5": "=1+1", "Costs!B5": "2026-03-05", "'Costs'!AA1": "007", "Costs!E2": "=B2"}
    result = await harness.run_tool_calls(build_call("edit_cells", path="a.xlsx", cells=cells, formulas=["=B2"]))
    assert "+Costs, row 2: Tea | £6.50 | [formula =B2*2]" in result.approval_requests[0].items[0].preview.patch
    edited_data = path.read_bytes()
    costs = load_workbook(edited_data)["Costs"]
    assert [(costs[address].value, costs[address].data_type) for address in ("B2", "A5", "B5", "AA1", "E2")] == [
        *[(6.5, "n"), ("=1+1", "s"), (datetime.datetime(2026, 3, 5), "d"), ("007", "s"), ("=B2", "f")]
    ]
    assert costs["B2"].fill.fgColor.rgb == "FFFFFF00"
    assert costs["B2"].number_format == '"£"0.00'
    assert costs.column_dimensions["B"].width == 12
    assert find_changed_parts(original_data, edited_data) <= {
        SHEET_PART,
        "xl/worksheets/sheet2.xml",
        "xl/charts/chart1.xml",
        "xl/styles.xml",
        "xl/workbook.xml",
    }
    assert load_workbook(edited_data, read_only=True)["Costs"].max_column == 27
    assert await harness.undo_latest_turn() == []
    assert path.read_bytes() == original_data


def test_a_number_keeps_its_cells_built_in_format_and_a_newer_function_gets_its_prefix():
    data = build_xlsx(lambda workbook, sheet: sheet.write("A1", 1, workbook.add_format({"num_format": 3})), S=[])
    edited_data = set_workbook_cells(data, "a.xlsx", {"A1": "2.50", "B1": "=CONCAT(A1)"}, ["=CONCAT(A1)"])
    number, formula = load_workbook(edited_data)["S"][1]
    assert (number.number_format, formula.value) == ("#,##0", "=_xlfn.CONCAT(A1)")
    assert extract_document_text(edited_data, "a.xlsx").endswith("[formula =CONCAT(A1)]")


def test_only_stale_formula_results_are_cleared():
    workbook = load_workbook(set_workbook_cells(build_budget(), "a.xlsx", {"Costs!B2": "6"}, ()), data_only=True)
    results = [workbook["Costs"][address].value for address in ("C2", "C3", "D6", "D7")] + [
        cell.value for cell in workbook["Summary"]["A"][:2]
    ]
    assert results == [None, 14, None, None, None, None]
    assert workbook.calculation.fullCalcOnLoad


def test_replacing_the_first_cell_of_a_shared_formula_preserves_the_others():
    data = replace_in_zip_part(build_budget(), SHEET_PART, "<f>B2*2</f>", '<f t="shared" ref="C2:C3" si="0">B2*2</f>')
    data = replace_in_zip_part(data, SHEET_PART, "<f>B3*2</f>", '<f t="shared" si="0"/>')
    link = '<Relationship Id="c" Type="http://x/calcChain" Target="calcChain.xml"/></Relationships>'
    data = build_zip(
        read_zip_parts(replace_in_zip_part(data, "xl/_rels/workbook.xml.rels", "</Relationships>", link))
        | {"xl/calcChain.xml": "<a/>"}
    )
    assert "14 [formula =B3*2]" in extract_document_text(data, "a.xlsx")
    edited_data = set_workbook_cells(data, "a.xlsx", {"Costs!C2": "1"}, ())
    assert [cell.value for cell in load_workbook(edited_data)["Costs"]["C"][1:3]] == [1, "=B3*2"]
    assert not any(
        "calcChain" in name or b"calcChain" in content for name, content in read_zip_parts(edited_data).items()
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "address", "value"),
    [
        ("Tea", "Green | tea", "A2", "Green | tea"),
        ("Tea", "=cmd|x", "A2", "=cmd|x"),
        ("name | 7", "name | 8", "B3", 8),
        ("2: Tea | £5.00", "2: Tea | £6.00", "B2", 6),
        ("Tea", "a\x01_x0041_", "A2", "a_x0001__x005F_x0041_"),
    ],
)
def test_edit_file_changes_cells_by_their_text(old_text, new_text, address, value):
    cell = load_workbook(replace_document_text(build_budget(), "a.xlsx", old_text, new_text))["Costs"][address]
    assert cell.value == value
    assert cell.data_type != "f"


def test_cell_edit_preserves_rich_text_and_erases_replaced_strings():
    edited_data = replace_document_text(
        replace_document_text(build_budget(), "a.xlsx", "Very old", "Very new"), "a.xlsx", "Private ", ""
    )
    plain, bold, _ = load_workbook(edited_data, rich_text=True)["Costs"]["A4"].value
    assert (str(plain), bold.text, bold.font.b) == ("Very ", "new", True)
    assert not any(b"Private" in content for content in read_zip_parts(edited_data).values())


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("edit_cells", {"cells": {"B2": "1"}}, "The sheets are: Costs, Summary"),
        ("edit_cells", {"cells": {"Costs!B0": "1"}}, "not the address of a cell"),
        ("edit_cells", {"cells": {"Costs!B9": "1"}}, "Set A9 instead"),
        ("edit_cells", {"cells": {"Costs!D7": "1"}}, "part of the formula that fills D6:D7"),
        ("edit_cells", {"cells": {"Summary!C1": "1"}}, "names a column of a table"),
        ("edit_cells", {"cells": {"Costs!B2": "=SUM(1"}, "formulas": ["=SUM(1"]}, "do not pair up"),
        ("edit_cells", {"cells": {"Costs!B2": "=SUM(1;2)"}, "formulas": ["=SUM(1;2)"]}, "commas between"),
        ("edit_cells", {"cells": {"Costs!B2": "1,5"}}, "Write it like 1234.5"),
        ("edit_file", {"old_text": "14", "new_text": "15"}, "holds a formula"),
        ("edit_file", {"old_text": "Item | Price", "new_text": "Item"}, "add or remove cells"),
    ],
)
async def test_a_cell_edit_that_cannot_be_right_gets_an_error_and_no_card(harness, tool, arguments, expected):
    original_data = build_budget()
    path = harness.write_file("Documents/a.xlsx", original_data)
    result = await harness.run_tool_calls(build_call(tool, path="a.xlsx", **arguments))
    assert expected in result.results[0].content
    assert not result.approval_requests
    assert path.read_bytes() == original_data


async def test_a_failed_edit_cannot_be_used_to_probe_a_workbook_that_may_not_be_read(harness):
    harness.write_file("Private/a.xlsx", build_budget())
    result = await harness.run_tool_calls(build_call("edit_cells", path="~/Private/a.xlsx", cells={"B2": "1"}), DENY)
    assert result.approval_requests[0].title == "Read ~/Private/a.xlsx"
    assert "Costs" not in result.results[0].content


def add_price_table(document):
    table = document.add_table(3, 2)
    cells = [cell for row in table.rows for cell in row.cells]
    for cell, text in zip(cells, ["Item", "Cost", "Tea", "5", "Milk", ""], strict=True):
        cell.paragraphs[0].add_run(text).bold = text == "Cost"


@pytest.mark.parametrize(
    ("old_text", "new_text", "rows"),
    [
        ("Tea | 5", "Tea | 6", ["Tea,6", "Milk,"]),
        ("| Milk |  |", "| Milk | 2 |\n| Jam | a\\|b |", ["Tea,5", "Milk,2", "Jam,a|b"]),
        ("| Tea | 5 |\n", "", ["Milk,"]),
        ("| --- |\n| Tea", "| --- |\n| Jam | 1 |\n| Tea", ["Jam,1", "Tea,5", "Milk,"]),
    ],
)
def test_word_table_rows_can_be_edited_added_and_removed(old_text, new_text, rows):
    (table,) = docx.Document(
        io.BytesIO(replace_document_text(build_docx(build=add_price_table), "a.docx", old_text, new_text))
    ).tables
    assert [",".join(cell.text for cell in row.cells) for row in table.rows] == ["Item,Cost", *rows]
    cells = [cell for row in table.rows for cell in row.cells]
    assert [run.text for cell in cells for run in cell.paragraphs[0].runs if run.bold] == ["Cost"]


def test_a_word_tables_row_keeps_its_number_of_cells():
    with pytest.raises(ToolError, match="has 2 cells, not 3"):
        replace_document_text(build_docx(build=add_price_table), "a.docx", "Tea | 5", "Tea | 5 | 6")


def test_straight_quotes_match_curly_quotes():
    edited = replace_document_text(
        build_docx(build_run_xml("The tenant’s “rent”.")), "a.docx", 'tenant\'s "rent"', "fee"
    )
    assert extract_document_text(edited, "a.docx") == "The fee."


def test_an_edited_time_is_still_a_time():
    data = build_xlsx(None, {"default_date_format": "hh:mm"}, S=[["Start", datetime.time(9, 30)]])
    edited = replace_document_text(data, "a.xlsx", "| Start | 09:30:00 |", "| Start | 10:45 |")
    assert openpyxl.load_workbook(io.BytesIO(edited)).active["B1"].value == datetime.time(10, 45)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_value"), [("1.10", "1.20", "1.20"), ("01234", "10001", "10001"), ("TBD", "5", 5)]
)
def test_a_number_stays_text_only_where_it_replaces_a_number_that_was_text(old_text, new_text, expected_value):
    edited = replace_document_text(build_xlsx(S=[[old_text]]), "a.xlsx", old_text, new_text)
    assert openpyxl.load_workbook(io.BytesIO(edited)).active["A1"].value == expected_value


def test_a_row_of_dashes_is_not_treated_as_the_delimiter_row():
    dashed = replace_document_text(build_docx(build=add_price_table), "a.docx", "Tea | 5", "--- | ---")
    edited = replace_document_text(dashed, "a.docx", "Milk | ", "Milk | 2")
    assert extract_document_text(edited, "a.docx").endswith("| --- | --- |\n| --- | --- |\n| Milk | 2 |")


@pytest.mark.parametrize(
    ("format_code", "old_text", "new_text", "expected_value"),
    [('0 "kg"', "12 kg", "-6.5 kg", -6.5), ('0"%"', "12%", "13%", 13), ('"INV-"0000', "INV-0012", "INV-0013", 13)],
)
def test_a_number_with_the_affixes_of_its_cell_format_is_stored_as_a_number(
    format_code, old_text, new_text, expected_value
):
    data = build_xlsx(
        lambda workbook, sheet: sheet.write(0, 0, 12, workbook.add_format({"num_format": format_code})), S=[]
    )
    cell = openpyxl.load_workbook(io.BytesIO(replace_document_text(data, "a.xlsx", old_text, new_text))).active["A1"]
    assert (cell.value, cell.number_format) == (expected_value, format_code)


def build_formatted_workbook(format_code):
    return build_xlsx(
        lambda workbook, sheet: sheet.write(0, 0, 12, workbook.add_format({"num_format": format_code})), S=[]
    )


@pytest.mark.parametrize(
    ("text", "expected_text"), [("$3", "$3"), ("3 EUR", "3.00 €"), ("3", "3.00 €"), ("n/a", "n/a")]
)
def test_an_amount_keeps_the_currency_that_it_was_given_in(text, expected_text):
    edited = set_workbook_cells(build_formatted_workbook("#,##0.00\\ [$€-407]"), "a.xlsx", {"A1": text}, ())
    assert extract_document_text(edited, "a.xlsx") == f"## S\n1: {expected_text}"


@pytest.mark.parametrize(
    ("format_code", "text"), [("dd.mm.yyyy", "31.12.2026"), ("m/d/yy", "1/2/26"), ("0", "1.200.000")]
)
def test_localized_date_or_number_is_rejected(format_code, text):
    with pytest.raises(ToolError, match="would be text there"):
        set_workbook_cells(build_formatted_workbook(format_code), "a.xlsx", {"A1": text}, ())


@pytest.mark.parametrize(
    ("target", "old_text", "new_text", "expected"),
    [
        ("mailto:ann@example.org", "ann@example.org", "bob@example.org", "mailto:bob@example.org"),
        ("http://example.org/", "example.org", "example.com/new", "http://example.com/new"),
        ("https://example.org/old", "https://example.org/old", "Our site", "https://example.org/old"),
        ("https://example.org/old", "Shop", "shop.example.org", "https://example.org/old"),
    ],
)
def test_link_target_is_updated_when_its_url_text_is_edited(target, old_text, new_text, expected):
    data = build_xlsx(lambda workbook, sheet: sheet.write_url("A1", target, string=old_text), S=[])
    cell = openpyxl.load_workbook(io.BytesIO(replace_document_text(data, "a.xlsx", old_text, new_text))).active["A1"]
    assert (cell.value, cell.hyperlink.target) == (new_text, expected)
    data = create_document(b"", "a.docx", f"One [{old_text}]({target})\n\nTwo [{old_text}]({target})", ())
    edited = docx.Document(io.BytesIO(replace_document_text(data, "a.docx", f"Two {old_text}", f"Two {new_text}")))
    assert [link.address for paragraph in edited.paragraphs for link in paragraph.hyperlinks] == [target, expected]


def test_a_numbered_line_added_to_a_list_is_an_item_of_it():
    edited = replace_document_text(build_contract(), "a.docx", "2. Second", "2. Second\n3. Third")
    assert get_styled_paragraphs(edited)[-2:] == [SECOND, ("List Number", "Third")]


def test_cell_matching_ignores_unicode_normalization_and_space_variants():
    edited = replace_document_text(build_xlsx(S=[["Ms Zoe\u0308\xa0Li"]]), "a.xlsx", "Zoë Li", "Ray")
    assert extract_document_text(edited, "a.xlsx") == "## S\n1: Ms Ray"
