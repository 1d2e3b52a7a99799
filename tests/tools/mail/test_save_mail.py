"""The `save_mail` tool."""

import email

from tests.support.mail_fixtures import build_mail, extract_mail_ids
from tests.support.mail_fixtures import mail as mail
from tests.support.output_fixtures import read_pdf_pages, run_tool


async def test_a_mail_is_saved_whole_or_as_pdf(harness, mail):
    mail.add_messages(build_mail("Receipt", "Paid in full", files={"scan.txt": b"scan"}))
    [mail_id] = extract_mail_ids((await run_tool(harness, "search_mail")).text)
    await run_tool(harness, "save_mail", id=mail_id, path="a.eml")
    message = email.message_from_bytes((harness.documents / "a.eml").read_bytes())
    assert [part.get_payload(decode=True) for part in message.walk() if part.get_filename()] == [b"scan"]
    await run_tool(harness, "save_mail", id=mail_id, path="a.pdf")
    [page] = read_pdf_pages(harness.documents / "a.pdf")
    assert page.startswith("Receipt From:") and "scan.txt" in page and page.endswith("Paid in full")
    assert "ends in .eml" in (await run_tool(harness, "save_mail", id=mail_id, path="a.msg")).text
