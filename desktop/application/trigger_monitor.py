"""Decides when the triggers are checked while the window is open."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from desktop.common.threads import run_in_thread
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.tools.schedules.triggers.watchers import TriggerWatchers

logger = logging.getLogger(__name__)

DEBOUNCE_SECONDS = 1.0  # a check waits until its trigger has been quiet for this long, so that a burst is one run
MAX_DEBOUNCE_COUNT = 3


class TriggerMonitor:
    """Calls `check_schedule` with a schedule's id after a change. It returns True to be called again shortly.

    Each schedule has its own task, so that an unresponsive mail server does not delay the others.
    """

    def __init__(self, toolbox: ScheduleToolbox, check_schedule: Callable[[str], Awaitable[bool]]) -> None:
        self._toolbox = toolbox
        self._check_schedule = check_schedule
        self._event_loop = asyncio.get_running_loop()
        self._watchers = TriggerWatchers(toolbox.kit, self._request_checks_from_thread)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._requested_ids: set[str] = set()
        self._is_closed = False

    async def check_all(self) -> None:
        """Watch the current triggers, and request a check of each."""
        schedules = await run_in_thread(self._toolbox.list_schedules)
        if schedules := [schedule for schedule in schedules if schedule.definition.has_trigger]:
            await run_in_thread(self._watchers.preload_modules)
        self._watchers.update_targets(schedules)
        self._request_checks(schedule.id for schedule in schedules if not schedule.is_paused)

    def close(self) -> None:
        self._is_closed = True
        self._watchers.update_targets([])
        for task in self._tasks.values():
            task.cancel()

    def _request_checks_from_thread(self, schedule_ids: set[str]) -> None:
        with suppress(RuntimeError):  # a watcher may outlive the event loop
            self._event_loop.call_soon_threadsafe(self._request_checks, schedule_ids)

    def _request_checks(self, schedule_ids: Iterable[str]) -> None:
        for schedule_id in () if self._is_closed else schedule_ids:
            self._requested_ids.add(schedule_id)
            if schedule_id not in self._tasks:
                self._tasks[schedule_id] = asyncio.ensure_future(self._run_requested_checks(schedule_id))

    async def _run_requested_checks(self, schedule_id: str) -> None:
        try:
            while schedule_id in self._requested_ids:
                for _ in range(MAX_DEBOUNCE_COUNT):
                    self._requested_ids.discard(schedule_id)
                    await asyncio.sleep(DEBOUNCE_SECONDS)
                    if schedule_id not in self._requested_ids:
                        break
                if await self._check_schedule(schedule_id):
                    self._requested_ids.add(schedule_id)
        except Exception:  # for example invalid settings or a full disk; the items stay unseen
            logger.exception("A trigger could not be checked")
        finally:
            del self._tasks[schedule_id]
