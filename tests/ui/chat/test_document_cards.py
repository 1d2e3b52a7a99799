"""Tests for the page, grid and bulk cards."""

import io

from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QPlainTextEdit

from desktop.agent.approval.previews import ChangeListPreview, ChangeRow, FormField, MailPreview
from desktop.tools.diffs import diff
from desktop.ui.preview.change_list import ChangeList
from desktop.ui.preview.document_diff import parse_sheet_changes, render_redlines
from desktop.ui.preview.renderers import create_form_widget, create_preview_widget
from desktop.ui.widgets.controls import Frame, create_column
from tests.support.app_harness import wait_until
from tests.support.model_steps import build_call
from tests.support.window_driver import drive_widget


def test_redlines_mark_only_the_changed_words_and_escape_html():
    rendered_html = render_redlines(diff("# Hi\nPay <b> in May.\n", "# Hi\nPay <b> in June.\n").patch)
    assert '<span class="removed">May.</span><span class="added">June.</span>' in rendered_html
    assert "Pay &lt;b&gt; in " in rendered_html


def test_a_renamed_sheet_is_not_shown_as_a_grid():
    assert parse_sheet_changes(diff("## A\n1: x\n", "## B\n1: x\n").patch) is None


async def test_a_workbook_card_marks_the_changed_cell_which_can_be_edited(harness, ui):
    await harness.run_tool_calls(build_call("write_file", path="a.xlsx", content="| Item | Cost |\n|-|-|\n| Tea | 3 |"))
    harness.server.enqueue_steps(build_call("edit_cells", path="a.xlsx", cells={"B2": "5"}), "Done.")
    await ui.send_message("Change it")
    model = (await ui.wait_for_widget("Cells")).model()
    assert [model.index(1, column).data() for column in range(2)] == ["Tea", "3 → 5"]
    (await ui.wait_for_widget("Cells")).doubleClicked.emit(model.index(1, 1))
    assert (await ui.wait_for_widget("B2")).selectedText() == "5"
    await ui.set_text("B2", "7")
    await ui.click("Save")
    assert (await ui.wait_for_widget("Cells")).model().index(1, 1).data() == "3 → 7"


async def test_a_bulk_card_folds_filters_and_shows_thumbnails_without_moving_approve(harness, ui):
    output = io.BytesIO()
    Image.new("RGB", (20, 20), "red").save(output, "PNG")
    for index in range(30):
        harness.write_file(f"Documents/p{index:02}.png", output.getvalue())
    harness.server.enqueue_steps(build_call("move_files", moves=[{"from": "*.png", "to": "Photos/"}]), "Done.")
    await ui.send_message("Sort")
    table = await ui.wait_for_widget("Changes")
    model = table.model()
    assert model.index(0, 0).data().endswith("(30)")
    await wait_until(
        lambda: model.index(1, 0).data(Qt.ItemDataRole.DecorationRole).toImage().pixelColor(9, 9).red() > 240
    )
    approve_button = await ui.wait_for_widget("Approve")
    position = approve_button.mapToGlobal(approve_button.rect().center())
    QTest.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=table.visualRect(model.index(0, 0)).center())
    assert model.rowCount() == 1
    await ui.set_text("Filter", "p1")
    await ui.click("Untick these")
    await ui.wait_for_text("10 shown · 20 of 30 ticked")
    ui.root.chat_pane.update_layout()
    assert approve_button.mapToGlobal(approve_button.rect().center()) == position
    await ui.click("Full window")
    await ui.click("Back to the card")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    assert len(list((harness.documents / "Photos").iterdir())) == 20


async def test_check_boxes_follow_row_dependencies(ui):
    rows = (ChangeRow("a"), ChangeRow("b", depends_on=(0,)), ChangeRow("c", depends_on=(1,)))
    skipped_rows = set()
    change_list = ChangeList(ChangeListPreview("", rows), skipped_rows, lambda: None, 10)
    change_list.model.set_rows_checked([0], is_checked=False)
    assert skipped_rows == {0, 1, 2}
    change_list.model.set_rows_checked([1], is_checked=True)
    assert skipped_rows == {2}
    change_list.setParent(ui.root)


async def test_a_new_recipient_is_named_by_its_header_and_the_body_editor_grows(ui):
    mail = MailPreview("me@example.org", ("ann@example.org",), "Hi", "", unknown_recipients=("ann@example.org",))
    form = create_form_widget([FormField("body", "Body", "Hi", "text")], {})
    async with drive_widget(Frame(layout=create_column(create_preview_widget(mail), form))) as driver:
        assert (await driver.wait_for_widget("To")).toPlainText() == "ann@example.org"
        editor = form.findChild(QPlainTextEdit)
        editor.setPlainText("line\n" * 12)
        await wait_until(lambda: editor.height() > 12 * editor.fontMetrics().height())
