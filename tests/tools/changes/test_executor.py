import errno
import hashlib
import itertools
import os
import shutil
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.tool import AccessRefusedError, Plan, ToolCancelledError, ToolError
from desktop.tools.changes import renames
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.disk.filesystem import State, read_state
from tests.support import files_fixtures
from tests.support.files_fixtures import (
    FileHarness,
    allow_cross_device_directory,
    create_cross_device_directory,
    create_files,
    read_tree_texts,
    snapshot_tree,
)

file_harness, cross_device_directory = files_fixtures.file_harness, files_fixtures.cross_device_directory
DIRECTORY_STATE = State("folder")


def build_type_change_steps(file_harness, cross_device_directory):
    """Return steps that change the type of several entries, as a sandboxed shell command can."""
    (file_harness.root / "link").symlink_to("d")
    file_state = State("file", hashlib.sha256(b"c").hexdigest(), 0o755)
    return [
        file_harness.build_delete("d/x"),
        file_harness.build_put("d", State("link", "elsewhere")),
        file_harness.build_delete("a"),
        file_harness.build_put("a", State("folder", "", 0o555), before=State()),
        Put(file_harness.get_path("a/in"), State(), file_state, file_harness.get_path("c")),
        file_harness.build_put("link", DIRECTORY_STATE),
        file_harness.build_put("link/x", "not through the link", before=State()),
        file_harness.build_put("b", read_state(file_harness.get_path("b"))._replace(mode=0o600, mtime_ns=None)),
    ]


STEP_BUILDERS = {
    "edits": lambda file_harness, cross_device_directory: [
        file_harness.build_put("a", "new"),
        file_harness.build_put("n/e/w", "new"),
        file_harness.build_delete("b"),
    ],
    "overwrites": lambda file_harness, cross_device_directory: [
        file_harness.build_put(name, "new") for name in ("a", "b", "d/x")
    ],
    "kinds": build_type_change_steps,
    "cycle": lambda file_harness, cross_device_directory: [
        file_harness.build_move("a", "b"),
        file_harness.build_move("b", "c"),
        file_harness.build_move("c", "a"),
    ],
    "swap and chain": lambda file_harness, cross_device_directory: [
        file_harness.build_move("a", "d"),
        file_harness.build_move("d", "a"),
        file_harness.build_move("b", "c"),
        file_harness.build_move("c", "n/c"),
    ],
    "copy": lambda file_harness, cross_device_directory: [
        file_harness.build_copy("d", "n/d"),
        file_harness.build_copy("d/x", "n/d/x"),
    ],
    "trash": lambda file_harness, cross_device_directory: [
        file_harness.build_trash("a"),
        file_harness.build_trash("d"),
    ],
    "trash and replace": lambda file_harness, cross_device_directory: [
        file_harness.build_trash("a"),
        file_harness.build_put("a", DIRECTORY_STATE, before=State()),
        file_harness.build_put("a/x", "new"),
        file_harness.build_trash("d"),
        file_harness.build_put("d", "new", before=State()),
        file_harness.build_trash("b"),
    ],
    "cross device": lambda file_harness, cross_device_directory: [
        file_harness.build_move("d", cross_device_directory / "n/d"),
        file_harness.build_move("a", "z"),
    ],
}


def create_initial_files(file_harness):
    create_files(file_harness.root, ["a", "b", "c", "d/x"])
    for name in "abc":  # the files differ only in inode and contents
        os.utime(file_harness.root / name, ns=(10**18, 10**18))


def list_trash_names(home):
    return sorted(path.name for path in home.glob(".local/share/Trash/*/*"))


QUICK_CRASH_CASES = {
    ("kinds", "batch"),
    ("cycle", "batch"),
    ("cycle", "undo"),
    ("trash", "batch"),
    ("cross device", "batch"),
}
CRASH_CASES = itertools.product(STEP_BUILDERS, ["batch", "undo"])


