"""Runs a command in the sandbox and collects its output and proposed file changes."""

import os
import platform
import shutil
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from desktop.agent.approval.policy import is_within_any, is_within_directory
from desktop.agent.tool import Context, ToolError
from desktop.tools.disk.paths import Paths
from desktop.tools.shell.process import CommandResult
from desktop.tools.shell.sandbox import bubblewrap, seccomp
from desktop.tools.shell.sandbox.bubblewrap import SandboxLayout, SandboxStartError
from desktop.tools.shell.sandbox.git_mask import GitIndexMask
from desktop.tools.shell.sandbox.masking import mounts
from desktop.tools.shell.sandbox.masking.secret_scanner import SecretFileScanner
from desktop.tools.shell.sandbox.overlay import OverlayDiff, format_name_list
from desktop.tools.shell.sandbox.proposal import ChangeProposal
from desktop.tools.shell.sandbox.staging import StagingDirectory, remove_stale_directories
from desktop.tools.shell.settings import ShellSettings

_COMMAND_NOT_FOUND_EXIT_CODE = 127  # bash's status for a missing program
_MISSING_PROGRAM_HINT = (
    "A program installed in the home folder (by pyenv, uv, nvm, conda or rustup, also a virtual environment's Python)"
    " is missing here until the user grants its folder in Settings."
)


@dataclass(frozen=True)
class SandboxRun:
    """The outcome of a sandboxed command whose changes have not been applied yet."""

    result: CommandResult
    user_notices: tuple[str, ...]  # shown in the approval request
    # `user_notices` plus hints for the model.
    model_notices: tuple[str, ...]
    proposal: ChangeProposal
    staging: StagingDirectory  # this reference keeps the staged files on disk


