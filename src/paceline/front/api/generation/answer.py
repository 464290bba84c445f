"""Sending an answer, whole or as server-sent events, for as long as the client is there."""

import asyncio
import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from fastapi.responses import Response
from starlette.types import Message, Receive, Scope, Send

from paceline.core import limits
from paceline.core.errors import ComputeError, PacelineError, RequestError
from paceline.core.events import Failed, Finished, StopReason, Token
from paceline.core.requests import Generate
from paceline.front.api.errors import Json, error_body
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.fields import GenerationBody
from paceline.front.api.generation.reply_size import within_limit
from paceline.front.api.generation.shapes import text_of, timings, warnings_field
from paceline.front.api.pieces import JsonReply, joined, json_parts
from paceline.front.api.waiting import PING, STREAM_START
from paceline.front.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

_QUICK_TOKENS = 2000  # A longer reply is put together on another thread.
_STALL_SECONDS = 5  # A client that reads nothing for this long cannot keep another model from loading.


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
        self.is_strict = body.has_strict_schema() and not (grammar and grammar.triggers)
        # What the client is to be warned of, besides `unenforced`.
        self.changes = [*body.warnings, *body.skipped(self.model.n_vocab)]
        self.unenforced: list[str] = []  # the parts of schemas that the grammar was not given
        self._changed, self._submitted = asyncio.Event(), ExitStack()
        self._breach: PacelineError | None = None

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

    def ping_chunks(self, choice: Choice) -> list[Json]:
        """Returns the chunks that break a silence, if a comment is not enough."""
        return []

    def failure_chunks(self, error: PacelineError) -> list[Json]:
        return [({"type": "error"} if self.names_events else {}) | error_body(error)]

    def streams_refusal(self, error: PacelineError) -> bool:
        """Whether this error is sent as an event even if it could still be a status."""
        return False

    def warnings(self) -> Json:
        """Returns the reply's field for all that is known so far to differ from what was asked."""
        parts = dict.fromkeys([*self.unenforced, *self.choices[0].ticket.unenforced])
        loosened = (
            [f"the grammar does not enforce these parts of a schema: {', '.join(parts)}"] if parts else []
        )
        return warnings_field([*loosened, *self.changes])

    async def review(self, choice: Choice) -> None:
        """Checks a choice whose tokens have all come against the request's strict schemas."""
        request, text = choice.request, text_of(choice.ticket.tokens)
        if (reasoning := request.reasoning) and (reasoning.is_open or text.startswith(reasoning.start)):
            text = text.partition(reasoning.end)[2]
        if request.grammar and choice.finished.reason is not StopReason.LIMIT:
            how = await self._supervisor.chats.breach_of(text, json.loads(request.grammar.source))
            if how:
                self._breach = ComputeError(f"the answer breaks its strict schema: {how}")

    def restart(self, choice: Choice, request: Generate) -> None:
        """Has a choice that is being reviewed go on with another request's tokens."""
        ticket = self._submitted.enter_context(self._supervisor.submit(request, self._changed))
        ticket.n_siblings, choice.ticket = choice.ticket.n_siblings, ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(message: Message) -> None:
            with scope["state"]["instance"].yielding(after_seconds=_STALL_SECONDS):
                await send(message)

        requests = await within_limit(self._requests, self._supervisor, is_streamed=self.asked.stream)
        with self._submitted as submitted:
            for index, request in enumerate(requests):
                # The worker gets them one by one, so that others can come between and a refusal ends all.
                place = index - 1 if request.choice else index - self.asked.n_choices
                leader = self.choices[place].ticket if index else None
                ticket = submitted.enter_context(self._supervisor.submit(request, self._changed, leader))
                ticket.n_siblings = len(requests) - 1
                self.choices.append(Choice(index, ticket, needs_review=self.is_strict))
            sending = asyncio.create_task(
                self._send_stream(write) if self.asked.stream else self._send_whole(scope, receive, write)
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
        while not (error := self._failure()) and not all(choice.has_finished for choice in self.choices):
            await self._wait()
            await self._review_due_choices()
        if error:
            raise error
        await JsonReply(await asyncio.to_thread(self.whole) if self._is_long else self.whole())(
            scope, receive, send
        )

    @property
    def _is_long(self) -> bool:
        return (
            sum(len(one.ticket.scored_prompt) + len(one.ticket.tokens) for one in self.choices)
            > _QUICK_TOKENS
        )

    async def _send_stream(self, send: Send) -> None:
        """Writes once for each round, and sends a ping after a silence."""
        interval, written_at = self.asked.ping_seconds(self.settings.http), time.monotonic()
        has_status = False

        async def write(data: bytes) -> None:
            nonlocal has_status, written_at
            if not has_status:
                has_status = True
                await send(dict(STREAM_START))
            if data:
                await send({"type": "http.response.body", "body": data, "more_body": True})
                written_at = time.monotonic()

        while not all(choice.is_closed for choice in self.choices):
            await self._wait(interval and written_at + interval - time.monotonic())
            if (error := self._failure()) and not (has_status or self.streams_refusal(error)):
                raise error
            if error or all(choice.ticket.is_accepted for choice in self.choices[:: self.asked.n_choices]):
                chunks = (chunk for choice in self.choices for chunk in self._new_chunks(choice))
                for index, data in enumerate(self._framed(chunks)):
                    await write(data)
                    if index:
                        await asyncio.sleep(0)
            if error:
                log.warning("A stream ended in an error: %.500s", error)
                await write(b"".join(self._framed(self.failure_chunks(error))))
                break
            if interval and time.monotonic() >= written_at + interval:
                await write(b"".join(self._framed(self.ping_chunks(self.choices[0]))) or PING)
            elif all(choice.ticket.admission for choice in self.choices):
                await write(b"")
            await self._review_due_choices()
        else:
            await write(self.end_of_stream)
        await send({"type": "http.response.body"})

    def _new_chunks(self, choice: Choice) -> Iterator[Json]:
        """Yields the chunks for all that has happened to a choice since the last call."""
        ticket = choice.ticket
        if self.asked.return_progress and (progress := choice.new_progress()):
            so_far = timings(choice.usage_of_prompt)
            yield from _with_last(self.progress_chunks(choice), prompt_progress=progress, timings=so_far)
        if not choice.is_open and (ticket.tokens or choice.has_finished):
            choice.is_open = True
            yield from self.opening_chunks(choice)
        for token in ticket.read_tokens():
            chunks = self.token_chunks(choice, token)
            yield from _with_last(chunks, timings=timings(token.usage)) if token.usage else chunks
        if choice.has_finished and not (choice.is_closed or ticket.unread_tokens):
            choice.is_closed = True
            yield from self.closing_chunks(choice)

    async def _review_due_choices(self) -> None:
        for choice in self.choices:
            ticket = choice.ticket
            is_due = choice.needs_review and isinstance(ticket.outcome, Finished)
            if is_due and not (self.asked.stream and ticket.unread_tokens):
                await self.review(choice)
                choice.needs_review = choice.ticket is not ticket or bool(self._breach)
                self._changed.set()

    def _failure(self) -> PacelineError | None:
        outcomes = (choice.ticket.outcome for choice in self.choices)
        return next((outcome.error for outcome in outcomes if isinstance(outcome, Failed)), self._breach)

    async def _wait(self, seconds: float | None = None) -> None:
        """Waits until any ticket changes, or until `seconds` have passed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()

    def _framed(self, chunks: Iterable[Json]) -> Iterator[bytes]:
        """The JSON is written in ASCII, because some clients split lines wherever Unicode allows."""

        def parts() -> Iterator[str]:
            for chunk in chunks:
                yield f"event: {chunk['type']}\ndata: " if self.names_events else "data: "
                yield from json_parts(chunk, ensure_ascii=True)
                yield "\n\n"

        return joined(parts())


def _with_last(chunks: list[Json], **fields: Json) -> list[Json]:
    return [*chunks[:-1], chunks[-1] | fields] if chunks else []
