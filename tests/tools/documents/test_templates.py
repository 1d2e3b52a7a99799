import asyncio
import io

import docx
import openpyxl
import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.tool import ToolError
from desktop.tools.documents.authoring import fill_document_template
from desktop.tools.documents.reader import extract_document_text
from tests.support.app_harness import DENY, wait_until
from tests.support.documents_fixtures import (
    build_docx,
    build_image,
    build_run_xml,
    build_xlsx,
    read_case,
    read_zip_parts,
)
from tests.support.model_steps import build_call

VALUES = {"number": 17, "client": "Ray & {{date}}\nLeeds", "date": "5 March", "total": "£900"}
ITEMS = [
    {"item": "Audit", "days": 2, "rate": 300, "amount": 600},
    {"item": "Report", "days": 1.5, "rate": 200, "amount": 300},
]


@pytest.mark.parametrize("rows", [{"lines": ITEMS}, {key: [item[key] for item in ITEMS] for key in ITEMS[0]}])
async def test_fields_are_filled_across_runs_headers_and_repeated_rows(harness, rows):
    harness.write_file("Documents/t.docx", read_case("invoice-template.docx"))
    result = await harness.run_tool_calls(
        build_call("fill_template", template="t.docx", output="a.docx", values=VALUES | rows | {"extra": 1})
    )
    assert "no field {{extra}}" in result.results[0].content
    document = docx.Document(harness.documents / "a.docx")
    assert [(run.text, run.bold) for run in document.paragraphs[1].runs if run.text] == [
        ("To: ", None),
        (VALUES["client"], True),
    ]
    assert [[cell.text for cell in row.cells] for row in document.tables[0].rows[1:]] == [
        ["Audit", "2", "300", "600"], ["Report", "1.5", "200", "300"], ["Total", "", "", "£900"],
    ]  # fmt: skip
    assert extract_document_text((harness.documents / "a.docx").read_bytes(), "a.docx").count("Invoice 17") == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"values": VALUES | {"date": None, "lines": ITEMS}}, "no text for {{date}}"),
        ({"values": VALUES | {"lines": [*ITEMS, {"item": "x", "days": 1, "amount": 1}]}}, "no text for {{rate}}"),
        ({"output": "t.docx"}, "the template itself"),
        ({"output": "a.pdf"}, "must end in .docx"),
    ],
)
async def test_invalid_arguments_get_an_error_and_no_file(harness, arguments, expected):
    harness.write_file("Documents/t.docx", read_case("invoice-template.docx"))
    result = await harness.run_tool_calls(
        build_call("fill_template", **{"template": "t.docx", "output": "a.docx", "values": {}} | arguments)
    )
    assert expected in result.results[0].content
    assert [path.name for path in harness.documents.iterdir()] == ["t.docx"]


async def test_an_error_does_not_disclose_a_template_that_may_not_be_read(harness):
    harness.write_file("Private/t.docx", read_case("invoice-template.docx"))
    result = await harness.run_tool_calls(
        build_call("fill_template", template="~/Private/t.docx", output="a.docx", values={}), DENY
    )
    assert "client" not in result.results[0].content


def test_a_paragraph_repeats_for_each_item_of_a_list():
    template = build_docx(build_run_xml("{{ people.name }}!"), build_run_xml("End"))
    for people, expected in (([{"name": "A"}, {"name": "B"}], "A!\n\nB!\n\nEnd"), ([], "End")):
        assert (
            extract_document_text(fill_document_template(template, "a.docx", {"people": people}).data, "a.docx")
            == expected
        )
    with pytest.raises(ToolError, match="same length"):
        fill_document_template(build_docx(build_run_xml("{{a}}{{b}}")), "a.docx", {"a": ["1"], "b": ["1", "2"]})


def test_a_workbook_template_repeats_its_row_and_adds_up():
    rows = [["To {{client}}"], ["{{item}}", "{{days}}", "days", "=B2*100"], ["Total", None, None, "=SUM(D2:D2)"]]
    values = {"client": "Ray", "lines": [{"item": "=A1", "days": "2"}, {"item": "B", "days": "3"}]}
    data = fill_document_template(build_xlsx(S=rows), "a.xlsx", values).data
    assert list(openpyxl.load_workbook(io.BytesIO(data), data_only=True)["S"].values) == [
        ("To Ray", None, None, None), ("=A1", 2, "days", 200), ("B", 3, "days", 300), ("Total", None, None, 500),
    ]  # fmt: skip


