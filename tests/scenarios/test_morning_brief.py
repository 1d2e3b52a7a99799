"""A scheduled weekday inbox summary with draft replies needs one approval at setup and none afterwards."""

from tests.support.mail_fixtures import build_mail, extract_mail_ids
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.schedule_fixtures import advance_days, create_schedule

PROMPT = "Brief me on my unread mail, and draft a reply to each."


def draft_replies(request):
    ids = extract_mail_ids(request.results[-1])
    return [
        build_call("save_draft", to=["ann@example.com"], subject="Re: Lunch?", body="Yes.", reply_to_id=mail_id)
        for mail_id in ids
    ]


async def test_an_approved_schedule_saves_drafts_daily_without_further_approval(harness, mail):
    turn = await create_schedule(harness, prompt=PROMPT, allow=["save_draft"])
    (approval,) = turn.approval_requests
    assert PROMPT in approval.format_text()
    assert "save drafts in me@example.org" in approval.format_text()
    for day, subject in enumerate(("Lunch?", "Dinner?"), 1):
        mail.add_messages(build_mail(subject))
        await advance_days(harness, 7)
        harness.server.enqueue_steps(
            build_call("search_mail", query=subject[:-1]), draft_replies, "Ann wrote. I drafted a reply."
        )
        process = harness.run_cli("schedule", "run")
        assert process.returncode == 0, process
        assert process.stdout.endswith(": done.\n"), process
        assert len(mail.list_messages("Drafts")) == day
    assert not mail.sent
    assert not any(chat.is_awaiting_approval for chat in harness.assistant.chats.list_chats())


async def test_sending_and_filing_wait_for_the_user(harness, mail):
    mail.add_messages(build_mail("Lunch?"))
    before = mail.take_snapshot()
    await create_schedule(harness, prompt=PROMPT, allow=["save_draft"])
    await advance_days(harness, 7)

    def make_ungranted_calls(request):
        trash = build_call("organize_mail", ids=extract_mail_ids(request.results[-1]), action="trash")
        return [trash, build_call("send_mail", to=["ann@example.com"], subject="Hello", body="Hello.")]

    harness.server.enqueue_steps(build_call("search_mail"), make_ungranted_calls)
    process = harness.run_cli("schedule", "run")
    assert process.returncode == 0
    assert "waiting for approval" in process.stdout
    assert not mail.sent
    assert mail.take_snapshot() == before
    assert [chat.title[:6] for chat in harness.assistant.chats.list_chats() if chat.is_awaiting_approval] == ["Brief,"]
