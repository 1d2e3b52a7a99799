"""Expansion of a calendar resource into its occurrences."""

import math
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone

import recurring_ical_events

from desktop.agent.tool import ToolError
from desktop.tools.calendar.events import IndexedResource, Occurrence
from desktop.tools.calendar.ical.components import (
    Component,
    find_master,
    get_recurrence_id,
    get_text,
    get_time_range,
    get_values,
    is_recurring,
    parse_calendar,
    read_details,
)
from desktop.tools.calendar.times import MAX_YEAR, MIN_YEAR, to_datetime

_UNSUPPORTED_FREQUENCIES = {"SECONDLY", "MINUTELY"}


def index_resources(texts: Sequence[str], window: tuple[float, float]) -> list[IndexedResource]:
    """Expand each of `texts`. A series is expanded only within `window`, a pair of POSIX timestamps."""
    results = []
    for text in texts:
        try:
            results.append(_index_resource(parse_calendar(text), window))
        except Exception as error:  # one malformed resource must not hide the others
            title = next((line[8:] for line in text.splitlines() if line.startswith("SUMMARY:")), "(no title)")
            results.append(IndexedResource(error=f"“{title}”: {' '.join(str(error).split())[:150]}"))
    return results


def _index_resource(calendar: Component, window: tuple[float, float]) -> IndexedResource:
    if not calendar.events:
        return IndexedResource()
    uid = get_text(calendar.events[0], "UID")
    if not is_recurring(calendar) and "X-WR-TIMEZONE" not in calendar:
        events = [event for event in calendar.events if not is_cancelled(event)]
        return IndexedResource(uid, [build_occurrence(event, None) for event in events])
    if not is_recurring(calendar):
        return IndexedResource(uid, expand_calendar(calendar, date(MIN_YEAR, 1, 1), date(MAX_YEAR, 1, 1)))
    start, end = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=timestamp) for timestamp in window)
    return IndexedResource(uid, expand_calendar(calendar, start, end), series_range=_get_series_range(calendar))


def _get_series_range(calendar: Component) -> tuple[float, float]:
    """Return timestamps that enclose every occurrence, give or take a day."""
    if any("RDATE" in event for event in calendar.events):
        return -math.inf, math.inf
    timestamps = []
    for event in calendar.events:
        start, end = (to_datetime(value, UTC).timestamp() for value in get_time_range(event))
        timestamps += [start, end]
        for rule in get_values(event, "RRULE"):
            until = rule.get("UNTIL")
            timestamps.append(to_datetime(until[0], UTC).timestamp() + end - start if until else math.inf)
    return min(timestamps), max(timestamps)


def expand_calendar(calendar: Component, start: date, end: date) -> list[Occurrence]:
    """Return the occurrences from `start` to `end` that are not cancelled."""
    master = find_master(calendar)
    has_recurrence = is_recurring(calendar)
    return [
        build_occurrence(event, master, get_recurrence_id(event, master) if has_recurrence else "")
        for event in expand_components(calendar, start, end)
        if not is_cancelled(event)
    ]


def expand_components(calendar: Component, start: date, end: date) -> list[Component]:
    for event in calendar.events:
        if any(_UNSUPPORTED_FREQUENCIES & set(rule.get("FREQ", ())) for rule in get_values(event, "RRULE")):
            raise ToolError("An event that repeats more often than hourly is not supported.")
    return list(recurring_ical_events.of(calendar).between(start, end))


def is_cancelled(event: Component) -> bool:
    return get_text(event, "STATUS").upper() == "CANCELLED"


def build_occurrence(event: Component, master: Component | None, recurrence_id: str = "") -> Occurrence:
    start, end = map(_to_fixed_offset, get_time_range(event))
    return Occurrence(start, end, read_details(event, master), recurrence_id)


def _to_fixed_offset(value: date) -> date:
    """Replace the zone of `value` with its offset, because a zone from a VTIMEZONE cannot be pickled."""
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset))
    return value
