"""The results of `list_events`, `find_free_time` and address book searches."""

import unicodedata
from collections.abc import Iterator, Sequence, Set
from datetime import datetime, time, timedelta

from desktop.agent.tool import Context, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.calendar.events import Occurrence
from desktop.tools.calendar.storage.repository import CalendarRepository
from desktop.tools.calendar.times import (
    ONE_DAY,
    format_iso_time,
    format_time_range,
    get_local_zone,
    parse_time,
    to_datetime,
)
from desktop.tools.mail.extensions import AddressBookEntry

MAX_RANGE_YEARS = 20
MAX_NOTES_CHARACTERS = 120  # in a listing without a query


def parse_range(start: str, end: str) -> tuple[datetime, datetime]:
    """Return the range in the local zone. Two equal dates stand for that whole day."""
    start_value, end_value = parse_time("start", start), parse_time("end", end)
    if start_value == end_value and not isinstance(end_value, datetime):
        end_value += ONE_DAY
    start_time, end_time = to_datetime(start_value), to_datetime(end_value)
    if not 0 < end_time.timestamp() - start_time.timestamp() <= MAX_RANGE_YEARS * 366 * 86_400:
        raise ToolError(f"end must be after start, by at most {MAX_RANGE_YEARS} years.")
    return start_time, end_time


def list_events(
    repository: CalendarRepository, time_range: tuple[datetime, datetime], query: str, context: Context
) -> ToolOutput:
    occurrences, warnings = _load_occurrences(repository, context, time_range)
    if query.strip():
        occurrences = [item for item in occurrences if _matches_query(query, _get_search_text(item))]
    own_addresses = repository.get_own_addresses()
    summary = format_count(len(occurrences), "event")
    lines = [_format_event_line(item, own_addresses, is_full=bool(query.strip())) for item in occurrences]
    return ToolOutput(
        "\n".join([*warnings, f"{summary} {_format_range(time_range)}.", *lines]),
        summary,
        value=[_build_event_record(item, own_addresses) for item in occurrences] if context.is_script else None,
    )


def find_free_time(
    repository: CalendarRepository,
    time_range: tuple[datetime, datetime],
    context: Context,
    *,
    duration_minutes: int,
    hours: tuple[str, str],
    includes_weekends: bool,
) -> ToolOutput:
    try:
        day_start, day_end = (time.fromisoformat(text.zfill(5)) for text in hours)
    except ValueError:
        raise ToolError("day_start and day_end must be times of day, such as 09:00.") from None
    if duration_minutes < 1 or time() < day_end <= day_start:
        raise ToolError("duration_minutes must be at least 1, and day_end must be after day_start.")
    occurrences, warnings = _load_occurrences(repository, context, time_range)
    own_addresses = repository.get_own_addresses()
    busy_ranges = [item.timestamps for item in occurrences if item.is_busy(own_addresses)]
    first_day, last_day = time_range[0].date(), (time_range[1] - timedelta(seconds=1)).date()
    days = [first_day + timedelta(days=offset) for offset in range((last_day - first_day).days + 1)]
    workdays = [day for day in days if day.weekday() < 5]
    slots = []
    for day in days if includes_weekends or not workdays else workdays:
        start = max(to_datetime(datetime.combine(day, day_start)), time_range[0])
        end = min(to_datetime(datetime.combine(day + ONE_DAY if day_end == time() else day, day_end)), time_range[1])
        slots += [
            (datetime.fromtimestamp(gap_start, start.tzinfo), datetime.fromtimestamp(gap_end, start.tzinfo))
            for gap_start, gap_end in _iter_gaps(start.timestamp(), end.timestamp(), busy_ranges)
            if gap_end - gap_start >= duration_minutes * 60
        ]
    summary = format_count(len(slots), "free period")
    days_text = "every day" if includes_weekends or not workdays else "Monday to Friday"
    heading = (
        f"{summary} of at least {duration_minutes} minutes {_format_range(time_range)}, "
        f"between {hours[0]} and {hours[1]}, {days_text}."
    )
    return ToolOutput(
        "\n".join([*warnings, heading, *(format_time_range(*slot) for slot in slots)]),
        summary,
        value=[{"start": start.isoformat(), "end": end.isoformat()} for start, end in slots],
    )


