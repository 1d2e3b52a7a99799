"""With an unresponsive server, other chats continue, Stop returns, and the stopped change is rolled back."""

import asyncio
import socket
import threading

import pytest

from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.mailbox import organizer
from desktop.tools.mail.sending import outbox
from tests.support.app_harness import wait_until
from tests.support.mail_fixtures import build_mail, extract_mail_ids, run_mail_search, serve_in_background
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.stalling_proxy import StallingProxy

MESSAGE_ARGUMENTS = {"to": ["me@example.org"], "subject": "Hi", "body": "Words."}


@pytest.fixture
def proxy(harness, mail, monkeypatch):
    """A proxy for the account's IMAP connections. The inbox has one message."""
    monkeypatch.setattr("desktop.tools.mail.cancellation.STOP_GRACE_SECONDS", 0)
    mail.add_messages(build_mail("a"))
    with serve_in_background(StallingProxy(mail.server.ports["imaps"])) as server:
        mail.install_account(harness, imap=f"imaps://127.0.0.1:{server.port}")
        yield server
        server.resume_forwarding()


def stall_before(monkeypatch, proxy, owner, function_name):
    """Stall the server when `owner.function_name` is next called."""
    original = getattr(owner, function_name)

    def stall_and_call(*args, **kwargs):
        monkeypatch.setattr(owner, function_name, original)
        proxy.stall()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, function_name, stall_and_call)


async def stop_when_stalled(harness, proxy, tool_call):
    """Return the call's result, which must arrive while the server is still stalled."""
    turn = asyncio.ensure_future(harness.run_turn("Do it.", tool_call))
    await wait_until(proxy.is_holding_data.is_set)
    harness.session.stop_turn()
    await wait_until(turn.done)
    return turn.result().results[0]


async def resume_and_wait_for_workers(proxy):
    proxy.resume_forwarding()
    await wait_until(lambda: all(thread.name != "mail-call" for thread in threading.enumerate()))


async def get_actions(harness):
    return (await harness.assistant.load_tool_services()).journal.list_actions(harness.session.id)


@pytest.mark.parametrize(("action", "stalled_method"), [("archive", "move_messages"), ("flag", "store_flag")])
async def test_a_stopped_change_is_not_in_effect_once_the_server_resumes(
    harness, mail, proxy, monkeypatch, action, stalled_method
):
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    stall_before(monkeypatch, proxy, ImapConnection, stalled_method)
    result = await stop_when_stalled(harness, proxy, build_call("organize_mail", ids=ids, action=action))
    assert result.status == "stopped"
    assert "0 of 1 mail were done" in result.content
    assert "Sayso reverses it" in result.content
    await resume_and_wait_for_workers(proxy)
    assert mail.take_snapshot() == before
    assert await get_actions(harness) == []


async def test_a_command_that_was_not_sent_before_stop_is_never_sent(harness, mail, proxy, monkeypatch):
    ids = extract_mail_ids(await run_mail_search(harness))
    stall_before(monkeypatch, proxy, organizer, "follow_moved_messages")
    result = await stop_when_stalled(harness, proxy, build_call("organize_mail", ids=ids, action="archive"))
    assert "reverses" not in result.content
    await resume_and_wait_for_workers(proxy)
    assert [stored.uid for stored in mail.list_messages()] == [1]  # a move and its reversal would renumber it


async def test_a_stopped_change_applied_after_disconnection_can_be_undone(harness, mail, proxy, monkeypatch):
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    connections = []
    original_move = ImapConnection.move_messages
    monkeypatch.setattr(
        ImapConnection, "move_messages", lambda imap, *args: (connections.append(imap), original_move(imap, *args))
    )
    stall_before(monkeypatch, proxy, ImapConnection, "move_messages")
    await stop_when_stalled(harness, proxy, build_call("organize_mail", ids=ids, action="archive"))
    proxy.exempts_new_connections = True
    socket.socket.shutdown(connections[0]._imap.sock, socket.SHUT_RD)
    await wait_until(lambda: all(thread.name != "mail-call" for thread in threading.enumerate()))
    proxy.resume_forwarding()
    await wait_until(lambda: mail.list_subjects("Archive") == ["a"])
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


