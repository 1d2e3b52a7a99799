"""One llama.cpp server. It runs in a child process, so that a corrupt file or lack of memory cannot crash Sayso."""

import asyncio
import hashlib
import json
import re
import secrets
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from desktop.agent.providers.errors import ProviderError
from desktop.common import subprocesses
from desktop.common.threads import run_in_thread

MAX_SAVED_PREFIXES = 4
_OUT_OF_MEMORY_MESSAGE = "there is not enough memory. Close other programs, or lower its context window"
_MESSAGES_BY_EXIT_STATUS = {
    -9: _OUT_OF_MEMORY_MESSAGE,  # SIGKILL, from the kernel
    -signal.SIGILL: "this processor lacks instructions that llama.cpp needs. Use Ollama or a provider instead",
}


class LlamaServer:
    """Starts a server for `model_path` on construction, protected by a random `api_key`."""

    def __init__(self, model_path: Path, context_window: int, cache_directory: Path) -> None:
        self._cache_directory = cache_directory
        self.model_path = model_path
        self.context_window = context_window
        self.api_key = secrets.token_urlsafe(32)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._is_stopped = False
        self._base_url_future = asyncio.ensure_future(run_in_thread(self._start_process))

    @property
    def has_exited(self) -> bool:
        return self._base_url_future.done() and (not self._process or self._process.poll() is not None)

    async def wait_for_base_url(self) -> str:
        """Wait until the model has loaded and return the base URL. Raise ProviderError if startup fails."""
        return await asyncio.shield(self._base_url_future)

    async def stop_server(self) -> None:
        await run_in_thread(self._kill_process)
        with suppress(ProviderError):
            await self._base_url_future

    def _start_process(self) -> str:
        self._check_model_file()
        state_directory = self._prepare_state_directory()
        with tempfile.TemporaryFile() as log:
            with self._lock:
                if self._is_stopped:
                    raise self._build_startup_error("Sayso is closing")
                process = subprocess.Popen(
                    subprocesses.build_module_command("desktop.models.local.worker"),
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=subprocesses.build_sanitized_environment(),
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
                self._process = process
                assert process.stdin
                assert process.stdout
                # The key is sent through the pipe, because other users can read a command line.
                config = {"file": str(self.model_path), "window": self.context_window, "key": self.api_key}
                config["state_directory"] = state_directory
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(config).encode() + b"\n")
            with process.stdout:
                if address := process.stdout.readline().decode().strip():
                    return f"{address}/v1"
            exit_status = process.wait()
            log.seek(0)
            raise self._build_startup_error(
                _MESSAGES_BY_EXIT_STATUS.get(exit_status)
                or _parse_failure_reason(log.read().decode(errors="replace"), exit_status)
            )

    def _prepare_state_directory(self) -> str:
        """Delete the oldest saved prefixes, and return the directory for this model's, or "" if it is unusable."""
        try:
            status = self.model_path.stat()
            identity = repr((self.model_path, status.st_size, status.st_mtime_ns))
            directory = self._cache_directory / hashlib.sha256(identity.encode()).hexdigest()[:16]
            self._cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(exist_ok=True)
            paths = sorted(self._cache_directory.glob("*/*.bin"), key=lambda path: path.stat().st_mtime)
            for path in paths[:-MAX_SAVED_PREFIXES]:
                path.unlink()
        except OSError:
            return ""
        return f"{directory}/"

    def _check_model_file(self) -> None:
        if not self.model_path.is_file():
            raise self._build_startup_error(f"there is no file at {self.model_path}. Choose another in Settings")
        try:
            with self.model_path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise self._build_startup_error("it is not a GGUF model. Choose a .gguf file in Settings")
        except OSError as error:
            raise self._build_startup_error(f"it cannot be read ({error.strerror}). Check its permissions") from None

    def _kill_process(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._process and self._process.stdin:
                self._process.kill()  # the server has no state to save
                self._process.wait()
                self._process.stdin.close()

    def _build_startup_error(self, reason: str) -> ProviderError:
        return ProviderError(f"{self.model_path.name} could not be started: {reason}.", remedy="settings")


def _parse_failure_reason(log: str, exit_status: int) -> str:
    if re.search(r"failed to allocate|out of memory|bad_alloc", log):
        return _OUT_OF_MEMORY_MESSAGE
    if match := re.search(r"error loading model[^:\n]*: (.+)", log):
        return f"it is damaged, or of a kind that llama.cpp cannot run ({match[1][:200]}). Download it again"
    last_line = log.strip().rpartition("\n")[2][:200]
    return f"llama.cpp stopped ({last_line or f'status {exit_status}'}). Choose another model"
