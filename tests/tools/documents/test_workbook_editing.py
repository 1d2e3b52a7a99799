import datetime
import io

import openpyxl
import pytest

from desktop.agent.tool import ToolError
from desktop.tools.documents import authoring
from desktop.tools.documents.spreadsheet.csv_rows import format_appended_rows
from desktop.tools.documents.spreadsheet.formulas import rename_sheet_references, shift_references
from desktop.tools.documents.spreadsheet.sheet_operations import SheetOperation
from tests.support.app_harness import DENY
from tests.support.documents_fixtures import build_xlsx, read_case, read_zip_parts
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call


def load_values(data):
    return openpyxl.load_workbook(io.BytesIO(data), data_only=True)


def load_formulas(data):
    return openpyxl.load_workbook(io.BytesIO(data))


def set_cells(data, cells, formulas=()):
    return authoring.set_workbook_cells(data, "a.xlsx", cells, formulas)


def append_rows(data, *rows):
    return authoring.append_workbook_rows(data, "a.xlsx", rows).data


def apply_operations(data, *operations):
    return authoring.apply_sheet_operations(data, "a.xlsx", [SheetOperation(**entry) for entry in operations]).data


async def test_a_row_typed_under_a_table_joins_it_and_the_card_shows_the_total(harness):
    path = harness.write_file("Documents/a.xlsx", read_case("mileage.xlsx"))
    cells = {"A12": "2026-11-12", "B12": "Contoso", "C12": "60"}
    result = await harness.run_tool_calls(build_call("edit_cells", path="a.xlsx", cells=cells))
    preview = result.approval_requests[0].items[0].preview
    assert "Log!G1 (Total): 204.75 → 231.75" in preview.patch
    assert "204.75 → 231.75" in result.results[0].content
    assert "\n+2: " not in preview.patch  # A row whose result was only missing has not changed.
    sheet = load_formulas(path.read_bytes())["Log"]
    assert (sheet.tables["Miles"].ref, sheet.tables["Miles"].autoFilter.ref) == ("A1:D12", "A1:D12")
    assert (sheet["D12"].value, sheet["D12"].number_format) == ("=C12*0.45", sheet["D11"].number_format)
    assert load_values(path.read_bytes())["Log"]["G1"].value == pytest.approx(231.75)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"B12": "Total", "C12": "455"}, "A1:D11"),
        ({"C12": "=SUM(C2:C11)"}, "A1:D11"),
        ({"B13": "Gap"}, "A1:D11"),
        ({"B12": "a", "B13": "b"}, "A1:D13"),
        ({"E1": "Paid", "E2": "yes"}, "A1:E11"),
    ],
)
def test_a_table_grows_only_over_adjacent_data(cells, expected):
    table = load_formulas(set_cells(read_case("mileage.xlsx"), cells, ["=SUM(C2:C11)"]).data)["Log"].tables["Miles"]
    assert table.ref == expected
    assert len(table.tableColumns) == (5 if "E1" in cells else 4)


def test_results_are_kept_or_recalculated():
    sales = load_values(set_cells(read_case("table-results.xlsx"), {"Notes!A1": "x"}).data)["Sales"]
    assert {100, 200, 300, 600} <= {value for row in sales.values for value in row}
    invoice = load_values(set_cells(read_case("hidden-column.xlsx"), {"Inv!B2": "5"}).data)["Inv"]
    assert (invoice["D2"].value, invoice["D5"].value) == (500, 1000)


@pytest.mark.parametrize(("formula", "stored_result"), [("=B1+1", 99), ("=CUSTOM(B1)", 3), ("=D1", 3)])
def test_stale_results_are_removed_and_reported_if_the_engine_cannot_reproduce_the_workbook(formula, stored_result):
    def populate(workbook, sheet):
        sheet.write_formula("C1", "=A1*2", None, 2)
        sheet.write_formula("D1", formula, None, stored_result)
        sheet.add_table("A3:A4")
        sheet.write_formula("E1", "=SUM(Table1[Column1])", None, 0)

    data, notes = set_cells(build_xlsx(populate, S=[[1, 2]]), {"A1": "5"})
    assert [cell.value for cell in load_values(data)["S"][1]] == [5, 2, None, stored_result, 0]
    assert "missing for 1 formula, including S!C1" in notes[0]
    assert authoring.count_missing_results(data, "a.xlsx") == 1


def test_a_result_that_depends_on_the_date_does_not_prevent_recalculation():
    def populate(workbook, sheet):
        sheet.write_formula("B1", "=A1*2", None, 2)
        sheet.write_formula("C1", "=TODAY()", None, 40000)
        sheet.write_formula("D1", "=C1+30", None, 40030)

    assert load_values(set_cells(build_xlsx(populate, S=[[1]]), {"A1": "5"}).data)["S"]["B1"].value == 10


