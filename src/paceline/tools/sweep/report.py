"""`report.html`: one file, with no script and nothing to fetch."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from operator import itemgetter
from typing import cast

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paceline.tools.sweep.summary import Json, facts, is_of_replays, table

_ACROSS = {"ctx": "ctx_size", "width": "streams", "window": "window", "flags": "flags", "depth": "depth"}


def as_html(summary: Json) -> str:
    page = jinja2.Environment(autoescape=True).from_string((files(__package__) / "report.html").read_text())
    heading, *lines = table(summary)
    rows = zip(lines, summary["rows"], strict=True)
    drawn = _plots_of_turns(summary) if is_of_replays(summary) else _plots(summary)
    plots = {title: _encoded(title, axes) for title, axes in drawn}
    return page.render(summary=summary, facts=facts(summary), heading=heading, rows=rows, plots=plots)


def _new_axes() -> Axes:
    return Figure(figsize=(5.6, 3.6), layout="constrained").subplots()


def _encoded(title: str, axes: Axes) -> str:
    axes.set_title(title)
    axes.grid(alpha=0.25)
    image = io.BytesIO()
    cast(Figure, axes.figure).savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _plots_of_turns(summary: Json) -> Iterator[tuple[str, Axes]]:
    """Each session is a line."""
    sessions = [list(turns) for _, turns in groupby(summary["turns"], itemgetter("session"))]
    for title, value_of in (
        ("Seconds to the first token", lambda turn: max(turn["waits_s"])),
        ("Tokens read again", itemgetter("n_read_again")),
    ):
        axes = _new_axes()
        for turns in sessions:
            axes.plot([turn["turn"] for turn in turns], list(map(value_of, turns)), ".-")
        axes.locator_params("x", integer=True)
        axes.set(xlabel="turn", ylim=(0, None))
        yield title, axes


def _plots(summary: Json) -> Iterator[tuple[str, Axes]]:
    across, drafted = _ACROSS[summary["sweep"]["kind"]], [row for row in summary["rows"] if row["n_max"] != 0]
    for title, rows, x, y in (
        ("Speed-up over the baseline", drafted, across, "speedup"),
        ("Acceptance", drafted, across, "acceptance"),
        ("Tokens a second", summary["rows"], across, "tps"),
        ("Tokens a second without drafting", summary["width_curve"], "width", "tps"),
    ):
        if points := [row for row in rows if row.get(x) is not None and row[y] is not None]:
            axes = _new_axes()
            _draw(axes, points, x, y)
            for at in summary["cliffs"] if x == "width" else ():
                axes.axvline(at + 0.5, color="firebrick", linestyle=":")
                axes.annotate(
                    " cliff", (at + 0.5, 0.05), xycoords=("data", "axes fraction"), color="firebrick"
                )
            yield title, axes


def _draw(axes: Axes, points: Sequence[Json], x: str, y: str) -> None:
    """Whiskers run from the lowest repeat to the highest."""
    series = defaultdict(list)
    apart = [name for name in ("n_max", "streams", "cache_type") if name != x]
    apart = [name for name in apart if name == "n_max" or len({point.get(name) for point in points}) > 1]
    # The baseline comes last, so that a length keeps its colour in all plots.
    for point in sorted(points, key=lambda p: p.get("n_max") == 0):
        series[", ".join(f"{name} {point[name]}" for name in apart if name in point)].append(point)
    is_named = x in ("flags", "window")
    for label, line in series.items():
        places = [
            str(p[x]).replace("$", r"\$").replace(" -", "\n-") or "as given" if is_named else p[x]
            for p in line
        ]
        errors = [p[y] - p[f"{y}_low"] for p in line], [p[f"{y}_high"] - p[y] for p in line]
        axes.errorbar(
            places,
            [p[y] for p in line],
            errors,
            fmt="o" if is_named else "o-",
            capsize=3,
            label=label.replace("$", r"\$"),
        )
    if y == "speedup":
        axes.axhline(1, color="grey", linewidth=1)
    if x == "flags":
        axes.tick_params("x", labelsize=6, labelrotation=25)
    elif not is_named:
        axes.locator_params("x", integer=True)
    axes.set(xlabel=x, ylim=(0, 1 if y == "acceptance" else 1.1 * max(1, *(p[f"{y}_high"] for p in points))))
    if any(series):
        axes.legend(fontsize="small")
