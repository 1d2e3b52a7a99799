"""Idioms that Monty lacks give the same result in a script as in CPython."""

import contextlib
import io

import pytest

from tests.support.model_steps import build_call

ZONE_IMPORTS = """
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo
berlin, denver, phoenix = ZoneInfo("Europe/Berlin"), ZoneInfo("America/Denver"), ZoneInfo("America/Phoenix")
"""
ZONE_CODE = """
start = datetime(2027, 3, 24, 9, tzinfo=berlin)
print(start, start + timedelta(weeks=1), start.replace(month=7), start.astimezone(denver), f"{start:%H:%M %Z}")
print(datetime.fromtimestamp(1_800_000_000, tz=berlin), datetime.combine(date(2027, 7, 1), time(8), denver))
print(datetime.fromisoformat("2027-10-31T01:30:00+00:00").astimezone(berlin).astimezone(UTC))
for zone in (denver, phoenix):
    moment = datetime(2027, 1, 5).replace(tzinfo=zone)
    moment += timedelta(days=180)
    print(moment, moment.utcoffset(), moment.astimezone(start.tzinfo), zone)
print(datetime.now(berlin).tzname() in ("CET", "CEST"), "a" + "b", 3 - 1)
"""
STREAM_CODE = r"""
import csv, io, json
output = io.StringIO()
csv.writer(output).writerows([["a", "b,c"], [1, 2]])
print("end", 3, file=output, sep="-")
print(repr(output.getvalue()), list(csv.DictReader(io.StringIO("x,y\n1,2\n"))), json.load(io.StringIO("[1]")))
stream = io.StringIO("head\none\ntwo")
print(repr(next(stream)), list(enumerate(stream)), repr(stream.read()))
"""


async def run_script(harness, code):
    return (await harness.run_tool_calls(build_call("run_python", code=code))).results[0].content


@pytest.mark.parametrize("code", [ZONE_IMPORTS + ZONE_CODE, STREAM_CODE], ids=["zoneinfo", "io"])
async def test_the_output_equals_that_of_cpython(harness, code):
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(code, {})
    assert await run_script(harness, code) == expected.getvalue().rstrip("\n")


async def test_an_unknown_time_zone_is_named(harness):
    assert "no time zone 'Mars/Base'" in await run_script(harness, ZONE_IMPORTS + "datetime.now(ZoneInfo('Mars/Base'))")


async def test_directories_are_listed_with_os_pathlib_and_glob(harness):
    for name in ("a.txt", ".hidden.txt", "b.csv", "sub/c.txt"):
        harness.write_file(f"Documents/d/{name}", name)
    code = """
import glob, os, pathlib
print(sorted(os.listdir("d")), [(root, names) for root, _, names in os.walk("d")][1:])
print([path.read_text() for path in pathlib.Path("~/Documents/d").rglob("c.*")])
print(glob.glob("~/Documents/d/*.txt"), sorted(glob.glob("d/**/*.txt", recursive=True)))
"""
    assert (await run_script(harness, code)).splitlines() == [
        "['.hidden.txt', 'a.txt', 'b.csv', 'sub'] [('d/sub', ['c.txt'])]",
        "['sub/c.txt']",
        "['~/Documents/d/a.txt'] ['d/a.txt', 'd/sub/c.txt']",
    ]


async def test_an_error_gives_the_original_line_of_rewritten_code(harness):
    code = "import re\n\n# a comment\ndef find(text):\n\n    return re.search('a$', text)[0]\n\nfind('b')"
    assert (await run_script(harness, code)).splitlines()[:2] == [
        "On line 8: find('b')",
        "On line 6: return re.search('a$', text)[0]",
    ]


async def test_a_wrong_call_gives_the_line_and_the_signature(harness):
    message = await run_script(harness, "x = 1\nmove_files('a.txt', 'b.txt')")
    assert "On line 2" in message
    assert "move_files(moves: list[{from, to}])" in message
    assert "read_table(path: str, sheet: str = …, header_row: int = …" in await run_script(
        harness, "read_table(file='a.csv')"
    )


async def test_help_lists_the_functions_and_no_network_or_shell_tool(harness):
    text = await run_script(harness, "help()")
    assert "list_files(path: str, pattern: str = …) -> [{path, size, modified}]" in text
    assert not any(f"{name}(" in text for name in ("web_fetch", "run_shell", "run_python", "schedule", "remember"))
    assert (await run_script(harness, "help(trash_files)")).count("(paths: list[str])") == 1
    assert "move_files" not in await run_script(harness, "help(trash_files)")
