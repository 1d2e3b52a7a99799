"""The configured mail accounts, each with its credentials and a pool of IMAP connections."""

import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from smtplib import SMTP

from desktop.agent.tool import ToolError
from desktop.common.http import create_ssl_context
from desktop.settings.file import SettingsFile
from desktop.settings.secret_store import KeyringError, SecretStore
from desktop.tools.mail.accounts import smtp
from desktop.tools.mail.accounts.discovery import apply_preset_defaults, find_provider_preset
from desktop.tools.mail.errors import MAIL_SETTINGS_HINT, ConnectionLostError, LoginRefusedError, SendingDisabledError
from desktop.tools.mail.imap.client import ImapConnection, MailCredentials
from desktop.tools.mail.imap.header_cache import HeaderCache
from desktop.tools.mail.settings import MAIL_SECTION, MailAccountSettings, MailServerAddress, get_mail_address
lazy from desktop.tools.mail.accounts import oauth
lazy from desktop.tools.mail.accounts.oauth import AccessToken, OAuthTokens

MAX_CONNECTIONS = 3  # providers limit connections, and the user's mail client also needs some
# After this idle time the network may have changed, so a connection is tested before reuse.
IDLE_CHECK_AFTER_SECONDS = 5
MAX_IDLE_SECONDS = 240  # after this idle time, a router may have dropped the connection silently


class AccountClient:
    """Opens authenticated connections for one account, and pools the IMAP connections."""

    def __init__(
        self,
        name: str,
        settings: MailAccountSettings,
        secret_store: SecretStore,
        secret: str | OAuthTokens | None = None,
    ) -> None:
        """If `secret` is given, it is used instead of the stored secret."""
        self.name = name
        self.raw_settings = settings
        self.settings = apply_preset_defaults(settings)
        self.preset = find_provider_preset(self.settings)
        self.secret_store = secret_store
        self.secret_name = f"mail/{name}"
        self.secret_override = secret
        self.header_cache = HeaderCache()
        self._secret_address = get_mail_address(settings)
        self._idle_connections: list[tuple[float, ImapConnection]] = []
        self._connection_semaphore = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.RLock()
        self._cached_token: AccessToken | None = None
        self._is_closed = False

    @property
    def identity(self) -> str:
        """The username and IMAP server, which identify the mailbox even if the account is renamed."""
        return f"{self.settings.username} {self._get_server('imap')}"

    def run_idempotent[T](self, operation: Callable[[ImapConnection], T]) -> T:
        """Run `operation`, which must be idempotent. If the connection is lost, retry once on another connection."""
        try:
            with self.acquire_imap(check_alive=False) as imap:
                return operation(imap)
        except ConnectionLostError:
            with self.acquire_imap() as imap:
                return operation(imap)

    @contextmanager
    def acquire_imap(self, *, check_alive: bool = True) -> Iterator[ImapConnection]:
        """Borrow a pooled connection or open one. `check_alive` tests even a recently used connection first."""
        server = self._get_server("imap")
        with self._connection_semaphore:
            imap = self._pop_idle_connection(check_alive) or self._connect_with_login(
                lambda credentials: ImapConnection(server, self._tls_context, credentials)
            )
            try:
                yield imap
            except BaseException as error:
                imap.is_broken |= not isinstance(error, ToolError)
                raise
            finally:
                if imap.is_broken or self._is_closed:
                    imap.close()
                else:
                    self._idle_connections.append((time.time(), imap))

    def connect_smtp(self) -> SMTP:
        # iCloud requires the full address for SMTP, but only the local part for IMAP.
        username = self.settings.address if self.preset.username == "local" else ""
        return self._connect_with_login(
            lambda credentials: smtp.open_connection(self._get_server("smtp"), self._tls_context, credentials), username
        )

    def check_login(self) -> str:
        """Log in to both servers without changing anything, and return a sentence that says what the account can do.

        Raise ToolError on failure. An account whose provider has switched SMTP off is still usable for reading.
        """
        self.run_idempotent(lambda imap: imap.select_folder("INBOX"))
        try:
            self.connect_smtp().close()
        except SendingDisabledError as error:
            return f"{self.settings.address or self.name} can read, but not send. {error}"
        return f"{self.settings.address or self.name} can read and send."

    def close(self) -> None:
        self._is_closed = True
        while self._idle_connections:
            self._idle_connections.pop()[1].close()

    def _pop_idle_connection(self, check_alive: bool) -> ImapConnection | None:
        while True:
            try:
                idle_since, imap = self._idle_connections.pop()
            except IndexError:
                return None
            idle_seconds = time.time() - idle_since
            if idle_seconds < MAX_IDLE_SECONDS and (
                (idle_seconds < IDLE_CHECK_AFTER_SECONDS and not check_alive) or imap.is_alive()
            ):
                return imap
            imap.close()

    def _connect_with_login[T](self, connect: Callable[[MailCredentials], T], username: str = "") -> T:
        username = username or self.settings.username
        had_token = self._cached_token is not None
        try:
            return connect(self._get_credentials(username))
        except LoginRefusedError:
            self._cached_token = None
            if not had_token:  # retrying a password would count towards an account lockout
                raise
        return connect(self._get_credentials(username))

    def _get_credentials(self, username: str) -> MailCredentials:
        try:
            if self.settings.oauth:
                return MailCredentials(username, self.get_access_token(), is_bearer_token=True)
            password = self.secret_override or self.secret_store.get_for_address_blocking(
                self.secret_name, self._secret_address
            )
        except KeyringError as error:
            raise ToolError(f"The password for {self.name} cannot be read. {error}") from None
        if not password:
            raise ToolError(
                f"{self.name} has no password. Enter it {MAIL_SETTINGS_HINT}, or run: sayso key set {self.secret_name}"
            )
        return MailCredentials(username, str(password))

    def get_access_token(self) -> str:
        """Return an OAuth access token, refreshing it if it has expired."""
        with self._lock:
            if not (access_token := self._cached_token) or access_token.expires_at < time.time():
                old_tokens = self.secret_override or oauth.load_tokens(
                    self.secret_store, self.secret_name, self._secret_address
                )
                if not isinstance(old_tokens, oauth.OAuthTokens):
                    raise ToolError(f"{self.name} is not signed in. Sign in {MAIL_SETTINGS_HINT}.")
                new_tokens, access_token = oauth.refresh_access_token(self.settings, old_tokens)
                if self.secret_override:
                    self.secret_override = new_tokens
                elif new_tokens != old_tokens:
                    oauth.save_tokens(self.secret_store, self.secret_name, new_tokens, address=self._secret_address)
                self._cached_token = access_token
            return access_token.token

    def _get_server(self, protocol: str) -> MailServerAddress:
        if not (url := getattr(self.settings, protocol)):
            raise ToolError(
                f"The mail account {self.name} has no {protocol.upper()} server. Set one {MAIL_SETTINGS_HINT}."
            )
        return MailServerAddress.parse_url(url)

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        path = self.settings.ca_file
        try:
            return create_ssl_context(path and os.path.join(os.path.expanduser("~"), os.path.expanduser(path)))
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ToolError(
                f"The certificate file {path} cannot be used: {reason}. Mend it {MAIL_SETTINGS_HINT}."
            ) from None