def search_contacts(
    repository: CalendarRepository, context: Context, query: str
) -> tuple[list[AddressBookEntry], list[str]]:
    warnings = repository.sync_accounts(context, "addressbook").warnings
    contacts = repository.cache.list_contacts()
    return [
        item for item in contacts if _matches_query(query, " ".join([item.name, *item.addresses, item.details]))
    ], warnings


def _load_occurrences(
    repository: CalendarRepository, context: Context, time_range: tuple[datetime, datetime]
) -> tuple[list[Occurrence], list[str]]:
    report = repository.sync_accounts(context)
    # A script never sees the warnings, and an empty result would read as an empty calendar.
    if report.failures and (context.is_script or not repository.cache.has_synced_calendar()):
        raise ToolError(" ".join(report.failures))
    return repository.list_occurrences(context, *(value.timestamp() for value in time_range)), report.warnings


def _iter_gaps(start: float, end: float, busy_ranges: Sequence[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """Yield the parts from `start` to `end` that are outside `busy_ranges`, which are sorted by their start."""
    for busy_start, busy_end in busy_ranges:
        if busy_start >= end:
            break
        if busy_end > max(start, busy_start):
            yield start, busy_start
            start = busy_end
    yield start, end


def _format_range(time_range: tuple[datetime, datetime]) -> str:
    return f"from {time_range[0]:%Y-%m-%d %H:%M} until {time_range[1]:%Y-%m-%d %H:%M} ({get_local_zone()} time)"


def _normalize_for_search(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def _matches_query(query: str, text: str) -> bool:
    normalized_text = _normalize_for_search(text)
    return all(word in normalized_text for word in _normalize_for_search(query).replace('"', " ").split())


def _get_search_text(occurrence: Occurrence) -> str:
    details = occurrence.details
    people = map(str, filter(None, (details.organizer, *details.attendees)))
    return " ".join([details.title, details.location, details.description, occurrence.calendar_name, *people])


def _format_event_line(occurrence: Occurrence, own_addresses: Set[str], *, is_full: bool) -> str:
    details = occurrence.details
    notes = " ".join(details.description.split())
    if not is_full and len(notes) > MAX_NOTES_CHARACTERS:
        notes = f"{notes[:MAX_NOTES_CHARACTERS]}… (search for this event to read the rest)"
    organizer = details.organizer
    labeled_values = {
        "at": details.location,
        "repeats": details.recurrence_rule,
        "organizer": organizer if organizer and organizer.address not in own_addresses else "",
        "with": ", ".join(f"{attendee} ({attendee.status.lower()})" for attendee in details.attendees),
        "calendar": occurrence.calendar_name,
        "notes": notes,
    }
    parts = [
        f"id={occurrence.event_id} {format_time_range(occurrence.start, occurrence.end)}",
        details.title,
        *(["declined"] if occurrence.is_declined(own_addresses) else []),
        *(f"{label}: {value}" for label, value in labeled_values.items() if value),
    ]
    return " | ".join(parts)


def _build_event_record(occurrence: Occurrence, own_addresses: Set[str]) -> dict[str, object]:
    details = occurrence.details
    return {
        "id": occurrence.event_id,
        "title": details.title,
        "start": format_iso_time(occurrence.start),
        "end": format_iso_time(occurrence.end),
        "is_all_day": occurrence.is_all_day,
        "is_busy": occurrence.is_busy(own_addresses),
        "location": details.location,
        "description": details.description,
        "organizer": details.organizer.address if details.organizer else "",
        "attendees": [attendee.address for attendee in details.attendees],
        "recurrence": details.recurrence_rule,
        "calendar": occurrence.calendar_name,
    }
