"""The `[mail.<name>]` tables of settings.toml."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_addresses import normalize_url
from desktop.settings.section import SettingsSection

DEFAULT_PORTS = {"imap": 143, "imaps": 993, "smtp": 587, "smtps": 465}


class MailServerAddress(NamedTuple):
    host: str
    port: int
    uses_starttls: bool  # False means implicit TLS

    @classmethod
    def parse_url(cls, url: str) -> MailServerAddress:
        parts = urlsplit(url)
        if not parts.hostname or "@" in parts.netloc or parts.path.strip("/") or re.search(r"\s", url):
            raise ValueError(f"url must be scheme://host[:port], got {url!r}")
        return cls(parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme], not parts.scheme.endswith("s"))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class MailAccountSettings:
    """The settings of one account. docs/mail.md describes each field."""

    address: str = ""
    name: str = ""  # the sender's name, as recipients see it
    username: str = ""
    imap: str = ""
    smtp: str = ""
    ca_file: str = ""
    send_delay: float = 10
    oauth: Literal["", "google", "microsoft"] = ""
    client_id: str = ""
    authorize_url: str = ""  # overrides the default endpoint, for example for a single Microsoft tenant
    token_url: str = ""
    signature: str = ""  # added below the text of each new message

    def __post_init__(self) -> None:
        for key in ("address", "name", "username"):
            if re.search(r"[\x00-\x1f\x7f]", getattr(self, key)):
                raise InvalidSettingError(key, "must be on one line")
        if self.address and not re.fullmatch(r"[^\s<>,;@]+@[^\s<>,;@]+", self.address):
            raise InvalidSettingError("address", "must be a mail address, such as me@example.org")
        for key, url in (("imap", self.imap), ("smtp", self.smtp)):
            if url and not _is_server_url(url, key):
                raise InvalidSettingError(key, f"must be {key}s://host:port for TLS, or {key}://host:port for STARTTLS")
        if self.oauth and not self.client_id:
            raise InvalidSettingError("client_id", "is needed to sign in with the browser")
        for key, url in (("authorize_url", self.authorize_url), ("token_url", self.token_url)):
            if url and not re.match(r"https://|http://(127\.0\.0\.1|localhost)(:\d+)?/", url):
                raise InvalidSettingError(key, "must start with https://")
        if self.send_delay > 3600:
            raise InvalidSettingError("send_delay", "can be 3600 seconds at most")


def _is_server_url(url: str, protocol: str) -> bool:
    try:
        return url.startswith((f"{protocol}://", f"{protocol}s://")) and bool(MailServerAddress.parse_url(url))
    except ValueError:
        return False


MAIL_SECTION = SettingsSection("mail", dict[str, MailAccountSettings])


def get_mail_address(account: MailAccountSettings) -> str:
    """Return both servers and, for OAuth, the token endpoint, which receives the refresh token."""
    servers = [str(MailServerAddress.parse_url(url)) for url in (account.imap, account.smtp) if url]
    # A preset supplies an omitted server. It is selected by the other server or, if both are omitted, by the domain.
    address = " and ".join(servers) or f"the default servers for {account.address.rpartition('@')[2].lower()}"
    if not account.oauth:
        return address
    return f"{address}, signed in through {normalize_url(account.token_url) if account.token_url else account.oauth}"
