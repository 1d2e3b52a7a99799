"""Parsing, serializing and reading VEVENT components."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

from icalendar import Calendar
from icalendar.timezone import tzp

from desktop.agent.tool import ToolError
from desktop.tools.calendar.events import EventDetails, Participant

type Component = Any  # icalendar's components are mappings whose value types depend on the key

PRODUCT_ID = "-//Sayso//Calendar//EN"
TIMEZONE_PATTERN = re.compile(r"^BEGIN:VTIMEZONE\s.*?^END:VTIMEZONE\r?\n", re.DOTALL | re.MULTILINE)

_definitions_by_tzid: dict[str, str] = {}


def parse_calendar(text: str) -> Component:
    # icalendar caches a VTIMEZONE by its TZID for the whole process, but Outlook gives different zones one TZID.
    for definition in TIMEZONE_PATTERN.findall(text):
        tzid = "".join(re.findall(r"(?m)^TZID.*", definition))
        if _definitions_by_tzid.setdefault(tzid, definition) != definition:
            tzp.use_default()
            _definitions_by_tzid.clear()
            _definitions_by_tzid[tzid] = definition
    try:
        return Calendar.from_ical(text.removeprefix("\ufeff").encode())
    except ValueError as error:
        raise ToolError(f"The event is not valid iCalendar data: {str(error)[:200]}") from None


def create_calendar(events: list[Component], source: Component | None = None, method: str = "") -> Component:
    """Return a calendar of `events`, with the time zone definitions of `source`."""
    calendar = Calendar()
    calendar.add("VERSION", "2.0")
    calendar.add("PRODID", PRODUCT_ID)
    if method:
        calendar.add("METHOD", method)
    calendar.subcomponents = [*(source.walk("VTIMEZONE") if source else ()), *events]
    return calendar


def serialize_calendar(calendar: Component) -> str:
    calendar.add_missing_timezones()
    return str(calendar.to_ical().decode())


def copy_component(component: Component) -> Component:
    return type(component).from_ical(component.to_ical())


def find_master(calendar: Component) -> Component | None:
    return next((event for event in calendar.events if "RECURRENCE-ID" not in event), None)


def find_override(calendar: Component, recurrence_id: str) -> Component | None:
    master = find_master(calendar)
    overrides = (event for event in calendar.events if "RECURRENCE-ID" in event)
    return next((event for event in overrides if get_recurrence_id(event, master) == recurrence_id), None)


def is_recurring(calendar: Component) -> bool:
    return any(name in event for event in calendar.events for name in ("RRULE", "RDATE", "RECURRENCE-ID"))


def get_recurrence_id(event: Component, master: Component | None) -> str:
    """Return the RECURRENCE-ID of `event` in basic format. It is in UTC if it has a time zone."""
    value = event["RECURRENCE-ID"].dt
    # Outlook identifies an occurrence of an all-day series by a date-time.
    if not isinstance(value, datetime) or (master and not isinstance(master["DTSTART"].dt, datetime)):
        return f"{value:%Y%m%d}"
    return f"{value.astimezone(UTC):%Y%m%dT%H%M%SZ}" if value.tzinfo else f"{value:%Y%m%dT%H%M%S}"


def get_values(event: Component, name: str) -> list[Any]:
    """Return every value of the property `name`, which may occur any number of times."""
    values = event.get(name, [])
    return list(values) if isinstance(values, list) else [values]


def get_text(event: Component, name: str) -> str:
    return " ".join(map(str, get_values(event, name)))


def set_value(event: Component, name: str, value: object) -> None:
    """Replace the property `name`, or remove it if `value` is empty."""
    event.pop(name, None)
    if value not in (None, "", []):
        event.add(name, value)


def get_time_range(event: Component) -> tuple[date, date]:
    start = event["DTSTART"].dt
    if "DTEND" in event:
        end = event["DTEND"].dt
    else:
        end = start + (event["DURATION"].dt if "DURATION" in event else timedelta())
    if isinstance(start, datetime):
        return start, end if isinstance(end, datetime) else start
    return start, max(date(end.year, end.month, end.day), start + timedelta(days=1))


def set_time_range(event: Component, start: date, end: date) -> None:
    event.pop("DURATION", None)
    set_value(event, "DTSTART", start)
    set_value(event, "DTEND", end)


def read_participant(value: Any) -> Participant:
    # iCloud writes a principal's path as the value, and the address in the EMAIL parameter.
    address = str(value) if str(value).lower().startswith("mailto:") else value.params.get("EMAIL", str(value))
    return Participant(
        "".join(str(address).lower().removeprefix("mailto:").split()),
        " ".join(str(value.params.get("CN", "")).split()),
        " ".join(str(value.params.get("PARTSTAT", "NEEDS-ACTION")).upper().split()),
        str(value.params.get("SCHEDULE-AGENT", "SERVER")).upper() == "SERVER",
    )


def read_attendees(event: Component) -> tuple[Participant, ...]:
    return tuple(map(read_participant, get_values(event, "ATTENDEE")))


def read_organizer(event: Component) -> Participant | None:
    return next(map(read_participant, get_values(event, "ORGANIZER")), None)


def read_details(event: Component, master: Component | None) -> EventDetails:
    return EventDetails(
        title=" ".join(get_text(event, "SUMMARY").split()) or "(no title)",
        location=" ".join(get_text(event, "LOCATION").split()),
        description=get_text(event, "DESCRIPTION").strip(),
        organizer=read_organizer(event),
        attendees=read_attendees(event),
        recurrence_rule=" ".join(rule.to_ical().decode() for rule in get_values(master or event, "RRULE")),
        is_transparent=get_text(event, "TRANSP").upper() == "TRANSPARENT",
        sequence=int(event.get("SEQUENCE", 0)),
    )
