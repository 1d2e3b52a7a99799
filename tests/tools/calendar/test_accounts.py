"""Feeds, address books, credentials and failing servers."""

import httpx2
import pytest

from desktop.agent.tool import ToolError
from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_store import SecretStore
from desktop.tools.calendar import settings
from desktop.tools.calendar.dav.client import send_request
from desktop.tools.calendar.settings import CalendarAccountSettings, resolve_preset
from desktop.tools.calendar.toolbox import CalendarToolbox
from desktop.tools.mail.accounts.registry import AccountClient
from tests.support.calendar_fixtures import PASSWORD, build_event, call_tool, list_events
from tests.support.calendar_servers import FEED_SECRET, route_through_proxy

pytestmark = pytest.mark.usefixtures("berlin_time")

DENTIST = build_event("dentist", "Dentist", "20270322T100000", "20270322T110000")


async def run_diagnostics(harness):
    return await (await harness.assistant.get_toolbox(CalendarToolbox)).run_diagnostics()


async def test_feed_is_read_only_and_its_address_stays_secret(harness, keyring, feed_server):
    harness.configure_settings(calendar={"work": {}})
    SecretStore().set_secret_blocking("calendar/work", feed_server.url)
    yearly = build_event("birthday", "Birthday", "19900310", "19900311", "RRULE:FREQ=YEARLY")
    feed_server.set_events(DENTIST, yearly)
    assert list(await list_events(harness)) == ["03-10, all day Birthday", "03-22 10:00–11:00 Dentist"]
    feed_server.set_events(yearly)
    (event_id,) = (await list_events(harness)).values()
    assert "2031-03-10" in (await call_tool(harness, "list_events", start="2031-01-01", end="2032-01-01")).content
    assert "read-only" in (await call_tool(harness, "delete_event", id=event_id)).content

    feed_server.content = feed_server.content[:-30]
    result = await call_tool(harness, "list_events", start="2027-03-10", end="2027-03-10")
    assert "work could not be read" in result.content
    assert "Birthday" in result.content
    (diagnostic,) = await run_diagnostics(harness)
    assert not diagnostic.is_ok
    assert FEED_SECRET not in diagnostic.message + harness.server.requests[-1].text
    assert not any(FEED_SECRET.encode() in path.read_bytes() for path in harness.home.rglob("*") if path.is_file())


@pytest.mark.parametrize("dav", ["radicale", pytest.param("xandikos", marks=pytest.mark.full)], indirect=True)
async def test_find_contact_searches_the_address_book(harness, dav):
    dav.put_contact("Zoë Müller", "EMAIL:zoe@example.org", "TEL:+49 30 1234", "ORG:Northwind")
    dav.put_contact("Bob", "EMAIL:bob@example.org")
    text = (await call_tool(harness, "find_contact", query="zoe muller")).content
    assert "zoe@example.org" in text
    assert "+49 30 1234" in text
    assert "bob@" not in text


async def test_password_is_sent_only_to_the_server_that_it_was_saved_for(harness, dav, feed_server):
    assert (await run_diagnostics(harness))[0].message == "1 calendar (Personal) and 1 address book"
    other_url = f"http://127.0.0.1:{feed_server.server_port}/"
    harness.configure_settings(calendar={"home": {"url": other_url, "username": dav.username}})
    result = await call_tool(harness, "list_events", start="2027-03-01", end="2027-03-02")
    assert (result.status, feed_server.requests) == ("failed", [])
    assert "was saved for" in result.content

    SecretStore().set_secret_blocking("calendar/home", PASSWORD)
    feed_server.build_response = lambda *request: (301, {"Location": dav.server.url}, b"")
    assert "where the password was not sent" in (await run_diagnostics(harness))[0].message


async def test_write_is_conditional_and_a_lost_response_is_not_a_failure(harness, dav):
    dav.put_event("dentist", DENTIST)
    with route_through_proxy(harness, dav) as proxy:
        (event_id,) = (await list_events(harness)).values()
        proxy.on_write = lambda: dav.put_event("dentist", DENTIST.replace("Dentist", "Theirs"))
        assert "changed by somebody else" in (await call_tool(harness, "delete_event", id=event_id)).content
        proxy.on_write = lambda: None
        proxy.drops_write_responses = True
        assert (await call_tool(harness, "delete_event", id=event_id)).status == "interrupted"
        proxy.drops_write_responses = False
        assert await harness.undo_latest_turn() == []
    assert [event["SUMMARY"] for event in dav.list_events()] == ["Theirs"]


async def test_script_receives_events_as_records(harness, dav):
    dav.put_event("dentist", DENTIST)
    code = "for event in list_events('2027-03-01', '2027-04-01'): print(event['title'], event['start'])"
    assert "Dentist 2027-03-22T10:00:00+01:00" in (await call_tool(harness, "run_python", code=code)).content


@pytest.mark.parametrize(
    "url", ["http://dav.example.org/", "https://me:secret@dav.example.org/", "https://example.org/secret/basic.ics"]
)
def test_insecure_or_secret_url_is_rejected(url):
    with pytest.raises(InvalidSettingError):
        CalendarAccountSettings(url, "me")


def test_mail_address_selects_a_preset_or_its_own_domain():
    urls = [
        resolve_preset(CalendarAccountSettings(username=f"me@{domain}")).calendar_url
        for domain in ("me.com", "example.org")
    ]
    assert urls == ["https://caldav.icloud.com/", "https://example.org/"]


def test_remote_server_cannot_redirect_to_loopback():
    transport = httpx2.MockTransport(lambda request: httpx2.Response(302, headers={"Location": "http://localhost/"}))
    with httpx2.Client(transport=transport) as client, pytest.raises(ToolError, match="local address"):
        send_request(client, "GET", "https://calendar.example.org/feed", get_headers=lambda url: {})


async def test_google_account_sends_the_access_token_of_its_mail_account(harness, feed_server, monkeypatch):
    url = f"http://127.0.0.1:{feed_server.server_port}/{{username}}/user"
    monkeypatch.setattr(settings, "GOOGLE_PRESET", settings.CalendarPreset("Google", url, url))
    monkeypatch.setattr(AccountClient, "get_access_token", lambda account: "dummy-token")
    feed_server.build_response = lambda *request: (401, {}, b"")
    harness.configure_settings(
        mail={"gmail": {"address": "me@gmail.com", "oauth": "google", "client_id": "dummy"}},
        calendar={"google": {"mail_account": "gmail"}},
    )
    assert "Sign in again" in (await run_diagnostics(harness))[0].message
    ((_, path, headers),) = feed_server.requests
    assert (path, headers["Authorization"]) == ("/me%40gmail.com/user", "Bearer dummy-token")
