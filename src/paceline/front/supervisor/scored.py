"""A prompt's tokens with their log-probabilities, of which one request may have millions."""

import marshal
from array import array
from collections.abc import Iterable, Sequence
from typing import overload

from paceline.core.events import Logprob, Logprobs, Scored, Token


class ScoredPrompt(Sequence[Token]):
    """Keeps each token as one string of bytes, which takes a tenth of the memory of its objects."""

    def __init__(self, items: Iterable[bytes | Token] = ()) -> None:
        self._items = list(items)

    def record(self, event: Scored) -> None:
        self._items[event.start :] = map(_packed, event.tokens)

    def followed_by(self, answer: Iterable[Token]) -> Sequence[Token]:
        return ScoredPrompt([*self._items, *answer])

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, at: int) -> Token: ...

    @overload
    def __getitem__(self, at: slice) -> Sequence[Token]: ...

    def __getitem__(self, at: int | slice) -> Token | Sequence[Token]:
        return ScoredPrompt(self._items[at]) if isinstance(at, slice) else _unpacked(self._items[at])


def _packed(token: Token) -> bytes | Token:
    if not (token.logprob and isinstance(top := token.top_logprobs, Logprobs)):
        return token
    return marshal.dumps((token.text, *token.logprob, top.tokens, top.pieces, top.ends, top.values))


def _unpacked(item: bytes | Token) -> Token:
    if isinstance(item, Token):
        return item
    text, token, piece, value, rivals, pieces, ends, values = marshal.loads(item)
    top = Logprobs(array("i", rivals), pieces, array("i", ends), array("d", values))
    return Token(token, text, Logprob(token, piece, value), top)
