"""The loads of `make bench`, in simulation: the planner over plain decoding and over the best fixed length."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import harmonic_mean

from benchmarks.bench.loads import CHANGING, Load, arrivals, load_name
from benchmarks.planner.simulation import Answer, Machine, Simulation, read_recording

RECORDINGS = Path(__file__).with_name("recordings")
HEADING = ("Recording", "Load", "Over no drafts", "Over the best fixed length")
LOADS: Sequence[Load] = (1, 2, 4, 8, CHANGING)
FIXED_LENGTHS = (0, 1, 2, 3)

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


def turn(load: Load, answers: Iterator[Answer], n_tokens: int, index: int = 0) -> list[tuple[int, Answer, int]]:
    return [(one.after_tokens, next(answers), one.n_tokens) for one in arrivals(load, n_tokens, index)]
