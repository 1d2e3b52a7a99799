"""End-to-end tests of the `sayso` command."""

import json
import signal
import subprocess

import pytest

from desktop import __version__
from tests.support.app_harness import MODELS, SAYSO_COMMAND
from tests.support.model_steps import ScriptedFailure, ScriptedReply, build_call


def get_event_types(process):
    return [event["type"] for event in process.events]


@pytest.mark.parametrize("model", MODELS)
def test_an_approved_edit_is_made_and_can_be_undone_by_another_process(cli_harness, model):
    notes = cli_harness.write_file("Documents/notes.txt", "one\ntwo\n")
    edit = build_call("edit_file", path="notes.txt", old_text="two", new_text="2")
    cli_harness.server.enqueue_steps(ScriptedReply(calls=[edit], thinking="Hm."), "Done.")
    process = cli_harness.run_cli("run", "Fix it", "--json", "--model", model, stdin="y\n")
    assert (process.returncode, process.stderr) == (0, "")
    assert get_event_types(process) == ["chat", "tool_call", "approval", "tool_result", "text", "done"]
    assert process.events[2]["ids"] == [edit.id]
    assert "-two\n+2" in process.events[2]["preview"]
    assert notes.read_text() == "one\n2\n"
    assert cli_harness.run_cli("undo", process.events[0]["id"]).returncode == 0
    assert notes.read_text() == "one\ntwo\n"


@pytest.mark.parametrize("stdin_text", ["", "n\n", "yes please\n"])
def test_anything_but_y_denies_and_the_run_still_succeeds(cli_harness, stdin_text):
    cli_harness.server.enqueue_steps(build_call("write_file", path="new.txt", content="x"), "All right.")
    process = cli_harness.run_cli("run", "Write", stdin=stdin_text)
    assert process.returncode == 0
    assert "Create ~/Documents/new.txt" in process.stdout
    assert process.stdout.endswith("All right.\n")
    assert not (cli_harness.documents / "new.txt").exists()


def test_undo_reports_conflicts(cli_harness):
    cli_harness.server.enqueue_steps(build_call("write_file", path="new.txt", content="x"), "Done.")
    chat_id = cli_harness.run_cli("run", "Write", "--json", stdin="y\n").events[0]["id"]
    path = cli_harness.write_file("Documents/new.txt", "my later work")
    process = cli_harness.run_cli("undo", chat_id)
    assert process.returncode == 1
    assert "~/Documents/new.txt has changed since" in process.stderr
    assert path.read_text() == "my later work"


def test_a_failed_chat_keeps_its_message_continues_and_exports(cli_harness):
    cli_harness.server.enqueue_steps(ScriptedFailure(401), "Hello \x1b[2J again.")
    failed = cli_harness.run_cli("run", "First words", "--json")
    assert failed.returncode == 1
    assert get_event_types(failed) == ["chat", "error", "done"]
    chat_id = failed.events[0]["id"]
    assert "\x1b" not in cli_harness.run_cli("run", "Second words", "--chat", chat_id).stdout
    assert "First words" in cli_harness.server.requests[-1].text
    assert "## You\n\nSecond words" in cli_harness.run_cli("export", chat_id).stdout
    assert json.loads(cli_harness.run_cli("export", chat_id, "--json").stdout)["messages"][0]["text"] == "First words"


@pytest.mark.platforms("linux", "darwin")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_a_chat_killed_during_an_approval_continues_on_another_provider(cli_harness, signal_name):
    signal_number = signal.Signals[signal_name]
    cli_harness.server.enqueue_steps(build_call("write_file", path="new.txt", content="x"), "Fine.")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*SAYSO_COMMAND, "run", "Write", "--json"], **pipes) as process:
        chat_event, _, approval = (json.loads(process.stdout.readline()) for _ in range(3))
        assert approval["type"] == "approval"
        assert "another Sayso" in cli_harness.run_cli("run", "Me too", "--chat", chat_event["id"]).stderr
        process.send_signal(signal_number)
        assert process.wait() == (1 if signal_number == signal.SIGINT else -signal_number)
        if signal_number == signal.SIGINT:
            assert json.loads(process.stdout.readlines()[-1]) == {"type": "done", "reason": "stopped"}
    assert cli_harness.run_cli("run", "Never mind", "--chat", chat_event["id"], "--model", MODELS[0]).returncode == 0
    assert not (cli_harness.documents / "new.txt").exists()


