"""Errors in llama-server's shape."""

from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from paceline.core.errors import (
    ContextExceededError,
    NotSupportedError,
    PacelineError,
    RequestError,
    UnavailableError,
)

Json = dict[str, Any]

# The first match counts.
_KINDS = (
    (ContextExceededError, 400, "exceed_context_size_error"),
    (RequestError, 400, "invalid_request_error"),
    (NotSupportedError, 501, "not_supported_error"),
    (UnavailableError, 503, "unavailable_error"),
    (PacelineError, 500, "server_error"),
)


def error_body(error: PacelineError) -> Json:
    code, kind = next((code, kind) for base, code, kind in _KINDS if isinstance(error, base))
    return {"error": {"code": code, "message": str(error), "type": kind, **error.details}}


async def error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
        message = f"{error.detail}: {request.method} {request.url.path}"
        details = {"code": error.status_code, "message": message, "type": kind}
        return JSONResponse({"error": details}, error.status_code, error.headers)
    if not isinstance(error, PacelineError):
        error = PacelineError(f"an internal error, which the server's log describes: {type(error).__name__}")
    body = error_body(error)
    return JSONResponse(body, body["error"]["code"])
