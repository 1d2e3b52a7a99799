"""Progress reporting and cancellation for long operations on a worker thread."""

import time

from desktop.agent.tool import Context, ToolCancelledError

REPORT_INTERVAL_SECONDS = 0.1


class ProgressReporter:
    """Counts completed items and reports the count at most once per REPORT_INTERVAL_SECONDS."""

    def __init__(self, context: Context, label: str, total_count: int = 0) -> None:
        self.context = context
        self.label = label
        self.total_count = total_count
        self.completed_count = 0
        self._next_report_time = time.monotonic() + REPORT_INTERVAL_SECONDS

    def report_progress(self, increment: int = 0) -> None:
        """Add `increment` to the completed count. Raise ToolCancelledError if the user has pressed Stop."""
        self.completed_count += increment
        if self.context.stopped.is_set():
            raise ToolCancelledError("The user pressed Stop.")
        if (current_time := time.monotonic()) >= self._next_report_time:
            self._next_report_time = current_time + REPORT_INTERVAL_SECONDS
            total_suffix = f" of {self.total_count:,}" if self.total_count else ""
            self.context.progress(f"{self.label}: {self.completed_count:,}{total_suffix}")
