"""One model's passes, measured in turns and set out as a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.kernels import llama_bench
from benchmarks.kernels.bandwidth import Memory, weight_bytes_per_token
from benchmarks.kernels.passes import Contender, load_contenders, some_tokens
from paceline.core.errors import UsageError
from paceline.core.settings import Settings, with_values
from paceline.models.files import open_model


@dataclass(frozen=True)
class Plan:
    settings: Settings
    texts: Sequence[str]
    widths: Sequence[int]  # They rise from 1.
    depths: Sequence[int]  # They rise.
    n_rounds: int
    llama_bench: Sequence[str] = ()  # This command is timed at the first depth only.
    with_ggml: bool = True


@dataclass
class Timings:
    """The measurements of one model at one depth."""

    depth: int
    bytes_per_token: float
    bandwidths: list[float] = field(default_factory=list)
    pass_ms: dict[str, dict[int, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )


def measure(path: Path, plan: Plan) -> Iterator[Timings]:
    file, longest = open_model(path), plan.depths[-1] + plan.widths[-1]
    with ExitStack() as resources:
        settings = with_values(plan.settings, {"context.size": longest})
        contenders = load_contenders(file.path, settings, plan.widths, resources, with_ggml=plan.with_ggml)
        ours = contenders[0].context
        if longest > ours.slot_cells:
            raise UsageError(
                f"depth and rows come to {longest} tokens, and {path.name} takes {ours.slot_cells}"
            )
        tokens = some_tokens(ours.model, plan.texts, longest)
        memory = Memory(ours.shape.threads)
        for depth in plan.depths:
            for contender in contenders:
                contender.fill(depth, tokens)
            timings = Timings(depth, weight_bytes_per_token(file) + ours.state_bytes(0, fleeting=False))
            for _ in range(plan.n_rounds):
                timings.bandwidths.append(memory.bytes_per_second())
                _take_turns(contenders, tokens[depth:], plan.widths, timings)
                if plan.llama_bench and depth == plan.depths[0]:
                    theirs = llama_bench.passes_ms(
                        plan.llama_bench, file.path, plan.widths, ours.shape.threads
                    )
                    for width, samples in theirs.items():
                        timings.pass_ms["llama-bench"][width] += samples
            yield timings


def _take_turns(
    contenders: Sequence[Contender], tokens: Sequence[int], widths: Sequence[int], into: Timings
) -> None:
    for contender in contenders:
        for width in widths:
            into.pass_ms[contender.name][width].append(contender.pass_ms(tokens[:width]))


def heading(widths: Sequence[int]) -> Iterator[str]:
    """Yields the lines of Markdown that go above those of `rows`."""
    yield f"| Model | Depth | Kernels | {' | '.join(map(str, widths))} | Spread | Bandwidth at 1 row |"
    yield f"| --- | ---: | --- |{' ---: |' * (len(widths) + 2)}"


def rows(model: str, timings: Timings) -> Iterator[str]:
    """Each cell is a median, of the faster of ggml's variants. The spread is the median cell's range."""
    best: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for variant, samples_by_width in timings.pass_ms.items():
        row = best[variant.partition(",")[0]]
        for width, samples in samples_by_width.items():
            row[width] = min(samples, row.get(width, samples), key=median)
    bandwidth = median(timings.bandwidths)
    for name, by_width in best.items():
        cells = " | ".join(f"{median(samples):.1f}" for samples in by_width.values())
        spread = median((max(samples) - min(samples)) / median(samples) for samples in by_width.values())
        share = timings.bytes_per_token / (median(by_width[1]) / 1000) / bandwidth
        of_bandwidth = f"{share:.0%} of {bandwidth / 1e9:.1f} GB/s"
        yield f"| {model} | {timings.depth} | {name} | {cells} | {spread:.0%} | {of_bandwidth} |"
