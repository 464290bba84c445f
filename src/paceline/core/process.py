"""A worker process, seen from the front."""

import asyncio
import os
import pickle
import signal
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from paceline.core.frames import LENGTH, frame

# A worker whose front has gone may take this long to write its last turns. Another model may need its memory.
FINISHING_SECONDS = 4
_DYING_SECONDS = 30
_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # otherwise an abort first attaches a debugger, which can hang
    "OPENBLAS_NUM_THREADS": "1",  # numpy's idle threads would spin on the compute cores
}
# A thread that waits for another sleeps after about 0.2 ms. OpenMP's default is thirty times as long, and
# when other programs push two threads onto one core, each of a pass's hundreds of waits lasts that long.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "10000"}


class WorkerDied(Exception):
    """The worker process has ended, and the message says how."""


class WorkerProcess:
    def __init__(
        self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer
        self.pid = process.pid

    def send(self, message: object) -> None:
        """Sends a message and never fails. If the worker has died, `receive` reports it."""
        if not self._writer.is_closing():
            self._writer.write(frame(pickle.dumps(message)))

    async def dismiss(self) -> None:
        """Closes its socket, and gives it a moment to end by itself."""
        self._writer.transport.abort()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), FINISHING_SECONDS)

    async def receive(self) -> Any:
        return pickle.loads(await self.receive_bytes())

    async def receive_bytes(self) -> bytes:
        try:
            (size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return await self._reader.readexactly(size)
        except (EOFError, ConnectionError):
            raise WorkerDied(_describe_exit(await self._process.wait())) from None


def worker_environment(users: Mapping[str, str]) -> dict[str, str]:
    """The user's own variables win, and a count of spins would override their policy."""
    return _ENVIRONMENT | ({} if "OMP_WAIT_POLICY" in users else _BRIEF_SPINNING) | dict(users)


@asynccontextmanager
async def start_worker(
    module: str, *descriptors: int, environment: Mapping[str, str] = os.environ
) -> AsyncIterator[WorkerProcess]:
    """Runs a process until the block ends. If the front is killed, the closed socket ends the process."""
    ours, theirs = socket.socketpair()
    with theirs:
        passed = theirs.fileno(), *descriptors
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, *map(str, passed)),
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=passed,
            env=worker_environment(environment),
            start_new_session=True,  # Ctrl-C is for the front alone
        )
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        yield WorkerProcess(process, reader, writer)
    finally:
        writer.transport.abort()
        with suppress(ProcessLookupError):
            process.kill()
        with suppress(TimeoutError):  # a driver can hold on to a process that has been killed
            await asyncio.wait_for(process.wait(), _DYING_SECONDS)


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return (
        f"died of signal {-status} ({signal.strsignal(-status)})"
        if status < 0
        else f"exited with status {status}"
    )
