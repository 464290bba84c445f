"""Paceline against llama-server's settings on one model, taking turns."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import track

from benchmarks.bench.workload import Workload
from paceline.sweep.server import PACELINE, Sample, start_server

_MTP = "--spec-type draft-mtp --spec-draft-n-max"

# Flags for further servers. Those with draft-mtp are left out for a model that has no head.
BESIDE = ("--spec-type none", f"{_MTP} 3 --spec-draft-fixed")
_THEIR_DRAFTS = ("", f"{_MTP} 1", f"{_MTP} 3", "--spec-type ngram-simple", "--spec-type ngram-mod")
AGAINST = (*_THEIR_DRAFTS, *(f"{flags} -fa off".strip() for flags in _THEIR_DRAFTS))


@dataclass
class Result:
    name: str
    load_s: float
    samples: list[Sample] = field(default_factory=list)
    peak_bytes: int | None = None


def compare(
    model: Path | None, peer: Path | None, workload: Workload, beside: Sequence[str], against: Sequence[str]
) -> tuple[str, list[Result]]:
    """The model's name and each setting's result, Paceline's defaults first. No model means the demo."""
    ours = [*PACELINE, *workload.flags, *(("-m", str(model)) if model else ())]
    # Not measured: it may have to assemble the demo and to calibrate, and it fills the page cache.
    with start_server("Paceline", ours) as scout:
        props = scout.ask("/props")
        warm_up, *turns = workload.turns(scout)
    # Its prompt cache would only cost it time and memory here, and a mapped file memory.
    theirs = [str(peer), *workload.flags, "-m", props["model_path"], "-lm", "none", "--cache-ram", "0"]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(start_server(f"{name} {flags}".strip(), [*command, *shlex.split(flags)]))
            for name, command, settings in (
                ("Paceline", ours, ("", *beside)),
                ("llama-server", theirs, against),
            )
            for flags in settings
            if props["paceline"]["drafter"] or "draft-mtp" not in flags
            if "q" not in workload.cache_type or "-fa off" not in flags  # a quantised cache needs it on
        ]
        players = [(server, Result(server.name, server.load_s)) for server in servers]
        for server in servers:
            workload.run(server, warm_up, n_tokens=8)
        progress = track(turns, props["model_alias"], console=Console(stderr=True), auto_refresh=False)
        for index, prompts in enumerate(progress):
            first = index % len(players)
            for server, result in players[first:] + players[:first]:
                result.samples.append(workload.run(server, prompts))
        for server, result in players:
            result.peak_bytes = server.peak_bytes()
    return props["model_alias"], [result for _, result in players]
