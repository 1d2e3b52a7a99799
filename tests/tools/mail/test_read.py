import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.tool import ToolError
from desktop.tools.documents.email.message import ParsedMessage, collapse_quoted_history, extract_eml_text
from desktop.tools.documents.email.parts import sanitize_file_name
from tests.support.app_harness import DENY
from tests.support.mail_fixtures import build_mail, extract_mail_ids, run_mail_search
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call


async def run_read_mail(harness, mail_id, **options):
    return (await harness.run_tool_calls(build_call("read_mail", id=mail_id, **options))).results[0].content


async def test_reading_gives_clean_text_and_changes_nothing(harness, mail):
    html = '<p>Grüße</p><img src="http://tracker.example/p.gif"><script>x()</script><blockquote>Earlier</blockquote>'
    mail.add_messages(build_mail("Re: Hi", "", html=html, files={"liste.csv": "name,sum\nZoë,12\n".encode()}))
    before = mail.take_snapshot()
    (mail_id,) = extract_mail_ids(await run_mail_search(harness))
    text = await run_read_mail(harness, mail_id)
    assert "Attachment: liste.csv (17 B)\n\nGrüße\n\n[1 quoted line folded]" in text
    assert "x()" not in text
    assert "> Earlier" in await run_read_mail(harness, mail_id, quoted=True)
    assert "Zoë" in await run_read_mail(harness, mail_id, attachment="liste.csv")
    assert "It has: 'liste.csv'" in await run_read_mail(harness, mail_id, attachment="other.csv")
    assert mail.take_snapshot() == before


async def test_a_thread_is_gathered_from_every_folder(harness, mail):
    mail.add_messages(build_mail("Plan", "first", message_id="<a@x>"), folder="Archive")
    mail.add_messages(build_mail("Re: Plan", "second\n> first", message_id="<b@x>", in_reply_to="<a@x>"), folder="Sent")
    mail.add_messages(
        build_mail("Re: Plan", "third", message_id="<c@x>", in_reply_to="<b@x>"), build_mail("Re: Plan", "unrelated")
    )
    (mail_id,) = extract_mail_ids(await run_mail_search(harness, "third"))
    text = await run_read_mail(harness, mail_id, thread=True)
    assert [line for line in text.splitlines() if line.isalpha()] == ["first", "second", "third"]
    assert "first" in await run_read_mail(harness, extract_mail_ids(text)[0])


async def test_a_stale_or_mistyped_id_is_an_error_and_never_another_mail(harness, mail):
    mail.add_messages(build_mail("one"), build_mail("two"))
    second_id, first_id = extract_mail_ids(await run_mail_search(harness))
    assert "is not the id" in await run_read_mail(harness, first_id.replace("m1", "m2", 1))
    mail.move_message("one", "INBOX", "Archive")
    assert "Search again" in await run_read_mail(harness, first_id)
    mail.reset_uid_validity("INBOX")
    await harness.restart_app()
    assert "Search again" in await run_read_mail(harness, second_id)
    (second_id,) = extract_mail_ids(await run_mail_search(harness))
    mail.server.create_mailbox().install_account(harness).add_messages(build_mail("x"), build_mail("y"))
    assert "no longer set up" in await run_read_mail(harness, second_id)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Yes\n\nOn Monday Ann wrote:\n> Coming?\n> Soon?", "Yes\n\nOn Monday Ann wrote:\n[2 quoted lines folded]"),
        ("Ann wrote:\n> Coming?\nYes", "Ann wrote:\n[1 quoted line folded]\nYes"),
        ("Yes\n\nFrom: Ann\nSent: Monday\n\nComing?", "Yes\n\n[4 quoted lines folded]"),
        ("> Tea?\nYes\n> Cake?\nNo", None),
        ("> Only a quote", None),
        ("See\n--- Forwarded message ---\nFrom: Ann\nDate: Monday\n\nThe news", None),
    ],
)
def test_quoted_history_is_collapsed_but_inline_replies_are_preserved(body, expected):
    assert collapse_quoted_history(body, is_reply=True) == (expected or body)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"Content-Type: text/plain; charset=iso-8859-1\n\n\x80 5 \x93ok\x94", "€ 5 “ok”"),
        (b"Content-Type: text/plain; charset=ks_c_5601-1987\n\n" + "똠방".encode("cp949"), "똠방"),
        (b"Content-Type: text/plain; charset=made-up\n\n" + "Grüße aus Köln".encode(), "Grüße aus Köln"),
        (b"Subject: =?utf-8?b?5pw=?=\n =?utf-8?b?rA==?= x\n\n", "Subject: 本 x"),
        ("Subject: Säying\nstray line\nTo: bo@example.com\n\nHi".encode(), "To: bo@example.com\nSubject: Säying\n\nHi"),
        (b"\xef\xbb\xbfFrom: a@example.com\r\nContent-Transfer-Encoding: base64 \r\n\r\nSGk=", "\n\nHi"),
        (b"Content-Type: multipart/mixed; boundary=never\n\nJust text", "Just text"),
        (b"Content-Type: image/png; name*0*=utf-8''%C3%A9; name*1=.png\n\nx", "Attachment: é.png"),
        (build_mail("x", "View this in a browser", html="<p>The real text</p>"), "The real text"),
        (build_mail("x", "Thanks for your order", html=f"<p>{'One more item. ' * 9}<p>Total: 99 €"), "Total: 99 €"),
        (build_mail("x", "*Yes*", html=f"<style>{'p{margin:0}' * 99}</style><b>Yes</b>"), "*Yes*"),
    ],
)
def test_encodings_and_malformed_headers_are_decoded(data, expected):
    assert expected in extract_eml_text(data)


