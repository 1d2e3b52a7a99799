"""Measures writing letters as PDF through the worker process, compared with Typst alone on the same text."""

import argparse
import time

import typst

from desktop.tools.documents.conversion.markdown import generate_from_markdown
from desktop.tools.documents.worker import run_in_worker, stop_idle_workers

PARAGRAPH = "The tenant shall keep the premises in good repair, and give notice of any defect. " * 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letter-count", type=int, default=30)
    letters = [
        f"Dear tenant {number},\n\n" + f"{PARAGRAPH}\n\n" * 4 for number in range(parser.parse_args().letter_count)
    ]

    start_time = time.perf_counter()
    for letter in letters:
        run_in_worker(None, generate_from_markdown, b"", "letter.pdf", letter, {})
    sayso_seconds = time.perf_counter() - start_time
    stop_idle_workers()

    start_time = time.perf_counter()
    compiler = typst.Compiler()
    for letter in letters:
        compiler.compile(letter.encode(), format="pdf")
    typst_seconds = time.perf_counter() - start_time

    print(f"Sayso, with the worker's start and each card's text: {sayso_seconds:.2f} s")
    print(f"Typst alone: {typst_seconds:.2f} s (ratio {sayso_seconds / typst_seconds:.1f})")


if __name__ == "__main__":
    main()
