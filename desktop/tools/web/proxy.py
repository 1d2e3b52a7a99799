"""A loopback SOCKS5 proxy that applies `AddressGuard` to every connection that the browser makes."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from desktop.agent.tool import ToolError
from desktop.tools.web.addresses import AddressGuard

MAX_TRAFFIC_BYTES = 100_000_000  # for one page and all its subresources
_NO_AUTH_REPLY = b"\5\0"
_CONNECT_COMMAND = 1
_DOMAIN_ADDRESS_TYPE = 3
_ADDRESS_SIZES = {1: 4, 4: 16}  # bytes by SOCKS address type: IPv4 and IPv6
_GRANTED_REPLY = b"\5\0\0\1" + bytes(6)
_DENIED_REPLY = b"\5\2\0\1" + bytes(6)


@asynccontextmanager
async def run_guarded_proxy(guard: AddressGuard) -> AsyncIterator[int]:
    """Run the proxy for the duration of the context and yield its port."""
    proxy = _SocksProxy(guard)
    server = await asyncio.start_server(proxy.accept_client, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in proxy.tasks:
            task.cancel()
        await asyncio.gather(*proxy.tasks, return_exceptions=True)


class _SocksProxy:
    def __init__(self, guard: AddressGuard) -> None:
        self.guard = guard
        self.tasks: set[asyncio.Task[None]] = set()
        self.transferred_bytes = 0

    def accept_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve_client(reader, writer))
        self.tasks.add(task)
        task.add_done_callback(lambda _: writer.close())

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            try:
                upstream_reader, upstream_writer = await self._connect_upstream(
                    *await _read_connect_request(reader, writer)
                )
            except ToolError, ValueError:
                writer.write(_DENIED_REPLY)
                return
            with closing(upstream_writer):
                writer.write(_GRANTED_REPLY)
                await asyncio.gather(
                    self._relay_stream(reader, upstream_writer), self._relay_stream(upstream_reader, writer)
                )

    async def _connect_upstream(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in await self.guard.resolve_allowed_addresses(host, port):
            with suppress(OSError):
                async with asyncio.timeout(8):
                    return await asyncio.open_connection(address, port)
        raise ToolError(f"{host} cannot be reached.")

    async def _relay_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            while (data := await reader.read(1 << 16)) and self.transferred_bytes < MAX_TRAFFIC_BYTES:
                self.transferred_bytes += len(data)
                writer.write(data)
                await writer.drain()


async def _read_connect_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    _, method_count = await reader.readexactly(2)
    await reader.readexactly(method_count)
    writer.write(_NO_AUTH_REPLY)
    _, command, _, address_type = await reader.readexactly(4)
    if command != _CONNECT_COMMAND or address_type not in (_DOMAIN_ADDRESS_TYPE, *_ADDRESS_SIZES):
        raise ValueError(f"unsupported SOCKS command {command} or address type {address_type}")
    address_bytes = await reader.readexactly(_ADDRESS_SIZES.get(address_type) or ord(await reader.readexactly(1)))
    host = (
        address_bytes.decode("ascii")
        if address_type == _DOMAIN_ADDRESS_TYPE
        else str(ipaddress.ip_address(address_bytes))
    )
    return host, int.from_bytes(await reader.readexactly(2))
