"""Listing, saving and deleting events on real servers."""

from datetime import UTC, date, datetime

import pytest

from desktop.agent.approval.previews import format_preview
from desktop.agent.approval.requests import ApprovalResponse
from tests.support.app_harness import APPROVE, DENY
from tests.support.calendar_fixtures import build_event, call_tool, list_events
from tests.support.model_steps import build_call

pytestmark = pytest.mark.usefixtures("berlin_time")
on_both_servers = pytest.mark.parametrize(
    "dav", ["radicale", pytest.param("xandikos", marks=pytest.mark.full)], indirect=True
)

DENTIST = build_event("dentist", "Dentist", "20270322T100000", "20270322T110000", "X-CUSTOM;X-KEY=1:kept")
STANDUP = build_event("standup", "Standup", "20270315T090000", "20270315T093000", "RRULE:FREQ=WEEKLY;COUNT=4")


@on_both_servers
async def test_event_is_created_moved_deleted_and_restored_after_a_restart(harness, dav):
    dav.put_event("dentist", DENTIST)
    snapshots = [dav.take_snapshot()]
    call = build_call("save_event", title="Lunch; with, Zoë", start="2027-03-22T10:30", end="2027-03-22T10:30Z")
    turn = await harness.run_tool_calls(call)
    preview = turn.approval_requests[0].items[0].preview
    assert preview.clashes == ("Mon 2027-03-22 10:00–11:00 Dentist",)
    assert [(span.role, span.start_minute) for span in preview.days[0].spans] == [("event", 630), ("clash", 600)]
    events = await list_events(harness)
    assert list(events) == ["03-22 10:00–11:00 Dentist", "03-22 10:30–11:30 Lunch; with, Zoë"]
    dentist_id = events["03-22 10:00–11:00 Dentist"]

    snapshots.append(dav.take_snapshot())
    turn = await harness.run_tool_calls(build_call("save_event", id=dentist_id, start="2027-03-29T15:00"))
    text = format_preview(turn.approval_requests[0].items[0].preview)
    assert "Mon 2027-03-29 15:00–16:00" in text
    assert "Mon 2027-03-22 10:00–11:00" in text
    dentist = next(event for event in dav.list_events() if event["UID"] == "dentist")
    assert dentist.start == datetime(2027, 3, 29, 13, tzinfo=UTC)
    assert (dentist["X-CUSTOM"], dentist["X-CUSTOM"].params["X-KEY"]) == ("kept", "1")

    snapshots.append(dav.take_snapshot())
    await call_tool(harness, "delete_event", id=dentist_id)
    assert len(await list_events(harness)) == 1

    await harness.restart_app()
    for snapshot in reversed(snapshots):
        assert await harness.undo_latest_turn() == []
        assert dav.take_snapshot() == snapshot
    assert list(await list_events(harness)) == ["03-22 10:00–11:00 Dentist"]


@on_both_servers
async def test_changes_by_another_client_are_listed_and_never_overwritten(harness, dav):
    dav.put_event("dentist", DENTIST)
    dav.put_event("standup", STANDUP)
    (event_id,) = (await list_events(harness, query="dentist")).values()

    def edit_then_approve(request):
        dav.put_event("dentist", DENTIST.replace("Dentist", "Doctor"))
        dav.delete_event("standup")
        return APPROVE

    result = await call_tool(harness, "save_event", edit_then_approve, id=event_id, title="Mine")
    assert result.status == "failed"
    assert list(await list_events(harness)) == ["03-22 10:00–11:00 Doctor"]

    await call_tool(harness, "save_event", id=event_id, title="Mine")
    dav.put_event("dentist", DENTIST.replace("Dentist", "Theirs"))
    (conflict,) = await harness.undo_latest_turn()
    assert "changed since" in conflict
    assert list(await list_events(harness)) == ["03-22 10:00–11:00 Theirs"]


@on_both_servers
async def test_series_is_split_when_the_user_chooses_the_following_occurrences(harness, dav):
    dav.put_event("standup", STANDUP)
    before = dav.take_snapshot()
    event_id = (await list_events(harness))["03-22 09:00–09:30 Standup"]
    edit = ApprovalResponse("edit", values={"scope": "This and the following occurrences"})
    await call_tool(harness, "save_event", [edit, APPROVE], id=event_id, start="2027-03-23T14:00")
    assert list(await list_events(harness)) == [
        "03-15 09:00–09:30 Standup",
        "03-23 14:00–14:30 Standup",
        "03-30 14:00–14:30 Standup",
        "04-06 14:00–14:30 Standup",
    ]
    assert await harness.undo_latest_turn() == []
    assert dav.take_snapshot() == before


