"""The `run_shell` tool, which runs a command in a sandbox and asks the user to approve its file changes."""

import asyncio
import os
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.history import History
from desktop.agent.tool import (
    AccessRefusedError,
    Context,
    DependencyPendingError,
    Plan,
    Tool,
    ToolCancelledError,
    planned,
)
from desktop.common.threads import is_import_in_progress, run_in_thread
from desktop.tools.shell.settings import SHELL_SECTION
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
lazy from desktop.tools.shell.commands import ShellRequest

if TYPE_CHECKING:
    from desktop.tools.shell.sandbox.runner import Sandbox

_SANDBOXED_DESCRIPTION = (
    "Run bash in a sandbox, which shows only granted folders. Only cwd is writable, and the user approves what changed"
    " there. /tmp is emptied after each command."
)
_SHELL_NAME = {"win32": "cmd.exe on Windows", "darwin": "bash on macOS"}.get(sys.platform, "bash on Linux")
_UNSANDBOXED_DESCRIPTION = f"Run a command with {_SHELL_NAME}, once the user has approved it."
# Delay the prescan so that the model request, and the import of its SDK, run first.
_PRESCAN_DELAY_SECONDS = 0.1


class ShellToolbox(Toolbox):
    """Offers `run_shell` if the sandbox works or unsandboxed commands are enabled."""

    settings_sections = (SHELL_SECTION,)
    optional_tool_names = ("run_shell",)

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._data_directory = kit.data_directory / "shell"
        self._has_probed = False
        self._sandbox_error: str | None = None  # why the last probe failed
        self._sandbox: Sandbox | None = None
        self._lock = threading.RLock()
        self._background_context = Context()
        self._prescan_task: asyncio.Future[None] | None = None

    def tools(self) -> Sequence[Tool]:
        shell_settings = self.kit.settings.current.get_section(SHELL_SECTION)
        is_sandbox_available = self._has_probed and self._sandbox_error is None
        if not (is_sandbox_available or shell_settings.unsandboxed):
            return ()
        # Omit from the schema each argument that would always be refused.
        offered_arguments = {"command": True, "cwd": True, "network": is_sandbox_available and shell_settings.network}
        offered_arguments["unsandboxed"] = is_sandbox_available and shell_settings.unsandboxed
        properties = {
            name: subschema for name, subschema in self._tool.schema["properties"].items() if offered_arguments[name]
        }
        schema = self._tool.schema | {"properties": properties}
        return [
            replace(
                self._tool,
                description=_SANDBOXED_DESCRIPTION if is_sandbox_available else _UNSANDBOXED_DESCRIPTION,
                schema=schema,
            )
        ]

    @cached_property
    def _tool(self) -> Tool:
        return planned(self.run_shell)

    async def run_shell(
        self, context: Context, command: str, cwd: str = "", network: bool = False, unsandboxed: bool = False
    ) -> Plan:
        if context.pending_plans:  # a command may depend on the effects of any earlier call
            raise DependencyPendingError
        shell_settings = self.kit.settings.current.get_section(SHELL_SECTION)
        unsandboxed = unsandboxed or bool(self._sandbox_error)
        is_permitted = shell_settings.unsandboxed if unsandboxed else (shell_settings.network or not network)
        if not is_permitted:
            mode = "no sandbox" if unsandboxed else "network"
            raise AccessRefusedError(
                f"Commands with {mode} are off. The user can switch them on in Settings, under Shell."
            )
        sandbox = None if unsandboxed else await run_in_thread(self._get_sandbox)
        return await ShellRequest(self.kit, sandbox, command, cwd=cwd, has_network=network).build_plan(context)

    async def get_sandbox_error(self, refresh: bool = False) -> str | None:
        """Return why the sandbox is unavailable, or None if it works. `refresh` bypasses the cached result."""
        if refresh or not self._has_probed:
            self._sandbox_error = await run_in_thread(self._probe_sandbox, refresh)
            self._has_probed = True
        return self._sandbox_error

    async def before_turn(self, history: History) -> None:
        await self._prepare_sandbox()

    async def _prepare_sandbox(self) -> None:
        if "run_shell" not in self.kit.settings.current.tools_off:
            await self.get_sandbox_error()
            # Scan while the model responds, but only if the scan cache shows that the shell has been used.
            if not (self._sandbox_error or self._prescan_task) and (self._data_directory / "hidden.json").exists():
                self._prescan_task = asyncio.ensure_future(run_in_thread(self._prescan_secrets))

    async def start(self) -> None:
        if self._prescan_task:
            await asyncio.shield(self._prescan_task)
            self._prescan_task = None  # the granted directories may have changed
        await self._prepare_sandbox()

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        error_message = await self.get_sandbox_error(refresh=True)
        is_ok = not error_message or sys.platform != "linux"  # elsewhere there is no sandbox to install
        return [DiagnosticResult("Shell sandbox", is_ok, error_message or "Commands are rehearsed in bubblewrap.")]

    async def close(self) -> None:
        self._background_context.stopped.set()
        if self._prescan_task:
            await self._prescan_task
        if self._sandbox:
            await run_in_thread(self._sandbox.close)

    def _prescan_secrets(self) -> None:
        while not self._background_context.stopped.wait(_PRESCAN_DELAY_SECONDS) and is_import_in_progress():
            pass
        with suppress(ToolCancelledError, OSError):  # the first command rescans and reports any error
            self._get_sandbox().prescan_directories(self.kit.paths.get_granted_directories(), self._background_context)

    def _get_sandbox(self) -> Sandbox:
        from desktop.tools.shell.sandbox.runner import Sandbox  # it needs modules that exist only on Linux

        with self._lock:
            self._data_directory.mkdir(exist_ok=True, mode=0o700)
            self._sandbox = self._sandbox or Sandbox(self.kit.paths, self._data_directory)
            return self._sandbox

    def _probe_sandbox(self, refresh: bool) -> str | None:
        """Run a test command and return the error message, if any.

        Success is cached until a reboot or a bubblewrap update.
        """
        if sys.platform != "linux":
            return "The sandbox needs Linux."
        if not (executable := shutil.which("bwrap")):
            return "Bubblewrap is not installed. Install the bubblewrap package, version 0.11 or later."
        cache_path = self._data_directory / "works"
        try:
            cache_key = (
                f"{executable} {os.stat(executable).st_ctime_ns} {Path('/proc/sys/kernel/random/boot_id').read_text()}"
            )
            with self._lock:
                if not refresh and cache_path.exists() and cache_path.read_text() == cache_key:
                    return None
                error_message = self._get_sandbox().probe_support()
                cache_path.write_text("" if error_message else cache_key)
                return error_message
        except OSError as error:
            return f"The sandbox could not be tried ({error}). Check the disk's space and permissions."
        except Exception as error:  # the probe runs before a turn and must never make it fail
            return f"The sandbox could not be tried ({format_exception(error)})."
