"""Files, mail and events share a script's card."""

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import UserMessage
from desktop.application.chats.undo import UndoService
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.calendar_fixtures import dav as dav
from tests.support.calendar_fixtures import radicale_server as radicale_server
from tests.support.documents_fixtures import build_docx, build_run_xml, build_xlsx
from tests.support.mail_fixtures import build_mail
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

LETTERS_CODE = """
for name in ("ann", "bob", "cy"):
    write_file(f"{name}.md", f"Dear {name}")
    convert_file(f"{name}.md", f"{name}.pdf")
    send_mail([f"{name}@example.net"], "Your letter", "It is attached.", attachments=[f"{name}.pdf"])
"""


async def run_script(harness, code, answer=APPROVE):
    return await harness.run_tool_calls(build_call("run_python", code=code), answer)


async def test_unticking_a_file_unticks_its_conversion_and_its_mail(harness, mail):
    turn = await run_script(harness, LETTERS_CODE, ApprovalResponse("approve", skipped_rows={0: frozenset({5})}))
    (request,) = turn.approval_requests
    assert request.title == "Send 3 mails, create 6 files"
    assert "cannot be taken back" in request.items[0].warning
    assert "bob@example.net (new recipient)" in request.format_text()
    assert [sent.message["to"] for sent in mail.sent] == ["ann@example.net", "cy@example.net"]
    assert mail.sent[1].attachments == {"cy.pdf": (harness.documents / "cy.pdf").read_bytes()}
    assert not list(harness.documents.glob("bob.*"))


async def test_a_template_is_filled_converted_attached_and_logged_outside_the_granted_directory(harness, mail):
    harness.write_file("Documents/letter.docx", build_docx(build_run_xml("Dear {{name}}")))
    harness.write_file("Documents/log.xlsx", build_xlsx(Log=[["name", "pages"]]))
    code = """
for name in ("ann", "bob"):
    fill_template("letter.docx", f"~/Letters/{name}.docx", {"name": name})
    convert_file(f"~/Letters/{name}.docx", f"~/Letters/{name}.pdf")
    assert f"Dear {name}" in read_file(f"~/Letters/{name}.pdf")
    send_mail([f"{name}@example.net"], "Hi", "Hello", attachments=[f"~/Letters/{name}.pdf"])
    append_rows("log.xlsx", [{"name": name, "pages": get_file_info(f"~/Letters/{name}.pdf")["page_count"]}])
print(read_table("log.xlsx"))
"""
    turn = await run_script(harness, code)
    assert turn.results[0].status == "done", turn.results[0].content
    assert [request.title for request in turn.approval_requests] == ["Send 2 mails, create 4 files, edit 1 file"]
    assert turn.results[0].content.endswith("[{'name': 'ann', 'pages': 1}, {'name': 'bob', 'pages': 1}]")
    assert mail.sent[1].attachments == {"bob.pdf": (harness.home / "Letters" / "bob.pdf").read_bytes()}


async def test_the_undo_of_the_card_reverts_its_events(harness, mail, dav):
    before = dav.take_snapshot()
    code = """
save_event(title="Alone", start="2027-03-22T09:00", end="2027-03-22T10:00")
for name in ("ann", "bob"):
    save_event(title=name, start="2027-03-23T09:00", end="2027-03-23T10:00", attendees=[f"{name}@example.net"])
"""
    turn = await run_script(harness, code)
    assert turn.results[0].status == "done"
    assert "notifies bob@example.net" in turn.approval_requests[0].format_text()
    assert len(dav.list_events()) == 3
    undo_service = UndoService(harness.assistant, harness.session.id)
    await undo_service.undo_calls(harness.session.history.messages, [turn.results[0].call_id])
    assert dav.take_snapshot() == before


async def test_sending_asks_despite_a_write_grant(harness, mail):
    await run_script(harness, "write_file('a.txt', 'a')", ApprovalResponse("approve", scope="always"))
    turn = await run_script(harness, "write_file('b.txt', 'b')\nsend_mail(['ann@example.net'], 'Hi', 'Hello')", DENY)
    assert turn.results[0].status == "denied"
    assert not mail.sent
    assert not (harness.documents / "b.txt").exists()


async def test_each_mail_has_the_content_that_a_reused_file_had_then_also_after_a_restart(harness, mail):
    code = """
for name in ("ann", "bob"):
    write_file("letter.txt", name)
    send_mail([f"{name}@example.net"], "Hi", "Hello", attachments=["letter.txt"])
"""
    harness.server.enqueue_steps(build_call("run_python", code=code))
    harness.session.send_message(UserMessage("Go."))
    await wait_until(lambda: harness.session.pending_approvals)
    await harness.restart_app()
    await harness.run_turn(None, "Done.")
    assert [sent.attachments for sent in mail.sent] == [{"letter.txt": b"ann"}, {"letter.txt": b"bob"}]


async def test_a_failed_send_stops_the_rest_and_reports_what_was_sent(harness, mail):
    mail.refused_recipients.add("bob@example.net")
    code = "for name in ('ann', 'bob', 'cy'): send_mail([f'{name}@example.net'], 'Hi', 'Hello')"
    (result,) = (await run_script(harness, code)).results
    assert result.status == "failed"
    assert "Completed before that: send 1 mail. Not completed: send 2 mails." in result.content
    assert len(mail.sent) == 1


async def test_one_undo_reverts_saved_attachments_and_filed_mail(harness, mail):
    mail.add_messages(*(build_mail(f"Scan {n}", files={f"{n}.txt": b"scan"}) for n in range(2)))
    before = mail.take_snapshot()
    code = """
ids = [hit["id"] for hit in search_mail()]
save_attachments([{"id": ids[0], "name": "1.txt", "to": "scans/"}])
print(read_file("scans/1.txt"), "Some words." in read_mail(ids[0]))
organize_mail(ids=ids, action="mark_read")
organize_mail(ids=ids, action="archive")
"""
    turn = await run_script(harness, code)
    assert "printed:\nscan True" in turn.results[0].content
    assert [message.flags for message in mail.list_messages("Archive")] == [{"\\Seen"}] * 2
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before
    assert not list(harness.documents.iterdir())
