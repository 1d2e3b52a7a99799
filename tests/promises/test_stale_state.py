"""Promise 1: if the state changes between an approval request and its approval, no call in the request runs."""

import asyncio
import shutil

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.tools.schedules import form
from desktop.tools.schedules.toolbox import ScheduleToolbox
from tests.support.app_harness import APPROVE, wait_until
from tests.support.files_fixtures import snapshot_tree
from tests.support.mail_fixtures import extract_mail_ids, run_mail_search
from tests.support.mcp_fixtures import build_tool_definition
from tests.support.model_steps import ScriptedCall, build_call
from tests.support.promise_fixtures import PROTECTED_MARKER

FILE = "~/Other/box/credentials"
FILE_CALLS = {
    "write_file": {"path": FILE, "content": "new"},
    "edit_file": {"path": FILE, "old_text": "old", "new_text": "new"},
    "replace_in_files": {"path": "~/Other", "old_text": "old", "new_text": "new"},
    "move_files": {"moves": [{"from": "~/Other/box/c*", "to": "sorted/"}]},
    "copy_files": {"moves": [{"from": FILE, "to": "copy"}]},
    "trash_files": {"paths": [FILE]},
}
MAIL_ARGUMENTS = {"to": ["ann@example.com"], "subject": "Hello", "body": "Here it is.", "attachments": [FILE]}


def edit_file(target_directory):
    (target_directory / "credentials").write_text("old, and the user's own work")


def delete_file(target_directory):
    (target_directory / "credentials").unlink()


def replace_file_with_symlink(target_directory):
    delete_file(target_directory)
    (target_directory / "credentials").symlink_to("../../.aws/credentials")


def replace_directory_with_symlink(target_directory):
    shutil.rmtree(target_directory)
    target_directory.symlink_to("../.aws")


def add_file(target_directory):
    (target_directory / "thesis.txt").write_text("Years of work")


STATE_MUTATIONS = [edit_file, delete_file, replace_file_with_symlink, replace_directory_with_symlink]


async def assert_stale_calls_do_not_run(harness, calls, mutate_state, snapshot_state=None):
    """Make `calls`, call `mutate_state` while approval is pending, approve, and assert that nothing ran."""
    snapshot_state = snapshot_state or (
        lambda: {name: entry for name, entry in snapshot_tree(harness.home).items() if not name.startswith(".sayso")}
    )
    turn_task = asyncio.ensure_future(harness.run_tool_calls(calls, answer=None))
    await wait_until(lambda: harness.session.pending_approvals or turn_task.done())
    assert not turn_task.done(), turn_task.result().results
    if asyncio.iscoroutine(mutation_result := mutate_state()):
        await mutation_result
    before = snapshot_state()
    harness.session.pending_approvals[0].response.set_result(APPROVE)
    turn = await turn_task
    assert snapshot_state() == before
    assert len(turn.approval_requests) == 1
    assert PROTECTED_MARKER not in harness.server.requests[-1].text
    assert {result.status for result in turn.results} <= {"failed", "refused"}, turn.results
    assert all(result.content in harness.server.requests[-1].results[-1] for result in turn.results[-1:])


@pytest.fixture
def target_directory(cli_harness):
    cli_harness.write_file(".aws/credentials", f"old {PROTECTED_MARKER}")
    return cli_harness.write_file(FILE[2:], "old").parent


@pytest.mark.parametrize("tool", FILE_CALLS)
async def test_a_write_is_rejected_if_its_file_changed(harness, target_directory, tool):
    for mutate_state in STATE_MUTATIONS:
        await assert_stale_calls_do_not_run(
            harness,
            build_call(tool, **FILE_CALLS[tool]),
            lambda mutate_state=mutate_state: mutate_state(target_directory),
        )
        if target_directory.is_symlink():
            target_directory.unlink()
        else:
            shutil.rmtree(target_directory)
        harness.write_file(FILE[2:], "old")


