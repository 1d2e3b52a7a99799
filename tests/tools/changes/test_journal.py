import struct
import threading
from io import BytesIO
from urllib.parse import unquote

import pytest

from desktop.agent.history import History
from desktop.agent.tool import AccessRefusedError, Context, ToolError
from desktop.tools.changes import trash
from desktop.tools.changes.trash import TrashAllocator
from desktop.tools.disk.paths import is_secret_name
from tests.support import files_fixtures
from tests.support.files_fixtures import create_files, read_tree_texts

file_harness, cross_device_directory = files_fixtures.file_harness, files_fixtures.cross_device_directory


def overwrite_in_chat(file_harness, chat_id, name):
    file_harness.files.apply(Context(History(chat_id=chat_id), "call"), "Job", [file_harness.build_put(name, "new")])


def test_oldest_backups_are_evicted_and_shared_backups_remain(file_harness):
    journal = file_harness.journal
    journal.max_backup_bytes = 250
    create_files(file_harness.root, {"a": "x" * 100, "b": "y" * 100, "c": "x" * 100, "d": "z" * 100})
    for name in "abcd":
        overwrite_in_chat(file_harness, name, name)
    assert journal.get_backup_size() == sum(path.stat().st_size for path in journal.backup_directory.iterdir()) == 200
    expected = ["Job: this cannot be taken back, because its old contents are not kept."] * 2
    assert journal.undo_actions(journal.list_actions()) == expected
    assert read_tree_texts(file_harness.root) == {"a": "new", "b": "new", "c": "x" * 100, "d": "z" * 100}
    assert [action.state for action in journal.list_actions()] == ["final", "final", "undone", "undone"]


def test_a_turn_never_evicts_its_own_backups(file_harness):
    file_harness.journal.max_backup_bytes = 2000
    create_files(file_harness.root, original := {"a": "x" * 1050, "b": "y" * 1050})
    for name in original:
        file_harness.apply_steps(file_harness.build_put(name, "new"))
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(file_harness.root) == original


def test_large_backups_evict_only_large_backups(file_harness):
    file_harness.journal.max_backup_bytes = 2000
    create_files(
        file_harness.root, original := {"small": "s" * 18, "old": "x" * 1050, "full": "y" * 2000, "later": "t" * 18}
    )
    for name in original:
        overwrite_in_chat(file_harness, name, name)
    assert len(file_harness.journal.undo_actions(file_harness.journal.list_actions())) == 1
    assert read_tree_texts(file_harness.root) == original | {"old": "new"}


def test_small_backups_have_a_separate_quota(file_harness):
    file_harness.journal.max_backup_bytes = 2000
    create_files(
        file_harness.root, original := {"large": "x" * 2000} | {f"{index}": f"{index:20}" for index in range(26)}
    )
    for name in original:
        overwrite_in_chat(file_harness, name, name)
    assert [action.chat_id for action in file_harness.journal.list_actions() if action.kind == "expired"] == ["0"]
    assert file_harness.journal.get_backup_size() == 2500


def test_corrupt_backup_is_never_restored(file_harness):
    create_files(file_harness.root, ["a"])
    file_harness.apply_steps(file_harness.build_put("a", "new"))
    next(file_harness.journal.backup_directory.iterdir()).write_text("rotten")
    assert "no longer has its old contents" in file_harness.undo_latest_turn()[0]
    assert read_tree_texts(file_harness.root) == {"a": "new"}


def test_undo_is_idempotent_with_a_stale_action_list(file_harness):
    create_files(file_harness.root, ["a", "b"])
    file_harness.apply_steps(file_harness.build_move("a", "b"), file_harness.build_move("b", "a"))
    actions = file_harness.journal.list_actions()
    assert file_harness.journal.undo_actions(actions) == file_harness.journal.undo_actions(actions) == []
    assert read_tree_texts(file_harness.root) == {"a": "a", "b": "b"}
    assert (file_harness.journal.pop_undo_notices("chat"), file_harness.journal.pop_undo_notices("chat")) == (
        ["Job"],
        [],
    )


