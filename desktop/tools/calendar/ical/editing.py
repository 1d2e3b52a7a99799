"""Creating, editing and deleting an event. Properties that are not changed stay as they are."""

import re
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from icalendar import Event, vRecur

from desktop.agent.tool import ToolError
from desktop.tools.calendar.events import EventChanges, Revision, Scope
from desktop.tools.calendar.ical import itip, series
from desktop.tools.calendar.ical.components import (
    Component,
    copy_component,
    create_calendar,
    find_master,
    find_override,
    get_time_range,
    get_values,
    is_recurring,
    parse_calendar,
    read_attendees,
    read_organizer,
    read_participant,
    serialize_calendar,
    set_time_range,
    set_value,
)
from desktop.tools.calendar.ical.expansion import build_occurrence, expand_components
from desktop.tools.calendar.times import ONE_DAY, to_datetime


@dataclass(frozen=True)
class EventEditor:
    """Computes revisions on behalf of one user."""

    zone: ZoneInfo  # of times that have no offset
    own_addresses: frozenset[str]
    organizer_address: str  # for an event that gets its first attendee

    def create_event(self, changes: EventChanges) -> Revision:
        if not (changes.title and changes.start and changes.end):
            raise ToolError("A new event needs title, start and end. To change an event, give its id.")
        event = Event()
        event.add("UID", str(uuid.uuid4()))
        set_time_range(event, *self._resolve_time_range(None, changes))
        self._apply_properties(event, changes)
        calendar = create_calendar([event])
        _set_recurrence_rule(calendar, changes.recurrence_rule)
        self._mark_modified([event], sequence=0)
        return self._add_notifications(
            Revision(serialize_calendar(calendar), None, build_occurrence(event, None)), [], [calendar], calendar
        )

    def edit_event(self, text: str, recurrence_id: str, scope: Scope, changes: EventChanges) -> Revision:
        calendar = parse_calendar(text)
        original = copy_component(calendar)
        target, effective_scope = _select_target(calendar, recurrence_id, scope)
        before = build_occurrence(target, find_master(calendar), recurrence_id)
        if changes.attendees is not None and not self._is_organizer(target):
            raise ToolError(f"Only the organizer, {before.details.organizer}, can change the attendees.")
        if effective_scope == "following" and not self._is_organizer(target):
            raise ToolError(f"Only the organizer, {before.details.organizer}, can split this series.")
        start, end = self._resolve_time_range(target, changes)
        has_new_time = (start, end) != get_time_range(target)
        sequence = _get_next_sequence(calendar)
        edited = calendar
        if effective_scope == "this":
            if changes.recurrence_rule is not None:
                raise ToolError('recurrence applies to a series, so give scope "following" or "all".')
            if target is not find_override(calendar, recurrence_id):
                calendar.add_component(target)
            events = [target]
        else:
            anchor = target.get("RECURRENCE-ID", target["DTSTART"]).dt
            if effective_scope == "following":
                edited = series.split_series(calendar, anchor)
                self._mark_modified(calendar.events, sequence)
                uid = str(uuid.uuid4())
                for event in edited.events:
                    set_value(event, "UID", uid)
            target = (recurrence_id and find_override(edited, recurrence_id)) or target
            if has_new_time and effective_scope:
                series.shift_series(edited, anchor, start, end, has_new_rule=changes.recurrence_rule is not None)
            events = edited.events
        if has_new_time:
            set_time_range(target, start, end)
        for event in [*events, target]:
            self._apply_properties(event, changes)
            if has_new_time and self._is_organizer(event):
                itip.reset_responses(event, self.own_addresses)
        if effective_scope != "this":
            _set_recurrence_rule(edited, changes.recurrence_rule)
        if edited is calendar and calendar.to_ical() == original.to_ical():
            raise ToolError("The event already has these values, so there is nothing to change.")
        self._mark_modified(events, sequence)
        revision = Revision(
            serialize_calendar(calendar),
            before,
            build_occurrence(target, find_master(edited), recurrence_id if effective_scope == "this" else ""),
            effective_scope,
            split_text=None if edited is calendar else serialize_calendar(edited),
        )
        if effective_scope == "this":
            old_events = [series.get_occurrence_component(original, recurrence_id)]
            return self._add_notifications(revision, old_events, [create_calendar(events, calendar)], original)
        updates = [calendar] if edited is calendar else [calendar, edited]
        return self._add_notifications(revision, original.events, updates, original)

    def delete_event(self, text: str, recurrence_id: str, scope: Scope) -> Revision:
        calendar = parse_calendar(text)
        original = copy_component(calendar)
        target, effective_scope = _select_target(calendar, recurrence_id, scope)
        before = build_occurrence(target, find_master(calendar), recurrence_id)
        old_events = original.events
        updates = []
        if effective_scope == "this":
            series.exclude_occurrence(calendar, target)
            old_events = [target]
        elif effective_scope == "following":
            series.split_series(calendar, target["RECURRENCE-ID"].dt)
            updates = [calendar]
        else:
            calendar.subcomponents = []
        self._mark_modified(calendar.events, _get_next_sequence(original))
        revision = Revision(serialize_calendar(calendar) if calendar.events else None, before, None, effective_scope)
        return self._add_notifications(revision, old_events, updates, original)

    def _is_organizer(self, event: Component) -> bool:
        organizer = read_organizer(event)
        return not organizer or organizer.address in self.own_addresses

    def _resolve_time_range(self, event: Component | None, changes: EventChanges) -> tuple[date, date]:
        """Return the new start and end in the zone of `event`. A new start alone preserves the duration."""
        if event and not (changes.start or changes.end):
            return get_time_range(event)
        old_start, old_end = get_time_range(event) if event else (date.min, date.min)
        start = changes.start or old_start
        end: date
        if isinstance(start, datetime) != isinstance(changes.end or old_start, datetime):
            raise ToolError("Give start and end both as dates, for an all-day event, or both with times.")
        if isinstance(start, datetime):
            zone = old_start.tzinfo if isinstance(old_start, datetime) else self.zone
            start = self._convert_time(start, zone)
            end = self._convert_time(changes.end, zone) if changes.end else start + (old_end - old_start)
        else:
            end = changes.end or start + (old_end - old_start)
            end = start + ONE_DAY if end == start else end
        if end < start:
            raise ToolError(f"end ({end.isoformat()}) is before start ({start.isoformat()}).")
        return start, end

    def _convert_time(self, value: date, zone: ZoneInfo | Component) -> datetime:
        """Convert `value` to `zone`, or to a floating time if `zone` is None."""
        local_time = to_datetime(value, self.zone)
        if local_time.astimezone(UTC).astimezone(self.zone).time() != local_time.time():
            raise ToolError(f"{local_time:%Y-%m-%d %H:%M} does not exist in {self.zone}: the clocks go forward then.")
        if not zone:
            return local_time.replace(tzinfo=None)
        converted = local_time.astimezone(zone)
        # iCalendar reads a repeated wall-clock time as the first one, so only UTC can name the second.
        return converted.astimezone(UTC) if converted.fold else converted

    def _apply_properties(self, event: Component, changes: EventChanges) -> None:
        texts = {"SUMMARY": changes.title, "LOCATION": changes.location, "DESCRIPTION": changes.description}
        for name, text in texts.items():
            if text is not None:
                set_value(event, name, text)
        if changes.description is not None:
            event.pop("X-ALT-DESC", None)  # Outlook would show this HTML copy of the old description
        if changes.attendees is None:
            return
        existing_values = {read_participant(value).address: value for value in get_values(event, "ATTENDEE")}
        values = {address: value for address, value in existing_values.items() if address in self.own_addresses}
        for attendee in changes.attendees:
            values[attendee.address] = existing_values.get(attendee.address) or itip.create_attendee(attendee)
        set_value(event, "ATTENDEE", list(values.values()))
        if values and "ORGANIZER" not in event and self.organizer_address:
            event.add("ORGANIZER", f"mailto:{self.organizer_address}")

    def _mark_modified(self, events: list[Component], sequence: int) -> None:
        for event in events:
            for name in ("DTSTAMP", "LAST-MODIFIED"):
                set_value(event, name, datetime.now(UTC).replace(microsecond=0))
            if self._is_organizer(event):  # an attendee's higher SEQUENCE would make the organizer's updates obsolete
                set_value(event, "SEQUENCE", sequence)

    def _add_notifications(
        self, revision: Revision, old_events: list[Component], updates: list[Component], original: Component
    ) -> Revision:
        """Add a REQUEST for each calendar in `updates`, and a CANCEL for attendees who are only in `old_events`."""
        events = [*original.events, *(event for update in updates for event in update.events)]
        if not self._is_organizer(events[0]):
            organizer = read_organizer(events[0])
            return replace(
                revision, server_recipients=(organizer,) if organizer and organizer.is_server_scheduled else ()
            )
        participants = {attendee.address: attendee for event in events for attendee in read_attendees(event)}
        return replace(
            revision,
            messages=itip.build_organizer_messages(
                old_events,
                updates,
                source=original,
                own_addresses=self.own_addresses,
                organizer_address=self.organizer_address,
                sequence=_get_next_sequence(original),
            ),
            server_recipients=tuple(
                attendee
                for attendee in participants.values()
                if attendee.is_server_scheduled and attendee.address not in self.own_addresses
            ),
        )


