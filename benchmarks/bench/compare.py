"""Settings compared on one model: a server for each, started once, takes turns at every load."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.bench.loads import Load
from benchmarks.bench.samples import Sample, take_sample
from benchmarks.bench.settings import Kind, Setting, check_kernels, kernels_of, kind_of
from benchmarks.bench.steal import undisturbed
from benchmarks.bench.turns import Precision, Result, take_turns
from benchmarks.bench.workload import Script, Workload
from paceline.tools.sweep.server import Server, private_cache


def compare(
    model: Path, settings: Sequence[Setting], workload: Workload, precision: Precision | None = None
) -> Generator[tuple[Load, list[Result]], None, None]:
    """Yields each load's results as it ends. The first setting is the one that the others are held to."""
    with ExitStack() as stack:
        servers = _start_all(settings, [*workload.flags, "-m", str(model)], stack)
        script = Script.of(workload, model, servers[0])

        def sample(server: Server, load: Load, turn: int) -> Sample:
            return undisturbed(partial(take_sample, server, script.turn(load, turn)))

        for load in workload.loads:
            for server in servers:
                take_sample(server, script.warm_up(load))
            samplers = {server.name: partial(sample, server, load) for server in servers}
            results = take_turns(samplers, precision or script.n_turns(load))
            for server, result in zip(servers, results, strict=True):
                result.load_s, result.peak_bytes = server.load_s, server.peak_bytes()
            yield load, results


def _start_all(settings: Sequence[Setting], flags: Sequence[str], stack: ExitStack) -> list[Server]:
    """The servers start one by one, so that each calibrates alone. A model with no head skips draft-mtp."""
    default, *others = settings
    cache = stack.enter_context(private_cache())
    if any(kind_of(setting.name) is Kind.PEER for setting in others):
        # Load times are compared with llama-server's, so the timed start has stored costs and a cached file.
        with default.start(flags, cache):
            pass
    servers = [stack.enter_context(default.start(flags, cache))]
    has_head = servers[0].ask("/props")["paceline"]["drafter"]
    for setting in others:
        if has_head or "draft-mtp" not in setting.name:
            servers.append(stack.enter_context(setting.start(flags, stack.enter_context(private_cache()))))
            check_kernels(servers[-1], kernels_of(servers[0]))
    return servers
