import json

import pytest

from desktop.agent.tool import ToolError
from desktop.settings.file import SettingsError, SettingsFile
from desktop.tools.mcp.configuration.importers import get_app_config_paths, import_from_app, import_from_text
from desktop.tools.mcp.configuration.server_config import substitute_placeholders
from desktop.tools.mcp.settings import McpServerSettings
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.tools.registry import iter_settings_sections
from tests.support.mcp_fixtures import FakeMcpServer

NOTES_SERVER = {"command": "npx", "args": ["-y", "@scope/server-notes@2"]}
SECRET = "dummy0123456789abcdef0123456789abcdef"


@pytest.mark.parametrize(
    "text",
    [
        "npx -y @scope/server-notes@2",
        "  npx -y \\\n '@scope/server-notes@2'\n",
        json.dumps({"mcpServers": {"notes": NOTES_SERVER}}),
        json.dumps({"mcp": {"servers": {"notes": NOTES_SERVER | {"type": "stdio"}}}}),
        json.dumps({"notes": NOTES_SERVER}),
        json.dumps(NOTES_SERVER),
        json.dumps({"notes": {"command": "npx -y @scope/server-notes@2"}}),
        f'"notes": {json.dumps(NOTES_SERVER)},',
        f'// mine\n{{"servers": {{ /* "a" */ "notes": {json.dumps(NOTES_SERVER)}, }},\n}}',
    ],
)
def test_every_input_format_produces_the_same_config(text):
    (draft,) = import_from_text(text, {}).drafts
    assert (draft.name, draft.config) == ("notes", McpServerSettings("npx", ("-y", "@scope/server-notes@2")))


@pytest.mark.parametrize(
    "entry",
    [
        NOTES_SERVER | {"env": {"GITHUB_PAT": SECRET}},
        NOTES_SERVER | {"env": {"WHATEVER": SECRET}},
        NOTES_SERVER | {"env": {"DATABASE": f"postgres://me:{SECRET}@localhost/db"}},
        NOTES_SERVER | {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {SECRET}"})}},
        NOTES_SERVER | {"env": {"API_KEYS": f"~{SECRET}"}},
        {"command": "x", "args": ["--api-key", SECRET]},
        {"command": "x", "args": ["--bearer", SECRET, f"--password=a;b& {SECRET}"]},
        {"command": "x", "args": [f"--access-token={SECRET}", "-e", f"API_KEY=other{SECRET}"]},
        {"command": "x", "args": ["--header", f"Authorization: Bearer {SECRET}"]},
        {"command": "x", "args": [f"postgres://me:{SECRET}@localhost/db", f"ghp_{SECRET}"]},
        {"url": f"https://example.org/mcp?apiKey={SECRET}&mode=a"},
        {"url": f"https://example.org/s/{SECRET}/mcp"},
        {"url": "https://example.org", "headers": {"X-Api-Key": SECRET, "Authorization": f"Basic {SECRET}"}},
    ],
)
def test_secret_extraction_and_substitution_round_trip(entry):
    (draft,) = import_from_text(json.dumps(entry), {}).drafts
    assert SECRET not in repr(draft)
    assert not draft.missing_secrets
    restored_config = substitute_placeholders(draft.config, draft.secrets, {})
    assert {key: json.loads(json.dumps(getattr(restored_config, key))) for key in entry} == entry


def test_non_secrets_are_not_extracted_and_possible_code_is_never_masked():
    env = {"PATH": "/opt/a1b2c3d4e5f6a7b8c9d0e1f2/bin", "MODE": "fast", "KEYBOARD": "de"}
    (draft,) = import_from_text(json.dumps({"command": "x", "args": ["--key-file", "/a"], "env": env}), {}).drafts
    assert not draft.secrets
    (draft,) = import_from_text("NODE_OPTIONS='--require=/tmp/other.js?token=1' API_KEY=dummy node a.js", {}).drafts
    assert draft.preview_text == "NODE_OPTIONS='--require=/tmp/other.js?token=1'\nAPI_KEY='${key:API_KEY}'\nnode a.js"
    (draft,) = import_from_text("sh -c 'token=1;touch${IFS}file'", {}).drafts
    assert "touch${IFS}file" in draft.preview_text


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "Type a command"),
        ('{"mcpServers":\n{"a" 1}}', "mistake on line 2"),
        ("[" * 100_000, "nested too deeply"),
        ('{"theme": "dark"}', "names no server"),
        ("run 'this", "never closed"),
        ("x" * 1_000_001, "too long"),
    ],
    ids=range(6),
)
def test_bad_text_is_explained(text, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        import_from_text(text, {})


def test_invalid_servers_are_skipped_and_existing_ones_are_not_overwritten():
    servers = {
        "a": NOTES_SERVER,
        "b": NOTES_SERVER,
        "c": {"url": "ftp://x"},
        "d": NOTES_SERVER | {"cwd": "${workspaceFolder}"},
        "e": 7,
    }
    existing = {"a": McpServerSettings("other"), "b": McpServerSettings("npx", tuple(NOTES_SERVER["args"]))}
    result = import_from_text(json.dumps({"mcpServers": servers}), existing)
    assert [draft.name for draft in result.drafts] == ["a-2"]
    assert [message[0] for message in result.error_messages] == list("bcde")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_another_apps_file_is_read_with_its_placeholders(encoding):
    with pytest.raises(ToolError, match="has no MCP servers"):
        import_from_app("VS Code", {})
    remote_entry = {
        "type": "sse",
        "url": "https://example.org",
        "headers": {"Authorization": "Bearer ${input:gh-token}"},
    }
    (path := get_app_config_paths("VS Code")[0]).parent.mkdir(parents=True)
    path.write_text(
        json.dumps({"servers": {"café": remote_entry}}, indent=2, ensure_ascii=False), encoding, newline="\r\n"
    )
    (draft,) = import_from_app("VS Code", {}).drafts
    assert (draft.name, draft.config.transport, draft.missing_secrets) == ("café", "sse", ["gh-token"])


async def test_added_secrets_reach_the_server_and_the_keyring_but_no_file(harness, keyring):
    fake_server = FakeMcpServer(harness.home)
    entry = fake_server.config | {"env": {"API_KEY": SECRET}}
    toolbox = await harness.assistant.get_toolbox(McpToolbox)
    assert await toolbox.add_servers(import_from_text(json.dumps({"q": entry}), {}).drafts)
    await harness.close()
    toolbox = await harness.assistant.get_toolbox(McpToolbox)
    assert (await toolbox.run_diagnostics())[0].is_ok
    assert fake_server.start_records[-1]["environment"]["API_KEY"] == SECRET
    assert SECRET not in harness.settings_path.read_text()
    await toolbox.remove_server("q")
    assert await harness.assistant.secret_store.get_secret("mcp/q/API_KEY") is None
    assert not fake_server.live_process_ids
    harness.configure_settings(mcp={"q": fake_server.config | {"env": {"API_KEY": "${key:API_KEY}"}}})
    assert "sayso key set mcp/q/API_KEY" in (await toolbox.run_diagnostics())[0].message


@pytest.mark.parametrize(
    ("table", "expected_error"),
    [
        ({}, "either a command or a url"),
        ({"url": "example.org"}, "starting with http"),
        ({"url": "https://example.org", "headers": {"Authorization": "Bearer x"}}, "must not hold a token"),
    ],
)
def test_bad_settings_are_explained(cli_harness, table, expected_error):
    cli_harness.configure_settings(mcp={"a": table})
    with pytest.raises(SettingsError, match=expected_error):
        SettingsFile(cli_harness.settings_path, iter_settings_sections).load_settings()
