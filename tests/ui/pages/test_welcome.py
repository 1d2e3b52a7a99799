import pytest

from desktop.agent.messages import Reply
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from tests.support.app_harness import wait_until
from tests.support.hub_fixtures import model_hub as model_hub
from tests.support.model_fixtures import write_random_model
from tests.support.provider_fixtures import redirect_preset as redirect_preset
from tests.support.window_driver import open_window


@pytest.fixture
async def ui(harness, redirect_preset):
    harness.settings_path.unlink()
    (harness.home / "Downloads").mkdir()
    async with open_window(harness) as driver:
        await driver.wait_for_widget("Look again")
        yield driver


async def assert_chat_works(harness, ui):
    harness.server.enqueue_steps("Hello yourself.")
    await wait_until((await ui.wait_for_widget("Message")).hasFocus)
    await ui.send_message("Hello")
    await ui.wait_for_text("Hello yourself.")


async def test_only_checked_directories_are_granted(harness, ui):
    assert not ui.find_widgets("Desktop")
    assert not harness.settings_path.exists()
    for directory_name in ("Documents", "Downloads", "Documents"):
        await ui.click(directory_name)
    await wait_for_pending_saves(harness.assistant.settings)
    assert harness.assistant.settings.load_settings().folders == ("~/Downloads",)


async def test_running_local_server_is_discovered_and_selected(harness, redirect_preset, ui):
    await ui.wait_for_text("Neither Ollama nor LM Studio is running")
    harness.server.pages["/v1/models"]["data"].append({"id": "an-embedding-model"})
    redirect_preset("lmstudio", f"{harness.server.url}/v1")
    await ui.click("Look again")
    await ui.click("Use LM Studio")
    assert await wait_until(lambda: harness.assistant.settings.current.model) == "lmstudio/other-model"
    await assert_chat_works(harness, ui)


async def test_local_server_without_models_shows_a_message(harness, redirect_preset, ui):
    harness.server.pages["/v1/models"] = {"data": []}
    redirect_preset("ollama", f"{harness.server.url}/v1")
    await ui.click("Look again")
    await ui.wait_for_text("It has no model yet")


async def test_hosted_provider_needs_only_a_key(harness, keyring, redirect_preset, ui):
    harness.server.api_key = "dummy-key"
    harness.server.pages["/v1/models"]["data"].append({"id": "claude-sonnet-5-6"})
    redirect_preset("anthropic", harness.server.url)
    await ui.root.page_panel.page.load_content()
    await ui.click("Anthropic")
    await ui.set_text("Key", "dummy-key")
    await ui.click("Save")
    assert await wait_until(lambda: harness.assistant.settings.current.model) == "anthropic/claude-sonnet-5-6"
    await assert_chat_works(harness, ui)


async def test_built_in_model_is_selected_when_its_download_completes(harness, model_hub, ui):
    model_hub.content = write_random_model(harness.home / "toy.gguf").read_bytes()
    await ui.click("Download")
    await wait_until(lambda: harness.assistant.settings.current.model)
    harness.assistant.settings.update_settings({("providers", "built-in", "params", "max_tokens"): 4})
    await ui.send_message("Hello")
    session = ui.root.chat_pane.session
    assert (await wait_until(lambda: session.history.find_last(Reply))).model.startswith("built-in/")
