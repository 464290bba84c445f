"""A submitted request, its status, and all that has come back for it."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from paceline.core import limits
from paceline.core.errors import PacelineError
from paceline.core.events import (
    Accepted,
    Admitted,
    Event,
    Failed,
    Finished,
    Outcome,
    Plan,
    Progress,
    Requeued,
    Scored,
    StopReason,
    Token,
)
from paceline.core.requests import Generate, Request, SoFar
from paceline.front.supervisor.scored import ScoredPrompt


class TicketStatus(Enum):
    """Where a request is. A cancelled one keeps its place until the worker sends its last event."""

    UNSENT = auto()  # no worker has it: it is new, or its worker has failed
    QUEUED = auto()  # the worker has it, and it has no slot
    RUNNING = auto()  # it has a slot
    CANCELLING_QUEUED = auto()
    CANCELLING_RUNNING = auto()
    ENDED = auto()  # it has its outcome

    @property
    def has_slot(self) -> bool:
        return self in (TicketStatus.RUNNING, TicketStatus.CANCELLING_RUNNING)

    @property
    def is_cancelling(self) -> bool:
        return self in (TicketStatus.CANCELLING_QUEUED, TicketStatus.CANCELLING_RUNNING)


class Ticket:
    """Collects a request's events, so that a client that reads slowly holds up no one.

    The `Supervisor` owns it. Only the supervisor sets `plan`, and calls `mark_sent`, `mark_unsent`,
    `mark_cancelling` and `record`, which are all the ways in which the status changes. A route only sets
    `n_siblings`, reads it, and advances through its tokens with `read_tokens`.
    """

    def __init__(self, request_id: int, request: Request, changed: asyncio.Event | None = None) -> None:
        """Each event sets `changed`. A reader that waits for several tickets gives them all the same one."""
        self.id, self.request = request_id, request
        # These three hold the latest that the worker has reported.
        self.admission: Admitted | None = None
        self.progress: Progress | None = None
        self.plan: Plan | None = None
        self.is_accepted = False
        self.unenforced: tuple[str, ...] = ()  # as in `Accepted`
        self.followers: list[Ticket] = []  # they are not sent until this one has got far enough
        self.is_following = False
        self.n_siblings = 0  # other tickets of its reply, with which it shares the limit on unread tokens
        self.scored_prompt = ScoredPrompt()
        self.tokens: list[Token] = []
        self.outcome: Outcome | Failed | None = None
        self._status = TicketStatus.UNSENT
        self._changed = changed or asyncio.Event()
        self._n_read = 0
        self._cancel_error: PacelineError | None = None
        self._admitted_at = self._first_token_at = 0.0

    @property
    def status(self) -> TicketStatus:
        return self._status

    @property
    def n_read(self) -> int:
        """How many tokens `read_tokens` has yielded."""
        return self._n_read

    @property
    def unread_tokens(self) -> list[Token]:
        return self.tokens[self._n_read :]

    @property
    def is_overflowing(self) -> bool:
        """Whether the unread tokens, with their top log-probabilities, have passed the limit."""
        n_each = 1 + len(self.tokens[-1].top_logprobs) if self.tokens else 0
        return (len(self.tokens) - self._n_read) * n_each * (1 + self.n_siblings) > limits.UNREAD

    def read_tokens(self) -> Iterator[Token]:
        """Yields the unread tokens. Each counts as read from the moment that it is yielded.

        The ticket does not keep the top log-probabilities of those that have been read.
        """
        for token in self.unread_tokens:
            if token.top_logprobs:
                self.tokens[self._n_read] = replace(token, top_logprobs=())
            self._n_read += 1
            yield token

    async def result(self) -> Outcome:
        """Waits for the outcome, and raises the error of a request that failed."""
        while not self.outcome:
            self._changed.clear()
            await self._changed.wait()
        if isinstance(self.outcome, Failed):
            raise self.outcome.error
        return self.outcome

    def take_due_followers(self) -> list["Ticket"]:
        """Another prompt may follow once this one is accepted, and another choice once it has a slot."""
        due = [one for one in self.followers if self.admission or (self.is_accepted and not one._is_choice)]
        for one in due:
            self.followers.remove(one)
            one.is_following = False
        return [one for one in due if not one.outcome]

    @property
    def _is_choice(self) -> bool:
        return isinstance(self.request, Generate) and self.request.choice > 0

    def mark_sent(self) -> None:
        self._status = TicketStatus.QUEUED

    def mark_unsent(self) -> None:
        """Notes that the request's worker has failed, so that the next worker must resume it."""
        self._status = TicketStatus.UNSENT

    def mark_cancelling(self, error: PacelineError | None = None) -> None:
        """Notes that the worker was told to cancel. If it does, any `error` becomes the outcome."""
        self._cancel_error = error
        self._status = (
            TicketStatus.CANCELLING_RUNNING if self._status.has_slot else TicketStatus.CANCELLING_QUEUED
        )

    def record(self, event: Event) -> None:
        """Stores an event, changes the status to match, and wakes the reader."""
        is_cancelling = self._status.is_cancelling
        match event:
            case Token():
                self._first_token_at = self._first_token_at or time.monotonic()
                self.tokens.append(event)
            case Scored():
                self.scored_prompt.record(event)
            case Accepted():
                self.is_accepted, self.unenforced = True, event.unenforced
            case Progress():
                self.progress = event
            case Admitted():
                self._admitted_at = self._admitted_at or time.monotonic()
                self.admission = event
                self._status = TicketStatus.CANCELLING_RUNNING if is_cancelling else TicketStatus.RUNNING
            case Requeued():
                self._status = TicketStatus.CANCELLING_QUEUED if is_cancelling else TicketStatus.QUEUED
            case Finished(reason=StopReason.CANCELLED) if self._cancel_error:
                self.outcome, self._status = Failed(self._cancel_error), TicketStatus.ENDED
            case _:
                self.outcome, self._status = event, TicketStatus.ENDED
        self._changed.set()

    def rest_of_request(self) -> Request:
        """Returns the request to send to a new worker, which includes any answer so far."""
        if not (self.tokens and self.admission and isinstance(self.request, Generate)):
            return self.request
        so_far = SoFar(
            tokens=tuple(token.token for token in self.tokens),
            steering=self.tokens[-1].steering,
            n_cached=self.admission.n_cached,
            prompt_s=self._first_token_at - self._admitted_at,
            generation_s=time.monotonic() - self._first_token_at,
            reuse=self.admission.reuse,
        )
        return replace(self.request, so_far=so_far, scores_prompt=False)
