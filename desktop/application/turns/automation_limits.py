"""The daily limits of an automation with a trigger. They exist because a stranger can fire a mail trigger."""

from collections.abc import Iterable
from datetime import date

from desktop.agent.history import History
from desktop.agent.messages import UserMessage, UserNotice
from desktop.application.turns.spending import SpendingTracker
from desktop.common.threads import run_in_thread
from desktop.models.pricing import format_dollars
from desktop.tools.schedules import limits
from desktop.tools.schedules.store import Schedule
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.tools.toolbox import Toolbox


def get_reached_limit(toolbox: ScheduleToolbox, schedule: Schedule) -> str:
    """Return the limit that forbids another run of `schedule` today, or an empty string. It blocks."""
    max_run_count = limits.get_max_daily_runs(schedule.definition)
    if len(_list_daily_chat_ids(toolbox, schedule)) >= max_run_count:
        return f"its daily limit of {max_run_count} runs"
    return _get_reached_spending_limit(toolbox, schedule)


async def check_run_spending(toolboxes: Iterable[Toolbox], history: History) -> bool:
    """Return False, and add a notice, if `history` is a triggered run whose automation may spend no more today."""
    message = history.find_last(UserMessage)
    if not (message and message.origin == "schedule" and message.attachments):
        return True
    toolbox = next(toolbox for toolbox in toolboxes if isinstance(toolbox, ScheduleToolbox))
    await history.flush()  # the cost is read from the store
    for schedule in await run_in_thread(toolbox.list_schedules):
        if schedule.last_chat_id == history.chat_id and (
            limit := await run_in_thread(_get_reached_spending_limit, toolbox, schedule)
        ):
            if (notice := UserNotice(f"The automation has reached {limit}.", is_error=True)) != history.messages[-1]:
                history.add(notice)
            return False
    return True


def _get_reached_spending_limit(toolbox: ScheduleToolbox, schedule: Schedule) -> str:
    trackers = (SpendingTracker(toolbox.kit.chats, chat_id) for chat_id in _list_daily_chat_ids(toolbox, schedule))
    cost_usd = sum(tracker.calculate_total(toolbox.kit.settings).cost_usd for tracker in trackers)
    is_reached = cost_usd >= limits.MAX_DAILY_COST_USD
    return f"its daily limit of {format_dollars(limits.MAX_DAILY_COST_USD)}" if is_reached else ""


def _list_daily_chat_ids(toolbox: ScheduleToolbox, schedule: Schedule) -> list[str]:
    runs = toolbox.triggers.list_runs(schedule.id, limits.get_max_daily_runs(schedule.definition))
    return [run.chat_id for run in runs if date.fromtimestamp(run.started_at) == date.today()]
