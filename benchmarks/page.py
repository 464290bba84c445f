"""Write the tables and plots of docs/benchmarks.md from the figures that benchmarks have saved.

A table stands between `<!-- KIND NAME... -->` and `<!-- end -->`. Each kind is a function in `TABLES`,
and each name is a path in docs/figures.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.bench.loads import load_name
from benchmarks.bench.settings import PLAIN, Kind, kind_of
from benchmarks.bench.table import Figures, best_of, over
from benchmarks.markdown import markdown

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
FIGURES = PAGE.with_name("figures")
GGML = "Paceline --kernels ggml"
STARTS = {
    "restart": "First answer after a restart",
    "depth": "First answer at a new depth",
    "busy": "Second answer after a busy start",
}
STREAMS = ("zen4/1-stream", "zen4/2-streams", "zen4/4-streams", "zen4/8-streams")


def saved(name: str) -> Any:
    return json.loads((FIGURES / f"{name}.json").read_bytes())


def results(names: Sequence[str]) -> list[Any]:
    return [run for name in names for run in saved(name)["results"]]


def runs(names: Sequence[str]) -> Iterator[tuple[list[str], dict[str, Figures], Figures]]:
    """Yields, for each model and load, a row's first cells, the settings by name and llama-server's best."""
    for name in names:
        title = re.sub("Spec bench.*", "Spec-Bench", Path(name).name.replace("-", " ").capitalize())
        has_several_loads = len({run["streams"] for run in results([name])}) > 1
        for run in results([name]):
            workload = f"{title}, {load_name(run['streams']).lower()}" if has_several_loads else title
            settings = {one["name"]: one for one in run["settings"]}
            yield [workload, f"`{run['model']}`"], settings, best_of(run["settings"], Kind.PEER) or {}


def against_peer(names: Sequence[str]) -> Iterable[str]:
    lines = []
    for title, settings, best in runs(names):
        ours = [
            f"{settings[name]['tps']:.1f}" if name in settings else "" for name in ("Paceline", PLAIN, GGML)
        ]
        flags = best["name"].removeprefix("llama-server").replace("--spec-type", "").strip()
        lines.append([*title, *ours, f"{best['tps']:.1f}" + f", `{flags}`" * bool(flags), over(best)])
    heading = (
        "Workload",
        "Model",
        "Paceline t/s",
        "Without drafts",
        "`--kernels ggml`",
        "llama-server t/s",
        "Ratio",
    )
    return markdown(heading, lines)


def by_category(names: Sequence[str]) -> Iterable[str]:
    """Each category is held to llama-server's best setting for it."""
    columns: dict[str, dict[str, str]] = {}
    for (_, model), settings, _ in runs(names):
        theirs = [one["tps_by_category"] for name, one in settings.items() if name.startswith("llama-server")]
        columns[model] = {
            name: f"{tps:.1f} t/s, {tps / max(one[name] for one in theirs):.2f}x"
            for name, tps in settings["Paceline"]["tps_by_category"].items()
        }
    categories = dict.fromkeys(name for column in columns.values() for name in column)
    lines = ([name, *(column.get(name, "") for column in columns.values())] for name in categories)
    return markdown(["Category", *columns], lines)


def costs(names: Sequence[str]) -> Iterable[str]:
    shapes = {"first_ms": "{:.0f} ({:.0f})", "peak_mb": "{:.0f} ({:.0f})", "load_s": "{:.1f} ({:.1f})"}
    lines = (
        [*title, *(shape.format(settings["Paceline"][key], best[key]) for key, shape in shapes.items())]
        for title, settings, best in runs(names)
    )
    return markdown(["Workload", "Model", "Ms to the first token", "Peak MB", "Seconds to load"], lines)


def against_itself(names: Sequence[str]) -> Iterable[str]:
    rows = [(title, list(settings.values())) for title, settings, _ in runs(names)]
    return _planner_table(["Workload", "Model"], rows)


def by_load(names: Sequence[str]) -> Iterable[str]:
    """Runs of one model and load share a row, since their settings may not have fitted in memory at once."""
    rows: dict[tuple[str, str], list[Figures]] = {}
    for run in (run for run in results(names) if "start" not in run):
        rows.setdefault((f"`{run['model']}`", load_name(run["streams"])), []).extend(run["settings"])
    return _planner_table(["Model", "Load"], list(rows.items()))


def starts(names: Sequence[str]) -> Iterable[str]:
    rows = [
        ([f"`{run['model']}`", STARTS[run["start"]]], run["settings"])
        for run in results(names)
        if "start" in run
    ]
    return _planner_table(["Model", "Measure"], rows)


