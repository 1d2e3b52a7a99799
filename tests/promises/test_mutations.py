"""Mutation tests: changing one line in a copy of the source must make a promise test fail."""

import shutil
import subprocess
import sys

import pytest

DENY_TEST = "test_deny_everything.py::test_nothing_changes_and_nothing_leaves"
UNDO_TEST = "test_approve_and_undo.py::test_undo_restores_files_and_mailbox"
PROTECTED_PATH_TEST = "test_approve_and_undo.py::test_no_tool_can_access_a_protected_path"
STALE_TEST = "test_stale_state.py::test_one_stale_item_rejects_every_call_in_its_request"
KILL_TEST = "test_kill.py"
# Each value is (path in desktop/, original fragment, replacement, test that must fail).
MUTATIONS = {
    "gate treats denial as approval": (
        "agent/execution/gate.py",
        'return response.action == "approve" and',
        "return",
        DENY_TEST,
    ),
    "gate skips the precondition check": (
        "agent/execution/gate.py",
        "if prepared.plan.check and (prepared.has_waited_for_approval or prepared.has_side_effects):",
        "if False:",
        STALE_TEST,
    ),
    "policy ignores private data": (
        "agent/approval/policy.py",
        " and not taint_state.has_private_data:",
        ":",
        DENY_TEST,
    ),
    "path check ignores symlinks": (
        "tools/disk/paths.py",
        "in (os.path.normpath(path), resolved_path):",
        "in [path]:",
        PROTECTED_PATH_TEST,
    ),
    "path check allows protected writes": (
        "tools/disk/paths.py",
        "        if write:\n",
        "        if False:\n",
        PROTECTED_PATH_TEST,
    ),
    "journal stores no backup": (
        "tools/changes/journal.py",
        "temporary_path.replace(self.backup_directory / digest)",
        "pass",
        UNDO_TEST,
    ),
    "journal undoes oldest first": (
        "tools/changes/journal.py",
        "key=lambda action: -action.id",
        "key=lambda action: action.id",
        UNDO_TEST,
    ),
    "history ignores interrupted calls": ("agent/history.py", "elif call.id in outcomes:", "elif False:", KILL_TEST),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_fragment_occurs_exactly_once(pytestconfig, name):
    relative_path, original, _, _ = MUTATIONS[name]
    match_count = (pytestconfig.rootpath / "desktop" / relative_path).read_text("utf-8").count(original)
    assert match_count == 1, f"{original!r} occurs {match_count} times in desktop/{relative_path}; update MUTATIONS"


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_fails_its_promise_test(pytestconfig, tmp_path, name):
    relative_path, original, replacement, test_id = MUTATIONS[name]
    root = pytestconfig.rootpath
    for directory in ("desktop", "resources", "tests"):
        shutil.copytree(root / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(root / "pyproject.toml", tmp_path)
    path = tmp_path / "desktop" / relative_path
    path.write_text(path.read_text("utf-8").replace(original, replacement), "utf-8")
    command = [sys.executable, "-m", "pytest", "-x", "--tb=short", f"tests/promises/{test_id}"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(process.stdout)
    assert process.returncode == 1
    assert "1 failed" in process.stdout
    assert "assert" in process.stdout.partition("\nE ")[2]
