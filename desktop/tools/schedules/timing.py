"""Run times of a schedule, from a cron expression or a single date, in local time.

Only the time of the last run is stored, so a schedule follows daylight saving time and time zone changes.
"""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, pairwise

from cronsim import CronSim, CronSimError

from desktop.agent.tool import ToolError

MIN_INTERVAL_SECONDS = 5 * 60
_ONE_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:00)?")


def iter_run_times(when: str, after: float) -> Iterator[float]:
    """Yield the timestamps of `when` that are later than `after`.

    A local time that daylight saving skips runs an hour late, and a repeated one runs once.
    """
    if hasattr(time, "tzset"):
        time.tzset()  # the time zone may have changed since Sayso started
    local_times = (
        [datetime.fromisoformat(when)]
        if _ONE_TIME_PATTERN.fullmatch(when)
        else CronSim(when, datetime.fromtimestamp(after))
    )
    for local_time in local_times:
        timestamp = local_time.replace(fold=0).timestamp()
        if timestamp > after:
            after = timestamp
            yield timestamp


def validate_time_spec(when: str) -> str:
    """Return `when` with normalized whitespace. Raise ToolError if it is malformed, past or too frequent."""
    when = " ".join(when.split())
    try:
        if len(when) > 200 or not (_ONE_TIME_PATTERN.fullmatch(when) or len(when.split()) == 5):
            raise ValueError("wrong form")
        run_times = list(islice(iter_run_times(when, time.time()), 100))
    except (CronSimError, ValueError, OverflowError, OSError) as error:
        accepted_formats = 'five cron fields, such as "0 8 * * 1-5", or one date and time, as "YYYY-MM-DD HH:MM"'
        raise ToolError(f"{when[:200]!r} is not a time ({str(error).lower()}). Give {accepted_formats}.") from None
    if not run_times:
        raise ToolError(f"{when!r} has passed, or never comes. It is now {time.strftime('%Y-%m-%d %H:%M')}.")
    if any(later - earlier < MIN_INTERVAL_SECONDS for earlier, later in pairwise(run_times)):
        raise ToolError(f"{when!r} is too often. Leave at least {MIN_INTERVAL_SECONDS // 60} minutes between runs.")
    return when


def describe_time_spec(when: str) -> str:
    return "Once" if _ONE_TIME_PATTERN.fullmatch(when) else CronSim(when, datetime.now()).explain()


def format_run_time(timestamp: float) -> str:
    local_time = datetime.fromtimestamp(timestamp)
    year = f" {local_time.year}" if local_time.year != datetime.now().year else ""
    return f"{local_time:%a} {local_time.day} {local_time:%b}{year} {local_time:%H:%M}"


def format_next_runs(when: str) -> str:
    return ", ".join(map(format_run_time, islice(iter_run_times(when, time.time()), 3)))
