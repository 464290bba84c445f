"""Having a worker read the prompts that are expected, one at a time and only in a lull.

None of this has a ticket or holds the model, so clients see nothing of it and sleep does not wait for it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from paceline.core.errors import PacelineError
from paceline.core.events import Event, ReadAheadEnded
from paceline.core.process import WorkerProcess
from paceline.core.requests import Cancel, Generate, ReadAhead
from paceline.front.supervisor.lull import Lull
from paceline.front.supervisor.ticket import Ticket
from paceline.front.supervisor.totals import Totals

log = logging.getLogger(__name__)

AHEAD_ID = -1  # No ticket has it.
_MOST_CONVERSATIONS = 8
# In seconds. A client that goes on at once should not find a pass under way, and most tools are quick.
_PAUSE_FOR_THE_NEXT, _PAUSE_FOR_A_LATER = 0.1, 1.0


@dataclass(eq=False)
class Expectation:
    """A prompt that a client should send, after the answer to `ticket`."""

    ticket: Ticket
    render: Callable[[], Awaitable[Generate]]
    is_next: bool  # If not, other requests of the conversation come first.
    rendered: Generate | None = None
    asked_pause_s: float = 0  # by the worker

    @property
    def pause_s(self) -> float:
        """How long a lull must have lasted before it is read."""
        return max(self.asked_pause_s, _PAUSE_FOR_THE_NEXT if self.is_next else _PAUSE_FOR_A_LATER)


class Expectations:
    def __init__(
        self, lull: Lull, latest_by_slot: Mapping[int, Ticket], totals: Totals, *, is_on: bool
    ) -> None:
        self._lull, self._latest_by_slot, self._totals, self._is_on = lull, latest_by_slot, totals, is_on
        self._by_conversation: dict[Hashable, list[Expectation]] = {}  # the latest last
        self._events: asyncio.Queue[Event] = asyncio.Queue()

    def expect(self, conversation: Hashable, expected: Sequence[Expectation]) -> None:
        """Replaces what was expected of the conversation. Call it while its request still breaks the lull."""
        if self._is_on:
            self._by_conversation.pop(conversation, None)
            self._by_conversation[conversation] = list(expected)
        if len(self._by_conversation) > _MOST_CONVERSATIONS:
            del self._by_conversation[next(iter(self._by_conversation))]

    def forget(self) -> None:
        self._by_conversation.clear()

    def give_up(self) -> None:
        """A worker has failed in a pass that no request asked for, and the next might too."""
        log.warning("The worker was reading ahead, which stays off from now on, as with --no-read-ahead.")
        self._is_on = False

    def record(self, event: Event) -> None:
        """Takes the one event with which the worker answers each `ReadAhead`."""
        if isinstance(event, ReadAheadEnded) and event.n_tokens:
            log.info("Read %d tokens ahead.", event.n_tokens)
            self._totals.n_read_ahead += event.n_tokens
        self._events.put_nowait(event)

    @contextmanager
    def read_by(self, worker: WorkerProcess) -> Iterator[None]:
        """What is still expected at the block's end is forgotten, as the worker's cache is."""
        self._events = asyncio.Queue()
        reading = asyncio.create_task(self._read_in_lulls(worker))
        try:
            yield
        finally:
            reading.cancel()
            self.forget()

    async def _read_in_lulls(self, worker: WorkerProcess) -> NoReturn:
        while True:
            await self._lull.begun()
            latest_first = (one for listed in reversed(self._by_conversation.values()) for one in listed)
            due = min(latest_first, key=lambda one: one.pause_s, default=None)
            if not due:
                await self._lull.has_ended.wait()
            elif await self._lull.lasts(due.pause_s) and await self._read(due, worker):
                for listed in self._by_conversation.values():
                    with suppress(ValueError):
                        listed.remove(due)

    async def _read(self, due: Expectation, worker: WorkerProcess) -> bool:
        """Returns whether no more is to be done for it."""
        if not due.rendered:
            try:
                due.rendered = await due.render()
            except PacelineError:  # The client will be told, if it does send this.
                return True
            return False  # A request may have come meanwhile.
        slot = next((slot for slot, ticket in self._latest_by_slot.items() if ticket is due.ticket), None)
        worker.send((AHEAD_ID, ReadAhead(due.rendered, due.is_next, slot, self._lull.seconds)))
        cancelling = asyncio.create_task(self._cancel_after_the_lull(worker))
        try:
            event = await self._events.get()
        finally:
            was_cancelled = not cancelling.cancel()
        if not isinstance(event, ReadAheadEnded):
            return not was_cancelled
        due.asked_pause_s = event.pause_s
        return event.is_done

    async def _cancel_after_the_lull(self, worker: WorkerProcess) -> None:
        """The worker stops even while the front is still rendering the request, or another model has it."""
        await self._lull.has_ended.wait()
        worker.send((AHEAD_ID, Cancel()))
