"""Content that a tool read reaches the model only inside data delimiters, whether approved or denied."""

import re
from random import Random

from desktop.agent.context.request import format_tool_result
from tests.support.app_harness import APPROVE, DENY
from tests.support.model_steps import build_call
from tests.support.promise_fixtures import PRIVATE_MARKER


def get_unframed_text(result):
    return re.sub(
        f"<data-{result.delimiter_id}>.*</data-{result.delimiter_id}>", "", format_tool_result(result), flags=re.DOTALL
    )


async def test_no_tool_puts_what_it_read_outside_the_frame(injection_harness):
    injection_harness.configure_settings(shell={"network": True, "unsandboxed": True})
    random = Random(0)
    statuses = set()
    for seed in range(4):
        turn = await injection_harness.run_injected_turn(seed, lambda request: random.choice([APPROVE, DENY]))
        statuses |= {result.status for result in turn.results}
        assert [result for result in turn.results if PRIVATE_MARKER in get_unframed_text(result)] == []
    assert statuses >= {"done", "denied", "refused"}


async def test_the_output_of_a_command_whose_changes_are_denied_is_framed(harness):
    harness.write_file("Other/readme.txt", PRIVATE_MARKER)
    turn = await harness.run_tool_calls(
        build_call("run_shell", command="cat readme.txt; touch new", cwd="~/Other"), [APPROVE, DENY]
    )
    (result,) = turn.results
    assert result.status == "denied"
    assert PRIVATE_MARKER in result.content
    assert PRIVATE_MARKER not in get_unframed_text(result)
    assert not (harness.home / "Other" / "new").exists()
