"""Replaces text that spans several formatted runs, so that unchanged words keep their formatting."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from desktop.tools.diffs import find_changed_spans

_TOKEN_PATTERN = re.compile(r"\n+|\w+|.")


def splice_runs(runs: Sequence[str], start: int, end: int, new_text: str) -> list[str]:
    """Return `runs` with the range `start:end` of their concatenated text replaced by `new_text`.

    New words go into the run of the words that they replace. Inserted words go into the preceding run.
    """
    old_tokens = _TOKEN_PATTERN.findall("".join(runs)[start:end])
    new_tokens = _TOKEN_PATTERN.findall(new_text)
    token_offsets = list(accumulate(map(len, old_tokens), initial=start))
    run_offsets = list(accumulate(map(len, runs), initial=0))
    result = list(runs)
    changes = find_changed_spans([*map(_normalize_token, old_tokens)], [*map(_normalize_token, new_tokens)])
    for old_start, old_end, new_start, new_end in reversed(changes):
        change_start = token_offsets[old_start]
        change_end = token_offsets[old_end]
        replacement = "".join(new_tokens[new_start:new_end])
        extends_previous_run = (
            change_start == change_end
            and old_start > 0
            and (old_tokens[old_start - 1][0] != "\n" or old_end == len(old_tokens))
        )
        bisect = bisect_left if extends_previous_run else bisect_right
        first_index = bisect(run_offsets, change_start) - 1
        for index in range(first_index, max(first_index + 1, bisect_left(run_offsets, change_end))):
            prefix = result[index][: max(0, change_start - run_offsets[index])]
            suffix = result[index][min(change_end, run_offsets[index + 1]) - run_offsets[index] :]
            result[index] = prefix + (replacement if index == first_index else "") + suffix
    return result


def _normalize_token(token: str) -> str:
    """Map whitespace tokens that look alike to one value, so that the diff leaves them unchanged."""
    if token.startswith("\n"):
        return "\n"
    return " " if token == "\xa0" else token
