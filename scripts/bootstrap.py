"""Creates .venv, installs the dependencies and runs a task in it, for scripts/run, scripts/test and scripts/package."""

import compileall
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

# Task name -> (extras to install, module to run).
TASKS = {"run": ("", "desktop"), "test": ("[test]", "scripts.checks"), "package": ("[package]", "scripts.bundle")}


def install_dependencies(task: str) -> None:
    """Install what `task` needs, unless the requirements, Python's minor version and checkout path are unchanged."""
    expected_digest = hashlib.sha256(os.fsencode(ROOT) + VERSION.encode())
    for name in ("pyproject.toml", "constraints.txt"):
        expected_digest.update((ROOT / name).read_bytes())
    stamp_path = VENV / f"ready-to-{task}"
    if PYTHON.exists() and stamp_path.exists() and stamp_path.read_bytes() == expected_digest.digest():
        return
    print(f"Installing into {VENV}. The first time takes a few minutes.", file=sys.stderr, flush=True)
    if not is_venv_usable():
        run_install_step(
            [sys.executable, "-m", "venv", "--clear", str(VENV)], "On Debian or Ubuntu: sudo apt install python3-venv"
        )
    # pip byte-compiles what it installs, which saves seconds at every start.
    pip_command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    advice = (
        f"Check the connection, or whether the package named above has a wheel for Python {VERSION} on this system."
    )
    run_install_step([*pip_command, "-c", "constraints.txt", "-e", f".{TASKS[task][0]}"], advice)
    compileall.compile_dir(ROOT / "desktop", quiet=2)
    stamp_path.write_bytes(expected_digest.digest())


def is_venv_usable() -> bool:
    """Return whether .venv has pip and runs the same minor version of Python as this script."""
    version_script = "import pip, sys; print(*sys.version_info[:2], sep='.')"
    if not PYTHON.exists():
        return False
    return (
        subprocess.run([PYTHON, "-I", "-c", version_script], capture_output=True, text=True).stdout.strip() == VERSION
    )


def run_install_step(command: list[str], advice: str) -> None:
    # stdin and stdout are reserved for the task, which may be part of a pipeline.
    if subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit(f"Sayso could not be installed: `{' '.join(command[2:4])}` failed. {advice}")


def main() -> None:
    task, *arguments = sys.argv[1:]
    install_dependencies(task)
    command = [str(PYTHON), "-P", "-m", TASKS[task][1], *arguments]
    if sys.platform == "win32":  # on Windows, os.execv returns control to the shell before the task ends
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


if __name__ == "__main__":
    main()
