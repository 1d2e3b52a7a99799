"""Captures the images in docs/ from the real window on Xvfb, with a scripted model: `python -m scripts.screenshot`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.compare import programs
from benchmarks.compare.screen import SCREEN_HEIGHT, SCREEN_WIDTH, start_virtual_screen, wait_until
from benchmarks.compare.windows import MeasuredWindow, open_window
from tests.support.model_server import ModelServer
from tests.support.model_steps import ScriptedReply, build_call

WINDOW_BOUNDS = (0, 0, 1200, 800)
# Pixel positions, which must be updated when the layout changes.
APPROVE_BUTTON_POSITION = (854, 532)
ACTIVITY_BUTTON_POSITION = (66, 706)

PREVIOUS_PROMPTS = ["Compare the three insurance quotes", "Rename the holiday photos", "Reply to the landlord"]
PROMPT = "Add the December invoices to my budget"
BUDGET_PATH = "~/Documents/budget.md"
OLD_BUDGET_ROWS = "| Software |  3 |   €212.00 |\n"
NEW_BUDGET_ROWS = "| Software |  6 |   €486.40 |\n| Travel   |  5 | €1,130.00 |\n"
MODEL_STEPS = (
    [build_call("list_files", path="~/Documents/Invoices"), build_call("read_file", path=BUDGET_PATH)],
    ScriptedReply(
        "There are **14 invoices**, totalling **€1,864.50**. The budget lacks some software and the travel.",
        [build_call("edit_file", path=BUDGET_PATH, old_text=OLD_BUDGET_ROWS, new_text=NEW_BUDGET_ROWS)],
    ),
    "I updated the software row and added one for travel. December now comes to **€1,864.50**.",
)


def save_screenshot(window: MeasuredWindow, name: str) -> None:
    """Wait until `window` is idle, and save it as docs/`name`.png."""
    window.screen.click(SCREEN_WIDTH - 1, SCREEN_HEIGHT - 1)  # moves the pointer outside WINDOW_BOUNDS
    window.wait_until_idle()
    image = Image.frombytes("RGB", (SCREEN_WIDTH, SCREEN_HEIGHT), window.screen.read_pixels(), "raw", "BGRX")
    image.crop(WINDOW_BOUNDS).save(programs.ROOT / "docs" / f"{name}.png", optimize=True)


def capture_first_run(home: Path) -> None:
    for name in ("Documents", "Downloads", "Desktop"):
        (home / name).mkdir()
    with start_virtual_screen() as screen, ModelServer() as server:
        environment = programs.build_environment(home, screen.name)
        with open_window(screen, server, programs.SAYSO_COMMAND, environment) as window:
            window.wait_until_idle()
            save_screenshot(window, "walkthrough-welcome")


def create_sample_files(home: Path) -> Path:
    """Create the invoices and the budget under `home`, and return the budget's path."""
    invoice_directory = home / "Documents" / "Invoices"
    invoice_directory.mkdir(parents=True)
    for index in range(14):
        (invoice_directory / f"invoice-{index}.txt").write_text("An invoice")
    budget_path = home / "Documents" / "budget.md"
    budget_path.write_text(f"## December\n{OLD_BUDGET_ROWS}| Office   |  3 |   €248.10 |\n", "utf-8")
    return budget_path


def capture_budget_edit(home: Path, theme: str) -> None:
    """Capture the approval card in `theme`. In the light theme, also capture the steps after approval."""
    budget_path = create_sample_files(home)
    with start_virtual_screen() as screen, ModelServer() as server:
        programs.set_up_sayso(home, server.url, "anthropic", theme=theme)
        environment = programs.build_environment(home, screen.name)
        for prompt in PREVIOUS_PROMPTS:
            server.enqueue_steps("Done.")
            subprocess.run([*programs.SAYSO_COMMAND, "run", prompt], env=environment, check=True, capture_output=True)
        server.enqueue_steps(*MODEL_STEPS)
        final_request_count = len(server.requests) + len(MODEL_STEPS)
        with open_window(screen, server, programs.SAYSO_COMMAND, environment) as window:
            window.wait_until_idle()
            subprocess.run(["xdotool", "type", PROMPT], env=environment, check=True)
            screen.press_keys("Return")
            wait_until(lambda: len(server.requests) == final_request_count - 1)
            window.wait_until_idle()
            save_screenshot(window, f"window-{theme}")
            if theme != "light":
                return
            screen.click(*APPROVE_BUTTON_POSITION)
            wait_until(lambda: len(server.requests) == final_request_count, timeout_seconds=20)
            if NEW_BUDGET_ROWS not in budget_path.read_text("utf-8"):
                raise RuntimeError(f"the click at {APPROVE_BUTTON_POSITION} did not apply the edit to {budget_path}")
            save_screenshot(window, "walkthrough-approved")
            screen.click(*ACTIVITY_BUTTON_POSITION)
            window.wait_until_idle()
            save_screenshot(window, "walkthrough-activity")


def main() -> None:
    if "--isolated" not in sys.argv:  # the first-run page must not find a model server that runs on this machine
        programs.restart_in_network_namespace("scripts.screenshot")
    for theme in ("light", "dark"):
        with tempfile.TemporaryDirectory() as home:
            capture_budget_edit(Path(home), theme)
    with tempfile.TemporaryDirectory() as home:
        capture_first_run(Path(home))


if __name__ == "__main__":
    main()
