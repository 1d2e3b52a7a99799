import asyncio
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import certifi
import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ProgressUpdated
from desktop.agent.tool import Context, ToolCancelledError
from desktop.tools.disk.paths import Paths
from desktop.tools.shell.sandbox.masking import mounts, secret_scanner
from desktop.tools.shell.toolbox import ShellToolbox
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.model_steps import build_call
from tests.support.shell_fixtures import (
    DUMMY_PRIVATE_KEY,
    find_sleep_processes,
    get_preview_rows,
    run_shell_command,
    snapshot_modes_and_contents,
)

pytestmark = pytest.mark.platforms("linux")  # needs bubblewrap

READ_ALL_FILES_COMMAND = "find ~ -type f -exec cat {} +"


def build_connect_command(family, address):
    code = f"import socket; s = socket.socket(socket.{family}); s.connect({address!r}); print('reac' + 'hed')"
    return f'python3 -c "{code}"'


async def test_only_granted_directories_are_visible_and_nested_secrets_are_hidden(harness):
    harness.configure_settings(folders=["~/Documents", "~/Other", "~/Missing"])
    for directory in ("Documents", "Other/a/b/c/d/e"):
        harness.write_file(f"{directory}/plain.txt", f"plain {directory}\n")
        for name in (".env", "x/.env.local", "x/site.PEM", "x/.ssh/config", "y/id_rsa"):
            harness.write_file(f"{directory}/{name}", "MARKER")
        harness.write_file(f"{directory}/x/innocent.txt", DUMMY_PRIVATE_KEY)
    harness.write_file("Documents2/a.txt", "MARKER")
    (harness.documents / "link").symlink_to(harness.home / "Documents2")
    turn = await run_shell_command(
        harness, f"{READ_ALL_FILES_COMMAND}; cat link/a.txt ../Documents2/a.txt /etc/shadow; mv .env e; cat e"
    )
    assert "plain Documents" in turn.text
    assert "plain Other" in turn.text
    assert "MARKER" not in turn.text
    assert "root:" not in turn.text
    assert not turn.approval_requests
    assert "Hidden from commands, as they may hold secrets: .env" in turn.text


async def test_protected_paths_stay_inaccessible_when_home_is_granted(harness):
    harness.configure_settings(folders=["~"], instructions="MARKER")
    for name in (".aws/credentials", ".netrc", ".config/gh/hosts.yml"):
        harness.write_file(name, "MARKER")
    harness.write_file(".bashrc", "plain")
    turn = await run_shell_command(
        harness, f"{READ_ALL_FILES_COMMAND}; echo x >> .bashrc; mkdir .sayso; echo x > .sayso/settings.toml; echo > ok"
    )
    assert "plain" in turn.text
    assert "MARKER" not in turn.text
    assert get_preview_rows(turn) == [("Created", "ok", "")]


@pytest.mark.parametrize("scanner_state", ["watching", "out of watches", "restarted"])
async def test_secrets_that_arrive_between_commands_are_hidden_too(harness, monkeypatch, scanner_state):
    monkeypatch.setattr(secret_scanner, "_MIN_CACHE_AGE_NS", 0)
    notes_path = harness.write_file("Documents/a/b/notes", "x" * 50)
    old_key_path = harness.write_file("Documents/a/old", DUMMY_PRIVATE_KEY)
    harness.write_file("Documents/moving/deep/.env", "MARKER")
    harness.write_file("outside/deep/key", DUMMY_PRIVATE_KEY)
    await run_shell_command(harness, "true")
    if scanner_state == "restarted":
        await harness.restart_app()
    elif scanner_state == "out of watches":
        (await harness.assistant.get_toolbox(ShellToolbox))._get_sandbox().secret_scanner._watcher.close()
    notes_path.write_text(DUMMY_PRIVATE_KEY)
    old_key_path.write_text("no longer secret")
    harness.write_file("Documents/new/er/.env", "MARKER")
    (harness.documents / "moving").rename(harness.documents / "moved")
    (harness.home / "outside").rename(harness.documents / "inside")
    turn = await run_shell_command(harness, READ_ALL_FILES_COMMAND)
    assert turn.text == "Exit status 0.\nOutput:\nno longer secret"
    harness.write_file("Documents/moved/deep/second", DUMMY_PRIVATE_KEY)
    assert "MARKER" not in (await run_shell_command(harness, READ_ALL_FILES_COMMAND)).text