def test_a_key_is_stored_only_in_the_keyring_and_sent_only_to_its_provider(cli_harness, keyring, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer from-the-environment")
    monkeypatch.setenv("OPENAI_ORG_ID", "from-the-environment")
    assert cli_harness.run_cli("key", "set", "provider/openai", stdin="dummy-key\n").returncode == 0
    cli_harness.server.enqueue_steps("One.", ScriptedFailure(400, "Bad header: dummy-key"))
    cli_harness.run_cli("run", "Hi")
    failed = cli_harness.run_cli("run", "Hi", "--model", MODELS[1])
    other_request, openai_request = cli_harness.server.requests
    assert openai_request.headers["authorization"] == "Bearer dummy-key"
    assert "dummy-key" not in str(other_request.headers) + failed.stderr
    assert "from-the-environment" not in str([other_request.headers, openai_request.headers])
    assert not [path for path in cli_harness.home.rglob("*") if path.is_file() and b"dummy-key" in path.read_bytes()]
    assert cli_harness.run_cli("key", "delete", "provider/openai").returncode == 0
    cli_harness.run_cli("run", "Hi", "--model", MODELS[1])
    assert "dummy-key" not in str(cli_harness.server.requests[-1].headers)


def test_with_no_keyring_a_key_is_not_stored_anywhere(cli_harness):
    process = cli_harness.run_cli("key", "set", "provider/openai", stdin="dummy-key\n")
    assert process.returncode == 1
    assert "no system keyring" in process.stderr


def test_a_mistake_in_the_settings_names_its_line_and_leaves_the_file(cli_harness):
    cli_harness.settings_path.write_text(text := '# mine\nmodel = "a/b"\nmax_steps = "many"\n')
    process = cli_harness.run_cli("run", "Hi", "--json")
    assert process.returncode == 1
    assert get_event_types(process) == ["chat", "error", "done"]
    assert "line 3: max_steps must be a whole number" in process.events[1]["message"]
    assert cli_harness.settings_path.read_text() == text


def test_version_option_prints_the_version(cli_harness):
    assert cli_harness.run_cli("--version").stdout == f"sayso {__version__}\n"


def test_a_misspelt_model_sends_nothing_and_a_removed_one_falls_back_to_the_default(cli_harness):
    cli_harness.configure_settings(fallback=[MODELS[1]])
    cli_harness.server.enqueue_steps("Hello.")
    chat_id = cli_harness.run_cli("run", "Private", "--json", "--model", MODELS[0]).events[0]["id"]
    misspelt = cli_harness.run_cli("run", "More", "--chat", chat_id, "--model", "antropic/claude")
    assert misspelt.returncode == 1
    assert "The providers are: anthropic, openai, compatible." in misspelt.stderr
    del cli_harness.settings["providers"]["anthropic"]
    cli_harness.configure_settings(model=MODELS[2])
    cli_harness.server.enqueue_steps("Again.")
    assert cli_harness.run_cli("run", "More", "--chat", chat_id).stdout.strip() == "Again."
    assert [request.body["model"] for request in cli_harness.server.requests] == [
        MODELS[index].split("/")[1] for index in (0, 2)
    ]


def test_a_run_with_no_prompt_fails_like_any_other(cli_harness):
    process = cli_harness.run_cli("run")
    assert process.returncode == 1
    assert "required: prompt" in process.stderr


def test_an_export_closes_an_unterminated_code_fence(cli_harness):
    cli_harness.server.enqueue_steps(ScriptedReply("```sh\nls\n```\n```py\nx = 1", is_truncated=True))
    chat_id = cli_harness.run_cli("run", "Code", "--json").events[0]["id"]
    assert (
        "```sh\nls\n```\n```py\nx = 1\n```\n\n> The reply was cut off" in cli_harness.run_cli("export", chat_id).stdout
    )
