"""Measurements of a program's window, all taken from outside its process. Times are in seconds."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from benchmarks.compare.programs import ProgramProcess, run_program
from benchmarks.compare.samples import generate_markdown
from benchmarks.compare.screen import VirtualScreen, wait_until
from tests.support.model_server import ModelServer
from tests.support.model_steps import ScriptedReply

STREAM_TOKEN_COUNT = 20_000
TOKENS_PER_SECOND = 1000


@dataclass
class MeasuredWindow:
    screen: VirtualScreen
    server: ModelServer
    program: ProgramProcess
    startup_seconds: float  # from launch until the window was painted and replied to a ping

    def wait_until_idle(self) -> None:
        """Block until the program uses at most 0.05 s of CPU in a 0.5 s interval."""
        baseline = -1.0
        while (cpu_seconds := self.program.get_cpu_seconds()) - baseline > 0.05:
            baseline = cpu_seconds
            time.sleep(0.5)

    def send_message(self, reply: ScriptedReply | str) -> float:
        """Send a one-letter message that gets `reply`. Return the time from Enter until the server's request."""
        self.server.enqueue_steps(reply)
        request_count = len(self.server.requests)
        self.screen.measure_response_seconds(partial(self.screen.press_keys, "h"))
        time.sleep(0.02)
        start_time = time.monotonic()
        self.screen.press_keys("Return")
        wait_until(lambda: len(self.server.requests) > request_count)
        return float(self.server.requests[request_count].timestamp - start_time)

    def measure_request_latency(self) -> float:
        latencies = []
        for _ in range(7):
            latencies.append(self.send_message("A short answer."))
            self.wait_until_idle()
        return statistics.median(latencies)

    def measure_streaming_cpu(self) -> float:
        baseline = self.program.get_cpu_seconds()
        self.send_message(
            ScriptedReply(
                generate_markdown(STREAM_TOKEN_COUNT * 4), chunk_characters=4, events_per_second=TOKENS_PER_SECOND
            )
        )
        time.sleep(STREAM_TOKEN_COUNT / TOKENS_PER_SECOND)
        self.wait_until_idle()
        return self.program.get_cpu_seconds() - baseline

    def measure_longest_stall(self) -> float:
        """Return the slowest ping while a reply streams. Pings cost CPU, so streaming CPU is measured separately."""
        self.send_message(
            ScriptedReply(
                generate_markdown(STREAM_TOKEN_COUNT * 4, seed=2),
                chunk_characters=4,
                events_per_second=TOKENS_PER_SECOND,
            )
        )
        deadline = time.monotonic() + STREAM_TOKEN_COUNT / TOKENS_PER_SECOND + 1
        longest_seconds = 0.0
        while time.monotonic() < deadline:
            longest_seconds = max(longest_seconds, self.screen.measure_ping_seconds())
            time.sleep(0.003)
        self.wait_until_idle()
        return longest_seconds

    def measure_idle_cpu(self) -> float:
        """Return the fraction of one core used over 20 s without input, while the text cursor blinks."""
        baseline = self.program.get_cpu_seconds()
        time.sleep(20)
        return (self.program.get_cpu_seconds() - baseline) / 20

    def measure_memory_growth(self, turns_per_chat: int) -> float:
        """Return the PSS growth in MiB over 500 turns, after 50 warm-up turns."""
        for turn_index in range(550):
            if turn_index == 50:
                self.wait_until_idle()
                baseline = self.program.get_memory_mib()
            if turn_index and turn_index % turns_per_chat == 0:
                self.screen.measure_response_seconds(partial(self.screen.press_keys, "Control_L", "n"))
            self.send_message(generate_markdown(300, turn_index))
            time.sleep(0.08)
        self.wait_until_idle()
        return self.program.get_memory_mib() - baseline

    def open_first_chat(self) -> float:
        """Click the first chat in the sidebar, and return the time until it is displayed."""
        # The framebuffer includes the pointer, so move it to an empty part of the sidebar, which is not sampled.
        self.screen.click(100, 400)
        self.wait_until_idle()
        # max_y excludes the composer, whose text cursor disappears before the chat is displayed.
        seconds = self.screen.measure_response_seconds(partial(self.screen.click, 100, 172), max_y=660)
        self.wait_until_idle()
        return seconds

    def measure_input_latencies(self) -> dict[str, float]:
        """Return the second-highest of 40 latencies for each of scrolling, typing and resizing."""
        screen = self.screen
        actions = {
            "scroll": lambda index: screen.click(700, 300, button=4),
            "type": lambda index: screen.press_keys("a"),
            "resize": lambda index: screen.window.configure(width=900 + 5 * index),
        }
        return {
            name: sorted(screen.measure_response_seconds(partial(action, index)) for index in range(40))[-2]
            for name, action in actions.items()
        }


@contextmanager
def open_window(
    screen: VirtualScreen, server: ModelServer, command: list[str], environment: dict[str, str]
) -> Iterator[MeasuredWindow]:
    """Start `command`, and yield once its window is painted, focused and responsive."""
    wait_until(lambda: not screen.is_painted())
    launch_time = time.monotonic()
    with run_program(command, environment) as program:
        wait_until(screen.is_painted)
        screen.focus_main_window()
        screen.measure_ping_seconds()
        yield MeasuredWindow(screen, server, program, time.monotonic() - launch_time)
