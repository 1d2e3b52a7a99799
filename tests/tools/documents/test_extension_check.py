import os
from io import BytesIO

import docx
import pytest
from PIL import Image

from desktop.tools.documents.base.extension_check import declares_other_format, matches_extension
from tests.support.app_harness import DENY
from tests.support.files_fixtures import create_files
from tests.support.model_steps import build_call
from tests.support.shell_fixtures import run_shell_command


def save_to_bytes(document, *arguments):
    output = BytesIO()
    document.save(output, *arguments)
    return output.getvalue()


CONTENTS = {
    "word": save_to_bytes(docx.Document()),
    "text": b"a,b\n1,2\n",
    "utf-16": "a,b".encode("utf-16"),
    "empty": b"",
    "truncated zip": b"PK\x03\x04",
    **{name: save_to_bytes(Image.new("RGB", (1, 1)), name) for name in ("png", "jpeg", "pdf", "bmp", "tiff", "webp")},
}


@pytest.mark.parametrize(
    ("content", "matching", "mismatching"),
    [
        ("word", "docx DOCX zip bak", "pdf doc xlsx docm odt txt rtf html"),
        ("text", "csv txt md json log", "pdf xlsx xls docx png zip"),
        ("utf-16", "csv txt", "mp3"),
        ("empty", "txt", "pdf docx"),
        ("truncated zip", "zip", "docx"),
        ("png", "png", "jpg pdf svg"),
        ("jpeg", "jpg jpeg", "png heic"),
        ("pdf", "pdf", "docx txt"),
        ("bmp", "bmp", "gif"),
        ("tiff", "tif tiff", "png"),
        ("webp", "webp", "jpg wav"),
    ],
)
def test_contents_match_only_their_own_extensions(content, matching, mismatching):
    extensions = [*matching.split(), *mismatching.split()]
    actual = [extension for extension in extensions if matches_extension(BytesIO(CONTENTS[content]), f"a.{extension}")]
    assert actual == matching.split()


@pytest.mark.parametrize(("source", "target"), [("a.JPEG", "a.jpg"), ("a.docx", "b.DOCX"), ("a.pdf", "a.pdf.bak")])
def test_a_name_that_declares_no_other_format_is_not_checked(source, target):
    assert not declares_other_format(source, target)


@pytest.mark.parametrize("tool", ["move_files", "copy_files"])
async def test_a_false_extension_is_refused_and_a_true_one_is_accepted(harness, tool):
    create_files(harness.documents, {"x.docx": CONTENTS["word"], "scan.docx": CONTENTS["pdf"]})
    result = await harness.run_tool_calls(build_call(tool, moves=[{"from": "x.docx", "to": "x.pdf"}]))
    assert "x.docx is not in .pdf format" in result.results[0].content
    assert "use convert_file" in result.results[0].content
    assert sorted(os.listdir(harness.documents)) == ["scan.docx", "x.docx"]
    await harness.run_tool_calls(build_call(tool, moves=[{"from": "scan.docx", "to": "scan.pdf"}]))
    assert (harness.documents / "scan.pdf").read_bytes() == CONTENTS["pdf"]


async def test_the_error_needs_read_access(harness):
    create_files(harness.home, {"Other/x.docx": CONTENTS["word"]})
    result = await harness.run_tool_calls(
        build_call("move_files", moves=[{"from": "~/Other/x.docx", "to": "~/Other/x.pdf"}]), DENY
    )
    assert result.results[0].status == "denied"
    assert "format" not in result.results[0].content


@pytest.mark.parametrize("program", ["cp", "mv"])
async def test_a_command_that_makes_a_false_extension_is_reported_to_user_and_model(harness, program):
    create_files(harness.documents, {"x.docx": CONTENTS["word"]})
    result = await run_shell_command(harness, f"{program} x.docx x.pdf")
    assert "x.pdf is not in .pdf format" in result.approval_requests[0].format_text()
    assert "x.pdf is not in .pdf format" in result.text
