"""Tests for file previews."""

import io

import pytest
from PIL import Image

from desktop.agent.tool import ToolError
from desktop.application.files import FileService
from tests.support.model_steps import build_call


async def test_each_kind_of_file_has_a_preview_without_remote_content(harness):
    await harness.run_tool_calls(
        [
            build_call("write_file", path="a.xlsx", content="| Item | Cost |\n|-|-|\n| Tea | 3 |"),
            build_call("write_file", path="a.pptx", content="# Results\n\n- Up"),
        ]
    )
    output = io.BytesIO()
    Image.new("RGB", (8, 6)).save(output, "PNG")
    harness.write_file("Documents/a.png", output.getvalue())
    harness.write_file("Documents/a.eml", "Subject: Rent\nFrom: a@example.org\n\nDue <img src=x>")
    harness.write_file("Documents/a.md", "![x](https://example.org/x.png) <img src=x>")
    service = FileService(harness.assistant)
    previews = {path.suffix: await service.load_preview(str(path), 0) for path in harness.documents.iterdir()}
    assert previews[".xlsx"].rows == {1: ["Item", "Cost"], 2: ["Tea", "3"]}
    assert "Results" in previews[".pptx"].html
    assert Image.open(io.BytesIO(previews[".png"].image_bytes)).size == (8, 6)
    assert "Rent" in previews[".eml"].html
    assert "<img" not in previews[".eml"].html + previews[".md"].html


async def test_a_damaged_file_raises_and_a_protected_file_is_not_located(harness):
    service = FileService(harness.assistant)
    with pytest.raises(ToolError, match="damaged"):
        await service.load_preview(str(harness.write_file("Documents/a.pdf", b"%PDF-1.4 junk")), 0)
    assert await service.locate_files([str(harness.write_file(".ssh/config", "Host a"))]) == []
