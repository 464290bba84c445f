"""Gemma 4's arguments: JSON with bare keys, whose strings are quoted by a special token and not escaped."""

from collections.abc import Mapping

from paceline.front.chat.arguments import escaping, members_rule, to_json
from paceline.front.chat.lark import Lark, either, literal
from paceline.front.chat.parameters import Parameter
from paceline.front.chat.reader import Reader, Reading, Sink

QUOTE = '<|"|>'

_SCALARS = {
    "integer": r"/-?(0|[1-9][0-9]*)/",
    "number": r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?/",
    "boolean": '("true" | "false")',
    "null": '"null"',
}
_KEY = r"/[^\s:,{}\[\]<]+/"
_DEEPEST = 4  # the grammar follows this many levels of a schema, which may refer to itself


class AsGemma:
    last = ""

    def write(self, arguments: Mapping[str, object]) -> str:
        return "{" + ",".join(f"{key}:{_spelled(value)}" for key, value in arguments.items()) + "}"

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        open_brackets: list[str] = []
        while True:
            mark = yield from reader.one_of(QUOTE, *"{}[],")
            if mark == QUOTE:
                sink('"')
                if (yield from reader.until(QUOTE, sink=escaping(sink))):
                    sink('"')
            elif mark:
                sink(", " if mark == "," else mark)
                open_brackets = open_brackets[:-1] if mark in "}]" else open_brackets + [mark] * (mark != ",")
            else:
                if not reader.text[:1].replace("-", "0").isalnum():
                    return
                yield from reader.scalar(sink)
            if not open_brackets:
                return
            if mark in ("{", ",") and open_brackets[-1] == "{":
                key, after = yield from reader.collect(":", "}")
                if after == ":":
                    sink(f"{to_json(key.replace(QUOTE, ''))}: ")
                else:
                    reader.text = (after or "") + reader.text

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        return _object(lark, parameters, _DEEPEST)


def _spelled(value: object) -> str:
    return QUOTE + value + QUOTE if isinstance(value, str) else to_json(value)


def _value(lark: Lark, value: Parameter, depth: int) -> str:
    if choices := value.choices:
        return either(literal(_spelled(one)) for one in choices)
    if value.types <= _SCALARS.keys():
        return lark.json(value.standalone())
    if not (depth and value.schema):
        lark.unenforced += [*value.beyond_type, *["type"] * ("type" in value.schema)]
        return _anything(lark)
    lark.unenforced += value.beyond_structure
    options = [_SCALARS[name] for name in sorted(value.types & _SCALARS.keys())]
    if "string" in value.types:
        options.append(_string(lark))
    if "array" in value.types:
        options.append(_listed("[", _value(lark, value.items, depth - 1), "]"))
    if "object" in value.types:
        options.append(_object(lark, value, depth - 1))
    return lark.rule(either(options)) if options else _anything(lark)


def _object(lark: Lark, value: Parameter, depth: int) -> str:
    def listed(key: str, member: Parameter) -> str:
        return f"{literal(key + ':')} {_value(lark, member, depth)}"

    other = (
        value.is_open
        and f"{lark.other_key('', value.members, ':')} {_value(lark, value.member(None), depth)}"
    )
    return f'"{{" {members_rule(lark, value, listed, other or "", literal(","))} "}}"'


def _anything(lark: Lark) -> str:
    nested = _listed("[", "anything", "]"), _listed("{", f'{_KEY} ":" anything', "}")
    return lark.named("anything", either([*_SCALARS.values(), _string(lark), *nested]))


def _string(lark: Lark) -> str:
    return f"{literal(QUOTE)} {lark.text_ending(QUOTE)}"


def _listed(opening: str, item: str, closing: str) -> str:
    return f'{literal(opening)} ({item} ("," {item})*)? {literal(closing)}'
