import json
import shlex

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from desktop.tools.mcp.settings import MCP_SECTION
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.ui.pages.connections.page import ConnectionsPage
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from tests.support import mcp_fixtures
from tests.support.app_harness import wait_until
from tests.support.mcp_fixtures import (
    MODERN_SERVER_COMMAND,
    FakeMcpServer,
    build_tool_definition,
    choose_menu_entry,
    connect_mcp_servers,
    install_npm_package,
    run_http_server,
)
from tests.support.model_steps import build_call
from tests.support.window_driver import open_page, open_window


async def test_full_command_is_reviewed_before_the_server_first_starts(harness, keyring):
    server = FakeMcpServer(harness.home)
    command = shlex.join([server.config["command"], *server.config["args"], "<b>\u202e"])
    async with open_page(harness, ConnectionsPage) as page:
        await page.wait_for_text("No servers yet")
        for button in ("Cancel", "Add and start"):
            await page.click("Add a server")
            await page.set_text("Command, address or JSON", '{"mcpServers": {')
            await page.click("Continue")
            await page.wait_for_text("mistake on line 1")
            await page.set_text("Command, address or JSON", f"API_KEY=dummy-secret {command}")
            await page.set_text("Name", "my notes")
            await page.click("Continue")
            await page.wait_for_text(command.replace("\u202e", "⟨U+202E⟩"))
            assert not server.start_records
            assert not harness.assistant.settings.load_settings().get_section(MCP_SECTION)
            assert "dummy-secret" not in page.text
            await page.click(button)
        await page.wait_for_text("Connected")
        assert server.start_records[0]["environment"]["API_KEY"] == "dummy-secret"
        assert "dummy-secret" not in harness.settings_path.read_text()

        await choose_menu_entry(page, "More for my-notes", "Edit…")
        source = json.loads((await page.wait_for_widget("Command, address or JSON")).toPlainText())
        await page.set_text("Command, address or JSON", json.dumps(source | {"args": [*server.config["args"], "new"]}))
        await page.click("Continue")
        await page.click("Save and start")
        await wait_until(lambda: server.start_records[-1]["arguments"] == ["new"])
        assert server.start_records[-1]["environment"]["API_KEY"] == "dummy-secret"

        await choose_menu_entry(page, "More for my-notes", "Remove…")
        await page.click("Remove")
        await page.wait_for_text("No servers yet")
        assert not server.live_process_ids
        assert await harness.assistant.secret_store.get_secret("mcp/my-notes/API_KEY") is None


async def test_tool_and_server_can_be_disabled(harness):
    server = FakeMcpServer(harness.home, tools=[build_tool_definition("one"), build_tool_definition("two")])
    harness.configure_settings(mcp={"q": server.config})
    async with open_page(harness, ConnectionsPage) as page:
        toolbox = await harness.assistant.get_toolbox(McpToolbox)
        await page.click("Tools of q")
        (await page.wait_for_widget("Tool switches of q")).item(0).setCheckState(Qt.CheckState.Unchecked)
        await wait_for_pending_saves(harness.assistant.settings)
        assert (await page.wait_for_widget("Tools of q")).text() == "2 tools, 1 off"
        await harness.run_turn("Hi.", "Hello.")
        assert [name for name in harness.server.requests[0].tools if "__" in name] == ["q__two"]
        await page.click("Use q")
        await wait_until(lambda: not server.live_process_ids)
        assert "Off" in page.text
        assert not toolbox.tools()


async def test_failed_server_shows_its_error_and_log_and_can_be_restarted(harness):
    server = FakeMcpServer(harness.home)
    server.quirks_path.write_text("not JSON")
    harness.configure_settings(mcp={"q": server.config})
    async with open_page(harness, ConnectionsPage) as page:
        await page.wait_for_text("It ended with status 1")
        await page.click("Output of q")
        assert "JSONDecodeError" in (await page.wait_for_widget("What q printed")).toPlainText()
        server.set_quirks()
        await page.click("Start q again")
        await page.wait_for_text("Connected")
        assert "status 1" not in page.text


async def test_oauth_sign_in_sign_out_and_bearer_token(harness, monkeypatch):
    monkeypatch.setattr("webbrowser.open", mcp_fixtures.open_in_fake_browser)
    with run_http_server([*MODERN_SERVER_COMMAND, "http"]) as port:
        harness.configure_settings(mcp={"new": {"url": f"http://127.0.0.1:{port}/mcp"}})
        async with open_page(harness, ConnectionsPage) as page:
            await page.click("Sign in to new")
            await page.wait_for_text("Connected")
            await choose_menu_entry(page, "More for new", "Sign out")
            await page.wait_for_text("Needs sign-in")
            await choose_menu_entry(page, "More for new", "Change its secrets…")
            await page.set_text("Token", "dummy-token")
            await page.click("Save and restart")
            await page.wait_for_text("Connected")
            assert "only until Sayso quits" in page.text
        await harness.close()


async def test_tool_call_and_elicitation_form_are_answered_in_the_window(harness, request):
    script = install_npm_package("server-everything", request.config.outer_environment)
    await connect_mcp_servers(harness, all={"command": "node", "args": [script]})
    harness.server.enqueue_steps(build_call("all__trigger-elicitation-request"), "Thank you.")
    async with open_window(harness) as window:
        await window.send_message("Ask me.")
        await window.wait_for_text("Sayso cannot undo this.")
        await window.click("Approve")
        await window.set_text("String: Your full, legal name", "Test User")
        await window.click("Approve")
        await wait_until(lambda: len(harness.server.requests) == 2)
        assert "Name: Test User" in harness.server.requests[1].results[0]


async def test_resource_can_be_attached_and_a_leading_slash_can_start_a_path(harness, request):
    script = install_npm_package("server-everything", request.config.outer_environment)
    toolbox = await connect_mcp_servers(harness, all={"command": "node", "args": [script]})
    await wait_until(lambda: toolbox.connections["all"].resource_templates)
    async with open_window(harness) as window:
        await window.click("Attach from a connection")
        await window.set_text("Find something to attach", "architecture")
        QTest.keyClick(await window.wait_for_widget("Find something to attach"), Qt.Key.Key_Return)
        (attachment,) = await wait_until(lambda: window.root.chat_pane.composer.attachments)
        assert "# Everything Server" in attachment.text

        message_editor = await window.wait_for_widget("Message")
        QTest.keyClicks(message_editor, "/")
        await window.set_text("Find a command", "srv/notes is full")
        QTest.keyClick(await window.wait_for_widget("Find a command"), Qt.Key.Key_Return)
        await wait_until(lambda: message_editor.toPlainText() == "/srv/notes is full")
