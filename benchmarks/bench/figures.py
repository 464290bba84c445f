"""From samples to rates and ratios. A list of samples has one for each turn, from the first turn on."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarks.bench.samples import Sample
from paceline.tools.sweep.rows import STUDENT_95

Part = Callable[[Sample], tuple[int, float]]  # It picks the tokens and the seconds that a rate counts.


class Ratio(NamedTuple):
    """An estimate and its 95% interval. After a single turn all three are equal."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low)


def generation(sample: Sample) -> tuple[int, float]:
    return sample.n_timed, sample.timed_s


def overall(sample: Sample) -> tuple[int, float]:
    return sample.n_tokens, sample.total_s


def rate(samples: Sequence[Sample], part: Part = generation) -> float:
    """Returns tokens a second, over all the samples together."""
    seconds = sum(part(sample)[1] for sample in samples)
    return sum(part(sample)[0] for sample in samples) / seconds if seconds else 0.0


def acceptance(samples: Sequence[Sample]) -> float | None:
    n_drafted = sum(sample.n_drafted for sample in samples)
    return sum(sample.n_accepted for sample in samples) / n_drafted if n_drafted else None


def estimated_speedup(samples: Sequence[Sample]) -> float | None:
    """Returns the seconds that the server says plain decoding would have taken, over those that it took."""
    turns = [(sample.draft_speedup, sample.timed_s) for sample in samples if sample.draft_speedup]
    seconds = sum(timed_s for _, timed_s in turns)
    return sum(speedup * timed_s for speedup, timed_s in turns) / seconds if seconds else None


def ratio(ours: Sequence[Sample], theirs: Sequence[Sample], part: Part = generation) -> Ratio | None:
    """Returns our rate over theirs on the turns that both took, or None if either rate is zero.

    The ratio is (a / s) / (b / t), where a and b are mean tokens and s and t are mean seconds. To first order
    turn i moves its logarithm by a_i/a - s_i/s - b_i/b + t_i/t. The interval is Student's for the mean of
    those terms, so whatever slows both sides of a turn alike cancels.
    """
    n_turns = min(len(ours), len(theirs))
    ours, theirs = ours[:n_turns], theirs[:n_turns]
    if not (rate(ours, part) and rate(theirs, part)):
        return None
    value = rate(ours, part) / rate(theirs, part)
    if n_turns == 1:
        return Ratio(value, value, value)
    terms = [a - b for a, b in zip(_influences(ours, part), _influences(theirs, part), strict=True)]
    factor = math.exp(student_95(n_turns - 1) * stdev(terms) / math.sqrt(n_turns))
    return Ratio(value, value / factor, value * factor)


def time_ratio(ours_s: Sequence[float], theirs_s: Sequence[float]) -> Ratio | None:
    """Returns their time over ours, for the same pieces of work."""
    ours, theirs = ([Sample(1, time_s, 0, 0, 0) for time_s in times_s] for times_s in (ours_s, theirs_s))
    return ratio(ours, theirs, overall)


def student_95(freedom: int) -> float:
    """Returns the two-sided 95% point of Student's t. Past the table, a Cornish-Fisher series gives it."""
    if freedom <= len(STUDENT_95):
        return STUDENT_95[freedom - 1]
    return 1.96 + 2.373 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3


def _influences(samples: Sequence[Sample], part: Part) -> list[float]:
    parts = list(map(part, samples))
    mean_tokens, mean_seconds = map(fmean, zip(*parts, strict=True))
    return [n_tokens / mean_tokens - seconds / mean_seconds for n_tokens, seconds in parts]
