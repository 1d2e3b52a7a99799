from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from desktop.ui.chat.composer.context_meter import ContextMeter
from desktop.ui.pages.settings.spending import SpendingPage
from desktop.ui.pages.settings.tools.web import WebPage
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from desktop.ui.widgets.controls import Frame, create_row
from desktop.ui.widgets.theme import theme
from tests.support.app_harness import MODELS, wait_until
from tests.support.model_steps import ScriptedFailure, ScriptedReply
from tests.support.window_driver import drive_widget, open_page


async def test_the_fallback_chain_is_built_in_order_and_then_used(harness):
    async with open_page(harness, SpendingPage) as page:
        combo_box = await page.wait_for_widget("Fallback model")
        combo_box.setEditText("nobody/model")
        await page.click("Add to the fallback")
        await page.wait_for_text("Name a provider")
        for model in (*MODELS[:2], MODELS[1]):
            combo_box.setEditText(model)
            await page.click("Add to the fallback")
            await wait_until(lambda: not combo_box.currentText())
            assert "Name a provider" not in page.text
        await page.click(f"Move {MODELS[1]} up")
        await page.wait_for_text(f"1. {MODELS[1]}")
        assert harness.assistant.settings.current.fallback == (MODELS[1], MODELS[0])
        await page.click(f"Remove {MODELS[1]}")
        await page.wait_for_text(f"1. {MODELS[0]}")
    await harness.run_turn("Hi", ScriptedFailure(401), "Hello.")
    assert harness.server.requests[-1].format == "anthropic"


async def test_a_limit_and_a_provider_tool_are_saved(harness):
    async with open_page(harness, SpendingPage) as page:
        assert "Spent today: $0.00" in page.text
        limit_spin_box = await page.wait_for_widget("Limit for a day")
        limit_spin_box.selectAll()
        QTest.keyClicks(limit_spin_box, "2.5")
        QTest.keyClick(limit_spin_box, Qt.Key.Key_Return)
    async with open_page(harness, WebPage) as page:
        await page.wait_for_text("no approval")
        for name in ("Web search by anthropic", "Web fetch by anthropic", "Web search by anthropic"):
            await page.click(name)
    await wait_for_pending_saves(harness.assistant.settings)
    settings = harness.assistant.settings.current
    assert (settings.spending.day, settings.providers["anthropic"].provider_tools) == (2.5, ("web_fetch",))


async def test_context_meter_shows_usage_and_the_cost_of_each_turn(harness):
    harness.settings["providers"]["compatible"] |= {"context_window": 100_000, "prices": {"test-model": {"input": 10}}}
    harness.configure_settings()
    theme.apply_theme("light", 1)
    meter = ContextMeter(harness.assistant)
    async with drive_widget(Frame(layout=create_row(meter))) as window:
        await harness.run_turn("<b>First</b>", ScriptedReply("Hello.", prompt_tokens=18_000))
        meter.show_chat(harness.session)
        assert (await window.wait_for_widget("Context and cost")).text().strip() == "18% of context"

        harness.session.model = "compatible/other-model"
        await harness.run_turn("Second", ScriptedReply("Hello.", prompt_tokens=50_000))
        meter.show_chat(harness.session)
        await wait_until(lambda: "50%" in meter.text())
        await window.click("Context and cost")
        table = await window.wait_for_widget("Cost of each turn")
        assert [[table.item(row, column).text() for column in (0, 1, 4)] for row in (1, 2, 3)] == [
            ["Whole chat", "68,000", "$0.18 + unknown"],
            ["Second", "50,000", "unknown"],
            ["<b>First</b>", "18,000", "$0.18"],
        ]
        meter.show_chat(harness.new_chat())
        assert not meter.isVisible()
