"""What the three modes of MTP head share.

The head's entry at position p is token p with the target's hidden row p - 1, and it predicts token
p + 1. Further steps give it the last guess and its own hidden row.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from paceline.drafting.drafter import Candidates, Chain
from paceline.native.context import Context
from paceline.native.passes import Entry


class Head(ABC):
    def __init__(self, context: Context, target: Context, max_steps: int) -> None:
        self.context, self.max_steps = context, max_steps
        context.report_hidden(every_token=False)
        target.report_hidden(every_token=not context.shares_target_cache)

    def step(self, chains: Sequence[Chain]) -> Mapping[int, Candidates]:
        by_slot, candidates = {chain.slot: chain for chain in chains}, {}
        for batch in self.context.rules.divide(self.prepare(len(chains[0].guesses), chains)):
            for entry, output in zip(batch, self.context.forward(batch), strict=True):
                by_slot[entry.slot].hidden += output.keep_hidden(slice(-1, None))
                candidates[entry.slot] = Candidates.of(output)
        return candidates

    @abstractmethod
    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        """Ready the context for this step, and return each chain's entry, with one output."""
