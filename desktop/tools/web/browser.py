"""Renders a page in headless Chromium with an empty profile and no network access except the guarded proxy."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

lazy import psutil

from desktop.agent.tool import ToolError
from desktop.common import subprocesses
from desktop.common.threads import run_in_thread
from desktop.tools.web.addresses import AddressGuard
from desktop.tools.web.http_client import MAX_DOWNLOAD_BYTES
from desktop.tools.web.proxy import run_guarded_proxy

TIMEOUT_SECONDS = 45
_BROWSER_CANDIDATES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge", "brave-browser"),
    *(f"/Applications/{app}.app/Contents/MacOS/{app}" for app in ("Chromium", "Google Chrome", "Microsoft Edge")),
    r"%ProgramFiles%\Google\Chrome\Application\chrome.exe",
    r"%LocalAppData%\Google\Chrome\Application\chrome.exe",
    r"%ProgramFiles(x86)%\Microsoft\Edge\Application\msedge.exe",
)
_BROWSER_FLAGS = (
    "--headless",
    "--dump-dom",
    "--virtual-time-budget=5000",  # lets the page's scripts and timers run
    "--timeout=25000",  # milliseconds until the DOM is dumped regardless
    "--blink-settings=imagesEnabled=false",
    # Disable every proxy bypass: the loopback exception, DNS, QUIC and WebRTC over UDP.
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    *("--no-first-run", "--disable-gpu", "--disable-extensions", "--disable-sync", "--mute-audio"),
    *("--disable-background-networking", "--disable-component-update"),
    # Chromium would still contact its vendor for time, updates and accounts. The proxy rejects `none.localhost`.
    "--disable-features=NetworkTimeServiceQuerying",
    *("--component-updater=url-source=https://none.localhost", "--gaia-url=https://none.localhost"),
    *("--password-store=basic", "--use-mock-keychain"),  # prevents access to the user's keyring
)
_browser_semaphore = threading.Semaphore(2)


def find_browser(configured_path: str = "") -> str:
    """Return the path of `configured_path`, or of the first installed Chromium variant if that is empty."""
    for name in (
        [os.path.expanduser(configured_path)] if configured_path else map(os.path.expandvars, _BROWSER_CANDIDATES)
    ):
        if executable := shutil.which(name):
            return executable
    reason = f"{configured_path} is not a program" if configured_path else "No Chromium, Chrome or Edge was found"
    raise ToolError(f"{reason}. Install one, or give its path in Settings, under Web.")


async def render_page(url: str, guard: AddressGuard, configured_path: str) -> bytes:
    """Return the HTML of `url` after its scripts have run."""
    stop_event = threading.Event()
    async with run_guarded_proxy(guard) as port:
        browser_task = asyncio.ensure_future(run_in_thread(_run_browser, configured_path, url, port, stop_event))
        try:
            return await asyncio.shield(browser_task)
        finally:
            stop_event.set()  # the browser must exit before the proxy releases its port
            await asyncio.gather(browser_task, return_exceptions=True)


def _run_browser(configured_path: str, url: str, port: int, stop_event: threading.Event) -> bytes:
    with (
        _browser_semaphore,
        tempfile.TemporaryDirectory(prefix="sayso-", ignore_cleanup_errors=True) as temporary_directory,
    ):
        profile_directory = Path(temporary_directory, "Default")
        profile_directory.mkdir()
        # Downloads that the page starts go to the temporary directory, not to the user's files.
        (profile_directory / "Preferences").write_text(
            json.dumps({"download": {"default_directory": temporary_directory}})
        )
        command = [find_browser(configured_path), *_BROWSER_FLAGS, f"--user-data-dir={temporary_directory}"]
        command.append(f"--proxy-server=socks5://127.0.0.1:{port}")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # as root, Chromium does not start without this flag
        environment = subprocesses.build_sanitized_environment() | {
            "XDG_CONFIG_HOME": temporary_directory,
            "XDG_CACHE_HOME": temporary_directory,
        }
        with Path(temporary_directory, "page.html").open("w+b") as output_file:
            null_device = subprocess.DEVNULL
            with subprocess.Popen(
                [*command, url], stdin=null_device, stdout=output_file, stderr=null_device, env=environment
            ) as process:
                _wait_or_kill(process, stop_event)
            output_file.seek(0)
            html = output_file.read(MAX_DOWNLOAD_BYTES)
    # Chromium's error page.
    if not html.strip() or b'id="main-frame-error"' in html:
        raise ToolError("The browser could not open it either.")
    return html


def _wait_or_kill(process: subprocess.Popen[bytes], stop_event: threading.Event) -> None:
    for _ in range(TIMEOUT_SECONDS * 20):
        if process.poll() is not None:
            return
        if stop_event.wait(0.05):
            break
    with suppress(psutil.Error):
        for descendant in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
    process.kill()
    raise ToolError(f"The browser did not finish it in {TIMEOUT_SECONDS} seconds.")
