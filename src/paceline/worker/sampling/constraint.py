"""Which tokens may come next, given an answer's reasoning, its budget, and a grammar with any triggers."""

import codecs
from collections.abc import Sequence
from copy import copy
from enum import Enum, auto

import numpy as np
import regex

from paceline.core.errors import ComputeError, RequestError
from paceline.core.requests import Generate, Reasoning
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.grammar import Mask, Matcher, compile_grammar, text_opening_with

_LONGEST_CHARACTER = 4  # bytes
_LONGEST_TRIGGERING = 1024  # a trigger sees this many of the latest bytes, unless it is anchored to the start
_TRIGGER_SECONDS = 0.25


class Phase(Enum):
    OPENING = auto()  # the text so far may begin either the reasoning's start marker or the grammar's text
    STARTING = auto()  # no grammar applies, and the text may yet open reasoning that can only come first
    REASONING = auto()
    FREE = auto()  # no grammar applies until a trigger matches or the reasoning starts
    BOUND = auto()  # the grammar applies
    OVER = auto()  # an end token has come, or a token that was not allowed


class Markers:
    """Finds where the phase changes. It reads the answer's bytes, since tokens may split a marker."""

    def __init__(self, request: Generate) -> None:
        reasoning = request.reasoning or Reasoning("", "")
        self._start, self._end = reasoning.start.encode(), reasoning.end.encode()
        self._ends_before = reasoning.ends_before.encode()
        if request.reasoning and not self._end:
            raise RequestError("the text that ends the reasoning is empty")
        self._triggers = [_trigger(source) for source in request.grammar.triggers] if request.grammar else []
        self._needs_all_text = any(regex.search(rb"(?<![\[\\])\^|\\A", one.pattern) for one in self._triggers)
        self.outside = Phase.BOUND if request.grammar and not self._triggers else Phase.FREE
        self._recurs, self.first = reasoning.recurs, self.outside
        if reasoning.is_open:
            self.first = Phase.REASONING
        elif self._start and self.outside is Phase.BOUND:
            self.first = Phase.OPENING
        elif self._start and not self._recurs:
            self.first = Phase.STARTING

    def read(self, phase: Phase, text: bytes) -> tuple[Phase, bytes]:
        """Returns the phase after `text`, and the end of `text` that still matters.

        If the phase is `BOUND`, that end is the text which the grammar must take.
        """
        if phase is Phase.REASONING:
            thought, ended, rest = text.partition(self._end)
            if self._ends_before and (at := thought.find(self._ends_before)) >= 0:
                return self.read(self.outside, text[at:])
            if ended:
                return self.read(self.outside, rest)
            return phase, text[-max(len(self._end), len(self._ends_before), _LONGEST_CHARACTER) :]
        if phase is Phase.OPENING:
            if text.startswith(self._start):
                return self.read(Phase.REASONING, text.removeprefix(self._start))
            return (phase if self._start.startswith(text) else Phase.BOUND), text
        if phase is Phase.STARTING:
            if (bare := text.removeprefix(b"\n")).startswith(self._start):
                return self.read(Phase.REASONING, bare.removeprefix(self._start))
            return (phase, text) if self._start.startswith(bare) else self._read_free(text)
        return self._read_free(text) if phase is Phase.FREE else (phase, text)

    def _read_free(self, text: bytes) -> tuple[Phase, bytes]:
        before, started, rest = (
            text.partition(self._start) if self._start and self._recurs else (text, b"", b"")
        )
        try:
            found = [trigger.search(before, timeout=_TRIGGER_SECONDS) for trigger in self._triggers]
        except TimeoutError:
            raise ComputeError("a trigger of the grammar takes too long to match") from None
        if matches := [match for match in found if match]:
            return Phase.BOUND, text[min(map(_bound_from, matches)) :]
        if started:
            return self.read(Phase.REASONING, rest)
        return Phase.FREE, text if self._needs_all_text else text[-_LONGEST_TRIGGERING:]


def _trigger(source: str) -> regex.Pattern[bytes]:
    try:
        return regex.compile(source.encode())
    except (regex.error, OverflowError, RecursionError) as error:
        raise RequestError(f"the grammar's trigger {source!r} is not a regular expression: {error}") from None


def _bound_from(match: regex.Match[bytes]) -> int:
    return match.start(next((number for number, text in enumerate(match.groups(), 1) if text), 0))


