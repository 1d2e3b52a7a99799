"""Converts Office files with an installed LibreOffice, in a sandbox with no network and none of the user's files."""

import glob
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from desktop.agent.tool import ToolCancelledError, ToolError
from desktop.tools.documents.base.file_types import get_extension

TIMEOUT_SECONDS = 180
_POLL_INTERVAL_SECONDS = 0.05
_MACOS_EXECUTABLE = "/Applications/LibreOffice.app/Contents/MacOS/soffice"
_LINUX_SYSTEM_PATHS = (
    "/usr", "/bin", "/lib", "/lib64", "/nix/store", "/var/cache/fontconfig", "/etc/alternatives", "/etc/fonts",
    "/etc/ld.so.cache", "/etc/libreoffice", "/etc/localtime", "/etc/passwd", "/etc/papersize",
)  # fmt: skip
_MACOS_PROFILE = """(version 1) (allow default)
(deny network-outbound (remote ip)) (deny network-inbound (local ip)) (deny appleevent-send) (deny lsopen)
(deny file-read-data file-write* (subpath "/Users") (subpath "/Volumes"))
(allow file-read-data file-write* (subpath (param "DIRECTORY")))"""
_SETTINGS = (
    ("Common/Security/Scripting", "DisableMacrosExecution", "true"),
    ("Common/Security/Scripting", "MacroSecurityLevel", "3"),
    ("Common/Security/Scripting", "BlockUntrustedRefererLinks", "true"),
    ("Common/Security/Scripting", "DisableActiveContent", "true"),
    ("Calc/Content/Update", "Link", "1"),  # never
    ("Writer/Content/Update", "Link", "0"),  # never
)

logger = logging.getLogger(__name__)


def find_libreoffice() -> str | None:
    """Return the real path of LibreOffice, or None if it is not installed or cannot be sandboxed on this system."""
    if sys.platform == "darwin":
        return shutil.which(_MACOS_EXECUTABLE)
    candidates = filter(None, [shutil.which("soffice"), *glob.glob("/opt/libreoffice*/program/soffice")])
    executable = next(candidates, None)
    return os.path.realpath(executable) if executable and shutil.which("bwrap") else None


def convert_with_libreoffice(data: bytes, name: str, extension: str, stop_event: threading.Event) -> bytes | None:
    """Return the file `data` in the format of `extension`, or None if LibreOffice is unavailable or fails."""
    if not (executable := find_libreoffice()):
        return None
    with tempfile.TemporaryDirectory(prefix="sayso-convert-") as temporary_directory:
        directory = Path(temporary_directory).resolve()
        # A fixed name cannot be mistaken for an option or a URL.
        (input_path := directory / f"document{get_extension(name)}").write_bytes(data)
        _write_profile(directory / "profile")
        command = [
            *_build_sandbox_command(executable, str(directory)),
            *(executable, f"-env:UserInstallation={(directory / 'profile').as_uri()}", "--headless", "--norestore"),
            *("--convert-to", _get_export_filter(extension), "--outdir", str(directory / "output"), str(input_path)),
        ]
        _run_process(command, directory, stop_event)
        output_path = directory / "output" / f"document{extension}"
        if output_path.is_file() and output_path.resolve() == output_path:
            return output_path.read_bytes()
    logger.warning("LibreOffice produced no %s output", extension)
    return None


def _get_export_filter(extension: str) -> str:
    if extension != ".pdf":
        return extension.removeprefix(".")
    # LibreOffice substitutes the PDF filter of the document's own application.
    return 'pdf:writer_pdf_Export:{"UseTaggedPDF":{"type":"boolean","value":"true"}}'


def _write_profile(directory: Path) -> None:
    items = "".join(
        f'<item oor:path="/org.openoffice.Office.{path}"><prop oor:name="{key}"><value>{value}</value></prop></item>'
        for path, key, value in _SETTINGS
    )
    (directory / "user").mkdir(parents=True)
    (directory / "user" / "registrymodifications.xcu").write_text(
        f'<oor:items xmlns:oor="http://openoffice.org/2001/registry">{items}</oor:items>', "utf-8"
    )


def _build_sandbox_command(executable: str, directory: str) -> list[str]:
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-D", f"DIRECTORY={directory}", "-p", _MACOS_PROFILE]
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
    command += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in (*_LINUX_SYSTEM_PATHS, os.path.dirname(executable)):
        command += ["--ro-bind-try", path, path]
    if executable.startswith("/opt/"):
        command += ["--ro-bind", *[str(Path(executable).parents[1])] * 2]
    user_fonts = os.path.expanduser("~/.local/share/fonts")
    return [*command, "--bind", directory, directory, "--ro-bind-try", user_fonts, f"{directory}/.fonts", "--"]


def _run_process(command: list[str], directory: Path, stop_event: threading.Event) -> None:
    environment = {"HOME": str(directory), "PATH": os.defpath, "LANG": os.environ.get("LANG", "C.UTF-8")}
    deadline = time.monotonic() + TIMEOUT_SECONDS
    null = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=directory, env=environment, stdin=null, stdout=null, stderr=null) as process:
        try:
            while process.poll() is None:
                if stop_event.wait(_POLL_INTERVAL_SECONDS):
                    raise ToolCancelledError("Stopped. Nothing was saved.")
                if time.monotonic() > deadline:
                    raise ToolError(f"LibreOffice took over {TIMEOUT_SECONDS} seconds, the limit. Use a smaller file.")
        finally:
            process.kill()
