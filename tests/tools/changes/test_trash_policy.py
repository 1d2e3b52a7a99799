import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.changes.trash_policy import MAX_UNASKED_FILES
from tests.support.app_harness import DENY
from tests.support.files_fixtures import create_files, read_tree_texts
from tests.support.model_steps import build_call

NAMES = [f"d/{index}.log" for index in range(MAX_UNASKED_FILES + 1)]


@pytest.fixture
async def granted_harness(harness):
    await harness.run_tool_calls(
        build_call("write_file", path="note", content="note"), ApprovalResponse("approve", scope="always")
    )
    create_files(harness.documents, [*NAMES, "small/a"])
    return harness


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_card_count"),
    [
        ("trash_files", {"paths": NAMES[1:]}, 0),
        ("trash_files", {"paths": ["d/*"]}, 1),
        ("trash_files", {"paths": ["small"]}, 1),
        ("run_shell", {"command": "rm note"}, 0),
        ("run_shell", {"command": "rm d/*"}, 1),
        ("run_shell", {"command": "rm -r small"}, 1),
    ],
)
async def test_a_write_grant_covers_trashing_only_a_few_files(granted_harness, tool, arguments, expected_card_count):
    before = read_tree_texts(granted_harness.documents)
    turn = await granted_harness.run_tool_calls(build_call(tool, **arguments), DENY)
    assert len(turn.approval_requests) == expected_card_count
    assert (read_tree_texts(granted_harness.documents) == before) == bool(expected_card_count)


@pytest.mark.parametrize("in_one_reply", [True, False])
async def test_the_count_spans_the_calls_of_a_turn_and_restarts_with_the_next(granted_harness, in_one_reply):
    calls = [build_call("trash_files", paths=NAMES[:-1]), build_call("trash_files", paths=NAMES[-1:])]
    turn = await granted_harness.run_turn("Tidy up.", *([calls] if in_one_reply else calls), "Done.", answer=DENY)
    assert [result.status for result in turn.results if result.is_error] == ["denied"]
    assert (granted_harness.documents / NAMES[-1]).exists()
    assert not (
        await granted_harness.run_tool_calls(build_call("trash_files", paths=NAMES[-1:]), DENY)
    ).approval_requests
