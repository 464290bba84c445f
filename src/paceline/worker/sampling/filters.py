"""Applies top-k, top-p and min-p to a whole row, without sorting it. `native/draw.py` does so for a few."""

import math

import numpy as np

from paceline.core.requests import Sampling
from paceline.native.passes import Floats, Ids
from paceline.native.top import top

FEW = 64  # up to this many tokens, Python's lists are quicker than numpy's calls
LARGEST = 1e30  # keeps adjusted logits, and differences between them, inside float32
_LOWEST = float(np.finfo(np.float32).min)


def candidates(logits: Floats, sampling: Sampling) -> Ids:
    """Returns the tokens that pass top-k, then top-p, then min-p. None passes if no logit is a number."""
    ids = top(logits, max(sampling.top_k, 1))
    if not (len(ids) and math.isfinite(best := float(logits[ids[0]]))):
        return ids[:0]
    if sampling.top_k > 0:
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
    return int(weights.cumsum().searchsorted(mass)) + 1


def _min_p_floor(best: float, min_p: float) -> float:
    return best + math.log(min(min_p, 1)) if min_p > 0 else _LOWEST
