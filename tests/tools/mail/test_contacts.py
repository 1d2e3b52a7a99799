from datetime import datetime

from tests.support.mail_fixtures import ADDRESS, build_mail
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

SENT_AT = datetime(2026, 1, 5, 12).astimezone()


async def list_contact_lines(harness, query):
    turn_result = await harness.run_tool_calls(build_call("find_contact", query=query))
    assert not turn_result.approval_requests
    return turn_result.results[0].content.splitlines()[1:]


async def test_contacts_are_ranked_by_sent_mail_and_close_matches_are_listed(harness, mail):
    recipients = ["Anna Müller <am@example.com>"] * 2 + ["Anna Meier <meier@example.com>", "Hanna <h@example.com>"]
    mail.add_messages(
        *(build_mail(sender=ADDRESS, to=to, date=SENT_AT) for to in [*recipients, "bo@example.com"]), folder="Sent"
    )
    mail.add_messages(*(build_mail(sender="Anna Müller <forged@example.net>") for _ in range(3)))
    mail.add_messages(*(build_mail(sender=ADDRESS, to="Anna Müller <forged@example.net>") for _ in range(3)))
    assert await list_contact_lines(harness, "anna") == [
        "Anna Müller <am@example.com> | the user sent 2 mails, last on 2026-01-05",
        "Anna Meier <meier@example.com> | the user sent 1 mail, last on 2026-01-05",
        "Anna Müller <forged@example.net> | the user has not written to this address | 3 mails received",
        "Hanna <h@example.com> | the user sent 1 mail, last on 2026-01-05 | not an exact match",
    ]
    assert "meier@example.com" in (await list_contact_lines(harness, "Meyer"))[0]
    assert "am@example.com" in (await list_contact_lines(harness, "muller, anna"))[0]
    assert await list_contact_lines(harness, "Xavier") == []
    mail.add_messages(build_mail(sender=ADDRESS, to="Xavier <x@example.com>"), folder="Sent")
    assert len(await list_contact_lines(harness, "Xavier")) == 1
