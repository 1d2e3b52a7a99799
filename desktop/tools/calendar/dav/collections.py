"""Discovery (RFC 6764) and synchronization (RFC 6578) of calendars and address books."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from xml.sax.saxutils import escape

from desktop.agent.tool import ToolError
from desktop.tools.calendar.dav.client import DavClient, DavEntry, DavStatusError
from desktop.tools.calendar.settings import SETTINGS_HINT

CollectionKind = Literal["calendar", "addressbook"]

_PREFIXES = {"calendar": "c", "addressbook": "a"}
_DATA_PROPERTIES = {"calendar": "c:calendar-data", "addressbook": "a:address-data"}
_WELL_KNOWN_PATHS = {"calendar": "/.well-known/caldav", "addressbook": "/.well-known/carddav"}
_NEXTCLOUD_PATH = "remote.php/dav/"
_MAX_SYNC_PAGES = 1_000


@dataclass(frozen=True)
class Principal:
    home_urls: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()  # the mail addresses by which the server knows the user
    is_scheduling: bool = False  # the server notifies attendees by itself (RFC 6638)


class Collection(NamedTuple):
    url: str
    name: str
    is_writable: bool
    version: str  # the sync token or else the ctag, which changes whenever a member does; may be empty


class ChangeSet(NamedTuple):
    etags: dict[str, str | None]  # by URL; None marks a deleted resource
    is_complete: bool  # `etags` lists every member, so any other was deleted


class Resource(NamedTuple):
    url: str
    etag: str
    text: str


def discover_principal(client: DavClient, url: str, kind: CollectionKind) -> Principal:
    """Find the user's home collections from `url`, which may be a server's root, a principal or a collection."""
    home_property = f"{_PREFIXES[kind]}:{kind}-home-set"
    errors = []
    for candidate in (url, urljoin(url, _WELL_KNOWN_PATHS[kind]), urljoin(f"{url.rstrip('/')}/", _NEXTCLOUD_PATH)):
        try:
            entries = client.find_properties(candidate, "d:current-user-principal")
            principal_urls = [found for entry in entries for found in entry.get_urls("d:current-user-principal")]
            principal_url = principal_urls[0] if principal_urls else candidate
            names = f"{home_property} c:calendar-user-address-set"
            for entry in client.find_properties(principal_url, names):
                if home_urls := entry.get_urls(home_property):
                    return _build_principal(client, entry, home_urls, kind)
        except DavStatusError as error:
            if error.status_code == 401 or error.status_code >= 500:  # more attempts could lock the account
                raise
            errors.append(str(error))
    if kind == "addressbook":
        return Principal()
    raise ToolError(f"No calendar was found at {url}. {''.join(errors[:1])} Check the address {SETTINGS_HINT}.")


def _build_principal(client: DavClient, entry: DavEntry, home_urls: list[str], kind: CollectionKind) -> Principal:
    hrefs = (
        (element.text or "").strip().lower() for element in entry.find_elements("c:calendar-user-address-set/d:href")
    )
    addresses = tuple(href.removeprefix("mailto:") for href in hrefs if href.startswith("mailto:") and "@" in href)
    is_scheduling = kind == "calendar" and (
        "calendar-auto-schedule" in client.send_request("OPTIONS", home_urls[0]).headers.get("dav", "")
    )
    return Principal(tuple(home_urls), addresses, is_scheduling)


def list_collections(client: DavClient, principal: Principal, kind: CollectionKind) -> list[Collection]:
    names = (
        "d:resourcetype d:displayname d:current-user-privilege-set d:sync-token s:getctag "
        "c:supported-calendar-component-set"
    )
    collections = []
    for entry in (entry for url in principal.home_urls for entry in client.find_properties(url, names, depth=1)):
        components = {element.get("name") for element in entry.find_elements("c:supported-calendar-component-set/*")}
        has_events = kind != "calendar" or not components or "VEVENT" in components
        if has_events and entry.find_elements(f"d:resourcetype/{_PREFIXES[kind]}:{kind}"):
            privileges = {element.tag for element in entry.find_elements("d:current-user-privilege-set/d:privilege/*")}
            name = entry.get_text("d:displayname") or unquote(entry.url.rstrip("/").rpartition("/")[2])
            collections.append(
                Collection(
                    f"{entry.url.rstrip('/')}/",
                    " ".join(name.split()),
                    not privileges or bool(privileges & {"{DAV:}all", "{DAV:}write", "{DAV:}write-content"}),
                    entry.get_text("d:sync-token") or entry.get_text("s:getctag"),
                )
            )
    return sorted(collections)


def list_changes(client: DavClient, url: str, sync_token: str) -> ChangeSet:
    """Return the changes since `sync_token`, or every member if the token is empty, expired or unsupported."""
    etags: dict[str, str | None] = {}
    for _ in range(_MAX_SYNC_PAGES if sync_token else 0):
        content = (
            f"<d:sync-token>{escape(sync_token)}</d:sync-token><d:sync-level>1</d:sync-level>"
            "<d:prop><d:getetag/></d:prop>"
        )
        try:
            entries, sync_token = client.send_xml("REPORT", url, "d:sync-collection", content, depth=0)
        except DavStatusError:
            break
        etags |= _get_member_etags(entries, url)
        if not any(" 507" in entry.status_line for entry in entries):  # 507 marks a truncated page
            return ChangeSet(etags, is_complete=False)
    return ChangeSet(_get_member_etags(client.find_properties(url, "d:getetag", depth=1), url), is_complete=True)


def _get_member_etags(entries: Sequence[DavEntry], collection_url: str) -> dict[str, str | None]:
    return {
        entry.url: None if " 404" in entry.status_line else entry.get_text("d:getetag")
        for entry in entries
        if not entry.url.endswith("/") and f"{entry.url}/" != collection_url
    }


def fetch_resources(
    client: DavClient, collection_url: str, kind: CollectionKind, urls: Sequence[str]
) -> list[Resource]:
    data_property = _DATA_PROPERTIES[kind]
    hrefs = "".join(f"<d:href>{escape(urlsplit(url).path)}</d:href>" for url in urls)
    content = f"<d:prop><d:getetag/><{data_property}/></d:prop>{hrefs}"
    entries, _ = client.send_xml("REPORT", collection_url, f"{_PREFIXES[kind]}:{kind}-multiget", content, depth=1)
    return [
        Resource(entry.url, entry.get_text("d:getetag"), entry.get_text(data_property))
        for entry in entries
        if " 404" not in entry.status_line
    ]


def fetch_resource(client: DavClient, url: str) -> Resource | None:
    try:
        # A server that compresses the response may alter its ETag, which then fails `If-Match`.
        response = client.send_request("GET", url, headers={"Accept-Encoding": "identity"})
    except DavStatusError as error:
        if error.status_code in (404, 410):
            return None
        raise
    return Resource(url, response.headers.get("etag", ""), response.text)
