"""The `create_archive` and `extract_archive` tools."""

import io
import stat
import zipfile

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from tests.support.documents_fixtures import build_zip, read_zip_parts
from tests.support.files_fixtures import create_files
from tests.support.output_fixtures import read_pdf_pages, run_tool


def list_file_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


async def test_an_archive_holds_files_directories_and_globs_and_unpacks_again(harness):
    create_files(harness.documents, {"a.txt": "a", "b.md": "b", "box/deep/é.txt": "c", "box/.ssh/config": "secret"})
    (harness.documents / "box/link").symlink_to(harness.write_file("Other/private.txt", "private"))
    turn = await run_tool(harness, "create_archive", paths=["b.md", "box", "*.txt"], output="all.zip")
    expected = {"b.md": b"b", "box/deep/é.txt": b"c", "a.txt": b"a"}
    assert read_zip_parts((harness.documents / "all.zip").read_bytes()) == expected
    assert "Left out (protected)" in turn.card_text and "box/link" in turn.card_text
    await run_tool(harness, "extract_archive", path="all.zip", output_directory="out")
    assert list_file_names(harness.documents / "out") == sorted(expected)
    assert await harness.undo_latest_turn() == [] and not (harness.documents / "out").exists()


async def test_two_files_cannot_share_a_name_and_a_secret_file_is_named(harness):
    create_files(harness.documents, {"a/x.txt": "1", "b/x.txt": "2", "b/.env": "KEY=dummy"})
    assert (
        "both be x.txt"
        in (await run_tool(harness, "create_archive", paths=["a/x.txt", "b/x.txt"], output="a.zip")).text
    )
    turn = await run_tool(harness, "create_archive", paths=["b"], output="a.zip")
    assert "b/.env, which may hold passwords" in turn.card_text


async def test_a_member_cannot_choose_where_it_lands(harness):
    (harness.home / "Other").mkdir()
    (harness.documents / "out").mkdir()
    (harness.documents / "out/link").symlink_to(harness.home / "Other")
    unsafe_names = ["../up.txt", "..\\up.txt", f"{harness.home}/root.txt", "C:/drive.txt", "link/a.txt", ".git/hooks/a"]
    buffer = io.BytesIO(build_zip(dict.fromkeys(["safe.txt", *unsafe_names], b"x")))
    with zipfile.ZipFile(buffer, "a") as archive:
        member = zipfile.ZipInfo("symlink")
        member.external_attr = stat.S_IFLNK << 16
        archive.writestr(member, "..")
    harness.write_file("Documents/a.zip", buffer.getvalue())
    turn = await run_tool(harness, "extract_archive", path="a.zip", output_directory="out")
    names = [name for name in list_file_names(harness.home) if not name.startswith(".")]
    assert names == ["Documents/a.zip", "Documents/out/safe.txt"]
    assert "Left out: '../up.txt'" in turn.card_text and "'link/a.txt'" in turn.text


async def test_an_unticked_member_is_not_unpacked(harness):
    harness.write_file("Documents/a.zip", build_zip({"a.txt": b"a", "b.txt": b"b"}))

    def untick_first_row(request):
        return ApprovalResponse("approve", skipped_rows={0: frozenset({0})})

    await run_tool(harness, "extract_archive", untick_first_row, path="a.zip", output_directory="out")
    assert list_file_names(harness.documents / "out") == ["b.txt"]


def build_oversized_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("big", b"x")
        archive.getinfo("big").file_size = 10**9
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (build_oversized_zip(), "more than the limit"),
        (b"text", "not a zip file"),
        (build_zip({"a.zip": b"x"}), "exists already"),
        (build_zip({"a": b"x", "a/b": b"y"}), "both a file and a folder"),
    ],
    ids=["oversized", "text", "existing", "conflict"],
)
async def test_an_archive_that_cannot_be_unpacked_changes_nothing(harness, data, expected):
    path = harness.write_file("Documents/a.zip", data)
    assert expected in (await run_tool(harness, "extract_archive", path="a.zip", output_directory=".")).text
    assert list(harness.documents.iterdir()) == [path] and path.read_bytes() == data


async def test_a_script_chains_the_tools_on_staged_files_under_one_card(harness):
    code = """
for name in ("Ann", "Bob"):
    write_file(f"letters/{name}.pdf", f"Dear {name}")
write_file("note.txt", "Note")
convert_file("note.txt", "note.pdf")
edit_pdf(["letters/Ann.pdf", "letters/Bob.pdf", "note.pdf"], "letters/all.pdf")
create_archive(["letters"], "letters.zip")
extract_archive("letters.zip", "copy")
"""
    turn = await run_tool(harness, "run_python", code=code)
    assert len(turn.approval_requests) == 1, turn.text
    assert read_pdf_pages(harness.documents / "copy/letters/all.pdf") == ["Dear Ann", "Dear Bob", "Note"]
