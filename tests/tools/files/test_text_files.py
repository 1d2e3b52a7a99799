"""Encodings, look-alike names and block-wise search, through the file tools."""

import re
import tracemalloc

import pytest

from desktop.tools.files.line_search import find_matching_lines
from tests.support.documents_fixtures import build_image, build_xlsx, build_zip
from tests.support.model_steps import build_call

SCREENSHOT_NAME = "Screenshot 2026-03-05 at 9.41.00\u202fAM.txt"
TYPED_NAME = SCREENSHOT_NAME.replace("\u202f", " ")


async def call_tool(harness, name, **arguments):
    return (await harness.run_tool_calls(build_call(name, **arguments))).results[0].content


async def test_encoding_argument_overrides_the_assumed_code_page(harness):
    harness.write_file("Documents/a.csv", "Łódź".encode("cp1250"))
    assert "cp1252 was assumed" in await call_tool(harness, "read_file", path="a.csv")
    assert await call_tool(harness, "read_file", path="a.csv", encoding="windows-1250") == "Łódź"
    for encoding in ("klingon", "base64"):
        assert "not a text encoding" in await call_tool(harness, "read_file", path="a.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("text", "encoding", "arguments"), [("21°C", "cp1252", {}), ("Łódź", "cp1250", {"encoding": "cp1250"})]
)
async def test_edit_keeps_and_names_the_code_page(harness, text, encoding, arguments):
    path = harness.write_file("Documents/a.txt", text.encode(encoding))
    result = await call_tool(harness, "edit_file", path="a.txt", old_text=text, new_text=text * 2, **arguments)
    assert f"saved as {encoding}" in result
    assert path.read_bytes() == (text * 2).encode(encoding)


async def test_unique_lookalike_name_is_resolved(harness):
    harness.write_file(f"Documents/{SCREENSHOT_NAME}", "first")
    assert await call_tool(harness, "read_file", path=TYPED_NAME) == "first"
    harness.write_file(f"Documents/{SCREENSHOT_NAME.replace('\u202f', '\xa0')}", "second")
    assert "nearest names" in await call_tool(harness, "read_file", path=TYPED_NAME)


async def test_lookalike_name_can_be_renamed_to_its_plain_form(harness):
    path = harness.write_file(f"Documents/{SCREENSHOT_NAME}", "first")
    await call_tool(harness, "move_files", moves=[{"from": SCREENSHOT_NAME, "to": TYPED_NAME}])
    assert [entry.name for entry in path.parent.iterdir()] == [TYPED_NAME]


async def test_nearest_names_exclude_secrets_and_ungranted_directories(harness):
    for name in ("Documents/budget.txt", "Documents/budget.key", "Other/budget.txt"):
        harness.write_file(name, "x")
    assert (await call_tool(harness, "read_file", path="budgte.txt")).endswith("are: 'budget.txt'.")
    assert "budget.key" not in await call_tool(harness, "read_file", path="budget.kez")
    assert "budget.txt" not in await call_tool(harness, "read_file", path="~/Other/budgte.txt")


async def test_search_reads_logs_with_nul_bytes_and_names_skipped_files(harness):
    files = {"a.log": b"start\n\0\0\0\0\0\0disk full\n", "b.png": build_image(), "c.zip": build_zip({"d": "disk"})}
    for name, data in files.items():
        harness.write_file(f"Documents/{name}", data)
    assert (await call_tool(harness, "search_files", path=".", query="disk")).splitlines() == [
        "~/Documents/a.log:2: disk full",
        "[Left out (an image with no readable text): ~/Documents/b.png]",
        "[Left out (the files inside an archive): ~/Documents/c.zip]",
    ]


@pytest.mark.parametrize("query", ["£1,234.50", "1.234,50", "5 March 2026"])
async def test_search_finds_a_cell_by_its_displayed_text(harness, query):
    def populate(workbook, sheet):
        sheet.write("A2", 1234.5, workbook.add_format({"num_format": '"£"#,##0.00'}))
        sheet.write("B2", 46086, workbook.add_format({"num_format": "d mmmm yyyy"}))

    harness.write_file("Documents/a.xlsx", build_xlsx(populate, S=[["Paid"]]))
    result = await call_tool(harness, "search_files", path=".", query=query)
    assert result.startswith("~/Documents/a.xlsx, sheet S: 2: £1234.50 | 2026-03-05 [")
    assert query in result


def test_matching_lines_do_not_depend_on_block_boundaries():
    text = "a needle, a needle\n" * 3 + "x" * 900 + "needle\nlast needle"
    for index in range(len(text)):
        hits, omitted_count = find_matching_lines([text[:index], text[index:]], re.compile("needle.*"), 4)
        assert ([number for number, _ in hits], omitted_count) == ([1, 2, 3, 4], 1)


async def test_search_memory_is_smaller_than_the_file(harness):
    data = (b"x" * 99 + b"\n") * 300_000 + "50 µg\n".encode("cp1252")
    harness.write_file("Documents/a.log", data)
    await call_tool(harness, "search_files", path="a.log", query="µg")  # loads the encoding detector's models
    tracemalloc.start()
    try:
        result = await call_tool(harness, "search_files", path="a.log", query="µg")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result == "~/Documents/a.log:300001: 50 µg"
    assert peak_bytes < len(data) * 0.7
