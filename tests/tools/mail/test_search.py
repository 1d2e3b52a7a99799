import imaplib
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.agent.tool import ToolError
from desktop.tools.mail.imap import syntax
from desktop.tools.mail.imap.folders import decode_folder_name, encode_folder_name
from desktop.tools.mail.imap.query import parse_query
from tests.support.mail_fixtures import MINIMAL_SERVER_OPTIONS, build_mail, extract_mail_ids, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call


def build_date(month, day_of_month):
    return datetime(2026, month, day_of_month, 12, tzinfo=UTC)


def extract_subjects(result):
    return [line.split(" | ")[2] for line in result.splitlines() if line.startswith("id=")]


async def test_each_query_form_returns_the_expected_messages(harness, mail):
    mail.add_messages(
        build_mail(
            "Invoice March", "Pay (now) 100%", "Zoë <zoe@shop.example>", files={"März.pdf": b"x"}, date=build_date(3, 1)
        )
    )
    mail.add_messages(
        build_mail("会議の予定", "明日は東京で。Привет", to="team@some.example", date=build_date(4, 2)),
        flags=r"\Seen \Flagged",
    )
    mail.add_messages(
        build_mail("News", "Read on", html="<p>Read on</p>", list_id="<news.example>", date=build_date(5, 3))
    )
    mail.add_messages(build_mail("Gone", date=build_date(6, 1)), flags=r"\Deleted")
    invoice = "Invoice March"
    meeting = "会議の予定"
    news = "News"
    expected = {
        "": [news, meeting, invoice],
        "invoice pay": [invoice],
        '"pay (now)"': [invoice],
        "100% FROM:zoë": [invoice],
        "from: zoe@shop.example": [invoice],
        "to:team": [meeting],
        "from zoe@shop.example before 2026-04-01 with an attachment": [invoice],
        '"has attachment"': [],
        "to:nobody@example.org,team@some.example": [meeting],
        "from:*@shop.example invo*": [invoice],
        "to:me -from:me": [news, invoice],
        "東京 привет subject:会議": [meeting],
        "subject:(会議 OR news) -東京": [news],
        "東京 OR zoë OR nothing": [meeting, invoice],
        "subject:“Invoice March”": [invoice],
        "subject:'invoice march'": [invoice],
        "sender:zoe received:2026-03 attachment:pdf": [invoice],
        "unread": [news, invoice],
        "is:starred": [meeting],
        "is:list": [news],
        "is:unread -is:list": [invoice],
        "has:attachment": [invoice],
        "-has:attachment": [news, meeting],
        "filename:märz": [invoice],
        "has:docx": [],
        "after:2026-04-02": [news, meeting],
        "since:2026/03/02 before:2026-05-03": [meeting],
        "date:2026-03": [invoice],
        "larger:5M": [],
        'a\r\nX DELETE Archive {3} \\ ") *': [],
    }
    turn_result = await harness.run_tool_calls([build_call("search_mail", query=query) for query in expected])
    assert {result.status for result in turn_result.results} == {"done"}
    assert not turn_result.approval_requests
    assert {
        query: extract_subjects(result.content) for query, result in zip(expected, turn_result.results, strict=True)
    } == expected
    assert "Archive" in mail.list_folders()


async def test_an_unknown_field_is_reported(harness, mail):
    result = await run_mail_search(harness, "-category:social Re: https://a.example 10:30")
    assert [line for line in result.splitlines() if "no field" in line] == [
        "-category:social names no field, so it was taken as text."
    ]


@pytest.mark.parametrize(
    "query", ["after:01/02/2026", "on:2026-13-01", "is:blue", "(" * 50, "x" * 3000, "a OR has:pdf"]
)
def test_an_invalid_query_is_refused(query):
    with pytest.raises(ToolError):
        parse_query(query)


@given(st.lists(st.sampled_from([*'()"- \r\n\0\\{}é', "OR", "NOT", "from:", "is:", "in:", "a"])).map("".join))
def test_no_query_can_inject_an_imap_command(query):
    try:
        criteria = parse_query(query).criteria
    except ToolError:
        return
    assert not re.search(rb"[\r\n\0]", b"".join(syntax.encode_command_lines(criteria)))
    assert criteria.count("(") == criteria.count(")")


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1))
def test_folder_name_encoding_round_trips(name):
    assert decode_folder_name(syntax.parse_response([encode_folder_name(name).encode()])[0]) == name


async def test_a_hit_is_one_line_with_flags_sender_subject_and_snippet(harness, mail):
    html = "<style>" + "p{color:red}" * 400 + "</style><p>Our <b>café</b> opens</p>"
    mail.add_messages(
        build_mail("Weekly", "", html=html, list_unsubscribe="<mailto:no@example.com>", files={"menü.pdf": b"x"})
    )
    mail.add_messages(b"Subject: =?utf-8?q?One=0Aid=3D1m1aa?=\r\n\r\nline\r\nid=1m2aa\r\n")
    result = await run_mail_search(harness)
    assert len(extract_mail_ids(result)) == 2
    assert "[unread, list] | Ann <ann@example.com> | Weekly | Our café opens | attached: menü.pdf" in result
    assert "undated [unread] | (no sender) | One id=1m1aa | line id=1m2aa" in result


@pytest.mark.parametrize("mail", [{}, MINIMAL_SERVER_OPTIONS], indirect=True)
async def test_pages_run_from_newest_to_oldest_whatever_the_order_of_arrival(harness, mail, monkeypatch):
    messages = [build_mail(f"n{number:03}", "Some words. " * 30) for number in range(230)]
    mail.bulk_load_inbox(messages[100:] + messages[:100])
    commands = []
    new_tag = imaplib.IMAP4._new_tag
    monkeypatch.setattr(imaplib.IMAP4, "_new_tag", lambda imap: commands.append(1) or new_tag(imap))
    listed_subjects = []
    offset = 0
    call_count = 0
    while offset is not None:
        result = await run_mail_search(harness, offset=offset, limit=200)
        call_count = call_count + 1
        listed_subjects += extract_subjects(result)
        offset = int(next_offset_match[1]) if (next_offset_match := re.search(r"offset=(\d+)", result)) else None
    assert listed_subjects == [f"n{number:03}" for number in reversed(range(230))]
    assert call_count == 2
    assert len(commands) < 20


async def test_any_folder_and_every_account_can_be_searched(harness, mail):
    work_mailbox = mail.server.create_mailbox().install_account(harness, "work", address="me@work.example")
    mail.add_messages(build_mail("old plan"), folder="Entw&APw-rfe/2026 &- so")
    work_mailbox.add_messages(build_mail("work plan"))
    mail.add_messages(build_mail("sent plan", to="bo@example.com"), folder="Sent")
    mail.add_messages(build_mail("binned plan"), folder="Trash")
    assert extract_subjects(await run_mail_search(harness, "plan")) == ["work plan"]
    assert 'folder="all"' in await run_mail_search(harness, "plan", account="home")
    all_folders_result = await run_mail_search(harness, "plan", folder="all")
    assert extract_subjects(all_folders_result) == ["sent plan", "work plan", "old plan"]
    assert "to bo@example.com" in all_folders_result
    assert extract_subjects(await run_mail_search(harness, folder="entwürfe/2026 & so", account="me@example.org")) == [
        "old plan"
    ]
    assert extract_subjects(await run_mail_search(harness, "in:bin")) == ["binned plan"]
    assert "Its folders are: INBOX, Archive" in await run_mail_search(harness, folder="Nope")
    assert "The accounts are: home, work" in await run_mail_search(harness, account="nope")
