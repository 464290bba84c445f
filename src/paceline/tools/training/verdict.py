"""Whether a drafter is worth using: the same answers from a server without it, and from one with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from paceline.tools.sweep.client import Client
from paceline.tools.sweep.server import PACELINE, PATIENCE_SECONDS, start_server

N_QUESTIONS, ANSWER_TOKENS = 6, 128
_LEAST_GAIN = 1.05  # A smaller one is not worth the drafter's memory.


class Turn(NamedTuple):
    """One server's answers."""

    n_tokens: int
    n_accepted: int
    seconds: float

    @property
    def speed(self) -> float:
        return self.n_tokens / self.seconds


class Verdict(NamedTuple):
    without: Sequence[Turn]
    drafted: Sequence[Turn]

    @property
    def speedups(self) -> list[float]:
        return sorted(
            ours.speed / theirs.speed for ours, theirs in zip(self.drafted, self.without, strict=True)
        )

    def told(self, command: str) -> str:
        """`command` serves the model with the drafter."""
        without, drafted = (Turn(*map(sum, zip(*turns, strict=True))) for turns in self)
        lowest, highest = self.speedups[0], self.speedups[-1]
        if lowest >= _LEAST_GAIN:
            advice = f"Use it: {command}"
        elif highest < _LEAST_GAIN:
            advice = "Do not use it: it gains too little here. More --minutes would make a better one."
        else:
            advice = f"It is not clear that it helps, so do not rely on it. To try it: {command}"
        return (
            f"With the drafter: {_figures(drafted)}. Without it: {_figures(without)}.\n"
            f"That is {drafted.speed / without.speed:.2f} times the speed ({lowest:.2f} to {highest:.2f})."
            f"\n{advice}"
        )


def judge(flags: Sequence[str], drafter: Path, questions: Sequence[str], key: str | None) -> Verdict:
    """The servers run one at a time, since two may not fit, and in an order that cancels a steady drift."""
    with_it = [*flags, "-md", str(drafter)]
    first, second, third, fourth = (_turn(one, questions, key) for one in (flags, with_it, with_it, flags))
    return Verdict([first, fourth], [second, third])


def _turn(flags: Sequence[str], questions: Sequence[str], key: str | None) -> Turn:
    bodies = [
        {"messages": [{"role": "user", "content": one}], "max_tokens": ANSWER_TOKENS} for one in questions
    ]
    with start_server("the server", [*PACELINE, *flags]) as server:
        client = Client(server.url, PATIENCE_SECONDS, key)
        client.ask([{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32}])
        answers = [answer for body in bodies for answer in client.ask([body])]
    return Turn(
        sum(answer.count("predicted_n") for answer in answers),
        sum(answer.count("draft_n_accepted") for answer in answers),
        max(1e-3, sum(answer.timings["predicted_ms"] for answer in answers) / 1000),
    )


def _figures(turn: Turn) -> str:
    n_rounds = max(1, turn.n_tokens - turn.n_accepted)
    return f"{turn.speed:.1f} t/s, at {turn.n_tokens / n_rounds:.2f} tokens a round"
