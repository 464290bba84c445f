"""The planner replayed against recorded rounds, and against the costs that users have reported."""

import math
from dataclasses import replace
from functools import cache
from itertools import cycle, repeat
from statistics import harmonic_mean

import numpy as np
import pytest

from benchmarks.planner import two_drafters
from benchmarks.planner.replay import LOADS, N_WRONG_TABLES, RECORDINGS, ratios, recovery, turn
from benchmarks.planner.simulation import Answer, Machine, Simulation, read_recording
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import ONE_SLOT, CostTable, RoundLoad
from paceline.worker.planning.objective import Prices
from paceline.worker.planning.planner import Planner
from paceline.worker.planning.switching import ON_A_GPU

CHANCES = (0.67, 0.54, 0.58)  # 0.67, 0.36 and 0.21 by position, from llama.cpp issue 27544
LONGEST = len(CHANCES)


def by_rows(throughputs):
    rows = list(throughputs)
    return lambda n, k: np.interp(n * (k + 1), rows, [1000 * width / throughputs[width] for width in rows])


def by_round(throughputs):
    """From tokens a second by streams and length. These times include the drafter's."""

    def at(n, k):
        lengths = [length for streams, length in throughputs if streams == n]
        return np.interp(k, lengths, [1000 * n * given(j) / throughputs[n, j] for j in lengths])

    reported = sorted({n for n, _ in throughputs})
    return lambda n, k: np.interp(n, reported, [at(streams, k) for streams in reported])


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


def noise(seed):
    """It has slow spells and stalls."""
    chance, mood = np.random.default_rng(seed), 0.0
    while True:
        mood = 0.99 * mood + chance.normal(scale=0.015)
        yield math.exp(mood + chance.normal(scale=0.06)) * (3 if chance.random() < 0.01 else 1)


def machine_of(verify_ms, switch=0.05, step=0.03, seed=0):
    """A step and a new shape take these shares of a plain round."""
    plain_ms = verify_ms(1, 0)
    return Machine(cache(verify_ms), lambda n: step * plain_ms, LONGEST, noise(seed), switch * plain_ms)


@cache
def answer(seed, n_tokens, chances):
    """There is nothing in it to copy, and the head's confidence tells nothing."""
    tokens = list(range(1, n_tokens + LONGEST + 3))
    hits = np.random.default_rng(seed).random((n_tokens, LONGEST)) < chances
    guesses = [
        [n for step, hit in enumerate(row) for n in (tokens[at + 2 + step] * hit, round(100 * chances[0]))]
        for at, row in enumerate(hits.tolist())
    ]
    return Answer(1, tokens, guesses)


def share_of_best(simulation, n_streams, n_tokens=2000, chances=CHANCES):
    """Its rate over the best fixed length's, on the same answers."""
    requests = [(0, answer(seed, n_tokens, chances), n_tokens) for seed in range(n_streams)]
    quiet = replace(simulation.machine, noise=repeat(1.0))
    return simulation.serve(requests) / max(
        Simulation.fixed(quiet, n).serve(requests) for n in range(LONGEST + 1)
    )


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("path", sorted(RECORDINGS.glob("*.json")), ids=lambda path: path.stem)
def test_on_recorded_rounds_it_is_never_a_loss(path, load):
    assert min(ratios(path, load)) >= 0.97


@pytest.mark.parametrize(
    ("costs", "loads"),
    [
        (VULKAN_DENSE, (1, 2, 3, 4)), (VULKAN_MOE, (4, 3, 2, 1)), (ROCM, (4, 1, 2)),
        (DENSE, (1, 4, 1)), (MOE, (4, 1)), (GEMMA, (4,)),
    ],
    ids=["cliff at 9", "cliff at 9, MoE", "cheap 12", "dense", "MoE", "gains at 16"],
)  # fmt: skip
def test_it_comes_close_to_the_best_fixed_length_at_each_load(costs, loads):
    simulations = [Simulation.planned(machine_of(costs, seed=seed)) for seed in range(4)]
    for n_streams in loads:
        assert np.mean([share_of_best(simulation, n_streams) for simulation in simulations]) >= 0.97


@pytest.mark.parametrize(
    "rows",
    [
        [(2000, 140.0, 166.8), (63000, 114.5, 139.4), (126000, 96.9, 121.5), (247000, 74.9, 97.0)],
        [(2000, 37.7, 47.0), (58000, 26.1, 34.2), (115000, 20.1, 28.1), (226000, 13.8, 20.4)],
    ],
)
def test_it_follows_costs_that_grow_with_depth(rows):
    simulation = Simulation.planned(machine_of(deep(*rows[0][1:])))
    for simulation.depth, *throughputs in rows:
        simulation.machine.verify_ms = cache(deep(*throughputs))
        assert share_of_best(simulation, 1) >= 0.97


def test_it_keeps_up_with_a_load_that_changes_often():
    simulation = Simulation.planned(machine_of(VULKAN_DENSE))
    assert np.mean([share_of_best(simulation, n, 80) for n in [1, 2, 4, 3, 1, 4] * 8]) >= 0.97


