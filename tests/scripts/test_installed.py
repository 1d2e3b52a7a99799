"""Tests of installed and bundled copies of Sayso, which run without the checkout or the test dependencies."""

import configparser
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from scripts.bootstrap import ROOT
from tests.support.desktop_fixtures import desktop as desktop
from tests.support.model_fixtures import write_random_model
from tests.support.model_steps import build_call
from tests.support.native_library_calls import prepare_native_library_calls

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800), pytest.mark.platforms("linux")]

NETWORK_GUARD_PATH = str(ROOT / "tests" / "support" / "guard")


@pytest.fixture
def run_with_network(pytestconfig):
    """Return a function that runs a command in the outer environment, where the package index is reachable."""

    def run_command(*command, cwd):
        environment = {name: value for name, value in pytestconfig.outer_environment.items() if name != "PYTHONPATH"}
        subprocess.run(command, cwd=cwd, env=environment, check=True)

    return run_command


@pytest.fixture
def checkout(tmp_path):
    """Return a copy of the repository's files, including uncommitted changes, at a path that contains a space."""
    file_list = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    for name in file_list.split("\0"):
        if (ROOT / name).is_file():
            copy = tmp_path / "my sayso" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    return tmp_path / "my sayso"


def assert_write_approval_works(cli_harness, desktop, sayso, name, **environment):
    cli_harness.server.enqueue_steps(build_call("write_file", path=name, content="hello"), "It is **written**.")
    with desktop.run_app([sayso], PYTHONPATH=NETWORK_GUARD_PATH, **environment):
        desktop.send_message("Write it.")
        desktop.wait_for_text(f"Create ~/Documents/{name}")
        assert not (cli_harness.documents / name).exists()
        desktop.click("Approve")
        desktop.wait_for_text("It is written.")
    assert (cli_harness.documents / name).read_text() == "hello"


