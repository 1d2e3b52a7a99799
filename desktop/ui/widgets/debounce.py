"""A timer that merges repeated requests into one delayed call."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer


class CoalescingTimer(QTimer):
    """Calls `callback` once, `delay_milliseconds` after the first of any number of `schedule_call` calls."""

    def __init__(self, parent: QObject, delay_milliseconds: int, callback: Callable[[], object]) -> None:
        super().__init__(parent, singleShot=True, interval=delay_milliseconds)
        self._callback = callback
        self.timeout.connect(callback)

    def schedule_call(self) -> None:
        if not self.isActive():
            self.start()

    def flush_pending(self) -> None:
        """Call the callback now if a call is scheduled."""
        if self.isActive():
            self.stop()
            self._callback()
