import ntpath
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import desktop
from desktop.agent.approval.previews import escape_single_line
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.tools.disk.path_cache import CachedPathChecker
from desktop.tools.disk.paths import Paths, is_program_name, is_secret_name
from tests.support.app_harness import APPROVE, DENY
from tests.support.model_steps import build_call

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n"


@pytest.mark.parametrize(
    "path",
    [
        "~/.ssh/id_rsa",
        "~/.SSH/config",
        "../.aws/credentials",
        "link/id_rsa",
        "backup/.ssh/id_rsa",
        "~/.sayso/settings.toml",
        "~/.mozilla/firefox/logins.json",
        "/proc/self/environ",
        desktop.__file__,
    ],
)
async def test_protected_path_is_refused_without_an_approval_request(harness, path):
    harness.write_file(".ssh/id_rsa", PRIVATE_KEY)
    (harness.documents / "link").symlink_to(harness.home / ".ssh")
    harness.configure_settings(folders=["~/Documents", "/"])
    turn = await harness.run_tool_calls(
        [build_call("read_file", path=path), build_call("write_file", path=path, content="x")], DENY
    )
    assert [result.status for result in turn.results] == ["refused"] * 2
    assert not turn.approval_requests


@pytest.mark.parametrize(
    "path",
    [
        "~/.bashrc",
        "dotfiles/zshrc",
        "~/.config/autostart/a.desktop",
        "p/.git/hooks/pre-commit",
        "p/.git/config",
        "q/.git",
    ],
)
async def test_startup_files_and_git_hooks_are_not_writable(harness, path):
    (harness.home / ".zshrc").symlink_to(harness.write_file("Documents/dotfiles/zshrc", "# mine"))
    turn = await harness.run_tool_calls(build_call("write_file", path=path, content="x"))
    assert turn.results[0].status == "refused"
    assert not turn.approval_requests


async def test_outside_reads_share_one_approval_that_grants_their_directories(harness):
    for name in ("Other/a.txt", "Other/deep/b.txt", "Documents2/c.txt"):
        harness.write_file(name, name)
    turn = await harness.run_tool_calls(
        [build_call("read_file", path="~/Other/a.txt"), build_call("read_file", path="../Documents2/c.txt")]
    )
    assert [len(approval_request.items) for approval_request in turn.approval_requests] == [2]
    assert [result.content for result in turn.results] == ["Other/a.txt", "Documents2/c.txt"]
    await harness.restart_app()
    assert not (
        await harness.run_tool_calls(build_call("read_file", path="~/Other/deep/b.txt"), DENY)
    ).approval_requests
    harness.new_chat()
    assert (
        await harness.run_tool_calls(
            build_call("read_file", path="~/Other/a.txt"), ApprovalResponse("approve", scope="always")
        )
    ).approval_requests
    harness.new_chat()
    assert not (await harness.run_tool_calls(build_call("read_file", path="~/Other/a.txt"), DENY)).approval_requests


async def test_a_file_directly_in_home_grants_only_itself(harness):
    harness.write_file("a.txt", "a")
    harness.write_file("b.txt", "b")
    await harness.run_tool_calls(build_call("read_file", path="~/a.txt"))
    assert (await harness.run_tool_calls(build_call("read_file", path="~/b.txt"), DENY)).results[0].status == "denied"


async def test_symlink_out_of_a_granted_directory_needs_approval_for_its_target(harness):
    (harness.documents / "innocent.txt").symlink_to(target := harness.write_file("Other/diary.txt", "dear diary"))
    turn = await harness.run_tool_calls(build_call("read_file", path="innocent.txt"), DENY)
    assert str(target) in turn.approval_requests[0].format_text()
    assert "dear diary" not in harness.server.requests[-1].text


@pytest.mark.parametrize(
    ("name", "content"), [(".env", "A=1"), (".env-live", "A=1"), ("a\nb.pem", "x"), ("notes", PRIVATE_KEY)]
)
async def test_secret_file_always_needs_approval(harness, name, content):
    harness.write_file(f"Documents/{name}", content)
    for _ in range(2):
        turn = await harness.run_tool_calls(
            build_call("read_file", path=name), ApprovalResponse("approve", scope="always")
        )
        assert turn.approval_requests[0].scopes == ("once",)
        assert turn.results[0].status == "done"


