"""Whole-word senders, reply states, long threads, counts, and organizing by query."""

import pytest

from desktop.tools.mail.imap.query import parse_query
from desktop.tools.mail.imap.text_matching import contains_whole_words
from tests.support.app_harness import APPROVE
from tests.support.mail_fixtures import ADDRESS, build_mail, extract_mail_ids, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.tools.mail.test_providers import list_subjects, read_latest_thread


@pytest.mark.parametrize(
    ("query", "sender", "expected"),
    [
        ("from:anna", "anna92@example.com", True),
        ("from:anna", "Hanna <h@example.com>", False),
        ("from:anna", "Annabel <a@example.com>", False),
        ("from:anna*", "Annabel <a@example.com>", True),
        ("from:anna@example.com", "marie.anna@example.com", False),
        ("from:anna@example.com", "anna@example.com.au", False),
        ("from:example.com", "a@news.example.com", True),
        ("from:田中", "田中太郎 <t@example.com>", True),
    ],
)
def test_an_address_field_matches_whole_words(query, sender, expected):
    assert contains_whole_words(parse_query(query).terms[0], sender) == expected


async def test_reply_states_follow_threads_across_folders(harness, mail):
    def build_sent(subject, **headers):
        return build_mail(subject, sender=ADDRESS, to="bo@example.com", message_id=f"<{subject}@x>", **headers)

    mail.add_messages(
        *map(build_sent, ("open", "answered", "away", "first")),
        build_sent("reminder", in_reply_to="<first@x>"),
        build_sent("mine", in_reply_to="<asked@x>"),
        folder="Sent",
    )
    mail.add_messages(build_mail("thanks", in_reply_to="<answered@x>"), folder="Trash")
    mail.add_messages(build_sent("draft", in_reply_to="<question@x>"), folder="Drafts")
    mail.add_messages(
        build_mail("asked", message_id="<asked@x>"),
        build_mail("question", message_id="<question@x>"),
        build_mail("out of office", in_reply_to="<away@x>", auto_submitted="auto-replied"),
        build_mail("news", list_id="<a.example>"),
        build_mail("receipt", sender="no-reply@example.com"),
        build_mail("copied", to="bo@example.com", cc=ADDRESS),
    )
    assert await list_subjects(harness, "is:awaiting-reply") == ["away", "mine", "open", "reminder"]
    assert await list_subjects(harness, "is:needs-reply") == ["question"]
    assert await list_subjects(harness, "is:answered", folder="Sent") == ["answered"]
    assert await list_subjects(harness, "is:unanswered in:Sent") == ["away", "first", "mine", "open", "reminder"]


async def test_a_long_thread_is_counted_in_full(harness, mail):
    mail.bulk_load_inbox(build_mail("Re: Plan", references="<root@x>") for _ in range(150))
    assert (await read_latest_thread(harness)).startswith("A thread of 150 mails")


async def test_counts_name_the_largest_senders_and_lists(harness, mail):
    mail.add_messages(*(build_mail(sender="Shop <shop@example.com>", list_id="<a.example>") for _ in range(3)))
    mail.add_messages(build_mail(sender="SHOP@example.com"), build_mail(), flags=r"\Seen")
    heading, first_line, footer = (await run_mail_search(harness, count_by="sender", limit=1)).splitlines()
    assert heading.startswith("5 mails in INBOX from 2 senders")
    assert first_line.endswith("SHOP@example.com [list] | 4 (3 unread)")
    assert footer.startswith("The others have 1 mail.")
    assert "<a.example> from Shop <shop@example.com> [list] | 3" in await run_mail_search(harness, count_by="list")


async def test_a_script_receives_every_hit_and_the_limits_of_the_search(harness, mail):
    mail.bulk_load_inbox(
        [*(build_mail(list_id="<a.example>") for _ in range(60)), build_mail(sender="joann@example.com")]
    )
    code = (
        "hits = search_mail('from:ann')\nprint(len(hits), hits[0]['is_list'], 'Some words' in read_mail(hits[0]['id']))"
    )
    text = (await harness.run_tool_calls(build_call("run_python", code=code))).results[0].content
    assert "60 True True" in text
    assert "only inside a longer name" in text


async def test_organizing_by_query_changes_only_the_mail_on_the_card(harness, mail):
    mail.add_messages(build_mail("a", sender="anna@example.com"), build_mail("b", sender="hanna@example.com"))
    turn_result = await harness.run_tool_calls(
        build_call("organize_mail", query="from:anna", action="archive"),
        lambda _: mail.add_messages(build_mail("late", sender="anna@example.com")) or APPROVE,
    )
    assert [row.text for row in turn_result.approval_requests[0].items[0].preview.rows] == ["a"]
    assert "1 mail with 'anna' only inside a longer name" in turn_result.results[0].content
    assert mail.list_subjects() == ["b", "late"]
    assert await harness.undo_latest_turn() == []
    assert len(extract_mail_ids(await run_mail_search(harness))) == 3
    invalid_arguments = [{"query": "-category:social"}, {"query": " "}, {"query": "a", "folder": "Sent"}]
    turn_result = await harness.run_tool_calls(
        [build_call("organize_mail", action="trash", **arguments) for arguments in invalid_arguments]
    )
    assert {result.status for result in turn_result.results} == {"failed"}
    assert not turn_result.approval_requests
