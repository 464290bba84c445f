"""The routes, put together."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from paceline.api import metrics, status
from paceline.api.errors import error_response
from paceline.api.generation.routes import ROUTERS
from paceline.core.errors import PacelineError
from paceline.supervisor.supervisor import Supervisor


def create_app(supervisor: Supervisor) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.supervisor = supervisor
    for router in (*ROUTERS, status.router, metrics.router):
        app.include_router(router)
    for kind in (PacelineError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)
    app.add_exception_handler(ClientDisconnect, _no_one_to_tell)
    return app


async def _no_one_to_tell(request: Request, error: Exception) -> Response:
    return Response(status_code=400)
