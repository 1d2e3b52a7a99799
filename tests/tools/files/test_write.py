import os

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from tests.support.app_harness import APPROVE, DENY
from tests.support.model_steps import build_call

FRENCH = "Le café est très chaud à Noël.\nancien\nVoilà où ça finit.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
async def test_edit_preserves_encoding_bom_line_endings_and_mode(harness, encoding, line_ending):
    path = harness.write_file("Documents/a.txt", original := FRENCH.replace("\n", line_ending).encode(encoding))
    path.chmod(0o640)
    os.utime(path, ns=(10**18, 10**18))
    await harness.run_tool_calls(
        build_call("edit_file", path="a.txt", old_text="Noël.\nancien", new_text="Noël.\ndéjà\nneuf")
    )
    assert path.read_bytes() == FRENCH.replace("ancien", "déjà\nneuf").replace("\n", line_ending).encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    assert path.stat().st_mtime_ns > 10**18
    assert await harness.undo_latest_turn() == []
    assert (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode & 0o777) == (original, 10**18, 0o640)


@pytest.mark.parametrize(("text", "encoding"), [("déjà\n", "cp1252"), ("déjà ✓\n", "utf-8")])
async def test_a_rewritten_file_keeps_its_encoding_unless_the_text_needs_unicode(harness, text, encoding):
    path = harness.write_file("Documents/a.txt", FRENCH.encode("cp1252"))
    (approval_request,) = (
        await harness.run_tool_calls(build_call("write_file", path="a.txt", content=text))
    ).approval_requests
    assert path.read_bytes() == text.encode(encoding)
    assert approval_request.is_undoable
    assert approval_request.items[0].title.endswith("as UTF-8") == (encoding == "utf-8")


async def test_mixed_line_endings_are_preserved(harness):
    path = harness.write_file("Documents/a.txt", "a\r\nb\nc\r\nd")
    await harness.run_tool_calls(build_call("edit_file", path="a.txt", old_text="c", new_text="C"))
    assert path.read_bytes() == b"a\r\nb\nC\r\nd"


async def test_successive_edits_merge_and_independent_writes_share_one_approval(harness):
    path = harness.write_file("Documents/a.txt", "one\n")
    turn = await harness.run_tool_calls(
        [
            build_call("edit_file", path="a.txt", old_text="one", new_text="two"),
            build_call("write_file", path="new/deep/b.txt", content="b"),
            build_call("edit_file", path="a.txt", old_text="two", new_text="three"),
        ]
    )
    (approval_request,) = turn.approval_requests
    assert [len(item.call_ids) for item in approval_request.items] == [2, 1]
    assert approval_request.is_undoable
    assert approval_request.items[0].preview.patch == "@@ -1,1 +1,1 @@\n-one\n+three"
    assert path.read_text() == "three\n"
    assert len(turn.results) == 3
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert list(harness.documents.iterdir()) == [path]
    assert path.read_text() == "one\n"
    await harness.run_turn("And now?", "Fine.")
    assert "The user undid" in harness.server.requests[-1].text


async def test_a_dependent_call_is_prepared_after_the_earlier_one_has_run(harness):
    turn = await harness.run_tool_calls(
        [build_call("write_file", path="d/a.txt", content="a"), build_call("write_file", path="d", content="b")]
    )
    assert [result.status for result in turn.results] == ["done", "failed"]
    assert "is a folder" in turn.results[1].content


@pytest.mark.parametrize("change", ["edit", "create", "link"])
async def test_nothing_runs_if_a_file_changes_during_approval(harness, change):
    first_path, second_path = (
        harness.write_file("Documents/first.txt", "old"),
        harness.write_file("Documents/sub/second.txt", "old"),
    )

    def mutate_state(approval_request):
        if change == "link":
            second_path.parent.rename(harness.home / "elsewhere")
            second_path.parent.symlink_to(harness.home / "elsewhere")
        else:
            (second_path if change == "edit" else harness.documents / "third.txt").write_text("mine")
        return APPROVE

    names = ["first.txt", "sub/second.txt", "third.txt"]
    turn = await harness.run_tool_calls(
        [build_call("write_file", path=name, content="new") for name in names], mutate_state
    )
    assert [result.content[:17] for result in turn.results] == ["Nothing was done."] * 3
    assert first_path.read_text() == "old"
    assert second_path.read_text() == ("mine" if change == "edit" else "old")


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"a a", "a", "b", "occurs 2 times"),
        (b"a", "z", "b", "was not found"),
        (b"a", "", "b", "old_text is empty"),
        (FRENCH.encode("cp1252"), "ancien", "東京", "cannot hold '東'"),
        ("é".encode() * 20 + b" a \xe9", "a", "b", "not valid utf-8"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "PNG", "x", "not plain text"),
    ],
)
async def test_invalid_edit_fails_without_an_approval_request(harness, content, old, new, expected):
    path = harness.write_file("Documents/a.txt", content)
    turn = await harness.run_tool_calls(build_call("edit_file", path="a.txt", old_text=old, new_text=new))
    assert expected in turn.results[0].content
    assert not turn.approval_requests
    assert path.read_bytes() == content