class Sandbox:
    """Runs commands on an overlay of their working directory, with secret files hidden."""

    def __init__(self, paths: Paths, data_directory: Path) -> None:
        self.paths = paths
        self.data_directory = data_directory
        self.secret_scanner = SecretFileScanner(paths, data_directory / "hidden.json")
        self._staging_directories = weakref.WeakSet[StagingDirectory]()
        for parent in self._get_staging_parents():
            remove_stale_directories(parent)

    def close(self) -> None:
        self.secret_scanner.close()
        # A command that still awaits approval runs again when its chat is reopened.
        for staging in list(self._staging_directories):
            staging.schedule_removal()

    def probe_support(self) -> str | None:
        """Run a test command. Return the cause and remedy if it fails, or None if the sandbox works."""
        if platform.machine() not in seccomp.SYSCALLS_BY_ARCHITECTURE:
            return f"Sayso has no sandbox for {platform.machine()} processors."
        try:
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = os.path.realpath(temporary_directory)
                os.mkdir(os.path.join(directory, "old"))
                result, staging = self._run_in_overlay(
                    "rmdir old && mkdir old",
                    SandboxLayout(directory),
                    frozenset(),
                    context=Context(),
                    limits=ShellSettings(),
                )
                staging.schedule_removal()
            error_output = result.output if result.exit_code else ""
        except (ToolError, OSError) as error:
            error_output = str(error)
        if not error_output:
            return None
        if "Unknown option" in error_output:
            return "This bubblewrap is too old to make overlays. Install version 0.11 or later."
        remedy = "It needs user namespaces, which AppArmor or a container may forbid, and Linux 5.11 or later."
        return f"Bubblewrap cannot make a sandbox here ({error_output.strip()}). {remedy}"

    def prescan_directories(self, directories: Sequence[str], context: Context) -> None:
        """Scan `directories` for secret files in advance, so that the first command starts sooner."""
        self.secret_scanner.find_secret_paths(
            [directory for directory in directories if self._is_mountable(directory)], context
        )

    def run_staged(
        self,
        command: str,
        directory: str,
        granted_directories: Sequence[str],
        has_network: bool,
        context: Context,
        limits: ShellSettings,
    ) -> SandboxRun:
        """Run `command` in `directory`, with the other `granted_directories` read-only, and stage its writes."""
        if directory and (nested_mounts := mounts.list_nested_mounts(directory)):
            reason = (
                f"{self.paths.show(directory)} has another disk mounted in it, at {self.paths.show(nested_mounts[0])}"
            )
            raise ToolError(f"{reason}, so a command cannot be rehearsed there. Give a folder further down as cwd.")
        layout = bubblewrap.build_layout(
            directory, [candidate for candidate in granted_directories if self._is_mountable(candidate)], has_network
        )
        hidden_paths = self.secret_scanner.find_secret_paths(layout.roots, context)
        if directory in hidden_paths:
            raise ToolError(f"{self.paths.show(directory)} cannot be listed. Check its permissions.")
        layout = replace(
            layout,
            read_only_directories=tuple(
                candidate for candidate in layout.read_only_directories if candidate not in hidden_paths
            ),
        )
        start_time_ns = time.time_ns()
        git_mask = GitIndexMask(layout.roots, hidden_paths)
        try:
            result, staging = self._run_in_overlay(
                command, layout, hidden_paths, context=context, limits=limits, replacements=git_mask.replacements
            )
        except SandboxStartError:  # some filesystems, such as FAT, cannot be overlay layers
            layout = replace(layout, read_only_directories=())
            git_mask = GitIndexMask(layout.roots, hidden_paths)
            try:
                result, staging = self._run_in_overlay(
                    command, layout, hidden_paths, context=context, limits=limits, replacements=git_mask.replacements
                )
            except SandboxStartError as error:
                raise ToolError(f"No sandbox could be made for {self.paths.show(directory)} ({error}).") from None
        if self.secret_scanner.find_secret_paths(layout.roots, context) - hidden_paths:
            raise ToolError("A secret file appeared while the command ran, so its result was dropped. Run it again.")
        if violation := staging.get_quota_violation(has_exited=True):
            raise ToolError(f"Nothing was changed, because the command {violation}.")
        git_mask.clear_flags(staging.upper_directory, directory)
        overlay = OverlayDiff(
            self.paths, directory, staging, hidden_paths=hidden_paths, start_time_ns=start_time_ns, context=context
        )
        proposal = ChangeProposal(overlay, context)
        user_notices, model_notices = self._format_notices(
            command, result, overlay, proposal=proposal, git_mask=git_mask, hidden_paths=hidden_paths
        )
        if result.exit_code == _COMMAND_NOT_FOUND_EXIT_CODE:
            model_notices.append(_MISSING_PROGRAM_HINT)
        if unmounted_directories := [
            granted_path
            for granted_path in granted_directories
            if os.path.isdir(granted_path) and not is_within_any(granted_path, layout.roots)
        ]:
            model_notices.append(
                f"The sandbox could not show: {format_name_list(map(self.paths.show, unmounted_directories))}."
            )
        return SandboxRun(result, tuple(user_notices), tuple(model_notices), proposal=proposal, staging=staging)

    def _format_notices(
        self,
        command: str,
        result: CommandResult,
        overlay: OverlayDiff,
        *,
        proposal: ChangeProposal,
        git_mask: GitIndexMask,
        hidden_paths: frozenset[str],
    ) -> tuple[list[str], list[str]]:
        """Return the notices about skipped changes and hidden files, for the user and for the model."""
        directory = overlay.directory
        user_notices = overlay.format_skip_notices()
        secret_paths = (
            [
                path
                for path in hidden_paths
                if is_within_directory(path, directory) and not self.paths.get_protection_reason(path)
            ]
            if directory
            else []
        )
        secret_names = format_name_list(map(overlay.get_relative_path, secret_paths))
        creates_files = any(change.row.group == "Created" for change in proposal.changes)
        if secret_paths and creates_files:
            user_notices.append(
                f"Hidden from the command, so not copied, archived or updated in a commit: {secret_names}."
            )
        if git_mask.outdated_names:
            outdated_names = format_name_list(git_mask.outdated_names)
            user_notices.append(
                f"Git now has another version, or none, of these hidden files, which stay as they are: "
                f"{outdated_names}."
            )
        if git_mask.unsupported_paths and "git" in command:
            index_paths = format_name_list(map(self.paths.show, git_mask.unsupported_paths))
            user_notices.append(
                f"Git may take hidden files for deleted, because this index is split or unreadable: {index_paths}."
            )
        model_notices = list(user_notices)
        may_need_hidden_files = result.exit_code or any(
            os.path.basename(path) in result.output for path in secret_paths[:100]
        )
        if secret_paths and may_need_hidden_files and not creates_files:
            model_notices.append(f"Hidden from commands, as they may hold secrets: {secret_names}. They still exist.")
        return user_notices, model_notices

    def _is_mountable(self, directory: str) -> bool:
        # A symlink may have replaced the directory since it was granted.
        is_real_directory = os.path.isdir(directory) and os.path.realpath(directory) == directory
        return (
            is_real_directory
            and not self.paths.get_protection_reason(directory)
            and not mounts.list_nested_mounts(directory)
        )

    def _get_staging_parents(self) -> list[str]:
        """Return the candidate parents of a staging directory, fastest first. An overlay on disk waits for syncs."""
        parents = ("/dev/shm", str(self.data_directory), "/var/tmp", tempfile.gettempdir())
        return [os.path.realpath(parent) for parent in parents if os.access(parent, os.W_OK)]

    def _run_in_overlay(
        self,
        command: str,
        layout: SandboxLayout,
        hidden_paths: frozenset[str],
        context: Context,
        limits: ShellSettings,
        *,
        replacements: Mapping[str, bytes] = frozendict(),
    ) -> tuple[CommandResult, StagingDirectory]:
        # Overlay layers cannot be nested, and the upper layer cannot itself be on an overlay.
        parents = [parent for parent in self._get_staging_parents() if not is_within_any(parent, layout.roots)]
        if not (parents := [parent for parent in parents if mounts.supports_overlay_writes(parent)]):
            raise SandboxStartError("there is no local disk, outside the folders shown, to take the command's writes")
        max_bytes = limits.disk_mb * 1_000_000
        # Choose the first candidate with twice the quota free, or else the one with the most free space.
        parent = max(parents, key=lambda parent: min(shutil.disk_usage(parent).free, 2 * max_bytes))
        staging = StagingDirectory(parent, max_bytes)
        self._staging_directories.add(staging)
        staging.create_whiteouts(
            layout.roots,
            [path for path in hidden_paths if is_within_any(path, layout.roots)],
            replacements,
        )
        if layout.working_directory:
            shutil.copymode(layout.working_directory, staging.upper_directory)
        return bubblewrap.run_sandboxed(
            self.paths, layout, staging, command=command, context=context, timeout_seconds=limits.timeout
        ), staging
