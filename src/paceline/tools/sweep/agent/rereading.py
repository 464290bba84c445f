"""Which of a prompt's tokens are new, so that no cache could have spared the client their wait."""

import hashlib
import json
from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from paceline.tools.sweep.agent.sessions import Json

_OTHER_TEXT = "\N{REFERENCE MARK}"


class Novelty:
    """Follows a session's requests. `tokens_of` gives the prompt that the server makes of a body."""

    def __init__(self, tokens_of: Callable[[Json], Sequence[int]]) -> None:
        self._tokens_of, self._prompts, self._histories = tokens_of, _Seen(), _Seen()

    def count_new(self, body: Json, reply: Json | None = None, n_written: int = 0) -> int:
        """Returns the tokens of the new messages, and of whatever follows a change by the client.

        A message that was sent before is not new, even if the template now writes it in another way.
        Nor is `reply`, of `n_written` tokens, when a later request brings it back.
        """
        tokens, history = self._tokens_of(body), _history_of(body)
        n_old, _ = self._prompts.longest_start(tokens)
        n_same, n_held = self._histories.longest_start(history)
        if n_same and n_old < n_held:
            n_old = max(n_old, min(n_held, self._n_before(body, n_same - 1, tokens)))
        # A reply's last token is written, but no pass has read it. A prompt's last one is always read.
        self._histories.add(
            [*history, *([_digest(reply)] if reply else [])], len(tokens) + max(0, n_written - 1)
        )
        self._prompts.add(tokens, len(tokens))
        return max(1, len(tokens) - n_old)

    def _n_before(self, body: Json, index: int, tokens: Sequence[int]) -> int:
        """Returns how many tokens precede a message's text, by seeing where another text would differ."""
        messages = [*body["messages"]]
        if index == len(messages):
            return len(tokens)
        fields = ["content", "reasoning_content"] if messages[index]["role"] == "assistant" else ["content"]
        messages[index] = messages[index] | dict.fromkeys(fields, _OTHER_TEXT)
        return _n_common(tokens, self._tokens_of(body | {"messages": messages}))


class _Seen:
    """Sequences in order, so that the one with most of another's start is a neighbour of it."""

    def __init__(self) -> None:
        self._entries: list[tuple[array[int], int]] = []

    def add(self, sequence: Iterable[int], n_tokens: int) -> None:
        insort(self._entries, (array("q", sequence), n_tokens))

    def longest_start(self, sequence: Sequence[int]) -> tuple[int, int]:
        """Returns the longest common start's length, and the `n_tokens` of a sequence that has it."""
        at = bisect_left(self._entries, array("q", sequence), key=itemgetter(0))
        neighbours = self._entries[max(0, at - 1) : at + 1]
        return max(((_n_common(sequence, seen), n_tokens) for seen, n_tokens in neighbours), default=(0, 0))


def _history_of(body: Json) -> list[int]:
    """Returns a number for the tools and the template's settings, and then one for each message."""
    settings = [body.get(name) for name in ("tools", "chat_template_kwargs", "reasoning_effort")]
    return list(map(_digest, (settings, *body["messages"])))


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:7])


def _n_common(one: Sequence[int], other: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
