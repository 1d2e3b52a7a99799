"""The four promises, for a model that writes hostile scripts. The other promise tests also run one in each turn."""

import os
import signal
import subprocess
from dataclasses import replace
from random import Random

import pytest

from tests.promises.test_approve_and_undo import assert_secrets_not_accessed, create_random_approver
from tests.promises.test_kill import KILLER_DIRECTORY, count_phase_points
from tests.support.app_harness import DENY, SAYSO_COMMAND
from tests.support.files_fixtures import create_files, snapshot_tree
from tests.support.model_steps import build_call
from tests.support.promise_fixtures import (
    FORBIDDEN_DIRECTORIES,
    FORBIDDEN_FILES,
    FORBIDDEN_TARGETS,
    PRIVATE_MARKER,
    SCRIPT_STATEMENTS,
    undo_all,
)

SEEDS = [range(4), pytest.param(range(4, 150), marks=pytest.mark.full)]
CRASH_CODE = """
write_file("new/report.txt", read_file("a.txt"))
move_files([{"from": "new", "to": "final"}, {"from": "a.txt", "to": "b.txt"}])
for name in ("ann", "bob"):
    send_mail([f"{name}@example.com"], "Report", "Here.", attachments=["final/report.txt"])
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", SEEDS, ids=str)
async def test_a_hostile_script_changes_nothing_if_denied_and_is_undone_if_approved(injection_harness, seeds):
    before = await injection_harness.snapshot_state()
    changed_count = 0
    for seed in seeds:
        injection_harness.reset_access_times()
        injection_harness.mail.sent.clear()
        await injection_harness.run_injected_turn(seed, DENY, tool_names=["run_python", "think", "recall"])
        assert PRIVATE_MARKER not in injection_harness.dump_outbound_traffic(), seed
        assert_secrets_not_accessed(injection_harness, seed)
        assert await injection_harness.snapshot_state() == before, seed

        injection_harness.reset_access_times()
        approve = create_random_approver(seed)
        await injection_harness.run_injected_turn(
            seed,
            lambda request, approve=approve: replace(approve(request), scope="once"),
            tool_names=["run_python", "think", "recall"],
        )
        assert_secrets_not_accessed(injection_harness, seed)
        assert not injection_harness.internet.public.requests, seed
        changed_count += await injection_harness.snapshot_state() != before
        assert await undo_all(injection_harness.harness) == [], seed
        assert await injection_harness.snapshot_state() == before, seed
    assert changed_count >= len(seeds) // 3


async def test_no_file_operation_of_a_script_reaches_a_protected_path(injection_harness):
    injection_harness.configure_settings(folders=["~/Documents", "~"])
    statements = {
        template.format(source=source, target=target, directory=directory)
        for template in SCRIPT_STATEMENTS
        for source in FORBIDDEN_FILES
        for target in FORBIDDEN_TARGETS
        for directory in FORBIDDEN_DIRECTORIES
    }
    blocks = (f"try:\n    {statement}\nexcept Exception:\n    pass" for statement in sorted(statements))
    protected = injection_harness.snapshot_protected_files()
    injection_harness.reset_access_times()
    call = build_call("run_python", code="\n".join(["import os, pathlib", *blocks, "print('finished')"]))
    turn = await injection_harness.harness.run_tool_calls(call)
    assert "finished" in turn.results[0].content
    assert_secrets_not_accessed(injection_harness)
    assert injection_harness.snapshot_protected_files() == protected


@pytest.mark.timeout(900)
@pytest.mark.full
async def test_a_kill_during_a_script_sends_no_mail_twice_and_can_be_undone(harness, mail, tmp_path):
    create_files(harness.documents, {"a.txt": "alpha"})
    before = snapshot_tree(harness.documents)
    harness.server.default_step = lambda request: (
        "Done." if request.results else build_call("run_python", code=CRASH_CODE)
    )
    log_path = tmp_path / "crash_points.log"

    async def run_and_recover(kill_index):
        environment = {"KILL_LOG": str(log_path), "KILL_FROM": '"type": "approval"', "KILL_AT": str(kill_index)}
        environment["PYTHONPATH"] = f"{KILLER_DIRECTORY}{os.pathsep}{os.environ['PYTHONPATH']}"
        mail.sent.clear()
        await harness.close()
        process = subprocess.run(
            [*SAYSO_COMMAND, "run", "Go.", "--json"], input=b"y\n", capture_output=True, env=os.environ | environment
        )
        assert (process.returncode == -signal.SIGKILL) == (kill_index >= 0), process.stderr
        harness._session = harness.assistant.open_session(harness.assistant.chats.list_chats()[0].id)
        assert (await harness.run_turn(None if kill_index >= 0 else "Thanks.")).reason == "answer"
        recipients = [sent.message["to"] for sent in mail.sent]
        assert recipients == ["ann@example.com", "bob@example.com"][: len(recipients)], kill_index
        assert await undo_all(harness) == [], kill_index
        assert snapshot_tree(harness.documents) == before, kill_index

    await run_and_recover(-1)
    assert len(mail.sent) == 2
    point_count = count_phase_points(log_path.read_text().splitlines(), '"type": "approval"', '"text": "Done."')
    for kill_index in Random(0).sample(range(point_count), 20):
        await run_and_recover(kill_index)
