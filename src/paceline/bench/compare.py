"""Paceline against llama-server's settings on one model, taking turns."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import track

from paceline.bench.figures import acceptance, generation_rate, overall_rate, ratio
from paceline.bench.server import Sample, start_server
from paceline.bench.workload import Workload

_PACELINE = (sys.executable, "-m", "paceline", "serve")
_MTP = ("--spec-type", "draft-mtp", "--spec-draft-n-max")
_NO_FLASH = ("-fa", "off")


@dataclass(frozen=True)
class Setting:
    name: str
    flags: Sequence[str] = ()
    needs_head: bool = False


# The first is what the ratios are about.
_OURS = (
    Setting("Paceline"),
    Setting("Paceline, plain", ("--spec-type", "none"), needs_head=True),
    Setting("Paceline, fixed 3", (*_MTP, "3", "--spec-draft-fixed"), needs_head=True),
)
_THEIRS = (
    Setting("llama-server, plain"),
    Setting("llama-server, MTP 1", (*_MTP, "1"), needs_head=True),
    Setting("llama-server, MTP 3", (*_MTP, "3"), needs_head=True),
)
# On a CPU these are often its fastest, but a quantised cache needs flash attention.
_THEIRS_WITHOUT_FLASH = (
    Setting("llama-server, plain, -fa off", _NO_FLASH),
    Setting("llama-server, MTP 1, -fa off", (*_MTP, "1", *_NO_FLASH), needs_head=True),
)


@dataclass
class Result:
    name: str
    load_s: float
    samples: list[Sample] = field(default_factory=list)
    peak_bytes: int | None = None


def compare(model: Path | None, peer: Path, workload: Workload) -> tuple[str, list[Result]]:
    """The model's name and each setting's result. No model means the demo."""
    ours = [*_PACELINE, *workload.flags, *(("-m", str(model)) if model else ())]
    # Not measured: it may have to assemble the demo, and it brings the file into the page cache.
    with start_server("Paceline", ours) as scout:
        props = scout.ask("/props")
        warm_up, *turns = workload.turns(scout)
    # Its prompt cache would only cost it time and memory here, and a mapped file memory.
    theirs = [str(peer), *workload.flags, "-m", props["model_path"], "-lm", "none", "--cache-ram", "0"]
    their_settings = _THEIRS + (() if "q" in workload.cache_type else _THEIRS_WITHOUT_FLASH)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(start_server(setting.name, [*command, *setting.flags]))
            for command, settings in ((ours, _OURS), (theirs, their_settings))
            for setting in settings
            if props["paceline"]["head"] or not setting.needs_head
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


def report(results: Sequence[Result]) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"| {'Setting':28} | Generation t/s | With prompt t/s | Acceptance | Peak MB | Load s |"
    yield f"| {'-' * 28} | -------------: | --------------: | ---------: | ------: | -----: |"
    for result in results:
        share = "" if (accepted := acceptance(result.samples)) is None else f"{accepted:.1%}"
        memory = f"{result.peak_bytes / 1e6:.0f}" if result.peak_bytes else ""
        rates = f"{generation_rate(result.samples):14.1f} | {overall_rate(result.samples):15.1f}"
        yield f"| {result.name:28} | {rates} | {share:>10} | {memory:>7} | {result.load_s:6.1f} |"
    yield ""
    for title, rate in (("Generation", generation_rate), ("With prompt", overall_rate)):
        best = max((r for r in results if r.name.startswith("llama-server")), key=lambda r: rate(r.samples))
        if figures := ratio(rate, results[0].samples, best.samples):
            middle, low, high = figures
            spread = f" (95% interval {low:.2f} to {high:.2f})" if len(best.samples) > 1 else ""
            yield f"{title}: {middle:.2f}x{spread} against {best.name}"
