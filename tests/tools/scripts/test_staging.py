"""A script's changes are staged, shown on one card, and applied or dropped together."""

import asyncio
import os

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import Reply, UserMessage
from desktop.tools.changes import staging
from desktop.tools.scripts.toolbox import build_items_attachment, build_script_call
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.model_steps import build_call

PIPELINE_CODE = """
write_file("out/new.txt", "one")
edit_file("out/new.txt", "one", "two")
copy_files([{"from": "out/new.txt", "to": "out/copy.txt"}])
move_files([{"from": "a.txt", "to": "out/"}])
edit_file("out/a.txt", "alpha", "beta")
move_files([{"from": "out", "to": "final"}])
trash_files(["b.txt"])
print({entry["path"][12:]: read_file(entry["path"]) for entry in list_files(".", "**")})
"""
ORIGINAL_FILES = {"a.txt": "alpha", "b.txt": "bravo"}
PIPELINE_FILES = {"final/a.txt": "beta", "final/copy.txt": "two", "final/new.txt": "two"}


@pytest.fixture(autouse=True)
def original_files(harness):
    for name, content in ORIGINAL_FILES.items():
        harness.write_file(f"Documents/{name}", content)


def read_documents(harness):
    files = (path for path in harness.documents.rglob("*") if path.is_file())
    return {path.relative_to(harness.documents).as_posix(): path.read_text() for path in files}


def list_staged_files(harness):
    return list(harness.home.rglob("staging/*"))


async def run_script(harness, code, answer=APPROVE):
    return await harness.run_tool_calls(build_call("run_python", code=code), answer)


def untick_rows(*texts):
    def answer(request):
        rows = request.items[0].preview.rows
        indexes = frozenset(index for index, row in enumerate(rows) if row.text.endswith(texts))
        return ApprovalResponse("approve", skipped_rows={0: indexes})

    return answer


async def start_script(harness, code):
    harness.server.enqueue_steps(build_call("run_python", code=code))
    harness.session.send_message(UserMessage("Go."))
    return await wait_until(lambda: harness.session.pending_approvals and harness.session.pending_approvals[0])


async def test_later_steps_see_staged_changes_and_one_undo_reverts_them(harness):
    def approve(request):
        assert read_documents(harness) == ORIGINAL_FILES
        return APPROVE

    turn = await run_script(harness, PIPELINE_CODE, approve)
    (request,) = turn.approval_requests
    assert request.is_undoable
    assert str(PIPELINE_FILES) in turn.results[0].content.replace("\\\\", "/")
    assert read_documents(harness) == PIPELINE_FILES
    assert await harness.undo_latest_turn() == []
    assert read_documents(harness) == ORIGINAL_FILES
    assert sorted(os.listdir(harness.documents)) == ["a.txt", "b.txt"]
    assert not list_staged_files(harness)


@pytest.mark.parametrize(
    ("suffix", "answer", "status"),
    [("", DENY, "denied"), ("1 / 0", APPROVE, "failed"), ("write_file('~/.bashrc', 'x')", APPROVE, "refused")],
)
async def test_a_denied_or_failed_script_changes_nothing(harness, suffix, answer, status):
    turn = await run_script(harness, PIPELINE_CODE + suffix, answer)
    assert turn.results[0].status == status
    assert len(turn.approval_requests) == (not suffix)
    assert read_documents(harness) == ORIGINAL_FILES
    assert not list_staged_files(harness)


async def test_a_script_that_catches_a_limit_error_changes_nothing(harness, monkeypatch):
    monkeypatch.setattr(staging, "MAX_STAGED_BYTES", 10)
    code = "write_file('c.txt', 'c')\ntry:\n    write_file('d.txt', 'd' * 20)\nexcept Exception:\n    pass"
    turn = await run_script(harness, code)
    assert "exceed the limit" in turn.results[0].content
    assert read_documents(harness) == ORIGINAL_FILES


async def test_stop_at_the_card_changes_nothing_and_the_next_turn_deletes_the_staged_files(harness):
    await start_script(harness, PIPELINE_CODE)
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"
    await harness.run_turn("Hello.", "Hello.")
    assert read_documents(harness) == ORIGINAL_FILES
    assert not list_staged_files(harness)


async def test_stop_withdraws_the_card_of_a_read(harness):
    harness.write_file("Other/c.txt", "c")
    await start_script(harness, "write_file('c.txt', 'c')\nread_file('~/Other/c.txt')")
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"
    await wait_until(lambda: not harness.session.pending_approvals)
    assert read_documents(harness) == ORIGINAL_FILES


async def test_unticking_a_row_unticks_the_rows_that_depend_on_it(harness):
    code = """
for name in ("x", "y"):
    write_file(f"{name}.txt", name)
    copy_files([{"from": f"{name}.txt", "to": f"{name}2.txt"}])
    move_files([{"from": f"{name}2.txt", "to": f"{name}3.txt"}])
move_files([{"from": "a.txt", "to": "b.txt"}, {"from": "b.txt", "to": "a.txt"}])
"""

    def answer(request):
        rows = request.items[0].preview.rows
        assert [row.group for row in rows] == ["Create"] * 2 + ["Copy"] * 2 + ["Rename"] * 4
        assert [row.depends_on for row in rows] == [(), (), (0,), (1,), (2,), (3,), (7,), (6,)]
        return ApprovalResponse("approve", skipped_rows={0: frozenset({0, 6})})

    turn = await run_script(harness, code, answer)
    assert read_documents(harness) == ORIGINAL_FILES | {"y.txt": "y", "y3.txt": "y"}
    assert "unticked 5" in turn.results[0].annotation


