"""Starts a process with the login shell's environment, under a supervisor that kills it when Sayso exits."""

import asyncio
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from mcp.client.stdio import get_default_environment

from desktop.common import subprocesses, supervisor

LOGIN_SHELL_TIMEOUT_SECONDS = 5
# Only locale, display and network variables are inherited. Credentials and keyring access are not.
_INHERITED_VARIABLE_PATTERN = re.compile(
    r"LANG|LC_\w+|TZ|TMPDIR|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_\w+_HOME|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)"
    r"|NODE_EXTRA_CA_CERTS|NPM_CONFIG_REGISTRY|UV_DEFAULT_INDEX|UV_INDEX_URL",
    re.IGNORECASE,
)


class SupervisedProcess(asyncio.SubprocessProtocol):
    """A child process run by the supervisor. Subclasses receive its output in `pipe_data_received`."""

    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.exited = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def connection_lost(self, error: Exception | None) -> None:
        self.exited.set()

    async def start_process(self, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        job_json = json.dumps({"args": args, "env": env, "cwd": str(cwd), "parent": os.getpid()})
        with anyio.CancelScope(shield=True):
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *subprocesses.build_module_command(supervisor.__name__),
                env=subprocesses.build_sanitized_environment() | {supervisor.JOB_ENVIRONMENT_VARIABLE: job_json},
                start_new_session=True,  # the supervisor must survive a kill of Sayso's process group
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    @property
    def stdin(self) -> asyncio.WriteTransport:
        return self.transport.get_pipe_transport(0)  # type: ignore[return-value]

    async def stop_process(self) -> None:
        """Close the supervisor's stdin, which tells it to terminate the process, and wait for it to exit."""
        if not self.stdin.is_closing():
            self.stdin.abort()
        with anyio.move_on_after(supervisor.EXIT_GRACE_SECONDS + supervisor.KILL_TIMEOUT_SECONDS + 3, shield=True):
            await self.exited.wait()
        self.transport.close()


class _LoginShell(SupervisedProcess):
    output = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.output = (self.output + data)[-1_000_000:]

    async def read_variables(self) -> dict[str, str]:
        if sys.platform == "win32":
            return {}
        import pwd

        with suppress(KeyError):
            shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
            await self.start_process([shell, "-i", "-l", "-c", "echo; /usr/bin/env"], dict(os.environ), Path.home())
            try:
                with anyio.move_on_after(LOGIN_SHELL_TIMEOUT_SECONDS):
                    await self.exited.wait()
            finally:
                await self.stop_process()
        return dict(re.findall(r"^(\w+)=(.*)$", os.fsdecode(self.output), re.MULTILINE))


class UserEnvironment:
    """Caches the login shell's variables, such as `PATH`, which an application started from the desktop lacks."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._variables: dict[str, str] = {}

    async def get_variables(self) -> dict[str, str]:
        async with self._lock:
            if not self._variables:
                login_variables = await _LoginShell().read_variables()
                path = _merge_search_paths(os.environ.get("PATH", os.defpath), login_variables.get("PATH", ""))
                self._variables = login_variables | dict(os.environ) | {"PATH": path}
        return self._variables

    def invalidate_cache(self) -> None:
        self._variables = {}


def build_server_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the subset of `environment` that a server process inherits."""
    inherited_variables = {
        name: value for name, value in environment.items() if _INHERITED_VARIABLE_PATTERN.fullmatch(name)
    }
    return get_default_environment() | inherited_variables | {"PATH": environment["PATH"]}


def _merge_search_paths(current_path: str, login_path: str) -> str:
    """Merge two `PATH` values in the order of `login_path`.

    Leading entries that only `current_path` has, such as a virtual environment, stay first.
    """
    current_entries = current_path.split(os.pathsep)
    login_entries = login_path.split(os.pathsep)
    first_shared_index = next(
        (index for index, directory in enumerate(current_entries) if directory in login_entries), 0
    )
    return os.pathsep.join(
        filter(None, dict.fromkeys([*current_entries[:first_shared_index], *login_entries, *current_entries]))
    )
