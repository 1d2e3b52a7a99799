"""The stdio transport. Unlike the SDK's, it limits message size and applies backpressure to excessive output."""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from desktop.agent.messages import replace_lone_surrogates
from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.mcp.transport.output_log import ServerLog
from desktop.tools.mcp.transport.process import SupervisedProcess

MAX_MESSAGE_BYTES = 32_000_000
OVERSIZE_REASON = f"It sent a message of more than {format_size(MAX_MESSAGE_BYTES)}"
# Reading pauses in proportion to the input, so that a verbose server blocks on its pipe and the UI stays responsive.
_PAUSE_SECONDS_PER_BYTE = 1 / 8_000_000
_PAUSE_SECONDS_PER_MESSAGE = 1 / 2000
_MAX_MESSAGES_PER_READ = 200  # beyond this count, `_DROPPABLE_METHODS` are dropped
_DROPPABLE_METHODS = ("notifications/progress", "notifications/message")


class _StdioServerProcess(SupervisedProcess, ObjectStream[SessionMessage]):
    def __init__(self, log: ServerLog, on_disconnect: Callable[[str], None]) -> None:
        super().__init__()
        self.log = log
        self.on_disconnect = on_disconnect
        self._message_queue = asyncio.Queue[SessionMessage]()
        self._partial_line = bytearray()

    async def send(self, item: SessionMessage) -> None:
        if self.stdin.is_closing():
            raise anyio.BrokenResourceError
        self.stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def receive(self) -> SessionMessage:
        try:
            return await self._message_queue.get()
        except asyncio.QueueShutDown:
            raise anyio.EndOfStream from None

    async def send_eof(self) -> None:
        self.stdin.close()

    async def aclose(self) -> None:
        self._message_queue.shutdown()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.log.append_output(self._partial_line)
        self.on_disconnect(f"It ended with status {self.transport.get_returncode()}")
        self._message_queue.shutdown()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.log.append_output(data)
            self._pause_reading(fd, len(data) * _PAUSE_SECONDS_PER_BYTE)
            return
        complete_lines, newline, remainder = data.rpartition(b"\n")
        if newline:
            lines = (self._partial_line + complete_lines).split(b"\n")
            self._partial_line = bytearray()
            self._pause_reading(fd, self._enqueue_lines(lines))
        self._partial_line += remainder
        if len(self._partial_line) > MAX_MESSAGE_BYTES or self.stdin.get_write_buffer_size() > 4 * MAX_MESSAGE_BYTES:
            self._partial_line.clear()
            self.on_disconnect(OVERSIZE_REASON)

    def _enqueue_lines(self, lines: Sequence[bytearray]) -> float:
        """Queue the JSON-RPC messages in `lines`, log the other lines, and return the seconds to pause reading."""
        log_output = bytearray()
        message_count = 0
        for line in lines:
            message = _parse_message(line) if b'"jsonrpc"' in line else None
            if message is None:
                log_output += line + b"\n"
                continue
            message_count += 1
            if message_count <= _MAX_MESSAGES_PER_READ or getattr(message, "method", "") not in _DROPPABLE_METHODS:
                with suppress(asyncio.QueueShutDown):  # the server can still write after aclose
                    self._message_queue.put_nowait(SessionMessage(message))
        self.log.append_output(log_output)
        byte_pause_seconds = (len(log_output) + 8 * len(lines)) * _PAUSE_SECONDS_PER_BYTE
        message_pause_seconds = min(message_count, _MAX_MESSAGES_PER_READ) * _PAUSE_SECONDS_PER_MESSAGE
        return byte_pause_seconds + message_pause_seconds

    def _pause_reading(self, fd: int, seconds: float) -> None:
        if seconds > 0.002:
            pipe: Any = self.transport.get_pipe_transport(fd)
            pipe.pause_reading()
            asyncio.get_running_loop().call_later(seconds, pipe.resume_reading)


@asynccontextmanager
async def open_stdio_transport(
    args: Sequence[str], env: Mapping[str, str], cwd: Path, log: ServerLog, on_disconnect: Callable[[str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """Start the server process and yield its read and write streams. The process is stopped on exit."""
    server = _StdioServerProcess(log, on_disconnect)
    await server.start_process(args, env, cwd)
    try:
        yield server, server
    finally:
        await server.stop_process()


def find_executable(command: str, search_path: str, cwd: Path) -> str:
    """Return the full path of `command`, with blocking I/O. Raise `ToolError` if it or `cwd` does not exist."""
    if not cwd.is_dir():
        raise ToolError(f"Its folder {cwd} does not exist. Change `cwd` in its settings.")
    command = os.path.expanduser(command)
    if executable := shutil.which(str(cwd / command) if os.path.dirname(command) else command, path=search_path):
        return executable
    remedy = {"npx": "Install Node.js", "node": "Install Node.js", "uvx": "Install uv"}.get(command, "Install it")
    if " " in command and not os.path.dirname(command.split()[0]):
        remedy = "Put its arguments in `args`"
    raise ToolError(f"The program {command!r} was not found. {remedy}, or give its whole path.")


def _parse_message(line: bytearray) -> Any:
    with suppress(ValueError):
        return jsonrpc_message_adapter.validate_json(line, by_name=False)
    # Repair lone surrogates and invalid UTF-8, because a dropped response would leave its call waiting.
    with suppress(ValueError, RecursionError):
        data = replace_lone_surrogates(json.loads(line.decode("utf-8-sig", "replace")))
        return jsonrpc_message_adapter.validate_python(data, by_name=False)
    return None
