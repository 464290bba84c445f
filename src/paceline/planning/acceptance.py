"""The chance that a drafted token is accepted, learnt from how tokens like it have fared."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence

LONGEST_MATCH = 32  # longer ones are no surer
_MATCH_BINS = (2, 3, 4, 6, 8, 12, 20, LONGEST_MATCH)
_CONFIDENCE_BINS = 10

_HOPE = 0.8  # what a drafter's next token is thought worth without evidence
_SUREST = 0.95
_AGE_OF_A_TRIAL = 3  # in rounds: new evidence displaces old faster than time alone


class Tally:
    """A share of hits that starts at `prior`, worth `weight` trials, and fades back to it."""

    def __init__(self, prior: float, weight: float, memory: float) -> None:
        self.chance = self._prior = prior
        self._weight, self._keep = weight, 1 - 1 / memory
        self._hits = self._trials = 0.0

    def add(self, hits: float, trials: float = 1, age: int = 1) -> None:
        """`age` is how much older this makes earlier evidence, in the units of `memory`."""
        keep = self._keep**age
        self._hits, self._trials = keep * self._hits + hits, keep * self._trials + trials
        self.chance = (self._hits + self._weight * self._prior) / (self._trials + self._weight)


def new_form() -> Tally:
    """For one request: its hits, as a multiple of those expected of any request."""
    return Tally(prior=1, weight=5, memory=200)


class Acceptance:
    """A token at hand is judged by the drafter's confidence in it and by the match that it would extend.

    One that has yet to be drafted is judged by the drafter's recent record. That fades towards hope with
    every round, so a drafter that has stopped paying is tried again now and then, unless nothing could pay.
    """

    def __init__(self) -> None:
        self._tallies: dict[Hashable, Tally] = {}
        self._copies = [self._tally(("copy", m), _copy_prior(m)) for m in map(_bin, range(LONGEST_MATCH + 1))]
        self.first, self.later = (Tally(_HOPE, weight=6, memory=750) for _ in range(2))  # by step

    def age(self) -> None:
        """A round has passed."""
        self.first.add(0, 0)
        self.later.add(0, 0)

    def record_steps(self, form: Tally, hits: Sequence[bool]) -> None:
        """How one request's steps in a round fared, as far as they could be judged."""
        n_expected = 0.0
        for step, hit in enumerate(hits):
            n_expected += (tally := self.later if step else self.first).chance
            tally.add(hit, age=_AGE_OF_A_TRIAL)
        form.add(sum(hits), n_expected)

    def hoped(self, form: Tally, n_drawn: int, count: int) -> list[float]:
        """The chances of the drafter's next tokens."""
        first, later = (min(_SUREST, form.chance * tally.chance) for tally in (self.first, self.later))
        return [later if n_drawn else first, *[later] * (count - 1)][:count]

    def of_copies(self, match: int, count: int) -> list[Tally]:
        """For each token of a copy that follows a match of this length."""
        tallies = self._copies[match : match + count]
        return tallies + [self._copies[-1]] * (count - len(tallies))

    def of_guess(self, confidence: float) -> Tally:
        """For a drafter's token where there is nothing to copy."""
        share = _share(confidence, _CONFIDENCE_BINS)
        return self._tally(("guess", share), share)

    def of_agreement(self, confidence: float, match: int) -> Tally:
        share, match = _share(confidence, 3), _bin(match)
        return self._tally(("both", share, match), 1 - (1 - share) * (1 - _copy_prior(match)))

    def of_rivals(self, confidence: float, match: int) -> tuple[Tally, Tally]:
        """For the drafter's token and for the copy's, where they differ."""
        share, match = _share(confidence, 3), _bin(match)
        return (
            self._tally(("guess", share, match), share * (1 - _copy_prior(match))),
            self._tally(("copy", share, match), _copy_prior(match) * (1 - share)),
        )

    def _tally(self, kind: Hashable, prior: float) -> Tally:
        if kind not in self._tallies:
            self._tallies[kind] = Tally(prior, weight=8, memory=200)
        return self._tallies[kind]


def _bin(match: int) -> int:
    return _MATCH_BINS[max(0, bisect_right(_MATCH_BINS, match) - 1)]


def _share(confidence: float, n_bins: int) -> float:
    """The middle of its bin."""
    return (min(int(confidence * n_bins), n_bins - 1) + 0.5) / n_bins


def _copy_prior(match: int) -> float:
    return match / (match + 3)
