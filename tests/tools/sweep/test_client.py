"""The speed of answers, from the times at which their pieces came."""

import pytest

from paceline.tools.sweep.client import Answer, tokens_per_second


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ([[1, 2, 3]], 1),
        ([[1, 2, 3], [2, 3, 4]], 1.5),
        ([[1, 2, 3], [4, 5, 6]], 1),
        ([[3, 3, 3]], 4),
        ([[3, 3, 3], [3, 3, 3]], 8),
        ([[3]], 0),
        ([[]], 0),
    ],
    ids=["one", "overlapping", "in turn", "at once", "two at once", "one token", "no token"],
)
def test_the_servers_clock_counts_only_where_the_clients_saw_no_time_pass(arrivals, expected):
    answers = [
        Answer(["a"] * len(times), times, {"predicted_n": len(times), "predicted_ms": 500})
        for times in arrivals
    ]
    assert tokens_per_second(answers) == expected
