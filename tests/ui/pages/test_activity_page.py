from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from desktop.agent.tool import Context
from desktop.ui.pages import activity
from desktop.ui.pages.activity import ActivityPage
from tests.support.files_fixtures import create_files, read_tree_texts
from tests.support.model_steps import build_call
from tests.support.window_driver import open_page


async def test_changes_from_every_chat_are_listed_and_can_be_undone_after_a_restart(harness):
    await harness.run_turn("Make a list", build_call("write_file", path="<b>list.txt", content="milk"), "Done.")
    harness.new_chat()
    await harness.run_turn("Write a poem", build_call("write_file", path="poem.txt", content="roses"), "Done.")
    await harness.restart_app()
    async with open_page(harness, ActivityPage) as page:
        await page.wait_for_text("Today")
        assert page.text.index("poem.txt") < page.text.index("Create ~/Documents/<b>list.txt")
        requested_chat_ids = []
        page.root.chat_requested.connect(requested_chat_ids.append)
        await page.click("Open Write a poem")
        await page.click("Undo")
        await page.wait_for_text("Undone")
        assert read_tree_texts(harness.documents) == {"poem.txt": "roses"}
        assert requested_chat_ids == [harness.session.id]


async def test_undo_conflict_is_shown_and_undo_can_be_retried(harness):
    await harness.run_tool_calls(build_call("write_file", path="a.txt", content="theirs"))
    create_files(harness.documents, {"a.txt": "mine"})
    async with open_page(harness, ActivityPage) as page:
        await page.click("Undo")
        await page.wait_for_text("~/Documents/a.txt has changed since")
        create_files(harness.documents, {"a.txt": "theirs"})
        await page.click("Undo")
        await page.wait_for_text("Undone")
        assert "changed since" not in page.text
        assert read_tree_texts(harness.documents) == {}


async def test_page_refreshes_during_a_turn_and_removes_its_listener_when_closed(harness):
    async with open_page(harness, ActivityPage) as page:
        await page.wait_for_text("Nothing yet")
        await harness.run_tool_calls(build_call("write_file", path="a.txt", content="a"))
        await page.wait_for_text("Create ~/Documents/a.txt")
    assert harness.assistant.listeners == []


async def test_irreversible_actions_are_labelled_and_the_list_is_paginated(harness, monkeypatch):
    monkeypatch.setattr(activity, "PAGE_SIZE", 1)
    journal = (await harness.assistant.load_tool_services()).journal
    journal.expire_action(journal.begin_action(Context(), "files", "Edit a film", []))
    journal.finish_action(journal.begin_action(Context(), "sent", "Send a letter", []))
    async with open_page(harness, ActivityPage) as page:
        await page.wait_for_text("Sent")
        assert "Edit a film" not in page.text
        await page.click("Show more")
        await page.wait_for_text("Cannot be undone")
        assert not page.find_widgets("Undo")
        assert not page.find_widgets("Show more")


async def test_open_chat_shows_an_undo_made_on_the_activity_page(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"), "Done.")
    await ui.send_message("Write")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    await ui.wait_for_widget("Undo")
    await ui.click("Activity")
    await ui.wait_for_text("Today")
    await ui.click("Undo")
    await ui.wait_for_text("Undone")
    QTest.keyClick(ui.root, Qt.Key.Key_L, Qt.KeyboardModifier.ControlModifier)
    await ui.wait_for_text("Done.")
    await ui.wait_for_text("Undone")


async def test_a_job_is_undone_and_redone_as_a_whole_and_the_model_is_told(harness):
    create_files(harness.documents, {"old.txt": "old", "junk.txt": "junk", "edited.txt": "before"})
    original_tree = read_tree_texts(harness.documents)
    await harness.run_turn(
        "Tidy",
        build_call("write_file", path="new/a.txt", content="first"),
        build_call("write_file", path="new/a.txt", content="second"),
        build_call("write_file", path="edited.txt", content="after"),
        build_call("move_files", moves=[{"from": "old.txt", "to": "moved/"}]),
        build_call("copy_files", moves=[{"from": "edited.txt", "to": "copy.txt"}]),
        build_call("trash_files", paths=["junk.txt"]),
        "Done.",
    )
    changed_tree = read_tree_texts(harness.documents)
    async with open_page(harness, ActivityPage) as page:
        for _ in range(2):
            await page.click("Undo all")
            await page.wait_for_widget("Redo all")
            assert read_tree_texts(harness.documents) == original_tree
            await page.click("Redo all")
            await page.wait_for_widget("Undo all")
            assert read_tree_texts(harness.documents) == changed_tree
        await page.set_text("Filter", "zebra")
        await page.wait_for_text("Nothing matches")
    await harness.run_turn("Thanks", "Welcome.")
    assert "The user redid" in harness.server.requests[-1].text
    assert "The user undid" not in harness.server.requests[-1].text


async def test_redo_on_a_card_never_overwrites_later_work(harness, ui):
    path = harness.write_file("Documents/a.txt", "old")
    await harness.run_tool_calls(build_call("write_file", path="a.txt", content="new"))
    ui.root.open_chat(harness.session.id)
    await ui.click("Undo")
    await ui.wait_for_widget("Redo")
    path.write_text("mine")
    await ui.click("Redo")
    await ui.wait_for_text("changed after the undo")
    assert path.read_text() == "mine"
