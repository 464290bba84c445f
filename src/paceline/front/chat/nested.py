"""Arguments as elements that are named after their keys, whose objects and arrays hold further elements."""

from collections.abc import Mapping
from dataclasses import dataclass

from paceline.front.chat.arguments import escaping, json_or_string, members_rule, to_json
from paceline.front.chat.lark import ANY_TEXT, Lark, either, literal
from paceline.front.chat.parameters import Parameter
from paceline.front.chat.reader import Reader, Reading, Sink
from paceline.front.chat.wildcards import ID

_DEEPEST = 4  # the grammar follows this many levels of a schema, which may refer to itself
_CONTAINERS = {"object", "array"}


@dataclass(frozen=True)
class Nested:
    """An element is `opening`, a key, `middle`, a value, and then `closing`, the key and `middle` again."""

    opening: str
    middle: str
    closing: str
    item: str  # the key of an array's elements

    last = "}"

    def write(self, arguments: Mapping[str, object]) -> str:
        return "".join(self._element(key, value) for key, value in arguments.items())

    def read(self, reader: Reader, parameters: Parameter, sink: Sink) -> Reading[None]:
        sink("{")
        yield from self._read_elements(reader, parameters, sink, is_array=False)

    def grammar(self, lark: Lark, parameters: Parameter) -> str:
        return self._members(lark, parameters, _DEEPEST)

    def _element(self, key: str, value: object) -> str:
        if isinstance(value, list):
            value = "".join(self._element(self.item, one) for one in value)
        text = self.write(value) if isinstance(value, dict) else value
        return self._start(key) + (text if isinstance(text, str) else to_json(text)) + self._end(key)

    def _start(self, key: str) -> str:
        return self.opening + key + self.middle

    def _end(self, key: str) -> str:
        return self.closing + key + self.middle

    def _read_elements(
        self, reader: Reader, whole: Parameter, sink: Sink, *, is_array: bool
    ) -> Reading[None]:
        comma = ""
        while (yield from reader.peek(self.opening, self.closing)) == self.opening:
            yield from reader.one_of(self.opening)
            key, middle = yield from reader.collect(self.middle)
            if not middle:
                return
            sink(comma if is_array else f"{comma}{to_json(key)}: ")
            yield from self._read_value(reader, whole.items if is_array else whole.member(key), key, sink)
            comma = ", "

    def _read_value(self, reader: Reader, value: Parameter, key: str, sink: Sink) -> Reading[None]:
        end, item = self._end(key), self._start(self.item)
        if value.types == {"string"}:
            sink('"')
            sink('"' if (yield from reader.until(end, sink=escaping(sink))) else "")
            return
        first = yield from reader.peek(self.opening, item, end)
        if first in (self.opening, item) or (
            first and "string" not in value.types and value.types & _CONTAINERS
        ):
            is_array = "object" not in value.types or ("array" in value.types and first == item)
            sink("[" if is_array else "{")
            yield from self._read_elements(reader, value, sink, is_array=is_array)
            sink(("]" if is_array else "}") if (yield from reader.collect(end))[1] else "")
        else:
            text, closed = yield from reader.collect(end)
            sink(json_or_string(text, value) if closed else "")

    def _members(self, lark: Lark, whole: Parameter, depth: int) -> str:
        def element(key: str, member: Parameter) -> str:
            return self._value(lark, member, key, depth - 1)

        if whole.is_open and whole.member(None).schema:
            lark.unenforced.append("additionalProperties")
        other = lark.other_key(self.opening, whole.members, self.middle)
        return members_rule(lark, whole, element, f"{other} {self._anything(lark)}")

    def _value(self, lark: Lark, value: Parameter, key: str, depth: int) -> str:
        start, end = literal(self._start(key)), literal(self._end(key))
        if choices := value.choices:
            return either(literal(self._element(key, choice)) for choice in choices)
        if value.types.isdisjoint({*_CONTAINERS, "string"}):
            return f"{start} {lark.json(value.standalone())} {end}"
        if not (depth and value.types <= {*_CONTAINERS, "null"}):
            lark.unenforced += value.beyond_type
            return f"{start} {lark.text_ending(self._end(key))}"
        lark.unenforced += value.beyond_structure
        options = [self._members(lark, value, depth)] if "object" in value.types else []
        if "array" in value.types:
            options.append(f"({self._value(lark, value.items, self.item, depth - 1)})*")
        return f"{start} {either(option or literal(' ') + '?' for option in options)} {end}"

    def _anything(self, lark: Lark) -> str:
        """A value of an unlisted key and its end, in which the names of starts and ends need not match."""
        start, end = lark.other_key(self.opening, (), self.middle), literal(self._end(ID))
        text = lark.rule(lark.lexeme(f"({ANY_TEXT} {end}) & ~({start} {ANY_TEXT})"), "[lazy]")
        return lark.named("any_value", f"{text} | ({start} any_value)+ {end}")
