from desktop.tools.schedules.triggers import files
from desktop.ui.pages.settings.tools.schedules import SchedulesPage
from tests.support.model_steps import build_call
from tests.support.schedule_fixtures import create_schedule, list_schedules
from tests.support.window_driver import open_page, open_window


async def test_schedule_is_created_edited_paused_and_deleted(harness):
    async with open_page(harness, SchedulesPage) as page:
        await page.wait_for_text("No schedules yet")
        await page.click("New schedule")
        await page.set_text("Name", "<b>News</b>")
        await page.click("Save")
        await page.wait_for_text("Give the schedule a prompt")
        await page.set_text("Prompt", "Find the news.")
        await page.click("May search the web and open what it finds")
        await page.click("Save")
        await page.wait_for_text("At 08:00 on Monday through Friday. Allowed without asking: search the web")

        await page.click("Edit: <b>News</b>")
        (await page.wait_for_widget("Repeat")).setCurrentText("Other times")
        await page.set_text("Cron line or date", "* * * * *")
        await page.wait_for_text("too often")
        await page.set_text("Cron line or date", "0 9 1 * *")
        await page.click("Save")
        await page.click("Pause: <b>News</b>")
        await page.wait_for_text("Paused")
        (schedule,) = await list_schedules(harness)
        assert schedule.is_paused
        assert schedule.definition.when == "0 9 1 * *"
        assert len(schedule.definition.grants) == 1

        await page.click("Delete: <b>News</b>")
        await page.click("Delete")
        await page.wait_for_text("No schedules yet")


async def test_run_now_shows_a_pending_approval_and_links_to_its_chat(harness):
    await create_schedule(harness)
    harness.server.enqueue_steps(build_call("write_file", path="a.md", content="x"))
    async with open_page(harness, SchedulesPage) as page:
        requested_chat_ids = []
        page.root.chat_requested.connect(requested_chat_ids.append)
        await page.click("Run now: Brief")
        await page.wait_for_text("Needs your approval")
        assert not page.find_widgets("Run now: Brief")[-1].isEnabled()
        await page.click("Open the last run: Brief")
        assert harness.assistant.open_session(requested_chat_ids[0]).pending_approvals
    assert not harness.assistant.listeners


async def test_long_prompt_is_truncated_and_invisible_characters_are_escaped(harness):
    await create_schedule(harness, prompt="\u202e" + "邮件" * 200)
    async with open_page(harness, SchedulesPage) as page:
        await page.wait_for_text("⟨U+202E⟩" + "邮件" * 149 + "邮…")


async def test_an_automation_is_created_in_the_form_and_lists_its_runs(harness, monkeypatch):
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0)
    async with open_page(harness, SchedulesPage) as page:
        await page.click("New schedule")
        await page.set_text("Name", "Scans")
        (await page.wait_for_widget("Trigger")).setCurrentText("When a file appears")
        (await page.wait_for_widget("Action")).setCurrentText("Run a script, with no model")
        await page.set_text("File pattern", "*.pdf")
        await page.set_text("Script", "1 / 0")
        await page.click("Save")
        await page.click("Check now: Scans")
        await page.wait_for_text("Nothing new")
        harness.write_file("Documents/a.pdf", "x")
        await page.click("Check now: Scans")
        await page.wait_for_text("Not finished")
        assert "1 file" in page.text
        await page.click("Edit: Scans")
        assert (await page.wait_for_widget("File pattern")).text().endswith("*.pdf")


async def test_do_this_every_time_asks_the_model_for_an_automation(harness):
    script = 'write_file("a.md", "x")'
    schedule_call = build_call("schedule", name="Notes", script=script, on_file="*.pdf")
    harness.server.enqueue_steps(build_call("run_python", code=script), "Done.", schedule_call)
    async with open_window(harness) as window:
        await window.send_message("Write a note.")
        await window.click("Approve")
        await window.wait_for_text("Done.")
        await window.click("Do this every time")
        await window.wait_for_text("Dry run")
        assert "use the schedule tool" in harness.server.requests[-1].text
