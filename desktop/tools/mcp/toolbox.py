"""The toolbox for the tools, prompts and resources of the configured MCP servers.

The SDK takes about a second to import, so it is loaded only when a server is configured.
"""

import asyncio
import importlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property

from desktop.agent.history import History, HistoryView
from desktop.agent.messages import ContextMessage
from desktop.agent.tool import Tool
from desktop.common.formatting import format_count
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.settings.secret_store import KeyringError
from desktop.store.database import StoreError
from desktop.tools.mcp.configuration.server_config import (
    CLIENT_SECRET_NAME,
    SIGN_IN_SECRET_NAME,
    McpServerDraft,
    compute_fingerprint,
    get_secret_name,
)
from desktop.tools.mcp.secret_kind import McpSecretKind
from desktop.tools.mcp.settings import MCP_SECTION, McpServerSettings, get_mcp_address
from desktop.tools.toolbox import DiagnosticResult, Kit, Shortcut, Toolbox, build_unknown_tool_finding
lazy from desktop.tools.mcp.calls import build_tools, revoke_stale_grants
lazy from desktop.tools.mcp.connection import McpConnection
lazy from desktop.tools.mcp.shortcuts import build_shortcuts
lazy from desktop.tools.mcp.transport.process import UserEnvironment


class McpToolbox(Toolbox):
    """Owns one `McpConnection` for each enabled server in the settings."""

    settings_sections = (MCP_SECTION,)
    secret_kinds = (McpSecretKind(),)

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self.connections: dict[str, McpConnection] = {}
        self.listeners: list[Callable[[], None]] = []  # called when a server's state or lists change
        self._tools: list[Tool] | None = []
        self._sync_lock = asyncio.Lock()
        self._is_closed = False

    def tools(self) -> Sequence[Tool]:
        if self._tools is None:
            self._tools = build_tools(list(self.connections.values()))
        return self._tools

    def get_shortcuts(self) -> Sequence[Shortcut]:
        if not self.connections:
            return ()
        return [shortcut for connection in self.connections.values() for shortcut in build_shortcuts(connection)]

    async def start(self) -> None:
        """Open and close connections to match the settings, without waiting for servers to start."""
        async with self._sync_lock:
            enabled_servers = {
                name: config
                for name, config in self.kit.settings.current.get_section(MCP_SECTION).items()
                if config.enabled and not self._is_closed
            }
            if not self.connections:
                if not enabled_servers:
                    return
                await run_in_thread(_import_sdk)
            previous_connections, self.connections = self.connections, {}
            for name, config in enabled_servers.items():
                if name in previous_connections and previous_connections[name].fingerprint == compute_fingerprint(
                    config
                ):
                    self.connections[name] = previous_connections.pop(name)
                    self.connections[name].config = config
                else:
                    self.connections[name] = McpConnection(
                        name, config, self.kit, environment=self._environment, on_change=self._notify_listeners
                    )
                    self.connections[name].start_after(previous_connections.get(name))
            for connection in previous_connections.values():
                connection.request_close()
            self._notify_listeners()
            await asyncio.gather(*(connection.wait_closed() for connection in previous_connections.values()))

    def has_tool(self, name: str) -> bool:
        for server_name in self.kit.settings.current.get_section(MCP_SECTION):
            if name.startswith(prefix := f"{server_name}__"):
                connection = self.connections.get(server_name)
                if not (connection and connection.tools) or name.removeprefix(prefix) in connection.tools:
                    return True  # a server that has listed no tools yet may have any
        return super().has_tool(name)

    async def before_turn(self, history: History) -> None:
        await self.start()
        await asyncio.gather(*(connection.wait_briefly_for_tools() for connection in self.connections.values()))

    async def get_context_notes(self, history: HistoryView) -> Sequence[ContextMessage]:
        # Only server names are included, because a server's error text is untrusted.
        unavailable_names = [
            connection.name
            for connection in self.connections.values()
            if not connection.tools and connection.state in ("starting", "failed")
        ]
        if unavailable_names:
            text = f"These MCP servers are not running, so their tools are missing: {', '.join(unavailable_names)}."
            return [ContextMessage(f"{text} The Connections page and `sayso doctor` say why.", topic="mcp")]
        if any(isinstance(message, ContextMessage) and message.topic == "mcp" for message in history.messages):
            return [ContextMessage("No MCP server is down now.", topic="mcp")]
        return ()

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        await self.start()
        await asyncio.gather(*(connection.wait_for_startup() for connection in self.connections.values()))
        return [
            DiagnosticResult(
                f"MCP server {connection.name}",
                connection.state == "ready",
                connection.error_message or f"{format_count(len(connection.tools), 'tool')}.",
            )
            for connection in self.connections.values()
        ] + [
            build_unknown_tool_finding(f"mcp.{connection.name}.tools_off", tool_name, connection.tools)
            for connection in self.connections.values()
            for tool_name in connection.config.tools_off
            if connection.tools and tool_name not in connection.tools
        ]

    async def close(self) -> None:
        self._is_closed = True
        await self.start()

    async def add_servers(self, drafts: Sequence[McpServerDraft]) -> bool:
        """Save and start the reviewed `drafts`. Return False if their secrets could be stored only in memory."""
        are_secrets_persistent = True
        for draft in drafts:
            previous_config = self.kit.settings.current.get_section(MCP_SECTION).get(draft.name)
            if (
                previous_config
                and previous_config.url
                and get_mcp_address(previous_config) != get_mcp_address(draft.config)
            ):
                await self._delete_secrets(draft.name, [""])  # a token must not be sent to another origin
            retained_secrets = await self._read_retained_secrets(previous_config, draft) if previous_config else {}
            for name, secret in (retained_secrets | draft.secrets).items():
                are_secrets_persistent &= await self.store_secret(draft.name, name, secret, draft.config)
        default_values = asdict(McpServerSettings(url="https://localhost")) | {"url": ""}
        tables = {
            draft.name: {key: value for key, value in asdict(draft.config).items() if value != default_values[key]}
            for draft in drafts
        }
        await run_in_thread(self.kit.settings.update_settings, {("mcp", name): table for name, table in tables.items()})
        previous_connections = [self.connections.get(draft.name) for draft in drafts if draft.secrets]
        await self.start()
        for connection in self.connections.values():
            if connection in previous_connections:  # only its secrets have changed
                connection.restart_session()
        return are_secrets_persistent

    async def store_secret(self, server: str, name: str, secret: str, config: McpServerSettings | None = None) -> bool:
        """Store `secret`, which is the bearer token if `name` is empty.

        Return False if there is no keyring and it was stored only in memory.
        """
        config = config or self.kit.settings.current.get_section(MCP_SECTION).get(server)
        address = get_mcp_address(config, name) if config else None
        try:
            await self.kit.secret_store.set_secret(get_secret_name(server, name), secret, address)
        except KeyringError:
            self.kit.secret_store.store_in_memory(get_secret_name(server, name), secret, address)
            return False
        return True

    async def remove_server(self, server: str) -> None:
        """Delete the settings, secrets and sign-in of `server`."""
        config = self.kit.settings.current.get_section(MCP_SECTION)[server]
        await run_in_thread(self.kit.settings.update_settings, {("mcp", server): None})
        await self.start()
        await self._delete_secrets(
            server,
            [
                *config.get_placeholder_names("key"),
                *(("", CLIENT_SECRET_NAME, SIGN_IN_SECRET_NAME) if config.url else ()),
            ],
        )

    async def sign_out(self, server: str) -> None:
        """Delete the bearer token and sign-in of `server`, then reconnect."""
        await self._delete_secrets(server, ["", SIGN_IN_SECRET_NAME])
        if connection := self.connections.pop(server, None):
            connection.request_close()
            await connection.wait_closed()
        await self.start()

    async def _read_retained_secrets(self, previous_config: McpServerSettings, draft: McpServerDraft) -> dict[str, str]:
        """Return the secrets to bind to a changed command line, which the user has reviewed. A new URL gets none."""
        secrets = {}
        if (
            previous_config.command
            and draft.config.command
            and get_mcp_address(previous_config) != get_mcp_address(draft.config)
        ):
            for name in draft.missing_secrets:
                with suppress(KeyringError):  # the server reports the missing secret when it starts
                    address = get_mcp_address(previous_config, name)
                    if secret := await self.kit.secret_store.get_for_address(
                        get_secret_name(draft.name, name), address
                    ):
                        secrets[name] = secret
        return secrets

    async def _delete_secrets(self, server: str, names: Sequence[str]) -> None:
        for name in names:
            with suppress(KeyringError):
                await self.kit.secret_store.delete_secret(get_secret_name(server, name))

    @cached_property
    def _environment(self) -> UserEnvironment:
        return UserEnvironment()

    def _notify_listeners(self) -> None:
        self._tools = None
        if self.connections:
            with suppress(StoreError):  # a stale grant still fails to match the new definition
                revoke_stale_grants(list(self.connections.values()), self.kit.grants)
        for listener in tuple(self.listeners):
            listener()


def _import_sdk() -> None:
    with pause_gc_for_import():
        # WORKAROUND: anyio imports its backend on first use, on the window's thread, and has no public preload.
        for module in ("anyio._backends._asyncio", "desktop.tools.mcp.calls", "desktop.tools.mcp.shortcuts"):
            importlib.import_module(module)
