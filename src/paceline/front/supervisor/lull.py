"""The times in which no request uses any of the server's models."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Lull:
    """A router's models share one, since they share the machine."""

    def __init__(self) -> None:
        self.has_ended, self._has_begun = asyncio.Event(), asyncio.Event()
        self._has_begun.set()
        self._n_requests, self._since = 0, time.monotonic()

    @property
    def seconds(self) -> float:
        """How long the present one has lasted."""
        return 0 if self._n_requests else time.monotonic() - self._since

    @contextmanager
    def broken(self) -> Iterator[None]:
        self._n_requests += 1
        self._has_begun.clear()
        self.has_ended.set()
        try:
            yield
        finally:
            self._n_requests -= 1
            if not self._n_requests:
                self._since = time.monotonic()
                self.has_ended.clear()
                self._has_begun.set()

    async def begun(self) -> None:
        await self._has_begun.wait()

    async def lasts(self, seconds: float) -> bool:
        """Waits until the present one has lasted this long, or has ended. Returns whether it goes on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds - self.seconds):
                await self.has_ended.wait()
                return False
        return not self._n_requests
