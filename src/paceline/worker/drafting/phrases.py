"""Drafting from phrases, for a model that has no drafter. A step is a look-up, so it is nearly free."""

import math
from collections.abc import Sequence

from paceline.core.events import Origin
from paceline.native.passes import Candidates
from paceline.worker.drafting.drafter import Block, Drafter, Steps
from paceline.worker.drafting.phrase_table import LONGEST_CONTEXT, PhraseTable

_SUREST = 0.999


class Phrases(Drafter):
    origin = Origin.PHRASE

    def __init__(self, table: PhraseTable, max_length: int) -> None:
        self._table, self.max_length = table, max_length
        self._common: list[int] = table.common.tolist()

    def propose(self, blocks: Sequence[Block]) -> Steps:
        while True:
            yield {block.slot: self._candidates(block) for block in blocks if block.is_open}

    def _candidates(self, block: Block) -> Candidates:
        """The rest of the chance is shared among common tokens, so that the guess's share is its chance."""
        token, chance = self._table.guess([*block.tokens[-LONGEST_CONTEXT:], *block.drafted])
        others = [other for other in self._common if other != token][: len(self._common) - 1]
        rest = (1 - min(chance, _SUREST)) / len(others)
        return Candidates(
            [token, *others], [math.log(max(chance, 1.01 * rest)), *[math.log(rest)] * len(others)]
        )
