"""Access control: which requests reach the routes."""

import logging
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline.api import page, status
from paceline.api.errors import refusal
from paceline.api.sites import Sites
from paceline.api.uploads import plain_body, unknown_encoding
from paceline.core.settings import Http

log = logging.getLogger(__name__)


class AccessGuard:
    """Refuses requests from another site, with a wrong key, or with a body that cannot be received.

    Only the health check and the page's own files need no key.
    """

    def __init__(self, app: ASGIApp, settings: Http, prefix: str) -> None:
        self._app, self._settings, self._sites = app, settings, Sites(settings)
        self._keys = [key.encode(errors="surrogateescape") for key in settings.api_keys]
        self._page_paths = {prefix + path for path in ("", *page.FILES)}
        self._public_paths = self._page_paths | {prefix + path for path in status.HEALTH_PATHS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)

        async def send_with_origin(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._sites.reply_headers(headers))
            await send(message)

        app = self._intercept(scope, headers) or self._app
        await app(scope, plain_body(receive, headers), send_with_origin)

    def _intercept(self, scope: Scope, headers: Headers) -> Response | None:
        is_for_page = scope["path"] in self._page_paths
        if objection := self._sites.objection(scope["method"], headers, is_for_page=is_for_page):
            log.warning("Refused a request: %.500a", objection)  # A browser hides the reply from its page.
            return refusal(403, objection)
        if scope["method"] == "OPTIONS":  # a browser's preflight request carries no key
            allowed = {
                "Access-Control-Allow-Credentials": str(self._settings.cors_credentials).lower(),
                "Access-Control-Allow-Methods": self._settings.cors_methods,
                "Access-Control-Allow-Headers": self._settings.cors_headers,
            }
            return Response(headers=allowed, media_type="text/html")
        if self._keys and scope["path"] not in self._public_paths and not self._has_key(headers):
            log.warning("Refused a request without a valid API key")
            return refusal(401, "Invalid API Key")
        return unknown_encoding(headers)

    def _has_key(self, headers: Headers) -> bool:
        offered = [headers.get("authorization", "").removeprefix("Bearer "), headers.get("x-api-key", "")]
        return any(compare_digest(one.encode("latin-1"), key) for one in offered if one for key in self._keys)
