"""A request on its way, and all that has come back for it."""

import asyncio
import time
from dataclasses import replace

from paceline.core import limits
from paceline.core.events import (
    Admitted,
    Event,
    Failed,
    Finished,
    Pieces,
    Plan,
    Progress,
    Requeued,
    SlotManaged,
    Token,
)
from paceline.core.requests import Generate, Request, SoFar


class Ticket:
    """Tokens gather here, so a client that reads slowly holds up no one."""

    def __init__(self, request_id: int, request: Request) -> None:
        self.id, self.request = request_id, request
        self.admission: Admitted | None = None  # the latest
        self.has_slot = self.is_sent = self.is_cancelled = False
        self.progress: Progress | None = None  # the latest
        self.plan: Plan | None = None  # the latest
        self.tokens: list[Token] = []
        self.n_taken = 0  # of them, by a stream
        self.outcome: Finished | Pieces | SlotManaged | Failed | None = None
        self.changed = asyncio.Event()  # set by each event; several tickets may be given the same one
        self.n_faults = self.n_failed_probations = 0  # see `Recovery`
        self.is_alone_in_failing = self.is_overflowing = False
        self._admitted = self._first_token = 0.0  # times

    @property
    def is_suspect(self) -> bool:
        return self.n_faults >= 2

    def record(self, event: Event) -> None:
        if isinstance(event, Token):
            self._first_token = self._first_token or time.monotonic()
            self.tokens.append(event)
            self.is_overflowing |= (len(self.tokens) - self.n_taken) * (
                1 + len(event.top_logprobs)
            ) > limits.UNREAD
        elif isinstance(event, Admitted):
            self._admitted = self._admitted or time.monotonic()
            self.admission, self.has_slot = event, True
        elif isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, Requeued):
            self.has_slot = False
        else:
            self.outcome, self.has_slot = event, False
        self.changed.set()

    def rest_of_request(self) -> Request:
        """For a worker that has none of it."""
        if not (self.tokens and self.admission and isinstance(self.request, Generate)):
            return self.request
        so_far = SoFar(
            tokens=tuple(token.token for token in self.tokens),
            steering=self.tokens[-1].steering,
            n_cached=self.admission.n_cached,
            prompt_s=self._first_token - self._admitted,
            generation_s=time.monotonic() - self._first_token,
        )
        return replace(self.request, so_far=so_far)

    async def result(self) -> Finished | Pieces | SlotManaged:
        """Raises the error of a request that failed."""
        while not self.outcome:
            self.changed.clear()
            await self.changed.wait()
        if isinstance(self.outcome, Failed):
            raise self.outcome.error
        return self.outcome
