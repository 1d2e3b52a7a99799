"""A limit on concurrent requests that adapts to the provider's rate limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class AdaptiveLimiter:
    """Starts with one request, so that a wrong key or option fails once. Each success then allows one more."""

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._limit = 1.0
        self._active_count = 0
        self._has_been_throttled = False
        self._condition = asyncio.Condition()

    def reduce_limit(self) -> None:
        self._limit = max(1, self._limit / 2)
        self._has_been_throttled = True

    def raise_limit(self) -> None:
        increment = 1 / self._limit if self._has_been_throttled else 3
        self._limit = min(self._max_concurrency, self._limit + increment)

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        async with self._condition:
            await self._condition.wait_for(lambda: self._active_count < int(self._limit))
            self._active_count += 1
        try:
            yield
        finally:
            self._active_count -= 1
            async with self._condition:
                self._condition.notify_all()