def _select_target(calendar: Component, recurrence_id: str, scope: Scope) -> tuple[Component, Scope | None]:
    """Return the component that `recurrence_id` identifies, and the scope that a change to it really has."""
    master = find_master(calendar)
    if not recurrence_id:
        if not master:
            raise ToolError("That id names no single occurrence. List the events again.")
        return master, "all" if is_recurring(calendar) else None
    if not is_recurring(calendar):
        raise ToolError("That event no longer repeats. List the events again.")
    target = series.get_occurrence_component(calendar, recurrence_id)
    if not master:  # the user was invited to single occurrences only
        return target, "this"
    first_start = master["DTSTART"].dt
    is_first = series.align_time(target["RECURRENCE-ID"].dt, first_start) <= first_start
    return target, "all" if scope == "following" and is_first else scope


def _get_next_sequence(calendar: Component) -> int:
    return max(int(event.get("SEQUENCE", 0)) for event in calendar.events) + 1


def _set_recurrence_rule(calendar: Component, text: str | None) -> None:
    """Set the RRULE of the master to `text`. An empty `text` makes it a single event, and None changes nothing."""
    if text is None:
        return
    master: Component = find_master(calendar)
    if not text:
        for name in ("RRULE", "RDATE", "EXDATE"):
            master.pop(name, None)
        calendar.subcomponents = [component for component in calendar.subcomponents if "RECURRENCE-ID" not in component]
        return
    start = master["DTSTART"].dt
    text = text.strip().upper().removeprefix("RRULE:")
    try:
        if not re.fullmatch(r"[A-Z0-9=;,+-]+", text) or "FREQ=" not in text or re.search("(INTERVAL|COUNT)=[0-]", text):
            raise ValueError("it is malformed")
        rule = vRecur.from_ical(text)
        if "UNTIL" in rule:
            until = rule["UNTIL"][0]
            until = until if isinstance(until, datetime) else datetime.combine(until, time(23, 59, 59))
            rule["UNTIL"] = [series.to_until_value(series.align_time(until, start))]
        set_value(master, "RRULE", rule)
        expand_components(calendar, start, start + ONE_DAY)
    except ValueError as error:
        raise ToolError(f"recurrence must be an RRULE, such as FREQ=WEEKLY;BYDAY=MO;COUNT=10 ({error}).") from None