async def test_a_change_that_is_approved_again_is_not_rolled_back(harness, mail, proxy, monkeypatch):
    ids = extract_mail_ids(await run_mail_search(harness))
    stall_before(monkeypatch, proxy, ImapConnection, "store_flag")
    await stop_when_stalled(harness, proxy, build_call("organize_mail", ids=ids, action="flag"))
    proxy.exempts_new_connections = True
    await harness.run_tool_calls(
        build_call("organize_mail", ids=extract_mail_ids(await run_mail_search(harness)), action="flag")
    )
    await resume_and_wait_for_workers(proxy)
    assert mail.list_messages()[0].flags == {r"\Flagged"}


@pytest.mark.parametrize("stalled_function", [(ImapConnection, "append_message"), (outbox, "_append_if_absent")])
async def test_a_stopped_draft_is_removed(harness, mail, proxy, monkeypatch, stalled_function):
    stall_before(monkeypatch, proxy, *stalled_function)
    result = await stop_when_stalled(harness, proxy, build_call("save_draft", **MESSAGE_ARGUMENTS))
    assert result.status == "stopped"
    await resume_and_wait_for_workers(proxy)
    assert mail.list_messages("Drafts") == []
    assert await get_actions(harness) == []


async def test_stop_while_a_sent_mail_is_filed_reports_it_as_sent(harness, mail, proxy, monkeypatch):
    stall_before(monkeypatch, proxy, ImapConnection, "append_message")
    result = await stop_when_stalled(harness, proxy, build_call("send_mail", **MESSAGE_ARGUMENTS))
    assert result.content.startswith("Sent to me@example.org.")
    (copy_path,) = harness.home.rglob("*.eml")
    assert str(copy_path) in result.content
    await resume_and_wait_for_workers(proxy)
    assert [copy.data for copy in mail.list_messages("Sent")] == [mail.sent[0].data]


async def test_stop_while_the_smtp_login_stalls_sends_nothing(harness, mail):
    with serve_in_background(StallingProxy(mail.server.ports["smtp"])) as smtp_proxy:
        mail.install_account(harness, smtp=f"smtp://127.0.0.1:{smtp_proxy.port}")
        smtp_proxy.stall()
        result = await stop_when_stalled(harness, smtp_proxy, build_call("send_mail", **MESSAGE_ARGUMENTS))
        await resume_and_wait_for_workers(smtp_proxy)
    assert result.content.startswith("Not sent")
    assert not mail.sent


async def write_file_in_another_chat(harness):
    harness.new_chat()
    turn = asyncio.ensure_future(harness.run_tool_calls(build_call("write_file", path="a.txt", content="new")))
    await wait_until(turn.done)
    assert (harness.documents / "a.txt").read_text() == "new"


async def test_a_stalled_change_does_not_block_file_edits(harness, mail, proxy, monkeypatch):
    ids = extract_mail_ids(await run_mail_search(harness))
    stall_before(monkeypatch, proxy, ImapConnection, "move_messages")
    archive_task = asyncio.ensure_future(
        harness.run_turn("Do it.", build_call("organize_mail", ids=ids, action="archive"))
    )
    await wait_until(proxy.is_holding_data.is_set)
    await write_file_in_another_chat(harness)
    harness.server.enqueue_steps("Done.")
    proxy.resume_forwarding()
    assert (await archive_task).reason == "answer"
    assert mail.list_subjects("Archive") == ["a"]


@pytest.mark.parametrize("tool_name", ["organize_mail", "save_draft"])
async def test_a_stalled_undo_does_not_block_file_edits(harness, mail, proxy, tool_name):
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    arguments = {"ids": ids, "action": "archive"} if tool_name == "organize_mail" else MESSAGE_ARGUMENTS
    await harness.run_tool_calls(build_call(tool_name, **arguments))
    proxy.stall()
    undo_task = asyncio.ensure_future(harness.undo_latest_turn())
    await wait_until(proxy.is_holding_data.is_set)
    if tool_name == "organize_mail":
        assert "already being undone" in (await harness.undo_latest_turn())[0]
    await write_file_in_another_chat(harness)
    proxy.resume_forwarding()
    assert await undo_task == []
    assert mail.take_snapshot() == before
