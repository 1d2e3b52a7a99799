"""One MCP client session. It has its own task because anyio cancel scopes must exit in the task that entered them."""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client import oauth
from mcp.shared.exceptions import ConnectionClosedError

from desktop import __version__
from desktop.agent.messages import JsonObject
from desktop.agent.tool import ToolError, serialize_value
from desktop.common.threads import run_in_thread
from desktop.settings.secret_store import KeyringError
from desktop.tools.mcp import content, listing
from desktop.tools.mcp.configuration.secrets import SECRET_NAME_PATTERN
from desktop.tools.mcp.configuration.server_config import get_secret_name, substitute_placeholders
from desktop.tools.mcp.settings import McpServerSettings, get_mcp_address
from desktop.tools.mcp.transport import process, remote, stdio
from desktop.tools.mcp.transport.output_log import ServerLog
from desktop.tools.toolbox import Kit

ConnectionState = Literal["starting", "ready", "sign-in", "in browser", "failed"]

# `npx` may have to download the server first.
STARTUP_TIMEOUT_SECONDS = 90
PROBE_TIMEOUT_SECONDS = 3  # some older servers never answer `server/discover`

# The SDK would log a traceback for each failure that `format_error` already reports.
logging.getLogger("mcp").setLevel(logging.CRITICAL)


class SignInRequiredError(oauth.AuthorizationRequiredError):
    """The server requires a browser sign-in that the user has not approved."""


class SessionOwner(Protocol):
    """The part of `McpConnection` to which a session writes the server's lists and reports its state."""

    name: str
    config: McpServerSettings
    fingerprint: str
    kit: Kit
    environment: process.UserEnvironment
    log: ServerLog
    token_store: remote.OAuthTokenStore
    on_change: Callable[[], None]
    tools: dict[str, listing.ServerTool]
    prompts: list[types.Prompt]
    resources: list[types.Resource]
    resource_templates: list[types.ResourceTemplate]

    def set_state(self, state: ConnectionState, error_message: str = "") -> None: ...
    async def handle_elicitation(self, question: types.ElicitRequestParams) -> types.ElicitResult: ...
    async def sign_in_during_call(self, open_browser: Callable[[], Awaitable[None]]) -> None: ...


