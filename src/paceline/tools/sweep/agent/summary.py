"""Replays as figures and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from paceline.tools.sweep.agent.replay import Replay, TurnResult
from paceline.tools.sweep.agent.sessions import Json

COLUMNS = {
    "n_turns": ("turns", "{}"),
    "total_s": ("seconds", "{:.1f}"),
    "reload_s": ("of them loading", "{:.1f}"),
    "median_wait_s": ("median wait", "{:.2f}"),
    "longest_wait_s": ("longest wait", "{:.2f}"),
    "n_distinct": ("distinct tokens", "{}"),
    "n_read_again": ("read again", "{}"),
    "share_read_again": ("share", "{:.1%}"),
}


def totals(turns: Sequence[TurnResult], *, is_live: bool) -> Json:
    """A live session's distinct tokens include the model's. Otherwise the recorded replies stand for them."""
    if not turns:
        return dict.fromkeys(COLUMNS)
    waits = [wait for turn in turns for wait in turn.waits_s]
    n_distinct = sum(turn.n_new + is_live * turn.n_written for turn in turns)
    n_read_again = sum(turn.n_read_again for turn in turns)
    return {
        "n_turns": len(turns),
        "total_s": round(sum(turn.total_s for turn in turns), 4),
        "reload_s": round(sum(turn.reload_s for turn in turns), 4),
        "median_wait_s": round(median(waits), 4),
        "longest_wait_s": round(max(waits), 4),
        "n_distinct": n_distinct,
        "n_read_again": n_read_again,
        "share_read_again": round(n_read_again / n_distinct, 4),
    }


def cells(figures: Mapping[str, Any]) -> list[str]:
    return [
        "" if figures[name] is None else form.format(figures[name]) for name, (_, form) in COLUMNS.items()
    ]


def figures_of(replays: Sequence[Replay], *, is_live: bool) -> Json:
    """Returns a row for each session, every turn, and their total. A session's last replay counts."""
    latest = {one.session: one for one in replays}.values()
    return {
        "build": ", ".join(sorted({one.build for one in latest} - {""})),
        "rows": [
            {"session": one.session, **totals(one.turns, is_live=is_live), "text_digest": one.text_digest}
            | {"status": one.fault or "ok", "reason": one.detail}
            for one in latest
        ],
        "turns": [
            {"session": one.session, "turn": number, **asdict(turn), "n_read_again": turn.n_read_again}
            for one in latest
            for number, turn in enumerate(one.turns, 1)
        ],
        "total": totals([turn for one in latest for turn in one.turns], is_live=is_live),
    }


def findings(figures: Json) -> Iterator[str]:
    if not figures["turns"]:
        return
    total, worst = figures["total"], max(figures["turns"], key=lambda turn: turn["n_read_again"])
    yield (
        f"The client waited {total['total_s']:.1f} s in all. Tokens read again: {total['n_read_again']}, "
        f"which is {total['share_read_again']:.1%} of the distinct ones."
    )
    if worst["n_read_again"]:
        yield (
            f"The worst was turn {worst['turn']} of {worst['session']}: {worst['n_read_again']} tokens, "
            f"and {max(worst['waits_s']):.2f} s to the first token."
        )


def table(figures: Json) -> list[list[str]]:
    heading = ["session", *(title for title, _ in COLUMNS.values()), "status", "reason"]
    return [
        heading,
        *([row["session"], *cells(row), row["status"], row["reason"]] for row in figures["rows"]),
    ]


def method(options: Mapping[str, Any]) -> str:
    parts = [
        "The model's own replies are sent back" if options["live"] else "The recorded replies are sent back",
        "with the pauses" if options["pauses"] else "without pauses",
        options["tokens"] and f"with at most {options['tokens']} tokens in a reply",
        options["disturb"] and f"with a {options['disturb']} every {options['every']} turns",
    ]
    return ", ".join(filter(None, parts)) + ". Times are the client's, in seconds, and leave out pauses"
