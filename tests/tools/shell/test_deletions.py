import os

import pytest

from desktop.tools.changes.trash import TrashAllocator
from tests.support.files_fixtures import create_files, read_tree_texts
from tests.support.shell_fixtures import run_shell_command, snapshot_modes_and_contents

pytestmark = pytest.mark.platforms("linux")  # needs bubblewrap

TRASH_DIRECTORY = ".local/share/Trash/files"


async def test_deleting_more_than_the_backup_limit_is_undone_in_full(harness):
    inodes = {}
    for name in ("a", "b"):
        os.truncate(path := harness.write_file(f"Documents/{name}", name), 1_050_000_000)  # sparse
        inodes[name] = path.stat().st_ino
    turn = await run_shell_command(harness, "rm a b")
    assert turn.approval_requests[0].is_undoable
    assert sorted(os.listdir(harness.home / TRASH_DIRECTORY)) == ["a", "b"]
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert {path.name: path.stat().st_ino for path in harness.documents.iterdir()} == inodes


@pytest.mark.parametrize(
    ("command", "expected_trash"),
    [
        ("rm -r d", {"d/a": "d/a", "d/e/b": "d/e/b"}),
        ("rm -r d; ln -s c d", {"d/a": "d/a", "d/e/b": "d/e/b"}),
        ("rm c; mkdir c; echo new > c/x", {"c": "c"}),
        ("mv d/a a; rm -r d", {"d/e/b": "d/e/b"}),
        ("mv d/a a; rm -r d; echo new > d", {"d/a": "d/a", "d/e/b": "d/e/b"}),
        ("mv c z", {}),
    ],
)
async def test_deletions_go_to_the_trash_and_need_no_backup(harness, command, expected_trash):
    create_files(harness.documents, ["d/a", "d/e/b", "c"])
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    await run_shell_command(harness, command)
    assert read_tree_texts(harness.home / TRASH_DIRECTORY) == expected_trash
    assert not list(harness.home.glob(".sayso/**/kept/*"))
    assert await harness.undo_latest_turn() == []
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


async def test_without_a_trash_the_preview_warns_and_undo_uses_a_backup(harness, monkeypatch):
    monkeypatch.setattr(TrashAllocator, "has_trash", lambda allocator, directory: False)
    create_files(harness.documents, ["d/a"])
    turn = await run_shell_command(harness, "rm -r d")
    assert "no trash here" in turn.approval_requests[0].format_text()
    assert not os.listdir(harness.documents)
    assert await harness.undo_latest_turn() == []
    assert read_tree_texts(harness.documents) == {"d/a": "d/a"}
