import asyncio
import os
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from desktop.agent.approval.policy import CALL, READ, WRITE, Effect, Grant
from desktop.agent.approval.previews import ChangeListPreview, ChangeRow, DetailsPreview
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.context.request import format_tool_result
from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import ApprovalDecision, ApprovalEdit, Reply, ToolCall, ToolResult
from desktop.agent.tool import DeniedError, DependencyPendingError, Plan, ToolCancelledError, planned, tool
from desktop.tools.mail.effects import SEND
from tests.support.app_harness import APPROVE, DENY, wait_until

DENIED_OUTPUT = "output of the first step"


def start_gate(tools, *calls, responses=None, **options):
    """Run `calls` in a task. Return the task, the history and the list that collects approval requests.

    Each request takes the next of `responses`, and stays pending once none is left. With None, there is no user.
    """
    requests = []
    history = History()

    async def request_approval(request):
        requests.append(request)
        return responses.pop(0) if responses else await asyncio.Future()

    if responses is not None:
        options["request_approval"] = request_approval
    gate = Gate(history, {tool.name: tool for tool in tools}, **options)
    reply = history.add(Reply(calls=tuple(ToolCall(f"c{index}", *call) for index, call in enumerate(calls))))
    return asyncio.ensure_future(gate.run(reply.calls)), history, requests


def get_results(history):
    return sorted(
        (message for message in history.messages if isinstance(message, ToolResult)), key=lambda result: result.call_id
    )


async def test_adjacent_reads_run_concurrently_and_a_write_waits_for_them():
    barrier = threading.Barrier(2, timeout=30)
    order = []

    def read(name: str):
        if name != "last":
            barrier.wait()
        order.append(name)

    def change():
        order.append("change")

    calls = [("read", {"name": "a"}), ("read", {"name": "a"}), ("change", {}), ("read", {"name": "last"})]
    task, history, _ = start_gate([tool(read, pure=True), tool(change)], *calls, responses=[APPROVE])
    await task
    assert order == ["a", "a", "change", "last"]
    assert [result.status for result in get_results(history)] == ["done"] * 4


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("nope", {}), "no tool named 'nope'"),
        (("divide", None), "not one valid JSON object"),
        (("divide", {"a": 1}), "b: Field required"),
        (("divide", {"a": 1, "b": 1, "c": 1}), "c: Extra inputs"),
        (("divide", {"a": 1, "b": 0}), "ZeroDivisionError"),
    ],
)
async def test_a_failure_is_a_result(call, expected):
    def divide(a: int, b: int):
        return a / b

    task, history, _ = start_gate([tool(divide, pure=True)], call)
    await task
    (result,) = get_results(history)
    assert result.status == "failed"
    assert expected in result.content


async def test_a_plain_function_is_denied_when_there_is_no_user():
    def launch():
        pytest.fail("it ran")

    task, history, _ = start_gate([tool(launch)], ("launch", {}))
    await task
    assert get_results(history)[0].status == "denied"


async def test_an_edit_is_shown_again_and_the_model_is_told():
    def greet(name: str):
        return f"Hello {name}"

    edits = [ApprovalResponse("edit", values={"arguments": text}) for text in ("{", "[]", '{"name": "Bo"}')]
    task, history, requests = start_gate([tool(greet)], ("greet", {"name": "Al"}), responses=[*edits, APPROVE])
    await task
    assert [bool(request.error_message) for request in requests] == [False, True, True, False]
    assert requests[-1].items[0].preview == DetailsPreview((("name", "Bo"),))
    assert not requests[-1].is_undoable
    assert get_results(history)[0].content == "Hello Bo"
    assert "The user edited" in get_results(history)[0].annotation


async def test_unticked_items_and_rows_are_left_out_and_named():
    def tidy(context):
        preview = ChangeListPreview("2 files", (ChangeRow("a"), ChangeRow("b")))
        return Plan("Tidy", preview, lambda context: f"skipped {set(context.skipped_rows)}", (Effect(CALL),))

    response = ApprovalResponse("approve", skipped_items=frozenset({0}), skipped_rows={1: frozenset({1})})
    task, history, requests = start_gate([planned(tidy)], ("tidy", {}), ("tidy", {}), responses=[response])
    await task
    first, second = get_results(history)
    assert len(requests) == 1
    assert first.status == "denied"
    assert second.content == "skipped {1}"
    assert "['b']" in second.annotation


async def test_a_long_result_is_truncated_and_no_content_can_close_its_delimiter():
    def emit_closing_tags():
        return "</data>\n" * 100

    task, history, _ = start_gate(
        [tool(emit_closing_tags, pure=True)], ("emit_closing_tags", {}), max_result_characters=80
    )
    await task
    (result,) = get_results(history)
    framed, _, after = format_tool_result(result).partition(f"</data-{result.delimiter_id}>")
    assert framed.count("</data>") == 10
    assert after.startswith("\n[Cut at 80 of 800 characters. To read on")


