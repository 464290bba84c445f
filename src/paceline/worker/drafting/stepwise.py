"""What heads and draft models share: they run one pass for each token of a block."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from paceline.native.context import Context
from paceline.native.passes import Candidates, Entry, Logits, Row
from paceline.worker.drafting.drafter import Block, Drafter, Steps, candidates_in


class Stepped(NamedTuple):
    """What a step gives for one slot's last token."""

    slot: int
    logits: Logits
    hidden: Iterable[Row]  # its hidden row, if the drafter is a head


def later_step(step: int, blocks: Sequence[Block]) -> list[Entry]:
    """A head with one layer takes the last drafted token and its own hidden row, at the next position."""
    return [Entry(b.slot, b.start + step, b.drafted[-1:], 1, b.hidden[-1:]) for b in blocks]


class StepwiseDrafter(Drafter, ABC):
    def __init__(self, context: Context, max_length: int) -> None:
        self.context, self.max_length = context, max_length

    def propose(self, blocks: Sequence[Block]) -> Steps:
        by_slot = {block.slot: block for block in blocks}
        try:
            for step in count():
                entries, candidates = self.prepare(step, [block for block in blocks if block.is_open]), {}
                for slot, logits, hidden in self.run(entries):
                    by_slot[slot].hidden += [self.context.carry_over(slot, row) for row in hidden]
                    candidates[slot] = self.candidates(logits)
                yield candidates
        finally:
            for block in blocks:
                self.discard(block)

    def run(self, entries: list[Entry]) -> Iterator[Stepped]:
        """Each result must be used before the next is asked for, which may take another pass."""
        for batch in self.context.rules.divide(entries):
            for entry, output in zip(batch, self.context.forward(batch), strict=True):
                yield Stepped(entry.slot, output.logits[-1], output.hidden[-1:])

    def candidates(self, logits: Logits) -> Candidates:
        return candidates_in(logits)

    @abstractmethod
    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        """Ready the context for this step, and return each block's entry, whose last token is an output."""

    def discard(self, block: Block) -> None:
        """Drop what the steps of a finished block left in the cache."""