@pytest.mark.parametrize(
    ("scenario", "phase"),
    [case if case in QUICK_CRASH_CASES else pytest.param(*case, marks=pytest.mark.full) for case in CRASH_CASES],
)
def test_sigkill_at_any_step_leaves_no_temporary_files_and_can_be_undone(home, cross_device_directory, scenario, phase):
    for call_index in itertools.count():
        file_harness = FileHarness(home, f"run{call_index}")
        allow_cross_device_directory(file_harness.paths)
        create_initial_files(file_harness)
        steps = STEP_BUILDERS[scenario](file_harness, cross_device_directory)
        before = snapshot_tree(file_harness.root)
        if phase == "undo":
            file_harness.apply_steps(*steps)
        operation = file_harness.undo_latest_turn if phase == "undo" else partial(file_harness.apply_steps, *steps)
        was_killed = file_harness.run_until_killed(operation, call_index)
        assert not [
            name
            for name in [*snapshot_tree(file_harness.root), *snapshot_tree(cross_device_directory)]
            if ".sayso" in name
        ]
        assert file_harness.undo_latest_turn() == []
        assert file_harness.journal.get_latest_turn_actions("chat") == []
        assert (snapshot_tree(file_harness.root), snapshot_tree(cross_device_directory), list_trash_names(home)) == (
            before,
            {},
            [],
        )
        file_harness.close()
        if not was_killed:
            break
    assert call_index > 3


NAMES = st.sampled_from(["a", "A", "b", "c", "d", "d/x", "d/y", "n/x", "far/a", "far/d"])
CHANGES = st.tuples(
    st.sampled_from(["write", "delete", "chmod", "link", "move", "copy", "trash", "cycle"]), NAMES, NAMES
)


def build_steps(file_harness, kind, name, other_name):
    current_state = read_state(file_harness.get_path(name))
    is_target_absent = read_state(file_harness.get_path(other_name)).kind == "absent"
    if any(
        read_state(os.path.dirname(file_harness.get_path(n))).kind not in ("absent", "folder")
        for n in (name, other_name)
    ):
        return []
    if kind in ("write", "link") and current_state.kind != "folder":
        return [file_harness.build_put(name, str(other_name) if kind == "write" else State("link", "nowhere"))]
    if (
        current_state.kind == "absent"
        or file_harness.get_path(other_name).startswith(file_harness.get_path(name))
        or file_harness.get_path(name).startswith(file_harness.get_path(other_name))
    ):
        return []
    is_same_device = not os.path.isabs(name) and not os.path.isabs(other_name)
    return {
        "delete": [file_harness.build_delete(name)] if current_state.kind != "folder" else [],
        "chmod": [file_harness.build_put(name, current_state._replace(mode=0o750))]
        if current_state.kind != "link"
        else [],
        "move": [file_harness.build_move(name, other_name)] if is_target_absent else [],
        "copy": [file_harness.build_copy(name, other_name)] if is_target_absent else [],
        "trash": [file_harness.build_trash(name)] if is_same_device else [],
        "cycle": [file_harness.build_move(name, other_name), file_harness.build_move(other_name, name)]
        if is_same_device and not is_target_absent
        else [],
    }.get(kind, [])


def test_any_sequence_of_changes_undoes_to_the_start(home):
    run_counter = itertools.count()

    @settings(max_examples=40)
    @given(st.lists(CHANGES, min_size=4, max_size=14))
    def check(sequence):
        file_harness = FileHarness(home, f"run{next(run_counter)}")
        allow_cross_device_directory(file_harness.paths)
        create_initial_files(file_harness)
        with create_cross_device_directory() as cross_device_directory:
            snapshots = []
            for kind, *names in sequence:
                if steps := build_steps(
                    file_harness, kind, *(cross_device_directory / n[4:] if n.startswith("far/") else n for n in names)
                ):
                    snapshots.append((snapshot_tree(file_harness.root), snapshot_tree(cross_device_directory)))
                    file_harness.apply_steps(*steps)
            for action in reversed(file_harness.journal.list_actions()):
                assert file_harness.journal.undo_actions([action]) == []
                assert (snapshot_tree(file_harness.root), snapshot_tree(cross_device_directory)) == snapshots.pop()
        assert file_harness.journal.get_backup_size() == 0
        assert not list(file_harness.journal.backup_directory.glob("*"))
        assert not list_trash_names(home)
        file_harness.close()

    check()


def test_multiple_steps_on_one_path_change_its_type(file_harness):
    create_initial_files(file_harness)
    file_harness.apply_steps(*build_type_change_steps(file_harness, None))
    assert read_tree_texts(file_harness.root) == {"a/in": "c", "b": "b", "c": "c", "link/x": "not through the link"}
    assert [read_state(file_harness.get_path(name)).mode for name in ("a", "a/in", "b")] == [0o555, 0o755, 0o600]
    assert os.readlink(file_harness.get_path("d")) == "elsewhere"


