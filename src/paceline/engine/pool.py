"""Which request runs in which slot, and who gives way when a unified cache fills."""

from collections.abc import Iterator

from paceline.drafting.drafter import Drafter
from paceline.engine.job import Job
from paceline.engine.slot import Phase, Slot
from paceline.native.context import Context

# A slot's cache draws a request only if it covers this share of the prompt. Otherwise a common
# template opening would be reason enough to overwrite another conversation.
MIN_SHARED = 0.1


class SlotPool:
    def __init__(self, target: Context, drafter: Drafter) -> None:
        self.slots = [Slot(index, target, drafter) for index in range(target.shape.n_slots)]
        self.waiting: list[Job] = []
        self.busy: list[Slot] = []  # oldest first
        self._idle = list(self.slots)  # least recently used first
        self._headroom = target.shape.max_draft
        self._wants_neighbours = target.rules.consecutive_slots
        shares_cells = target.shape.unified and not target.model.only_recurrent
        self._n_shared_cells = target.n_cells if shares_cells else None

    def in_phase(self, phase: Phase) -> list[Slot]:
        return [slot for slot in self.busy if slot.phase is phase]

    def matches(self) -> Iterator[tuple[Slot, Job]]:
        """Waiting jobs in order, each with the slot that it must now be assigned to."""
        for job in list(self.waiting):
            if not self._idle or (self.busy and not self._fits(self._busy_cells() + self._cells(job))):
                return
            if free := [slot for slot in self._idle if job.request.slot in (None, slot.id)]:
                slot = max(free, key=lambda slot: self._appeal(slot, job))
                self.waiting.remove(job)
                self._idle.remove(slot)
                self.busy.append(slot)
                yield slot, job

    def release(self, slot: Slot) -> None:
        slot.release()
        self.busy.remove(slot)
        self._idle.append(slot)

    def make_room(self) -> Iterator[Job]:
        """Free cells for the next round: idle caches first, then the newest jobs, which are yielded."""
        while not self._fits(self._busy_cells() + sum(len(slot.tokens) for slot in self._idle)):
            if cached := next((slot for slot in self._idle if slot.tokens), None):
                cached.cut(0)
            elif len(self.busy) > 1:
                job = self.busy[-1].job
                self.release(self.busy[-1])
                self.waiting.insert(0, job)
                yield job
            else:
                return

    def _appeal(self, slot: Slot, job: Job) -> tuple[int, bool]:
        common = slot.common_length(job)
        shares_a_pass = self._wants_neighbours and any(abs(other.id - slot.id) == 1 for other in self.busy)
        return (common if common >= MIN_SHARED * len(job.tokens) else 0), shares_a_pass

    def _cells(self, job: Job) -> int:
        return len(job.tokens) + self._headroom

    def _busy_cells(self) -> int:
        return sum(self._cells(slot.job) for slot in self.busy)

    def _fits(self, n_cells: int) -> bool:
        return self._n_shared_cells is None or n_cells <= self._n_shared_cells
