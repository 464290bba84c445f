"""Sending an answer, whole or as server-sent events, for as long as the client is there."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator

from fastapi.responses import Response
from starlette.types import Message, Receive, Scope, Send

from paceline.front.api.errors import Json
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.shapes import timings
from paceline.front.api.generation.wire import WireFormat
from paceline.front.api.pieces import JsonReply, joined, json_parts
from paceline.front.api.waiting import PING, STREAM_START

log = logging.getLogger(__name__)

_QUICK_TOKENS = 2000  # A longer reply is put together on another thread.
_STALL_SECONDS = 5  # A client that reads nothing for this long cannot keep another model from loading.


class Delivery(Response):
    """A stream's HTTP status waits until its choices have slots, so that a refusal gets an error status."""

    def __init__(self, wire: WireFormat) -> None:
        """Its answer must have been submitted."""
        super().__init__()
        self._wire, self._answer = wire, wire.answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(message: Message) -> None:
            with scope["state"]["instance"].yielding(after_seconds=_STALL_SECONDS):
                await send(message)

        sending = asyncio.create_task(
            self._send_stream(write) if self._answer.asked.stream else self._send_whole(scope, receive, write)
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
        self._answer.conclude()

    async def _send_whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, whole = self._answer, self._wire.whole
        while not (answer.failure or all(choice.has_finished for choice in answer.choices)):
            await answer.wait()
            await answer.review_due_choices()
        if answer.failure:
            raise answer.failure
        n_tokens = sum(len(one.ticket.scored_prompt) + len(one.ticket.tokens) for one in answer.choices)
        reply = await asyncio.to_thread(whole) if n_tokens > _QUICK_TOKENS else whole()
        await JsonReply(reply)(scope, receive, send)

    async def _send_stream(self, send: Send) -> None:
        """Writes once for each round, and sends a ping after a silence."""
        answer, wire = self._answer, self._wire
        interval, written_at = answer.asked.ping_seconds(answer.settings.http), time.monotonic()
        has_status = False

        async def write(data: bytes) -> None:
            nonlocal has_status, written_at
            if not has_status:
                has_status = True
                await send(dict(STREAM_START))
            if data:
                await send({"type": "http.response.body", "body": data, "more_body": True})
                written_at = time.monotonic()

        while not all(choice.is_closed for choice in answer.choices):
            await answer.wait(interval and written_at + interval - time.monotonic())
            error = answer.failure
            if error and not (has_status or wire.streams_refusal(error)):
                raise error
            firsts = answer.choices[:: answer.asked.n_choices]  # one for each prompt
            if error or all(choice.ticket.is_accepted for choice in firsts):
                chunks = (chunk for choice in answer.choices for chunk in self._new_chunks(choice))
                for index, data in enumerate(self._framed(chunks)):
                    await write(data)
                    if index:
                        await asyncio.sleep(0)
            if error:
                log.warning("A stream ended in an error: %.500s", error)
                await write(b"".join(self._framed(wire.failure_chunks(error))))
                break
            if interval and time.monotonic() >= written_at + interval:
                await write(b"".join(self._framed(wire.ping_chunks(answer.choices[0]))) or PING)
            elif all(choice.ticket.admission for choice in answer.choices):
                await write(b"")
            await answer.review_due_choices()
        else:
            await write(wire.end_of_stream)
        await send({"type": "http.response.body"})

    def _new_chunks(self, choice: Choice) -> Iterator[Json]:
        """Yields the chunks for all that has happened to a choice since the last call."""
        ticket, wire = choice.ticket, self._wire
        progress = choice.new_progress() if self._answer.asked.return_progress else None
        if progress:
            so_far = timings(choice.usage_of_prompt)
            yield from _with_last(wire.progress_chunks(choice), prompt_progress=progress, timings=so_far)
        if not choice.is_open and (ticket.tokens or choice.has_finished):
            choice.is_open = True
            yield from wire.opening_chunks(choice)
        for token in ticket.read_tokens():
            chunks = wire.token_chunks(choice, token)
            yield from _with_last(chunks, timings=timings(token.usage)) if token.usage else chunks
        if choice.has_finished and not (choice.is_closed or ticket.unread_tokens):
            choice.is_closed = True
            yield from wire.closing_chunks(choice)

    def _framed(self, chunks: Iterable[Json]) -> Iterator[bytes]:
        """The JSON is written in ASCII, because some clients split lines wherever Unicode allows."""

        def parts() -> Iterator[str]:
            for chunk in chunks:
                yield f"event: {chunk['type']}\ndata: " if self._wire.names_events else "data: "
                yield from json_parts(chunk, ensure_ascii=True)
                yield "\n\n"

        return joined(parts())


def _with_last(chunks: list[Json], **fields: Json) -> list[Json]:
    return [*chunks[:-1], chunks[-1] | fields] if chunks else []