async def test_many_events_share_one_card_and_a_denial_writes_nothing(harness, dav):
    dav.create_calendar("Work")

    def build_calls():
        return [
            build_call("save_event", title="Trip", start="2027-03-27", end="2027-03-29", calendar="work"),
            build_call("save_event", title="Party", start="2027-03-28", end="2027-03-28"),
        ]

    await harness.run_tool_calls(build_calls(), DENY)
    assert not dav.list_events() + dav.list_events("Work")
    (request,) = (await harness.run_tool_calls(build_calls())).approval_requests
    assert request.items[1].preview.clashes == ("Sat 2027-03-27 to Sun 2027-03-28, all day Trip",)
    assert [(event.start, event.end) for event in dav.list_events("Work") + dav.list_events()] == [
        (date(2027, 3, 27), date(2027, 3, 29)),
        (date(2027, 3, 28), date(2027, 3, 29)),
    ]
    assert not await list_events(harness, "2027-03-29", "2027-03-29")


async def test_free_time_excludes_busy_events_of_every_calendar(harness, dav):
    dav.create_calendar("Work")
    dav.put_event("dentist", DENTIST)
    dav.put_event("standup", STANDUP, calendar="Work")
    dav.put_event("birthday", build_event("birthday", "Birthday", "20270322", "20270323", "TRANSP:TRANSPARENT"))
    dav.put_event("trip", build_event("trip", "Trip", "20270323", "20270324"))
    result = await call_tool(harness, "find_free_time", start="2027-03-20", end="2027-03-24")
    assert result.content.splitlines()[1:] == ["Mon 2027-03-22 09:30–10:00", "Mon 2027-03-22 11:00–17:00"]


async def test_invalid_arguments_are_rejected_with_their_cause(harness, dav):
    valid = {"title": "A", "start": "2027-03-22T10:00", "end": "2027-03-22T11:00"}
    cases = {
        "ISO 8601": valid | {"start": "tomorrow"},
        "before start": valid | {"end": "2027-03-22T09:00"},
        "both as dates": valid | {"end": "2027-03-23"},
        "does not exist": valid | {"start": "2027-03-28T02:30", "end": "2027-03-28T04:00"},
        "line break": valid | {"title": "A\r\nATTENDEE:mailto:eve@example.net"},
        "must be an RRULE": valid | {"recurrence": "weekly"},
        "not a mail address": valid | {"attendees": ["Ann"]},
        "There are: home/Personal": valid | {"calendar": "Other"},
        "needs title": {"title": "A"},
        "no event with the id": {"id": "missing", "title": "A"},
    }
    turn = await harness.run_tool_calls([build_call("save_event", **arguments) for arguments in cases.values()])
    for expected, result in zip(cases, turn.results, strict=True):
        assert expected in result.content
    assert not dav.take_snapshot()


async def test_several_occurrences_of_one_series_share_a_card(harness, dav):
    dav.put_event("standup", STANDUP)
    before = dav.take_snapshot()
    event_ids = list((await list_events(harness)).values())
    calls = [build_call("delete_event", id=event_id) for event_id in event_ids[:3]]
    calls.append(build_call("save_event", id=event_ids[3], title="Last"))
    turn = await harness.run_tool_calls(calls, ApprovalResponse("approve", skipped_items=frozenset({1})))
    assert len(turn.approval_requests) == 1
    assert list(await list_events(harness)) == ["03-22 09:00–09:30 Standup", "04-05 09:00–09:30 Last"]
    assert await harness.undo_latest_turn() == []
    assert dav.take_snapshot() == before


async def test_script_card_names_the_attendees(harness, mail, dav):
    dav.put_event("standup", STANDUP)
    code = (
        "for event in list_events('2027-03-15', '2027-03-23'):\n"
        "    save_event(id=event['id'], attendees=['ann@example.org'])"
    )
    (request,) = (await harness.run_tool_calls(build_call("run_python", code=code))).approval_requests
    assert request.format_text().count("and notify ann@example.org") == 2
    assert (len(mail.sent), len(dav.list_events())) == (2, 3)
