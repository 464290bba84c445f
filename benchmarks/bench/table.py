"""A comparison's results, as data and as Markdown."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from benchmarks.bench.compare import Result
from benchmarks.bench.figures import acceptance, generation_rate, overall_rate, ratio
from benchmarks.markdown import markdown

Figures = dict[str, Any]


def figures_of(results: Sequence[Result], categories: Sequence[str] = ()) -> list[Figures]:
    """A ratio is the first result's over this one's. `categories` has one for each turn, if any."""
    first = results[0].samples
    return [
        {
            "name": result.name,
            "tps": generation_rate(result.samples),
            "ratio": ratio(generation_rate, first, result.samples),
            "overall_tps": overall_rate(result.samples),
            "overall_ratio": ratio(overall_rate, first, result.samples),
            "first_ms": 1000 * fmean(sample.started_s for sample in result.samples),
            "acceptance": acceptance(result.samples),
            "peak_mb": result.peak_bytes and result.peak_bytes / 1e6,
            "load_s": result.load_s,
            "tps_by_category": {
                name: generation_rate(
                    [one for one, its in zip(result.samples, categories, strict=True) if its == name]
                )
                for name in dict.fromkeys(categories)
            },
        }
        for result in results
    ]


def report(settings: Sequence[Figures]) -> Iterator[str]:
    heading = (
        "Setting",
        "Generation t/s",
        "Ratio",
        "With prompt t/s",
        "First ms",
        "Acceptance",
        "Peak MB",
        "Load s",
    )
    yield from markdown(heading, (_cells(one, is_first=one is settings[0]) for one in settings))
    if names := list(settings[0]["tps_by_category"]):
        yield ""
        lines = (
            [one["name"], *(f"{tps:.1f}" for tps in one["tps_by_category"].values())] for one in settings
        )
        yield from markdown(["Generation t/s", *names], lines)
    if best_peer(settings):
        yield ""
    for title, kind in (("Generation", ""), ("With prompt", "overall_")):
        if (best := best_peer(settings, f"{kind}tps")) and best[f"{kind}ratio"]:
            yield f"{title}: {shown(best[f'{kind}ratio'])} against {best['name']}"


def best_peer(settings: Sequence[Figures], rate: str = "tps") -> Figures | None:
    theirs = (one for one in settings if one["name"].startswith("llama-server"))
    return max(theirs, key=lambda one: one[rate], default=None)


def shown(figures: Sequence[float] | None) -> str:
    """A ratio, with its 95% interval unless there was only one turn."""
    if not figures:
        return ""
    middle, low, high = figures
    return f"{middle:.2f}x" + (f" ({low:.2f} to {high:.2f})" if high - low > 1e-9 else "")


def _cells(one: Figures, *, is_first: bool) -> Sequence[str]:
    return (
        one["name"],
        f"{one['tps']:.1f}",
        "" if is_first else shown(one["ratio"]),
        f"{one['overall_tps']:.1f}",
        f"{one['first_ms']:.0f}",
        "" if one["acceptance"] is None else f"{one['acceptance']:.1%}",
        f"{one['peak_mb']:.0f}" if one["peak_mb"] else "",
        f"{one['load_s']:.1f}",
    )
