"""Reading a received scheduling message, and building the reply and the calendar's copy."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from icalendar import vCalAddress

from desktop.agent.tool import ToolError
from desktop.tools.calendar.events import Occurrence
from desktop.tools.calendar.ical import itip
from desktop.tools.calendar.ical.components import (
    Component,
    create_calendar,
    find_master,
    find_override,
    get_recurrence_id,
    get_text,
    get_values,
    parse_calendar,
    read_organizer,
    read_participant,
    serialize_calendar,
    set_value,
)
from desktop.tools.calendar.ical.expansion import build_occurrence, expand_calendar

_REPLY_PROPERTIES = {
    "UID",
    "SEQUENCE",
    "RECURRENCE-ID",
    "DTSTAMP",
    "DTSTART",
    "DTEND",
    "DURATION",
    "SUMMARY",
    "ORGANIZER",
}
_UPCOMING_PERIOD = timedelta(days=91)


@dataclass(frozen=True)
class Invitation:
    method: str
    uid: str
    occurrence: Occurrence | None  # None if the message has no start time, which a REPLY or CANCEL may omit
    upcoming: tuple[Occurrence, ...] = ()  # the next occurrences, if it is a series
    other_event_count: int = 0  # events with a different UID


@dataclass(frozen=True)
class FiledResponse:
    text: str  # the new text of the calendar's copy
    is_server_scheduled: bool  # storing `text` makes a scheduling server send the reply


def parse_invitation(text: str) -> Invitation:
    calendar = parse_calendar(text)
    if not calendar.events:
        raise ToolError("The calendar attachment holds no event.")
    method = get_text(calendar, "METHOD").upper()
    uid = get_text(calendar.events[0], "UID")
    other_uids = {get_text(event, "UID") for event in calendar.events} - {uid}
    calendar = _keep_first_event(calendar)
    master = find_master(calendar)
    event = master or calendar.events[0]
    if "DTSTART" not in event:
        return Invitation(method, uid, None)
    occurrence = build_occurrence(event, master, "" if master else get_recurrence_id(event, None))
    upcoming = []
    if master and "RRULE" in master:
        start = max(datetime.now(UTC), datetime.fromtimestamp(max(occurrence.timestamps[0], 0), UTC))
        upcoming = expand_calendar(calendar, start, start + _UPCOMING_PERIOD)
    return Invitation(method, uid, occurrence, tuple(upcoming), len(other_uids))


def build_reply(text: str, address: str, status: str) -> str:
    """Return the REPLY (RFC 5546, 3.2.3) of the attendee `address`, whose PARTSTAT is `status`."""
    calendar = _keep_first_event(parse_calendar(text))
    master = find_master(calendar)
    events = [itip.copy_for_sending(event) for event in ([master] if master else calendar.events)]
    for event in events:
        attendee = _set_status(event, address, status)
        for name in set(event) - _REPLY_PROPERTIES:
            del event[name]
        event.add("ATTENDEE", attendee)
    return serialize_calendar(create_calendar(events, calendar, "REPLY"))


def file_response(
    text: str, stored_text: str | None, address: str, status: str, *, is_scheduling: bool
) -> FiledResponse:
    """Merge the invitation `text` and the user's response into `stored_text`, the calendar's copy if there is one."""
    received = _keep_first_event(parse_calendar(text))
    stored = parse_calendar(stored_text) if stored_text else create_calendar([], received)
    organizer = read_organizer(received.events[0])
    stored_organizer = read_organizer(stored.events[0]) if stored.events else organizer
    received_addresses = {item.address for item in map(read_organizer, received.events) if item}
    if not (organizer and stored_organizer and received_addresses == {stored_organizer.address}):
        raise ToolError(
            "The calendar has an event with this invitation's UID from a different organizer. It may be forged."
        )
    pairs = [(event, _find_counterpart(stored, event)) for event in received.events]
    stored_sequences = [_get_sequence(counterpart or find_master(stored) or {}) for _, counterpart in pairs]
    if _get_sequence(pairs[0][0]) < stored_sequences[0]:
        raise ToolError("The calendar has a newer version of this event. Respond to the organizer's latest mail.")
    counterparts = [counterpart for _, counterpart in pairs]
    if (
        is_scheduling
        and stored_organizer.is_server_scheduled
        and all(counterpart and _get_sequence(counterpart) >= _get_sequence(event) for event, counterpart in pairs)
    ):
        # The server delivered this version itself, and replies if the status changes.
        old_statuses = [_get_status(event, address) for event in counterparts]
        if "" not in old_statuses and set(old_statuses) != {status}:
            for event in counterparts:
                _set_status(event, address, status)
            return FiledResponse(serialize_calendar(stored), is_server_scheduled=True)
    received_master = find_master(received)
    stored_master = find_master(stored)
    replaces_all = received_master and _get_sequence(received_master) > _get_sequence(stored_master or {})
    kept_events = [
        event for event in stored.events if not replaces_all and not any(event is item for item in counterparts)
    ]
    for event, counterpart in pairs:
        _set_status(event, address, status)
        event.subcomponents = counterpart.subcomponents if counterpart else []  # the user's alarms, not the sender's
        for name in set(counterpart or ()) - set(event):
            if name.startswith("X-") or name in ("CATEGORIES", "COLOR") or (name == "EXDATE" and not replaces_all):
                event[name] = counterpart[name]
    events = [*kept_events, *received.events]
    for event in events if is_scheduling else ():
        for value in get_values(event, "ORGANIZER"):
            value.params["SCHEDULE-AGENT"] = "CLIENT"  # Sayso mails the reply, so the server must not
    zones = {str(zone["TZID"]): zone for zone in (*stored.walk("VTIMEZONE"), *received.walk("VTIMEZONE"))}
    stored.subcomponents = [*zones.values(), *sorted(events, key=lambda event: "RECURRENCE-ID" in event)]
    return FiledResponse(serialize_calendar(stored), is_server_scheduled=False)


def _keep_first_event(calendar: Component) -> Component:
    uid = get_text(calendar.events[0], "UID")
    return create_calendar([event for event in calendar.events if get_text(event, "UID") == uid], calendar)


def _find_counterpart(stored: Component, event: Component) -> Component:
    master = find_master(stored)
    return find_override(stored, get_recurrence_id(event, master)) if "RECURRENCE-ID" in event else master


def _get_sequence(event: Component) -> int:
    return int(event.get("SEQUENCE", 0))


def _get_status(event: Component, address: str) -> str:
    attendees = map(read_participant, get_values(event, "ATTENDEE"))
    return next((attendee.status for attendee in attendees if attendee.address == address), "")


def _set_status(event: Component, address: str, status: str) -> Component:
    """Set the PARTSTAT of the attendee `address`, who is added if the invitation came through a list."""
    values = get_values(event, "ATTENDEE")
    attendee = next((value for value in values if read_participant(value).address == address), None)
    if attendee is None:
        attendee = vCalAddress(f"mailto:{address}")
        set_value(event, "ATTENDEE", [*values, attendee])
    attendee.params["PARTSTAT"] = status
    attendee.params.pop("RSVP", None)
    return attendee
