"""Measures the CPU time of appending rows to a large sheet, including the preview, compared with openpyxl."""

import argparse
import io
import time

import openpyxl
import xlsxwriter

from desktop.tools.documents import authoring

HEADERS = ("Id", "Customer", "Units", "Price", "Amount")


def build_workbook(row_count: int, *, has_formulas: bool) -> bytes:
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, HEADERS)
        for index in range(1, row_count + 1):
            units, price = index % 9 + 1, index / 4
            sheet.write_row(index, 0, (index, f"Customer {index % 500}", units, price, units * price))
            if has_formulas:
                sheet.write_formula(index, 4, f"=C{index + 1}*D{index + 1}", None, units * price)
    return buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    row_count = parser.parse_args().rows
    row = {"Id": "0", "Customer": "New", "Units": "2", "Price": "3"}
    authoring.append_workbook_rows(build_workbook(1, has_formulas=True), "a.xlsx", [row])  # Loads the lazy imports.
    for label, has_formulas in (("values only", False), ("a formula in each row", True)):
        data = build_workbook(row_count, has_formulas=has_formulas)
        start = time.process_time()
        workbook = openpyxl.load_workbook(io.BytesIO(data))
        workbook.worksheets[0].append(list(row.values()))
        workbook.save(io.BytesIO())
        baseline_seconds = time.process_time() - start
        del workbook
        start = time.process_time()
        authoring.diff_documents(data, authoring.append_workbook_rows(data, "a.xlsx", [row]).data, "a.xlsx")
        seconds = time.process_time() - start
        print(f"{row_count:,} rows, {label}: {seconds:.2f} s, {seconds / baseline_seconds:.2f} of openpyxl's time")


if __name__ == "__main__":
    main()
