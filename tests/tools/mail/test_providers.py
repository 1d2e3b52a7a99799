"""The mail tools against proxies that imitate hosted providers."""

from datetime import UTC, datetime
from random import Random

import pytest

from desktop.tools.mail.mailbox import matcher
from tests.support.imap_proxy import PROVIDERS, imitate_provider
from tests.support.mail_fixtures import (
    ADDRESS,
    MINIMAL_SERVER_OPTIONS,
    build_mail,
    extract_mail_ids,
    run_mail_search,
)
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

EXPECTED_SUBJECTS = {
    "from:Müller": ["Größe"],
    "-from:Müller is:list": ["News"],
    "subject:größe OR subject:invoice": ["Größe", "Invoice"],
    "Straße": ["Größe"],
    "from:anna": ["Größe"],
    "from:*anna": ["Größe", "Invoice"],
    "invoic*": ["Invoice"],
    "is:list": ["News"],
    "has:attachment": ["Invoice"],
    "before:2026-01-01": ["Invoice"],
    "is:needs-reply": ["Größe", "Invoice"],
}


async def run_tool(harness, name, **arguments):
    return (await harness.run_tool_calls(build_call(name, **arguments))).results[0].content


async def list_subjects(harness, query, **options):
    lines = (await run_mail_search(harness, query, **options)).splitlines()
    return sorted(line.split(" | ")[2] for line in lines if line.startswith("id="))


def add_sample_messages(mail):
    old_date = datetime(2025, 6, 1, 12, tzinfo=UTC)
    mail.add_messages(
        build_mail("Größe", "Straße", "Anna Müller <am@example.com>", message_id="<g@x>"),
        build_mail("Invoice", sender="Joanna <joanna@example.com>", files={"a.pdf": b"x"}, date=old_date),
        build_mail("News", sender="news@example.com", list_id="<news.example>"),
    )


def add_thread(mail, folders, length, *, has_references=True):
    """Add a thread whose bodies are "m0", "m1" and so on, and whose last message is in the inbox."""
    for number in range(length):
        data = build_mail(
            "Re: Plan",
            f"m{number}",
            message_id=f"<t{number}@x>",
            in_reply_to=f"<t{number - 1}@x>" if number else "",
            references="<t0@x>" if number and has_references else "",
        )
        mail.add_messages(data, folder="INBOX" if number == length - 1 else folders[number % len(folders)])


async def read_latest_thread(harness):
    mail_id = extract_mail_ids(await run_mail_search(harness))[0]
    return await run_tool(harness, "read_mail", id=mail_id, thread=True)


@pytest.mark.parametrize(
    ("provider_name", "queries"),
    [
        ("standard", ["from:anna", "from:*anna"]),
        ("outlook", ["from:Müller", "Straße"]),
        ("gmail", ["invoic*", "is:list", "has:attachment"]),
        ("proton", ["is:list", "subject:größe OR subject:invoice"]),
        ("yahoo", ["before:2026-01-01"]),
        ("163", ["is:list"]),
    ],
)
async def test_a_search_is_exact_despite_the_providers_quirk(harness, mail, provider_name, queries):
    add_sample_messages(mail)
    with imitate_provider(harness, mail, provider_name):
        for query in queries:
            assert await list_subjects(harness, query) == EXPECTED_SUBJECTS[query], query


@pytest.mark.parametrize("provider_name", ["gmail", "outlook", "yahoo"])
async def test_a_thread_is_complete_without_a_search_of_references(harness, mail, provider_name):
    add_thread(mail, ["Sent", "Archive"], 3)
    mail.add_messages(build_mail("Re: Plan", "unrelated"), folder="Archive")
    with imitate_provider(harness, mail, provider_name):
        text = await read_latest_thread(harness)
    assert len(extract_mail_ids(text)) == 3
    assert "unrelated" not in text


async def test_on_proton_folders_are_below_folders_and_labels_are_not_counted(harness, mail):
    mail.add_messages(data := build_mail("a"), build_mail("b"), b"Subject: undated\r\n\r\nx")
    mail.add_messages(data, folder="Labels/Work")
    mail.add_messages(folder="Folders/Tax")
    with imitate_provider(harness, mail, "proton"):
        assert await list_subjects(harness, "after:2026", folder="all") == ["a", "b"]
        await run_tool(harness, "organize_mail", query="subject:b", action="move", folder="Tax")
        await run_tool(harness, "organize_mail", query="subject:undated", action="move", folder="New")
    assert (mail.list_subjects("Folders/Tax"), mail.list_subjects("Folders/New")) == (["b"], ["undated"])


async def test_a_folder_that_cannot_be_opened_is_reported_and_the_others_are_searched(harness, mail):
    mail.add_messages(folder="Calendar")
    mail.add_messages(build_mail("a"), folder="Sent")
    with imitate_provider(harness, mail, "outlook"):
        result = await run_mail_search(harness, folder="all")
    assert len(extract_mail_ids(result)) == 1
    assert "Calendar was not searched" in result


