"""The implementation of `search_files`."""

import os
import re
import time
from bisect import bisect
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from desktop.agent.tool import Context, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.tools.disk.filesystem import is_cloud_placeholder, is_file
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.disk.paths import Paths, contains_private_key, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.text_encoding import build_any_quote_pattern, normalize_line_endings
from desktop.tools.disk.walk import DirectoryWalker
from desktop.tools.documents.archive import ARCHIVE_HEADING_PREFIX
from desktop.tools.documents.base.file_types import EXCEL_EXTENSIONS, SPREADSHEET_EXTENSIONS, get_extension
from desktop.tools.documents.base.markup import SCAN_NOTICE_PATTERN, SCANNED_PAGE_TEXT
from desktop.tools.documents.formats import detect_kind, get_kind_by_name
from desktop.tools.documents.paged_reader import NoImageTextError
from desktop.tools.documents.reader import check_size, extract_document_text, translate_parse_errors
from desktop.tools.documents.spreadsheet.display import may_match_displayed_text
from desktop.tools.documents.spreadsheet.xlsx.prefilter import may_contain_word
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.files.line_search import detect_stream_encoding, find_matching_lines, iter_text_blocks
from desktop.tools.files.prefilter import SearchPrefilter, fold_text
from desktop.tools.search.text_cache import get_indexed_text

MAX_RESULT_LINES = 1000
MAX_HITS_PER_FILE = 10  # prevents one file from filling the result
MAX_SKIPPED_PATHS_PER_REASON = 200
OCR_TIMEOUT_SECONDS = 120  # After this long, a search reads only the scans that are already recognised.
_HEADER_BYTES = 4096

_PAGE_MARKER_PATTERN = re.compile(r"^\[((?:Page|Slide) \d+)(?:, hidden)?\]$", re.MULTILINE)
# The readers add these notices, so they are not part of a document's text.
_UNSEARCHED_NOTICE_PATTERN = re.compile(
    rf"{SCAN_NOTICE_PATTERN.pattern}"
    r"|\[(?:A ZIP archive|This is an old|Only values are) .*"
)
_SHEET_HEADING_PATTERN = re.compile(r"^## (.+)", re.MULTILINE)


