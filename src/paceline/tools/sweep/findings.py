"""What the rows say together, and what to run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from paceline.tools.sweep.rows import Row, Spread, Status
from paceline.tools.sweep.trial import Setting, Trial

_PERIOD = 2048  # Collapses have been reported to recur with this period in the context size.
_CLIFF = 0.85  # A cliff is a fall below this share of the narrower width's speed.
_LEVEL_ACCEPTANCE, _LEVEL_GAIN = 0.1, 0.05
_LIKELY_GAIN = 1.1


def cliffs(curve: Sequence[Row]) -> list[int]:
    """Returns the widths after which the speed falls in every repeat."""
    speeds = [(row.setting.streams, row.tps) for row in curve if row.tps]
    return [
        width for (width, a), (_, b) in pairwise(speeds) if b.median < _CLIFF * a.median and b.high < a.low
    ]


def findings(rows: Sequence[Row], curve: Sequence[Row], isolation: Sequence[Trial]) -> list[str]:
    drafted = [row for row in rows if row.setting.n_max != 0]
    return [
        *_of_contexts(rows),
        *_of_widths(drafted, curve),
        *_of_depths(drafted),
        *map(_of_isolation, isolation),
        *_of_outputs(drafted),
    ]


def _of_contexts(rows: Sequence[Row]) -> Iterator[str]:
    speeds = [row.tps.median for row in rows if row.setting.ctx_size and not row.setting.n_max and row.tps]
    if speeds and any(row.has(Status.UNSTABLE) for row in rows):
        yield (
            f"The baseline is itself unstable, at {min(speeds):.0f} to {max(speeds):.0f} t/s: "
            "something other than drafting varies too."
        )
    for like, line in _lines(rows, "ctx_size").items():
        collapsed = {size: row.has(Status.COLLAPSED) for size, row in line.items() if row.acceptance}
        if not (bad := [size for size, is_so in collapsed.items() if is_so]):
            yield f"{_named(like)}: no context size made acceptance collapse."
            continue
        yield f"{_named(like)}: acceptance collapses at {', '.join(map(str, bad))}."
        clashes = [(a, b) for a in collapsed for b in bad if not collapsed[a] and (a - b) % _PERIOD == 0]
        if clashes:
            sound, broken = clashes[0]
            yield f"There is no support for a period of {_PERIOD}: {sound} is sound and {broken} is not."


def _of_widths(drafted: Sequence[Row], curve: Sequence[Row]) -> Iterator[str]:
    curve = [row for row in curve if row.tps]
    is_once = any(len(row.sound) == 1 for row in curve)
    advice = "one repeat cannot tell it from noise" if is_once else "keep streams x (1 + length) within it"
    for width in cliffs(curve):
        yield f"Without drafting there is a cliff after {width} rows: {advice}."
    if len(curve) > 1 and not cliffs(curve):
        yield f"Without drafting there is no cliff up to {curve[-1].setting.streams} rows."
    if slower := [row.speedup.median for row in drafted if row.speedup and row.has(Status.SLOWER)]:
        span = " to ".join(dict.fromkeys(f"{end(slower):.2f}x" for end in (min, max)))
        yield f"Drafting loses in {len(slower)} of {len(drafted)} settings, at {span}."


def _of_depths(drafted: Sequence[Row]) -> Iterator[str]:
    for like, line in _lines(drafted, "depth").items():
        shares = [row.acceptance.median for row in line.values() if row.acceptance]
        gains = [row.speedup for row in line.values() if row.speedup]
        if len(shares) > 1 and len(gains) > 1:
            first, last = gains[0], gains[-1]
            is_apart = abs(last.median - first.median) > _LEVEL_GAIN and (
                last.low > first.high or last.high < first.low
            )
            is_loss = max(first.median, last.median) < 1
            trend = "grows" if (last.median > first.median) != is_loss else "shrinks"
            trend = f"the {'loss' if is_loss else 'gain'} {trend if is_apart else 'shows no trend'}"
            level = "is level" if max(shares) - min(shares) <= _LEVEL_ACCEPTANCE else "varies"
            yield (
                f"{_named(like)}: with depth, acceptance {level} ({min(shares):.0%} to {max(shares):.0%}) "
                f"and {trend} ({first.median:.2f}x, then {last.median:.2f}x)."
            )


def _of_isolation(trial: Trial) -> str:
    verdicts = {
        "": "another slot's long run changed nothing",
        "failed": f"another slot's long run changed this one's {trial.detail}",
    }
    verdict = verdicts.get(trial.fault, f"the server {trial.fault}")
    return f"Two slots, {_named(replace(trial.setting, streams=1, depth=None))}: {verdict}."


def _of_outputs(drafted: Sequence[Row]) -> Iterator[str]:
    if count := sum(row.has(Status.CHANGED) for row in drafted):
        yield f"Drafting changed greedy text in {count} settings. A wider pass's rounding can do that."
    if any(row.setting.n_max is None for row in drafted):
        yield "This server ignores speculative.n_max, so there is no baseline. Give its command for one."


def recommendations(rows: Sequence[Row], flags_of: Callable[[Setting], str]) -> Iterator[tuple[Setting, str]]:
    """For each baseline, yields the fastest setting that beats it, or else the baseline itself."""
    for baseline in (row for row in rows if row.setting == row.setting.baseline and row.tps):
        gains = {
            row.setting: (row.speedup.median, row.has(Status.NOISE))
            for row in rows
            if row.setting.baseline == baseline.setting and row.speedup and _pays(row, row.speedup)
        }
        best, why = max(gains, key=gains.__getitem__, default=baseline.setting), "no draft clearly pays"
        if best.n_max:
            gain, is_unproven = gains[best]
            why = f"{gain:.2f}x" + ", which more --repeats would settle" * is_unproven
        load = _named(replace(baseline.setting, n_max=None), "streams")
        if not best.n_max and (open_ones := _unsettled(rows, baseline.setting)):
            gain, best = max(open_ones, key=lambda pair: pair[0])
            found = f"{gain:.2f}x at {flags_of(best)} is within the noise"
            yield best, f"With {load}: inconclusive. {found}, so try more --repeats on an idle machine"
        else:
            yield best, f"With {load}: {flags_of(best)} ({why})"


def _unsettled(rows: Sequence[Row], baseline: Setting) -> list[tuple[float, Setting]]:
    """Returns the gains that would matter if they were real, and that noise may explain."""
    return [
        (row.speedup.median, row.setting)
        for row in rows
        if row.setting.baseline == baseline and row.speedup and _is_sound(row) and row.has(Status.NOISE)
        if row.speedup.median > 1 and row.speedup.high > _LIKELY_GAIN
    ]


def _is_sound(row: Row) -> bool:
    return row.reasons.keys() <= {Status.OK, Status.NOISE, Status.CHANGED, Status.UNSTABLE}


def _pays(row: Row, speedup: Spread) -> bool:
    """Whether a row's gain is worth recommending.

    A gain that varies with the prompt may be within noise. It counts if it is large and in every repeat.
    """
    if not _is_sound(row):
        return False
    return not row.has(Status.NOISE) or (speedup.low > 1 and speedup.median > _LIKELY_GAIN)


def _lines(rows: Sequence[Row], name: str) -> dict[Setting, dict[int, Row]]:
    """Groups the drafted rows that differ only in the named field, by that field's value."""
    lines: dict[Setting, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        if row.setting.n_max != 0 and (value := getattr(row.setting, name)) is not None:
            lines[row.setting.without(name)][value] = row
    return lines


def _named(setting: Setting, *always: str) -> str:
    shown = {
        k: v for k, v in setting.varied.items() if v is not None and (k in always or (k, v) != ("streams", 1))
    }
    return ", ".join(f"{name} {value}" for name, value in shown.items()) or "as it runs"
