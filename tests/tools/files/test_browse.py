import os
import time
from types import SimpleNamespace

import docx
import pytest

from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.tools.disk.filesystem import is_cloud_placeholder
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.path_cache import CachedPathChecker
from desktop.tools.disk.paths import Paths
from desktop.tools.files import browse, prefilter
from desktop.tools.files import search as files_search
from tests.support.app_harness import DENY
from tests.support.files_fixtures import create_files
from tests.support.model_steps import build_call


async def get_result_lines(harness, tool, path=".", **arguments):
    return (await harness.run_tool_calls(build_call(tool, path=path, **arguments))).results[0].content.split("\n")


async def test_listing_shows_sizes_dates_and_entry_types(harness):
    create_files(harness.documents, {"b.pdf": "x" * 2500, "a/in.txt": "", ".p.jpg.icloud": "stub", "two\nlines": ""})
    (harness.documents / "link").symlink_to("a")
    os.mkfifo(harness.documents / "pipe")
    for path in harness.documents.iterdir():
        os.utime(path, (0, time.mktime((2021, 12, 31, 23, 59, 59, 0, 0, -1))))
    assert await get_result_lines(harness, "list_files") == [
        "6 items in ~/Documents",
        ".p.jpg.icloud\t4 B\t2021-12-31\tonly in the cloud",
        "a/",
        "b.pdf\t2.5 kB\t2021-12-31",
        "link/\tlink",
        "pipe\tspecial file",
        "two⟨U+000A⟩lines\t0 B\t2021-12-31",
    ]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.pdf", "a.PDF"),
        ("**/*.pdf", "a.PDF s/b.pdf s/t/c.pdf"),
        ("**.pdf", "a.PDF s/b.pdf s/t/c.pdf"),
        ("s/*.{pdf,txt}", "s/b.pdf s/d.txt"),
        ("**/t/**", "s/t/c.pdf"),
        ("./*/?.txt", "s/d.txt"),
        ("**/*", ".git/ a.PDF out/ s/ s/b.pdf s/d.txt s/t/ s/t/c.pdf"),
    ],
)
async def test_patterns_ignore_case_and_skip_symlinks_and_protected_paths(harness, pattern, expected):
    create_files(
        harness.documents, ["a.PDF", "s/b.pdf", "s/d.txt", "s/t/c.pdf", "s/.ssh/k.pdf", ".git/x.pdf", "../P/x.pdf"]
    )
    (harness.documents / "out").symlink_to(harness.home / "P")
    assert [
        line.split("\t")[0] for line in (await get_result_lines(harness, "list_files", pattern=pattern))[1:]
    ] == expected.split()


async def test_truncated_results_include_a_notice(harness, monkeypatch):
    create_files(harness.documents, {"a": "hit\n" * 15, "b": "hit", "c": "hit"})
    monkeypatch.setattr(browse, "MAX_LISTED_ENTRIES", 2)
    monkeypatch.setattr(files_search, "MAX_RESULT_LINES", 12)
    assert (await get_result_lines(harness, "list_files"))[1].startswith("[Only the first 2 are listed.")
    result = await get_result_lines(harness, "search_files", query="hit")
    assert result[10:12] == ["~/Documents/a: and 5 more lines", "~/Documents/b:1: hit"]
    assert "ended here" in result[12]


async def test_invalid_arguments_report_a_remedy(harness):
    create_files(harness.documents, ["a"])
    assert "Use read_file" in (await get_result_lines(harness, "list_files", "a"))[0]
    assert "does not exist" in (await get_result_lines(harness, "search_files", "nowhere", query="x"))[0]
    assert "query is empty" in (await get_result_lines(harness, "search_files", query=" "))[0]
    for pattern, expected in [("../*", "folder above"), ("{a,b}" * 40, "more than 1,000")]:
        with pytest.raises(ToolError, match=expected):
            Glob.from_pattern(pattern, include_hidden=True)


TEXTS = {
    "noël": ("Le café est très chaud.\nJoyeux NOËL à tous\nVoilà où ça finit.", "cp1252 utf-8 utf-8-sig utf-16 utf-32"),
    "joyeux": ("Le café est très chaud.\r\nJOYEUX Noël\r\nVoilà où ça finit.", "cp1252 utf-16-be"),
    "москва": ("Это очень большой и красивый город.\rМосква является столицей России.", "cp1251 koi8-r utf-8 utf-16"),
    "東京": (
        "これは日本語で書かれた文章です。\n東京はとても大きな都市です。",
        "shift_jis euc-jp iso-2022-jp utf-8 utf-16",
    ),
    "café": ("One\nCafe\u0301 noir", "utf-8"),
}


@pytest.mark.parametrize("query", TEXTS)
async def test_search_matches_any_encoding_case_and_line_ending(harness, query):
    text, encodings = TEXTS[query]
    create_files(
        harness.documents, {encoding: text.encode(encoding) for encoding in encodings.split()} | {"other": "très bien"}
    )
    expected = [f"~/Documents/{encoding}:2: {text.splitlines()[1]}" for encoding in sorted(encodings.split())]
    assert await get_result_lines(harness, "search_files", query=query) == expected


@pytest.mark.parametrize("word", ["needle", "иголка"])
def test_prefilter_matches_across_a_chunk_boundary(home, word):
    for offset in range(prefilter.CHUNK_BYTES - 14, prefilter.CHUNK_BYTES + 2):
        (home / "a").write_bytes(b"x" * offset + word.upper().encode() + "я".encode() * prefilter.CHUNK_BYTES)
        assert prefilter.SearchPrefilter(word, lambda: None).may_match_file(str(home / "a"))
    assert not prefilter.SearchPrefilter(word + "?", lambda: None).may_match_file(str(home / "a"))


