"""Working out how a model writes calls from how its template renders them, so that it needs no code here."""

import json
from collections.abc import Mapping
from dataclasses import replace

from paceline.front.chat.arguments import ArgumentSyntax, AsJson, Tagged
from paceline.front.chat.deltas import join
from paceline.front.chat.derived_replies import Replies, after_question
from paceline.front.chat.formats import CallFormat, Thinking
from paceline.front.chat.markup import TOKEN, beyond, common_start, prefixes, units
from paceline.front.chat.nested import Nested
from paceline.front.chat.parser import Expected, Parser
from paceline.front.chat.probe import (
    FIRST,
    IDS,
    KEY,
    OTHER_KEY,
    OTHER_VALUE,
    QUESTION,
    REASONED,
    RESULT,
    SECOND,
    THOUGHT,
    TOOLS,
    VALUE,
    Probe,
)
from paceline.front.chat.pythonic import AsPython
from paceline.front.chat.wildcards import ID, NAME, TYPE

_ARGUMENTS = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}
_NUMBER = 4711


class UnreadableError(Exception):
    """The template's calls cannot be read. The message completes "its template ..."."""


def derive_calls(probe: Probe, replies: Replies, thinking: Thinking | None) -> CallFormat:
    """Returns a format that is known to read the template's own calls back."""
    before, name, rest = _rendered(probe, _ARGUMENTS).partition(FIRST)
    if not (name and OTHER_VALUE in rest):
        raise UnreadableError("does not show a call with its name and arguments")
    after_name, arguments, tail = _arguments_in(probe, rest)
    between = _between(probe, rest.removesuffix(tail))
    opening = _opening(before, replies, thinking)
    last = after_question(probe(QUESTION, probe.calls(_ARGUMENTS), tools=True, **Replies.AS_LAST))
    if rest.removesuffix(tail) in last:
        tail = common_start(tail, last.partition(rest.removesuffix(tail))[2])
    closing, *later = _closings(tail, between)
    opening, after_name, closing, between, *later = map(
        _generalised, (opening, after_name, closing, between, *later)
    )
    calls = CallFormat(
        "Derived from the template", opening, after_name, arguments, closing, between or None,
        later_closings=tuple(later), trigger=_trigger(opening, replies),
    )  # fmt: skip
    _read_back(probe, calls, before.rpartition(_opening(before, replies, thinking))[0], thinking)
    return calls


def _rendered(probe: Probe, arguments: Mapping[str, object], n_calls: int = 1, **fields: str) -> str:
    """Returns the text from the question's end to the first result."""
    text = probe.round_trip(probe.calls(arguments, n_calls) | fields, enable_thinking=True)
    return after_question(text).partition(RESULT)[0]


def _opening(before: str, replies: Replies, thinking: Thinking | None) -> str:
    """A call opens where it parts from a plain answer, or else where the prompt ends."""
    for other in (replies.before_answer, replies.prompt):
        opening = beyond(before, other)
        if (opening := (opening.rpartition(thinking.end)[2] if thinking else opening).lstrip("\n")).strip():
            return opening
    raise UnreadableError("puts no marker before a call")


def _between(probe: Probe, call: str) -> str:
    """Returns the text from one call's arguments to the next one's name, or "" if only one is shown."""
    between, second, _ = _rendered(probe, _ARGUMENTS, 2).partition(FIRST + call)[2].partition(SECOND)
    return between if second and OTHER_VALUE in _ else ""


def _closings(tail: str, between: str) -> list[str]:
    """Somewhere in the tail is the token that ends the turn, so the answer may end after any part of it."""
    least = common_start(tail, between) if between else TOKEN.split(tail)[0].rstrip()
    return [least, *(text for text in prefixes(tail) if len(text) > len(least))]


