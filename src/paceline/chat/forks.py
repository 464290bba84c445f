"""Where later prompts are likely to part from a chat's. Its messages are looked for, not rendered again."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from paceline.chat.conversation import Message

# All but the last are in characters.
_SAMPLE = 64  # of a message's text, by which it is known
_OPENER = 6  # of what a template writes before a user's message, as in `[INST]`
_SHORTLY = 2000  # Agents put what changes, such as the folder and its state, at the system prompt's end.
_FAR_APART = 16000
_MOST_QUESTIONS = 64

_YEAR = re.compile(r"\b20[2-9]\d\b")


def forks_in(prompt: str, messages: Sequence[Message], before_questions: Sequence[str]) -> tuple[int, ...]:
    """Returns places in the prompt, in order. Any that the template has made hard to find is left out."""
    questions = [text for one in messages if one["role"] == "user" and (text := one["content"].strip())]
    samples = tuple(question[:_SAMPLE] for question in (*questions[:1], *questions[-_MOST_QUESTIONS:]))
    openers = {text[-_OPENER:] for text in before_questions if text}
    starts = sorted({start for opener in openers for start in _starts(prompt, samples, opener)})
    forks = [*_in_instructions(prompt, messages, starts[0] if starts else None), *starts[-2:]]
    previous = -_FAR_APART
    for start in starts:
        if start - previous >= _FAR_APART:
            forks.append(start)
            previous = start
    # A template may rewrite all that follows the user's last message, even a loop of tool calls.
    if starts and prompt.startswith(questions[-1], starts[-1]):
        forks.append(starts[-1] + len(questions[-1]))
    return tuple(sorted(set(forks)))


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
    if (last := prompt.find(texts[-1], start)) < 0:
        return
    end = last + len(texts[-1])
    if first_question is None or first_question < end:
        yield end
    if end - _SHORTLY > start:
        yield end - _SHORTLY
    if years := [found.start() for found in _YEAR.finditer(prompt, start, end)]:
        yield max(start, prompt.rfind("\n", start, years[-1]) + 1)  # Today's date may be on this line.
