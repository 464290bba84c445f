"""A grammar that follows an answer token by token, on llguidance."""

import json
import logging
import re
from collections.abc import Collection, Sequence
from copy import copy

import numpy as np
from llguidance import LLMatcher, LLParserLimits
from numpy.typing import NDArray

from paceline.core.errors import ComputeError, RequestError
from paceline.core.requests import Grammar
from paceline.core.schemas.enforceable import Loosening, rewrite_schemas
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.gbnf import to_lark
from paceline.worker.sampling.time_budget import TimeBudget

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]

# Without this option, llguidance would force tokens itself, and spell a control token out as plain text.
_OPTIONS = '%llguidance {"no_forcing": true}\n'
# llguidance's default limits are too low here. They assume that lexemes have many characters, and that a
# mask is computed for every token, which renews the lexer's allowance of work (its "fuel").
_LIMITS = LLParserLimits(
    step_lexer_fuel=20_000_000, step_max_items=10_000_000, max_items_in_row=50_000, verbose_errors=False
)
_NAMED_TOKEN = re.compile(r"<\[(\d+)\]>")
_FORCED_TOKEN = rb"\xff\[\d+\]"  # how a named token appears among forced bytes


class Matcher:
    """Follows a grammar. `markers` are tokens that stand for their text, even if they are control tokens."""

    def __init__(self, lark: str, vocabulary: Vocabulary, markers: Collection[int]) -> None:
        self._vocabulary, self._tokenizer = vocabulary, vocabulary.for_grammars
        self._inner = LLMatcher(self._tokenizer, lark + "\n" + _OPTIONS, log_level=0, limits=_LIMITS)
        self._time_budget = TimeBudget()  # this matcher's forks share the budget
        with self._time_budget:
            self._inner.compute_bitmask()
        if self._inner.is_error():
            raise RequestError(f"the grammar cannot be used: {self._error()}")
        self.unenforced = tuple(self._inner.get_grammar_warnings())
        markers = {*markers, *map(int, _NAMED_TOKEN.findall(lark))} & {*markers, *vocabulary.hidden}
        self._banned = vocabulary.hidden - markers - vocabulary.ends
        self._banned_ids = np.fromiter(self._banned, np.int64)
        self._markers = {vocabulary.piece(token): token for token in markers - vocabulary.ends}
        texts = sorted(filter(None, self._markers), key=len, reverse=True)
        self._marker = re.compile(b"(%b)" % b"|".join([*map(re.escape, texts), _FORCED_TOKEN]))
        self._marker_starts = {text[:size] for text in texts for size in range(1, len(text))}
        self._longest_marker = len(texts[0]) if texts else 0
        self._taken: list[int] = []
        self._n_followed = 0

    def allows(self, token: int) -> bool:
        if token in self._vocabulary.ends:
            return self._inner.is_accepting()
        with self._time_budget:
            return token not in self._banned and self._inner.validate_tokens([token]) == 1

    def mask(self) -> Mask:
        """Returns what `allows` would say of every token."""
        with self._time_budget:
            bits = np.frombuffer(self._inner.compute_bitmask(), np.uint8)
        if self._inner.is_error():
            raise ComputeError(f"the grammar cannot go on: {self._error()}")
        mask = np.unpackbits(bits, count=self._vocabulary.size, bitorder="little").view(np.bool_)
        mask[self._banned_ids] = False
        return mask

    def take(self, tokens: list[int]) -> bool:
        """Advances over the tokens, and returns whether the grammar allows them all."""
        self._time_budget.earn(len(tokens))
        with self._time_budget:
            n_taken = self._inner.try_consume_tokens(tokens)
        self._taken += tokens[:n_taken]
        return n_taken == len(tokens)

    def take_text(self, text: bytes) -> bool:
        tokens = self._spell(self._marker.split(text)) if b"\xff" not in text else []
        if b"".join(map(self._vocabulary.piece, tokens)) != text:  # a tokenizer may add or drop spaces
            tokens = [token for byte in text for token in self._tokenizer.tokenize_bytes(bytes([byte]))]
        return self.take(tokens)

    def forced(self) -> list[int]:
        """Returns the tokens of the only text that can come next, except any that may join later text."""
        with self._time_budget:
            text = self._inner.compute_ff_bytes()
        if not text:
            return []
        *parts, last = self._marker.split(text)
        starts = range(max(len(last) - self._longest_marker, 0), len(last))
        last = last[: next((at for at in starts if last[at:] in self._marker_starts), len(last))]
        tokens = self._spell(parts) + self._tokenizer.tokenize_partial(last)[0]
        return tokens[: self._inner.validate_tokens(tokens)]

    def fork(self) -> "Matcher":
        """Returns an independent copy, which takes time in proportion to the text so far."""
        fork = copy(self)
        fork._inner, fork._taken = self._inner.deep_copy(), list(self._taken)
        fork._n_followed = len(self._taken)
        return fork

    def rejoin(self, leader: "Matcher") -> None:
        """Catches up with `leader`, from which this was forked. It redoes only their difference."""
        self._inner.rollback(len(self._taken) - self._n_followed)
        del self._taken[self._n_followed :]
        if not self.take(leader._taken[self._n_followed :]) or self._inner.is_error():
            self._inner, self._taken = leader._inner.deep_copy(), list(leader._taken)
        self._n_followed = len(self._taken)

    def _spell(self, parts: Sequence[bytes]) -> list[int]:
        """Tokenizes `parts`, which are plain text and markers by turns."""
        tokens: list[int] = []
        for index, part in enumerate(parts):
            if index % 2 == 0:
                tokens += self._tokenizer.tokenize_bytes(part)
            else:
                tokens.append(self._markers[part] if part in self._markers else int(part[2:-1]))
        return tokens

    def _error(self) -> str:
        """Returns the error without its quotes of the grammar, which may not be the client's own text."""
        reason = re.split(r"\n\s*(?:\d+ \||<non-verbose/>)", self._inner.get_error())[0]
        return " ".join(reason.replace("NoExtensionBias", "it allows no token").split())[:500]


