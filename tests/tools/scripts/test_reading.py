"""A script reads what the chat may read, as whole values, and asks once for anything else."""

import asyncio
import datetime
import os
from types import SimpleNamespace

import pytest
from PIL import Image

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.tool import Context
from desktop.tools.scripts.host import file_access, tool_calls
from tests.support.app_harness import APPROVE, DENY
from tests.support.documents_fixtures import build_image, build_pdf, build_xlsx
from tests.support.model_steps import build_call

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret"


async def run_script(harness, code, answer=APPROVE, **arguments):
    return await harness.run_tool_calls(build_call("run_python", code=code, **arguments), answer)


async def get_output(harness, code, **arguments):
    return (await run_script(harness, code, **arguments)).results[0].content


async def test_list_files_and_read_file_return_whole_values(harness):
    path = harness.write_file("Documents/sub/long.txt", "line\n" * 50_000)
    timestamp = datetime.datetime(2026, 3, 4, 5, 6, 7).timestamp()
    os.utime(path, (timestamp, timestamp))
    code = "(entry,) = list_files('.', '**')\nprint(entry['size'], entry['modified'], len(read_file(entry['path'])))"
    turn = await run_script(harness, code)
    assert turn.results[0].content == "250000 2026-03-04T05:06:07 250000"
    assert turn.results[0].is_private
    assert not turn.approval_requests


async def test_a_listing_reports_what_it_left_out(harness):
    (harness.documents / "link").symlink_to("missing")
    assert "Left out (links and special files)" in await get_output(harness, "list_files('.')")


async def test_a_revoked_grant_ends_read_access_for_a_running_script(monkeypatch):
    monkeypatch.setattr(tool_calls, "PERMISSION_CACHE_SECONDS", -1)  # every cached answer has expired
    granted_directories = {"/granted"}
    context = Context(is_allowed=lambda effect: effect.target in granted_directories)
    caller = tool_calls.ToolCaller(SimpleNamespace(paths=None), context, {}, SimpleNamespace(staging_area=None))
    assert await asyncio.to_thread(caller.is_directory_readable, "/granted")
    granted_directories.clear()
    assert not await asyncio.to_thread(caller.is_directory_readable, "/granted")


async def test_another_directory_is_asked_for_once(harness):
    for number in range(5):
        harness.write_file(f"Other/sub{number % 2}/{number}.txt", "x")
    turn = await run_script(harness, "''.join(read_file(entry['path']) for entry in list_files('~/Other', '**'))")
    assert turn.results[0].content == "xxxxx"
    assert len(turn.approval_requests) == 1


@pytest.mark.parametrize(
    "statement",
    [
        "print(read_file('~/Other/a.txt'))",
        "print(read_table('~/Other/a.txt'))",
        "print(open('../Other/a.txt', 'rb').read())",
        "print(os.listdir('~/Other'))",
        "print(os.path.getsize('~/Other/a.txt'))",
        "open('~/Other/a.txt', 'a').write('')",
        "edit_file('~/Other/a.txt', 'hidden', 'found')",
        "move_files([{'from': '~/Other/a.txt', 'to': 'b.txt'}]); print(read_file('b.txt'))",
        "copy_files([{'from': '~/Other', 'to': 'copy'}]); print(read_file('copy/a.txt'))",
        "move_files([{'from': '.env', 'to': 'sub/'}]); print(read_file('sub/.env'))",
    ],
)
async def test_a_denied_read_ends_the_script_even_if_it_is_caught(harness, statement):
    harness.write_file("Other/a.txt", "hidden")
    harness.write_file("Documents/.env", "hidden")
    code = f"import os\nfor _ in range(3):\n    try:\n        {statement}\n    except Exception:\n        pass"
    turn = await run_script(harness, code, DENY)
    assert turn.results[0].status == "denied"
    assert [request.title.split()[0] for request in turn.approval_requests] == ["Read"]
    assert "hidden" not in turn.results[0].content


@pytest.mark.parametrize("path", ["moved/link/credentials", "moved/key"])
async def test_a_staged_move_of_a_symlink_does_not_expose_its_target(harness, path):
    secret_path = harness.write_file(".aws/credentials", "hidden")
    harness.write_file("Documents/box/a.txt", "a")
    (harness.documents / "box" / "link").symlink_to(secret_path.parent)
    (harness.documents / "box" / "key").symlink_to(secret_path)
    output = await get_output(harness, f"move_files([{{'from': 'box', 'to': 'moved'}}])\nprint(read_file({path!r}))")
    assert "On line 2" in output
    assert "hidden" not in output


async def test_the_grant_of_one_file_does_not_cover_moving_and_reading_its_sibling(harness):
    for name in ("a.txt", "b.txt"):
        harness.write_file(f"Other/{name}", "hidden")
    harness.configure_settings(folders=["~/Documents", "~/Other/b.txt"])
    code = "move_files([{'from': f'~/Other/{name}.txt', 'to': 'in/'} for name in 'ab'])\nprint(read_file('in/a.txt'))"
    assert "hidden" not in (await run_script(harness, code, DENY)).results[0].content