async def test_edit_error_needs_read_access(harness):
    harness.write_file("Private/a.txt", "secret")
    turn = await harness.run_tool_calls(
        build_call("edit_file", path="~/Private/a.txt", old_text="guess", new_text="x"), DENY
    )
    assert turn.approval_requests[0].title == "Read ~/Private/a.txt"
    assert "not found" not in turn.results[0].content


async def test_user_revision_is_written(harness):
    responses = [ApprovalResponse("edit", values={"content": "mine\n"}), APPROVE]
    turn = await harness.run_tool_calls(build_call("write_file", path="a.txt", content="theirs\n"), responses)
    assert turn.approval_requests[1].items[0].preview.patch.endswith("+mine")
    assert (harness.documents / "a.txt").read_text() == "mine\n"
    assert "mine" in harness.server.requests[-1].results[0]


async def test_write_grant_excludes_programs_secrets_and_other_chats(harness):
    await harness.run_tool_calls(
        build_call("write_file", path="a.txt", content="a"), ApprovalResponse("approve", scope="chat")
    )
    assert not (
        await harness.run_tool_calls(build_call("write_file", path="sub/b.txt", content="b"), DENY)
    ).approval_requests
    for name, content in [("run.sh", "ls"), ("run", "#!/bin/sh"), (".env", "A=1"), ("~/Documents2/a.txt", "a")]:
        assert (
            await harness.run_tool_calls(build_call("write_file", path=name, content=content), DENY)
        ).approval_requests
    harness.new_chat()
    assert (await harness.run_tool_calls(build_call("write_file", path="c.txt", content="c"), DENY)).approval_requests


async def test_home_directory_cannot_be_granted_for_writing(harness):
    turn = await harness.run_tool_calls(
        build_call("write_file", path="~/a.txt", content="a"), ApprovalResponse("approve", scope="always")
    )
    assert turn.approval_requests[0].scopes == ("once",)
    assert harness.assistant.grants.list_grants() == []


@pytest.mark.parametrize("tool", ["edit_file", "replace_in_files"])
async def test_approval_request_warns_about_hard_links(harness, tool):
    path = harness.write_file("Documents/a.txt", "old")
    (backup := harness.home / "backup.txt").hardlink_to(path)
    turn = await harness.run_tool_calls(build_call(tool, path="a.txt", old_text="old", new_text="new"))
    assert "hard links" in repr(turn.approval_requests[0].items)
    assert (path.read_text(), backup.read_text()) == (
        "new",
        "old",
    )


@pytest.mark.parametrize(
    ("tool", "before", "old", "after"),
    [
        ("edit_file", "Zoe\u0308\xa0Li", "Zoë Li", "X"),
        ("edit_file", "a b, a\xa0b", "a b", "X, a\xa0b"),
        ("replace_in_files", "Zoe\u0308, Zoë", "Zoë", "X, X"),
        ("replace_in_files", "Acme\xa0Ltd", "Acme Ltd", "X"),
        ("replace_in_files", "a b\xa0c", " ", "aXb\xa0c"),
        ("replace_in_files", "a b\xa0c", "\xa0", "a bXc"),
        ("replace_in_files", "cafe\u0301, cafe", "cafe", "cafe\u0301, X"),
    ],
)
async def test_matching_ignores_unicode_form_and_no_break_spaces(harness, tool, before, old, after):
    path = harness.write_file("Documents/a.txt", before)
    await harness.run_tool_calls(build_call(tool, path="a.txt", old_text=old, new_text="X"))
    assert path.read_text("utf-8") == after
