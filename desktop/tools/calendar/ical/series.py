"""Operations on a recurring event: overriding, excluding, shifting, truncating and splitting."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from desktop.agent.tool import ToolError
from desktop.tools.calendar.ical.components import (
    Component,
    copy_component,
    create_calendar,
    find_master,
    find_override,
    get_recurrence_id,
    get_time_range,
    get_values,
    set_time_range,
    set_value,
)
from desktop.tools.calendar.ical.expansion import expand_components
from desktop.tools.calendar.times import ONE_DAY, parse_time, to_datetime

_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")


def align_time(value: date, reference: date) -> date:
    """Return `value` with the value type and time zone of `reference`."""
    if not isinstance(reference, datetime):
        return value.date() if isinstance(value, datetime) else value
    if not isinstance(value, datetime):
        return datetime.combine(value, reference.timetz())
    return to_datetime(value, reference.tzinfo) if reference.tzinfo else value.replace(tzinfo=None)


def get_occurrence_component(calendar: Component, recurrence_id: str) -> Component:
    """Return the override for `recurrence_id`, or a new one that is not yet part of `calendar`."""
    if override := find_override(calendar, recurrence_id):
        if override["RECURRENCE-ID"].params.get("RANGE"):
            raise ToolError("This occurrence also defines the following ones. Change it in a calendar program.")
        return override
    master = find_master(calendar)
    original_start = to_datetime(parse_time("id", recurrence_id), UTC)
    for event in expand_components(calendar, original_start - 2 * ONE_DAY, original_start + 2 * ONE_DAY):
        if get_recurrence_id(event, master) == recurrence_id:
            return copy_component(event)
    raise ToolError("That occurrence no longer exists. List the events again.")


def exclude_occurrence(calendar: Component, occurrence: Component) -> None:
    calendar.subcomponents = [component for component in calendar.subcomponents if component is not occurrence]
    if master := find_master(calendar):
        master.add("EXDATE", [align_time(occurrence["RECURRENCE-ID"].dt, master["DTSTART"].dt)])


def shift_series(calendar: Component, anchor: date, start: date, end: date, *, has_new_rule: bool) -> None:
    """Move every occurrence by the wall-clock difference from `anchor` to `start`, and give it the new duration."""
    master: Component = find_master(calendar)
    old_start, old_end = get_time_range(master)
    anchor = align_time(anchor, old_start)

    def shift_time(value: date) -> date:
        value = align_time(value, old_start)
        if isinstance(start, datetime):
            return start + (value - anchor)
        return start + timedelta(days=value.toordinal() - anchor.toordinal())

    def shift_event(event: Component) -> None:
        shifted_start = shift_time(event["DTSTART"].dt)
        set_time_range(event, shifted_start, shifted_start + (end - start))

    for event in calendar.events:
        if event is not master:
            original_start = align_time(event["RECURRENCE-ID"].dt, old_start)
            # An occurrence that was given its own time keeps it.
            if get_time_range(event) == (original_start, original_start + (old_end - old_start)):
                shift_event(event)
            parameters = event["RECURRENCE-ID"].params
            set_value(event, "RECURRENCE-ID", shift_time(original_start))
            if "RANGE" in parameters:
                event["RECURRENCE-ID"].params["RANGE"] = parameters["RANGE"]
    _map_date_lists(master, shift_time)
    for rule in [] if has_new_rule else get_values(master, "RRULE"):
        if start != anchor:
            _shift_rule(rule, start.toordinal() - anchor.toordinal())
        if "UNTIL" in rule:
            until = rule["UNTIL"][0]
            # Snapping to the series' time of day keeps the last occurrence's date when the value type changes.
            last_start = align_time(align_time(align_time(until, old_start), date.min), old_start)
            if align_time(until, old_start) < last_start and not _has_hourly_parts(rule):
                last_start -= ONE_DAY
            rule["UNTIL"] = [to_until_value(shift_time(until if _has_hourly_parts(rule) else last_start))]
    shift_event(master)


def _has_hourly_parts(rule: Component) -> bool:
    return "HOURLY" in rule["FREQ"] or "BYHOUR" in rule or "BYMINUTE" in rule


def _shift_rule(rule: Component, day_count: int) -> None:
    """Rotate the weekdays of `rule` by `day_count`. Raise ToolError if the shifted dates need a different rule."""
    parts = {name for name in rule if name.startswith("BY")}
    is_weekday_rule = parts == {"BYDAY"} and set(rule["BYDAY"]) <= set(_WEEKDAYS) and "WEEKLY" in rule["FREQ"]
    if parts & {"BYHOUR", "BYMINUTE"} or (day_count and parts and not is_weekday_rule):
        raise ToolError(f"The series repeats by {rule.to_ical().decode()}. To move it, also give a new recurrence.")
    if day_count and is_weekday_rule:
        names = ("BYDAY", "WKST") if int(rule.get("INTERVAL", [1])[0]) > 1 else ("BYDAY",)
        for name in names:
            rule[name] = [_WEEKDAYS[(_WEEKDAYS.index(day) + day_count) % 7] for day in rule.get(name, ["MO"])]


def to_until_value(value: date) -> date:
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def split_series(calendar: Component, split_start: date) -> Component:
    """End the series in `calendar` before `split_start`, and return a calendar with the remaining occurrences."""
    following = copy_component(calendar)
    master: Component = find_master(calendar)
    following_master: Component = find_master(following)
    start, end = get_time_range(master)
    split_start = align_time(split_start, start)
    if any(event["RECURRENCE-ID"].params.get("RANGE") for event in calendar.events if event is not master):
        raise ToolError("This series was already changed from one occurrence on. Split it in a calendar program.")
    for rule in get_values(following_master, "RRULE"):
        if "COUNT" in rule:
            rule["COUNT"] = [max(1, int(rule["COUNT"][0]) - _count_instances_before(master, split_start))]
    set_time_range(following_master, split_start, split_start + (end - start))
    for rule in get_values(master, "RRULE"):
        rule.pop("COUNT", None)
        rule["UNTIL"] = [
            to_until_value(split_start) - (timedelta(seconds=1) if isinstance(start, datetime) else ONE_DAY)
        ]
    _filter_exceptions(calendar, lambda value: align_time(value, start) < split_start)
    _filter_exceptions(following, lambda value: align_time(value, start) >= split_start)
    return following


def _count_instances_before(master: Component, split_start: date) -> int:
    """Return how many instances the RRULE generates before `split_start`. COUNT includes the excluded ones."""
    event = copy_component(master)
    for name in ("EXDATE", "RDATE"):
        event.pop(name, None)
    return len(expand_components(create_calendar([event]), master["DTSTART"].dt, split_start))


def _filter_exceptions(calendar: Component, should_keep: Callable[[date], bool]) -> None:
    calendar.subcomponents = [
        component
        for component in calendar.subcomponents
        if "RECURRENCE-ID" not in component or should_keep(component["RECURRENCE-ID"].dt)
    ]
    _map_date_lists(find_master(calendar), lambda value: value if should_keep(value) else None)


def _map_date_lists(master: Component, convert: Callable[[date], date | None]) -> None:
    """Apply `convert` to each EXDATE and RDATE value, and remove those for which it returns None."""
    for name in ("EXDATE", "RDATE"):
        values = [item.dt for date_list in get_values(master, name) for item in date_list.dts]
        if any(isinstance(value, tuple) for value in values):
            raise ToolError("This series has extra dates with their own durations. Change it in a calendar program.")
        master.pop(name, None)
        for value in filter(None, map(convert, values)):
            master.add(name, [value])
