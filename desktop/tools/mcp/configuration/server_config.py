"""Fingerprinting, display and placeholder substitution for a server's settings."""

import hashlib
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field

from desktop.tools.mcp.configuration.secrets import SECRET_NAME_PATTERN
from desktop.tools.mcp.settings import PLACEHOLDER_PATTERN, McpServerSettings

# Reserved secret names, stored as `mcp/<server>/<name>`.
CLIENT_SECRET_NAME = "client_secret"
SIGN_IN_SECRET_NAME = "sign-in"


@dataclass(frozen=True)
class McpServerDraft:
    """A parsed server configuration that the user has not yet approved."""

    name: str
    config: McpServerSettings
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # by name; "" names the bearer token

    @property
    def missing_secrets(self) -> list[str]:
        return [name for name in self.config.get_placeholder_names("key") if name not in self.secrets]

    @property
    def preview_text(self) -> str:
        """The command or URL to review. A secret is masked only if its name or its format identifies it as one."""
        visible_secrets = {
            name: value
            for name, value in self.secrets.items()
            if not SECRET_NAME_PATTERN.search(name) and not re.fullmatch(r"\w[\w=+-]*|\w+://\S+@\S+", value)
        }
        return describe_server(substitute_placeholders(self.config, visible_secrets, {}))


def get_secret_name(server: str, name: str = "") -> str:
    return f"mcp/{server}/{name}" if name else f"mcp/{server}"


def compute_json_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def compute_fingerprint(config: McpServerSettings) -> str:
    """Return a digest of the fields that determine which program or service `config` connects to.

    Stored grants contain this digest, so a changed or added key revokes every one of them.
    """
    return compute_json_digest(
        {
            "command": config.command,
            "args": config.args,
            "env": config.env,
            "cwd": config.cwd,
            "url": config.url,
            "headers": config.headers,
            "transport": config.transport,
            "client_id": config.client_id,
            "issuer": config.issuer,
            "client_metadata_url": config.client_metadata_url,
        }
    )


def substitute_placeholders(
    config: McpServerSettings, keys: Mapping[str, str], environment: Mapping[str, str]
) -> McpServerSettings:
    """Return a copy of `config` with placeholders replaced. A placeholder without a value is left unchanged."""

    def substitute(text: str) -> str:
        return PLACEHOLDER_PATTERN.sub(
            lambda match: (keys if match[1] == "key" else environment).get(match[2], match[0]), text
        )

    # `dataclasses.replace` would run validation, which rejects literal secrets.
    result = copy(config)
    vars(result).update(
        args=tuple(map(substitute, config.args)),
        env={name: substitute(value) for name, value in config.env.items()},
        url=substitute(config.url),
        headers={name: substitute(value) for name, value in config.headers.items()},
    )
    return result


def describe_server(config: McpServerSettings) -> str:
    """Return the exact command line or URL of `config`, with its variables or headers on separate lines."""
    if config.url:
        return "\n".join([config.url, *(f"{name}: {value}" for name, value in config.headers.items())])
    quote_arguments = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    lines = [f"cd {quote_arguments([config.cwd])}"] if config.cwd else []
    lines += [f"{name}={quote_arguments([value])}" for name, value in config.env.items()]
    return "\n".join([*lines, quote_arguments([config.command, *config.args])])