class McpSession:
    """Connects to a server once `previous_session` has closed, and keeps its lists current until it is closed."""

    def __init__(self, connection: SessionOwner, sign_in: bool, previous_session: McpSession | None) -> None:
        self.connection = connection
        self.may_sign_in = sign_in
        self.client: Client | None = None
        self.startup_finished = asyncio.Event()  # set on both success and failure
        self.lists_refreshed = asyncio.Event()
        self.is_closed = False
        self._cancel_scope = anyio.CancelScope()
        self._startup_scope = anyio.CancelScope()
        self._lists_changed = asyncio.Event()
        self._remote: remote.RemoteEndpoint | None = None
        self._disconnect_reason = ""
        self._has_probe_timed_out = False
        self._task: asyncio.Task[None] = asyncio.create_task(
            self._run_session(previous_session._task if previous_session else None)
        )

    def request_close(self) -> None:
        self.is_closed = True
        self.client = None
        self._cancel_scope.cancel()
        self.startup_finished.set()
        self.lists_refreshed.set()

    async def wait_closed(self) -> None:
        await asyncio.shield(self._task)

    async def close_if_unresponsive(self) -> None:
        """Close the session if the server also fails to answer `tools/list` after a call has timed out."""
        if client := self.client:
            with anyio.move_on_after(min(2, self.connection.config.timeout)), suppress(Exception):
                await client.list_tools()
                return
            self._close_with_error("It stopped answering. The next call starts it again.")

    def format_error(self, error: BaseException) -> str:
        """Return a message for the user that names the cause of `error` and its remedy."""
        error = _unwrap_exception_group(error)
        secret_hint = _format_secret_hint(get_secret_name(self.connection.name))
        cause = error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error
        status = self._remote.last_error_status if self._remote else 0
        if isinstance(error, SignInRequiredError):
            return f"It wants you to sign in. Or store a token for it {secret_hint}."
        if isinstance(error, oauth.AuthorizationRequiredError):
            return f"It refused the token. Store a new one {secret_hint}."
        if isinstance(error, oauth.OAuthError):
            return f"Signing in failed: {error}. Try again, or store a token {secret_hint}."
        if isinstance(cause, httpx2.RequestError):
            return (
                f"It could not be reached ({str(cause) or type(cause).__name__}). Check its address, and that it runs."
            )
        if isinstance(error, ConnectionClosedError):
            return self._append_log_tail(self._disconnect_reason or "It closed the connection")
        # WORKAROUND: the SDK marks an HTTP error that has no JSON-RPC body only by this message.
        lacks_details = not self.client or str(error) == "Server returned an error response"
        if isinstance(error, MCPError | httpx2.HTTPStatusError) and status and lacks_details:
            advice = "Try again later" if status == 429 or status >= 500 else "Check its address and its token"
            return f"It answered with HTTP status {status}. {advice}."
        if isinstance(error, MCPError) and not self.startup_finished.is_set():
            return f"It refused to connect ({str(error)[:300]})."
        # `data` is often the only indication of which argument was invalid.
        if isinstance(error, MCPError) and error.error.data:
            return f"{error}: {serialize_value(error.error.data)}"
        if isinstance(error, ToolError | KeyringError | MCPError):
            return str(error)
        return f"It does not speak MCP as it should ({type(error).__name__}: {str(error)[:300]})."

    async def _run_session(self, previous_task: asyncio.Task[None] | None) -> None:
        if previous_task:
            await previous_task  # the previous server process may hold a port or a lock
        try:
            with self._cancel_scope:
                # The SDK's cancel scopes nest inside this one, so it cannot exit after startup. Its deadline is lifted
                # instead.
                self._startup_scope.deadline = anyio.current_time() + STARTUP_TIMEOUT_SECONDS
                with self._startup_scope:
                    await self._connect_and_serve()
                self._close_with_error(self._append_log_tail(f"It did not answer within {STARTUP_TIMEOUT_SECONDS} s"))
        except Exception as error:
            self._close_with_error(
                self.format_error(error), needs_sign_in=isinstance(_unwrap_exception_group(error), SignInRequiredError)
            )

    async def _connect_and_serve(self) -> None:
        first_error: Exception | None = None
        # A current server that starts slowly misses the probe like a legacy one, but rejects the legacy handshake. It
        # is then retried in "auto" mode.
        was_slow_start = False
        for transport, mode in await self._get_transport_candidates():
            async with AsyncExitStack() as stack:
                try:
                    self.connection.log.clear_output()
                    client = await stack.enter_async_context(
                        self._create_client(transport(), "auto" if was_slow_start else mode)
                    )
                except Exception as error:
                    first_error = first_error or ToolError(self.format_error(error))
                    cause = _unwrap_exception_group(error)
                    if not isinstance(cause, MCPError | httpx2.HTTPStatusError | httpx2.SSEError):
                        raise
                    was_slow_start = self._has_probe_timed_out and not isinstance(cause, ConnectionClosedError)
                    continue
                await self._keep_lists_refreshed(client)
        assert first_error
        raise first_error

    async def _get_transport_candidates(self) -> list[tuple[Callable[[], Any], str]]:
        """Return the (transport factory, handshake mode) pairs to try, in order."""
        connection = self.connection
        config, environment = await self._resolve_placeholders()
        if config.command:
            env = process.build_server_environment(environment) | config.env
            cwd = Path.home() / os.path.expanduser(config.cwd)
            executable = await run_in_thread(stdio.find_executable, config.command, env["PATH"], cwd)
            args = [executable, *map(os.path.expanduser, config.args)]
            transport = partial(
                stdio.open_stdio_transport, args, env, cwd, log=connection.log, on_disconnect=self._handle_disconnect
            )
            # Some older servers exit when they receive the current handshake.
            return [(transport, "auto"), (transport, "legacy")]
        auth = None if "authorization" in map(str.lower, config.headers) else await self._create_auth(config.url)
        self._remote = remote.RemoteEndpoint(config.url, config.headers, auth, on_disconnect=self._handle_disconnect)
        kinds = [config.transport] if config.transport else ["http", "sse"]
        return [(partial(self._remote.open_transport, kind), "auto" if kind == "http" else "legacy") for kind in kinds]

    async def _resolve_placeholders(self) -> tuple[McpServerSettings, dict[str, str]]:
        """Return the settings with placeholders substituted, and the user's environment.

        The secret values are also registered with `connection.log`, which redacts them.
        """
        connection = self.connection
        config = connection.config
        secret_names = {name: get_secret_name(connection.name, name) for name in config.get_placeholder_names("key")}
        secrets = {
            name: await connection.kit.secret_store.get_for_address(secret_name, get_mcp_address(config, name)) or ""
            for name, secret_name in secret_names.items()
        }
        if missing_name := next((name for name, value in secrets.items() if not value), None):
            raise ToolError(
                f"Its secret {missing_name} is not in the keyring. "
                f"Store it {_format_secret_hint(secret_names[missing_name])}."
            )
        variable_names = config.get_placeholder_names("env")
        environment = await connection.environment.get_variables() if config.command or variable_names else {}
        if unset_names := set(variable_names) - set(environment):
            raise ToolError(f"The environment variable {min(unset_names)} is not set. Set it, and start Sayso again.")
        config = substitute_placeholders(config, secrets, environment)
        named_values = (config.env | config.headers | {name: environment[name] for name in variable_names}).items()
        connection.log.keyring_secrets = [value for name, value in secrets.items() if SECRET_NAME_PATTERN.search(name)]
        connection.log.possible_secrets = [
            *secrets.values(),
            *(value for name, value in named_values if SECRET_NAME_PATTERN.search(name)),
        ]
        return config, environment

    async def _create_auth(self, url: str) -> httpx2.Auth:
        connection = self.connection
        address = get_mcp_address(connection.config)
        with suppress(KeyringError):  # a server that needs no token must work without a keyring
            if token := await connection.kit.secret_store.get_for_address(get_secret_name(connection.name), address):
                token = re.sub(r"(?i)^bearer\s+", "", token)  # services often display the token with its scheme
                connection.log.keyring_secrets.append(token)
                return oauth.BearerAuth(token, allow_insecure_http=True)  # the user chose both token and address
        return await remote.create_browser_auth(
            connection.name, connection.config, url, store=connection.token_store, handler=self._sign_in
        )

    async def _sign_in(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        """Run the OAuth flow in the browser, but only if the user has just requested or approved it."""
        if self.client:
            await self.connection.sign_in_during_call(partial(oauth.authorize_in_browser, auth, challenge))
        elif self.may_sign_in:
            self._startup_scope.deadline = float("inf")  # the OAuth flow has its own timeout
            self.connection.set_state("in browser")
            await oauth.authorize_in_browser(auth, challenge)
            self._startup_scope.deadline = anyio.current_time() + STARTUP_TIMEOUT_SECONDS
        else:
            raise SignInRequiredError

    def _create_client(self, transport: Any, mode: str) -> Client:
        return Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="Sayso", version=__version__),
            elicitation_callback=lambda context, params: self.connection.handle_elicitation(params),
            message_handler=self._handle_notification,
            middleware=[self._intercept_request],
            validate_tool_results=False,  # the call has already run, and its text is still useful
        )

    async def _intercept_request(self, message: Any, send: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
        """SDK middleware that repairs malformed results and applies `PROBE_TIMEOUT_SECONDS` to discovery."""
        if message.method == "tools/list":
            return listing.repair_tool_page(await send(message))
        if message.method == "tools/call":
            return content.repair_call_result(await send(message))
        if message.method == "server/discover" and not self._remote and not self._has_probe_timed_out:
            with anyio.move_on_after(PROBE_TIMEOUT_SECONDS):
                return await send(message)
            self._has_probe_timed_out = True
            raise MCPError(types.REQUEST_TIMEOUT, "No answer")
        return await send(message)

    async def _keep_lists_refreshed(self, client: Client) -> None:
        """Reload the server's lists after each change notification, until the session is cancelled."""
        connection = self.connection
        capabilities = client.server_capabilities
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._subscribe_to_changes, client)
            delay_seconds = 0.0
            while True:
                self._lists_changed.clear()
                are_tools_required = bool(capabilities.tools) and not self.client
                tools = await (
                    listing.fetch_all_pages(client, "tools")
                    if are_tools_required
                    else _try_list_entries(client, "tools")
                )
                if tools is not None:
                    connection.tools = await run_in_thread(listing.build_server_tools, tools, connection.fingerprint)
                self._startup_scope.deadline = float("inf")
                self.client = client
                self.startup_finished.set()
                if not self._lists_changed.is_set():
                    self.lists_refreshed.set()
                connection.set_state("ready")
                if capabilities.prompts or capabilities.resources:
                    task_group.start_soon(self._load_prompts_and_resources, client)
                refresh_time = anyio.current_time()
                await self._lists_changed.wait()
                # Debounce bursts of notifications, with exponential backoff if they do not stop.
                delay_seconds = 0.05 if anyio.current_time() - refresh_time > 0.2 else min(2 * delay_seconds + 0.02, 10)
                await asyncio.sleep(delay_seconds)

    async def _load_prompts_and_resources(self, client: Client) -> None:
        connection = self.connection
        capabilities = client.server_capabilities
        if capabilities.prompts:
            connection.prompts = await _try_list_entries(client, "prompts") or []
        if capabilities.resources:
            connection.resources = await _try_list_entries(client, "resources") or []
            connection.resource_templates = await _try_list_entries(client, "resource_templates") or []
        connection.on_change()

    async def _subscribe_to_changes(self, client: Client) -> None:
        """Subscribe to list changes. A legacy server rejects the subscription and sends notifications regardless."""
        with suppress(Exception):
            subscription = client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            )
            async with subscription as changes:
                async for _ in changes:
                    self._invalidate_lists()

    async def _handle_notification(self, message: Any) -> None:
        if getattr(message, "method", "").endswith("/list_changed"):
            self._invalidate_lists()
        elif isinstance(message, types.LoggingMessageNotification):
            self.connection.log.append_output(
                f"{message.params.level}: {message.params.data}\n".encode(errors="replace")
            )

    def _invalidate_lists(self) -> None:
        if not self.is_closed:
            self._lists_changed.set()
            self.lists_refreshed.clear()

    def _handle_disconnect(self, reason: str) -> None:
        if self._disconnect_reason != stdio.OVERSIZE_REASON:
            self._disconnect_reason = reason
        # A disconnect during the handshake is not final, because another transport candidate may succeed.
        if self.client or reason == stdio.OVERSIZE_REASON:
            self._close_with_error(self._append_log_tail(reason))

    def _close_with_error(self, error_message: str, needs_sign_in: bool = False) -> None:
        if not self.is_closed:
            self.request_close()
            self.connection.set_state("sign-in" if needs_sign_in else "failed", error_message)

    def _append_log_tail(self, reason: str) -> str:
        # Indented lines, such as traceback frames, are omitted.
        unindented_lines = [line for line in self.connection.log.text.splitlines() if line[:1].strip()]
        log_tail = "\n".join(unindented_lines[-4:])[-600:]
        return f"{reason}. Its last output:\n{log_tail}" if log_tail else f"{reason}. Check its command or address."


async def _try_list_entries(client: Client, kind: str) -> list[Any] | None:
    """Return the entries of an optional list, or None if the request fails or times out."""
    with anyio.move_on_after(10), suppress(MCPError, ValueError, oauth.OAuthError):
        return await listing.fetch_all_pages(client, kind)
    return None


def _format_secret_hint(secret_name: str) -> str:
    return f"in Connections, or with `sayso key set {secret_name}`"


def _unwrap_exception_group(error: BaseException) -> BaseException:
    return _unwrap_exception_group(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