def test_undo_dispatches_by_action_kind(file_harness):
    journal = file_harness.journal

    def raise_server_error(steps):
        raise ToolError("The server is not answering.")

    journal.undo_handlers |= {"offline": raise_server_error, "stuck": lambda steps: (steps, ["Stuck."])}
    for kind in ("sent", "offline", "stuck"):
        journal.finish_action(journal.begin_action(file_harness.context, kind, kind, [1, 2]), [1])
    assert file_harness.undo_latest_turn() == [
        "Stuck.",
        "offline: The server is not answering.",
        "sent: this cannot be taken back.",
    ]
    assert [(action.state, journal.get_steps(action.id)) for action in journal.list_actions()] == [
        ("final", [1]),
        ("done", [1]),
        ("done", [1]),
    ]
    assert journal.pop_undo_notices("chat") == []
    assert [action.kind for action in journal.list_recent_actions(2)] == [
        "stuck",
        "offline",
    ]


def test_remote_undo_handler_runs_without_the_lock(file_harness):
    journal = file_harness.journal

    def undo_with_free_lock(steps):
        with journal.acquire_lock(timeout_seconds=0):
            return [], []

    journal.undo_handlers["remote"] = undo_with_free_lock
    journal.remote_kinds.add("remote")
    journal.finish_action(journal.begin_action(file_harness.context, "remote", "Job", [1]))
    assert file_harness.undo_latest_turn() == []


def test_recovery_skips_a_running_batch(file_harness):
    journal = file_harness.journal
    with journal.acquire_lock():
        journal.begin_action(file_harness.context, "files", "Job", [])
        (thread := threading.Thread(target=journal.recover_interrupted_actions)).start()
        thread.join()
        assert journal.list_actions()[0].state == "begun"
    journal.recover_interrupted_actions()
    assert journal.list_actions()[0].state == "undone"


def test_recovery_is_retried_after_an_os_error(file_harness):
    journal = file_harness.journal
    errors = [OSError("The disk is asleep")]

    def recover_steps(steps):
        if errors:
            raise errors.pop()
        return steps[:1]

    journal.recovery_handlers["slow"] = recover_steps
    journal.begin_action(file_harness.context, "slow", "Job", [1, 2])
    journal.recover_interrupted_actions()
    assert journal.pop_crash_notices("chat") == []
    journal.recover_interrupted_actions()
    assert "1 of its 2 steps" in journal.pop_crash_notices("chat")[0]
    assert journal.list_actions()[0].title == "Job (in part)"


