"""SSRF protection: a fetch may reach only public addresses and the local endpoint that the user typed."""

import ipaddress
import re
import socket
import unicodedata
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from urllib.parse import unquote, urlsplit

lazy import psutil

from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.common.threads import run_in_thread

IpAddress = IPv4Address | IPv6Address

MAX_URL_CHARACTERS = 8_000
DEFAULT_PORTS = {"http": 80, "https": 443}
_LOCAL_DOMAIN_SUFFIXES = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home", ".corp", ".home.arpa")
_GLOBAL_UNICAST_NETWORK = IPv6Network("2000::/3")
_NAT64_NETWORK = IPv6Network("64:ff9b::/96")


def normalize_url(raw_url: str) -> str:
    """Return `raw_url` with a scheme. Raise `ToolError` if it is not HTTP(S) or if parsers could disagree on it."""
    url = raw_url.strip()
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:(?!\d+(/|$))", url):
        url = f"https://{url}"
    if len(url) > MAX_URL_CHARACTERS:
        raise ToolError(f"The address is longer than {MAX_URL_CHARACTERS:,} characters. Use a shorter one.")
    if url.partition(":")[0].lower() not in DEFAULT_PORTS:
        raise AccessRefusedError("Only http:// and https:// addresses can be fetched. For a file, use read_file.")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable() and not re.search(r"[\\ ]", parts.netloc):
            return url
    raise ToolError(f"{raw_url!r} is not a web address. Give one such as https://example.org/page.")


def get_hostname(url: str) -> str:
    return urlsplit(url).hostname or ""


def reject_local_hostname(host: str) -> None:
    """Raise `AccessRefusedError` if `host` is recognizably local.

    No DNS query is made, because even a hostname must not leave the machine before approval.
    """
    name = unicodedata.normalize("NFKC", unquote(host)).replace("。", ".").rstrip(".").lower()
    address = _parse_ip_literal(name)
    is_local_name = "." not in name or name.endswith(_LOCAL_DOMAIN_SUFFIXES)
    if (address and not is_public(address)) or (not address and is_local_name):
        raise _build_refusal_error(host)


def is_public(address: IpAddress) -> bool:
    """Return whether `address`, or the IPv4 address embedded in it, is globally routed and not on a local interface."""
    if isinstance(address, IPv6Address):
        nat64_address = IPv4Address(int(address) & 0xFFFF_FFFF) if address in _NAT64_NETWORK else None
        if embedded_address := address.ipv4_mapped or address.sixtofour or nat64_address:
            return is_public(embedded_address)
        if address not in _GLOBAL_UNICAST_NETWORK:
            return False
    return address.is_global and not address.is_multicast and not _is_on_local_interface(address)


def resolve_host(host: str) -> list[IpAddress]:
    address_infos = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in address_infos))


class AddressGuard:
    """Checks every connection of one fetch, including redirects and a browser's subresources."""

    def __init__(self, typed_url: str = "") -> None:
        self.has_reached_local_address = False
        # Each host is resolved once, which prevents DNS rebinding.
        self._dns_cache: dict[str, list[IpAddress]] = {}
        self._user_typed_endpoints: set[tuple[str, int]] = set()
        if typed_url:
            parts = urlsplit(typed_url)
            host = _encode_idna(parts.hostname or "")
            port = parts.port or DEFAULT_PORTS[parts.scheme]
            # Port 443 is allowed with port 80, for a redirect to HTTPS.
            self._user_typed_endpoints = {(host, port), (host, 443 if port == 80 else port)}

    async def resolve_allowed_addresses(self, host: str, port: int) -> list[str]:
        """Return the checked IP addresses of `host`.

        The caller must connect to these, because a second DNS query could return others.
        """
        host = _encode_idna(host)
        is_user_provided = (host, port) in self._user_typed_endpoints
        if not is_user_provided:
            reject_local_hostname(host)
        if host not in self._dns_cache:
            try:
                literal = _parse_ip_literal(host)
                addresses = [literal] if literal else await run_in_thread(resolve_host, host)
            except OSError, UnicodeError:
                raise ToolError(f"{host} was not found. Check the address and the network.") from None
            self._dns_cache.setdefault(host, addresses)
        if not all(map(is_public, self._dns_cache[host])):
            if not is_user_provided:
                raise _build_refusal_error(host)
            self.has_reached_local_address = True
        return list(map(str, self._dns_cache[host]))


def _parse_ip_literal(host: str) -> IpAddress | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))  # legacy forms: 2130706433, 0177.0.0.1, 0x7f.1
    return None


def _is_on_local_interface(address: IpAddress) -> bool:
    """Return whether `address` belongs to this computer or to its IPv6 /64 subnet, which may be globally routed."""
    entries = (entry for interface_entries in psutil.net_if_addrs().values() for entry in interface_entries)
    local_addresses = (
        entry.address.partition("%")[0] for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)
    )
    return any(
        address in ipaddress.ip_network((local_address, 64 if ":" in local_address else 32), strict=False)
        for local_address in local_addresses
    )


def _encode_idna(host: str) -> str:
    with suppress(UnicodeError):
        return host.encode("idna").decode().lower()
    return host


def _build_refusal_error(host: str) -> AccessRefusedError:
    return AccessRefusedError(
        f"{host} is a private or local address. Sayso fetches one only when the user types that very address, "
        "with its http:// or https://."
    )
