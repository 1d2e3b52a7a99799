"""Invitations, and notifications that are sent exactly once."""

import pytest
from icalendar import Calendar

from desktop.agent.approval.policy import Grant
from desktop.agent.tool import ToolError
from desktop.tools.calendar.ical.invitations import file_response
from desktop.tools.mail.accounts.registry import AccountClient
from tests.support.app_harness import DENY
from tests.support.calendar_fixtures import build_calendar, build_event, build_invitation_mail, call_tool, list_events
from tests.support.calendar_servers import route_through_proxy
from tests.support.mail_fixtures import extract_mail_ids, run_mail_search
from tests.support.model_steps import build_call

pytestmark = pytest.mark.usefixtures("berlin_time")

REVIEW = build_event(
    "review", "Review", "20270322T090000", "20270322T100000",
    "SEQUENCE:1", "ORGANIZER;CN=Ann:mailto:ann@example.org", "ATTENDEE;RSVP=TRUE:MAILTO:Me@example.org",
    "ATTENDEE:mailto:bob@example.org", zone="Eastern Standard Time",
)  # fmt: skip
MEETING = {"title": "Plan", "start": "2027-03-22T10:00", "end": "2027-03-22T11:00"}


async def receive_invitation(harness, mail, event=REVIEW, method="REQUEST"):
    mail.add_messages(build_invitation_mail(build_calendar(f"METHOD:{method}", event), method))
    return extract_mail_ids(await run_mail_search(harness))[0]


def get_calendar_part(sent_mail):
    (part,) = (part for part in sent_mail.message.walk() if part.get_content_type() == "text/calendar")
    calendar = Calendar.from_ical(part.get_content())
    assert part.get_param("method") == calendar["METHOD"]
    return calendar


async def test_invitation_is_shown_answered_filed_and_cancelled(harness, mail, dav):
    dav.put_event("gym", build_event("gym", "Gym", "20270322T143000", "20270322T160000"))
    mail_id = await receive_invitation(harness, mail)
    text = (await call_tool(harness, "read_mail", id=mail_id)).content
    assert "When: Mon 2027-03-22 14:00–15:00" in text
    assert "Clashes: Mon 2027-03-22 14:30–16:00 Gym" in text
    await call_tool(harness, "respond_to_invitation", DENY, id=mail_id, response="accept")
    assert (len(mail.sent), len(dav.list_events())) == (0, 1)

    for response in ("tentative", "accept"):
        turn = await harness.run_tool_calls(build_call("respond_to_invitation", id=mail_id, response=response))
    assert turn.approval_requests[0].items[0].preview.recipients == ("Ann <ann@example.org>",)
    assert len(mail.sent) == 2
    reply = get_calendar_part(mail.sent[1])
    (event,) = reply.events
    assert (reply["METHOD"], event["UID"], event["SEQUENCE"]) == ("REPLY", "review", 1)
    assert (event["ATTENDEE"].lower(), event["ATTENDEE"].params["PARTSTAT"]) == ("mailto:me@example.org", "ACCEPTED")
    (filed,) = (event for event in dav.list_events() if event["UID"] == "review")
    assert filed["ATTENDEE"][0].params["PARTSTAT"] == "ACCEPTED"

    event_id = (await list_events(harness))["03-22 14:00–15:00 Review"]
    mail_id = await receive_invitation(harness, mail, method="CANCEL")
    text = (await call_tool(harness, "read_mail", id=mail_id)).content
    assert "Cancellation" in text
    assert f"id={event_id}" in text


async def test_invitation_is_answered_without_a_calendar_account(harness, mail):
    await call_tool(harness, "respond_to_invitation", id=await receive_invitation(harness, mail), response="decline")
    (sent_mail,) = mail.sent
    assert sent_mail.message["To"] == "Ann <ann@example.org>"
    assert get_calendar_part(sent_mail).events[0]["ATTENDEE"].params["PARTSTAT"] == "DECLINED"


