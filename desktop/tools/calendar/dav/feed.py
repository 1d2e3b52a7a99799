"""Downloading a read-only calendar from its ICS address."""

import hashlib
import re
from collections import defaultdict

from desktop.agent.tool import ToolError
from desktop.tools.calendar.dav.client import create_http_client, send_request
from desktop.tools.calendar.dav.collections import Resource
from desktop.tools.calendar.settings import SETTINGS_HINT, is_secure_url


def download_feed(url: str, etag: str, ca_file: str) -> tuple[list[Resource] | None, str]:
    """Return one resource for each UID, or None if the feed still has `etag`, and the feed's current ETag."""
    url = re.sub(r"(?i)^webcals?://", "https://", url.strip())
    if not is_secure_url(url):
        raise ToolError(f"The ICS address must start with https:// or webcal://. Enter it again {SETTINGS_HINT}.")
    with create_http_client(url, ca_file) as client:
        response = send_request(client, "GET", url, get_headers=lambda _: {"If-None-Match": etag} if etag else {})
    if response.status_code == 304:
        return None, etag
    text = response.text.strip()
    if response.status_code != 200 or not (text.startswith("BEGIN:VCALENDAR") and text.endswith("END:VCALENDAR")):
        raise ToolError(
            f"The ICS address did not return a whole calendar (HTTP {response.status_code}). "
            f"It may have been reset: enter it again {SETTINGS_HINT}."
        )
    return _split_feed(text), response.headers.get("etag", "")


def _split_feed(text: str) -> list[Resource]:
    """Group the events by UID without parsing them, so that only changed events have to be parsed."""
    zones: dict[str, str] = {}
    events_by_uid: dict[str, list[str]] = defaultdict(list)
    default_zone_line = ""
    lines: list[str] = []
    key = ""
    for line in re.sub(r"\r?\n[ \t]", "", text).replace("\r\n", "\n").split("\n"):
        if line in ("BEGIN:VEVENT", "BEGIN:VTIMEZONE"):
            lines = []
            key = ""
        if not line.startswith("DTSTAMP"):  # many feeds set it to the time of the request
            lines.append(f"{line}\n")
        if line.startswith(("UID:", "TZID:")):
            key = key or line.partition(":")[2]
        elif line.startswith("X-WR-TIMEZONE:"):
            default_zone_line = f"{line}\n"
        elif line == "END:VTIMEZONE":
            zones[key.replace("\\", "")] = "".join(lines)
        elif line == "END:VEVENT":
            events_by_uid[key or "".join(lines)].append("".join(lines))
    resources = []
    for uid, events in events_by_uid.items():
        body = "".join(events)
        definitions = "".join(definition for tzid, definition in zones.items() if tzid in body)
        calendar = f"BEGIN:VCALENDAR\n{default_zone_line}{definitions}{body}END:VCALENDAR\n"
        resources.append(Resource(uid, hashlib.sha256(calendar.encode()).hexdigest(), calendar))
    return resources
