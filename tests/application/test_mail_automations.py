import asyncio

import pytest

from desktop.application import scheduler, trigger_monitor
from desktop.application.chats.undo import UndoService
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.schedules.triggers import mail as mail_trigger
from desktop.tools.schedules.triggers import watchers
from tests.support.app_harness import wait_until
from tests.support.mail_fixtures import build_mail
from tests.support.mail_fixtures import mail as mail
from tests.support.schedule_fixtures import check_triggers, create_automation, list_runs

FILE_SCRIPT = 'organize_mail("move", items, folder="Bills")'


async def create_mail_automation(harness, **arguments):
    defaults = {"script": FILE_SCRIPT, "on_mail": "subject:bill", "allow": ["organize_mail"]}
    return await create_automation(harness, **(defaults | arguments))


async def test_new_matching_mail_is_filed_once_and_undo_does_not_fire(harness, mail):
    mail.add_messages(build_mail("Old bill"))
    turn = await create_mail_automation(harness)
    dry_run_text = dict(turn.approval_requests[0].items[0].preview.pairs)["Dry run"]
    assert "without asking" in dry_run_text
    assert "Old bill" in dry_run_text
    request_count = len(harness.server.requests)
    assert await check_triggers(harness) == []
    mail.add_messages(build_mail("Gas bill"), build_mail("Water bill"), build_mail("Lunch"))
    await harness.restart_app()
    assert await check_triggers(harness) == [2]
    assert mail.list_subjects("Bills") == ["Gas bill", "Water bill"]
    assert (
        await UndoService(harness.assistant, (await list_runs(harness))[0].chat_id).undo_latest_turn()
    ).conflicts == []
    assert await check_triggers(harness) == [2]
    assert len(mail.list_subjects()) == 4
    assert len(harness.server.requests) == request_count


async def test_a_new_uid_validity_neither_repeats_nor_loses_mail(harness, mail):
    mail.add_messages(build_mail("Old bill"))
    await create_mail_automation(harness, script="print(items)")
    mail.add_messages(build_mail("Gas bill"))
    assert await check_triggers(harness) == [1]
    mail.add_messages(build_mail("Water bill"), build_mail("Phone bill"))
    mail.reset_uid_validity("INBOX")
    await harness.restart_app()
    assert [await check_triggers(harness) for _ in range(2)] == [[1, 2], [1, 2]]


async def test_attachment_filters_apply_and_excess_items_fire_the_next_run(harness, mail, monkeypatch):
    monkeypatch.setattr(mail_trigger, "MAX_ITEMS_PER_RUN", 2)
    await create_mail_automation(harness, script="print(items)", on_mail="filename:pdf")
    mail.add_messages(*(build_mail(files={name: b"x"}) for name in ("a.pdf", "b.txt", "c.pdf", "d.pdf")))
    assert [await check_triggers(harness) for _ in range(3)] == [[2], [2, 1], [2, 1]]


async def test_its_own_draft_does_not_fire(harness, mail):
    script = 'save_draft(["ann@example.com"], "Re: bill", "Thanks.")'
    await create_mail_automation(harness, script=script, on_mail="subject:bill in:drafts", allow=["save_draft"])
    mail.add_messages(build_mail("Gas bill"), folder="Drafts")
    assert [await check_triggers(harness) for _ in range(2)] == [[1], [1]]
    assert len(mail.list_subjects("Drafts")) == 2


async def test_a_failed_check_is_reported_and_loses_nothing(harness, mail, capsys):
    await create_mail_automation(harness, script="print(items)", on_mail="in:Later")
    assert await scheduler.run_due_schedules(harness.assistant) == 1
    assert "no folder 'Later'" in capsys.readouterr().out
    mail.add_messages(build_mail(), folder="Later")
    assert await check_triggers(harness) == [1]


@pytest.mark.parametrize("has_idle", [True, False])
async def test_the_scheduler_loop_is_notified_of_new_mail(harness, mail, monkeypatch, has_idle):
    monkeypatch.setattr(scheduler, "_get_poll_delay_seconds", lambda: 3600)
    monkeypatch.setattr(trigger_monitor, "DEBOUNCE_SECONDS", 0.05)
    monkeypatch.setattr(watchers, "POLL_SECONDS", 3600 if has_idle else 0.05)
    if not has_idle:
        connect = ImapConnection.__init__

        def connect_without_idle(self, *arguments, **options):
            connect(self, *arguments, **options)
            self.capabilities -= {"IDLE"}

        monkeypatch.setattr(ImapConnection, "__init__", connect_without_idle)
    await create_mail_automation(harness, script='write_file("Log/" + items[0], "x")', write_folders=["Log"])
    task = asyncio.ensure_future(scheduler.run_scheduler_loop(harness.assistant))
    for count in (1, 2, 3):
        mail.add_messages(build_mail("Gas bill"))
        await wait_until(lambda count=count: len(list(harness.documents.glob("Log/[0-9]*"))) == count)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