@pytest.mark.parametrize("n_streams", [1, 4, 8])
def test_the_first_300_tokens_after_a_restart_lose_little(n_streams):
    shares = []
    for seed in range(8):
        machine, answers = read_recording(RECORDINGS / "dense-Q8_0.json", seed)
        before, texts = Simulation.planned(machine), cycle(answers)
        before.serve(turn(n_streams, texts, 128))
        kept = {load: costs.prices() for load, costs in before.speculator.planner.costs.loads.items()}
        after = Simulation(
            machine, Planner(CostTable(kept), Acceptance(before.speculator.planner.acceptance.counts()))
        )
        requests = turn(n_streams, texts, 300 // n_streams)
        shares.append(after.serve(requests) / Simulation.fixed(machine, 0).serve(requests))
    assert np.mean(shares) >= 0.97


@pytest.mark.parametrize("n_streams", [1, 4])
@pytest.mark.parametrize("seed", range(N_WRONG_TABLES))
def test_from_any_wrong_table_it_recovers(seed, n_streams):
    """After one answer it keeps up with plain decoding, and after a few with a right table."""
    over_plain, over_right = recovery(RECORDINGS / "dense-Q8_0.json", n_streams, seed)
    assert over_plain >= 0.97
    assert over_right >= 0.95


@pytest.mark.parametrize("n_streams", [4, 8])
def test_a_busy_load_gets_its_trials_though_its_streams_end_apart(n_streams):
    """Wide passes are cheap and are believed dear. Each wave ends with a few rounds at smaller loads."""
    shares = []
    for seed in range(4):
        machine = machine_of(lambda n, k: 14 + 0.2 * n * (k + 1), seed=seed)
        dear = Prices([1, 2, 3, 4], [0, 0.1, 0.2, 0.3])
        table = CostTable({ONE_SLOT: machine.calibration(), RoundLoad(n_streams, 1, 0): dear})
        planned, fixed = Simulation.planned(machine, table), Simulation.fixed(machine, 2)
        wave = [(0, answer(at, 64, CHANCES), 64 - 24 * at // n_streams) for at in range(n_streams)]
        shares += [planned.serve(wave) / fixed.serve(wave) for _ in range(8)][3:]
    assert np.mean(shares) >= 0.95


def test_prices_that_were_learnt_in_a_busy_spell_do_not_last():
    simulation = Simulation.planned(machine_of(lambda n, k: 100 if k else 5000))
    share_of_best(simulation, 4, 300)
    simulation.machine = machine_of(MOE)
    share_of_best(simulation, 4, 600)
    assert share_of_best(simulation, 4) >= 0.97


def test_it_stops_for_a_useless_head_and_starts_again():
    simulation = Simulation.planned(machine_of(VULKAN_DENSE))
    for chances in (CHANCES, (0.02, 0.02, 0.02), CHANCES):
        assert share_of_best(simulation, 1, 4000, chances) >= 0.97


@pytest.mark.parametrize("n_streams", [1, 2])
def test_a_step_that_was_timed_on_a_busy_machine_is_timed_again(n_streams):
    verify, propose, *_ = (machine := machine_of(VULKAN_DENSE)).calibration()
    simulation = Simulation.planned(
        machine, CostTable({ONE_SLOT: Prices(verify, [100 * n for n in propose])})
    )
    share_of_best(simulation, n_streams, 40)
    assert share_of_best(simulation, n_streams, 400) >= 0.95


def test_it_rests_a_drafter_for_as_long_as_its_steps_are_slow():
    simulation = Simulation.planned(machine_of(VULKAN_DENSE, step=0.9))
    assert share_of_best(simulation, 1, 3000) >= 0.97
    simulation.machine = machine_of(VULKAN_DENSE)
    share_of_best(simulation, 1, 1024)
    assert share_of_best(simulation, 1) >= 0.97


def test_one_stall_in_catching_up_does_not_rest_a_drafter_for_ever():
    simulation = Simulation.planned(machine_of(VULKAN_DENSE))
    share_of_best(simulation, 1, 600, chances=(0.02, 0.02, 0.02))
    simulation.machine.catch_up_ms = 5000
    share_of_best(simulation, 1, 300, chances=(0.02, 0.02, 0.02))
    simulation.machine.catch_up_ms = 0
    share_of_best(simulation, 1, 1500)
    assert share_of_best(simulation, 1) >= 0.97


def test_a_dear_change_of_shape_is_made_rarely():
    simulation = Simulation.planned(machine_of(VULKAN_DENSE, switch=0.5))
    assert share_of_best(simulation, 2, 3000) >= 0.97
    assert simulation.n_switches < simulation.n_tokens / 100


@pytest.mark.parametrize("n_streams", [1, 4])
@pytest.mark.parametrize("change", [0, 0.3], ids=["free changes", "as on CUDA"])
def test_on_a_gpu_nine_passes_in_ten_have_the_shape_of_the_last(n_streams, change):
    """The recorded head's confidence varies, which tempts the planner to change length every round."""
    recorded, answers = read_recording(RECORDINGS / "dense-Q8_0.json")
    gpu = replace(
        recorded,
        verify_ms=lambda n, k: 20 * (1 + 0.035 * (n * (k + 1) - 1)),
        step_ms=lambda n: 1 + 0.05 * n,
        switch_ms=20 * change,
        capture_ms=20 * change,
    )

    def speed(simulation):
        texts = cycle(answers)
        return harmonic_mean([simulation.serve(turn(n_streams, texts, 128)) for _ in range(12)])

    planned = Simulation.planned(gpu, device=ON_A_GPU)
    assert speed(planned) >= 0.95 * max(speed(Simulation.fixed(gpu, length)) for length in range(4))
    assert planned.n_switches <= 0.1 * planned.n_rounds


def test_two_drafters_come_close_to_the_better_one_on_each_stretch():
    *on_each, on_the_whole = two_drafters.shares_of_the_better(stretch=4000, n_stretches=4)
    assert min(on_each) >= 0.95
    assert on_the_whole >= 1.05
