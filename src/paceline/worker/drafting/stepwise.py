"""What heads and draft models share: they take one step for each token of a block."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count

from paceline.native.context import Context
from paceline.native.passes import Candidates, Entry, Logits
from paceline.worker.drafting.device_steps import DeviceSteps
from paceline.worker.drafting.drafter import Block, Drafter, Stepped, Steps, candidates_in
from paceline.worker.drafting.trimming import Trimming


def later_step(step: int, blocks: Sequence[Block]) -> list[Entry]:
    """A head with one layer takes the last drafted token and its own hidden row, at the next position."""
    return [Entry(b.slot, b.start + step, b.drafted[-1:], 1, b.hidden[-1:]) for b in blocks]


class StepwiseDrafter(Drafter, ABC):
    trimming: Trimming | None = None
    device_steps: DeviceSteps | None = None

    def __init__(self, context: Context, max_length: int) -> None:
        self.context, self.max_length = context, max_length

    def propose(self, blocks: Sequence[Block]) -> Steps:
        if self.trimming:
            self.trimming.suit(blocks)
        try:
            for step in count():
                yield from self._steps_of_a_pass(step, [block for block in blocks if block.is_open])
        finally:
            for block in blocks:
                self.discard(block)

    def work_ahead(self) -> None:
        if self.device_steps:
            self.device_steps.work_ahead()

    def _steps_of_a_pass(self, step: int, blocks: Sequence[Block]) -> Steps:
        by_slot, entries = {block.slot: block for block in blocks}, self.prepare(step, blocks)
        device, trimming, results = self.device_steps, self.trimming, []
        may_foresee = not step and (not trimming or trimming.is_on)
        n_steps = device.n_at_once(blocks, entries) if device and may_foresee else 1
        for result in device.run(blocks, entries, n_steps) if device else self._run(entries):
            by_slot[result.slot].hidden += [
                self.context.carry_over(result.slot, row) for row in result.hidden
            ]
            results.append(result)
        for taken in range(n_steps):
            for block in blocks:
                block.n_taken_ahead = n_steps - 1 - taken
            yield {
                slot: trimming.narrowed(candidates[taken]) if trimming else candidates[taken]
                for slot, candidates, picks, _ in results
                if not taken or by_slot[slot].drafted == picks[:taken]
            }

    def _run(self, entries: list[Entry]) -> Iterator[Stepped]:
        """Each result must be used before the next is asked for, which may take another pass."""
        for batch in self.context.rules.divide(entries):
            for entry, output in zip(batch, self.context.forward(batch), strict=True):
                yield Stepped(entry.slot, [self.candidates(output.logits[-1])], (), output.hidden[-1:])

    def candidates(self, logits: Logits) -> Candidates:
        return candidates_in(logits)

    @abstractmethod
    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        """Ready the context for this step, and return each block's entry, whose last token is an output."""

    def discard(self, block: Block) -> None:
        """Drop what the steps of a finished block left in the cache."""
