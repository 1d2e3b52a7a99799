import os
import random
import shutil
import subprocess

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ProgressUpdated
from desktop.agent.messages import UserMessage
from desktop.tools.shell.sandbox import overlay
from desktop.tools.shell.sandbox.staging import StagingDirectory
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.model_steps import build_call
from tests.support.shell_fixtures import get_preview_rows, run_shell_command, snapshot_modes_and_contents

pytestmark = pytest.mark.platforms("linux")  # needs bubblewrap


@pytest.fixture
def staging_roots(monkeypatch):
    """Record the root of every staging directory that is created."""
    roots = []
    create_whiteouts = StagingDirectory.create_whiteouts

    def record_root(staging, *arguments):
        roots.append(staging.root)
        create_whiteouts(staging, *arguments)

    monkeypatch.setattr(StagingDirectory, "create_whiteouts", record_root)
    return roots


def build_deselect_handler(*names):
    def answer(request):
        rows = request.items[0].preview.rows
        return ApprovalResponse(
            "approve", skipped_rows={0: frozenset(index for index, row in enumerate(rows) if row.text in names)}
        )

    return answer


async def test_a_command_that_changes_nothing_needs_no_approval_and_streams(harness):
    harness.write_file("Documents/a.txt", "héllo\n")
    turn = await run_shell_command(harness, "cat a.txt; echo oops >&2; exit 3")
    assert not turn.approval_requests
    assert turn.text == "Exit status 3.\nOutput:\nhéllo\noops\n"
    assert turn.result.is_private
    assert "".join(event.output for event in turn.events if isinstance(event, ProgressUpdated)) == "héllo\noops\n"


async def test_changes_need_one_approval_with_diffs_and_are_undone_after_a_restart(harness):
    for name in ("edit", "move", "gone", "run"):
        harness.write_file(f"Documents/{name}.txt", f"{name}\n")
    initial_snapshot = snapshot_modes_and_contents(harness.documents)

    def answer(request):
        assert snapshot_modes_and_contents(harness.documents) == initial_snapshot
        assert request.is_undoable
        return APPROVE

    command = (
        "echo more >> edit.txt; mkdir -p a/b empty; mv move.txt a/b/; rm gone.txt; chmod 700 run.txt; echo n > new"
    )
    turn = await run_shell_command(harness, command, answer)
    assert get_preview_rows(turn) == [
        ("Changed", "edit.txt", ""),
        ("Changed", "run.txt", ""),
        ("Created", "empty/", ""),
        ("Created", "new", ""),
        ("Renamed", "move.txt", "a/b/move.txt"),
        ("Deleted", "gone.txt", ""),
    ]
    text = turn.approval_requests[0].format_text()
    assert command in text
    assert " edit\n+more" in text
    assert "-gone" in text
    assert "644 → 700" in text
    assert (harness.documents / "a/b/move.txt").read_text() == "move\n"
    assert "Deleted: gone.txt" in turn.text
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


async def test_approval_applies_exactly_the_previewed_bytes(harness):
    turn = await run_shell_command(harness, "cat /proc/sys/kernel/random/uuid > id")
    assert f"+{(harness.documents / 'id').read_text().strip()}" in turn.approval_requests[0].format_text()


async def test_deny_changes_nothing_and_leaves_no_copy_behind(harness, staging_roots):
    harness.write_file("Documents/a.txt", "a")
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    turn = await run_shell_command(harness, "rm a.txt; echo b > b.txt", DENY)
    assert turn.result.status == "denied"
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot
    await wait_until(lambda: staging_roots and not any(map(os.path.exists, staging_roots)))


@pytest.mark.parametrize("seed", range(6))
async def test_random_commands_match_unsandboxed_execution_and_are_undone(harness, tmp_path, seed):
    for name in ("a/a", "a/b/a", "a/b/c", "b", "c/c"):
        harness.write_file(f"Documents/{name}", name)
    if seed % 2:  # the quota exceeds /dev/shm, so writes are staged on disk
        harness.configure_settings(shell={"disk_mb": 10**6})
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    random_generator = random.Random(seed)
    command_templates = [
        "rm -rf {}",
        "mkdir -p {}",
        "echo x{1} > {0}",
        "mv {} {}",
        "cp -r {} {}",
        "chmod 750 {}",
        ": > {}",
    ]

    # Use different top-level directories: copying a directory into itself depends on the filesystem.
    def choose_paths():
        return [
            "/".join([top_directory, *random_generator.choices("abc", k=random_generator.choice([0, 0, 1, 2]))])
            for top_directory in random_generator.sample("abc", 2)
        ]

    command = "; ".join(random_generator.choice(command_templates).format(*choose_paths()) for _ in range(25))
    shutil.copytree(harness.documents, reference_directory := tmp_path / "real")
    subprocess.run(["bash", "-c", command], cwd=reference_directory, capture_output=True)
    turn = await run_shell_command(harness, command)
    assert snapshot_modes_and_contents(harness.documents) == snapshot_modes_and_contents(reference_directory), turn.text
    assert await harness.undo_latest_turn() == []
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


