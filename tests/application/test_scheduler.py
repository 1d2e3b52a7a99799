import asyncio
import subprocess
import time
from types import SimpleNamespace

import pytest

from desktop.agent.events import ApprovalRequested
from desktop.agent.messages import ToolResult, UserMessage
from desktop.application import scheduler
from desktop.tools.schedules.toolbox import ScheduleToolbox
from tests.support.app_harness import APPROVE, SAYSO_COMMAND, wait_until
from tests.support.model_steps import ScriptedFailure, build_call
from tests.support.schedule_fixtures import SECONDS_PER_DAY, advance_days, create_schedule, list_schedules


def list_run_chats(harness):
    return [chat for chat in harness.assistant.chats.list_chats() if chat.title.startswith("Brief, ")]


async def test_missed_runs_are_coalesced_and_nothing_runs_early(harness, capsys):
    await create_schedule(harness)
    assert await scheduler.run_due_schedules(harness.assistant) == 0
    assert not list_run_chats(harness)
    await advance_days(harness, 30)
    harness.server.enqueue_steps("The brief.")
    assert [await scheduler.run_due_schedules(harness.assistant) for _ in range(2)] == [0, 0]
    (chat,) = list_run_chats(harness)
    assert capsys.readouterr().out == f"Brief (chat {chat.id}): done.\n"
    assert "Write the brief." in harness.server.requests[-1].text


async def test_each_run_has_the_approved_grants_and_loses_them_afterwards(harness):
    await create_schedule(harness, write_folders=["Briefs"])
    for name in ("a.md", "b.md"):
        await advance_days(harness, 7)
        harness.server.enqueue_steps(build_call("write_file", path=f"Briefs/{name}", content="x"), "Done.")
        assert await scheduler.run_due_schedules(harness.assistant) == 0
        assert (harness.documents / "Briefs" / name).exists()
    assert not any(chat.is_awaiting_approval for chat in list_run_chats(harness))
    assert not harness.assistant.grants.list_grants()
    assert (await harness.run_tool_calls(build_call("write_file", path="Briefs/c.md", content="x"))).approval_requests


@pytest.mark.parametrize(
    "ungranted_call",
    [
        build_call("write_file", path="Briefs2/a.md", content="x"),
        build_call("write_file", path="Briefs/run.sh", content="x"),
        build_call("read_file", path="~/private.txt"),
        build_call("schedule", name="More", prompt="More.", when="0 9 * * *"),
    ],
)
async def test_an_ungranted_call_waits_for_approval_and_blocks_later_runs(harness, ungranted_call):
    harness.write_file("private.txt", "x")
    await create_schedule(harness, write_folders=["Briefs"])
    harness.server.enqueue_steps(ungranted_call)
    for _ in range(3):
        await advance_days(harness, 7)
        assert await scheduler.run_due_schedules(harness.assistant) == 0
        await harness.restart_app()
    (chat,) = list_run_chats(harness)
    session = harness.assistant.open_session(chat.id)
    assert chat.is_awaiting_approval
    assert not session.history.find_last(ToolResult)

    harness.server.enqueue_steps(build_call("write_file", path="Briefs/a.md", content="x"), "Done.", "The next brief.")
    session.resume_turn()
    (await wait_until(lambda: session.pending_approvals))[0].response.set_result(APPROVE)
    assert await session.wait_until_finished() == "answer"
    assert (harness.documents / "Briefs/a.md").exists()
    assert await scheduler.run_due_schedules(harness.assistant) == 0
    assert len(list_run_chats(harness)) == 2
    assert not [
        stored_grant for stored_grant in harness.assistant.grants.list_grants() if stored_grant.grant.kind == "write"
    ]


async def test_a_run_is_marked_as_containing_private_data(harness):
    await create_schedule(harness)
    await advance_days(harness, 7)
    harness.server.enqueue_steps("Done.")
    await scheduler.run_due_schedules(harness.assistant)
    assert harness.assistant.open_session(list_run_chats(harness)[0].id).history.get_taint_state().has_private_data


async def test_deleting_a_schedule_revokes_the_grants_of_a_waiting_run(harness):
    await create_schedule(harness, write_folders=["Briefs"])
    await advance_days(harness, 7)
    harness.server.enqueue_steps(build_call("write_file", path="elsewhere.md", content="x"))
    await scheduler.run_due_schedules(harness.assistant)
    assert harness.assistant.grants.list_grants()
    (await harness.assistant.get_toolbox(ScheduleToolbox)).delete_schedule((await list_schedules(harness))[0].id)
    assert not harness.assistant.grants.list_grants()


