"""From trials to a row for each setting, with a status and its reason."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from statistics import fmean, median, variance
from typing import NamedTuple

from paceline.tools.sweep.trial import Setting, Trial

# These are the two-sided 95% points of Student's t, for 1 to 9 degrees of freedom.
STUDENT_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)
_LEAST_NOISE, _UNKNOWN_NOISE = 0.03, 0.1  # The second is assumed for a single pair.
_WIDE_SCATTER, _WIDE_PAIRS = 0.1, 3  # `_noise` adds this many pairs with a busy machine's deviation.
_UNSTABLE = 0.25  # A baseline is unstable if it strays by this share of its median.
_FEWEST_DRAFTED = 30  # Fewer drafted tokens cannot show a collapse.
_FEWEST_PER_DRAFT = 0.1  # Fewer accepted tokens in each draft are a collapse.
_EARLY = 0.5  # An answer ends early if it has less than this share of the tokens that were asked for.
_LOOP_SPAN, _LOOPING = 16, 0.35  # A text loops if less than this share of its spans of characters are new.


class Status(Enum):
    """A row's status is the first of these that applies."""

    HUNG = "hung"
    CRASHED = "crashed"
    NEVER_DRAFTED = "never drafted"
    ENDED_EARLY = "ended early"
    LOOPING = "looping"
    COLLAPSED = "acceptance collapsed"
    UNSTABLE = "baseline unstable"
    SLOWER = "slower than baseline"
    CHANGED = "output changed"
    NOISE = "within noise"
    OK = "ok"


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        return cls(median(known), min(known), max(known)) if known else None


@dataclass
class Row:
    setting: Setting
    trials: Sequence[Trial]
    speedup: Spread | None = None
    reasons: dict[Status, str] = field(default_factory=dict)  # Every status that applies is a key.

    @property
    def status(self) -> Status:
        return next((status for status in Status if status in self.reasons), Status.OK)

    @property
    def sound(self) -> list[Trial]:
        """The trials without a fault. Those that end early or loop count only if there are no others."""
        whole = [trial for trial in self.trials if not trial.fault]
        return [trial for trial in whole if not (_ends_early(trial) or _loops(trial))] or whole

    @property
    def tps(self) -> Spread | None:
        return Spread.of(trial.tps for trial in self.sound)

    @property
    def acceptance(self) -> Spread | None:
        return Spread.of(trial.n_accepted / trial.n_drafted for trial in self.sound if trial.n_drafted)

    def has(self, *statuses: Status) -> bool:
        return not self.reasons.keys().isdisjoint(statuses)


def rows_of(trials: Iterable[Trial], check: str = "speed") -> list[Row]:
    by_setting = defaultdict(list)
    for trial in trials:
        if trial.setting.check == check:
            by_setting[trial.setting].append(trial)
    rows = {setting: Row(setting, own) for setting, own in by_setting.items()}
    for setting, row in rows.items():
        row.reasons |= _own_faults(row)
        row.reasons |= _collapse(row, rows.values())
        if baseline := rows.get(setting.baseline):
            row.reasons |= _instability(baseline, rows.values())
            row.reasons |= _comparison(row, baseline)
        else:
            row.reasons[Status.OK] = "there is no baseline to compare it with"
    return sorted(rows.values(), key=lambda row: _place(row.setting))


def _place(setting: Setting) -> tuple[object, ...]:
    base = setting.cache_type or "", setting.ctx_size or 0, setting.streams, setting.depth or 0
    return *base, setting.n_max or 0, setting.window or 0, setting.flags or ""


def _own_faults(row: Row) -> Iterator[tuple[Status, str]]:
    yield from ((Status(trial.fault), trial.detail) for trial in row.trials if trial.fault)
    whole = [trial for trial in row.trials if not trial.fault]
    if whole and row.setting.n_max != 0 and not any(trial.n_drafted for trial in whole):
        yield Status.NEVER_DRAFTED, "the server reported no drafted token: is there a head, and is it in use?"
    for status, is_so, what in (
        (Status.ENDED_EARLY, _ends_early, f"stopped before {_EARLY:.0%} of its tokens"),
        (Status.LOOPING, _loops, "repeats itself, which flatters drafting"),
    ):
        if 2 * (count := sum(map(is_so, whole))) > len(whole):
            yield status, f"in {count} of {len(whole)} repeats an answer {what}"


def _ends_early(trial: Trial) -> bool:
    return trial.shortest_share < _EARLY


