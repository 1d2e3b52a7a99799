import hashlib
import os

import psutil
import pytest
import xlsxwriter

from desktop.agent.events import ProgressUpdated
from desktop.agent.messages import UserMessage
from desktop.tools.scripts import sandbox
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.model_steps import build_call

CSV_TEXT = "name,amount\nZoë Müller,0.10\nLe café est très chaud à Noël. Voilà où ça finit déjà,0.20\n"
SUM_CODE_TEMPLATE = """
import csv
from decimal import Decimal
rows = list(csv.DictReader(open({!r})))
print(rows[0]["name"], sum(Decimal(row["amount"]) for row in rows))
"""


async def run_python(harness, code, *files, answer=APPROVE):
    return (await harness.run_tool_calls(build_call("run_python", code=code, files=files), answer)).results[0]


async def test_think_and_run_python_need_no_approval_and_are_not_private(harness):
    turn_result = await harness.run_tool_calls(
        [build_call("think", thought="Add."), build_call("run_python", code="print('big')\n2**100")]
    )
    assert [result.content for result in turn_result.results] == ["Noted.", f"big\n{2**100}"]
    assert not turn_result.approval_requests
    assert not harness.session.history.get_taint_state().has_private_data


@pytest.mark.parametrize(
    ("encoding", "line_ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("cp1252", "\r\n")]
)
async def test_a_csv_sum_is_exact_for_each_encoding_and_line_ending(harness, encoding, line_ending):
    harness.write_file("Documents/t.csv", CSV_TEXT.replace("\n", line_ending).encode(encoding))
    result = await run_python(harness, SUM_CODE_TEMPLATE.format("t.csv"), "t.csv")
    assert result.content == "Zoë Müller 0.30"
    assert result.is_private


async def test_a_file_opens_by_any_path_alias_and_in_binary_mode(harness):
    path = harness.write_file("Documents/sub/a.txt", b"one\r\n")
    code = f"""
import hashlib, os, pathlib
names = ["sub/a.txt", "./sub/a.txt", "a.txt", "~/Documents/sub/a.txt", os.path.expanduser("~/Documents/sub/a.txt")]
print({{open(name).read() for name in names}}, pathlib.Path({str(path)!r}).exists(), pathlib.Path("b").exists())
hashlib.sha256(open("a.txt", "rb").read()).hexdigest()
"""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert (await run_python(harness, code, "sub/a.txt")).content == f"{{'one\\n'}} True False\n{digest}"


async def test_an_ambiguous_base_name_is_not_resolved(harness):
    harness.write_file("Documents/x/a.txt", "x")
    harness.write_file("Documents/y/a.txt", "y")
    assert "does not exist" in (await run_python(harness, "open('a.txt').read()", "x/a.txt", "y/a.txt")).content


async def test_a_spreadsheet_is_read_as_text(harness):
    with xlsxwriter.Workbook(harness.documents / "b.xlsx") as workbook:
        workbook.add_worksheet().write_row(0, 0, ["rent", 950])
    assert "rent | 950" in (await run_python(harness, "open('b.xlsx').read()", "b.xlsx")).content


async def test_files_follow_the_read_rules(harness):
    harness.write_file("Other/a.txt", "elsewhere")
    harness.write_file(".ssh/config", "key")
    harness.write_file("Documents/.env", "key")
    for path, status in [("~/Other/a.txt", "denied"), (".env", "denied"), ("~/.ssh/config", "refused")]:
        assert (await run_python(harness, f"open({path!r}).read()", path, answer=DENY)).status == status
    assert (await run_python(harness, "open('a.txt').read()", "~/Other/a.txt")).content == "elsewhere"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open('{directory}/missing.txt').read()", "FileNotFoundError"),
        ("open('{directory}/a.txt', 'w').write('x'); 1 / 0", "ZeroDivisionError"),
        ("import pathlib; pathlib.Path('{directory}/a.txt').unlink(); open('a.txt').read()", "does not exist"),
        ("import os; os.path.getsize('missing.txt')", "does not exist"),
        ("import other", "The modules here are"),
        ("import os; os.environ['PATH']", "not supported"),
        ("import socket", "The modules here are"),
        ("int(open('a.txt').read())", "'mine'"),
        ("open('b.bin').read()", "unsupported"),
    ],
)
async def test_an_error_is_private_and_changes_nothing(harness, code, expected):
    input_path = harness.write_file("Documents/a.txt", "mine")
    harness.write_file("Documents/other.py", "print(1)")
    harness.write_file("Documents/b.bin", bytes(range(256)) * 8)
    result = await run_python(harness, code.format(directory=harness.documents), "a.txt", "b.bin")
    assert result.status == "failed"
    assert expected in result.content
    assert result.is_private
    assert input_path.read_text() == "mine"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("while True: pass", "time limit"),
        ("'x' * 10**10", "memory limit"),
        ("while True: print('x' * 10_000)", "Print only the answer"),
        ("def f(): f()\nf()", "RecursionError"),
        ("def f(:", "SyntaxError"),
        ("print('so far')\n1 / 0", "so far"),
    ],
)
async def test_a_failure_names_its_cause_and_the_next_run_succeeds(harness, monkeypatch, code, expected):
    monkeypatch.setattr(sandbox, "TIMEOUT_SECONDS", 0.2 if expected == "time limit" else 30)
    result = await run_python(harness, code)
    assert result.status == "failed"
    assert expected in result.content
    assert (await run_python(harness, f"import {sandbox.AVAILABLE_MODULES}\n1 + 1")).content == "2"


