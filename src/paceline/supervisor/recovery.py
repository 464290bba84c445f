"""What to do about a worker's fault: whom to blame, what to run next time, and how soon.

A request that has been through two faults is a suspect. Suspects return one at a time, each on trial
until it has a few new tokens, and a fault during a trial is held against it.
"""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

from paceline.core.events import ModelInfo
from paceline.core.pulse import Stage
from paceline.core.settings import Settings
from paceline.supervisor.fallbacks import next_fallback
from paceline.supervisor.ticket import Ticket

log = logging.getLogger(__name__)

_PROBATION_TOKENS = 8
_GUILTY = 2  # failed trials, while others were served
_LONGEST_PAUSE = 60  # seconds


class Fault(NamedTuple):
    how: str  # completes "the worker ..."
    stage: Stage
    notes: tuple[str, ...] = ()  # libllama's last messages


class Decision(NamedTuple):
    culprit: Ticket | None = None  # to fail alone
    pause_s: float = 0  # if any, nothing works, and all are to fail


class Recovery:
    def __init__(self, requested: Settings) -> None:
        self.settings = requested  # for the next worker
        self.flags: tuple[str, ...] = ()  # the steps down from what was requested
        self._proven: tuple[Settings, tuple[str, ...]] = requested, ()  # when a request last completed
        self._n_faults = self._n_dead_ends = 0  # since then
        self._on_probation: Ticket | None = None
        self._n_needed = 0  # its tokens when the trial is over
        self._has_served = False  # another request, since the last fault

    def due(self, waiting: Collection[Ticket]) -> Iterator[Ticket]:
        """Those to send to the worker now."""
        yield from (ticket for ticket in waiting if not ticket.is_suspect)
        if not self._on_probation and (suspects := [ticket for ticket in waiting if ticket.is_suspect]):
            self._on_probation = min(suspects, key=lambda ticket: ticket.n_failed_probations)
            self._n_needed = len(self._on_probation.tokens) + _PROBATION_TOKENS
            yield self._on_probation

    def note_progress(self, ticket: Ticket, *, has_completed: bool) -> bool:
        """Returns whether a trial has just ended."""
        if has_completed:
            self._proven, self._n_faults, self._n_dead_ends = (self.settings, self.flags), 0, 0
        if ticket is not self._on_probation:
            self._has_served |= bool(ticket.tokens)
        elif ticket.outcome or len(ticket.tokens) >= self._n_needed:
            self._has_served |= bool(ticket.tokens)
            ticket.n_faults, self._on_probation = 0, None
            return True
        return False

    def decide(self, fault: Fault, model: ModelInfo, present: Collection[Ticket]) -> Decision:
        """`present` are the requests that the worker had."""
        accused, has_served = self._on_probation, self._has_served
        self._on_probation, self._has_served = None, False
        self._n_faults += 1
        for ticket in present:
            ticket.n_faults += 1
        if accused:
            accused.n_failed_probations += 1
            accused.is_alone_in_failing |= has_served
            if accused.is_alone_in_failing and accused.n_failed_probations >= _GUILTY:
                self._undo_fallbacks()
                return Decision(accused)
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
        if not accused and any(ticket.n_faults <= _GUILTY for ticket in present):
            return Decision()  # there has been no trial yet
        self._undo_fallbacks()
        self._n_dead_ends += 1
        if accused and self._n_dead_ends == 1:
            return Decision(accused)
        return Decision(pause_s=min(2**self._n_dead_ends, _LONGEST_PAUSE))

    def _undo_fallbacks(self) -> None:
        if self._proven != (self.settings, self.flags):
            log.warning("The safer settings did not help, and are dropped.")
        (self.settings, self.flags), self._n_faults = self._proven, 0
