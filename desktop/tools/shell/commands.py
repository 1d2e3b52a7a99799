"""Builds `run_shell` plans.

A sandboxed command runs immediately unless it needs the network or read approval; an unsandboxed command always needs
approval first.
"""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import TYPE_CHECKING

from desktop.agent.approval import policy
from desktop.agent.approval.policy import WRITE, Effect
from desktop.agent.approval.previews import (
    ChangeListPreview,
    CommandPreview,
    FormField,
    escape_single_line,
    format_change_row,
)
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common import subprocesses
from desktop.common.threads import run_in_thread
from desktop.store.grants import ChatGrants
from desktop.tools.changes.trash_policy import get_trash_effects
from desktop.tools.shell import process
from desktop.tools.shell.effects import COMMAND
from desktop.tools.shell.settings import SHELL_SECTION
from desktop.tools.toolbox import Kit

if TYPE_CHECKING:
    from desktop.tools.shell.sandbox.runner import Sandbox, SandboxRun

CommandRunner = Callable[[str, Context], Awaitable[ToolOutput]]

MAX_COMMAND_BYTES = 100_000  # below Linux's limit on the length of one argument
_MAX_REPORTED_ROWS = 40

_NETWORK_WARNING = (
    "It can send what is in your granted folders anywhere, and that cannot be undone. File changes ask again."
)
_NO_SANDBOX_WARNING = (
    "With no sandbox it can read, change, delete and send anything that you can. Sayso cannot undo it."
)


