import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage, QInputMethodEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QApplication,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QTextEdit,
    QWidget,
)

from desktop.agent.messages import UserMessage
from desktop.ui.pages.registry import FULL_WIDTH_PAGES, SETTINGS_PAGES
from desktop.ui.platform import crash_handler
from desktop.ui.widgets.theme import theme
from tests.support.app_harness import MODELS, wait_until
from tests.support.model_steps import ScriptedFailure, ScriptedReply, build_call
from tests.support.window_driver import open_window

CONTROL_TYPES = (QAbstractButton, QAbstractItemView, QComboBox, QLineEdit, QPlainTextEdit, QTextEdit)


async def choose_picker_option(ui, name, query):
    await ui.set_text(name, query)
    editor = await ui.wait_for_widget(name)
    await wait_until(lambda: editor.parent().options and query.split()[0] in repr(editor.parent().options[0]))
    QTest.keyClick(editor, Qt.Key.Key_Return)


async def complete_turn(harness, ui, question, answer):
    harness.server.enqueue_steps(answer)
    await ui.send_message(question)
    await wait_until(lambda: answer in ui.text and not ui.root.chat_pane.session.is_running)


async def test_enter_does_not_send_while_an_input_method_is_composing(ui):
    editor = await ui.wait_for_widget("Message")
    await wait_until(editor.hasFocus)
    editor.setPlainText("今日は")
    QApplication.sendEvent(editor, QInputMethodEvent("はれ", []))
    QTest.keyClick(editor, Qt.Key.Key_Return)
    assert not ui.root.chat_pane.session.is_running
    assert editor.toPlainText() == "今日は"


async def test_provider_error_offers_recovery_buttons_and_keeps_the_message(harness, ui):
    harness.server.enqueue_steps(ScriptedFailure(401), "Hello.")
    await ui.send_message("Are you there?")
    await ui.wait_for_widget("Enter the key")
    await ui.click("Try again")
    await ui.wait_for_text("Hello.")
    assert "Are you there?" in harness.server.requests[-1].text
    assert not ui.find_widgets("Try again")


async def test_stop_keeps_the_partial_reply(harness, ui):
    harness.server.enqueue_steps(ScriptedReply("So far, and no further than this.", pause_at_event=2))
    await ui.send_message("Go")
    await ui.wait_for_text("So far")
    await ui.click("Stop")
    await ui.wait_for_text("Stopped.")
    assert "So far" in ui.text
    assert not ui.find_widgets("Stop")
    assert ui.find_widgets("Copy reply")
    assert ui.find_widgets("Answer again")


async def test_continue_resumes_after_the_step_limit(harness, ui):
    harness.configure_settings(max_steps=1)
    harness.server.enqueue_steps(build_call("list_files", path="."), "Finished.")
    await ui.send_message("Go")
    await ui.click("Continue")
    await ui.wait_for_text("Finished.")
    assert len(harness.server.requests) == 2


async def test_the_model_can_change_in_the_middle_of_a_chat(harness, ui):
    await complete_turn(harness, ui, "One", "First.")
    await ui.click("Model")
    await choose_picker_option(ui, "Find a model", "claude-sonnet-5-6")
    await complete_turn(harness, ui, "Two", "Second.")
    assert harness.server.requests[-1].format == "anthropic"
    assert harness.assistant.settings.current.model == MODELS[0]


async def test_chats_run_concurrently_and_the_sidebar_shows_their_states(harness, ui):
    harness.server.enqueue_steps(
        build_call("write_file", path="a.txt", content="a"), ScriptedReply("Slowly, slowly, slowly.", pause_at_event=2)
    )
    await ui.send_message("Waits")
    await ui.wait_for_widget("Approve")
    await ui.click("New chat")
    await ui.send_message("Works")
    chat_list = ui.root.sidebar.chat_list

    def get_chat_states():
        return {
            item.text(): item.data(Qt.ItemDataRole.AccessibleDescriptionRole)
            for item in chat_list.items_by_chat_id.values()
        }

    await wait_until(lambda: get_chat_states() == {"Waits": "Waiting for you", "Works": "Working"})
    await ui.wait_for_text("Slowly")
    await ui.send_message("And this")
    await ui.wait_for_text("Queued")
    await ui.click("Waiting")
    await ui.click("Review Create ~/Documents/a.txt")
    assert await ui.wait_for_widget("Approve")


