"""Noise that is a function of what it is for, so that the drafter and the target draw the same."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceline.native.passes import Ids

_GOLDEN, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1
_CHOICE_STRIDE = 2**40  # more tokens than any answer has
_NO_TOKEN = -1


class Noise:
    """The noise of one answer. An `index` is a position in that answer."""

    def __init__(self, seed: int, choice: int = 0) -> None:
        self._origin = _mix(seed) + choice * _CHOICE_STRIDE

    def key(self, index: int) -> int:
        """Returns the number from which all tokens' noise at this index is made."""
        return int(_mix(self._origin + index))

    def gumbel(self, index: int, tokens: Ids) -> NDArray[np.float64]:
        """Returns standard Gumbel noise for each token. `kernels/host/draw.cpp` makes the same."""
        return np.asarray(-np.log(-np.log(_uniform(self.key(index), tokens.astype(np.uint64)))))

    def toss(self, index: int, chance: float) -> bool:
        return bool(_uniform(self.key(index), _NO_TOKEN) < chance)


def _uniform(key: int, token: Any) -> Any:
    return ((_mix(token * _GOLDEN + key) >> 12) + 0.5) * 2.0**-52


def _mix(x: Any) -> Any:
    """Take one step of SplitMix64, on an integer or an array of them."""
    x = (x + _GOLDEN) & _WORD
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _WORD
    return x ^ (x >> 31)
