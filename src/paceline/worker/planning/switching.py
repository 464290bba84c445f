"""What it costs to change a pass's shape, which is its load and its draft length."""

from typing import NamedTuple

from paceline.worker.planning.costs import Price, RoundLoad


class Device(NamedTuple):
    n_slow: int  # the passes after a change that are slower than the rest
    least_price: float  # of a change, in plain rounds, whatever is measured
    counts_slow_passes: bool  # whether their times, less the price, can stand for the shape's


ON_A_CPU = Device(n_slow=1, least_price=0, counts_slow_passes=True)  # libllama builds a graph.
# CUDA also launches each kernel singly, and then records the graph. The cost shows only in a third pass of
# the shape, which a planner that thought changes cheap would seldom run.
ON_A_GPU = Device(n_slow=2, least_price=0.25, counts_slow_passes=False)


class Switches:
    """Follows the shapes of the passes, and measures `price` from the first few of each."""

    def __init__(self, price: Price, device: Device) -> None:
        self._price, self._device = price, device
        self.n_uncounted = 0 if device.counts_slow_passes else device.n_slow  # passes after each change
        self.last: tuple[RoundLoad, int] | None = None  # the shape of the last pass, if it was timed
        self._first_ms: list[float] = []  # the times of the first passes of that shape

    @property
    def price(self) -> float:
        return max(self._price.value, self._device.least_price)

    def steady_ms(self, shape: tuple[RoundLoad, int], ms: float | None, plain_ms: float) -> float | None:
        """Notes a pass. Returns what it would have taken in a run of its shape, if that can be told."""
        if shape != self.last:
            self._first_ms = []
        self.last, n_slow = shape if ms else None, self._device.n_slow
        if not ms or len(self._first_ms) > n_slow:
            return ms
        self._first_ms.append(ms)
        if len(self._first_ms) <= n_slow:
            return max(ms / 2, ms - self.price * plain_ms) if self._device.counts_slow_passes else None
        if plain_ms:
            self._price.add(max(0, sum(self._first_ms) - len(self._first_ms) * ms) / plain_ms)
        return ms
