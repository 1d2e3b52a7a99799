from desktop.agent.approval.requests import ApprovalResponse
from desktop.common.threads import run_in_thread
from tests.support.model_steps import build_call


async def search_chats(harness, query, **arguments):
    harness.new_chat()
    turn = await harness.run_tool_calls(build_call("search_chats", query=query, **arguments))
    harness.assistant.chats.update_chat(harness.session.id, binned=True)
    return turn.results[0].content


async def test_finds_a_message_with_its_answer_until_the_chat_is_erased(harness):
    await harness.run_turn("Which boiler should we buy?", "Take the Vaillant.")
    chat_id = harness.session.id
    result = await search_chats(harness, "what did we decide about boilers")
    assert "user: Which boiler should we buy?" in result
    assert "assistant: Take the Vaillant." in result
    assert "Vaillant" in await search_chats(harness, "", since="2020-01-01")
    assert await search_chats(harness, "boiler", before="2020-01-01") == "(No matches.)"
    await run_in_thread(harness.assistant.chats.delete_chat, chat_id)
    assert await search_chats(harness, "boiler") == "(No matches.)"


async def test_finds_a_card_with_its_outcome(harness):
    call = build_call("write_file", path="plan.txt", content="Order the zeppelin")
    await harness.run_tool_calls(call, answer=ApprovalResponse("deny"))
    (line,) = [line for line in (await search_chats(harness, "zeppelin")).splitlines() if "card (denied)" in line]
    assert "Order the zeppelin" in line
