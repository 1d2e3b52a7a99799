"""Tests for the composer's options, the suggestions, and the Help and About pages."""

import pytest
from PySide6.QtWidgets import QApplication

from desktop import __version__
from tests.support.app_harness import MODELS, wait_until


async def choose_option(ui, label):
    await ui.click("Thinking and web search")
    trigger_menu_action(label)


def trigger_menu_action(label):
    menu = QApplication.activePopupWidget()
    next(action for action in menu.actions() if action.text() == label).trigger()
    menu.close()


@pytest.mark.parametrize(
    ("model", "field"), list(zip(MODELS, ["output_config", "reasoning", "reasoning_effort"], strict=True))
)
async def test_the_chosen_effort_is_sent_and_can_be_reset(harness, ui, model, field):
    ui.root.chat_pane.session.model = model
    settings = harness.assistant.settings
    provider_name = model.partition("/")[0]
    await choose_option(ui, "Think hard")
    await wait_until(lambda: settings.current.providers[provider_name].params)
    harness.server.enqueue_steps("Hello.")
    await ui.send_message("Hi")
    await ui.wait_for_text("Hello.")
    assert "high" in str(harness.server.requests[-1].body[field])
    await choose_option(ui, "Think as usual")
    await wait_until(lambda: not settings.current.providers[provider_name].params)


async def test_web_search_is_switched_off_from_the_composer(harness, ui):
    harness.configure_settings(web={"search": "searxng", "base_url": harness.server.url})
    await choose_option(ui, "Search the web")
    await wait_until(lambda: harness.assistant.settings.current.tools_off == ("web_search",))


async def test_mail_is_not_suggested_without_an_account(ui):
    assert ui.find_widgets("Find duplicate files in Documents")
    assert not ui.find_widgets("What in my inbox needs an answer?")


async def test_about_shows_the_version_and_help_links_to_pages(ui):
    ui.root.open_page("About")
    await ui.wait_for_text(f"Sayso {__version__}")
    await ui.click("Help")
    await ui.click("Go to Activity")
    await ui.wait_for_text("Nothing yet")


async def test_a_suggested_title_replaces_the_first_sentence(harness, ui):
    harness.server.enqueue_steps("Hello.", '"Lisbon trip plan."')
    await ui.send_message("So I was wondering about Lisbon")
    await ui.wait_for_text("Hello.")
    await ui.click("Chat options")
    trigger_menu_action("Suggest a title")
    await wait_until(lambda: ui.root.title_label.text() == "Lisbon trip plan")
