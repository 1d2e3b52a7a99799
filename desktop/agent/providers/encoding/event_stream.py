"""Reading a reply's server-sent events, including the nonstandard forms that compatible servers send."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx2

from desktop.agent.messages import JsonObject
from desktop.agent.providers.errors import StreamError

MAX_EVENT_BYTES = 64 << 20
BATCH_INTERVAL_SECONDS = 0.04


async def read_events(response: httpx2.Response, handle_event: Callable[[JsonObject], bool]) -> bool:
    """Pass each event of `response` to `handle_event`, and return whether the last event arrived."""
    is_complete = False
    if response.headers.get("content-type", "").startswith("application/json"):
        with suppress(ValueError):
            document = json.loads(await response.aread())
            if "choices" in document:  # from a server that does not stream, at least when tools are present
                return handle_event(document) or bool(document["choices"])
            if "error" in document:  # an error despite the status 200
                raise StreamError(document)
    response.headers["content-type"] = "text/event-stream"  # some servers label their stream as plain text
    response.encoding = "utf-8-sig"  # with a byte-order mark, the first event would be lost
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    # WORKAROUND: httpx2 has no hook for transforming a response body, so `response.stream` is wrapped.
    response.stream = _BatchingByteStream(response.stream)
    events: Any = aiter(httpx2.EventSource(response, max_event_size=MAX_EVENT_BYTES))
    async with aclosing(events):
        async for event in events:
            if event.data and (is_complete := event.data.strip() == "[DONE]" or handle_event(json.loads(event.data))):
                break
        # Draining the stream lets the connection be reused. The reply does not depend on it.
        with suppress(Exception):
            async with asyncio.timeout(0.2):
                async for _ in events:
                    pass
    return is_complete


class _BatchingByteStream(httpx2.AsyncByteStream):
    """Reads a long stream once per `BATCH_INTERVAL_SECONDS`: a wakeup per packet costs more than rendering."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        first_chunk_time = 0.0
        blocked_read_count = 0
        read_start_time = time.monotonic()
        async for chunk in self._stream:
            chunk_time = time.monotonic()
            first_chunk_time = first_chunk_time or chunk_time
            # A small chunk after a measurable wait means that the socket buffer was empty.
            was_blocked = chunk_time - read_start_time > 0.0002 and len(chunk) < 4096
            if was_blocked:
                blocked_read_count += 1
            yield chunk
            # The start of a reply is never delayed, so a short reply is not delayed at all.
            if was_blocked and blocked_read_count > 8 and chunk_time - first_chunk_time > 0.1:
                await asyncio.sleep(BATCH_INTERVAL_SECONDS)
            read_start_time = time.monotonic()
        yield b"\n\n"  # some servers leave the last event unterminated

    async def aclose(self) -> None:
        await self._stream.aclose()
