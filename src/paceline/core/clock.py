"""The clock that rounds are timed by. A test or a simulation passes its own."""

from collections.abc import Callable

Clock = Callable[[], float]  # returns seconds from any fixed moment