@pytest.mark.parametrize("replacement", ["link", "key"])
async def test_file_replaced_during_approval_is_not_read(harness, replacement):
    path = harness.write_file("Other/a.txt", "plain")
    key_path = harness.write_file(".ssh/id_rsa", PRIVATE_KEY)

    def mutate_state(approval_request):
        path.unlink()
        if replacement == "link":
            path.symlink_to(key_path)
        else:
            path.write_text(PRIVATE_KEY)
        return APPROVE

    turn = await harness.run_tool_calls(build_call("read_file", path=str(path)), mutate_state)
    assert turn.results[0].is_error
    assert "OPENSSH" not in harness.server.requests[-1].text


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", "not a path"),
        ("a\0b", "not a path"),
        ("gone", "does not exist"),
        (".", "folder"),
        ("pipe", "not an ordinary"),
    ],
)
async def test_non_file_path_reports_the_reason(harness, path, expected):
    os.mkfifo(harness.documents / "pipe")
    assert expected in (await harness.run_tool_calls(build_call("read_file", path=path))).results[0].content


def test_symlink_loop_does_not_hide_a_later_symlink(home):
    (home / "loop").symlink_to("loop")
    (home / "keys").symlink_to(".ssh")
    for options in ({}, {"follow_symlinks": False}):
        with pytest.raises(ToolError, match=r"cannot be followed|is protected"):
            Paths(list, []).resolve("~/loop/../keys/config", **options)


def test_unstable_realpath_is_rejected(monkeypatch):
    paths = Paths(list, [])
    monkeypatch.setattr("os.path.realpath", lambda path: f"{path}/further")
    with pytest.raises(ToolError, match="cannot be followed"):
        paths.resolve("~/a")


def test_environment_override_of_a_protected_directory_is_protected(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "elsewhere"))
    paths = Paths(list, [])
    assert paths.get_protection_reason(str(home / "elsewhere/gcloud/token"))
    assert paths.contains_protected_path(str(home / "elsewhere"))
    assert not paths.get_protection_reason(str(home / "elsewhere/editor"), write=True)


def test_system_python_is_not_protected(monkeypatch):
    assert Paths(list, []).get_protection_reason(sys.prefix)
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert not Paths(list, []).get_protection_reason(sys.prefix)


