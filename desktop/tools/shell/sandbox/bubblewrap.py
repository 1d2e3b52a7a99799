"""Builds the bubblewrap command line that defines the sandbox's mounts and limits, and runs it."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace

from desktop.agent.approval.policy import is_within_any, is_within_directory
from desktop.agent.tool import Context, ToolError
from desktop.tools.disk.paths import Paths
from desktop.tools.shell import process
from desktop.tools.shell.process import CommandResult
from desktop.tools.shell.sandbox import seccomp
from desktop.tools.shell.sandbox.staging import StagingDirectory

MAX_TMP_BYTES = 1_000_000_000  # size of each tmpfs
MAX_PROCESSES = 2048

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Only the entries that programs need to start are mounted, because the rest of /etc can contain credentials.
_ALLOWED_ETC_ENTRIES = (
    "alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "localtime",
    "os-release", "mime.types", "ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "ca-certificates",
    "crypto-policies", "fonts", "java*", "ImageMagick*", "texmf", "R", "php", "libreoffice",
)  # fmt: skip
# Printed first inside the sandbox. Output without it is an error message from bubblewrap.
_STARTED_SENTINEL = "\x02"
# This shell is PID 1, so when it exits the kernel kills all other processes before bubblewrap returns.
_INIT_SCRIPT = (
    f'ulimit -c 0 -f "$2" -d "$3" -u {MAX_PROCESSES} 2>/dev/null; printf {_STARTED_SENTINEL}; bash -c "$1"; exit'
)


class SandboxStartError(ToolError):
    """The sandbox could not be set up, so the command never ran."""


@dataclass(frozen=True)
class SandboxLayout:
    """The directories and network access that a sandboxed command has."""

    working_directory: str  # writable through an overlay; if empty, the command starts in an empty home directory
    read_only_directories: tuple[str, ...] = ()
    has_network: bool = False

    @property
    def roots(self) -> list[str]:
        return (
            [*self.read_only_directories, self.working_directory]
            if self.working_directory
            else [*self.read_only_directories]
        )


def run_sandboxed(
    paths: Paths, layout: SandboxLayout, staging: StagingDirectory, command: str, context: Context, timeout_seconds: int
) -> CommandResult:
    """Run `command` in bubblewrap, with its writes redirected to `staging`."""

    def forward_output(output: str) -> None:
        context.progress(output=output.removeprefix(_STARTED_SENTINEL))

    max_memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    system_mounts, search_path = _build_system_mounts(paths)
    with tempfile.TemporaryFile(buffering=0) as filter_file:
        filter_file.write(seccomp.build_filter(layout.has_network))
        filter_file.seek(0)
        arguments = [shutil.which("bwrap") or "bwrap", "--unshare-all"]
        if layout.has_network:
            arguments.append("--share-net")
        arguments += ["--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--seccomp", str(filter_file.fileno())]
        arguments += [
            "--die-with-parent",
            "--as-pid-1",
            *system_mounts,
            *_build_directory_mounts(paths.home, layout, staging),
        ]
        arguments += [
            "--",
            "bash",
            "-c",
            _INIT_SCRIPT,
            "sayso",
            command,
            str(staging.max_bytes // 1024 + 1),
            str(max_memory_bytes // 1024),
        ]
        environment = {
            "PATH": search_path,
            "HOME": paths.home,
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "XDG_CACHE_HOME": "/tmp/.cache",
            "UserInstallation": "file:///tmp/.libreoffice",  # LibreOffice exits if it cannot write its profile
            "npm_config_cache": "/tmp/.cache/npm",
            "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",  # the working directory is a mount of its own
            "GIT_OPTIONAL_LOCKS": "0",  # otherwise `git status` rewrites the index, which needs approval
            "PYTHONUNBUFFERED": "1",
        }
        streaming_context = replace(context, progress=forward_output)
        result = process.run_command(
            arguments,
            streaming_context,
            timeout_seconds,
            environment=environment,
            working_directory="/",
            descriptors=[filter_file.fileno()],
            get_abort_reason=staging.get_quota_violation,
        )
    if _STARTED_SENTINEL not in result.output:
        raise SandboxStartError(result.output.strip() or f"bwrap ended with status {result.exit_code}")
    return CommandResult(result.exit_code, result.output.replace(_STARTED_SENTINEL, "", 1))


def _build_system_mounts(paths: Paths) -> tuple[list[str], str]:
    """Return the mount arguments for installed programs, and the `PATH` to use in the sandbox."""
    path_entries = [
        entry for entry in os.get_exec_path() if os.path.isabs(entry) and not paths.get_protection_reason(entry)
    ]
    opt_directories = {"/".join(entry.split("/")[:3]) for entry in path_entries if entry.startswith("/opt/")}
    mounted_paths = [
        *_SYSTEM_DIRECTORIES,
        *sorted(opt_directories),
        *(path for name in _ALLOWED_ETC_ENTRIES for path in glob.glob(f"/etc/{name}")),
    ]
    arguments = []
    for path in filter(os.path.exists, mounted_paths):
        is_system_symlink = path in _SYSTEM_DIRECTORIES and os.path.islink(path)
        arguments += ["--symlink", os.readlink(path), path] if is_system_symlink else ["--ro-bind", path, path]
    # Sayso's interpreter is a protected path, but stays visible because it is often the system Python.
    interpreter = os.path.realpath(sys.executable)
    masked_paths = [
        path
        for path in paths.secret_paths
        if is_within_any(path, mounted_paths) and os.path.realpath(path) != interpreter
    ]
    for secret_path in _get_outermost_directories(list(filter(os.path.exists, masked_paths))):
        is_directory = os.path.isdir(secret_path)
        arguments += (
            ["--tmpfs", secret_path, "--remount-ro", secret_path]
            if is_directory
            else ["--ro-bind", os.devnull, secret_path]
        )
    return arguments, os.pathsep.join(dict.fromkeys([*path_entries, "/usr/local/bin", "/usr/bin", "/bin"]))


def _build_directory_mounts(home: str, layout: SandboxLayout, staging: StagingDirectory) -> list[str]:
    """Return the mount arguments for `layout`.

    Only the working directory and temporary directories are writable, so that other writes fail instead of being
    silently lost.
    """
    arguments = ["--proc", "/proc", "--dev", "/dev"]
    for tmpfs_path in ("/tmp", "/dev/shm"):
        arguments += ["--size", str(min(MAX_TMP_BYTES, staging.max_bytes)), "--tmpfs", tmpfs_path]
    read_only_mounts = ["/proc", "/dev", "/"]
    if home != "/" and not is_within_any(home, layout.roots):
        arguments += ["--tmpfs", home]
        read_only_mounts.append(home)
    # Read-only directories also use overlays, because a socket or FIFO seen through one is disconnected from the host.
    for directory in layout.roots:
        arguments += ["--overlay-src", directory, "--overlay-src", staging.get_mask_path(directory)]
        arguments += (
            ["--overlay", staging.upper_directory, staging.work_directory]
            if directory == layout.working_directory
            else ["--ro-overlay"]
        )
        arguments.append(directory)
    return [
        *arguments,
        *(argument for path in read_only_mounts for argument in ("--remount-ro", path)),
        "--chdir",
        layout.working_directory or home,
    ]


def build_layout(directory: str, granted_directories: Sequence[str], has_network: bool) -> SandboxLayout:
    """Return a layout with `directory` writable and the other `granted_directories` read-only."""
    read_only_directories = [
        candidate
        for candidate in _get_outermost_directories(granted_directories)
        if not (directory and is_within_directory(candidate, directory))
    ]
    return SandboxLayout(directory, tuple(read_only_directories), has_network)


def _get_outermost_directories(directories: Sequence[str]) -> list[str]:
    outermost: list[str] = []
    for directory in sorted(directories):
        if not is_within_any(directory, outermost):
            outermost.append(directory)
    return outermost
