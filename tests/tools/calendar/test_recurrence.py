"""Time zones and changes to a series, on iCalendar text."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from desktop.agent.tool import ToolError
from desktop.tools.calendar.events import EventChanges
from desktop.tools.calendar.ical.components import parse_calendar
from desktop.tools.calendar.ical.editing import EventEditor
from desktop.tools.calendar.ical.expansion import expand_calendar, index_resources
from desktop.tools.calendar.times import format_time_range
from tests.support.calendar_fixtures import build_calendar, build_event

pytestmark = pytest.mark.usefixtures("berlin_time")

EDITOR = EventEditor(ZoneInfo("Europe/Berlin"), frozenset({"me@example.org"}), "me@example.org")
# Mondays from 8 March to 12 April, across the start of summer time. One is excluded and one is moved.
SERIES = build_calendar(
    build_event(
        "a", "Sync", "20270308T090000", "20270308T100000",
        "RRULE:FREQ=WEEKLY;BYDAY=MO;COUNT=6", "EXDATE:20270315T080000Z", "X-CUSTOM:kept",
        "BEGIN:VALARM", "ACTION:DISPLAY", "TRIGGER:-PT5M", "END:VALARM",
    ),
    build_event("a", "Moved", "20270406T160000", "20270406T170000", "RECURRENCE-ID;TZID=Europe/Berlin:20270405T090000"),
)  # fmt: skip
MARCH_29 = "20270329T070000Z"


def list_times(*texts):
    calendars = [parse_calendar(text) for text in texts if text]
    occurrences = [
        item for calendar in calendars for item in expand_calendar(calendar, date(2027, 1, 1), date(2028, 1, 1))
    ]
    return sorted(format_time_range(item.start, item.end)[9:20] for item in occurrences)


def build_fixed_zone(name, offset):
    rule = f"DTSTART:16010101T000000\r\nTZOFFSETFROM:{offset}\r\nTZOFFSETTO:{offset}"
    return f"BEGIN:VTIMEZONE\r\nTZID:{name}\r\nBEGIN:STANDARD\r\n{rule}\r\nEND:STANDARD\r\nEND:VTIMEZONE"


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("this", ["03-08 09:00", "03-22 09:00", "03-30 11:00", "04-06 16:00", "04-12 09:00"]),
        ("following", ["03-08 09:00", "03-22 09:00", "03-30 11:00", "04-06 16:00", "04-13 11:00"]),
        ("all", ["03-09 11:00", "03-23 11:00", "03-30 11:00", "04-06 16:00", "04-13 11:00"]),
    ],
)
def test_moving_an_occurrence_keeps_exceptions_and_unknown_properties(scope, expected):
    revision = EDITOR.edit_event(SERIES, MARCH_29, scope, EventChanges(start=datetime(2027, 3, 30, 11)))
    assert list_times(revision.text, revision.split_text) == expected
    copy_count = 1 if scope == "all" else 2
    text = revision.text + (revision.split_text or "")
    assert text.count("X-CUSTOM:kept") == text.count("TRIGGER:-PT5M") == copy_count


@pytest.mark.parametrize(
    ("scope", "recurrence_id", "expected"),
    [
        ("this", MARCH_29, ["03-08 09:00", "03-22 09:00", "04-06 16:00", "04-12 09:00"]),
        ("this", "20270405T070000Z", ["03-08 09:00", "03-22 09:00", "03-29 09:00", "04-12 09:00"]),
        ("following", MARCH_29, ["03-08 09:00", "03-22 09:00"]),
        ("following", "20270308T080000Z", []),
        ("all", MARCH_29, []),
    ],
)
def test_deleting_occurrences(scope, recurrence_id, expected):
    assert list_times(EDITOR.delete_event(SERIES, recurrence_id, scope).text) == expected


@pytest.mark.parametrize("zone", ["America/New_York", "Eastern Standard Time"])
def test_series_follows_summer_time_of_its_own_zone(zone):
    rule = "RRULE:FREQ=WEEKLY;UNTIL=20270329T130000Z"
    text = build_calendar(build_event("a", "Call", "20270308T090000", "20270308T100000", rule, zone=zone))
    assert list_times(text) == ["03-08 15:00", "03-15 14:00", "03-22 14:00", "03-29 15:00"]
    revision = EDITOR.edit_event(text, "20270315T130000Z", "all", EventChanges(start=datetime(2027, 3, 15, 16)))
    assert list_times(revision.text) == ["03-08 17:00", "03-15 16:00", "03-22 16:00", "03-29 17:00"]


def test_custom_zones_with_one_name_are_not_confused():
    event = build_event("a", "Call", "20270308T090000", "20270308T100000", zone="Customized Time Zone")
    texts = [build_calendar(build_fixed_zone("Customized Time Zone", offset), event) for offset in ("+0300", "-0300")]
    assert [list_times(text) for text in texts] == [["03-08 07:00"], ["03-08 13:00"]]
    revision = EDITOR.edit_event(texts[0], "", "this", EventChanges(start=datetime(2027, 3, 9, 12)))
    assert list_times(revision.text) == ["03-09 12:00"]


def test_all_day_series_is_split_and_converted_to_timed():
    text = build_calendar(build_event("a", "Bins", "20270322", "20270323", "RRULE:FREQ=WEEKLY;UNTIL=20270405"))
    changes = EventChanges(start=datetime(2027, 3, 29, 7), end=datetime(2027, 3, 29, 8))
    revision = EDITOR.edit_event(text, "20270329", "following", changes)
    assert list_times(revision.text, revision.split_text) == ["03-22, all ", "03-29 07:00", "04-05 07:00"]


def test_new_series_keeps_its_local_time_and_includes_the_until_date():
    start, end = (datetime.fromisoformat(f"2027-03-22T{hour}:00+01:00") for hour in ("09", "10"))
    revision = EDITOR.create_event(EventChanges("A", start, end, recurrence_rule="RRULE:FREQ=WEEKLY;UNTIL=20270329"))
    assert list_times(revision.text) == ["03-22 09:00", "03-29 09:00"]


def test_series_with_a_positional_rule_needs_a_new_rule_to_change_its_day():
    text = build_calendar(build_event("a", "A", "20270301T090000", "20270301T100000", "RRULE:FREQ=MONTHLY;BYDAY=1MO"))
    with pytest.raises(ToolError, match="also give a new recurrence"):
        EDITOR.edit_event(text, "", "all", EventChanges(start=datetime(2027, 3, 2, 9)))


def test_unreadable_resource_is_reported_beside_readable_ones():
    frequent = build_calendar(build_event("a", "Tick", "20270301T090000", "20270301T100000", "RRULE:FREQ=SECONDLY"))
    results = index_resources([frequent, "nonsense", SERIES], (1.80e9, 1.81e9))
    assert [bool(result.error) for result in results] == [True, True, False]
    assert len(results[2].occurrences) == 5


def test_series_with_an_outlook_zone_definition_is_split_across_summer_time():
    lines = ["BEGIN:VTIMEZONE", "TZID:Pacific Standard Time"]
    for name, offsets, month, day in (("STANDARD", "78", 11, "1SU"), ("DAYLIGHT", "87", 3, "2SU")):
        lines += [f"BEGIN:{name}", "DTSTART:16010101T020000", f"TZOFFSETFROM:-0{offsets[0]}00"]
        lines += [f"TZOFFSETTO:-0{offsets[1]}00", f"RRULE:FREQ=YEARLY;BYDAY={day};BYMONTH={month}", f"END:{name}"]
    event = build_event(
        "a", "Call", "20270308T090000", "20270308T100000", "RRULE:FREQ=WEEKLY;COUNT=4", zone="Pacific Standard Time"
    )
    text = build_calendar(*lines, "END:VTIMEZONE", event)
    revision = EDITOR.edit_event(text, "20270322T160000Z", "following", EventChanges(start=datetime(2027, 3, 22, 18)))
    assert list_times(revision.text, revision.split_text) == [
        "03-08 18:00",
        "03-15 17:00",
        "03-22 18:00",
        "03-29 19:00",
    ]