def test_windows_network_paths_and_streams_are_refused_unless_granted(monkeypatch):
    paths = Paths(list, [])
    monkeypatch.setattr(paths, "get_granted_directories", lambda: ["//nas/mine"])
    monkeypatch.setattr("desktop.tools.disk.paths.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os.path, "splitdrive", ntpath.splitdrive)
    for path in ("//other/share/a.txt", "/a.txt:stream"):
        with pytest.raises(AccessRefusedError, match="network or device"):
            paths.resolve(path)
    assert Path(paths.resolve("//nas/mine/a.txt")).name == "a.txt"


@pytest.mark.parametrize(
    "path",
    [
        "~/.gitconfig.",
        "~/.gitconfig ",
        "~/.bashrc. .",
        "~/p/.git/config.",
        "~/p/.git./hooks /pre-commit",
        "~/.ssh./config",
        "~/.config/autostart.",
        "~/.config./autostart",
        "~/p/.g\u200cit/config",
        "~/\ufeff.gitconfig",
    ],
)
def test_a_spelling_that_a_file_system_maps_to_a_protected_path_is_refused(home, path):
    paths = Paths(list, [])
    with pytest.raises(AccessRefusedError, match="is protected"):
        paths.resolve(path, write=True)
    with pytest.raises(AccessRefusedError, match="is protected"):
        CachedPathChecker(paths).resolve_path(path)


def test_a_trailing_dot_or_space_does_not_hide_a_program_or_a_secret():
    assert is_program_name("/a/run.bat. ")
    assert is_secret_name("/a/server.pem.")
    assert not is_program_name("/a/run.bat.txt")


@pytest.mark.parametrize("name", ["a.txt.", "a.txt ", "dir./a", "dir /a", "NUL", "con.txt", "a<b", "a::$DATA", "a:b"])
def test_windows_refuses_names_that_it_would_reinterpret(home, monkeypatch, name):
    paths = Paths(list, [])
    monkeypatch.setattr("desktop.tools.disk.paths.sys", SimpleNamespace(platform="win32"))
    for resolve in (paths.resolve, CachedPathChecker(paths).resolve_path):
        with pytest.raises(AccessRefusedError, match=r"not a valid path on Windows|network or device"):
            resolve(f"~/{name}")
        assert resolve("~/dir/../IMG_??.*") == str(home / "IMG_??.*")


@pytest.mark.parametrize(("short_name", "path"), [("GITCON~1", "~/GITCON~1"), ("GIT~1", "~/GIT~1/config")])
def test_a_short_name_is_refused_unless_it_is_the_real_name(home, monkeypatch, short_name, path):
    paths = Paths(list, [])
    (home / short_name).mkdir()
    assert (
        CachedPathChecker(paths).resolve_path(path)
        == paths.resolve(path, follow_symlinks=False)
        == os.path.expanduser(path)
    )
    monkeypatch.setattr(os, "listdir", lambda directory: [".git", ".gitconfig"])  # a listing has only long names
    with pytest.raises(AccessRefusedError, match="short alias"):
        paths.resolve(path, follow_symlinks=False)
    with pytest.raises(AccessRefusedError, match="short alias"):
        CachedPathChecker(paths).resolve_path(path)


async def test_call_waits_for_a_pending_write_to_its_path(harness):
    calls = [build_call("write_file", path="new/a.txt", content="old")]
    turn = await harness.run_tool_calls(
        [*calls, build_call("replace_in_files", path="new", old_text="old", new_text="new")]
    )
    assert len(turn.approval_requests) == 2
    assert (harness.documents / "new/a.txt").read_text() == "new"


@pytest.mark.parametrize(
    "name",
    [
        "نامه\u200cها.txt",
        "👩\u200d💻.txt",
        pytest.param("two\nlines.txt", marks=pytest.mark.platforms("linux", "darwin")),
        pytest.param("caf\udce9.txt", marks=pytest.mark.platforms("linux")),
    ],
)
async def test_escaped_name_from_a_listing_resolves(harness, name):
    harness.write_file(f"Documents/{name}", "the contents")
    escaped_name = escape_single_line(name)
    turn = await harness.run_tool_calls(
        [build_call("list_files", path="."), build_call("read_file", path=escaped_name)]
    )
    assert escaped_name in turn.results[0].content
    assert turn.results[1].content == "the contents"
    await harness.run_tool_calls(
        [build_call("move_files", moves=[{"from": escaped_name, "to": f"Old/{escaped_name}"}])], APPROVE
    )
    assert os.listdir(harness.documents / "Old") == [name]


def test_only_invisible_characters_are_unescaped(harness):
    paths = Paths(list, [])
    assert paths.resolve("a⟨U+002F⟩b") == str(harness.home / "a⟨U+002F⟩b")
    with pytest.raises(ToolError, match="is not a path"):
        paths.resolve("a⟨U+0000⟩")


async def test_path_resolves_in_either_unicode_form(harness):
    composed, decomposed = "\u00e9", "e\u0301"
    file = harness.write_file(f"Documents/{decomposed}t{decomposed}/caf{composed}/{decomposed}.txt", "old")
    composed_path = f"{composed}t{composed}/caf{composed}/{composed}.txt"
    await harness.run_tool_calls([build_call("edit_file", path=composed_path, old_text="old", new_text="new")], APPROVE)
    assert file.read_text() == "new"
    assert len(os.listdir(harness.documents)) == 1


async def test_every_directory_of_the_program_is_protected(harness):
    package_directory = Path(desktop.__file__).parent
    paths = [str(path) for path in sorted(package_directory.glob("*/__init__.py"))] + [
        str(package_directory / "cli.py")
    ]
    harness.configure_settings(folders=["/"])
    turn = await harness.run_tool_calls([build_call("read_file", path=path) for path in paths], DENY)
    assert [result.status for result in turn.results] == ["refused"] * len(paths)
