"""Write the tables of docs/benchmarks.md and of the README, and the plot, from what `scripts/measure` saved.

A table stands between `<!-- KIND NAME... -->` and `<!-- end -->`. Each kind is a function in `TABLES`,
and each name is a file in docs/figures.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.bench.figures import time_ratio
from benchmarks.bench.loads import load_name
from benchmarks.bench.settings import OURS, PEER, PLAIN, Kind, kind_of
from benchmarks.bench.table import Figures, best_of, over, shown
from benchmarks.markdown import markdown

PROJECT = Path(__file__).parents[1]
PAGES = (PROJECT / "README.md", PROJECT / "docs" / "benchmarks.md")
FIGURES = PROJECT / "docs" / "figures"
# Any other run is named for its load.
WORKLOADS = {
    "depth-32k": "1 stream, after 32k tokens",
    "spec-bench": "Spec-Bench",
    "edits": "Printing a file with an edit",
    "phrases": "Short prompts",
    "phrases-spec-bench": "Spec-Bench",
}
_AGAINST_PEER = (
    "Model",
    "Workload",
    "Paceline t/s",
    "llama-server t/s",
    "Ratio",
    "llama-server's best flags",
)


def saved(name: str) -> Any:
    return json.loads((FIGURES / f"{name}.json").read_bytes())["results"]


def runs(names: Sequence[str]) -> Iterator[tuple[list[str], dict[str, Figures]]]:
    """Yields, for each model and load, a row's first cells and the settings by name."""
    for name in names:
        for run in saved(name):
            title = [
                f"`{run['model'].removesuffix('-Q8_0')}`",
                WORKLOADS.get(name, load_name(run["streams"])),
            ]
            yield title, {one["name"]: one for one in run["settings"]}


def against_peer(names: Sequence[str]) -> Iterable[str]:
    return markdown(_AGAINST_PEER, (row for name in names for row in _peer_rows(name)))


def headline(names: Sequence[str]) -> Iterable[str]:
    rows = (row for name in names for row in _peer_rows(name))
    return markdown(_AGAINST_PEER[:5], ([*row[:4], row[4].split(",")[0]] for row in rows))


def _peer_rows(name: str) -> Iterator[list[str]]:
    if isinstance(saved(name)[0], str):  # `make bench-gpu` saves its table as it printed it.
        for measure, ours, theirs, flags, ratio, *_ in map(_cells, saved(name)[2:]):
            if flags:
                yield [f"`{name}`", measure, ours, theirs, ratio, flags.replace("plain", "None")]
        return
    for title, settings in runs([name]):
        best = _best_peer(settings)
        flags = best["name"].removeprefix(PEER).strip()
        speeds = [f"{one['tps']:.1f}" for one in (settings[OURS], best)]
        yield [*title, *speeds, over(best), f"`{flags}`" if flags else "None"]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def _best_peer(settings: dict[str, Figures]) -> Figures:
    return best_of(list(settings.values()), Kind.PEER) or {}


def costs(names: Sequence[str]) -> Iterable[str]:
    shapes = {"first_ms": "{:.0f} ({:.0f})", "peak_mb": "{:.0f} ({:.0f})", "load_s": "{:.1f} ({:.1f})"}
    lines = (
        [
            *title,
            *(shape.format(settings[OURS][key], _best_peer(settings)[key]) for key, shape in shapes.items()),
        ]
        for title, settings in runs(names)
    )
    return markdown(["Model", "Workload", "Ms to the first token", "Peak MB", "Seconds to load"], lines)


def against_itself(names: Sequence[str]) -> Iterable[str]:
    """A column that no row has is left out."""
    rows = [row for name in names for row in _own_rows(name)]
    columns = list(dict.fromkeys(column for _, ratios in rows for column in ratios))
    lines = ([*title, *(ratios.get(column, "") for column in columns)] for title, ratios in rows)
    return markdown(["Model", "Workload", *columns], lines)


def _own_rows(name: str) -> Iterator[tuple[list[str], dict[str, str]]]:
    if isinstance(saved(name)[0], str):
        yield [f"`{name}`", load_name(1)], {"Over no drafts": _cells(saved(name)[-1])[4]}
    else:
        yield from ((title, dict(_own_ratios(list(settings.values())))) for title, settings in runs([name]))


def _own_ratios(settings: Sequence[Figures]) -> Iterator[tuple[str, str]]:
    yield from (("Over no drafts", over(one)) for one in settings if one["name"] == PLAIN)
    if best := best_of(settings, Kind.FIXED):
        yield "Over the best fixed length", f"{over(best)}, at {best['name'].split()[-1]}"
    yield from (
        ("Over copies alone", over(one))
        for one in settings
        if one["name"] == f"{OURS} --spec-type ngram-simple"
    )
    yield from ((f"Over {one['name']}", over(one)) for one in settings if kind_of(one["name"]) is Kind.OTHER)


