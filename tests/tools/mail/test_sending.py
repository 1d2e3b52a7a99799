import asyncio
import email
import email.policy
import json
import subprocess
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ApprovalRequested
from desktop.agent.messages import UserMessage
from desktop.agent.tool import Context, ToolError
from desktop.store.database import StoreError
from desktop.tools.changes.journal import Journal
from desktop.tools.mail.sending.outgoing_message import MailAddress, OutgoingMessage, parse_addresses
from desktop.tools.mail.toolbox import MailToolbox
from tests.support.app_harness import APPROVE, DENY, SAYSO_COMMAND, wait_until
from tests.support.mail_fixtures import TINY_QUOTA_SERVER_OPTIONS, build_mail, extract_mail_ids, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import ScriptedCall, build_call


def build_send_call(tool="send_mail", **overrides):
    return build_call(tool, **{"to": ["bo@example.com"], "subject": "Hi", "body": "Words."} | overrides)


async def test_the_sent_message_matches_the_preview(harness, mail):
    harness.write_file("Documents/Übersicht.txt", original := b"a\nb\r\n\xff")
    body = "Grüße,\n.\nFrom here\n" + "long " * 400 + "end"
    request = build_send_call(
        to=["Doe, Zoë <zoe@bücher.example>"],
        cc=["cy@example.com; di@example.com"],
        bcc=["hidden@example.com"],
        subject="Größe 本",
        body=body,
        attachments=["Übersicht.txt"],
    )
    turn_result = await harness.run_tool_calls(request)
    preview = turn_result.approval_requests[0].items[0].preview
    (sent,) = mail.sent
    assert (preview.body, preview.attachments) == (body, ("~/Documents/Übersicht.txt (6 B)",))
    assert (sent.subject, sent.body, sent.attachments) == ("Größe 本", body + "\n", {"Übersicht.txt": original})
    assert preview.to == (str(sent.message["to"]),) == ('"Doe, Zoë" <zoe@xn--bcher-kva.example>',)
    assert sent.recipients == ("zoe@xn--bcher-kva.example", "cy@example.com", "di@example.com", "hidden@example.com")
    assert b"hidden" not in sent.data
    assert sent.data.isascii()
    (copy,) = mail.list_messages("Sent")
    assert copy.data == b"Bcc: hidden@example.com\r\n" + sent.data
    assert copy.flags == {r"\Seen"}
    assert "cannot be taken back" in (await harness.undo_latest_turn())[0]


async def test_nothing_is_sent_if_an_attachment_changes_during_approval(harness, mail):
    path = harness.write_file("Documents/a.txt", "shown")
    turn_result = await harness.run_tool_calls(
        build_send_call(attachments=["a.txt"]), lambda approval_request: path.write_text("other") and APPROVE
    )
    assert "changed after it was shown" in turn_result.results[0].content
    assert not mail.sent


async def test_sending_always_requires_approval(harness, mail):
    await harness.run_tool_calls(build_send_call(), ApprovalResponse("approve", scope="always"))
    turn_result = await harness.run_tool_calls(build_send_call(), DENY)
    assert len(mail.sent) == 1
    assert turn_result.approval_requests[0].scopes == ("once",)
    assert "already gone" in turn_result.approval_requests[0].format_text()


async def test_every_field_can_be_edited_during_approval(harness, mail):
    work_mailbox = mail.server.create_mailbox().install_account(
        harness, "work", address="me@work.example", name="Me At Work"
    )
    harness.write_file("Documents/a.txt", "a")
    harness.write_file("Documents/b.txt", "b")
    harness.write_file(".ssh/id_rsa", "dummy")
    values = {"sender": "me@work.example", "to": "Cy <cy@example.com>, di@example.com", "bcc": "ed@example.com"}
    values |= {"subject": "New", "body": "Better.", "attachments": "~/Documents/b.txt"}
    edits = [
        ApprovalResponse("edit", values={"attachments": "~/.ssh/id_rsa"}),
        ApprovalResponse("edit", values=values),
        APPROVE,
    ]
    turn_result = await harness.run_tool_calls(build_send_call(attachments=["a.txt"]), edits)
    (sent,) = work_mailbox.sent
    assert "protected" in turn_result.approval_requests[1].error_message
    assert not turn_result.approval_requests[2].items[0].preview.unknown_recipients
    assert not mail.sent
    assert (sent.message["from"], sent.subject) == ("Me At Work <me@work.example>", "New")
    assert (sent.body, sent.attachments, len(sent.recipients)) == ("Better.\n", {"b.txt": b"b"}, 3)


