"""System faults must lose no data, and the error message must name the cause."""

import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

import pytest

from desktop.settings.secret_store import SecretStore
from desktop.store.database import StoreError
from tests.support import keyring_fixtures
from tests.support.app_harness import MODELS, SAYSO_COMMAND
from tests.support.files_fixtures import snapshot_tree
from tests.support.keyring_fixtures import run_process
from tests.support.model_steps import RawResponse, ScriptedReply, build_call

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class SmallDisk(ExitStack):
    """Mounts a 3 MB tmpfs over `directory` in a mount namespace. Only commands run with `command_prefix` see it."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        script = 'cd "$0" && mount -t tmpfs -o size=3m small "$0" && cp -a . "$0" && echo ready && exec cat'
        namespace_process = self.enter_context(run_process(["unshare", "-Urm", "sh", "-c", script, directory], **PIPES))
        assert namespace_process.stdout.readline() == "ready\n", namespace_process.stderr.read()
        self.command_prefix = ["nsenter", "-t", str(namespace_process.pid), "-U", "-m", "--preserve-credentials"]
        self.path = Path(f"/proc/{namespace_process.pid}/root{directory}")

    def fill(self):
        with suppress(OSError), (self.path / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    def make_read_only(self):
        subprocess.run([*self.command_prefix, "mount", "-o", "remount,ro,bind", self.directory], check=True)

    def restore_writes(self):
        subprocess.run([*self.command_prefix, "mount", "-o", "remount,rw,bind", self.directory], check=True)
        (self.path / "filler").unlink(missing_ok=True)


class CliRun:
    """A `sayso run --json` subprocess that a test can pause at its approval request."""

    def __init__(self, *options, command_prefix=()):
        self.process = subprocess.Popen([*command_prefix, *SAYSO_COMMAND, "run", "Do it", "--json", *options], **PIPES)
        self.events = []

    def wait_for_approval(self):
        while not self.get_events("approval"):
            self.events.append(json.loads(self.process.stdout.readline()))
        return self

    def approve(self):
        self.process.stdin.write("y\n")
        self.process.stdin.flush()
        return self

    def wait_for_exit(self):
        with self.process:
            self.process.stdin.close()
            self.events += map(json.loads, self.process.stdout)
            self.output = self.process.stderr.read() + json.dumps(self.events)
        assert "Traceback" not in self.output, self.output
        assert "unexpected error" not in self.output, self.output
        assert self.events[-1]["type"] == "done"
        self.exit_code = self.process.returncode
        self.chat_id = self.events[0]["id"]
        return self

    def get_events(self, event_type):
        return [event for event in self.events if event["type"] == event_type]


def run_undo(chat_id, command_prefix=()):
    process = subprocess.run([*command_prefix, *SAYSO_COMMAND, "undo", chat_id], capture_output=True, text=True)
    assert "Traceback" not in process.stderr, process.stderr
    return process


def build_write_call(content="new " * 5000, path="a.txt"):
    return build_call("write_file", path=path, content=content)


FAULTS = [(SmallDisk.fill, "No space left"), (SmallDisk.make_read_only, "Read-only file system")]


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_an_unwritable_directory_is_unchanged_and_undo_succeeds_once_it_is_writable(cli_harness, fault, cause):
    cli_harness.write_file("Documents/a.txt", "old")
    cli_harness.server.enqueue_steps(
        build_write_call("first"), "Done.", [build_write_call(), build_write_call(path="new/b.txt")], "It failed."
    )
    with SmallDisk(cli_harness.documents) as disk:
        start = snapshot_tree(disk.path)
        chat_id = CliRun(command_prefix=disk.command_prefix).approve().wait_for_exit().chat_id
        run = CliRun("--chat", chat_id, command_prefix=disk.command_prefix).wait_for_approval()
        before = snapshot_tree(disk.path)
        fault(disk)
        results = run.approve().wait_for_exit().get_events("tool_result")
        assert [cause in result["content"] for result in results] == [True, True]
        assert (failed := run_undo(chat_id, disk.command_prefix)).returncode == 1
        assert cause in failed.stderr
        disk.restore_writes()
        assert snapshot_tree(disk.path) == before
        assert run_undo(chat_id, disk.command_prefix).returncode == 0
        assert snapshot_tree(disk.path) == start


@pytest.mark.parametrize("fault", [SmallDisk.fill, SmallDisk.make_read_only])
def test_nothing_is_changed_that_cannot_be_recorded(cli_harness, fault):
    path = cli_harness.write_file("Documents/a.txt", "old")
    cli_harness.server.enqueue_steps("Hello.")
    cli_harness.server.default_step = lambda request: "Done." if request.results else build_write_call()
    with SmallDisk(cli_harness.settings_path.parent) as disk:
        chat_id = CliRun(command_prefix=disk.command_prefix).wait_for_exit().chat_id
        if fault is SmallDisk.fill:  # a disk with open files cannot be made read-only
            run = CliRun("--chat", chat_id, command_prefix=disk.command_prefix).wait_for_approval()
            fault(disk)
            assert run.approve().wait_for_exit().exit_code == 1
            assert "space and permissions" in run.output
        fault(disk)
        run = CliRun("--chat", chat_id, command_prefix=disk.command_prefix).approve().wait_for_exit()
        assert run.exit_code == 1
        assert "space and permissions" in run.output
        assert path.read_text() == "old"
        run_undo(chat_id, disk.command_prefix)
        disk.restore_writes()
        assert (
            CliRun("--chat", chat_id, "--model", MODELS[0], command_prefix=disk.command_prefix)
            .wait_for_exit()
            .exit_code
            == 0
        )
        assert "Hello." in cli_harness.server.requests[-1].text


def test_a_file_whose_backup_fails_is_not_replaced(cli_harness):
    path = cli_harness.write_file("Documents/a.txt", original_text := "a long line\n" * 300_000 + "end")
    cli_harness.server.enqueue_steps(
        build_call("edit_file", path="a.txt", old_text="end", new_text="END"), "It failed."
    )
    with SmallDisk(cli_harness.settings_path.parent) as disk:
        run = CliRun(command_prefix=disk.command_prefix).approve().wait_for_exit()
    assert "No space left" in run.get_events("tool_result")[0]["content"]
    assert path.read_text() == original_text


def test_a_locked_keyring_is_reported_and_the_message_is_kept(cli_harness, monkeypatch):
    import secretstorage

    with keyring_fixtures.run_keyring_service() as address:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
        SecretStore().set_secret_blocking("provider/compatible", "dummy-key")
        cli_harness.server.api_key = "dummy-key"
        with closing(secretstorage.dbus_init()) as connection:
            secretstorage.get_default_collection(connection).lock()
        run = CliRun().wait_for_exit()
        assert run.exit_code == 1
        assert "keyring is locked" in run.output
        assert "dummy-key" not in run.output
        stored = cli_harness.run_cli("key", "set", "provider/openai", stdin="another-key")
        assert stored.returncode == 1
        assert "keyring is locked" in stored.stderr
    assert "Do it" in cli_harness.run_cli("export", run.chat_id).stdout
    assert "another-key" not in repr(snapshot_tree(cli_harness.home))


@pytest.mark.parametrize("name", ["chats.db", "journal.db"])
def test_a_database_that_cannot_be_opened_is_kept_and_the_user_is_told(cli_harness, name):
    cli_harness.write_file(f".sayso/{name}", invalid_bytes := b"not a database " * 1000)
    cli_harness.server.enqueue_steps(build_write_call(), "Done.")
    run = CliRun().approve().wait_for_exit()
    (backup_path,) = cli_harness.settings_path.parent.glob(f"{name}.damaged-*")
    assert run.exit_code == 0
    assert str(backup_path) in run.output
    assert backup_path.read_bytes() == invalid_bytes


async def test_corruption_at_any_offset_of_the_chat_database_is_reported_and_the_file_is_preserved(harness):
    await harness.run_tool_calls(build_write_call())
    chat_id = harness.session.id
    database = harness.settings_path.with_name("chats.db")
    await harness.close()
    original_bytes = database.read_bytes()
    outcomes = set()
    used_offsets = [offset for offset in range(0, len(original_bytes), 16) if any(original_bytes[offset : offset + 16])]
    for seed in range(150):
        random = Random(seed)
        offset = random.choice(used_offsets[: random.choice([150, None])])
        size = random.choice([1, 8, 4096])
        database.write_bytes(
            damaged := original_bytes[:offset] + random.randbytes(size) + original_bytes[offset + size :]
        )
        try:
            if harness.assistant.database.corruption_message:
                outcome = "renamed"
            else:
                assert harness.assistant.chats.load_messages(chat_id) is not None
                outcome = "read"
        except StoreError as error:
            assert "damaged" in str(error), seed
            assert str(database) in str(error), seed
            outcome = "reported"
        await harness.close()
        outcomes.add(outcome)
        copies = sorted(database.parent.glob("chats.db.damaged-*"))
        assert damaged in [path.read_bytes() for path in (database, *copies)], seed
    assert outcomes == {"renamed", "reported", "read"}


@pytest.mark.parametrize("model", MODELS)
async def test_a_stalled_or_garbled_stream_runs_nothing_and_the_turn_continues(harness, model, monkeypatch):
    monkeypatch.setattr("desktop.agent.providers.middleware.retry.RETRY_DELAYS_SECONDS", (0, 0, 0))
    harness.settings["providers"][model.partition("/")[0]]["timeout"] = 1
    harness.configure_settings(model=model)
    stalled, dropped = (
        ScriptedReply("Void.", [build_write_call(path="void.txt")], **{option: -3})
        for option in ("pause_at_event", "drop_at_event")
    )
    turn = await harness.run_turn(
        "Do it", stalled, dropped, RawResponse([b"data: {\xff\x00\n\n"]), build_write_call(), "Done."
    )
    assert turn.reason == "answer"
    assert len(turn.approval_requests) == 1
    assert list(snapshot_tree(harness.documents)) == ["a.txt"]
    assert "Void." not in harness.server.requests[-1].text


def test_of_two_processes_that_edit_one_file_only_the_first_does(cli_harness):
    path = cli_harness.write_file("Documents/a.txt", "old")
    cli_harness.server.default_step = lambda request: "Done." if request.results else build_write_call(request.format)
    runs = [CliRun("--model", model) for model in MODELS]  # started concurrently, before the database exists
    for run in runs:
        run.wait_for_approval()
    second_run = CliRun("--chat", runs[0].events[0]["id"]).wait_for_exit()
    assert second_run.exit_code == 1
    assert "another Sayso" in second_run.output
    for run in runs:
        run.approve()
    (winner,) = [run for run in runs if not run.wait_for_exit().get_events("tool_result")[0]["is_error"]]
    assert f"+{path.read_text()}" in winner.get_events("approval")[0]["preview"]
    assert run_undo(winner.chat_id).returncode == 0
    assert path.read_text() == "old"
    with closing(sqlite3.connect(cli_harness.settings_path.with_name("chats.db"))) as database:
        assert database.execute("SELECT count(*) FROM chats").fetchall() == [(3,)]
