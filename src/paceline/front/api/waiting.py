"""Keeping a stream's client informed while its request waits for a model."""

import json

from starlette.types import ASGIApp, Message, Receive, Scope, Send

PING = b":\n\n"
STREAM_START = {
    "type": "http.response.start",
    "status": 200,
    "headers": [
        (b"content-type", b"text/event-stream"),
        (b"cache-control", b"no-cache"),
        (b"x-accel-buffering", b"no"),
    ],
}
_NAMING_EVENTS = ("/messages", "/responses")


class EarlyPings:
    """Gives each request `state.ping`, which begins its stream. A later refusal then becomes an event."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun, is_refused = False, False

        async def ping() -> None:
            nonlocal has_begun
            if not has_begun:
                has_begun = True
                await send(dict(STREAM_START))
            await send({"type": "http.response.body", "body": PING, "more_body": True})

        async def send_after_pings(message: Message) -> None:
            nonlocal is_refused
            if has_begun and message["type"] == "http.response.start":
                is_refused = message["status"] != 200
            elif is_refused:
                await send({**message, "body": _as_event(message["body"], scope["path"])})
            else:
                await send(message)

        scope.setdefault("state", {})["ping"] = ping
        await self._app(scope, receive, send_after_pings)


def _as_event(refusal: bytes, path: str) -> bytes:
    if not path.endswith(_NAMING_EVENTS):
        return f"data: {json.dumps(json.loads(refusal))}\n\n".encode()
    return f"event: error\ndata: {json.dumps({'type': 'error'} | json.loads(refusal))}\n\n".encode()
