"""Telling the front's watchdog what the engine is about to do, and how long that should take."""

from collections.abc import Sequence

from paceline.core.pulse import Pulse, Stage
from paceline.native.passes import Entry

_DOUBLING_DEPTH = 4096  # at which a row is taken to cost twice as much
_FADING = 0.99  # of the slowest time, with each pass


def work_of(batch: Sequence[Entry]) -> int:
    """A pass's work, counted in rows at the start of a context. It errs on the high side."""
    return sum([len(entry.tokens) * (1 + entry.position // _DOUBLING_DEPTH) for entry in batch])


class Heartbeat:
    """It keeps the slowest recent pass for each power of two of work, and scales that up for more work."""

    def __init__(self, pulse: Pulse, one_row_s: float) -> None:
        self._pulse, self._slowest_s, self._size = pulse, {1: one_row_s}, 1

    def begin(self, stage: Stage, work: int) -> None:
        self._size = known = max(work, 1).bit_length()
        while known not in self._slowest_s:
            known -= 1
        self._pulse.beat(stage, self._slowest_s[known] * 2 ** (self._size - known))

    def end(self, seconds: float) -> None:
        """The pass that was last begun has taken this long."""
        self._slowest_s[self._size] = max(seconds, _FADING * self._slowest_s.get(self._size, 0))

    def rest(self) -> None:
        self._pulse.beat(Stage.IDLE)
