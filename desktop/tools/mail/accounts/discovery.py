"""Server discovery for a mail address. It sends no password, because the user reviews the servers first."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
lazy from xml.etree import ElementTree

lazy import dns.exception
lazy import dns.resolver
lazy import httpx2

from desktop import get_resource_path
from desktop.common.http import ProxyConfigError, create_client
from desktop.settings.errors import InvalidSettingError
from desktop.tools.mail.settings import MailAccountSettings, MailServerAddress

AUTOCONFIG_SOURCES = (
    ("{domain}'s own autoconfig", "https://autoconfig.{domain}/mail/config-v1.1.xml"),
    ("{domain}'s own autoconfig", "https://{domain}/.well-known/autoconfig/mail/config-v1.1.xml"),
    ("Thunderbird's database", "https://autoconfig.thunderbird.net/v1.1/{domain}"),
)
MAX_AUTOCONFIG_BYTES = 200_000


@dataclass(frozen=True)
class MailProviderPreset:
    """The settings of a known provider, from `resources/mail.toml`."""

    name: str = ""
    domains: tuple[str, ...] = ()
    imap: str = ""
    smtp: str = ""
    username: str = ""
    oauth: Any = ""
    password_page: str = ""
    hint: str = ""
    steps: tuple[str, ...] = ()  # how to obtain the password
    mx_domains: tuple[str, ...] = ()  # the domains of its MX hosts, which identify a customer's own domain
    files_sent: bool = False  # True if the provider saves each sent message to the Sent folder itself


@cache
def load_mail_presets() -> dict[str, Any]:
    return tomllib.loads(get_resource_path("mail.toml").read_text("utf-8"))


def list_provider_presets() -> list[MailProviderPreset]:
    return [MailProviderPreset(**values) for values in load_mail_presets()["providers"]]


def find_provider_preset(account: MailAccountSettings) -> MailProviderPreset:
    """Return the preset that matches the servers of `account` or, if it has none, its address.

    The preset for an unknown provider has an empty `name`.
    """
    if url := account.smtp or account.imap:
        server = MailServerAddress.parse_url(url)
        matches = (preset for preset in list_provider_presets() if _preset_uses_server(preset, server))
    else:
        domain = "." + account.address.rpartition("@")[2].lower()
        matches = (
            preset
            for preset in list_provider_presets()
            if domain.endswith(tuple(f".{suffix}" for suffix in preset.domains))
        )
    return next(matches, MailProviderPreset())


def _preset_uses_server(preset: MailProviderPreset, server: MailServerAddress) -> bool:
    """Compare hosts. For 127.0.0.1, which any local server may use, the port and TLS mode must match too."""
    candidates = map(MailServerAddress.parse_url, (preset.smtp, preset.imap))
    if server.host == "127.0.0.1":
        return server in candidates
    return any(candidate.host == server.host for candidate in candidates)


def apply_preset_defaults(account: MailAccountSettings) -> MailAccountSettings:
    """Return `account` with its empty fields filled from the provider's preset."""
    provider = find_provider_preset(account)
    address = account.address or (account.username if "@" in account.username else "")
    username = account.username or (address.partition("@")[0] if provider.username == "local" else address)
    imap = account.imap or provider.imap
    smtp = account.smtp or provider.smtp
    return replace(account, address=address, username=username, imap=imap, smtp=smtp)


def discover_servers(address: str) -> tuple[MailAccountSettings, str]:
    """Return the settings for `address` and a description of their source, which is "" for guessed servers.

    This function blocks on the network.
    """
    account = MailAccountSettings(address)
    if name := find_provider_preset(account).name:
        return apply_preset_defaults(account), f"Sayso's preset for {name}"
    domain = address.rpartition("@")[2].lower()
    for source, url in AUTOCONFIG_SOURCES:
        if discovered := _parse_autoconfig(address, _download_autoconfig(url.format(domain=domain))):
            return discovered, source.format(domain=domain)
    mx_hosts = resolve_mx_hosts(domain)
    for preset in list_provider_presets():
        if any(host.endswith(f".{suffix}") for host in mx_hosts for suffix in preset.mx_domains):
            account = MailAccountSettings(address, username=address, imap=preset.imap, smtp=preset.smtp)
            return account, f"the MX record of {domain}, which points to {preset.name}"
    return apply_preset_defaults(
        MailAccountSettings(address, imap=f"imaps://imap.{domain}:993", smtp=f"smtp://smtp.{domain}:587")
    ), ""


def resolve_mx_hosts(domain: str) -> list[str]:
    """Return the hosts that receive the mail of `domain`, or [] if the DNS query fails."""
    try:
        answer = dns.resolver.resolve(domain, "MX", lifetime=5)
    except dns.exception.DNSException, OSError, UnicodeError:
        return []
    return [str(record.exchange).lower().rstrip(".") for record in answer]


def _download_autoconfig(url: str) -> bytes:
    try:
        with create_client(url, timeout=5) as client:
            for _ in range(4):
                with client.stream("GET", url) as response:
                    if not response.next_request:
                        return next(response.iter_bytes(MAX_AUTOCONFIG_BYTES), b"") if response.is_success else b""
                    # without TLS, an attacker could substitute the servers
                    if response.next_request.url.scheme != "https":
                        break
                    url = str(response.next_request.url)
    except httpx2.HTTPError, httpx2.InvalidURL, ProxyConfigError, ValueError:
        pass
    return b""


def _parse_autoconfig(address: str, xml: bytes) -> MailAccountSettings | None:
    local_part, _, domain = address.rpartition("@")

    def expand_placeholders(text: str | None) -> str:
        text = (text or "").strip().replace("%EMAILADDRESS%", address)
        return text.replace("%EMAILLOCALPART%", local_part).replace("%EMAILDOMAIN%", domain)

    def find_tls_server(root: ElementTree.Element, protocol: str) -> tuple[str, str]:
        for socket_type, scheme in (("SSL", f"{protocol}s"), ("STARTTLS", protocol)):
            for entry in root.iterfind(f".//*[@type='{protocol}']"):
                host, port, user = (
                    expand_placeholders(entry.findtext(name)) for name in ("hostname", "port", "username")
                )
                if expand_placeholders(entry.findtext("socketType")).upper() == socket_type:
                    return f"{scheme}://{host}:{port}", user
        raise LookupError(f"no {protocol} server with TLS")

    try:
        root = ElementTree.fromstring(xml)
        imap, username = find_tls_server(root, "imap")
        smtp, _ = find_tls_server(root, "smtp")
        return MailAccountSettings(address, username=username or address, imap=imap, smtp=smtp)
    except ElementTree.ParseError, LookupError, ValueError, InvalidSettingError:
        return None
