"""Assembling the routes into one application."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from paceline.core.errors import PacelineError
from paceline.front.api import (
    adapters,
    embeddings,
    metrics,
    models,
    openapi,
    page,
    slots,
    status,
    unsupported,
)
from paceline.front.api.access import AccessGuard
from paceline.front.api.errors import error_response
from paceline.front.api.generation.routes import ROUTERS
from paceline.front.api.serving import USES_MODEL
from paceline.front.api.waiting import EarlyPings
from paceline.front.supervisor.router import Router


def create_app(router: Router) -> ASGIApp:
    settings = router.settings.http
    prefix = f"/{settings.api_prefix.strip('/')}".removesuffix("/")
    app = FastAPI(openapi_url=None, generate_unique_id_function=openapi.operation_id)
    app.state.router = router
    for routes in (*ROUTERS, embeddings.router):
        app.include_router(routes, prefix=prefix, dependencies=USES_MODEL)
    for routes in (status.router, models.router, slots.router, adapters.router, metrics.router):
        app.include_router(routes, prefix=prefix)
    app.include_router(unsupported.router, prefix=prefix)
    if not router.only:
        app.include_router(models.management, prefix=prefix)
    if settings.page:
        app.include_router(page.router, prefix=prefix, include_in_schema=False)
    app.get(f"{prefix}/openapi.json", include_in_schema=False)(lambda: openapi.document(app))
    for kind in (PacelineError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)
    app.add_exception_handler(ClientDisconnect, _client_disconnected)
    # The guard is outermost, so that every error has its CORS header.
    return AccessGuard(EarlyPings(app), settings, prefix)


async def _client_disconnected(request: Request, error: Exception) -> Response:
    return Response(status_code=400)