async def test_on_icloud_mail_is_moved_without_the_move_extension(harness, mail):
    mail.add_messages(build_mail("a"))
    with imitate_provider(harness, mail, "icloud"):
        await run_tool(harness, "organize_mail", query="subject:a", action="archive")
    assert (mail.list_subjects(), mail.list_subjects("Archive")) == ([], ["a"])


@pytest.mark.parametrize(
    ("provider_name", "constant", "query", "expected_note"),
    [
        ("yahoo", "YAHOO_VISIBLE_MESSAGE_COUNT", "absent", "only the latest 2 mails of INBOX"),
        ("outlook", "MAX_BODY_CHECKS", "東京", "checked only the latest 2 mails"),
    ],
)
async def test_an_inexact_search_says_so(harness, mail, monkeypatch, provider_name, constant, query, expected_note):
    monkeypatch.setattr(matcher, constant, 2)
    add_sample_messages(mail)
    with imitate_provider(harness, mail, provider_name):
        result = await run_mail_search(harness, query)
    assert expected_note in result
    assert "No mail" not in result


async def test_a_message_that_was_not_checked_does_not_match_a_negation(harness, mail, monkeypatch):
    monkeypatch.setattr(matcher, "MAX_BODY_CHECKS", 1)
    mail.add_messages(build_mail("old", "東京"), build_mail("new"))
    with imitate_provider(harness, mail, "outlook"):
        assert await list_subjects(harness, "-東京") == ["new"]


@pytest.mark.parametrize("mail", [MINIMAL_SERVER_OPTIONS], indirect=True)
async def test_a_sent_folder_in_another_language_is_used(harness, mail):
    mail.add_messages(folder="Posta inviata")
    await run_tool(harness, "send_mail", to=["bo@example.com"], subject="Ciao", body="x")
    assert mail.list_folders() == ["INBOX", "Posta inviata"]
    assert mail.list_subjects("Posta inviata") == ["Ciao"]


async def test_a_thread_over_many_folders_takes_few_round_trips(harness, mail):
    folders = [f"Folder {number}" for number in range(50)]
    for folder in folders:
        mail.add_messages(folder=folder)
    add_thread(mail, folders, 20, has_references=False)
    with imitate_provider(harness, mail, "standard") as proxy:
        text = await read_latest_thread(harness)
    assert [line for line in text.splitlines() if line.startswith("m")] == [f"m{number}" for number in range(20)]
    assert proxy.round_trip_count <= 60


async def test_reading_downloads_only_the_parts_that_are_needed(harness, mail):
    files = {"big.bin": Random(0).randbytes(2_000_000), "notes.txt": b"note\n" * 10_000}
    mail.add_messages(build_mail("Scan", "Grüße", html="<p>Grüße</p>", files=files))
    with imitate_provider(harness, mail, "standard") as proxy:
        (mail_id,) = extract_mail_ids(await run_mail_search(harness))
        text = await run_tool(harness, "read_mail", id=mail_id)
        assert text in await run_tool(harness, "read_mail", id=mail_id, thread=True)
        assert "note" in await run_tool(harness, "read_mail", id=mail_id, attachment="notes.txt")
        await run_tool(harness, "send_mail", to=[], subject="", body="Thanks", reply_to_id=mail_id)
    assert text.endswith("Attachment: big.bin (2.0 MB)\nAttachment: notes.txt (50 kB)\n\nGrüße")
    assert proxy.downloaded_bytes < 100_000


@pytest.mark.full
@pytest.mark.parametrize("provider_name", PROVIDERS)
async def test_every_mail_job_works_on_every_provider(harness, mail, provider_name):
    add_sample_messages(mail)
    with imitate_provider(harness, mail, provider_name):
        assert {query: await list_subjects(harness, query) for query in EXPECTED_SUBJECTS} == EXPECTED_SUBJECTS
        assert "<am@example.com>" in await run_tool(harness, "find_contact", query="Müller")
        assert "3 mails in INBOX from 3 senders" in await run_mail_search(harness, count_by="sender")
        before = mail.take_snapshot()
        for action in ("archive", "trash", "move", "flag"):
            arguments = {"folder": "Filed"} if action == "move" else {}
            assert "1 mail" in await run_tool(harness, "organize_mail", query="is:list", action=action, **arguments)
            assert mail.take_snapshot() != before
            assert await harness.undo_latest_turn() == []
            assert mail.take_snapshot() == before
        (mail_id,) = extract_mail_ids(await run_mail_search(harness, "from:anna"))
        await run_tool(harness, "save_draft", to=[], subject="", body="Ja", reply_to_id=mail_id)
        (draft_id,) = extract_mail_ids(await run_mail_search(harness, folder="Drafts"))
        await run_tool(harness, "send_draft", id=draft_id)
        assert [(sent.recipients, sent.message["from"]) for sent in mail.sent] == [(("am@example.com",), ADDRESS)]
        assert await list_subjects(harness, "is:awaiting-reply") == ["Re: Größe"]
        assert await list_subjects(harness, "is:needs-reply") == ["Invoice"]
        add_thread(mail, ["Sent", "Archive"], 5)
        assert len(extract_mail_ids(await read_latest_thread(harness))) == 5
