"""The plain values that describe events. They cross the boundary to the worker process."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

from desktop.tools.calendar.times import to_datetime
from desktop.tools.mail.extensions import AddressBookEntry

Scope = Literal["this", "following", "all"]


class Participant(NamedTuple):
    address: str  # in lower case, without "mailto:"
    name: str = ""
    status: str = ""  # the PARTSTAT parameter
    is_server_scheduled: bool = True  # False if SCHEDULE-AGENT tells the server not to notify this participant

    def __str__(self) -> str:
        return f"{self.name} <{self.address}>" if self.name else self.address


class EventDetails(NamedTuple):
    """The properties that occurrences of one VEVENT share. The cache stores the fields in this order."""

    title: str
    location: str
    description: str
    organizer: Participant | None
    attendees: tuple[Participant, ...]
    recurrence_rule: str
    is_transparent: bool
    sequence: int


@dataclass(frozen=True)
class Occurrence:
    start: date
    end: date  # exclusive
    details: EventDetails
    recurrence_id: str = ""  # the original start in iCalendar's basic format, or "" if the event does not recur
    resource_id: str = ""
    calendar_name: str = ""

    @property
    def event_id(self) -> str:
        return f"{self.resource_id}-{self.recurrence_id}" if self.recurrence_id else self.resource_id

    @property
    def is_all_day(self) -> bool:
        return not isinstance(self.start, datetime)

    @property
    def timestamps(self) -> tuple[float, float]:
        return to_datetime(self.start).timestamp(), to_datetime(self.end).timestamp()

    def overlaps_range(self, range_start: float, range_end: float) -> bool:
        start, end = self.timestamps
        return start < range_end and (end > range_start or start >= range_start)

    def is_declined(self, own_addresses: Set[str]) -> bool:
        return any(
            attendee.address in own_addresses and attendee.status == "DECLINED" for attendee in self.details.attendees
        )

    def is_busy(self, own_addresses: Set[str]) -> bool:
        return not (self.details.is_transparent or self.is_declined(own_addresses))


@dataclass(frozen=True)
class EventChanges:
    """The values to set on an event. None leaves a value unchanged."""

    title: str | None = None
    start: date | None = None
    end: date | None = None
    location: str | None = None
    description: str | None = None
    attendees: tuple[Participant, ...] | None = None
    recurrence_rule: str | None = None


@dataclass(frozen=True)
class ItipMessage:
    """A scheduling message (RFC 5546)."""

    method: Literal["REQUEST", "CANCEL", "REPLY"]
    recipients: tuple[Participant, ...]
    text: str
    subject_prefix: str


@dataclass(frozen=True)
class Revision:
    """The result of creating, editing or deleting an event."""

    text: str | None  # the resource's new text, or None to delete it
    before: Occurrence | None
    after: Occurrence | None
    scope: Scope | None = None  # None if the event does not recur
    split_text: str | None = None  # a new resource, which holds the following occurrences of a split series
    messages: tuple[ItipMessage, ...] = ()  # to mail if the server does not schedule
    server_recipients: tuple[Participant, ...] = ()  # everybody whom a scheduling server may notify


@dataclass(frozen=True)
class IndexedResource:
    """The parsed form of one calendar or address book resource."""

    uid: str = ""
    occurrences: Sequence[Occurrence] = ()
    series_range: tuple[float, float] | None = None  # set for a series, which is expanded only within a window
    contact: AddressBookEntry | None = None
    error: str = ""
