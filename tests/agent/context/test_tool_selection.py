from dataclasses import replace

import pytest

from desktop.agent.context.tokens import estimate_prefix_tokens
from desktop.agent.messages import PromptConfig, ToolResult, UserMessage
from desktop.agent.tool import tool
from desktop.tools.toolbox import Toolbox
from tests.support.app_harness import wait_until
from tests.support.model_steps import build_call


def double(number: int) -> int:
    """Double a whole number, and give the result back as a whole number too."""
    return number * 2


DOUBLE = replace(tool(double, pure=True), load_on_demand=True)


def build_server_tools(server, count):
    return [replace(DOUBLE, name=f"{server}__tool_{number}") for number in range(count)]


async def register_tools(harness, tools, context_window=0):
    class ExtraToolbox(Toolbox):
        def tools(self):
            return tools

    harness.settings["providers"]["compatible"]["context_window"] = context_window
    harness.configure_settings()
    kit = await harness.assistant.load_tool_services()
    harness.assistant.toolboxes._toolboxes["extra"] = ExtraToolbox(kit)


async def test_a_few_on_demand_tools_are_in_the_prompt(harness):
    await register_tools(harness, build_server_tools("few", 12))
    await harness.run_turn("Hi", "Hello.")
    assert "few__tool_11" in harness.server.requests[0].tools
    assert "schedule" not in harness.server.requests[0].tools  # unlike a server's, Sayso's own are always deferred


@pytest.mark.parametrize("context_window", [0, 1_000_000, 8192, 4096])
async def test_one_of_300_tools_is_found_loaded_and_stays_loaded(harness, context_window):
    target_tool = replace(DOUBLE, name="big__rotate", description="Turn a photograph round.")
    await register_tools(harness, [*build_server_tools("big", 300), target_tool], context_window)
    turn = await harness.run_turn(
        "Go", build_call("load_tools", query="photographs"), build_call("big__rotate", number=2), "Done."
    )
    first, second, _ = harness.server.requests
    assert "big__" in first.text
    assert not [name for name in first.tools if name.startswith("big__")]
    assert second.tools == [*first.tools, "big__rotate"]
    assert turn.results[1].content == "4"
    assert estimate_prefix_tokens(harness.session.history.find_last(PromptConfig)) < (context_window or 24_000) * 0.6
    assert not [notice for notice in turn.notices if "raise the context length" not in notice.text]
    assert not (await harness.run_turn("More", "Done.")).get_added_messages(PromptConfig)


async def test_a_small_server_is_not_displaced_by_a_large_one(harness):
    await register_tools(harness, [*build_server_tools("big", 300), *build_server_tools("few", 5)])
    await harness.run_turn("Hi", "Hello.")
    assert {"few__tool_4", "read_file", "load_tools"} <= set(harness.server.requests[0].tools)


async def test_a_tool_that_is_not_loaded_runs_by_its_name_and_is_loaded_if_that_fails(harness):
    await register_tools(harness, build_server_tools("big", 300))
    turn = await harness.run_turn(
        "Go", build_call("big__tool_7", number=2), build_call("big__tool_8", wrong=2), "Done."
    )
    first, second, third = harness.server.requests
    assert [result.status for result in turn.results] == ["done", "failed"]
    assert first.tools == second.tools == third.tools[:-1]
    assert third.tools[-1] == "big__tool_8"


async def test_the_tools_loaded_longest_ago_are_evicted(harness):
    await register_tools(harness, build_server_tools("big", 300))
    loads = [build_call("load_tools", query=" ".join(f"big__tool_{n + i}" for i in range(5))) for n in range(0, 150, 5)]
    turn = await harness.run_turn("Go", *loads, build_call("load_tools", query="zebra"), "Done.")
    tools = harness.server.requests[-1].tools
    assert "big__tool_149" in tools
    assert "big__tool_0" not in tools
    assert "No tool matches" in turn.results[-1].content


async def test_calls_resumed_after_a_restart_can_use_load_tools(harness):
    await register_tools(harness, build_server_tools("big", 300))
    harness.server.enqueue_steps(
        [build_call("write_file", path="a.txt", content="x"), build_call("load_tools", query="big__tool_7")]
    )
    harness.session.send_message(UserMessage("Go"))
    await wait_until(lambda: harness.session.pending_approvals)
    await harness.restart_app()
    await register_tools(harness, build_server_tools("big", 300))
    turn = await harness.run_turn(None, "Done.")
    assert [result.status for result in turn.get_added_messages(ToolResult)] == ["done", "done"]
    assert "big__tool_7" in harness.server.requests[-1].tools


async def test_a_pending_approval_is_restored_although_its_provider_was_removed(harness):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="x"))
    harness.session.send_message(UserMessage("Go"))
    await wait_until(lambda: harness.session.pending_approvals)
    await harness.restart_app()
    del harness.settings["providers"]["compatible"]
    harness.configure_settings(model="openai/gpt-6.2-sol")
    turn = await harness.run_turn(None)
    assert (harness.documents / "a.txt").read_text() == "x"
    assert "no provider named compatible" in turn.notices[-1].text


async def test_the_user_is_told_when_instructions_fill_the_window(harness):
    harness.configure_settings(instructions="Be very thorough. " * 500)
    await register_tools(harness, [], 4096)
    assert "give it a larger window" in (await harness.run_turn("Hi", "Hello.")).notices[0].text
