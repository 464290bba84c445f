"""The planner's parts, and the planner replayed against the costs that users have reported."""

import itertools
import math

import numpy as np
import pytest

from paceline.planning.acceptance import Acceptance, new_form
from paceline.planning.choice import Prospect, expected_tokens
from paceline.planning.collapse import CollapseMonitor
from paceline.planning.costs import CostTable, Curve, Load
from paceline.planning.planner import Planner, Spent

CHANCES = (0.67, 0.54, 0.58)  # 0.67, 0.36 and 0.21 by position, from llama.cpp issue 27544
LONGEST = len(CHANCES)


def by_rows(throughputs):
    rows = list(throughputs)
    return lambda n, k: np.interp(n * (k + 1), rows, [1000 * width / throughputs[width] for width in rows])


def by_round(throughputs):
    """From tokens a second by streams and length. These times include the drafter's."""

    def ms(n, k):
        lengths = [length for streams, length in throughputs if streams == n]
        return np.interp(k, lengths, [1000 * n * given(j) / throughputs[n, j] for j in lengths])

    return ms


def given(length, chances=CHANCES):
    return 1 + np.cumprod(chances[:length]).sum()


def deep(plain_tps, drafting_tps):
    return by_round({(1, 0): plain_tps, (1, 2): drafting_tps, (1, 3): 0.93 * drafting_tps})


VULKAN_DENSE = by_rows({1: 14.96, 4: 45.89, 8: 61.72, 9: 40.83, 12: 50.08, 16: 60.27})
VULKAN_MOE = by_rows({1: 28.18, 4: 64.75, 8: 78.23, 9: 28.37, 12: 36.65, 16: 46.65})
ROCM = by_rows({1: 25, 4: 62, 8: 8 / 0.122, 12: 12 / 0.093, 16: 16 / 0.125})  # only 8 and 12 were reported
DENSE = by_round({(1, 0): 14.91, (1, 1): 20.41, (1, 3): 25.27, (4, 0): 42.02, (4, 1): 38.62, (4, 3): 30.38})
MOE = by_round({(1, 0): 27.91, (1, 1): 33.27, (1, 3): 30.38, (4, 0): 54.69, (4, 1): 48.61, (4, 3): 22.01})
GEMMA = by_round(
    {(1, 0): 30, (1, 3): 40, (4, 0): 84.37, (4, 1): 92.15, (4, 3): 115.52}
)  # one stream: made up


class Machine:
    """Noisy, with slow spells and stalls. Of a plain round, a step takes 3% and a new shape `switch`."""

    def __init__(self, verify_ms, switch=0.05, seed=0):
        self.chance, self.step_ms = np.random.default_rng(seed), 0.03 * verify_ms(1, 0)
        self.switch_ms, self.mood, self.last = switch * verify_ms(1, 0), 0.0, 0
        first = [verify_ms(1, k) * self.noise() for k in range(LONGEST + 1)]
        self.planner = Planner(CostTable({Load(1, 1, 0): Curve(np.array(first), self.step_ms)}))
        self.acceptance, self.n_switches = Acceptance(), 0

    def noise(self):
        self.mood = 0.99 * self.mood + self.chance.normal(scale=0.015)
        return math.exp(self.mood + self.chance.normal(scale=0.06)) * (
            3 if self.chance.random() < 0.01 else 1
        )

    def share_of_best(self, verify_ms, n, n_rounds=1500, depth=0, chances=CHANCES):
        """Its rate over the best fixed length's. The head's confidence tells it nothing."""
        tokens = ms = 0
        for index in range(n_rounds):
            if index % 200 == 0:
                forms = [new_form() for _ in range(n)]
            drawn = []

            def prospects(drawn=drawn, forms=forms):
                return [
                    Prospect(drawn, (), self.acceptance.hoped(f, len(drawn), LONGEST - len(drawn)))
                    for f in forms
                ]

            choice = self.planner.open(Load.at(n, 1, depth), prospects())
            while choice.n_steps:
                drawn.append((self.acceptance.later if drawn else self.acceptance.first).chance)
                choice = self.planner.revise(prospects())
            cost = verify_ms(n, choice.length) + self.switch_ms * (choice.length != self.last)
            self.n_switches += choice.length != self.last
            self.last, noise = choice.length, self.noise()
            self.acceptance.age()
            n_accepted = 0
            for form in forms:
                hits = self.chance.random(LONGEST) < chances
                judged = min(len(drawn), choice.length + 1, 1 + int(np.cumprod(hits).sum()))
                self.acceptance.record_steps(form, hits[:judged].tolist())
                n_accepted += np.cumprod(hits)[: min(choice.length, len(drawn))].sum()
            spent = Spent(cost * noise, len(drawn) * self.step_ms * noise)
            self.planner.close(choice.length, len(drawn), spent, 1 + n_accepted / n)
            tokens += n * given(min(choice.length, len(drawn)), chances)
            ms += cost + len(drawn) * self.step_ms
        fixed = (n * given(k, chances) / (verify_ms(n, k) + k * self.step_ms) for k in range(LONGEST + 1))
        return tokens / ms / max(fixed)


