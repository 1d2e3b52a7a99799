"""An installed package adds a toolbox through an entry point, and a broken toolbox does not affect the others."""

import sys

import pytest

from desktop.settings.file import SettingsError
from desktop.store.database import StoreError
from tests.support.model_steps import build_call

PLUGIN = """
from dataclasses import dataclass

from desktop.agent.tool import tool
from desktop.settings.section import SettingsSection
from desktop.tools.toolbox import Toolbox


@dataclass(frozen=True)
class GreetingSettings:
    word: str = "Hello"


SECTION = SettingsSection("greeting", GreetingSettings)


class Greeting(Toolbox):
    settings_sections = (SECTION,)

    def tools(self):
        return [tool(self.greet, pure=True)]

    def greet(self, name: str) -> str:
        return f"{self.kit.settings.current.get_section(SECTION).word} {name}"
"""


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "sayso_greeting-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: sayso-greeting\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[sayso.toolboxes]\ngreeting = sayso_greeting:Greeting\n")
    path = tmp_path / "sayso_greeting.py"
    path.write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop("sayso_greeting", None)


async def test_an_installed_package_adds_a_tool_and_a_settings_table(plugin_path, harness):
    harness.configure_settings(greeting={"word": "Howdy"})
    turn = await harness.run_tool_calls(build_call("greet", name="Al"))
    assert turn.results[0].content == "Howdy Al"
    with pytest.raises(SettingsError, match=r"greeting\.word must be text"):
        harness.configure_settings(greeting={"word": 1})


async def test_a_toolbox_that_fails_to_load_is_reported_and_retried(plugin_path, harness):
    plugin_path.write_text("raise ImportError('a library is missing')")
    harness.configure_settings(greeting={"word": "Howdy"})
    turn = await harness.run_tool_calls(build_call("think", thought="a"))
    assert turn.results[0].status == "done"
    assert "a library is missing" in turn.notices[0].text
    plugin_path.write_text(PLUGIN)
    harness.configure_settings(greeting={"word": "Hi"})
    turn = await harness.run_tool_calls(build_call("greet", name="Al"))
    assert turn.results[0].content == "Hi Al"


async def test_a_failure_to_open_the_journal_is_not_cached(harness):
    journal_path = harness.home / ".sayso" / "journal.db"
    journal_path.mkdir()
    with pytest.raises(StoreError):
        await harness.assistant.load_tool_services()
    journal_path.rmdir()
    turn = await harness.run_tool_calls(build_call("think", thought="a"))
    assert turn.results[0].status == "done"