class FileSearch:
    """Runs one query over a file or a directory tree, and accumulates the result lines."""

    def __init__(self, paths: Paths, context: Context, query: str, data_directory: Path) -> None:
        self.paths = paths
        self.data_directory = data_directory
        self.context = context
        self.folded_query = fold_text(normalize_line_endings(query))
        self.progress = ProgressReporter(context, "Files searched")
        self.walker = DirectoryWalker(paths, self.progress)
        self.text_prefilter = SearchPrefilter(query, self.progress.report_progress)
        # HTML can have tags between words and entities for accents, so only the longest ASCII word is tested.
        self.html_prefilter = SearchPrefilter(
            max(re.split(r"[^A-Za-z0-9]", query), key=len), self.progress.report_progress
        )
        self.longest_word = max(re.split("[^a-z]", self.folded_query), key=len)
        # Both patterns consume the rest of the line, so that each line matches at most once.
        rest_of_line = "" if self.folded_query.endswith("\n") else ".*"
        self.exact_pattern = re.compile(re.escape(self.folded_query) + rest_of_line)
        # Text extracted from a document can wrap at any space.
        self.wrapped_pattern = re.compile(r"\s+".join(map(build_any_quote_pattern, self.folded_query.split())) + ".*")
        self.result_lines: list[str] = []
        self.match_count = 0
        self.ocr_deadline = time.monotonic() + OCR_TIMEOUT_SECONDS

    def search_path(self, path: str) -> ToolOutput:
        if is_file(path):
            if is_cloud_placeholder(path):
                raise ToolError(f"{self.paths.show(path)} is only in the cloud. The user must download it first.")
            with self.paths.open_for_reading(path) as file:
                self._search_contents(path, file, file.read(_HEADER_BYTES), MAX_RESULT_LINES)
        else:
            self._search_directory(path)
        if len(self.result_lines) >= MAX_RESULT_LINES:
            self.result_lines.append(
                "[The search ended here, and there may be more. Use a longer query or a subfolder.]"
            )
        lines = [
            *(self.result_lines or ["(No matches.)"]),
            *(f"[{notice}]" for notice in self.walker.format_skip_notices(MAX_SKIPPED_PATHS_PER_REASON)),
        ]
        return ToolOutput("\n".join(lines), format_count(self.match_count, "match", "matches"))

    def _search_directory(self, root: str) -> None:
        for _, entries in self.walker.walk_directories(root, Glob.from_pattern("**", include_hidden=True)):
            for entry in entries:
                if len(self.result_lines) >= MAX_RESULT_LINES:
                    return
                if self.folded_query in fold_text(entry.name) and not is_secret_name(entry.name):
                    directory_suffix = "/" if entry.is_dir(follow_symlinks=False) else ""
                    self.result_lines.append(self._format_path(entry.path) + directory_suffix)
                    self.match_count += 1
                if entry.is_file(follow_symlinks=False):
                    try:
                        self._search_candidate_file(entry.path, entry.name)
                    except OSError as error:
                        self.walker.record_skipped(entry.path, error)

    def _search_candidate_file(self, path: str, name: str) -> None:
        if is_cloud_placeholder(path):
            return self.walker.record_skipped(path, "only in the cloud")
        kind = get_kind_by_name(name)
        prefilter = {"text": self.text_prefilter, "html": self.html_prefilter}.get(kind)
        if is_secret_name(name) or (prefilter and not prefilter.may_match_file(path, include_binary=True)):
            return None
        self.progress.report_progress()
        try:
            with self.paths.open_for_reading(path) as file:
                if not contains_private_key(header := file.read(_HEADER_BYTES)):
                    self._search_contents(path, file, header, MAX_HITS_PER_FILE)
        except ToolCancelledError:
            raise
        except ToolError as error:
            self.walker.record_skipped(path, _get_skip_reason(error, name))
        return None

    def _search_contents(self, path: str, file: BinaryIO, header: bytes, limit: int) -> None:
        """Search `file`, whose first bytes are `header`, and append up to `limit` hits to the result."""
        name = os.path.basename(path)
        kind = detect_kind(header, name) if header else "text"
        hits: list[tuple[str, str]] = []
        omitted_count = 0
        if kind == "text" or kind == get_kind_by_name(name) == "html":
            file.seek(0)
            if not (encoding := detect_stream_encoding(file, self.progress.report_progress)):
                return self.walker.record_skipped(path, "not text")
            with closing(iter_text_blocks(file, encoding, self.progress.report_progress)) as blocks:
                numbered_lines, omitted_count = find_matching_lines(blocks, self.exact_pattern, limit)
            hits = [(f":{line_number}", line) for line_number, line in numbered_lines]
        if kind != "text" and not hits:
            try:
                hits, omitted_count = self._search_document(path, file, limit)
            except NoImageTextError as error:
                return self.walker.record_skipped(path, _get_skip_reason(error, name).removesuffix("."))
        display_path = self._format_path(path)
        self.result_lines += [f"{display_path}{location}: {line}" for location, line in hits]
        if omitted_count:
            self.result_lines.append(f"{display_path}: and {format_count(omitted_count, 'more line')}")
        self.match_count += len(hits) + omitted_count
        return None

    def _search_document(self, path: str, file: BinaryIO, limit: int) -> tuple[list[tuple[str, str]], int]:
        name = os.path.basename(path)
        stat_result = os.fstat(file.fileno())
        check_size(stat_result.st_size, name)
        query = " ".join(self.folded_query.split())
        # The index lacks the displayed form of a workbook's numbers and dates, which depends on the query.
        needs_parsing = get_extension(name) in SPREADSHEET_EXTENSIONS and may_match_displayed_text(query)
        if needs_parsing or (text := get_indexed_text(self.data_directory, path, stat_result)) is None:
            file.seek(0)
            data = file.read()
            if not self._may_match_document(data, name):
                return [], 0
            text = extract_document_text(data, name, self.context.stopped, query=query, ocr_deadline=self.ocr_deadline)
        if SCANNED_PAGE_TEXT in text:
            is_late = time.monotonic() > self.ocr_deadline
            remedy = "there was no time to read, so search again" if is_late else "read_file shows as pictures"
            self.walker.record_skipped(path, f"scanned pages, which {remedy}")
        if text.startswith(ARCHIVE_HEADING_PREFIX):
            self.walker.record_skipped(path, "the files inside an archive")
        return self._find_document_hits(_UNSEARCHED_NOTICE_PATTERN.sub("", text), name, limit)

    def _may_match_document(self, data: bytes, name: str) -> bool:
        with translate_parse_errors(name):
            return get_extension(name) not in EXCEL_EXTENSIONS or run_in_worker(
                self.context.stopped, may_contain_word, data, name, self.longest_word
            )

    def _find_document_hits(self, text: str, name: str, limit: int) -> tuple[list[tuple[str, str]], int]:
        """Return up to `limit` pairs of location (page, slide or sheet) and snippet, and the omitted count."""
        is_workbook = get_extension(name) in SPREADSHEET_EXTENSIONS
        section_start_lines = [0]
        locations = [""]
        previous_offset = 0
        for marker in (_SHEET_HEADING_PATTERN if is_workbook else _PAGE_MARKER_PATTERN).finditer(text):
            section_start_lines.append(
                max(1, section_start_lines[-1]) + text.count("\n", previous_offset, marker.start())
            )
            previous_offset = marker.start()
            locations.append(f", sheet {escape_unprintable(marker[1])}" if is_workbook else f", {marker[1].lower()}")
        numbered_lines, omitted_count = find_matching_lines(
            [text if is_workbook else _PAGE_MARKER_PATTERN.sub("", text)], self.wrapped_pattern, limit
        )
        return [
            (locations[bisect(section_start_lines, line_number) - 1], line) for line_number, line in numbered_lines
        ], omitted_count

    def _format_path(self, path: str) -> str:
        return escape_unprintable(self.paths.show(path))


def _get_skip_reason(error: ToolError, name: str) -> str:
    """Return the first sentence of `error` without its subject, so that files with one cause share a notice."""
    return re.split(r"\. | \(", str(error).removeprefix(f"{name} ").removeprefix("is "))[0]
