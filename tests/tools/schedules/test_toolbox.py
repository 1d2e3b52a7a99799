import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.schedules.toolbox import ScheduleToolbox
from tests.support.app_harness import APPROVE, DENY
from tests.support.schedule_fixtures import create_schedule, list_schedules

ACCOUNT = {"address": "me@example.org", "imap": "imaps://127.0.0.1:1", "smtp": "smtps://127.0.0.1:1"}


async def test_the_preview_shows_the_prompt_next_runs_and_grants(harness):
    harness.configure_settings(mail={"home": ACCOUNT, "work": ACCOUNT | {"address": "w@example.org"}})
    turn_result = await create_schedule(
        harness, allow=["save_draft"], account="me@example.org", write_folders=["Briefs"]
    )
    (approval_request,) = turn_result.approval_requests
    preview_rows = dict(approval_request.items[0].preview.pairs)
    assert preview_rows["Prompt"] == "Write the brief."
    assert preview_rows["Next runs"].count("08:00") == 3
    assert preview_rows["When"] == "At 08:00 on Monday through Friday"
    assert approval_request.scopes == ("once",)
    assert approval_request.is_undoable
    assert preview_rows["Allowed without asking"] == "save drafts in me@example.org; change files in ~/Documents/Briefs"
    (schedule,) = await list_schedules(harness)
    assert [(grant.kind, grant.target) for grant in schedule.definition.grants] == [
        ("draft", "home"),
        ("write", f"{harness.documents}/Briefs"),
    ]
    assert not harness.assistant.grants.list_grants()


async def test_denial_creates_no_schedule_and_approval_can_be_undone(harness):
    await create_schedule(harness, DENY)
    assert not await list_schedules(harness)
    await create_schedule(harness)
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert not await list_schedules(harness)


async def test_reusing_a_name_replaces_the_schedule_and_undo_restores_it(harness):
    await create_schedule(harness)
    turn_result = await create_schedule(harness, name="brief", when="30 9 * * *")
    assert turn_result.approval_requests[0].title.startswith("Replace")
    assert [schedule.definition.when for schedule in await list_schedules(harness)] == ["30 9 * * *"]
    assert await harness.undo_latest_turn() == []
    assert [schedule.definition.when for schedule in await list_schedules(harness)] == ["0 8 * * 1-5"]


async def test_undo_leaves_a_schedule_that_was_edited_since(harness):
    await create_schedule(harness)
    (schedule,) = await list_schedules(harness)
    (await harness.assistant.get_toolbox(ScheduleToolbox)).save_schedule(
        type(schedule.definition)("Mine", "Mine.", "0 9 * * *"), schedule.id
    )
    assert "edited since" in (await harness.undo_latest_turn())[0]
    assert await list_schedules(harness)


async def test_the_plan_can_be_edited_and_an_invalid_edit_is_reported(harness):
    edits = [
        ApprovalResponse("edit", values={"when": "soon"}),
        ApprovalResponse("edit", values={"when": "0 7 * * *", "search": "false"}),
    ]
    turn_result = await create_schedule(harness, [*edits, APPROVE], allow=["web_search"])
    (schedule,) = await list_schedules(harness)
    assert "is not a time" in turn_result.approval_requests[1].error_message
    assert (
        schedule.definition.when,
        schedule.definition.grants,
    ) == ("0 7 * * *", ())


async def test_a_directory_replaced_by_a_symlink_during_approval_is_refused(harness):
    def create_symlink_and_approve(approval_request):
        (harness.home / "Private").mkdir()
        (harness.documents / "Briefs").symlink_to(harness.home / "Private")
        return APPROVE

    turn_result = await create_schedule(harness, create_symlink_and_approve, write_folders=["Briefs"])
    assert "changed after it was shown" in turn_result.results[0].content
    assert not await list_schedules(harness)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"when": "every day at 8"}, "five cron fields"),
        ({"when": "0 25 * * *"}, "bad hour"),
        ({"when": "* * * * *"}, "too often"),
        ({"when": "2001-01-01 08:00"}, "has passed"),
        ({"when": "2999-02-30 08:00"}, "is not a time"),
        ({"prompt": " "}, "Give the schedule a prompt"),
        ({"name": "x" * 500}, "Give the schedule a name"),
        ({"allow": ["send_mail"]}, "Bad arguments"),
        ({"allow": ["save_draft"]}, "no such mail account"),
        ({"write_folders": ["~"]}, "Name a folder inside it"),
        ({"read_folders": ["~/.ssh"]}, "is protected"),
        ({"read_folders": ["~/nowhere"]}, "is not a folder"),
    ],
)
async def test_invalid_arguments_are_reported(harness, arguments, expected_text):
    turn_result = await create_schedule(harness, **arguments)
    assert not turn_result.approval_requests
    assert expected_text in turn_result.results[0].content