def test_excessive_nesting_is_refused():
    levels = (b"Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n" % (n, n) for n in range(2000))
    with pytest.raises(ToolError, match="nested too deeply"):
        extract_eml_text(b"".join(levels))


async def test_public_samples_read_alike_from_a_file_and_from_the_server(harness, mail, shared_data):
    samples = [path.read_bytes() for path in sorted((shared_data / "mail").rglob("*.eml"))]
    mail.add_messages(*samples)
    listing = await run_mail_search(harness, limit=200)
    turn_result = await harness.run_tool_calls(
        [build_call("read_mail", id=mail_id) for mail_id in extract_mail_ids(listing)]
    )
    texts = [result.content for result in turn_result.results]
    assert len(texts) == len(samples)
    assert not any(result.is_error or "\ufffd" in result.content for result in turn_result.results)
    lines = [line for line in listing.splitlines() if line.startswith("id=")]
    for line, text in zip(lines, texts, strict=True):
        assert all(f"Attachment: {name}" in text for name in line.partition("| attached: ")[2].split(", ") if name)
    for expected_text in ("てすと.txt", "ciële.txt", "Eelanalüüsi päring.jpg", "すみません。", "스티해"):
        assert expected_text in listing
        assert any(expected_text in text for text in texts)
    assert {part.name for data in samples for part in ParsedMessage(data).attachments} >= {"broken.pdf", "blah.gz"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("../../.bashrc", "bashrc"), ("C:\\a\\b.txt", "b.txt"), ("a\u202egpj.exe", "agpj.exe"), ("NUL.txt", "_NUL.txt")],
)
def test_attachment_names_are_sanitized(name, expected):
    assert sanitize_file_name(name) == expected
    assert len(sanitize_file_name("é" * 500 + name).encode()) < 255


async def test_attachments_of_many_messages_are_saved_with_one_approval_and_undone(harness, mail):
    harness.write_file("Documents/in/scan.pdf", "mine")
    mail.add_messages(
        build_mail(files={"scan.pdf": b"one", "../../.profile": b"two"}), build_mail(files={"scan.pdf": b"three"})
    )
    second_id, first_id = extract_mail_ids(await run_mail_search(harness))
    saves = [
        {"id": first_id, "name": "scan.pdf", "to": "in/"},
        {"id": first_id, "name": "../../.profile", "to": "in"},
        {"id": second_id, "name": "scan.pdf", "to": "in/"},
        {"id": second_id, "name": "scan.pdf", "to": "new/named.pdf"},
        {"id": second_id, "name": "scan.pdf", "to": "unticked.pdf"},
        {"id": second_id, "name": "scan.pdf", "to": "Dr. Lee 2026.01"},
    ]

    def snapshot_files():
        return {
            str(path.relative_to(harness.documents)): path.read_bytes()
            for path in harness.documents.rglob("*")
            if path.is_file()
        }

    await harness.run_tool_calls(build_call("save_attachments", saves=saves), DENY)
    assert snapshot_files() == {"in/scan.pdf": b"mine"}
    turn_result = await harness.run_tool_calls(
        build_call("save_attachments", saves=saves), ApprovalResponse("approve", skipped_rows={0: frozenset({4})})
    )
    assert len(turn_result.approval_requests) == 1
    assert turn_result.approval_requests[0].is_undoable
    assert snapshot_files() == {
        "in/scan.pdf": b"mine",
        "in/scan (2).pdf": b"one",
        "in/profile": b"two",
        "in/scan (3).pdf": b"three",
        "new/named.pdf": b"three",
        "Dr. Lee 2026.01/scan.pdf": b"three",
    }
    assert await harness.undo_latest_turn() == []
    assert snapshot_files() == {"in/scan.pdf": b"mine"}
    turn_result = await harness.run_tool_calls(
        build_call("save_attachments", saves=[{"id": first_id, "name": "scan.pdf", "to": "scan.docx"}])
    )
    assert "scan.pdf is not in .docx format" in turn_result.results[0].content
    turn_result = await harness.run_tool_calls(
        build_call("save_attachments", saves=[{"id": first_id, "name": "scan.pdf", "to": "~/.ssh/"}])
    )
    assert turn_result.results[0].status == "refused"
    assert not turn_result.approval_requests


def test_quoted_history_is_collapsed_only_in_replies():
    body = "See below.\nFrom: London\nTo: Paris\nDate: 5 May\nSeat 12"
    assert "Seat 12" in ParsedMessage(build_mail("Your booking", body)).format_text()
    assert "Seat 12" not in ParsedMessage(build_mail("AW: Your booking", body)).format_text()
    assert "Seat 12" not in ParsedMessage(build_mail("Your booking", body, in_reply_to="<a@x>")).format_text()


def test_flowed_text_rejoins_a_wrapped_url():
    headers = b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\n"
    mail = ParsedMessage(headers + b"See  \r\nhttps://example.org/lo \r\nng\r\n-- \r\nAnn")
    assert mail.body == "See https://example.org/long\n--\nAnn"


async def test_an_inline_image_is_an_attachment_unless_it_is_in_multipart_related(harness, mail):
    image_part = "Content-Type: image/png; name={}.png\r\nContent-ID: <p>\r\nContent-Disposition: inline\r\n\r\nx"
    for subtype, name in (("mixed", "photo"), ("related", "logo")):
        parts = f"--x\r\n\r\nHi\r\n--x\r\n{image_part.format(name)}\r\n--x--"
        mail.add_messages(f"Content-Type: multipart/{subtype}; boundary=x\r\n\r\n{parts}".encode())
    result = await run_mail_search(harness, "has:attachment")
    assert len(extract_mail_ids(result)) == 1
    assert "attached: photo.png" in result
