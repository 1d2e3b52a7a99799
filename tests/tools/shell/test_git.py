"""Git in the sandbox, where some tracked files are hidden."""

import subprocess

import pytest

from desktop.tools.shell.sandbox.git_index import parse_index
from desktop.tools.shell.sandbox.git_mask import GitIndexMask
from tests.support.shell_fixtures import DUMMY_PRIVATE_KEY, run_shell_command, snapshot_modes_and_contents

pytestmark = pytest.mark.platforms("linux")  # needs bubblewrap

GIT = "git -c user.name=Test -c user.email=test@example.org"
TRACKED_NAMES = [".env.example", "a", "deploy/.ssh/config", "keys/clé"]


def run_on_host(directory, command):
    return subprocess.check_output(command, shell=True, cwd=directory, text=True)


def create_repository(harness, directory="Documents", init_options="", setup_command="true"):
    """Commit TRACKED_NAMES, then put an uncommitted secret in one hidden file."""
    for name, content in zip(TRACKED_NAMES, ["NAME=\n", "one\n", "Host x\n", DUMMY_PRIVATE_KEY], strict=True):
        harness.write_file(f"{directory}/{name}", content)
    path = harness.home / directory
    run_on_host(path, f"git init -q {init_options} && git add . && {GIT} commit -qm First && {setup_command}")
    harness.write_file(f"{directory}/.env.example", "NAME=UNCOMMITTED\n")
    return path


def assert_only_a_was_committed(directory):
    assert run_on_host(directory, "git show --name-status --format=%s") == "Second\n\nM\ta\n"
    assert run_on_host(directory, "git status --porcelain") == " M .env.example\n"
    assert run_on_host(directory, "git ls-files -v | cut -c1 | sort -u") == "H\n"  # no skip-worktree flag is left
    run_on_host(directory, "git fsck")


@pytest.mark.parametrize(
    "command",
    [
        f"{GIT} commit -qam Second",
        f"git add -A && {GIT} commit -qm Second",
        f"{GIT} commit -qm Second .",
        f"{GIT} stash -q && git stash pop -q && git reset -q && {GIT} commit -qam Second",
    ],
)
async def test_a_commit_keeps_hidden_tracked_files(harness, command):
    create_repository(harness)
    turn = await run_shell_command(harness, f"echo two >> a && {command}")
    assert "exit 0" in turn.result.summary
    assert "another version" not in turn.text
    assert_only_a_was_committed(harness.documents)


async def test_hidden_files_look_unchanged_and_stay_unreadable(harness):
    create_repository(harness)
    initial_snapshot = snapshot_modes_and_contents(harness.documents)
    turn = await run_shell_command(
        harness, "git status; git diff; git diff HEAD; cat .env.example keys/*; grep -r UNCOMM ."
    )
    assert "working tree clean" in turn.text
    assert "UNCOMMITTED" not in turn.text
    assert "MARKER" not in turn.text
    assert not turn.approval_requests
    assert snapshot_modes_and_contents(harness.documents) == initial_snapshot


@pytest.mark.parametrize(
    ("init_options", "setup_command"),
    [
        ("--object-format=sha256", "true"),
        ("", "git update-index --index-version 4"),
        ("", "git -c index.threads=2 update-index --force-write-index"),
        ("--separate-git-dir=../store", "true"),
    ],
)
async def test_other_index_formats_and_locations_are_masked(harness, init_options, setup_command):
    directory = create_repository(harness, "Documents/project", init_options, setup_command)
    await run_shell_command(harness, f"cd project && echo two >> a && {GIT} commit -qam Second")
    assert_only_a_was_committed(directory)


async def test_a_repository_above_the_working_directory_is_masked(harness):
    create_repository(harness)
    assert "working tree clean" in (await run_shell_command(harness, "git status", cwd="keys")).text


async def test_the_users_own_flag_stays_and_a_copy_gets_none(harness):
    directory = create_repository(harness, "Documents/project", setup_command="git update-index --skip-worktree keys/*")
    await run_shell_command(
        harness, f"cd project && echo two >> a && {GIT} commit -qam Second && mkdir ../copy && cp .git/index ../copy"
    )
    assert run_on_host(directory, "git ls-files -v | cut -c1").split() == ["H", "H", "H", "S"]
    assert (harness.documents / "copy/index").read_bytes() == (directory / ".git/index").read_bytes()


async def test_a_checkout_leaves_a_hidden_file_alone_and_names_it(harness):
    create_other_version = f"git branch old && echo NEW= > .env.example && {GIT} commit -qam Second"
    directory = create_repository(harness, setup_command=create_other_version)
    turn = await run_shell_command(harness, "git checkout -q old")
    assert "hidden files, which stay as they are: .env.example." in turn.approval_requests[0].format_text()
    assert (directory / ".env.example").read_text() == "NAME=UNCOMMITTED\n"
    assert run_on_host(directory, "git status --porcelain --branch") == "## old\n M .env.example\n"


async def test_an_index_that_cannot_be_masked_is_named_in_the_approval_request(harness):
    create_repository(harness, setup_command="git update-index --split-index")
    turn = await run_shell_command(harness, "echo two >> a && git add a")
    assert "Git may take hidden files for deleted" in turn.approval_requests[0].format_text()


@pytest.mark.parametrize("use_symlink", [False, True])
def test_an_index_outside_the_shown_directories_is_not_copied(harness, use_symlink):
    git_directory = create_repository(harness, "Outside") / ".git"
    if use_symlink:
        (harness.documents / ".git").symlink_to(git_directory)
    else:
        harness.write_file("Documents/.git", f"gitdir: {git_directory}\n")
    hidden = frozenset({str(harness.write_file("Documents/.env.example", "NAME=\n"))})
    assert not GitIndexMask([str(harness.documents)], hidden).replacements
    assert GitIndexMask([str(harness.home)], hidden).replacements


@pytest.mark.parametrize("version", [2, 4])
def test_an_index_round_trips_and_a_truncated_one_is_rejected(harness, version):
    harness.write_file(f"Documents/b{'x' * 200}", "")  # the next name strips more than one varint byte holds
    directory = create_repository(harness, setup_command=f"git update-index --index-version {version}")
    data = (directory / ".git/index").read_bytes()
    assert parse_index(data).serialize() == data
    assert parse_index(data[:-20] + bytes(20)).serialize() == data
    assert parse_index(data[:100] + bytes(20)) is None
    assert parse_index(b"") is None
