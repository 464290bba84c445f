"""How each family of models writes its calls and its reasoning."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from paceline.chat.arguments import ArgumentSyntax, AsJson, Tagged
from paceline.chat.conversation import Tool
from paceline.chat.gemma import AsGemma
from paceline.chat.lark import Lark, either, literal
from paceline.chat.parameters import parameters_of

_TOKEN = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+]|\uff5cDSML\uff5c")


def tokens_in(*texts: str) -> tuple[str, ...]:
    """Returns the parts of these markers that a vocabulary may have a control token for."""
    return tuple(dict.fromkeys(token for text in texts for token in _TOKEN.findall(text)))


@dataclass(frozen=True)
class CallFormat:
    """How a family of models writes tool calls.

    The text is `opening`, a name, `after_name` and the arguments. Each further call follows `between`, and
    `closing` ends the last.
    """

    name: str
    opening: str
    after_name: str
    arguments: ArgumentSyntax
    closing: str
    between: str | None  # None if the format allows only one call
    other_openings: tuple[str, ...] = ()  # its models are known to write these by mistake
    ends_reasoning: bool = False  # its models may start a call without closing their reasoning

    @property
    def openings(self) -> tuple[str, ...]:
        return self.opening, *self.other_openings

    @property
    def betweens(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.between, self.closing + self.opening))) if self.between else ()

    @property
    def tokens(self) -> tuple[str, ...]:
        return tokens_in(self.write("", "", ""), self.between or "")

    def write(self, name: str, key: str, text: str) -> str:
        """Returns the text of a call with one argument."""
        return self.opening + name + self.after_name + self.arguments.write(key, text) + self.closing

    def triggers(self, tools: Sequence[Tool]) -> tuple[str, ...]:
        """Returns the patterns that start the grammar.

        An opening's first token is enough. An opening that could be ordinary text needs a tool's name too.
        """
        names = "|".join(re.escape(tool.name + self.after_name[:1]) for tool in tools)
        named = [f"{re.escape(opening)}(?:{names})" for opening in self.openings]
        first = _TOKEN.match(self.opening)
        return (re.escape(first[0]), *named[1:]) if first else tuple(named)

    def unfinished(self, text: str, tools: Sequence[Tool]) -> str:
        """Returns the end of `text` if that is a call which has begun and is not closed, and otherwise ""."""
        first = (_TOKEN.match(self.opening) or [self.opening])[0]
        _, found, rest = text.rpartition(first)
        heads, call = (self.opening + tool.name + self.after_name for tool in tools), found + rest
        is_call = found and any(call.startswith(head) or head.startswith(call) for head in heads)
        return call if is_call and not (self.closing and self.closing in rest) else ""

    def grammar(self, lark: Lark, tools: Sequence[Tool], *, parallel: bool) -> str:
        call = lark.rule(either(self._call(lark, tool) for tool in tools))
        more = f"({either(map(literal, self.betweens))} {call})*" if parallel and self.between else ""
        return f"{either(map(literal, self.openings))} {call} {more} {literal(self.closing)}"

    def _call(self, lark: Lark, tool: Tool) -> str:
        arguments = self.arguments.grammar(lark, parameters_of(tool.parameters))
        return f"{literal(tool.name + self.after_name)} {arguments}"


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

# This format serves a template that shows no calls, or shows them in a way that is not listed.
GENERIC = _calls("Qwen JSON", '<tool_call>\n{"name": "', '", "arguments": ', AsJson(), "}\n</tool_call>")

# A template's format is the first of these that matches how it renders a call.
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


class Thinking(NamedTuple):
    start: str
    end: str


# A template's markers are the first pair of which its source mentions the start or the end.
THINKINGS = (
    Thinking("<|channel>thought", "<channel|>"),
    Thinking("[THINK]", "[/THINK]"),
    Thinking("<seed:think>", "</seed:think>"),
    Thinking("<|START_THINKING|>", "<|END_THINKING|>"),
    Thinking("<think>", "</think>"),
)
