"""The sweep's chat completions, and their speed as the client sees it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from paceline.tools.sweep.streaming import QUOTED, AbsentError, BrokenError, Event, Request, StreamingClient

_GREEDY = {
    "temperature": 0, "seed": 1, "return_progress": True, "chat_template_kwargs": {"enable_thinking": False},
}  # fmt: skip


@dataclass
class Answer:
    pieces: list[str] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)  # The time at which each piece came.
    timings: Mapping[str, Any] = field(default_factory=dict)
    build: str = ""
    deltas: list[Mapping[str, Any]] = field(default_factory=list)
    finish_reason: str = ""
    ended_s: float = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def joined(self, name: str) -> str:
        return "".join(delta.get(name) or "" for delta in self.deltas)

    @property
    def calls(self) -> list[dict[str, str]]:
        """The name and arguments of each call, if the answer ended with them whole."""
        calls: dict[int, dict[str, str]] = {}
        for part in (part for delta in self.deltas for part in delta.get("tool_calls") or ()):
            call = calls.setdefault(part.get("index", 0), {"name": "", "arguments": ""})
            for name in call:
                call[name] += part.get("function", {}).get(name) or ""
        return list(calls.values()) if self.finish_reason == "tool_calls" else []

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
        requests = [Request({**_GREEDY, **self._named, **body}) for body in bodies]
        return list(map(_answer_of, self.stream("/v1/chat/completions", requests)))

    def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        return list(self.post("/tokenize", {"content": text, "add_special": add_special}, "tokens")["tokens"])

    def prompt_tokens(self, body: Mapping[str, Any]) -> list[int]:
        """Returns the prompt that the server makes of a chat completion."""
        return self.tokenize(self.post("/apply-template", body, "prompt")["prompt"], add_special=True)

    def get(self, path: str) -> dict[str, Any]:
        return self._call("GET", path, params=self._named)

    def post(self, path: str, body: Mapping[str, Any], *needed: str) -> dict[str, Any]:
        """The reply must have the `needed` fields."""
        reply = self._call("POST", path, content=json.dumps({**self._named, **body}))
        if missing := [name for name in needed if name not in reply]:
            raise BrokenError(f"its answer to {path} has no `{missing[0]}`")
        return reply

    @property
    def _named(self) -> dict[str, str]:
        return {"model": self.model} if self.model else {}

    def _call(self, method: str, path: str, **given: Any) -> dict[str, Any]:
        url = self.address_of(path)
        headers = httpx.Headers(self.headers_for(url), encoding="utf-8")
        try:
            response = httpx.request(
                method, url, headers=headers, timeout=self.patience_s, trust_env=False, **given
            )
            if not response.is_success:
                raise BrokenError(f"it answered {path} with {response.status_code}: {response.text[:QUOTED]}")
            return dict(response.json())
        except httpx.TimeoutException:
            raise self.silence() from None
        except httpx.RequestError as error:
            kind = AbsentError if isinstance(error, httpx.ConnectError) else BrokenError
            raise kind(f"the connection failed: {error}") from None
        except (ValueError, TypeError):
            raise BrokenError(f"its answer to {path} is not a JSON object") from None


def _answer_of(events: Sequence[Event]) -> Answer:
    answer = Answer()
    for at_s, event in events:
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        functions = [part.get("function", {}) for part in delta.get("tool_calls") or ()]
        texts = [delta.get("reasoning_content"), delta.get("content")]
        texts += [function.get(name) for function in functions for name in ("name", "arguments")]
        if piece := "".join(filter(None, texts)):
            answer.pieces.append(piece)
            answer.arrivals.append(at_s)
            answer.deltas.append(delta)
        answer.finish_reason, answer.ended_s = choice.get("finish_reason") or answer.finish_reason, at_s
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