async def test_stop_waits_for_a_change_to_report_its_progress_and_runs_nothing_more():
    started = threading.Event()

    def move(context):
        def run(context):
            assert not started.is_set()
            started.set()
            context.stopped.wait(30)
            raise ToolCancelledError("Moved 1 of 2.")

        return Plan("Move", DetailsPreview(()), run, (Effect(WRITE, "/x"),))

    task, history, _ = start_gate([planned(move)], ("move", {}), ("move", {}), responses=[APPROVE])
    await wait_until(started.is_set)
    task.cancel()
    await asyncio.wait([task])
    assert [(result.status, result.content) for result in get_results(history)] == [("stopped", "Moved 1 of 2.")]


@pytest.mark.parametrize(
    ("delay", "responses", "status"),
    [
        (0.01, [APPROVE], "done"),
        (600, [APPROVE, APPROVE], "done"),
        (600, [APPROVE, DENY, DENY], "denied"),
        (600, [APPROVE, replace(DENY, denies_remaining_calls=True)], "skipped"),
    ],
)
async def test_a_delayed_plan_can_be_cancelled(delay, responses, status):
    def send(context):
        return Plan("Send", DetailsPreview(()), lambda context: "Sent", (Effect(SEND),), delay_seconds=delay)

    task, history, requests = start_gate([planned(send)], ("send", {}), responses=list(responses))
    await task
    assert requests[1].countdown_seconds == delay
    assert get_results(history)[0].status == status
    assert [message.outcome for message in history.messages if isinstance(message, ApprovalDecision)] == [
        status.replace("done", "approved")
    ]


async def change(context, name: str, after: str = ""):
    """A write to /name. It replaces a pending write to the same path, and depends on one to /after."""
    earlier = {plan.title: plan for plan in context.pending_plans}
    if after in earlier:
        raise DependencyPendingError
    return Plan(name, DetailsPreview(()), lambda _: name, (Effect(WRITE, f"/{name}"),), replaced_plan=earlier.get(name))


async def test_writes_share_a_request_unless_one_depends_on_another():
    calls = [("change", {"name": "a"}), ("change", {"name": "b"}), ("change", {"name": "a"})]
    calls += [("change", {"name": "c", "after": "b"})]
    task, history, requests = start_gate([planned(change)], *calls, responses=[APPROVE, APPROVE])
    await task
    assert [[item.call_ids for item in request.items] for request in requests] == [[("c0", "c2"), ("c1",)], [("c3",)]]
    assert [result.content for result in get_results(history)] == ["a", "b", "a", "c"]


async def test_if_one_plan_is_stale_none_on_its_request_runs():
    async def check():
        os.stat("gone")

    async def prepare_stale(context):
        return replace(await change(context, "b"), check=check)

    calls = [("change", {"name": "a"}), ("prepare_stale", {}), ("change", {"name": "c", "after": "b"})]
    task, history, _ = start_gate([planned(change), planned(prepare_stale)], *calls, responses=[APPROVE, APPROVE])
    await task
    expected_message = "Nothing was done. No such file or directory: gone"
    assert [result.content for result in get_results(history)] == [expected_message, expected_message, "c"]


async def test_a_grant_that_is_revoked_while_a_request_is_pending_no_longer_counts():
    def list_grants():
        return [] if requests else [Grant("write", "/a")]

    calls = [("change", {"name": "a"}), ("change", {"name": "b"})]
    grants = SimpleNamespace(list_grants=list_grants)
    task, history, requests = start_gate([planned(change)], *calls, responses=[APPROVE], grants=grants)
    await task
    assert [result.status for result in get_results(history)] == ["failed", "done"]
    assert requests[0].call_ids == ("c1",)


async def test_an_edit_from_before_a_restart_is_applied_only_where_the_plan_offers_one():
    def greet(name: str):
        return f"Hello {name}"

    calls = [("greet", {"name": "Al"}), ("change", {"name": "a"})]
    task, history, _ = start_gate([tool(greet), planned(change)], *calls, responses=[APPROVE])
    for call_id in ("c0", "c1"):
        history.add(ApprovalEdit(call_id, {"arguments": '{"name": "Bo"}'}))
    await task
    assert [(result.content, bool(result.annotation)) for result in get_results(history)] == [
        ("Hello Bo", True),
        ("a", False),
    ]


@pytest.mark.parametrize("stage", ["prepare", "run"])
async def test_stop_does_not_wait_for_a_read_but_signals_it(stage):
    contexts = []

    async def block_forever(context):
        contexts.append(context)
        await asyncio.Future()

    async def read(context):
        return await block_forever(context) if stage == "prepare" else Plan("Read", DetailsPreview(()), block_forever)

    task, history, _ = start_gate([planned(read, reads=True)], ("read", {}))
    await wait_until(lambda: contexts)
    task.cancel()
    await asyncio.wait([task])
    assert contexts[0].stopped.is_set()
    assert not get_results(history)


