"""The `[mcp.<name>]` settings section."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Literal

from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_addresses import normalize_url
from desktop.settings.section import SettingsSection

# Matches `${key:NAME}` (a keyring secret) or `${env:NAME}` in `args`, `url`, `env` or `headers`.
PLACEHOLDER_PATTERN = re.compile(r"\$\{(key|env):([\w.-]+)\}")

_ADDRESS_VARIABLE_PATTERN = re.compile(r"^\w*(URL|URI|HOST|HOSTNAME|ENDPOINT)=|://", re.IGNORECASE)


@dataclass(frozen=True)
class McpServerSettings:
    """The settings of one server: `command` for a local process, or `url` for a remote one."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    # "" tries streamable HTTP, then SSE.
    transport: Literal["", "http", "sse"] = ""
    client_id: str = ""  # with `issuer`, for a service that requires preregistered OAuth clients
    issuer: str = ""
    client_metadata_url: str = ""
    enabled: bool = True
    timeout: float = 60  # seconds that a call may go without an answer or a report of progress
    tools_off: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise InvalidSettingError("", "needs either a command or a url, and not both")
        if self.url and not re.match(r"https?://[^\s/]\S*$", self.url):
            raise InvalidSettingError("url", "must be the server's address, starting with http:// or https://")
        if any(
            name.lower() == "authorization" and not PLACEHOLDER_PATTERN.search(value)
            for name, value in self.headers.items()
        ):
            raise InvalidSettingError(
                "headers", "must not hold a token: store it in Settings or with `sayso key set mcp/<name>`"
            )
        if not all(text.isascii() and text.isprintable() for pair in self.headers.items() for text in pair):
            raise InvalidSettingError("headers", "may hold only plain ASCII, on one line")
        if bool(self.client_id) != bool(self.issuer):
            raise InvalidSettingError("", "needs both client_id and issuer, or neither")
        if not self.timeout:
            raise InvalidSettingError("timeout", "must be more than 0")

    def get_placeholder_names(self, source: Literal["key", "env"]) -> list[str]:
        """Return the distinct names in the `${key:...}` or `${env:...}` placeholders, according to `source`."""
        text = "\n".join([*self.args, *self.env.values(), self.url, *self.headers.values()])
        return list(dict.fromkeys(name for kind, name in PLACEHOLDER_PATTERN.findall(text) if kind == source))


MCP_SECTION = SettingsSection("mcp", dict[str, McpServerSettings])


def get_mcp_address(server: McpServerSettings, secret_name: str = "") -> str:
    """Return a remote server's origin, or a digest of a local server's command line and address variables."""
    if secret_name == "client_secret" and server.issuer:
        return normalize_url(server.issuer)
    if server.url:
        return normalize_url("/".join(server.url.split("/")[:3]))
    variables = {
        name: value for name, value in server.env.items() if _ADDRESS_VARIABLE_PATTERN.search(f"{name}={value}")
    }
    digest = hashlib.sha256(json.dumps([server.args, variables], sort_keys=True).encode()).hexdigest()
    return f"the program {server.command} (configuration {digest[:16]})"
