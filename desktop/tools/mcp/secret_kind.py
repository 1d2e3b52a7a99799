"""Registers the tokens and secret variables of MCP servers with `sayso key`."""

from desktop.settings.schema import Settings
from desktop.settings.secret_kinds import SecretKind
from desktop.settings.secret_store import SecretStore
from desktop.tools.mcp.configuration.server_config import SIGN_IN_SECRET_NAME, get_secret_name
from desktop.tools.mcp.settings import MCP_SECTION, get_mcp_address


class McpSecretKind(SecretKind):
    prefix = "mcp"

    def get_address(self, settings: Settings, name: str) -> str | None:
        servers = settings.get_section(MCP_SECTION)
        if name in servers:
            return get_mcp_address(servers[name])
        server_name, _, secret_name = name.rpartition("/")
        return get_mcp_address(servers[server_name], secret_name) if server_name in servers else None

    def delete_secret(self, secret_store: SecretStore, name: str) -> None:
        super().delete_secret(secret_store, name)
        # Also delete the key that decrypts the server's OAuth tokens.
        secret_store.delete_secret_blocking(get_secret_name(name, SIGN_IN_SECRET_NAME))
