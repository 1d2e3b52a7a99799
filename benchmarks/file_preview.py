"""Times a preview's first page against starting the worker process, for a PDF and a Word file."""

import argparse
import io
import time
from collections.abc import Callable
from functools import partial

from PIL import Image

from desktop.tools.documents import preview
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.documents.writers import get_writer


def measure_milliseconds(function: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    function()
    return (time.perf_counter() - started_at) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20)
    page_count = parser.parse_args().pages
    pdf_output = io.BytesIO()
    page = Image.new("RGB", (1240, 1754), "white")
    page.save(pdf_output, "PDF", save_all=True, append_images=[page] * (page_count - 1))
    markdown = ("A sentence of ordinary length. " * 10 + "\n\n") * 10 * page_count
    files = {"a.pdf": pdf_output.getvalue(), "a.docx": get_writer("a.docx").create("a.docx", markdown, (), {}).data}
    start_time = measure_milliseconds(partial(run_in_worker, None, preview.import_parsers))
    print(f"Starting the worker: {start_time:.0f} ms")
    for name, data in files.items():
        preview_time = measure_milliseconds(partial(run_in_worker, None, preview.build_preview, data, name, 0))
        print(f"{name}: first page {preview_time:.0f} ms, {preview_time / start_time:.2f} times the worker's start")


if __name__ == "__main__":
    main()
