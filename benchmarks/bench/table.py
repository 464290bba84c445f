"""A comparison's results, as data and as Markdown."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import fmean
from typing import Any

from benchmarks.bench.figures import acceptance, estimated_speedup, generation, overall, rate, ratio
from benchmarks.bench.settings import Kind, kind_of
from benchmarks.bench.turns import Result, Status
from benchmarks.markdown import markdown

Figures = dict[str, Any]

_HEADING = (
    "Setting", "Generation t/s", "Ratio", "Turns",
    "With prompt t/s", "First ms", "Acceptance", "Peak MB", "Load s",
)  # fmt: skip


def figures_of(results: Sequence[Result], categories: Sequence[str] = ()) -> list[Figures]:
    """A ratio is the first result's over this one's. The turns cycle through `categories`."""
    first = results[0].samples
    return [
        {
            **_generation_figures(result, results[0]),
            "overall_tps": rate(result.samples, overall),
            "overall_ratio": ratio(first, result.samples, overall),
            "estimated_speedup": estimated_speedup(result.samples),
            "first_ms": 1000 * fmean(sample.first_s for sample in result.samples),
            "peak_mb": result.peak_bytes and result.peak_bytes / 1e6,
            "load_s": result.load_s,
            "tps_by_category": _rates_by_category(result, categories),
        }
        for result in results
    ]


def start_figures_of(results: Sequence[Result]) -> list[Figures]:
    """A start has figures for generation only, since its servers do not all run the same prefill."""
    return [_generation_figures(result, results[0]) for result in results]


def _generation_figures(result: Result, default: Result) -> Figures:
    return {
        "name": result.name,
        "tps": rate(result.samples),
        "ratio": ratio(default.samples, result.samples),
        "status": result.status,
        "acceptance": acceptance(result.samples),
        "turns": [(n_tokens, round(seconds, 4)) for n_tokens, seconds in map(generation, result.samples)],
    }


def _rates_by_category(result: Result, categories: Sequence[str]) -> dict[str, float]:
    turns = list(zip(cycle(categories), result.samples))
    names = dict.fromkeys(name for name, _ in turns)
    return {name: rate([sample for its, sample in turns if its == name]) for name in names}


def best_of(settings: Sequence[Figures], kind: Kind, key: str = "ratio") -> Figures | None:
    """Returns the fastest setting of a kind that was not dropped.

    Settings may have taken different turns, so they are ranked by their paired ratios and not by their rates.
    """
    rivals = (one for one in settings if kind_of(one["name"]) is kind and one.get("status") != Status.SLOWER)
    return min(rivals, key=lambda one: one[key][0] if one[key] else math.inf, default=None)


def shown(figures: Sequence[float] | None) -> str:
    """Formats a ratio, with its 95% interval unless there was only one turn."""
    if not figures:
        return ""
    middle, low, high = figures
    return f"{middle:.2f}x" + (f" ({low:.2f} to {high:.2f})" if high - low > 1e-9 else "")


def over(setting: Figures) -> str:
    """Formats the first setting's ratio over this one, and marks it if it did not settle."""
    status = setting.get("status")
    return ", ".join(filter(None, [shown(setting["ratio"]), "" if status == Status.SETTLED else status]))


def report(settings: Sequence[Figures]) -> Iterator[str]:
    yield from markdown(_HEADING, (_cells(one, is_first=one is settings[0]) for one in settings))
    if names := list(settings[0]["tps_by_category"]):
        rates = [(one["name"], one["tps_by_category"]) for one in settings]
        lines = ([name, *(f"{tps[n]:.1f}" if n in tps else "" for n in names)] for name, tps in rates)
        yield from ("", *markdown(["Generation t/s", *names], lines))
    if conclusions := list(_conclusions(settings)):
        yield from ("", *conclusions)


def start_report(settings: Sequence[Figures]) -> Iterator[str]:
    lines = (_generation_cells(one, is_first=one is settings[0]) for one in settings)
    return markdown(_HEADING[:4], lines)


def _conclusions(settings: Sequence[Figures]) -> Iterator[str]:
    if (best := best_of(settings, Kind.FIXED)) and best["ratio"]:
        yield f"Best fixed length: {over(best)} against {best['name']}"
    if (best := best_of(settings, Kind.PEER)) and best["ratio"]:
        yield f"Generation: {over(best)} against {best['name']}"
    if best := best_of(settings, Kind.PEER, "overall_ratio"):
        yield f"With prompt: {shown(best['overall_ratio'])} against {best['name']}"


def _generation_cells(one: Figures, *, is_first: bool) -> Sequence[str]:
    return one["name"], f"{one['tps']:.1f}", "" if is_first else over(one), str(len(one["turns"]))


def _cells(one: Figures, *, is_first: bool) -> Sequence[str]:
    return (
        *_generation_cells(one, is_first=is_first),
        f"{one['overall_tps']:.1f}",
        f"{one['first_ms']:.0f}",
        "" if one["acceptance"] is None else f"{one['acceptance']:.1%}",
        f"{one['peak_mb']:.0f}" if one["peak_mb"] else "",
        f"{one['load_s']:.1f}",
    )
