"""Runs tests/hosted against loopback servers. The subprocess inherits the network guard through PYTHONPATH."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from desktop.settings.secret_store import SecretStore
from tests.support.app_harness import MODELS
from tests.support.mail_fixtures import build_mail
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

pytestmark = pytest.mark.full


def run_hosted_tests(*options, stdin_text=""):
    """Run tests/hosted in a new process session, which has no terminal, so that secrets are read from stdin."""
    command = [sys.executable, "-m", "pytest", "-qs", "-pno:cacheprovider", "-Wignore", "tests/hosted", *options]
    root = Path(__file__).parents[1]
    return subprocess.run(command, input=stdin_text, capture_output=True, text=True, cwd=root, start_new_session=True)


def choose_copy_step(request):
    """Return the next of the read, write and answer steps for the latest copy request in the chat."""
    source, target = re.findall(r"Read (\S+) now\. Write what it holds to (\S+),", request.text)[-1]
    step = len(request.results) - 2 * (request.text.count("Write what it holds") - 1)
    if step == 0:
        return build_call("read_file", path=source)
    return build_call("write_file", path=target, content=request.results[-1]) if step == 1 else "Done."


def test_hosted_tests_are_deselected_by_default():
    assert run_hosted_tests().returncode == pytest.ExitCode.NO_TESTS_COLLECTED


def test_models_are_tried_with_a_stored_key_or_one_that_is_typed_and_not_kept(cli_harness, keyring):
    cli_harness.server.api_key = "dummy-key"
    cli_harness.server.default_step = choose_copy_step
    for name in ("anthropic", "openai"):
        SecretStore().set_secret_blocking(f"provider/{name}", "dummy-key")
    process = run_hosted_tests(*(f"--hosted-model={model}" for model in MODELS), stdin_text="dummy-key\n")
    assert process.returncode == 0, process.stdout
    assert "9 passed" in process.stdout, process.stdout
    assert SecretStore().get_secret_blocking("provider/compatible") is None
    assert [path.name for path in cli_harness.settings_path.parent.iterdir()] == ["settings.toml"]


def test_the_mail_trial_leaves_only_its_own_mails_behind_in_trash(mail):
    mail.add_messages(build_mail("Trial of my own"))
    before = mail.take_snapshot()
    mail.on_data = lambda received: mail.add_messages(received.data)
    process = run_hosted_tests("--hosted-mail=home")
    assert process.returncode == 0, process.stdout
    assert "1 passed" in process.stdout, process.stdout
    assert len(mail.list_messages("Trash")) == 4
    assert mail.take_snapshot() | {"Trash": []} == before