async def test_recipients_are_unknown_unless_typed_or_previously_mailed(harness, mail):
    mail.add_messages(build_mail(to="Old <old@example.com>", cc='"named@example.com" <x@example.com>'), folder="Sent")
    mail.add_messages(build_mail(sender="wrote@example.com"))
    unknown_recipients = ("ld@example.com", "yped@example.com", "wrote@example.com", "named@example.com")
    request = build_send_call(to=["OLD@example.com", "typed@example.com", "me@example.org"], bcc=unknown_recipients)
    turn_result = await harness.run_turn("Tell typed@example.com.", request, "Done.", answer=DENY)
    assert turn_result.approval_requests[0].items[0].preview.unknown_recipients == unknown_recipients


@pytest.mark.parametrize("to", [[], ["ann@example.com"]])
async def test_a_reply_threads_quotes_honours_reply_to_and_marks_the_original(harness, mail, to):
    mail.add_messages(
        build_mail("Plan", "Coming?", message_id="<b@x>", references="<a@x>", reply_to="Desk <desk@example.com>")
    )
    (mail_id,) = extract_mail_ids(await run_mail_search(harness))
    turn_result = await harness.run_tool_calls(
        [
            build_call("organize_mail", ids=[mail_id], action="archive"),
            build_send_call(to=to, subject="", reply_to_id=mail_id),
        ]
    )
    (sent,) = mail.sent
    (approval_request,) = turn_result.approval_requests
    assert (sent.recipients, sent.subject) == (("desk@example.com",), "Re: Plan")
    assert (sent.message["in-reply-to"], sent.message["references"].split()) == ("<b@x>", ["<a@x>", "<b@x>"])
    assert sent.body == approval_request.items[1].preview.body + "\n"
    assert sent.body.endswith("wrote:\n> Coming?\n")
    assert mail.list_messages("Archive")[0].flags == {r"\Answered"}


async def test_forwarding_keeps_the_attachments_through_an_edit(harness, mail):
    mail.add_messages(build_mail("Scan", "The scan.", files={"スキャン.pdf": b"%PDF\0"}))
    (mail_id,) = extract_mail_ids(await run_mail_search(harness))
    await harness.run_tool_calls(
        build_send_call(subject="", forward_id=mail_id),
        [ApprovalResponse("edit", values={"cc": "cy@example.com"}), APPROVE],
    )
    (sent,) = mail.sent
    assert (sent.subject, sent.attachments) == ("Fwd: Scan", {"スキャン.pdf": b"%PDF\0"})
    assert "The scan." in sent.body


async def test_invalid_fields_are_refused_before_approval(harness, mail):
    harness.write_file(".ssh/id_rsa", "dummy")
    invalid_fields = [
        {"subject": "Hi\r\nBcc: x@example.com"},
        {"to": ["bo@example.com\nx@example.com"]},
        {"cc": ["Bo\u2028 <bo@example.com>"]},
        {"to": ["bo@example.com x@example.com"]},
        {"to": ["bo"]},
        {"to": []},
        {"attachments": ["~/.ssh/id_rsa"]},
        {"attachments": ["missing.pdf"]},
    ]
    turn_result = await harness.run_tool_calls([build_send_call(**fields) for fields in invalid_fields])
    assert all(result.is_error for result in turn_result.results)
    assert not turn_result.approval_requests
    assert not mail.sent


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Doe, Jo <jo@a.example>; Roe, Al <al@a.example>", [("Doe, Jo", "jo@a.example"), ("Roe, Al", "al@a.example")]),
        ("Öz, Jo <jo@a.example>, Al <al@a.example>", [("Öz, Jo", "jo@a.example"), ("Al", "al@a.example")]),
        ("jo@a.example，al@a.example", [("", "jo@a.example"), ("", "al@a.example")]),
        ("\u202ajo@a.example\u202c", [("", "jo@a.example")]),
        ("jo@a.example.", [("", "jo@a.example")]),
        ("राम@a.example", [("", "राम@a.example")]),
    ],
)
def test_pasted_recipient_formats_are_parsed(text, expected):
    assert list(parse_addresses("To", [text])) == expected


