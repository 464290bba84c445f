"""The round. Plain decoding is a round whose drafts are empty."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from paceline.core.errors import ComputeError
from paceline.core.events import Admitted, Event, Failed, Plan, Report, Requeued
from paceline.drafting.draft import Order
from paceline.drafting.speculator import NO_DRAFTS, Drafts, Speculator
from paceline.engine.job import Job
from paceline.engine.pool import SlotPool
from paceline.engine.slot import Phase, Slot
from paceline.native.context import Context, Output
from paceline.native.passes import Entry
from paceline.planning.costs import Load
from paceline.planning.limits import Rules

log = logging.getLogger(__name__)

PREFILL_SHARE = 0.25  # of a batch, while answers are streaming and would wait for it


class Engine:
    """Not thread-safe: one thread makes every call."""

    def __init__(
        self, target: Context, speculator: Speculator, rules: Rules, *, continuous_batching: bool = True
    ) -> None:
        self._target, self._speculator, self._rules = target, speculator, rules
        self._continuous_batching = continuous_batching
        self._pool = SlotPool(target, speculator.drafter)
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
        generating = self._pool.in_phase(Phase.GENERATE)
        drafts = self._draft(generating)
        plans = self._changed_plans(drafts)
        verifying = [
            slot.verify_entry(drafts.tokens.get(slot.id, ()), drafts.length)
            for slot in generating
            if slot.phase is Phase.GENERATE
        ]
        prefilling = list(self._prefill_entries())
        batches, started = self._target.rules.divide(verifying + prefilling), time.perf_counter()
        for batch in batches:
            self._verify(batch, drafts)
        is_typical = not prefilling and all(len(entry.tokens) > drafts.length for entry in verifying)
        collapsed = self._speculator.learn(1000 * (time.perf_counter() - started) if is_typical else None)
        events, self._events = self._events, []
        return Report(events, len(batches), sum(map(len, batches)), plans, collapsed)

    def _admit(self) -> None:
        if self._continuous_batching or not self._pool.in_phase(Phase.GENERATE):
            for slot, job in self._pool.matches():
                with self._failing([slot]):
                    slot.assign(job)
                    self._events.append(
                        (job.id, Admitted(slot.id, job.prompt_text, job.n_prompt, job.n_cached))
                    )
        self._events += [(job.id, Requeued()) for job in self._pool.make_room()]

    def _draft(self, slots: Sequence[Slot]) -> Drafts:
        if slots and self._target.shape.max_draft:
            n_passes = self._target.rules.count_runs(slot.id for slot in slots)
            load = Load.at(len(slots), n_passes, sum(len(slot.tokens) for slot in slots) // len(slots))
            if self._speculator.sits_out(load):
                return NO_DRAFTS
            with self._failing(slots):
                return self._speculator.draft([self._order(slot.id, slot.job) for slot in slots], load)
        return NO_DRAFTS

    def _order(self, slot: int, job: Job) -> Order:
        """A round gives one token more than its draft, and must not overshoot the answer's limit."""
        return Order(
            slot, job.source, self._rules.limits(job.request.speculation, len(job.tokens), job.room - 1)
        )

    def _changed_plans(self, drafts: Drafts) -> dict[int, Plan]:
        changed = {}
        for slot, plan in drafts.plans.items():
            if (job := self._pool.slots[slot].job).plan != plan:
                job.plan = changed[job.id] = plan
        return changed

    def _prefill_entries(self) -> Iterator[Entry]:
        """Shortest first, so that a short question does not wait behind a long document."""
        budget = self._target.rules.max_tokens
        if self._pool.in_phase(Phase.GENERATE):
            budget = max(1, int(budget * PREFILL_SHARE))
        for slot in sorted(self._pool.in_phase(Phase.PREFILL), key=lambda slot: slot.n_unseen):
            if budget > 0:
                yield (entry := slot.prefill_entry(budget))
                budget -= len(entry.tokens)

    def _verify(self, batch: Sequence[Entry], drafts: Drafts) -> None:
        """One pass, committed before the next can overwrite its outputs or its snapshots."""
        slots = [self._pool.slots[entry.slot] for entry in batch]
        with self._failing(slots):
            for slot, entry, output in zip(slots, batch, self._target.forward(batch), strict=True):
                with self._failing([slot]):
                    self._commit(slot, entry, output, drafts)

    def _commit(self, slot: Slot, entry: Entry, output: Output, drafts: Drafts) -> None:
        job, is_prefill = slot.job, slot.phase is Phase.PREFILL
        draft, origins = drafts.tokens.get(slot.id, ()), drafts.origins.get(slot.id, ())
        tokens = job.advance(output.logits[: len(draft) + 1], draft, origins) if entry.n_outputs else []
        self._events += [(job.id, token) for token in tokens]
        slot.keep(entry, output, len(entry.tokens if is_prefill else tokens))
        if job.stop:
            self._end(slot, job.finish())
        elif is_prefill and not (self._speculator.is_resting or self._rules.too_deep(len(job.tokens))):
            self._speculator.drafter.catch_up(slot.id, job.tokens)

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
