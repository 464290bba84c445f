"""The best few tokens of a row of logits."""

import numpy as np

from paceline.native import binding
from paceline.native.passes import Candidates, Floats, Ids


def top(logits: Floats, count: int) -> Ids:
    """The `count` best tokens, best first. Ties go to the lower id, and banned tokens are left out."""
    return np.array(binding.top(logits, count)[0], np.int64)


def best_of(logits: Floats, count: int) -> Candidates:
    """The same as `top`, with the logits. Lists are quicker for a few."""
    return Candidates(*binding.top(logits, count))
