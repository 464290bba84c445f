"""Telling the front's watchdog what the engine is about to do, and how long that should take."""

from collections.abc import Sequence

from paceline.core.pulse import Pulse, Stage
from paceline.native.passes import Entry

_DOUBLING_DEPTH = 4096  # at which a row is taken to cost twice as much
_FADING = 0.99  # of the slowest time, with each pass


def work_of(batch: Sequence[Entry]) -> int:
    """In rows at the start of a context. It errs on the high side."""
    return sum([len(entry.tokens) * (1 + entry.position // _DOUBLING_DEPTH) for entry in batch])


class Heartbeat:
    """Keeps the slowest recent pass for each power of two of work. More is taken to cost in proportion."""

    def __init__(self, pulse: Pulse, one_row_s: float) -> None:
        self._pulse, self._slowest_s = pulse, {1: one_row_s}

    def begin(self, stage: Stage, work: int) -> None:
        size = known = max(work, 1).bit_length()
        while known not in self._slowest_s:
            known -= 1
        self._pulse.beat(stage, self._slowest_s[known] * 2 ** (size - known))

    def record(self, work: int, seconds: float) -> None:
        size = work.bit_length()
        self._slowest_s[size] = max(seconds, _FADING * self._slowest_s.get(size, 0))

    def rest(self) -> None:
        self._pulse.beat(Stage.IDLE)
