"""Describes, by directory, the files that a search did not cover."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping

from desktop.common.formatting import format_count
from desktop.tools.disk.paths import Paths

_MAX_LISTED_ITEMS = 5


def format_coverage_notices(paths: Paths, reasons_by_path: Mapping[str, str]) -> list[str]:
    """Return one notice per reason. It lists a few paths in full, and more of them as counts per directory."""
    paths_by_reason = defaultdict(list)
    for path, reason in reasons_by_path.items():
        paths_by_reason[reason].append(path)
    notices = []
    for reason, skipped_paths in paths_by_reason.items():
        if len(skipped_paths) <= _MAX_LISTED_ITEMS:
            items = [paths.show(path) for path in sorted(skipped_paths)]
        else:
            counts = Counter(map(os.path.dirname, skipped_paths)).most_common()
            items = [f"{count:,} in {paths.show(directory)}" for directory, count in counts[:_MAX_LISTED_ITEMS]]
            if other_counts := [count for _, count in counts[_MAX_LISTED_ITEMS:]]:
                items.append(f"{sum(other_counts):,} in {format_count(len(other_counts), 'other folder')}")
        notices.append(f"Not searched ({reason}): {', '.join(items)}")
    return notices