async def test_values_stay_text_in_an_html_template_and_replacing_a_file_has_a_warning(harness):
    harness.write_file("Documents/t.html", "<li>{{names}}</li>\n")
    path = harness.write_file("Documents/a.html", "old")
    result = await harness.run_tool_calls(
        build_call("fill_template", template="t.html", output="a.html", values={"names": ["<b>", "B"]})
    )
    assert "replaces all of a.html" in result.approval_requests[0].items[0].warning
    assert path.read_text() == "<li>&lt;b&gt;</li>\n<li>B</li>\n"


async def test_a_new_word_file_holds_pictures_and_native_charts(harness):
    harness.write_file("Documents/my logo.webp", build_image((3000, 1000), "WEBP"))
    chart = "```chart column Sales\n| Month | Sum |\n|-|-|\n| May | 5 |\n```\n"
    await harness.run_tool_calls(
        build_call("write_file", path="a.docx", content=f"![Logo](<my logo.webp>)\n\n{chart}\n{chart}")
    )
    path = harness.documents / "a.docx"
    picture, *charts = docx.Document(path).inline_shapes
    assert (picture.width.inches, picture.height.inches) == pytest.approx((6, 2), abs=0.01)
    assert [shape.type.name for shape in charts] == ["CHART", "CHART"]
    workbook = openpyxl.load_workbook(io.BytesIO(read_zip_parts(path.read_bytes())["word/embeddings/Workbook2.xlsx"]))
    assert list(workbook.active.values) == [(None, "Sum"), ("May", 5)]


async def test_a_script_fills_templates_and_appends_to_a_staged_workbook(harness):
    harness.write_file("Documents/t.docx", build_docx(build_run_xml("Dear {{name}}")))
    code = (
        "write_file('log.xlsx', '| Name | Fee |\\n|-|-|\\n| Total | =SUM(B1:B1) |', formulas=['=SUM(B1:B1)'])\n"
        "for name in ['A', 'B']:\n"
        "    fill_template('t.docx', name + '.docx', {'name': name})\n"
        "    append_rows('log.xlsx', [{'Name': name, 'Fee': 2.5}])\n"
        "edit_sheet('log.xlsx', [{'action': 'rename_sheet', 'name': 'Log'}])"
    )
    result = await harness.run_tool_calls(build_call("run_python", code=code))
    assert len(result.approval_requests) == 1
    assert docx.Document(harness.documents / "B.docx").paragraphs[0].text == "Dear B"
    sheet = openpyxl.load_workbook(harness.documents / "log.xlsx", data_only=True)["Log"]
    assert list(sheet.values)[1:] == [("A", 2.5), ("B", 2.5), ("Total", 5)]


@pytest.mark.parametrize("template", ["Documents/.env", "Other/private.txt"])
async def test_a_later_edit_of_the_output_keeps_the_approval_for_reading_the_template(harness, template):
    harness.write_file(template, "{{name}} TOKEN=dummy\n")
    grant_call = build_call("write_file", path="first.txt", content="x")
    await harness.run_tool_calls(grant_call, ApprovalResponse("approve", scope="chat"))
    calls = [
        build_call("fill_template", template=f"~/{template}", output="out.txt", values={"name": "A"}),
        build_call("edit_file", path="out.txt", old_text="TOKEN", new_text="KEY"),
    ]
    turn = await harness.run_tool_calls(calls, DENY)
    assert not (harness.documents / "out.txt").exists()
    (item,) = turn.approval_requests[0].items
    assert len(item.call_ids) == 2
    assert ("may hold passwords" in item.warning) == template.endswith(".env")


async def test_an_edited_but_unapproved_call_needs_approval_after_a_restart(harness):
    harness.write_file("Documents/.env", "{{name}} TOKEN=dummy\n")
    grant_call = build_call("write_file", path="first.txt", content="x")
    await harness.run_tool_calls(grant_call, ApprovalResponse("approve", scope="chat"))
    call = build_call("fill_template", template=".env", output="out.txt", values={"name": "A"})
    responses = [ApprovalResponse("edit", values={"content": "B TOKEN=dummy\n"}), None]
    turn_task = asyncio.ensure_future(harness.run_turn("Go", call, answer=responses))
    await wait_until(lambda: not responses)
    await harness.restart_app()
    await turn_task
    turn = await harness.run_turn(None, "Done.", answer=DENY)
    assert not (harness.documents / "out.txt").exists()
    assert "B TOKEN" in turn.approval_requests[0].format_text()
