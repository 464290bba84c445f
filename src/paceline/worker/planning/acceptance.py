"""The chance that a drafted token is accepted, learnt from how tokens like it have fared."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

LONGEST_MATCH = 32  # a longer match is no surer
_MATCH_BINS = (2, 3, 4, 6, 8, 12, 20, LONGEST_MATCH)
# The middles of equal bins of confidence. The coarse ones serve where a copy divides the evidence further.
_FINE_BINS, _COARSE_BINS = [(index + 0.5) / 10 for index in range(10)], [0.17, 0.5, 0.83]

_UNTRIED = 0.7  # the chance that is assumed of a drafter's token before there is evidence
_UNTRIED_WEIGHT = 16  # samples


class Tally:
    """A share of hits that starts at `prior`, worth `weight` samples, and forgets over `memory` samples."""

    def __init__(self, prior: float, weight: float, memory: float) -> None:
        self.chance = self._prior = prior
        self._weight, self._keep = weight, 1 - 1 / memory
        self.n_hits = self.n_samples = 0.0

    def add(self, n_hits: float, n_samples: float = 1, age: float = 1) -> None:
        """`age` is how much older this makes the earlier evidence, in the units of `memory`."""
        keep = self._keep**age
        self.n_hits, self.n_samples = keep * self.n_hits + n_hits, keep * self.n_samples + n_samples
        self.chance = (self.n_hits + self._weight * self._prior) / (self.n_samples + self._weight)


class Acceptance:
    """A token at hand is judged by the drafter's confidence in it, and by the match that it would extend.

    One that has yet to be drafted is judged by the drafter's recent record.
    """

    def __init__(self, counts: Mapping[str, Sequence[float]] | None = None) -> None:
        """`counts` are what an earlier `counts()` returned."""
        self.n_rounds = self._sampled_at = 0  # the planner keeps `n_rounds` current
        self._tallies: dict[str, Tally] = {}
        self._first = self._new("first step", _UNTRIED, _UNTRIED_WEIGHT)
        self._later = self._new("later step", _UNTRIED, _UNTRIED_WEIGHT)
        self._guesses = [self._new(f"guess {share}", share) for share in _FINE_BINS]
        copies, pairs = {}, {}
        for match in _MATCH_BINS:
            copied = match / (match + 3)
            copies[match] = self._new(f"copy {match}", copied)
            pairs[match] = [
                (
                    self._new(f"both {share} {match}", 1 - (1 - share) * (1 - copied)),
                    self._new(f"rival guess {share} {match}", share * (1 - copied)),
                    self._new(f"rival copy {share} {match}", copied * (1 - share)),
                )
                for share in _COARSE_BINS
            ]
        bins = [_MATCH_BINS[max(0, bisect_right(_MATCH_BINS, n) - 1)] for n in range(LONGEST_MATCH + 1)]
        self._copies, self._pairs = [copies[one] for one in bins], [pairs[one] for one in bins]
        for name, (n_hits, n_samples) in (counts or {}).items():
            self._tallies[name].add(n_hits, n_samples)

    def counts(self) -> dict[str, tuple[float, float]]:
        return {name: (one.n_hits, one.n_samples) for name, one in self._tallies.items() if one.n_samples}

    def of_steps(self, count: int) -> list[float]:
        """Returns the chances of the tokens that a drafter's next `count` steps would give a new draft."""
        return [self._first.chance, *[self._later.chance] * (count - 1)][:count]

    def record_steps(self, hits: Sequence[bool]) -> None:
        """Record how one request's steps in a round fared, as far as they could be judged."""
        age, self._sampled_at = self.n_rounds - self._sampled_at, self.n_rounds
        self._first.add(hits[0], age=age)
        self._later.add(sum(hits[1:]), len(hits) - 1, age=age)

    def of_copies(self, match: int, count: int) -> list[Tally]:
        """Returns a tally for each token of a copy that follows a match of this length."""
        tallies = self._copies[match : match + count]
        return tallies + [self._copies[-1]] * (count - len(tallies))

    def of_guess(self, confidence: float) -> Tally:
        """Returns the tally of a drafter's token where there is nothing to copy."""
        return self._guesses[min(int(confidence * len(_FINE_BINS)), len(_FINE_BINS) - 1)]

    def of_guess_and_copy(self, confidence: float, match: int) -> tuple[Tally, Tally, Tally]:
        """Returns the tally for when the drafter and a copy agree, and each one's for when they do not."""
        pairs = self._pairs[min(match, LONGEST_MATCH)]
        return pairs[min(int(confidence * len(pairs)), len(pairs) - 1)]

    def _new(self, name: str, prior: float, weight: float = 8) -> Tally:
        self._tallies[name] = Tally(prior, weight, memory=200)
        return self._tallies[name]
