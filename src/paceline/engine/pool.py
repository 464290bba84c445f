"""Which request runs in which slot, what it starts from, and who gives way when a unified cache fills."""

from collections.abc import Collection, Iterator, Sequence

from paceline.core.settings import PromptCache
from paceline.drafting.drafter import Drafter
from paceline.engine.fillers import Fillers
from paceline.engine.job import Job
from paceline.engine.slot import Phase, Slot
from paceline.native.context import Context
from paceline.prompt_cache.prefix import Prefix, Snapshot
from paceline.prompt_cache.ram_cache import RamCache


class SlotPool:
    def __init__(self, target: Context, drafter: Drafter, settings: PromptCache) -> None:
        self.slots = [Slot(index, target, drafter, settings) for index in range(target.shape.n_slots)]
        self.waiting: list[Job] = []
        self.busy: list[Slot] = []  # oldest first
        self._idle = list(self.slots)  # least recently used first
        self._ram_cache = RamCache(settings.ram_mib)
        self._min_shared = settings.slot_similarity
        self._headroom = self.draft_room = target.shape.max_draft_length
        self._wants_neighbours = target.rules.consecutive_slots
        self._fillers = Fillers(self.slots, self._ram_cache)
        shares_cells = target.shape.unified and not target.model.only_recurrent
        self._n_shared_cells = target.n_cells if shares_cells else None

    def in_phase(self, phase: Phase) -> list[Slot]:
        return [slot for slot in self.busy if slot.phase is phase]

    def matches(self) -> Iterator[Slot]:
        """Gives waiting jobs their slots, in order. Each must now `start`."""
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

    def start(self, slot: Slot, forks: Collection[int] = ()) -> None:
        """From the best of the slot's own cache, another slot's and the RAM cache."""
        job = slot.job
        holders: list[Slot | Snapshot] = [slot, *self.slots, *self._ram_cache.snapshots]
        common = {holder: job.common_length(holder.prefix) for holder in holders}
        usable = {
            holder: holder.prefix.resumable(n)
            for holder, n in common.items()
            if self._could_load(holder, slot)
        }
        best = max(usable, key=usable.__getitem__)
        if not best.prefix.is_worth_a_copy(usable[best] - usable[slot]):
            best = slot
        elif isinstance(best, Snapshot):
            self._ram_cache.note_use(best, common[best])
        if slot.prefix.outlives(usable[slot]):
            self._copy_to_ram(slot)
        if best is not slot:
            self._load(slot, best if isinstance(best, Snapshot) else best.snapshot())
        slot.resume([*forks, max(common.values())])

    def restore(self, slot: Slot, snapshot: Snapshot) -> None:
        """Into an idle slot, which is then the last to be given away."""
        self._copy_to_ram(slot)
        self._load(slot, snapshot)
        self._idle.remove(slot)
        self._idle.append(slot)

    def has_room_for(self, slot: Slot, prefix: Prefix) -> bool:
        return self._fits(len(prefix.tokens) + sum(self._cells(s.job) for s in self.busy if s is not slot))

    def release(self, slot: Slot) -> None:
        slot.release()
        self.busy.remove(slot)
        self._idle.append(slot)

    def make_room(self) -> Iterator[Job]:
        """Free cells for a round: idle caches, then drafts, then the newest jobs, which are yielded."""
        if not (self._n_shared_cells and self.busy):
            return
        while (
            not self._fits(self._busy_cells() + sum(slot.depth for slot in self._idle)) and self._drop_idle()
        ):
            pass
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
        n_cells = len(snapshot.prefix.tokens)
        while not self._fits(n_cells + sum(other.depth for other in self.slots)) and self._drop_idle():
            pass
        slot.load(snapshot)

    def _copy_to_ram(self, slot: Slot) -> None:
        if self._ram_cache.would_gain(slot.prefix):
            self._ram_cache.keep(slot.prefix, slot.n_bytes, slot.snapshot)

    def _drop_idle(self) -> bool:
        if slot := next((slot for slot in self._idle if slot.depth), None):
            self._copy_to_ram(slot)
            slot.cut(0)
        return bool(slot)

    def _appeal(self, slot: Slot, job: Job) -> tuple[int, bool]:
        """Without a least share, a template's opening would be reason to displace another conversation."""
        common = job.common_length(slot.prefix)
        shares_a_pass = self._wants_neighbours and any(abs(other.id - slot.id) == 1 for other in self.busy)
        return (common if 0 < self._min_shared * len(job.tokens) <= common else 0), shares_a_pass

    def _can_join(self, job: Job) -> bool:
        """A pass has one set of adapters."""
        same_adapters = job.request.adapter_scales == self.busy[0].job.request.adapter_scales
        return same_adapters and self._fits(self._busy_cells() + self._cells(job))

    def _could_load(self, holder: Slot | Snapshot, slot: Slot) -> bool:
        return holder is slot or self.has_room_for(slot, holder.prefix)

    def _cells(self, job: Job) -> int:
        return len(job.tokens) + self._headroom

    def _n_held(self) -> int:
        return sum(len(slot.job.tokens) for slot in self.busy) + sum(slot.depth for slot in self._idle)

    def _busy_cells(self) -> int:
        return sum(self._cells(slot.job) for slot in self.busy)

    def _fits(self, n_cells: int) -> bool:
        return self._n_shared_cells is None or n_cells <= self._n_shared_cells


def _will_have(slot: Slot, job: Job) -> bool:
    """The slot is reading this very prompt, so that the job does better to wait and copy it."""
    both_cache = job.request.cache_prompt and slot.job.request.cache_prompt
    return both_cache and slot.job.tokens == job.tokens and slot.prefix.is_worth_a_copy(len(job.tokens) // 2)
