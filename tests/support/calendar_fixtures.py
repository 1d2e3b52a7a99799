"""Real CalDAV and CardDAV servers, and builders of iCalendar text."""

import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import tzlocal
from icalendar import Calendar
from lxml import etree

from desktop.settings.secret_store import SecretStore
from desktop.tools.documents.worker import stop_idle_workers
from tests.support.app_harness import APPROVE
from tests.support.mail_fixtures import find_free_port
from tests.support.model_steps import build_call

PASSWORD = "calendar-password"
USERNAMES = [f"user{number}" for number in range(500)]
STARTUP_TIMEOUT_SECONDS = 60


def build_event(uid, title, start, end, *lines, zone="Europe/Berlin"):
    """Return a VEVENT. `start` and `end` are in basic format: a date, a UTC time, or a time in `zone`."""
    parameter = ";VALUE=DATE" if "T" not in start else "" if start.endswith("Z") or not zone else f";TZID={zone}"
    properties = [f"UID:{uid}", "DTSTAMP:20270101T000000Z", f"SUMMARY:{title}"]
    return "\r\n".join(
        ["BEGIN:VEVENT", *properties, f"DTSTART{parameter}:{start}", f"DTEND{parameter}:{end}", *lines, "END:VEVENT"]
    )


def build_calendar(*lines):
    return "\r\n".join(["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//Test//EN", *lines, "END:VCALENDAR", ""])


def build_invitation_mail(calendar, method="REQUEST", sender="ann@example.org"):
    """Return a mail with `calendar` as an alternative part, as calendar services send it."""
    return (
        f"From: {sender}\r\nTo: me@example.org\r\nSubject: Invitation\r\nMessage-ID: <{uuid.uuid4()}@example.org>\r\n"
        'MIME-Version: 1.0\r\nContent-Type: multipart/alternative; boundary="part"\r\n\r\n'
        "--part\r\nContent-Type: text/plain\r\n\r\nPlease come.\r\n"
        f"--part\r\nContent-Type: text/calendar; charset=utf-8; method={method}\r\n\r\n{calendar}\r\n--part--\r\n"
    ).encode()


async def call_tool(harness, name, /, answer=APPROVE, **arguments):
    return (await harness.run_tool_calls(build_call(name, **arguments), answer)).results[0]


async def list_events(harness, start="2027-03-01", end="2027-05-01", **arguments):
    """Return the id of each listed event, keyed by its time and title."""
    result = await call_tool(harness, "list_events", start=start, end=end, **arguments)
    assert result.status == "done", result.content
    matches = re.findall(r"(?m)^id=(\S+) \w+ 2027-(.*?) \| (.*?) \|", result.content)
    return {f"{when} {title}": event_id for event_id, when, title in matches}


class DavServer(ExitStack):
    """Runs Radicale, which has many users, or Xandikos, which has one and checks no password."""

    def __init__(self, program="radicale"):
        super().__init__()
        self.program = program
        self._usernames = iter(USERNAMES)

    def __enter__(self):
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}/"
        command = self._build_command(port)
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
        self.client = self.enter_context(httpx2.Client(trust_env=False, timeout=300))
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while True:
            try:
                self.client.options(self.url)
            except httpx2.TransportError:
                if process.poll() is not None or time.monotonic() > deadline:
                    self.close()
                    raise RuntimeError(f"{self.program} did not start: {command}") from None
                time.sleep(0.05)
            else:
                return self

    def _build_command(self, port):
        if self.program == "xandikos":
            return ["xandikos", "-d", self.directory / "data", "--autocreate", "-l", "127.0.0.1", "-p", str(port)]
        (self.directory / "users").write_text("".join(f"{name}:{PASSWORD}\n" for name in USERNAMES))
        (self.directory / "config").write_text(
            f"[server]\nhosts = 127.0.0.1:{port}\n[storage]\nfilesystem_folder = {self.directory / 'data'}\n"
            f"[auth]\ntype = htpasswd\nhtpasswd_filename = {self.directory / 'users'}\nhtpasswd_encryption = plain\n"
            "delay = 0\n"
        )
        return [sys.executable, "-m", "radicale", "--config", self.directory / "config"]

    def create_account(self):
        return DavAccount(self, next(self._usernames))


