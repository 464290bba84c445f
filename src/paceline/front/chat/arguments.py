"""The ways in which models spell a call's arguments. Each is read as JSON, and has a grammar."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from paceline.front.chat.lark import Lark, either, literal
from paceline.front.chat.parameters import Parameter
from paceline.front.chat.reader import Reader, Reading, Sink

AS_PYTHON = {"None": "null", "True": "true", "False": "false"}  # as some templates write them
_ENCODER = json.JSONEncoder(ensure_ascii=False)  # `json.dumps` would make one for each value


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def escaping(sink: Sink) -> Sink:
    """Returns a sink that escapes its text for the inside of a JSON string."""
    return lambda text: sink(to_json(text)[1:-1])


def members_rule(
    lark: Lark, whole: Parameter, spell: Callable[[str, Parameter], str], other: str, comma: str = ""
) -> str:
    """Adds the rule for an object's members. `other` is one that is not listed, should it take those."""
    lark.unenforced += whole.beyond_structure
    spelled: dict[bool, list[str]] = {True: [], False: []}
    for key, member in whole.members.items():
        spelled[member.is_required].append(lark.rule(spell(key, member)))
    return lark.members(spelled[True], spelled[False], lark.rule(other) if whole.is_open else "", comma)


def json_or_string(text: str, value: Parameter) -> str:
    """Returns the text as it is if it is JSON of an allowed type, and otherwise as a JSON string."""
    kinds = {"object": dict, "array": list, "boolean": bool, "integer": int, "null": type(None)}
    allowed = {kinds.get(name) for name in value.types} | ({float} if "number" in value.types else set())
    as_json = AS_PYTHON.get(text, text)
    with suppress(ValueError, RecursionError):
        if text not in value.choices and type(json.loads(as_json, parse_constant=int)) in allowed:
            return as_json.strip()
    return to_json(text)


class ArgumentSyntax(Protocol):
    @property
    def last(self) -> str:
        """The JSON text to add once the call is known to be complete."""

    def write(self, arguments: Mapping[str, object]) -> str: ...

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]: ...

    def grammar(self, lark: Lark, parameters: Parameter) -> str: ...


class AsJson:
    last = ""

    def write(self, arguments: Mapping[str, object]) -> str:
        return to_json(arguments)

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        return reader.json_value(sink)

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        return lark.json(parameters.standalone())


@dataclass(frozen=True)
class Tagged:
    """Arguments written as `opening`, a key, `middle`, a value and `closing`.

    A string value is written as it is, and any other value as JSON.
    """

    opening: str
    middle: str
    closing: str
    padding: str = ""  # this text comes before `closing`, and is no part of the value
    json_middle: str | None = None  # this replaces `middle` before a JSON value, if the format marks those
    quotes: tuple[str, str] | None = None  # these may surround a string, and are no part of it

    last = "}"

    def write(self, arguments: Mapping[str, object]) -> str:
        ending = self.padding + self.closing
        return "".join(self.opening + key + self._spelled(value) + ending for key, value in arguments.items())

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        comma = ""
        sink("{")
        yield from reader.one_of("\n")
        while (yield from reader.one_of(self.opening)):
            key, middle = yield from reader.collect(self.middle, self.json_middle or self.middle)
            if not middle:
                return
            sink(f"{comma}{to_json(key)}: ")
            member, comma = parameters.member(key), ", "
            is_marked = middle == self.middle if self.json_middle else None
            pieces: list[str] = []
            yield from self._read_value(
                reader, member, is_marked, _keeping(sink, pieces) if member.choices else sink
            )
            with suppress(ValueError):  # The value may tell which alternative the others belong to.
                parameters = parameters.given(key, json.loads("".join(pieces)))

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        def listed(key: str, member: Parameter) -> str:
            if choices := member.choices:
                return either(literal(self.write({key: choice})) for choice in choices)
            return self._value(lark, member, lambda middle: literal(self.opening + key + middle))

        other = parameters.is_open and self._value(
            lark, parameters.member(None), partial(lark.other_key, self.opening, parameters.members)
        )
        return members_rule(lark, parameters, listed, other or "") or literal("\n") + "?"

    def _read_value(
        self, reader: Reader, member: Parameter, is_string: bool | None, sink: Sink
    ) -> Reading[None]:
        """`is_string` is None unless the format says which it is."""
        closings = self.padding + self.closing, self.closing
        if is_string is None and member.types != {"string"} and "string" in member.types:
            is_quoted = bool(self.quotes and (yield from reader.peek(self.quotes[0])))
            if not is_quoted:
                text, closed = yield from reader.collect(*closings)
                sink(json_or_string(text, member) if closed else to_json(text)[:-1])
                return
        if is_string or (is_string is None and "string" in member.types):
            if self.quotes and (yield from reader.one_of(self.quotes[0])):
                closings = self.quotes[1] + closings[0], self.quotes[1] + closings[1]
            sink('"')
            sink('"' if (yield from reader.until(*closings, sink=escaping(sink))) else "")
        else:
            yield from reader.json_value(sink)
            yield from reader.collect(*closings)

    def _value(self, lark: Lark, member: Parameter, key_until: Callable[[str], str]) -> str:
        options = []
        if "string" in member.types:
            lark.unenforced += member.beyond_type
            options.append(f"{key_until(self.middle)} {lark.text_ending(self.closing)}")
        if not options or (self.json_middle and len(member.types) > 1):
            key = key_until(self.json_middle or self.middle)
            options.append(f"{key} {lark.json(member.standalone())} {literal(self.padding + self.closing)}")
        return either(options)

    def _spelled(self, value: object) -> str:
        if isinstance(value, str):
            return self.middle + value
        return (self.json_middle or self.middle) + to_json(value)


def _keeping(sink: Sink, pieces: list[str]) -> Sink:
    def keep(text: str) -> None:
        pieces.append(text)
        sink(text)

    return keep