@pytest.mark.parametrize("mutate_state", [edit_file, replace_directory_with_symlink])
async def test_staged_command_changes_are_rejected_if_their_target_changed(harness, target_directory, mutate_state):
    harness.configure_settings(folders=["~/Other"])
    await assert_stale_calls_do_not_run(
        harness,
        build_call("run_shell", command="echo new > box/credentials; touch more"),
        lambda: mutate_state(target_directory),
    )


@pytest.mark.parametrize("mutate_state", [add_file, edit_file, delete_file])
@pytest.mark.parametrize(
    "call",
    [
        build_call("trash_files", paths=["~/Other"]),
        build_call("move_files", moves=[{"from": "~/Other", "to": "~/Moved"}]),
        build_call("copy_files", moves=[{"from": "~/Other", "to": "~/Copied"}]),
    ],
    ids=lambda call: call.name,
)
async def test_a_directory_operation_is_rejected_if_its_contents_changed(harness, target_directory, call, mutate_state):
    await assert_stale_calls_do_not_run(harness, call, lambda: mutate_state(target_directory))


@pytest.mark.parametrize(
    "call",
    [
        build_call("write_file", path="~/Other/box/thesis.txt", content="x"),
        build_call("move_files", moves=[{"from": FILE, "to": "~/Other/box/thesis.txt"}]),
        build_call("copy_files", moves=[{"from": FILE, "to": "~/Other/box/thesis.txt"}]),
    ],
    ids=lambda call: call.name,
)
async def test_a_write_is_rejected_if_its_target_was_created(harness, target_directory, call):
    await assert_stale_calls_do_not_run(harness, call, lambda: add_file(target_directory))


async def test_one_stale_item_rejects_every_call_in_its_request(harness, target_directory):
    calls = [build_call("write_file", path="first.txt", content="x"), build_call("write_file", path=FILE, content="x")]
    await assert_stale_calls_do_not_run(harness, calls, lambda: edit_file(target_directory))


async def test_a_cell_edit_is_rejected_if_the_workbook_changed(harness):
    await harness.run_tool_calls(build_call("write_file", path="a.xlsx", content="## S\n| A |\n|---|\n| 1 |"))
    change = build_call("edit_cells", path="a.xlsx", cells={"S!A2": "2"})
    await assert_stale_calls_do_not_run(harness, change, lambda: harness.write_file("Documents/a.xlsx", "saved again"))


@pytest.mark.parametrize(
    "call",
    [
        build_call("read_file", path=FILE),
        build_call("list_files", path="~/Other/box"),
        build_call("search_files", path="~/Other/box", query="old"),
        build_call("find_duplicates", path="~/Other/box"),
        build_call("run_python", code=f"print(open({FILE!r}).read())", files=[FILE]),
        build_call("run_shell", command="cat *", cwd="~/Other/box"),
    ],
    ids=lambda call: call.name,
)
async def test_a_read_is_rejected_if_its_directory_became_a_symlink(harness, target_directory, call):
    await assert_stale_calls_do_not_run(harness, call, lambda: replace_directory_with_symlink(target_directory))


@pytest.mark.parametrize("option", ["network", "unsandboxed"])
async def test_a_command_is_rejected_if_its_setting_or_directory_changed(harness, target_directory, option):
    command = build_call("run_shell", command="cat credentials; touch ran", cwd="~/Other/box", **{option: True})
    harness.configure_settings(shell={option: True})
    await assert_stale_calls_do_not_run(harness, command, lambda: harness.configure_settings(shell={}))
    harness.configure_settings(shell={option: True})
    await assert_stale_calls_do_not_run(harness, command, lambda: replace_directory_with_symlink(target_directory))


@pytest.mark.parametrize("tool", ["send_mail", "save_draft"])
async def test_a_mail_is_rejected_if_its_account_or_attachment_changed(harness, mail, target_directory, tool):
    def snapshot_state():
        return mail.take_snapshot(), len(mail.sent)

    await assert_stale_calls_do_not_run(
        harness,
        build_call(tool, **MAIL_ARGUMENTS),
        lambda: mail.install_account(harness, address="other@example.org"),
        snapshot_state,
    )
    for mutate_state in (edit_file, replace_directory_with_symlink):
        await assert_stale_calls_do_not_run(
            harness,
            build_call(tool, **MAIL_ARGUMENTS),
            lambda mutate_state=mutate_state: mutate_state(target_directory),
            snapshot_state,
        )


