import shutil

from desktop.tools.shell.settings import SHELL_SECTION
from desktop.ui.pages.settings.tools.shell import ShellPage
from tests.support.app_harness import wait_until
from tests.support.shell_fixtures import run_shell_command
from tests.support.window_driver import open_page


async def test_network_is_refused_until_it_is_enabled(harness):
    async with open_page(harness, ShellPage) as page:
        await page.wait_for_text("The sandbox works")
        assert (await run_shell_command(harness, "true", network=True)).result.status == "refused"
        await page.click("Allow commands with network")
        await wait_until(lambda: harness.assistant.settings.current.get_section(SHELL_SECTION).network)
        outcome = await run_shell_command(harness, "true", network=True)
        assert len(outcome.approval_requests) == 1
        assert outcome.result.status == "done"


async def test_sandbox_error_is_shown_and_the_probe_can_be_retried(harness, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "which", lambda name: None)
        async with open_page(harness, ShellPage) as page:
            await page.wait_for_text("Bubblewrap is not installed")
            patch.undo()
            await page.click("Check again")
            await page.wait_for_text("The sandbox works")
