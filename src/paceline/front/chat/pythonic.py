"""Arguments as in a call in Python, between its brackets: `city="Oslo", days=2`."""

import re
from collections.abc import Mapping

from paceline.front.chat.arguments import AS_PYTHON, escaping, members_rule, to_json
from paceline.front.chat.lark import Lark, either, literal
from paceline.front.chat.parameters import Parameter
from paceline.front.chat.reader import Reader, Reading, Sink

_ESCAPES = {"\\\\": "\\", '\\"': '"', "\\'": "'", "\\n": "\n", "\\t": "\t", "\\r": "\r", "\\/": "/"}
_ESCAPES |= {"\\b": "\b", "\\f": "\f"}
_TEXT = r"""/"([^"\\]|\\(?s:.))*"|'([^'\\]|\\(?s:.))*'/"""
_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}


class AsPython:
    """A value may be written as in Python or as in JSON, since templates mix the two."""

    last = "}"

    def write(self, arguments: Mapping[str, object]) -> str:
        return ", ".join(f"{key}={to_json(value)}" for key, value in arguments.items())

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        sink("{")
        has_more, comma = not (yield from reader.peek(")")), ""
        while has_more:
            key, equals = yield from reader.collect("=")
            if not equals:
                return
            sink(f"{comma}{to_json(key.strip())}: ")
            yield from _read_value(reader, sink)
            has_more, comma = bool((yield from reader.one_of(","))), ", "

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        def argument(key: str, member: Parameter) -> str:
            return f"{literal(key + '=')} {_value(lark, member)}"

        other = f"{lark.other_key('', parameters.members, '=')} {_value(lark, parameters.member(None))}"
        return members_rule(lark, parameters, argument, other, comma=literal(", "))


def _value(lark: Lark, value: Parameter) -> str:
    if choices := value.choices:
        return either(dict.fromkeys(literal(write(one)) for one in choices for write in (to_json, repr)))
    options = [words for name, words in _WORDS.items() if name in value.types]
    if "string" in value.types:
        lark.unenforced += value.beyond_structure
        options.append(_TEXT)
    return either(options + ([] if value.types == {"string"} else [lark.json(value.standalone())]))


def _read_value(reader: Reader, sink: Sink) -> Reading[None]:
    depth = 0
    while True:
        yield from reader.space()
        mark = yield from reader.one_of(*"\"'{}[],:")
        if mark in ('"', "'"):
            yield from _read_string(reader, mark, sink)
        elif mark:
            sink(mark + " " * (mark in ",:"))
            depth += (mark in "{[") - (mark in "}]")
        else:
            pieces: list[str] = []
            yield from reader.scalar(pieces.append)
            if not (word := "".join(pieces)):
                return
            sink(AS_PYTHON.get(word, word))
        if depth <= 0:
            return


def _read_string(reader: Reader, quote: str, sink: Sink) -> Reading[None]:
    sink('"')
    while (mark := (yield from reader.until(quote, "\\u", *_ESCAPES, sink=escaping(sink)))) and mark != quote:
        if mark == "\\u":
            while len(reader.text) < 4 and not reader.has_ended:
                yield
            sink(mark if re.match("[0-9a-fA-F]{4}", reader.text) else "\\\\u")
        else:
            escaping(sink)(_ESCAPES[mark])
    sink('"' if mark else "")
