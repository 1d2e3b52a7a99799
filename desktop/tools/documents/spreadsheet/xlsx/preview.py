"""Prepares two versions of a workbook for a diff, and detects formulas that have no stored result."""

import re

from desktop.tools.documents.office import open_package
from desktop.tools.documents.ooxml.package import OfficePackage
from desktop.tools.documents.spreadsheet.xlsx.engine import drop_common_rows, evaluate_workbook
from desktop.tools.documents.spreadsheet.xlsx.reader import Workbook

_LARGE_SHEET_BYTES = 1_000_000
_FORMULA_END_PATTERN = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^>]*/>)(?:\s*<(?:\w+:)?v>([^<]+))?")
_STRING_RESULT_PATTERN = re.compile(rb't="str"[^>]*>\s*<(?:\w+:)?f[ >][^<]*(?:</(?:\w+:)?f>)?\s*<(?:\w+:)?v(?:/>|></)')


def count_missing_results(data: bytes, name: str) -> int:
    """Return the number of formulas in the workbook `data` that have no stored result."""
    return sum(
        _FORMULA_END_PATTERN.findall(xml).count(b"") - len(_STRING_RESULT_PATTERN.findall(xml))
        for xml in _read_sheets(open_package(data, name)).values()
    )


def prepare_for_diff(old_data: bytes, new_data: bytes, name: str) -> tuple[bytes, bytes]:
    """Return versions of both files whose diff shows what the edit changed, and is quick to compute."""
    if _has_results(new_data, name) and not _has_results(old_data, name):
        # Otherwise every formula would appear to have changed, and no total would have an earlier value.
        old_data = evaluate_workbook(old_data) or old_data
    old_package, new_package = OfficePackage(old_data, name), OfficePackage(new_data, name)
    old_sheets, new_sheets = _read_sheets(old_package), _read_sheets(new_package)
    large_parts = [part for part in old_sheets.keys() & new_sheets.keys() if len(old_sheets[part]) > _LARGE_SHEET_BYTES]
    if not large_parts:
        return old_data, new_data
    for part in large_parts:
        old_package.modified_parts[part], new_package.modified_parts[part] = drop_common_rows(
            old_sheets[part], new_sheets[part]
        )
    return old_package.to_bytes(mark_generated=False, compress=False), new_package.to_bytes(
        mark_generated=False, compress=False
    )


def _has_results(data: bytes, name: str) -> bool:
    sheets = _read_sheets(OfficePackage(data, name)).values()
    return any(
        match[1] not in (None, b"0") for xml in sheets if b"f>" in xml for match in _FORMULA_END_PATTERN.finditer(xml)
    )


def _read_sheets(package: OfficePackage) -> dict[str, bytes]:
    return {part: package.archive.read(part) for part in Workbook(package).sheet_parts.values()}
