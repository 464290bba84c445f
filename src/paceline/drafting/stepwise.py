"""What heads and draft models share: they run one pass for each token of a block."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count

from paceline.drafting.drafter import N_CANDIDATES, Block, Drafter, Proposal
from paceline.native.context import Context
from paceline.native.passes import Candidates, Entry, Output
from paceline.native.top import best_of


class StepwiseDrafter(Drafter, ABC):
    def __init__(self, context: Context, max_length: int) -> None:
        self.context, self.max_length = context, max_length

    def propose(self, blocks: Sequence[Block]) -> Proposal:
        by_slot = {block.slot: block for block in blocks}
        try:
            for step in count():
                entries, candidates = self.prepare(step, [block for block in blocks if block.is_open]), {}
                for batch in self.context.rules.divide(entries):
                    for entry, output in zip(batch, self.context.forward(batch), strict=True):
                        by_slot[entry.slot].hidden += output.keep_hidden(slice(-1, None))
                        candidates[entry.slot] = self.candidates(output)
                yield candidates
        finally:
            for block in blocks:
                self.discard(block)

    def candidates(self, output: Output) -> Candidates:
        return output.best or best_of(output.logits[0], N_CANDIDATES)

    @abstractmethod
    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        """Ready the context for this step, and return each block's entry, with one output."""

    def discard(self, block: Block) -> None:
        """Drop what the steps of a finished block left in the cache."""
