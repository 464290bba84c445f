"""Copies whose source has other tokens: a text in another of an agent's formats, or a prediction."""

import codecs
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.agent_formats import escaped, may_be_in_string, unwrapped
from paceline.worker.drafting.copies import Copier, Copy, longest_match
from paceline.worker.planning.acceptance import LONGEST_MATCH

_SHORTEST_MATCH = 4  # tokens; shorter matches take longer to search for, and gain nothing
TOKEN_BYTES = 8  # more than most tokens have
_LEAD_TOKENS = 4  # are tokenized again with a copy, since they can change how it begins
_TAIL_BYTES = 512  # of the text so far, which show whether it is within a string


class Source(NamedTuple):
    text: bytes | bytearray
    is_predicted: bool = False


class TextCopier(Copier):
    """It also matches bytes, and tokenizes only the few that it copies. So a long prompt costs little."""

    def __init__(
        self, vocabulary: Vocabulary, tokens: Sequence[int], prompt_text: str, prediction: str = ""
    ) -> None:
        super().__init__()
        super().read(tokens)
        self._vocabulary, self._n_read, text = vocabulary, len(tokens), prompt_text.encode()
        self._tail, plain = text[-_TAIL_BYTES:], unwrapped(text)
        self._escaped_text = bytearray(escaped(plain + text))
        # The sources for plain text, and for text within a JSON string. Of equal matches, the last wins.
        self._plain, self._escaped = [Source(plain)], [Source(self._escaped_text)]
        if predicted := prediction.encode():
            # After the prompt's tail, it matches from the answer's first token on.
            self._plain.append(Source(self._tail + predicted, is_predicted=True))
            self._escaped.append(Source(escaped(predicted), is_predicted=True))

    def read(self, tokens: Sequence[int]) -> None:
        """What the answer says in plain text, as in its reasoning, may come again in a call's JSON."""
        super().read(tokens)
        new, self._n_read = self._spell(tokens[self._n_read :]), len(tokens)
        self._tail = (self._tail + new)[-_TAIL_BYTES:]
        self._escaped_text += escaped(new)

    def find(self, tokens: Sequence[int], drafted: Sequence[int], count: int) -> Copy:
        """A match of bytes wins unless that of tokens is longer."""
        of_tokens = super().find(tokens, drafted, count)
        last = [*tokens[-LONGEST_MATCH:], *drafted][-LONGEST_MATCH:]
        if len(last) < _SHORTEST_MATCH:
            return of_tokens
        ending, sizes = self._spell(last), self._sizes_of_ends(last)
        best, n_matched = None, max(1, sizes[max(of_tokens.match, _SHORTEST_MATCH)])
        for source in self._sources(drafted):
            n_bytes, start = longest_match(source.text, ending, n_matched)
            if n_bytes:
                best, n_matched = (source, start), n_bytes
        if not best:
            return of_tokens
        (text, is_predicted), start = best
        copied = of_tokens.tokens
        if not (copied and text.startswith(self._spell(copied), start)):
            lead, ahead = self._spell(last[-_LEAD_TOKENS:]), text[start : start + TOKEN_BYTES * (count + 1)]
            copied = self._tokenize(lead, ahead)[:count]
        match = bisect_right(sizes, n_matched) - 1
        return Copy(match, copied, is_predicted=is_predicted) if copied else of_tokens

    def _sources(self, drafted: Sequence[int]) -> Iterator[Source]:
        is_in_string = may_be_in_string(self._tail + self._spell(drafted))
        for plain, in_string in zip(self._plain, self._escaped, strict=True):
            yield from (plain, in_string) if is_in_string else (plain,)

    def _spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._vocabulary.piece, tokens))

    def _tokenize(self, lead: bytes, ahead: bytes | bytearray) -> list[int]:
        """Returns the tokens of `ahead`, or none if one would begin in `lead`, which has been written."""
        text, n_decoded = codecs.utf_8_decode(lead + ahead, "ignore")  # It leaves a character that is cut.
        tokens = self._vocabulary.tokenize((text,), add_special=False)
        sizes = self._sizes_of_ends(tokens)
        n_ahead = n_decoded - len(lead)
        return tokens[len(tokens) - sizes.index(n_ahead) :] if n_ahead in sizes else []

    def _sizes_of_ends(self, tokens: Sequence[int]) -> list[int]:
        """Returns how many bytes the last 0, 1, 2 and more tokens have."""
        return [0, *accumulate(map(len, map(self._vocabulary.piece, reversed(tokens))))]
