"""Helpers that create a schedule through the tool, and simulate elapsed time."""

from desktop.application import scheduler
from desktop.tools.schedules.toolbox import ScheduleToolbox
from tests.support.app_harness import APPROVE
from tests.support.model_steps import build_call

SECONDS_PER_DAY = 24 * 3600


async def create_schedule(harness, answer=APPROVE, **arguments):
    arguments = {"name": "Brief", "prompt": "Write the brief.", "when": "0 8 * * 1-5"} | arguments
    return await harness.run_tool_calls(build_call("schedule", **arguments), answer=answer)


async def list_schedules(harness):
    return (await harness.assistant.get_toolbox(ScheduleToolbox)).list_schedules()


async def advance_days(harness, days):
    store = (await harness.assistant.get_toolbox(ScheduleToolbox)).store
    for schedule in store.list_schedules():
        store.update_columns(schedule.id, due_after=schedule.due_after - days * SECONDS_PER_DAY)


async def create_automation(harness, answer=APPROVE, **arguments):
    return await harness.run_tool_calls(build_call("schedule", **({"name": "Bills"} | arguments)), answer=answer)


async def list_runs(harness):
    """Return the runs of the first schedule, oldest first."""
    toolbox = await harness.assistant.get_toolbox(ScheduleToolbox)
    return toolbox.triggers.list_runs(toolbox.list_schedules()[0].id, 1_000)[::-1]


async def check_triggers(harness):
    """Run `sayso schedule run` in this process, and return the item count of each run so far."""
    assert await scheduler.run_due_schedules(harness.assistant) == 0
    return [run.item_count for run in await list_runs(harness)]