_HEADER_FRAGMENTS = ["=?utf-8?q?a=0D=0ABcc:_x@example.com?=", "<x@example.com>", *'",;:\\()é本 ', "word", "x" * 90]
_HEADER_TEXT_STRATEGY = (
    st.lists(st.sampled_from(_HEADER_FRAGMENTS), min_size=1, max_size=14)
    .map("".join)
    .map(lambda text: " ".join(text.split()))
)


@given(_HEADER_TEXT_STRATEGY, _HEADER_TEXT_STRATEGY)
def test_a_name_or_subject_cannot_inject_a_header(name, subject):
    address = MailAddress.create_validated(name, "bo@example.com")
    data, _ = OutgoingMessage(address, (address,), (), (), subject, "Words.").render_mime("<1@x>")
    message = email.message_from_bytes(data, policy=email.policy.default)
    assert "bcc" not in message
    assert (message["subject"] or "") == subject
    assert max(map(len, data.split(b"\r\n"))) < 999
    assert [recipient.addr_spec for recipient in message["to"].addresses] == ["bo@example.com"]
    assert parse_addresses("To", [f"{address}, cy@example.com"]) == (address, MailAddress("", "cy@example.com"))


async def test_many_messages_share_one_approval_and_can_be_edited_or_skipped(harness, mail):
    calls = [build_send_call(to=[f"{name}@example.com"]) for name in ("a", "b", "c", "a")]
    answers = [
        ApprovalResponse("edit", edited_item_index=2, values={"body": "Own."}),
        ApprovalResponse("approve", skipped_items=frozenset({1})),
    ]
    turn_result = await harness.run_tool_calls(calls, answers)
    assert [(message.recipients[0], message.body) for message in mail.sent] == [
        ("a@example.com", "Words.\n"),
        ("c@example.com", "Own.\n"),
    ]
    assert len(turn_result.approval_requests[0].items) == 3
    assert "very same mail" in turn_result.results[0].content


async def test_a_file_written_in_the_same_reply_is_attached_as_written(harness, mail):
    await harness.run_tool_calls(
        [build_call("write_file", path="a.txt", content="new"), build_send_call(attachments=["a.txt"])]
    )
    assert mail.sent[0].attachments == {"a.txt": b"new"}


async def test_quitting_in_the_delay_neither_sends_nor_loses_the_mail(harness, mail):
    mail.install_account(harness, send_delay=600)
    harness.server.enqueue_steps(build_send_call())
    harness.session.listeners.append(
        lambda event: (
            isinstance(event, ApprovalRequested)
            and not event.request.countdown_seconds
            and event.response.set_result(APPROVE)
        )
    )
    harness.session.send_message(UserMessage("Send it."))
    await wait_until(
        lambda: (
            harness.session.pending_approvals and harness.session.pending_approvals[0].request.countdown_seconds == 600
        )
    )
    await harness.restart_app()
    assert not mail.sent
    mail.install_account(harness)
    turn_result = await harness.run_turn(None, "Done.")
    assert len(turn_result.approval_requests) == len(mail.sent) == 1


async def test_refused_recipients_are_named(harness, mail):
    mail.refused_recipients = {"no@example.com"}
    turn_result = await harness.run_tool_calls(
        [build_send_call(cc=["no@example.com"]), build_send_call(to=["no@example.com"])]
    )
    partial_result, refused_result = (result.content for result in turn_result.results)
    assert partial_result.startswith("Sent to bo@example.com. It did NOT go to no@example.com (550")
    assert refused_result.startswith("Not sent")
    assert len(mail.sent) == len(mail.list_messages("Sent")) == 1


@pytest.mark.parametrize(
    ("server_saves_copy", "reply", "expected_text", "copy_count"),
    [
        (True, None, "Sent to", 1),
        (True, "drop", "Sent to", 1),
        (False, "drop", "unknown whether it was sent", 0),
        (False, "552 5.2.2 Mailbox full", "Not sent: the server refused it (552 5.2.2 Mailbox full)", 0),
    ],
)
async def test_a_message_is_submitted_once_and_saved_to_sent_once(
    harness, mail, server_saves_copy, reply, expected_text, copy_count
):
    submitted = []
    mail.on_data = lambda message: (
        submitted.append(message) or (server_saves_copy and mail.add_messages(message.data, folder="Sent")) or reply
    )
    turn_result = await harness.run_tool_calls(build_send_call())
    assert expected_text in turn_result.results[0].content
    assert (len(submitted), len(mail.list_messages("Sent"))) == (1, copy_count)


