"""Installs, configures and starts the measured programs. A peer is a third-party program that Sayso is compared to."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import tomlkit

ROOT = Path(__file__).parents[2]
PEER_REQUIREMENTS = {
    "pygpt": "pygpt-net==2.9.1",  # needs portaudio19-dev to install, and libpulse0 to start
    "pydantic-ai": "pydantic-ai-slim[anthropic,openai]==2.85.*",
    "openai-agents": "openai-agents==0.30.*",
}
MODEL_IDS = {"anthropic": "claude-sonnet-5-6", "responses": "gpt-6.2-sol", "chat": "test-model"}
SAYSO_COMMAND = [sys.executable, "-m", "desktop"]
EMPTY_WINDOW_SOURCE = """
import asyncio
from PySide6.QtWidgets import QApplication, QMainWindow
import qasync
app = QApplication([])
window = QMainWindow()
window.resize(1200, 800)
window.show()
asyncio.set_event_loop(loop := qasync.QEventLoop(app))
loop.run_forever()
"""


def ensure_peer_environment(name: str) -> str:
    """Install the peer `name` into its own virtual environment if needed, and return that environment's Python."""
    directory = ROOT / ".cache" / "peers" / name
    if not (directory / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run(
            [directory / "bin" / "python", "-m", "pip", "install", "--quiet", PEER_REQUIREMENTS[name]], check=True
        )
        (directory / "installed").touch()
    return str(directory / "bin" / "python")


def build_environment(home: Path, display: str = "") -> dict[str, str]:
    inherited = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
    return inherited | {
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        "DISPLAY": display,
        "SAYSO_HOME": str(home / "sayso"),
    }


def set_up_sayso(home: Path, url: str, wire: str, **settings: object) -> None:
    """Write a settings file under `home` that uses the model server at `url` with the `wire` protocol."""
    kind = {"anthropic": "anthropic", "responses": "openai", "chat": "openai-compatible"}[wire]
    base_url = url if wire == "anthropic" else f"{url}/v1"
    provider = {"kind": kind, "base_url": base_url, "context_window": 1_000_000}
    settings = {"model": f"p/{MODEL_IDS[wire]}", "folders": [str(home)], "providers": {"p": provider}} | settings
    (home / "sayso").mkdir(exist_ok=True)
    (home / "sayso" / "settings.toml").write_text(tomlkit.dumps(settings))


def set_up_pygpt(home: Path, url: str) -> dict[str, str]:
    """Configure PyGPT for the server at `url` with its online features off. Return its environment variables."""
    site_packages = next(Path(ensure_peer_environment("pygpt")).parents[1].glob("lib/*/site-packages"))
    config = json.loads((site_packages / "pygpt_net/data/config/config.json").read_text())
    disabled_options = [
        "updater.check.launch",
        "updater.check.bg",
        "remote_tools.global.web_search",
        "ctx.auto_summary",
    ]
    config |= dict.fromkeys(disabled_options, False) | dict.fromkeys(["license.accepted", "quick_start.finished"], True)
    config |= {name: "" for name in config if name.endswith(("_api_url", "catalog.url", "registry.url"))}
    config["providers"]["openai"] = {"api_base": f"{url}/v1", "api_key": "dummy", "extra": {"responses_api": False}}
    config["layout.window"] = {"geometry": {"x": 0, "y": 0, "width": 1200, "height": 800}, "maximized": False}
    directory = home / ".config" / "pygpt-net"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    return {
        "QTWEBENGINE_DISABLE_SANDBOX": "1",
        "QTWEBENGINE_CHROMIUM_FLAGS": "--disable-gpu",
        "QT_QUICK_BACKEND": "software",
        "TIKTOKEN_CACHE_DIR": str(site_packages / "llama_index/core/_static/tiktoken_cache"),
    }


class ProgramProcess(psutil.Popen):  # type: ignore[misc]
    def get_process_tree(self) -> list[psutil.Process]:
        return [self, *self.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        """Return the user and system CPU time of the process and its descendants."""
        return float(sum(sum(process.cpu_times()[:2]) for process in self.get_process_tree()))

    def get_memory_mib(self) -> float:
        """Return the proportional set size (PSS) of the process and its descendants."""
        return float(sum(process.memory_full_info().pss for process in self.get_process_tree()) / 2**20)


@contextmanager
def run_program(command: list[str], environment: dict[str, str]) -> Iterator[ProgramProcess]:
    """Start `command`, and kill its process group on exit. A TimeoutError gets the end of its stderr as a note."""
    log_path = Path(environment["HOME"], "errors.log")
    with log_path.open("w") as log_file:
        program = ProgramProcess(
            command,
            env=environment,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log_file,
            start_new_session=True,
        )
    try:
        yield program
    except TimeoutError as error:
        error.add_note(f"End of the program's stderr:\n{log_path.read_text(errors='replace')[-2000:]}")
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(program.pid, signal.SIGKILL)
        program.wait()


def restart_in_network_namespace(module_name: str) -> None:
    """Replace this process with `python -m module_name --isolated`, in a namespace that has only a loopback device."""
    command = [sys.executable, "-m", module_name, "--isolated", *sys.argv[1:]]
    shell_command = ["sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", *shell_command, *command])
