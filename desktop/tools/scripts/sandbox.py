"""Runs the model's code in a Monty worker process, whose only access to the host is the callbacks in `Host`."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic_monty import (
    Monty,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    OSPolicy,
    ResourceLimits,
)
from tzlocal import get_localzone_name

from desktop.agent.tool import Context, ToolError
from desktop.common.formatting import format_size
from desktop.tools.scripts.dialect import AdaptedCode

TIMEOUT_SECONDS = 30  # for the script's own computation; time spent in tools does not count
MAX_MEMORY_BYTES = 1_000_000_000
MAX_OUTPUT_CHARACTERS = 1_000_000
MAX_HOST_CALLS = 1_000_000
AVAILABLE_MODULES = (
    "base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, functools, glob, hashlib, io, itertools, "
    "json, math, os, pathlib, random, re, statistics, time, typing, unicodedata, zoneinfo"
)
_SCRIPT_FILENAME = "<python-input-1>"  # Monty numbers the feeds of a session, and the prelude is the first


@dataclass(frozen=True)
class Host:
    """Everything that the code can reach outside the sandbox."""

    prelude: str = "pass"
    inputs: Mapping[str, object] = field(default_factory=dict)
    callbacks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    handle_system_call: Callable[..., Any] | None = None
    working_directory: str = "/"
    should_terminate: Callable[[], bool] = lambda: False
    function_hint: str = ""


def run_code(code: AdaptedCode, host: Host, context: Context) -> str:
    """Run `code` and return its output, followed by the value of its last expression. This call blocks."""
    output_chunks: list[str] = []
    output_length = 0

    def collect_output(stream: str, text: str) -> None:
        nonlocal output_length
        if output_length < context.max_result_characters:
            context.progress(output=text[: context.max_result_characters])
        if output_length <= MAX_OUTPUT_CHARACTERS:
            output_length += len(text)
            output_chunks.append(text)

    def should_terminate() -> bool:
        return context.stopped.is_set() or output_length > MAX_OUTPUT_CHARACTERS or host.should_terminate()

    with _open_session(should_terminate) as session:
        try:
            session.feed_run(host.prelude, inputs=dict(host.inputs), cwd=host.working_directory)
            value = session.feed_run(
                code.source,
                external_lookup=dict(host.callbacks),
                print_callback=collect_output,
                os=host.handle_system_call,
            )
            if value is not None:  # format it in the sandbox, where the limits also apply to a huge value
                session.feed_run("print(value)", inputs={"value": value}, print_callback=collect_output)
        except MontyError as error:
            # Keep only the end of the output, so that result truncation does not remove the error.
            output_tail = "".join(output_chunks)[-context.max_result_characters // 4 :]
            if output_length <= MAX_OUTPUT_CHARACTERS:
                message = _format_sandbox_error(error, code, host)[: context.max_result_characters // 2]
                raise ToolError(message + (f"\n\nPrinted before that:\n{output_tail}" if output_tail else "")) from None
    if output_length > MAX_OUTPUT_CHARACTERS:
        raise ToolError(f"The code printed more than {MAX_OUTPUT_CHARACTERS:,} characters. Print only the answer.")
    return "".join(output_chunks).rstrip("\n")


@contextmanager
def _open_session(should_terminate: Callable[[], bool]) -> Iterator[MontySession]:
    limits = ResourceLimits(
        max_feed_duration_secs=TIMEOUT_SECONDS, max_memory=MAX_MEMORY_BYTES, max_suspensions=MAX_HOST_CALLS
    )
    policy = OSPolicy(sleep="zero", timezone=get_localzone_name() or "utc")
    with ExitStack() as stack:
        try:
            pool = stack.enter_context(Monty(min_processes=0, max_processes=1))
            session = stack.enter_context(pool.checkout(limits=limits, os_policy=policy))
        except (OSError, RuntimeError, MontyError) as error:
            raise ToolError(f"The Python sandbox did not start ({error}). Install Sayso again.") from None
        stack.callback(_start_watchdog(should_terminate, session.worker_pid))
        yield session


def _start_watchdog(should_terminate: Callable[[], bool], worker_pid: int | None) -> Callable[[], None]:
    """Terminate `worker_pid` when `should_terminate` returns true. Return a function that cancels the watchdog."""
    finished = threading.Event()

    def watch_worker() -> None:
        while not finished.wait(0.05):
            if worker_pid and should_terminate():
                with suppress(OSError):
                    os.kill(worker_pid, signal.SIGTERM)
                return

    threading.Thread(target=watch_worker, daemon=True).start()
    return finished.set


def _format_sandbox_error(error: MontyError, code: AdaptedCode, host: Host) -> str:
    cause = error.exception()
    if isinstance(cause, TimeoutError) or (isinstance(error, MontyCrashedError) and error.timed_out):
        return f"The code ran into the time limit of {TIMEOUT_SECONDS} seconds. Do less, or find a quicker way."
    if isinstance(cause, MemoryError):
        return f"The code ran into the memory limit of {format_size(MAX_MEMORY_BYTES)}. Keep less at a time."
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return str(error)
    line_numbers = dict.fromkeys(frame.line for frame in error.traceback() if frame.filename == _SCRIPT_FILENAME)
    lines = [*map(code.describe_line, line_numbers), error.display("type-msg")]
    if isinstance(cause, ImportError):
        lines.append(f"The modules here are: {AVAILABLE_MODULES}.")
    if isinstance(cause, ImportError | NameError):
        lines.append(host.function_hint)
    return "\n".join(filter(None, lines))
