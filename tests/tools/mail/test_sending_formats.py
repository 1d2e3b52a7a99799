"""HTML bodies, signatures, stored drafts and unsubscription."""

import ssl

import pytest
import trustme

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.mail.sending.body_format import FORWARD_SEPARATOR, render_body
from desktop.tools.web import http_client
from tests.support.app_harness import APPROVE, DENY
from tests.support.mail_fixtures import ADDRESS, build_mail, extract_mail_ids, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.web_fixtures import FAKE_PUBLIC_ADDRESS, FakeSite, build_redirect, run_fake_internet

ONE_CLICK = "List-Unsubscribe=One-Click"


@pytest.mark.parametrize(
    ("source", "expected_text", "expected_html"),
    [
        ("Rent: **940 Euro**", "Rent: 940 Euro", "Rent: <strong>940 Euro</strong>"),
        ("## Costs\n* a *b*", "Costs\n- a b", "<li>a <em>b</em></li>"),
        ("[Pay](https://a.example/?x=1)", "Pay (https://a.example/?x=1)", ">https://a.example/?x=1</a>"),
        ("![x](https://a.example/p.gif)", "!x (https://a.example/p.gif)", "!x (<a "),
        ("| a | b |\n|---|---|\n| 1 | 2 | 3 |", None, "<td>2</td><td>3</td>"),
        (r"  2*3*4, __init__, \\host\a_b, *.pdf &amp; <b>", None, "&amp;amp; &lt;b&gt;"),
        ("3. Mai\n7. Juni\n-- \nAnn", None, "<div>7. Juni</div>"),
        ("> **quoted**", None, "**quoted**"),
        (f"See\n\n{FORWARD_SEPARATOR}\n**theirs**", None, "**theirs**"),
    ],
)
def test_markdown_is_rendered_and_other_text_is_preserved(source, expected_text, expected_html):
    rendered = render_body(source)
    assert rendered.plain_text == (expected_text or source)
    assert expected_html in rendered.html


async def test_a_reply_has_text_html_and_the_signature_of_the_chosen_account(harness, mail):
    mail.install_account(harness, signature="Me\nHome")
    work_mailbox = mail.server.create_mailbox().install_account(
        harness, "work", address="me@work.example", signature="Me\nFirm"
    )
    mail.add_messages(build_mail("Rent", "How *much*?"))
    mail.add_messages(build_mail(to="Bo <bo@example.com>"), folder="Sent")
    (mail_id,) = extract_mail_ids(await run_mail_search(harness))
    call = build_call("send_mail", to=[], subject="", body="**940 Euro**", reply_to_id=mail_id)
    turn_result = await harness.run_tool_calls(
        call, [ApprovalResponse("edit", values={"sender": "me@work.example"}), APPROVE]
    )
    first_preview, final_preview = (request.items[0].preview for request in turn_result.approval_requests)
    (sent,) = work_mailbox.sent
    assert first_preview.body.startswith("940 Euro\n\nMe\nHome\n\nOn ")
    assert not first_preview.unknown_recipients
    assert turn_result.approval_requests[0].fields[0][1].choices == ("Bo <bo@example.com>",)
    assert sent.body.startswith("940 Euro\n\nMe\nFirm\n\nOn ")
    assert sent.body.endswith("> How *much*?\n")
    assert "<strong>940 Euro</strong>" in final_preview.html
    assert final_preview.html in sent.message.get_body(("html",)).get_content().replace("\r\n", "\n")


async def test_the_card_states_the_send_delay(harness, mail):
    mail.install_account(harness, send_delay=12)
    turn_result = await harness.run_tool_calls(build_call("send_mail", to=[ADDRESS], subject="a", body="b"), DENY)
    assert "you have 12 seconds to take it back" in turn_result.approval_requests[0].items[0].warning


