"""Measures reading and writing large documents, compared with a standard library for each format."""

import argparse
import io
import random
import time
import zipfile
from collections.abc import Callable
from functools import partial

import docx
import pypdfium2
import pypdfium2.raw as raw
import python_calamine
import xlsxwriter

from desktop.tools.documents import authoring
from desktop.tools.documents.reader import extract_document_text, read_document
from desktop.tools.documents.spreadsheet.xlsx.prefilter import may_contain_word
from desktop.tools.documents.worker import run_in_worker, stop_idle_workers

SENTENCE = "The tenant shall keep the premises in good repair, and give notice of any defect"


def measure_seconds(operation: Callable[[], object]) -> float:
    start = time.perf_counter()
    operation()
    return time.perf_counter() - start


def print_comparison(
    title: str, baseline_name: str, baseline: Callable[[], object], operations: dict[str, Callable[[], object]]
) -> None:
    """Print the duration of `baseline`, then the duration and relative speed of each of `operations`."""
    stop_idle_workers()
    baseline_seconds = measure_seconds(baseline)
    print(f"{title}: {baseline_name} {1000 * baseline_seconds:,.0f} ms")
    for label, operation in operations.items():
        seconds = measure_seconds(operation)
        print(f"  {label:<36} {1000 * seconds:8,.0f} ms  {baseline_seconds / seconds:7.1f}x")


def benchmark_pdf(page_count: int) -> None:
    document = pypdfium2.PdfDocument.new()
    page = document.new_page(612, 792)
    for line in range(50):
        text_object = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 10)
        raw.FPDFText_SetText(text_object, (raw.FPDF_WCHAR * 200)(*map(ord, f"{line}. {SENTENCE}")))
        raw.FPDFPageObj_Transform(text_object, 1, 0, 0, 1, 72, 740 - 13 * line)
        raw.FPDFPage_InsertObject(page, text_object)
    page.gen_content()
    large_document = pypdfium2.PdfDocument.new()
    large_document.import_pages(document, [0] * page_count)
    buffer = io.BytesIO()
    large_document.save(buffer)
    data = buffer.getvalue()
    print_comparison(
        f"PDF of {page_count:,} pages",
        "PDFium, every page",
        lambda: [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data)],
        {
            "first part, starting the worker": partial(read_document, data, "a.pdf"),
            "last part": partial(read_document, data, "a.pdf", page_count - 8),
            "whole text": partial(extract_document_text, data, "a.pdf"),
        },
    )


def build_large_workbook(row_count: int) -> bytes:
    """Build a workbook by writing the sheet XML directly, because XlsxWriter would take longer than the benchmark."""
    template = io.BytesIO()
    with xlsxwriter.Workbook(template, {"in_memory": True}) as workbook:
        workbook.add_worksheet().write_column(0, 0, [f"Customer {number}" for number in range(5000)])
    generator = random.Random(1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            with target.open(name, "w") as part:
                if not name.endswith("sheet1.xml"):
                    part.write(source.read(name))
                    continue
                part.write(b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>')
                for number in range(1, row_count + 1):
                    cells = "".join(
                        f'<c r="{column}{number}"><v>{generator.random() * 1000}</v></c>' for column in "BCDEFGH"
                    )
                    part.write(
                        f'<row r="{number}"><c r="A{number}" t="s"><v>{number % 5000}</v></c>{cells}</row>'.encode()
                    )
                part.write(b"</sheetData></worksheet>")
    return buffer.getvalue()


def benchmark_sheet(row_count: int) -> None:
    data = build_large_workbook(row_count)

    def read_with_calamine() -> object:
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()

    print_comparison(
        f"Sheet of {row_count:,} rows, {len(data) / 1e6:.0f} MB",
        "calamine, every row",
        read_with_calamine,
        {
            "first part, starting the worker": partial(read_document, data, "a.xlsx"),
            "second part": partial(read_document, data, "a.xlsx", 300),
            "last part": partial(read_document, data, "a.xlsx", row_count - 100),
            "ruling it out of a search": partial(run_in_worker, None, may_contain_word, data, "a.xlsx", "zeppelin"),
            "whole text": partial(extract_document_text, data, "a.xlsx"),
        },
    )


def benchmark_word(paragraph_count: int) -> None:
    def write_with_python_docx() -> None:
        document = docx.Document()
        for number in range(paragraph_count):
            document.add_paragraph(f"{SENTENCE} ({number}).", "List Number")
        document.save(io.BytesIO())

    markdown = "\n".join(f"1. {SENTENCE} ({number})." for number in range(paragraph_count))
    data = authoring.create_document(b"", "a.docx", markdown, ()).data
    print_comparison(
        f"Word file of {paragraph_count:,} paragraphs",
        "python-docx, writing it",
        write_with_python_docx,
        {
            "write, starting the worker": partial(
                run_in_worker, None, authoring.create_document, b"", "a.docx", markdown, ()
            ),
            "read": partial(extract_document_text, data, "a.docx"),
            "edit": partial(
                run_in_worker, None, authoring.replace_document_text, data, "a.docx", "defect (7)", "fault"
            ),
        },
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 1,000 pages, a 50 MB sheet and 3,000 paragraphs")
    scale = parser.parse_args().scale
    benchmark_pdf(int(1000 * scale))
    benchmark_sheet(int(520_000 * scale))
    benchmark_word(int(3000 * scale))
