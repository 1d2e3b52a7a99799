import os

from tests.support.files_fixtures import create_files
from tests.support.model_steps import build_call


async def test_files_are_compared_by_all_their_contents_and_listed_oldest_first(harness):
    common_prefix = b"x" * 50_000
    create_files(
        harness.documents,
        {
            "a": common_prefix + b"1",
            "s/b": common_prefix + b"1",
            "c": common_prefix + b"2",
            "d": "same",
            "e": "same",
            "f": "else",
        },
    )
    os.utime(harness.documents / "s/b", (1, 1))
    turn = await harness.run_tool_calls(build_call("find_duplicates", path="."))
    heading, *groups = turn.results[0].content.split("\n\n")
    assert heading == "2 sets of identical files, oldest first in each: 2 spare copies, 50 kB."
    assert groups == ["2 of 50 kB:\n~/Documents/s/b\n~/Documents/a", "2 of 4 B:\n~/Documents/d\n~/Documents/e"]


async def test_symlinks_empty_files_secrets_and_placeholders_are_ignored(harness):
    key = "-----BEGIN PRIVATE KEY-----"
    create_files(harness.documents, {"a": "guess", "x.env": "guess", "e1": "", "e2": "", "k1": key, "k2": key})
    create_files(harness.documents, {".1.jpg.icloud": "stub", ".2.jpg.icloud": "stub"})
    (harness.documents / "link").symlink_to("a")
    text = (await harness.run_tool_calls(build_call("find_duplicates", path="."))).results[0].content
    assert text.startswith("No two files are the same.")
    assert "only in the cloud" in text


async def test_hard_link_is_not_a_duplicate(harness):
    create_files(harness.documents, {"a": "same", "c": "same"})
    (harness.documents / "b").hardlink_to(harness.documents / "a")
    text = (await harness.run_tool_calls(build_call("find_duplicates", path="."))).results[0].content
    assert "1 spare copy, 4 B." in text
    assert "hard links, which take no extra space" in text
