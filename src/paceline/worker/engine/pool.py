"""Decides each request's slot, what it starts from, and who gives way when a unified cache fills."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from paceline.core.errors import ComputeError
from paceline.core.reuse import Tier
from paceline.core.settings import PromptCache
from paceline.native.context import Context
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.engine.backups import Backups
from paceline.worker.engine.fillers import Fillers
from paceline.worker.engine.job import Job
from paceline.worker.engine.matching import match_of
from paceline.worker.engine.restores import Restores
from paceline.worker.engine.slot import Phase, Slot
from paceline.worker.prompt_cache.disk.tier import DiskTier
from paceline.worker.prompt_cache.moves import movable_runs
from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, Prefix, SlotDump, is_worth_a_copy
from paceline.worker.prompt_cache.store import Store, Stored

log = logging.getLogger(__name__)

_WORTH_VACATING = 256  # tokens; attention is padded to a multiple of this anyway
_WORTH_A_WAIT = 256  # tokens
_N_FORESEEN = 8  # waiting jobs that get a checkpoint where they part from a prompt that is being read


class SlotPool:
    def __init__(self, target: Context, drafter: Drafter, settings: PromptCache, disk: DiskTier) -> None:
        self.store = Store(settings, target.forgets)
        self.slots = [Slot(index, target, drafter, self.store) for index in range(target.shape.n_slots)]
        self.store.holders = self.slots
        self.backups, self.restores = Backups(disk, target, self.slots, self.store), Restores(disk)
        self.waiting: list[Job] = []
        self.busy: list[Slot] = []  # oldest first
        self._idle = list(self.slots)  # least recently used first
        self._min_shared = settings.slot_similarity
        self._shortest_move = settings.shortest_move if target.can_move_cells else 0
        self._headroom = self.draft_room = target.shape.max_draft_length
        self._wants_neighbours = target.rules.consecutive_slots
        self._fillers = Fillers(self.slots, self.vacate_if_it_fits)
        shares_cells = target.shape.unified and not target.model.only_recurrent
        self._n_shared_cells = target.n_cells if shares_cells else None
        wanted = settings.vacates_idle_slots
        are_in_the_way = shares_cells and target.attends_over_other_slots()
        self._vacates_idle_slots = are_in_the_way if wanted is None else shares_cells and wanted
        self.is_crowded_by_idle_slots = are_in_the_way or self._vacates_idle_slots

    def in_phase(self, phase: Phase) -> list[Slot]:
        return [slot for slot in self.busy if slot.phase is phase]

    def enqueue(self, job: Job) -> None:
        self.waiting.append(job)
        if len(self.waiting) <= _N_FORESEEN:
            for slot in self.in_phase(Phase.PREFILL):
                slot.prepare_fork(job.common_length(slot.job.text))

    def matches(self) -> Iterator[Slot]:
        """Give waiting jobs their slots, in order. The caller must `start` each slot that is yielded."""
        self.restores.keep_only(self.waiting)
        for job in list(self.waiting):
            if not self._idle or (self.busy and not self._can_join(job)):
                return
            free = [slot for slot in self._idle if job.request.slot in (None, slot.id)]
            if free and not self._does_better_to_wait(job):
                slot = max(free, key=lambda slot: self._appeal(slot, job))
                self.waiting.remove(job)
                self._idle.remove(slot)
                self.busy.append(slot)
                slot.assign(job)
                yield slot

    def start(self, slot: Slot) -> None:
        """Start the slot's job from the best of its own cache, the store, another slot's and the disk."""
        job = slot.job
        match, tier = match_of(job, (one.prefix for one in self.slots), self.store), Tier.SLOT
        n_seen = self.store.visit(job.text) if job.request.cache_prompt else 0
        self._move_up(slot)
        n_own, n_common = slot.usable(job), job.common_length(slot.prefix)
        from_disk = self.restores.take(job, partial(self.n_in_memory, job))
        stored = None if from_disk else self._find(slot, n_own)
        if _is_another_text(slot, n_common):
            # To fetch the shared start again is less work than to copy out more that the store has already.
            is_replaced = bool(from_disk) or _is_better(stored, n_own)
            self._keep(slot, n_common, is_emptied=is_replaced or n_own < slot.n_stored())
        # This comes before the job takes its cells, since a pass reads up to the highest that is used.
        for idle in self._idle if self._vacates_idle_slots else ():
            if idle.depth >= _WORTH_VACATING:
                self.vacate_if_it_fits(idle)
        try:
            if from_disk:
                self._clear_for(slot, len(from_disk.prefix.tokens))
                slot.load(from_disk)
                tier = Tier.DISK
            elif stored and _is_better(stored, slot.usable(job)):
                self._clear_for(slot, stored.length)
                slot.fetch(stored)
                tier = Tier.MEMORY
            slot.resume()
        except ComputeError as error:
            log.warning("A cached prompt could not be restored, so its tokens are run again: %s", error)
            slot.cut(0)
            slot.resume()
        job.reuse = job.reuse or match._replace(tier=tier if job.n_cached else None)
        for n_shared in (n_seen, *(other.common_length(job.text) for other in self.waiting[:_N_FORESEEN])):
            slot.prepare_fork(n_shared)
        self.store.trim()

    def restore(self, slot: Slot, dump: SlotDump) -> None:
        """Load a dump into an idle slot, which is then the last to be given away."""
        self._vacate(slot)
        self._clear_for(slot, len(dump.prefix.tokens))
        slot.load(dump)
        self._idle.remove(slot)
        self._idle.append(slot)
        self.store.trim()

    def bring_back(self, slot: Slot, text: Prefix) -> None:
        """Have an idle slot's text change places with one in the store, if all of that is still there."""
        if dump := self.store.dump(text):
            with _costing_only_time():
                self.restore(slot, dump)

    def give_away_first(self, slot: Slot) -> None:
        """Make an idle slot the first to lose its text."""
        self._idle.sort(key=lambda one: (bool(one.text.tokens), one is not slot))

    def erase(self, slot: Slot, key: str) -> int:
        """Empty an idle slot for an API key, and return how many of that key's tokens it held.

        Another key's text only loses its slot, as it would to a request.
        """
        text = slot.text
        if text.owner.key != key:
            self._vacate(slot)
        slot.cut(0)
        slot.moved, slot.erased_by = None, key
        if text.owner.key == key:
            self.store.forget(text)
            self.backups.forget(text)
        self.store.trim()
        return len(text.tokens) if text.owner.key == key else 0

    def has_room_for(self, slot: Slot, prefix: Prefix) -> bool:
        return self._fits(len(prefix.tokens) + self._cells(one.job for one in self.busy if one is not slot))

    def fits_beside_others(self, slot: Slot, job: Job) -> bool:
        """Whether the job can have this slot without taking cells from the other slots' texts."""
        return self._fits(self._cells([job]) + sum(one.depth for one in self.slots if one is not slot))

    def n_in_memory(self, job: Job) -> int:
        """Returns about how many of the job's tokens the slots or the store would save."""
        stored = self.store.find(job.text, job.resumable(len(job.tokens)))
        return max(stored.length if stored else 0, *(slot.usable(job) for slot in self.slots))

    def release(self, slot: Slot) -> None:
        self.backups.add(slot)
        self.restores.learn(slot.job)
        slot.release()
        self.busy.remove(slot)
        self._idle.append(slot)

    def make_room(self) -> Iterator[Job]:
        """Free cells for a round: idle caches, then drafts, then the newest jobs, which are yielded."""
        if not (self._n_shared_cells and self.busy):
            return
        self._drop_idle_until_fits(self._cells(slot.job for slot in self.busy), beside=self._idle)
        while (n_spare := self._n_shared_cells - self._n_held()) < 0 and len(self.busy) > 1:
            job = self.busy[-1].job
            self.release(self.busy[-1])
            self.waiting.insert(0, job)
            self._drop_idle()
            yield job
        self.draft_room = min(self._headroom, max(n_spare, 0) // len(self.busy))

    def fillers(self, generating: Sequence[Slot]) -> list[Slot]:
        return self._fillers.bridge(generating) if self._wants_neighbours and len(generating) > 1 else []

    def _movable(self, slot: Slot, job: Job) -> list[range]:
        """Returns the runs of the slot's text that `--cache-reuse` would give the job."""
        asked, old = job.request.shortest_move, slot.prefix
        shortest = self._shortest_move and (self._shortest_move if asked is None else asked)
        may_reuse = job.request.cache_prompt and not job.scorer and old.scope == job.text.scope
        if not (shortest and may_reuse) or old.attachments or job.attachments:
            return []
        return movable_runs(old.tokens, job.tokens, job.common_length(old), shortest)

    def _move_up(self, slot: Slot) -> None:
        """Moved cells are only nearly right, so this is not done where others would save as much."""
        job = slot.job
        if not (runs := self._movable(slot, job)):
            return
        n_common = job.common_length(slot.prefix)
        if self.n_in_memory(job) + FEWEST_WORTH_A_COPY > n_common + sum(map(len, runs)):
            return
        if _is_another_text(slot, n_common):
            self._keep(slot, n_common, is_emptied=False)
        try:
            slot.move_up(n_common, runs)
        except ComputeError as error:
            log.warning("A cached prompt could not be moved, so its tokens are run again: %s", error)
            slot.cut(0)

    def _does_better_to_wait(self, job: Job) -> bool:
        """Whether a start of its prompt is on its way, in another slot or from the disk."""
        if any(_will_read(slot, job) for slot in self.in_phase(Phase.PREFILL)):
            return True
        return self.restores.holds_back(job, partial(self.n_in_memory, job), is_idle=not self.busy)

    def _find(self, slot: Slot, n_own: int) -> Stored | None:
        """Returns what the store has for the slot's job, after copying to it from a slot that has more."""
        job = slot.job
        limit = job.resumable(len(job.tokens))
        stored = self.store.find(job.text, limit)
        usable = {other: other.usable(job) for other in self.slots if other is not slot}
        for other in sorted(usable, key=usable.__getitem__, reverse=True):
            if is_worth_a_copy(usable[other] - max(n_own, stored.length if stored else 0), other.depth):
                with _costing_only_time():
                    other.copy_to_store(usable[other])
                return self.store.find(job.text, limit)
        return stored

    def _keep(self, slot: Slot, n_staying: int, *, is_emptied: bool) -> None:
        """Copy the slot's text to the store, if it is worth that. Its first tokens are not lost anyway."""
        text, n_left_out = slot.prefix, slot.n_stored() if is_emptied else 0
        stored = self.store.find(text, slot.depth)
        n_saved = slot.depth - max(n_staying, stored.length if stored else 0)
        if text.n_prompt and is_worth_a_copy(n_saved, slot.depth - n_left_out):
            self._copy(slot, is_emptied=is_emptied, is_optional=False)
        if is_emptied:
            slot.cut(0)

    def _copy(self, slot: Slot, *, is_emptied: bool, is_optional: bool) -> bool:
        """Returns whether the store had room. If it `is_emptied`, the slot must then be cut to 0."""
        n_bytes = slot.n_bytes(slot.n_stored() if is_emptied else 0)
        if has_room := self.store.can_take(n_bytes, is_optional=is_optional):
            self.store.trim(n_bytes)  # It may drop some of this very text.
            with _costing_only_time():
                slot.copy_to_store(slot.depth, slot.n_stored() if is_emptied else 0)
        return has_room

    def _vacate(self, slot: Slot) -> None:
        """Empty an idle slot."""
        text = slot.text
        self._keep(slot, 0, is_emptied=True)
        slot.moved = text
        self.store.trim()

    def vacate_if_it_fits(self, slot: Slot) -> None:
        if self._copy(slot, is_emptied=True, is_optional=True):
            slot.moved = slot.prefix
            slot.cut(0)
            self.store.trim()

    def _clear_for(self, slot: Slot, n_cells: int) -> None:
        slot.cut(0)
        self._drop_idle_until_fits(n_cells, beside=self.slots)

    def _drop_idle_until_fits(self, n_cells: int, beside: Sequence[Slot]) -> None:
        while not self._fits(n_cells + sum(slot.depth for slot in beside)) and self._drop_idle():
            pass

    def _drop_idle(self) -> bool:
        if slot := next((slot for slot in self._idle if slot.depth), None):
            self._vacate(slot)
        return bool(slot)

    def _appeal(self, slot: Slot, job: Job) -> tuple[int, bool]:
        """A short match counts for nothing, or a template's opening would displace other conversations."""
        common = job.common_length(slot.text) + sum(map(len, self._movable(slot, job)))
        shares_a_pass = self._wants_neighbours and any(abs(other.id - slot.id) == 1 for other in self.busy)
        return (common if 0 < self._min_shared * len(job.tokens) <= common else 0), shares_a_pass

    def _can_join(self, job: Job) -> bool:
        """A job can join the busy ones if it fits, and has their adapters, since a pass has only one set."""
        same_adapters = job.request.adapter_scales == self.busy[0].job.request.adapter_scales
        return same_adapters and self._fits(self._cells([job, *(slot.job for slot in self.busy)]))

    def _cells(self, jobs: Iterable[Job]) -> int:
        return sum(len(job.tokens) + self._headroom for job in jobs)

    def _n_held(self) -> int:
        return sum(len(slot.job.tokens) for slot in self.busy) + sum(slot.depth for slot in self._idle)

    def _fits(self, n_cells: int) -> bool:
        return self._n_shared_cells is None or n_cells <= self._n_shared_cells


def _is_better(stored: Stored | None, n_in_place: int) -> bool:
    return stored is not None and is_worth_a_copy(stored.length - n_in_place, stored.length)


def _is_another_text(slot: Slot, n_common: int) -> bool:
    """Whether the slot's text is more than an earlier turn of one that shares so many tokens with it."""
    return min(slot.prefix.n_prompt, slot.depth) - n_common >= FEWEST_WORTH_A_COPY


def _will_read(slot: Slot, job: Job) -> bool:
    """Whether the slot has yet to read so much of the job's prompt that the job does better to wait."""
    if not slot.job.request.cache_prompt:
        return False
    n_common = job.resumable(job.common_length(slot.job.text))
    is_worth_it = n_common - slot.job.n_cached >= min(_WORTH_A_WAIT, len(job.tokens) // 2)
    return is_worth_it and n_common >= 2 * FEWEST_WORTH_A_COPY and slot.depth < slot.prepare_fork(n_common)


@contextmanager
def _costing_only_time() -> Iterator[None]:
    try:
        yield
    except ComputeError as error:
        log.warning("A prompt could not be cached: %s", error)
