"""The front process: it listens, serves until a signal, and leaves nothing behind."""

import asyncio
import errno
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import uvicorn
import uvloop
from starlette.types import ASGIApp

from paceline.core.errors import UsageError
from paceline.core.settings import Settings
from paceline.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 1  # for clients to read that the server is stopping


def serve(settings: Settings) -> None:
    """The port is taken first, so that a clash shows before a long load and `/health` answers during it."""
    with _listen(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        uvloop.run(_run(Supervisor(settings), listener))


async def _run(supervisor: Supervisor, listener: socket.socket) -> None:
    supervising = asyncio.create_task(supervisor.run())
    await _Server(await asyncio.to_thread(_import_app, supervisor), supervising).serve([listener])
    with suppress(asyncio.CancelledError):
        supervising.result()


def _import_app(supervisor: Supervisor) -> ASGIApp:
    """This takes half a second, which the worker can spend on loading."""
    from paceline.api.app import create_app

    return create_app(supervisor)


class _Server(uvicorn.Server):
    """Runs for as long as the supervisor does, in place of uvicorn's loop that polls for a signal."""

    def __init__(self, app: ASGIApp, supervising: asyncio.Task[NoReturn]) -> None:
        super().__init__(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False))
        self._supervising = supervising

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        yield

    async def main_loop(self) -> None:
        await asyncio.wait([self._supervising])
        asyncio.get_running_loop().call_later(FAREWELL_SECONDS, self._hang_up)

    def _stop(self) -> None:
        if not self._supervising.cancelling():
            self._supervising.cancel()

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        return socket.create_server(address, family=family)
    except UnicodeError:
        raise UsageError(f"cannot listen on {host}: it is not a host name") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"port {port} on {host} is in use: choose another with --port") from None
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
