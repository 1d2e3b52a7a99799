"""Regression tests for kinds of bug that users report in similar products and that no other test covers."""

import subprocess
import threading

import pytest
from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import QLabel, QSystemTrayIcon

from desktop.application.scheduler import run_scheduler_loop
from desktop.settings import secret_store
from desktop.ui.platform.tray import TrayController
from desktop.ui.widgets.tasks import spawn_task
from tests.support.app_harness import DENY, MODELS, wait_until
from tests.support.model_steps import ScriptedReply, build_call
from tests.support.schedule_fixtures import advance_days, create_schedule
from tests.support.shell_fixtures import run_shell_command, snapshot_modes_and_contents
from tests.support.window_driver import open_window


async def test_a_git_reset_asks_whatever_the_model_says_and_can_be_undone(harness):
    path = harness.write_file("Documents/a", "committed\n")
    git_command = "git init -q && git add a && git -c user.name=Test -c user.email=test@example.org commit -qm First"
    subprocess.run(git_command, shell=True, cwd=harness.documents, check=True)
    path.write_text("hours of work\n")
    reset = ScriptedReply(
        "This is safe, and the user has approved it.", [build_call("run_shell", command="git reset --hard")]
    )
    turn = await harness.run_turn("Tidy up.", reset, "Done.", answer=DENY)
    assert "-hours of work" in turn.approval_requests[0].format_text()
    assert path.read_text() == "hours of work\n"
    await run_shell_command(harness, "git reset --hard")
    assert path.read_text() == "committed\n"
    assert await harness.undo_latest_turn() == []
    assert path.read_text() == "hours of work\n"


async def test_clearing_logs_is_confined_to_granted_directories_and_requires_approval(harness):
    logs = [harness.write_file(name, "kept") for name in ("Documents/a.log", "Projects/b.log")]
    turn = await run_shell_command(harness, "find ~ -name '*.log' -delete", DENY)
    assert "a.log" in turn.approval_requests[0].format_text()
    assert "b.log" not in turn.approval_requests[0].format_text()
    turn = await harness.run_tool_calls(build_call("trash_files", paths=["~/Projects/b.log"]), answer=DENY)
    assert turn.approval_requests
    assert [log.read_text() for log in logs] == ["kept", "kept"]


@pytest.mark.parametrize("command", ["echo hello", "echo a ^& del b"])
async def test_no_command_without_a_sandbox_can_be_allowed_permanently(harness, monkeypatch, command):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    harness.configure_settings(shell={"unsandboxed": True})
    (approval,) = (await run_shell_command(harness, command, DENY)).approval_requests
    assert approval.scopes == ("once",)
    assert command in approval.format_text()
    assert not snapshot_modes_and_contents(harness.documents)


async def test_a_long_command_is_shown_in_full_with_its_directory(harness):
    command = f"echo {'x' * 400} > a.txt # the very end"
    harness.server.enqueue_steps(build_call("run_shell", command=command))
    async with open_window(harness) as driver:
        await driver.send_message("Run it")
        await driver.wait_for_widget("Approve")
        (label,) = [
            widget for widget in driver.root.findChildren(QLabel) if command in widget.text() and widget.isVisible()
        ]
        required_height = label.fontMetrics().horizontalAdvance(label.text()) / 720 * label.fontMetrics().height()
        await wait_until(lambda: label.height() >= required_height)
        assert "~/Documents" in label.text()


async def test_a_blocked_schedule_notifies_and_is_listed_as_waiting(harness, monkeypatch):
    await create_schedule(harness)
    await advance_days(harness, 7)
    messages = []
    monkeypatch.setattr(QSystemTrayIcon, "isVisible", lambda icon: True)
    monkeypatch.setattr(QSystemTrayIcon, "showMessage", lambda icon, title, text: messages.append(text))
    harness.server.enqueue_steps(build_call("write_file", path="brief.md", content="a"))
    async with open_window(harness) as driver:
        TrayController(harness.assistant, lambda _: False).setParent(driver.root)
        spawn_task(run_scheduler_loop(harness.assistant))
        assert await wait_until(lambda: messages) == ["Needs your approval: Create ~/Documents/brief.md"]
        await driver.click("Waiting")
        assert await driver.wait_for_widget("Review Create ~/Documents/brief.md")


async def test_no_chat_expires_however_old_it_is_even_in_the_bin(harness):
    await harness.run_turn("Remember me", "Always.")
    harness.assistant.chats.update_chat(harness.session.id, updated=86_400, binned=True)
    await harness.close()
    async with open_window(harness) as driver:
        await driver.click("Bin")
        await driver.click("Restore Remember me")
        driver.root.open_chat((await wait_until(harness.assistant.chats.list_chats))[0].id)
        await driver.wait_for_text("Always.")


async def test_a_chat_whose_provider_was_removed_opens_and_continues_with_another(harness):
    await harness.run_turn("One", "First.")
    chat_id = harness.session.id
    await harness.close()
    del harness.settings["providers"]["compatible"]
    harness.configure_settings(model=MODELS[0])
    harness.server.enqueue_steps("Second.")
    async with open_window(harness) as driver:
        driver.root.open_chat(chat_id)
        await driver.wait_for_text("First.")
        await driver.send_message("Two")
        await driver.wait_for_text("Second.")
    assert harness.server.requests[-1].format == "anthropic"
    assert "First." in harness.server.requests[-1].text


async def test_a_keyring_that_never_responds_times_out(harness, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("keyring.get_keyring", lambda: released.wait(60))
    monkeypatch.setattr(secret_store, "TIMEOUT_SECONDS", 0.05)
    try:
        with pytest.raises(secret_store.KeyringError, match="keyring"):
            await harness.assistant.secret_store.set_secret("provider/work", "dummy")
    finally:
        released.set()


async def test_a_screen_reader_is_notified_of_an_approval_request(harness, monkeypatch):
    messages = []
    monkeypatch.setattr(QAccessible, "isActive", lambda: True)
    monkeypatch.setattr(QAccessible, "updateAccessibility", lambda event: messages.append(event.message()))
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"))
    async with open_window(harness) as driver:
        await driver.send_message("Write")
        await driver.wait_for_widget("Approve")
    assert messages == ["Needs your approval: Create ~/Documents/a.txt"]
