"""Sending an answer, whole or as server-sent events, for as long as the client is there."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from fastapi.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from paceline.api.errors import Json, error_body
from paceline.core.events import Failed, Finished, Token
from paceline.core.requests import Generate
from paceline.supervisor.supervisor import Supervisor
from paceline.supervisor.ticket import Ticket

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Answer(Response, ABC):
    """A subclass gives one route's shapes.

    The status is sent with the first token, so a request that fails before then gets a real error status.
    """

    end_of_stream = b""

    def __init__(self, supervisor: Supervisor, request: Generate, *, stream: bool) -> None:
        super().__init__()
        self._supervisor, self._request, self.stream = supervisor, request, stream
        self.model = supervisor.model

    @abstractmethod
    def whole(self, ticket: Ticket, finished: Finished) -> Json: ...

    def opening_chunks(self) -> Sequence[Json]:
        return ()

    @abstractmethod
    def chunk(self, ticket: Ticket, token: Token, n_before: int) -> Json: ...

    @abstractmethod
    def closing_chunks(self, ticket: Ticket, finished: Finished) -> Sequence[Json]: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._supervisor.submit(self._request) as ticket:
            sending = asyncio.create_task(self._send(ticket, scope, receive, send))
            # The body has been read, so all that can still arrive is the disconnection.
            leaving = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
                if sending.done():
                    sending.result()
            finally:
                sending.cancel()
                leaving.cancel()

    async def _send(self, ticket: Ticket, scope: Scope, receive: Receive, send: Send) -> None:
        if self.stream:
            await self._send_stream(ticket, send)
        else:
            finished = await ticket.result()
            assert isinstance(finished, Finished)
            await JSONResponse(self.whole(ticket, finished))(scope, receive, send)

    async def _send_stream(self, ticket: Ticket, send: Send) -> None:
        """One event for each token, and one write for each round."""
        await ticket.wait_beyond(0)
        if not ticket.tokens:
            await ticket.result()
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        chunks, n_sent = [*self.opening_chunks()], 0
        while True:
            chunks += [self.chunk(ticket, token, n) for n, token in enumerate(ticket.tokens[n_sent:], n_sent)]
            if ticket.outcome:
                break
            n_sent = len(ticket.tokens)
            await send({"type": "http.response.body", "body": _events(chunks), "more_body": True})
            chunks = []
            await ticket.wait_beyond(n_sent)
        if isinstance(ticket.outcome, Failed):
            last = _events([*chunks, error_body(ticket.outcome.error)])
        else:
            assert isinstance(ticket.outcome, Finished)
            last = _events([*chunks, *self.closing_chunks(ticket, ticket.outcome)]) + self.end_of_stream
        await send({"type": "http.response.body", "body": last})


def _events(chunks: Iterable[Json]) -> bytes:
    """In ASCII, because some clients split lines wherever Unicode allows."""
    return "".join(f"data: {_to_json(chunk)}\n\n" for chunk in chunks).encode()