@pytest.mark.parametrize("changed_entry", ["source", "target", "folder"])
def test_move_fails_if_a_path_changed_after_planning(file_harness, changed_entry):
    create_initial_files(file_harness)
    steps = [file_harness.build_move("b", "z"), file_harness.build_move("a", "d/a")]
    if changed_entry == "folder":
        (file_harness.root / "d").rename(file_harness.root / "real")
        (file_harness.root / "d").symlink_to("real")
    else:
        create_files(file_harness.root, {"a" if changed_entry == "source" else "d/a": "mine"})
    before = snapshot_tree(file_harness.root)
    with pytest.raises(ToolError, match=r"changed after it was shown|leads somewhere else"):
        file_harness.apply_steps(*steps)
    assert snapshot_tree(file_harness.root) == before
    assert file_harness.journal.list_actions() == []


def test_invalid_steps_are_refused(file_harness, home):
    os.mkfifo(file_harness.get_path("pipe"))
    with pytest.raises(ToolError, match="not an ordinary file"):
        file_harness.apply_steps(file_harness.build_delete("pipe"))
    with pytest.raises(AccessRefusedError, match="cannot become a link"):
        file_harness.apply_steps(file_harness.build_put(home / ".config", State("link", "work")))
    with pytest.raises(ToolError, match="changed after it was shown"):
        file_harness.apply_steps(file_harness.build_put("a", "one"), file_harness.build_put("a", "two"))
    with pytest.raises(ToolError, match="leads somewhere else"):
        file_harness.apply_steps(
            file_harness.build_put("l", State("link", str(home))), file_harness.build_put("l/escaped", "x")
        )
    assert not (home / "escaped").exists()


def test_a_source_that_has_changed_is_not_written(file_harness):
    create_initial_files(file_harness)
    step = replace(file_harness.build_put("a", "what was shown"), source=file_harness.get_path("b"))
    with pytest.raises(ToolError, match="has changed"):
        file_harness.apply_steps(step)
    assert sorted(os.listdir(file_harness.root)) == list("abcd")
    assert read_tree_texts(file_harness.root)["a"] == "a"
    assert file_harness.journal.list_actions() == []
    assert not list(file_harness.journal.backup_directory.iterdir())


def patch_after_call(monkeypatch, module, name, call_number, callback):
    """Patch `module.name` to invoke `callback` after call number `call_number`."""
    original_function = getattr(module, name)
    call_counter = itertools.count(1)

    def wrapper(*arguments, **keywords):
        result = original_function(*arguments, **keywords)
        if next(call_counter) == call_number:
            callback()
        return result

    monkeypatch.setattr(module, name, wrapper)


def test_stop_reports_applied_steps_and_undo_reverts_only_those(file_harness, monkeypatch):
    names = [f"f{index:02}" for index in range(60)]
    create_files(file_harness.root, names)
    before = snapshot_tree(file_harness.root)
    patch_after_call(monkeypatch, renames, "apply_move_group", 2, file_harness.context.stopped.set)
    with pytest.raises(ToolCancelledError) as exception_info:
        file_harness.apply_steps(*(file_harness.build_move(name, f"{name}-folder/it") for name in names))
    summary, done_line, not_done_line = str(exception_info.value).split("\n")
    assert "2 of 60 changes" in summary
    assert done_line == "Done: ~/work/f00, ~/work/f01"
    assert not_done_line.endswith("f51 and 8 more")
    assert sorted(os.listdir(file_harness.root)) == ["f00-folder", "f01-folder", *names[2:]]
    assert file_harness.journal.list_actions()[0].title == "Job (in part)"
    assert file_harness.undo_latest_turn() == []
    assert snapshot_tree(file_harness.root) == before


def test_concurrently_created_or_changed_file_is_not_overwritten(file_harness, monkeypatch):
    create_initial_files(file_harness)
    patch_after_call(
        monkeypatch, renames, "apply_move_group", 1, lambda: create_files(file_harness.root, {"z": "mine"})
    )
    with pytest.raises(ToolError, match=r"Something else has that name now\. 1 of 2"):
        file_harness.apply_steps(file_harness.build_move("a", "y"), file_harness.build_move("b", "z"))
    patch_after_call(monkeypatch, filesystem, "write_state", 1, lambda: create_files(file_harness.root, {"c": "mine"}))
    with pytest.raises(ToolError, match=r"another program\. 1 of 2"):
        file_harness.apply_steps(file_harness.build_put("b", "new"), file_harness.build_put("c", "new"))
    assert read_tree_texts(file_harness.root) == {"y": "a", "b": "new", "c": "mine", "z": "mine", "d/x": "d/x"}


