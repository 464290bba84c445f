"""What rounds cost on this machine, learnt from the rounds themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# Standard deviations of the logarithm of a time, so roughly shares of it.
_NOISE = 0.08  # of one round
_DOUBT = 0.15  # of one length against the others, before it has been seen
_SWITCH_DOUBT = 0.07
_JUMP = 0.5  # of all lengths together, when the load changes
_DRIFT = 0.015  # of all together, from one round to the next: the machine's mood
_AGEING = 0.0015  # of one against the others, from one round to the next
_OUTLIER = 2.5  # a round counts as no more than this many deviations from what was expected

_STEP_WEIGHT = 0.1


class Load(NamedTuple):
    """Rounds of one load differ only in their draft length."""

    n_slots: int
    n_passes: int
    octave: int  # of the mean depth: 0 is below 512 tokens, 1 below 1024

    @classmethod
    def at(cls, n_slots: int, n_passes: int, depth: int) -> "Load":
        return cls(n_slots, n_passes, max(0, depth.bit_length() - 9))


@dataclass(frozen=True)
class Prices:
    verify_ms: Numbers  # by draft length, from 0
    step_ms: float  # for the drafter to add a token to every draft


class Curve:
    """One load's costs: a Kalman filter over the logarithms of each length's time and of a switch's factor.

    Most of a surprise is put down to the machine, and moves all lengths alike. So what sets two lengths
    apart is learnt from rounds of each that lie close together, and a busy spell changes no plan.
    A switch is a round whose length differs from the last one's, so that its graph is built anew.
    """

    def __init__(self, verify_ms: Numbers, step_ms: float, switch_factor: float = 1.05) -> None:
        self._state, self.step_ms = np.log([*verify_ms, switch_factor]), step_ms
        self.log_ms = self._state[:-1]
        # What a draft is said to add to a plain round may not be there at all.
        doubts = np.hypot(_DOUBT, self.log_ms - self.log_ms[0])
        self._covariance = np.diag([*doubts, _SWITCH_DOUBT]) ** 2
        self._growth = _AGEING**2 * np.eye(len(self._state))
        self._growth[:-1, :-1] += _DRIFT**2
        self._seen = np.zeros(len(verify_ms), bool)
        self._unconfirmed: dict[int, float] = {}

    @property
    def switch_factor(self) -> float:
        return math.exp(min(max(0, self._state[-1]), 1))

    def resume(self) -> None:
        """Other loads have run since, so the machine's speed is unknown."""
        self._unconfirmed.clear()
        lengths = self._covariance[:-1, :-1]
        lengths += _JUMP**2 - min(_JUMP**2, lengths.min())

    def hoped_ms(self, beside: int) -> Numbers:
        """Times that err on the low side, so that a length which might be better is tried.

        One that has been seen is taken at one deviation below its ratio to the length `beside`. Its
        unseen neighbours may be no dearer, if longer, and cheaper by a row's whole share, if shorter.
        """
        doubt = self._doubt(beside)
        hoped = self.log_ms - np.where(self._seen, doubt, np.minimum(doubt, _DOUBT))
        for length in np.flatnonzero(self._seen[:-1] != self._seen[1:]).tolist():
            if self._seen[length]:
                hoped[length + 1] = min(hoped[length + 1], self.log_ms[length])
            else:
                hoped[length] = min(hoped[length], self.log_ms[length + 1] - math.log1p(1 / (length + 1)))
        return np.asarray(np.exp(hoped))

    def feared_ms(self) -> Numbers:
        """Times that err on the high side of a plain round's, so that only a clear gain is taken."""
        return np.asarray(np.exp(self.log_ms + np.minimum(self._doubt(0), _DOUBT)))

    def record_verify(self, length: int, ms: float, *, switched: bool) -> None:
        """Where much is at stake it waits for a second round and takes the faster: a stall is common."""
        self._covariance += self._growth
        shared, surprise = self._covariance[length], math.log(ms) - self._state[length]
        variance = shared[length]
        if switched:
            shared, surprise = shared + self._covariance[-1], surprise - self._state[-1]
            variance = shared[length] + shared[-1]
        if self._covariance[length, length] > _NOISE**2:
            if length not in self._unconfirmed:
                self._unconfirmed[length] = surprise
                return
            surprise = min(surprise, self._unconfirmed[length])
            self._unconfirmed.clear()
        self._seen[length] = True
        spread = math.sqrt(variance + _NOISE**2)
        gain = shared / (spread * max(spread, abs(surprise) / _OUTLIER))
        self._state += gain * surprise
        self._covariance -= gain[:, None] * shared

    def record_step(self, ms: float, *, afresh: bool) -> None:
        """`afresh` lets a faster time replace the old one, since stalls only ever add."""
        ratio = ms / self.step_ms
        self.step_ms *= ratio if afresh and ratio < 1 else min(max(ratio, 0.1), 1.5) ** _STEP_WEIGHT

    def _doubt(self, beside: int) -> Numbers:
        variance = self._covariance.diagonal()[:-1]
        return np.asarray(np.sqrt(np.abs(variance - 2 * self._covariance[beside, :-1] + variance[beside])))


class CostTable:
    """It starts with at least one curve, and guesses each new load's from the most similar."""

    def __init__(self, curves: Mapping[Load, Curve]) -> None:
        self.curves = dict(curves)
        self.max_length = len(next(iter(curves.values())).log_ms) - 1

    def curve(self, load: Load) -> Curve:
        if load not in self.curves:
            self.curves[load] = self._guess(load)
        return self.curves[load]

    def _guess(self, load: Load) -> Curve:
        """As if a pass cost by its number of rows alone."""

        def distance(other: Load) -> tuple[float, ...]:
            more_slots = other.n_slots > load.n_slots  # its curve says nothing of fewer rows
            return more_slots, *(abs(mine - theirs) for mine, theirs in zip(load, other, strict=True))

        nearest = min(self.curves, key=distance)
        known, widths = self.curves[nearest], np.arange(1.0, self.max_length + 2)
        rows = widths * (load.n_slots / load.n_passes) / (nearest.n_slots / nearest.n_passes)
        pass_ms = interpolate(dict(enumerate(np.exp(known.log_ms), 1)), rows)
        return Curve(pass_ms * load.n_passes / nearest.n_passes, known.step_ms, known.switch_factor)


def interpolate(ms_by_width: Mapping[int, float], widths: Numbers) -> Numbers:
    """Past the widest that is known, it goes on at the mean slope."""
    known, ms = zip(*sorted(ms_by_width.items()), strict=True)
    slope = max(0, ms[-1] - ms[0]) / max(1, known[-1] - known[0])
    return np.asarray(np.interp(widths, known, ms) + slope * np.maximum(widths - known[-1], 0))
