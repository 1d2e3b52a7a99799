import pytest

from desktop.settings.secret_store import KeyringError
from desktop.ui.pages.settings.providers.page import ProvidersPage
from tests.support.app_harness import wait_until
from tests.support.hub_fixtures import model_hub as model_hub
from tests.support.model_fixtures import write_random_model
from tests.support.model_server import ModelServer
from tests.support.provider_fixtures import choose_open_menu_entry
from tests.support.provider_fixtures import redirect_preset as redirect_preset
from tests.support.window_driver import open_page


@pytest.fixture
async def ui(harness):
    async with open_page(harness, ProvidersPage) as driver:
        yield driver


async def open_provider_form(ui, label, **fields):
    await ui.click("Add a provider")
    await choose_open_menu_entry(ui, label)
    for name, text in fields.items():
        await ui.set_text(name, text)


async def type_model(ui, model):
    (await ui.wait_for_widget("Model")).setEditText(model)


async def wait_for_saved_settings(ui, harness):
    await ui.wait_for_widget("Add a provider")
    return harness.assistant.settings.load_settings()


async def test_preset_is_added_with_a_tested_key_stored_only_in_the_keyring(harness, keyring, redirect_preset, ui):
    redirect_preset("groq", f"{harness.server.url}/v1")
    harness.server.api_key = "dummy-right"
    await open_provider_form(ui, "Groq", Key="dummy-wrong")
    await ui.click("Test")
    await ui.wait_for_text("Groq did not accept the key")
    await ui.set_text("Key", " dummy-right\n")
    await ui.click("Save")
    await ui.wait_for_text("Now choose a model")
    await type_model(ui, "other-model")
    await ui.click("Save")
    settings = await wait_for_saved_settings(ui, harness)
    assert (settings.model, settings.providers["groq"].models) == ("groq/other-model", ("other-model", "test-model"))
    assert not any(b"dummy-right" in file.read_bytes() for file in harness.home.rglob("*") if file.is_file())
    await harness.close()
    assert (await harness.run_turn("Hello", "Hi.")).reason == "answer"


async def test_key_can_be_stored_in_memory_without_a_keyring(harness, ui):
    harness.server.api_key = "dummy-key"
    await open_provider_form(
        ui, "Another server…", Address=f"{harness.server.url}/v1/chat/completions", Key="dummy-key"
    )
    await type_model(ui, "test-model")
    await ui.click("Save")
    await ui.wait_for_text("There is no system keyring")
    assert "server" not in harness.assistant.settings.load_settings().providers
    await ui.click("Hold the key until I quit")
    assert (await wait_for_saved_settings(ui, harness)).model == "server/test-model"
    assert (await harness.run_turn("Hello", "Hi.")).reason == "answer"
    await harness.restart_app()
    assert "key" in (await harness.run_turn("Hello")).notices[0].text


async def test_a_server_with_no_list_of_models_can_still_be_used(harness, ui):
    harness.server.pages.clear()
    await open_provider_form(ui, "Another server…", Address=f"{harness.server.url}/v1")
    await type_model(ui, "org/typed")
    await ui.click("Save")
    await ui.wait_for_text("gave no list of models")
    await ui.click("Save anyway")
    assert (await wait_for_saved_settings(ui, harness)).providers["server"].models == ("org/typed",)
    await harness.run_turn("Hello", "Hi.")
    assert harness.server.requests[-1].body["model"] == "org/typed"


async def test_a_saved_key_never_goes_to_a_new_address(harness, keyring, ui):
    await harness.assistant.secret_store.set_secret("provider/compatible", "dummy-key")
    with ModelServer() as other_server:
        other_server.api_key = "dummy-key"  # this server would accept the old key if it were sent
        await ui.click("Edit compatible")
        await ui.set_text("Address", f"{other_server.url}/v1")
        await ui.click("Test")
        await ui.wait_for_text("did not accept the key")
        await ui.click("Save")  # a failed test is not a confirmation
        await ui.click("Save anyway")
        await wait_for_saved_settings(ui, harness)
        await harness.run_turn("Hello")
        assert "dummy-key" not in str(other_server.requests[-1].headers)
    assert await harness.assistant.secret_store.get_secret("provider/compatible") is None


async def test_an_address_changes_with_no_keyring_but_not_with_a_locked_one(harness, ui, monkeypatch):
    async def raise_keyring_locked(name):
        raise KeyringError("The system keyring is locked.")

    with ModelServer() as other_server:
        await ui.click("Edit compatible")
        await ui.set_text("Address", f"{other_server.url}/v1")
        with monkeypatch.context() as patch:
            patch.setattr(harness.assistant.secret_store, "delete_secret", raise_keyring_locked)
            await ui.click("Save")
            await ui.wait_for_text("cannot change until its old key is deleted")
        assert other_server.url not in harness.settings_path.read_text()
        await ui.click("Save")
        assert (await wait_for_saved_settings(ui, harness)).providers["compatible"].base_url == f"{other_server.url}/v1"


