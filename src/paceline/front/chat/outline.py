"""Finding where each of a chat's messages ends in its prompt, so as to say which one has changed."""

import re
from collections.abc import Iterator, Sequence

from paceline.core.reuse import OTHER_ROLE, ROLES, TOOLS, Outline
from paceline.front.chat.arguments import to_json
from paceline.front.chat.conversation import Message, Tool

# All but the last are in characters.
_SAMPLE = 48  # of a text's end, by which it is known
_NEAR = 512  # more than a template writes between two texts of one message
_LEAD = 8  # of the template's text before a message, in which that message's first token may begin
_TRAIL = 4  # of the template's text after a message, which may agree with text that the message has lost
_MOST_MISSES = 32  # Each costs a search of the whole prompt.

_ESCAPED = re.compile(r'["\\\x00-\x1f]')  # A template may write a text as JSON.


def outline_of(prompt: str, messages: Sequence[Message], tools: Sequence[Tool]) -> Outline:
    """Takes messages from `with_calls_read`.

    It goes from the last to the first, or a short question would be found within a tool's description.
    """
    reader, parts = _BackwardReader(prompt), list[tuple[int, str]]()
    names = [tool.name for tool in (*tools[:1], *tools[-1:])]
    first_gap_with_tools: tuple[int, int] | None = None
    for message in reversed(messages):
        next_start = reader.at
        before_next = max(next_start - _LEAD, 0)
        ends = [reader.pass_over(text) for text in _texts_from_last(message)]
        ends.append(reader.pass_over(str(message.get("reasoning_content") or ""), may_be_dropped=True))
        end = max(filter(None, ends), default=reader.at)
        if _has_all(prompt, names, end, next_start):
            first_gap_with_tools = len(parts), max(before_next, end)
        elif message.get("tool_calls"):  # Arguments that are not text may follow.
            end = max(before_next, end)
        else:
            end = max(min(end + _TRAIL, next_start - 1), end)
        parts.append((end, message["role"] if message["role"] in ROLES else OTHER_ROLE))
    if _has_all(prompt, names, 0, reader.at):
        first_gap_with_tools = len(parts), max(reader.at - _LEAD, 0)
    if first_gap_with_tools:
        index, end = first_gap_with_tools
        parts.insert(index, (end, TOOLS))
    return Outline(*zip(*reversed(parts), strict=True))


class _BackwardReader:
    def __init__(self, prompt: str) -> None:
        self.at, self._prompt, self._n_misses = len(prompt), prompt, 0

    def pass_over(self, text: str, *, may_be_dropped: bool = False) -> int | None:
        """Goes back to the start of the text, and returns its end. Stays where it is if there is none."""
        if not (text := text.strip()):
            return None
        tail = text[-_SAMPLE:]
        sample = max(_ESCAPED.split(tail), key=len)
        is_near = may_be_dropped or self._n_misses >= _MOST_MISSES
        if (found := self._prompt.rfind(sample, max(self.at - _NEAR, 0) if is_near else 0, self.at)) < 0:
            self._n_misses += not is_near
            return None
        rest = tail[tail.rfind(sample) :]
        escaped = to_json(rest)[1:-1]
        end = min(found + len(escaped if self._prompt.startswith(escaped, found) else rest), self.at)
        self.at = max(end - len(text), 0)
        return end


def _texts_from_last(message: Message) -> Iterator[str]:
    for call in reversed(message.get("tool_calls", ())):
        function = call["function"]
        yield from (value for value in reversed(function["arguments"].values()) if isinstance(value, str))
        yield function["name"]
    yield message["content"]


def _has_all(prompt: str, names: Sequence[str], start: int, stop: int) -> bool:
    return bool(names) and all(prompt.find(name, start, stop) >= 0 for name in names)
