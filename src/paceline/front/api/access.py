"""Access control: which requests reach the routes."""

import logging
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline.core.owners import NO_KEY, key_digest
from paceline.core.settings import Http
from paceline.front.api import page, status
from paceline.front.api.errors import refusal
from paceline.front.api.sites import Sites
from paceline.front.api.uploads import plain_body, unknown_encoding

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
        key = self._valid_key(headers)
        scope.setdefault("state", {})["key"] = key_digest(key) if key else NO_KEY

        async def send_with_origin(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._sites.reply_headers(headers))
            await send(message)

        app = self._intercept(scope, headers, has_key=bool(key)) or self._app
        await app(scope, plain_body(receive, headers, scope["path"]), send_with_origin)

    def _intercept(self, scope: Scope, headers: Headers, *, has_key: bool) -> Response | None:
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
        if self._keys and scope["path"] not in self._public_paths and not has_key:
            log.warning("Refused a request without a valid API key")
            return refusal(401, "Invalid API Key")
        return unknown_encoding(headers)

    def _valid_key(self, headers: Headers) -> bytes | None:
        offered = [headers.get("authorization", "").removeprefix("Bearer "), headers.get("x-api-key", "")]
        candidates = [one.encode("latin-1") for one in offered if one]
        return next((key for one in candidates for key in self._keys if compare_digest(one, key)), None)