async def test_a_copy_keeps_the_content_from_before_a_later_edit(harness):
    await run_script(harness, "copy_files([{'from': 'a.txt', 'to': 'c.txt'}])\nwrite_file('a.txt', 'new')")
    assert read_documents(harness) == ORIGINAL_FILES | {"a.txt": "new", "c.txt": "alpha"}


async def test_repeated_edits_of_one_file_are_one_row_with_one_diff(harness):
    code = """
for number in range(3):
    with open("a.txt", "a") as file:
        print(number, file=file)
    list_files(".")
"""
    turn = await run_script(harness, code)
    (row,) = turn.approval_requests[0].items[0].preview.rows
    assert row.patch.endswith("+alpha0\n+1\n+2")
    assert read_documents(harness)["a.txt"] == "alpha0\n1\n2\n"
    await harness.undo_latest_turn()
    assert read_documents(harness) == ORIGINAL_FILES


async def test_the_text_of_a_large_card_has_totals_and_a_sample(harness):
    turn = await run_script(harness, "write_file('big.txt', ''.join([f'row {number}\\n' for number in range(20_000)]))")
    (request,) = turn.approval_requests
    assert "+20,000 −0 lines" in request.format_text()
    assert "+row 0\n" in request.format_text()
    assert len(request.format_text()) < 4000
    assert request.items[0].preview.rows[0].patch.endswith("+row 19999")
    assert len(turn.results[0].content) < 100


async def test_replace_in_files_sees_moved_and_new_files(harness):
    code = "move_files([{'from': 'a.txt', 'to': 'd/'}])\nwrite_file('d/c.txt', 'al')\nreplace_in_files('d', 'al', 'AL')"
    await run_script(harness, code)
    assert read_documents(harness) == {"b.txt": "bravo", "d/a.txt": "ALpha", "d/c.txt": "AL"}


async def test_os_and_pathlib_changes_are_staged(harness):
    code = """
import os, pathlib
os.makedirs("empty/inner", exist_ok=True)
pathlib.Path("c.txt").write_text("c", encoding="utf-8")
pathlib.Path("d.bin").write_bytes(b"d")
os.rename("a.txt", "e.txt")
os.remove("b.txt")
print(sorted(os.listdir(".")))
"""
    turn = await run_script(harness, code)
    assert len(turn.approval_requests) == 1
    assert "['c.txt', 'd.bin', 'e.txt', 'empty']" in turn.results[0].content
    assert read_documents(harness) == {"c.txt": "c", "d.bin": "d", "e.txt": "alpha"}
    assert (harness.documents / "empty" / "inner").is_dir()


@pytest.mark.parametrize(
    "code",
    ["open('t.csv', 'w').write('a,=1+2')", "open('t.csv', 'wb').write(b'a,=1+2')", "write_file('t.csv', 'a,=1+2')"],
)
async def test_text_stays_text_in_a_csv_file(harness, code):
    turn = await run_script(harness, code)
    assert read_documents(harness)["t.csv"] == "a,'=1+2"
    assert "stayed text" in turn.results[0].content


async def test_a_file_that_changed_after_the_card_fails_the_whole_card(harness):
    def approve(request):
        harness.write_file("Documents/a.txt", "edited by the user")
        return APPROVE

    turn = await run_script(harness, PIPELINE_CODE, approve)
    assert "changed after it was shown" in turn.results[0].content
    assert read_documents(harness) == ORIGINAL_FILES | {"a.txt": "edited by the user"}


async def test_approval_after_a_restart_applies_the_staged_bytes_without_a_second_run(harness):
    source_path = harness.write_file("Other/source.txt", "first")
    approval = await start_script(harness, PIPELINE_CODE + "write_file('c.txt', read_file('~/Other/source.txt'))")
    approval.response.set_result(APPROVE)
    await asyncio.wait([approval.response])
    card = await wait_until(
        lambda: next((item for item in harness.session.pending_approvals if item is not approval), None)
    )
    await harness.restart_app()
    source_path.write_text("second")
    turn = await harness.run_turn(None, "Done.")
    assert [request.items for request in turn.approval_requests] == [card.request.items]
    assert read_documents(harness) == PIPELINE_FILES | {"c.txt": "first"}
    assert turn.results[0].is_private


async def test_a_write_grant_covers_a_script_but_not_its_programs_or_many_trashed_files(harness):
    await run_script(harness, "write_file('c.txt', 'c')", ApprovalResponse("approve", scope="chat"))
    assert not (await run_script(harness, "for n in range(11): write_file(f'{n}.txt', 'x')")).approval_requests
    for code in ("write_file('run.sh', 'x')", "for n in range(11): trash_files([f'{n}.txt'])"):
        assert (await run_script(harness, code, DENY)).results[0].status == "denied"


async def test_the_calls_around_a_script_see_its_changes_in_order(harness):
    calls = [
        build_call("write_file", path="c.txt", content="c"),
        build_call("run_python", code="write_file('d.txt', read_file('c.txt') + 'd')"),
        build_call("move_files", moves=[{"from": "d.txt", "to": "e.txt"}]),
    ]
    await harness.run_tool_calls(calls)
    assert read_documents(harness) == ORIGINAL_FILES | {"c.txt": "c", "e.txt": "cd"}


async def test_a_saved_script_receives_its_items(harness):
    harness.session.history.add(UserMessage("Run.", (build_items_attachment(["a.txt"]),), origin="schedule"))
    harness.session.history.add(Reply(calls=(build_script_call("[read_file(item) for item in items]"),)))
    assert (await harness.run_turn(None)).results[0].content == "['alpha']"
