import errno
import os
import threading

import pytest

from desktop.agent.tool import ToolError
from desktop.tools.disk import filesystem
from tests.support import files_fixtures
from tests.support.files_fixtures import create_files, read_tree_texts

file_harness = files_fixtures.file_harness
NAMES = ["a", "b", "c", "d", "e"]
ORIGINAL_TEXTS = {name: name for name in NAMES}


@pytest.fixture
def put_steps(file_harness, monkeypatch):
    monkeypatch.setattr("desktop.tools.changes.batch.MAX_GROUP_SIZE", 3)
    create_files(file_harness.root, NAMES)
    return [file_harness.build_put(name, "new") for name in NAMES]


def test_backup_and_new_contents_are_flushed_before_each_rename(file_harness, put_steps, monkeypatch):
    synced_inodes, fsync_threads, replaced_paths = set(), set(), []
    fsync, replace_file = os.fsync, filesystem.replace_file
    backup_paths = {put.path: file_harness.journal.backup_directory / put.before.content for put in put_steps}

    def record_fsync(descriptor):
        fsync(descriptor)
        synced_inodes.add(os.fstat(descriptor).st_ino)
        fsync_threads.add(threading.current_thread())

    def check_replace(temporary_path, path):
        assert {os.stat(temporary_path).st_ino, backup_paths[path].stat().st_ino} <= synced_inodes
        replaced_paths.append(path)
        replace_file(temporary_path, path)

    with monkeypatch.context() as patches:
        patches.setattr(os, "fsync", record_fsync)
        patches.setattr(filesystem, "replace_file", check_replace)
        file_harness.apply_steps(*put_steps)
    assert replaced_paths == list(backup_paths)
    assert threading.current_thread() not in fsync_threads
    assert read_tree_texts(file_harness.root) == dict.fromkeys(NAMES, "new")
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(file_harness.root) == ORIGINAL_TEXTS


def test_failed_fsync_changes_nothing_and_leaves_no_temporary_file(file_harness, put_steps, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(ToolError, match=r"Input/output error\. 0 of 5"):
        file_harness.apply_steps(*put_steps)
    assert read_tree_texts(file_harness.root) == ORIGINAL_TEXTS


def test_partial_backup_from_a_crash_is_replaced(file_harness, put_steps):
    file_harness.journal.backup_directory.mkdir()
    (file_harness.journal.backup_directory / put_steps[1].before.content).write_bytes(b"")
    file_harness.apply_steps(*put_steps)
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(file_harness.root) == ORIGINAL_TEXTS