class AccountRegistry:
    """Keeps one AccountClient for each configured account, and replaces it when its settings change."""

    def __init__(self, settings: SettingsFile, secret_store: SecretStore) -> None:
        self._settings = settings
        self._secret_store = secret_store
        self._clients: dict[str, AccountClient] = {}
        self._lock = threading.Lock()

    def list_accounts(self) -> list[AccountClient]:
        with self._lock:
            current = self._settings.current.get_section(MAIL_SECTION)
            for name in [name for name, account in self._clients.items() if account.raw_settings != current.get(name)]:
                self._clients.pop(name).close()
            for name in current.keys() - self._clients.keys():
                self._clients[name] = AccountClient(name, current[name], self._secret_store)
            return [self._clients[name] for name in current]

    def get_by_name(self, name: str = "") -> AccountClient:
        """Return the account whose name or address is `name`, or the first account if `name` is empty."""
        accounts = self.list_accounts()
        normalized_name = name.strip().casefold()
        for account in sorted(accounts, key=lambda account: account.name != name):
            if normalized_name in ("", account.name.casefold(), account.settings.address.casefold()):
                return account
        names = ", ".join(account.name for account in accounts) or "none"
        raise ToolError(f"There is no mail account {name!r}. The accounts are: {names}.")

    def get_by_identity(self, identity: str) -> AccountClient:
        """Return the account for `identity`.

        The port may have changed, so it is compared only if several accounts have the same username and host.
        """
        username_and_host = identity.rpartition(":")[0]
        candidates = [
            account
            for account in self.list_accounts()
            if account.settings.imap and account.identity.rpartition(":")[0] == username_and_host
        ]
        if matches := [account for account in candidates if account.identity == identity or len(candidates) == 1]:
            return matches[0]
        raise ToolError(
            f"The mail account {identity.rpartition(' ')[0]} is no longer set up. Add it {MAIL_SETTINGS_HINT}."
        )

    def close(self) -> None:
        with self._lock:
            while self._clients:
                self._clients.popitem()[1].close()
