import datetime
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.tools.documents.reader import extract_document_text, read_document
from desktop.tools.documents.spreadsheet.formulas import shift_references
from desktop.tools.documents.spreadsheet.values import EPOCH, create_number_formatter, parse_cell_value
from tests.support.documents_fixtures import build_xlsx, replace_in_zip_part

SHEET_PART = "xl/worksheets/sheet1.xml"


@pytest.mark.parametrize(
    ("number", "format_code", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234567890123456, "General", "1234567890123456"),
        (46086, 14, "2026-03-05"),
        (46086, "[$-407]d. mmmm yyyy", "2026-03-05"),
        (46086.75, "m/d/yy h:mm", "2026-03-05 18:00:00"),
        (0.5, "h:mm AM/PM", "12:00:00"),
        (1.5, "[h]:mm", "36:00:00"),
        (0.075, "0%", "7.5%"),
        (2134, "00000", "02134"),
        (21340001, "00000\\-0000", "02134-0001"),
        (-1234.5, '"$"#,##0.00;[Red]("$"#,##0.00)', "-$1234.50"),
        (12.345, "#,##0.00\\ [$€-407]", "12.345 €"),
        (5, '0 "days"', "5 days"),
        (5.5, 'General" h"', "5.5 h"),
        (12.5, '0.0"%"', "12.5%"),
        (12.5, "#,##0.00\\ [$zł-415]", "12.50 zł"),
        (12.5, '_-"kr"\\ * #,##0.00_-', "kr 12.50"),
        (12.5, "#,##0.00\\ _€", "12.50"),
        (12, '"INV-"0000', "INV-0012"),
        (1_500_000, '$#,##0,"k"', "$1500000"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "5551234567"),
        (5, "\\+0;\\-0", "5"),
        (5, "\\-0", "-5"),
        (5, "[Red]0", "5"),
        (123456789012345, "0.00E+00", "123456789012345"),
    ],
)
def test_numbers_are_rendered_with_their_format_and_without_rounding(number, format_code, expected):
    data = build_xlsx(
        lambda workbook, sheet: sheet.write(0, 0, number, workbook.add_format({"num_format": format_code})), S=[]
    )
    assert extract_document_text(data, "a.xlsx") == f"## S\n1: {expected}"


def test_1904_date_system_is_supported():
    options = {"date_1904": True, "default_date_format": "dd/mm/yy"}
    assert extract_document_text(build_xlsx(None, options, S=[[datetime.date(2026, 3, 5)]]), "a.xlsx").endswith(
        "2026-03-05"
    )


def test_cells_keep_their_addresses_and_show_formulas_errors_and_notes():
    def populate(workbook, sheet, hidden_sheet, empty_sheet):
        sheet.write_row("B3", ["a|b\nc", None, True])
        sheet.write_formula("A900000", "=1/0", None, "#DIV/0!")
        sheet.write_comment("B3", "Ask first")
        hidden_sheet.hide()

    assert read_document(build_xlsx(populate, S=[], Other=[["_x0041_\x01"]], Empty=[]), "a.xlsx").text.split("\n") == [
        *["## S", "Row: A | B | C | D", "3:  | a\\|b<br>c |  | TRUE [Note on B3: Ask first]"],
        *["900000: #DIV/0! [formula =1/0]", "## Other (hidden)", "Row: A", "1: _x0041_\x01"],
        *["## Empty", "(This sheet is empty.)"],
    ]


def test_missing_cell_addresses_are_inferred_from_position():
    rows = '<sheetData><row><c/><c t="inlineStr"><is><t>b</t></is></c></row><row><c><v>2</v></c></row></sheetData>'
    assert (
        extract_document_text(replace_in_zip_part(build_xlsx(S=[]), SHEET_PART, "<sheetData/>", rows), "a.xlsx")
        == "## S\n1:  | b\n2: 2"
    )


def test_pagination_returns_each_row_of_each_sheet_once():
    data = build_xlsx(One=[[f"one{n}", n] for n in range(6000)], Two=[[f"two{n}"] for n in range(900)])
    cell_texts = []
    offset = 1
    while offset:
        text = read_document(data, "a.xlsx", offset, max_characters=5000).text
        assert len(text) <= 5000
        cell_texts += re.findall(r": ((?:one|two)\d+)", text)
        offset = int(match[1]) if (match := re.search(r"use offset=(\d+)", text)) else 0
    assert cell_texts == [f"one{n}" for n in range(6000)] + [f"two{n}" for n in range(900)]
    first_page = read_document(data, "a.xlsx", limit=1).text
    assert "goes on at row 2 of 6000" in first_page
    assert "1: two0" in read_document(data, "a.xlsx", int(re.search(r"Two at offset=(\d+)", first_page)[1])).text


def test_only_relative_references_are_shifted():
    formula = "SUM(A1:$B$2,'Q1 A1'!C$3,D:D)&\"A1\"&LOG10(Z9)"
    assert shift_references(formula, 1, 1) == "SUM(B2:$B$2,'Q1 A1'!D$3,E:E)&\"A1\"&LOG10(AA10)"


@given(st.text("0123456789.-+%$e: ", max_size=20))
def test_parsed_numbers_round_trip(text):
    value, format_code = parse_cell_value(text)
    if isinstance(value, float) and re.fullmatch(r"-?\$?[\d.]+%?", text) and abs(value) > 0.001:
        assert create_number_formatter(format_code, EPOCH)(value) == text or ("." in text and len(text) > 16)
    else:
        assert value == text or re.search(r"[ $%+:]|^-?0", text)


@pytest.mark.parametrize("filler_row_count", [0, 5000])
def test_hidden_rows_and_link_targets_are_shown(filler_row_count):
    def populate(workbook, sheet):
        sheet.write_url("B1", "https://example.org/a?b=1&c=2#top", string="Invoice")
        sheet.write_url("C1", "mailto:ann@example.org")
        for row in (1, 2):
            sheet.set_row(row, options={"hidden": True})
        sheet.write_column("A4", range(filler_row_count))

    lines = extract_document_text(build_xlsx(populate, S=[["Tea"], ["Jam"]]), "a.xlsx").split("\n")
    assert lines[1] == "1: Tea | Invoice | ann@example.org [Link on B1: https://example.org/a?b=1&c=2#top]"
    assert lines[2] == "2: Jam [hidden row]"
    assert len(lines) == 3 + filler_row_count
