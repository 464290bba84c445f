"""One session against one server."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from paceline.core.errors import PacelineError
from paceline.tools.sweep.agent.hosts import Disturbance, Host
from paceline.tools.sweep.agent.live import LiveReplies
from paceline.tools.sweep.agent.rereading import Novelty
from paceline.tools.sweep.agent.sessions import Json, Session, calls_in, reasoning_in, text_in
from paceline.tools.sweep.client import Answer, Client
from paceline.tools.sweep.progress import Show
from paceline.tools.sweep.streaming import AbsentError, BrokenError, HungError

# Calls are ruled out because their grammar needs an end token. The tools stay in the prompt.
_FULL_LENGTH = {"ignore_eos": True, "tool_choice": "none"}


@dataclass(frozen=True)
class Manner:
    is_live: bool = False
    keeps_pauses: bool = False
    disturbance: Disturbance | None = None
    every: int = 1  # turns between two disturbances
    most_tokens: int | None = None  # in a reply


@dataclass(frozen=True)
class TurnResult:
    """Its counts are sums over the turn's requests."""

    waits_s: list[float]  # for each request's first token
    total_s: float  # It includes `reload_s`.
    reload_s: float
    n_prompt: int
    n_read: int
    n_new: int
    n_written: int

    @property
    def n_read_again(self) -> int:
        return max(0, self.n_read - self.n_new)


@dataclass(frozen=True)
class Replay:
    session: str
    turns: list[TurnResult] = field(default_factory=list)
    text_digest: str = ""  # of all that the model wrote
    build: str = ""
    fault: Literal["hung", "crashed", ""] = ""
    detail: str = ""

    @classmethod
    def of(cls, entry: Json) -> "Replay":
        fields: Json = entry | {"turns": [TurnResult(**turn) for turn in entry["turns"]]}
        return cls(**fields)


class Played(NamedTuple):
    bodies: Sequence[Json]
    answers: Sequence[Answer]
    replies: Sequence[Json | None]  # what later requests bring back of each answer
    reload_s: float


def replay(session: Session, host: Host, manner: Manner, show: Show) -> Replay:
    """A server's fault is the session's result."""
    played: list[Played] = []
    try:
        for turn in play(session, host, manner, show):
            played.append(turn)
        return counted(session, host, played)
    except (BrokenError, HungError) as error:
        if isinstance(error, AbsentError) and not host.server:
            raise PacelineError("the server has gone. Once it is back, the same command goes on") from None
        log = f". Its log ends:\n{host.server.last_words()}" if host.server else ""
        fault: Literal["hung", "crashed"] = "hung" if isinstance(error, HungError) else "crashed"
        return Replay(session.name, fault=fault, detail=f"after {len(played)} turns, {error}{log}")


def counted(session: Session, host: Host, played: Sequence[Played]) -> Replay:
    """Call it after the last turn. Between two, it would give the server idle time and warm its caches."""
    novelty = Novelty(host.client.prompt_tokens)
    turns = [_result(turn, novelty) for turn in played]
    texts = [answer.text for turn in played for answer in turn.answers]
    digest = hashlib.sha256(ascii(texts).encode()).hexdigest()[:8]
    return Replay(session.name, turns, digest, played[0].answers[0].build)


def play(session: Session, host: Host, manner: Manner, show: Show) -> Iterator[Played]:
    lengths = [[_length(one.reply, host.client, manner) for one in turn.exchanges] for turn in session.turns]
    live, fields = LiveReplies(), {} if manner.is_live else _FULL_LENGTH
    for index, turn in enumerate(session.turns):
        show(index, len(session.turns), ascii(session.name)[1:-1])
        if index and manner.keeps_pauses:
            time.sleep(turn.pause_s)
        how = manner.disturbance if index and index % manner.every == 0 else None
        reload_s = host.disturb(how) if how else 0
        bodies = [
            {"chat_template_kwargs": {}, **live.put_into(exchange.body), **fields, "max_tokens": length}
            for exchange, length in zip(turn.exchanges, lengths[index], strict=True)
        ]
        answers = host.client.ask(bodies)
        pairs = zip(turn.exchanges, answers, strict=True)
        yield Played(
            bodies, answers, [live.add(*pair) if manner.is_live else None for pair in pairs], reload_s
        )


def _length(reply: Json, client: Client, manner: Manner) -> int:
    """Returns the tokens of a recorded reply's reasoning, text and calls, without a template's markup."""
    calls = (f"{call['function']['name']} {call['function']['arguments']}" for call in calls_in(reply))
    n_tokens = max(
        1, len(client.tokenize("\n".join(filter(None, (reasoning_in(reply), text_in(reply), *calls)))))
    )
    return min(n_tokens, manner.most_tokens or n_tokens)


def _result(turn: Played, novelty: Novelty) -> TurnResult:
    answers = turn.answers
    return TurnResult(
        waits_s=[answer.arrivals[0] if answer.arrivals else answer.ended_s for answer in answers],
        total_s=turn.reload_s + max(answer.ended_s for answer in answers),
        reload_s=turn.reload_s,
        n_prompt=sum(answer.n_prompt for answer in answers),
        n_read=sum(answer.count("prompt_n") for answer in answers),
        n_new=sum(
            novelty.count_new(body, reply, answer.count("predicted_n") if reply else 0)
            for body, answer, reply in zip(turn.bodies, answers, turn.replies, strict=True)
        ),
        n_written=sum(answer.count("predicted_n") for answer in answers),
    )