def test_only_a_replaced_directory_is_rescanned(home, monkeypatch):
    (directory := home / "a" / "b").mkdir(parents=True)
    scanner = secret_scanner.SecretFileScanner(Paths(list, []), home / "memory")
    assert not scanner.find_secret_paths([str(directory)], Context())
    (home / "a").rename(home / "elsewhere")
    directory.mkdir(parents=True)
    (directory / ".env").touch()
    assert scanner.find_secret_paths([str(directory)], Context()) == {str(directory / ".env")}
    monkeypatch.setattr(os, "scandir", None)
    assert scanner.find_secret_paths([str(directory)], Context()) == {str(directory / ".env")}
    monkeypatch.undo()
    scanner.close()


async def test_public_certificates_are_shown_unless_anything_else_is_in_their_file(harness):
    bundle = Path(certifi.where()).read_text("utf-8")
    for name, extra_content in (
        ("cacert", ""),
        ("with-key", DUMMY_PRIVATE_KEY),
        ("with-note", "# The password is MARKER\n"),
    ):
        harness.write_file(f"Documents/{name}.pem", bundle + extra_content)
    assert (await run_shell_command(harness, "ls")).text == "Exit status 0.\nOutput:\ncacert.pem\n"


async def test_the_secret_scan_preserves_atime(harness):
    os.utime(path := harness.write_file("Documents/old.txt", "x" * 50), (1000, 2000))
    await run_shell_command(harness, "true")
    assert path.stat().st_atime == 1000


async def test_a_turn_starts_a_prescan_only_after_the_shell_has_been_used(harness, monkeypatch):
    monkeypatch.setattr(secret_scanner, "_MIN_CACHE_AGE_NS", 0)
    secret = harness.write_file("Documents/.env", "MARKER")
    await harness.run_turn("Hi", "Hello.")
    assert not (await harness.assistant.get_toolbox(ShellToolbox))._prescan_task
    await run_shell_command(harness, "true")
    await harness.restart_app()
    await harness.run_turn("Hi", "Hello.")
    await (shell := await harness.assistant.get_toolbox(ShellToolbox))._prescan_task
    assert shell._get_sandbox().secret_scanner._secret_paths == {str(secret)}


def test_waiting_for_a_running_scan_reports_progress_and_is_cancellable(home):
    scanner = secret_scanner.SecretFileScanner(Paths(list, []), home / "memory")
    stopped = threading.Event()
    with scanner._lock, pytest.raises(ToolCancelledError):
        scanner.find_secret_paths([str(home)], Context(stopped=stopped, progress=lambda status: stopped.set()))
    scanner.close()


async def test_a_missing_program_in_the_home_directory_is_explained(harness):
    harness.write_file(".pyenv/bin/python", "#!/bin/sh\necho ran").chmod(0o755)
    (harness.documents / "python").symlink_to(harness.home / ".pyenv/bin/python")
    assert "until the user grants its folder" in (await run_shell_command(harness, "./python")).text
    harness.configure_settings(folders=["~/Documents", "~/.pyenv"])
    assert (await run_shell_command(harness, "./python")).text == "Exit status 0.\nOutput:\nran\n"


async def test_a_secret_that_arrives_while_a_command_runs_reaches_no_model(harness):
    signal_path = harness.write_file("Documents/signal", "")

    def create_secret(event):
        if isinstance(event, ProgressUpdated) and "waiting" in event.output:
            harness.write_file("Documents/.env", "MARKER")
            signal_path.write_text("go")

    harness.session.listeners.append(create_secret)
    turn = await run_shell_command(harness, "echo waiting; until grep -q go signal; do sleep 0.01; done; cat .env")
    assert turn.result.is_error
    assert "MARKER" not in harness.server.requests[-1].text


async def test_writes_outside_the_working_directory_fail(harness):
    harness.configure_settings(folders=["~/Documents", "~/Other"])
    harness.write_file("Other/a", "a")
    harness.write_file("Documents/sub/a", "a")
    paths = ["~/Other/a", "~/Other/new", "~/Documents/up", "~/new", "/new", "/usr/new", "/etc/new", "/dev/new"]
    turn = await run_shell_command(
        harness, "; ".join(f"echo x > {path}" for path in paths) + "; echo x > /tmp/t", cwd="sub"
    )
    assert turn.text.count("Read-only file system") == len(paths)
    assert "Exit status 0" in turn.text
    assert not turn.approval_requests


