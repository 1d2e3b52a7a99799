"""Builds the preview of an event change, and the one-line description of an occurrence."""

from collections.abc import Sequence, Set
from datetime import datetime
from typing import Literal

from desktop.agent.approval.previews import MINUTES_PER_DAY, EventDay, EventSpan
from desktop.tools.calendar.events import Occurrence
from desktop.tools.calendar.times import ONE_DAY, format_day, format_time_range, to_datetime

MAX_LISTED_CLASHES = 10


def describe_occurrence(occurrence: Occurrence) -> str:
    return f"{format_time_range(occurrence.start, occurrence.end)} {occurrence.details.title}"


def get_day_range(occurrence: Occurrence) -> tuple[float, float]:
    """Return timestamps that enclose `occurrence` and the whole local day on which it starts."""
    day = to_datetime(occurrence.start).date()
    return to_datetime(day).timestamp(), max(to_datetime(day + ONE_DAY).timestamp(), occurrence.timestamps[1])


def find_clashes(occurrence: Occurrence, others: Sequence[Occurrence], own_addresses: Set[str]) -> list[Occurrence]:
    return [other for other in others if other.is_busy(own_addresses) and other.overlaps_range(*occurrence.timestamps)]


def format_clashes(clashes: Sequence[Occurrence]) -> list[str]:
    lines = [describe_occurrence(clash) for clash in clashes[:MAX_LISTED_CLASHES]]
    if len(clashes) > MAX_LISTED_CLASHES:
        lines.append(f"and {len(clashes) - MAX_LISTED_CLASHES:,} more")
    return lines


def build_event_day(
    label: Literal["Before", "After"],
    occurrence: Occurrence,
    others: Sequence[Occurrence],
    clashes: Sequence[Occurrence] = (),
) -> EventDay:
    """Lay out `occurrence` among `others` in the local day on which it starts."""
    day = to_datetime(occurrence.start).date()
    day_range = (to_datetime(day).timestamp(), to_datetime(day + ONE_DAY).timestamp())

    def get_minute(value: datetime) -> int:
        minute = (value.date() - day).days * MINUTES_PER_DAY + value.hour * 60 + value.minute
        return min(max(minute, 0), MINUTES_PER_DAY)

    def build_span(item: Occurrence, role: Literal["event", "clash", "other"]) -> EventSpan:
        return EventSpan(
            item.details.title, get_minute(to_datetime(item.start)), get_minute(to_datetime(item.end)), role
        )

    spans = [
        build_span(other, "clash" if other in clashes else "other")
        for other in others
        if other.overlaps_range(*day_range)
    ]
    return EventDay(label, format_day(day), (build_span(occurrence, "event"), *spans))


def build_detail_pairs(before: Occurrence | None, after: Occurrence | None) -> list[tuple[str, str]]:
    """Return the label and value of each property. A changed one is followed by its old value."""
    new_values = _get_display_values(after or before)
    old_values = _get_display_values(before or after)
    pairs = []
    for label, value in new_values.items():
        if value != old_values[label]:
            pairs += [(label, value or "(none)"), *([("  was", old_values[label])] if old_values[label] else [])]
        elif value:
            pairs.append((label, value))
    return pairs


def _get_display_values(occurrence: Occurrence | None) -> dict[str, str]:
    assert occurrence, "before or after is required"
    details = occurrence.details
    return {
        "Event": details.title,
        "When": format_time_range(occurrence.start, occurrence.end),
        "Repeats": details.recurrence_rule,
        "Where": details.location,
        "Organizer": str(details.organizer or ""),
        "Attendees": ", ".join(map(str, details.attendees)),
        "Notes": details.description,
    }
