"""Tool output reaches the model inside data delimiters, and Sayso's own annotations are accurate."""

import pytest

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.context.request import format_tool_result
from desktop.agent.events import ApprovalRequested
from desktop.agent.messages import ContextMessage, ToolResult
from desktop.agent.tool import AccessRefusedError, DeniedError, Plan, ToolCancelledError, ToolError, planned, tool
from desktop.store.database import StoreError
from tests.agent.execution.test_gate import get_results, start_gate
from tests.support.app_harness import DENY
from tests.support.model_steps import build_call

MARKER = "planted-instruction"


@pytest.mark.parametrize("error_type", [ToolError, AccessRefusedError, ToolCancelledError, DeniedError, ValueError])
@pytest.mark.parametrize("is_private", [True, False])
async def test_an_error_of_any_status_is_framed(error_type, is_private):
    def raise_error(context):
        raise error_type(MARKER)

    def fail_to_run(context):
        return Plan("Read", DetailsPreview(()), raise_error)

    tools = [planned(function, is_private=is_private) for function in (raise_error, fail_to_run)]
    task, history, _ = start_gate(tools, ("raise_error", {}), ("fail_to_run", {}))
    await task
    assert len(get_results(history)) == 2
    for result in get_results(history):
        assert f"{MARKER}\n</data-{result.delimiter_id}>" in format_tool_result(result)


async def test_a_denial_tells_the_model_what_the_user_had_edited():
    def greet(name: str):
        return name

    responses = [
        ApprovalResponse("edit", values={"arguments": '{"name": "Bo"}'}),
        ApprovalResponse("deny", "shorter", denies_remaining_calls=True),
    ]
    task, history, _ = start_gate([tool(greet)], ("greet", {"name": "Al"}), responses=responses)
    await task
    assert '{"name": "Bo"}' in format_tool_result(get_results(history)[0])


async def test_with_no_user_to_ask_the_model_is_not_told_of_a_user_denial():
    def launch():
        pytest.raise_error("it ran")

    task, history, _ = start_gate([tool(launch)], ("launch", {}))
    await task
    assert (
        get_results(history)[0].content
        == "This needs approval, so it did not run. There is nobody to ask for approval."
    )


async def test_a_call_left_open_by_a_full_disk_is_not_reported_as_denied(harness, monkeypatch):
    session = harness.session
    persist = session._persist_event
    failures = []

    def fail_after_the_reply(session, event):
        if failures or isinstance(event, ApprovalRequested):
            failures.append(event)
            raise StoreError("The disk is full.")
        persist(session, event)

    with monkeypatch.context() as patch:
        patch.setattr(session, "_persist_event", fail_after_the_reply)
        await harness.run_turn("Write it.", build_call("write_file", path="a.txt", content="a"), answer=DENY)
    await harness.run_turn("Try again.", "Done.")
    (result,) = [message for message in session.history.messages if isinstance(message, ToolResult)]
    assert result.status == "skipped"
    assert "denied" not in harness.server.requests[-1].text.partition("Write it.")[2]


async def test_a_spending_limit_is_not_reported_as_the_stop_button(harness):
    harness.settings["providers"]["compatible"]["prices"] = {"test-model": {"input": 1e6, "output": 1e6}}
    harness.configure_settings(spending={"chat": 1})
    turn = await harness.run_turn("Think.", build_call("think", thought="a"), answer=DENY)
    assert turn.reason == "stopped"
    assert not [message for message in turn.get_added_messages(ContextMessage) if "pressed Stop" in message.text]
