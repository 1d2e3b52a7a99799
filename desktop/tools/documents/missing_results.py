"""Warns that a workbook has formulas whose results appear only after a spreadsheet program recalculates it."""

from contextlib import suppress

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count
from desktop.tools.documents import authoring
from desktop.tools.documents.base.file_types import EXCEL_EXTENSIONS, get_extension
from desktop.tools.documents.worker import DocumentParseError, run_in_worker


def format_missing_results_warning(data: bytes, name: str) -> str:
    """Return a warning if the file `data` is a workbook with formulas that have no stored result, and otherwise ""."""
    if get_extension(name) in EXCEL_EXTENSIONS:
        with suppress(ToolError, DocumentParseError):  # An encrypted or damaged file can still be sent.
            if count := run_in_worker(None, authoring.count_missing_results, data, name):
                return (
                    f"{name} stores no result for {format_count(count, 'formula')}. The results will appear when it is "
                    "opened in a spreadsheet program, but not in a preview."
                )
    return ""
