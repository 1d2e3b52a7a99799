"""The daily limits of one automation with a trigger. `desktop.application.turns.automation_limits` enforces them."""

from desktop.tools.schedules.store import ScheduleDefinition

MAX_DAILY_PROMPT_RUNS = 25
MAX_DAILY_SCRIPT_RUNS = 100
MAX_DAILY_COST_USD = 1.0


def get_max_daily_runs(definition: ScheduleDefinition) -> int:
    return MAX_DAILY_SCRIPT_RUNS if definition.script else MAX_DAILY_PROMPT_RUNS
