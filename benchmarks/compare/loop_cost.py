"""Measures an agent loop's CPU time per step, over 100 steps that each return a 2 kB tool result."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.compare.programs import (
    MODEL_IDS,
    SAYSO_COMMAND,
    build_environment,
    ensure_peer_environment,
    run_program,
    set_up_sayso,
)
from tests.support.model_server import ModelServer
from tests.support.model_steps import build_call

STEP_COUNT = 100


def measure_step_cpu_ms(program_name: str, wire: str) -> float:
    """Return the CPU milliseconds per step. Sayso's time includes its approval gate and its storage."""
    cpu_samples: list[float] = []
    with tempfile.TemporaryDirectory() as directory, ModelServer(strict=False) as server:
        home = Path(directory)
        for index in range(STEP_COUNT + 1):
            (home / f"{index}.txt").write_text(f"Note {index}: the rent for the flat is due on Friday.\n" * 42)

        def get_next_step(_: object) -> Any:
            index = len(server.requests) - 1
            if index in (1, STEP_COUNT + 1):  # request 0 is skipped to exclude first-use costs
                cpu_samples.append(program.get_cpu_seconds())
            return build_call("read_file", path=str(home / f"{index}.txt")) if index <= STEP_COUNT else "Done."

        server.default_step = get_next_step
        if program_name == "sayso":
            set_up_sayso(home, server.url, wire, max_steps=STEP_COUNT + 10)
            command = [*SAYSO_COMMAND, "run", "Go", "--json"]
        else:
            script = str(Path(__file__).with_name("peer_loop.py"))
            command = [
                ensure_peer_environment(program_name),
                "-P",
                script,
                program_name,
                wire,
                server.url,
                MODEL_IDS[wire],
                str(STEP_COUNT + 10),
            ]
        with run_program(command, build_environment(home)) as program:
            if program.wait(300) or "the rent" not in server.requests[-1].text:
                raise RuntimeError(f"{program_name} did not complete the job with wire={wire}")
    return (cpu_samples[1] - cpu_samples[0]) * 1000 / STEP_COUNT
