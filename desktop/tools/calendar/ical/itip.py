"""The scheduling messages (RFC 5546) that an organizer sends."""

from collections.abc import Set
from datetime import UTC, datetime

from icalendar import vCalAddress

from desktop.tools.calendar.events import ItipMessage, Participant
from desktop.tools.calendar.ical.components import (
    Component,
    copy_component,
    create_calendar,
    get_values,
    read_attendees,
    read_participant,
    serialize_calendar,
    set_value,
)


def create_attendee(participant: Participant) -> Component:
    parameters = {"ROLE": "REQ-PARTICIPANT", "PARTSTAT": "NEEDS-ACTION", "RSVP": "TRUE"}
    if participant.name:
        parameters["CN"] = participant.name
    return vCalAddress(f"mailto:{participant.address}", params=parameters)


def reset_responses(event: Component, own_addresses: Set[str]) -> None:
    """Ask the attendees to respond again, because their responses were to a different time."""
    for value in get_values(event, "ATTENDEE"):
        if read_participant(value).address not in own_addresses:
            value.params.update({"PARTSTAT": "NEEDS-ACTION", "RSVP": "TRUE"})


def copy_for_sending(event: Component) -> Component:
    """Return a copy of `event` without the user's alarms and the server's scheduling parameters."""
    event = copy_component(event)
    event.subcomponents = []
    set_value(event, "DTSTAMP", datetime.now(UTC).replace(microsecond=0))
    for value in (*get_values(event, "ATTENDEE"), *get_values(event, "ORGANIZER")):
        for name in ("SCHEDULE-AGENT", "SCHEDULE-STATUS"):
            value.params.pop(name, None)
    return event


def build_organizer_messages(
    old_events: list[Component],
    updates: list[Component],
    *,
    source: Component,
    own_addresses: Set[str],
    organizer_address: str,
    sequence: int,
) -> tuple[ItipMessage, ...]:
    """Return a REQUEST for each calendar in `updates`, and a CANCEL for the attendees who are in none of them."""

    def get_recipients(events: list[Component]) -> dict[str, Participant]:
        attendees = (attendee for event in events for attendee in read_attendees(event))
        return {attendee.address: attendee for attendee in attendees if attendee.address not in own_addresses}

    def serialize_events(events: list[Component], timezone_source: Component, method: str) -> str:
        events = [copy_for_sending(event) for event in events]
        for event in events:
            if "ORGANIZER" not in event:
                event.add("ORGANIZER", f"mailto:{organizer_address}")
            if method == "CANCEL":
                set_value(event, "SEQUENCE", sequence)
                set_value(event, "STATUS", "CANCELLED")
                values = get_values(event, "ATTENDEE")
                set_value(event, "ATTENDEE", [value for value in values if read_participant(value).address in removed])
        return serialize_calendar(create_calendar(events, timezone_source, method))

    messages = []
    removed = get_recipients(old_events)
    for index, update in enumerate(updates):
        recipients = get_recipients(update.events)
        removed = {address: attendee for address, attendee in removed.items() if address not in recipients}
        if recipients:
            prefix = "Updated invitation" if old_events and index == 0 else "Invitation"
            text = serialize_events(update.events, update, "REQUEST")
            messages.append(ItipMessage("REQUEST", tuple(recipients.values()), text, prefix))
    if removed:
        text = serialize_events(old_events, source, "CANCEL")
        messages.append(ItipMessage("CANCEL", tuple(removed.values()), text, "Cancelled"))
    return tuple(messages)
