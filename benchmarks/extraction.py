"""Times `extract_fields` against a scripted model that takes one second for each item."""

import argparse
import asyncio
import pkgutil
import time
from typing import Any

from benchmarks.scripts import run_in_new_home

model_steps: Any = pkgutil.resolve_name("tests.support.model_steps")

LATENCY_SECONDS = 1


def respond(request: Any) -> str:
    if request.tools:
        return "Done."
    time.sleep(LATENCY_SECONDS)
    return '{"total": 1.5}'


async def measure_extraction(harness: Any, item_count: int) -> None:
    for index in range(item_count):
        harness.write_file(f"Documents/{index}.txt", f"Shop {index}\nTotal 1.50\n")
    harness.server.default_step = respond
    call = model_steps.build_call("extract_fields", sources=["*.txt"], fields={"total": "the amount paid"})
    start = time.perf_counter()
    turn = await harness.run_turn("Extract the totals.", call)
    seconds = time.perf_counter() - start
    speedup = item_count * LATENCY_SECONDS / seconds
    print(f"{turn.results[0].summary}: {seconds:.1f} s, {speedup:.1f}x faster than one request at a time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=300)
    asyncio.run(run_in_new_home(measure_extraction, parser.parse_args().items))
