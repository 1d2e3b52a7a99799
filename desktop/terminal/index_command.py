"""The `sayso index` command."""

import sys
import threading
import time

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.tools.search.toolbox import SearchToolbox

_LOG_INTERVAL_SECONDS = 2.0  # between progress lines if standard output is not a terminal


async def update_search_index(assistant: Assistant) -> int:
    """Bring the index up to date and print its progress. Return 1 if a mail account could not be read."""
    toolbox = await assistant.get_toolbox(SearchToolbox)
    is_terminal = sys.stdout.isatty()
    next_log_time = 0.0

    def print_progress(status: str = "", output: str = "") -> None:
        nonlocal next_log_time
        if is_terminal:
            print(f"{status:<50}", end="\r", flush=True)
        elif time.monotonic() >= next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            print(status, flush=True)

    context = Context(stopped=threading.Event(), progress=print_progress)
    try:
        notices, is_complete = await run_in_thread(lambda: toolbox.service.update_index(context))
    finally:
        context.stopped.set()  # after Ctrl+C, this ends the threads that the interpreter would wait for
    for line in [await run_in_thread(toolbox.describe_index), *notices]:
        print(f"{escape_single_line(line):<50}" if is_terminal else escape_single_line(line))
    return 0 if is_complete else 1
