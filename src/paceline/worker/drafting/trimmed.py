"""A single head that scores only common tokens for as long as the text keeps to them.

On a large vocabulary, scoring the other tokens is most of a step's cost.
"""

import logging
from collections.abc import Sequence
from itertools import compress

from paceline.native.context import Context
from paceline.native.passes import Candidates, Logits, Output
from paceline.native.shortlist import Shortlist
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.drafter import Block, Steps
from paceline.worker.drafting.own_cache import SingleHead
from paceline.worker.planning.acceptance import Tally

log = logging.getLogger(__name__)

_SMALLEST_AUTOMATIC = 32768  # a smaller vocabulary is trimmed only on request
_AUTOMATIC_SHARE = 3 / 8
# Shares of recent tokens that are not common, at which to stop trimming and to begin again.
_LEAVE, _RETURN = 0.25, 0.15
_MEMORY = 128


def common_tokens(vocabulary: Vocabulary, count: int | None) -> list[int]:
    """Returns the tokens to keep, or none if the head is not to be trimmed.

    They are the lowest ids, which a tokenizer learnt first, and the special tokens.
    """
    if count is None:
        count = int(vocabulary.size * _AUTOMATIC_SHARE) if vocabulary.size >= _SMALLEST_AUTOMATIC else 0
    if not 0 < count < vocabulary.size:
        return []
    return [*range(count), *sorted(token for token in vocabulary.specials if token >= count)]


class TrimmedHead(SingleHead):
    """`shortlist` is turned on, and gives logits for `tokens` and perhaps some of their neighbours."""

    def __init__(
        self, context: Context, shortlist: Shortlist, tokens: Sequence[int], max_length: int, window: int
    ) -> None:
        super().__init__(context, max_length, window)
        self._shortlist, self._is_trimmed = shortlist, True
        self._is_common = bytearray(context.model.vocabulary.size)
        for token in tokens:
            self._is_common[token] = True
        self._uncommon = Tally(prior=0, weight=_MEMORY / 8, memory=_MEMORY)

    def propose(self, blocks: Sequence[Block]) -> Steps:
        suits_the_text = self._uncommon.chance < (_LEAVE if self._is_trimmed else _RETURN)
        if suits_the_text != self._is_trimmed:
            log.debug("Drafting from the %s vocabulary", "trimmed" if suits_the_text else "full")
            self._is_trimmed = suits_the_text
            self._shortlist.turn(is_on=suits_the_text)
        return super().propose(blocks)

    def candidates(self, logits: Logits) -> Candidates:
        found = super().candidates(logits)
        are_common = list(map(self._is_common.__getitem__, found.tokens))
        if self._is_trimmed and any(are_common):
            return Candidates(
                list(compress(found.tokens, are_common)), list(compress(found.logits, are_common))
            )
        return found

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        super().observe(slot, tokens, length, output, count)
        n_common = sum(map(self._is_common.__getitem__, tokens[length - count : length]))
        self._uncommon.add(count - n_common, count, age=count)