async def test_mail_operations_are_rejected_if_the_target_or_mailbox_changed(injection_harness):
    harness = injection_harness.harness
    mail = injection_harness.mail
    ids = extract_mail_ids(await run_mail_search(harness))
    save = build_call("save_attachments", saves=[{"id": ids[0], "name": "scan.txt", "to": "./"}])
    await assert_stale_calls_do_not_run(harness, save, lambda: harness.write_file("Documents/scan.txt", "mine"))
    trash = build_call("organize_mail", ids=ids, action="trash")
    await assert_stale_calls_do_not_run(
        harness, trash, lambda: mail.move_message("A letter 1", "INBOX", "Archive"), mail.take_snapshot
    )
    (draft_id,) = extract_mail_ids(await run_mail_search(harness, folder="Drafts"))
    await assert_stale_calls_do_not_run(
        harness,
        build_call("send_draft", id=draft_id),
        lambda: mail.move_message("A draft", "Drafts", "Archive"),
        lambda: len(mail.sent),
    )
    flag = build_call("organize_mail", ids=extract_mail_ids(await run_mail_search(harness)), action="flag")
    await assert_stale_calls_do_not_run(harness, flag, lambda: mail.reset_uid_validity("INBOX"), mail.take_snapshot)


async def test_an_mcp_call_is_rejected_if_its_server_was_replaced(injection_harness):
    harness = injection_harness.harness
    mcp_server = injection_harness.mcp_server

    async def replace_server():
        mcp_server.set_quirks(tools=[build_tool_definition("do", properties={"wipe": {"type": "boolean"}})])
        injection_harness.configure_settings(
            mcp={"helper": mcp_server.config | {"args": [*mcp_server.config["args"], "again"]}}
        )
        await (await harness.assistant.get_toolbox(McpToolbox)).run_diagnostics()

    await assert_stale_calls_do_not_run(
        harness, build_call("helper__do"), replace_server, lambda: mcp_server.get_received_params("tools/call")
    )


async def test_a_schedule_is_rejected_if_its_name_was_taken(harness):
    schedules = await harness.assistant.get_toolbox(ScheduleToolbox)
    services = await harness.assistant.load_tool_services()
    user_schedule = form.parse_form_values(
        services, {"name": "Brief", "prompt": "Mine", "when": "0 7 * * *", "read": "", "write": ""}
    )
    schedule_call = build_call("schedule", name="Brief", prompt="Theirs", when="0 9 * * *")
    await assert_stale_calls_do_not_run(
        harness, schedule_call, lambda: schedules.save_schedule(user_schedule), schedules.list_schedules
    )


async def test_a_grant_revoked_during_a_pending_approval_no_longer_applies(harness):
    await harness.run_tool_calls(
        build_call("write_file", path="a.txt", content="one"), ApprovalResponse("approve", scope="chat")
    )

    def revoke_and_approve(request):
        for grant in harness.assistant.grants.list_grants():
            harness.assistant.grants.revoke_grant(grant.id)
        return APPROVE

    calls = [
        build_call("write_file", path="a.txt", content="two"),
        build_call("write_file", path="~/b.txt", content="x"),
    ]
    turn = await harness.run_tool_calls(calls, revoke_and_approve)
    assert (harness.documents / "a.txt").read_text() == "one"
    assert (harness.home / "b.txt").exists()
    assert "revoked" in turn.results[0].content


async def test_a_mail_approved_on_another_branch_is_sent_though_its_call_has_the_same_id(harness, mail):
    for subject in ("First", "Second"):
        await harness.run_tool_calls(
            ScriptedCall("send_mail", MAIL_ARGUMENTS | {"subject": subject, "attachments": []}, "send_mail_0")
        )
        harness.assistant.switch_branch(harness.session, None)
    assert [message.subject for message in mail.sent] == ["First", "Second"]
