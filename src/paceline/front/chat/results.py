"""The sandbox's results as JSON. Reading a pickle would run whatever a template had got into it.

Every array begins with the name of what it stands for. Only the classes that are listed here can be made.
"""

import json
from typing import Any

from paceline.core.errors import ModelError, PacelineError, RequestError
from paceline.core.requests import Grammar, Reasoning
from paceline.core.reuse import Outline
from paceline.front.chat.arguments import AsJson, Tagged
from paceline.front.chat.capabilities import Description
from paceline.front.chat.conversation import Tool
from paceline.front.chat.deltas import Arguments, CallStart, Content, Thought
from paceline.front.chat.formats import CallFormat, Thinking
from paceline.front.chat.gemma import AsGemma
from paceline.front.chat.harmony import HARMONY, HarmonyParser
from paceline.front.chat.nested import Nested
from paceline.front.chat.parser import Expected, Parser
from paceline.front.chat.pythonic import AsPython
from paceline.front.chat.turn import Turn

_RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kinds in (
        (Description, Turn, Expected, Grammar, Outline, Reasoning, Thinking, Tool),
        (CallFormat, type(HARMONY), AsGemma, AsJson, AsPython, Nested, Tagged),
        (Arguments, CallStart, Content, Thought),
    )
    for kind in kinds
}
_PARSERS = {kind.__name__: kind for kind in (Parser, HarmonyParser)}
_ERRORS = {kind.__name__: kind for kind in (RequestError, ModelError, PacelineError)}  # the first that fits


def write_result(result: object) -> bytes:
    return json.dumps(_as_json(result)).encode()


def read_result(written: bytes) -> Any:
    try:
        return _from_json(json.loads(written))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise PacelineError("the process of the chat template sent something that is no result") from None


def _as_json(value: Any) -> Any:
    kind = type(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if kind in (list, tuple):
        return [kind.__name__, *map(_as_json, value)]
    if kind in _RECORDS.values():
        return [kind.__name__, _as_json(value._asdict() if hasattr(value, "_asdict") else vars(value))]
    if isinstance(value, PacelineError):
        return [next(name for name, base in _ERRORS.items() if isinstance(value, base)), str(value)]
    if value in _PARSERS.values():
        return [value.__name__]
    raise TypeError(f"{kind.__name__} is not among the records that may leave the sandbox")


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_json(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    name, *items = map(_from_json, value)
    if name in ("list", "tuple"):
        return items if name == "list" else tuple(items)
    if name in _RECORDS:
        return _RECORDS[name](**items[0])
    return _ERRORS[name](*items) if name in _ERRORS else _PARSERS[name]
