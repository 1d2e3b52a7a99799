"""Five bulk jobs for the scenario tests and the benchmark, with a model that uses only what results have shown it.

In each job the model looks at a sample, takes names from that result, and writes one script.
"""

import csv
import json
import re
from dataclasses import dataclass

import openpyxl

from desktop.agent.approval.previews import ChangeListPreview
from desktop.agent.context.tokens import estimate_text_tokens
from tests.support.documents_fixtures import build_pdf, build_xlsx
from tests.support.mail_fixtures import build_mail
from tests.support.model_steps import build_call

NEWSLETTER_SENDERS = [f"news{number}@example.com" for number in range(5)]


@dataclass
class JobCost:
    sent_tokens: int
    written_tokens: int
    extraction_tokens: int
    change_card_count: int
    other_card_count: int
    card_characters: int


class ReceiptsJob:
    item_count = 150
    prompt = "Put the shop, date and total of every receipt in Receipts into receipts.xlsx."
    sample_code = "entries = list_files('Receipts')\nprint(len(entries), entries[0], read_file(entries[0]['path']))"

    def create_inputs(self, harness, mail, count):
        for number in range(count):
            harness.write_file(
                f"Documents/Receipts/{number:05}.txt", f"Shop {number}\n2026-03-04\nTo pay {number}.50\n"
            )

    def build_script(self, sample):
        extension = re.search(r"Receipts.\d+(\.\w+)", sample)[1]
        return f"""
rows = extract_fields(["Receipts/*{extension}"], {{"shop": "the shop", "date": "the date", "total": "the total"}})
lines = [f"| {{row['shop']}} | {{row['date']}} | {{row['total']}} |" for row in rows if "error" not in row]
write_file("receipts.xlsx", "\\n".join(["| Shop | Date | Total |", "|---|---|---|", *lines]))
print([row for row in rows if "error" in row][:5])
"""

    def check_outputs(self, harness, mail, count):
        rows = list(openpyxl.load_workbook(harness.documents / "receipts.xlsx").active.values)
        assert [(shop, total) for shop, _, total in rows[1:]] == [(f"Shop {n}", n + 0.5) for n in range(count)]


class RenameJob:
    item_count = 300
    prompt = "Rename the PDFs in Scans after their customer and invoice number."
    sample_code = "entries = list_files('Scans')\nprint(len(entries), entries[0], read_file(entries[0]['path']))"

    def create_inputs(self, harness, mail, count):
        for number in range(count):
            harness.write_file(
                f"Documents/Scans/scan{number}.pdf", build_pdf(f"Invoice: A{number}\nCustomer: C{number}")
            )

    def build_script(self, sample):
        number_label, customer_label = re.findall(r"(?m)^(\w+): ", sample)[-2:]
        return f"""
import re
moves = []
for entry in list_files("Scans", "*.pdf"):
    text = read_file(entry["path"])
    parts = [re.search(label + r": (\\w+)", text)[1] for label in ({customer_label!r}, {number_label!r})]
    moves.append({{"from": entry["path"], "to": "Scans/" + " ".join(parts) + ".pdf"}})
move_files(moves)
"""

    def check_outputs(self, harness, mail, count):
        assert {path.name for path in (harness.documents / "Scans").iterdir()} == {
            f"C{n} A{n}.pdf" for n in range(count)
        }


class TrashMailJob:
    item_count = 216
    prompt = "Bin the mail of the five senders who write most."
    sample_code = (
        "from collections import Counter\nprint(Counter(mail['from'] for mail in search_mail()).most_common(5))"
    )

    def create_inputs(self, harness, mail, count):
        messages = [build_mail(f"News {number}", sender=NEWSLETTER_SENDERS[number % 5]) for number in range(count)]
        mail.bulk_load_inbox([*messages, build_mail("Keep")])

    def build_script(self, sample):
        return f"""
senders = {re.findall(r"'([^']+@[^']+)'", sample)}
organize_mail(ids=[mail["id"] for mail in search_mail() if mail["from"] in senders], action="trash")
"""

    def check_outputs(self, harness, mail, count):
        assert mail.list_subjects() == ["Keep"]
        assert len(mail.list_messages("Trash")) == count