def test_a_new_workbook_stores_its_results():
    formulas = ["=A2*B2", '=IF(A2>9,"x","")']
    markdown = f"| A | B | C | D |\n|-|-|-|-|\n| 2 | 3.5 | {' | '.join(formulas)} |"
    data, notes = authoring.create_document(b"", "a.xlsx", markdown, formulas)
    assert load_values(data).active["C2"].value == 7
    assert "Sheet1!C2: 7" in notes
    assert authoring.count_missing_results(data, "a.xlsx") == 0


def test_replaced_values_leave_the_chart_cache_and_the_properties():
    parts = read_zip_parts(set_cells(read_case("chart-cache.xlsx"), {"A2": "Carol", "B2": "123"}).data)
    assert not any(b"Alice" in content or b"98765" in content for content in parts.values())
    assert all(text in parts["xl/charts/chart1.xml"] for text in (b">Carol<", b">123<", b">Bob Example<"))
    data = build_xlsx(lambda workbook, _: workbook.set_properties({"title": "Pay of Al Ray"}), S=[["Al Ray"]])
    assert load_values(set_cells(data, {"A1": "Bo Li"}).data).properties.title == "Pay of Bo Li"


async def test_rows_are_appended_above_the_total(harness):
    original_data = read_case("expenses.xlsx")
    path = harness.write_file("Documents/a.xlsx", original_data)
    rows = [
        {"Date": "2026-09-09", "Category": "Meals", "gross": 12.5, "VAT": 2.5},
        {"Vendor": "=1+1", "Gross": 7, "VAT": None},
    ]
    result = await harness.run_tool_calls(build_call("append_rows", path="a.xlsx", rows=rows))
    assert "Added Expenses!A42:G43" in result.results[0].content
    expenses, summary = load_formulas(path.read_bytes())
    assert [cell.value for cell in expenses[42]] == [
        datetime.datetime(2026, 9, 9),
        None,
        "Meals",
        12.5,
        2.5,
        "=D42-E42",
        None,
    ]
    assert (expenses["B43"].data_type, expenses["D43"].number_format) == ("s", expenses["D41"].number_format)
    assert (expenses["D44"].value, expenses.tables["Exp"].ref) == ("=SUM(D2:D43)", "A1:G43")
    assert summary["B2"].value == "=SUMIF(Expenses!C2:C43,A2,Expenses!D2:D43)"
    old_total = sum(row[3] for row in list(load_values(original_data)["Expenses"].values)[1:41])
    assert load_values(path.read_bytes())["Summary"]["B5"].value == pytest.approx(old_total + 19.5)
    assert await harness.undo_latest_turn() == []
    assert path.read_bytes() == original_data


def build_ledger():
    def populate(workbook, sheet, report):
        for row in (3, 4, 5):
            sheet.write_row(f"C{row}", [f"=SUM(B$3:B{row})", f"=B{row}/SUM($B$3:$B$5)"])
        sheet.write_row("A6", ["Total", "=SUM(B3:B5)"])
        sheet.merge_range("A8:B8", "Payable in 30 days")
        sheet.data_validation("A3:A5", {"validate": "length", "criteria": "<", "value": 9})
        sheet.conditional_format("B3:B5", {"type": "formula", "criteria": "=B3>1", "format": workbook.add_format()})
        sheet.write_comment("A6", "Checked")
        sheet.set_column("B:D", 20)
        workbook.define_name("Amounts", "=Data!$B$3:$B$5")
        chart = workbook.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$B$3:$B$5"})
        sheet.insert_chart("A10", chart)
        report.write_row("A1", ["=Data!B6", "=SUM(Amounts)"])

    rows = [["Ledger"], ["Item", "Amount", "Balance", "Share"], ["b", 2], ["c", 1], ["a", 5]]
    return build_xlsx(populate, Data=rows, Report=[])