@pytest.mark.parametrize("is_undo", [False, True])
def test_failed_rename_cycle_is_rolled_back(file_harness, monkeypatch, is_undo):
    create_initial_files(file_harness)
    steps = STEP_BUILDERS["cycle"](file_harness, None)
    original_function = filesystem.rename_without_overwrite
    call_counter = itertools.count(1)
    if is_undo:
        file_harness.apply_steps(*steps)
    before = snapshot_tree(file_harness.root)

    def rename(source, target):
        if next(call_counter) == 3:
            raise OSError(errno.EBUSY, "In use")
        original_function(source, target)

    monkeypatch.setattr(filesystem, "rename_without_overwrite", rename)
    if is_undo:
        assert len(file_harness.undo_latest_turn()) == 3
    else:
        with pytest.raises(ToolError, match=r"In use\. 0 of 3"):
            file_harness.apply_steps(*steps)
    assert snapshot_tree(file_harness.root) == before


def test_recovery_renames_the_temporary_file_if_its_source_is_occupied(file_harness, monkeypatch):
    create_initial_files(file_harness)

    def crash():
        create_files(file_harness.root, {"a": "mine"})
        raise KeyboardInterrupt

    patch_after_call(monkeypatch, filesystem, "rename_without_overwrite", 1, crash)
    with pytest.raises(KeyboardInterrupt):
        file_harness.apply_steps(file_harness.build_move("a", "b"), file_harness.build_move("b", "a"))
    file_harness.journal.recover_interrupted_actions()
    assert read_tree_texts(file_harness.root) == {"a": "mine", "a (2)": "a", "b": "b", "c": "c", "d/x": "d/x"}


def test_case_only_rename_is_a_cycle_on_a_case_insensitive_file_system(file_harness):
    create_files(file_harness.root, ["a"])
    move = file_harness.build_move("a", "A")
    assert renames.find_occupied_targets([move]) == {}
    os.link(file_harness.get_path("a"), file_harness.get_path("A"))  # simulates a case-insensitive file system
    assert renames.find_occupied_targets([move]) == {move.target: move}
    assert list(renames.order_moves([move])) == [[move]]


def test_cross_device_move_preserves_modes_times_and_symlinks(file_harness, cross_device_directory):
    create_initial_files(file_harness)
    (file_harness.root / "d/link").symlink_to("x")
    (file_harness.root / "d/x").chmod(0o604)
    before = snapshot_tree(file_harness.root / "d")
    file_harness.apply_steps(file_harness.build_move("d", cross_device_directory / "d"))
    assert snapshot_tree(cross_device_directory / "d") == before
    assert not (file_harness.root / "d").exists()
    assert file_harness.journal.get_backup_size() == 0


def test_cross_device_move_keeps_the_source_if_the_copy_is_corrupt(file_harness, cross_device_directory, monkeypatch):
    create_initial_files(file_harness)
    patch_after_call(
        monkeypatch, filesystem, "write_state", 1, lambda: create_files(cross_device_directory, {"a": "garbled"})
    )
    with pytest.raises(ToolError, match="did not come out right"):
        file_harness.apply_steps(file_harness.build_move("a", cross_device_directory / "a"))
    assert read_tree_texts(file_harness.root)["a"] == "a"


def test_unsafe_cross_device_moves_are_refused(file_harness, cross_device_directory):
    create_files(file_harness.root, ["a", "cloud/.photo.jpg.icloud", "repo/.git/config", "odd/x"])
    create_files(cross_device_directory, ["b"])
    os.mkfifo(file_harness.get_path("odd/pipe"))
    for name, expected in [("cloud", "only in the cloud"), ("repo", "protected"), ("odd", "not an ordinary file")]:
        with pytest.raises(ToolError, match=expected):
            file_harness.apply_steps(file_harness.build_move(name, cross_device_directory / name))
    with pytest.raises(ToolError, match="between two disks"):
        file_harness.apply_steps(
            file_harness.build_move("a", cross_device_directory / "b"),
            file_harness.build_move(cross_device_directory / "b", "a"),
        )
    assert read_tree_texts(cross_device_directory) == {"b": "b"}


