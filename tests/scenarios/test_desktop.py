"""End-to-end tests of the Sayso process on an X server."""

import os
import subprocess

import pytest

from tests.support.app_harness import SAYSO_COMMAND
from tests.support.desktop_fixtures import desktop as desktop
from tests.support.model_steps import build_call

pytestmark = pytest.mark.full


def test_a_screen_reader_can_read_a_diff_approve_it_and_undo_it(cli_harness, desktop):
    path = cli_harness.write_file("Documents/rent.txt", "Rent is 900\n")
    cli_harness.server.enqueue_steps(
        build_call("edit_file", path="rent.txt", old_text="900", new_text="950"), "Raised."
    )
    with desktop.run_app(SAYSO_COMMAND):
        desktop.send_message("Raise the rent")
        desktop.wait_for_control("Approval: Edit ~/Documents/rent.txt")
        assert desktop.wait_for_control("Differences")["text"].splitlines() == ["− Rent is 900", "+ Rent is 950"]
        desktop.activate_control("Approve")
        desktop.wait_for_text("Raised.")
        assert path.read_text() == "Rent is 950\n"
        desktop.activate_control("Undo")
        desktop.wait_for_text("Undone")
        assert path.read_text() == "Rent is 900\n"


@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_a_pending_approval_survives_a_restart(cli_harness, desktop, stop_method):
    cli_harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"), "Written.")
    with desktop.run_app(SAYSO_COMMAND):
        desktop.send_message("Write it")
        desktop.wait_for_control("Approve")
        getattr(desktop.app_process, stop_method)()
        assert desktop.app_process.wait() == (0 if stop_method == "terminate" else -9)
    with desktop.run_app(SAYSO_COMMAND):
        desktop.click("Waiting")
        desktop.click("Review Write file")
        desktop.click("Approve")
        desktop.wait_for_text("Written.")
    assert (cli_harness.documents / "a.txt").read_text() == "a"


def test_a_second_instance_forwards_to_the_first_and_ask_opens_the_quick_window(cli_harness, desktop):
    with desktop.run_app(SAYSO_COMMAND):
        desktop.wait_for_control("Message")
        for arguments in ([], ["ask"]):
            assert subprocess.run([*SAYSO_COMMAND, *arguments], env=os.environ | desktop.environment).returncode == 0
        assert desktop.wait_for_control("Open in the main window")