def test_appending_extends_rules_names_and_charts_but_not_running_totals():
    data = append_rows(build_ledger(), {"Item": "d", "Amount": "2"})
    sheet = load_formulas(data)["Data"]
    assert [sheet[address].value for address in ("C5", "C6", "D3", "B7")] == [
        "=SUM(B$3:B5)",
        "=SUM(B$3:B6)",
        "=B3/SUM($B$3:$B$6)",
        "=SUM(B3:B6)",
    ]
    assert str(sheet.data_validations.dataValidation[0].sqref) == "A3:A6"
    assert [str(rule.sqref) for rule in sheet.conditional_formatting] == ["B3:B6"]
    assert (str(sheet.merged_cells), sheet["A7"].comment.text) == ("A9:B9", "Checked")
    assert b"Data!$B$3:$B$6" in read_zip_parts(data)["xl/charts/chart1.xml"]
    assert list(load_values(data)["Report"].values) == [(10, 10)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], [("x", 9)]),
        ([["a", 1], [], ["b", 2]], [("a", 1), (None, None), ("b", 2), ("x", 9)]),
        ([["a", 1], ["Total", 1]], [("a", 1), ("x", 9), ("Total", 1)]),
        ([["a", 1], [], [], ["A note"]], [("a", 1), ("x", 9), (None, None), ("A note", None)]),
        ([["a", 1], [], ["Due", "=SUM(B2:B3)"]], [("a", 1), ("x", 9), ("Due", 10)]),
        ([[], ["a", 1], ["Due", "=SUM(B3:B3)"]], [(None, None), ("a", 1), ("x", 9), ("Due", 10)]),
        ([[], [], ["Due", "=SUM(B2:B3)"]], [("x", 9), (None, None), ("Due", 9)]),
        ([["a", 1], ["b"]], [("a", 1), ("b", None), ("x", 9)]),
    ],
)
def test_a_row_is_appended_after_the_last_row_of_data(rows, expected):
    data = append_rows(build_xlsx(S=[["Item", "Amount"], *rows]), {"Item": "x", "Amount": "9"})
    assert list(load_values(data)["S"].values)[1:] == expected


def test_a_table_with_a_totals_row_and_a_calculated_column_grows():
    def populate(workbook, sheet):
        columns = [
            {"header": "Q1"},
            {"header": "Twice", "formula": "=Table1[[#This Row],[Q1]]*2", "total_function": "sum"},
        ]
        sheet.add_table("A1:B3", {"columns": columns, "total_row": True, "data": [[4]]})

    data = append_rows(build_xlsx(populate, S=[]), {"Q1": "5"})
    table = load_formulas(data)["S"].tables["Table1"]
    assert (table.ref, table.autoFilter.ref) == ("A1:B4", "A1:B3")
    assert list(load_values(data)["S"].values)[1:] == [(4, 8), (5, 10), (None, 18)]


@pytest.mark.parametrize(
    ("text", "expected"), [("", "B,A\n2,1\n"), ("sep=;\nA;B\n", "1;2\n"), ("Report, May, 2026\n\nA\tB\n", "1\t2\n")]
)
def test_the_csv_header_is_found_below_title_rows_or_created(text, expected):
    assert format_appended_rows(text, [{"B": "2", "A": "1"}], ",") == expected


async def test_csv_rows_follow_the_dialect_and_cannot_become_formulas(harness):
    path = harness.write_file("Documents/a.csv", b"\xef\xbb\xbfName;Sum\r\nA;1,50")
    rows = [{"sum": 2.5, "Name": "B; C"}, {"Name": "=cmd|x"}]
    await harness.run_tool_calls(build_call("append_rows", path="a.csv", rows=rows))
    assert path.read_bytes() == b'\xef\xbb\xbfName;Sum\r\nA;1,50\r\n"B; C";2,5\r\n\'=cmd|x;\r\n'


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
async def test_an_unknown_header_is_an_error_that_lists_the_headers_only_if_they_may_be_read(harness, name):
    data = b"Item,Amount\n" if name == "a.csv" else build_ledger()
    for directory, answers in (("Documents", ()), ("Private", (DENY,))):
        harness.write_file(f"{directory}/{name}", data)
        call = build_call("append_rows", path=f"~/{directory}/{name}", rows=[{"Item": "x", "Cost": 1}])
        result = await harness.run_tool_calls(call, *answers)
        assert ("'Cost'. The headers are: Item, Amount" in result.results[0].content) == (directory == "Documents")


async def test_edit_sheet_applies_its_operations_in_order(harness):
    path = harness.write_file("Documents/a.xlsx", read_case("expenses.xlsx"))
    operations = [
        {"action": "sort", "by": ["Net"], "descending": True},
        {"action": "insert_columns", "sheet": "Expenses", "range": "B"},
        {"action": "delete_rows", "range": "Expenses!2:3"},
        {"action": "rename_sheet", "sheet": "Expenses", "name": "Sam's costs"},
        {"action": "add_sheet", "name": "Notes"},
        {
            "action": "format",
            "sheet": "Summary",
            "range": "B",
            "format": {"bold": True, "fill_color": "#ffee00", "number_format": "0.0", "column_width": 30},
        },
        {"action": "add_chart", "sheet": "Summary", "range": "A1:B4", "chart_type": "pie", "name": "=A1"},
        {"action": "add_chart", "sheet": "Sam's costs", "range": "C1:C9,E1:E9"},
    ]
    result = await harness.run_tool_calls(build_call("edit_sheet", path="a.xlsx", operations=operations))
    assert "Added a pie chart of Summary!A1:B4" in result.approval_requests[0].items[0].preview.patch
    costs, summary, notes = load_formulas(path.read_bytes())
    assert (costs.title, notes.title, costs.tables["Exp"].ref) == ("Sam's costs", "Notes", "A1:H39")
    assert costs.tables["Exp"].column_names == [cell.value for cell in costs[1]]
    assert (costs["G2"].value, summary["B5"].value) == ("=E2-F2", "='Sam''s costs'!E40")
    net_amounts = [cell.value for cell in load_values(path.read_bytes()).worksheets[0]["G"][1:39]]
    assert net_amounts == sorted(net_amounts, reverse=True)
    cell = summary["B2"]
    assert (cell.font.b, cell.fill.fgColor.rgb, cell.number_format, summary["A2"].font.b) == (
        True,
        "FFFFEE00",
        "0.0",
        False,
    )
    assert (len(summary._charts), len(costs._charts), summary.column_dimensions["B"].width) == (2, 1, 30)


