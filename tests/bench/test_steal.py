"""A sample is taken again when a virtual machine's host has stolen time from it."""

from collections import namedtuple

import pytest

from benchmarks.bench.steal import undisturbed

Times = namedtuple("Times", "user steal")


@pytest.mark.parametrize(
    ("stolen", "kept", "n_tries"),
    [([0, 0], 0, 1), ([2, 0], 0, 1), ([40, 9, 1, 0], 2, 3), ([40, 9, 50, 20, 30, 0], 1, 5)],
    ids=["calm", "nearly calm", "a burst", "never calm"],
)
def test_the_try_with_least_stolen_is_kept(stolen, kept, n_tries, monkeypatch):
    tries = []
    monkeypatch.setattr("psutil.cpu_times", lambda: Times(100 * len(tries) - sum(tries), sum(tries)))

    def measure():
        tries.append(stolen[len(tries)])
        return len(tries) - 1

    assert (undisturbed(measure), len(tries)) == (kept, n_tries)


def test_a_system_that_counts_no_steal_measures_once(monkeypatch):
    monkeypatch.setattr("psutil.cpu_times", lambda: (1.0, 2.0))
    assert undisturbed(iter("ab").__next__) == "a"
