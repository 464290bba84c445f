"""From samples to the figures that are reported. Lists of samples are in the order of their turns."""

import random
import statistics
from collections.abc import Callable, Sequence

from paceline.sweep.server import Sample

Rate = Callable[[Sequence[Sample]], float]


def generation_rate(samples: Sequence[Sample]) -> float:
    """Tokens a second once every stream has begun, over all the samples together."""
    seconds = sum(sample.ended_s - sample.started_s for sample in samples)
    return sum(sample.n_timed for sample in samples) / seconds if seconds else 0.0


def overall_rate(samples: Sequence[Sample]) -> float:
    """Tokens a second with the wait for the first included."""
    return sum(sample.n_tokens for sample in samples) / sum(sample.ended_s for sample in samples)


def acceptance(samples: Sequence[Sample]) -> float | None:
    n_drafted = sum(sample.n_drafted for sample in samples)
    return sum(sample.n_accepted for sample in samples) / n_drafted if n_drafted else None


def ratio(rate: Rate, ours: Sequence[Sample], theirs: Sequence[Sample]) -> tuple[float, float, float] | None:
    """Ours over theirs, and its 95% interval from resampling the turns. None if theirs is zero."""
    if not rate(theirs):
        return None
    chance, pairs = random.Random(0), list(zip(ours, theirs, strict=True))
    draws = (zip(*chance.choices(pairs, k=len(pairs)), strict=True) for _ in range(1000))
    cuts = statistics.quantiles([rate(a) / rate(b) for a, b in draws if rate(b)], n=40)
    return rate(ours) / rate(theirs), cuts[0], cuts[-1]
