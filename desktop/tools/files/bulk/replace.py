"""The `replace_in_files` tool."""

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from desktop.agent.approval.previews import ChangeListPreview, ChangeRow, FormField
from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.access import create_failing_read_plan
from desktop.tools.changes.steps import Put
from desktop.tools.diffs import diff
from desktop.tools.disk.filesystem import State, has_hard_links, is_cloud_placeholder, is_directory, is_file
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.overlay import get_backing_path
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.disk.paths import contains_private_key, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.text_encoding import TextFile, compile_text_pattern, decode_text_file, normalize_line_endings
from desktop.tools.disk.walk import DirectoryWalker
from desktop.tools.documents.formats import get_kind_by_name
from desktop.tools.documents.spreadsheet import csv_escaping
from desktop.tools.files.bulk.selection import format_directory_heading, truncate_name_list
from desktop.tools.files.prefilter import SearchPrefilter
from desktop.tools.toolbox import Kit

MAX_FILE_BYTES = 50_000_000
MAX_TOTAL_BYTES = 200_000_000  # the matching files stay in memory until the user responds


@dataclass(frozen=True)
class FileMatch:
    """A text file that contains `old_text`."""

    path: str
    state: State
    file: TextFile
    segments: list[str]  # the raw text, split at each occurrence


class TextReplaceTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.files = kit.files

    def replace_in_files(self, context: Context, path: str, old_text: str, new_text: str, pattern: str = "") -> Plan:
        """Replace exact text in every text file in a folder and below it. A pattern such as *.md narrows it."""
        if not old_text or normalize_line_endings(old_text) == normalize_line_endings(new_text):
            raise ToolError("old_text is empty or the same as new_text, so there is nothing to replace.")
        root = self.paths.resolve(path, context)
        glob = Glob.from_pattern(pattern if os.path.dirname(pattern) else f"**/{pattern}", include_hidden=True)
        walker = DirectoryWalker(self.paths, ProgressReporter(context, "Files searched"))
        try:
            matches = list(self._find_matches(walker, root, glob, old_text))
            return self._build_plan(root, matches, walker.format_skip_notices(), old_text=old_text, new_text=new_text)
        except ToolCancelledError:
            raise
        except ToolError as error:
            return create_failing_read_plan(self.paths, root, error)

    def _find_matches(self, walker: DirectoryWalker, root: str, glob: Glob, text: str) -> Iterator[FileMatch]:
        prefilter = SearchPrefilter(text, walker.progress.report_progress)
        total_length = 0
        is_single_file = is_file(root)
        for path in [root] if is_single_file else (entry.path for entry in walker.walk_files(root, glob)):
            walker.progress.report_progress()
            result: FileMatch | OSError | str | None
            try:
                if is_cloud_placeholder(path):
                    result = "only in the cloud"
                elif get_kind_by_name(path) in ("pdf", "office", "mail"):
                    result = "not plain text, so not looked in"
                else:
                    result = self._match_file(path, text, is_single_file) if prefilter.may_match_file(path) else None
            except OSError as error:
                result = error
            if isinstance(result, FileMatch):
                total_length += len(result.file.raw_text)
                if total_length > MAX_TOTAL_BYTES:
                    raise ToolError(
                        f"Over {format_size(MAX_TOTAL_BYTES)} of files hold that. Do a subfolder at a time."
                    )
                yield result
            elif result:
                walker.record_skipped(path, result)

    def _match_file(self, path: str, text: str, is_single_file: bool) -> FileMatch | str | None:
        """Return the match, None if the file has none, or the reason that the file cannot be changed."""
        with self.paths.open_for_reading(path) as stream:
            stat_result = os.fstat(stream.fileno())
            if stat_result.st_size > MAX_FILE_BYTES:
                return f"over {format_size(MAX_FILE_BYTES)}"
            data = stream.read()
        if not is_single_file and (is_secret_name(path) or contains_private_key(data)):
            return None
        text_pattern = compile_text_pattern(text, match_any_space=not text.isspace())
        file = decode_text_file(data)
        if file is None:
            return None
        segments = text_pattern.split(file.raw_text)
        if len(segments) == 1:
            return None
        if self.paths.get_protection_reason(path, write=True):
            return "protected"
        if not (stat_result.st_mode & stat.S_IWUSR and os.access(get_backing_path(path), os.W_OK)):
            return "read-only"
        if _try_encode(file) != data:
            return "its encoding is damaged"
        state = State(
            "file", hashlib.sha256(data).hexdigest(), stat.S_IMODE(stat_result.st_mode), stat_result.st_mtime_ns
        )
        return FileMatch(path, state, file, segments=segments)

    def _build_plan(
        self, root: str, matches: list[FileMatch], notices: list[str], *, old_text: str, new_text: str
    ) -> Plan:
        if not matches:
            error_message = f"old_text was not found in {self.paths.show(root)}. Case matters; search_files ignores it."
            raise ToolError("\n".join([error_message, *notices]))
        steps = []
        rows = []
        write_effects = []
        for match in matches:
            new_file = replace(match.file, raw_text=match.file.apply_line_endings(new_text).join(match.segments))
            if csv_escaping.is_csv(match.path):  # a replacement may change a formula but never create one
                existing_formulas = csv_escaping.find_formula_cells(match.file.raw_text)
                allowed_formulas = {
                    *existing_formulas,
                    *(cell.replace(old_text, new_text) for cell in existing_formulas),
                }
                new_file = replace(
                    new_file, raw_text=csv_escaping.escape_formulas(new_file.raw_text, allowed_formulas)[0]
                )
            if (content := _try_encode(new_file)) is None:
                reason = f"{self.paths.show(match.path)} is in {new_file.encoding}, which cannot hold new_text"
                raise ToolError(f"{escape_unprintable(reason)}. Use other characters, or a pattern that leaves it out.")
            steps.append(Put.file(match.path, match.state, content))
            write_effects.append(self.paths.writing(match.path, content))
            directory, name = os.path.split(match.path)
            patch = diff(match.file.text, new_file.text).patch
            detail = format_count(len(match.segments) - 1, "place")
            if has_hard_links(match.path):
                detail += ", but not in its hard links"
            rows.append(
                ChangeRow(
                    escape_unprintable(name),
                    detail=detail,
                    group=format_directory_heading(self.paths, directory),
                    patch=patch,
                )
            )

        def run(context: Context) -> ToolOutput:
            selected_indexes = [index for index in range(len(steps)) if index not in context.skipped_rows]
            if not selected_indexes:
                return ToolOutput("Nothing was changed.", "no change")
            self.files.apply(
                context,
                _format_title(old_text, new_text, len(selected_indexes)),
                [steps[index] for index in selected_indexes],
            )
            summary = _format_totals([matches[index] for index in selected_indexes])
            names = truncate_name_list(
                [escape_unprintable(self.paths.show(steps[index].path)) for index in selected_indexes]
            )
            return ToolOutput("\n".join([f"Replaced {summary}:", *names, *notices]), summary)

        offered_grant = self.paths.writing(os.path.join(root, "any") if is_directory(root) else root).offered_grant
        plan = Plan(
            _format_title(old_text, new_text, len(steps)),
            ChangeListPreview(". ".join([_format_totals(matches), *notices]), tuple(rows)),
            run,
            effects=(
                self.paths.get_read_effect(root),
                *(replace(effect, offered_grant=offered_grant) for effect in write_effects),
            ),
            check=partial(self.files.check, steps),
            fields=(FormField("new_text", "Replace with", new_text, "text" if "\n" in new_text else "line"),),
            revise=lambda values: self._build_plan(
                root, matches, notices, old_text=old_text, new_text=values["new_text"]
            ),
        )
        return self.files.add_warnings(plan, steps)


def _try_encode(file: TextFile) -> bytes | None:
    try:
        return file.to_bytes()
    except ToolError:
        return None


def _format_totals(matches: list[FileMatch]) -> str:
    return (
        f"{format_count(sum(len(match.segments) - 1 for match in matches), 'place')} in "
        f"{format_count(len(matches), 'file')}"
    )


def _format_title(old_text: str, new_text: str, file_count: int) -> str:
    old_excerpt, new_excerpt = (
        escape_unprintable(text[:40]) + ("…" if len(text) > 40 else "") for text in (old_text, new_text)
    )
    return f"Replace “{old_excerpt}” with “{new_excerpt}” in {format_count(file_count, 'file')}"
