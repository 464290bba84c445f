"""What rounds cost on this machine, learnt from the rounds themselves.

A machine's speed drifts, so prices are multiples of a plain round's time, and a round is only ever
compared with the rounds just before it.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import median
from typing import NamedTuple

import numpy as np

from paceline.worker.planning.objective import Prices

N_TO_CHECK = 3  # samples, which is enough to outvote an old price
_N_KEPT = 11  # samples of one price
_N_COMPARED = 5  # earlier rounds that a round is compared with
_STALE_AFTER = 300  # rounds


class RoundLoad(NamedTuple):
    """Rounds of one load differ only in their draft length."""

    n_slots: int
    n_passes: int
    octave: int  # of the slots' mean depth: 0 is below 512 tokens, and 1 is below 1024

    @classmethod
    def at(cls, n_slots: int, n_passes: int, depth: int) -> "RoundLoad":
        return cls(n_slots, n_passes, max(0, depth.bit_length() - 9))

    @property
    def slots_in_a_pass(self) -> float:
        return self.n_slots / self.n_passes

    def distance(self, other: "RoundLoad") -> float:
        widths_apart = abs(math.log(self.slots_in_a_pass / other.slots_in_a_pass))
        return widths_apart + abs(self.octave - other.octave) / 8


ONE_SLOT = RoundLoad(1, 1, 0)


class Price:
    """The median of its latest samples. A guess or a stale price has too few votes to outlast a check."""

    def __init__(self, guess: float, n_votes: int = N_TO_CHECK - 1, n_kept: int = _N_KEPT) -> None:
        self.value, self.n_samples, self.sampled_at = guess, 0, 0
        self._n_votes, self._samples = n_votes, deque([guess] * n_votes, n_kept)

    @property
    def is_checked(self) -> bool:
        return self.n_samples >= N_TO_CHECK

    def add(self, sample: float, n_rounds: int = 0) -> None:
        """`n_rounds` is the present time."""
        if self.is_checked and n_rounds - self.sampled_at > _STALE_AFTER:
            self._samples = deque([self.value] * self._n_votes, self._samples.maxlen)
        self._samples.append(sample)
        self.n_samples, self.sampled_at = self.n_samples + 1, n_rounds
        self.value = sorted(self._samples)[len(self._samples) // 2]


class StepPrices:
    """The price of each of a drafter's steps. An unchecked one costs at most the checked one before it."""

    def __init__(self, guessed_totals: Sequence[float]) -> None:
        self._prices = [Price(price) for price in np.diff(guessed_totals).tolist()]

    def totals(self, max_length: int) -> list[float]:
        """Returns the price of proposing each length. A step with no guess begins as free."""
        self._prices += [Price(0, n_votes=0) for _ in range(len(self._prices), max_length)]
        return list(accumulate([0, *_capped(self._prices)]))

    def record(self, samples: Sequence[float], n_rounds: int = 0) -> None:
        for price, sample in zip(self._prices, samples, strict=False):
            price.add(sample, n_rounds)


class LoadCosts:
    """One load's prices. Those that rounds have yet to check are guesses, even if they come from a file."""

    def __init__(self, guess: Prices) -> None:
        self.verify = [Price(price) for price in guess.verify]
        self._steps = StepPrices(guess.propose)
        self.n_rounds, self.unit_ms = 0, 0.0  # A price times `unit_ms` is a time on the machine as it is now.
        self._recent: deque[tuple[int, float]] = deque(maxlen=_N_COMPARED)  # lengths, with their ms

    @property
    def has_timed_plain_rounds(self) -> bool:
        return len(self._recent) >= N_TO_CHECK

    @property
    def plain_ms(self) -> float:
        return self.unit_ms * self.verify[0].value

    def prices(self) -> Prices:
        """A guess that is too dear would never be played, and so never corrected. So guesses are capped.

        An unchecked pass costs at most a checked wider one, or a plain one for each row.
        """
        plain = self.verify[0].value
        wider = _capped(self.verify[::-1])[::-1]
        verify = [
            max(1.0, value / plain if price.is_checked else min(value / plain, 1 + length))
            for length, (price, value) in enumerate(zip(self.verify, wider, strict=True))
        ]
        return Prices([1.0, *verify[1:]], [total / plain for total in self._steps.totals(len(verify) - 1)])

    def guess_steps(self, propose: Sequence[float]) -> None:
        self._steps = StepPrices([price * self.verify[0].value for price in propose])

    def record(self, length: int, verify_ms: float, steps_ms: Sequence[float]) -> None:
        """A run of one length shows only the machine's speed, so a price is sampled beside other lengths."""
        self.n_rounds += 1
        price = self.verify[length]
        if len(others := [one for one in self._recent if one[0] != length]) >= N_TO_CHECK:
            price.add(verify_ms / self._unit_ms(others), self.n_rounds)
        if price.is_checked or not length:
            self._recent.append((length, verify_ms))
            self.unit_ms = self._unit_ms(self._recent)
        if self.unit_ms:
            self._steps.record([ms / self.unit_ms for ms in steps_ms], self.n_rounds)

    def _unit_ms(self, rounds: Sequence[tuple[int, float]]) -> float:
        return median([ms / self.verify[length].value for length, ms in rounds])


class CostTable:
    """It starts from at least one load's prices, and guesses each new load's from the most similar."""

    def __init__(self, known: Mapping[RoundLoad, Prices], switch: float = 0.03) -> None:
        self.loads = {load: LoadCosts(prices) for load, prices in known.items()}
        # What a pass costs on top when its shape differs from the last one's, since its graph is built anew.
        self.switch = Price(switch, n_votes=5, n_kept=31)

    def at(self, load: RoundLoad) -> LoadCosts:
        """A new load's prices are guessed as if a pass's cost depended only on its number of rows."""
        if load not in self.loads:
            nearest = min(self.loads, key=load.distance)
            verify, propose = self.loads[nearest].prices()
            by_width, scale = dict(enumerate(verify, 1)), load.slots_in_a_pass / nearest.slots_in_a_pass
            verify = interpolate(by_width, [scale * width for width in by_width])
            self.loads[load] = LoadCosts(Prices([price / verify[0] for price in verify], propose))
        return self.loads[load]


def interpolate(by_width: Mapping[int, float], widths: Sequence[float]) -> list[float]:
    """Returns a value for each width. Past the widest that is known, they go on at the mean slope."""
    known, values = zip(*sorted(by_width.items()), strict=True)
    slope = max(0, values[-1] - values[0]) / max(1, known[-1] - known[0])
    return [float(np.interp(width, known, values)) + slope * max(0, width - known[-1]) for width in widths]


def _capped(prices: Sequence[Price]) -> list[float]:
    """Returns their values, with each unchecked one held to the last checked one before it."""
    values, cap = [], math.inf
    for price in prices:
        cap = price.value if price.is_checked else cap
        values.append(min(price.value, cap))
    return values
