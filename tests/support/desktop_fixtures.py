"""Runs Sayso on an Xvfb display, reads its UI through AT-SPI, and sends input with xdotool."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.app_harness import describe_condition
from tests.support.keyring_fixtures import run_process

READ_SCREEN_COMMAND = ["/usr/bin/python3", "-I", str(Path(__file__).with_name("read_screen.py"))]


class DesktopDriver:
    """Starts and operates a Sayso process on the X display `display`."""

    def __init__(self, display):
        self.environment = {"DISPLAY": display, "QT_QPA_PLATFORM": "xcb", "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1"}
        self.app_process = None

    @contextmanager
    def run_app(self, command, **environment):
        with run_process(command, env=os.environ | self.environment | environment, cwd=Path.home()) as self.app_process:
            yield self

    def wait_for_node(self, matches, timeout_seconds=60, description=None):
        """Return the last accessibility node for which `matches` is true, polling until there is one."""
        description = description or describe_condition(matches)
        deadline = time.monotonic() + timeout_seconds
        screen = ""
        while time.monotonic() < deadline:
            assert self.app_process.poll() is None, f"Sayso exited during the wait for {description}"
            # The script fails if a control is destroyed while it is being read, so a failure is retried.
            process = subprocess.run(
                READ_SCREEN_COMMAND, env=os.environ | self.environment, capture_output=True, text=True
            )
            screen = process.stdout or process.stderr
            if process.returncode == 0 and (nodes := list(filter(matches, json.loads(process.stdout)))):
                return nodes[-1]
            time.sleep(0.5)  # reading the tree is CPU-intensive and would starve the application
        pytest.fail(f"Timed out after {timeout_seconds} s waiting for {description}. Screen contents: {screen}")

    def wait_for_control(self, name, timeout_seconds=60):
        return self.wait_for_node(
            lambda node: node["name"] == name and node["enabled"], timeout_seconds, f"an enabled control named {name!r}"
        )

    def wait_for_text(self, text, timeout_seconds=60):
        return self.wait_for_node(
            lambda node: text in node["name"] or text in node["text"], timeout_seconds, f"the text {text!r}"
        )

    def click(self, name):
        self._run_xdotool("mousemove", *map(str, self.wait_for_control(name)["centre"]), "click", "1")

    def activate_control(self, name):
        """Trigger the default AT-SPI action of the control `name`, without using the pointer."""
        self.wait_for_control(name)
        subprocess.run([*READ_SCREEN_COMMAND, name], env=os.environ | self.environment, capture_output=True)

    def send_message(self, text):
        self.click("Message")
        # There is no window manager to give it the focus.
        self._run_xdotool("search", "--onlyvisible", "--name", "Sayso", "windowfocus", "--sync")
        self._run_xdotool("type", text)
        self._run_xdotool("key", "Return")

    def _run_xdotool(self, *arguments):
        subprocess.run(["xdotool", *arguments], env=os.environ | self.environment, check=True)


@pytest.fixture
def desktop(keyring):
    """A DesktopDriver on a new Xvfb display. AT-SPI uses the session bus of the `keyring` fixture."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x1000x24", "-nolisten", "tcp", "-noreset"]
    with run_process(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield DesktopDriver(f":{server.stdout.readline().strip()}")
