"""Tests for keyboard order, accessibility roles, search hits and interrupted turns in the main window."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from desktop.agent.messages import ToolResult, UserMessage
from desktop.application.chats.service import ChatService
from desktop.ui.chat.timeline.rows import ThinkingRow
from tests.support.app_harness import MODELS, wait_until
from tests.support.model_steps import ScriptedReply, build_call


@pytest.mark.parametrize("key", [Qt.Key.Key_Tab, Qt.Key.Key_Backtab])
async def test_tab_reaches_undo_and_the_sidebar_in_a_reopened_chat(harness, ui, key):
    await harness.run_tool_calls(build_call("write_file", path="a.txt", content="a"))
    ui.root.open_chat(harness.session.id)
    await ui.wait_for_widget("Undo")
    focused_names = set()
    for _ in range(40):
        QTest.keyClick(QApplication.focusWidget(), key)
        focused_names.add(QApplication.focusWidget().accessibleName())
    assert {"Undo", "Settings", "New chat", "Message"} <= focused_names
    viewport = ui.root.chat_pane.transcript.viewport()
    tops = [child.y() for child in viewport.children() if child.isWidgetType() and child.isVisible()]
    assert len(tops) > 2
    assert tops == sorted(tops)
    assert QAccessible.queryAccessibleInterface(await ui.wait_for_widget("Settings")).role() == QAccessible.Role.Button


async def test_a_message_sets_a_waiting_card_aside(harness, ui):
    call = build_call("write_file", path="a.txt", content="a")
    harness.server.enqueue_steps(ScriptedReply(calls=[call], thinking="Hm"), "Press Approve.")
    await ui.send_message("Write")
    await ui.wait_for_text("Only Approve approves")
    assert "Thinking…" not in ui.text
    await ui.send_message("Yes, go ahead")
    await ui.wait_for_text("Set aside")
    assert "Denied" not in ui.text
    assert "Only Approve approves" not in ui.text
    assert ui.root.chat_pane.session.history.find_last(ToolResult).status == "skipped"
    assert not (harness.documents / "a.txt").exists()


@pytest.mark.parametrize("model", MODELS)
async def test_stop_keeps_the_thinking_and_the_chat_continues(harness, ui, model):
    session = ui.root.chat_pane.session
    session.model = model
    reply = ScriptedReply("Text", thinking="A long thought. " * 20, pause_at_event=10)
    harness.server.enqueue_steps(reply, "Second answer.")
    await ui.send_message("Think")
    await wait_until(lambda: session.partial_reply.thinking_chunks)
    await ui.click("Stop")
    await ui.wait_for_text("Stopped.")
    reply.release.set()
    assert [row.text[:6] for row in ui.root.chat_pane.timeline.get_rows() if isinstance(row, ThinkingRow)] == ["A long"]
    await ui.send_message("Again")
    await ui.wait_for_text("Second answer.")


async def test_search_finds_card_text_and_lists_a_chat_once(harness):
    call = build_call("write_file", path="a.txt", content="A zeppelin\n")
    await harness.run_turn("Plan the trip", call, "- See *the* [trip](https://example.org) | **now**")
    service = ChatService(harness.assistant)
    assert [hit.snippet for hit in await service.search_chats("trip")] == ["See the trip now"]
    assert [hit.matched_word for hit in await service.search_chats("zeppelin")] == ["zeppelin"]


async def test_the_sidebar_scrolls_to_a_new_chat(harness, ui):
    for index in range(40):
        harness.assistant.chats.append_message(f"c{index}", UserMessage(f"Chat {index}"), MODELS[2])
    ui.root.open_chat()
    chat_list = ui.root.sidebar.chat_list
    chat_list.scrollToBottom()
    harness.server.enqueue_steps("Hello.")
    await ui.send_message("Newest")
    item = await wait_until(lambda: chat_list.items_by_chat_id.get(ui.root.chat_pane.session.id))
    assert chat_list.viewport().rect().contains(chat_list.visualItemRect(item).center())
