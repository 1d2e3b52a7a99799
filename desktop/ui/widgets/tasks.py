"""Helpers that run coroutines from Qt signal handlers."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from PySide6.QtCore import QObject

_running_tasks: set[asyncio.Task[Any]] = set()


def spawn_task(coroutine: Coroutine[Any, Any, Any], owner: QObject | None = None) -> asyncio.Task[Any]:
    """Run `coroutine` as a task that is cancelled when `owner` is destroyed.

    An exception in the task is passed to the event loop's exception handler as soon as the task ends.
    """
    task = asyncio.ensure_future(coroutine)
    _running_tasks.add(task)
    connection = owner.destroyed.connect(lambda: task.cancel()) if owner else None

    def on_task_done(_: object) -> None:
        _running_tasks.discard(task)
        if connection:
            QObject.disconnect(connection)
        if not task.cancelled() and (error := task.exception()):
            task.get_loop().call_exception_handler({"message": "A task failed", "exception": error})

    task.add_done_callback(on_task_done)
    return task


async def cancel_all_tasks() -> None:
    """Cancel and await every task that `spawn_task` started, except the current one."""
    other_tasks = _running_tasks - {asyncio.current_task()}
    for task in other_tasks:
        task.cancel()
    await asyncio.gather(*other_tasks, return_exceptions=True)
