"""Which tokens stay in the running. Nothing here sorts or loops over a whole vocabulary."""

import math

import numpy as np

from paceline.core.requests import Sampling
from paceline.native.passes import Floats, Ids
from paceline.native.top import top


def candidates(logits: Floats, sampling: Sampling) -> Ids:
    """Top-k, then top-p over what is left, then min-p; all before temperature. None, if none is a number."""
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
    return best + math.log(min(min_p, 1)) if min_p > 0 else float(np.finfo(np.float32).min)
