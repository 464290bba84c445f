"""The front process: it listens, serves until a signal, and leaves nothing behind."""

import asyncio
import gc
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import uvicorn
import uvloop
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from paceline.core.settings import Settings
from paceline.front.api.listeners import listening, tls_context
from paceline.front.supervisor.listing import Catalog
from paceline.front.supervisor.router import Router

SHUTDOWN_GRACE_SECONDS = 1  # clients get this long to read that the server is stopping


def serve(settings: Settings, catalog: Catalog | None) -> None:
    """Serves until a signal.

    The port is taken first, so that a clash shows before a long load and `/health` answers during it.
    """
    router, tls = Router(settings, catalog), tls_context(settings.http)
    with listening(settings.http) as listeners:
        uvloop.run(_run(router, listeners, tls))


async def _run(router: Router, listeners: list[socket.socket], tls: ssl.SSLContext | None) -> None:
    supervising = asyncio.create_task(router.run())
    app = await asyncio.to_thread(_import_app, router)
    await _Server(app, listeners, tls, router, supervising).serve(sockets=[])
    with suppress(asyncio.CancelledError):
        supervising.result()


def _import_app(router: Router) -> ASGIApp:
    """Imports and builds the app. That takes half a second, during which the worker is already loading."""
    from paceline.front.api.app import create_app

    app = create_app(router)
    gc.freeze()  # A long history's objects set off full collections, which need not walk every module.
    return app


class _Server(uvicorn.Server):
    """Runs for as long as the router does, in place of uvicorn's loop that polls for a signal."""

    def __init__(
        self,
        app: ASGIApp,
        listeners: list[socket.socket],
        tls: ssl.SSLContext | None,
        router: Router,
        supervising: asyncio.Task[NoReturn],
    ) -> None:
        from paceline.front.api.connections import (  # It needs what `_import_app` has imported.
            Door,
            allow_more_files,
        )

        state = ServerState()
        self._door = Door(state.connections, allow_more_files())
        config = uvicorn.Config(
            self._door.guarding(app), lifespan="off", ws="none", log_config=None, access_log=False
        )
        super().__init__(config)
        self.server_state, self._listeners, self._tls = state, listeners, tls
        self._router, self._supervising = router, supervising
        self._draining: asyncio.Task[None] | None = None

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._stop)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._drain)
        yield

    async def main_loop(self) -> None:
        accepting = [
            asyncio.create_task(self._door.accept(one, self._protocol, self._tls)) for one in self._listeners
        ]
        await asyncio.wait([self._supervising])
        for task in accepting:
            task.cancel()
        asyncio.get_running_loop().call_later(SHUTDOWN_GRACE_SECONDS, self._hang_up)

    def _protocol(self) -> asyncio.Protocol:
        return HttpToolsProtocol(self.config, self.server_state, app_state={})

    def _drain(self) -> None:
        """Stops once the running requests have ended. A second signal stops the server at once."""
        if self._draining:
            self._draining.cancel()
        else:
            self._draining = asyncio.create_task(self._router.drain())
            self._draining.add_done_callback(lambda _: self._stop())

    def _stop(self) -> None:
        if not self._supervising.cancelling():
            self._supervising.cancel()

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