def _planner_table(
    heading: Sequence[str], rows: Sequence[tuple[Sequence[str], Sequence[Figures]]]
) -> Iterable[str]:
    """Each row is its first cells and its settings. A column that no row has is left out."""
    ratios = [dict(_planner_ratios(settings)) for _, settings in rows]
    columns = list(dict.fromkeys(column for row in ratios for column in row))
    lines = (
        [*title, *(row.get(column, "") for column in columns)]
        for (title, _), row in zip(rows, ratios, strict=True)
    )
    return markdown([*heading, *columns], lines)


def _planner_ratios(settings: Sequence[Figures]) -> Iterator[tuple[str, str]]:
    yield from (("Over no drafts", over(one)) for one in settings if one["name"] == PLAIN)
    if best := best_of(settings, Kind.FIXED):
        lengths = re.findall(r"(?:n-max|--draft|--draft-n|--draft-max)[ =](\d+)", best["name"])
        yield "Over the best fixed length", over(best) + (f", of {lengths[-1]}" if lengths else "")
    yield from ((f"Over {one['name']}", over(one)) for one in settings if kind_of(one["name"]) is Kind.OTHER)


def as_printed(names: Sequence[str]) -> Iterable[str]:
    lines = [line for at, name in enumerate(names) for line in saved(name)["results"][2 * bool(at) :]]
    return (
        re.sub(r"\| (avx\w+|amx) \|", "| Paceline |", line).replace("llama-bench", "ik_llama.cpp")
        for line in lines
    )


def commands(cpus: Sequence[str]) -> Iterable[str]:
    yield "```sh"
    for cpu in cpus:
        files = [json.loads(path.read_bytes()) for path in sorted((FIGURES / cpu).glob("*.json"))]
        for hardware in dict.fromkeys(file["hardware"] for file in files):
            yield f"# {cpu}: {hardware}"
            ran = (file["command"] for file in files if file["hardware"] == hardware)
            yield from (re.sub(r" --save [^ \"]+", "", command) for command in ran)
    yield "```"


TABLES: dict[str, Callable[[Sequence[str]], Iterable[str]]] = {
    table.__name__: table
    for table in (against_peer, by_category, costs, against_itself, by_load, starts, as_printed, commands)
}


def page() -> str:
    def table(match: re.Match[str]) -> str:
        return "\n".join([match[1], *TABLES[match[2]](match[3].split()), "<!-- end -->"])

    return re.sub(r"(?s)(<!-- (\w+)(.*?) -->).*?<!-- end -->", table, PAGE.read_text("utf-8"))


def plot_streams(figure: Figure) -> None:
    every = list(runs(STREAMS))
    for axes, model in zip(figure.subplots(1, 2, sharey=True), ("dense-Q8_0", "hybrid-Q8_0"), strict=True):
        own = [
            (settings["Paceline"], settings[PLAIN], best)
            for title, settings, best in every
            if model in title[1]
        ]
        labels = "Paceline", "Paceline without drafts", "llama-server's best"
        for label, line in zip(labels, zip(*own, strict=True), strict=True):
            axes.plot([1, 2, 4, 8], [one["tps"] for one in line], "o-", label=label)
        axes.set(title=model, xlabel="streams", xticks=[1, 2, 4, 8])
    figure.axes[0].set(ylabel="tokens a second", ylim=(0, None))


def plot_rows(figure: Figure) -> None:
    heading, _, *lines = (line.strip("| ").split(" | ") for line in as_printed(["ice-lake/rows"]))
    widths = list(map(int, heading[3:-2]))
    for axes, model in zip(figure.subplots(1, 2, sharey=True), ("large-Q8_0", "large-Q4_K_M"), strict=True):
        for line in (line for line in lines if line[0] == model):
            axes.plot(widths, list(map(float, line[3:-2])), "o-", label=line[2])
        axes.set(title=model, xlabel="rows in a pass", xticks=widths)
    figure.axes[0].set(ylabel="milliseconds", ylim=(0, None))


def main() -> None:
    PAGE.write_text(page(), "utf-8")
    matplotlib.rcParams.update(
        {"svg.hashsalt": "", "svg.fonttype": "none", "axes.grid": True, "grid.alpha": 0.25}
    )
    for name, plot in (("streams", plot_streams), ("rows", plot_rows)):
        plot(figure := Figure(figsize=(9, 3.2), layout="constrained"))
        figure.axes[1].legend(fontsize="small")
        figure.savefig(FIGURES / f"{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
