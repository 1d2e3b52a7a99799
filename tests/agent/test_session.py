import asyncio

import pytest

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.approval.requests import ApprovalItem, ApprovalResponse
from desktop.agent.events import ApprovalRequested, RetryStarted, TextDelta
from desktop.agent.loop import STEP_LIMIT_WARNING
from desktop.agent.messages import ApprovalDecision, Reply, ToolCall, ToolResult, UserMessage
from tests.support.app_harness import APPROVE, MODELS, wait_until
from tests.support.model_steps import ScriptedFailure, ScriptedReply, build_call


def build_write_call(name="a.txt"):
    return build_call("write_file", path=name, content="new")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("phase", ["at once", "streaming", "card", "retry"])
async def test_stop_works_at_any_moment_and_the_next_message_works(harness, model, phase):
    session = harness.session
    session.model = model
    step, trigger = {
        "at once": (None, None),
        "streaming": (ScriptedReply("A long answer " * 9, [build_write_call()], pause_at_event=5), TextDelta),
        "card": (build_write_call(), ApprovalRequested),
        "retry": (ScriptedFailure(429, headers={"retry-after": 50}), RetryStarted),
    }[phase]

    def listener(event):
        if trigger and isinstance(event, trigger):
            session.stop_turn()

    session.listeners.append(listener)
    if not trigger:
        asyncio.get_running_loop().call_soon(session.stop_turn)
    assert (await harness.run_turn("Go", *filter(None, [step]), answer=None)).reason == "stopped"
    session.listeners.remove(listener)
    assert (await harness.run_turn("Something else", "Sure.")).reason == "answer"
    assert "The user pressed Stop" in harness.server.requests[-1].text
    assert not list(harness.documents.iterdir())
    assert ("so this was not done" in harness.server.requests[-1].text) == (phase == "card")


async def test_stop_in_the_same_instant_as_approve_runs_nothing(harness):
    def approve_and_stop(request):
        asyncio.get_running_loop().call_soon(harness.session.stop_turn)
        return APPROVE

    assert (await harness.run_turn("Go", build_write_call(), answer=approve_and_stop)).reason == "stopped"
    assert not list(harness.documents.iterdir())


async def test_the_model_is_told_to_wrap_up_and_the_turn_can_be_continued(harness):
    harness.configure_settings(max_steps=4)
    turn_result = await harness.run_turn("Go", *(build_call("list_files", path=".", pattern=str(n)) for n in range(4)))
    assert (turn_result.reason, turn_result.notices[-1].remedy) == ("max_steps", "continue")
    assert [STEP_LIMIT_WARNING in request.text for request in harness.server.requests] == [False, False, True, True]
    assert (await harness.run_turn(None, "Finished.")).reason == "answer"


async def test_a_message_sent_while_an_approval_is_pending_sets_aside_the_rest_of_the_reply(harness):
    calls = [build_write_call(), build_call("read_file", path="~/other.txt"), build_write_call("b.txt")]
    turn_result = await harness.run_turn(
        "Go", calls, "As you wish.", answer=lambda request: harness.session.send_message(UserMessage("Use notes.md"))
    )
    assert len(turn_result.approval_requests) == 1
    assert [result.status for result in turn_result.results] == ["skipped"] * 3
    assert "Use notes.md" in harness.server.requests[-1].results[0]
    assert [message.text for message in turn_result.get_added_messages(UserMessage)] == ["Go", "Use notes.md"]


async def test_a_message_typed_during_the_last_reply_gets_its_own_answer(harness):
    first = ScriptedReply("First answer.", pause_at_event=-2)
    turn_task = asyncio.ensure_future(harness.run_turn("One", first, "Second answer."))
    await wait_until(lambda: harness.session.partial_reply.text_chunks)
    harness.session.send_message(UserMessage("Two"))
    first.release.set()
    assert [reply.text for reply in (await turn_task).get_added_messages(Reply)] == ["First answer.", "Second answer."]


async def test_a_pending_approval_is_restored_after_a_restart_with_its_edit(harness):
    turn_task = asyncio.ensure_future(
        harness.run_turn("Go", build_write_call(), answer=[ApprovalResponse("edit", values={"content": "mine"}), None])
    )
    await wait_until(
        lambda: (
            harness.session.pending_approvals and "mine" in harness.session.pending_approvals[0].request.format_text()
        )
    )
    await harness.restart_app()
    await turn_task
    assert harness.assistant.chats.get_chat(harness.session.id).is_awaiting_approval
    turn_result = await harness.run_turn(None, "Done.")
    assert turn_result.reason == "answer"
    assert (harness.documents / "a.txt").read_text() == "mine"
    assert not harness.assistant.chats.get_chat(harness.session.id).is_awaiting_approval


@pytest.mark.parametrize(
    ("stop_reason", "outcome", "status"),
    [("done", "approved", "interrupted"), ("done", "denied", "denied"), ("cut_off", "", "failed")],
)
async def test_a_call_that_a_crash_interrupted_never_runs_again(harness, stop_reason, outcome, status):
    history = harness.session.history
    history.add(UserMessage("Go"))
    history.add(
        Reply(calls=(ToolCall("c1", "write_file", {"path": "a.txt", "content": "x"}),), stop_reason=stop_reason)
    )
    if outcome:
        history.add(ApprovalDecision((ApprovalItem(("c1",), "Create", DetailsPreview(())),), outcome))
    await harness.restart_app()
    harness.session.restore_pending_turn()
    assert not harness.session.is_running
    assert harness.session.history.find_last(ToolResult).status == status


async def test_the_rest_of_a_long_result_can_be_read(harness):
    harness.write_file("Documents/line.txt", "x" * 50_000 + "THE END")
    first = build_call("read_file", path="line.txt")
    turn_result = await harness.run_turn("Go", first, build_call("read_more", id=first.id, offset=40_000), "Done.")
    assert f'read_more with id="{first.id}" and offset=40000' in harness.server.requests[1].results[0]
    assert turn_result.results[1].content.endswith("THE END")


async def test_two_chats_cannot_overwrite_each_other(harness):
    path = harness.write_file("Documents/a.txt", "old")
    sessions = [harness.assistant.open_session(), harness.assistant.open_session()]
    harness.server.default_step = "Done."
    for session, text in zip(sessions, ("one", "two"), strict=True):
        harness.server.enqueue_steps(build_call("write_file", path="a.txt", content=text))
        session.send_message(UserMessage("Go"))
        await wait_until(lambda session=session: session.pending_approvals)
    for session in sessions:
        session.pending_approvals[0].response.set_result(APPROVE)
    await asyncio.gather(*(session.wait_until_finished() for session in sessions))
    statuses = [session.history.find_last(ToolResult).status for session in sessions]
    assert sorted(statuses) == ["done", "failed"]
    assert path.read_text() == ("one", "two")[statuses.index("done")]
