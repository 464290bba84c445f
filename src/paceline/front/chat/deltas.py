"""The pieces of a parsed answer, and the whole that they make."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int
    name: str


@dataclass(frozen=True)
class Arguments:
    """A piece of the JSON text of the call that started last."""

    index: int
    text: str


Delta = Thought | Content | CallStart | Arguments


class Call(NamedTuple):
    name: str
    arguments: str


class Reply(NamedTuple):
    reasoning: str
    content: str
    calls: tuple[Call, ...]


def join(deltas: Iterable[Delta]) -> Reply:
    thoughts, contents = list[str](), list[str]()
    calls: list[tuple[str, list[str]]] = []
    for delta in deltas:
        match delta:
            case Thought(text):
                thoughts.append(text)
            case Content(text):
                contents.append(text)
            case CallStart(_, name):
                calls.append((name, []))
            case Arguments(index, text):
                calls[index][1].append(text)
    whole_calls = tuple(Call(name, "".join(pieces)) for name, pieces in calls)
    return Reply("".join(thoughts), "".join(contents), whole_calls)
