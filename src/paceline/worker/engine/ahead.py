"""Reading an expected prompt while the engine has nothing else to do: in which slot, and how much at once."""

from collections.abc import Callable
from dataclasses import replace

from paceline.core.clock import Clock
from paceline.core.events import ReadAheadEnded
from paceline.core.requests import ReadAhead
from paceline.worker.engine.engine import Engine
from paceline.worker.engine.job import Job
from paceline.worker.engine.slot import Slot
from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, Prefix

_FEWEST_IN_A_PASS = 32  # tokens; fewer take nearly as long
_PASS_SECONDS = 0.1  # A request waits for at most about this long, if that many tokens allow it.
# A request would wait for a copy to end, or for its own text to come back. That takes about a second for
# each gigabyte, and is to be a small part of the lull before it.
_PAUSE_FOR_A_BYTE = 4e-9


class Reader:
    """A prompt that comes next replaces its conversation's text, as the client's request would.

    One that comes later goes into a slot that can be spared. If there is none, it borrows the conversation's.
    The reader is a `Holder` of the text that waits in the store meanwhile, so that this is dropped last.
    """

    def __init__(self, engine: Engine, clock: Clock, *, clients_keep_slots: bool) -> None:
        """If `clients_keep_slots`, each slot must go on holding the conversation that was sent to it."""
        self._engine, self._pool, self._clock = engine, engine.pool, clock
        self._clients_keep_slots, self._n_in_a_pass = clients_keep_slots, _FEWEST_IN_A_PASS
        self.prefix = Prefix()
        self.moved: Prefix | None = None  # the text whose slot is borrowed
        # While the slot has this very object, no request has used it.
        self._in_its_place: Prefix | None = None
        self._pool.store.holders = [*self._pool.store.holders, self]

    def read(self, order: ReadAhead, job: Job, must_stop: Callable[[], bool]) -> ReadAheadEnded:
        """The engine must have no work, and has none afterwards. `must_stop` is asked after each pass."""
        own = None if order.slot is None else self._pool.slots[order.slot]
        if not (own and own.prefix is self._in_its_place and not order.is_next):
            self.moved = None
        if job.on_disk:
            job.on_disk.is_later = not order.is_next
        ended = self._read(order, job, own, must_stop)
        if own and self.moved and ended.is_done:
            self._pool.bring_back(own, self.moved)
            self.moved = None
        self._in_its_place = own.prefix if own else None
        return ended

    def _read(
        self, order: ReadAhead, job: Job, own: Slot | None, must_stop: Callable[[], bool]
    ) -> ReadAheadEnded:
        n_held = self._pool.n_in_memory(job)
        if not (self._is_worth_it(job, n_held) and (slot := self._slot_for(order, job, own, n_held))):
            return ReadAheadEnded()
        if order.is_next and slot is own:
            return self._run(job, slot, must_stop)
        is_taken = _n_lost(slot, job) >= FEWEST_WORTH_A_COPY
        pause_s = _PAUSE_FOR_A_BYTE * max(self._pool.slots, key=lambda one: one.depth).n_bytes()
        if (is_taken or slot.usable(job) < n_held) and order.pause_s < pause_s:
            return ReadAheadEnded(is_done=False, pause_s=pause_s)
        if is_taken and not self._empty(slot):
            return ReadAheadEnded()
        if is_taken and slot is own:
            self.moved = slot.moved
        ended = self._run(job, slot, must_stop)
        if not order.is_next and slot is not own:
            self._pool.give_away_first(slot)
        return ended

    def _empty(self, slot: Slot) -> bool:
        """Returns whether the store had room for its text."""
        if slot.depth:
            self._pool.vacate_if_it_fits(slot)
        return not slot.depth

    def _is_worth_it(self, job: Job, n_held: int) -> bool:
        """A prompt that a slot has gone past is out of date."""
        if any(job.common_length(slot.text) >= len(job.tokens) - 1 for slot in self._pool.slots):
            return False
        return len(job.tokens) - n_held >= FEWEST_WORTH_A_COPY

    def _slot_for(self, order: ReadAhead, job: Job, own: Slot | None, n_held: int) -> Slot | None:
        """Another conversation loses its slot only if less of it is moved than is read."""
        if own and own.erased_by is not None:
            return None
        if self._clients_keep_slots or job.request.slot is not None:
            return own if order.is_next else None
        if own and self._pool.is_crowded_by_idle_slots:
            return own
        others = (
            one for one in self._pool.slots if one is not own and self._pool.fits_beside_others(one, job)
        )
        costs = {slot: self._n_moved(slot, job) for slot in others}
        if own and order.is_next:
            costs[own] = 0
        cheap = [slot for slot, cost in costs.items() if cost <= len(job.tokens) - n_held]
        return min(
            cheap,
            key=lambda slot: (max(costs[slot], FEWEST_WORTH_A_COPY), -slot.usable(job), slot is not own),
            default=own,
        )

    def _n_moved(self, slot: Slot, job: Job) -> int:
        """Returns how many tokens of other texts would go to the store, if the job took this slot."""
        others = [one for one in self._pool.slots if one is not slot and self._pool.is_crowded_by_idle_slots]
        return _n_lost(slot, job) + sum(one.depth for one in others)

    def _run(self, job: Job, slot: Slot, must_stop: Callable[[], bool]) -> ReadAheadEnded:
        """The rounds' reports are dropped. What has been read stays, as a cancelled job's does."""
        job.request = replace(job.request, slot=slot.id)
        self._engine.submit(job)
        while self._engine.has_work:
            depth, started = slot.depth, self._clock()
            self._engine.step(most_prefilled=self._n_in_a_pass)
            self._size_passes(slot.depth - depth, self._clock() - started)
            if self._engine.has_work and must_stop():
                n_read = 0 if self._pool.waiting else _n_read(slot, job)
                self._engine.cancel(job.id)
                self._engine.step()
                return ReadAheadEnded(n_read, is_done=False)
        return ReadAheadEnded(_n_read(slot, job))

    def _size_passes(self, n_tokens: int, seconds: float) -> None:
        """A round may have read fewer than it was allowed, or have fetched a start from the store."""
        if seconds > _PASS_SECONDS:
            self._n_in_a_pass = max(self._n_in_a_pass // 2, _FEWEST_IN_A_PASS)
        elif 2 * seconds < _PASS_SECONDS and n_tokens == self._n_in_a_pass:
            self._n_in_a_pass *= 2


def _n_lost(slot: Slot, job: Job) -> int:
    return len(slot.text.tokens) - job.common_length(slot.text)


def _n_read(slot: Slot, job: Job) -> int:
    return max(slot.depth - job.n_cached, 0)
