"""Runs a command with time and output limits, streams its output, and kills its process tree afterwards."""

import codecs
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

lazy import psutil

from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.common.formatting import format_count, format_size

MAX_OUTPUT_BYTES = 1_900_000  # small enough for `read_more` to return all of it
_TAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    output: str

    def format_report(self, max_characters: int, notes: Sequence[str] = ()) -> str:
        """Return the result as text for the model.

        If it would be truncated at `max_characters`, the tail of the output, which usually states the outcome, is also
        placed first.
        """
        lines = [f"Exit status {self.exit_code}.", *notes]
        if sum(map(len, lines)) + len(self.output) + 100 > max_characters:
            lines += ["The output ends:", self.output[-min(_TAIL_CHARACTERS, max_characters // 4) :]]
        return "\n".join([*lines, f"Output:\n{self.output}" if self.output else "No output."])


def run_command(
    command: str | Sequence[str],
    context: Context,
    timeout_seconds: int,
    environment: Mapping[str, str],
    working_directory: str | None = None,
    descriptors: Sequence[int] = (),
    get_abort_reason: Callable[[], str | None] = lambda: None,
) -> CommandResult:
    """Run `command`, through the system shell if it is a string.

    `get_abort_reason` is polled, and a reason from it kills the command.
    """
    if context.stopped.is_set():
        raise ToolCancelledError("Stopped before the command began.")
    process = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        cwd=working_directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=descriptors,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert process.stdout
    reader = _OutputReader(process.stdout)
    deadline = time.monotonic() + timeout_seconds
    abort_reason: str | None = None
    reader.start()
    # A thread detects the exit immediately, whereas `process.wait(timeout)` polls.
    wait_thread = threading.Thread(target=process.wait, daemon=True)
    wait_thread.start()
    try:
        while wait_thread.is_alive() and not abort_reason:
            wait_thread.join(0.05)
            reader.forward_output(context)
            if context.stopped.is_set():
                raise ToolCancelledError("Stopped. The command and all that it had started were ended.")
            if reader.byte_count > MAX_OUTPUT_BYTES:
                abort_reason = (
                    f"printed more than {format_size(MAX_OUTPUT_BYTES)}. Filter its output with head, tail or grep"
                )
            elif time.monotonic() > deadline:
                abort_reason = (
                    f"ran for over {format_count(timeout_seconds, 'second')}. "
                    f"The user can allow more in Settings, under Shell"
                )
            elif wait_thread.is_alive():
                abort_reason = get_abort_reason()
    finally:
        _kill_process_tree(process)
        wait_thread.join()
        reader.join(1)  # without a sandbox, a detached daemon may keep the pipe open indefinitely
    reader.forward_output(context)
    output = "".join(reader.chunks)
    if abort_reason:
        raise ToolError(
            f"The command was ended because it {abort_reason}. Its output ended:\n{output[-_TAIL_CHARACTERS:]}"
        )
    return CommandResult(process.returncode, output)


class ConsoleDecoder:
    """Incrementally decodes each line as UTF-8 or, if it is invalid, as `console_encoding`.

    cmd.exe writes the OEM code page, while programs such as git write UTF-8 to the same pipe.
    """

    def __init__(self, console_encoding: str) -> None:
        self._console_encoding = console_encoding
        self._partial_line = b""

    def decode(self, data: bytes, final: bool = False) -> str:
        lines = (self._partial_line + data).splitlines(keepends=True)
        self._partial_line = lines.pop() if lines and not final and not lines[-1].endswith(b"\n") else b""
        return "".join(map(self._decode_line, lines)).replace("\r\n", "\n")

    def _decode_line(self, line: bytes) -> str:
        try:
            return line.decode()
        except UnicodeDecodeError:
            return line.decode(self._console_encoding, "replace")


class _OutputReader(threading.Thread):
    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self.chunks: list[str] = []
        self.byte_count = 0
        self._pipe = pipe
        self._forwarded_count = 0

    def run(self) -> None:
        decoder = ConsoleDecoder("oem") if sys.platform == "win32" else codecs.getincrementaldecoder("utf-8")("replace")
        with self._pipe:
            while self.byte_count <= MAX_OUTPUT_BYTES and (chunk := self._pipe.read(1 << 16)):
                self.byte_count += len(chunk)
                self.chunks.append(decoder.decode(chunk))
        self.chunks.append(decoder.decode(b"", final=True))

    def forward_output(self, context: Context) -> None:
        new_chunks = self.chunks[self._forwarded_count :]
        self._forwarded_count += len(new_chunks)
        if text := "".join(new_chunks):
            context.progress(output=text)


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            for tree_process in [parent, *parent.children(recursive=True)]:  # includes those outside its process group
                with suppress(psutil.Error):
                    tree_process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
