"""Ratios, when turns stop, and the changing load, all on made-up samples."""

import random
from itertools import count, groupby
from statistics import fmean

import pytest

from benchmarks.bench.figures import ratio, student_95
from benchmarks.bench.loads import arrivals, longest_answer
from benchmarks.bench.samples import Sample
from benchmarks.bench.turns import Precision, take_turns
from paceline.core.errors import UsageError

PLAIN, FIXED = "Paceline --spec-type none", "Paceline --spec-draft-fixed --spec-draft-n-max"


def sample(seconds, n_tokens=100):
    return Sample(n_tokens, seconds, n_tokens, seconds, 0)


def steady(seconds):
    return lambda turn: sample(seconds)


def wavering(seconds, by):
    return lambda turn: sample(seconds * (1 + by * (-1) ** turn))


def outcome(samplers, margin=0.03, n_turns=1000):
    """Each turn takes a second on the clock."""
    results = take_turns({"Paceline": steady(1), **samplers}, Precision(margin, n_turns), count().__next__)
    return [(len(result.samples), result.status) for result in results]


def test_an_interval_by_hand():
    """The terms are -0.1, 0 and 0.1, so the margin of the logarithm is 4.30 x 0.1 / sqrt(3)."""
    found = ratio([sample(1)] * 3, [sample(1.8), sample(2), sample(2.2)])
    assert found == pytest.approx((2, 1.560, 2.564), abs=1e-3)
    assert [student_95(n) for n in (7, 10, 30, 1000)] == pytest.approx([2.365, 2.228, 2.042, 1.962], abs=6e-3)


def test_a_ratio_is_paired_on_the_turns_that_both_took():
    assert ratio([sample(1), sample(5), sample(99)], [sample(2), sample(10)]) == pytest.approx((2, 2, 2))
    assert ratio([sample(1)], [sample(0, n_tokens=0)]) is None


def test_an_interval_of_eight_turns_covers_the_truth_95_times_in_100():
    chance = random.Random(0)

    def covers():
        spells = [chance.lognormvariate(0, 0.2) for _ in range(8)]
        ours, theirs = ([sample(s * at * chance.lognormvariate(0, 0.1)) for at in spells] for s in (1, 1.2))
        found = ratio(ours, theirs)
        return found.low < 1.2 < found.high

    assert fmean(covers() for _ in range(1000)) == pytest.approx(0.95, abs=0.02)


def test_each_setting_stops_once_it_has_settled_and_never_before_eight_turns():
    assert outcome({PLAIN: steady(1.2), "old": wavering(1, 0.06)}) == [
        (20, None),
        (8, "settled"),
        (20, "settled"),
    ]


def test_a_ratio_that_runs_out_of_time_is_not_settled():
    assert outcome({PLAIN: wavering(1, 0.3)}, n_turns=12) == [(12, None), (12, "not settled")]
    assert outcome({PLAIN: steady(1)}, n_turns=5) == [(5, None), (5, "not settled")]


def test_only_a_rival_of_its_own_kind_makes_a_setting_stop_early():
    seconds = {PLAIN: 2, f"{FIXED} 1": 1.1, f"{FIXED} 3": 1.5, "llama-server": 4, "llama-server -fa off": 3}
    assert outcome({name: steady(one) for name, one in seconds.items()})[1:] == [
        (8, "settled"),
        (8, "settled"),
        (4, "slower than another"),
        (4, "slower than another"),
        (8, "settled"),
    ]


def test_a_lead_within_the_noise_stops_nothing():
    rivals = {f"{FIXED} 1": steady(1), f"{FIXED} 2": wavering(1.02, 0.3)}
    assert outcome(rivals, n_turns=20)[1:] == [(8, "settled"), (20, "not settled")]


def test_the_order_rotates():
    order = []
    samplers = {name: lambda turn, name=name: order.append(f"{name}{turn}") or sample(1) for name in "abc"}
    assert [result.status for result in take_turns(samplers, 3)] == [None] * 3
    assert " ".join(order) == "a0 b0 c0 b1 c1 a1 c2 a2 b2"


def test_a_precision_needs_a_ratio():
    with pytest.raises(UsageError, match="a second setting"):
        outcome({})


def busy_slots(requests):
    """Yields the number of busy slots in each round of plain decoding."""
    waiting, left, n_received = list(requests), [], 0
    while waiting or left:
        while waiting and waiting[0].after_tokens <= n_received:
            left.append(waiting.pop(0).n_tokens)
        assert left
        yield len(left)
        n_received, left = n_received + len(left), [n - 1 for n in left if n > 1]


@pytest.mark.parametrize("n_tokens", [1, 24, 128])
def test_the_changing_load_rises_to_eight_and_falls_again(n_tokens):
    for turn in range(20):
        requests = arrivals("changing", n_tokens, turn)
        assert [n for n, _ in groupby(busy_slots(requests))] == [*range(1, 9), *range(7, 0, -1)]
        assert max(one.n_tokens for one in requests) <= longest_answer("changing", n_tokens)
        assert requests == arrivals("changing", n_tokens, turn) != arrivals("changing", n_tokens, turn + 1)


def test_the_changing_loads_answers_have_about_the_length_that_was_asked_for():
    lengths = [one.n_tokens for turn in range(100) for one in arrivals("changing", 64, turn)]
    assert fmean(lengths) == pytest.approx(64, rel=0.05)
    assert min(lengths) < 32 < 96 < max(lengths)