def test_the_trash_follows_the_freedesktop_layout_and_never_reuses_a_name(file_harness, home, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    create_files(file_harness.root, names := ["1/é %.txt", "2/é %.txt", "3/é %.txt", "n" * 255])
    file_harness.apply_steps(file_harness.build_trash(names[0]))
    file_harness.apply_steps(*map(file_harness.build_trash, names[1:]))
    trash_directory = home / "data/Trash"
    contents_by_path = {}
    for info_file in (trash_directory / "info").iterdir():
        header, path, date = info_file.read_text("ascii").splitlines()
        assert header == "[Trash Info]"
        assert date.startswith("DeletionDate=20")
        contents_by_path[unquote(path.removeprefix("Path="))] = (trash_directory / "files" / info_file.stem).read_text()
    assert contents_by_path == {file_harness.get_path(name): name for name in names}
    assert trash_directory.stat().st_mode & 0o777 == 0o700
    with pytest.raises(AccessRefusedError, match="deletes nothing for good"):
        file_harness.apply_steps(file_harness.build_trash(trash_directory / "files/é %.txt"))


def test_each_device_has_its_own_trash(file_harness, cross_device_directory, monkeypatch):
    monkeypatch.setattr(
        trash.filesystem,
        "is_cross_device",
        lambda *paths: len({path.startswith(str(cross_device_directory)) for path in paths}) == 2,
    )
    create_files(cross_device_directory, ["d/a"])
    file_harness.apply_steps(file_harness.build_trash(cross_device_directory / "d/a"))
    (trash_directory,) = cross_device_directory.glob(".Trash-*")
    assert read_tree_texts(trash_directory / "files") == {"a": "d/a"}
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(cross_device_directory) == {"d/a": "d/a"}
    trash_directory.rename(cross_device_directory / "planted")
    trash_directory.symlink_to("planted")
    with pytest.raises(ToolError, match="not the user's own"):
        file_harness.apply_steps(file_harness.build_trash(cross_device_directory / "d/a"))


def test_macos_and_windows_trash_layouts(file_harness, home, monkeypatch):
    create_files(file_harness.root, {"a.txt": "12345"})
    move = TrashAllocator("darwin").allocate_move(file_harness.build_trash("a.txt"))
    assert (move.target, move.trash_info_path) == (str(home / ".Trash/a.txt"), "")
    monkeypatch.setattr(trash, "_find_recycle_bin", lambda directory: str(home / "bin"))
    trash_allocator = TrashAllocator("win32")
    trash_allocator.prepare_trash_entry(move := trash_allocator.allocate_move(file_harness.build_trash("a.txt")))
    (info_file,) = (home / "bin").glob("$I??????.txt")
    version, size, _, length = struct.unpack_from("<qqqi", data := info_file.read_bytes())
    assert (version, size, data[28:].decode("utf-16-le")) == (2, 5, f"{move.source}\0")
    assert len(data) == 28 + 2 * length
    assert move.target == str(info_file).replace("$I", "$R")


def test_trashed_secret_keeps_a_secret_name(file_harness, home):
    create_files(file_harness.root, ["1/.env", "2/.env"])
    file_harness.apply_steps(file_harness.build_trash("1/.env"), file_harness.build_trash("2/.env"))
    assert [is_secret_name(name) for name in read_tree_texts(home / ".local/share/Trash/files")] == [True, True]
    assert file_harness.undo_latest_turn() == []
    assert sorted(read_tree_texts(file_harness.root)) == ["1/.env", "2/.env"]


def test_undo_restores_from_a_protected_trash_directory(file_harness, home, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(home / ".var/app/data"))
    create_files(file_harness.root, ["a"])
    file_harness.apply_steps(file_harness.build_trash("a"))
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(file_harness.root) == {"a": "a"}


def test_backup_with_an_unexpected_digest_is_discarded(file_harness):
    assert file_harness.journal.store_backup(BytesIO(b"changed meanwhile"), "expected") != "expected"
    assert not list(file_harness.journal.backup_directory.iterdir())


def test_partial_action_records_only_applied_steps(file_harness):
    journal = file_harness.journal
    action_id = journal.begin_action(file_harness.context, "other", "Job", [1, 2, 3])
    journal.finish_action(action_id, [1], is_partial=True)
    journal.finish_action(journal.begin_action(file_harness.context, "other", "Nothing", [1]), [])
    assert [action.title for action in journal.list_actions()] == ["Job (in part)"]
    assert journal.get_steps(action_id) == [1]


def test_interrupted_undo_is_recovered_as_an_undo(file_harness):
    journal = file_harness.journal
    journal.undo_handlers["other"] = lambda steps: 1 / 0
    journal.recovery_handlers["other"] = lambda steps: steps[:1]
    action_id = journal.begin_action(file_harness.context, "other", "Job", [1, 2])
    journal.finish_action(action_id)
    assert file_harness.undo_latest_turn()
    journal.recover_interrupted_actions()
    assert journal.get_steps(action_id) == [1]
    assert journal.pop_undo_notices("chat") == ["Job (in part)"]
    assert not journal.pop_crash_notices("chat")


def test_a_redo_replaces_the_undone_action_and_is_reported_once(file_harness):
    journal = file_harness.journal
    create_files(file_harness.root, {"a": "old"})
    overwrite_in_chat(file_harness, "chat", "a")
    (undone_action,) = journal.list_actions()
    assert journal.undo_actions([undone_action]) == []
    overwrite_in_chat(file_harness, "chat", "a")
    journal.record_redo(undone_action)
    assert [action.state for action in journal.list_actions()] == ["done"]
    assert journal.pop_redo_notices("chat") == ["Job"]
    assert journal.pop_redo_notices("chat") == []
