"""Prints the first table of docs/speed.md. It needs Linux and Xvfb, and runs in its own network namespace."""

import argparse
import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare import programs, samples
from benchmarks.compare.loop_cost import measure_step_cpu_ms
from benchmarks.compare.screen import VirtualScreen, start_virtual_screen
from benchmarks.compare.windows import MeasuredWindow, open_window
from tests.support.model_server import ModelServer

WindowOpener = Callable[[], AbstractContextManager[MeasuredWindow]]
MCP_SERVER_SOURCE = "from mcp.server import MCPServer; s = MCPServer('s'); s.add_tool(lambda: 1, name='one'); s.run()"


def print_row(label: str, sayso_result: str, peer_result: str = "", ratio: str = "") -> None:
    print(f"| {label} | {sayso_result} | {peer_result} | {ratio} |", flush=True)


@contextmanager
def prepare_program(
    screen: VirtualScreen,
    program_name: str,
    wire: str = "anthropic",
    *,
    chat_count: int = 0,
    messages_per_chat: int = 0,
    mcp_server_count: int = 0,
) -> Iterator[WindowOpener]:
    """Configure "sayso", "pygpt" or "empty" in a temporary home, and yield a function that launches it."""
    with tempfile.TemporaryDirectory() as directory, ModelServer(strict=False) as server:
        home = Path(directory)
        environment = programs.build_environment(home, screen.name)
        command = {"sayso": programs.SAYSO_COMMAND, "empty": [sys.executable, "-c", programs.EMPTY_WINDOW_SOURCE]}.get(
            program_name
        )
        if program_name == "sayso":
            mcp = {
                f"s{n}": {"command": sys.executable, "args": ["-c", MCP_SERVER_SOURCE]} for n in range(mcp_server_count)
            }
            programs.set_up_sayso(home, server.url, wire, mcp=mcp)
            samples.store_chats(home / "sayso", chat_count, messages_per_chat)
        elif program_name == "pygpt":
            environment |= programs.set_up_pygpt(home, server.url)
        command = command or [
            programs.ensure_peer_environment(program_name),
            "-c",
            "from pygpt_net.app import run; run()",
        ]
        with open_window(
            screen, server, command, environment
        ) as warm_up_window:  # an unmeasured launch fills the caches
            warm_up_window.wait_until_idle()
        yield lambda: open_window(screen, server, command, environment)


def measure_interleaved(measurements: Mapping[str, Callable[[], float]], round_count: int) -> dict[str, float]:
    """Return each measurement's median. They alternate, so that varying machine load affects them equally."""
    results = [{name: measure() for name, measure in measurements.items()} for _ in range(round_count)]
    return {name: statistics.median(result[name] for result in results) for name in measurements}


def measure_startup(launch: WindowOpener) -> float:
    with launch() as window:
        return window.startup_seconds


def measure_chat_opening(launch: WindowOpener) -> float:
    with launch() as window:
        return window.open_first_chat()


def measure_conversation(launch: WindowOpener, focus_point: tuple[int, int] | None = None) -> dict[str, float]:
    with launch() as window:
        time.sleep(2)  # about what it takes to type a short first message
        if focus_point:
            window.screen.click(*focus_point)
        results = {"first": window.send_message("A short answer.")}
        window.wait_until_idle()
        results["memory"] = window.program.get_memory_mib()
        return results | {
            "later": window.measure_request_latency(),
            "stream": window.measure_streaming_cpu(),
            "stall": window.measure_longest_stall(),
        }


def compare_startup(screen: VirtualScreen, include_peers: bool) -> None:
    sayso_setups = {
        "Start to usable": prepare_program(screen, "sayso"),
        "The same, with 1,000 chats and 5 MCP servers": prepare_program(
            screen, "sayso", chat_count=1000, messages_per_chat=4, mcp_server_count=5
        ),
    }
    baseline_names = ["empty", "pygpt"] if include_peers else ["empty"]
    setups = sayso_setups | {program_name: prepare_program(screen, program_name) for program_name in baseline_names}
    with ExitStack() as stack:
        measurements = {name: partial(measure_startup, stack.enter_context(setup)) for name, setup in setups.items()}
        median_seconds = measure_interleaved(measurements, 9)
    for label in sayso_setups:
        peer_result = f"empty window {median_seconds['empty']:.2f} s"
        ratio = f"{median_seconds[label] / median_seconds['empty']:.1f}x the floor"
        if include_peers:
            peer_result += f", PyGPT {median_seconds['pygpt']:.1f} s"
            ratio += f", {median_seconds['pygpt'] / median_seconds[label]:.0f}x faster"
        print_row(label, f"{median_seconds[label]:.2f} s", peer_result, ratio)