@dataclass(frozen=True)
class ShellRequest:
    """The arguments of one `run_shell` call."""

    kit: Kit
    sandbox: Sandbox | None  # runs without a sandbox if None
    command: str
    cwd: str
    has_network: bool

    async def build_plan(self, context: Context) -> Plan:
        """Return a plan that starts the command or, if it has already run in the sandbox, applies its changes."""
        if not self.command.strip() or "\0" in self.command or len(self.command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"Give a command of 1 to {MAX_COMMAND_BYTES:,} bytes, with no NUL character in it.")
        directory = await run_in_thread(self._resolve_working_directory)
        read_effects = (self.kit.paths.get_read_effect(directory),) if directory else ()
        if not self.sandbox:
            return self._build_approval_plan(
                "Run a command with no sandbox", directory, context, self._run_unsandboxed, _NO_SANDBOX_WARNING
            )
        if self.has_network:
            return self._build_approval_plan(
                "Run a command with network", directory, context, self._run_and_request_approval, _NETWORK_WARNING
            )
        if policy.get_effects_needing_approval(
            read_effects, self._get_chat_grants(context).list_grants(), policy.TaintState()
        ):
            title = f"Read {self.kit.paths.show(directory)}, to rehearse a command there"
            plan = self._build_approval_plan(title, directory, context, self._run_and_request_approval)
            return replace(plan, effects=read_effects, fields=(), revise=None)
        return await _run_to_completion(
            context, lambda: self._build_apply_plan(directory, self._run_in_sandbox(directory, context), context)
        )

    def _resolve_working_directory(self) -> str:
        paths = self.kit.paths
        if not self.cwd and not paths.get_granted_directories():
            return ""  # defaulting to the home directory would make even `date` ask to read all of it
        directory = paths.resolve(self.cwd or ".")
        if not os.path.isdir(directory):
            raise ToolError(f"{paths.show(directory)} is not a folder. Give an existing one as cwd.")
        return directory

    def _get_chat_grants(self, context: Context) -> ChatGrants:
        return ChatGrants(self.kit.grants, context.history.chat_id, self.kit.paths.get_read_grants)

    def _build_approval_plan(
        self, title: str, directory: str, context: Context, run: CommandRunner, warning: str = ""
    ) -> Plan:
        working_directory = directory or self.kit.paths.home

        async def start_command(context: Context) -> ToolOutput:
            return await run(directory, context)

        async def revise(values: Mapping[str, str]) -> Plan:
            return await replace(self, command=values["command"]).build_plan(context)

        shell_settings = self.kit.settings.current.get_section(SHELL_SECTION)

        def check_preconditions() -> None:
            self.kit.paths.check_not_symlinked(working_directory)
            if self.kit.settings.current.get_section(SHELL_SECTION) != shell_settings:
                raise ToolError("The shell's settings changed after the command was shown. Ask for it again.")

        return Plan(
            title,
            CommandPreview(self.command, self.kit.paths.show(working_directory)),
            start_command,
            # The written paths are unknown in advance, so later calls that touch the directory must wait.
            effects=(Effect(COMMAND, self.command), Effect(WRITE, working_directory, always_ask=True)),
            check=check_preconditions,
            warning=warning,
            fields=(FormField("command", "Command", self.command, "text"),),
            revise=revise,
        )

    async def _run_unsandboxed(self, directory: str, context: Context) -> ToolOutput:
        bash = shutil.which("bash") if os.name == "posix" else None
        command = [bash, "-c", self.command] if bash else self.command
        timeout_seconds = self.kit.settings.current.get_section(SHELL_SECTION).timeout
        working_directory = directory or self.kit.paths.home
        result = await _run_to_completion(
            context,
            lambda: process.run_command(
                command,
                context,
                timeout_seconds,
                environment=subprocesses.build_sanitized_environment(),
                working_directory=working_directory,
            ),
        )
        return ToolOutput(result.format_report(context.max_result_characters), f"exit {result.exit_code}")

    async def _run_and_request_approval(self, directory: str, context: Context) -> ToolOutput:
        """Run the approved command in the sandbox, then request a second approval for its file changes."""
        sandbox_run = await _run_to_completion(context, lambda: self._run_in_sandbox(directory, context))
        if not sandbox_run.proposal.changes:
            return _build_output(sandbox_run, context.max_result_characters)
        plan = await run_in_thread(self._build_apply_plan, directory, sandbox_run, context)
        try:
            return await context.request_approval(plan)
        except ToolError as error:
            report = sandbox_run.result.format_report(context.max_result_characters, sandbox_run.model_notices)
            raise type(error)(f"The command ran, but its file changes were not applied. {error}\n{report}") from None

    def _run_in_sandbox(self, directory: str, context: Context) -> SandboxRun:
        assert self.sandbox
        granted_directories = [
            grant.target
            for grant in self._get_chat_grants(context).list_grants()
            if grant.kind in ("read", "write") and grant.target
        ]
        limits = self.kit.settings.current.get_section(SHELL_SECTION)
        return self.sandbox.run_staged(
            self.command, directory, granted_directories, has_network=self.has_network, context=context, limits=limits
        )

    def _build_apply_plan(self, directory: str, sandbox_run: SandboxRun, context: Context) -> Plan:
        max_characters = context.max_result_characters
        files = self.kit.files
        proposal = sandbox_run.proposal
        display_path = self.kit.paths.show(directory)
        title = f"Apply the changes from: {shorten(self.command, 60, placeholder='…')}"
        if not proposal.changes:
            return Plan(
                title,
                CommandPreview(self.command, display_path),
                lambda context: _build_output(sandbox_run, max_characters),
            )

        def check_preconditions() -> None:
            files.check(proposal.get_steps())
            proposal.check_preconditions()

        def run(context: Context) -> ToolOutput:
            if steps := proposal.get_steps(context.skipped_rows):
                files.apply(context, title, steps)
            return _build_output(sandbox_run, max_characters, context.skipped_rows)

        summary = [
            f"{proposal.format_summary()} in {display_path}. Exit status {sandbox_run.result.exit_code}.",
            *sandbox_run.user_notices,
        ]
        if self.command not in title:
            summary.append("Command: " + self.command.replace("\n", " ↵ "))
        preview = ChangeListPreview(
            escape_single_line(" ".join(summary)), tuple(change.row for change in proposal.changes)
        )
        all_steps = proposal.get_steps()
        effects = (*proposal.effects, *get_trash_effects(files.journal, context, all_steps))
        return files.add_warnings(Plan(title, preview, run, effects=effects, check=check_preconditions), all_steps)


def _build_output(
    sandbox_run: SandboxRun, max_characters: int, skipped_rows: frozenset[int] = frozenset()
) -> ToolOutput:
    result = sandbox_run.result
    proposal = sandbox_run.proposal
    rows = [change.row for change in proposal.get_selected_changes(skipped_rows)]
    applied_lines = [f"{row.group}: {format_change_row(row)}" for row in rows[:_MAX_REPORTED_ROWS]]
    if len(rows) > _MAX_REPORTED_ROWS:
        applied_lines.append(f"In all: {proposal.format_summary(skipped_rows)}.")
    summary = f"exit {result.exit_code}" + (f", {proposal.format_summary(skipped_rows)}" if rows else "")
    return ToolOutput(result.format_report(max_characters, [*applied_lines, *sandbox_run.model_notices]), summary)


async def _run_to_completion[T](context: Context, work: Callable[[], T]) -> T:
    """Run `work` on a thread. On cancellation, wait for it to finish, so that no process outlives the turn."""
    task = asyncio.ensure_future(run_in_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        context.stopped.set()
        await asyncio.gather(task, return_exceptions=True)
        raise
