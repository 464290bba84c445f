"""Access control: API keys, the origins of pages in a browser, and the size of a body."""

import ipaddress
import logging
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline.api import page, status
from paceline.api.errors import refusal
from paceline.core import limits
from paceline.core.errors import TooLargeError
from paceline.core.settings import Http

log = logging.getLogger(__name__)

ANY_ORIGIN, OWN_ORIGIN = "*", "localhost"  # llama-server's special values of --cors-origins


class AccessGuard:
    """Refuses requests with a wrong key, origin or size.

    Only the health check and the page's own files need no key.
    """

    def __init__(self, app: ASGIApp, settings: Http, prefix: str) -> None:
        self._app, self._settings = app, settings
        self._keys = [key.encode(errors="surrogateescape") for key in settings.api_keys]
        self._origins = {origin.strip().lower() for origin in settings.cors_origins.split(",")} - {OWN_ORIGIN}
        self._page_paths = {prefix + path for path in ("", *page.FILES)}
        self._public_paths = self._page_paths | {prefix + path for path in status.HEALTH_PATHS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)

        async def send_with_origin(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._origin_headers(headers.get("origin", "")))
            await send(message)

        await (self._intercept(scope, headers) or self._app)(
            scope, _limited(receive, headers), send_with_origin
        )

    def _intercept(self, scope: Scope, headers: Headers) -> Response | None:
        if scope["method"] == "OPTIONS":  # a browser's preflight request carries no key
            allowed = {
                "Access-Control-Allow-Credentials": str(self._settings.cors_credentials).lower(),
                "Access-Control-Allow-Methods": self._settings.cors_methods,
                "Access-Control-Allow-Headers": self._settings.cors_headers,
            }
            return Response(headers=allowed, media_type="text/html")
        if ANY_ORIGIN not in self._origins and not (
            self._knows_host(scope, headers) and self._knows_origin(scope, headers)
        ):
            log.warning(
                "Refused a request from %a to the host %a", headers.get("origin"), headers.get("host")
            )
            return refusal(403, "this origin or host is not among --cors-origins")
        if self._keys and scope["path"] not in self._public_paths and not self._has_key(headers):
            log.warning("Refused a request without a valid API key")
            return refusal(401, "Invalid API Key")
        return None

    def _has_key(self, headers: Headers) -> bool:
        offered = [headers.get("authorization", "").removeprefix("Bearer "), headers.get("x-api-key", "")]
        return any(compare_digest(one.encode("latin-1"), key) for one in offered if one for key in self._keys)

    def _origin_headers(self, origin: str) -> dict[str, str]:
        if ANY_ORIGIN in self._origins and not self._settings.cors_credentials:
            return {"Access-Control-Allow-Origin": "*"}
        if origin and not self._origins.isdisjoint((ANY_ORIGIN, origin.lower())):
            return {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
        return {}

    def _knows_origin(self, scope: Scope, headers: Headers) -> bool:
        """Whether the request comes from an allowed origin.

        Others must be refused: a missing CORS header would only hide the reply, and the request would still
        run.
        """
        if origin := headers.get("origin", "").lower():
            return origin in self._origins or _host_of(origin) == headers.get("host", "").lower()
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):  # links and images send no Origin
            return headers.get("sec-fetch-mode") == "navigate" and scope["path"] in self._page_paths
        return True

    def _knows_host(self, scope: Scope, headers: Headers) -> bool:
        """Whether the Host header is acceptable, which guards against DNS rebinding.

        A site that points its own name at the loopback address would otherwise pass for this server's origin.
        """
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        on_loopback = scope.get("server") and _is_local(scope["server"][0])
        return not on_loopback or _is_local(name) or host in map(_host_of, self._origins)


def _limited(receive: Receive, headers: Headers) -> Receive:
    n_declared, n_bytes = int(headers.get("content-length", 0)), 0

    async def receive_within_limit() -> Message:
        nonlocal n_bytes
        if n_declared <= limits.BODY_BYTES:
            n_bytes += len((message := await receive()).get("body", b""))
            if n_bytes <= limits.BODY_BYTES:
                return message
        raise TooLargeError(f"the body passes the limit of {limits.BODY_BYTES} bytes (request_too_large)")

    return receive_within_limit


def _host_of(origin: str) -> str:
    """Returns the origin's host, with its port."""
    return origin.split("://")[-1]


def _is_local(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified
