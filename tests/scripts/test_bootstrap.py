import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts import bootstrap, system_packages


def test_every_requirement_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((bootstrap.ROOT / "pyproject.toml").read_text())["project"]
    text = (bootstrap.ROOT / "constraints.txt").read_text()
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        pin = pins.get(canonicalize_name(requirement.name))
        error_message = f"{requirement}: run the command at the top of constraints.txt"
        assert pin, error_message
        assert pin in requirement.specifier, error_message
    assert "://" not in text


def test_dependencies_are_reinstalled_only_after_a_failure_or_a_change(tmp_path, monkeypatch):
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_text("")
    for name, value in {"ROOT": tmp_path, "VENV": tmp_path, "PYTHON": bootstrap.Path(sys.executable)}.items():
        monkeypatch.setattr(bootstrap, name, value)
    exit_codes = [1, 0, 0]

    def run_fake_command(command, **options):
        return subprocess.CompletedProcess(command, exit_codes.pop(0) if "install" in command else 0, stdout="")

    monkeypatch.setattr(subprocess, "run", run_fake_command)
    with pytest.raises(SystemExit, match="`pip install` failed"):
        bootstrap.install_dependencies("run")
    bootstrap.install_dependencies("run")
    bootstrap.install_dependencies("run")
    assert exit_codes == [0]
    (tmp_path / "constraints.txt").write_text("newer==2")
    bootstrap.install_dependencies("run")
    assert not exit_codes


@pytest.mark.skipif(sys.platform == "win32", reason="the stub interpreter is a shell script")
@pytest.mark.parametrize(("venv_version", "is_rebuilt"), [("3.11", True), (bootstrap.VERSION, False)])
def test_a_venv_from_another_python_is_rebuilt_from_wheels(tmp_path, monkeypatch, venv_version, is_rebuilt):
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_text("")
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\necho {venv_version}\n")
    python.chmod(0o755)
    for name, value in {"ROOT": tmp_path, "VENV": tmp_path, "PYTHON": python}.items():
        monkeypatch.setattr(bootstrap, name, value)
    commands = []
    monkeypatch.setattr(bootstrap, "run_install_step", lambda command, advice: commands.append(command))
    with monkeypatch.context() as earlier_run:
        earlier_run.setattr(bootstrap, "VERSION", venv_version)
        bootstrap.install_dependencies("run")
    (pip_command,) = commands
    assert "--only-binary=:all:" in pip_command

    bootstrap.install_dependencies("run")
    assert ([sys.executable, "-m", "venv", "--clear", str(tmp_path)] in commands) == is_rebuilt
    assert commands.count(pip_command) == (2 if is_rebuilt else 1)


@pytest.mark.skipif(sys.platform == "win32", reason="it runs the POSIX launcher")
def test_the_launcher_skips_an_old_venv_and_names_the_required_version(tmp_path):
    for directory in ("scripts", "bin", ".venv/bin"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("run", "bootstrap.sh"):
        shutil.copy(bootstrap.ROOT / "scripts" / name, tmp_path / "scripts")
    (tmp_path / "scripts/bootstrap.py").write_text("import sys; print(*sys.argv[1:])")
    (tmp_path / "bin/dirname").symlink_to(shutil.which("dirname"))
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("false"))

    def run_launcher():
        command = [tmp_path / "scripts/run", "doctor"]
        return subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)

    failed_run = run_launcher()
    assert failed_run.returncode == 1
    assert "Python 3.15" in failed_run.stderr
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    assert run_launcher().stdout == "run doctor\n"


def test_system_packages_that_cannot_be_installed_are_named(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    system_packages.install_missing_packages(full=False)
    stderr = capsys.readouterr().err
    assert "sudo apt-get install" in stderr
    assert "gnome-keyring" in stderr
    assert "chromium" not in stderr
