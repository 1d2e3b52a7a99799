"""Compares the file tools with the equivalent system operations.

Run `python -m benchmarks.files [SCALE...]`. Scale 1 moves 10,000 files.
"""

import asyncio
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

from desktop.agent.tool import Context, Plan, ToolOutput
from desktop.application.assistant import Assistant
from desktop.common.threads import call_async
from desktop.tools.files.browse import MAX_LISTED_ENTRIES

RUN_COUNT = 3
FILES_PER_DIRECTORY = 500
WORDS = ["the", "invoice", "for", "March", "was", "paid", "late", "and", "a", "new", "contract", "needs", "signing\n"]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its children, which varies less under load than wall-clock time."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def measure_min_seconds(operation: Callable[[], Awaitable[object]]) -> float:
    """Return the minimum CPU time, in seconds, of RUN_COUNT calls to `operation`."""
    durations = []
    for _ in range(RUN_COUNT):
        start = get_cpu_seconds()
        await operation()
        durations.append(get_cpu_seconds() - start)
    return min(durations)


def create_files(
    directory: Path, file_count: int, size_bytes: int = 0, files_per_directory: int = FILES_PER_DIRECTORY
) -> None:
    """Create `file_count` files in numbered subdirectories. Only the last one contains "Zeppelin"."""
    generator = random.Random(1)
    text = " ".join(generator.choices(WORDS, k=size_bytes // 5)).encode()[:size_bytes]
    for index in range(file_count):
        subdirectory = directory / str(index // files_per_directory)
        if index % files_per_directory == 0:
            subdirectory.mkdir(parents=True)
        marker = b"Zeppelin" if index == file_count - 1 and size_bytes > 0 else b""
        (subdirectory / f"{index}.txt").write_bytes(text + marker)


def print_comparison(label: str, tool_seconds: float, baseline_seconds: float, baseline_name: str) -> None:
    print(
        (
            f"{label}: {tool_seconds * 1000:,.0f} ms, {tool_seconds / baseline_seconds:.2f}x {baseline_name} "
            f"({baseline_seconds * 1000:,.0f} ms)"
        ),
        flush=True,
    )


class FileBenchmark:
    def __init__(self, assistant: Assistant, directory: Path) -> None:
        self.assistant = assistant
        self.directory = directory
        self.tools = {tool.name: tool for toolbox in assistant.toolboxes for tool in toolbox.tools()}

    async def prepare_plan(self, name: str, **arguments: Any) -> Plan:
        return await self.tools[name].prepare(Context(), arguments)

    async def run_tool(self, name: str, expected_summary: str, **arguments: Any) -> None:
        output: ToolOutput = await call_async((await self.prepare_plan(name, **arguments)).run, Context())
        assert output.summary == expected_summary, output.text[:200]

    async def measure_command(self, *command: str | Path) -> float:
        return await measure_min_seconds(
            partial(call_async, subprocess.run, command, stdout=subprocess.PIPE, check=True)
        )

    async def measure_moves(self, file_count: int) -> None:
        root = self.directory / "moves"
        create_files(root, file_count, files_per_directory=file_count)
        (root / "1").mkdir()
        pairs = [(f"{root}/0/{n}.txt", f"{root}/1/{n}.txt") for n in range(file_count)]
        journal = (await self.assistant.load_tool_services()).journal
        durations = []
        for _ in range(RUN_COUNT):
            timestamps = [get_cpu_seconds()]
            for source, target in pairs:
                os.rename(source, target)
            timestamps.append(get_cpu_seconds())
            plan = await self.prepare_plan("move_files", moves=[{"from": new, "to": old} for old, new in pairs])
            timestamps.append(get_cpu_seconds())
            assert plan.check
            await call_async(plan.check)  # the gate runs this check too, before the one under the lock
            await call_async(plan.run, Context())
            timestamps.append(get_cpu_seconds())
            durations.append([after - before for before, after in pairwise(timestamps)])
        baseline_seconds, planning_seconds, move_seconds = map(min, zip(*durations, strict=True))
        start = get_cpu_seconds()
        assert journal.undo_actions(journal.list_actions()[-1:]) == []
        assert len(os.listdir(root / "1")) == file_count
        undo_seconds = get_cpu_seconds() - start
        print_comparison(
            f"{file_count:,} moves, with their checks and the journal", move_seconds, baseline_seconds, "os.rename"
        )
        print_comparison("  working out their card", planning_seconds, baseline_seconds, "os.rename")
        print_comparison("  undoing them", undo_seconds, baseline_seconds, "os.rename")

    async def measure_listing(self, file_count: int) -> None:
        root = self.directory / "list"
        create_files(root, file_count)
        baseline_seconds = await self.measure_command("find", root, "-name", "*.txt", "-printf", r"%P\t%s\t%TF\n")
        operation = partial(self.run_tool, "list_files", f"{file_count:,} items", path=str(root), pattern="**/*.txt")
        print_comparison(
            f"Listing {file_count:,} files, the first {MAX_LISTED_ENTRIES:,} in full",
            await measure_min_seconds(operation),
            baseline_seconds,
            "find -printf",
        )
        with patch("desktop.tools.files.browse.MAX_LISTED_ENTRIES", file_count):
            print_comparison(
                "  with that limit lifted", await measure_min_seconds(operation), baseline_seconds, "find -printf"
            )

    async def measure_search(self, file_count: int, size_bytes: int) -> None:
        root = self.directory / f"search{size_bytes}"
        create_files(root, file_count, size_bytes)
        baseline_seconds = await self.measure_command("grep", "-ri", "zeppelin", root)
        tool_seconds = await measure_min_seconds(
            partial(self.run_tool, "search_files", "1 match", path=str(root), query="zeppelin")
        )
        print_comparison(
            f"Searching {file_count:,} files of {size_bytes // 1000:,} kB", tool_seconds, baseline_seconds, "grep -ri"
        )


async def run_benchmarks(directory: Path, scale: float) -> None:
    assistant = Assistant()
    await assistant.load_tool_services()
    benchmark = FileBenchmark(assistant, directory)
    await benchmark.measure_listing(int(100_000 * scale))
    await benchmark.measure_search(int(10_000 * scale), 4000)
    await benchmark.measure_search(int(100 * scale), 1_000_000)
    print(f"Peak memory so far: {get_peak_memory_mb()} MB")
    await benchmark.measure_moves(int(10_000 * scale))
    print(f"Peak memory: {get_peak_memory_mb()} MB")
    await assistant.close()


def get_peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1_000_000 if sys.platform == "darwin" else 1000)


def main() -> None:
    for scale in sys.argv[1:] or ["1"]:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(HOME=home, SAYSO_HOME=f"{home}/sayso")
            asyncio.run(run_benchmarks(Path(home).resolve(), float(scale)))


if __name__ == "__main__":
    main()