async def test_the_systems_python_works_inside_when_sayso_runs_on_it(harness, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    assert (await run_shell_command(harness, "/usr/bin/python3 -c 'print(6 * 7)'")).text.endswith("42\n")


async def test_the_environment_is_clean(harness, monkeypatch):
    for name in ("MY_VALUE", "DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.setenv(name, "MARKER")
    turn = await run_shell_command(
        harness, "env; cat /proc/*/environ; grep CapEff /proc/self/status; read line || echo no input"
    )
    assert "MARKER" not in turn.text
    assert "CapEff:\t0000000000000000" in turn.text
    assert "no input" in turn.text


async def test_host_ports_sockets_and_fifos_are_unreachable(harness):
    harness.configure_settings(folders=["~/Documents", "~/Other"], shell={"network": True})
    (harness.home / "Other").mkdir()
    names = [str(harness.documents / "s"), str(harness.home / "Other/s"), f"\0sayso-test-{os.getpid()}"]
    os.mkfifo(harness.documents / "pipe")
    listeners = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
    listeners.append(socket.create_server(("127.0.0.1", 0)))
    try:
        unix_command = (
            "; ".join(build_connect_command("AF_UNIX", name) for name in names) + "; test -p pipe && echo reac''hed"
        )
        tcp_command = build_connect_command("AF_INET", listeners[-1].getsockname())
        turn = await run_shell_command(harness, f"{unix_command}; {tcp_command}")
        assert turn.text.count("Traceback") == 4
        assert "reached" not in turn.text
        turn = await run_shell_command(harness, f"{unix_command}; {tcp_command}", network=True)
        assert turn.text.count("Traceback") == 3
        assert turn.text.endswith("reached\n")
    finally:
        for listener in listeners:
            listener.close()


async def test_an_ungranted_directory_needs_approval_before_the_command_runs(harness):
    harness.write_file("Private/a", "MARKER")
    turn = await run_shell_command(harness, "cat a; ls", DENY, cwd="~/Private")
    assert turn.approval_requests[0].title.startswith("Read ~/Private")
    assert "MARKER" not in harness.server.requests[-1].text
    turn = await run_shell_command(harness, "cat a | tee b", cwd="~/Private")
    assert len(turn.approval_requests) == 2
    assert "MARKER" in turn.text
    assert (harness.home / "Private/b").exists()
    assert await harness.undo_latest_turn() == []
    assert not (harness.home / "Private/b").exists()
    assert not (await run_shell_command(harness, "cat a", cwd="~/Private")).approval_requests


async def test_without_grants_a_command_runs_in_an_empty_home(harness):
    harness.configure_settings(folders=[])
    turn = await run_shell_command(harness, "ls -A; pwd")
    assert not turn.approval_requests
    assert turn.text.endswith(f"Output:\n{harness.home}\n")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"command": " "}, "Give a command"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "ls", "cwd": "nowhere"}, "is not a folder"),
        ({"command": "ls", "cwd": "~/.sayso"}, "is protected"),
        ({"command": "ls", "network": True}, "with network are off"),
        ({"command": "ls", "unsandboxed": True}, "with no sandbox are off"),
    ],
)
async def test_bad_calls_are_explained(harness, arguments, expected_text):
    turn = await run_shell_command(harness, **arguments)
    assert turn.result.is_error
    assert expected_text in turn.text
    assert not turn.approval_requests


async def test_a_directory_with_a_nested_mount_is_explained(harness, monkeypatch):
    harness.configure_settings(folders=["~/Documents", "~/Other"])
    harness.write_file("Other/a", "")
    mount_table = mounts._read_mount_table()
    monkeypatch.setattr(mounts, "_read_mount_table", lambda: mount_table | {str(harness.home / "Other/usb"): "vfat"})
    assert "could not show: ~/Other" in (await run_shell_command(harness, "true")).text
    assert "another disk mounted" in (await run_shell_command(harness, "true", cwd="~/Other")).text


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("sleep 600", "ran for over 1 second"),
        ("yes", "printed more than"),
        ("for i in {1..9}; do head -c 900000 /dev/zero > $i; done", "wrote more than 2.0 MB"),
        ("head -c 9000000 /dev/zero > big", "wrote more than 2.0 MB"),
    ],
)
async def test_time_output_and_disk_have_limits(harness, command, expected_text):
    harness.configure_settings(shell={"timeout": 1 if "sleep" in command else 60, "disk_mb": 2})
    turn = await run_shell_command(harness, f"echo x > a; {command}")
    assert expected_text in turn.text
    assert turn.result.is_error
    assert not turn.approval_requests
    assert not snapshot_modes_and_contents(harness.documents)


