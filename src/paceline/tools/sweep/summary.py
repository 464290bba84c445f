"""A sweep's results as data, which every format is written from."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from paceline.tools.sweep.agent import summary as agent
from paceline.tools.sweep.agent.replay import Replay
from paceline.tools.sweep.findings import cliffs, findings, recommendations
from paceline.tools.sweep.rows import Row, Spread, rows_of
from paceline.tools.sweep.trial import Setting, Trial

FORMAT = 1
Json = dict[str, Any]

_FIGURES = {
    "tps": ("t/s", "{:.1f}"),
    "speedup": ("speed-up", "{:.2f}"),
    "acceptance": ("acceptance", "{:.0%}"),
}
_AMOUNTS = {"n_prompt": "prompt tokens", "memory_mb": "memory MB", "gpu_mb": "GPU MB"}
_VARYING = ("cache_type", "ctx_size", "streams", "depth", "n_max", "window", "flags")


def summarise(header: Mapping[str, Any], trials: Sequence[Trial], flags_of: Callable[[Setting], str]) -> Json:
    rows, curve = rows_of(trials), rows_of(trials, "curve")
    isolation = [trial for trial in trials if trial.setting.check == "isolation"]
    return {
        **_opening(header),
        "build": ", ".join(sorted({trial.build for trial in trials} - {""})),
        "rows": list(map(_entry, rows)),
        "width_curve": [{"width": row.setting.streams, **_spread("tps", row.tps)} for row in curve],
        "cliffs": cliffs(curve),
        "findings": findings(rows, curve, isolation),
        "recommended": [text for _, text in recommendations(rows, flags_of)],
    }


def summarise_replays(header: Mapping[str, Any], replays: Sequence[Replay]) -> Json:
    figures = agent.figures_of(replays, is_live=header["sweep"]["live"])
    return {**_opening(header), **figures, "findings": list(agent.findings(figures)), "recommended": []}


def _opening(header: Mapping[str, Any]) -> Json:
    return {"format": FORMAT, **{name: header[name] for name in ("sweep", "hardware", "started", "paceline")}}


def is_of_replays(summary: Json) -> bool:
    return bool(summary["sweep"]["kind"] == "agent")


def _entry(row: Row) -> Json:
    amounts = {name: Spread.of(getattr(trial, name) for trial in row.sound) for name in _AMOUNTS}
    return {
        **row.setting.varied,
        **{key: value for name in _FIGURES for key, value in _spread(name, getattr(row, name)).items()},
        **{name: spread and round(spread.median) for name, spread in amounts.items()},
        "repeats": len(row.trials),
        "status": row.status.value,
        "reason": row.reasons[row.status],
        "also": [status.value for status in row.reasons if status is not row.status and status.value != "ok"],
        "sample": next((trial.texts[0][:200] for trial in row.trials if trial.texts), ""),
    }


def _spread(name: str, spread: Spread | None) -> Json:
    values = [round(value, 4) for value in spread] if spread else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def table(summary: Json) -> list[list[str]]:
    """Returns a heading and rows. A figure is a median, with the lowest and the highest in brackets."""
    if is_of_replays(summary):
        return agent.table(summary)
    rows = summary["rows"]
    varied = [name for name in _VARYING if any(name in row for row in rows)]
    shows_amounts = summary["sweep"]["kind"] in ("depth", "window")
    amounts = [name for name in _AMOUNTS if shows_amounts and any(row[name] for row in rows)]
    lines = [
        [
            *varied,
            *(title for title, _ in _FIGURES.values()),
            *map(_AMOUNTS.__getitem__, amounts),
            "status",
            "reason",
        ]
    ]
    for row in rows:
        plain = {name: "" if row.get(name) is None else str(row[name]) for name in (*varied, *amounts)}
        figures = [_figure(row, name) for name in _FIGURES]
        reason = row["reason"] + "".join(f"; also {status}" for status in row["also"])
        lines.append(
            [
                *(plain[name] for name in varied),
                *figures,
                *(plain[name] for name in amounts),
                row["status"],
                reason,
            ]
        )
    return lines


def _figure(row: Json, name: str) -> str:
    if row[name] is None:
        return ""
    middle, low, high = (_FIGURES[name][1].format(row[key]) for key in (name, f"{name}_low", f"{name}_high"))
    return middle if low == high else f"{middle} ({low} to {high})"


def facts(summary: Json) -> dict[str, str]:
    sweep = summary["sweep"]
    return {
        "Server": sweep["server"],
        "Build": summary["build"] or "unknown",
        "Client's machine": summary["hardware"],
        "Method": agent.method(sweep) if is_of_replays(summary) else _method(sweep),
        "Started": f"{summary['started']}, with Paceline {summary['paceline']}",
    }


def _method(sweep: Json) -> str:
    return (
        f"{sweep['repeats']} interleaved repeats of {sweep['tokens']} greedy tokens, "
        "timed by the client. Figures are medians, with the lowest and highest in brackets"
    )


def as_json(summary: Json) -> str:
    return json.dumps(summary, indent=1) + "\n"


def as_csv(summary: Json) -> str:
    names = list(dict.fromkeys(name for row in summary["rows"] for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted(names, key=lambda name: name not in _VARYING))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in summary["rows"])
    return text.getvalue()


def _cell(value: object) -> object:
    """Returns a cell's value, with a quote before any text that a spreadsheet would take for a formula."""
    value = "; ".join(value) if isinstance(value, list) else value
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value) else value


def as_markdown(summary: Json) -> str:
    return "\n".join(_markdown_lines(summary)) + "\n"


def _markdown_lines(summary: Json) -> Iterator[str]:
    yield from (f"### paceline sweep {summary['sweep']['kind']}", "")
    yield from (f"- **{name}:** {_plain(text)}" for name, text in facts(summary).items())
    heading, *lines = table(summary)
    yield ""
    yield from (
        f"| {' | '.join(map(_plain, cells))} |" for cells in (heading, ["---"] * len(heading), *lines)
    )
    if curve := [point for point in summary.get("width_curve", ()) if point["tps"]]:
        yield from (
            "",
            "Without drafting, by rows: " + ", ".join(f"{p['width']}: {p['tps']:.1f} t/s" for p in curve),
        )
    for title in ("findings", "recommended"):
        yield from ("", f"**{title.title()}**", "") if summary[title] else ()
        yield from (f"- {_plain(text)}" for text in summary[title])


def _plain(text: str) -> str:
    """Escapes the text, so that nothing in it becomes markup, a link or a mention."""
    return re.sub(
        r"[\\`*\[\]<>|&~@#$]|(?<![^\W_])_|_(?![^\W_])|:(?=/)",
        lambda m: f"&#{ord(m[0])};",
        " ".join(text.split()),
    )
