import os

import pytest

from desktop.agent.approval.previews import format_change_row
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ProgressUpdated
from desktop.tools.changes import renames
from desktop.tools.disk import progress
from desktop.tools.files.bulk import selection
from tests.support.app_harness import APPROVE, DENY
from tests.support.files_fixtures import (
    allow_cross_device_directory,
    create_cross_device_directory,
    create_files,
    read_tree_texts,
    snapshot_tree,
)
from tests.support.model_steps import build_call


def build_move_call(*pairs, tool="move_files"):
    return build_call(tool, moves=[dict(zip(("from", "to"), pair.split(" > "), strict=True)) for pair in pairs])


def build_copy_call(*pairs):
    return build_move_call(*pairs, tool="copy_files")


def format_rows(turn):
    return [format_change_row(row) for row in turn.approval_requests[0].items[0].preview.rows]


@pytest.mark.parametrize(
    ("files", "pairs", "expected"),
    [
        ("a b", ["a > b", "b > a"], {"a": "b", "b": "a"}),
        ("1 2 3", ["1 > 2", "2 > 3", "3 > 4"], {"2": "1", "3": "2", "4": "3"}),
        ("a.txt", ["a.txt > A.txt"], {"A.txt": "a.txt"}),
        ("a.txt b.txt", ["a.txt > b.txt"], {"b.txt": "b.txt", "b (2).txt": "a.txt"}),
        ("x/a.tar.gz y/a.tar.gz", ["*/*.gz > z/"], {"z/a.tar.gz": "x/a.tar.gz", "z/a (2).tar.gz": "y/a.tar.gz"}),
        ("a b c", ["a > b", "c > b (2)"], {"b": "b", "b (3)": "a", "b (2)": "c"}),
        ("a.JPG b.png c.txt .d.png", ["*.{jpg,png} > p/q/"], {"p/q/a.JPG": "a.JPG", "p/q/b.png": "b.png"}),
        ("a.pdf b.txt Old/c", ["*.pdf > PDF/", "* > Old/"], {"PDF/a.pdf": "a.pdf", "Old/b.txt": "b.txt"}),
        ("a b", ["* > rest/", "a > first"], {"first": "a", "rest/b": "b"}),
        ("a[1].txt a1.txt", ["a[1].txt > b.txt"], {"b.txt": "a[1].txt"}),
        ("a[old]1 notes", ["*[old]* > f/"], {"f/a[old]1": "a[old]1"}),
        ("[2024]/a 2/b", ["**/[2024]/* > f/"], {"f/a": "[2024]/a"}),
        ("a[1].txt a2.txt", ["a[1].* > f/"], {"f/a[1].txt": "a[1].txt"}),
        ("a1 b2 d3 ax", ["[abc][0-9] > f/"], {"f/a1": "a1", "f/b2": "b2"}),
        ("[x]/a d/e/b", ["[x]/* > f/", "d/** > f/"], {"f/a": "[x]/a", "f/b": "d/e/b"}),
        ("a d/x", ["a > d"], {"d/a": "a"}),
        ("d/x e/y", ["d > e", "e/ > d"], {"e/x": "d/x", "d/y": "e/y"}),
        ("e\u0301.txt", ["é.txt > e.txt"], {"e.txt": "e\u0301.txt"}),
    ],
)
async def test_batch_needs_one_approval_overwrites_nothing_and_undoes_after_restart(harness, files, pairs, expected):
    create_files(harness.documents, files.split())
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_move_call(*pairs))
    assert len(turn.approval_requests) == 1
    assert turn.approval_requests[0].is_undoable
    assert turn.results[0].status == "done"
    assert (
        read_tree_texts(harness.documents)
        == {name: name for name in files.split() if name not in expected.values()} | expected
    )
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(harness.documents) == before


