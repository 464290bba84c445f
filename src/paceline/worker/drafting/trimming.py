"""Having a head score only common tokens, for as long as the text keeps to them.

On a large vocabulary, scoring the other tokens is most of a step's cost.
"""

import logging
from collections.abc import Sequence
from itertools import compress

from paceline.models.files import ModelFile
from paceline.native.passes import Candidates
from paceline.native.shortlist import Shortlist
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.drafter import Block
from paceline.worker.planning.acceptance import Tally

log = logging.getLogger(__name__)

_SMALLEST_AUTOMATIC = 32768  # a smaller vocabulary is trimmed only on request
_AUTOMATIC_SHARE = 3 / 8
_USUAL_STEPS = 3
_RETURN = 0.6  # of the share of uncommon tokens at which trimming stops, below which it begins again
_MEMORY = 128  # tokens


def common_tokens(vocabulary: Vocabulary, count: int | None) -> list[int]:
    """Returns the tokens to keep, or none if the head is not to be trimmed.

    They are the lowest ids, which a tokenizer learnt first, and the special tokens.
    """
    if count is None:
        count = int(vocabulary.size * _AUTOMATIC_SHARE) if vocabulary.size >= _SMALLEST_AUTOMATIC else 0
    if not 0 < count < vocabulary.size:
        return []
    return [*range(count), *sorted(token for token in vocabulary.specials if token >= count)]


def break_even(target: ModelFile, head: ModelFile, share_left_out: float) -> float:
    """Returns the share of uncommon tokens that loses a round what trimming saves it.

    Each ends a draft, and a round's time goes by the bytes that it reads.
    """
    matrix = next(
        head.tensors[name] for name in ("output.weight", "token_embd.weight") if name in head.tensors
    )
    share_used = (target.parameter("expert_used_count") or 1) / (target.parameter("expert_count") or 1)
    pass_bytes = sum(
        tensor.size_bytes * (min(1, (_USUAL_STEPS + 1) * share_used) if "_exps" in name else 1)
        for name, tensor in target.tensors.items()
        if "token_embd" not in name or "output.weight" not in target.tensors
    )
    steps_bytes = _USUAL_STEPS * matrix.size_bytes
    return float(share_left_out * steps_bytes / (pass_bytes + steps_bytes))


class Trimming:
    """`shortlist` is turned on, and gives logits for `tokens` and perhaps some of their neighbours."""

    def __init__(
        self, shortlist: Shortlist, tokens: Sequence[int], n_vocab: int, most_uncommon: float
    ) -> None:
        self.is_on, self._shortlist, self._most_uncommon = True, shortlist, most_uncommon
        self._is_common = bytearray(n_vocab)
        for token in tokens:
            self._is_common[token] = True
        # By slot: its answer's tokens, how many of them have been counted, and the uncommon ones' share.
        self._answers: dict[int, tuple[Sequence[int], int, Tally]] = {}

    def suit(self, blocks: Sequence[Block]) -> None:
        """Turns it on or off, by the answers that are about to be drafted for."""
        share = sum(map(self._uncommon_share, blocks)) / len(blocks)
        if (suits := share < self._most_uncommon * (1 if self.is_on else _RETURN)) != self.is_on:
            log.debug("Drafting from the %s vocabulary", "trimmed" if suits else "full")
            self.is_on = suits
            self._shortlist.turn(is_on=suits)

    def narrowed(self, found: Candidates) -> Candidates:
        are_common = list(map(self._is_common.__getitem__, found.tokens))
        if self.is_on and any(are_common) and not all(are_common):
            return Candidates(
                list(compress(found.tokens, are_common)), list(compress(found.logits, are_common))
            )
        return found

    def _uncommon_share(self, block: Block) -> float:
        """A job keeps one list of tokens, so another list is another answer. Its prompt does not count."""
        tokens, n_counted, tally = self._answers.get(block.slot) or ((), 0, None)
        if tokens is not block.tokens or not tally:
            n_counted, tally = len(block.tokens), Tally(prior=0, weight=_MEMORY / 8, memory=_MEMORY)
        new = block.tokens[n_counted:]
        tally.add(len(new) - sum(map(self._is_common.__getitem__, new)), len(new), age=len(new))
        self._answers[block.slot] = block.tokens, len(block.tokens), tally
        return tally.chance