async def test_deselected_rows_are_skipped_and_keep_their_directories(harness):
    for name in ("old/keep", "old/go", "file"):
        harness.write_file(f"Documents/{name}", name)
    command = "rm -r old file; mkdir new file; echo 1 > new/no; echo 2 > file/inside; echo 3 > yes"
    turn = await run_shell_command(harness, command, build_deselect_handler("old/keep", "new/no", "file"))
    assert set(snapshot_modes_and_contents(harness.documents)) == {"old", "old/keep", "file", "yes"}
    assert "old/keep" in turn.result.annotation
    assert "Created: file/inside" not in turn.text


@pytest.mark.parametrize(
    ("command", "modified_path"), [("echo x >> d/a", "d/a"), ("rm d/a", "d/a"), ("echo x > b", "b"), ("rm -r d", "d/b")]
)
async def test_a_user_edit_before_approval_is_not_overwritten(harness, command, modified_path):
    harness.write_file("Documents/d/a", "a")
    expected = {}

    def answer(request):
        harness.write_file(f"Documents/{modified_path}", "mine")
        expected.update(snapshot_modes_and_contents(harness.documents))
        return APPROVE

    turn = await run_shell_command(harness, f"{command}; echo y > other", answer)
    assert "changed after it was shown" in turn.text
    assert snapshot_modes_and_contents(harness.documents) == expected


async def test_a_user_edit_during_the_command_is_not_overwritten(harness):
    path = harness.write_file("Documents/a", "a")
    signal_path = harness.write_file("Documents/signal", "")

    def edit_on_output(event):
        if isinstance(event, ProgressUpdated) and event.output:
            path.write_text("mine")
            signal_path.write_text("go")

    harness.session.listeners.append(edit_on_output)
    turn = await run_shell_command(harness, "echo x >> a; echo written; until grep -q go signal; do sleep 0.01; done")
    assert not turn.approval_requests
    assert "changed while the command ran" in turn.text
    assert path.read_text() == "mine"


async def test_caches_and_timestamps_need_no_approval_and_are_not_applied(harness):
    harness.write_file("Documents/m.py", "")
    turn = await run_shell_command(harness, "python3 -c 'import m'; ls __pycache__; mkdir .pytest_cache; touch m.py")
    assert not turn.approval_requests
    assert ".pyc" in turn.text
    assert "Not applied (caches)" in turn.text
    turn = await run_shell_command(harness, "python3 -c 'import m'; echo x > out")
    assert set(snapshot_modes_and_contents(harness.documents)) == {"m.py", "out"}


async def test_protected_paths_special_files_and_outward_links_are_not_applied(harness):
    harness.write_file("Documents/.git/hooks/sample", "s")
    harness.write_file("Documents/a", "a")
    command = (
        "echo x > .git/hooks/pre-commit; echo x > .git/config; mkdir -p .ssh sub/.git; echo x > .ssh/id; mkfifo pipe;"
        "echo x > sub/.git/HEAD; ln -s /etc/passwd abs; ln -s ../x up; ln -s . here; ln -s here/.. chain; ln -s a ok;"
        "cp a setuid; chmod 4755 setuid"
    )
    initial_snapshot = set(snapshot_modes_and_contents(harness.documents))
    turn = await run_shell_command(harness, command)
    assert set(snapshot_modes_and_contents(harness.documents)) - initial_snapshot == {"sub", "here", "ok", "setuid"}
    assert (harness.documents / "setuid").stat().st_mode & 0o7777 == 0o755
    for text in (turn.text, turn.approval_requests[0].format_text()):
        assert "(protected): .git/config, .git/hooks/pre-commit, .ssh, sub/.git" in text
        assert "abs, chain, up" in text


async def test_removing_a_directory_keeps_its_repository_and_hidden_files(harness):
    for name in ("p/.git/HEAD", "p/conf/.env", "p/conf/a", "p/src/b"):
        harness.write_file(f"Documents/{name}", "real")
    turn = await run_shell_command(harness, "rm -rf p")
    assert set(snapshot_modes_and_contents(harness.documents)) == {
        "p",
        "p/.git",
        "p/.git/HEAD",
        "p/conf",
        "p/conf/.env",
    }
    assert "p/conf/.env" in turn.text
    await run_shell_command(harness, "echo A=1 >> p/conf/.env")
    assert (harness.documents / "p/conf/.env").read_text() == "real"


async def test_a_granted_directory_needs_approval_only_for_executables(harness):
    await run_shell_command(harness, "mkdir d; echo a > d/a", ApprovalResponse("approve", scope="chat"))
    assert not (await run_shell_command(harness, "echo b > b")).approval_requests
    assert (harness.documents / "b").exists()
    for command in ("chmod +x b", "echo '#!/bin/sh' > c", "echo > d.py"):
        assert (await run_shell_command(harness, command, DENY)).approval_requests


async def test_a_command_sees_earlier_writes_of_its_reply_and_later_ones_see_it(harness):
    turn = await harness.run_tool_calls(
        [
            build_call("write_file", path="a", content="one"),
            build_call("run_shell", command="cat a a > b"),
            build_call("edit_file", path="b", old_text="oneone", new_text="two"),
        ]
    )
    assert len(turn.approval_requests) == 3
    assert (harness.documents / "b").read_text() == "two"


