"""Errors in llama-server's shape."""

import logging
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from paceline.core.errors import (
    ContextExceededError,
    ForbiddenError,
    NotSupportedError,
    PacelineError,
    RequestError,
    TooLargeError,
    UnavailableError,
)

log = logging.getLogger(__name__)

Json = dict[str, Any]

# The first match counts.
_KINDS = (
    (ContextExceededError, 400, "exceed_context_size_error"),
    (TooLargeError, 413, "invalid_request_error"),
    (ForbiddenError, 403, "permission_error"),
    (RequestError, 400, "invalid_request_error"),
    (NotSupportedError, 501, "not_supported_error"),
    (UnavailableError, 503, "unavailable_error"),
    (PacelineError, 500, "server_error"),
)
_REFUSALS = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}


def refusal(status: int, message: str) -> JSONResponse:
    """Returns the response for an error at the level of HTTP: a wrong route, key or origin."""
    kind = _REFUSALS.get(status, "invalid_request_error")
    return JSONResponse({"error": {"code": status, "message": message, "type": kind}}, status)


def error_body(error: PacelineError) -> Json:
    code, kind = next((code, kind) for base, code, kind in _KINDS if isinstance(error, base))
    return {"error": {"code": code, "message": str(error), "type": kind, **error.details}}


async def error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        log.info("Refused %.200s", message)
        return refusal(404, message)  # a wrong method gets 404 too, as in llama-server
    if not isinstance(error, PacelineError):
        error = PacelineError(f"an internal error, which the server's log describes: {type(error).__name__}")
    body = error_body(error)
    code = body["error"]["code"]
    if request.method == "POST" or code != 503:  # Monitors ask all the time whether the model is there yet.
        log.warning("Refused %s %.200s with %d: %.500s", request.method, request.url.path, code, error)
    return JSONResponse(body, code)
