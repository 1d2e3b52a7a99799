"""An Xvfb display, read through its framebuffer and driven with XTEST, so every program is measured alike."""

import mmap
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from Xlib import XK, X, display
from Xlib.ext import xtest
from Xlib.protocol.event import ClientMessage

SCREEN_WIDTH, SCREEN_HEIGHT = 1280, 900


def wait_until(condition: Callable[[], Any], interval_seconds: float = 0.002, timeout_seconds: float = 90) -> Any:
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition!r} was still false after {timeout_seconds} s")
        time.sleep(interval_seconds)
    return value


class VirtualScreen:
    def __init__(self, name: str, pixels: mmap.mmap) -> None:
        self.name = name
        self._pixels = pixels
        self.display = display.Display(name)
        self.root = self.display.screen().root
        self.root.change_attributes(event_mask=X.StructureNotifyMask)
        self.window: Any = None

    def is_painted(self) -> bool:
        """Return whether nine sample pixels are all non-black, which a main window causes but a splash does not."""
        offsets = [
            len(self._pixels) - 4 * ((SCREEN_HEIGHT - y) * SCREEN_WIDTH - x)
            for x in (200, 600, 900)
            for y in (150, 400, 650)
        ]
        return all(self._pixels[offset : offset + 3] != b"\0\0\0" for offset in offsets)

    def read_pixels(self) -> bytes:
        """Return the framebuffer in BGRX format, without its XWD header."""
        return self._pixels[-4 * SCREEN_WIDTH * SCREEN_HEIGHT :]

    def focus_main_window(self) -> None:
        visible_windows = [w for w in self.root.query_tree().children if w.get_attributes().map_state == X.IsViewable]
        self.window = max(visible_windows, key=lambda window: window.get_geometry().width)
        self.window.set_input_focus(X.RevertToParent, X.CurrentTime)

    def measure_ping_seconds(self) -> float:
        """Send _NET_WM_PING to the focused window, and return the time until its UI thread replies."""
        intern_atom = self.display.intern_atom
        start_time = time.monotonic()
        data = (32, [intern_atom("_NET_WM_PING"), X.CurrentTime, self.window.id, 0, 0])
        self.window.send_event(ClientMessage(window=self.window, client_type=intern_atom("WM_PROTOCOLS"), data=data))
        self.display.flush()
        while True:
            if not self.display.pending_events() and not select.select([self.display], [], [], 120)[0]:
                raise TimeoutError("the window did not reply to _NET_WM_PING within 120 s")
            while self.display.pending_events():
                if self.display.next_event().type == X.ClientMessage:
                    return time.monotonic() - start_time

    def measure_response_seconds(self, action: Callable[[], object], max_y: int = 780) -> float:
        """Return the time until `action` changes the chat's pixels above `max_y` and the window replies to a ping."""

        def sample_rows() -> list[bytes]:
            first_offset = len(self._pixels) - 4 * SCREEN_WIDTH * SCREEN_HEIGHT
            return [
                self._pixels[first_offset + 4 * (y * SCREEN_WIDTH + 300) : first_offset + 4 * (y + 1) * SCREEN_WIDTH]
                for y in range(60, max_y, 5)
            ]

        initial_rows = sample_rows()
        start_time = time.monotonic()
        action()
        self.display.sync()
        wait_until(lambda: sample_rows() != initial_rows, interval_seconds=0.001)
        self.measure_ping_seconds()
        return time.monotonic() - start_time

    def press_keys(self, *keys: str) -> None:
        codes = [self.display.keysym_to_keycode(XK.string_to_keysym(key)) for key in keys]
        for code in codes:
            xtest.fake_input(self.display, X.KeyPress, code)
        for code in reversed(codes):
            xtest.fake_input(self.display, X.KeyRelease, code)
        self.display.flush()

    def click(self, x: int, y: int, button: int = 1) -> None:
        xtest.fake_input(self.display, X.MotionNotify, x=x, y=y)
        xtest.fake_input(self.display, X.ButtonPress, button)
        xtest.fake_input(self.display, X.ButtonRelease, button)
        self.display.flush()


@contextmanager
def start_virtual_screen() -> Iterator[VirtualScreen]:
    read_descriptor, write_descriptor = os.pipe()
    with tempfile.TemporaryDirectory() as directory, open(read_descriptor) as display_number_pipe:
        options = [
            "-displayfd",
            str(write_descriptor),
            "-screen",
            "0",
            f"{SCREEN_WIDTH}x{SCREEN_HEIGHT}x24",
            "-fbdir",
            directory,
            "-noreset",
        ]
        with subprocess.Popen(
            ["Xvfb", *options, "-nolisten", "tcp"], pass_fds=[write_descriptor], stderr=subprocess.DEVNULL
        ) as xvfb:
            os.close(write_descriptor)
            try:
                name = f":{display_number_pipe.readline().strip()}"
                with open(f"{directory}/Xvfb_screen0", "rb") as file:
                    yield VirtualScreen(name, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            finally:
                xvfb.terminate()
