"""gpt-oss's answers: a series of messages, each with a header that names its channel and any recipient."""

import re
from collections.abc import Sequence

from paceline.front.chat.arguments import AsJson
from paceline.front.chat.conversation import Tool
from paceline.front.chat.formats import CallFormat, Thinking
from paceline.front.chat.lark import Lark, either, literal
from paceline.front.chat.parameters import parameters_of
from paceline.front.chat.parser import Parser
from paceline.front.chat.reader import Reading

BODY, END, _RECIPIENT = "<|message|>", "<|end|>", " to=functions."
ANALYSIS = Thinking(f"<|channel|>analysis{BODY}", END)
# This is a grammar trigger. The reasoning's own header does not set it off.
BODY_BEGINS = f"(?<={re.escape(BODY)})"

_REST_OF_HEADER = r"/( ?(<\|channel\|>commentary|<\|constrain\|>|json)){0,3} ?<\|message\|>/"


class _Calls(CallFormat):
    @property
    def markers(self) -> tuple[str, ...]:
        return "<|start|>", "<|channel|>", "<|constrain|>", BODY, END

    def triggers(self, tools: Sequence[Tool]) -> tuple[str, ...]:
        return (re.escape(_RECIPIENT),)

    def grammar(self, lark: Lark, tools: Sequence[Tool], *, parallel: bool) -> str:
        arguments = {
            tool.name: self.arguments.grammar(lark, parameters_of(tool.parameters)) for tool in tools
        }
        calls = (f"{literal(name)} {_REST_OF_HEADER} {rule}" for name, rule in arguments.items())
        return f'"<|start|>assistant"? "<|channel|>commentary"? {literal(_RECIPIENT)} {either(calls)}'


HARMONY = _Calls("gpt-oss", _RECIPIENT, f"<|channel|>commentary json{BODY}", AsJson(), "", None)


class HarmonyParser(Parser):
    def read(self) -> Reading[None]:
        header, goes_on = ANALYSIS.start if self.expected.is_thinking else "", None
        if not (self.expected.is_continued or header):
            header, goes_on = yield from self.reader.collect(BODY)
            if not (goes_on or header.startswith(("<|", _RECIPIENT))):
                self.content(header)
        while True:
            yield from self._read_body(header)
            header, goes_on = yield from self.reader.collect(BODY)
            if not goes_on:
                return

    def _read_body(self, header: str) -> Reading[None]:
        if self.expected.calls and (call := re.search(rf"{_RECIPIENT}([^\s<]+)", header)):
            if self.reader.text or not self.reader.has_ended:
                self.start_call(call[1])
                yield from self.reader.until(END, sink=self.arguments)
        elif "<|channel|>analysis" in header:
            self.marker(ANALYSIS.start)
            self.marker((yield from self.reader.until(END, sink=self.thought)) or "")
        else:
            yield from self.reader.until(END, sink=self.content)
