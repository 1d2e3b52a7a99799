import asyncio
import threading

import pytest

from desktop.application import provider_setup
from desktop.settings.schema import ProviderSettings
from desktop.tools.mcp.configuration.server_config import McpServerDraft
from desktop.tools.mcp.settings import MCP_SECTION, McpServerSettings
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.ui.pages.base import Page
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from desktop.ui.widgets.theme import theme
from tests.support.app_harness import wait_until
from tests.support.window_driver import open_page


@pytest.fixture
def release_writes(harness, monkeypatch):
    """An event that must be set before any settings write proceeds. A write on the UI thread fails."""
    release_event = threading.Event()
    update_settings = harness.assistant.settings.update_settings

    def update_when_released(changes):
        assert threading.current_thread() is not threading.main_thread()
        release_event.wait()
        return update_settings(changes)

    monkeypatch.setattr(harness.assistant.settings, "update_settings", update_when_released)
    yield release_event
    release_event.set()


async def test_queued_saves_build_on_each_other(harness, ui, release_writes):
    ui.root.open_page("Memory")
    await ui.click("Offer to remember things, each on a card")
    await ui.click("Recall notes in chats")
    assert harness.assistant.settings.current.tools_off == ()
    release_writes.set()
    await wait_for_pending_saves(harness.assistant.settings)
    assert harness.assistant.settings.current.tools_off == ("remember", "recall")


async def test_save_is_written_and_applied_after_its_page_is_closed(harness, ui, release_writes, monkeypatch):
    ui.root.open_page("General")
    await ui.wait_for_widget("Appearance")
    save_task = ui.root.page_panel.page.save_settings({("theme",): "dark"})
    ui.root.open_chat()
    await wait_until(save_task.cancelled)
    applied_themes = []
    monkeypatch.setattr(theme, "apply_theme", applied_themes.append)
    release_writes.set()
    await wait_until(lambda: "dark" in applied_themes)
    assert harness.assistant.settings.load_settings().theme == "dark"


async def test_failed_save_shows_its_error_and_does_not_block_later_saves(harness):
    async with open_page(harness, Page) as page:
        results = await asyncio.gather(
            *(page.root.save_settings({("max_steps",): value}) for value in ("many", 7, "few"))
        )
        assert results == [False, True, False]
        assert "Not saved: max_steps must be a whole number" in page.text
        assert harness.assistant.settings.current.max_steps == 7


async def test_provider_setup_writes_on_a_worker_thread(harness, release_writes):
    release_writes.set()
    await provider_setup.save_provider(harness.assistant, "extra", ProviderSettings(base_url=harness.server.url))
    assert "extra" in harness.assistant.settings.current.providers
    await provider_setup.remove_provider(harness.assistant, "extra")
    assert "extra" not in harness.assistant.settings.current.providers


async def test_mcp_setup_writes_on_a_worker_thread(harness, release_writes):
    release_writes.set()
    toolbox = await harness.assistant.get_toolbox(McpToolbox)
    await toolbox.add_servers([McpServerDraft("extra", McpServerSettings("unused-command", enabled=False))])
    assert "extra" in harness.assistant.settings.current.get_section(MCP_SECTION)
    await toolbox.remove_server("extra")
    assert "extra" not in harness.assistant.settings.current.get_section(MCP_SECTION)