class CleanCsvJob:
    item_count = 20_000
    prompt = "Trim and lower-case every cell of people.csv, drop duplicate rows, and save it as clean.csv."
    sample_code = "rows = read_table('people.csv')\nprint(len(rows), list(rows[0]))"

    def create_inputs(self, harness, mail, count):
        lines = (f" Person {number // 2} ,P{number // 2}@Example.com\n" for number in range(count))
        harness.write_file("Documents/people.csv", "name,email\n" + "".join(lines))

    def build_script(self, sample):
        return f"""
import csv, io
columns = {re.search(r"\[('.*')\]", sample)[0]}
rows = {{tuple(row[column].strip().lower() for column in columns): None for row in read_table("people.csv")}}
output = io.StringIO()
csv.writer(output).writerows([columns, *rows])
write_file("clean.csv", output.getvalue())
"""

    def check_outputs(self, harness, mail, count):
        rows = list(csv.reader((harness.documents / "clean.csv").read_text().splitlines()))
        assert rows[1:] == [[f"person {number}", f"p{number}@example.com"] for number in range(count // 2)]


class MailMergeJob:
    item_count = 30
    prompt = "Tell each member in members.xlsx what they owe."
    sample_code = "rows = read_table('members.xlsx')\nprint(len(rows), list(rows[0]))"

    def create_inputs(self, harness, mail, count):
        rows = [[f"Member {number}", f"m{number}@example.net", number + 10] for number in range(count)]
        harness.write_file("Documents/members.xlsx", build_xlsx(Members=[["Name", "Address", "Due"], *rows]))

    def build_script(self, sample):
        name, address, due = re.findall(r"'(\w+)'", sample)
        return f"""
for row in read_table("members.xlsx"):
    send_mail([row[{address!r}]], "Your dues", f"Dear {{row[{name!r}]}}, you owe {{row[{due!r}]}}.")
"""

    def check_outputs(self, harness, mail, count):
        assert [(sent.message["to"], sent.body.strip()) for sent in mail.sent] == [
            (f"m{number}@example.net", f"Dear Member {number}, you owe {number + 10}.") for number in range(count)
        ]


JOBS = [ReceiptsJob(), RenameJob(), TrashMailJob(), CleanCsvJob(), MailMergeJob()]


async def run_job(job, harness, mail, count):
    """Run `job` over `count` items in a new chat, check its outputs, and return its cost in estimated tokens."""
    chat_texts, written_texts, extraction_texts = [], [], []

    def respond(request):
        if not request.tools:  # an extraction
            shop, date, total = re.search(r"(Shop \d+)\\n([\d-]+)\\nTo pay ([\d.]+)", request.text).groups()
            extraction_texts.extend([request.text, answer := json.dumps({"shop": shop, "date": date, "total": total})])
            return answer
        chat_texts.append(request.text)
        if len(request.results) == 2:
            written_texts.append("It is done.")
            return written_texts[-1]
        code = job.build_script(request.results[0]) if request.results else job.sample_code
        written_texts.append(json.dumps({"name": "run_python", "arguments": {"code": code}}))
        return build_call("run_python", code=code)

    job.create_inputs(harness, mail, count)
    harness.server.default_step = respond
    harness.new_chat()
    turn = await harness.run_turn(job.prompt)
    assert [result.status for result in turn.results] == ["done", "done"], (turn.results, turn.notices)
    job.check_outputs(harness, mail, count)
    change_cards = [card for card in turn.approval_requests if isinstance(card.items[0].preview, ChangeListPreview)]
    return JobCost(
        *(sum(map(estimate_text_tokens, texts)) for texts in (chat_texts, written_texts, extraction_texts)),
        change_card_count=len(change_cards),
        other_card_count=len(turn.approval_requests) - len(change_cards),
        card_characters=sum(len(card.format_text()) for card in change_cards),
    )