async def test_chat_is_renamed_trashed_and_restored(harness, ui):
    await complete_turn(harness, ui, "One", "First.")
    chat_list = ui.root.sidebar.chat_list
    chat_list.setCurrentItem(await wait_until(lambda: chat_list.item(1)))
    QTest.keyClick(chat_list, Qt.Key.Key_F2)
    editor = chat_list.findChild(QLineEdit)
    editor.setText("Taxes")
    QTest.keyClick(editor, Qt.Key.Key_Return)
    await ui.wait_for_text("Taxes")
    chat_list.setCurrentRow(1)
    QTest.keyClick(chat_list, Qt.Key.Key_Delete)
    await ui.click("Bin")
    assert harness.assistant.chats.list_chats() == []
    await ui.click("Restore Taxes")
    assert await wait_until(harness.assistant.chats.list_chats)


async def test_search_jumps_to_a_hit_in_another_chat(harness, ui):
    await complete_turn(harness, ui, "One", "The ferry leaves at noon.")
    await ui.click("New chat")
    await ui.click("Search")
    await choose_picker_option(ui, "Search chats, files and mail", "ferry")
    await ui.wait_for_text("The ferry leaves")
    assert await wait_until(lambda: ui.find_widgets("Reply")[0].extraSelections())


async def test_editing_a_message_offers_to_undo_the_previous_branch(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"), "Written.", "Just talking.")
    await ui.send_message("Write it")
    await ui.click("Approve")
    await ui.wait_for_widget("Copy reply")
    await wait_until(lambda: not ui.root.chat_pane.session.is_running)
    await ui.click("Change this message")
    await ui.send_message("Only talk")
    await ui.wait_for_text("you are leaving changed things: Create ~/Documents/a.txt")
    ui.root.chat_pane.banner.dismiss_prompt("Undo")
    await wait_until(lambda: "Just talking." in ui.text and not ui.root.chat_pane.session.is_running)
    assert "2 of 2" in ui.text
    assert not list(harness.documents.iterdir())
    assert "Write it" not in harness.server.requests[-1].text
    await ui.click("Earlier version")
    await ui.wait_for_text("Written.")


async def test_reply_is_regenerated_with_another_model(harness, ui):
    await complete_turn(harness, ui, "One", "First.")
    harness.server.enqueue_steps("Better.")
    await ui.click("Answer again")
    await choose_picker_option(ui, "Find a model", "claude-sonnet-5-6")
    await ui.wait_for_text("Better.")
    assert "First." not in ui.text + harness.server.requests[-1].text
    assert harness.server.requests[-1].format == "anthropic"


async def test_a_draft_survives_a_restart(harness):
    async with open_window(harness) as ui:
        await ui.set_text("Message", "Half a thought")
    await harness.close()
    async with open_window(harness) as ui:
        assert (await ui.wait_for_widget("Message")).toPlainText() == "Half a thought"


async def test_pasted_files_and_pictures_are_attached_and_sent(harness, ui):
    file_data = QMimeData()
    image_data = QMimeData()
    file_data.setUrls(
        [
            QUrl.fromLocalFile(str(path))
            for path in (harness.write_file("a.txt", "the contents"), harness.home / "gone.txt")
        ]
    )
    image = QImage(8, 8, QImage.Format.Format_RGB32)
    image.fill(0)
    image_data.setImageData(image)
    editor = await ui.wait_for_widget("Message")
    editor.insertFromMimeData(image_data)
    editor.insertFromMimeData(file_data)
    await ui.wait_for_text("does not exist")
    await ui.wait_for_widget("Remove a.txt")
    await ui.wait_for_widget("Remove Pasted image.png")
    await complete_turn(harness, ui, "Look", "Seen.")
    assert "the contents" in harness.server.requests[-1].text
    assert "data:image/" in harness.server.requests[-1].text


@pytest.mark.parametrize("page", [*SETTINGS_PAGES, *FULL_WIDTH_PAGES])
async def test_every_control_on_every_page_has_an_accessible_name(harness, ui, page):
    if page == "Welcome":
        harness.configure_settings(model="")
    ui.root.open_page(page)
    await wait_until(lambda: ui.root.page_panel.page and ui.root.page_panel.page.body_layout.count())
    controls = [
        widget for widget in ui.root.findChildren(QWidget) if isinstance(widget, CONTROL_TYPES) and widget.isVisible()
    ]
    assert [widget for widget in controls if not widget.accessibleName() and not widget.parent().accessibleName()] == []


@pytest.mark.parametrize("zoom", [1, 2])
async def test_a_card_fits_a_small_window_at_twice_the_text_size(harness, ui, zoom):
    harness.server.enqueue_steps(build_call("write_file", path="مرحبا 東京 " * 6 + ".txt", content="שלום עולם\n"))
    await ui.send_message("שלום 東京")
    await ui.wait_for_widget("Approve")
    theme.apply_theme(zoom=zoom)
    ui.root.resize(800, 600)

    def is_button_fully_visible(name):
        button = ui.find_widgets(name)[-1]
        is_inside_window = ui.root.rect().contains(button.rect().translated(button.mapTo(ui.root, QPoint())))
        return is_inside_window and button.width() >= button.sizeHint().width()

    assert await wait_until(
        lambda: ui.find_widgets("Deny") and all(map(is_button_fully_visible, ("Approve", "Edit", "Deny", "Stop")))
    )
    assert (ui.root.width(), ui.root.height()) == (800, 600)


async def test_settings_error_is_shown_with_its_line_number(harness, ui):
    harness.settings_path.write_text("\nmax_steps = many\n")
    ui.root.reload_settings()
    assert "line 2" in ui.text


async def test_uncaught_exception_shows_a_dialog_and_the_window_keeps_working(harness, ui):
    crash_handler.report_exception(ValueError("<b>odd</b>"))
    (dialog,) = [widget for widget in QApplication.topLevelWidgets() if widget.objectName() == "problem"]
    assert "ValueError: <b>odd</b>" in type(ui)(dialog).text
    dialog.accept()
    await complete_turn(harness, ui, "One", "Still here.")


async def test_a_drafts_attachments_stay_with_it_across_chats_and_restarts(harness):
    async with open_window(harness) as ui:
        await complete_turn(harness, ui, "One", "First.")
        chat_id = ui.root.chat_pane.session.id
        ui.root.chat_pane.composer.attach_paths([str(harness.write_file("a.txt", "the contents"))])
        await ui.wait_for_widget("Remove a.txt")
        await ui.click("New chat")
        assert not ui.find_widgets("Remove a.txt")
    await harness.close()
    async with open_window(harness) as ui:
        ui.root.open_chat(chat_id)
        await complete_turn(harness, ui, "Two", "Second.")
        assert "the contents" in harness.server.requests[-1].text
        await ui.click("New chat")
        ui.root.open_chat(chat_id)
        assert ui.root.chat_pane.composer.message == UserMessage("")


@pytest.mark.parametrize("exit_action", ["send", "cancel", "leave"])
async def test_editing_an_earlier_message_keeps_the_draft(harness, ui, exit_action):
    await complete_turn(harness, ui, "One", "First.")
    chat_id = ui.root.chat_pane.session.id
    editor = await ui.wait_for_widget("Message")
    await ui.set_text("Message", "Half a thought")
    await ui.click("Change this message")
    assert editor.toPlainText() == "One"
    if exit_action == "send":
        await complete_turn(harness, ui, "Uno", "Primero.")
    elif exit_action == "cancel":
        await ui.click("Cancel")
    else:
        await ui.click("New chat")
        ui.root.open_chat(chat_id)
        await ui.click("Cancel")
    await wait_until(lambda: editor.toPlainText() == "Half a thought")


async def test_draft_after_a_queued_message_survives_switching_chats(harness, ui):
    harness.server.enqueue_steps(ScriptedReply("Slowly, slowly, slowly.", pause_at_event=2))
    await ui.send_message("One")
    await ui.wait_for_text("Slowly")
    chat_id = ui.root.chat_pane.session.id
    await ui.send_message("Queued")
    await ui.set_text("Message", "Half a thought")
    await ui.click("New chat")
    assert (await ui.wait_for_widget("Message")).toPlainText() == ""
    ui.root.open_chat(chat_id)
    assert (await ui.wait_for_widget("Message")).toPlainText() == "Half a thought"


async def test_enter_immediately_after_typing_selects_from_the_new_query(harness, ui):
    await ui.click("Model")
    await ui.set_text("Find a model", "claude-sonnet-5-6")
    QTest.keyClick(ui.find_widgets("Find a model")[-1], Qt.Key.Key_Return)
    await wait_until(lambda: ui.root.chat_pane.session.model == MODELS[0])


async def test_the_chats_shortcuts_work_from_a_page(ui):
    await ui.click("Settings")
    await ui.wait_for_widget("Add a provider")
    QTest.keyClick(ui.root, Qt.Key.Key_F, Qt.KeyboardModifier.ControlModifier)
    assert (await ui.wait_for_widget("Find in this chat")).hasFocus()


async def test_narrow_window_hides_the_sidebar_after_navigation(ui):
    ui.root.resize(600, 600)
    await ui.click("Show or hide the sidebar")
    await ui.click("Activity")
    assert ui.root.sidebar.isHidden()


async def test_waiting_page_refreshes_on_a_new_approval_request(harness, ui):
    paused_reply = ScriptedReply(calls=[build_call("write_file", path="a.txt", content="a")], pause_at_event=1)
    harness.server.enqueue_steps(paused_reply)
    await ui.send_message("Write")
    ui.root.open_page("Waiting")
    await ui.wait_for_text("Nothing is waiting.")
    paused_reply.release.set()
    assert await ui.wait_for_widget("Review Create ~/Documents/a.txt")


async def test_a_chat_is_exported_from_its_menu(harness, ui):
    await complete_turn(harness, ui, "One", "First.")
    await ui.click("Chat options")
    menu = ui.root.findChild(QMenu)
    next(action for action in menu.actions() if "Markdown" in action.text()).trigger()
    menu.close()
    path = harness.home / "One.md"
    dialog = ui.root.findChild(QFileDialog)
    dialog.filesSelected.emit([str(path)])
    dialog.reject()
    await wait_until(lambda: path.exists() and "First." in path.read_text())


async def test_tab_moves_focus_from_the_navigation_list_into_the_page(ui):
    await ui.click("Settings")
    await ui.click("General")
    first_button = await ui.wait_for_widget("Add a folder")
    QTest.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
    assert QApplication.focusWidget() is first_button


async def test_sent_attachment_shows_the_text_that_the_model_received(harness, ui):
    ui.root.chat_pane.composer.attach_paths([str(harness.write_file("a.txt", "<b>the contents</b>"))])
    await ui.wait_for_widget("Remove a.txt")
    await complete_turn(harness, ui, "Read it", "Done.")
    await ui.click("Open a.txt")
    assert (await ui.wait_for_widget("The text")).toPlainText().startswith("<b>the contents</b>\n")
    await ui.click("Close")
    assert not ui.find_widgets("The text")


async def test_long_attachment_names_do_not_widen_a_narrow_window(harness, ui):
    names = [f"{'a long name ' * 8}{number}.txt" for number in range(3)]
    ui.root.chat_pane.composer.attach_paths([str(harness.write_file(name, "text")) for name in names])
    await ui.wait_for_widget(f"Remove {names[-1]}")
    assert ui.root.chat_pane.minimumSizeHint().width() <= ui.root.minimumWidth()


async def test_a_file_dropped_on_the_conversation_is_attached(harness, ui):
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(harness.write_file("a.txt", "the contents")))])
    drag_arguments = (
        QPointF(600, 200),
        Qt.DropAction.CopyAction,
        mime_data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    for event_class in (QDragEnterEvent, QDropEvent):
        QApplication.sendEvent(ui.root.windowHandle(), event_class(*drag_arguments))
    assert await ui.wait_for_widget("Remove a.txt")


async def test_files_are_attached_in_order_and_a_directory_path_is_inserted_as_text(harness, ui):
    paths = [
        harness.write_file("long.txt", "many words\n" * 100_000),
        harness.documents,
        harness.write_file("short.txt", "a"),
    ]
    ui.root.chat_pane.composer.attach_paths(list(map(str, paths)))
    await ui.wait_for_widget("Send")
    message = ui.root.chat_pane.composer.message
    assert (message.text, [file.name for file in message.attachments]) == ("~/Documents", ["long.txt", "short.txt"])


async def test_right_to_left_message_is_right_aligned(ui):
    await ui.set_text("Message", "שלום עולם!")
    editor = await ui.wait_for_widget("Message")
    assert editor.cursorRect().x() > editor.width() / 2


@pytest.mark.parametrize("page", [*SETTINGS_PAGES, *FULL_WIDTH_PAGES])
async def test_every_page_fits_a_small_window_at_twice_the_text_size(harness, page):
    harness.configure_settings(model="" if page == "Welcome" else MODELS[2])
    async with open_window(harness) as ui:
        theme.apply_theme(zoom=2)
        ui.root.resize(800, 600)
        ui.root.open_page(page)
        await wait_until(lambda: ui.root.page_panel.page and ui.root.page_panel.page.body_layout.count())
        page_widget = ui.root.page_panel.page
        await wait_until(lambda: "Trying the sandbox" not in ui.text and "Checking…" not in ui.text)
        await wait_until(lambda: page_widget.isVisible() and page_widget.body_layout.minimumSize().width() > 1)
        assert page_widget.body_layout.minimumSize().width() + 48 <= page_widget.viewport().width()


async def test_model_selected_during_an_approval_is_used_for_the_next_step(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"), "Written.")
    await ui.send_message("Write it")
    await ui.wait_for_widget("Approve")
    await ui.click("Model")
    await choose_picker_option(ui, "Find a model", "claude-sonnet-5-6")
    await wait_until(lambda: ui.root.chat_pane.session.model == MODELS[0])
    await ui.click("Approve")
    await ui.wait_for_text("Written.")
    assert [request.format for request in harness.server.requests] == ["chat", "anthropic"]


async def test_running_chat_keeps_its_model_when_the_default_changes(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"))
    await ui.send_message("Write it")
    await ui.wait_for_widget("Approve")
    harness.settings_path.write_text(
        f'model = "{MODELS[0]}"\n[providers.anthropic]\nkind = "anthropic"\nbase_url = "{harness.server.url}"'
    )
    ui.root.reload_settings()
    assert (harness.assistant.settings.current.model, ui.root.chat_pane.session.model) == (MODELS[0], MODELS[2])


async def test_message_can_be_edited_while_an_approval_is_pending(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"), "Just talking.")
    await ui.send_message("Write it")
    await ui.wait_for_widget("Approve")
    await ui.set_text("Message", "Unsent")
    await ui.click("Change this message")
    await ui.send_message("Only talk")
    await ui.wait_for_widget("Stop it and go on")
    for name in ("Dismiss", "Stop it and go on"):
        QTest.keyClick(ui.root.focusWidget(), Qt.Key.Key_Tab, Qt.KeyboardModifier.ShiftModifier)
        assert ui.root.focusWidget().accessibleName() == name
    await ui.click("Stop it and go on")
    await ui.wait_for_text("Just talking.")
    assert (await ui.wait_for_widget("Message")).toPlainText() == "Unsent"
    assert not list(harness.documents.iterdir())
    assert "Write it" not in harness.server.requests[-1].text


async def test_message_edit_survives_switching_chats_but_not_switching_branches(harness, ui):
    await complete_turn(harness, ui, "One", "First.")
    chat_id = ui.root.chat_pane.session.id
    editor = await ui.wait_for_widget("Message")
    await ui.set_text("Message", "Unsent")
    await ui.click("Change this message")
    await ui.set_text("Message", "One, improved")
    await ui.click("New chat")
    ui.root.open_chat(chat_id)
    assert editor.toPlainText() == "One, improved"
    await complete_turn(harness, ui, "One, improved", "Second.")
    await ui.wait_for_text("2 of 2")
    await ui.click("Change this message")
    await ui.click("Earlier version")
    await ui.wait_for_text("First.")
    assert await wait_until(lambda: not ui.root.chat_pane.branches.active_edit)
    assert editor.toPlainText() == "Unsent"


async def test_delete_key_trashes_the_current_chat_after_the_list_is_reordered(harness, ui):
    await complete_turn(harness, ui, "Older", "First.")
    older_chat_id = ui.root.chat_pane.session.id
    chat_list = ui.root.sidebar.chat_list
    await ui.click("New chat")
    await complete_turn(harness, ui, "Newer", "Second.")
    ui.root.open_chat(older_chat_id)
    harness.server.enqueue_steps(ScriptedReply("Slowly, slowly, slowly.", pause_at_event=2))
    await ui.send_message("Again")
    await ui.send_message("Queued")
    await wait_until(lambda: chat_list.item(1).text() == "Older")
    session = ui.root.chat_pane.session
    QTest.keyClick(chat_list, Qt.Key.Key_Delete)
    await wait_until(lambda: harness.assistant.chats.list_chats(is_trashed=True))
    await session.wait_until_finished()
    assert [chat_id.title for chat_id in harness.assistant.chats.list_chats(is_trashed=True)] == ["Older"]


async def test_settings_error_banner_is_dismissed_when_the_file_is_fixed(harness, ui):
    harness.settings_path.write_text("oops")
    ui.root.reload_settings()
    await ui.wait_for_text("line 1")
    harness.configure_settings()
    ui.root.reload_settings()
    assert "line 1" not in ui.text


async def test_idle_stream_shows_a_working_indicator(harness, ui, monkeypatch):
    monkeypatch.setattr("desktop.ui.chat.timeline.model.STREAM_IDLE_SECONDS", 0.1)
    harness.server.enqueue_steps(
        ScriptedReply(
            "I will write it.", [build_call("write_file", path="a.txt", content="a" * 200)], pause_at_event=-4
        )
    )
    await ui.send_message("Write it")
    await ui.wait_for_text("I will write it.")
    await ui.wait_for_text("Working…")


async def test_search_without_accents_finds_and_highlights_accented_text(harness, ui):
    await complete_turn(harness, ui, "One", "Some words. " * 30 + "Then Zürich.")
    await ui.click("New chat")
    await ui.click("Search")
    await ui.set_text("Search chats, files and mail", "zurich")
    editor = await ui.wait_for_widget("Search chats, files and mail")
    assert (await wait_until(lambda: [option.detail for option in editor.parent().options if option.detail]))[
        0
    ].endswith("Then Zürich.")
    QTest.keyClick(editor, Qt.Key.Key_Return)
    highlights = await wait_until(lambda: ui.find_widgets("Reply") and ui.find_widgets("Reply")[0].extraSelections())
    assert highlights[0].cursor.selectedText() == "Zürich"


async def test_open_page_reloads_after_an_external_settings_edit(harness, ui):
    ui.root.open_page("General")
    await ui.wait_for_widget("Standing instructions")
    harness.settings_path.write_text('instructions = "By hand."\n' + harness.settings_path.read_text())
    ui.root.reload_settings()
    await wait_until(
        lambda: [editor.toPlainText() for editor in ui.find_widgets("Standing instructions")] == ["By hand."]
    )
