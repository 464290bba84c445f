"""How models write their calls and their reasoning, and the families whose habits are known."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import regex

from paceline.front.chat.arguments import ArgumentSyntax, AsJson, Tagged
from paceline.front.chat.conversation import Tool
from paceline.front.chat.gemma import AsGemma
from paceline.front.chat.lark import Lark, either, literal
from paceline.front.chat.markup import TOKEN
from paceline.front.chat.parameters import parameters_of
from paceline.front.chat.pythonic import AsPython
from paceline.front.chat.wildcards import NAME, pattern_of


@dataclass(frozen=True)
class CallFormat:
    """How a family of models writes tool calls.

    The text is `opening`, a name, `after_name` and the arguments. Each further call follows `between`, and
    `closing` ends the last. These markers may hold wildcards.
    """

    name: str
    opening: str
    after_name: str
    arguments: ArgumentSyntax
    closing: str
    between: str | None  # None if the format allows only one call
    other_openings: tuple[str, ...] = ()  # its models are known to write these by mistake
    ends_reasoning: bool = False  # its models may start a call without closing their reasoning
    later_closings: tuple[str, ...] = ()  # the turn may end with one of these, which go on from `closing`
    trigger: str | None = (
        None  # this start of the opening can only be a call; by default it is any token that is first
    )

    @property
    def openings(self) -> tuple[str, ...]:
        return self.opening, *self.other_openings

    @property
    def closings(self) -> tuple[str, ...]:
        return self.closing, *self.later_closings

    @property
    def betweens(self) -> tuple[str, ...]:
        again = () if self.later_closings else (self.closing + self.opening,)
        return tuple(dict.fromkeys((self.between, *again))) if self.between else ()

    @property
    def markers(self) -> tuple[str, ...]:
        """Texts that hold every control token of the format."""
        return self.write("", {"": ""}), self.between or "", self.closings[-1]

    def heading(self, name: str) -> str:
        return name + self.after_name.replace(NAME, name)

    def write(self, name: str, arguments: Mapping[str, object]) -> str:
        return self.opening + self.heading(name) + self.arguments.write(arguments) + self.closing

    def triggers(self, tools: Sequence[Tool]) -> tuple[str, ...]:
        """Returns the patterns that start the grammar. An opening that could be other text needs a name."""
        names = "|".join(re.escape(tool.name + self.after_name[:1]) for tool in tools)
        named = [f"{pattern_of(opening)}(?:{names})" for opening in self.openings]
        return (re.escape(self._sure_start), *named[1:]) if self._sure_start else tuple(named)

    def unfinished(self, text: str, tools: Sequence[Tool]) -> str:
        """Returns the end of `text` if that is a call which has begun and is not closed, and otherwise ""."""
        _, found, rest = text.rpartition(self._sure_start or self.opening)
        heads = "|".join(pattern_of(self.opening + self.heading(tool.name)) for tool in tools)
        is_call = found and regex.match(heads, found + rest, partial=True)
        is_closed = self.closing and not self.later_closings and self.closing in rest
        return found + rest if is_call and not is_closed else ""

    def grammar(self, lark: Lark, tools: Sequence[Tool], *, parallel: bool) -> str:
        call = lark.rule(either(self._call(lark, tool) for tool in tools))
        more = f"({either(map(literal, self.betweens))} {call})*" if parallel and self.between else ""
        closings = [literal(closing) for closing in self.closings if closing]
        end = either(closings) + "?" * (not self.closing) if closings else ""
        return f"{either(map(literal, self.openings))} {call} {more} {end}"

    @property
    def _sure_start(self) -> str:
        first = TOKEN.match(self.opening)
        return self.trigger if self.trigger is not None else first[0] if first else ""

    def _call(self, lark: Lark, tool: Tool) -> str:
        arguments = self.arguments.grammar(lark, parameters_of(tool.parameters))
        return f"{literal(self.heading(tool.name))} {arguments}"


def _calls(
    name: str, opening: str, after_name: str, arguments: ArgumentSyntax, closing: str, gap: str = "\n"
) -> CallFormat:
    return CallFormat(name, opening, after_name, arguments, closing, closing + gap + opening)


def _within(opening: str, calls: CallFormat, closing: str) -> CallFormat:
    return replace(calls, opening=opening + calls.opening, closing=calls.closing + closing)


def _deepseek(name: str, before_name: str, after_name: str, after_arguments: str, gap: str) -> CallFormat:
    def token(words: str) -> str:
        return "<\uff5c" + "\u2581".join(["tool", *words.split()]) + "\uff5c>"

    opening, after_name = (text.replace("|", token("sep")) for text in (before_name, after_name))
    calls = _calls(
        name, token("call begin") + opening, after_name, AsJson(), after_arguments + token("call end"), gap
    )
    return _within(token("calls begin"), calls, token("calls end"))


def _invocations(name: str, block: str, mark: str, arguments: Tagged) -> CallFormat:
    calls = _calls(name, f'<{mark}invoke name="', '">\n', arguments, f"</{mark}invoke>")
    return _within(f"<{mark}{block}>\n", calls, f"\n</{mark}{block}>")


def _glm(gap: str) -> CallFormat:
    arguments = Tagged("<arg_key>", f"</arg_key>{gap}<arg_value>", f"</arg_value>{gap}")
    return _calls("GLM", "<tool_call>", gap, arguments, "</tool_call>", gap)


def _xml(tag: str) -> CallFormat:
    arguments = Tagged("<parameter=", ">\n", "</parameter>\n", padding="\n")
    calls = _calls("Qwen XML", f"<{tag}>\n<function=", ">\n", arguments, f"</function>\n</{tag}>")
    return replace(calls, other_openings=("<function=",), ends_reasoning=True)


_DSML = "\uff5cDSML\uff5c"
_DSML_ARGUMENTS = Tagged(
    f'<{_DSML}parameter name="', '" string="true">', f"</{_DSML}parameter>\n", json_middle='" string="false">'
)
_LLAMA_OPENINGS = ('{"type": "function", "name": "',)

# This format serves a template that shows no calls, or shows them in a way that cannot be read.
GENERIC = _calls("Qwen JSON", '<tool_call>\n{"name": "', '", "arguments": ', AsJson(), "}\n</tool_call>")

# A template's format is the first of these that matches how it renders a call. Any other is derived from it.
FORMATS = (
    GENERIC,
    _xml("tool_call"),
    _glm("\n"),
    _glm(""),
    _calls("Gemma 4", "<|tool_call>call:", "", AsGemma(), "<tool_call|>", gap=""),
    _deepseek("DeepSeek R1", "function|", "\n```json\n", "\n```", "\n"),
    _deepseek("DeepSeek V3.1", "", "|", "", ""),
    _invocations("DeepSeek V3.2", "function_calls", _DSML, _DSML_ARGUMENTS),
    _invocations("DeepSeek V4", "tool_calls", _DSML, _DSML_ARGUMENTS),
    _invocations("MiniMax M2", "minimax:tool_call", "", Tagged('<parameter name="', '">', "</parameter>\n")),
    _calls("Mistral", "[TOOL_CALLS]", "[ARGS]", AsJson(), "", gap=""),
    CallFormat("Llama 3", '{"name": "', '", "parameters": ', AsJson(), "}", None, _LLAMA_OPENINGS),
)

# These templates never render a call. They are known by the words with which they announce their tools.
_LFM2 = CallFormat("LFM2", "<|tool_call_start|>[", "(", AsPython(), ")]<|tool_call_end|>", "), ")
ANNOUNCED = {
    "<|tool_call|> followed by a JSON list": CallFormat(
        "Granite 3", '<|tool_call|>[{"name": "', '", "arguments": ', AsJson(), "}]", '}, {"name": "'
    ),
    "List of tools: <|tool_list_start|>": _LFM2,
    "List of tools: [": _LFM2,
}


class Thinking(NamedTuple):
    start: str
    end: str


# A template's markers are the first pair of which its source mentions the start or the end, or are derived.
THINKINGS = (
    Thinking("<|channel>thought", "<channel|>"),
    Thinking("[THINK]", "[/THINK]"),
    Thinking("<seed:think>", "</seed:think>"),
    Thinking("<|START_THINKING|>", "<|END_THINKING|>"),
    Thinking("<|inner_prefix|>", "<|inner_suffix|>"),
    Thinking("<think>", "</think>"),
)
