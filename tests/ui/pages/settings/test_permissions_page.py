from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.ui.pages.settings.permissions import PermissionsPage
from tests.support.app_harness import DENY, wait_until
from tests.support.model_steps import build_call
from tests.support.window_driver import open_page


async def revoke_grant(page, label):
    await page.click(f"Revoke: {label}")
    await wait_until(lambda: "In every chat" in page.text and label.lower() not in page.text.lower())


async def test_revoked_grant_requires_approval_immediately(harness):
    harness.write_file("Music/a.txt", "a")
    call_builders = {
        "read ~/Music": lambda: build_call("list_files", path="~/Music"),
        "change files in ~/Notes": lambda: build_call("write_file", path="~/Notes/a.txt", content="a"),
        "read ~/Documents": lambda: build_call("list_files", path="~/Documents"),
    }
    for build_tool_call, scope in zip(call_builders.values(), ["always", "chat"], strict=False):
        await harness.run_tool_calls(build_tool_call(), ApprovalResponse("approve", scope=scope))
    async with open_page(harness, PermissionsPage) as page:
        await page.wait_for_text("In one chat")
        assert page.text.index("~/Music") < page.text.index("In one chat") < page.text.index("~/Notes")
        for label, build_tool_call in call_builders.items():
            assert not (await harness.run_tool_calls(build_tool_call(), DENY)).approval_requests
            await revoke_grant(page, label)
            assert (await harness.run_tool_calls(build_tool_call(), DENY)).approval_requests
        assert "Sayso asks before it reads or changes anything" in page.text


async def test_schedule_grant_can_be_revoked(harness):
    harness.write_file("Music/a.txt", "a")
    await harness.run_tool_calls(
        build_call("schedule", name="Tidy", prompt="Tidy up", when="0 8 * * *", write_folders=["~/Music"])
    )
    async with open_page(harness, PermissionsPage) as page:
        await revoke_grant(page, "change files in ~/Music")
    (schedule,) = (await harness.assistant.get_toolbox(ScheduleToolbox)).list_schedules()
    assert schedule.definition.grants == ()
    assert schedule.definition.prompt == "Tidy up"


async def test_header_updates_after_a_revocation(harness, ui):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="new"), "Done.")
    await ui.send_message("Write")
    await ui.click("Always allow here")
    await ui.click("Approve")
    await ui.wait_for_text("Done.")
    await ui.click("Asks, except where you allowed")
    await ui.click("Revoke: change files in ~/Documents")
    await ui.wait_for_widget("Asks before every change")
