"""Drafting from phrases, for a model that has no drafter. A step is a look-up, so it is nearly free."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence

from paceline.core.events import Origin
from paceline.core.owners import NOBODY, Owner
from paceline.drafting.drafter import Block, Drafter, Proposal
from paceline.drafting.phrase_table import LONGEST_CONTEXT, SMOOTHING, Guess, PhraseTable, keys_of
from paceline.native.passes import Candidates, Output

MOST_LEARNT = 200_000  # contexts, which take about 100 MB
_SUREST = 0.999


class LearntPhrases:
    """What has followed the last two and three tokens in an owner's answers. The least recent is dropped."""

    def __init__(self) -> None:
        self._followers: OrderedDict[tuple[Owner, int], Counter[int]] = OrderedDict()

    def add(self, owner: Owner, context: Sequence[int], token: int) -> None:
        for key in _learnt_keys(owner, context):
            self._followers.setdefault(key, Counter())[token] += 1
            self._followers.move_to_end(key)
        while len(self._followers) > MOST_LEARNT:
            self._followers.popitem(last=False)

    def improve(self, owner: Owner, context: Sequence[int], guess: Guess) -> Guess:
        """Each context smooths with the guess so far, as a table's does with the shorter context."""
        for followers in filter(None, map(self._followers.get, _learnt_keys(owner, context))):
            ((token, count),), weight = followers.most_common(1), SMOOTHING * len(followers)
            votes, token = max((count, token), (followers[guess.token] + weight * guess.chance, guess.token))
            guess = Guess(token, votes / (followers.total() + weight))
        return guess


def _learnt_keys(owner: Owner, context: Sequence[int]) -> list[tuple[Owner, int]]:
    return [(owner, key) for key in keys_of(context)[1:]]


class Phrases(Drafter):
    origin = Origin.PHRASE

    def __init__(self, table: PhraseTable, max_length: int, *, learns: bool) -> None:
        self._table, self.max_length = table, max_length
        self._common: list[int] = table.common.tolist()
        self._learnt = LearntPhrases() if learns else None
        self._owners = defaultdict[int, Owner](lambda: NOBODY)  # by slot

    def assign(self, slot: int, owner: Owner) -> None:
        self._owners[slot] = owner

    def propose(self, blocks: Sequence[Block]) -> Proposal:
        while True:
            yield {block.slot: self._candidates(block) for block in blocks if block.is_open}

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        """Only the tokens that the model has picked are learnt."""
        if self._learnt:
            for at in range(len(tokens) - min(count, len(output.logits)), len(tokens)):
                self._learnt.add(self._owners[slot], tokens[max(0, at - LONGEST_CONTEXT) : at], tokens[at])

    def _candidates(self, block: Block) -> Candidates:
        """The rest of the chance is shared among common tokens, so that the guess's share is its chance."""
        owner, context = self._owners[block.slot], [*block.tokens[-LONGEST_CONTEXT:], *block.drafted]
        guess = self._table.guess(context)
        token, chance = self._learnt.improve(owner, context, guess) if self._learnt else guess
        others = [other for other in self._common if other != token][: len(self._common) - 1]
        rest = (1 - min(chance, _SUREST)) / len(others)
        return Candidates(
            [token, *others], [math.log(max(chance, 1.01 * rest)), *[math.log(rest)] * len(others)]
        )