def _generalised(marker: str) -> str:
    """Puts wildcards in the place of a call's id and of its number."""
    for call_id in IDS:
        marker = marker.replace(call_id, ID)
    return "".join(ID if unit.isdecimal() else unit for unit in units(marker.replace(FIRST, NAME)))


def _trigger(opening: str, replies: Replies) -> str:
    """Returns the opening's shortest start that has a token and that no other reply has, or else ""."""
    starts = prefixes(opening.partition(ID)[0])
    return next((start for start in starts if TOKEN.search(start) and not replies.contain(start)), "")


def _arguments_in(probe: Probe, text: str) -> tuple[str, ArgumentSyntax, str]:
    """Splits the text after a tool's name into what precedes the arguments, their syntax and the rest."""
    lead, _, rest = text.partition(KEY)
    if (start := lead.rfind("{")) >= 0 and lead[start + 1 :].strip() == '"':
        try:
            return text[:start], AsJson(), text[json.JSONDecoder().raw_decode(text, start)[1] :]
        except ValueError:
            raise UnreadableError("writes arguments that only look like JSON") from None
    middle, _, rest = rest.partition(VALUE)
    gap, _, rest = rest.partition(OTHER_KEY)
    tail = rest.partition(OTHER_VALUE)[2]
    if lead == "(" and middle in ("='", '="'):
        return lead, AsPython(), tail[1:]
    if KEY in gap:
        closing, _, opening = gap.partition(KEY + middle)
        item = _around(probe, [VALUE], middle).removeprefix(opening).removesuffix(middle)
        syntax = Nested(opening, middle, closing, item)
        return lead.removesuffix(opening), syntax, tail.removeprefix(closing + OTHER_KEY + middle)
    closing = common_start(gap, tail)
    if not (closing.strip() and (opening := gap.removeprefix(closing)) and middle):
        raise UnreadableError("does not mark where an argument begins and ends")
    return lead.removesuffix(opening), _tagged(probe, opening, middle, closing), tail.removeprefix(closing)


def _tagged(probe: Probe, opening: str, middle: str, closing: str) -> Tagged:
    tagged = Tagged(opening, middle, closing.removeprefix("\n"), padding="\n" * closing.startswith("\n"))
    for_number = _rendered(probe, {KEY: _NUMBER}).partition(KEY)[2].partition(str(_NUMBER))[0]
    if for_number != middle:
        tagged = replace(tagged, json_middle=for_number.replace("number", TYPE).replace("integer", TYPE))
    awkward = f"{VALUE}<\n{OTHER_VALUE}"
    if quote := _around(probe, awkward, middle):
        unquote = _rendered(probe, {KEY: awkward}).partition(OTHER_VALUE)[2].partition(closing)[0]
        tagged = replace(tagged, quotes=(quote, unquote))
    return tagged


def _around(probe: Probe, value: object, middle: str) -> str:
    """Returns what the template puts between `middle` and the `VALUE` inside this value."""
    return _rendered(probe, {KEY: value}).partition(KEY + middle)[2].partition(VALUE)[0]


def _read_back(probe: Probe, calls: CallFormat, before: str, thinking: Thinking | None) -> None:
    n_calls = 2 if calls.between else 1
    samples = [(_rendered(probe, _ARGUMENTS, n_calls).removeprefix(before), Expected())]
    if thinking and THOUGHT in (reasoned := _rendered(probe, _ARGUMENTS, n_calls, **REASONED)):
        samples.append((reasoned.partition(THOUGHT)[2], Expected(thinking, is_thinking=True)))
    wanted = [(tool.name, _ARGUMENTS) for tool in TOOLS[:n_calls]]
    for text, expected in samples:
        parser = Parser(replace(expected, calls=calls, tools=TOOLS))
        try:
            read = [
                (c.name, json.loads(c.arguments)) for c in join(parser.feed(text) + parser.finish()).calls
            ]
        except ValueError:
            read = []
        if read != wanted:
            raise UnreadableError("writes calls that could not be read back")
