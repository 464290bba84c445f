"""Sending an answer, whole or as server-sent events, for as long as the client is there."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from fastapi.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from paceline.api.errors import Json, error_body
from paceline.api.generation.choice import Choice
from paceline.api.generation.fields import GenerationBody
from paceline.api.generation.shapes import timings
from paceline.core import limits
from paceline.core.errors import PacelineError, RequestError
from paceline.core.events import Failed, Token
from paceline.core.requests import Detokenize, Generate
from paceline.supervisor.supervisor import Supervisor

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_PING = b":\n\n"
# The JSON is written in ASCII, because some clients split lines wherever Unicode allows.
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Answer(Response, ABC):
    """The response to a generating request. A subclass gives the JSON shapes of one route.

    A stream's HTTP status waits until its requests have slots, so that a refusal gets a real error status.
    """

    names_events = False  # whether each event is named after its chunk's type
    end_of_stream = b""

    def __init__(self, supervisor: Supervisor, body: GenerationBody, requests: Sequence[Generate]) -> None:
        super().__init__()
        if (grammar := requests[0].grammar) and len(grammar.source) > limits.GRAMMAR_CHARACTERS:
            raise RequestError(
                f"the grammar, schema or tools pass the limit of {limits.GRAMMAR_CHARACTERS} characters"
            )
        self._supervisor, self._requests = supervisor, requests
        self.model, self.settings, self.asked = supervisor.model, supervisor.settings, body
        self.choices: list[Choice] = []
        self._changed = asyncio.Event()

    @abstractmethod
    def whole(self) -> Json | list[Json]: ...

    @abstractmethod
    def progress_chunks(self, choice: Choice) -> list[Json]:
        """Returns at least one chunk. The last will carry a report of progress through the prompt."""

    def opening_chunks(self, choice: Choice) -> list[Json]:
        """Returns the chunks that open a choice.

        They are sent only with the first token, because benchmarks time the first chunk as that token.
        """
        return []

    @abstractmethod
    def token_chunks(self, choice: Choice, token: Token) -> list[Json]: ...

    @abstractmethod
    def closing_chunks(self, choice: Choice) -> list[Json]: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as submitted:
            for index, request in enumerate(self._requests):
                ticket = submitted.enter_context(self._supervisor.submit(request, self._changed))
                self.choices.append(Choice(index, ticket))
            sending = asyncio.create_task(
                self._send_stream(send) if self.asked.stream else self._send_whole(scope, receive, send)
            )
            # The body has been read, so all that can still arrive is the disconnection.
            leaving = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
                if sending.done():
                    sending.result()
            finally:
                sending.cancel()
                leaving.cancel()

    async def _send_whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not (error := self._failure()) and not all(choice.ticket.outcome for choice in self.choices):
            await self._wait()
        if error:
            raise error
        await JSONResponse(self.whole())(scope, receive, send)

    async def _send_stream(self, send: Send) -> None:
        """Writes once for each round, and sends a ping after a silence."""
        # A worker reads requests in order, so once it answers this one, it has sent any refusals.
        if len(self.choices) > 1:
            await self._supervisor.ask(Detokenize(()))
        interval, written_at, has_status = (
            self.asked.ping_seconds(self.settings.http),
            time.monotonic(),
            False,
        )
        while True:
            await self._wait(interval and written_at + interval - time.monotonic())
            data = self._frame(chunk for choice in self.choices for chunk in self._new_chunks(choice))
            if error := self._failure():
                if not has_status:
                    raise error
                data += self._frame([({"type": "error"} if self.names_events else {}) | error_body(error)])
            elif all(choice.is_closed for choice in self.choices):
                data += self.end_of_stream
            elif interval and time.monotonic() >= written_at + interval:
                data = data or _PING
            goes_on = not error and not all(choice.is_closed for choice in self.choices)
            if not has_status and (data or all(choice.ticket.admission for choice in self.choices)):
                await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                has_status = True
            if data or not goes_on:
                await send({"type": "http.response.body", "body": data, "more_body": goes_on})
                written_at = time.monotonic()
            if not goes_on:
                return

    def _new_chunks(self, choice: Choice) -> Iterator[Json]:
        """Yields the chunks for all that has happened to a choice since the last call."""
        ticket = choice.ticket
        if self.asked.return_progress and (progress := choice.new_progress()):
            yield from _with_last(self.progress_chunks(choice), prompt_progress=progress)
        if not choice.is_open and (ticket.tokens or choice.has_finished):
            choice.is_open = True
            yield from self.opening_chunks(choice)
        for token in ticket.read_tokens():
            chunks = self.token_chunks(choice, token)
            yield from _with_last(chunks, timings=timings(token.usage)) if token.usage else chunks
        if choice.has_finished and not choice.is_closed:
            choice.is_closed = True
            yield from self.closing_chunks(choice)

    def _failure(self) -> PacelineError | None:
        outcomes = (choice.ticket.outcome for choice in self.choices)
        return next((outcome.error for outcome in outcomes if isinstance(outcome, Failed)), None)

    async def _wait(self, seconds: float | None = None) -> None:
        """Waits until any ticket changes, or until `seconds` have passed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()

    def _frame(self, chunks: Iterable[Json]) -> bytes:
        return "".join(
            (f"event: {chunk['type']}\n" if self.names_events else "") + f"data: {_to_json(chunk)}\n\n"
            for chunk in chunks
        ).encode()


def _with_last(chunks: list[Json], **fields: Json) -> list[Json]:
    return [*chunks[:-1], chunks[-1] | fields] if chunks else []