@pytest.mark.parametrize(
    ("step", "later_changes", "expected", "expected_files"),
    [
        ("put", {"a": "mine"}, "has changed since", {"a": "mine"}),
        ("delete", {"a": "mine"}, "has changed since", {"a": "mine"}),
        ("move", {"a": "mine"}, "could not go back", {"a": "mine", "n/a": "a"}),
        ("move", {"n/a": None}, "is no longer there", {}),
        ("move", {"n/mine": "mine"}, "holds other files now", {"a": "a", "n/mine": "mine"}),
        ("copy", {"n/a": "mine"}, "has changed since", {"a": "a", "n/a": "mine"}),
        ("copy", {"a": None}, "its original, ~/work/a, is gone", {"n/a": "a"}),
        ("trash", {"a": "mine"}, "could not go back", {"a": "mine"}),
        ("trash", {"../.local/share/Trash/files/a": None}, "no longer in the trash", {}),
    ],
)
def test_undo_never_overwrites_or_loses_later_work(file_harness, step, later_changes, expected, expected_files):
    create_files(file_harness.root, ["a"])
    arguments = ["a", "n/a"] if step in ("put", "move", "copy") else ["a"]
    file_harness.apply_steps(getattr(file_harness, f"build_{step}")(*arguments))
    for name, text in later_changes.items():
        if text:
            (file_harness.root / name).write_text(text)
        else:
            (file_harness.root / name).unlink()
    (conflict,) = file_harness.undo_latest_turn()
    assert expected in conflict
    assert read_tree_texts(file_harness.root) == expected_files


@pytest.mark.parametrize("modified_side", ["source", "target"])
def test_undo_of_a_cross_device_move_never_removes_the_only_copy(file_harness, cross_device_directory, modified_side):
    create_files(file_harness.root, ["a"])
    file_harness.apply_steps(file_harness.build_move("a", cross_device_directory / "a"))
    create_files(file_harness.root if modified_side == "source" else cross_device_directory, {"a": "mine"})
    before = read_tree_texts(file_harness.root), read_tree_texts(cross_device_directory)
    assert len(file_harness.undo_latest_turn()) == 1
    assert (read_tree_texts(file_harness.root), read_tree_texts(cross_device_directory)) == before


def test_undo_out_of_order_does_not_move_another_file_of_the_same_name(file_harness):
    create_files(file_harness.root, {"a": "first", "c": "another"})
    file_harness.apply_steps(file_harness.build_move("a", "b"))
    file_harness.apply_steps(file_harness.build_move("b", "z"), file_harness.build_move("c", "b"))
    (conflict,) = file_harness.journal.undo_actions(file_harness.journal.list_actions()[:1])
    assert "has changed since" in conflict
    assert read_tree_texts(file_harness.root) == {"z": "first", "b": "another"}


def test_undo_preserves_later_edits_and_modes_and_can_be_retried(file_harness):
    create_files(file_harness.root, ["old/a", "b", "c", "e", "f"])
    file_harness.apply_steps(
        file_harness.build_move("old/a", "a"), file_harness.build_move("b", "z"), file_harness.build_put("c", "new")
    )
    file_harness.apply_steps(file_harness.build_move("e", "y"), file_harness.build_put("f", "new"))
    (file_harness.root / "old").rmdir()
    (file_harness.root / "c").chmod(0o600)
    (file_harness.root / "y").rename(file_harness.root / "e")
    create_files(file_harness.root, {"a": "edited", "b": "in the way", "f": "f"})
    assert len(file_harness.undo_latest_turn()) == 1
    assert file_harness.journal.pop_undo_notices("chat") == [
        "Job (in part)",
        "Job",
    ]
    (file_harness.root / "b").unlink()
    assert file_harness.undo_latest_turn() == []
    assert read_tree_texts(file_harness.root) == {"old/a": "edited", "b": "b", "c": "c", "e": "e", "f": "f"}
    assert read_state(file_harness.get_path("c")).mode == 0o600


def test_undo_does_not_follow_a_new_symlink(file_harness, home):
    create_files(file_harness.root, ["d/a", "d/b"])
    file_harness.apply_steps(file_harness.build_move("d/a", "a"), file_harness.build_delete("d/b"))
    shutil.rmtree(file_harness.root / "d")
    (file_harness.root / "d").symlink_to(home)
    assert len(file_harness.undo_latest_turn()) == 2
    assert not (home / "a").exists()
    assert not (home / "b").exists()


def test_change_over_the_backup_quota_warns_and_cannot_be_undone(file_harness):
    create_files(file_harness.root, {"a": "x" * 2000, "b": "small"})
    file_harness.journal.max_backup_bytes = 1000
    plan = Plan("Job", DetailsPreview(()), str)
    assert (
        file_harness.files.add_warnings(
            plan, [file_harness.build_put("b", "new"), file_harness.build_move("a", "z")]
        ).warning
        == ""
    )
    step = file_harness.build_put("a", "new")
    plan = file_harness.files.add_warnings(plan, [step])
    assert "cannot be undone" in plan.warning
    assert [effect.always_ask for effect in plan.effects] == [True]
    file_harness.apply_steps(step)
    assert "old contents are not kept" in file_harness.undo_latest_turn()[0]
    assert read_tree_texts(file_harness.root)["a"] == "new"
    assert not file_harness.journal.backup_directory.exists()