async def test_preview_shows_totals_and_resolved_targets(harness):
    create_files(harness.documents, ["a.txt", "b.txt", "d/1", "d/e/2", "in/a.txt"])
    turn = await harness.run_tool_calls(build_move_call("a.txt > in/", "d > new/", "b.txt > c.txt", "*.gif > in/"))
    (item,) = turn.approval_requests[0].items
    assert item.title == "Move 2 files and 1 folder"
    assert item.preview.summary == (
        "2 files and 1 folder, 18 B, into 1 new folder, 1 renamed as the name is taken. Nothing matches *.gif"
    )
    assert [row.group for row in item.preview.rows] == ["~/Documents", "~/Documents/in", "~/Documents/new"]
    assert format_rows(turn) == [
        "b.txt → c.txt  (5 B)",
        "~/Documents/a.txt → ~/Documents/in/a (2).txt  (5 B, name was taken)",
        "~/Documents/d/ → ~/Documents/new/d/  (2 files, 8 B)",
    ]
    assert "in/a (2).txt" in turn.results[0].content
    assert turn.approval_requests[0].grant_description == "change files in ~/Documents"


async def test_skipping_a_row_also_skips_dependent_moves(harness):
    create_files(harness.documents, "abcx")
    response = ApprovalResponse("approve", skipped_rows={0: frozenset({2})})
    turn = await harness.run_tool_calls(build_move_call("a > b", "b > c", "c > a", "x > y"), response)
    assert read_tree_texts(harness.documents) == {"a": "a", "b": "b", "c": "c", "y": "x"}
    assert "These stay too" in turn.results[0].content
    assert "unticked 1" in harness.server.requests[-1].results[0]
    turn = await harness.run_tool_calls(
        build_move_call("a > z"), ApprovalResponse("approve", skipped_rows={0: frozenset({0})})
    )
    assert turn.results[0].content == "Nothing was changed."


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (["missing > x"], "does not exist"),
        (["*.gif > x/"], "Nothing matches *.gif"),
        (["d > d/inner/"], "inside itself"),
        (["a > x", "a > y"], "two places"),
        (["? > x"], "End it with /"),
        (["a > b/x"], "is a file"),
        (["d > e", "d/x > y"], "one call for each"),
        (["a > x", "b > x/b"], "one call for each"),
        (["a > *.bak"], "cannot hold a *"),
        (["a > " + "n" * 300], "too long"),
        (["a > a"], "there already"),
        (["a > x\0"], "is not a path"),
    ],
)
async def test_invalid_operation_fails_without_an_approval_request(harness, pairs, expected):
    create_files(harness.documents, ["a", "b", "d/x"])
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_move_call(*pairs))
    assert expected in turn.results[0].content
    assert not turn.approval_requests
    assert snapshot_tree(harness.documents) == before


@pytest.mark.parametrize(
    "tool_call",
    [
        build_move_call("~/.ssh > keys"),
        build_move_call("~/.config > config"),
        build_move_call("backup > elsewhere"),
        build_move_call("plain > ~/.local"),
        build_move_call("link > ~/.local"),
        build_move_call("plain/a > ~/.bashrc"),
        build_move_call("plain/a > PowerShell/"),
        build_move_call("plain > PowerShell"),
        build_move_call("plain > repo/.git"),
        build_move_call("plain > repo/.git/modules/x"),
        build_move_call("plain/a > repo/.git/config"),
        build_move_call("plain/a > link/authorized_keys"),
        build_move_call("repo/.env > notes.txt"),
        build_copy_call("repo/.env > notes.txt"),
        build_copy_call("to-env > notes.txt"),
        build_copy_call("link > keys"),
        build_copy_call("link/* > keys/"),
        build_copy_call("~/.sayso/settings.toml > settings.txt"),
        build_call("trash_files", paths=["~"]),
        build_call("trash_files", paths=["backup"]),
        build_call("trash_files", paths=["repo/.git"]),
        build_call("trash_files", paths=["repo/.git/*"]),
    ],
    ids=lambda tool_call: str(tool_call.arguments),
)
async def test_protected_paths_and_secrets_are_refused_as_source_or_target(harness, tool_call):
    create_files(harness.home, [".ssh/id", ".config/gh/token"])
    create_files(harness.documents, ["plain/a", "backup/old/.ssh/id", "repo/.git/config", "repo/.env"])
    (harness.documents / "link").symlink_to(harness.home / ".ssh")
    (harness.documents / "to-env").symlink_to("repo/.env")
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(tool_call)
    assert turn.results[0].status == "refused"
    assert not turn.approval_requests
    assert snapshot_tree(harness.documents) == before