async def test_editing_keeps_the_key_and_comments_and_sends_extra_options(harness, keyring, ui):
    harness.server.api_key = "dummy-key"
    await harness.assistant.secret_store.set_secret("provider/compatible", "dummy-key")
    harness.settings_path.write_text(harness.settings_path.read_text().replace('/v1"', '/v1" # mine'))
    await ui.click("Edit compatible")
    await ui.click("More options")
    await ui.set_text("Extra parameters", "temperature = 0.25")
    await ui.set_text("Extra headers", "X-Title: Say: so\n")
    await ui.click("Save")
    await wait_for_saved_settings(ui, harness)
    assert (await harness.run_turn("Hello", "Hi.")).reason == "answer"
    request = harness.server.requests[-1]
    assert (request.body["temperature"], request.headers["x-title"]) == (0.25, "Say: so")
    assert harness.settings_path.read_text().count("# mine") == 2


async def test_a_new_key_is_used_by_the_next_message(harness, keyring, ui):
    await harness.run_turn("Hello", "Hi.")
    harness.server.api_key = "dummy-new"
    await ui.click("Edit compatible")
    await ui.set_text("Key", "dummy-new")
    await ui.click("Save")
    await wait_for_saved_settings(ui, harness)
    assert (await harness.run_turn("Hello", "Hi.")).reason == "answer"


@pytest.mark.parametrize(
    ("name", "text", "expected_error"),
    [
        ("Name", "a/b", "no / in it"),
        ("Name", "openai", "is taken"),
        ("Address", "localhost:8080", "The address must"),
        ("Address", "http://127.0.0.1:port", "The address must"),
        ("Address", "http://me:dummy@127.0.0.1/v1", "must not hold a password"),
        ("Key", "“dummy”", "characters that no key has"),
        ("Extra parameters", "effort = low", "Extra parameters must be lines"),
        ("Extra headers", "just words", "Extra headers must be lines"),
        ("Extra headers", "Authorization: Bearer dummy", "must not hold a key"),
    ],
)
async def test_invalid_input_shows_an_error_and_saves_nothing(harness, ui, name, text, expected_error):
    original_text = harness.settings_path.read_text()
    await open_provider_form(ui, "Another server…", Address=f"{harness.server.url}/v1")
    await ui.click("More options")
    await ui.set_text(name, text)
    await ui.click("Save")
    await ui.wait_for_text(expected_error)
    assert harness.settings_path.read_text() == original_text


async def test_removing_a_provider_clears_its_default_and_fallback_models(harness, keyring, ui):
    harness.settings["providers"]["openai"]["models"] = ["one", "two"]
    harness.configure_settings()
    await harness.assistant.secret_store.set_secret("provider/openai", "dummy-key")
    await ui.root.load_content()
    (await ui.wait_for_widget("If it fails, try")).setCurrentText("openai/one")
    (await ui.wait_for_widget("Model for new chats")).setCurrentText("openai/two")
    await wait_until(lambda: harness.assistant.settings.current.model == "openai/two")
    assert harness.assistant.settings.current.fallback == ("openai/one",)
    await ui.click("Remove openai")
    await choose_open_menu_entry(ui, "Remove openai and delete its key")
    await wait_until(lambda: not ui.find_widgets("Remove openai"))
    settings = harness.assistant.settings.load_settings()
    assert (settings.model, settings.fallback, list(settings.providers)) == ("", (), ["anthropic", "compatible"])
    assert await harness.assistant.secret_store.get_secret("provider/openai") is None


async def test_model_file_is_tested_before_it_is_saved(harness, ui):
    await open_provider_form(ui, "A model file…", **{"Model file": "~/mine.gguf"})
    await ui.click("Save")
    await ui.wait_for_text("there is no file at")
    write_random_model(harness.home / "mine.gguf")
    await ui.click("Test")
    await ui.wait_for_text("It loads.")
    await ui.click("Save")
    assert (await wait_for_saved_settings(ui, harness)).model == "file/mine"


async def test_the_built_in_model_downloads_on_a_click_pauses_resumes_and_can_be_deleted(harness, model_hub, ui):
    model_hub.stall_at_byte = 3_000_000
    assert "about 2.8 GB" in ui.text
    assert not model_hub.requested_ranges
    await ui.click("Download")
    await ui.wait_for_text("2 MB of 5 MB")
    await ui.click("Cancel the download")
    await ui.wait_for_text("Paused at 2 MB")
    model_hub.stall_at_byte = None
    await ui.click("Resume")
    await ui.wait_for_widget("Use the built-in model")
    assert harness.assistant.settings.current.model == "compatible/test-model"
    await ui.click("Use the built-in model")
    await ui.wait_for_widget("Edit built-in")
    assert harness.assistant.settings.current.model.startswith("built-in/")
    await ui.click("Delete the built-in model")
    await choose_open_menu_entry(ui, "Delete it from this computer")
    await ui.wait_for_widget("Download")
    assert not harness.assistant.models.local_model.download.is_complete
