"""Noise that is a function of what it is for, so that the drafter and the target draw the same."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def gumbel(seed: int, index: int, tokens: NDArray[np.intp]) -> NDArray[np.float64]:
    """Standard Gumbel noise for each of `tokens` as the output at `index`."""
    key = _mix(_mix(np.array([seed % 2**64], np.uint64)) + np.uint64(index))
    bits = _mix(key + tokens.astype(np.uint64) * _GOLDEN)
    uniform = ((bits >> np.uint64(12)) + 0.5) * 2.0**-52
    return np.asarray(-np.log(-np.log(uniform)))


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One step of SplitMix64."""
    x = x + _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
