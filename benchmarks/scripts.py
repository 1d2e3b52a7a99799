"""Measures scripts: reading many small files compared with plain CPython, and the tokens and cards of five bulk jobs.

The model is scripted, and tokens are Sayso's own estimates of the whole request bodies.
"""

import argparse
import asyncio
import os
import pkgutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.files import create_files, print_comparison
from benchmarks.mail import mail_fixtures, run_tool
from desktop.common.threads import run_in_thread

app_harness: Any = pkgutil.resolve_name("tests.support.app_harness")
bulk_jobs: Any = pkgutil.resolve_name("tests.support.bulk_jobs")
model_server: Any = pkgutil.resolve_name("tests.support.model_server")

ROUND_COUNT = 5
FILE_BYTES = 300
COUNT_CODE = """
total = 0
for entry in list_files("small", "**/*.txt"):
    total += read_file(entry["path"]).count("invoice")
print(total)
"""


def count_in_cpython(directory: Path) -> str:
    return str(sum(path.read_text("utf-8").count("invoice") for path in directory.glob("**/*.txt")))


async def measure_min_seconds(operation: Callable[[], Awaitable[str]]) -> tuple[float, str]:
    """Return the minimum wall-clock time of ROUND_COUNT calls to `operation`, and its result."""
    durations = []
    for _ in range(ROUND_COUNT):
        start = time.perf_counter()
        result = await operation()
        durations.append(time.perf_counter() - start)
    return min(durations), result


async def measure_small_files(harness: Any, file_count: int) -> None:
    directory = harness.documents / "small"
    create_files(directory, file_count, FILE_BYTES)
    await harness.assistant.load_tool_services()
    tools = {tool.name: tool for toolbox in harness.assistant.toolboxes for tool in toolbox.tools()}
    baseline_seconds, expected = await measure_min_seconds(lambda: run_in_thread(count_in_cpython, directory))
    seconds, output = await measure_min_seconds(lambda: run_tool(tools, "run_python", code=COUNT_CODE))
    assert output == expected, output
    print_comparison(f"Listing and reading {file_count:,} small files", seconds, baseline_seconds, "CPython")


async def measure_job(harness: Any, mail_server: Any, job: Any, scale: float) -> None:
    mailbox = mail_server.create_mailbox()
    harness.configure_settings(mail={"home": mailbox.build_settings()})
    harness.assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
    count = int(job.item_count * scale)
    cost = await bulk_jobs.run_job(job, harness, mailbox, count)
    mailbox.close()
    print(
        f"{type(job).__name__}, {count:,} items: {cost.sent_tokens:,} tokens sent, {cost.written_tokens:,} written, "
        f"{cost.extraction_tokens:,} in extraction; {cost.change_card_count} change card of "
        f"{cost.card_characters:,} characters as text, {cost.other_card_count} other cards",
        flush=True,
    )


async def run_in_new_home(measure: Callable[..., Awaitable[None]], *arguments: object) -> None:
    with tempfile.TemporaryDirectory() as directory, model_server.ModelServer() as server:
        home = Path(directory).resolve()
        os.environ.update(HOME=str(home), USERPROFILE=str(home), SAYSO_HOME=str(home / ".sayso"))
        harness = app_harness.AppHarness(home, server)
        try:
            await measure(harness, *arguments)
        finally:
            await harness.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000, help="0 skips this part")
    parser.add_argument("--scales", type=float, nargs="*", default=[1, 10], help="multiples of each job's items")
    arguments = parser.parse_args()
    if arguments.files:
        asyncio.run(run_in_new_home(measure_small_files, arguments.files))
    for scale in arguments.scales:
        with mail_fixtures.MailServer() as mail_server:
            for job in bulk_jobs.JOBS:
                asyncio.run(run_in_new_home(measure_job, mail_server, job, scale))


if __name__ == "__main__":
    main()
