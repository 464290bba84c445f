"""Taking paired turns, and deciding when each setting has had enough."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count

from benchmarks.bench.figures import ratio
from benchmarks.bench.samples import Sample
from benchmarks.bench.settings import Kind, kind_of
from paceline.core.errors import UsageError

FEWEST_TO_SETTLE, FEWEST_TO_DROP = 8, 4  # Both count turns.

Sampler = Callable[[int], Sample]  # It runs one setting's part of the turn with that index.


class Status(StrEnum):
    SETTLED = "settled"
    NOT_SETTLED = "not settled"
    SLOWER = "slower than another"  # It was dropped, because it cannot be the best of its kind.


@dataclass(frozen=True)
class Precision:
    """Turns go on until every ratio's interval is within `margin` either way, or for `seconds`."""

    margin: float
    seconds: float


@dataclass
class Result:
    name: str
    samples: list[Sample] = field(default_factory=list)
    status: Status | None = None  # The first setting has none, and nor has any in a run of fixed length.
    load_s: float = 0.0
    peak_bytes: int | None = None


def take_turns(
    samplers: Mapping[str, Sampler], until: Precision | int, clock: Callable[[], float] = time.monotonic
) -> list[Result]:
    """Runs the settings in rotating order, to a precision or for a number of turns.

    Every ratio is the first setting's over another's, so the first takes every turn.
    """
    default, *others = results = [Result(name) for name in samplers]
    if isinstance(until, Precision) and not others:
        raise UsageError("--within needs a second setting that this model can run")
    started = clock()
    for turn in count():
        playing = [default, *(one for one in others if not one.status)]
        first = turn % len(playing)
        for result in playing[first:] + playing[:first]:
            result.samples.append(samplers[result.name](turn))
        elapsed_s = clock() - started
        _show_progress(f"Turn {turn + 1}, {len(playing)} settings, {elapsed_s:.0f} s")
        if isinstance(until, Precision):
            _judge(default, others, until.margin, is_last=elapsed_s >= until.seconds)
            if all(one.status for one in others):
                break
        elif turn + 1 == until:
            break
    _show_progress("")
    return results


def _judge(default: Result, others: Sequence[Result], margin: float, *, is_last: bool) -> None:
    """Gives a status to each setting that is to take no more turns."""
    for result in (one for one in others if not one.status):
        found = ratio(default.samples, result.samples)
        if found and len(result.samples) >= FEWEST_TO_SETTLE and found.margin <= margin:
            result.status = Status.SETTLED
        elif any(_clearly_beats(rival, result) for rival in others if rival.status is not Status.SLOWER):
            result.status = Status.SLOWER
        elif is_last:
            result.status = Status.NOT_SETTLED


def _clearly_beats(rival: Result, result: Result) -> bool:
    """Only fixed lengths and llama-server's settings compete, since only the best of each is wanted."""
    kind = kind_of(result.name)
    if rival is result or kind not in (Kind.FIXED, Kind.PEER) or kind_of(rival.name) is not kind:
        return False
    lead = ratio(rival.samples, result.samples)
    return len(result.samples) >= FEWEST_TO_DROP and lead is not None and lead.low > 1


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
