"""asyncio on Qt's event loop, with asynchronous generator hooks, cancellable timers and garbage collection."""

import asyncio
import gc
import sys
from collections.abc import AsyncGenerator, Callable
from contextvars import Context
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimerEvent
from PySide6.QtWidgets import QApplication

# isort: split
import qasync  # must follow PySide6, because qasync uses the Qt binding that is already imported

from desktop.common.threads import is_import_in_progress


class QtEventLoop(qasync.QEventLoop):  # type: ignore[misc]
    """A qasync event loop that also runs the garbage collector, once a second, on the UI thread."""

    def __init__(self) -> None:
        super().__init__(QApplication.instance())
        self._closing_generators: set[asyncio.Task[None]] = set()
        self._long_timers = _TimerRegistry()
        # Automatic garbage collection runs on any thread, but a Qt object must be destroyed on the thread that owns it.
        gc.disable()
        self.call_later(1, self._collect_garbage)

    def run_forever(self) -> Any:
        # WORKAROUND: qasync 0.29 sets no finalizer hook, so an abandoned generator is closed inside the task that
        # drops it, and corrupts that task's cancel scopes.
        previous_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(finalizer=self._finalize_generator)
        try:
            return super().run_forever()
        finally:
            sys.set_asyncgen_hooks(*previous_hooks)

    def call_later(self, delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:
        # WORKAROUND: qasync 0.29 keeps a cancelled timer until it is due, and every socket read sets one for minutes.
        if delay < 1:
            return super().call_later(delay, callback, *args, context=context)
        return self._long_timers.start_timer(_TimerHandle(callback, args, self, context), delay)

    def close(self) -> None:
        for handle in list(self._long_timers.handles.values()):
            handle.cancel()
        super().close()

    def _collect_garbage(self) -> None:
        young_count, middle_count, old_count = gc.get_count()
        if young_count > 1000 and not is_import_in_progress():
            if old_count > 10:
                gc.collect(2)
            elif middle_count > 10:
                gc.collect(1)
            else:
                gc.collect(0)
        self.call_later(1, self._collect_garbage)

    def _finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        def close_generator() -> None:
            task = self.create_task(generator.aclose())
            self._closing_generators.add(task)
            task.add_done_callback(self._closing_generators.discard)

        if not self.is_closed():
            self.call_soon_threadsafe(close_generator)


class _TimerHandle(asyncio.Handle):
    """A callback handle whose `cancel` also stops its Qt timer."""

    timers: _TimerRegistry
    timer_id: int

    def cancel(self) -> None:
        if self.timers.handles.get(self.timer_id) is self:
            self.timers.pop_timer(self.timer_id)
        super().cancel()


class _TimerRegistry(QObject):
    """Runs one Qt timer for each pending `_TimerHandle`."""

    def __init__(self) -> None:
        super().__init__()
        self.handles: dict[int, _TimerHandle] = {}

    def start_timer(self, handle: _TimerHandle, delay_seconds: float) -> _TimerHandle:
        milliseconds = int(min(delay_seconds * 1000, 2**31 - 1))
        handle.timers = self
        handle.timer_id = self.startTimer(milliseconds, Qt.TimerType.PreciseTimer)
        self.handles[handle.timer_id] = handle
        return handle

    def pop_timer(self, timer_id: int) -> _TimerHandle:
        self.killTimer(timer_id)
        return self.handles.pop(timer_id)

    def timerEvent(self, event: QTimerEvent) -> None:
        # WORKAROUND: Handle has no public method that runs it. Every event loop, qasync included, calls _run.
        self.pop_timer(event.timerId())._run()
