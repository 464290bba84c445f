"""`make bench`: Paceline's speed over that of its other settings, of other builds and of llama-server."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.arguments import run
from benchmarks.bench import options
from benchmarks.bench.compare import compare
from benchmarks.bench.loads import load_name
from benchmarks.bench.settings import AGAINST, Setting, our_settings, peer_settings
from benchmarks.bench.starts import compare_starts
from benchmarks.bench.table import Figures, figures_of, report, start_figures_of, start_report
from benchmarks.bench.turns import Precision
from benchmarks.bench.workload import Workload
from benchmarks.models.catalog import is_twin_file, model_files
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from paceline.tools.sweep.prompts import read_categories


def main(arguments: Sequence[str] | None = None) -> None:
    given = options.read(arguments)
    check_writable(given.save)
    prompts = read_categories(given.prompts)
    workload = Workload(
        texts=[text for text, _ in prompts],
        limit=given.limit,
        n_tokens=given.tokens,
        loads=given.streams,
        depth=given.depth,
        context_size=given.ctx_size,
        cache_type=given.cache_type,
        threads=given.threads,
        fields=given.fields,
    )
    precision = Precision(given.within / 100, 60 * given.minutes) if given.within else None
    models, settings, saved = model_files(given.models), _settings(given), list[Figures]()

    def keep(model: Path, what: Figures, title: str, lines: Iterator[str]) -> None:
        print("", f"{model.stem}, {title}", "", *lines, sep="\n", flush=True)
        saved.append({"model": model.stem, "within": given.within, **what})
        save(given.save, "bench", saved)

    for model in models:
        for start in given.start:
            figures = start_figures_of(compare_starts(model, settings, workload, start, precision))
            what = {"streams": 1, "start": start, "settings": figures}
            keep(model, what, f"--start {start}: answers of {given.tokens} tokens", start_report(figures))
        if not given.start:
            categories = [] if is_twin_file(model) else _categories(workload, dict(prompts))
            with closing(compare(model, settings, workload, precision)) as comparisons:
                for load, results in comparisons:
                    figures = figures_of(results, categories if load == 1 else ())
                    what = {"streams": load, "settings": figures}
                    keep(model, what, f"{load_name(load).lower()}: {workload}", report(figures))


def _settings(given: argparse.Namespace) -> list[Setting]:
    settings = [*our_settings(given.beside), *given.other]
    if given.alone:
        return settings
    executable = (given.llama_server or build_llama_server()).absolute()
    return settings + peer_settings(executable, given.against or AGAINST, given.cache_type)


def _categories(workload: Workload, category_of: dict[str, str]) -> list[str]:
    """Returns the category of each prompt in turn, or none unless every prompt has one."""
    categories = [category_of[text] for text in workload.prompt_texts]
    return categories if all(categories) else []


if __name__ == "__main__":
    run(main)