class Constraint:
    """Limits an answer's tokens. Its state follows from the tokens given to `advance`.

    While `forced` holds any tokens, they must come next.
    """

    def __init__(self, request: Generate, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._markers = vocabulary, Markers(request)
        self._matcher = self._opener = self._spare_matcher = None
        if request.grammar:
            self._matcher = compile_grammar(
                request.grammar,
                vocabulary,
                preserved_tokens(request, vocabulary),
                after_reasoning=request.reasoning is not None,
            )
            self._spare_matcher = self._matcher.fork()
        self._budget, self._closing = None, []
        if reasoning := request.reasoning:
            if self._markers.first is Phase.OPENING:
                self._opener = text_opening_with(reasoning.start, vocabulary)
            closing = (reasoning.message + reasoning.end).partition(reasoning.end)[0] + reasoning.end
            self._budget, self._closing = reasoning.budget, vocabulary.tokenize((closing,), add_special=False)
        self.forced: Sequence[int] = ()
        self._phase, self._text, self._n_reasoned = Phase.OVER, b"", 0
        self._lookahead: Constraint | None = None
        self._lookahead_tokens: list[int] = []
        written = request.grammar.written if request.grammar else ""
        self._enter(*self._markers.read(self._markers.first, written.encode()))
        if self._phase is Phase.OVER:
            raise RequestError("the message that is to be continued does not follow the grammar")

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The parts of the request's schemas that its grammar lacks."""
        return self._matcher.unenforced if self._matcher else ()

    @property
    def binds(self) -> bool:
        """Whether a `mask` applies now. If not, the constraint refuses only an occasional token."""
        return self._phase not in (Phase.FREE, Phase.STARTING, Phase.REASONING)

    def allows(self, token: int) -> bool:
        if self.forced:
            return token == self.forced[0]
        if self._phase is Phase.BOUND:
            return self._grammar.allows(token)
        if self._phase is Phase.OVER:
            return False
        if self._phase is Phase.OPENING:
            return any(matcher.allows(token) for matcher in self._openings) and self._allows_grammar_start(
                token
            )
        if token in self._vocabulary.ends:
            return self._markers.outside is Phase.FREE
        return self._allows_grammar_start(token)

    def mask(self) -> Mask:
        """Returns a mask outside which no token is allowed."""
        if self._phase is Phase.BOUND:
            return self._grammar.mask()
        masks = [matcher.mask() for matcher in self._openings] if self._phase is Phase.OPENING else []
        return np.logical_or.reduce(masks) if masks else np.zeros(self._vocabulary.size, np.bool_)

    def advance(self, token: int) -> None:
        self._lookahead = None
        forced, self.forced = self.forced, self.forced[1:]
        if token in self._vocabulary.ends or (forced and token != forced[0]):
            self._enter(Phase.OVER, b"")
        elif self._phase is Phase.BOUND:
            self._go_on(self._grammar.take([token]))
        elif not forced:
            self._n_reasoned += 1
            self._enter(*self._after(token))
        elif not self.forced:
            self._enter(*self._markers.read(self._markers.outside, b""))

    def after(self, draft: Sequence[int]) -> "Constraint":
        """Returns the constraint as it would be after `draft`, which is valid until the next call.

        Looking ahead in this way cannot change a real pick.
        """
        if not draft:
            return self
        if not self._lookahead or list(draft[: len(self._lookahead_tokens)]) != self._lookahead_tokens:
            self._lookahead, self._lookahead_tokens = copy(self), []
            if self._spare_matcher:
                self._spare_matcher.rejoin(self._grammar)
                self._lookahead._matcher = self._spare_matcher
        for token in draft[len(self._lookahead_tokens) :]:
            self._lookahead.advance(token)
            self._lookahead_tokens.append(token)
        return self._lookahead

    @property
    def _grammar(self) -> Matcher:
        assert self._matcher
        return self._matcher

    def _after(self, token: int) -> tuple[Phase, bytes]:
        return self._markers.read(self._phase, self._text + self._vocabulary.piece(token))

    def _allows_grammar_start(self, token: int) -> bool:
        """Returns false only if the token makes the grammar apply, with text that the grammar refuses."""
        if token in self._vocabulary.ends:
            return True
        phase, text = self._after(token)
        return phase is not Phase.BOUND or self._grammar.fork().take_text(text)

    def _enter(self, phase: Phase, text: bytes) -> None:
        if phase is not self._phase:
            self._n_reasoned = 0
        self._phase, self._text, self.forced = phase, text, ()
        if phase is Phase.BOUND:
            self._go_on(self._grammar.take_text(text))
        elif phase is Phase.OPENING:
            assert self._opener
            forks = self._grammar.fork(), self._opener.fork()
            self._openings = [fork for fork in forks if fork.take_text(text)]
        elif phase is Phase.REASONING and self._is_spent():
            self.forced = self._closing

    def _go_on(self, is_allowed: bool) -> None:
        if not is_allowed:
            self._enter(Phase.OVER, b"")
        elif not self.forced:
            self.forced = self._grammar.forced()

    def _is_spent(self) -> bool:
        """Whether the reasoning budget is spent, and the text is not in the middle of a character."""
        if self._budget is None or not 0 <= self._budget <= self._n_reasoned:
            return False
        return codecs.utf_8_decode(self._text, "ignore", False)[1] == len(self._text)


def preserved_tokens(request: Generate, vocabulary: Vocabulary) -> frozenset[int]:
    """Returns the tokens whose text stays in the answer, even if they are control tokens."""
    in_markers = vocabulary.tokenize(request.markers, add_special=False)
    controls = {token for token in in_markers if not vocabulary.piece(token, special=False)}
    return vocabulary.whole_tokens(request.preserved_tokens) | controls


def constraint_for(request: Generate, vocabulary: Vocabulary) -> Constraint | None:
    has_budget = request.reasoning and request.reasoning.budget is not None
    return Constraint(request, vocabulary) if request.grammar or has_budget else None
