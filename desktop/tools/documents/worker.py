"""Runs parsers in a subprocess, so that a file that hangs or crashes a parser fails only that call."""

import atexit
import faulthandler
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

lazy import psutil  # Memory use is polled because setrlimit enforces a memory limit only on Linux.

from desktop.agent.tool import ToolCancelledError, ToolError
from desktop.common import subprocesses
from desktop.common.formatting import format_size

TIMEOUT_SECONDS = 120.0  # per call
MAX_MEMORY_BYTES = 3_000_000_000  # per process
IDLE_TIMEOUT_SECONDS = 180.0  # An idle worker and its cached document are kept for this long.
_POLL_INTERVAL_SECONDS = 0.05  # Interval between checks of the stop event, the timeout and memory use.


_worker_semaphore = threading.Semaphore(min(4, os.cpu_count() or 1) + 1)
_lock = threading.Lock()
_idle_workers: dict[_WorkerProcess, threading.Timer] = {}


class DocumentParseError(Exception):
    """A parser failed on a file. The message comes from the parser."""


def run_in_worker[**P, T](
    stop_event: threading.Event | None, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Call the module-level `function` in a worker process and block until it returns.

    Raises ToolError if `function` raises one or a limit is exceeded, ToolCancelledError if `stop_event` is set, and
    DocumentParseError for any other failure.
    """
    stop_event = stop_event or threading.Event()
    while not _worker_semaphore.acquire(timeout=_POLL_INTERVAL_SECONDS):
        _raise_if_cancelled(stop_event)
    try:
        _raise_if_cancelled(stop_event)
        worker = _acquire_worker()
        try:
            response = worker.send_request((function, args, kwargs), stop_event)
        except BaseException:
            worker.kill_process()
            raise
        with _lock:
            _idle_workers[worker] = timer = threading.Timer(IDLE_TIMEOUT_SECONDS, _stop_idle_worker, [worker])
            timer.daemon = True
            timer.start()
    finally:
        _worker_semaphore.release()
    if isinstance(response, Exception):
        raise response
    return response  # type: ignore[no-any-return]


class _WorkerProcess:
    """A subprocess that receives pickled calls on stdin and writes pickled results to stdout."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            subprocesses.build_module_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=subprocesses.build_sanitized_environment(),
            start_new_session=True,  # Only the parent process must receive Ctrl+C from the terminal.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def send_request(self, request: object, stop_event: threading.Event) -> Any:
        responses: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._exchange_messages, args=(request, responses), daemon=True).start()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            with suppress(queue.Empty):
                return responses.get(timeout=_POLL_INTERVAL_SECONDS)
            _raise_if_cancelled(stop_event)
            if time.monotonic() > deadline:
                raise ToolError(
                    f"This file took over {TIMEOUT_SECONDS:g} seconds, the limit. Try a smaller part of it."
                )
            if self._get_memory_bytes() > MAX_MEMORY_BYTES:
                raise ToolError(f"This file needs over {format_size(MAX_MEMORY_BYTES)} of memory, the limit.")

    def _exchange_messages(self, request: object, responses: queue.SimpleQueue[Any]) -> None:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            responses.put(pickle.load(self.process.stdout))
        except OSError, ValueError, EOFError, pickle.UnpicklingError:
            self.kill_process()
            responses.put(DocumentParseError("its parser crashed"))

    def _get_memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self.process.pid).memory_info().rss)
        return 0

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


def _raise_if_cancelled(stop_event: threading.Event) -> None:
    if stop_event.is_set():
        raise ToolCancelledError("Stopped.")


def _acquire_worker() -> _WorkerProcess:
    with _lock:
        while _idle_workers:
            worker, timer = _idle_workers.popitem()  # The most recently used worker may have this document cached.
            timer.cancel()
            if worker.process.poll() is None:
                return worker
            worker.kill_process()
    return _WorkerProcess()


def _stop_idle_worker(worker: _WorkerProcess) -> None:
    with _lock:
        timer = _idle_workers.pop(worker, None)
    if timer:
        timer.cancel()
        worker.kill_process()


@atexit.register
def stop_idle_workers() -> None:
    """Kill every worker process that is not handling a call."""
    for worker in list(_idle_workers):
        _stop_idle_worker(worker)


def main() -> None:
    """Run the worker process's request loop."""
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            with open(0, "rb") as pipe:
                while True:
                    requests.put(pickle.load(pipe))
        finally:
            os._exit(0)  # The pipe is closed, so the parent has exited or crashed.

    threading.Thread(target=read_requests, daemon=True).start()
    with open(os.dup(1), "wb") as responses, open(os.devnull, "w") as sys.stdout:
        os.dup2(sys.stdout.fileno(), 1)  # Output printed by a library must not corrupt the response stream.
        while True:
            function, args, kwargs = requests.get()
            # This watchdog ends an orphaned worker even if a parser holds the GIL and blocks `read_requests`.
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS + 5, exit=True, file=sys.stdout)
            pickle.dump(_handle_request(function, args, kwargs), responses)
            responses.flush()
            faulthandler.cancel_dump_traceback_later()


def _handle_request(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except ToolError as error:
        return error
    except BaseException as error:  # A Rust panic does not derive from Exception.
        return DocumentParseError(str(error)[:200] or type(error).__name__)