async def test_output_streams_and_stop_ends_the_worker(harness):
    events = []
    harness.server.enqueue_steps(build_call("run_python", code="print('begun')\nwhile True: pass"))
    harness.session.listeners.append(events.append)
    harness.session.send_message(UserMessage("Go."))
    await wait_until(lambda: any(isinstance(event, ProgressUpdated) and "begun" in event.output for event in events))
    (worker,) = [child for child in psutil.Process().children() if child.name().startswith("monty")]
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"
    await wait_until(lambda: not worker.is_running())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open('t.csv', newline='', encoding='utf-8-sig', errors='replace').read()", "Zoë"),
        ("Path('t.csv').read_text(encoding='utf-8') + Path('t.csv').read_text('utf-8-sig', 'ignore')", "ZoëZoë"),
        ("Path('t.csv').open('r', newline='', encoding='utf-8-sig').read()", "Zoë"),
        ("Path('~/Documents/t.csv').expanduser().resolve().read_text()", "Zoë"),
        ("(Path.home() / 'Documents' / 't.csv').read_text()", "Zoë"),
        ("list(enumerate(open('t.csv'), 1))", "[(1, 'Zoë')]"),
        ("os.path.getsize('t.csv'), Path('t.csv').stat().st_mtime, os.path.isdir('t.csv')", "(7, 86400.0, False)"),
        ("class Own:\n  def read_text(self, encoding): return encoding\nOwn().read_text(encoding='kept')", "kept"),
    ],
)
async def test_common_file_reading_idioms_work(harness, code, expected):
    os.utime(harness.write_file("Documents/t.csv", "Zoë".encode("utf-8-sig")), (86400, 86400))
    assert (await run_python(harness, f"import os\nfrom pathlib import Path\n{code}", "t.csv")).content == expected


async def test_a_dollar_in_a_pattern_matches_at_the_end_of_a_files_line(harness):
    harness.write_file("Documents/a.log", "took 12ms\ncost $3\nfailed after 7ms twice\n")
    code = r"""
import re
patterns = [r"\d+ms$", r"\$\d$", r"[$]\d", r"[^]$]\dms$"]
print([re.findall(pattern, line) for pattern in patterns for line in open("a.log") if re.search(pattern, line)])
re.sub("ms$", "", "1ms\n"), re.compile("s$", re.M).findall("s\n\ns"), re.fullmatch("s$", "s\n")
"""
    matches_line, results_line = (await run_python(harness, code, "a.log")).content.splitlines()
    assert matches_line == "[['12ms'], ['$3'], ['$3'], ['12ms']]"
    assert results_line == r"('1\n', ['s', 's'], None)"
