"""The ways in which models spell a call's arguments. Each is read as JSON, and has a grammar."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from paceline.chat.lark import Lark, either, literal
from paceline.chat.parameters import Parameter
from paceline.chat.reader import Reader, Reading, Sink

_AS_PYTHON = {"None": "null", "True": "true", "False": "false"}  # as some templates write them


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaping(sink: Sink) -> Sink:
    """Returns a sink that escapes its text for the inside of a JSON string."""
    return lambda text: sink(to_json(text)[1:-1])


class ArgumentSyntax(Protocol):
    @property
    def last(self) -> str:
        """The JSON text to add once the call is known to be complete."""

    def write(self, key: str, text: str) -> str:
        """Returns the text of one argument whose value is a string."""

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]: ...

    def grammar(self, lark: Lark, parameters: Parameter) -> str: ...


class AsJson:
    last = ""

    def write(self, key: str, text: str) -> str:
        return to_json({key: text})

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

    last = "}"

    def write(self, key: str, text: str) -> str:
        return self.opening + key + self.middle + text + self.padding + self.closing

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        members, comma = parameters.members, ""
        sink("{")
        yield from reader.one_of("\n")
        while (yield from reader.one_of(self.opening)):
            key, middle = yield from reader.collect(self.middle, self.json_middle or self.middle)
            if not middle:
                return
            sink(f"{comma}{to_json(key)}: ")
            member, comma = members.get(key, parameters.part({})), ", "
            types = member.types
            if self.json_middle:
                types = frozenset({"string"} if middle == self.middle else ())
            yield from self._read_value(reader, types, member.choices, sink)

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        if parameters.is_open and not parameters.members:
            key = r'/[^<>"\n]+/'
            return f"({literal(self.opening)} {key} {self._value(lark, parameters.part({}), '')})*"
        if not parameters.members:
            return literal("\n") + "?"
        spelled: dict[bool, list[str]] = {True: [], False: []}
        for key, member in parameters.members.items():
            spelled[member.is_required].append(lark.rule(self._value(lark, member, self.opening + key)))
        return lark.members(spelled[True], spelled[False])

    def _read_value(
        self, reader: Reader, types: frozenset[str], choices: list[object], sink: Sink
    ) -> Reading[None]:
        closings = self.padding + self.closing, self.closing
        if "string" not in types:
            yield from reader.json_value(sink)
            yield from reader.collect(*closings)
        elif len(types) == 1:
            sink('"')
            if (yield from reader.until(*closings, sink=escaping(sink))):
                sink('"')
        else:
            text, closed = yield from reader.collect(*closings)
            value = to_json(text) if text in choices else _json_or_string(text, types)
            sink(value if closed else to_json(text)[:-1])

    def _value(self, lark: Lark, member: Parameter, before: str) -> str:
        closing, options = self.padding + self.closing, []
        if choices := member.choices:
            return either(literal(before + self._spelled(choice) + closing) for choice in choices)
        if "string" in member.types:
            options.append(f"{literal(before + self.middle)} {lark.text_ending(self.closing)}")
        if not options or (self.json_middle and len(member.types) > 1):
            middle = literal(before + (self.json_middle or self.middle))
            options.append(f"{middle} {lark.json(member.standalone())} {literal(closing)}")
        return either(options)

    def _spelled(self, value: object) -> str:
        return (
            self.middle + value
            if isinstance(value, str)
            else (self.json_middle or self.middle) + to_json(value)
        )


def _json_or_string(text: str, types: frozenset[str]) -> str:
    """Returns the text as it is if it is JSON of an allowed type, and otherwise as a JSON string."""
    kinds = {"object": dict, "array": list, "boolean": bool, "integer": int, "null": type(None)}
    allowed = {kinds.get(name) for name in types} | ({int, float} if "number" in types else set())
    as_json = _AS_PYTHON.get(text, text)
    with suppress(ValueError, RecursionError):
        if type(json.loads(as_json, parse_constant=int)) in allowed:
            return as_json.strip()
    return to_json(text)