async def test_write_grant_excludes_programs_secrets_and_outside_paths(harness):
    create_files(harness.documents, ["a", "b", "run", "code/x.py", "app/.env", "plain/x"])
    create_files(harness.home, ["Private/p", "Documents/keys/k"])
    harness.write_file("Documents/keys/k", "-----BEGIN RSA PRIVATE KEY-----")
    (harness.documents / "run").chmod(0o755)
    await harness.run_tool_calls(build_move_call("a > sorted/deep/"), ApprovalResponse("approve", scope="chat"))
    for granted_call in (
        build_move_call("b > c"),
        build_copy_call("plain > again"),
        build_call("trash_files", paths=["again/x"]),
    ):
        assert not (await harness.run_tool_calls(granted_call, DENY)).approval_requests
    sensitive_calls = [
        build_move_call("c > c.sh"),
        build_move_call("run > r"),
        build_move_call("code > k"),
        build_copy_call("app > b"),
        build_copy_call("keys > b"),
    ]
    for tool_call in [
        *sensitive_calls,
        build_move_call("~/Private/p > p"),
        build_copy_call("~/Private/p > p"),
        build_move_call("c > ~/Private/"),
    ]:
        assert (await harness.run_tool_calls(tool_call, DENY)).approval_requests, tool_call


async def test_glob_error_needs_read_access(harness):
    create_files(harness.home, ["Private/a", "Private/b"])
    for tool_call in (build_move_call("~/Private/z* > x/"), build_move_call("~/Private/* > x")):
        turn = await harness.run_tool_calls(tool_call, DENY)
        assert turn.approval_requests[0].title == "Read ~/Private"
        assert turn.results[0].status == "denied"


async def test_independent_calls_share_an_approval_and_dependent_calls_wait(harness):
    create_files(harness.documents, ["a.pdf", "b.jpg"])
    turn = await harness.run_tool_calls(
        [
            build_move_call("*.pdf > S/"),
            build_move_call("*.jpg > S/"),
            build_call("write_file", path="n.txt", content="n"),
        ]
    )
    assert [len(approval_request.items) for approval_request in turn.approval_requests] == [3]
    turn = await harness.run_tool_calls(
        [build_call("write_file", path="m.txt", content="m"), build_move_call("*.txt > T/"), build_move_call("T > S/")]
    )
    assert len(turn.approval_requests) == 3
    assert sorted(read_tree_texts(harness.documents)) == [
        "S/T/m.txt",
        "S/T/n.txt",
        "S/a.pdf",
        "S/b.jpg",
    ]
    await harness.run_tool_calls([build_move_call("S/a.pdf > same"), build_move_call("S/b.jpg > same")])
    assert read_tree_texts(harness.documents).items() >= {"same": "a.pdf", "same (2)": "b.jpg"}.items()


async def test_copy_preserves_times_and_modes_and_reports_omissions(harness):
    create_files(harness.documents, ["p/a", "p/sub/.hidden", "p/.git/config", "p/.ssh/id"])
    (harness.documents / "p/empty").mkdir()
    (harness.documents / "p/link").symlink_to("a")
    (harness.documents / "p/a").chmod(0o600)
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_copy_call("p > q", "p/link > followed", "p/a > p/"))
    original = {
        name[2:]: entry for name, entry in before.items() if name[:2] == "p/" and name[2:6] not in (".git", ".ssh")
    }
    assert snapshot_tree(harness.documents / "q") == original
    assert snapshot_tree(harness.documents)["followed"] == snapshot_tree(harness.documents)["p/a (2)"] == before["p/a"]
    assert "Left out (protected): ~/Documents/p/.ssh, ~/Documents/p/.git" in turn.approval_requests[0].format_text()
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(harness.documents) == before


