import asyncio
import sys

import pytest

from desktop.agent.messages import UserMessage
from desktop.application import scheduler, trigger_monitor
from desktop.application.chats.service import ChatService
from desktop.application.chats.undo import UndoService
from desktop.tools.schedules import limits
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.tools.schedules.triggers import files
from tests.support.app_harness import DENY, wait_until
from tests.support.files_fixtures import snapshot_tree
from tests.support.model_steps import build_call
from tests.support.schedule_fixtures import (
    advance_days,
    check_triggers,
    create_automation,
    list_runs,
    list_schedules,
)

MOVE_SCRIPT = 'move_files([{"from": item, "to": "Filed/"} for item in items])'


@pytest.fixture(autouse=True)
def disable_settle_delay(monkeypatch):
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0)


async def create_file_automation(harness, **arguments):
    (harness.documents / "In").mkdir(exist_ok=True)
    defaults = {"script": MOVE_SCRIPT, "on_file": "In/*.txt", "write_folders": ["In", "Filed"]}
    return await create_automation(harness, **(defaults | arguments))


async def test_a_burst_is_one_run_with_no_model_and_existing_files_are_ignored(harness):
    harness.write_file("Documents/In/old.txt", "old")
    await create_file_automation(harness)
    request_count = len(harness.server.requests)
    harness.configure_settings(model="")
    assert await check_triggers(harness) == []
    for name in ("a.txt", "b.txt", "c.csv"):
        harness.write_file(f"Documents/In/{name}", name)
    await harness.restart_app()
    assert [await check_triggers(harness) for _ in range(2)] == [[2], [2]]
    assert sorted(path.name for path in (harness.documents / "Filed").iterdir()) == ["a.txt", "b.txt"]
    assert len(harness.server.requests) == request_count
    assert not harness.assistant.grants.list_grants()
    (run,) = await list_runs(harness)
    assert run.chat_id not in [chat.id for chat in ChatService(harness.assistant).list_chats()]
    assert not harness.assistant.open_session(run.chat_id).restore_pending_turn()


async def test_undo_restores_the_files_without_firing_again(harness):
    await create_file_automation(harness)
    harness.write_file("Documents/In/a.txt", "a")
    before = snapshot_tree(harness.documents)
    assert [await check_triggers(harness) for _ in range(2)] == [[1], [1]]
    (run,) = await list_runs(harness)
    assert (await UndoService(harness.assistant, run.chat_id).undo_latest_turn()).conflicts == []
    assert await check_triggers(harness) == [1]
    assert snapshot_tree(harness.documents) == before


async def test_a_new_file_can_reuse_the_name_of_one_that_was_moved_away(harness):
    await create_file_automation(
        harness, script='move_files([{"from": items[0], "to": "Filed/" + read_file(items[0])}])'
    )
    for content in ("first", "second"):
        harness.write_file("Documents/In/scan.txt", content)
        await check_triggers(harness)
        assert (harness.documents / "Filed" / content).exists()


async def test_own_output_edits_and_renames_do_not_fire(harness):
    await create_file_automation(harness, script='for item in items:\n    write_file(item + ".copy.txt", "x")')
    path = harness.write_file("Documents/In/a.txt", "a")
    assert [await check_triggers(harness) for _ in range(2)] == [[1], [1]]
    harness.write_file("saved", "edited").replace(path)
    assert await check_triggers(harness) == [1]
    path.rename(path.with_name("b.txt"))
    assert await check_triggers(harness) == [1]
    assert (harness.documents / "In/a.txt.copy.txt").exists()


async def test_a_download_fires_only_when_it_is_complete(harness, monkeypatch):
    await create_file_automation(harness, on_file="In")
    harness.write_file("Documents/In/a.txt", "")
    partial_path = harness.write_file("Documents/In/a.txt.part", "a")
    assert await check_triggers(harness) == []
    partial_path.replace(partial_path.with_suffix(""))
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    monkeypatch.setattr(files, "SETTLE_SECONDS", 3600)
    outcome = await scheduler.start_triggered_run(harness.assistant, toolbox, toolbox.list_schedules()[0])
    assert outcome == scheduler.TriggerOutcome(has_unsettled_files=True)
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0)
    assert await check_triggers(harness) == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the mode of an open file.")
async def test_a_file_that_is_open_for_writing_does_not_fire(harness):
    await create_file_automation(harness)
    with (harness.documents / "In/a.txt").open("w"):
        assert await check_triggers(harness) == []
    assert await check_triggers(harness) == [1]


async def test_the_card_shows_a_dry_run_that_changes_nothing(harness):
    harness.write_file("Downloads/bill.txt", "x")
    before = snapshot_tree(harness.home / "Downloads")
    turn = await create_file_automation(harness, answer=DENY, on_file="~/Downloads/*.txt", write_folders=["Filed"])
    rows = dict(turn.approval_requests[0].items[0].preview.pairs)
    assert rows["When"] == "A new file that matches ~/Downloads/*.txt"
    assert rows["Allowed without asking"] == "change files in ~/Documents/Filed; read ~/Downloads"
    assert rows["Script"] == MOVE_SCRIPT
    assert "after you approve a card" in rows["Dry run"]
    assert "→ ~/Documents/Filed" in rows["Dry run"]
    assert snapshot_tree(harness.home / "Downloads") == before
    assert not (harness.documents / "Filed").exists()
    assert "bill.txt" not in harness.server.requests[-1].text
    assert not await list_schedules(harness)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"prompt": "Also this."}, "not both"),
        ({"when": "0 8 * * *"}, "exactly one"),
        ({"script": "for"}, "not valid Python"),
        ({"on_file": "~/.ssh/*"}, "protected"),
        ({"on_file": "~/Missing/*.txt"}, "does not exist"),
        ({"on_file": "", "on_mail": "bill"}, "no such mail account"),
    ],
)
async def test_an_invalid_automation_is_rejected_before_its_card(harness, arguments, expected_error):
    turn = await create_file_automation(harness, **arguments)
    assert expected_error in turn.results[0].content
    assert not turn.approval_requests


