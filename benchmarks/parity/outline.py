"""A reply without its particulars: the facts about it that a client's code depends on."""

import json
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import httpx

Facts = frozenset[str]

# The values of these keys are part of the protocol.
_ENUMERATIONS = {
    "type", "object", "role", "status", "value", "code", "index", "output_index", "content_index",
    "finish_reason", "stop_reason", "stop_type", "stop", "success",
}  # fmt: skip
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_HEADERS = ("access-control-allow-origin", "process-start-time-unix", "x-accel-buffering")
_EVENT = re.compile(r"(?:event: (?P<name>\S+)\n)?data: (?P<data>.+)")


def outline(response: httpx.Response) -> Facts:
    media_type = response.headers.get("content-type", "nothing").partition(";")[0]
    facts = {f"status {response.status_code}", f"content-type {media_type}"}
    facts |= {f"header {name}" for name in _HEADERS if response.headers.get(name)}
    if media_type == "application/json":
        facts.update(_json_facts("$", response.text))
    elif media_type == "text/event-stream":
        facts.update(_stream_facts(response.text))
    elif media_type == "text/plain":
        facts.update(re.findall(r"^# (TYPE .+)", response.text, re.MULTILINE))  # These are metrics.
    return frozenset(facts)


def differences(theirs: Facts, ours: Facts) -> list[str]:
    """Marks what Paceline lacks with `-`, and what it adds with `+`. Unequal statuses hide the rest."""
    statuses = [next(fact for fact in facts if fact.startswith("status ")) for facts in (theirs, ours)]
    if statuses[0] != statuses[1]:
        return [" -> ".join(statuses).replace("> status", ">")]
    return [f"- {fact}" for fact in sorted(theirs - ours)] + [f"+ {fact}" for fact in sorted(ours - theirs)]


def _json_facts(path: str, text: str) -> Iterator[str]:
    try:
        yield from _facts(path, json.loads(text))
    except ValueError:
        yield f"{path} is not JSON"


def _facts(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield f"{path}: object"
        for key, inner in value.items():
            if key in _ENUMERATIONS and not isinstance(inner, dict | list):
                yield f"{path}.{key} = {json.dumps(inner)}"
            else:
                yield from _facts(f"{path}.{key}", inner)
    elif isinstance(value, list):
        yield f"{path}: array"
        for inner in value:
            yield from _facts(f"{path}[]", inner)
    else:
        yield f"{path}: {_TYPES[type(value)]}"


def _stream_facts(text: str) -> Iterator[str]:
    """Yields the fields and the order of the kinds of event. Pings depend on speed, and do not count."""
    *blocks, rest = text.split("\n\n")
    if rest:
        yield "the last event has no end"
    kinds = ["start"]
    for block in blocks:
        if event := _EVENT.fullmatch(block):
            kinds.append(event["name"] or _kind(event["data"]))
            if event["data"] != "[DONE]":
                yield from _json_facts(f"{kinds[-1]} $", event["data"])
        elif block != ":":
            yield "an event is malformed"
    runs = [kind for kind, _ in groupby([*kinds, "end"])]
    yield from (f"order: {before}, then {after}" for before, after in pairwise(runs))


def _kind(data: str) -> str:
    """Classifies an unnamed event. A quotation mark inside a string is escaped, so no text can match."""
    patterns = {
        "done": r"^\[DONE\]$",
        "error": r'"error":',
        "progress": r'"prompt_progress":',
        "usage": r'"choices":\s*\[\]',
        "last": r'"finish_reason":\s*"|"stop":\s*true',
        "role": r'"role":',
    }
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, data)), "token")