async def test_placeholder_can_be_renamed_but_not_copied(harness):
    create_files(harness.documents, ["d/.photo.jpg.icloud"])
    allow_cross_device_directory((await harness.assistant.load_tool_services()).paths)
    with create_cross_device_directory() as cross_device_directory:
        for tool_call in (
            build_copy_call("d > e"),
            build_copy_call("d/.photo.jpg.icloud > e/"),
            build_move_call(f"d > {cross_device_directory}/"),
        ):
            turn = await harness.run_tool_calls(tool_call)
            assert "only in the cloud" in turn.results[0].content
            assert not turn.approval_requests
    assert (
        "(only in the cloud): ~/Documents/d/.photo"
        in (await harness.run_tool_calls(build_copy_call("d/*.jpg > e/"))).results[0].content
    )
    assert (await harness.run_tool_calls(build_move_call("d > e"))).results[0].status == "done"


async def test_trash_does_not_follow_symlinks_and_deduplicates_nested_paths(harness):
    create_files(harness.documents, ["d/a.log", "b.log", "keep"])
    (harness.documents / "link").symlink_to("keep")
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_call("trash_files", paths=["**/*.log", "d", "link", "b.log"]))
    assert format_rows(turn) == ["b.log  (5 B)", "d/  (1 file, 7 B)", "link  (link)"]
    assert os.listdir(harness.documents) == ["keep"]
    assert read_tree_texts(harness.home / ".local/share/Trash/files") == {"d/a.log": "d/a.log", "b.log": "b.log"}
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(harness.documents) == before


async def test_unprintable_names_are_moved_and_escaped_in_the_preview(harness):
    multiline_name = "two\nlines"
    create_files(harness.documents, [multiline_name, "\u202egpj.exe"])
    (harness.documents / os.fsdecode(b"caf\xe9")).write_text("latin")
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_move_call("* > in/"))
    assert len(os.listdir(harness.documents / "in")) == 3
    assert multiline_name not in turn.approval_requests[0].format_text()
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(harness.documents) == before


async def test_file_created_during_approval_is_not_moved(harness):
    create_files(harness.documents, ["a.txt"])
    await harness.run_tool_calls(
        build_move_call("*.txt > in/"),
        lambda approval_request: create_files(harness.documents, ["late.txt"]) or APPROVE,
    )
    assert sorted(read_tree_texts(harness.documents)) == ["in/a.txt", "late.txt"]


async def test_long_operation_reports_progress_and_partial_result_on_stop(harness, monkeypatch):
    create_files(harness.documents, "abcd")
    monkeypatch.setattr(progress, "REPORT_INTERVAL_SECONDS", 0)
    original_report_progress = progress.ProgressReporter.report_progress
    session = harness.session

    def wait_for_stop(self, increment=0):
        if self.label == "Changes made" and self.completed_count == 3:
            self.context.progress("Now")
            self.context.stopped.wait()
        original_report_progress(self, increment)

    monkeypatch.setattr(progress.ProgressReporter, "report_progress", wait_for_stop)
    session.listeners.append(
        lambda event: isinstance(event, ProgressUpdated) and event.status == "Now" and session.stop_turn()
    )
    turn = await harness.run_turn("Go.", build_move_call("* > in/"))
    assert "Changes made: 2 of 5" in [event.status for event in turn.events if isinstance(event, ProgressUpdated)]
    assert turn.results[0].status == "stopped"
    assert "2 of 4 changes" in turn.results[0].content
    assert sorted(read_tree_texts(harness.documents)) == ["c", "d", "in/a", "in/b"]


async def test_crash_is_reported_to_the_model(harness, monkeypatch):
    create_files(harness.documents, "abc")
    original_function = renames.apply_move_group
    monkeypatch.setattr(
        renames, "apply_move_group", lambda group: original_function(group) if group[0].source.endswith("a") else 1 / 0
    )
    await harness.run_tool_calls(build_move_call("a > x", "b > y", "c > z"))
    await harness.run_turn("What happened?", "It broke.")
    assert "Rename 3 files: 1 of its 3 steps were made" in harness.server.requests[-1].text


async def test_operation_over_the_item_limit_is_refused(harness, monkeypatch):
    create_files(harness.documents, "abc")
    monkeypatch.setattr(selection, "MAX_ITEMS", 2)
    assert "over the limit of 2 files" in (await harness.run_tool_calls(build_move_call("* > in/"))).results[0].content
