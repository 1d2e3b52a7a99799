"""Pagination of long text. Each partial result ends with a marker that gives the next `offset`."""

from desktop.agent.tool import ToolError, ToolOutput
from desktop.common.formatting import format_count

MARKER_RESERVED_CHARACTERS = 200  # The part of `max_characters` that is reserved for the continuation marker.


def paginate_text(text: str, offset: int, limit: int, max_characters: int) -> ToolOutput:
    """Return as many whole lines from the 1-based `offset` as fit in `max_characters`, and at least one."""
    lines = text.removesuffix("\n").split("\n") if text else []
    if not lines:
        return ToolOutput("(The file is empty.)", "empty")
    requested_range = get_requested_range(len(lines), offset, limit, "line")
    included_lines: list[str] = []
    character_count = 0
    for index in requested_range:
        character_count += len(lines[index]) + 1
        if included_lines and character_count > max_characters - MARKER_RESERVED_CHARACTERS:
            break
        included_lines.append(lines[index])
    return ToolOutput(
        "\n".join(included_lines)
        + format_continuation_marker(requested_range.start, len(included_lines), len(lines), "line"),
        format_count(len(included_lines), "line"),
    )


def get_requested_range(total: int, offset: int, limit: int, unit: str) -> range:
    """Convert the 1-based `offset` and `limit` (0 for no limit) to a range of 0-based line or page indexes."""
    if (start := max(offset, 1) - 1) >= total:
        raise ToolError(f"The file has only {format_count(total, unit)}. Use a smaller offset.")
    return range(start, min(total, start + limit) if limit else total)


def format_continuation_marker(start: int, included_count: int, total: int, unit: str) -> str:
    """Return the marker that gives the next offset, or "" if the range from the 0-based `start` reaches `total`."""
    if (end := start + included_count) >= total:
        return ""
    return f"\n[{unit.title()}s {start + 1}-{end} of {total}. To read on, use offset={end + 1}.]"
