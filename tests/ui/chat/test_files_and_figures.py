"""Tests for file chips, the preview pane, folded calls, tables, formulas and diagrams."""

import io
import re

import pytest
from PIL import Image
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QApplication

from desktop.application.files import is_safe_to_open
from desktop.ui.chat.rendering import markup
from desktop.ui.chat.rendering.file_references import find_file_references
from desktop.ui.chat.timeline.segments import MarkdownSegment
from tests.support.app_harness import wait_until
from tests.support.model_steps import build_call


@pytest.fixture
def opened_paths(monkeypatch):
    paths = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: paths.append(url.toLocalFile()) or True)
    return paths


async def show_turn(harness, ui, *steps):
    await harness.run_turn("Go", *steps)
    ui.root.open_chat(harness.session.id)


async def test_a_written_file_can_be_previewed_opened_and_revealed(harness, ui, opened_paths):
    await show_turn(harness, ui, build_call("write_file", path="letter.docx", content="# Dear Ann\n\nHello."), "Done.")
    await ui.click("Open")
    await wait_until(lambda: opened_paths)
    assert opened_paths == [(harness.documents / "letter.docx").as_posix()]
    assert (await ui.wait_for_widget("letter.docx")).create_mime_data().urls()[0].toLocalFile() == opened_paths[0]
    await ui.click("Preview")
    assert (await ui.wait_for_widget("Page")).toPlainText().split() == ["Dear", "Ann", "Hello."]
    await ui.click("Close the preview")
    assert not ui.find_widgets("Page")


async def test_a_cited_pdf_is_previewed_by_page_and_a_script_has_no_open_button(harness, ui):
    output = io.BytesIO()
    Image.new("RGB", (60, 80), "red").save(output, "PDF", save_all=True, append_images=[Image.new("RGB", (60, 80))])
    harness.write_file("Documents/run.sh", "#!/bin/sh\n")
    harness.write_file("Documents/my scan.pdf", output.getvalue())
    await show_turn(harness, ui, "See `run.sh`, ~/Documents/gone.txt and ~/Documents/my scan.pdf.")
    await ui.click("Preview")
    assert [len(ui.find_widgets(name)) for name in ("run.sh", "my scan.pdf", "gone.txt")] == [1, 1, 0]
    assert "~/Documents/run.sh" not in [button.accessibleDescription() for button in ui.find_widgets("Open")]
    assert (await ui.wait_for_widget("Page")).image.pixelColor(9, 9).red() > 200
    await ui.click("Next page")
    await ui.wait_for_text("2 of 2")
    await ui.wait_for_text("test-model · ")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [("a.txt", b"text", True), ("a.txt", b"#!/bin/sh", False), ("a.html", b"<p>", False), ("a.pdf.exe", b"", False)],
)
def test_only_documents_are_safe_to_open(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert is_safe_to_open(str(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("In ~/Tax 2026/a b.pdf, and ~/Photos.", ["~/Tax 2026/a b.pdf", "~/Photos"]),
        ("[it](file:///home/a%20b.txt) and [x](notes.md)", ["/home/a b.txt", "notes.md"]),
        ("https://example.org/a.pdf [x](file://host/a.pdf) and/or 1/2", []),
    ],
)
def test_file_references_are_found(text, expected):
    assert find_file_references(text) == expected


async def test_a_run_of_calls_folds_and_its_failure_stays_visible(harness, ui):
    calls = [build_call("read_file", path=str(harness.write_file(f"Documents/{index}.txt", "x"))) for index in range(5)]
    await show_turn(harness, ui, [*calls, build_call("read_file", path="missing.txt")], "Done.")
    await ui.wait_for_text("Read 5 files")
    assert "missing.txt" in ui.text
    assert "3.txt" not in ui.text
    await ui.click(re.search("Read 5 files.*", ui.text)[0])
    await ui.wait_for_text("3.txt")


async def test_a_plan_is_a_checklist(harness, ui):
    await show_turn(harness, ui, build_call("think", thought="- [x] Find them\n- [ ] Sort them"), "Done.")
    await ui.wait_for_text("☑ Find them\n☐ Sort them")


async def test_a_wide_table_scrolls_and_is_copied_as_cells(harness, ui):
    rows = [[f"Month{index}" for index in range(12)], ["£1,311.66"] * 11 + ["=1+1"]]
    await show_turn(harness, ui, f"**Costs**\n\n{'|'.join(rows[0])}\n{'|'.join(['-'] * 12)}\n{'|'.join(rows[1])}")
    text_block = await ui.wait_for_widget("Reply")
    await wait_until(text_block.horizontalScrollBar().isVisible)
    assert text_block.document().find("£1,311.66").block().layout().lineCount() == 1
    expected = "\n".join(map("\t".join, rows)).replace("=", "'=")
    await ui.click("Copy table")
    assert QApplication.clipboard().text() == expected + "\n"
    await ui.click("Copy reply")
    assert "<strong>Costs</strong>" in QApplication.clipboard().mimeData().html()
    ui.root.chat_pane.transcript.selection.select_all()
    assert expected in ui.root.chat_pane.transcript.selection.get_selected_text()
    QApplication.clipboard().clear()


@pytest.mark.parametrize("text", ["$5 and $10", "$5-$10", "US$5 or 10$", "$5 or 10$", "$HOME/$USER", "$A$1", r"\[1\]"])
def test_money_and_variables_are_not_formulas(text):
    assert "figure" not in markup.render_segment(MarkdownSegment(text))


async def test_formulas_and_diagrams_are_drawn_and_an_invalid_one_stays_text(harness, ui):
    diagrams = "```mermaid\nnonsense here\n```\n```mermaid\nflowchart LR; A-->B\n```"
    await show_turn(harness, ui, f"So $x^2$[^1]\n\n$$\n\\frac{{a}}{{b}}\n$$\n{diagrams}")
    await wait_until(lambda: ui.text.count("\ufffc") == 3)
    assert "nonsense here" in ui.text
    assert "[^1]" not in ui.text
