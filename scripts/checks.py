"""Implements scripts/test: runs the linters, the branch coverage check and the tests. Arguments go to pytest."""

import os
import subprocess
import sys
from pathlib import Path

from scripts import system_packages
from scripts.bootstrap import ROOT

LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy", "--platform=linux"], ["lint-imports"])
# These modules enforce docs/promises.md, so their unit tests must cover every branch.
FULL_COVERAGE_MODULES = (
    "agent.loop",
    "agent.execution.gate",
    "agent.execution.prepared_call",
    "agent.approval.policy",
    "tools.disk.paths",
    "tools.changes.journal",
)
FULL_COVERAGE_TESTS = (
    "agent/test_loop",
    "agent/execution/test_gate",
    "agent/approval/test_policy",
    "tools/disk/test_paths",
    "tools/changes/test_journal",
)
COVERAGE_COMMAND = ["pytest", "-q", "--cov-branch", "--cov-fail-under=100", "--cov-report=term-missing"]
COVERAGE_COMMAND += [
    *(f"--cov=desktop.{name}" for name in FULL_COVERAGE_MODULES),
    *(f"tests/{name}.py" for name in FULL_COVERAGE_TESTS),
]


def main(arguments: list[str]) -> int:
    system_packages.install_missing_packages(full="--full" in arguments)
    bin_directory = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # tests start many processes, and each would compile again
    failed_commands = []
    for name, *options in (*LINTERS, COVERAGE_COMMAND, ["pytest", "-n", "2", *arguments]):
        title = " ".join([name, *options])
        print(f"== {title}", flush=True)
        if subprocess.call([bin_directory / name, *options], cwd=ROOT, env=environment):
            failed_commands.append(title)
    if failed_commands:
        print(f"Failed: {', '.join(failed_commands)}", file=sys.stderr)
    return 1 if failed_commands else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
