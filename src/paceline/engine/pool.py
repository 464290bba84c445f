"""Decides each request's slot, what it starts from, and who gives way when a unified cache fills."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from paceline.core.errors import ComputeError
from paceline.core.settings import PromptCache
from paceline.drafting.drafter import Drafter
from paceline.engine.fillers import Fillers
from paceline.engine.job import Job
from paceline.engine.slot import Phase, Slot
from paceline.native.context import Context
from paceline.prompt_cache.prefix import Prefix, Snapshot
from paceline.prompt_cache.ram_cache import RamCache

log = logging.getLogger(__name__)

_WORTH_PARKING = 256  # tokens; attention is padded to a multiple of this anyway


class SlotPool:
    def __init__(self, target: Context, drafter: Drafter, settings: PromptCache) -> None:
        self.slots = [Slot(index, target, drafter, settings) for index in range(target.shape.n_slots)]
        self.waiting: list[Job] = []
        self.busy: list[Slot] = []  # oldest first
        self._idle = list(self.slots)  # least recently used first
        self._ram_cache = RamCache(settings.ram_mib, self._parked_bytes)
        self._min_shared = settings.slot_similarity
        self._headroom = self.draft_room = target.shape.max_draft_length
        self._wants_neighbours = target.rules.consecutive_slots
        self._fillers = Fillers(self.slots, self._ram_cache)
        shares_cells = target.shape.unified and not target.model.only_recurrent
        self._n_shared_cells = target.n_cells if shares_cells else None
        wanted = settings.parks_idle_slots
        self._parks_idle_slots = shares_cells and (
            target.attends_over_other_slots() if wanted is None else wanted
        )

    def in_phase(self, phase: Phase) -> list[Slot]:
        return [slot for slot in self.busy if slot.phase is phase]

    def matches(self) -> Iterator[Slot]:
        """Give waiting jobs their slots, in order. The caller must `start` each slot that is yielded."""
        for job in list(self.waiting):
            if not self._idle or (self.busy and not self._can_join(job)):
                return
            free = [slot for slot in self._idle if job.request.slot in (None, slot.id)]
            if free and not any(_will_have(slot, job) for slot in self.in_phase(Phase.PREFILL)):
                slot = max(free, key=lambda slot: self._appeal(slot, job))
                self.waiting.remove(job)
                self._idle.remove(slot)
                self.busy.append(slot)
                slot.assign(job)
                yield slot

    def start(self, slot: Slot) -> None:
        """Start the slot's job from the best of its own cache, another slot's and the RAM cache."""
        job = slot.job
        holders: list[Slot | Snapshot] = [slot, *self.slots, *self._ram_cache.snapshots]
        common = {holder: job.common_length(holder.prefix) for holder in holders}
        in_place = None if slot.is_parked else slot
        fitting = [one for one in common if one is in_place or self.has_room_for(slot, one.prefix)]
        usable = {one: one.prefix.resumable(n) if one in fitting else 0 for one, n in common.items()}
        best = max(usable, key=usable.__getitem__)
        if not best.prefix.is_worth_a_copy(usable[best] - usable[slot]):
            best = slot
        elif isinstance(best, Snapshot):
            self._ram_cache.note_use(best, common[best])
        if slot.prefix.outlives(usable[slot]):
            self._copy_to_ram(slot)
        if self._parks_idle_slots:
            self._park_idle()
        forks = [*job.forks, max(common.values())]
        try:
            if best is not in_place and usable[best]:  # A parked slot is loaded like any other holder.
                self._load(slot, best if isinstance(best, Snapshot) else best.snapshot())
            elif slot.is_parked:
                slot.cut(0)
            slot.resume(forks)
        except ComputeError as error:
            log.warning("A cached prompt could not be restored, so its tokens are run again: %s", error)
            if isinstance(best, Snapshot):
                self._ram_cache.drop(best)
            slot.cut(0)
            slot.resume(forks)

    def restore(self, slot: Slot, snapshot: Snapshot) -> None:
        """Load a snapshot into an idle slot, which is then the last to be given away."""
        self._copy_to_ram(slot)
        self._load(slot, snapshot)
        self._idle.remove(slot)
        self._idle.append(slot)

    def erase(self, slot: Slot, key: str) -> int:
        """Empty an idle slot for an API key, and return how many of that key's tokens it held.

        Another key's text only loses its slot, as it would to a request.
        """
        is_own = slot.prefix.owner.key == key
        n_tokens = len(slot.prefix.tokens) if is_own else 0
        if not is_own:
            self._copy_to_ram(slot)
        slot.cut(0)
        slot.erased_by = key
        return n_tokens

    def has_room_for(self, slot: Slot, prefix: Prefix) -> bool:
        return self._fits(len(prefix.tokens) + self._cells(one.job for one in self.busy if one is not slot))

    def release(self, slot: Slot) -> None:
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

    def _load(self, slot: Slot, snapshot: Snapshot) -> None:
        slot.cut(0)
        self._drop_idle_until_fits(len(snapshot.prefix.tokens), beside=self.slots)
        slot.load(snapshot)

    def _copy_to_ram(self, slot: Slot) -> None:
        if self._ram_cache.would_gain(slot.prefix):
            self._ram_cache.keep(slot.prefix, slot.n_bytes, slot.snapshot)

    def _park_idle(self) -> None:
        """This comes before a job takes its cells, since a pass reads up to the highest that is used."""
        for slot in self._idle:
            if slot.depth >= _WORTH_PARKING and self._ram_cache.make_room(slot.n_bytes):
                slot.park()

    def _parked_bytes(self) -> int:
        return sum(slot.n_bytes for slot in self._idle if slot.is_parked)

    def _drop_idle_until_fits(self, n_cells: int, beside: Sequence[Slot]) -> None:
        while not self._fits(n_cells + sum(slot.depth for slot in beside)) and self._drop_idle():
            pass

    def _drop_idle(self) -> bool:
        if slot := next((slot for slot in self._idle if slot.depth), None):
            self._copy_to_ram(slot)
            slot.cut(0)
        return bool(slot)

    def _appeal(self, slot: Slot, job: Job) -> tuple[int, bool]:
        """A short match counts for nothing, or a template's opening would displace other conversations."""
        common = job.common_length(slot.prefix)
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


def _will_have(slot: Slot, job: Job) -> bool:
    """Whether the slot is reading this very prompt, so that the job does better to wait and copy it."""
    both_cache = job.request.cache_prompt and slot.job.request.cache_prompt
    return (
        both_cache
        and slot.job.request.owner == job.request.owner
        and (slot.job.tokens, slot.job.attachments) == (job.tokens, job.attachments)
        and slot.prefix.is_worth_a_copy(len(job.tokens) // 2)
    )
