"""Paceline against llama-server's settings on one model, taking turns prompt by prompt."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import track

from paceline.bench.figures import acceptance, generation_rate, overall_rate, ratio
from paceline.bench.server import Sample, start_server

_PACELINE = (sys.executable, "-m", "paceline", "serve")
_MTP = ("--spec-type", "draft-mtp", "--spec-draft-n-max")

# Each setting's flags, and whether it needs a head. The first is what the ratios are about.
_OURS = {
    "Paceline": ((), False),
    "Paceline, plain": (("--spec-type", "none"), True),
    "Paceline, fixed 3": ((*_MTP, "3", "--spec-draft-fixed"), True),
}
_THEIRS = {
    "llama-server, plain": ((), False),
    "llama-server, plain, -fa off": (("-fa", "off"), False),
    "llama-server, MTP 1": ((*_MTP, "1"), True),
    "llama-server, MTP 3": ((*_MTP, "3"), True),
}


@dataclass
class Result:
    name: str
    samples: list[Sample] = field(default_factory=list)
    peak_bytes: int | None = None


def compare(
    model: Path | None, peer: Path, prompts: Sequence[str], n_tokens: int, flags: Sequence[str]
) -> tuple[str, list[Result]]:
    """The model's name and each setting's result. No model means the demo. Both servers get `flags`."""
    ours = [*_PACELINE, *flags, *(("-m", str(model)) if model else ())]
    with start_server("Paceline", ours) as scout:  # not measured: it may have to assemble the demo
        props = scout.ask("/props")
        chats = ({"messages": [{"role": "user", "content": prompt}]} for prompt in prompts)
        texts = [scout.ask("/apply-template", chat)["prompt"] for chat in chats]
    # Its prompt cache would only cost it time and memory here.
    theirs = [str(peer), *flags, "-m", props["model_path"], "--cache-ram", "0"]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(start_server(name, [*command, *extra]))
            for command, settings in ((ours, _OURS), (theirs, _THEIRS))
            for name, (extra, needs_head) in settings.items()
            if props["paceline"]["head"] or not needs_head
        ]
        turns = [(server, Result(server.name)) for server in servers]
        for server in servers:
            server.generate("To warm up, count from one to twenty: one,", 16)
        progress = track(texts, props["model_alias"], console=Console(stderr=True), auto_refresh=False)
        for index, text in enumerate(progress):
            first = index % len(turns)
            for server, result in turns[first:] + turns[:first]:
                result.samples.append(server.generate(text, n_tokens))
        for server, result in turns:
            result.peak_bytes = server.peak_bytes()
    return props["model_alias"], [result for _, result in turns]


def report(results: Sequence[Result]) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"| {'Setting':28} | Generation t/s | With prompt t/s | Acceptance | Peak MB |"
    yield f"| {'-' * 28} | -------------: | --------------: | ---------: | ------: |"
    for result in results:
        share = "" if (accepted := acceptance(result.samples)) is None else f"{accepted:.1%}"
        memory = f"{result.peak_bytes / 1e6:.0f}" if result.peak_bytes else ""
        rates = f"{generation_rate(result.samples):14.1f} | {overall_rate(result.samples):15.1f}"
        yield f"| {result.name:28} | {rates} | {share:>10} | {memory:>7} |"
    yield ""
    for title, rate in (("Generation", generation_rate), ("With prompt", overall_rate)):
        best = max((result for result in results if result.name in _THEIRS), key=lambda r: rate(r.samples))
        if figures := ratio(rate, results[0].samples, best.samples):
            middle, low, high = figures
            yield f"{title}: {middle:.2f}x (95% interval {low:.2f} to {high:.2f}) against {best.name}"