def estimates(names: Sequence[str]) -> Iterable[str]:
    lines = []
    for title, settings in runs(names):
        estimate, plain = settings[OURS]["estimated_speedup"], settings[PLAIN]
        lines.append([*title, f"{estimate:.2f}x", over(plain), f"{estimate / plain['ratio'][0] - 1:+z.0%}"])
    return markdown(["Model", "Workload", "Estimated", "Measured", "Off by"], lines)


def each_setting(names: Sequence[str]) -> Iterable[str]:
    lines = (
        [f"`{name}`", f"{one['tps']:.1f}", f"{one['acceptance']:.1%}" if one["acceptance"] else ""]
        for _, settings in runs(names)
        for name, one in settings.items()
    )
    return markdown(["Setting", "t/s", "Acceptance"], lines)


def sessions(names: Sequence[str]) -> Iterable[str]:
    """Each of Paceline's settings against the llama-server that took the least time."""
    lines = []
    for run in (run for name in names for run in saved(name)):
        peers = [one for one in run["settings"] if kind_of(one["name"]) is Kind.PEER]
        best = min(peers, key=lambda one: one["total"]["total_s"])
        how = f"A {run['disturbance']} every {run['every']} turns" if run["disturbance"] else "Undisturbed"
        for ours in (one for one in run["settings"] if one not in peers):
            times_s = [[turn["total_s"] for turn in one["turns"]] for one in (ours, best)]
            seconds = [f"{sum(each):.0f}" for each in times_s]
            lines.append(
                [f"`{run['model']}`", how, f"`{ours['name']}`", *seconds, shown(time_ratio(*times_s))]
            )
    return markdown(["Model", "Session", "Setting", "Seconds", "llama-server's", "Ratio"], lines)


def wide(names: Sequence[str]) -> Iterable[str]:
    """Each cell has the ratio over the faster peer, and then the one over the other."""
    rows: dict[str, dict[str, str]] = {}
    for cell in (cell for name in names for cell in saved(name)):
        (peer, lowest), *others = sorted(cell["ratios"].items(), key=lambda entry: entry[1])
        marks = [
            shown(lowest) + " ik" * (not peer.startswith(PEER)),
            *(f"{one[0]:.1f}x" for _, one in others),
        ]
        rows.setdefault(cell["name"], {})[cell["work"]] = "; ".join(marks)
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = ([name, *(row.get(column, "") for column in columns)] for name, row in rows.items())
    return markdown(["", *columns], lines)


def as_printed(names: Sequence[str]) -> Iterable[str]:
    lines = [line for at, name in enumerate(names) for line in saved(name)[2 * bool(at) :]]
    return (
        re.sub(r"\| (avx\w+|amx) \|", "| Paceline |", line).replace("llama-bench", "ik_llama.cpp")
        for line in lines
    )


TABLES: dict[str, Callable[[Sequence[str]], Iterable[str]]] = {
    table.__name__: table
    for table in (
        against_peer,
        headline,
        costs,
        against_itself,
        estimates,
        each_setting,
        sessions,
        wide,
        as_printed,
    )
}


def with_fresh_tables(page: Path) -> str:
    def table(match: re.Match[str]) -> str:
        return "\n".join([match[1], *TABLES[match[2]](match[3].split()), "<!-- end -->"])

    return re.sub(r"(?s)(<!-- (\w+)(.*?) -->).*?<!-- end -->", table, page.read_text("utf-8"))


def plot_streams() -> Figure:
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    loads = [run["streams"] for run in saved("streams")]
    points = [(settings[OURS], settings[PLAIN], _best_peer(settings)) for _, settings in runs(["streams"])]
    labels = "Paceline", "Paceline without drafts", "llama-server's best"
    for label, line in zip(labels, zip(*points, strict=True), strict=True):
        axes.plot(loads, [one["tps"] for one in line], "o-", label=label)
    axes.set(title="dense", xlabel="streams", xticks=loads, ylabel="tokens a second", ylim=(0, None))
    axes.legend(fontsize="small")
    return figure


def main() -> None:
    for page in PAGES:
        page.write_text(with_fresh_tables(page), "utf-8")
    matplotlib.rcParams.update(
        {"svg.hashsalt": "", "svg.fonttype": "none", "axes.grid": True, "grid.alpha": 0.25}
    )
    plot_streams().savefig(FIGURES / "streams.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
