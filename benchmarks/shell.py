"""Measures the sandbox's overhead per command, by file count: `python -m benchmarks.shell [FILE_COUNT...]`."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from desktop.agent.history import History
from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.tools.shell.toolbox import ShellToolbox

COMMAND = "echo more >> 0/0.txt"
FILES_PER_DIRECTORY = 50
RUN_COUNT = 15
MODEL_DELAY_SECONDS = 1


def create_files(directory: Path, file_count: int) -> None:
    for index in range(file_count):
        subdirectory = directory / str(index // FILES_PER_DIRECTORY)
        if index % FILES_PER_DIRECTORY == 0:
            subdirectory.mkdir(parents=True)
        name = f"{index}.pem" if index % 1000 == 9 else f"{index}.txt"
        (subdirectory / name).write_text("A line of an ordinary file.\n" * 20)
    time.sleep(2)  # the sandbox does not trust newer timestamps for change detection


def measure_unsandboxed_run(directory: Path) -> float:
    start_time = time.perf_counter()
    subprocess.run(["bash", "-c", COMMAND], cwd=directory, check=True)
    return time.perf_counter() - start_time


async def measure_sandbox_runs(run_count: int, model_delay_seconds: float = 0) -> list[float]:
    """Return the seconds from each `run_shell` call to its finished plan, in a new Assistant."""
    assistant = Assistant()
    durations = []
    assistant.settings.load_settings()
    shell = await assistant.get_toolbox(ShellToolbox)
    if error_message := await shell.get_sandbox_error():
        sys.exit(error_message)
    if model_delay_seconds:
        await shell.before_turn(History())
        await asyncio.sleep(model_delay_seconds)
    for _ in range(run_count):
        start_time = time.perf_counter()
        plan = await shell.run_shell(Context(), COMMAND)
        durations.append(time.perf_counter() - start_time)
        assert plan.effects
    await assistant.close()
    return durations


def print_overhead(file_count: int) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, SAYSO_HOME=f"{home}/sayso")
        directory = Path(home, "project")
        create_files(directory, file_count)
        Path(home, "sayso").mkdir()
        Path(home, "sayso/settings.toml").write_text('folders = ["~/project"]')
        first, *later = asyncio.run(measure_sandbox_runs(RUN_COUNT + 1))
        (restarted,) = asyncio.run(measure_sandbox_runs(1))
        (overlapped,) = asyncio.run(measure_sandbox_runs(1, MODEL_DELAY_SECONDS))
        baseline_seconds = statistics.median(measure_unsandboxed_run(directory) for _ in range(RUN_COUNT))
    overheads_ms = [
        (seconds - baseline_seconds) * 1000 for seconds in (first, restarted, overlapped, statistics.median(later))
    ]
    print(f"{file_count:>9,}", *(f"{ms:>13.0f}" for ms in overheads_ms), f"{overheads_ms[-1] / 100:>13.2f}")


def main() -> None:
    print("Milliseconds added to the command")
    titles = "first ever", "after restart", f"{MODEL_DELAY_SECONDS} s later", "every later", "later / 100"
    print(f"{'files':>9}", *(f"{title:>13}" for title in titles))
    for file_count in map(int, sys.argv[1:] or ["100", "10000", "100000"]):
        print_overhead(file_count)


if __name__ == "__main__":
    main()
