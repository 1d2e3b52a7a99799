"""Tests for approval cards and decided cards, driven through the main window."""

from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel

from desktop.agent.approval.previews import FormField, FormPreview
from desktop.agent.approval.requests import ApprovalItem, ApprovalRequest
from desktop.agent.messages import ApprovalDecision
from desktop.ui.preview.long_text import iter_patch_lines
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import theme
from tests.support.app_harness import wait_until
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import ScriptedReply, build_call
from tests.support.window_driver import open_window

Key = Qt.Key


def build_write_call(name="a.txt", content="new\n"):
    return build_call("write_file", path=name, content=content)


async def test_a_change_is_shown_approved_and_undone_with_clicks(harness, ui):
    path = harness.write_file("Documents/a.txt", "old\n")
    harness.server.enqueue_steps(
        ScriptedReply("Here it is.", [build_write_call()], thinking="A private thought"), "All done."
    )
    await ui.send_message("Change it")
    await ui.wait_for_text("− old\n+ new")
    assert path.read_text() == "old\n"
    assert "A private thought" not in ui.text
    await ui.click("Approve")
    await ui.wait_for_text("All done.")
    assert path.read_text() == "new\n"
    await ui.click("Edit ~/Documents/a.txt")
    await ui.click("Show raw form")
    await ui.wait_for_text('"path": "a.txt"')
    await ui.click("Thinking")
    await ui.wait_for_text("A private thought")
    await ui.click("Undo")
    await ui.wait_for_text("Undone")
    assert path.read_text() == "old\n"


async def test_an_edit_is_shown_as_a_new_diff_before_it_runs(harness, ui):
    harness.server.enqueue_steps(build_write_call(), "Done.")
    await ui.send_message("Write")
    await ui.click("Edit")
    await ui.set_text("The whole file", "10\u00a0kg\n")
    assert not ui.find_widgets("Approve")
    await ui.click("Save")
    await ui.wait_for_text("+ 10")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    assert (harness.documents / "a.txt").read_text() == "10\u00a0kg\n"


async def test_a_denial_reason_is_sent_to_the_model(harness, ui):
    harness.server.enqueue_steps(build_write_call(), "I see.")
    await ui.send_message("Write")
    await ui.click("Deny with a reason")
    await ui.set_text("Reason", "Wrong folder")
    await ui.click("Deny")
    await ui.wait_for_text("I see.")
    assert "Denied" in ui.text
    assert "Wrong folder" in harness.server.requests[-1].results[0]


async def test_unchecked_items_and_rows_are_skipped(harness, ui):
    for name in "ab":
        harness.write_file(f"Documents/{name}.pdf", name)
    harness.server.enqueue_steps(
        [build_write_call("x.txt"), build_write_call("y.txt")],
        build_call("move_files", moves=[{"from": "*.pdf", "to": "pdf/"}]),
        "Done.",
    )
    await ui.send_message("Tidy")
    await ui.click("Include: Create ~/Documents/x.txt")
    await ui.click("Approve")
    table = await ui.wait_for_widget("Changes")
    table.setCurrentIndex(table.model().index(table.model().rowCount() - 1, 0))
    QTest.keyClick(table, Key.Key_Space)
    await ui.wait_for_text("1 of 2 ticked")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    assert sorted(path.name for path in harness.documents.iterdir()) == ["b.pdf", "pdf", "y.txt"]
    (move_item,) = ui.root.chat_pane.session.history.find_last(ApprovalDecision).items
    assert "Move 2 files, less 1 unticked" in ui.text
    assert [row.detail == "unticked" for row in move_item.preview.rows] == [False, True]
    await ui.click("Take back this turn")
    await wait_until(lambda: sorted(path.name for path in harness.documents.iterdir()) == ["a.pdf", "b.pdf"])


async def test_no_keystroke_or_stray_click_approves_a_card(harness, ui):
    harness.server.enqueue_steps(build_write_call("first.txt"), build_write_call("second.txt"), "As you wish.")
    await ui.send_message("Write")
    await ui.click("Approve")
    await ui.wait_for_text("Create ~/Documents/second.txt")
    left_button = Qt.MouseButton.LeftButton
    position = QPointF(10, 10)
    for event_type in (QEvent.Type.MouseButtonDblClick, QEvent.Type.MouseButtonRelease):
        mouse_event = QMouseEvent(
            event_type, position, position, left_button, left_button, Qt.KeyboardModifier.NoModifier
        )
        QApplication.sendEvent(await ui.wait_for_widget("Approve"), mouse_event)
    for key in (Key.Key_Return, Key.Key_Space, Key.Key_Y, Key.Key_Return):
        QTest.keyClick(QApplication.focusWidget(), key)
    await ui.wait_for_text("As you wish.")
    assert [path.name for path in harness.documents.iterdir()] == ["first.txt"]
    assert "saying: y" in harness.server.requests[-1].results[-1]


