"""What rounds cost on this machine, learnt from the rounds themselves.

A machine's speed drifts, so prices are multiples of a plain round's time, and a round is only ever
compared with the rounds just before it.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from paceline.planning.objective import Prices

N_TO_CHECK = 3  # samples, which is enough to outvote an old price
_N_KEPT = 11  # samples of one price
_N_COMPARED = 5  # earlier rounds that a round is compared with
_STALE_AFTER = 300  # rounds
_UNMEASURED = 0.15  # the price of a row or a step, where nothing is known of it
_NOTICEABLE = 0.05  # a smaller change of a price waits for the planner's next review


class Load(NamedTuple):
    """Rounds of one load differ only in their draft length."""

    n_slots: int
    n_passes: int
    octave: int  # of the slots' mean depth: 0 is below 512 tokens, and 1 is below 1024

    @classmethod
    def at(cls, n_slots: int, n_passes: int, depth: int) -> "Load":
        return cls(n_slots, n_passes, max(0, depth.bit_length() - 9))


ONE_SLOT = Load(1, 1, 0)


class Price:
    """The median of its latest samples. A guess or a stale price has too few votes to outlast a check."""

    def __init__(self, guess: float, n_votes: int = N_TO_CHECK - 1, n_kept: int = _N_KEPT) -> None:
        self.value = self.guess = guess
        self.n_samples = self.sampled_at = 0
        self._n_votes, self._samples = n_votes, deque([guess] * n_votes, n_kept)

    @property
    def is_checked(self) -> bool:
        return self.n_samples >= N_TO_CHECK

    def add(self, sample: float, n_rounds: int = 0) -> bool:
        """Returns whether the price has changed noticeably. `n_rounds` is the present time."""
        if self.is_checked and n_rounds - self.sampled_at > _STALE_AFTER:
            self._samples.clear()
            self._samples += [self.value] * self._n_votes
        self._samples.append(sample)
        self.n_samples, self.sampled_at = self.n_samples + 1, n_rounds
        before, self.value = self.value, sorted(self._samples)[len(self._samples) // 2]
        return abs(self.value - before) > _NOTICEABLE * before


class LoadCosts:
    """One load's prices. Those that rounds have yet to check are guesses, even if they come from a file."""

    def __init__(self, guess: Prices) -> None:
        self.verify = [Price(price) for price in guess.verify]
        self._steps = [Price(max(price, 1e-9)) for price in np.diff(guess.propose).tolist()]
        self.n_rounds, self.unit_ms = 0, 0.0  # a price times `unit_ms` is a time on the machine as it is now
        self._recent: deque[tuple[int, float]] = deque(maxlen=_N_COMPARED)  # checked lengths, with their ms
        self._prices: Prices | None = None

    @property
    def has_timed_plain_rounds(self) -> bool:
        return len(self._recent) >= N_TO_CHECK

    @property
    def plain_ms(self) -> float:
        return self.unit_ms * self.verify[0].value

    def prices(self, *, afresh: bool = False) -> Prices:
        """No pass is cheaper than a plain one, and none is guessed to be dearer than one for each row."""
        if afresh or not self._prices:
            plain = self.verify[0].value
            verify = [
                max(1.0, value / plain if price.is_checked else min(value / plain, 1 + length))
                for length, (price, value) in enumerate(
                    zip(self.verify, _corrected(self.verify), strict=True)
                )
            ]
            self._prices = Prices(verify, (np.cumsum([0, *_corrected(self._steps)]) / plain).tolist())
        return self._prices

    def record(self, length: int, verify_ms: float, steps_ms: Sequence[float]) -> None:
        """A run of one length shows only the machine's speed, so a price is sampled beside other lengths."""
        self.n_rounds += 1
        price, has_changed = self.verify[length], False
        if not self.has_timed_plain_rounds:
            if not length:
                price.add(price.value, self.n_rounds)
        elif len(others := [one for one in self._recent if one[0] != length]) >= N_TO_CHECK:
            has_changed = price.add(verify_ms / self._unit_ms(others), self.n_rounds)
        if price.is_checked or not length:
            self._recent.append((length, verify_ms))
            self.unit_ms = self._unit_ms(self._recent)
        for step, ms in zip(self._steps, steps_ms if self.unit_ms else (), strict=False):
            has_changed |= step.add(ms / self.unit_ms, self.n_rounds)
        if has_changed:
            self._prices = None

    def _unit_ms(self, rounds: Sequence[tuple[int, float]]) -> float:
        return median([ms / self.verify[length].value for length, ms in rounds])


class CostTable:
    """It starts from at least one load's prices, and guesses each new load's from the most similar."""

    def __init__(
        self, known: Mapping[Load, Prices], switch: float = 0.03, *, is_calibrated: bool = True
    ) -> None:
        self.is_calibrated = is_calibrated
        self.loads = {load: LoadCosts(prices) for load, prices in known.items()}
        # What a pass costs on top when its shape differs from the last one's, since its graph is built anew.
        self.switch = Price(switch, n_votes=5, n_kept=31)

    @classmethod
    def unmeasured(cls, max_length: int) -> "CostTable":
        shares = [_UNMEASURED * length for length in range(max_length + 1)]
        return cls({ONE_SLOT: Prices([1 + share for share in shares], shares)}, is_calibrated=False)

    @property
    def switch_price(self) -> float:
        return max(0.0, self.switch.value)

    def take_calibration(self, prices: Prices) -> None:
        self.loads[ONE_SLOT], self.is_calibrated = LoadCosts(prices), True

    def at(self, load: Load) -> LoadCosts:
        if load not in self.loads:
            nearest = min(self.loads, key=lambda other: _distance(load, other))
            self.loads[load] = LoadCosts(_scaled(self.loads[nearest].prices(), nearest, load))
        return self.loads[load]


def interpolate(by_width: Mapping[int, float], widths: Sequence[float]) -> list[float]:
    """Past the widest that is known, it goes on at the mean slope."""
    known, values = zip(*sorted(by_width.items()), strict=True)
    slope = max(0, values[-1] - values[0]) / max(1, known[-1] - known[0])
    return list(
        (np.interp(widths, known, values) + slope * np.maximum(np.array(widths) - known[-1], 0)).tolist()
    )


def _corrected(prices: Sequence[Price]) -> list[float]:
    """An unchecked guess is taken to be as wrong as those of its checked neighbours were."""
    if not (errors := {at: price.value / price.guess for at, price in enumerate(prices) if price.is_checked}):
        return [price.value for price in prices]
    factors = np.interp(range(len(prices)), list(errors), list(errors.values())).tolist()
    return [price.guess * factor for price, factor in zip(prices, factors, strict=True)]


def _distance(load: Load, other: Load) -> float:
    return (
        abs(math.log(_slots_in_a_pass(load) / _slots_in_a_pass(other))) + abs(load.octave - other.octave) / 8
    )


def _scaled(prices: Prices, known: Load, load: Load) -> Prices:
    """As if a pass cost by its number of rows alone."""
    scale = _slots_in_a_pass(load) / _slots_in_a_pass(known)
    by_width = dict(enumerate(prices.verify, 1))
    verify = interpolate(by_width, [scale * width for width in by_width])
    return Prices([price / verify[0] for price in verify], prices.propose)


def _slots_in_a_pass(load: Load) -> float:
    return load.n_slots / load.n_passes
