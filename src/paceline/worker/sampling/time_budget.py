"""A bound on the time that one answer's grammar takes, since every other stream waits for it."""

from time import thread_time

from paceline.core.errors import ComputeError

MOST_SECONDS, SECONDS_PER_TOKEN = 4.0, 0.1


class TimeBudget:
    """A grammar's time budget, which `with` blocks spend and each token partly refills.

    It counts the thread's CPU time, so a busy machine does not use it up.
    """

    def __init__(self) -> None:
        self._left_s, self._entered_s = MOST_SECONDS, 0.0

    def earn(self, n_tokens: int) -> None:
        if self._left_s >= 0:
            self._left_s = min(self._left_s + SECONDS_PER_TOKEN * n_tokens, MOST_SECONDS)

    def __enter__(self) -> None:
        self._check()
        self._entered_s = thread_time()

    def __exit__(self, *_: object) -> None:
        self._left_s -= thread_time() - self._entered_s
        self._check()

    def _check(self) -> None:
        if self._left_s < 0:
            limit = f"{MOST_SECONDS:g} s, and {SECONDS_PER_TOKEN:g} s for each token"
            raise ComputeError(f"the grammar is too slow: it took over {limit}. Use * and + for recursion")
