"""Finding and holding the model that a request is for.

A route depends on `USES_MODEL` or `DESCRIBES_MODEL`, and then calls `supervisor_of`.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from paceline.core import logs
from paceline.core.errors import RequestError, UnavailableError
from paceline.front.api.bodies import Body
from paceline.front.supervisor.instance import Instance
from paceline.front.supervisor.router import STOPPING, Router
from paceline.front.supervisor.supervisor import Supervisor

T = TypeVar("T")

_STREAMING_ROUTES = ("/completion", "/completions", "/infill", "/messages", "/responses")


class ModelBody(Body):
    may_hold_a_history = True

    model: str = ""


class _StreamBody(Body):
    may_hold_a_history = True

    stream: bool = False
    sse_ping_interval: float | None = None


def router_of(request: Request) -> Router:
    router: Router = request.app.state.router
    return router


def instance_of(request: Request) -> Instance:
    instance: Instance = request.state.instance
    return instance


def supervisor_of(request: Request) -> Supervisor:
    return instance_of(request).supervisor


def resources_of(request: Request) -> ExitStack:
    """They are let go of after the response's last byte, while the model is still held."""
    resources: ExitStack = request.state.resources
    return resources


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Awaits the work, and cancels it if the client leaves.

    The body must have been read already, because any further message is taken for a disconnection.
    """
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


@asynccontextmanager
async def holding(request: Request, *, uses_model: bool) -> AsyncIterator[None]:
    """Keeps the request's model loaded. With `uses_model`, it also wakes the model and keeps it awake."""
    router = router_of(request)
    if uses_model and router.is_draining:
        raise UnavailableError(STOPPING)
    await request.body()  # this comes first, so that a slow upload holds no model
    request.state.instance = instance = router.only or await _named(request)
    logs.label.set(instance.listing.settings.log.label)
    with instance.held(uses_model=uses_model):
        if not router.is_ready(instance):
            pinging = asyncio.create_task(_ping(request, instance))
            try:
                await while_connected(
                    request, router.prepare(instance, loads=_autoloads(request), wakes=uses_model)
                )
            finally:
                pinging.cancel()
        with ExitStack() as resources:
            request.state.resources = resources
            yield


async def _ping(request: Request, instance: Instance) -> None:
    """Pings a client that has asked for a stream, until it is cancelled."""
    with suppress(RequestError):
        body = await _StreamBody.read(request)
        asked, usual = body.sse_ping_interval, instance.listing.settings.http.ping_seconds
        seconds = (usual if asked is None else asked) or 0
        while body.stream and seconds > 0 and request.url.path.endswith(_STREAMING_ROUTES):
            await asyncio.sleep(seconds)
            await request.state.ping()


async def _named(request: Request) -> Instance:
    name = request.query_params.get("model", "")
    if request.method == "POST":
        try:
            name = (await ModelBody.read(request)).model or name
        except RequestError:
            if not name:  # with a name in the query, the body may be a list, or empty
                raise
    if not name:
        raise RequestError("model name is missing from the request")
    if not (instance := router_of(request).find(name)):
        raise RequestError(router_of(request).why_not_found(name))
    return instance


def _autoloads(request: Request) -> bool:
    router, asked = router_of(request), request.query_params.get("autoload")
    return not router.only and (asked in ("true", "1") if asked else router.settings.router.autoload)


async def _use_model(request: Request) -> AsyncIterator[None]:
    async with holding(request, uses_model=True):
        yield


async def _describe_model(request: Request) -> AsyncIterator[None]:
    async with holding(request, uses_model=False):
        yield


# FastAPI exits these dependencies only after the response's last byte.
USES_MODEL, DESCRIBES_MODEL = [Depends(_use_model)], [Depends(_describe_model)]
