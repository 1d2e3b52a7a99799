"""OAuth sign-in for Google and Microsoft: the authorization code flow with PKCE, and token storage."""

import base64
import hashlib
import json
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

lazy import httpx2

from desktop.agent.tool import ToolCancelledError, ToolError
from desktop.common.http import ProxyConfigError, create_client
from desktop.settings.secret_store import SecretStore
from desktop.tools.mail.accounts.discovery import load_mail_presets
from desktop.tools.mail.errors import MAIL_SETTINGS_HINT, format_server_message
from desktop.tools.mail.settings import MailAccountSettings

SECRET_CHUNK_CHARACTERS = 1_200  # Windows limits a secret to 1,280 characters, and Microsoft's tokens are longer.
SIGN_IN_TIMEOUT_SECONDS = 600
_CHUNK_INDEX_PREFIX = "oauth-pieces "


@dataclass(frozen=True)
class OAuthTokens:
    """The long-lived credentials that are stored in the keyring."""

    refresh: str = ""
    client_secret: str = ""  # Google issues a client secret even to desktop clients


@dataclass(frozen=True)
class AccessToken:
    token: str = ""
    expires_at: float = 0  # wall-clock time, which also advances while the system is suspended


def get_bundled_client(provider: str) -> tuple[str, str]:
    """Return the client id and secret that a distributor put in `resources/mail.toml`. Either may be empty."""
    service = load_mail_presets()["oauth"].get(provider, {})
    return service.get("client_id", ""), service.get("client_secret", "")


def sign_in(
    account: MailAccountSettings, client_secret: str, browse: Callable[[str], object], stop: threading.Event
) -> OAuthTokens:
    """Open the provider's page with `browse`, and block until the redirect arrives, `stop` is set or time runs out."""
    service = load_mail_presets()["oauth"][account.oauth]
    state = secrets.token_urlsafe(24)
    verifier = secrets.token_urlsafe(48)
    redirect_parameters: dict[str, str] = {}

    class RedirectHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            parameters = dict(parse_qsl(urlsplit(self.path).query))
            if has_expected_state := parameters.get("state") == state:
                redirect_parameters.update(parameters)
            self.send_response(200 if has_expected_state else 404)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            if has_expected_state:
                self.wfile.write(b"You can close this tab and go back to Sayso.")

        def log_message(self, format: str, *args: object) -> None:
            """Disable logging, because the request line contains the authorization code."""

    with ThreadingTCPServer(("127.0.0.1", 0), RedirectHandler) as listener:
        listener.timeout = 0.1
        listener.daemon_threads = True
        redirect_uri = f"http://{service['redirect_host']}:{listener.server_address[1]}"
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {"client_id": account.client_id, "redirect_uri": redirect_uri, "response_type": "code", "state": state}
        query |= {"code_challenge": challenge.decode(), "code_challenge_method": "S256", "login_hint": account.address}
        browse(f"{account.authorize_url or service['authorize_url']}?{urlencode(query | service['parameters'])}")
        deadline = time.monotonic() + SIGN_IN_TIMEOUT_SECONDS
        while not redirect_parameters:
            if stop.is_set() or time.monotonic() > deadline:
                raise ToolCancelledError("The sign-in was not finished in the browser. Try again.")
            listener.handle_request()
    if "code" not in redirect_parameters:
        reason = format_server_message(redirect_parameters.get("error_description") or redirect_parameters.get("error"))
        raise ToolError(f"The sign-in failed: {reason}.")
    grant = {"grant_type": "authorization_code", "code": redirect_parameters["code"], "code_verifier": verifier}
    tokens, _ = _request_tokens(account, OAuthTokens("", client_secret), grant | {"redirect_uri": redirect_uri})
    if not tokens.refresh:
        raise ToolError("The provider gave no lasting access. Allow offline access for your client, and sign in again.")
    return tokens


def refresh_access_token(account: MailAccountSettings, tokens: OAuthTokens) -> tuple[OAuthTokens, AccessToken]:
    return _request_tokens(account, tokens, {"grant_type": "refresh_token", "refresh_token": tokens.refresh})


def _request_tokens(
    account: MailAccountSettings, tokens: OAuthTokens, grant: dict[str, str]
) -> tuple[OAuthTokens, AccessToken]:
    url = account.token_url or load_mail_presets()["oauth"][account.oauth]["token_url"]
    form = grant | {"client_id": account.client_id}
    if tokens.client_secret:
        form["client_secret"] = tokens.client_secret
    try:
        with create_client(url, timeout=30) as client:
            reply = client.post(url, data=form).json()
        if "access_token" not in reply:
            reason = format_server_message(reply.get("error_description") or reply.get("error"))
            raise ToolError(
                f"The sign-in for {account.address} was refused ({reason}). Sign in again {MAIL_SETTINGS_HINT}."
            )
        access_token = AccessToken(reply["access_token"], time.time() + float(reply.get("expires_in", 3600)) - 60)
    except (httpx2.HTTPError, ProxyConfigError, ValueError) as error:
        raise ToolError(
            f"Could not sign in at {urlsplit(url).hostname}: {format_server_message(error)}. Check the network."
        ) from None
    return replace(tokens, refresh=reply.get("refresh_token") or tokens.refresh), access_token


def encode_tokens(tokens: OAuthTokens) -> str:
    """Serialize `tokens`. The JSON keys are the storage format, so they must not follow a field rename."""
    return json.dumps({"refresh": tokens.refresh, "client_secret": tokens.client_secret})


def decode_tokens(text: str) -> OAuthTokens:
    record = json.loads(text)
    return OAuthTokens(refresh=record["refresh"], client_secret=record["client_secret"])


def load_tokens(secret_store: SecretStore, key: str, address: str) -> OAuthTokens | None:
    """Return the tokens stored under `key` for `address`, or None if they are missing or incomplete."""
    chunk_names = _parse_chunk_names(key, secret_store.get_for_address_blocking(key, address) or "")
    text = "".join(secret_store.get_secret_blocking(chunk_name) or "" for chunk_name in chunk_names)
    try:
        return decode_tokens(text)
    except ValueError:
        return None


def save_tokens(secret_store: SecretStore, key: str, tokens: OAuthTokens, address: str | None = None) -> None:
    """Store `tokens` in chunks. The old chunks are deleted last, so a crash leaves one complete set."""
    old_chunk_names = _list_chunk_names(secret_store, key)
    text = encode_tokens(tokens)
    chunk_prefix = secrets.token_hex(3)
    offsets = range(0, len(text), SECRET_CHUNK_CHARACTERS)
    for offset in offsets:
        secret_store.set_secret_blocking(
            f"{key}/{chunk_prefix}{offset}", text[offset : offset + SECRET_CHUNK_CHARACTERS]
        )
    secret_store.set_secret_blocking(
        key, _CHUNK_INDEX_PREFIX + " ".join(f"{chunk_prefix}{offset}" for offset in offsets), address
    )
    for chunk_name in old_chunk_names:
        secret_store.delete_secret_blocking(chunk_name)


def delete_token_chunks(secret_store: SecretStore, key: str) -> None:
    for chunk_name in _list_chunk_names(secret_store, key):
        secret_store.delete_secret_blocking(chunk_name)


def _list_chunk_names(secret_store: SecretStore, key: str) -> list[str]:
    return _parse_chunk_names(key, secret_store.get_secret_blocking(key) or "")


def _parse_chunk_names(key: str, index: str) -> list[str]:
    if not index.startswith(_CHUNK_INDEX_PREFIX):
        return []
    return [f"{key}/{name}" for name in index.removeprefix(_CHUNK_INDEX_PREFIX).split()]