def get_local_copy(harness, text):
    """Return the bytes of the only local copy, whose path `text` must name."""
    (path,) = harness.home.rglob("*.eml")
    assert str(path) in text
    return path.read_bytes()


def raise_disk_full(*args, **kwargs):
    raise StoreError("The disk is full.")


async def test_a_lost_confirmation_keeps_a_copy_and_advises_against_resending(harness, mail):
    mail.on_data = lambda message: "drop"
    (result,) = (await harness.run_tool_calls(build_send_call())).results
    assert result.status == "interrupted"
    assert "Do not send it again" in result.content
    assert "absence from the Sent folder proves nothing" in result.content
    await harness.restart_app()
    turn_result = await harness.run_tool_calls(build_send_call(), DENY)
    assert not turn_result.notices
    assert "may have been sent already in this chat" in turn_result.approval_requests[0].format_text()
    harness.new_chat()
    assert (
        "may have been sent already in another chat"
        in (await harness.run_tool_calls(build_send_call(), DENY)).approval_requests[0].format_text()
    )
    assert [get_local_copy(harness, result.content)] == [sent.data for sent in mail.sent]


@pytest.mark.parametrize(
    ("failing_method", "smtp_reply", "expected_start", "sent_count"),
    [
        ("finish_action", None, "Sent to bo@example.com.", 1),
        ("finish_action", "554 Rejected", "Not sent: the server refused it", 0),
        ("begin_action", None, "Not sent: ", 0),
    ],
)
async def test_a_failed_journal_write_does_not_change_the_reported_outcome(
    harness, mail, monkeypatch, failing_method, smtp_reply, expected_start, sent_count
):
    monkeypatch.setattr(Journal, failing_method, raise_disk_full)
    mail.on_data = lambda message: smtp_reply
    (result,) = (await harness.run_tool_calls(build_send_call())).results
    assert result.content.startswith(expected_start)
    assert result.is_error == (sent_count == 0)
    assert len(mail.sent) == sent_count
    assert [copy.data for copy in mail.list_messages("Sent")] == [sent.data for sent in mail.sent]
    assert not list(harness.home.rglob("*.eml"))


async def test_stop_does_not_wait_for_a_stalled_server_and_says_that_the_outcome_is_unknown(harness, mail, monkeypatch):
    monkeypatch.setattr("desktop.tools.mail.accounts.smtp.STOP_GRACE_SECONDS", 0)
    loop = asyncio.get_running_loop()
    session = harness.session
    finished = threading.Event()
    mail.on_data = lambda message: [loop.call_soon_threadsafe(session.stop_turn), finished.wait(60)] and "451 Too late"
    turn_result = await harness.run_turn("Send it.", build_send_call())
    finished.set()
    assert turn_result.reason == "stopped"
    assert "unknown whether it was sent" in turn_result.results[0].content


async def test_the_same_call_cannot_run_twice_even_after_a_restart(harness, mail):
    await harness.run_tool_calls(request := build_send_call())
    await harness.restart_app()
    (tool,) = [tool for tool in (await harness.assistant.get_toolbox(MailToolbox)).tools() if tool.name == "send_mail"]
    context = Context(harness.session.history, request.id)
    plan = await tool.prepare(context, request.arguments)
    with pytest.raises(ToolError, match="not sent again"):
        plan.run(context)
    plan.run(replace(context, call_id="another"))
    assert len(mail.sent) == 2


@pytest.mark.parametrize("fork", ["retry", "edit", "none", "new chat"])
async def test_a_repeated_call_id_does_not_make_a_new_mail_look_sent(harness, mail, fork):
    def create_call(subject):
        return ScriptedCall("send_mail", build_send_call(subject=subject).arguments, "call_0")

    first_message = UserMessage("Send it.")
    await harness.run_turn(first_message, create_call("First"), "Done.")
    if fork in ("retry", "edit"):
        harness.assistant.switch_branch(harness.session, None)
    await harness.restart_app()
    if fork == "new chat":
        harness.new_chat()
    await harness.run_turn(first_message if fork == "retry" else "Send another.", create_call("Second"), "Done.")
    assert [sent.subject for sent in mail.sent] == ["First", "Second"]
    actions = (await harness.assistant.load_tool_services()).journal.list_actions()
    # an approval card looks up its actions by this pair
    assert len({(action.chat_id, action.call_id) for action in actions}) == 2


