"""The planner's parts, and the rule of acceptance."""

import itertools

import numpy as np
import pytest

from paceline.worker.engine.verification import accept
from paceline.worker.loading.calibration import is_disturbed
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.collapse import CollapseMonitor
from paceline.worker.planning.costs import ONE_SLOT, CostTable, LoadCosts, RoundLoad
from paceline.worker.planning.objective import Forecast, Prices, best_plan, expected_tokens, fastest_plan
from paceline.worker.planning.planner import Outcome, Planner


@pytest.mark.parametrize(
    ("draft", "accepted"),
    [([], [1]), ([9], [1]), ([1], [1, 2]), ([1, 9, 3], [1, 2]), ([1, 2, 3], [1, 2, 3, 4])],
)
def test_picks_are_accepted_up_to_the_first_that_differs_and_no_more_are_made(draft, accepted):
    picks = itertools.count(1)
    assert (accept(draft, picks), next(picks)) == (accepted, len(accepted) + 1)


def test_expected_tokens_against_every_outcome():
    chance = np.random.default_rng(0)
    for _ in range(50):
        chances, min_length = chance.uniform(0.1, 1, chance.integers(5)).tolist(), chance.integers(4)
        for length, tokens in enumerate(expected_tokens(chances, min_length, 4)):
            verified = chances[:length] if len(chances[:length]) >= min_length else []
            mean = sum(
                np.prod(np.where(hits, verified, 1 - np.array(verified))) * (1 + np.cumprod(hits).sum())
                for hits in itertools.product((0, 1), repeat=len(verified))
            )
            assert tokens == pytest.approx(mean)


def test_the_best_plan_against_every_plan():
    chance = np.random.default_rng(0)
    for _ in range(300):
        n_taken, rate = int(chance.integers(3)), chance.uniform(1, 4)
        prices = Prices(chance.uniform(1, 2, 7).tolist(), np.cumsum([0, *chance.uniform(0, 0.1, 6)]).tolist())
        forecasts = [
            Forecast(
                *(chance.uniform(0.2, 1, n).tolist() for n in (n_taken, *chance.integers(5, size=2))),
                int(chance.integers(3)),
            )
            for _ in range(chance.integers(1, 4))
        ]

        def gain(n_steps, length, forecasts=forecasts, prices=prices, rate=rate, n_taken=n_taken):
            tokens = 0
            for one in forecasts:
                more = (
                    one.hoped[: n_steps - n_taken] if n_steps > n_taken and one.prefers_steps else one.copied
                )
                tokens += expected_tokens([*one.drafted, *more], one.min_length, 6)[length]
            return tokens - rate * (prices.verify[length] + prices.propose[n_steps])

        plans = [(s, k) for s in range(n_taken, 7) for k in range(7) if s == n_taken or k >= s]
        best = max(itertools.starmap(gain, plans))
        assert gain(*best_plan(forecasts, prices, rate, n_taken)[:2]) == pytest.approx(best)


def test_a_short_draft_is_padded_to_a_cheaper_width():
    plan, rate = fastest_plan([Forecast(copied=[0.9, 0.9])], Prices([1, 1.42, 1.77, 1.19], [0] * 4), 1)
    assert (plan[:2], rate) == ((0, 3), pytest.approx(2.71 / 1.19))


def test_a_slow_spell_and_a_stall_change_no_price():
    costs = LoadCosts(Prices([1, 1.5], [0, 0.1]))
    for index in range(200):
        length, slowness = index // 10 % 2, 3 if 55 <= index < 135 or index == 21 else 1
        costs.record(length, slowness * [10, 15][length], [slowness] * length)
        assert costs.prices().verify == pytest.approx([1, 1.5])


def test_a_new_load_is_guessed_by_its_rows():
    table = CostTable({ONE_SLOT: Prices([1, 1, 1.5, 2], [0, 0.1, 0.2, 0.3])})
    assert [price.value for price in table.at(RoundLoad(2, 1, 0)).verify[:2]] == [1, 2]


@pytest.mark.parametrize(("planning_ms", "n_planned"), [(0.01, range(190, 201)), (1, range(25, 35))])
def test_planning_that_leads_to_nothing_is_done_less_where_it_is_dear(planning_ms, n_planned):
    planner, planned = Planner(CostTable({ONE_SLOT: Prices([1, 3], [0, 0])}), Acceptance()), 0
    for _ in range(200):
        is_planned = planner.begin(ONE_SLOT, beside_prefill=False)
        length = planner.plan([Forecast()]).length if is_planned else 0
        planner.learn(Outcome(length, 1, [10, 30][length], drafting_ms=planning_ms * is_planned))
        planned += is_planned
    assert planned in n_planned


def test_no_trial_is_shorter_than_n_min():
    planner, lengths = Planner(CostTable({ONE_SLOT: Prices([1, 2, 3, 4, 5], [0] * 5)}), Acceptance()), set()
    for _ in range(400):
        is_planned = planner.begin(ONE_SLOT, beside_prefill=False)
        length = planner.plan([Forecast(copied=[0.7] * 4, min_length=3)]).length if is_planned else 0
        planner.learn(Outcome(length, 1, 1 + length))
        lengths.add(length)
    assert min(lengths - {0}) == 3


def test_no_trial_runs_beside_a_prefill():
    planner = Planner(CostTable({ONE_SLOT: Prices([1, 1.9], [0, 0.1])}), Acceptance())
    lengths = {True: set(), False: set()}
    for index in range(400):
        is_planned = planner.begin(ONE_SLOT, beside_prefill=(beside := index % 50 > 20))
        lengths[beside].add(length := planner.plan([Forecast(hoped=[0.5])]).length if is_planned else 0)
        planner.learn(Outcome(length, 1, None if beside else [10, 19][length], [1] * length, length))
    assert lengths == {True: {0}, False: {0, 1}}


@pytest.mark.parametrize(
    ("passes", "plain_again", "expected"),
    [
        ({1: [30, 17, 17.5], 2: [21, 19, 19], 4: [26, 25, 26]}, [18, 17, 17], False),
        ({1: [90, 83, 85], 2: [12, 12, 13], 4: [8, 8, 8]}, [84, 83, 84], True),
        ({1: [17, 17, 17], 2: [19, 19, 19], 4: [75, 75, 75]}, [51, 51, 51], True),
        ({1: [17, 17, 40], 2: [19, 60, 20], 4: [25, 26, 90]}, [17, 17, 18], True),
    ],
    ids=["quiet", "plain is dearest", "slower by the end", "erratic"],
)
def test_a_disturbed_calibration_is_recognised(passes, plain_again, expected):
    assert is_disturbed(passes, plain_again) == expected


@pytest.mark.parametrize(("honesty", "collapses"), [(1, False), (0.6, False), (0.1, True), (0, True)])
def test_only_a_head_far_below_its_own_confidence_has_collapsed(honesty, collapses):
    chance, monitor = np.random.default_rng(0), CollapseMonitor()
    changes = [monitor.record(c, chance.random() < honesty * c) for c in chance.uniform(0.15, 1, 20_000)]
    assert (sum(changes), any(changes[:100])) == (collapses, collapses)