async def test_a_card_can_be_approved_from_the_keyboard_alone(harness, ui):
    harness.server.enqueue_steps(build_write_call(), "Done.")
    await ui.send_message("Write")
    await ui.wait_for_widget("Approve")
    QTest.keyClick(QApplication.focusWidget(), Key.Key_J, Qt.KeyboardModifier.ControlModifier)
    focused_names = []
    while "Approve" not in focused_names:
        assert len(focused_names) < 8, focused_names
        QTest.keyClick(QApplication.focusWidget(), Key.Key_Tab)
        focused_names.append(QApplication.focusWidget().accessibleName())
    assert focused_names[0] == "Differences"
    QTest.keyClick(QApplication.focusWidget(), Key.Key_Return)
    await ui.wait_for_text("Done.")
    assert (harness.documents / "a.txt").exists()
    assert QApplication.focusWidget().accessibleName() == "Message"


async def test_a_pending_card_can_be_approved_after_a_restart(harness):
    harness.server.enqueue_steps(build_write_call(), "Done.")
    async with open_window(harness) as ui:
        await ui.send_message("Write")
        await ui.wait_for_widget("Approve")
    await harness.close()
    async with open_window(harness) as ui:
        await ui.click("Waiting")
        await ui.click("Review Write file")
        await ui.click("Approve")
        await ui.wait_for_text("Done.")
    assert (harness.documents / "a.txt").read_text() == "new\n"


async def test_invisible_characters_and_html_are_shown_as_text(harness, ui):
    harness.server.enqueue_steps(build_write_call("a<b>\u202etxt.<!--sh", "safe\u200b<img src=x>\n"))
    await ui.send_message("Write")
    await ui.wait_for_widget("Approve")
    assert "a<b>⟨U+202E⟩txt.<!--sh" in ui.text
    assert "+ safe⟨U+200B⟩<img src=x>" in ui.text


async def test_a_form_cannot_be_submitted_with_an_empty_required_field(harness, ui):
    await ui.send_message("Hello")
    await ui.wait_for_widget("Try again")
    form = FormPreview(
        "Who are you?",
        (FormField("name", "Name", is_required=True), FormField("news", "Newsletter", input_type="switch")),
    )
    approval_task = spawn_task(
        ui.root.chat_pane.session.request_approval(ApprovalRequest((ApprovalItem((), "A server asks", form),)))
    )
    await ui.wait_for_text("Who are you?")
    assert not ui.find_widgets("Approve")[0].isEnabled()
    assert "Still to fill in: Name" in ui.text
    assert not ui.find_widgets("Deny with a reason")  # A denial reason is never sent to a server.
    await ui.set_text("Name", "Bo")
    assert "Still to fill in" not in ui.text
    await ui.click("Approve")
    assert (await approval_task).values == {"name": "Bo", "news": "false"}


async def test_a_chat_stops_waiting_once_its_form_is_answered(harness, ui):
    paused_reply = ScriptedReply("Working on it.", pause_at_event=2)
    harness.server.enqueue_steps(paused_reply)
    await ui.send_message("Hello")
    await wait_until(lambda: harness.server.requests)
    spawn_task(
        ui.root.chat_pane.session.request_approval(
            ApprovalRequest((ApprovalItem((), "A server asks", FormPreview("Sure?", ())),))
        )
    )
    await ui.wait_for_widget("Waiting")
    await ui.click("Approve")
    await wait_until(lambda: not ui.find_widgets("Waiting"))
    assert ui.root.chat_pane.session.is_running
    paused_reply.release.set()


async def test_a_huge_diff_is_loaded_incrementally_on_scroll(harness, ui):
    harness.server.enqueue_steps(
        ScriptedReply(
            calls=[build_write_call(content="".join(f"line {index}\n" for index in range(20_000)))],
            chunk_characters=10_000,
        )
    )
    await ui.send_message("Write")
    diff_view = await ui.wait_for_widget("Differences")
    initial_block_count = diff_view.document().blockCount()
    await wait_until(diff_view.verticalScrollBar().maximum)
    diff_view.verticalScrollBar().setValue(diff_view.verticalScrollBar().maximum())
    assert initial_block_count < diff_view.document().blockCount() < 1000


def test_patch_lines_have_line_numbers_and_changed_spans():
    lines = list(iter_patch_lines("@@ -4,2 +4,3 @@\n same\n-rent 900 due\n+rent 950 due\n+extra"))
    assert [(line.old_line_number, line.new_line_number, line.changed_spans) for line in lines] == [
        (4, 4, ()),
        (5, 0, ((5, 8),)),
        (0, 5, ((5, 8),)),
        (0, 6, ()),
    ]


def get_cell_texts(table):
    model = table.model()
    return [
        [model.index(row, column).data() for column in range(model.columnCount())] for row in range(model.rowCount())
    ]