@pytest.mark.parametrize(
    ("server_saves_copy", "expected_text"), [(False, "unknown whether it was sent"), (True, "It was sent")]
)
async def test_a_crash_during_submission_is_reported_and_not_retried(harness, mail, server_saves_copy, expected_text):
    harness.server.enqueue_steps(build_send_call())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SAYSO_COMMAND, "run", "Send it.", "--json"], **pipes) as child:
        mail.on_data = lambda message: (
            child.kill() or (server_saves_copy and mail.add_messages(message.data, folder="Sent")) or "250 OK"
        )
        output = child.communicate("y\n")[0]
    await wait_until(lambda: mail.sent)
    harness.assistant.settings.load_settings()
    harness._session = harness.assistant.open_session(json.loads(output.splitlines()[0])["id"])
    turn_result = await harness.run_turn("Did it go?", "See above.")
    assert expected_text in turn_result.notices[0].text
    assert expected_text in harness.server.requests[-1].text
    assert len(mail.sent) == 1
    assert not (await harness.run_turn("Thanks.", "Fine.")).notices
    copy = (
        mail.list_messages("Sent")[0].data
        if server_saves_copy
        else get_local_copy(harness, turn_result.notices[0].text)
    )
    assert copy == mail.sent[0].data


async def test_the_sent_copy_is_saved_after_a_crash(harness, mail):
    harness.server.enqueue_steps(build_send_call())
    crash_script = "import os; from desktop import cli; from desktop.tools.mail.sending import outbox as o; "
    crash_script += "o._append_if_absent = lambda *args, **kwargs: os._exit(9); cli.main()"
    command = [SAYSO_COMMAND[0], "-c", crash_script, "run", "Send it.", "--json"]
    output = subprocess.run(command, input="y\n", capture_output=True, text=True).stdout
    assert len(mail.sent) == 1
    assert not mail.list_messages("Sent")
    harness._session = harness.assistant.open_session(json.loads(output.splitlines()[0])["id"])
    turn_result = await harness.run_turn("Did it go?", "See above.")
    assert "It was sent" in turn_result.notices[0].text
    assert [copy.data for copy in mail.list_messages("Sent")] == [mail.sent[0].data]
    assert not list(harness.home.rglob("*.eml"))


async def test_a_draft_is_saved_on_the_server_and_undo_removes_only_that_draft(harness, mail):
    mail.add_messages(build_mail("Plan", message_id="<a@x>"))
    mail.add_messages(build_mail("deleted elsewhere"), folder="Drafts", flags=r"\Deleted")
    before = mail.take_snapshot()
    (mail_id,) = extract_mail_ids(await run_mail_search(harness))
    turn_result = await harness.run_tool_calls(
        build_send_call("save_draft", reply_to_id=mail_id, bcc=["cy@example.com"])
    )
    draft = mail.list_messages("Drafts")[1]
    assert turn_result.approval_requests[0].is_undoable
    assert r"\Draft" in draft.flags
    assert not mail.sent
    assert not mail.list_messages()[0].flags
    assert (draft.message["in-reply-to"], draft.message["bcc"]) == ("<a@x>", "cy@example.com")
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


async def test_undo_preserves_an_edited_draft(harness, mail):
    await harness.run_tool_calls(build_send_call("save_draft"))
    (draft,) = mail.list_messages("Drafts")
    mail.move_message("Hi", "Drafts", "Trash")
    mail.add_messages(draft.data + b"More.\r\n", folder="Drafts")
    assert "has been changed since" in (await harness.undo_latest_turn())[0]
    assert mail.list_subjects("Drafts") == ["Hi"]


@pytest.mark.parametrize("mail", [TINY_QUOTA_SERVER_OPTIONS], indirect=True)
async def test_a_full_mailbox_is_named_and_does_not_make_a_sent_mail_look_unsent(harness, mail):
    mail.add_messages(build_mail())
    draft, sent = (await harness.run_tool_calls([build_send_call("save_draft"), build_send_call()])).results
    assert draft.is_error
    assert "The mailbox is full" in draft.content
    assert not sent.is_error
    assert "No copy could be put in Sent. The mailbox is full" in sent.content
    assert get_local_copy(harness, sent.content) == mail.sent[0].data
