"""Blocking network calls that return promptly after Stop, even if the server does not respond."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait

from desktop.agent.tool import ToolCancelledError

STOP_GRACE_SECONDS = 0.5  # a responsive server answers within this, so the result can state the real outcome
_POLL_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class CallAbandonedError(ToolCancelledError):
    """Stop was pressed during a network call, which is still running on its worker thread."""


def raise_if_stopped(stopped: threading.Event) -> None:
    if stopped.is_set():
        raise ToolCancelledError("Stopped.")


def run_until_stopped[T](
    stopped: threading.Event, operation: Callable[[], T], roll_back: Callable[[], object] = lambda: None
) -> T:
    """Return the result of `operation`, or raise CallAbandonedError STOP_GRACE_SECONDS after `stopped` is set.

    Closing the socket would not withdraw a command that the server has received. So abandoned `operation` runs to its
    end on the worker thread, which then calls `roll_back`.
    """
    future: Future[T] = Future()

    def resolve_future() -> None:
        try:
            result = operation()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def run_worker() -> None:
        try:
            resolve_future()
        except InvalidStateError:  # the caller cancelled the future
            try:
                roll_back()
            except Exception:
                logger.warning("The rollback of a stopped mail call failed", exc_info=True)

    threading.Thread(target=run_worker, name="mail-call", daemon=True).start()
    while not (future.done() or stopped.is_set()):
        wait([future], _POLL_INTERVAL_SECONDS)
    wait([future], STOP_GRACE_SECONDS)
    if future.cancel():
        raise CallAbandonedError("Stopped while the mail server was not answering.")
    return future.result()
