import re

import pytest

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.pagination import paginate_text
from tests.support.app_harness import MODELS
from tests.support.documents_fixtures import SCANNED_PAGE_CONTENT, build_pdf
from tests.support.model_steps import build_call


async def read_file_text(harness, path, **options):
    return (await harness.run_tool_calls(build_call("read_file", path=path, **options))).results[0].content


def test_pagination_markers_cover_every_line_once():
    lines = [f"line {n} " * (n % 9) for n in range(500)]
    actual_lines = []
    offset = 1
    while offset:
        text = paginate_text("\n".join(lines) + "\n", offset, 0, 1000).text
        assert len(text) <= 1000
        marker = re.search(r"\n\[Lines \d+-\d+ of 500\. To read on, use offset=(\d+)\.\]$", text)
        actual_lines += text[: marker and marker.start()].split("\n")
        offset = marker and int(marker[1])
    assert actual_lines == lines


def test_overlong_line_is_returned_whole_and_offset_past_the_end_raises():
    assert paginate_text("x" * 5000, 0, 0, 1000).text == "x" * 5000
    with pytest.raises(ToolError, match="only 2 lines"):
        paginate_text("a\nb\n", 3, 0, 1000)


async def test_offset_and_limit_accept_any_line_ending(harness):
    harness.write_file("Documents/a.txt", "one\r\ntwo\rthree\nfour".encode("utf-16"))
    assert (
        await read_file_text(harness, "a.txt", offset=2, limit=2)
        == "two\nthree\n[Lines 2-3 of 4. To read on, use offset=4.]"
    )


async def test_html_reads_as_text_or_as_its_source(harness):
    harness.write_file("Documents/a.html", "<p>Hello <b>you</b></p>")
    assert [await read_file_text(harness, "a.html", raw=raw) for raw in (False, True)] == [
        "Hello you",
        "<p>Hello <b>you</b></p>",
    ]


@pytest.mark.parametrize("model", MODELS[:2])
async def test_a_scan_reaches_the_model_as_an_image(harness, model):
    harness.configure_settings(model=model)
    harness.write_file("Documents/scan.pdf", build_pdf(SCANNED_PAGE_CONTENT))
    (result,) = (await harness.run_tool_calls(build_call("read_file", path="scan.pdf"))).results
    assert result.images[0].image_base64 in str(harness.server.requests[-1].body)


@pytest.mark.parametrize("name", ["a.pdf", ".a.pdf.icloud"])
async def test_a_cloud_placeholder_is_not_read_as_the_file(harness, name):
    harness.write_file("Documents/.a.pdf.icloud", "stub")
    assert "placeholder for a file in the cloud" in await read_file_text(harness, name)


async def test_file_over_the_size_limit_is_refused(harness):
    with open(harness.documents / "big.pdf", "wb") as file:
        file.truncate(251_000_000)
    assert "251 MB, over the limit of 250 MB" in await read_file_text(harness, "big.pdf")