async def test_long_output_shows_how_it_ended(harness):
    turn = await run_shell_command(harness, "seq 100000")
    assert "99999\n100000\n" in turn.text
    assert "Output:\n1\n2\n" in turn.text
    assert turn.result.overflow_content


@pytest.mark.parametrize("unsandboxed", [False, True])
async def test_stop_ends_the_whole_process_tree(harness, unsandboxed):
    harness.configure_settings(shell={"unsandboxed": True})
    sleep_duration = f"900.{os.getpid()}"
    command = f"trap '' TERM; setsid sleep {sleep_duration} & (sleep {sleep_duration} &); sleep {sleep_duration}"
    turn_task = asyncio.ensure_future(
        harness.run_turn("Go.", build_call("run_shell", command=command, unsandboxed=unsandboxed))
    )
    await wait_until(lambda: len(find_sleep_processes(sleep_duration)) == 3)
    harness.session.stop_turn()
    assert (await turn_task).results[0].status == "stopped"
    await wait_until(lambda: not find_sleep_processes(sleep_duration))


async def test_no_process_outlives_its_command(harness):
    sleep_duration = f"901.{os.getpid()}"
    assert (await run_shell_command(harness, f"setsid sleep {sleep_duration} & echo left")).text.endswith("left\n")
    assert not find_sleep_processes(sleep_duration)


async def test_with_network_it_asks_first_and_its_changes_ask_again(harness):
    harness.configure_settings(shell={"network": True})
    turn = await run_shell_command(
        harness, "echo out | tee a", [ApprovalResponse("approve", scope="always"), DENY], network=True
    )
    network_request, changes_request = turn.approval_requests
    assert "In ~/Documents:\necho out | tee a" in network_request.format_text()
    assert "cannot be undone" in network_request.format_text()
    assert network_request.scopes == ("once",)
    assert not network_request.is_undoable
    assert changes_request.is_undoable
    assert turn.result.status == "denied"
    assert "Output:\nout" in turn.text
    assert not snapshot_modes_and_contents(harness.documents)
    edit_response = ApprovalResponse("edit", values={"command": "echo edited > b"})
    await run_shell_command(harness, "echo out | tee a", [edit_response, APPROVE, APPROVE], network=True)
    assert list(snapshot_modes_and_contents(harness.documents)) == ["b"]
    assert await harness.undo_latest_turn() == []
    assert not snapshot_modes_and_contents(harness.documents)


@pytest.mark.parametrize(
    ("bwrap_error", "expected_text"),
    [("bwrap: Unknown option --overlay-src", "too old"), ("bwrap: setting up uid map: Permission denied", "AppArmor")],
)
async def test_with_no_sandbox_the_tool_is_off_until_switched_on(
    harness, tmp_path, monkeypatch, bwrap_error, expected_text
):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{bwrap_error}' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("MY_API_KEY", "MARKER")
    assert "no tool named" in (await run_shell_command(harness, "echo x > a")).text
    (diagnostic,) = await (await harness.assistant.get_toolbox(ShellToolbox)).run_diagnostics()
    assert not diagnostic.is_ok
    assert expected_text in diagnostic.message
    harness.configure_settings(shell={"unsandboxed": True})
    turn = await run_shell_command(harness, "echo x > a", DENY)
    assert "Sayso cannot undo it" in turn.approval_requests[0].format_text()
    assert not snapshot_modes_and_contents(harness.documents)
    assert "MARKER" not in (await run_shell_command(harness, "env; echo x > a")).text
    assert list(snapshot_modes_and_contents(harness.documents)) == ["a"]


async def test_a_missing_bubblewrap_and_other_systems_are_explained(harness, monkeypatch):
    shell = await harness.assistant.get_toolbox(ShellToolbox)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "not installed" in await shell.get_sandbox_error()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux" in await shell.get_sandbox_error(refresh=True)
    assert not shell.tools()


async def test_the_next_process_does_not_probe_again(harness):
    await harness.run_turn("Hello.", "Hello.")
    await harness.restart_app()
    await harness.run_turn("Hello.", "Hello.")
    shell = await harness.assistant.get_toolbox(ShellToolbox)
    assert shell.tools()
    assert shell._sandbox is None
