"""The round. Plain decoding is a round whose drafts are empty."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from paceline.core.errors import ComputeError
from paceline.core.events import Admitted, Event, Failed, Report, Requeued
from paceline.drafting.drafter import Drafter, Order
from paceline.engine.job import Job
from paceline.engine.pool import SlotPool
from paceline.engine.slot import Phase, Slot
from paceline.native.context import Context, Output
from paceline.native.passes import Entry

log = logging.getLogger(__name__)

PREFILL_SHARE = 0.25  # of a batch, while answers are streaming and would wait for it


class Engine:
    """Not thread-safe: one thread makes every call."""

    def __init__(self, target: Context, drafter: Drafter, *, continuous_batching: bool = True) -> None:
        self._target, self._drafter = target, drafter
        self._continuous_batching = continuous_batching
        self._pool = SlotPool(target, drafter)
        self._events: list[tuple[int, Event]] = []

    @property
    def has_work(self) -> bool:
        return bool(self._pool.busy or self._pool.waiting or self._events)

    def submit(self, job: Job) -> None:
        self._pool.waiting.append(job)

    def cancel(self, request_id: int) -> None:
        """The request's `Finished` comes in the next report, unless it has ended already."""
        for job in [job for job in self._pool.waiting if job.id == request_id]:
            self._pool.waiting.remove(job)
            self._events.append((job.id, job.finish()))
        for slot in [slot for slot in self._pool.busy if slot.job.id == request_id]:
            self._end(slot, slot.job.finish())

    def step(self) -> Report:
        self._admit()
        drafts = self._draft(self._plan())
        batches = self._target.rules.divide([*self._verify_entries(drafts), *self._prefill_entries()])
        for batch in batches:
            self._verify(batch)
        events, self._events = self._events, []
        return Report(events, n_passes=len(batches), n_slots_passed=sum(map(len, batches)))

    def _admit(self) -> None:
        if self._continuous_batching or not self._pool.in_phase(Phase.GENERATE):
            for slot, job in self._pool.matches():
                with self._failing([slot]):
                    slot.assign(job)
                    self._events.append(
                        (job.id, Admitted(slot.id, job.prompt_text, job.n_prompt, job.n_cached))
                    )
        self._events += [(job.id, Requeued()) for job in self._pool.make_room()]

    def _plan(self) -> list[Order]:
        """A round gives one token more than its draft, and must not overshoot the answer's limit."""
        return [
            Order(slot.id, slot.job.tokens, limit, slot.job.sampler)
            for slot in self._pool.in_phase(Phase.GENERATE)
            if (limit := min(self._drafter.max_length, slot.job.room - 1)) > 0
        ]

    def _draft(self, orders: Sequence[Order]) -> Mapping[int, Sequence[int]]:
        with self._failing([self._pool.slots[order.slot] for order in orders]):
            return self._drafter.draft(orders)
        return {}

    def _verify_entries(self, drafts: Mapping[int, Sequence[int]]) -> Iterator[Entry]:
        for slot in self._pool.in_phase(Phase.GENERATE):
            tokens = [slot.job.tokens[-1], *drafts.get(slot.id, ())]
            yield Entry(slot.id, len(slot.tokens), tokens, n_outputs=len(tokens))

    def _prefill_entries(self) -> Iterator[Entry]:
        """Shortest first, so that a short question does not wait behind a long document."""
        budget = self._target.rules.max_tokens
        if self._pool.in_phase(Phase.GENERATE):
            budget = max(1, int(budget * PREFILL_SHARE))
        for slot in sorted(self._pool.in_phase(Phase.PREFILL), key=lambda slot: slot.n_unseen):
            if budget > 0:
                yield (entry := slot.prefill_entry(budget))
                budget -= len(entry.tokens)

    def _verify(self, batch: Sequence[Entry]) -> None:
        """One pass, committed before the next can overwrite its outputs or its snapshots."""
        slots = [self._pool.slots[entry.slot] for entry in batch]
        with self._failing(slots):
            for slot, entry, output in zip(slots, batch, self._target.forward(batch), strict=True):
                with self._failing([slot]):
                    self._commit(slot, entry, output)

    def _commit(self, slot: Slot, entry: Entry, output: Output) -> None:
        job, n_kept = slot.job, len(entry.tokens)
        if entry.n_outputs:
            draft = entry.tokens[len(entry.tokens) - entry.n_outputs + 1 :]
            tokens = job.advance(output.logits, draft)
            self._events += [(job.id, token) for token in tokens]
            n_kept = len(tokens) if draft else n_kept
        slot.keep(entry, output, n_kept)
        if job.stop:
            self._end(slot, job.finish())

    def _end(self, slot: Slot, event: Event) -> None:
        self._events.append((slot.job.id, event))
        self._pool.release(slot)

    @contextmanager
    def _failing(self, slots: Sequence[Slot]) -> Iterator[None]:
        """A failure inside ends these slots' requests and empties their caches. Others go on."""
        try:
            yield
        except ComputeError as error:
            log.error("%s", error)
            for slot in slots:
                slot.cut(0)
                self._end(slot, Failed(error))
