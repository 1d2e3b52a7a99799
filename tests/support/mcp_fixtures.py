"""Fixtures for real MCP servers, installed from npm on first use, and for a configurable fake server."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from filelock import FileLock

from desktop.tools.mcp.toolbox import McpToolbox
from tests.support.keyring_fixtures import run_process

SUPPORT_DIRECTORY = Path(__file__).parent
NPM_CACHE_DIRECTORY = SUPPORT_DIRECTORY.parents[1] / ".cache" / "npm"
MODERN_SERVER_COMMAND = [sys.executable, str(SUPPORT_DIRECTORY / "mcp_modern.py")]
PACKAGE_VERSIONS = {"server-everything": "2026.8.31", "server-filesystem": "2026.8.31", "conformance": "0.1.16"}


def install_npm_package(package, environment):
    """Install `@modelcontextprotocol/<package>` unless it is cached, and return the path of its entry script."""
    directory = NPM_CACHE_DIRECTORY / f"{package}-{PACKAGE_VERSIONS[package]}"
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        if not (directory / "done").exists():
            package_spec = f"@modelcontextprotocol/{package}@{PACKAGE_VERSIONS[package]}"
            options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", directory]
            subprocess.run([shutil.which("npm"), "install", *options, package_spec], env=environment, check=True)
            (directory / "done").touch()
    return str(directory / "node_modules" / "@modelcontextprotocol" / package / "dist" / "index.js")


@pytest.fixture(scope="session")
def everything_server_script(request):
    return install_npm_package("server-everything", request.config.outer_environment)


@pytest.fixture(scope="session")
def filesystem_server_script(request):
    return install_npm_package("server-filesystem", request.config.outer_environment)


def find_recent_node(environment):
    """Return a Node 22+ executable for the conformance suite, installing it from conda-forge if necessary."""
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) >= 22:
        return "node"
    directory = NPM_CACHE_DIRECTORY.with_name("node22")
    with FileLock(f"{directory}.lock"):
        if not (directory / "bin" / "node").exists():
            assert shutil.which("micromamba"), "install Node 22 or later, or micromamba to fetch it with"
            command = ["micromamba", "create", "-y", "-q", "-p", directory, "-c", "conda-forge", "nodejs=22"]
            subprocess.run(command, env=environment, check=True)
    return str(directory / "bin" / "node")


def open_in_fake_browser(url):
    """Request `url` and follow its redirects, which simulates a user who authorizes the OAuth request."""
    with build_opener(ProxyHandler({})).open(url) as page:
        return bool(page.read())


def build_node_command(script, *arguments, program="node"):
    """Build a command that runs `script` with its servers bound to loopback instead of all interfaces."""
    return [program, "--require", str(SUPPORT_DIRECTORY / "loopback.cjs"), script, *arguments]


@contextmanager
def run_http_server(command, port=0):
    """Run an HTTP server that prints `port N` once it listens, and yield that port."""
    options = {"env": os.environ | {"PORT": str(port)}, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with run_process(command, text=True, **options) as server:
        yield int(next(line for line in server.stdout if line.startswith("port ")).split()[1])


class FakeMcpServer:
    """Configures mcp_server.py with `quirks`, and reads the log that the server process writes."""

    def __init__(self, home, name="quirky", **quirks):
        self.quirks_path = home / f"{name}.json"
        self.config = {
            "command": sys.executable,
            "args": [str(SUPPORT_DIRECTORY / "mcp_server.py"), str(self.quirks_path)],
        }
        self.set_quirks(**quirks)

    def set_quirks(self, **quirks):
        self.quirks_path.write_text(json.dumps(quirks))

    def read_log_entries(self, key):
        log_path = self.quirks_path.with_suffix(".log")
        lines = log_path.read_text().split("\n")[:-1] if log_path.exists() else []
        return [entry for entry in map(json.loads, lines) if key in entry]

    def get_received_params(self, method):
        return [entry["params"] for entry in self.read_log_entries("method") if entry["method"] == method]

    @property
    def start_records(self):
        return self.read_log_entries("environment")

    @property
    def live_process_ids(self):
        return [entry["pid"] for entry in self.read_log_entries("pid") if psutil.pid_exists(entry["pid"])]


def build_tool_definition(name, **schema):
    return {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object", **schema}}


async def connect_mcp_servers(world, **servers):
    """Configure `servers`, and return the McpToolbox once each has connected or failed."""
    world.configure_settings(mcp=servers)
    toolbox = await world.assistant.get_toolbox(McpToolbox)
    await toolbox.run_diagnostics()
    return toolbox


async def choose_menu_entry(driver, button, entry):
    """Click `button`, then trigger the action labelled `entry` in the menu that opens."""
    from PySide6.QtWidgets import QMenu

    await driver.click(button)
    menu = next(menu for menu in driver.root.findChildren(QMenu) if menu.isVisible())
    next(action for action in menu.actions() if action.text() == entry).trigger()
    menu.close()
