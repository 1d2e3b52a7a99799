"""Line diffs whose running time grows about linearly with the size of the input."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import compress
from operator import ne

from desktop.agent.approval.previews import DiffPreview

CONTEXT_LINES = 3
LONG_LINE_CHARACTERS = 2000  # longer unchanged text is elided in the middle
_MAX_QUADRATIC_COMPARISONS = 40_000  # the largest product of line counts for which difflib's quadratic search is fast
_LARGE_INPUT_LINES = 5000  # above this, the anchor search is slow enough to check first whether it is needed

ChangedSpan = tuple[int, int, int, int]  # old_start, old_end, new_start and new_end, as slice bounds


def diff(before: str, after: str) -> DiffPreview:
    """Return a unified diff of `before` and `after`, with the counts of added and removed lines."""
    old = _split_lines(before)
    new = _split_lines(after)
    spans = find_changed_spans(old, new)
    patch_lines = [line for hunk in _group_into_hunks(spans) for line in _format_hunk(old, new, hunk)]
    missing_newline_suffix = "\n\\ No newline at end of file\n" if before else "\n"
    patch = "".join(line if line.endswith("\n") else line + missing_newline_suffix for line in patch_lines)
    added_count = sum(new_end - new_start for _, _, new_start, new_end in spans)
    removed_count = sum(old_end - old_start for old_start, old_end, _, _ in spans)
    return DiffPreview(patch.removesuffix("\n"), added_count, removed_count)


def find_changed_spans(old: list[str], new: list[str]) -> list[ChangedSpan]:
    """Return the spans in which two lists of lines or words differ."""
    return list(_diff_span(old, new, (0, len(old), 0, len(new)), depth=4))


def _group_into_hunks(spans: list[ChangedSpan]) -> list[list[ChangedSpan]]:
    """Group the spans whose context lines touch or overlap."""
    hunks: list[list[ChangedSpan]] = []
    previous_old_end = 0
    for span in spans:
        old_start, old_end, _, _ = span
        if hunks and old_start - previous_old_end <= 2 * CONTEXT_LINES:
            hunks[-1].append(span)
        else:
            hunks.append([span])
        previous_old_end = old_end
    return hunks


def _format_hunk(old: list[str], new: list[str], hunk: list[ChangedSpan]) -> list[str]:
    first_old_start, _, first_new_start, _ = hunk[0]
    _, last_old_end, _, last_new_end = hunk[-1]
    leading_count = min(CONTEXT_LINES, first_old_start)
    trailing_count = min(CONTEXT_LINES, len(old) - last_old_end)
    old_range = _format_range(first_old_start - leading_count, last_old_end + trailing_count)
    new_range = _format_range(first_new_start - leading_count, last_new_end + trailing_count)
    lines = [f"@@ -{old_range} +{new_range} @@\n"]
    context_start = first_old_start - leading_count
    for old_start, old_end, new_start, new_end in hunk:
        lines += [" " + _elide_unchanged_text(line) for line in old[context_start:old_start]]
        if old_end - old_start == new_end - new_start == 1:
            removed_line, added_line = _trim_common_affixes(old[old_start], new[new_start])
            lines += ["-" + removed_line, "+" + added_line]
        else:
            lines += ["-" + line for line in old[old_start:old_end]] + ["+" + line for line in new[new_start:new_end]]
        context_start = old_end
    return lines + [" " + _elide_unchanged_text(line) for line in old[last_old_end : last_old_end + trailing_count]]


def _format_range(start: int, end: int) -> str:
    """Format slice bounds for a hunk header. An empty range is numbered by the line before it."""
    return f"{start + 1 if end > start else start},{end - start}"


def _split_lines(text: str) -> list[str]:
    *terminated_lines, last_line = text.split("\n")  # splitlines() would also split at form feeds and hide them
    lines = [line + "\n" for line in terminated_lines]
    return [*lines, last_line] if last_line else lines


def _trim_common_affixes(old: str, new: str) -> tuple[str, str]:
    """Elide the common prefix and suffix of two very long lines, so that the changed part is visible."""
    if (min_length := min(len(old), len(new))) <= LONG_LINE_CHARACTERS:
        return old, new
    prefix_length = bisect_left(range(min_length), True, key=lambda offset: not new.startswith(old[: offset + 1]))
    suffix_length = bisect_left(
        range(min_length - prefix_length), True, key=lambda offset: not new.endswith(old[-offset - 1 :])
    )
    head = _elide_unchanged_text(old[:prefix_length])
    tail = _elide_unchanged_text(old[len(old) - suffix_length :])
    return head + old[prefix_length : len(old) - suffix_length] + tail, head + new[
        prefix_length : len(new) - suffix_length
    ] + tail


def _elide_unchanged_text(text: str) -> str:
    if len(text) <= LONG_LINE_CHARACTERS:
        return text
    return f"{text[:100]} [… {len(text) - 200:,} unchanged characters …] {text[-100:]}"


def _diff_span(old: list[str], new: list[str], span: ChangedSpan, depth: int) -> Iterator[ChangedSpan]:
    """Yield the changed spans within `span`. `depth` limits the recursion between anchors."""
    old_start, old_end, new_start, new_end = span
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if min(old_end - old_start, new_end - new_start) == 0 or (old_end - old_start, new_end - new_start) == (1, 1):
        if old_start < old_end or new_start < new_end:
            yield old_start, old_end, new_start, new_end
    elif (old_end - old_start) * (new_end - new_start) <= _MAX_QUADRATIC_COMPARISONS:
        opcodes = SequenceMatcher(None, old[old_start:old_end], new[new_start:new_end], autojunk=False).get_opcodes()
        yield from (
            (old_start + old_index, old_start + new_index, new_start + new_offset, new_start + new_end_offset)
            for tag, old_index, new_index, new_offset, new_end_offset in opcodes
            if tag != "equal"
        )
    elif depth and (anchors := _find_anchors(old[old_start:old_end], new[new_start:new_end])):
        for old_index, new_index in [
            *((old_start + old_index, new_start + new_index) for old_index, new_index in anchors),
            (old_end, new_end),
        ]:
            if old_start < old_index or new_start < new_index:
                yield from _diff_span(old, new, (old_start, old_index, new_start, new_index), depth - 1)
            old_start, new_start = old_index + 1, new_index + 1
    elif old_end - old_start == new_end - new_start:
        yield from (
            (old_start + offset, old_start + offset + 1, new_start + offset, new_start + offset + 1)
            for offset in range(old_end - old_start)
            if old[old_start + offset] != new[new_start + offset]
        )
    else:
        yield old_start, old_end, new_start, new_end


def _find_anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return index pairs of matching lines that split the diff. A large input in which no line moved needs none."""
    if len(old) == len(new) > _LARGE_INPUT_LINES:
        differing = list(map(ne, old, new, strict=True))
        if set(compress(old, differing)).isdisjoint(compress(new, differing)):
            return []
    if set(old).isdisjoint(new):
        return []
    return _match_unique_lines(old, new) or _match_unique_lines(_get_line_windows(old), _get_line_windows(new))


def _get_line_windows(lines: list[str]) -> list[tuple[str, ...]]:
    """Return each window of eight lines. Windows can be unique even when every single line is repeated."""
    return list(zip(*(lines[offset:] for offset in range(8)), strict=False))


def _match_unique_lines(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the longest common subsequence of lines that are unique in both inputs (patience diff)."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_index_by_line = {
        line: new_index for new_index, line in enumerate(new) if new_counts[line] == 1 and old_counts[line] == 1
    }
    pairs = [(old_index, new_index_by_line[line]) for old_index, line in enumerate(old) if line in new_index_by_line]
    tails: list[int] = []
    lengths = []
    for _, new_index in pairs:
        length = bisect_left(tails, new_index)
        lengths.append(length)
        tails[length : length + 1] = [new_index]
    subsequence: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(subsequence):
            subsequence.append(pair)
    return subsequence[::-1]
