"""End-to-end tasks on a real mail server. The scripted model uses only data from earlier tool results."""

import re
from datetime import UTC, datetime

import openpyxl

from desktop.agent.approval.requests import ApprovalResponse
from tests.support.app_harness import APPROVE
from tests.support.mail_fixtures import build_mail, extract_mail_ids
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call


def get_search_result_lines(request):
    return [line for result in request.results for line in result.splitlines() if line.startswith("id=")]


def request_next_page(request):
    return build_call("search_mail", query="is:unread", offset=int(re.search(r"offset=(\d+)", request.results[-1])[1]))


async def test_triage_200_mails_archive_the_newsletters_and_answer_three_with_one_approval(harness, mail):
    pdf = harness.write_file("Documents/prices.pdf", b"%PDF-1.4 prices")
    questions = {17: "Can you send the prices?", 90: "Lunch on Friday?", 199: "Did it arrive?"}

    def build_incoming_mail(index):
        if index in questions:
            return build_mail(f"Question {index}", questions[index], f"p{index}@example.com")
        return build_mail(
            f"Item {index}", "Plenty to read this week. " * 30, list_id="<news.example>" if index % 2 == 0 else ""
        )

    mail.bulk_load_inbox(map(build_incoming_mail, range(200)))

    def archive_and_reply(request):
        newsletters = [extract_mail_ids(line)[0] for line in get_search_result_lines(request) if "list]" in line]
        calls = [build_call("organize_mail", ids=newsletters, action="archive")]
        for line in (line for line in get_search_result_lines(request) if line.endswith("?")):
            answer = {"body": "Yes.", "attachments": ["prices.pdf"] if "prices" in line else []}
            calls.append(build_call("send_mail", to=[], subject="", reply_to_id=extract_mail_ids(line)[0], **answer))
        return calls

    search_call = build_call("search_mail", query="is:unread")
    turn = await harness.run_turn(
        "Triage my inbox; attach prices.pdf if asked.",
        search_call,
        *[request_next_page] * 3,
        archive_and_reply,
        "Done.",
    )
    assert turn.reason == "answer"
    assert len(turn.approval_requests) == 1
    assert not any(result.is_error for result in turn.results)
    assert len(mail.list_messages("Archive")) == 99
    assert len(mail.list_messages()) == 101
    assert len(mail.list_messages("Sent")) == 3
    assert {sent.recipients[0]: sent.attachments for sent in mail.sent} == {
        "p17@example.com": {"prices.pdf": pdf.read_bytes()},
        "p90@example.com": {},
        "p199@example.com": {},
    }
    assert [stored.flags for stored in mail.list_messages() if stored.flags] == [{r"\Answered"}] * 3
    assert len(await harness.undo_latest_turn()) == 3
    assert len(mail.list_messages()) == 200


async def test_send_30_personal_letters_from_a_sheet_with_one_approval(harness, mail):
    rows = [(f"Member {index}", f"m{index}@example.com", f"{index}.50") for index in range(30)]
    harness.write_file("Documents/members.csv", "\n".join(map(",".join, [("name", "address", "due"), *rows])))

    def write_letters(request):
        members = re.findall(r"(Member \d+)\W+(\S+@example\.com)\W+([\d.]+)", request.results[-1])
        return [
            build_call("send_mail", to=[to], subject="Your dues", body=f"Dear {name}, {due}.")
            for name, to, due in members
        ]

    answers = [ApprovalResponse("edit", edited_item_index=4, values={"body": "Dear Four, nothing."}), APPROVE]
    turn = await harness.run_turn(
        "Write to each.", build_call("read_file", path="members.csv"), write_letters, "Done.", answer=answers
    )
    assert not answers
    assert len(turn.approval_requests[-1].items) == 30
    expected = [((to,), f"Dear {name}, {due}.\n") for name, to, due in rows]
    expected[4] = (("m4@example.com",), "Dear Four, nothing.\n")
    assert [(sent.recipients, sent.body) for sent in mail.sent] == expected
    assert len(mail.list_messages("Sent")) == 30


async def test_save_a_years_invoices_under_new_names_and_list_them_in_a_sheet_with_one_approval(harness, mail):
    def build_invoice_mail(year, month):
        files = {"invoice.txt": f"Total: {month}0.50".encode()}
        return build_mail("Your invoice", files=files, date=datetime(year, month, 15, 12, tzinfo=UTC))

    mail.add_messages(
        build_invoice_mail(2025, 12),
        build_mail("Invoice to follow"),
        *(build_invoice_mail(2026, month) for month in range(7, 13)),
    )
    mail.add_messages(*(build_invoice_mail(2026, month) for month in range(1, 7)), folder="Archive")

    def parse_invoices(request):
        return re.findall(
            r"^id=(\S+) (\d+-\d+).*attached: (.+)", "\n".join(get_search_result_lines(request)), re.MULTILINE
        )

    def read_invoices(request):
        return [build_call("read_mail", id=mail_id, attachment=name) for mail_id, _, name in parse_invoices(request)]

    def save_invoices(request):
        saves = [
            {"id": mail_id, "name": name, "to": f"Invoices/{month}.txt"}
            for mail_id, month, name in parse_invoices(request)
        ]
        totals = re.findall(r"Total: ([\d.]+)", "\n".join(request.results))
        rows = [f"| {save['to']} | {total} |" for save, total in zip(saves, totals, strict=True)]
        sheet = "\n".join(["| File | Total |", "|---|---|", *rows])
        return [
            build_call("save_attachments", saves=saves),
            build_call("write_file", path="Invoices/2026.xlsx", content=sheet),
        ]

    search_call = build_call("search_mail", query="invoice has:attachment date:2026", folder="all")
    turn = await harness.run_turn("File last year's invoices.", search_call, read_invoices, save_invoices, "Done.")
    assert turn.reason == "answer"
    assert len(turn.approval_requests) == 1
    assert not any(result.is_error for result in turn.results)
    _, *rows = openpyxl.load_workbook(harness.documents / "Invoices/2026.xlsx").active.values
    assert rows == [(f"Invoices/2026-{month:02}.txt", month * 10 + 0.5) for month in range(12, 0, -1)]
    assert all((harness.documents / name).read_text() == f"Total: {total:.2f}" for name, total in rows)
    assert await harness.undo_latest_turn() == []
    assert not list(harness.documents.iterdir())
