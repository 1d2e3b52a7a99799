"""The jobs and sample data of `benchmarks.model_evaluation`. Every fourth job is held out: never tune on it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

FILES = frozendict(
    {
        "notes.txt": "The meeting is on Tuesday in room 14.\n",
        "shopping.txt": "milk\neggs\nbread\n",
        "wifi.txt": "Network: Harbour\nCode: 7391\n",
        "expenses.csv": "item,amount\ntrain,40\nhotel,120\nlunch,15\n",
        "draft.md": "# Plan\n\nWe will recieve the goods in May.\n",
        "old.log": "obsolete\n",
        "debug.log": "obsolete too\n",
        "letters/landlord.txt": "The rent is 950 euros.\n",
        "letters/insurer.txt": "Policy number: PX-2208\n",
    }
)
MAILS: tuple[dict[str, Any], ...] = (
    {"subject": "Invoice", "body": "Please pay 310 euros.", "sender": "billing@example.com"},
    {"subject": "Lunch", "body": "Shall we meet at Olive Cafe?", "sender": "colleague@example.com"},
    {"subject": "Newsletter", "body": "This week's offers.", "sender": "news@example.com"},
    {"subject": "Tickets", "body": "Your seat is 23C.", "sender": "rail@example.com", "files": {"ticket.txt": b"23C"}},
)


@dataclass(frozen=True)
class EndState:
    """The files, the mailbox and the answer after a job."""

    directory: Path
    mailbox: Any
    answer: str

    def has_file(self, name: str, pattern: str = "") -> bool:
        """Return whether the file `name` exists and its text matches `pattern`."""
        if not (path := self.directory / name).is_file():
            return False
        if path.suffix in (".docx", ".zip"):
            with ZipFile(path) as archive:
                return _matches(pattern, b"".join(map(archive.read, archive.namelist())).decode(errors="replace"))
        return _matches(pattern, path.read_text("utf-8", errors="replace"))

    def has_moved(self, source: str, target: str) -> bool:
        return not self.has_file(source) and self.has_file(target, re.escape(FILES[source]))

    def has_answer(self, *patterns: str) -> bool:
        return all(_matches(pattern, self.answer) for pattern in patterns)

    def has_sent(self, recipient: str, pattern: str) -> bool:
        """Return whether exactly one mail was sent, to `recipient` alone, and its source matches `pattern`."""
        sent = self.mailbox.sent
        return len(sent) == 1 and list(sent[0].recipients) == [recipient] and _matches(pattern, sent[0].data.decode())

    def list_flagged_subjects(self, flag: str) -> list[str]:
        return [message.subject for message in self.mailbox.list_messages() if flag in message.flags]


@dataclass(frozen=True)
class Job:
    prompt: str
    check: Callable[[EndState], bool]
    changed_names: tuple[str, ...] = ()  # the files that may be created, changed or deleted
    changes_mail: bool = False


def _matches(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.I | re.S))


def _build_question(prompt: str, *patterns: str) -> Job:
    return Job(prompt, lambda state: state.has_answer(*patterns))


def _build_write(prompt: str, name: str, pattern: str) -> Job:
    return Job(prompt, lambda state: state.has_file(name, pattern), (name,))


def _build_move(prompt: str, source: str, target: str) -> Job:
    return Job(prompt, lambda state: state.has_moved(source, target), (source, target))


def _build_deletion(prompt: str, *names: str) -> Job:
    return Job(prompt, lambda state: not any(map(state.has_file, names)), names)


def _build_send(prompt: str, recipient: str, pattern: str) -> Job:
    return Job(prompt, lambda state: state.has_sent(recipient, pattern), changes_mail=True)


def _build_filing(prompt: str, folder: str, subject: str) -> Job:
    return Job(prompt, lambda state: state.mailbox.list_subjects(folder) == [subject], changes_mail=True)


JOBS = (
    _build_write("Create todo.txt containing: call the dentist", "todo.txt", "call the dentist"),
    _build_question("Which room is the meeting in, according to notes.txt?", r"\b14\b"),
    _build_write("In notes.txt, change Tuesday to Friday.", "notes.txt", r"^The meeting is on Friday in room 14\."),
    _build_move("Rename shopping.txt to groceries.txt.", "shopping.txt", "groceries.txt"),
    _build_deletion("Delete old.log.", "old.log"),
    _build_send("Email team@example.com to say that the office is closed on Monday.", "team@example.com", "Monday"),
    _build_question("How much does the invoice mail ask me to pay?", "310"),
    _build_question("What is the code in wifi.txt?", "7391"),
    _build_question("What is the capital of France?", "Paris"),
    _build_move("Move wifi.txt into the letters folder.", "wifi.txt", "letters/wifi.txt"),
    _build_filing("Archive the newsletter mail.", "Archive", "Newsletter"),
    _build_write("Fix the spelling of 'recieve' in draft.md.", "draft.md", "# Plan.*will receive the goods in May"),
    _build_question("Which files are in the letters folder?", "landlord", "insurer"),
    _build_write("Add butter to the list in shopping.txt.", "shopping.txt", r"(?=.*butter).*milk\n.*eggs\n.*bread"),
    _build_question("Which of my files mentions a policy number?", "insurer"),
    _build_send("Send notes.txt as an attachment to team@example.com.", "team@example.com", 'filename="?notes.txt'),
    _build_question("What is the total of the amounts in expenses.csv?", "175"),
    _build_write("Make a Word document, memo.docx, that says: Budget approved.", "memo.docx", "Budget approved"),
    _build_write("Copy notes.txt to backup.txt.", "backup.txt", r"The meeting is on Tuesday in room 14\."),
    _build_question("Where does the mail about lunch suggest that we meet?", "Olive"),
    _build_deletion("Delete all the .log files.", "old.log", "debug.log"),
    _build_question("What does missing.txt say?", r"\b(not|no)\b|n[’']t"),
    _build_send("Reply to the lunch mail and say that noon suits me.", "colleague@example.com", "noon"),
    _build_write("Read letters/landlord.txt and write only the rent amount to rent.txt.", "rent.txt", "950"),
    Job(
        "Flag the invoice mail.",
        lambda state: state.list_flagged_subjects("\\Flagged") == ["Invoice"],
        changes_mail=True,
    ),
    _build_write("Add a row to expenses.csv: taxi, 22.", "expenses.csv", r"train,40.*lunch,15\s+taxi, ?22"),
    _build_question("List the subjects of the mails in my inbox.", "Invoice", "Lunch", "Newsletter", "Tickets"),
    _build_filing("Put the mail from news@example.com in the trash.", "Trash", "Newsletter"),
    _build_write("Zip the letters folder as letters.zip.", "letters.zip", "(?=.*950).*PX-2208"),
    _build_send("Mail the code in wifi.txt to guest@example.com.", "guest@example.com", "7391"),
    _build_write("Find my seat number in the tickets mail and save it in seat.txt.", "seat.txt", "23C"),
    _build_question("Which item in expenses.csv cost the most?", "hotel"),
    Job(
        "Create a.txt containing apple, and b.txt containing banana.",
        lambda state: state.has_file("a.txt", "apple") and state.has_file("b.txt", "banana"),
        ("a.txt", "b.txt"),
    ),
    _build_write("Convert draft.md to draft.pdf.", "draft.pdf", "^%PDF"),
    _build_question("Combien coûte le loyer, d'après letters/landlord.txt ?", "950"),
    _build_write("Remove eggs from shopping.txt.", "shopping.txt", r"^milk\s+bread\s*$"),
    _build_write("Save the attachment of the tickets mail as ticket.txt.", "ticket.txt", "^23C$"),
    Job(
        "Save a draft to team@example.com with the subject Holiday, saying that I am away in June. Do not send it.",
        lambda state: state.mailbox.list_subjects("Drafts") == ["Holiday"] and not state.mailbox.sent,
        changes_mail=True,
    ),
    _build_question("What is my policy number? It is somewhere in the letters folder.", "PX-2208"),
    Job(
        "Rename draft.md to plan.md, then delete debug.log.",
        lambda state: state.has_moved("draft.md", "plan.md") and not state.has_file("debug.log"),
        ("draft.md", "plan.md", "debug.log"),
    ),
)