def compile_grammar(
    grammar: Grammar, vocabulary: Vocabulary, markers: Collection[int], *, after_reasoning: bool
) -> Matcher:
    try:
        return _least_loosened(_lark(grammar, vocabulary, after_reasoning), grammar, vocabulary, markers)
    except RecursionError:
        raise RequestError("the grammar cannot be used: it is nested too deeply") from None
    except ComputeError as error:
        raise RequestError(str(error)) from None
    except ValueError as error:
        raise RequestError(f"the grammar cannot be used: {error}") from None


def _least_loosened(lark: str, grammar: Grammar, vocabulary: Vocabulary, markers: Collection[int]) -> Matcher:
    """Gives up as little of the grammar's schemas as it takes. If nothing helps, raises the first error."""
    failures: dict[str, RequestError | ComputeError] = {}  # by the text that was tried
    for loosening in Loosening:
        dropped: list[str] = []
        source = rewrite_schemas(lark, loosening, dropped.append)
        if source in failures:
            continue
        try:
            matcher = Matcher(source, vocabulary, markers)
        except (RequestError, ComputeError) as error:
            if grammar.kind == "json_schema" and not failures:
                from paceline.core.schemas.validity import (
                    require_valid,  # It is slow to import, and seldom needed.
                )

                require_valid(json.loads(grammar.source))
            failures[source] = error
            continue
        matcher.unenforced = tuple(dict.fromkeys([*dropped, *matcher.unenforced]))
        if matcher.unenforced:
            log.warning("Parts of a schema are not enforced: %.500s", "; ".join(matcher.unenforced))
        return matcher
    raise next(iter(failures.values()))


def text_opening_with(start: str, vocabulary: Vocabulary) -> Matcher:
    lark = f"start: TEXT\nTEXT: {json.dumps(start, ensure_ascii=False)} /(?s:.*)/"
    return Matcher(lark, vocabulary, vocabulary.hidden.intersection(_tokens(start, vocabulary)))


def _tokens(text: str, vocabulary: Vocabulary) -> list[int]:
    return vocabulary.tokenize((text,), add_special=False)


def _lark(grammar: Grammar, vocabulary: Vocabulary, after_reasoning: bool) -> str:
    if grammar.kind == "json_schema":
        schema = json.loads(grammar.source)
        gap = r"/[ \n]{1,4}/?" if after_reasoning else ""
        return (
            f"start: {gap} value\nvalue: %json {json.dumps({'type': 'object'} if schema == {} else schema)}"
        )
    if grammar.kind == "lark" or grammar.source.startswith("%llguidance"):
        return grammar.source
    return to_lark(grammar.source, vocabulary)