async def test_a_message_added_to_a_waiting_run_does_not_inherit_its_grants(harness):
    await create_schedule(harness, write_folders=["Briefs"])
    await advance_days(harness, 7)
    harness.server.enqueue_steps(build_call("write_file", path="elsewhere.md", content="x"))
    await scheduler.run_due_schedules(harness.assistant)
    await harness.restart_app()
    session = harness.assistant.open_session(list_run_chats(harness)[0].id)
    harness.server.enqueue_steps(build_call("write_file", path="Briefs/a.md", content="x"))
    session.send_message(UserMessage("Put it in Briefs."))
    await wait_until(lambda: session.pending_approvals)
    assert not (harness.documents / "Briefs").exists()


async def test_a_paused_schedule_does_not_run_or_catch_up(harness):
    await create_schedule(harness)
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    (schedule,) = await list_schedules(harness)
    toolbox.set_paused(schedule.id, True)
    await advance_days(harness, 7)
    await scheduler.run_due_schedules(harness.assistant)
    toolbox.set_paused(schedule.id, False)
    await scheduler.run_due_schedules(harness.assistant)
    assert not list_run_chats(harness)


async def test_a_clock_that_was_years_ahead_does_not_disable_a_schedule(harness):
    await create_schedule(harness)
    await advance_days(harness, -3000)
    await scheduler.run_due_schedules(harness.assistant)
    await advance_days(harness, 7)
    harness.server.enqueue_steps("Done.")
    await scheduler.run_due_schedules(harness.assistant)
    assert len(list_run_chats(harness)) == 1


@pytest.mark.parametrize("is_resumed", [False, True])
async def test_a_one_off_schedule_runs_once_when_the_clock_jumps_ahead_and_back(harness, monkeypatch, is_resumed):
    start_time = time.time()
    await create_schedule(
        harness, when=time.strftime("%Y-%m-%d %H:%M", time.localtime(start_time + 3 * SECONDS_PER_DAY))
    )
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    (schedule,) = await list_schedules(harness)
    harness.server.default_step = lambda request: "Done."
    for offset_days in (30, 0, 4):
        clock = SimpleNamespace(time=lambda timestamp=start_time + offset_days * SECONDS_PER_DAY: timestamp)
        monkeypatch.setattr(scheduler, "time", clock)
        await scheduler.run_due_schedules(harness.assistant)
        assert len(list_run_chats(harness)) == 1
        if is_resumed:
            toolbox.set_paused(schedule.id, False)


async def test_a_failed_run_prints_the_cause_and_exits_with_1(harness, capsys):
    await create_schedule(harness)
    await advance_days(harness, 7)
    harness.server.enqueue_steps(ScriptedFailure(401, "Bad key."))
    assert await scheduler.run_due_schedules(harness.assistant) == 1
    assert "key" in capsys.readouterr().out


async def test_the_scheduler_loop_runs_due_schedules_and_survives_invalid_settings(harness, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "_get_poll_delay_seconds", lambda: 0.01)
    await create_schedule(harness)
    approval_events = []
    harness.assistant.listeners.append(
        lambda session, event: approval_events.append(event) if isinstance(event, ApprovalRequested) else None
    )
    harness.settings_path.write_text("broken = ")
    task = asyncio.ensure_future(scheduler.run_scheduler_loop(harness.assistant))
    await advance_days(harness, 7)
    await wait_until(lambda: "could not be run" in caplog.text)
    harness.server.enqueue_steps(build_call("write_file", path="a.md", content="x"))
    harness.configure_settings()
    await wait_until(lambda: approval_events)
    assert len(list_run_chats(harness)) == 1
    assert list_run_chats(harness)[0].is_awaiting_approval
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_a_stale_schedule_snapshot_does_not_start_a_second_run(harness):
    await create_schedule(harness)
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    (schedule_snapshot,) = await list_schedules(harness)
    harness.server.enqueue_steps("Done.")
    await (await scheduler.start_scheduled_run(harness.assistant, toolbox, schedule_snapshot)).wait_until_finished()
    assert await scheduler.start_scheduled_run(harness.assistant, toolbox, schedule_snapshot) is None


async def test_concurrent_processes_run_a_schedule_once(harness):
    await create_schedule(harness)
    await advance_days(harness, 7)
    harness.server.enqueue_steps("Done.")
    processes = [subprocess.Popen([*SAYSO_COMMAND, "schedule", "run"], stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(list_run_chats(harness)) == 1
