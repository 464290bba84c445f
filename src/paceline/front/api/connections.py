"""Accepting only as many clients as leave the server some files, which it needs to start a worker."""

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import Callable, Sized
from contextlib import suppress
from typing import NoReturn

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from paceline.core.errors import UnavailableError
from paceline.front.api.errors import error_body

log = logging.getLogger(__name__)

_MOST_FILES = 2**16
_BACKLOG = 4096  # clients that the system holds until they are accepted
_PAUSE_SECONDS = 0.02


def allow_more_files() -> int:
    """Raises this process's limit on open files as far as it may, and returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        if 0 < soft < (wanted := hard if 0 < hard < _MOST_FILES else _MOST_FILES):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return soft if soft > 0 else _MOST_FILES


class Door:
    """The last few places are for telling clients to come back, and for health checks."""

    def __init__(self, connections: Sized, n_files: int) -> None:
        self._connections, self._arriving = connections, set[asyncio.Task[None]]()
        self._n_files, self._most_accepted = n_files, n_files - min(n_files // 4, 96)
        self._most_served = self._most_accepted - min(n_files // 16, 32)

    async def accept(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> NoReturn:
        loop = asyncio.get_running_loop()

        async def connect(client: socket.socket) -> None:
            with suppress(OSError):  # It left, or does not speak TLS.
                if client.family != socket.AF_UNIX:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                await loop.connect_accepted_socket(protocol, client, ssl=tls)

        listener.setblocking(False)
        listener.listen(_BACKLOG)
        while True:
            if len(self._connections) + len(self._arriving) < self._most_accepted:
                with suppress(OSError):
                    client, _ = await loop.sock_accept(listener)
                    task = asyncio.create_task(connect(client))
                    self._arriving.add(task)
                    task.add_done_callback(self._arriving.discard)
                    continue
            await asyncio.sleep(_PAUSE_SECONDS)

    def guarding(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if len(self._connections) <= self._most_served or scope["path"].endswith("/health"):
                return await app(scope, receive, send)
            why = f"there are too many clients for the server's limit of {self._n_files} files (ulimit -n)"
            log.warning("Refused a request: %s", why)
            while (await receive()).get("more_body"):  # Closing on unread bytes would reset the connection.
                pass
            headers = {"Connection": "close", "Retry-After": "1"}
            return await JSONResponse(error_body(UnavailableError(why)), 503, headers)(scope, receive, send)

        return guarded
