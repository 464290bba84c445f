"""Which tokens stay in the running. Nothing here sorts or loops over a whole vocabulary."""

import math

import numpy as np
from numpy.typing import NDArray

from paceline.core.requests import Sampling
from paceline.native.passes import Floats

Ids = NDArray[np.intp]

_FOLD = 32


def top(logits: Floats, count: int) -> Ids:
    """The `count` best tokens, best first; ties go to the lower id. Banned tokens are left out."""
    # Each column of the folded row holds a token at least as good as that column's maximum.
    n_columns = len(logits) // _FOLD
    sample = logits[: n_columns * _FOLD].reshape(_FOLD, -1).max(axis=0) if count <= n_columns else logits
    cut = max(0, len(sample) - count)
    floor = max(np.partition(sample, cut)[cut], np.finfo(np.float32).min)
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]


def candidates(logits: Floats, best: float, sampling: Sampling) -> Ids:
    """Top-k, then top-p over what is left, then min-p; all before temperature."""
    if sampling.top_k > 0:
        ids = top(logits, sampling.top_k)
        if sampling.top_p < 1:
            weights = np.exp(logits[ids] - best)
            ids = ids[: _count_to_reach(weights, sampling.top_p * weights.sum())]
    elif sampling.top_p < 1:
        ids = _nucleus(logits, best, sampling.top_p)
    else:
        return np.flatnonzero(logits >= _min_p_floor(best, sampling.min_p))
    return ids[logits[ids] >= _min_p_floor(best, sampling.min_p)]


def _nucleus(logits: Floats, best: float, share: float) -> Ids:
    weights = np.exp(logits - best)
    mass, count = share * weights.sum(), 64
    while weights[ids := top(logits, count)].sum() < mass and count < len(logits):
        count *= 8
    return ids[: _count_to_reach(weights[ids], mass)]


def _count_to_reach(weights: Floats, mass: float) -> int:
    return int(np.searchsorted(np.cumsum(weights), mass)) + 1


def _min_p_floor(best: float, min_p: float) -> float:
    return best + math.log(min(min_p, 1)) if min_p > 0 else float(np.finfo(np.float32).min)
