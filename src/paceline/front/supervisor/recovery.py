"""What to do about a worker's fault: which request to blame, what to run next, and how soon.

A request that has been through two faults is a suspect. Suspects return one at a time, each on probation
until it has a few new tokens, and a fault during its probation is held against it.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from paceline.core.events import ModelInfo
from paceline.core.pulse import Stage
from paceline.core.settings import Settings, with_values
from paceline.front.supervisor.fallbacks import next_fallback
from paceline.front.supervisor.ticket import Ticket

log = logging.getLogger(__name__)

_SUSPECT_FAULTS = 2  # a request is a suspect after this many faults
_PROBATION_TOKENS = 8
_MOST_FAILED_PROBATIONS = 2  # a suspect is given up at this many, if other requests were served meanwhile
_LONGEST_PAUSE = 60  # seconds


class Fault(NamedTuple):
    how: str  # completes the sentence "the worker ..."
    stage: Stage
    notes: tuple[str, ...] = ()  # libllama's last messages
    is_outside: bool = False  # It lies outside the worker, as a missing file does, so no setting can cure it.

    def is_like(self, other: "Fault") -> bool:
        return (self.how, self.notes[-1:]) == (other.how, other.notes[-1:])


class Decision(NamedTuple):
    culprit: Ticket | None = None  # this request is to fail, and the others are to resume
    pause_s: float = 0  # if this is not 0, nothing has helped, and all requests are to fail


@dataclass
class _FaultHistory:
    """The faults that one request has been through."""

    n_faults: int = 0  # since it last passed a probation
    n_failed_probations: int = 0
    fails_alone: bool = False  # it has failed a probation on a worker that served other requests


class Recovery:
    """Makes the decisions, which the supervisor carries out. It reads tickets and never changes them."""

    def __init__(self, requested: Settings) -> None:
        self.settings = requested  # the next worker runs with these
        self.flags: tuple[str, ...] = ()  # the fallbacks in force, as flags
        # These are the settings and flags that last worked, and the counts since then.
        self._proven: tuple[Settings, tuple[str, ...]] = requested, ()
        self._n_faults = self._n_dead_ends = 0
        self._histories: dict[int, _FaultHistory] = defaultdict(_FaultHistory)  # by request, until it ends
        self._on_probation: Ticket | None = None
        self._n_needed = 0  # the probation ends when the request has this many tokens
        self._has_served = False  # whether a request that is not on probation got tokens since the last fault

    def due(self, waiting: Collection[Ticket]) -> Iterator[Ticket]:
        """Yields the waiting requests to send to the worker now.

        Suspects are held back, except that one begins its probation if no other is on probation.
        """
        yield from (ticket for ticket in waiting if not self._is_suspect(ticket))
        if not self._on_probation and (suspects := list(filter(self._is_suspect, waiting))):
            self._on_probation = min(suspects, key=lambda one: self._histories[one.id].n_failed_probations)
            self._n_needed = len(self._on_probation.tokens) + _PROBATION_TOKENS
            yield self._on_probation

    def note_progress(self, ticket: Ticket, *, has_completed: bool) -> bool:
        """Takes note of a request's latest event, and returns whether that has ended a probation."""
        if has_completed:
            self.note_working()
        ends_probation = ticket is self._on_probation and (
            bool(ticket.outcome) or len(ticket.tokens) >= self._n_needed
        )
        if ends_probation:
            self._histories[ticket.id].n_faults, self._on_probation = 0, None
        if ticket is not self._on_probation:
            self._has_served |= has_completed or bool(ticket.tokens)
        if ticket.outcome:
            self._histories.pop(ticket.id, None)
        return ends_probation

    def decide(self, fault: Fault, model: ModelInfo | None, present: Collection[Ticket]) -> Decision:
        """Counts a fault, and may change `settings`. `present` are the requests that the worker had."""
        suspect, has_served = self._on_probation, self._has_served
        self._on_probation, self._has_served = None, False
        self._n_faults += 1
        histories = [self._histories[ticket.id] for ticket in present]
        for history in histories:
            history.n_faults += 1
        if suspect:
            history = self._histories[suspect.id]
            history.n_failed_probations += 1
            history.fails_alone |= has_served
            if history.fails_alone and history.n_failed_probations >= _MOST_FAILED_PROBATIONS:
                self._undo_fallbacks()
                return Decision(suspect)
        if self._n_faults < 2:
            return Decision()
        if fallback := next_fallback(self.settings, model, fault.stage):
            self.settings, self.flags = fallback.settings, (*self.flags, fallback.flags)
            log.warning(
                "The fault has recurred, so the next worker runs with %s. To keep all steps, add: %s",
                fallback.flags,
                " ".join(self.flags),
            )
            return Decision()
        if not suspect and any(history.n_faults <= _SUSPECT_FAULTS for history in histories):
            return Decision()  # some request has not been on probation yet
        self._undo_fallbacks()
        self._n_dead_ends += 1
        if suspect and self._n_dead_ends == 1:
            return Decision(suspect)
        return Decision(pause_s=min(2**self._n_dead_ends, _LONGEST_PAUSE))

    def drops_projector(self, fault: Fault) -> bool:
        """For a first load that failed: returns whether it was in libmtmd, and may so work without that."""
        if not (self.settings.media.has_projector and any("mtmd" in note for note in fault.notes)):
            return False
        log.warning("Serving without images or audio: the worker %s, after: %s", fault.how, fault.notes[-1])
        self.settings = with_values(self.settings, {"media.has_projector": False})
        self.flags += ("--no-mmproj",)
        return True

    def note_working(self) -> None:
        """Makes the present settings those to return to, when later steps do not help."""
        self._proven, self._n_faults, self._n_dead_ends = (self.settings, self.flags), 0, 0

    def _is_suspect(self, ticket: Ticket) -> bool:
        return self._histories[ticket.id].n_faults >= _SUSPECT_FAULTS

    def _undo_fallbacks(self) -> None:
        if self._proven != (self.settings, self.flags):
            log.warning("The safer settings did not help, and are dropped.")
        (self.settings, self.flags), self._n_faults = self._proven, 0
