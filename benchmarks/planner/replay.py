"""The loads of `make bench`, in simulation: the planner over plain decoding and fixed lengths."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import harmonic_mean

import numpy as np

from benchmarks.bench.loads import CHANGING, Load, arrivals, load_name
from benchmarks.planner.simulation import Answer, Machine, Simulation, read_recording
from paceline.worker.planning import costs
from paceline.worker.planning.objective import Prices

RECORDINGS = Path(__file__).with_name("recordings")
HEADING = ("Recording", "Load", "Over no drafts", "Over the best fixed length")
LOADS: Sequence[Load] = (1, 2, 4, 8, CHANGING)
FIXED_LENGTHS = (0, 1, 2, 3)
N_WRONG_TABLES = 12

Server = Callable[[Machine], Simulation]


def replay(path: Path) -> Iterator[Sequence[str]]:
    for load in LOADS:
        yield path.stem, load_name(load), *(f"{one:.2f}x" for one in ratios(path, load))


def ratios(path: Path, load: Load, n_starts: int = 4, n_turns: int = 6) -> tuple[float, float]:
    """Returns the planner's rate over plain decoding's, and over the best fixed length's."""
    fixed = [rate(partial(Simulation.fixed, length=n), path, load, n_starts, n_turns) for n in FIXED_LENGTHS]
    planned = rate(Simulation.planned, path, load, n_starts, n_turns)
    return planned / fixed[0], planned / max(fixed)


def rate(start: Server, path: Path, load: Load, n_starts: int, n_turns: int, n_tokens: int = 64) -> float:
    """Each start knows only its calibration, so what it loses on learning is counted."""
    rates = []
    for seed in range(n_starts):
        machine, answers = read_recording(path, seed)
        simulation, texts = start(machine), cycle(answers)
        rates += [simulation.serve(turn(load, texts, n_tokens, index)) for index in range(n_turns)]
    return harmonic_mean(rates)


def recovery(path: Path, n_streams: int, seed: int) -> tuple[float, float]:
    """Start from wrong prices, and return two rates.

    The first is over plain decoding's in answers 2 to 4, and the second over a right table's in 7 to 12.
    """
    machine, answers = read_recording(path, seed)
    table = costs.CostTable({costs.RoundLoad(n_streams, 1, 0): _wrong_prices(seed, 1 + machine.max_length)})
    servers = Simulation.planned(machine, table), Simulation.fixed(machine, 0), Simulation.planned(machine)
    turns = [turn(n_streams, cycle(answers[at:] + answers[:at]), 128) for at in range(12)]
    wrong, plain, right = ([1 / one.serve(requests) for requests in turns] for one in servers)
    return sum(plain[1:4]) / sum(wrong[1:4]), sum(right[6:]) / sum(wrong[6:])


def _wrong_prices(seed: int, count: int) -> Prices:
    """Seed 0 gives what was timed beside two loading servers. The others are up to 30 times off."""
    if not seed:
        return Prices([83, 12, 10, 9, *[8] * count][:count], [0.1 * n for n in range(count)])
    times = np.exp(np.random.default_rng(seed).uniform(-3.4, 3.4, 2 * count - 1))
    return Prices(times[:count].tolist(), [0, *np.cumsum(0.1 * times[count:]).tolist()])


def turn(
    load: Load, answers: Iterator[Answer], n_tokens: int, index: int = 0
) -> list[tuple[int, Answer, int]]:
    return [(one.after_tokens, next(answers), one.n_tokens) for one in arrivals(load, n_tokens, index)]
