"""One group's cells, raced against each peer at the setting that a trial found fastest for the cell."""

import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench.figures import Ratio, rate, ratio
from benchmarks.bench.samples import Sample
from benchmarks.bench.settings import PEER, Setting, our_settings, peer_setting
from benchmarks.bench.turns import take_turns
from benchmarks.wide.cells import Group
from benchmarks.wide.work import Work
from paceline.core.errors import PacelineError
from paceline.tools.sweep.server import Server, private_cache

IK = "ik_llama.cpp"
_TRIAL_TURN = 26  # Its prompts are those of no other turn.


class Cell(NamedTuple):
    kind: str
    name: str
    work: str
    rate: float  # Paceline's
    ratios: Mapping[str, Ratio | None]  # by the name of each peer's best setting


def peer_settings(group: Group, llama_server: Path, ik: Path | None) -> list[Setting]:
    theirs, iks = ["", "-fa off"], ["", "-rtr"]
    if group.has_head:
        theirs.append("--spec-type draft-mtp --spec-draft-n-max 2")
        iks.append("-rtr --spec-type mtp:n_max=2")
    settings = [peer_setting(llama_server, flags, "--cache-ram", "0") for flags in theirs]
    if group.name == "LoRA":  # ik_llama.cpp's server takes `--lora`, and then writes the base model's text.
        return settings
    program = [str(ik), "--no-mmap", "--cache-ram", "0"]
    return settings + [Setting(f"{IK} {flags}".strip(), program, flags.split()) for flags in iks if ik]


def race(group: Group, peers: Sequence[Setting], common: Sequence[str], n_turns: int) -> Iterator[Cell]:
    with ExitStack() as stack:
        folder = stack.enter_context(private_cache())
        flags = [*group.files(folder), *group.flags.split(), *common]
        ours = stack.enter_context(our_settings([])[0].start(flags, folder))
        others = list[Server]()
        for setting in peers:
            try:
                others.append(stack.enter_context(setting.start(flags, folder)))
            except PacelineError as error:
                _leave_out(group, error)
        for name, work in group.cells.items():
            _sample(work, ours, -1)
            servers = [ours, *_best_of_each(group, others, work)]
            mine, *theirs = take_turns({one.name: partial(_sample, work, one) for one in servers}, n_turns)
            ratios = {one.name: ratio(mine.samples, one.samples) for one in theirs}
            yield Cell(group.kind, group.name, name, rate(mine.samples), ratios)


def _best_of_each(group: Group, servers: Sequence[Server], work: Work) -> Iterator[Server]:
    """The trial's samples are not kept, since the best of several is a lucky one."""
    for peer in (PEER, IK):
        rates = dict[Server, float]()
        for server in (one for one in servers if one.name.startswith(peer)):
            try:
                _sample(work, server, -1)
                rates[server] = rate([_sample(work, server, _TRIAL_TURN)])
            except PacelineError as error:
                _leave_out(group, error)
        if rates:
            yield max(rates, key=rates.__getitem__)


def _sample(work: Work, server: Server, turn: int) -> Sample:
    """Between its turns a server is suspended, since ik_llama.cpp's idle threads spin for long."""
    server.signal_all(signal.SIGCONT)
    try:
        started = time.perf_counter()
        n_tokens = work(server, turn)
        seconds = time.perf_counter() - started
    finally:
        server.signal_all(signal.SIGSTOP)
    return Sample(n_tokens, seconds, n_tokens, seconds, seconds)


def _leave_out(group: Group, error: PacelineError) -> None:
    print(f"{group.name}: {' '.join(str(error).split())[:300]}", file=sys.stderr)
