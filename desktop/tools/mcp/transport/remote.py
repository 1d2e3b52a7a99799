"""The streamable HTTP and legacy SSE transports, with bearer token or OAuth authentication."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from desktop.common.http import create_async_client
from desktop.common.threads import run_in_thread
from desktop.settings.secret_store import KeyringError
from desktop.tools.mcp.configuration.server_config import (
    CLIENT_SECRET_NAME,
    SIGN_IN_SECRET_NAME,
    compute_json_digest,
    get_secret_name,
)
from desktop.tools.mcp.settings import McpServerSettings, get_mcp_address
from desktop.tools.mcp.transport.stdio import MAX_MESSAGE_BYTES, OVERSIZE_REASON
from desktop.tools.toolbox import Kit


class RemoteEndpoint:
    """Opens transports to one URL, limiting response sizes and recording the last HTTP error status."""

    def __init__(
        self, url: str, headers: Mapping[str, str], auth: httpx2.Auth | None, on_disconnect: Callable[[str], None]
    ):
        self.url = url
        self.headers = headers
        self.auth = auth
        self.on_disconnect = on_disconnect
        self.last_error_status = 0  # the SDK's exceptions omit the status

    @asynccontextmanager
    async def open_transport(self, kind: str) -> AsyncIterator[Any]:
        http_client = await run_in_thread(self._create_client, kind)  # loading CA certificates blocks
        if kind == "sse":
            transport = sse_client(
                self.url,
                httpx_client_factory=lambda **_: http_client,  # type: ignore[arg-type]
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
            async with transport as streams:
                yield streams
        else:
            transport = streamable_http_client(
                self.url, http_client=http_client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            )
            async with http_client, transport as streams:
                yield streams

    def _create_client(self, kind: str) -> httpx2.AsyncClient:
        async def inspect_response(response: httpx2.Response) -> None:
            request = response.request
            if response.is_error and (request.method == "POST" or kind == "sse"):
                self.last_error_status = response.status_code
            # WORKAROUND: httpx2 has no body size limit or end-of-stream hook, so `response.stream` is wrapped.
            if "text/event-stream" not in response.headers.get("content-type", ""):
                response.stream = _LimitedByteStream(response.stream, MAX_MESSAGE_BYTES)
            elif kind == "sse":
                response.stream = _LimitedByteStream(
                    response.stream, on_close=lambda: self.on_disconnect("It closed the connection")
                )
            # Many servers answer an expired session with 400 instead of 404. Only that case is rewritten, because a 404
            # causes the call to be retried.
            may_be_expired_session = (
                response.status_code == 400 and request.method == "POST" and MCP_SESSION_ID in request.headers
            )
            if may_be_expired_session and re.search(rb"(?i)session|not initiali[sz]ed", await response.aread()):
                response.status_code = 404

        timeout = httpx2.Timeout(30, connect=10, read=None)  # each call has its own timeout
        return create_async_client(
            self.url,
            headers=self.headers,
            auth=self.auth,
            timeout=timeout,
            event_hooks={"response": [inspect_response]},
        )


class _LimitedByteStream(httpx2.AsyncByteStream):
    def __init__(
        self, stream: Any, max_bytes: float = float("inf"), on_close: Callable[[], None] = lambda: None
    ) -> None:
        self.stream = stream
        self.remaining_bytes = max_bytes
        self.on_close = on_close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self.stream:
            self.remaining_bytes -= len(chunk)
            if self.remaining_bytes < 0:
                raise httpx2.ReadError(OVERSIZE_REASON)
            yield chunk

    async def aclose(self) -> None:
        self.on_close()
        await self.stream.aclose()


class OAuthTokenStore:
    """An `OAuthStore` for one server.

    Tokens exceed some keyrings' size limit, so they are stored in an encrypted file whose key is in the keyring.
    """

    def __init__(self, server_name: str, kit: Kit) -> None:
        self.secret_store = kit.secret_store
        self.secret_name = get_secret_name(server_name, SIGN_IN_SECRET_NAME)
        self.directory = kit.data_directory / "mcp" / compute_json_digest(server_name)
        self._store: oauth.OAuthStore | None = None

    async def load_store(self) -> None:
        with suppress(KeyringError):
            if not self._store and (key := await self.secret_store.get_secret(self.secret_name)):
                self._store = oauth.FileOAuthStore(self.directory, encryption_key=key)

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await self._store.get(key) if self._store else None

    async def compare_and_set(self, key: oauth.StoreKey, old: str | None, new: str | None, ttl: int | None) -> bool:
        await self.load_store()
        if not self._store:
            try:
                encryption_key = secrets.token_hex(32)
                await self.secret_store.set_secret(self.secret_name, encryption_key)
                self._store = oauth.FileOAuthStore(self.directory, encryption_key=encryption_key)
            except KeyringError:  # then the sign-in lasts until Sayso quits
                self._store = oauth.InMemoryOAuthStore()
        return await self._store.compare_and_set(key, old, new, ttl)


async def create_browser_auth(
    server_name: str, config: McpServerSettings, url: str, store: OAuthTokenStore, handler: oauth.AuthorizationHandler
) -> oauth.UserAuth:
    """Return OAuth authentication for `url` that calls `handler` when the user must sign in."""
    await store.load_store()
    client = None
    if config.client_id:
        secret = await store.secret_store.get_for_address(
            get_secret_name(server_name, CLIENT_SECRET_NAME), get_mcp_address(config, CLIENT_SECRET_NAME)
        )
        client = oauth.RegisteredClient(issuer=config.issuer, client_id=config.client_id, client_secret=secret)
    # A client metadata document lists one fixed redirect URI for all issuers.
    settings = oauth.ServerSettings(client=client, allow_fixed_redirect_uri=bool(config.client_metadata_url))
    app = oauth.OAuthApp(
        "Sayso",
        store=store,
        authorization_handler=handler,
        client_metadata_url=config.client_metadata_url or None,
        server_settings={url: settings},
        http_client_factory=lambda: create_async_client(url),
    )
    return app.auth(url, user_id="local")
