"""A WebDAV client that sends its credentials only to the account's own servers."""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote, urljoin, urlsplit

import httpx2
from lxml import etree

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.common.http import create_client, describe_connection_error, is_loopback_url
from desktop.tools.calendar.settings import SETTINGS_HINT, is_secure_url

NAMESPACES = {
    "d": "DAV:",
    "c": "urn:ietf:params:xml:ns:caldav",
    "a": "urn:ietf:params:xml:ns:carddav",
    "s": "http://calendarserver.org/ns/",
}
TIMEOUT_SECONDS = 120  # a server may read a whole large calendar before it sends the first byte
CONNECT_TIMEOUT_SECONDS = 10
MAX_RESPONSE_BYTES = 100_000_000
MAX_REDIRECTS = 5

_NAMESPACE_DECLARATIONS = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())


class DavStatusError(ToolError):
    """The server answered with an error status."""

    def __init__(self, message: str, status_code: int) -> None:
        super().__init__(message)
        self.status_code = status_code


class NoResponseError(ToolError):
    """The request may have reached the server, but no response arrived."""


@dataclass(frozen=True)
class HttpResponse:
    url: str
    status_code: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode("utf-8-sig", "replace")


@dataclass(frozen=True)
class DavEntry:
    """One `response` element of a multistatus. A path is an XPath relative to its successful properties."""

    url: str
    element: etree._Element

    @property
    def status_line(self) -> str:
        return str(self.element.findtext("d:status", "", NAMESPACES))

    def find_elements(self, path: str) -> list[etree._Element]:
        return [
            element
            for propstat in self.element.iterfind("d:propstat", NAMESPACES)
            if " 200" in propstat.findtext("d:status", "", NAMESPACES)
            for element in propstat.iterfind(f"d:prop/{path}", NAMESPACES)
        ]

    def get_text(self, path: str) -> str:
        return "".join(element.text or "" for element in self.find_elements(path)).strip()

    def get_urls(self, path: str) -> list[str]:
        return [resolve_href(self.url, element.text or "") for element in self.find_elements(f"{path}/d:href")]


def resolve_href(base_url: str, href: str) -> str:
    """Return the absolute URL for `href`, with one spelling for each path, because servers differ in escaping."""
    parts = urlsplit(urljoin(base_url, href.strip()))
    path = "/".join(quote(unquote(segment), safe="@:+,=!$&'()*;") for segment in parts.path.split("/"))
    return parts._replace(path=path).geturl()


def create_http_client(url: str, ca_file: str) -> httpx2.Client:
    try:
        return create_client(
            url,
            ca_file=ca_file and os.path.join(os.path.expanduser("~"), os.path.expanduser(ca_file)),
            timeout=httpx2.Timeout(TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
        )
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ToolError(
            describe_connection_error(error) or f"The certificate file {ca_file} cannot be used: {reason}."
        ) from None


def send_request(
    client: httpx2.Client,
    method: str,
    url: str,
    *,
    get_headers: Callable[[str], Mapping[str, str]],
    body: str = "",
) -> HttpResponse:
    """Send a request and follow its redirects. `get_headers` receives each URL, and may raise to refuse it.

    An error names only the host, because the rest of a feed's URL is a secret.
    """
    allows_loopback = is_loopback_url(url)
    for _ in range(MAX_REDIRECTS + 1):
        if not is_secure_url(url) or (is_loopback_url(url) and not allows_loopback):
            raise ToolError("The calendar server points to an insecure or local address, so it was not followed.")
        host = urlsplit(url).hostname
        try:
            with client.stream(method, url, headers=get_headers(url), content=body.encode() or None) as response:
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise NoResponseError(f"{host} sent more than the limit of {format_size(MAX_RESPONSE_BYTES)}.")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            is_unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise (ToolError if is_unsent else NoResponseError)(
                describe_connection_error(error)
                or f"{host} did not answer ({type(error).__name__}). Check the network and the address {SETTINGS_HINT}."
            ) from None
        if not response.has_redirect_location:
            return HttpResponse(url, response.status_code, response.headers, bytes(content))
        url = urljoin(url, response.headers["location"])
    raise ToolError(f"{host} redirected more than {MAX_REDIRECTS} times. Check the address {SETTINGS_HINT}.")


class DavClient:
    """Sends requests to the origins of `trusted_urls` and, over HTTPS, to their subdomains and `trusted_domain`'s."""

    def __init__(
        self,
        trusted_urls: tuple[str, ...],
        get_authorization: Callable[[], str],
        *,
        trusted_domain: str = "",
        ca_file: str = "",
    ) -> None:
        self._origins = set(map(_get_origin, trusted_urls))
        self._domains = tuple(
            f".{domain}" for domain in (trusted_domain, *(host for _, host, _ in self._origins)) if domain
        )
        self._get_authorization = get_authorization
        self._client = create_http_client(trusted_urls[0], ca_file)

    def send_request(
        self, method: str, url: str, body: str = "", headers: Mapping[str, str] = frozendict()
    ) -> HttpResponse:
        """Return a successful response, or raise DavStatusError."""

        def get_headers(request_url: str) -> dict[str, str]:
            scheme, host, port = origin = _get_origin(request_url)
            if origin not in self._origins and not (scheme == "https" and host.endswith(self._domains)):
                raise ToolError(
                    f"The calendar server points to {host}:{port}, where the password was not sent. "
                    f"If you trust that server, enter its address {SETTINGS_HINT}."
                )
            return {"Authorization": self._get_authorization(), **headers}

        response = send_request(self._client, method, url, get_headers=get_headers, body=body)
        if response.status_code >= 300:
            remedy = {
                401: f"It refused the user name or password. Enter them again {SETTINGS_HINT}.",
                403: "The account is not allowed to do this.",
                412: "The event was changed by somebody else, so it was left as it is. List the events again.",
            }.get(response.status_code, "")
            message = f"{urlsplit(response.url).hostname} answered {method} with HTTP {response.status_code}. {remedy}"
            raise DavStatusError(message.strip(), response.status_code)
        return response

    def find_properties(self, url: str, names: str, depth: int = 0) -> list[DavEntry]:
        """Send a PROPFIND for the space-separated `names`."""
        properties = "".join(f"<{name}/>" for name in names.split())
        return self.send_xml("PROPFIND", url, "d:propfind", f"<d:prop>{properties}</d:prop>", depth)[0]

    def send_xml(self, method: str, url: str, root: str, content: str, depth: int) -> tuple[list[DavEntry], str]:
        """Return the entries and the sync token of the multistatus response."""
        body = f'<?xml version="1.0" encoding="utf-8"?><{root} {_NAMESPACE_DECLARATIONS}>{content}</{root}>'
        headers = {"Depth": str(depth), "Content-Type": "application/xml; charset=utf-8"}
        response = self.send_request(method, url, body, headers)
        try:
            tree = etree.fromstring(response.content, etree.XMLParser(resolve_entities=False, no_network=True))
        except etree.XMLSyntaxError:
            tree = None
        if tree is None or tree.tag != "{DAV:}multistatus":
            message = f"{urlsplit(url).hostname} did not answer as a CalDAV server. Check the address {SETTINGS_HINT}."
            raise DavStatusError(message, response.status_code)
        entries = [
            DavEntry(resolve_href(response.url, element.findtext("d:href", "", NAMESPACES)), element)
            for element in tree.iterfind("d:response", NAMESPACES)
        ]
        return entries, tree.findtext("d:sync-token", "", NAMESPACES)

    def close(self) -> None:
        self._client.close()


def _get_origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