async def test_snippet_of_a_long_line_contains_the_match(harness):
    create_files(harness.documents, {"a.txt": "x" * 5000 + " a.b* " + "y" * 5000, "b.txt": "axbb"})
    (result,) = await get_result_lines(harness, "search_files", "a.txt", query="A.B*")
    assert " a.b* " in result
    assert len(result) < 250


async def test_documents_are_searched_and_corrupt_ones_are_reported(harness):
    document = docx.Document()
    document.add_paragraph("The notice period is ninety days.")
    document.save(harness.documents / "deal.docx")
    create_files(
        harness.documents, {"bad.pdf": "%PDF-1.4", "page.html": "<p>Notice <b>period</b></p>", "notice period.png": ""}
    )
    docx_line, name, html_line, notice = await get_result_lines(harness, "search_files", query="notice period")
    assert docx_line == "~/Documents/deal.docx: The notice period is ninety days."
    assert name.endswith("period.png")
    assert html_line.startswith("~/Documents/page.html: Notice")
    assert "damaged" in notice
    assert "bad.pdf" in notice


async def test_pdf_match_reports_its_page(harness, shared_data):
    create_files(harness.documents, {"a.pdf": (shared_data / "documents/py-pdf/pdflatex-4-pages.pdf").read_bytes()})
    result = await get_result_lines(harness, "search_files", "a.pdf", query="huardest gefburn")
    assert {line.split(":")[0] for line in result} == {f"~/Documents/a.pdf, page {n}" for n in (1, 2, 3, 4)}


async def test_search_skips_secrets_protected_paths_symlinks_and_pipes(harness):
    harness.configure_settings(folders=["~"])
    create_files(
        harness.home, dict.fromkeys([".aws/credentials", "d/.env", "d/.ssh/id", "d/token.pem", "d/ok"], "token")
    )
    create_files(harness.home, {"d/key": "-----BEGIN PRIVATE KEY-----\ntoken", "d/blob": bytes(range(256)) + b"token"})
    (harness.home / "d/file").symlink_to("../.aws/credentials")
    (harness.home / "d/folder").symlink_to("../.aws")
    os.mkfifo(harness.home / "d/pipe")
    assert await get_result_lines(harness, "search_files", query="token") == [
        "~/d/ok:1: token",
        "[Left out (not text): ~/d/blob]",
    ]
    assert (
        await harness.run_tool_calls(build_call("search_files", path="d/.env", query="token"), DENY)
    ).approval_requests


def test_cached_path_checker_agrees_with_paths_resolve(home):
    (home / "dotfiles").mkdir()
    (home / ".config").symlink_to("dotfiles")
    (home / ".git").symlink_to("dotfiles")
    paths = Paths(list, [home / "own"])
    extra_paths = [
        f"{home}/{name}" for name in ("a/.SSH", "a/.git", "a/.git/HEAD", "a/.git/hooks", ".git/config", "a/b")
    ]
    path_checker = CachedPathChecker(paths)

    def try_resolve(resolve, path):
        try:
            return resolve(path)
        except AccessRefusedError:
            return None

    for base_path in (*paths.secret_paths, *paths.startup_paths, *extra_paths, "a", "~", "/a", "a/..", "a/"):
        for path in (base_path, f"{base_path}/in", f"{base_path}2", base_path.swapcase()):
            assert try_resolve(path_checker.resolve_path, path) == try_resolve(
                lambda raw_path: paths.resolve(raw_path, write=True, follow_symlinks=False), path
            )


async def test_skipped_paths_are_reported(harness, monkeypatch):
    create_files(harness.documents, ["shut/word", "open/word", "open/.more.txt.icloud"])
    scandir = os.scandir

    def failing_scandir(path):
        if str(path).endswith("shut"):  # permissions do not stop root, which tests may run as
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing_scandir)
    assert (await get_result_lines(harness, "search_files", query="word"))[-2:] == [
        "[Left out (only in the cloud): ~/Documents/open/.more.txt.icloud]",
        "[Left out (permission denied): ~/Documents/shut]",
    ]
    assert (await get_result_lines(harness, "list_files", "shut"))[0].startswith("Permission denied")
    assert (
        "download it first" in (await get_result_lines(harness, "search_files", "open/.more.txt.icloud", query="x"))[0]
    )


@pytest.mark.parametrize("stat_fields", [{"st_flags": 0x40000000}, {"st_file_attributes": 0x400020}])
def test_macos_and_windows_flags_identify_a_cloud_placeholder(stat_fields):
    assert is_cloud_placeholder("a.jpg", SimpleNamespace(**stat_fields))
    assert not is_cloud_placeholder("a.jpg", SimpleNamespace(**dict.fromkeys(stat_fields, 0x20)))


@pytest.mark.parametrize(("space", "encoding"), [(" ", "ascii"), ("\xa0", "cp1252"), ("\u202f", "utf-8")])
async def test_search_treats_a_no_break_space_as_a_space(harness, space, encoding):
    harness.write_file("Documents/a.txt", f"Pay Acme{space}Ltd today.".encode(encoding))
    turn = await harness.run_tool_calls(build_call("search_files", path=".", query="acme ltd"))
    assert turn.results[0].content.startswith("~/Documents/a.txt:1: Pay Acme")
