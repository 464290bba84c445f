"""The round. Plain decoding is a round whose drafts are empty."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from paceline.core.clock import Clock
from paceline.core.errors import ComputeError
from paceline.core.events import (
    CostCurve,
    Event,
    Failed,
    Gain,
    Plan,
    Progress,
    Report,
    Requeued,
    Token,
)
from paceline.core.pulse import Stage
from paceline.core.settings import Settings
from paceline.native.adapters import Adapters
from paceline.native.context import Context, Launched
from paceline.native.passes import Entry, Output
from paceline.worker.drafting.builder import DraftRequest
from paceline.worker.drafting.speculator import EMPTY_DRAFT, NO_DRAFTS, Draft, RoundDrafts, Speculator
from paceline.worker.engine.heartbeat import Heartbeat, work_of
from paceline.worker.engine.job import Job
from paceline.worker.engine.pool import SlotPool
from paceline.worker.engine.slot import Phase, Slot
from paceline.worker.media.store import MediaStore
from paceline.worker.planning.costs import RoundLoad
from paceline.worker.planning.limits import DraftPolicy
from paceline.worker.prompt_cache.disk.tier import DiskTier

log = logging.getLogger(__name__)

PREFILL_SHARE = 0.25  # of a CPU's batch, while answers are streaming and would wait for it
_DRAFTING_ROWS = 32  # a round's drafting costs less than this many of the target's rows, unless it catches up
_COSTS_EVERY_SECONDS = 1

Picks = dict[int, list[int]]  # the tokens that a round has given, by slot


class Schedule(NamedTuple):
    """What a round runs."""

    batches: Sequence[Sequence[Entry]]  # each is one pass of the target
    drafts: RoundDrafts | None  # None if nothing can be drafted, and so there is nothing to learn
    plans: dict[int, Plan]  # by request
    n_slots: int  # in all passes, without the fillers
    is_timed: bool  # the passes hold only drafts of the planned length, so their time is that length's price
    has_prefill: bool


class Flight(NamedTuple):
    """A pass that the device may still be working on."""

    launched: Launched
    started: float
    launch_s: float  # how long the host was held up


class Engine:
    """It is not thread-safe: one thread makes every call."""

    def __init__(
        self,
        target: Context,
        speculator: Speculator,
        settings: Settings,
        policy: DraftPolicy,
        adapters: Adapters,
        heartbeat: Heartbeat,
        clock: Clock,
        disk: DiskTier,
        media: MediaStore | None = None,
    ) -> None:
        self._target, self._speculator, self._policy = target, speculator, policy
        self._adapters, self._heartbeat, self._clock = adapters, heartbeat, clock
        self._media = media
        self._default_scales = tuple(adapter.scale for adapter in settings.loading.adapters)
        self._batches_continuously = settings.compute.continuous_batching
        self.pool = SlotPool(target, speculator.drafter, settings.prompt_cache, disk)
        self._events: list[tuple[int, Event]] = []
        self._costs_due = 0.0
        self._host_waited = False  # for most of the last pass

    @property
    def has_work(self) -> bool:
        return bool(self.pool.busy or self.pool.waiting or self._events)

    @property
    def will_wait_soon(self) -> bool:
        """Whether the next round will go straight to a pass that leaves the host with nothing to do."""
        only_generates = 0 < len(self.pool.in_phase(Phase.GENERATE)) == len(self.pool.busy)
        return self._host_waited and only_generates and not self.pool.waiting

    def submit(self, job: Job) -> None:
        if job.request.adapter_scales is None:
            job.request = replace(job.request, adapter_scales=self._default_scales)
        self.pool.enqueue(job)

    def cancel(self, request_id: int) -> None:
        """The request's `Finished` comes in the next report, unless it has ended already."""
        for job in [job for job in self.pool.waiting if job.id == request_id]:
            self.pool.waiting.remove(job)
            self._events.append((job.id, job.finish()))
        for slot in [slot for slot in self.pool.busy if slot.job.id == request_id]:
            self._end(slot, slot.job.finish())

    def step(self, meanwhile: Callable[[], None] = lambda: None, most_prefilled: int = sys.maxsize) -> Report:
        """Run one round, and call `meanwhile` while a device works on each of its passes.

        A pass is committed before the next can overwrite its outputs, or what rolling back needs.
        """
        started, schedule = self._clock(), self._schedule(most_prefilled)
        picks, verify_ms, commit_ms = Picks(), 0.0, 0.0
        for batch in schedule.batches:
            flight = self._launch(batch)
            meanwhile()
            if self._host_waited:
                self._speculator.drafter.work_ahead()
            outputs, pass_ms = self._collect(flight)
            collected = self._clock()
            picks |= self._commit(batch, outputs, schedule.drafts or NO_DRAFTS)
            verify_ms, commit_ms = verify_ms + pass_ms, commit_ms + 1000 * (self._clock() - collected)
        self._learn(schedule, picks, verify_ms)
        self._count_gain(schedule, picks, 1000 * (self._clock() - started), commit_ms)
        return self._report(schedule)

    def _schedule(self, most_prefilled: int) -> Schedule:
        """Give waiting jobs their slots, draft for the slots that generate, and divide all into passes."""
        self._admit()
        self._encode_media()
        generating = self.pool.in_phase(Phase.GENERATE)
        fillers, prefills = self.pool.fillers(generating), self._prefill_entries(most_prefilled)
        drafts = self._draft(generating, fillers, beside_prefill=bool(prefills))
        length, by_slot, *_ = drafts or NO_DRAFTS
        room = min(length, self.pool.draft_room)
        entries = [
            slot.verify_entry(by_slot.get(slot.id, EMPTY_DRAFT).tokens, room)
            for slot in self.pool.in_phase(Phase.GENERATE)
        ]
        plans = {self.pool.slots[index].job.id: draft.plan for index, draft in by_slot.items()}
        is_timed = not prefills and all(len(entry.tokens) > length for entry in entries)
        batches = self._target.rules.divide([*entries, *(s.filler_entry(length) for s in fillers), *prefills])
        return Schedule(batches, drafts, plans, len(entries) + len(prefills), is_timed, bool(prefills))

    def _launch(self, batch: Sequence[Entry]) -> Flight:
        has_prompt = any(self.pool.slots[entry.slot].phase is Phase.PREFILL for entry in batch)
        self._heartbeat.begin(Stage.PREFILL if has_prompt else Stage.VERIFY, work_of(batch))
        started = self._clock()
        return Flight(self._target.launch(batch), started, self._clock() - started)

    def _collect(self, flight: Flight) -> tuple[list[Output], float]:
        """Wait for a pass, and return its outputs and its milliseconds. One that failed has no outputs."""
        try:
            outputs = self._target.collect(flight.launched)
        except ComputeError as error:
            self._fail([self.pool.slots[entry.slot] for entry in flight.launched.batch], error)
            return [], 0.0
        seconds = self._clock() - flight.started
        self._heartbeat.end(seconds)
        self._host_waited = self._target.traits.is_asynchronous and seconds > 2 * flight.launch_s
        return outputs, 1000 * seconds

    def _commit(self, batch: Sequence[Entry], outputs: Sequence[Output], drafts: RoundDrafts) -> Picks:
        """Give each job the tokens that the target accepts, and roll the rest of its rows back."""
        picks = {}
        for entry, output in zip(batch, outputs, strict=False):
            slot = self.pool.slots[entry.slot]
            try:
                if slot.phase is Phase.IDLE:  # It was a filler.
                    self._target.truncate(slot.id, 0)
                else:
                    draft = drafts.by_slot.get(slot.id, EMPTY_DRAFT)
                    picks[slot.id] = self._advance(slot, entry, output, draft)
            except ComputeError as error:
                self._fail([slot], error)
        return picks

    def _learn(self, schedule: Schedule, picks: Picks, verify_ms: float) -> None:
        if schedule.drafts:
            self._speculator.learn(schedule.drafts, picks, verify_ms if schedule.is_timed else None)

    def _count_gain(self, schedule: Schedule, picks: Picks, round_ms: float, commit_ms: float) -> None:
        """Plain decoding would run a pass for each token, and take as long to commit them all."""
        drafts, pass_ms = schedule.drafts, self._speculator.planner.plain_ms
        if not drafts or not pass_ms or schedule.has_prefill:
            return
        was_plain = not (drafts.length or drafts.steps_ms)
        for slot in self.pool.in_phase(Phase.GENERATE):
            plain_ms = round_ms if was_plain else pass_ms * len(picks[slot.id]) + commit_ms
            slot.job.gain = slot.job.gain.plus(Gain(round_ms, plain_ms))

    def _report(self, schedule: Schedule) -> Report:
        self._heartbeat.rest()
        events, self._events = self._events, []
        is_collapsed, costs = self._speculator.planner.is_collapsed, self._due_costs()
        return Report(events, len(schedule.batches), schedule.n_slots, schedule.plans, is_collapsed, costs)

    def _admit(self) -> None:
        may_admit = self._batches_continuously or not self.pool.in_phase(Phase.GENERATE)
        for slot in self.pool.matches() if may_admit else ():
            job = slot.job
            self._heartbeat.begin(Stage.PREFILL, 1)
            try:
                self._adapters.apply(self._target, job.request.adapter_scales or ())
                self.pool.start(slot)
            except ComputeError as error:
                self._fail([slot], error)
            else:
                self._events.append((job.id, job.admitted_to(slot.id)))
                self._tell_progress(slot)
        self._events += [(job.id, Requeued()) for job in self.pool.make_room()]

    def _encode_media(self) -> None:
        """Have the projector encode the chunk that each prefill has come to, unless it has before."""
        for slot in self.pool.in_phase(Phase.PREFILL):
            if self._media and (found := slot.next_chunk()):
                _, chunk = found
                try:
                    slot.chunk_rows = self._media.rows_of(
                        chunk, partial(self._heartbeat.for_a_projector, chunk.n_cells)
                    )
                except ComputeError as error:
                    self._fail([slot], error)

    def _prefill_entries(self, most: int) -> list[Entry]:
        """The shortest prompt goes first, so that a short question does not wait behind a long document."""
        if not (slots := self.pool.in_phase(Phase.PREFILL)):
            return []
        rules, entries = self._target.rules, []
        if len(slots) == len(self.pool.busy):
            budget = min(rules.max_tokens_alone, most)
        elif self._target.traits.favours_wide_passes:  # It may have to fetch weights, however few the rows.
            budget = rules.max_tokens
        else:
            budget = max(1, int(rules.max_tokens * PREFILL_SHARE))
        rows_left = self._spare_outputs()
        for slot in sorted(slots, key=lambda slot: len(slot.job.tokens) - slot.depth):
            size = min(budget, rows_left) if slot.job.scorer else budget
            if size > 0:
                entry = slot.prefill_entry(size)
                entries.append(entry)
                budget -= len(entry.tokens)
                rows_left -= entry.n_outputs if slot.job.scorer else 0
        return entries

    def _spare_outputs(self) -> int:
        """Returns how many rows of logits a pass has left for the prompts that are being scored."""
        shape, others = self._target.shape, [slot for slot in self.pool.busy if not slot.job.scorer]
        n_generating = sum(slot.phase is Phase.GENERATE for slot in others)
        return shape.n_outputs - len(others) - n_generating * shape.max_draft_length

    def _draft(self, slots: list[Slot], fillers: list[Slot], *, beside_prefill: bool) -> RoundDrafts | None:
        if not (slots and self._target.shape.max_draft_length):
            return None
        ids, rules = [slot.id for slot in (*slots, *fillers)], self._target.rules
        load = RoundLoad.at(
            len(ids), rules.count_runs(ids), sum([slot.depth for slot in slots]) // len(slots)
        )
        self._heartbeat.begin(
            Stage.DRAFT, rules.max_tokens if self._speculator.may_be_behind else _DRAFTING_ROWS
        )
        try:
            return self._speculator.draft(map(self._request, slots), load, beside_prefill=beside_prefill)
        except ComputeError as error:
            self._fail(slots, error)
            return None

    def _request(self, slot: Slot) -> DraftRequest:
        """A round gives one token more than its draft, and must not overshoot the answer's limit."""
        job, room = slot.job, min(slot.job.room - 1, self.pool.draft_room)
        limits = self._policy.limits(job.request.speculation, len(job.tokens), room)
        return DraftRequest(slot.id, job.tokens, job.draft_state, limits)

    def _advance(self, slot: Slot, entry: Entry, output: Output, draft: Draft) -> list[int]:
        """Returns the slot's new tokens. A chunk that does not end its prompt gives none."""
        job, is_prefill = slot.job, slot.phase is Phase.PREFILL
        tokens: list[Token] = []
        if job.scorer:
            self._events.append((job.id, job.scorer.score(slot.depth, output.logits)))
        if slot.ends_prompt(entry):
            tokens = job.advance(output.logits[-1:] if is_prefill else output.logits, draft)
            slot.phase = Phase.GENERATE
        slot.keep(entry, output, len(entry.tokens if is_prefill else tokens))
        if is_prefill:
            self._tell_progress(slot, len(tokens))
        self._events += [(job.id, token) for token in tokens]
        if job.stop:
            self._end(slot, job.finish())
        elif not job.room and job.shift():
            slot.resume()
        elif is_prefill and not self._policy.is_too_deep(len(job.tokens)):
            self._speculator.follow_prompt(slot.id, job.tokens)
        return [token.token for token in tokens]

    def _due_costs(self) -> CostCurve | None:
        if (now := self._clock()) < self._costs_due or not (costs := self._speculator.planner.describe()):
            return None
        self._costs_due = now + _COSTS_EVERY_SECONDS
        return costs

    def _tell_progress(self, slot: Slot, n_new: int = 0) -> None:
        if slot.job.n_generated == n_new:
            self._events.append((slot.job.id, Progress(slot.depth, slot.busy_ms)))

    def _end(self, slot: Slot, event: Event) -> None:
        self._events.append((slot.job.id, event))
        self.pool.release(slot)

    def _fail(self, slots: Sequence[Slot], error: ComputeError) -> None:
        """Empty these slots' caches, and end their requests. Other requests go on."""
        log.error("%s", error)
        for slot in slots:
            if slot.phase is Phase.IDLE:  # It was a filler.
                self._target.truncate(slot.id, 0)
            else:
                slot.cut(0)
                self._end(slot, Failed(error))
