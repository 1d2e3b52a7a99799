import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.changes.office_locks import LockFileScanner
from tests.support.app_harness import APPROVE, DENY
from tests.support.files_fixtures import create_files, read_tree_texts
from tests.support.model_steps import build_call

DOCUMENT = "d/budget.csv"
LOCK_FILE = "d/.~lock.budget.csv#"
CALLS = {
    "write_file": {"path": DOCUMENT, "content": "new"},
    "edit_file": {"path": DOCUMENT, "old_text": "old", "new_text": "new"},
    "replace_in_files": {"path": ".", "old_text": "old", "new_text": "new"},
    "move_files": {"moves": [{"from": DOCUMENT, "to": "e/"}]},
    "move_files directory": {"moves": [{"from": "d", "to": "e"}]},
    "trash_files": {"paths": [DOCUMENT]},
    "run_shell edit": {"command": f"echo new > {DOCUMENT}"},
    "run_shell rm": {"command": f"rm {DOCUMENT}"},
    "run_shell mv": {"command": f"mv {DOCUMENT} ."},
}


@pytest.mark.parametrize(
    ("name", "lock_name", "expected"),
    [
        ("Budget 2026.xlsx", "~$Budget 2026.xlsx", ["Microsoft Office"]),
        ("letter.docx", "~$letter.docx", ["Microsoft Office"]),
        ("letters.docx", "~$etters.docx", ["Microsoft Office"]),
        ("Document.docx", "~$cument.docx", ["Microsoft Office"]),
        ("a.ods", ".~lock.a.ods#", ["LibreOffice"]),
        ("letter.docx", "~$tter.docx", []),
        ("a.ods", ".~lock.b.ods#", []),
        ("~$cument.docx", "~$cument.docx", []),
    ],
)
def test_lock_file_names(tmp_path, name, lock_name, expected):
    create_files(tmp_path, [name, lock_name])
    for path in (tmp_path / name, tmp_path):
        assert [document.application for document in LockFileScanner().find_open_documents(str(path))] == expected


@pytest.mark.parametrize("case", CALLS)
async def test_open_document_needs_approval_despite_a_grant(harness, case):
    await harness.run_tool_calls(
        build_call("write_file", path="note", content="note"), ApprovalResponse("approve", scope="always")
    )
    create_files(harness.documents, {DOCUMENT: "old", LOCK_FILE: ""})
    turn = await harness.run_tool_calls(build_call(case.split()[0], **CALLS[case]), DENY)
    assert "~/Documents/d/budget.csv is open in LibreOffice" in turn.approval_requests[0].items[0].warning


@pytest.mark.parametrize("case", ["write_file", "replace_in_files", "trash_files", "run_shell edit"])
async def test_nothing_runs_if_the_document_is_opened_during_approval(harness, case):
    create_files(harness.documents, {DOCUMENT: "old"})

    def open_and_approve(approval_request):
        create_files(harness.documents, {LOCK_FILE: ""})
        return APPROVE

    turn = await harness.run_tool_calls(build_call(case.split()[0], **CALLS[case]), open_and_approve)
    assert "is open in LibreOffice" in turn.results[0].content
    assert read_tree_texts(harness.documents)[DOCUMENT] == "old"


@pytest.mark.parametrize(("tool", "lock_file"), [("write_file", LOCK_FILE), ("move_files", "e/~$budget.csv")])
async def test_undo_skips_a_document_opened_after_the_change(harness, tool, lock_file):
    create_files(harness.documents, {DOCUMENT: "old"})
    await harness.run_tool_calls(build_call(tool, **CALLS[tool]))
    create_files(harness.documents, {lock_file: ""})
    expected = read_tree_texts(harness.documents)
    assert "is open in" in (await harness.undo_latest_turn())[0]
    assert read_tree_texts(harness.documents) == expected
    (harness.documents / lock_file).unlink()
    assert await harness.undo_latest_turn() == []
    assert read_tree_texts(harness.documents) == {DOCUMENT: "old"}
