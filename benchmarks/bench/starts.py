"""Settings compared just after a start, when the planner knows least. Each turn starts new servers."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from benchmarks.bench.samples import Sample, take_sample
from benchmarks.bench.settings import PLAIN, Setting, check_kernels, kernels_of
from benchmarks.bench.turns import Precision, Result, Sampler, take_turns
from benchmarks.bench.workload import Script, Workload
from benchmarks.contention import busy_cores
from paceline.core.cache_folder.derived import DERIVED
from paceline.tools.sweep.server import Server, private_cache


class Start(StrEnum):
    RESTART = "restart"  # The first answer is timed, with the cache folder kept from earlier runs.
    DEPTH = "depth"  # The first answer at a depth is timed, with costs that were all learnt at no depth.
    BUSY = "busy"  # The second answer is timed, after a start with no stored costs on a busy machine.


@dataclass(frozen=True)
class _Scenario:
    start: Start
    flags: Sequence[str]
    kernels: str
    shallow: Script
    timed: Script  # It has the workload's depth only for `Start.DEPTH`.


def compare_starts(
    model: Path,
    settings: Sequence[Setting],
    workload: Workload,
    start: Start,
    precision: Precision | None = None,
) -> list[Result]:
    workload = workload if start is Start.DEPTH else replace(workload, depth=0)
    flags = [*workload.flags, "-m", str(model)]
    with ExitStack() as stack:
        caches = [stack.enter_context(private_cache()) for _ in settings]
        with settings[0].start(flags, caches[0]) as server:
            shallow, timed = (
                Script.of(one, model, server, full_length=True)
                for one in (replace(workload, depth=0), workload)
            )
            scenario = _Scenario(start, flags, kernels_of(server), shallow, timed)
        samplers: dict[str, Sampler] = {}
        for setting, cache in zip(settings, caches, strict=True):
            if setting.name == PLAIN and start is not Start.RESTART:
                # Plain decoding stores no costs and learns no depth, so one warm server saves those starts.
                plain = stack.enter_context(setting.start(flags, cache))
                check_kernels(plain, scenario.kernels)
                samplers[PLAIN] = _warm_sampler(plain, timed)
            else:
                samplers[setting.name] = _Starter(scenario, setting, cache).sample
        return take_turns(samplers, precision or timed.n_turns(1))


def _warm_sampler(server: Server, script: Script) -> Sampler:
    take_sample(server, script.warm_up(1))
    return lambda turn: take_sample(server, script.turn(1, turn))


class _Starter:
    """Starts one setting's server anew for each sample."""

    def __init__(self, scenario: _Scenario, setting: Setting, cache: Path) -> None:
        """Makes the earlier run, whose costs the later starts find."""
        self._scenario, self._setting, self._cache = scenario, setting, cache
        self._costs, self._earlier_costs = cache / DERIVED, cache / "earlier-costs"
        self._costs.mkdir(exist_ok=True)
        if scenario.start is not Start.BUSY and setting.name != PLAIN:
            with self._serving() as server:
                take_sample(server, scenario.shallow.turn(1, -1))
                server.shut_down()
            shutil.copytree(self._costs, self._earlier_costs)

    def sample(self, turn: int) -> Sample:
        start, requests = self._scenario.start, self._scenario.timed.turn(1, turn)
        if start is not Start.RESTART:
            shutil.rmtree(self._costs, ignore_errors=True)
        if start is Start.DEPTH:
            shutil.copytree(self._earlier_costs, self._costs)
        with self._serving() as server:
            if start is Start.DEPTH:
                take_sample(server, self._scenario.shallow.warm_up(1))
            elif start is Start.BUSY:
                take_sample(server, self._scenario.shallow.turn(1, turn - 1))
            sample = take_sample(server, requests)
            if start is Start.RESTART:
                server.shut_down()
        return sample

    @contextmanager
    def _serving(self) -> Iterator[Server]:
        with ExitStack() as running:
            with busy_cores() if self._scenario.start is Start.BUSY else nullcontext():
                server = running.enter_context(self._setting.start(self._scenario.flags, self._cache))
            check_kernels(server, self._scenario.kernels)
            yield server
