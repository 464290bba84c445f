"""The round. Plain decoding is a round whose drafts are empty."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from paceline.core.errors import ComputeError
from paceline.core.events import Admitted, Event, Failed, Plan, Progress, Report, Requeued
from paceline.core.pulse import Stage
from paceline.core.settings import Settings
from paceline.drafting.draft import Order
from paceline.drafting.speculator import NO_DRAFTS, Drafts, Speculator
from paceline.engine.heartbeat import Heartbeat, work_of
from paceline.engine.job import Job
from paceline.engine.pool import SlotPool
from paceline.engine.slot import Phase, Slot
from paceline.native.adapters import Adapters
from paceline.native.context import Context, Output
from paceline.native.passes import Entry
from paceline.planning.costs import Load
from paceline.planning.limits import Rules

log = logging.getLogger(__name__)

_COPIED_FOR_A_ROW = 16  # tokens of cache that can be moved in the time of one, at least
_DRAFTING_ROWS = 32  # a round's drafting costs less than this many of the target's, unless it catches up
PREFILL_SHARE = 0.25  # of a batch, while answers are streaming and would wait for it


class Engine:
    """Not thread-safe: one thread makes every call."""

    def __init__(
        self,
        target: Context,
        speculator: Speculator,
        settings: Settings,
        rules: Rules,
        adapters: Adapters,
        heartbeat: Heartbeat,
    ) -> None:
        self._target, self._speculator, self._rules = target, speculator, rules
        self._settings, self._adapters, self._heartbeat = settings, adapters, heartbeat
        self.pool = SlotPool(target, speculator.drafter, settings.prompt_cache)
        self._events: list[tuple[int, Event]] = []
        self._forks: dict[int, Collection[int]] = {}

    @property
    def has_work(self) -> bool:
        return bool(self.pool.busy or self.pool.waiting or self._events)

    def submit(self, job: Job, forks: Collection[int] = ()) -> None:
        """`forks` are lengths of the prompt that later prompts are known to share."""
        if job.request.adapter_scales is None:
            scales = tuple(adapter.scale for adapter in self._settings.loading.adapters)
            job.request = replace(job.request, adapter_scales=scales)
        self.pool.waiting.append(job)
        self._forks[job.id] = forks

    def cancel(self, request_id: int) -> None:
        """The request's `Finished` comes in the next report, unless it has ended already."""
        self._forks.pop(request_id, None)
        for job in [job for job in self.pool.waiting if job.id == request_id]:
            self.pool.waiting.remove(job)
            self._events.append((job.id, job.finish()))
        for slot in [slot for slot in self.pool.busy if slot.job.id == request_id]:
            self._end(slot, slot.job.finish())

    def step(self) -> Report:
        self._admit()
        generating = self.pool.in_phase(Phase.GENERATE)
        fillers = self.pool.fillers(generating)
        drafts = self._draft(generating, fillers)
        plans = self._changed_plans(drafts)
        entries = [
            slot.verify_entry(drafts.tokens.get(slot.id, ()), min(drafts.length, self.pool.draft_room))
            for slot in generating
            if slot.phase is Phase.GENERATE
        ]
        is_even = all(len(entry.tokens) > drafts.length for entry in entries)
        entries += [slot.filler_entry(drafts.length) for slot in fillers]
        batches = self._target.rules.divide([*entries, *self._prefill_entries()])
        verify_ms = self._run(batches, drafts)
        collapsed = self._speculator.learn(verify_ms if is_even else None)
        self._heartbeat.rest()
        events, self._events = self._events, []
        n_slots_passed = sum(map(len, batches)) - len(fillers)
        return Report(
            events, len(batches), n_slots_passed, plans, collapsed, self._speculator.news_of_costs()
        )

    def _admit(self) -> None:
        may_admit = self._settings.compute.continuous_batching or not self.pool.in_phase(Phase.GENERATE)
        for slot in self.pool.matches() if self.pool.waiting and may_admit else ():
            job = slot.job
            self._heartbeat.begin(Stage.PREFILL, len(job.tokens) // _COPIED_FOR_A_ROW)
            try:
                self._adapters.scale(job.request.adapter_scales or ())
                self.pool.start(slot, self._forks.pop(job.id, ()))
            except ComputeError as error:
                self._fail([slot], error)
            else:
                self._events.append((job.id, Admitted(slot.id, job.prompt_text, job.n_prompt, job.n_cached)))
                self._tell_progress(slot)
        self._events += [(job.id, Requeued()) for job in self.pool.make_room()]

    def _draft(self, slots: Sequence[Slot], fillers: Sequence[Slot]) -> Drafts:
        if slots and self._target.shape.max_draft_length:
            ids = [slot.id for slot in (*slots, *fillers)]
            depth = sum(slot.depth for slot in slots) // len(slots)
            load = Load.at(len(ids), self._target.rules.count_runs(ids), depth)
            if self._speculator.sits_out(load):
                return NO_DRAFTS
            self._heartbeat.begin(
                Stage.DRAFT, self._target.rules.max_tokens if self._speculator.is_resting else _DRAFTING_ROWS
            )
            try:
                return self._speculator.draft([self._order(slot.id, slot.job) for slot in slots], load)
            except ComputeError as error:
                self._fail(slots, error)
        return NO_DRAFTS

    def _order(self, slot: int, job: Job) -> Order:
        """A round gives one token more than its draft, and must not overshoot the answer's limit."""
        return Order(
            slot,
            job.source,
            self._rules.limits(
                job.request.speculation, len(job.tokens), min(job.room - 1, self.pool.draft_room)
            ),
        )

    def _changed_plans(self, drafts: Drafts) -> dict[int, Plan]:
        changed = {}
        for slot, plan in drafts.plans.items():
            if (job := self.pool.slots[slot].job).plan != plan:
                job.plan = changed[job.id] = plan
        return changed

    def _prefill_entries(self) -> Iterator[Entry]:
        """Shortest first, so that a short question does not wait behind a long document."""
        if not (slots := self.pool.in_phase(Phase.PREFILL)):
            return
        budget = self._target.rules.max_tokens
        if len(slots) < len(self.pool.busy):
            budget = max(1, int(budget * PREFILL_SHARE))
        for slot in sorted(slots, key=lambda slot: slot.n_unseen):
            if budget > 0:
                yield (entry := slot.prefill_entry(budget))
                budget -= len(entry.tokens)

    def _run(self, batches: Sequence[Sequence[Entry]], drafts: Drafts) -> float | None:
        """Returns the milliseconds spent on verifying, unless that shared a pass with a prompt."""
        verify_ms, is_apart = 0.0, True
        for batch in batches:
            slots = [self.pool.slots[entry.slot] for entry in batch]
            phases, work, started = {slot.phase for slot in slots}, work_of(batch), time.perf_counter()
            self._heartbeat.begin(Stage.PREFILL if Phase.PREFILL in phases else Stage.VERIFY, work)
            self._pass(slots, batch, drafts)
            self._heartbeat.record(work, seconds := time.perf_counter() - started)
            if Phase.GENERATE in phases:
                verify_ms += 1000 * seconds
                is_apart &= Phase.PREFILL not in phases
        return verify_ms if is_apart else None

    def _pass(self, slots: Sequence[Slot], batch: Sequence[Entry], drafts: Drafts) -> None:
        """It is committed before the next can overwrite its outputs or its snapshots."""
        fillers = [slot for slot in slots if slot.phase is Phase.IDLE]
        try:
            outputs = self._target.forward(batch)
        except ComputeError as error:
            self._fail([slot for slot in slots if slot not in fillers], error)
            outputs = []
        for slot, entry, output in zip(slots, batch, outputs, strict=False):
            try:
                if slot not in fillers:
                    self._commit(slot, entry, output, drafts)
            except ComputeError as error:
                self._fail([slot], error)
        for slot in fillers:
            self._target.truncate(slot.id, 0)

    def _commit(self, slot: Slot, entry: Entry, output: Output, drafts: Drafts) -> None:
        job, is_prefill = slot.job, slot.phase is Phase.PREFILL
        draft, origins = drafts.tokens.get(slot.id, ()), drafts.origins.get(slot.id, ())
        tokens = job.advance(output.logits[: len(draft) + 1], draft, origins) if entry.n_outputs else []
        slot.keep(entry, output, len(entry.tokens if is_prefill else tokens))
        if is_prefill:
            self._tell_progress(slot, len(tokens))
        self._events += [(job.id, token) for token in tokens]
        if job.stop:
            self._end(slot, job.finish())
        elif not job.room and job.shift():
            slot.resume()
        elif is_prefill and not (self._speculator.is_resting or self._rules.too_deep(len(job.tokens))):
            self._speculator.drafter.catch_up(slot.id, job.tokens)

    def _tell_progress(self, slot: Slot, n_new: int = 0) -> None:
        if slot.job.n_generated == n_new:
            self._events.append((slot.job.id, Progress(slot.depth, slot.busy_ms)))

    def _end(self, slot: Slot, event: Event) -> None:
        self._events.append((slot.job.id, event))
        self.pool.release(slot)

    def _fail(self, slots: Sequence[Slot], error: ComputeError) -> None:
        """End these slots' requests and empty their caches. Others go on."""
        log.error("%s", error)
        for slot in slots:
            slot.cut(0)
            self._end(slot, Failed(error))
