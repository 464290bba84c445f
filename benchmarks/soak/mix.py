"""A mix of requests, and asking one of them."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import httpx

from paceline.core.errors import PacelineError

_SCHEMA = {
    "type": "object",
    "properties": {"topic": {"type": "string", "maxLength": 24}, "stars": {"enum": [1, 2, 3]}},
    "required": ["topic", "stars"],
}
_CALL = {"tools": [{"function": {"name": "rate", "parameters": _SCHEMA}}], "tool_choice": "required"}
_KINDS: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {"temperature": 0.9},
    {"temperature": 0.9, "presence_penalty": 1.5, "stop": [".\n"]},
    {"temperature": 1, "mirostat": 2},
    {"temperature": 0.7, "json_schema": _SCHEMA, "max_tokens": 80},
    {"temperature": 0, "parallel_tool_calls": False, "max_tokens": 120, **_CALL},
)


class Asked(NamedTuple):
    path: str
    body: dict[str, Any]

    def answer(self, client: httpx.Client, *, streams: bool, n_events: int | None = None) -> str:
        """Returns all of the answer's text. With `n_events`, the client leaves after that many."""
        with client.stream("POST", self.path, json=self.body | {"stream": streams}) as response:
            lines = (line.removeprefix("data: ") for line in response.iter_lines() if "{" in line)
            return "".join(text for line in islice(lines, n_events) for text in _texts(json.loads(line)))


def mix(texts: Sequence[str], count: int, chance: random.Random) -> list[Asked]:
    asked = []
    for index in range(count):
        text = " ".join(chance.choices(texts, k=chance.choice([1, 1, 4, 8])))
        body = {"seed": index, "max_tokens": chance.randrange(8, 64)} | _KINDS[index % len(_KINDS)]
        if "tools" in body or chance.random() < 0.5:
            asked.append(
                Asked("/v1/chat/completions", body | {"messages": [{"role": "user", "content": text}]})
            )
        else:
            asked.append(Asked("/completion", body | {"prompt": text}))
    return asked


def _texts(event: dict[str, Any]) -> Iterator[str]:
    if "error" in event:
        raise PacelineError(f"a request failed: {event['error']['message']}")
    for part in [choice.get("delta") or choice.get("message", {}) for choice in event.get("choices", ())] or [
        event
    ]:
        yield part.get("content") or ""
        for call in part.get("tool_calls", ()):
            yield call["function"].get("name", "") + call["function"]["arguments"]