async def test_non_utf8_names_and_binary_contents_are_escaped(harness):
    turn = await run_shell_command(harness, r"printf '\0\1\377' > $'a\nb'; echo x > $'caf\xe9'; printf 'caf\xe9\n'")
    assert sorted(os.listdir(os.fsencode(harness.documents))) == [b"a\nb", b"caf\xe9"]
    assert "a⟨U+000A⟩b  (3 B, not text)" in turn.approval_requests[0].format_text()
    assert "caf\ufffd\n" in turn.text
    assert await harness.undo_latest_turn() == []
    assert not snapshot_modes_and_contents(harness.documents)


async def test_too_many_or_too_deep_changes_are_refused(harness, monkeypatch):
    monkeypatch.setattr(overlay, "MAX_CHANGES", 150)
    assert "too many" in (await run_shell_command(harness, "touch {0..150}")).text
    assert "nested" in (await run_shell_command(harness, f"mkdir -p {'d/' * 120}")).text
    assert not snapshot_modes_and_contents(harness.documents)


async def test_a_rename_is_never_partially_applied(harness):
    harness.write_file("Documents/a", "precious")
    harness.write_file("Documents/d", "in the way")
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    await run_shell_command(harness, "rm d; mkdir d; mv a d/a", build_deselect_handler("d"))
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


async def test_paths_without_permissions_can_be_applied_and_undone(harness, staging_roots):
    await run_shell_command(harness, "mkdir -p d/e; echo x > d/e/f; chmod 0 d/e/f d/e; chmod 555 d")
    assert (harness.documents / "d/e/f").read_text() == "x\n"
    assert await harness.undo_latest_turn() == []
    assert not snapshot_modes_and_contents(harness.documents)
    await wait_until(lambda: staging_roots and not any(map(os.path.exists, staging_roots)))


async def test_a_restart_reruns_a_pending_command_and_removes_stale_staging(harness, staging_roots):
    path = harness.write_file("Documents/a", "one\n")
    harness.server.enqueue_steps(build_call("run_shell", command="cat a > b"))
    harness.session.send_message(UserMessage("Copy it."))
    await wait_until(lambda: harness.session.pending_approvals)
    await harness.restart_app()
    staging_roots.append(harness.write_file(".sayso/shell/sayso-rehearsal-crashed/upper/b", "left"))
    path.write_text("two\n")
    turn = await harness.run_turn(None, "Done.")
    assert "+two" in turn.approval_requests[0].format_text()
    assert (harness.documents / "b").read_text() == "two\n"
    await wait_until(lambda: staging_roots and not any(map(os.path.exists, staging_roots)))


async def test_git_needs_approval_to_commit_but_not_to_read(harness):
    harness.write_file("Documents/a", "one\n")
    git = "git -c user.name=Test -c user.email=test@example.org"
    subprocess.run(f"git init -q && git add a && {git} commit -qm First", shell=True, cwd=harness.documents, check=True)
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    os.utime(harness.documents / "a", (1000, 1000))  # saved again, with no change
    turn = await run_shell_command(harness, "git status; git diff; git log")
    assert not turn.approval_requests
    assert "working tree clean" in turn.text
    assert get_preview_rows(await run_shell_command(harness, "git update-index --assume-unchanged a", answer=DENY)) == [
        ("Changed", ".git/index", "")
    ]
    await run_shell_command(harness, f"echo two >> a; {git} commit -qam Second")
    assert b"Second" in subprocess.check_output("git fsck && git log", shell=True, cwd=harness.documents)
    assert await harness.undo_latest_turn() == []
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


async def test_a_copy_or_commit_that_lacks_the_hidden_files_says_so(harness):
    harness.write_file("Documents/a", "one\n")
    harness.write_file("Documents/.env.example", "NAME=\n")
    git = "git -c user.name=Test -c user.email=test@example.org"
    subprocess.run(f"git init -q && git add . && {git} commit -qm First", shell=True, cwd=harness.documents, check=True)
    assert "secrets: .env.example. They still exist." in (await run_shell_command(harness, "cat .env.example")).text
    assert "Hidden" not in (await run_shell_command(harness, "echo two >> a")).text
    for command in (f"{git} commit -qam Second", "tar cf /tmp/all.tar . && mv /tmp/all.tar ."):
        turn = await run_shell_command(harness, command)
        for report in (turn.text, turn.approval_requests[0].items[0].preview.summary):
            assert "not copied, archived or updated in a commit: .env.example." in report
            assert "only the date differs" not in report


async def test_replacing_a_symlink_with_a_directory_leaves_its_target_unchanged(harness):
    target = harness.write_file("Outside/a", "outside")
    (harness.documents / "link").symlink_to(target.parent)
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    turn = await run_shell_command(harness, "rm link; mkdir link; echo new > link/a")
    assert (harness.documents / "link/a").read_text() == "new\n"
    assert "outside" not in turn.approval_requests[0].format_text()
    assert await harness.undo_latest_turn() == []
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot
    assert target.read_text() == "outside"
