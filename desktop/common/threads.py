"""Runs blocking work on worker threads, so that it does not block the event loop."""

import asyncio
import concurrent.futures
import contextvars
import gc
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

MAX_IDLE_THREADS = 4  # reusing a thread is cheaper than starting one

_idle_queues: list[SimpleQueue[Callable[[], None]]] = []
_active_imports: set[object] = set()


async def run_in_thread[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but on a daemon thread, so that a hung keyring or disk cannot block exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def run_function() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    try:
        task_queue = _idle_queues.pop()
    except IndexError:
        task_queue = SimpleQueue()
        threading.Thread(target=_run_worker, args=(task_queue,), daemon=True).start()
    task_queue.put(run_function)
    return await asyncio.wrap_future(future)


def _run_worker(task_queue: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        task = task_queue.get()
        task()
        del task  # an idle thread must not keep the task's arguments and result alive
        if len(_idle_queues) >= MAX_IDLE_THREADS:
            return
        _idle_queues.append(task_queue)


async def call_async(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, on a thread unless it is async, and await whatever awaitable it returns."""
    if inspect.iscoroutinefunction(function):
        result = function(*args, **kwargs)
    else:
        result = await run_in_thread(function, *args, **kwargs)
    return await resolve_result(result)


async def resolve_result(result: Any) -> Any:
    """Return the final value of `result`. A coroutine or generator that was only created has done none of its work."""
    while inspect.isawaitable(result):
        result = await result
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{result.__name__} is a generator, so its body did not run. Return a value instead.")
    return result


@contextmanager
def pause_gc_for_import() -> Iterator[None]:
    """Disable garbage collection during a large import, where scanning its objects would stall the UI."""
    was_enabled = gc.isenabled()
    module_count = len(sys.modules)
    token = object()
    _active_imports.add(token)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count + 10:
            gc.freeze()
        _active_imports.remove(token)
        if was_enabled:
            gc.enable()


def is_import_in_progress() -> bool:
    return bool(_active_imports)