async def test_a_move_list_omits_common_directories_from_its_cells(harness, ui):
    for name in "ab":
        harness.write_file(f"Documents/Scans/{name}.pdf", name)
    moves = [{"from": "Scans/a.pdf", "to": "pdf/"}, {"from": "Scans/b.pdf", "to": "pdf/c.pdf"}]
    harness.server.enqueue_steps(build_call("move_files", moves=moves))
    await ui.send_message("Tidy")
    table = await ui.wait_for_widget("Changes")
    assert [line[:2] for line in get_cell_texts(table)] == [
        ["Into ~/Documents/pdf (2)", None],
        ["a.pdf", ""],
        ["b.pdf", "→  c.pdf"],
    ]
    assert "from ~/Documents/Scans/" in ui.text
    accessible_text = table.model().index(1, 0).data(Qt.ItemDataRole.AccessibleTextRole)
    assert accessible_text.startswith("~/Documents/Scans/a.pdf → ~/Documents/pdf/a.pdf")


async def test_a_long_diff_leaves_the_title_and_the_buttons_visible_in_a_small_window(harness, ui):
    harness.server.enqueue_steps(build_write_call(content="line\n" * 100))
    await ui.send_message("Write")
    card = await ui.wait_for_widget("Approval: Create ~/Documents/a.txt")
    ui.root.resize(800, 600)
    await wait_until(lambda: ui.root.chat_pane.transcript.viewport().rect().contains(card.geometry()))


async def test_scope_options_are_not_clipped_at_double_zoom(harness, ui):
    harness.server.enqueue_steps(build_write_call())
    await ui.send_message("Write")
    await ui.wait_for_widget("Approve")
    theme.apply_theme(zoom=2)
    ui.root.resize(800, 600)
    await wait_until(
        lambda: any(widget.width() >= widget.sizeHint().width() for widget in ui.find_widgets("Always allow here"))
    )
    assert ui.root.width() == 800


async def test_all_items_can_be_unchecked_and_the_decided_card_shows_item_details(harness, ui):
    harness.server.enqueue_steps([build_write_call(f"{index}.txt") for index in range(6)], "Done.")
    await ui.send_message("Write")
    await ui.click("Untick all")
    assert not ui.find_widgets("Approve")[0].isEnabled()
    await ui.click("Include: Create ~/Documents/5.txt")
    await ui.wait_for_text("Create 6 files: 1 of 6 ticked")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    assert [path.name for path in harness.documents.iterdir()] == ["5.txt"]
    await ui.click("Create ~/Documents/5.txt")
    await ui.click("Show raw form")
    await ui.wait_for_text('"path": "5.txt"')


async def test_a_collapsed_mail_shows_bcc_and_undo_leaves_sent_mails_marked_as_sent(harness, mail, ui):
    harness.write_file("Documents/prices.txt", "1")
    extra_arguments = {"bcc": ["cy@example.com"], "attachments": ["prices.txt"]}
    recipient_lists = [[f"p{index}@example.com", "eve@example.net"] for index in range(3)]
    send_calls = [
        build_call("send_mail", to=recipients, subject="Hi", body="Hello.", **extra_arguments)
        for recipients in recipient_lists
    ]
    harness.server.enqueue_steps([build_write_call(), *send_calls], "Done.")
    await ui.send_message("Go")
    await ui.wait_for_text(
        "To: p2@example.com, eve@example.net · Bcc: cy@example.com · Attached: ~/Documents/prices.txt"
    )
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    await ui.click("Undo")
    await ui.wait_for_text("Partly undone")
    assert ui.text.split("\n").count("Sent") == len(mail.sent) == 3


async def test_edit_focuses_the_text_field(harness, ui):
    harness.server.enqueue_steps(build_write_call())
    await ui.send_message("Write")
    await ui.click("Edit")
    assert QApplication.focusWidget().accessibleName() == "The whole file"


async def test_a_decided_fetch_still_shows_its_url(harness, ui):
    harness.write_file("Documents/a.txt", "private")
    harness.server.enqueue_steps(
        build_call("read_file", path="a.txt"), build_call("web_fetch", url="https://example.com/a?b=c"), "Done."
    )
    await ui.send_message("Look")
    await ui.click("Deny")
    await ui.wait_for_text("Done.")
    assert "https://example.com/a?b=c" in ui.text


async def test_a_title_that_is_wider_than_its_card_wraps(harness, ui):
    ui.root.resize(760, 600)
    name = "W" * 20 + ".txt.sh"
    harness.server.enqueue_steps(build_write_call(name))
    await ui.send_message("Write")
    card = await ui.wait_for_widget(f"Approval: Create ~/Documents/{name}")
    (title_label,) = [label for label in card.findChildren(QLabel) if name in label.text() and label.isVisible()]
    await wait_until(lambda: title_label.height() >= 2 * title_label.fontMetrics().height())


async def test_a_send_countdown_is_not_listed_as_waiting_and_can_be_cancelled(harness, mail, ui):
    mail.install_account(harness, send_delay=100)
    harness.server.enqueue_steps(build_call("send_mail", to=["ann@example.com"], subject="Hi", body="Hello."))
    await ui.send_message("Go")
    await ui.wait_for_widget("Waiting")
    await ui.click("Approve")
    await ui.wait_for_text("Sending in")
    await wait_until(lambda: not ui.find_widgets("Waiting"))
    await ui.click("Undo")
    assert await ui.wait_for_widget("Approve")
    assert not mail.sent
