"""Times page extraction and note recall at several sizes: `python -m benchmarks.plugins`."""

import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import trafilatura

from desktop.tools.memory.store import MemoryNote, NoteStore
from desktop.tools.web.pages import DownloadResult, read_page


def measure_median_ms(operation: Callable[[], object]) -> float:
    operation()  # an unmeasured run excludes import and worker start-up time
    durations_ms = []
    for _ in range(3):
        start_time = time.perf_counter()
        operation()
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    return statistics.median(durations_ms)


def print_comparison(
    title: str, run_sayso: Callable[[], object], baseline_name: str, run_baseline: Callable[[], object]
) -> None:
    sayso_ms = measure_median_ms(run_sayso)
    baseline_ms = measure_median_ms(run_baseline)
    print(
        f"{title:<28} {sayso_ms:8.1f} ms   {baseline_name:<22} {baseline_ms:8.1f} ms   {baseline_ms / sayso_ms:5.1f}x"
    )


def benchmark_pages() -> None:
    for tag, count in product(("article", "div"), (30, 1_000, 12_000)):  # a div forces main-content detection
        text = "".join(
            f"<p>Ferry {index} leaves the harbour at noon, says <a href='/{index}'>its page</a>.</p>"
            for index in range(count)
        )
        html = f"<html><body><nav><a href='/'>Home</a></nav><{tag}>{text}</{tag}></body></html>"
        run_sayso = partial(read_page, DownloadResult("https://example.org/", data=html.encode()), threading.Event())
        run_baseline = partial(trafilatura.extract, html, output_format="markdown", include_links=True)
        print_comparison(f"{tag}, {count:,} paragraphs", run_sayso, "trafilatura's defaults", run_baseline)


def benchmark_notes(directory: Path) -> None:
    for count in (100, 20_000):
        with closing(NoteStore(directory / f"{count}.db")) as store:
            store.upsert_notes(
                [
                    MemoryNote(str(index), f"Customer c{index} wants invoices by post, in week {index % 52}.", index)
                    for index in range(count)
                ]
            )
            elapsed_ms = measure_median_ms(partial(store.find_relevant, "Send the invoice to c77, please.", 5))
            print(f"{f'recall among {count:,} notes':<28} {elapsed_ms:8.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_pages()
        benchmark_notes(Path(temporary_directory))