@pytest.mark.parametrize(
    ("costs", "loads"),
    [
        (VULKAN_DENSE, (1, 2, 3, 4)), (VULKAN_MOE, (4, 3, 2, 1)), (ROCM, (4, 1, 2)),
        (DENSE, (1, 4, 1)), (MOE, (4, 1)), (GEMMA, (4,)),
    ],
    ids=["cliff at 9", "cliff at 9, MoE", "cheap 12", "dense", "MoE", "gains at 16"],
)  # fmt: skip
def test_it_comes_close_to_the_best_fixed_length_at_each_load(costs, loads):
    machine = Machine(costs)
    for n_streams in loads:
        assert machine.share_of_best(costs, n_streams) >= 0.97


@pytest.mark.parametrize(
    "rows",
    [
        [(2000, 140.0, 166.8), (63000, 114.5, 139.4), (126000, 96.9, 121.5), (247000, 74.9, 97.0)],
        [(2000, 37.7, 47.0), (58000, 26.1, 34.2), (115000, 20.1, 28.1), (226000, 13.8, 20.4)],
    ],
)
def test_it_follows_costs_that_grow_with_depth(rows):
    machine = Machine(deep(*rows[0][1:]))
    for depth, *throughputs in rows:
        assert machine.share_of_best(deep(*throughputs), 1, depth=depth) >= 0.97


def test_it_keeps_up_with_a_load_that_changes_often():
    machine = Machine(VULKAN_DENSE)
    assert np.mean([machine.share_of_best(VULKAN_DENSE, n, 40) for n in [1, 2, 4, 3, 1, 4] * 8]) >= 0.97


def test_trials_cost_little_even_in_a_short_run_where_no_draft_pays():
    """Rows cost what they do on a CPU without VNNI, and the head is as good as the demo's."""
    slow = by_rows({1: 1000 / 26, 2: 2000 / 28, 4: 4000 / 33, 8: 8000 / 56, 16: 16000 / 105})
    shares = [Machine(slow, seed=n).share_of_best(slow, 4, 130, chances=(0.47, 0.4, 0.4)) for n in range(20)]
    assert 130 * (1 - np.mean(shares)) < 6  # rounds


def test_it_stops_for_a_useless_head_and_starts_again():
    machine = Machine(VULKAN_DENSE)
    for chances in (CHANCES, (0, 0, 0), CHANCES):
        assert machine.share_of_best(VULKAN_DENSE, 1, 2500, chances=chances) >= 0.97


@pytest.mark.parametrize("n_streams", [1, 2])
def test_a_step_that_was_timed_on_a_busy_machine_is_timed_again(n_streams):
    machine = Machine(VULKAN_DENSE)
    machine.planner.costs.curve(Load(1, 1, 0)).step_ms *= 100
    machine.share_of_best(VULKAN_DENSE, n_streams, 40)
    assert machine.share_of_best(VULKAN_DENSE, n_streams, 200) >= 0.95


