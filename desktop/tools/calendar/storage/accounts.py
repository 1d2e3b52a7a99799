"""One configured account, with its credentials, its connection and what discovery found."""

import base64
import threading
from functools import cached_property
from urllib.parse import quote

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.settings.secret_store import KeyringError
from desktop.tools.calendar.dav.client import DavClient, DavStatusError
from desktop.tools.calendar.dav.collections import (
    Collection,
    CollectionKind,
    Principal,
    discover_principal,
    list_collections,
)
from desktop.tools.calendar.dav.feed import download_feed
from desktop.tools.calendar.settings import SETTINGS_HINT, CalendarAccountSettings, get_secret_address, resolve_preset
from desktop.tools.mail.toolbox import MailToolbox
from desktop.tools.toolbox import Kit
lazy from desktop.tools.mail.accounts.registry import AccountClient
lazy from desktop.tools.mail.service import MailService


def get_mail_service(kit: Kit) -> MailService:
    if not (toolboxes := kit.find_toolboxes(MailToolbox)):
        raise ToolError("The mail tools are not working. Run `sayso doctor` to see why.")
    return toolboxes[0].service


class CalendarAccount:
    def __init__(self, kit: Kit, name: str, settings: CalendarAccountSettings, secret: str = "") -> None:
        """If `secret` is given, it is used instead of the stored secret."""
        self.name = name
        self.settings = settings
        self.sync_lock = threading.Lock()
        self._kit = kit
        self._secret_override = secret
        self._password = ""
        self._principals: dict[CollectionKind, Principal] = {}

    @property
    def key(self) -> str:
        """Identifies the account in the cache and the journal. A server's account keeps its key if it is renamed."""
        if self.settings.is_feed:
            return f"feed {self.name}"
        return f"{self.settings.username or self.settings.mail_account} {get_secret_address(self.settings)}"

    @cached_property
    def client(self) -> DavClient:
        preset = resolve_preset(self.settings)
        return DavClient(
            (preset.calendar_url, preset.contacts_url),
            self._get_authorization,
            trusted_domain=preset.server_domain,
            ca_file=self.settings.ca_file,
        )

    def get_principal(self, kind: CollectionKind = "calendar") -> Principal:
        if kind not in self._principals:
            preset = resolve_preset(self.settings)
            url = preset.calendar_url if kind == "calendar" else preset.contacts_url
            if self.settings.mail_account:
                url = url.format(username=quote(self._get_google_account().settings.address))
            self._principals[kind] = discover_principal(self.client, url, kind)
        return self._principals[kind]

    def list_known_addresses(self) -> list[str]:
        """Return the user's addresses for this account, without using the network."""
        username = self.settings.username.lower()
        return [*self._principals.get("calendar", Principal()).addresses, *([username] if "@" in username else [])]

    def fetch_collections(self, kind: CollectionKind) -> list[Collection]:
        try:
            return list_collections(self.client, self.get_principal(kind), kind)
        except DavStatusError as error:
            self._password = ""  # the user may store a new one
            self._principals.pop(kind, None)
            if self.settings.mail_account and error.status_code in (401, 403):
                raise ToolError("Google refused access. Sign in again in Settings, under Mail.") from None
            raise

    def check_access(self) -> str:
        """Return a summary of what the account holds, or raise ToolError."""
        if self.settings.is_feed:
            resources, _ = download_feed(self.read_secret(), "", self.settings.ca_file)
            return f"{format_count(len(resources or ()), 'event')}, read-only"
        self._password = ""
        calendars = self.fetch_collections("calendar")
        names = f" ({', '.join(calendar.name for calendar in calendars)})" if calendars else ""
        address_book_count = len(self.fetch_collections("addressbook"))
        return (
            f"{format_count(len(calendars), 'calendar')}{names} and {format_count(address_book_count, 'address book')}"
        )

    def read_secret(self) -> str:
        secret_name = f"calendar/{self.name}"
        label = "ICS address" if self.settings.is_feed else "password"
        try:
            secret = self._secret_override or self._kit.secret_store.get_for_address_blocking(
                secret_name, get_secret_address(self.settings)
            )
        except KeyringError as error:
            raise ToolError(f"The {label} for {self.name} cannot be read. {error}") from None
        if not secret:
            raise ToolError(
                f"{self.name} has no {label}. Enter it {SETTINGS_HINT}, or run: sayso key set {secret_name}"
            )
        return secret

    def close(self) -> None:
        if "client" in self.__dict__:
            self.client.close()

    def _get_authorization(self) -> str:
        if self.settings.mail_account:
            return f"Bearer {self._get_google_account().get_access_token()}"
        self._password = self._password or self.read_secret()
        return f"Basic {base64.b64encode(f'{self.settings.username}:{self._password}'.encode()).decode()}"

    def _get_google_account(self) -> AccountClient:
        account = get_mail_service(self._kit).accounts.get_by_name(self.settings.mail_account)
        if account.settings.oauth != "google":
            raise ToolError(f"The mail account {account.name} does not sign in with Google. Change it in Settings.")
        return account