async def test_a_staged_directory_does_not_make_the_directory_that_it_hides_readable(harness):
    harness.write_file("Other/a.txt", "hidden zeppelin")
    code = "trash_files(['~/Other'])\nwrite_file('~/Other/b.txt', 'b')\nprint(find_documents('zeppelin', '~/Other'))"
    assert "hidden" not in (await run_script(harness, code, DENY)).results[0].content


async def test_find_documents_returns_records_and_does_not_index_staged_files(harness):
    harness.write_file("Documents/a.txt", "zeppelin")
    code = "write_file('b.txt', 'zeppelin')\nprint([hit['path'][-5:] for hit in find_documents('zeppelin')])"
    assert "['a.txt']" in await get_output(harness, code)


async def test_read_ahead_skips_secret_files_and_never_returns_stale_text(harness):
    for number in range(40):
        harness.write_file(f"Documents/{number:02}.txt", PRIVATE_KEY if number == 9 else f"Zoë {number}\r\n")
    code = """
texts = [read_file(f"{number:02}.txt") for number in range(8)]
print(texts == [f"Zoë {number}\\n" for number in range(8)], "09.txt" in _texts, "10.txt" in _texts)
write_file("10.txt", "new")
print(read_file("10.txt"))
"""
    assert (await get_output(harness, code)).endswith("True False True\nnew")


async def test_the_byte_limit_counts_only_what_is_read(harness, monkeypatch):
    monkeypatch.setattr(file_access, "MAX_READ_BYTES", 100)
    harness.write_file("Documents/small.txt", "x")
    harness.write_file("Documents/large.txt", "x" * 101)
    assert await get_output(harness, "read_file('small.txt')", files=["."]) == "x"
    assert "more than the limit" in await get_output(harness, "read_file('large.txt')")


async def test_files_takes_directories_and_globs(harness):
    for name in ("x/a.csv", "x/deep/b.txt", "y/c.txt", "y/d.csv"):
        harness.write_file(f"Other/{name}", name[-5])
    code = "print([read_file(path) for path in files], open('b.txt').read())"
    turn = await run_script(harness, code, ApprovalResponse("approve"), files=["~/Other/x", "~/Other/y/*.txt"])
    assert turn.results[0].content == "['a', 'b', 'c'] b"
    assert len(turn.approval_requests) == 1


async def test_a_tool_that_is_switched_off_is_unavailable_in_every_form(harness):
    harness.write_file("Documents/a.txt", "hidden")
    harness.configure_settings(tools_off=["read_file", "write_file"])
    assert "NameError" in await get_output(harness, "read_file('a.txt')")
    for code in ("open('a.txt').read()", "read_table('a.txt')", "open('b.txt', 'w')"):
        assert "switched off" in await get_output(harness, code)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a;b\n"1;2";3,5\n\n', [{"a": "1;2", "b": "3,5"}]),
        ("\ufeffsep=|\r\na|b,c\r\n1|2\r\n", [{"a": "1", "b,c": "2"}]),
        ("a,a\n1\n1,2,3", [{"a": "1", "a (2)": "", "column 3": ""}, {"a": "1", "a (2)": "2", "column 3": "3"}]),
        ("", []),
    ],
)
async def test_read_table_keeps_every_cell_of_a_csv_file(harness, content, expected):
    harness.write_file("Documents/t.csv", content)
    assert await get_output(harness, "print(read_table('t.csv'))") == str(expected)


async def test_read_table_returns_typed_cells_and_names_the_other_sheets(harness):
    harness.write_file("Documents/t.xlsx", build_xlsx(One=[["id", "n", "x"], ["007", 3, 1.5]], Two=[["b"], [True]]))
    output = await get_output(harness, "print(read_table('t.xlsx'), read_table('t.xlsx', 'two'))")
    assert output.splitlines() == [
        "[{'id': '007', 'n': 3, 'x': 1.5}] [{'b': True}]",
        "[read_table read only 'One' of t.xlsx, which has 'One', 'Two'.]",
    ]


async def test_get_file_info_describes_a_pdf_and_a_rotated_photo(harness):
    exif = Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8769)[0x9003] = "2026:07:01 10:20:30"
    harness.write_file("Documents/a.jpg", build_image((40, 20), "JPEG", exif=exif))
    harness.write_file("Documents/b.pdf", build_pdf("One", "Two"))
    assert await get_output(harness, "[get_file_info(name) for name in ('a.jpg', 'b.pdf')]") == str(
        [{"width": 20, "height": 40, "taken_at": "2026-07-01T10:20:30"}, {"page_count": 2}]
    )


async def test_search_files_finds_staged_text(harness):
    code = (
        "write_file('new/a.txt', 'zeppelin')\nprint(search_files('.', 'zeppelin'), search_files('new/a.txt', 'zepp'))"
    )
    assert (await get_output(harness, code)).count(": zeppelin") == 2


async def test_read_ahead_through_a_symlink_does_not_return_the_siblings_of_its_target(harness):
    for number in range(12):
        harness.write_file(f"Documents/old/{number:02}.txt", "old")
        harness.write_file(f"Documents/new/{number:02}.txt", "new")
    for number in range(4):
        (link := harness.documents / f"new/{number:02}.txt").unlink()
        link.symlink_to(f"../old/{number:02}.txt")
    output = await get_output(harness, "print(*[read_file(f'new/{number:02}.txt') for number in range(12)])")
    assert output.split() == ["old"] * 4 + ["new"] * 8
