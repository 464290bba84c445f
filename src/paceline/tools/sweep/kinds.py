"""The settings of each kind of sweep."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

from paceline.tools.sweep.command import WINDOW, Command
from paceline.tools.sweep.rows import Row, Status
from paceline.tools.sweep.trial import Setting

FINEST = 256  # libllama rounds a context to a multiple of this many tokens.
# These flags are the usual advice for a server that hangs.
_ADVICE = (
    "-ctk q8_0 -ctv q8_0 -ctkd q8_0 -ctvd q8_0",
    "--spec-draft-p-min 0.9",
    "--no-cont-batching",
    "--batch-size 512",
    "--watchdog-draft-ms 500",
)


def settings_of(given: argparse.Namespace, command: Command | None) -> list[Setting]:
    """Returns the settings to run, each after its baseline. `command` is None for a running server."""
    drafted = [Setting(streams, n_max) for streams in given.streams for n_max in given.n_max]
    varied = list(_VARIED[given.kind](drafted, given, command))
    settings = [one for setting in varied for one in (setting.baseline, setting)]
    if given.kind == "width":
        verified = {setting.streams * (1 + (setting.n_max or 0)) for setting in drafted}
        widths = given.widths or sorted(
            {1, *verified, *(n for n in (2, 4, 8, 9, 12, 16) if n < max(verified))}
        )
        settings += [Setting(width, check="curve") for width in widths]
    if given.kind == "window":
        settings += dict.fromkeys(replace(one, streams=2, check="isolation") for one in varied if one.n_max)
    return list(dict.fromkeys(settings))


def _by_context(
    drafted: Sequence[Setting], given: argparse.Namespace, command: Command | None
) -> Iterator[Setting]:
    for cache_type, size, setting in product(given.cache_types or [None], given.ctx, drafted):
        yield replace(setting, ctx_size=size, cache_type=cache_type)


def _by_width(
    drafted: Sequence[Setting], given: argparse.Namespace, command: Command | None
) -> Iterator[Setting]:
    return iter(drafted)


def _by_window(
    drafted: Sequence[Setting], given: argparse.Namespace, command: Command | None
) -> Iterator[Setting]:
    windows: Sequence[int | None] = (
        given.windows if command and command.knows(WINDOW) else [0] if command else [None]
    )
    return (
        replace(setting, window=window, depth=given.depth) for setting, window in product(drafted, windows)
    )


def _by_flags(
    drafted: Sequence[Setting], given: argparse.Namespace, command: Command | None
) -> Iterator[Setting]:
    if given.flags:
        cases = [shlex.join(shlex.split(" ".join(parts))) for parts in product(*given.flags)]
    else:
        cases = [
            "",
            *(
                flags
                for flags in _ADVICE
                if "watchdog" not in flags or (command and command.knows(flags.split()[0]))
            ),
        ]
    for setting in drafted:
        yield from (replace(setting, flags=flags) for flags in cases)
        if not given.flags:
            yield replace(setting, n_max=min(setting.n_max or 0, 1), flags="")


def _by_depth(
    drafted: Sequence[Setting], given: argparse.Namespace, command: Command | None
) -> Iterator[Setting]:
    return (replace(setting, depth=depth) for setting, depth in product(drafted, given.depths))


_VARIED = {
    "ctx": _by_context,
    "width": _by_width,
    "window": _by_window,
    "flags": _by_flags,
    "depth": _by_depth,
}


def between(rows: Sequence[Row]) -> list[Setting]:
    """Returns the context sizes half-way across each boundary between sound rows and broken ones."""
    broken, halves = (Status.COLLAPSED, Status.HUNG, Status.CRASHED, Status.NEVER_DRAFTED), []
    for like in dict.fromkeys(replace(row.setting, ctx_size=None) for row in rows if row.setting.n_max):
        line = {row.setting.ctx_size or 0: row for row in rows if replace(row.setting, ctx_size=None) == like}
        for low, high in pairwise(sorted(line)):
            middle = max((low + high) // 2 // FINEST, low // FINEST + 1) * FINEST
            if line[low].has(*broken) != line[high].has(*broken) and high - low > FINEST and middle < high:
                halves += [replace(like, ctx_size=middle).baseline, replace(like, ctx_size=middle)]
    return list(dict.fromkeys(halves))
