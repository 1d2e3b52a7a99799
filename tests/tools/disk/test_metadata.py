import os
import struct
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.disk.metadata import list_metadata_losses
from tests.support import files_fixtures
from tests.support.app_harness import DENY
from tests.support.files_fixtures import create_files
from tests.support.model_steps import build_call
from tests.support.shell_fixtures import run_shell_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux extended attributes")
requires_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="changes file ownership")
file_harness, cross_device_directory = files_fixtures.file_harness, files_fixtures.cross_device_directory

OWNER_ID, EDITOR_ID, SHARED_GROUP_ID = 5001, 5002, 6000


def set_acl(path, kind, user_id):
    """Set an ACL of `kind` (access or default) that gives `user_id` read and write permission."""
    entries = [(0x01, 6, -1), (0x02, 6, user_id), (0x04, 4, -1), (0x10, 6, -1), (0x20, 0, -1)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, f"system.posix_acl_{kind}", value)


def add_metadata(path):
    os.setxattr(path, "user.tag", b"red")
    set_acl(path, "access", 5003)
    if os.geteuid() == 0:
        os.chown(path, OWNER_ID, SHARED_GROUP_ID)


def get_metadata(path):
    stat_result = os.stat(path)
    return (
        stat_result.st_uid,
        stat_result.st_gid,
        stat_result.st_mode,
        {name: os.getxattr(path, name) for name in os.listxattr(path)},
    )


@contextmanager
def run_as_editor(group_ids):
    original_group_ids = os.getgroups()
    os.setgroups(group_ids)
    os.setegid(EDITOR_ID)
    os.seteuid(EDITOR_ID)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(original_group_ids)


@pytest.mark.parametrize("has_metadata", [False, True])
def test_edit_and_undo_keep_metadata_and_inherit_no_default_acl(file_harness, has_metadata):
    create_files(file_harness.root, ["a"])
    if has_metadata:
        add_metadata(file_harness.get_path("a"))
    set_acl(file_harness.root, "default", 5004)
    expected = get_metadata(file_harness.get_path("a"))
    file_harness.apply_steps(file_harness.build_put("a", "new"))
    assert get_metadata(file_harness.get_path("a")) == expected
    assert file_harness.undo_latest_turn() == []
    assert get_metadata(file_harness.get_path("a")) == expected


def test_a_new_file_inherits_the_default_acl(file_harness):
    set_acl(file_harness.root, "default", 5004)
    file_harness.apply_steps(file_harness.build_put("a", "new"))
    assert os.listxattr(file_harness.get_path("a")) == ["system.posix_acl_access"]


def test_a_cross_device_move_and_its_undo_keep_the_metadata_of_directories_too(file_harness, cross_device_directory):
    create_files(file_harness.root, ["d/a"])
    names = ("d", "d/a")
    for name in names:
        add_metadata(file_harness.get_path(name))
    os.chmod(file_harness.get_path("d"), 0o770)
    expected = [get_metadata(file_harness.get_path(name)) for name in names]
    file_harness.apply_steps(file_harness.build_move("d", cross_device_directory / "d"))
    assert file_harness.undo_latest_turn() == []
    assert [get_metadata(file_harness.get_path(name)) for name in names] == expected


@requires_root
@pytest.mark.parametrize(
    ("owner_id", "group_ids", "expected_losses", "expected_group_id"),
    [
        (OWNER_ID, [SHARED_GROUP_ID], ["owner"], SHARED_GROUP_ID),
        (EDITOR_ID, [SHARED_GROUP_ID], [], SHARED_GROUP_ID),
        (EDITOR_ID, [], ["group"], EDITOR_ID),
    ],
)
def test_an_unprivileged_edit_loses_only_what_was_predicted(owner_id, group_ids, expected_losses, expected_group_id):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o777)
        path = os.path.join(directory, "a")
        Path(path).write_text("old")
        add_metadata(path)
        os.chown(path, owner_id, SHARED_GROUP_ID)
        mode_and_attributes = get_metadata(path)[2:]
        step = Put.file(path, filesystem.read_state(path), b"new")
        with run_as_editor(group_ids):
            losses = list_metadata_losses(path, directory)
            filesystem.write_state(path, step.before, step.after, step.source)
        assert losses == expected_losses
        assert get_metadata(path) == (EDITOR_ID, expected_group_id, *mode_and_attributes)


async def test_owner_change_needs_approval_despite_a_grant(harness, monkeypatch):
    await harness.run_tool_calls(
        build_call("write_file", path="a", content="old"), ApprovalResponse("approve", scope="always")
    )
    other_user_id = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_user_id)
    turn = await harness.run_tool_calls(build_call("write_file", path="a", content="new"), DENY)
    assert "~/Documents/a will not keep its owner" in turn.approval_requests[0].items[0].warning


@pytest.mark.parametrize("command", ["rm d/a", "rm -r d", "rm -r d; echo new > d", "mv d/a b", "mv d e"])
async def test_undo_of_a_shell_command_restores_metadata(harness, command):
    path = harness.write_file("Documents/d/a", "old")
    for entry in (path, path.parent):
        os.setxattr(entry, "user.tag", b"red")
    set_acl(path, "access", os.geteuid())
    expected = get_metadata(path), get_metadata(path.parent)
    await run_shell_command(harness, command)
    assert not path.exists()
    assert await harness.undo_latest_turn() == []
    assert (get_metadata(path), get_metadata(path.parent)) == expected
