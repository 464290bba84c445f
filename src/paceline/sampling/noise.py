"""Noise that is a function of what it is for, so that the drafter and the target draw the same."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceline.native.passes import Ids

_GOLDEN, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1
_FEW = 8  # up to this many, Python's integers are quicker than numpy's calls


def gumbel(seed: int, index: int, tokens: Ids) -> NDArray[np.float64]:
    """Standard Gumbel noise for each of `tokens` as the output at `index`."""
    key = _mix(_mix(seed) + index)
    if len(tokens) <= _FEW:
        return np.array([-math.log(-math.log(_uniform(key, token))) for token in tokens.tolist()])
    return np.asarray(-np.log(-np.log(_uniform(key, tokens.astype(np.uint64)))))


def _uniform(key: int, token: Any) -> Any:
    return ((_mix(token * _GOLDEN + key) >> 12) + 0.5) * 2.0**-52


def _mix(x: Any) -> Any:
    """One step of SplitMix64, on an integer or an array of them."""
    x = (x + _GOLDEN) & _WORD
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _WORD
    return x ^ (x >> 31)
