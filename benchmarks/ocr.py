"""Measures the word F1 and CPU time of OCR on generated scans in each rotation, and on labelled receipts.

Usage: python -m benchmarks.ocr [--lines 45] [--receipts DIRECTORY]

DIRECTORY has NAME.jpg and NAME.csv files in the format of ICDAR 2019 SROIE. Tesseract with its default settings and no
preprocessing is the baseline.
"""

import argparse
import io
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import tesserocr
from PIL import Image, ImageDraw, ImageFont

from desktop.tools.documents.images.reader import render_grayscale
from desktop.tools.documents.ocr.engine import recognize_image
from desktop.tools.documents.ocr.languages import get_active_languages

ANGLES = (0, 90, 180, 270, 3, 37, 200)


def build_scan(line_count: int, angle: int) -> tuple[bytes, str]:
    """Return a JPEG of an A4 page at 200 dpi with 11-point text, and that text."""
    generator = random.Random(angle)
    vocabulary = re.findall(r"\b[A-Za-z]{2,10}\b", (Path(__file__).parent.parent / "README.md").read_text("utf-8"))
    lines = [
        f"{' '.join(generator.choices(vocabulary, k=10))} {generator.uniform(1, 9999):,.2f}" for _ in range(line_count)
    ]
    page = Image.new("L", (1654, 2339), 245)
    ImageDraw.Draw(page).text((130, 130), "\n".join(lines), 20, ImageFont.load_default(30), spacing=14)
    buffer = io.BytesIO()
    page.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=245).save(buffer, "JPEG", quality=75)
    return buffer.getvalue(), "\n".join(lines)


def load_receipt(path: Path) -> tuple[bytes, str]:
    label_lines = path.with_suffix(".csv").read_text("utf-8").splitlines()
    return path.read_bytes(), "\n".join(line.split(",", 8)[8] for line in label_lines if line)


def compute_word_f1(actual: str, expected: str, word_pattern: str) -> float:
    """Compare the multisets of words, ignoring case."""
    actual_words, expected_words = (Counter(re.findall(word_pattern, text.upper())) for text in (actual, expected))
    return 2 * (actual_words & expected_words).total() / (actual_words.total() + expected_words.total())


def recognize_with_sayso(data: bytes) -> str:
    return recognize_image(render_grayscale(data, "page", 0), get_active_languages()).text


def recognize_with_defaults(data: bytes) -> str:
    return str(tesserocr.image_to_text(Image.open(io.BytesIO(data)), path=get_active_languages().directory))


def print_measurement(label: str, recognize: Callable[[bytes], str], pages: Sequence[tuple[bytes, str]]) -> None:
    start_seconds = time.process_time()
    results = [(recognize(data), expected) for data, expected in pages]
    cpu_seconds = (time.process_time() - start_seconds) / len(pages)
    alphanumeric_f1, strict_f1 = (
        statistics.mean(compute_word_f1(*result, pattern) for result in results) for pattern in (r"\w+", r"\S+")
    )
    print(f"{label:30} F1 {alphanumeric_f1:.3f}, with punctuation {strict_f1:.3f}, {cpu_seconds:.2f} s of CPU a page")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=45, help="lines on each generated page, at most 48")
    parser.add_argument("--receipts", type=Path)
    arguments = parser.parse_args()
    print_measurement("Scan at 0°, baseline", recognize_with_defaults, [build_scan(arguments.lines, 0)])
    for angle in ANGLES:
        print_measurement(f"Scan at {angle}°", recognize_with_sayso, [build_scan(arguments.lines, angle)])
    if arguments.receipts:
        receipts = [load_receipt(path) for path in sorted(arguments.receipts.glob("*.jpg"))]
        print_measurement("Receipts, baseline", recognize_with_defaults, receipts)
        print_measurement("Receipts", recognize_with_sayso, receipts)


if __name__ == "__main__":
    main()
