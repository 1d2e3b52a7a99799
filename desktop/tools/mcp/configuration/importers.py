"""Parses server configurations from typed text, pasted JSON or another application's files, and extracts secrets."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

lazy import platformdirs

from desktop.agent.tool import ToolError, serialize_value
from desktop.settings.errors import InvalidSettingError
from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.mcp.configuration.secrets import SecretExtractor
from desktop.tools.mcp.configuration.server_config import McpServerDraft
from desktop.tools.mcp.settings import McpServerSettings

IMPORTABLE_APPS = ("Claude Desktop", "Cursor", "VS Code")
MAX_INPUT_CHARACTERS = 1_000_000
_EDITABLE_KEYS = ("command", "args", "env", "cwd", "url", "headers")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_STRING_OR_COMMENT_PATTERN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_STRING_OR_TRAILING_COMMA_PATTERN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])', re.DOTALL)


@dataclass
class ImportResult:
    """The servers that were parsed, and the reasons why others were skipped."""

    drafts: list[McpServerDraft] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)  # one for each server that was left out


def import_from_text(
    text: str, existing: Mapping[str, McpServerSettings], name: str = "", token: str = ""
) -> ImportResult:
    """Parse `text` as a command line, a URL or JSON. Raise `ToolError` with a user-facing message if it is invalid."""
    if not (text := text.strip()):
        raise ToolError("Type a command or an address, or paste a server's JSON.")
    if len(text) > MAX_INPUT_CHARACTERS:
        raise ToolError("That is too long. Paste only the part about MCP servers.")
    if re.match(r'[{\[]|//|/\*|"[^"]*"\s*:', text):
        entries = _extract_servers(_parse_jsonc(f"{{{text}}}" if text.startswith('"') else text), allow_unwrapped=True)
    else:
        entries = {"": {"url": text} if re.match(r"\w+://", text) else _parse_command_line(text)}
    if not entries:
        raise ToolError('That JSON names no server. It should look like {"mcpServers": {"name": {"command": …}}}.')
    if len(entries) == 1 and name.strip():
        entries = {name: entries.popitem()[1]}
    result = _build_drafts(entries, existing)
    if token.strip() and len(result.drafts) == 1 and result.drafts[0].config.url:
        result.drafts[0].secrets[""] = token.strip().removeprefix("Bearer ")
    return result


def format_config_json(config: McpServerSettings) -> str:
    """Return the editable fields of `config` as the JSON that `parse_edited_config` reads."""
    fields = {key: getattr(config, key) for key in _EDITABLE_KEYS} | {"type": config.transport}
    return json.dumps({key: value for key, value in fields.items() if value}, indent=2, ensure_ascii=False)


def parse_edited_config(name: str, config: McpServerSettings, text: str, token: str = "") -> ImportResult:
    """Apply the edited JSON `text` to `config`. Fields that are not editable keep their values."""
    result = import_from_text(text, {}, name, token)
    if len(result.drafts) > 1:
        raise ToolError("Give one server here, and add the others afterwards.")
    for draft in result.drafts[:]:
        changes = {key: getattr(draft.config, key) for key in (*_EDITABLE_KEYS, "transport")}
        result.drafts = [McpServerDraft(name, replace(config, **changes), draft.secrets)]
    return result


def import_from_app(app: str, existing: Mapping[str, McpServerSettings]) -> ImportResult:
    """Read the servers configured in `app`, with blocking I/O. Raise `ToolError` if there are none or on failure."""
    entries: dict[str, Any] = {}
    for path in (paths := get_app_config_paths(app)):
        try:
            if path.is_file() and (decoded := decode_text_file(path.read_bytes())) and decoded.text.strip():
                entries = _extract_servers(_parse_jsonc(decoded.text), allow_unwrapped=False) | entries
        except (OSError, ToolError) as error:
            raise ToolError(f"{path} cannot be read. {error}") from None
    if not entries:
        raise ToolError(f"{app} has no MCP servers in {paths[0]}.")
    return _build_drafts(entries, existing)


def get_app_config_paths(app: str) -> list[Path]:
    config_directory = platformdirs.user_config_path(roaming=True)
    return {
        "Claude Desktop": [config_directory / "Claude" / "claude_desktop_config.json"],
        "Cursor": [Path.home() / ".cursor" / "mcp.json"],
        "VS Code": [
            config_directory / "Code" / "User" / "mcp.json",
            config_directory / "Code" / "User" / "settings.json",
        ],
    }[app]


def _parse_jsonc(text: str) -> Any:
    """Parse JSON that may contain comments and trailing commas."""
    for pattern in (_STRING_OR_COMMENT_PATTERN, _STRING_OR_TRAILING_COMMA_PATTERN):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ToolError(f"The JSON has a mistake on line {error.lineno}: {error.msg}.") from None
    except ValueError, RecursionError:
        raise ToolError("The JSON is nested too deeply, or holds too long a number.") from None


def _extract_servers(data: Any, allow_unwrapped: bool) -> dict[str, Any]:
    """Return the server entries in `data` by name. With `allow_unwrapped`, the enclosing key is optional."""
    if not isinstance(data, dict):
        return {}
    for key in ("mcpServers", "servers", "mcp.servers"):
        if isinstance(data.get(key), dict):
            return dict(data[key])
    if nested := _extract_servers(data.get("mcp"), allow_unwrapped=False):
        return nested
    if allow_unwrapped and _is_server(data):
        return {serialize_value(data.get("name", "")): data}
    return {name: entry for name, entry in data.items() if allow_unwrapped and _is_server(entry)}


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and any(isinstance(entry.get(key), str) for key in ("command", *_URL_KEYS))


def _parse_command_line(text: str) -> dict[str, Any]:
    try:
        tokens = shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text.replace("\\\n", " "))
    except ValueError:
        raise ToolError("The command has a quote that is never closed.") from None
    env = {}
    while len(tokens) > 1 and re.match(r"\w+=", tokens[0]):
        name, _, value = tokens.pop(0).partition("=")
        env[name] = value
    return {"command": tokens[0], "args": tokens[1:], "env": env}


def _build_drafts(entries: Mapping[str, Any], existing: Mapping[str, McpServerSettings]) -> ImportResult:
    result = ImportResult()
    used_names = set(existing)
    for requested_name, entry in entries.items():
        try:
            draft = _build_draft(entry)
        except (InvalidSettingError, ToolError) as error:
            result.error_messages.append(
                f"{requested_name or 'The server'} was left out: {str(error).strip().rstrip('.')}."
            )
            continue
        name = stem = (
            re.sub(r"[^\w.-]+", "-", requested_name or _derive_server_name(draft.config)).strip("-") or "server"
        )
        if name in existing and replace(existing[name], enabled=draft.config.enabled, tools_off=()) == draft.config:
            result.error_messages.append(f"{name} is already here.")
            continue
        suffix_number = 1
        while name in used_names:
            suffix_number += 1
            name = f"{stem}-{suffix_number}"
        used_names.add(name)
        result.drafts.append(replace(draft, name=name))
    return result


def _build_draft(entry: Any) -> McpServerDraft:
    if not _is_server(entry):
        raise ToolError("it has neither a command nor a url")
    if entry.get("envFile"):
        raise ToolError("Sayso does not read its envFile, so paste it with those values under env")
    for key, expected_type, type_description in (
        ("args", list, "a list"),
        ("env", dict, "a table"),
        ("headers", dict, "a table"),
    ):
        if not isinstance(entry.get(key) or expected_type(), expected_type):
            raise ToolError(f"its {key} must be {type_description}")
    extractor = SecretExtractor()
    enabled = entry.get("disabled") is not True
    if url := next(filter(None, map(entry.get, _URL_KEYS)), ""):
        headers = {
            name: _convert_placeholders(value, convert_variables=True)
            for name, value in (entry.get("headers") or {}).items()
        }
        url = extractor.extract_from_text(_convert_placeholders(url, convert_variables=True))
        transport: Any = "sse" if entry.get("type") == "sse" else ""
        config = McpServerSettings(
            url=url, headers=extractor.extract_from_headers(headers), transport=transport, enabled=enabled
        )
        return McpServerDraft("", config, extractor.values)
    command = _convert_placeholders(entry["command"])
    if " " in command.strip() and not entry.get("args") and not os.path.exists(os.path.expanduser(command)):
        parsed_command = _parse_command_line(command)
        entry = entry | parsed_command | {"env": parsed_command["env"] | (entry.get("env") or {})}
        command = parsed_command["command"]
    env = {
        name: _convert_placeholders(value, convert_variables=True)
        for name, value in (entry.get("env") or {}).items()
        if value is not None
    }
    env = extractor.extract_from_mapping(env)
    args = extractor.extract_from_arguments([_convert_placeholders(argument) for argument in entry.get("args") or ()])
    return McpServerDraft(
        "",
        McpServerSettings(command, args, env, cwd=_convert_placeholders(entry.get("cwd") or ""), enabled=enabled),
        extractor.values,
    )


def _convert_placeholders(value: object, convert_variables: bool = False) -> str:
    """Translate other applications' placeholders in `value` to Sayso's syntax.

    `${NAME}` becomes `${env:NAME}` only with `convert_variables`, because in an argument the program may expand it
    itself.
    """
    text = serialize_value(value).replace("${userHome}", str(Path.home())).replace("${input:", "${key:")
    text = text.replace("${pathSeparator}", os.sep).replace("${/}", os.sep)
    if "${workspaceFolder" in text:
        raise ToolError("Sayso has no ${workspaceFolder}, so paste it with a real folder in that place")
    if "\0" in text or re.search("[\ud800-\udfff]", text):
        raise ToolError("it holds a character that no command or address can")
    return re.sub(r"\$\{(\w+)\}", r"${env:\1}", text) if convert_variables else text


def _derive_server_name(config: McpServerSettings) -> str:
    """Return a default name: "notes" for `npx -y @scope/server-notes@2`, "example" for https://mcp.example.org."""
    if config.url:
        try:
            host = urlsplit(config.url).hostname or ""
        except ValueError:
            return ""
        return "" if not re.search("[a-z]", host) else host.split(".")[-2:][0]
    is_package_runner = re.fullmatch(r"npx|bunx|uvx?|pipx|node|deno|python[\d.]*|docker", Path(config.command).stem)
    positional_arguments = (
        argument for argument in config.args if is_package_runner and not re.match(r"-|run$|\$|\w+=|[A-Z_]+$", argument)
    )
    package = next(positional_arguments, config.command)
    parts = re.split(r"[-_]", Path(re.sub(r"(?<=.)(@|==).*", "", package)).stem)
    return "-".join(part for part in parts if part not in ("mcp", "server")) or package.lstrip("@").split("/")[0]
