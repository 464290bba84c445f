"""`make bench-kernels`: milliseconds for a forward pass, by format, rows and depth, beside ggml's."""

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path

from benchmarks.arguments import run
from benchmarks.kernels import accuracy, beside_gpu, rounds
from benchmarks.kernels.table import Plan, heading, measure, rows
from benchmarks.models.catalog import NAMES, model, model_files
from benchmarks.prompts import BUILT_IN
from benchmarks.saving import check_writable, save
from paceline.core.settings import CACHE_TYPES, Compute, ContextSettings, Settings, with_values
from paceline.tools.sweep.arguments import count, counts
from paceline.tools.sweep.prompts import read_prompts


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-kernels ARGS=", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=model, help=f"GGUF files, or {NAMES} (default: the demo)")
    add(
        "--rows",
        type=counts,
        default="1,2,3,4,8,16",
        help="in a pass; 512 times a prefill (default: %(default)s)",
    )
    add("--depths", type=counts, default="16,1024", help="tokens already in the cache (default: %(default)s)")
    add("--rounds", type=count, default=7, help="turns to take the median of (default: 7)")
    add("--cache-type", choices=CACHE_TYPES, default="f16", help="of keys and values (default: f16)")
    add("--threads", type=count, help="(default: the server's)")
    add("--kernels", default="auto", help="an instruction set (default: the best here)")
    add(
        "--llama-bench",
        type=shlex.split,
        default=(),
        metavar="COMMAND",
        help="another engine's, to take turns too",
    )
    add("--alone", action="store_true", help="leave ggml's kernels out, for a model that does not fit twice")
    add("--prompts", type=Path, default=BUILT_IN, help="the text to run, as for make bench")
    add("--accuracy", action="store_true", help="give KL divergence from float32, in place of times")
    add("--host", action="store_true", help="time the rest of a round: the host's work and the head's")
    add("--beside-gpu", action="store_true", help="time the weights that a GPU leaves to the CPU")
    add("--save", type=Path, metavar="FILE", help="the table, as JSON")
    return parser.parse_args()


def main() -> None:
    given, lines = _arguments(), []
    check_writable(given.save)
    for line in _lines(given):
        print(line, flush=True)
        lines.append(line)
    save(given.save, "bench-kernels", lines)


def _lines(given: argparse.Namespace) -> Iterator[str]:
    settings = Settings(
        compute=Compute(threads=given.threads, kernels=given.kernels),
        context=ContextSettings(key_type=given.cache_type, value_type=given.cache_type),
    )
    texts, models = read_prompts(given.prompts), model_files(given.models)
    if given.accuracy:
        yield from accuracy.HEADING
        for path in models:
            ours, theirs = accuracy.divergences(path, settings, texts)
            yield f"| {path.stem} | {ours:.2e} | {theirs:.2e} | {ours / theirs:.2f} |"
    elif given.beside_gpu:
        yield from beside_gpu.HEADING
        for path in models:
            yield from beside_gpu.rows(path, settings, texts, given.rows, given.rounds)
    elif given.host:
        yield from rounds.HEADING
        for path in models:
            yield from rounds.rows(with_values(settings, {"source.model": path}), texts, given.depths)
    else:
        widths = sorted({1, *given.rows})
        plan = Plan(settings, texts, widths, given.depths, given.rounds, given.llama_bench, not given.alone)
        yield from heading(plan.widths)
        for path in models:
            for timings in measure(path, plan):
                yield from rows(path.stem, timings)


if __name__ == "__main__":
    run(main)
