"""From an answer's text to its reasoning, content and calls, as it streams."""

from collections.abc import Sequence
from dataclasses import dataclass

from paceline.front.chat.conversation import Tool
from paceline.front.chat.deltas import Arguments, CallStart, Content, Delta, Thought
from paceline.front.chat.formats import CallFormat, Thinking
from paceline.front.chat.parameters import parameters_of
from paceline.front.chat.reader import Reader, Reading
from paceline.front.chat.wildcards import matches


@dataclass(frozen=True)
class Expected:
    """What the parser should expect in an answer. With the defaults, the whole answer is content."""

    thinking: Thinking | None = None
    is_thinking: bool = False  # the prompt has opened the reasoning
    is_continued: bool = False  # the prompt holds the start of the answer's own text
    shows_thinking: bool = False  # the reasoning stays in the content, with its markers
    wrappers: tuple[str, ...] = ()  # markers around the content, which are dropped
    calls: CallFormat | None = None
    tools: Sequence[Tool] = ()
    echo: Sequence[Delta] = ()  # these deltas come before the answer's own
    begun: str = ""  # the start of a call, if the prompt ends with one


class Parser:
    """Parses one answer. Once joined, its deltas do not depend on how the text was split."""

    def __init__(self, expected: Expected) -> None:
        self.expected, self.reader = expected, Reader()
        self.reader.text = expected.begun
        self._deltas = list(expected.echo)
        self._n_calls = 0
        self._reading = self.read()

    def feed(self, text: str) -> list[Delta]:
        self.reader.text += text
        next(self._reading, None)
        deltas, self._deltas = self._deltas, []
        return deltas

    def finish(self) -> list[Delta]:
        """Ends the text, and returns the deltas that were held back."""
        self.reader.has_ended = True
        return self.feed("")

    def read(self) -> Reading[None]:
        if self.expected.thinking:
            yield from self._read_thinking(self.expected.thinking)
        calls, wrappers = self.expected.calls, self.expected.wrappers
        openings = [gap + one for one in (calls.openings if calls else ()) for gap in ("\n\n", "\n", "")]
        while marker := (yield from self.reader.until(*openings, *wrappers, sink=self.content)):
            if calls and not (marker in wrappers and marker not in openings):
                yield from self._read_calls(calls, marker)

    def content(self, text: str) -> None:
        self._deltas += [Content(text)] if text else []

    def thought(self, text: str) -> None:
        self._deltas += [Content(text) if self.expected.shows_thinking else Thought(text)] if text else []

    def marker(self, text: str) -> None:
        """Takes a reasoning marker or the space beside one, which is content only if reasoning is shown."""
        self.content(text if self.expected.shows_thinking else "")

    def start_call(self, name: str) -> None:
        self._deltas.append(CallStart(self._n_calls, name))
        self._n_calls += 1

    def arguments(self, text: str) -> None:
        self._deltas += [Arguments(self._n_calls - 1, text)] if text else []

    def _read_thinking(self, thinking: Thinking) -> Reading[None]:
        reader, calls = self.reader, self.expected.calls
        if not self.expected.is_continued:
            start = thinking.start
            if not (self.expected.is_thinking or (yield from reader.one_of(start, "\n" + start))):
                return
            self.marker(start)
            yield from reader.space(self.marker)
        calling = (calls.opening,) if calls and calls.ends_reasoning else ()
        ends = [gap + end for end in (thinking.end, *calling) for gap in ("\n", "")]
        end = (yield from reader.until(*ends, sink=self.thought)) or ""
        if end.endswith(calling):
            reader.text = end + reader.text
        else:
            self.marker(end)
            following = (*self.expected.wrappers, *(calls.openings if calls else ()))
            if not (yield from reader.peek(*(one for one in following if one.startswith(" ")))):
                yield from reader.space(self.marker)

    def _read_calls(self, calls: CallFormat, opening: str) -> Reading[None]:
        """Reads the calls after an opening. Text that turns out not to be a call becomes content."""
        ends, before = (*calls.closings, *calls.betweens), opening
        while tool := (yield from self._read_heading(calls)):
            self.start_call(tool.name)
            yield from calls.arguments.read(self.reader, parameters_of(tool.parameters), self.arguments)
            end = yield from self.reader.one_of(*ends)
            if end is None:
                if self.reader.has_ended:  # the answer was cut off, and at most part of a marker is left
                    self.reader.text = ""
                return
            self.arguments(calls.arguments.last)
            if not any(matches(between, end) for between in calls.betweens):
                yield from self.reader.space()
                if calls.later_closings:  # The grammar allows nothing more, but for a part of one of those.
                    yield from self.reader.until(sink=len)
                return
            before = end.removeprefix(calls.closing)
        self.content("" if before in self.expected.wrappers else before)

    def _read_heading(self, calls: CallFormat) -> Reading[Tool | None]:
        tools = {calls.heading(tool.name): tool for tool in self.expected.tools}
        text = yield from self.reader.one_of(*tools)
        if not text:
            return None
        return tools.get(text) or next(tool for heading, tool in tools.items() if matches(heading, text))
