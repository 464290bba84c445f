"""Where later prompts are likely to part from a chat's. Its messages are looked for, not rendered again."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from paceline.front.chat.conversation import Message, Tool

# All but the last two are in characters.
_SAMPLE = 64  # of a message's text, by which it is known
_OPENER = 6  # of what a template writes before a user's message, as in `[INST]`
_SHORTLY = 2000  # Agents put what changes, such as the folder and its state, at the system prompt's end.
_FAR_APART = 16000
_TOOLS_APART = 500
_MOST_QUESTIONS, _MOST_AMONG_TOOLS = 64, 8

_PLAIN = re.compile(r"[\w ,.:;()-]+")  # No template escapes these.
_YEAR = re.compile(r"\b20[2-9]\d\b")


def forks_in(
    prompt: str, messages: Sequence[Message], tools: Sequence[Tool], before_questions: Sequence[str]
) -> tuple[int, ...]:
    """Returns places in the prompt, in order. Any that the template has made hard to find is left out."""
    questions = [text for one in messages if one["role"] == "user" and (text := one["content"].strip())]
    samples = tuple(question[:_SAMPLE] for question in (*questions[:2], *questions[-_MOST_QUESTIONS:]))
    openers = {text[-_OPENER:] for text in before_questions if text}
    starts = sorted({start for opener in openers for start in _starts(prompt, samples, opener)})
    forks = [*_in_instructions(prompt, messages, starts[0] if starts else None), *starts[-2:]]
    forks += starts[:2]  # An agent may describe its surroundings in the first.
    forks += _spaced(starts, _FAR_APART)
    forks += _among_tools(prompt, tools)
    # A template may rewrite all that follows the user's last message, even a loop of tool calls.
    if starts and prompt.startswith(questions[-1], starts[-1]):
        forks.append(starts[-1] + len(questions[-1]))
    return tuple(sorted(set(forks)))


def _spaced(places: Sequence[int], distance: int) -> list[int]:
    """Returns the first, and each that is at least so far from the last that was taken."""
    taken: list[int] = []
    for place in places:
        if not taken or place - taken[-1] >= distance:
            taken.append(place)
    return taken


def _among_tools(prompt: str, tools: Sequence[Tool]) -> list[int]:
    """A sub-agent lacks a few of its parent's tools, and parts from it at the first of those.

    A tool is found by its description, since its name may be in another's.
    """
    starts, at = [], 0
    for tool in tools:
        sample = _PLAIN.match(tool.description[:_SAMPLE])
        if not sample or (described := prompt.find(sample[0], at)) < 0:
            continue
        if (start := prompt.rfind(tool.name, at, described)) >= 0:
            starts.append(start)
        at = described + len(sample[0])
    return _spaced(starts, _TOOLS_APART)[1 : 1 + _MOST_AMONG_TOOLS]


def _starts(prompt: str, samples: tuple[str, ...], opener: str) -> list[int]:
    """A tool's result may have the same opener, so the text after it is checked too."""
    ends = (found.end() for found in re.finditer(rf"{re.escape(opener)}\s*", prompt))
    return [end for end in ends if prompt.startswith(samples, end)]


def _in_instructions(prompt: str, messages: Sequence[Message], first_question: int | None) -> Iterator[int]:
    """The tools end where the system prompt starts, or else where the first question does."""
    leading = takewhile(lambda one: one["role"] in ("system", "developer"), messages)
    texts = [text for one in leading if (text := one["content"].strip())]
    if not texts or (start := prompt.find(texts[0][:_SAMPLE])) < 0:
        return
    yield start
    if len(texts) > 1 and prompt.startswith(texts[0], start):  # The first is the agent's own, and stays.
        yield start + len(texts[0])
    if (last := prompt.find(texts[-1], start)) < 0:
        return
    end = last + len(texts[-1])
    if first_question is None or first_question < end:
        yield end
    if end - _SHORTLY > start:
        yield end - _SHORTLY
    if years := [found.start() for found in _YEAR.finditer(prompt, start, end)]:
        yield max(start, prompt.rfind("\n", start, years[-1]) + 1)  # Today's date may be on this line.
