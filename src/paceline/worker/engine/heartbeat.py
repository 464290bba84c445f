"""Telling the front's watchdog what the engine is about to do, and how long that should take."""

from collections.abc import Sequence

from paceline.core.pulse import Pulse, Stage
from paceline.native.passes import Entry
from paceline.native.waits import Waits

_DOUBLING_DEPTH = 4096  # at which a row is taken to cost twice as much
_FADING = 0.99  # of the slowest time, with each pass
# More rows cost at most in proportion. That is a bound already, so it needs less of the watchdog's margin.
_SHARE_OF_PROPORTION = 1 / 8
_COPIED_IN_A_SECOND = 1e9  # bytes, on a slow bus


def work_of(batch: Sequence[Entry]) -> int:
    """A pass's work, counted in rows at the start of a context. It errs on the high side."""
    return sum([len(entry.tokens) * (1 + entry.position // _DOUBLING_DEPTH) for entry in batch])


class Heartbeat(Waits):
    """It keeps the slowest recent pass for each power of two of work, and scales that up for more work."""

    def __init__(self, pulse: Pulse, one_row_s: float) -> None:
        self._pulse, self._slowest_s, self._size = pulse, {1: one_row_s}, 1
        self._stage, self._expected_s, self._may_compile = Stage.LOAD, 0.0, False
        self._stand_ins: set[int] = set()  # the sizes whose only time may include a compiler's

    def begin(self, stage: Stage, work: int) -> None:
        self._size = known = max(work, 1).bit_length()
        while known not in self._slowest_s:
            known -= 1
        growth = max(1, _SHARE_OF_PROPORTION * 2 ** (self._size - known))
        self._stage, self._expected_s, self._may_compile = stage, growth * self._slowest_s[known], False
        self._pulse.beat(stage, self._expected_s)

    def end(self, seconds: float) -> None:
        """The pass that was last begun has taken this long. One that may have compiled only stands in."""
        size = self._size
        if size not in self._slowest_s or size in self._stand_ins:
            self._slowest_s[size] = seconds
            (self._stand_ins.add if self._may_compile else self._stand_ins.discard)(size)
        elif not self._may_compile:
            self._slowest_s[size] = max(seconds, _FADING * self._slowest_s[size])

    def rest(self) -> None:
        self._stage = Stage.IDLE
        self._pulse.beat(Stage.IDLE)

    def for_a_compiler(self) -> None:
        self._may_compile = True
        self._pulse.beat(self._stage, self._expected_s, may_compile=True)

    def for_a_projector(self, n_cells: int) -> None:
        """Call it for each of its layers, whose times are not known."""
        self.begin(Stage.PREFILL, n_cells)
        self.for_a_compiler()

    def for_a_copy(self, n_bytes: int) -> None:
        self._pulse.beat(self._stage, self._expected_s + n_bytes / _COPIED_IN_A_SECOND)
