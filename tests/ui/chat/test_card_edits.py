"""Tests that an approval card preserves typed values, check box states and the keyboard focus."""

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel

from desktop.agent.approval.previews import FormField, FormPreview
from desktop.agent.approval.requests import ApprovalItem, ApprovalRequest
from desktop.ui.widgets.tasks import spawn_task
from tests.support.app_harness import wait_until
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.window_driver import open_window


def build_send_call(index=0, **extra_arguments):
    return build_call(
        "send_mail", to=[f"p{index}@example.com"], subject=f"Hi {index}", body="Hello.", **extra_arguments
    )


async def test_unchecked_files_stay_unchecked_after_an_edit(harness, ui):
    paths = [harness.write_file(f"Documents/{name}.txt", "Acme\n") for name in "abc"]
    harness.server.enqueue_steps(build_call("replace_in_files", path=".", old_text="Acme", new_text="Zed"), "Done.")
    await ui.send_message("Rename")
    (await ui.wait_for_widget("Changes")).model().set_rows_checked([1], is_checked=False)
    await ui.click("Edit")
    await ui.set_text("Replace with", "Zenith")
    await ui.click("Save")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    assert [path.read_text() for path in paths] == ["Zenith\n", "Acme\n", "Zenith\n"]


async def test_editing_one_mail_hides_the_others_and_scrolls_to_it_after_saving(harness, mail, ui):
    harness.server.enqueue_steps([build_send_call(index) for index in range(20)])
    await ui.send_message("Go")
    await ui.wait_for_widget("Approve")
    ui.find_widgets("Edit")[1].click()
    await ui.set_text("Subject", "Changed")
    viewport = ui.root.chat_pane.transcript.viewport()

    def is_in_viewport(widget):
        return viewport.rect().contains(widget.mapTo(viewport, QPoint()))

    await wait_until(
        lambda: is_in_viewport(ui.find_widgets("Subject")[0]) and is_in_viewport(ui.find_widgets("Save")[0])
    )
    assert not ui.find_widgets("Edit")
    await ui.click("Save")
    heading = await ui.wait_for_widget("Send “Changed” to p1@example.com")
    await wait_until(lambda: is_in_viewport(heading))


async def test_a_rejected_edit_keeps_the_focus_and_cancel_clears_its_error(harness, mail, ui):
    harness.server.enqueue_steps(build_send_call())
    await ui.send_message("Go")
    await ui.click("Edit")
    await ui.set_text("To", "nonsense")
    await ui.click("Save")
    await ui.wait_for_text("is not a mail address")
    assert QApplication.focusWidget().accessibleName() == "To"
    assert QApplication.focusWidget().text() == "nonsense"
    await ui.click("Cancel")
    assert "p0@example.com" in ui.text
    assert "is not a mail address" not in ui.text


@pytest.mark.parametrize("button_name", ["Edit", "Deny with a reason"])
async def test_escape_closes_the_field_and_keeps_the_card(harness, ui, button_name):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"), "Done.")
    await ui.send_message("Write")
    await ui.click(button_name)
    QTest.keyClick(QApplication.focusWidget(), Qt.Key.Key_Escape)
    assert not ui.find_widgets("Reason")
    assert not ui.find_widgets("Save")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")


async def test_resizing_the_window_preserves_the_cursor_position(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"))
    await ui.send_message("Write")
    await ui.click("Edit")
    QTest.keyClicks(QApplication.focusWidget(), "a ")
    ui.root.resize(ui.root.width(), ui.root.height() - 100)
    ui.root.chat_pane.update_layout()
    QTest.keyClicks(QApplication.focusWidget(), "b ")
    assert (await ui.wait_for_widget("The whole file")).toPlainText() == "a b new"


async def test_a_warning_is_shown_below_the_affected_mail(harness, mail, ui):
    harness.write_file("Documents/.env", "A=1")
    harness.server.enqueue_steps(
        [build_send_call(0), build_send_call(1, attachments=[".env"]), build_send_call(2), build_send_call(3)]
    )
    await ui.send_message("Go")
    await ui.wait_for_widget("Approve")
    secret_warning = "An attachment may hold passwords or keys."
    irreversible_warning = "Once it has left, a mail cannot be taken back."
    lines = ui.text.split("\n")
    assert f"{irreversible_warning} {secret_warning}" in lines
    assert lines.index("Send “Hi 1” to p1@example.com") < lines.index(f"{secret_warning} {irreversible_warning}")
    assert lines.index(f"{secret_warning} {irreversible_warning}") < lines.index("Send “Hi 2” to p2@example.com")


async def test_a_long_check_box_label_wraps_without_clipping(harness, ui):
    await ui.send_message("Hello")
    await ui.wait_for_widget("Try again")
    question = "May we keep it" + ", and share it" * 20
    spawn_task(
        ui.root.chat_pane.session.request_approval(
            ApprovalRequest(
                (ApprovalItem((), "Asks", FormPreview("", (FormField("keep", question, input_type="switch"),))),)
            )
        )
    )
    await ui.wait_for_text(question)
    (label,) = [label for label in ui.root.findChildren(QLabel) if label.text() == question and label.isVisible()]
    await wait_until(lambda: label.height() >= label.heightForWidth(label.width()) > 2 * label.fontMetrics().height())


async def test_a_card_reports_undo_conflicts(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"), "Done.")
    await ui.send_message("Write")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    harness.write_file("Documents/a.txt", "mine")
    await ui.click("Undo")
    await ui.wait_for_text("Not everything could be taken back.\n~/Documents/a.txt has changed since")


async def test_a_denial_reason_survives_switching_chats(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"), "I see.")
    await ui.send_message("Write")
    await ui.click("Deny with a reason")
    await ui.set_text("Reason", "Wrong folder")
    chat_id = ui.root.chat_pane.session.id
    await ui.click("New chat")
    ui.root.open_chat(chat_id)
    await ui.click("Deny")
    await ui.wait_for_text("I see.")
    assert "Wrong folder" in harness.server.requests[-1].results[0]


async def test_unchecked_rows_stay_unchecked_after_a_restart_even_if_the_list_has_grown(harness):
    for name in "bc":
        harness.write_file(f"Documents/{name}.txt", name)
    harness.server.enqueue_steps(build_call("move_files", moves=[{"from": "*.txt", "to": "done/"}]), "Done.")
    async with open_window(harness) as ui:
        await ui.send_message("Move them")
        (await ui.wait_for_widget("Changes")).model().set_rows_checked([0], is_checked=False)
        chat_id = ui.root.chat_pane.session.id
    await harness.close()
    harness.write_file("Documents/a.txt", "a")
    async with open_window(harness) as ui:
        ui.root.chat_pane.open_chat(chat_id)
        await ui.wait_for_text("2 of 3 ticked")
        await ui.click("Approve")
        await ui.wait_for_text("Done.")
    assert sorted(path.name for path in harness.documents.glob("*.txt")) == ["b.txt"]


@pytest.mark.parametrize("is_saved", [True, False])
async def test_a_message_sent_after_rewriting_a_mail_gives_the_model_the_new_text(harness, mail, ui, is_saved):
    harness.server.enqueue_steps(build_send_call(), "Done.")
    await ui.send_message("Go")
    await ui.click("Edit")
    await ui.set_text("Subject", "My own subject")
    if is_saved:
        await ui.click("Save")
        await ui.wait_for_widget("Approve")
    await ui.send_message("Make it shorter")
    await ui.wait_for_text("Done.")
    assert "My own subject" in harness.server.requests[-1].text
    assert not mail.sent
