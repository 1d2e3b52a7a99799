"""Data that the released version stored must open whole and keep working."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from desktop.agent.approval.policy import Grant
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import Attachment, UserMessage
from desktop.application.assistant import Assistant
from desktop.application.chats.drafts import DraftStore
from desktop.application.chats.export import export_json
from desktop.store.codec import FORMAT_VERSION, dump_json
from desktop.store.database import StoreError
from desktop.store.message_codecs import MESSAGE_CODECS
from desktop.store.message_tree import MessageTree
from desktop.store.search import search_chats
from desktop.tools.mail.accounts import oauth
from desktop.tools.memory.toolbox import MemoryToolbox
from tests.support.app_harness import MODELS
from tests.support.mail_fixtures import mail as mail
from tests.support.mcp_fixtures import SUPPORT_DIRECTORY, connect_mcp_servers
from tests.support.model_steps import build_call
from tests.support.released_data import install_released_data, read_fixture
from tests.support.schedule_fixtures import list_schedules

CHAT_IDS = ["binned", "branches", "files", "grants", "journal", "mail", "values", "waiting"]


@pytest.fixture
def released_app(harness):
    install_released_data(harness.home)
    return harness


def open_chat(app, chat_id):
    app._session = app.assistant.open_session(chat_id)
    return app.session


def execute_sql(app, database_name, sql):
    with closing(sqlite3.connect(app.home / ".sayso" / database_name, autocommit=True)) as connection:
        return connection.execute(sql).fetchall()


async def get_actions(app, chat_id):
    return (await app.assistant.load_tool_services()).journal.list_actions(chat_id)


async def test_every_chat_exports_as_it_did_in_the_release(released_app):
    chats = released_app.assistant.chats
    assert sorted(chat.id for chat in [*chats.list_chats(), *chats.list_chats(is_trashed=True)]) == CHAT_IDS
    for chat_id in CHAT_IDS:
        expected = read_fixture(f"exports/{chat_id}.json", released_app.home)
        assert export_json(chats.get_chat(chat_id), chats.load_messages(chat_id)) == expected


async def test_every_message_is_encoded_as_it_was_in_the_release(released_app):
    rows = execute_sql(released_app, "chats.db", "SELECT kind, body FROM messages")
    assert len({kind for kind, _ in rows}) == 9
    for kind, body in rows:
        encoded_kind, encoded_body = MESSAGE_CODECS.encode_value(MESSAGE_CODECS.decode_value(kind, json.loads(body)))
        assert encoded_kind == kind
        assert dump_json(encoded_body) == body


async def test_flags_branches_drafts_and_search_are_intact(released_app):
    assistant = released_app.assistant
    first_chat = assistant.chats.list_chats()[0]
    assert first_chat.id == "branches"
    assert first_chat.title == "Two versions"
    assert first_chat.is_pinned
    assert [chat.id for chat in assistant.chats.list_chats() if chat.is_awaiting_approval] == ["waiting"]
    assert [(hit.chat_id, hit.snippet) for hit in search_chats(assistant.database, "first answer")] == [
        ("branches", "First answer.")
    ]
    session = open_chat(released_app, "branches")
    expected_draft = UserMessage("Unsent text", (Attachment("unsent.txt", text="unsent file"),))
    assert DraftStore(assistant, "new").load_draft(session) == expected_draft
    assistant.switch_branch(session, MessageTree(assistant.database, "branches").find_sibling_leaf(0, -1))
    assert session.history.messages[-1].text == "First answer."


@pytest.mark.parametrize(
    ("chat_id", "is_private"), [("branches", False), ("grants", True), ("mail", True), ("values", True)]
)
async def test_the_private_data_flag_is_intact(released_app, chat_id, is_private):
    session = open_chat(released_app, chat_id)
    assert session.history.get_taint_state().has_private_data == is_private
    await released_app.run_turn("Continue.", "Continued.")
    assert session.history.get_taint_state().has_private_data == is_private


@pytest.mark.parametrize("model", MODELS)
async def test_every_chat_continues(released_app, model):
    for chat_id in CHAT_IDS:
        open_chat(released_app, chat_id).model = model
        result = await released_app.run_turn("Continue.", "Continued.")
        assert result.reason == "answer", (chat_id, result.notices)


async def test_the_waiting_card_returns_with_its_edit_and_can_be_approved(released_app):
    open_chat(released_app, "waiting")
    result = await released_app.run_turn(None, "Done.", answer=[ApprovalResponse("approve")])
    assert "edited on the card" in result.approval_requests[0].format_text()
    assert (released_app.documents / "waiting.txt").read_text() == "edited on the card\n"


async def test_every_kind_of_file_change_is_undone(released_app):
    assert await released_app.assistant.undo_actions(await get_actions(released_app, "files")) == []
    documents = released_app.documents
    for name in ("edited.txt", "moved.txt", "copied.txt", "trashed.txt", "removed.txt", "old/inner.txt"):
        assert (documents / name).read_text() == f"original {Path(name).stem}\n"
    assert not {"new", "copy.txt", "link"} & set(os.listdir(documents))
    assert not list((released_app.home / ".local/share/Trash").glob("*/*"))


async def test_expired_undone_and_interrupted_actions_reach_the_model(released_app):
    assert [(action.kind, action.state) for action in await get_actions(released_app, "journal")] == [
        ("expired", "final"),
        ("files", "undone"),
        ("files", "undone"),
    ]
    open_chat(released_app, "journal")
    await released_app.run_turn("Continue.", "Continued.")
    new_messages = str(released_app.session.history.messages[-6:])
    assert "Edit ~/Documents/undone.txt" in new_messages
    assert "Create crashed.txt" in new_messages


async def test_mailbox_changes_and_the_draft_are_undone(harness, mail):
    install_released_data(harness.home, mail)
    conflicts = await harness.assistant.undo_actions(await get_actions(harness, "mail"))
    assert conflicts == ["Send “Hello” to bob@example.com and 1 more: this cannot be taken back."]
    assert {message.subject: message.flags for message in mail.list_messages()} == {"Receipt": set(), "Question": set()}
    assert mail.list_messages("Drafts") == []
    assert "Receipts" not in mail.list_folders()


async def test_the_note_and_the_schedule_are_intact_and_can_be_undone(released_app):
    note_store = (await released_app.assistant.get_toolbox(MemoryToolbox)).note_store
    assert [entry.text for entry in note_store.search_notes("oolong")] == ["The user drinks oolong."]
    (schedule,) = await list_schedules(released_app)
    assert schedule.definition.prompt == "Write the café brief."
    assert schedule.definition.when == "0 9 * * 1-5"
    assert schedule.definition.grants == (Grant("write", str(released_app.home / "Other"), "change files in ~/Other"),)
    *earlier_actions, replacement = await get_actions(released_app, "grants")
    assert await released_app.assistant.undo_actions([replacement]) == []
    assert [schedule.definition.when for schedule in await list_schedules(released_app)] == ["0 8 * * 1-5"]
    assert await released_app.assistant.undo_actions(earlier_actions) == []
    assert await list_schedules(released_app) == []
    assert note_store.search_notes("oolong") == []


async def test_the_directory_grant_and_the_mcp_grant_are_valid(released_app, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("MCP_SCRIPT", str(SUPPORT_DIRECTORY / "mcp_server.py"))
    monkeypatch.setenv("MCP_OPTIONS", str(released_app.write_file("mcp.json", "{}")))
    server = {"command": "python3", "args": ["${env:MCP_SCRIPT}", "${env:MCP_OPTIONS}"], "env": {"MODE": "test"}}
    await connect_mcp_servers(released_app, notes=server)
    open_chat(released_app, "grants")
    result = await released_app.run_tool_calls(
        [build_call("notes__do"), build_call("read_file", path="~/Other/plan.txt")]
    )
    assert result.approval_requests == []
    assert [tool_result.status for tool_result in result.results] == ["done", "done"]


def test_oauth_tokens_are_read_and_written_with_the_released_keys():
    text = '{"refresh": "dummy-refresh", "client_secret": "dummy-secret"}'
    assert oauth.decode_tokens(text) == oauth.OAuthTokens(refresh="dummy-refresh", client_secret="dummy-secret")
    assert oauth.encode_tokens(oauth.decode_tokens(text)) == text


async def test_a_newer_format_version_is_refused_and_left_unchanged(released_app):
    execute_sql(released_app, "chats.db", f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    path = released_app.home / ".sayso" / "chats.db"
    content = path.read_bytes()
    with pytest.raises(StoreError, match=r"newer Sayso\. Upgrade"):
        Assistant()
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("assignment", "expected_error"),
    [
        ("kind = 'Future'", "newer Sayso"),
        ("body = json_set(body, '$.items[0].preview.kind', 'future')", "newer Sayso"),
        ("body = json_remove(body, '$.outcome')", "damaged"),
        ("body = '[]'", "damaged"),
        ("body = body || '{}'", "damaged"),
    ],
)
async def test_an_unknown_kind_is_newer_and_a_malformed_body_is_damaged(released_app, assignment, expected_error):
    execute_sql(released_app, "chats.db", f"UPDATE messages SET {assignment} WHERE kind = 'Decision'")
    with pytest.raises(StoreError, match=expected_error):
        open_chat(released_app, "files")