class DavAccount:
    """One user with the calendar "Personal" and an address book, accessed without the code under test."""

    def __init__(self, server, username):
        self.server = server
        self.username = username
        is_radicale = server.program == "radicale"
        self.calendar_home = f"{server.url}{username if is_radicale else 'user/calendars'}/"
        self.address_book_url = f"{server.url}{username if is_radicale else 'user/contacts'}/people/"
        self.create_calendar("Personal")
        self._create_collection(self.address_book_url, "People", 'addressbook xmlns="urn:ietf:params:xml:ns:carddav"')

    def send_request(self, method, url, body="", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        response = self.server.client.request(
            method, url, content=body, headers=headers, auth=(self.username, PASSWORD)
        )
        return response.raise_for_status()

    def create_calendar(self, name):
        self._create_collection(f"{self.calendar_home}{name}/", name, 'calendar xmlns="urn:ietf:params:xml:ns:caldav"')

    def _create_collection(self, url, name, resource_type):
        properties = f"<resourcetype><collection/><{resource_type}/></resourcetype><displayname>{name}</displayname>"
        body = f'<mkcol xmlns="DAV:"><set><prop>{properties}</prop></set></mkcol>'
        self.send_request("MKCOL", url, body, Content_Type="text/xml")

    def install_account(self, harness, name="home"):
        accounts = harness.settings.get("calendar", {}) | {name: {"url": self.server.url, "username": self.username}}
        harness.configure_settings(calendar=accounts)
        SecretStore().set_secret_blocking(f"calendar/{name}", PASSWORD)
        return self

    def put_event(self, name, *components, calendar="Personal"):
        url = f"{self.calendar_home}{calendar}/{name}.ics"
        self.send_request("PUT", url, build_calendar(*components), Content_Type="text/calendar")

    def delete_event(self, name):
        self.send_request("DELETE", f"{self.calendar_home}Personal/{name}.ics")

    def put_contact(self, name, *lines):
        uid = uuid.uuid4()
        card = ["BEGIN:VCARD", "VERSION:3.0", f"UID:{uid}", f"FN:{name}", f"N:{name};;;;", *lines, "END:VCARD", ""]
        self.send_request("PUT", f"{self.address_book_url}{uid}.vcf", "\r\n".join(card), Content_Type="text/vcard")

    def take_snapshot(self, calendar="Personal"):
        """Return the text of each resource in `calendar`, by path."""
        body = '<propfind xmlns="DAV:"><prop><getetag/></prop></propfind>'
        listing = self.send_request(
            "PROPFIND", f"{self.calendar_home}{calendar}/", body, Depth="1", Content_Type="text/xml"
        )
        paths = [element.text for element in etree.fromstring(listing.content).iter("{DAV:}href")]
        return {
            path: self.send_request("GET", self.server.url + path[1:]).text for path in paths if path.endswith(".ics")
        }

    def list_events(self, calendar="Personal"):
        return [event for text in self.take_snapshot(calendar).values() for event in Calendar.from_ical(text).events]


@pytest.fixture(scope="session")
def radicale_server():
    with DavServer() as server:
        yield server


@pytest.fixture
def dav(request, cli_harness, keyring):
    """An empty account, set up as "home". Parametrize it indirectly with "xandikos" for the second server."""
    with ExitStack() as stack:
        if getattr(request, "param", "radicale") == "xandikos":
            server = stack.enter_context(DavServer("xandikos"))
        else:
            server = request.getfixturevalue("radicale_server")
        yield server.create_account().install_account(cli_harness)


@pytest.fixture(scope="module")
def berlin_time():
    """Make Europe/Berlin the local time zone, also of worker processes."""

    def reload_zone():
        if hasattr(time, "tzset"):
            time.tzset()
        tzlocal.reload_localzone()
        stop_idle_workers()

    os.environ["TZ"] = "Europe/Berlin"
    reload_zone()
    yield
    del os.environ["TZ"]
    reload_zone()