def test_sorting_keeps_records_whole_across_a_blank_column():
    data = build_xlsx(S=[["N", None, "M"], [2, None, "b", "x"], [1, None, "a", "y"]])
    sheet = load_values(apply_operations(data, {"action": "sort", "by": ("N",)}))["S"]
    assert list(sheet.values)[1:] == [(1, None, "a", "y"), (2, None, "b", "x")]


def test_deleting_the_first_row_of_a_rule_rebases_its_formula():
    data = build_xlsx(
        lambda book, sheet: sheet.conditional_format("A2:A4", {"type": "formula", "criteria": "=B2>1"}), S=[[1]]
    )
    (rules,) = load_formulas(apply_operations(data, {"action": "delete_rows", "range": "2"}))[
        "S"
    ].conditional_formatting
    assert (str(rules.sqref), rules.rules[0].formula) == ("A2:A3", ["B2>1"])


@pytest.mark.parametrize(
    ("formula", "operation", "expected"),
    [
        ("=A2", {"action": "delete_rows", "range": "2"}, "would be deleted"),
        ("=VLOOKUP(1,A1:B3,2,0)", {"action": "insert_columns", "range": "B"}, "cannot be adjusted"),
        ('=INDIRECT("A"&2)', {"action": "insert_rows", "range": "2"}, "cannot be adjusted"),
        ("=SUM(S:T!A3)", {"action": "insert_rows", "range": "2"}, "cannot be adjusted"),
        ("=A2", {"action": "sort", "by": ("N",)}, "different data"),
        ("=1", {"action": "delete_rows", "range": "B"}, "such as 5:7"),
        ("=1", {"action": "rename_sheet", "name": "t"}, "already a sheet"),
        ("=1", {"action": "rename_sheet", "name": "a/b"}, "cannot be a sheet's name"),
    ],
)
def test_an_operation_that_would_break_the_workbook_is_refused(formula, operation, expected):
    data = build_xlsx(S=[["N", "M", None, formula], [2, 1], [1, 1]], T=[])
    with pytest.raises(ToolError, match=expected):
        apply_operations(data, {"sheet": "S", **operation})


def test_text_and_column_names_that_look_like_references_are_not_rewritten():
    assert (
        shift_references('T[Q1]+T[[#This Row],[FY24]]&"A1"&[1]S!A1', 1, 0) == 'T[Q1]+T[[#This Row],[FY24]]&"A1"&[1]S!A2'
    )
    assert rename_sheet_references("""s!A1&"S!"&[1]S!A1&'S'!Name""", "S", "T") == """'T'!A1&"S!"&[1]S!A1&'T'!Name"""


def test_the_diff_of_a_large_sheet_has_only_the_changed_rows(monkeypatch):
    monkeypatch.setattr("desktop.tools.documents.spreadsheet.xlsx.preview._LARGE_SHEET_BYTES", 0)
    data = build_xlsx(S=[["N"], *([number] for number in range(50))])
    patch = authoring.diff_documents(data, set_cells(data, {"A20": "x"}).data, "a.xlsx").patch
    assert [line for line in patch.split("\n") if line[0] in "+-"] == ["-20: 18", "+20: x"]


async def test_the_card_of_a_mail_says_that_an_attached_workbook_has_no_results(harness, mail):
    harness.write_file("Documents/a.xlsx", read_case("mileage.xlsx"))
    harness.write_file("Documents/b.xlsx", set_cells(read_case("mileage.xlsx"), {"C2": "1"}).data)
    harness.write_file("Documents/c.xlsx", b"damaged")
    attachments = ["a.xlsx", "b.xlsx", "c.xlsx"]
    call = build_call("send_mail", to=["a@example.org"], subject="S", body="B", attachments=attachments)
    warning = (await harness.run_tool_calls(call, DENY)).approval_requests[0].items[0].warning
    assert "a.xlsx stores no result for 11 formulas" in warning
    assert warning.count("stores no result") == 1
