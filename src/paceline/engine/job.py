"""One request in the worker: its tokens, its counters, and when it ends."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from paceline.core.errors import ContextExceededError, RequestError
from paceline.core.events import Finished, Logprob, Origin, Plan, StopReason, Token, Usage
from paceline.core.requests import Generate, Sampling
from paceline.drafting.draft import Source
from paceline.engine.text import TextStream
from paceline.native.passes import Floats
from paceline.native.vocabulary import Vocabulary
from paceline.sampling.sampler import Sampler, log_probabilities

_LEAST_TO_SHIFT = 4  # tokens of the context that `n_keep` cannot claim


class Job:
    """Holds nothing of a slot's, so it can lose one and go on in another.

    If it `may_shift`, a full context does not end it, and `shift` must be called before the next round.
    """

    def __init__(
        self,
        request_id: int,
        request: Generate,
        vocabulary: Vocabulary,
        context_size: int,
        may_shift: bool = False,
    ) -> None:
        self.id, self.request = request_id, request
        self._vocabulary, self._context_size = vocabulary, context_size
        self.tokens = vocabulary.tokenize(request.prompt, add_special=True)  # the prompt, then the answer
        self.n_prompt = len(self.tokens)
        if not self.tokens:
            raise RequestError("the prompt is empty")
        if self.n_prompt >= context_size:
            raise ContextExceededError(
                f"the prompt has {self.n_prompt} tokens and a slot's context holds {context_size}, answer "
                "included: shorten the prompt, or raise --ctx-size if the model was trained on more",
                n_prompt_tokens=self.n_prompt,
                n_ctx=context_size,
            )
        self.prompt_text = "".join(
            part if isinstance(part, str) else vocabulary.piece(part).decode(errors="replace")
            for part in request.prompt
        )
        self.sampler = Sampler(request.sampling, _biases(request.sampling, vocabulary), self.n_prompt)
        self.source = Source(self.tokens, self.sampler)
        self.plan: Plan | None = None  # the last that the front was told
        self.stop: StopReason | None = None
        self.n_cached = 0
        self.n_generated = 0
        wanted = sys.maxsize if request.max_tokens is None else request.max_tokens
        self._max_tokens = wanted if may_shift else min(wanted, context_size - self.n_prompt)
        self._text = TextStream(request.stop)
        self._n_drafts = self._n_drafted = 0
        self._accepted: list[int] = []
        self._started: float | None = None
        self._first_token: float | None = None

    @property
    def room(self) -> int:
        """How many more tokens it may have, before its end or the context's."""
        return min(self._max_tokens - self.n_generated, self._context_size - len(self.tokens))

    def start(self, n_cached: int) -> None:
        if self._started is None:
            self._started, self.n_cached = time.perf_counter(), n_cached

    def shift(self) -> range:
        """If the context is full, drop a span of `tokens` in place, and return it. `source` is replaced."""
        if len(self.tokens) < self._context_size:
            return range(0)
        n_keep = self.n_prompt if self.request.n_keep < 0 else self.request.n_keep
        n_keep = max(0, min(n_keep + self._vocabulary.adds_bos, self._context_size - _LEAST_TO_SHIFT))
        n_left = len(self.tokens) - 1 - n_keep  # the last token is not in the cache yet
        span = range(n_keep, n_keep + max(1, min(self.request.n_discard or n_left // 2, n_left - 1)))
        self.sampler.shift(self.tokens, len(span))
        del self.tokens[span.start : span.stop]
        self.source = Source(self.tokens, self.sampler)
        return span

    def advance(self, logits: Floats, draft: Sequence[int], origins: Sequence[Origin]) -> list[Token]:
        """Pick a token from each row for as long as the picks agree with `draft`, which has one fewer."""
        if self._max_tokens == 0:
            self.stop = StopReason.LIMIT
            return []
        self._first_token = self._first_token or time.perf_counter()
        self._n_drafts += bool(draft)
        self._n_drafted += len(draft)
        self._accepted += [0] * (len(draft) - len(self._accepted))
        events = []
        for position, (row, drafted) in enumerate(zip_longest(logits, draft)):
            token = self.sampler.pick(row, self.tokens)
            events.append(self._append(token, row, origins[position] if token == drafted else Origin.TARGET))
            if token == drafted:
                self._accepted[position] += 1
            if token != drafted or self.stop:
                break
        return events

    def finish(self) -> Finished:
        now = time.perf_counter()
        first_token = self._first_token or now
        usage = Usage(
            n_prompt=self.n_prompt,
            n_cached=self.n_cached,
            n_generated=self.n_generated,
            prompt_ms=1000 * (first_token - (self._started or now)),
            generation_ms=1000 * (now - first_token),
            n_drafts=self._n_drafts,
            n_drafted=self._n_drafted,
            accepted_by_position=tuple(self._accepted),
        )
        is_full = self.stop is StopReason.LIMIT and len(self.tokens) == self._context_size
        truncated = is_full or len(self.tokens) < self.n_prompt + self.n_generated
        return Finished(self.stop or StopReason.CANCELLED, self._text.stop_string or "", truncated, usage)

    def _append(self, token: int, logits: Floats, origin: Origin) -> Token:
        self.tokens.append(token)
        self.n_generated += 1
        if token in self._vocabulary.ends:
            self.stop, piece = StopReason.EOS, b""
        else:
            self.stop = StopReason.LIMIT if self.n_generated == self._max_tokens else None
            piece = self._vocabulary.piece(token, special=False)
        text = self._text.add(piece, last=self.stop is not None)
        if self._text.stop_string:
            self.stop = StopReason.WORD
        if self.request.top_logprobs is None:
            return Token(token, text, origin=origin)
        own, *others = (
            Logprob(candidate, self._vocabulary.piece(candidate, special=False), value)
            for candidate, value in log_probabilities(logits, token, self.request.top_logprobs)
        )
        return Token(token, text, own, tuple(others), origin)


def _biases(sampling: Sampling, vocabulary: Vocabulary) -> dict[int, float]:
    biases: dict[int, float] = defaultdict(float)
    for what, bias in sampling.logit_bias:
        for token in vocabulary.tokenize((what,), add_special=False, parse_special=False):
            biases[token] += bias
    banned = [*vocabulary.suppressed, *(vocabulary.ends if sampling.ignore_eos else ())]
    return biases | dict.fromkeys(banned, -math.inf)
