"""Asking for chat completions, and timing them from the client's side."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from paceline.core.errors import PacelineError

_GREEDY = {
    "temperature": 0, "seed": 1, "stream": True, "return_progress": True,
    "chat_template_kwargs": {"enable_thinking": False},
}  # fmt: skip


class HungError(PacelineError):
    """The server is there, and gives nothing."""


class BrokenError(PacelineError):
    """The server has gone, or has given an error."""


class AbsentError(BrokenError):
    """Nothing takes the connection."""


@dataclass
class Answer:
    pieces: list[str] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)  # of the pieces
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
class Client:
    url: str
    patience_s: float  # between two events; a ping is none
    key: str | None = None
    model: str | None = None

    def ask(self, bodies: Sequence[Mapping[str, Any]]) -> list[Answer]:
        """All at once."""
        return asyncio.run(self._ask_all(bodies))

    async def _ask_all(self, bodies: Sequence[Mapping[str, Any]]) -> list[Answer]:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(
            base_url=self.url, headers=headers, limits=limits, timeout=None, trust_env=False
        ) as client:
            try:
                return await asyncio.gather(*(self._ask(client, body) for body in bodies))
            except TimeoutError:
                raise HungError(f"it gave nothing for {self.patience_s:g} s") from None
            except httpx.HTTPError as error:
                kind = AbsentError if isinstance(error, httpx.ConnectError) else BrokenError
                raise kind(f"the connection failed: {str(error) or type(error).__name__}") from None

    async def _ask(self, client: httpx.AsyncClient, body: Mapping[str, Any]) -> Answer:
        answer, body = Answer(), {**_GREEDY, **({"model": self.model} if self.model else {}), **body}
        async with (
            asyncio.timeout(self.patience_s) as deadline,
            client.stream("POST", "/v1/chat/completions", json=body) as response,
        ):
            if response.is_error:
                await response.aread()
                raise BrokenError(f"it answered {response.status_code}: {response.text[:300]}")
            rest = b""
            async for data in response.aiter_bytes():
                *lines, rest = (rest + data).split(b"\n")
                for line in (line for line in lines if line.startswith(b"data: {")):
                    deadline.reschedule(asyncio.get_running_loop().time() + self.patience_s)
                    _take(answer, line.removeprefix(b"data: "))
        if not answer.timings:
            raise BrokenError("its answer ended without `timings`")
        return answer


def _take(answer: Answer, data: bytes) -> None:
    try:
        event = json.loads(data)
    except ValueError:
        raise BrokenError("it sent an event that is not JSON") from None
    if "error" in event:
        raise BrokenError(f"it gave an error: {json.dumps(event['error'])[:300]}")
    delta = (event.get("choices") or [{}])[0].get("delta") or {}
    if piece := (delta.get("reasoning_content") or "") + (delta.get("content") or ""):
        answer.pieces.append(piece)
        answer.arrivals.append(time.perf_counter())
    answer.timings = event.get("timings") or answer.timings
    answer.build = str(event.get("system_fingerprint") or answer.build)


def tokens_per_second(answers: Sequence[Answer]) -> float:
    """From when every stream had begun; or, if one had ended by then, from when the first began."""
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
    return n_timed and n_timed / (max(span[-1] for span in spans) - start)