@pytest.mark.parametrize(
    ("stored_event", "expected"),
    [(REVIEW.replace("ann@", "boss@"), "different organizer"), (REVIEW.replace("SEQUENCE:1", "SEQUENCE:2"), "newer")],
)
def test_forged_or_outdated_invitation_does_not_replace_the_event(stored_event, expected):
    with pytest.raises(ToolError, match=expected):
        file_response(
            build_calendar(REVIEW), build_calendar(stored_event), "me@example.org", "ACCEPTED", is_scheduling=False
        )


async def test_attendees_are_mailed_once_for_each_change_and_always_need_approval(harness, mail, dav):
    for kind in ("calendar", "send"):
        harness.assistant.grants.add_grant(None, Grant(kind))
    turn = await harness.run_tool_calls(
        build_call("save_event", **MEETING, attendees=["ann@example.org", "bob@example.org"])
    )
    assert turn.approval_requests[0].items[0].preview.recipients == ("ann@example.org", "bob@example.org")
    (event_id,) = (await list_events(harness)).values()
    await call_tool(harness, "save_event", id=event_id, start="2027-03-22T12:00", attendees=["ann@example.org"])
    await call_tool(harness, "delete_event", id=event_id)
    calendars = map(get_calendar_part, mail.sent)
    assert [
        (calendar["METHOD"], calendar.events[0]["SEQUENCE"], sent_mail.message["To"])
        for calendar, sent_mail in zip(calendars, mail.sent, strict=True)
    ] == [
        ("REQUEST", 0, "ann@example.org, bob@example.org"),
        ("REQUEST", 1, "ann@example.org"),
        ("CANCEL", 1, "bob@example.org"),
        ("CANCEL", 2, "ann@example.org"),
    ]


async def test_event_is_reverted_if_its_invitation_cannot_be_sent(harness, mail, dav, monkeypatch):
    def refuse_connection(account):
        raise ToolError("The server is down.")

    monkeypatch.setattr(AccountClient, "connect_smtp", refuse_connection)
    result = await call_tool(harness, "save_event", **MEETING, attendees=["ann@example.org"])
    assert result.status == "failed"
    assert not dav.take_snapshot()


async def test_scheduling_server_and_sayso_never_both_notify(harness, mail, dav):
    mail_id = await receive_invitation(harness, mail)
    with route_through_proxy(harness, dav, is_scheduling=True):
        await call_tool(harness, "respond_to_invitation", id=mail_id, response="accept")
        assert len(mail.sent) == 1
        assert dav.list_events()[0]["ORGANIZER"].params["SCHEDULE-AGENT"] == "CLIENT"
        assert len(await harness.undo_latest_turn()) == 1  # the mail cannot be undone
        assert not dav.take_snapshot()

        dav.put_event("delivered", REVIEW)
        calls = [
            build_call("respond_to_invitation", id=mail_id, response="accept"),
            build_call("save_event", **MEETING, attendees=["bob@example.org"]),
        ]
        (request,) = (await harness.run_tool_calls(calls)).approval_requests
        assert [item.preview.recipients for item in request.items] == [("Ann <ann@example.org>",), ("bob@example.org",)]
        assert len(await harness.undo_latest_turn()) == 2  # an undo would notify them again
    assert (len(mail.sent), len(dav.list_events())) == (1, 2)


def test_every_component_of_an_invitation_must_have_the_stored_organizer():
    override = REVIEW.replace("SEQUENCE:1", "RECURRENCE-ID:20270322T130000Z")
    master = REVIEW.replace("ann@", "other@").replace("SEQUENCE:1", "SEQUENCE:2")
    stored_text = build_calendar(REVIEW.replace("SEQUENCE:1", "SEQUENCE:0"))
    with pytest.raises(ToolError, match="different organizer"):
        file_response(build_calendar(override, master), stored_text, "me@example.org", "ACCEPTED", is_scheduling=True)