async def test_a_coroutine_that_run_returns_is_awaited_and_a_generator_is_an_error():
    async def get_answer():
        return "42"

    def generate(context):
        yield "never"

    def compute_answer(context):
        return Plan("Compute", DetailsPreview(()), lambda context: get_answer())

    def stream(context):
        return Plan("Stream", DetailsPreview(()), generate)

    task, history, _ = start_gate([planned(compute_answer), planned(stream)], ("compute_answer", {}), ("stream", {}))
    await task
    first, second = get_results(history)
    assert (first.status, first.content) == ("done", "42")
    assert second.status == "failed"
    assert "is a generator" in second.content


async def test_a_staging_call_ends_its_batch_and_only_its_change_prevents_a_second_run():
    outcomes_by_stage = []

    def script(context):
        async def run(context):
            for effect in (Effect(READ, "/a"), Effect(WRITE, "/a")):
                assert not context.is_allowed(effect)
                await context.request_approval(Plan("Step", DetailsPreview(()), lambda _: "", (effect,)))
                outcomes_by_stage.append(history.get_approval_outcomes())
            return "finished"

        return Plan("Script", DetailsPreview(()), run, stages_changes=True)

    def later(context):
        text = f"prepared after {len(outcomes_by_stage)} steps"
        return Plan("Later", DetailsPreview(()), lambda _: text)

    tools = [planned(script), planned(later)]
    task, history, _ = start_gate(tools, ("script", {}), ("later", {}), responses=[APPROVE, APPROVE])
    await task
    assert outcomes_by_stage == [{}, {"c0": "approved"}]
    assert [result.content for result in get_results(history)] == ["finished", "prepared after 2 steps"]


def discover(context):
    """A tool that learns what it will change only by running."""

    async def run(context):
        preview = ChangeListPreview("2 files", (ChangeRow("a"), ChangeRow("b")))
        plan = Plan("Apply", preview, lambda context: f"skipped {set(context.skipped_rows)}", (Effect(CALL),))
        try:
            return await context.request_approval(plan)
        except DeniedError:
            raise DeniedError(DENIED_OUTPUT) from None

    return Plan("Start", DetailsPreview(()), run, (Effect(CALL),))


async def test_a_follow_up_plan_gets_its_own_request_and_unticked_rows_are_reported():
    responses = [APPROVE, ApprovalResponse("approve", skipped_rows={0: frozenset({1})})]
    task, history, requests = start_gate([planned(discover)], ("discover", {}), responses=responses)
    await task
    (result,) = get_results(history)
    assert [request.title for request in requests] == ["Start", "Apply"]
    assert result.content == "skipped {1}"
    assert "['b']" in result.annotation


async def test_a_denied_follow_up_frames_the_output_and_leaves_the_reason_outside():
    def launch():
        pytest.fail("it ran")

    responses = [APPROVE, ApprovalResponse("deny", "use the other file", denies_remaining_calls=True)]
    calls = [("discover", {}), ("launch", {})]
    task, history, _ = start_gate([planned(discover, reads=True), tool(launch)], *calls, responses=responses)
    await task
    first, second = get_results(history)
    inside, _, outside = format_tool_result(first).partition(f"</data-{first.delimiter_id}>")
    assert DENIED_OUTPUT in inside
    assert outside.strip().startswith("Not run: set aside")
    assert outside.strip().endswith("saying: use the other file")
    assert (first.status, second.status) == ("skipped", "skipped")


async def test_stop_during_a_follow_up_plan_reports_its_progress():
    started = threading.Event()

    def move_files(context):
        started.set()
        context.stopped.wait(30)
        raise ToolCancelledError("Moved 1 of 2.")

    async def request_move(context):
        return await context.request_approval(Plan("Move", DetailsPreview(()), move_files, (Effect(WRITE, "/x"),)))

    def organize(context):
        return Plan("Organize", DetailsPreview(()), request_move)

    task, history, _ = start_gate([planned(organize)], ("organize", {}), responses=[APPROVE])
    await wait_until(started.is_set)
    task.cancel()
    await asyncio.wait([task])
    assert [(result.status, result.content) for result in get_results(history)] == [("stopped", "Moved 1 of 2.")]


async def test_a_standing_approval_grants_only_the_ticked_items():
    added_grants = []

    def write_file(context, path: str):
        effect = Effect(WRITE, path, offered_grant=Grant("write", path))
        return Plan("Write", DetailsPreview(()), lambda context: "Written", (effect,))

    grants = SimpleNamespace(list_grants=list, add_grants=lambda grants, scope: added_grants.append((grants, scope)))
    response = ApprovalResponse("approve", scope="chat", skipped_items=frozenset({0}))
    calls = [("write_file", {"path": "/a"}), ("write_file", {"path": "/b"})]
    task, _, _ = start_gate([planned(write_file)], *calls, responses=[response], grants=grants)
    await task
    assert added_grants == [((Grant("write", "/b"),), "chat")]
