"""The event loop keeps running, and nothing is lost, while another connection holds a write lock or a write fails."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import pytest

from desktop.agent.approval.policy import Grant
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import ApprovalDecision, Reply, UserMessage
from desktop.agent.session import ChatError
from desktop.store.chats import ChatStore
from desktop.store.database import Database, StoreError
from desktop.store.message_tree import MessageTree, has_forks
from desktop.store.migrations import MIGRATIONS
from tests.support.app_harness import wait_until
from tests.support.model_steps import ScriptedReply, build_call


def connect_to_database(app, name="chats.db"):
    return closing(sqlite3.connect(app.assistant.data_directory / name, autocommit=True, timeout=60))


def execute_sql(app, sql):
    with connect_to_database(app) as connection:
        return connection.execute(sql).fetchall()


@contextmanager
def hold_write_lock(app, name="chats.db"):
    """The lock is released on the event loop's thread, so a write that waited there would time out and fail."""
    with connect_to_database(app, name) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def reject_inserts(app, kind):
    condition = f"WHEN new.kind = '{kind}' BEGIN SELECT raise(ABORT, 'simulated failure'); END"
    execute_sql(app, f"CREATE TRIGGER reject BEFORE INSERT ON messages {condition}")


async def test_reads_see_writes_that_are_waiting_for_the_lock(harness):
    assistant = harness.assistant
    chats = assistant.chats
    grants = assistant.grants
    chats.append_message("old", UserMessage("First version"), "a/b")
    grants.add_grant(None, Grant("read", "/revoked"))
    assistant.ui_state.set_value("cleared", "text")
    await assistant.database.write_queue.flush()

    def assert_current_state():
        assert [(chat.id, chat.title) for chat in chats.list_chats()] == [("old", "Renamed"), ("new", "Question")]
        assert [chat.id for chat in chats.list_chats(is_trashed=True)] == ["binned"]
        assert chats.load_messages("old") == [UserMessage("Second version"), Reply("Answer")]
        assert has_forks(assistant.database, "old")
        assert MessageTree(assistant.database, "old").get_fork_versions() == {0: (1, 2)}
        assert grants.get_chat_grants("new") == [Grant("search")]
        assert assistant.ui_state.get_value("zoom") == "2"
        assert assistant.ui_state.get_value("cleared") == ""

    with hold_write_lock(harness):
        chats.update_chat("old", head=None, title="Renamed", pinned=True)
        chats.append_message("old", UserMessage("Second version"), "a/b")
        chats.append_message("old", Reply("Answer"), "a/b")
        chats.append_message("new", UserMessage("Question"), "a/b")
        chats.append_message("binned", UserMessage("Discard"), "a/b")
        chats.update_chat("binned", binned=True)
        grants.add_grant("new", Grant("search"))
        grants.add_grant("new", Grant("write", "/revoked"))
        for stored_grant in grants.list_grants():
            if stored_grant.grant.target == "/revoked":
                grants.revoke_grant(stored_grant.id)
        for name, value in (("zoom", "1"), ("zoom", "2"), ("cleared", "")):
            assistant.ui_state.set_value(name, value)
        assert_current_state()
        with pytest.raises(StoreError, match="not saved yet"):
            chats.update_chat("old", head=MessageTree(assistant.database, "old").branch_ids[-1])
        assert execute_sql(harness, "SELECT count(*) FROM messages") == [(1,)]
    await assistant.database.write_queue.flush()
    assert execute_sql(harness, "SELECT count(*) FROM messages") == [(5,)]
    assert_current_state()


async def test_reads_are_consistent_while_the_writer_commits(harness):
    chats = harness.assistant.chats
    expected = []
    for index in range(200):
        expected.append(UserMessage(str(index)))
        chats.append_message("chat", expected[-1], "a/b")
        assert chats.load_messages("chat") == expected