async def test_a_draft_is_sent_unchanged_and_only_once(harness, mail):
    mail.install_account(harness, signature="Not added")
    draft = build_mail(
        "Plan", "**as is**", ADDRESS, "<b>as is</b>", {"a.bin": b"\0"}, to="bo@example.com", bcc="hidden@example.com"
    )
    mail.add_messages(draft, folder="Drafts", flags=r"\Draft")
    mail.add_messages(draft, flags=r"\Draft")
    (draft_id,) = extract_mail_ids(await run_mail_search(harness, folder="Drafts"))
    (inbox_id,) = extract_mail_ids(await run_mail_search(harness))
    turn_result = await harness.run_tool_calls(
        [build_call("send_draft", id=id) for id in (draft_id, draft_id, inbox_id)]
    )
    (sent,) = mail.sent
    assert sorted(result.status for result in turn_result.results) == ["done", "failed", "failed"]
    assert turn_result.approval_requests[0].items[0].preview.bcc == ("hidden@example.com",)
    assert sent.data.partition(b"\r\n\r\n")[2] == draft.partition(b"\r\n\r\n")[2]
    assert sent.recipients == ("bo@example.com", "hidden@example.com")
    assert b"hidden" not in sent.data
    assert [mail.list_subjects(folder) for folder in ("Drafts", "Sent")] == [[], ["Plan"]]


async def test_unsubscribe_uses_one_click_or_mail_and_never_a_local_address(harness, mail, monkeypatch):
    authority = trustme.CA()
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("example.org").configure_cert(server_context)
    authority.configure_trust(client_context)
    monkeypatch.setattr(http_client, "get_ssl_context", lambda: client_context)
    with (
        run_fake_internet(monkeypatch) as internet,
        FakeSite(FAKE_PUBLIC_ADDRESS, "example.org", server_context) as site,
    ):
        internet.dns_records["rebind.example.org"] = ["127.0.0.1"]
        private_url = internet.private.url
        headers_by_sender = {
            "click": (f"<mailto:no@example.com>, <{site.add_page('/u', 'OK')}>", ONE_CLICK),
            "moved": (f"<{site.add_page('/r', build_redirect(private_url))}>", ONE_CLICK),
            "local": (f"<{private_url.replace('http:', 'https:')}>", ONE_CLICK),
            "rebind": (f"<https://rebind.example.org:{internet.private.server_port}/>", ONE_CLICK),
            "link": (f"<{site.url}/page>", ""),
            "mail": ("<mailto:leave+1@example.com?subject=a+b%20c&bcc=eve@example.net>", ""),
        }
        for name, (uris, post) in [*headers_by_sender.items()] * 2:
            data = build_mail(sender=f"{name}@example.com", list_unsubscribe_post=post)
            mail.add_messages(f"List-Unsubscribe: {uris}\r\n".encode() + data)
        ids = extract_mail_ids(await run_mail_search(harness))
        denied = await harness.run_tool_calls(build_call("unsubscribe", ids=ids), DENY)
        assert f"{site.url}/u" in denied.approval_requests[0].format_text()
        assert (internet.dns_queries, site.requests, mail.sent) == ([], [], [])
        text = (await harness.run_tool_calls(build_call("unsubscribe", ids=ids))).results[0].content
        assert sorted((request.method, request.path, request.body.decode()) for request in site.requests) == [
            ("POST", "/r", ONE_CLICK),
            ("POST", "/u", ONE_CLICK),
        ]
        assert not internet.private.requests
    assert [(sent.recipients, sent.subject) for sent in mail.sent] == [(("leave+1@example.com",), "a+b c")]
    assert text.startswith("2 of 4 requests sent")
    assert "rebind.example.org is a private or local address" in text
    assert f"link@example.com: NOT unsubscribed. The user can unsubscribe at {site.url}/page" in text


async def test_unsubscribe_sends_nothing_if_the_account_changes_while_its_card_waits(harness, mail):
    mail.add_messages(build_mail(sender="list@example.com", list_unsubscribe="<mailto:leave@example.com>"))
    mail_ids = extract_mail_ids(await run_mail_search(harness))

    def change_account(request):
        mail.install_account(harness, address="other@example.org")
        return APPROVE

    turn_result = await harness.run_tool_calls(build_call("unsubscribe", ids=mail_ids), change_account)
    assert "changed after the requests were shown" in turn_result.results[0].content
    assert not mail.sent