def test_the_app_runs_when_installed_from_a_wheel_and_from_a_git_url(
    cli_harness, desktop, checkout, run_with_network, tmp_path
):
    run_with_network(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip = tmp_path / "env" / "bin" / "pip"
    sayso = tmp_path / "env" / "bin" / "sayso"
    run_with_network(pip, "wheel", "-q", "--no-deps", checkout, cwd=tmp_path)
    for git_arguments in ("init -q", "add -A", "-c user.name=Test -c user.email=test@example.org commit -qm All"):
        subprocess.run(["git", *git_arguments.split()], cwd=checkout, check=True)
    resource_paths = {file.relative_to(ROOT) for file in (ROOT / "resources").rglob("*") if file.is_file()}

    for name, source in (("wheel.txt", next(tmp_path.glob("*.whl"))), ("git.txt", f"git+{checkout.as_uri()}")):
        run_with_network(pip, "install", "-q", "--no-compile", "-c", checkout / "constraints.txt", source, cwd=tmp_path)
        (package,) = tmp_path.glob("env/lib/*/site-packages/desktop")
        assert {file for file in resource_paths if not (package / file).is_file()} == set()
        assert_write_approval_works(cli_harness, desktop, sayso, name)
        run_with_network(pip, "uninstall", "-qy", "sayso", cwd=tmp_path)


def test_scripts_run_opens_the_app_from_a_fresh_checkout(cli_harness, desktop, checkout, run_with_network, tmp_path):
    run_with_network(checkout / "scripts" / "run", "--version", cwd=tmp_path)
    assert list(checkout.glob(".venv/lib/*/site-packages/openai/__pycache__/*.pyc"))
    # The second start cannot reach the package index, so it would fail if it installed anything.
    assert_write_approval_works(cli_harness, desktop, checkout / "scripts" / "run", "run.txt")


@pytest.mark.skipif(
    sys.platform == "linux" and not any(Path(sysconfig.get_config_var("LIBDIR")).glob("libpython3.*.so*")),
    reason="PyInstaller needs a Python that has its shared library",
)
def test_the_self_contained_app_works_with_no_python_on_the_path(cli_harness, desktop, tmp_path):
    subprocess.run([sys.executable, "-m", "scripts.bundle", tmp_path / "dist", "--installer"], cwd=ROOT, check=True)
    with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "my apps", filter="data")
    app_directory = tmp_path / "my apps" / "sayso"

    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for name in ("bwrap", "sh", "bash"):
        (bin_directory / name).symlink_to(shutil.which(name))

    def run_sayso(*arguments, stdin=""):
        options = {
            "env": os.environ | {"PATH": str(bin_directory), "PYTHONPATH": ""},
            "cwd": cli_harness.home,
            "text": True,
        }
        process = subprocess.run([app_directory / "sayso", *arguments], input=stdin, capture_output=True, **options)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    cli_harness.server.api_key = "dummy-key"
    run_sayso("key", "set", "provider/compatible", stdin="dummy-key")
    assert_write_approval_works(cli_harness, desktop, app_directory / "sayso", "app.txt", PATH=str(bin_directory))

    # Each of these needs a module that is imported by name, a library's data, or a child process.
    cli_harness.server.api_key = None
    cli_harness.write_file("Documents/old.txt", "Le café est très chaud à Noël, voilà où ça finit.".encode("cp1252"))
    cli_harness.write_file(
        "Documents/page.html", "<html><body><article><p>Opening hours are nine to five.</p></article>"
    )
    Image.new("RGB", (80, 80)).save(cli_harness.documents / "scan.pdf")
    calls_by_expected_text = {
        "Created": build_call("write_file", path="a.docx", content="# Quarterly"),
        "Quarterly": build_call("read_file", path="a.docx"),
        "a.xlsx": build_call("write_file", path="a.xlsx", content="| Item |\n|---|\n| Stapler |"),
        "Stapler": build_call("read_file", path="a.xlsx"),
        "très chaud": build_call("read_file", path="old.txt"),
        "nine to five": build_call("read_file", path="page.html"),
        "": build_call("read_file", path="scan.pdf"),
        "42": build_call("run_python", code="print(6 * 7)"),
        "rehearsed": build_call("run_shell", command="/bin/echo rehearsed $LD_LIBRARY_PATH."),
    }
    cli_harness.server.enqueue_steps(*calls_by_expected_text.values(), "Done.", "Hello.")
    run_sayso("run", "Do it.", "--model", "anthropic/claude-sonnet-5-6", stdin="y\n" * 2)
    for expected, result in zip(calls_by_expected_text, cli_harness.server.requests[-1].results, strict=True):
        assert expected in result
        assert "Error" not in result
        assert str(app_directory) not in result
    assert "Hello." in run_sayso("run", "Hello.", "--model", "openai/gpt-6.2-sol")
    expected_texts, calls = zip(*prepare_native_library_calls(cli_harness.documents), strict=True)
    cli_harness.server.enqueue_steps(*calls, "Done.")
    run_sayso("run", "Do it.", "--model", "anthropic/claude-sonnet-5-6", stdin="y\n" * len(calls))
    for expected, result in zip(expected_texts, cli_harness.server.requests[-1].results, strict=True):
        assert expected in result
    cli_harness.configure_settings(
        providers={"here": {"kind": "local", "path": str(write_random_model(cli_harness.home / "toy.gguf"))}},
        model="here/toy",
    )
    assert "16,384 tokens" in run_sayso("doctor")

    subprocess.run(["dpkg-deb", "--extract", next(tmp_path.glob("dist/*.deb")), tmp_path / "root"], check=True)
    installed_path = tmp_path / "root" / (tmp_path / "root/usr/bin/sayso").readlink().relative_to("/")
    assert subprocess.check_output([installed_path, "--version"]).startswith(b"sayso ")

    assert (app_directory / "licenses/pi-heif-decoder/licenses/LICENSES_bundled.txt").exists()
    for notice in ("LGPL-3.0.txt", "Sayso.txt", "fonts/LICENSE-Inter.txt", "Python/LICENSE.txt", "keyring"):
        assert (app_directory / "licenses" / notice).exists()
    subprocess.run([app_directory / "add-to-menu"], check=True)
    entry = configparser.ConfigParser()
    entry.read(cli_harness.home / ".local/share/applications/sayso.desktop")
    assert subprocess.check_output(f"{entry['Desktop Entry']['Exec']} --version", shell=True).startswith(b"sayso ")
