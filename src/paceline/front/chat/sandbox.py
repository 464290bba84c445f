"""Templates come from downloaded files, so they run in a process that is bounded in time and memory.

Jinja's own sandbox keeps them from Python, but not from looping for ever or filling the memory. In case
one gets out of that, the process is given no secret, and the front reads its results as data.
"""

import asyncio
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import TypeVar

from paceline.core.errors import PacelineError, RequestError, UnavailableError
from paceline.core.frames import Front
from paceline.core.process import WorkerDied, WorkerProcess, start_worker
from paceline.front.chat.results import read_result, write_result

T = TypeVar("T")

MOST_SECONDS, MOST_BYTES = 10, 2**30
_GRACE_SECONDS = 5  # extra time for the process to start, and for its own alarm to ring
_SLOW_SECONDS, _STARTING_SECONDS, _MOST_SPARES = 0.2, 1, 3
_INHERITED = (  # what Python needs to start, and a template to tell the date
    *("HOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TZDIR"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONUTF8"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
)


class Sandbox:
    """Runs tasks in a process, which starts when first needed and again after a template has killed it."""

    def __init__(self) -> None:
        self._process: WorkerProcess | None = None
        self._resources, self._turn = AsyncExitStack(), asyncio.Lock()

    @property
    def has_process(self) -> bool:
        return self._process is not None

    async def run(self, task: Callable[[], T]) -> T:
        """Runs the task in the sandbox. It must be picklable, and its result fit `write_result`."""
        async with self._turn:
            result = await self._outcome(task)
        if isinstance(result, PacelineError):
            raise result
        return result

    async def _outcome(self, task: Callable[[], T]) -> T | PacelineError:
        """Tries twice if the process is an old one, which may have been killed or frozen while idle."""
        for _ in range(2 if self._process else 1):
            started = time.monotonic()
            try:
                return await self._try(task)
            except TimeoutError:
                continue
            except OSError as error:
                return UnavailableError(
                    f"no process could be started for the chat template: {error.strerror}"
                )
            except WorkerDied:
                if time.monotonic() - started >= MOST_SECONDS:
                    break
        limits = f"{MOST_SECONDS} seconds and {MOST_BYTES >> 20} MiB"
        return RequestError(f"the model's chat template did not finish within {limits}")

    async def _try(self, task: Callable[[], T]) -> T | PacelineError:
        try:
            self._process = self._process or await self._start()
            self._process.send((task, MOST_SECONDS))
            written = await asyncio.wait_for(self._process.receive_bytes(), MOST_SECONDS + _GRACE_SECONDS)
            result: T | PacelineError = read_result(written)
        except BaseException:
            await self.aclose()
            raise
        return result

    async def _start(self) -> WorkerProcess:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return await self._resources.enter_async_context(start_worker(__name__, environment=environment))

    async def aclose(self) -> None:
        self._process, resources, self._resources = None, self._resources, AsyncExitStack()
        await resources.aclose()


class Sandboxes:
    """Runs tasks in one sandbox. While a slow task has that, a few others get a sandbox each."""

    def __init__(self) -> None:
        self._usual, self._line, self._changed = Sandbox(), asyncio.Lock(), asyncio.Event()
        self._is_busy = self._is_slow = False
        self._n_spares = 0

    async def run(self, task: Callable[[], T]) -> T:
        async with self._line:
            while self._is_busy and not (self._is_slow and self._n_spares < _MOST_SPARES):
                self._changed.clear()
                await self._changed.wait()
        try:
            return await (self._run_in_a_spare if self._is_busy else self._run_in_the_usual)(task)
        finally:
            self._changed.set()

    async def _run_in_the_usual(self, task: Callable[[], T]) -> T:
        def become_slow() -> None:
            self._is_slow = True
            self._changed.set()

        seconds = _SLOW_SECONDS + _STARTING_SECONDS * (not self._usual.has_process)
        timer, self._is_busy = asyncio.get_running_loop().call_later(seconds, become_slow), True
        try:
            return await self._usual.run(task)
        finally:
            timer.cancel()
            self._is_busy = self._is_slow = False

    async def _run_in_a_spare(self, task: Callable[[], T]) -> T:
        self._n_spares += 1
        try:
            async with aclosing(Sandbox()) as spare:
                return await spare.run(task)
        finally:
            self._n_spares -= 1

    async def aclose(self) -> None:
        await self._usual.aclose()


def main() -> None:
    front = Front(int(sys.argv[1]))
    with suppress(ValueError):  # a lower limit is in force, or the system has none
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    while True:
        task, seconds = front.receive()
        signal.alarm(seconds)  # with no handler, it ends the process
        try:
            result = task()
        except PacelineError as error:
            result = error
        except RecursionError:
            result = RequestError("the request is nested too deeply")
        signal.alarm(0)
        front.send_bytes(write_result(result))


if __name__ == "__main__":
    main()