def _loops(trial: Trial) -> bool:
    spans = ([text[at : at + _LOOP_SPAN] for at in range(len(text) - _LOOP_SPAN)] for text in trial.texts)
    return any(len(one) > 4 * _LOOP_SPAN and len(set(one)) < _LOOPING * len(one) for one in spans)


def _collapse(row: Row, rows: Iterable[Row]) -> Iterator[tuple[Status, str]]:
    """Yields a status if acceptance is very low, or far below the best at the same draft length.

    Rows with other flags are not compared, because a confidence cut-off raises acceptance.
    """
    if not row.acceptance or sum(trial.n_drafted for trial in row.sound) < _FEWEST_DRAFTED:
        return
    own, setting = row.acceptance, row.setting
    like = (
        one for one in rows if one.setting.n_max == setting.n_max and one.setting.flags in (setting.flags, "")
    )
    best = max(
        one.acceptance.median
        for one in like
        if one.acceptance and (one is row or not one.has(Status.LOOPING))
    )
    if own.median < best / 2 and own.high < best:
        yield Status.COLLAPSED, f"{own.median:.1%} was accepted, where this length also reaches {best:.0%}"
    elif setting.n_max and own.median * setting.n_max < _FEWEST_PER_DRAFT:
        yield Status.COLLAPSED, f"{own.median:.1%} was accepted"


def _instability(baseline: Row, rows: Iterable[Row]) -> Iterator[tuple[Status, str]]:
    """Yields a status if the baseline's speed varies between repeats, or between context sizes.

    An unused part of a context should cost nothing, so baselines of all sizes should agree.
    """
    if not (tps := baseline.tps):
        return
    like = replace(baseline.setting, ctx_size=None)
    usual = median(row.tps.median for row in rows if row.tps and replace(row.setting, ctx_size=None) == like)
    strays = [trial for trial in baseline.sound if abs(trial.tps - tps.median) > _UNSTABLE * tps.median]
    if 3 * len(strays) >= len(baseline.sound):
        yield Status.UNSTABLE, f"without drafting it gave {tps.low:.1f} to {tps.high:.1f} t/s"
    elif abs(tps.median - usual) > _UNSTABLE * usual:
        yield Status.UNSTABLE, f"without drafting it gave {tps.median:.1f} t/s, and {usual:.1f} at most sizes"


def _comparison(row: Row, baseline: Row) -> Iterator[tuple[Status, str]]:
    """Runs a paired t-test on the logarithms of the ratios, and sets `row.speedup`."""
    plain = {trial.repeat: trial for trial in baseline.sound if trial.tps}
    pairs = [(trial, plain[trial.repeat]) for trial in row.sound if trial.repeat in plain and trial.tps]
    row.speedup = Spread.of(ours.tps / theirs.tps for ours, theirs in pairs)
    if row is baseline:
        yield Status.OK, "the baseline"
    elif not row.speedup:
        if row.sound:
            yield Status.UNSTABLE, "no repeat of the baseline can be compared with this one's"
    else:
        if n_changed := sum(a.prompts_digest == b.prompts_digest and a.texts != b.texts for a, b in pairs):
            yield (
                Status.CHANGED,
                f"the greedy text differs from the baseline's in {n_changed} of {len(pairs)} repeats",
            )
        logs = [math.log(ours.tps / theirs.tps) for ours, theirs in pairs]
        noise = _noise(logs) if len(logs) > 1 else _UNKNOWN_NOISE
        status = (
            Status.NOISE if abs(fmean(logs)) <= noise else Status.OK if fmean(logs) > 0 else Status.SLOWER
        )
        basis = (
            f"with noise of {math.expm1(min(noise, 9)):.0%}"
            if len(logs) > 1
            else "from one repeat, so of unknown noise"
        )
        yield status, f"{row.speedup.median:.2f}x the baseline, {basis}"


def _noise(logs: Sequence[float]) -> float:
    """Returns how far from 0 chance could put the mean of these logarithms.

    Two or three pairs say so little of their own scatter that a halved speed would pass for noise.
    So the margin is capped at what it would be if some pairs with a busy machine's scatter were added.
    """
    own = len(logs) - 1

    def margin(borrowed: int) -> float:
        freedom = own + borrowed
        pooled = (own * variance(logs) + borrowed * _WIDE_SCATTER**2) / freedom
        return STUDENT_95[min(freedom, len(STUDENT_95)) - 1] * math.sqrt(pooled / len(logs))

    return max(_LEAST_NOISE, min(margin(0), margin(_WIDE_PAIRS)))
