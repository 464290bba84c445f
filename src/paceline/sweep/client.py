"""The sweep's chat completions, and their speed as the client sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from paceline.sweep.streaming import BrokenError, Event, Request, StreamingClient

_GREEDY = {
    "temperature": 0, "seed": 1, "return_progress": True, "chat_template_kwargs": {"enable_thinking": False},
}  # fmt: skip


@dataclass
class Answer:
    pieces: list[str] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)  # The time at which each piece came.
    timings: Mapping[str, Any] = field(default_factory=dict)
    build: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def count(self, name: str) -> int:
        return int(self.timings.get(name) or 0)

    @property
    def n_prompt(self) -> int:
        return self.count("prompt_n") + self.count("cache_n")


@dataclass(frozen=True)
class Client(StreamingClient):
    model: str | None = None

    def ask(self, bodies: Sequence[Mapping[str, Any]]) -> list[Answer]:
        """Streams all these chat completions at once."""
        common = {**_GREEDY, **({"model": self.model} if self.model else {})}
        requests = [Request({**common, **body}) for body in bodies]
        return list(map(_answer_of, self.stream("/v1/chat/completions", requests)))


def _answer_of(events: Sequence[Event]) -> Answer:
    answer = Answer()
    for at_s, event in events:
        delta = (event.get("choices") or [{}])[0].get("delta") or {}
        if piece := (delta.get("reasoning_content") or "") + (delta.get("content") or ""):
            answer.pieces.append(piece)
            answer.arrivals.append(at_s)
        answer.timings = event.get("timings") or answer.timings
        answer.build = str(event.get("system_fingerprint") or answer.build)
    if not answer.timings:
        raise BrokenError("its answer ended without `timings`")
    return answer


def tokens_per_second(answers: Sequence[Answer]) -> float:
    """Counts from when every stream had begun or, if one had ended by then, from when the first began."""
    if not (spans := [answer.arrivals for answer in answers if answer.arrivals]):
        return 0
    start = max(span[0] for span in spans)
    if min(span[-1] for span in spans) <= start:
        start = min(span[0] for span in spans)
    n_timed = sum(
        answer.count("predicted_n") * sum(at > start for at in answer.arrivals) / len(answer.arrivals)
        for answer in answers
        if answer.arrivals
    )
    return n_timed / (max(span[-1] for span in spans) - start) if n_timed else _by_the_server(answers)


def _by_the_server(answers: Sequence[Answer]) -> float:
    """Tokens a second by the server's clock, for answers that arrived all at once."""
    seconds = max(answer.timings.get("predicted_ms") or 0 for answer in answers) / 1000
    return seconds and sum(max(0, answer.count("predicted_n") - 1) for answer in answers) / seconds