def test_it_rests_a_drafter_for_as_long_as_its_steps_are_slow():
    machine = Machine(VULKAN_DENSE)
    machine.step_ms *= 30
    assert machine.share_of_best(VULKAN_DENSE, 1, 3000) >= 0.97
    machine.step_ms /= 30
    machine.share_of_best(VULKAN_DENSE, 1, 1024)
    assert machine.share_of_best(VULKAN_DENSE, 1) >= 0.97


def test_one_stall_in_catching_up_does_not_rest_a_drafter_for_ever():
    load, stalls, n_drafted = Load(1, 1, 0), [5000], 0
    planner = Planner(CostTable({load: Curve(np.array([10.0, 10]), 1)}))
    for index in range(200):
        is_wanted = index == 4 or index > 8
        steps = planner.open(load, [Prospect(hoped=[0.7] * is_wanted)]).n_steps
        planner.close(steps, steps, Spent(10, steps, stalls.pop() if steps and stalls else 0), 1 + steps)
        n_drafted += steps
    assert n_drafted > 100


def test_a_dear_change_of_shape_is_made_rarely():
    machine = Machine(VULKAN_DENSE, switch=0.5)
    assert machine.share_of_best(VULKAN_DENSE, 2) >= 0.97
    assert machine.n_switches < 40


def test_a_short_draft_is_padded_to_a_cheaper_width():
    planner = Planner(CostTable({Load(1, 1, 0): Curve(np.array([67.5, 96.1, 119.4, 80.4]), 1)}))
    assert planner.open(Load(1, 1, 0), [Prospect(copied=[0.9, 0.9])]) == (0, 3)


@pytest.mark.parametrize(("planning_ms", "n_planned"), [(0.01, range(200, 201)), (1, range(25, 35))])
def test_planning_that_leads_to_nothing_is_done_less_where_it_is_dear(planning_ms, n_planned):
    load, planned = Load(1, 1, 0), 0
    planner = Planner(CostTable({load: Curve(np.array([10.0, 30]), 1)}))
    for _ in range(200):
        if not planner.sits_out(load):
            length = planner.open(load, [Prospect()]).length
            planner.close(length, 0, Spent([10, 30][length], 0, planning_ms=planning_ms), 1)
            planned += 1
    assert planned in n_planned
    assert not planner.sits_out(Load(2, 1, 0))


@pytest.mark.parametrize(("chance", "n_steps"), [(0.3, 0), (0.7, 1)])
def test_a_rested_drafter_returns_only_for_more_than_its_catching_up(chance, n_steps):
    load = Load(1, 1, 0)
    planner = Planner(CostTable({load: Curve(np.array([10.0, 10]), 1)}))
    assert planner.open(load, [Prospect(hoped=[chance])]).n_steps == 1
    for steps in [0] * 40 + [1] + [0] * 40:
        planner.close(steps, steps, Spent(10, steps, catch_up_ms=60 * steps), 1 + steps)
    assert planner.open(load, [Prospect(hoped=[chance])]).n_steps == n_steps


def test_expected_tokens_against_every_outcome():
    chance = np.random.default_rng(0)
    for _ in range(50):
        drawn, copied = (chance.uniform(0.1, 1, chance.integers(3)).tolist() for _ in range(2))
        shortest, chances = chance.integers(4), drawn + copied
        for length, tokens in enumerate(expected_tokens([Prospect(drawn, copied, (), shortest)] * 2, 4)[0]):
            verified = chances[:length] if len(chances[:length]) >= shortest else []
            mean = sum(
                np.prod(np.where(hits, verified, 1 - np.array(verified))) * (1 + np.cumprod(hits).sum())
                for hits in itertools.product((0, 1), repeat=len(verified))
            )
            assert tokens == pytest.approx(2 * mean)


@pytest.mark.parametrize(("honesty", "collapses"), [(1, False), (0.6, False), (0.1, True), (0, True)])
def test_only_a_head_far_below_its_own_confidence_has_collapsed(honesty, collapses):
    chance, monitor = np.random.default_rng(0), CollapseMonitor()
    changes = [monitor.record(c, chance.random() < honesty * c) for c in chance.uniform(0.15, 1, 20_000)]
    assert (sum(changes), any(changes[:100])) == (collapses, collapses)