async def test_a_failed_script_is_reported_and_its_items_do_not_fire_again(harness, capsys):
    await create_file_automation(harness, script="1 / 0")
    harness.write_file("Documents/In/a.txt", "a")
    assert await scheduler.run_due_schedules(harness.assistant) == 1
    assert "ZeroDivisionError" in capsys.readouterr().out
    assert await check_triggers(harness) == [1]


async def test_a_script_runs_at_a_time(harness):
    await create_automation(
        harness, script='write_file("Log/a.md", str(items))', when="0 8 * * *", write_folders=["Log"]
    )
    await advance_days(harness, 2)
    assert await check_triggers(harness) == [0]
    assert (harness.documents / "Log/a.md").read_text() == "[]"


async def test_items_wait_at_the_daily_run_limit(harness, monkeypatch, capsys):
    monkeypatch.setattr(limits, "MAX_DAILY_SCRIPT_RUNS", 1)
    await create_file_automation(harness)
    for name in "abc":
        harness.write_file(f"Documents/In/{name}.txt", name)
        assert await check_triggers(harness) == [1]
    assert "daily limit of 1 runs" in capsys.readouterr().out
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    toolbox.store.database.execute_sql("UPDATE runs SET time = time - 2 * 86400")
    assert await check_triggers(harness) == [1, 2]


async def test_the_daily_spending_limit_ends_a_run_and_blocks_the_next(harness, monkeypatch, capsys):
    monkeypatch.setattr(limits, "MAX_DAILY_COST_USD", 1e-9)
    await create_file_automation(harness, script="", prompt="File these.")
    harness.configure_settings(model="anthropic/claude-sonnet-5-6")
    harness.server.default_step = lambda request: build_call("think", thought="More.")
    request_count = len(harness.server.requests)
    for name, expected_status in (("a", 1), ("b", 0)):
        harness.write_file(f"Documents/In/{name}.txt", name)
        assert await scheduler.run_due_schedules(harness.assistant) == expected_status
    assert len(harness.server.requests) == request_count + 1
    assert "new items wait until tomorrow" in capsys.readouterr().out


async def test_the_daily_spending_limit_covers_the_requests_of_a_script(harness, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DAILY_COST_USD", 1e-9)
    await create_file_automation(harness, script='for item in items:\n    extract_fields([item], {"total": "The sum"})')
    harness.configure_settings(model="anthropic/claude-sonnet-5-6")
    harness.server.default_step = lambda request: '{"total": 1}'
    request_count = len(harness.server.requests)
    for name in "abc":
        harness.write_file(f"Documents/In/{name}.txt", f"{name} total 1")
    await scheduler.run_due_schedules(harness.assistant)
    assert len(harness.server.requests) == request_count + 1


async def test_a_missing_directory_is_reported_and_its_files_do_not_fire_when_it_returns(harness, capsys):
    harness.write_file("Documents/In/old.txt", "old")
    await create_file_automation(harness)
    moved_directory = (harness.documents / "In").rename(harness.documents / "Away")
    assert await scheduler.run_due_schedules(harness.assistant) == 1
    assert "is missing" in capsys.readouterr().out
    moved_directory.rename(harness.documents / "In")
    assert await check_triggers(harness) == []


async def test_files_that_appear_during_a_pause_are_skipped(harness):
    await create_file_automation(harness)
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    (schedule,) = await list_schedules(harness)
    toolbox.set_paused(schedule.id, True)
    harness.write_file("Documents/In/a.txt", "a")
    assert await check_triggers(harness) == []
    toolbox.set_paused(schedule.id, False)
    harness.write_file("Documents/In/b.txt", "bb")
    assert await check_triggers(harness) == [1]


async def test_a_run_that_a_quit_interrupts_before_any_change_fires_again(harness):
    await create_file_automation(harness)
    harness.write_file("Documents/In/a.txt", "a")
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    outcome = await scheduler.start_triggered_run(harness.assistant, toolbox, toolbox.list_schedules()[0])
    await outcome.session.suspend_turn()
    await harness.restart_app()
    assert not (harness.documents / "Filed").exists()
    assert await check_triggers(harness) == [1]
    assert (harness.documents / "Filed/a.txt").exists()


async def test_a_message_in_a_script_run_goes_to_the_model(harness):
    await create_file_automation(harness)
    harness.write_file("Documents/In/a.txt", "a")
    await check_triggers(harness)
    session = harness.assistant.open_session((await list_runs(harness))[0].chat_id)
    harness.server.enqueue_steps("It moved one file.")
    session.send_message(UserMessage("What happened?"))
    assert await session.wait_until_finished() == "answer"
    assert "What happened?" in harness.server.requests[-1].text


async def test_the_scheduler_loop_watches_a_new_automation(harness, monkeypatch):
    monkeypatch.setattr(scheduler, "_get_poll_delay_seconds", lambda: 3600)
    monkeypatch.setattr(trigger_monitor, "DEBOUNCE_SECONDS", 0.05)
    task = asyncio.ensure_future(scheduler.run_scheduler_loop(harness.assistant))
    await create_file_automation(harness)
    for name in ("a.txt", "b.txt"):
        harness.write_file(f"Documents/In/{name}", name)
        await wait_until((harness.documents / "Filed" / name).exists)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
