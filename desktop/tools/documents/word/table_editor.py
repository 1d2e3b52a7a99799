"""Edits, adds and removes the rows of a Word table, given in the form that `read_file` renders."""

import copy
from itertools import zip_longest

from desktop.agent.tool import ToolError
from desktop.tools.diffs import find_changed_spans
from desktop.tools.disk.text_encoding import format_match_count_error
from desktop.tools.documents.base.edits import TextEditOptions
from desktop.tools.documents.base.markdown_tables import split_table_row
from desktop.tools.documents.base.markup import format_table_row
from desktop.tools.documents.ooxml.package import Element, get_attribute
from desktop.tools.documents.word.comments import add_comment
from desktop.tools.documents.word.editor import get_story_text, set_story_text
from desktop.tools.documents.word.reader import get_grid_cells, get_table_rows, list_text_parts
from desktop.tools.documents.word.revisions import RevisionTracker, discard_revisions
from desktop.tools.documents.word.runs import get_story_nodes

# A copied row must not repeat images, unique markers or vertical merges.
_NON_COPYABLE_TAGS = [
    "drawing",
    "pict",
    "object",
    "AlternateContent",
    "bookmarkStart",
    "bookmarkEnd",
    "vMerge",
    "tblHeader",
    "commentRangeStart",
    "commentRangeEnd",
    "commentReference",
    "footnoteReference",
    "endnoteReference",
]


def edit_table(tracker: RevisionTracker, old_text: str, new_text: str, options: TextEditOptions) -> bool:
    """Replace `old_text` with `new_text` in a table's rendered text. Return False if no table contains it."""
    package = tracker.package
    tables = [(part, table) for part in list_text_parts(package) for table in package.get_xml(part).iter("{*}tbl")]
    table_lines = [_format_table_lines(table) for _, table in tables]
    match_counts = ["".join(lines).count(old_text) for lines in table_lines]
    if sum(match_counts) > 1 and not options.replace_all:
        raise ToolError(format_match_count_error(sum(match_counts), package.name))
    comment = options.comment
    for (part, table), lines, match_count in zip(tables, table_lines, match_counts, strict=True):
        if match_count:
            if comment:
                line_index = "".join(lines).partition(old_text.strip("\n"))[0].count("\n")
                row = get_table_rows(table)[max(0, line_index - 1)]  # The second line is the delimiter.
                add_comment(tracker, get_story_nodes(row), (0, len(get_story_text(row))), comment)
                comment = ""
            _edit_rows(tracker, table, lines, old_text, new_text)
            package.commit_part(part)
    return any(match_counts)


def _edit_rows(tracker: RevisionTracker, table: Element, old_lines: list[str], old_text: str, new_text: str) -> None:
    new_lines = [f"{line}\n" for line in "".join(old_lines).replace(old_text, new_text).split("\n") if line.strip()]
    delimiter_line = old_lines.pop(1)
    if delimiter_line in new_lines:
        new_lines.remove(delimiter_line)
    if not new_lines or not all(line.startswith("|") for line in new_lines):
        raise ToolError("Keep at least one row, and start each with a bar. Change the text around a table separately.")
    rows = get_table_rows(table)
    for old_start, old_end, new_start, new_end in reversed(find_changed_spans(old_lines, new_lines)):
        if old_end - old_start != new_end - new_start and any(
            get_attribute(merge, "val") != "restart"
            for row in rows[old_start : old_end + 1]
            for merge in row.iter("{*}vMerge")
        ):
            raise ToolError("Adding or removing a row there would break merged cells. Write a new copy instead.")
        previous_row = rows[old_start - 1] if old_start else None
        # New rows copy the last replaced row or the preceding row, but the header only if there is no other choice.
        template_index = max(old_end - 1, 1 if old_start > 0 else 0)
        template_row = clone_block(rows[min(template_index, len(rows) - 1)])
        for row, line in zip_longest(rows[old_start:old_end], new_lines[new_start:new_end]):
            if line is None:
                if tracker.is_enabled:
                    tracker.mark_row(row, "del")
                else:
                    row.getparent().remove(row)
                continue
            if is_new := row is None:
                row = copy.deepcopy(template_row)
                if previous_row is None:
                    rows[0].addprevious(row)
                else:
                    previous_row.addnext(row)
            # A new row is tracked as a whole, and not as a change to the text that it was copied with.
            row_tracker = RevisionTracker(tracker.package, tracker.author, is_enabled=False) if is_new else tracker
            _set_row_text(row_tracker, row, split_table_row(line))
            if is_new and tracker.is_enabled:
                tracker.mark_row(row, "ins")
            previous_row = row


def _format_table_lines(table: Element) -> list[str]:
    rows = [[_get_cell_text(cell) for cell in get_grid_cells(row)] for row in get_table_rows(table)]
    return [f"{format_table_row(row)}\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]] if rows else []


def _get_cell_text(cell: Element | None) -> str:
    return "" if cell is None else "\n".join(line for line in get_story_text(cell).split("\n") if line.strip())


def clone_block(block: Element) -> Element:
    """Return a copy of a table row or paragraph, without the elements that must not be repeated."""
    clone = copy.deepcopy(block)
    discard_revisions(clone)
    for element in list(clone.iter(*(f"{{*}}{name}" for name in _NON_COPYABLE_TAGS))):
        element.getparent().remove(element)
    for element in clone.iter("{*}tr", "{*}p"):
        element.attrib.clear()  # The attributes include ids, which must be unique.
    return clone


def _set_row_text(tracker: RevisionTracker, row: Element, texts: list[str]) -> None:
    cells = get_grid_cells(row)
    if len(texts) != len(cells):
        raise ToolError(f"That row of the table has {len(cells)} cells, not {len(texts)}. Keep the bars as they are.")
    for cell, text in zip(cells, texts, strict=True):
        if text != _get_cell_text(cell).strip():
            if cell is None:
                raise ToolError(f"{text!r} would be hidden in a merged cell. Put it in the cell to its left.")
            set_story_text(tracker, cell, text.replace("\n", "\n\n") if "\n\n" in get_story_text(cell) else text)
