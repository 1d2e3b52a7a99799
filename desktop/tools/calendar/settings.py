"""The `[calendar.<name>]` tables of settings.toml, and the providers whose servers are known."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from desktop.common.http import is_loopback_url
from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_addresses import normalize_url
from desktop.settings.section import SettingsSection

SETTINGS_HINT = "in Settings, under Calendar"
FEED_SECRET_ADDRESS = "a calendar's ICS address"  # the secret is itself the URL, so it is bound to no server


@dataclass(frozen=True)
class CalendarPreset:
    name: str
    calendar_url: str = ""
    contacts_url: str = ""
    mail_domains: tuple[str, ...] = ()
    server_domain: str = ""  # the provider spreads its accounts over subdomains of this domain
    hint: str = ""


GOOGLE_PRESET = CalendarPreset(
    "Google",
    "https://apidata.googleusercontent.com/caldav/v2/{username}/user",
    "https://www.googleapis.com/.well-known/carddav",
)
PRESETS = (
    CalendarPreset(
        "iCloud",
        "https://caldav.icloud.com/",
        "https://contacts.icloud.com/",
        mail_domains=("icloud.com", "me.com", "mac.com"),
        server_domain="icloud.com",
        hint="iCloud needs an app-specific password, from account.apple.com.",
    ),
    CalendarPreset(
        "Fastmail",
        "https://caldav.fastmail.com/",
        "https://carddav.fastmail.com/",
        mail_domains=("fastmail.com", "fastmail.fm"),
        server_domain="fastmail.com",
        hint="Fastmail needs an app password that allows CalDAV and CardDAV.",
    ),
)


@dataclass(frozen=True)
class CalendarAccountSettings:
    """The settings of one account. docs/calendar.md describes each field."""

    url: str = ""
    username: str = ""
    mail_account: str = ""  # the mail account whose Google sign-in is used
    default_calendar: str = ""
    ca_file: str = ""

    def __post_init__(self) -> None:
        if self.url and not (is_secure_url(self.url) and "@" not in urlsplit(self.url).netloc):
            raise InvalidSettingError("url", "must start with https://, and hold no user name or password")
        if re.search(r"(?i)\.ics(\?|$)", self.url):
            raise InvalidSettingError("url", "is an ICS address, which is a secret. Store it with `sayso key set`")
        if re.search(r"[\x00-\x1f\x7f:]", self.username):
            raise InvalidSettingError("username", "must be on one line, with no colon")
        if self.mail_account and (self.url or self.username):
            raise InvalidSettingError("mail_account", "signs in to Google only, so leave out url and username")
        if self.username and not self.url and not re.fullmatch(r"[^@\s]+@[\w.-]+", self.username):
            raise InvalidSettingError("url", "is needed unless username is a mail address")

    @property
    def is_feed(self) -> bool:
        return not (self.url or self.username or self.mail_account)


CALENDAR_SECTION = SettingsSection("calendar", dict[str, CalendarAccountSettings])


def is_secure_url(url: str) -> bool:
    """Return whether `url` is well-formed, and uses either HTTPS or HTTP on loopback."""
    try:
        parts = urlsplit(url)
        is_well_formed = bool(parts.hostname) and parts.port != 0 and not re.search(r"[\x00-\x20\x7f]", url)
    except ValueError:
        return False
    return is_well_formed and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback_url(url)))


def resolve_preset(account: CalendarAccountSettings) -> CalendarPreset:
    """Return the URLs at which discovery starts for `account`, which must not be a feed."""
    if account.mail_account:
        return GOOGLE_PRESET
    domain = account.username.rpartition("@")[2].lower()
    for preset in PRESETS:
        if account.url.rstrip("/") == preset.calendar_url.rstrip("/") or (
            not account.url and domain in preset.mail_domains
        ):
            return preset
    url = account.url or f"https://{domain}/"
    return CalendarPreset("", url, url)


def get_secret_address(account: CalendarAccountSettings) -> str:
    return FEED_SECRET_ADDRESS if account.is_feed else normalize_url(resolve_preset(account).calendar_url)