def compare_conversation(screen: VirtualScreen, include_peers: bool) -> None:
    pygpt_results: dict[str, float] = {}
    if include_peers:
        with prepare_program(screen, "pygpt") as launch:
            pygpt_results = measure_conversation(launch, focus_point=(600, 690))
    rows = [
        ("memory", "Memory after one reply (PSS)", 1, "MiB"),
        ("stream", "CPU to stream 20,000 tokens of markdown", 1, "s"),
        ("stall", "Longest stall meanwhile", 1000, "ms"),
        ("first", "Enter to request, first (2 s after start)", 1000, "ms"),
        ("later", "Enter to request, later", 1000, "ms"),
    ]
    for wire in ("anthropic", "chat"):
        with prepare_program(screen, "sayso", wire) as launch:
            sayso_results = measure_conversation(launch)
        for name, label, scale, unit in rows:
            comparison_cells = (
                (
                    f"PyGPT {pygpt_results[name] * scale:.1f} {unit}",
                    f"1/{pygpt_results[name] / sayso_results[name]:.1f}",
                )
                if pygpt_results
                else ()
            )
            print_row(f"{label}, {wire}", f"{sayso_results[name] * scale:.1f} {unit}", *comparison_cells)


def measure_long_chats(screen: VirtualScreen, include_peers: bool) -> None:
    with prepare_program(screen, "sayso", chat_count=1, messages_per_chat=5000) as launch:
        median_seconds = measure_interleaved({"open": partial(measure_chat_opening, launch)}, 5)
        with launch() as window:
            window.wait_until_idle()
            print_row("Idle", f"{window.measure_idle_cpu():.2%} of a core")
            window.open_first_chat()
            median_seconds |= window.measure_input_latencies()
    for name, seconds in median_seconds.items():
        print_row(f"A chat of 5,000 messages: {name}", f"{seconds * 1000:.0f} ms")
    for scenario, turns_per_chat in (("in one chat", 1000), ("in 20 chats", 25)):
        with prepare_program(screen, "sayso") as launch, launch() as window:
            print_row(
                f"Memory growth over 500 turns {scenario}", f"{window.measure_memory_growth(turns_per_chat):.1f} MiB"
            )


def compare_loop_cost(screen: VirtualScreen, include_peers: bool) -> None:
    for wire in programs.MODEL_IDS:
        names = ["pydantic-ai"] if include_peers else []
        if include_peers and wire != "anthropic":
            names.append("openai-agents")
        peer_results = measure_interleaved(
            {name: partial(measure_step_cpu_ms, name, wire) for name in ["sayso", *names]}, 5
        )
        sayso_ms = peer_results.pop("sayso")
        peer_costs = ", ".join(f"{name} {cost:.1f} ms" for name, cost in peer_results.items())
        print_row(
            f"Loop CPU a step, {wire}",
            f"{sayso_ms:.1f} ms",
            peer_costs,
            f"1/{min(peer_results.values()) / sayso_ms:.1f}" if include_peers else "",
        )


def main() -> None:
    suites = {
        "start": compare_startup,
        "chat": compare_conversation,
        "long": measure_long_chats,
        "loop": compare_loop_cost,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=suites, action="append")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        for name in () if arguments.no_peers else programs.PEER_REQUIREMENTS:
            programs.ensure_peer_environment(name)
        programs.restart_in_network_namespace("benchmarks.compare")
    gc.disable()  # the model server runs in this process, and a collection would distort the timings
    sys.setswitchinterval(0.0002)
    print("| | Sayso | Others | Ratio |\n|---|---|---|---|")
    with start_virtual_screen() as screen:
        for name in arguments.only or suites:
            suites[name](screen, not arguments.no_peers)


main()
