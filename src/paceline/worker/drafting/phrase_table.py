"""What usually follows the last one to three tokens, counted in some texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LONGEST_CONTEXT = 3
_SMOOTHING = 3.0  # votes that the shorter context gets for each different token that has followed a context
_BITS = 21  # for a token in a key
_N_COMMON = 10

Numbers = NDArray[np.int64]


class Guess(NamedTuple):
    token: int
    chance: float


class PhraseTable(NamedTuple):
    keys: Numbers  # of contexts, in ascending order
    tokens: NDArray[np.int32]  # the likeliest after each
    chances: NDArray[np.float32]
    common: NDArray[np.int32]  # the likeliest tokens with no context

    @classmethod
    def of(cls, texts: Sequence[Sequence[int]]) -> "PhraseTable":
        """Chances are smoothed as by Witten and Bell. A phrase counts once in a text, which may loop."""
        tokens = np.concatenate([np.asarray(text, np.int64) for text in texts])
        owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
        counts, keys = np.bincount(tokens), np.zeros_like(tokens)
        chances, parts = counts[tokens] / len(tokens), []
        for n_before in range(1, LONGEST_CONTEXT + 1):
            keys += (np.roll(tokens, n_before) + 1) << (_BITS * (n_before - 1))
            chances = _smoothed(keys, tokens, owners, chances)
            order = np.lexsort((-chances, keys))
            best = order[np.unique(keys[order], return_index=True)[1]]
            parts.append((keys[best], tokens[best].astype(np.int32), chances[best].astype(np.float32)))
        common = np.argsort(-counts, kind="stable")[:_N_COMMON].astype(np.int32)
        all_keys, best_tokens, best_chances = map(np.concatenate, zip(*parts, strict=True))
        return cls(all_keys, best_tokens, best_chances, common)

    def guess(self, context: Sequence[int]) -> Guess:
        """Goes by the longest end of `context` that the texts have."""
        for key in reversed(_keys_of(context)):
            if (at := self.keys.searchsorted(key)) < len(self.keys) and self.keys[at] == key:
                return Guess(int(self.tokens[at]), float(self.chances[at]))
        return Guess(int(self.common[0]), 0)


def _keys_of(context: Sequence[int]) -> list[int]:
    """Returns the key of the last token, of the last two, and of the last three. Longer ones are greater."""
    keys = [0]
    for index, token in enumerate(context[: -LONGEST_CONTEXT - 1 : -1]):
        keys.append(keys[-1] + ((token + 1) << (_BITS * index)))
    return keys[1:]


def _smoothed(
    keys: Numbers, tokens: Numbers, owners: Numbers, shorter: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Returns the chance of each place's token after its context, given that after the shorter context."""
    contexts = np.unique(keys, return_inverse=True)[1]
    _, firsts, phrases = np.unique((contexts << _BITS) + tokens, return_index=True, return_inverse=True)
    n_texts = np.bincount(np.unique((phrases << 32) + owners) >> 32)  # by phrase
    n_votes, n_different = np.bincount(contexts[firsts], n_texts), np.bincount(contexts[firsts])
    weights = _SMOOTHING * n_different[contexts]
    return np.asarray((n_texts[phrases] + weights * shorter) / (n_votes[contexts] + weights))