async def test_an_approved_call_runs_only_after_its_decision_is_committed(harness):
    session = harness.session
    path = harness.documents / "a.txt"
    turn_task = asyncio.ensure_future(
        harness.run_tool_calls(build_call("write_file", path="a.txt", content="new"), answer=None)
    )
    await wait_until(lambda: session.pending_approvals)
    with hold_write_lock(harness):
        session.pending_approvals[0].response.set_result(ApprovalResponse("approve"))
        await wait_until(lambda: session.history.find_last(ApprovalDecision))
        # A whole undo cycle takes the journal's lock on a worker thread, as the tool would have done by now.
        for _ in range(20):
            await harness.assistant.undo_actions([])
        assert not path.exists()
    await turn_task
    assert path.read_text() == "new"


async def test_a_failed_write_ends_the_turn_before_anything_runs_and_is_retried_in_order(harness):
    session = harness.session
    reject_inserts(harness, "Decision")
    result = await harness.run_turn("Write it.", build_call("write_file", path="a.txt", content="new"))
    assert result.reason == "error"
    assert ["simulated failure" in notice.text for notice in result.notices] == [True]
    assert not (harness.documents / "a.txt").exists()
    assert execute_sql(harness, "SELECT kind FROM messages ORDER BY id DESC LIMIT 1") == [("Reply",)]

    execute_sql(harness, "DROP TRIGGER reject")
    assert (await harness.run_turn("Continue.", "Done.")).reason == "answer"
    await harness.restart_app()
    assert harness.session.history.messages == session.history.messages
    assert not (harness.documents / "a.txt").exists()


async def test_a_message_that_cannot_be_stored_is_not_sent_and_blocks_no_other_write(harness):
    session = harness.session
    reject_inserts(harness, "User")
    assert (await harness.run_turn("Hello.")).reason == "error"
    assert harness.server.requests == []
    harness.assistant.ui_state.set_value("zoom", "2")
    await harness.assistant.database.write_queue.flush("zoom")
    with pytest.raises(StoreError, match="simulated failure"):
        await harness.assistant.chats.flush(session.id)
    execute_sql(harness, "DROP TRIGGER reject")
    await harness.restart_app()
    assert harness.session.history.messages[0] == UserMessage("Hello.")


async def test_a_message_sent_while_the_last_writes_wait_gets_its_reply(harness):
    session = harness.session
    paused_reply = ScriptedReply("One.", pause_at_event=-1)
    turn_task = asyncio.ensure_future(harness.run_turn("First.", paused_reply, "Two."))
    await wait_until(lambda: session.partial_reply.text_chunks)
    await harness.assistant.chats.flush(session.id)
    with hold_write_lock(harness):
        paused_reply.release.set()
        # The two pending writes are the reply and the update of the `waiting` column.
        await wait_until(lambda: len(harness.assistant.database.write_queue.get_pending(session.id)) == 2)
        session.send_message(UserMessage("Second."))
    assert [reply.text for reply in (await turn_task).get_added_messages(Reply)] == ["One.", "Two."]


async def test_a_chat_stays_locked_until_its_writes_are_committed(harness):
    chats = harness.assistant.chats
    with closing(Database(chats.database.path, MIGRATIONS)) as other_database:
        with hold_write_lock(harness):
            for text in ("First", "Second"):
                with chats.lock_chat("chat"):
                    chats.append_message("chat", UserMessage(text), "a/b")
            with pytest.raises(ChatError, match="another Sayso"), ChatStore(other_database).lock_chat("chat"):
                pass
        await chats.flush("chat")
        with ChatStore(other_database).lock_chat("chat"):
            assert ChatStore(other_database).load_messages("chat") == [UserMessage("First"), UserMessage("Second")]


async def test_an_undo_is_reported_once_while_the_journal_is_locked(harness):
    await harness.run_tool_calls(build_call("write_file", path="a.txt", content="new"))
    await harness.undo_latest_turn()
    journal = (await harness.assistant.load_tool_services()).journal
    with hold_write_lock(harness, "journal.db"):
        assert journal.pop_undo_notices(harness.session.id) == ["Create ~/Documents/a.txt"]
        assert journal.pop_undo_notices(harness.session.id) == []
    await journal.database.write_queue.flush()
    assert journal.pop_undo_notices(harness.session.id) == []
