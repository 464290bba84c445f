"""One request in the worker: its tokens, its counters, and when it ends."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence

from paceline.core.errors import ContextExceededError, RequestError
from paceline.core.events import Finished, Logprob, Logprobs, Origin, StopReason, Token, Usage
from paceline.core.requests import Generate, Prompt, SoFar
from paceline.drafting.draft import DraftState
from paceline.drafting.speculator import Proposed
from paceline.engine.text import Indentation, TextStream
from paceline.engine.verification import accept
from paceline.native.passes import Logits, on_host
from paceline.native.vocabulary import Vocabulary
from paceline.prompt_cache.prefix import Prefix
from paceline.sampling.constraint import preserved_tokens
from paceline.sampling.sampler import Sampler, log_probabilities

_ALWAYS_COUNTED = 2**18  # tokens
_LEAST_TO_SHIFT = 4  # tokens of the context that `n_keep` cannot claim

_Scores = Sequence[tuple[int, float]]  # the log-probabilities of a pick and then of its rivals, if asked for
_Details = tuple[_Scores, float | None]  # those, and the steering after the pick


class Job:
    """It holds nothing of a slot's, so it can lose one and go on in another.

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
        self.tokens = _prompt_tokens(request.prompt, vocabulary, context_size)  # the prompt, then the answer
        self.n_prompt = len(self.tokens)
        self.prompt_text = "".join(
            part if isinstance(part, str) else vocabulary.piece(part).decode(errors="replace")
            for part in request.prompt
        )
        self.sampler = Sampler.of(request, self.tokens, vocabulary, context_size)
        self.draft_state = DraftState(self.sampler)
        self.stop: StopReason | None = None
        self.forks: Sequence[int] = ()  # lengths of the prompt that later prompts are known to share
        self.n_cached = self.n_generated = 0
        wanted = sys.maxsize if request.max_tokens is None else request.max_tokens
        self._max_tokens = wanted if may_shift else min(wanted, context_size - self.n_prompt)
        self._text, self._indentation = TextStream(request.stop), Indentation(request.min_indent)
        self._preserved = preserved_tokens(request, vocabulary)
        self._n_drafts = self._n_drafted = 0
        self._accepted: list[int] = []
        self._started: float | None = None
        self._first_token: float | None = None
        if request.so_far:
            self._replay(request.so_far)

    @property
    def room(self) -> int:
        """How many more tokens it may have, before its end or the context's."""
        return min(self._max_tokens - self.n_generated, self._context_size - len(self.tokens))

    def common_length(self, prefix: Prefix) -> int:
        """How many of its first tokens the prefix holds, or 0 if the request declines the prompt cache."""
        request = self.request
        return prefix.common_length(self.tokens, request.adapter_scales or ()) if request.cache_prompt else 0

    def start(self, n_cached: int) -> None:
        if self._started is None:
            self._started, self.n_cached = time.perf_counter(), n_cached

    def shift(self) -> range:
        """If the context is full, drop a span of `tokens` in place, and return it."""
        if len(self.tokens) < self._context_size:
            return range(0)
        n_keep = self.n_prompt if self.request.n_keep < 0 else self.request.n_keep
        n_keep = max(0, min(n_keep + self._vocabulary.adds_bos, self._context_size - _LEAST_TO_SHIFT))
        n_left = len(self.tokens) - 1 - n_keep  # the last token is not in the cache yet
        span = range(n_keep, n_keep + max(1, min(self.request.n_discard or n_left // 2, n_left - 1)))
        self.sampler.shift(self.tokens, len(span))
        del self.tokens[span.start : span.stop]
        self.draft_state = DraftState(self.sampler)
        return span

    def advance(self, logits: Iterable[Logits], draft: Proposed) -> list[Token]:
        """Take the tokens that the target accepts. `logits` has one row more than `draft` has tokens."""
        if self._max_tokens == 0:
            self.stop = StopReason.LIMIT
            return []
        self._first_token = self._first_token or time.perf_counter()
        details: list[_Details] = []
        tokens = accept(draft.tokens, self._picks(logits, details))
        return self._emit(tokens, details, draft)

    def finish(self) -> Finished:
        is_full = self.stop is StopReason.LIMIT and len(self.tokens) == self._context_size
        truncated = is_full or len(self.tokens) < self.n_prompt + self.n_generated
        reason = self.stop or StopReason.CANCELLED
        return Finished(reason, self._text.stop_string or "", truncated, self._usage())

    def _replay(self, so_far: SoFar) -> None:
        """Take up an answer's earlier tokens. Their text has been sent, except what `_text` holds back."""
        for token in so_far.tokens:
            self.tokens.append(token)
            self._spell(token)
            self.shift()
        self._first_token = time.perf_counter() - so_far.generation_s
        self._started, self.n_cached = self._first_token - so_far.prompt_s, so_far.n_cached

    def _usage(self) -> Usage:
        now = time.perf_counter()
        first_token = self._first_token or now
        return Usage(
            n_prompt=self.n_prompt,
            n_cached=self.n_cached,
            n_generated=self.n_generated,
            prompt_ms=1000 * (first_token - (self._started or now)),
            generation_ms=1000 * (now - first_token),
            n_drafts=self._n_drafts,
            n_drafted=self._n_drafted,
            accepted_by_position=tuple(self._accepted),
        )

    def _picks(self, logits: Iterable[Logits], details: list[_Details]) -> Iterator[int]:
        """Pick from one row after another. Each pick joins `tokens`, since the next depends on it."""
        for row in logits:
            token, logprobs = self._pick(row)
            self.tokens.append(token)
            details.append((logprobs, self.sampler.steering))
            yield token
            if token in self._vocabulary.ends:
                return

    def _emit(self, tokens: Sequence[int], details: Sequence[_Details], proposed: Proposed) -> list[Token]:
        """Make the events of accepted tokens. Those after the end of the answer's text are dropped again."""
        draft, origins, events = proposed.tokens, proposed.origins, []
        self._n_drafts += bool(draft)
        self._n_drafted += len(draft)
        self._accepted += [0] * (len(draft) - len(self._accepted))
        for place, (token, (logprobs, steering)) in enumerate(zip(tokens, details, strict=True)):
            if was_drafted := place < len(draft) and token == draft[place]:
                self._accepted[place] += 1
            origin, text = origins[place] if was_drafted else Origin.TARGET, self._spell(token)
            usage = self._usage() if self.request.reports_usage else None
            events.append(Token(token, text, *self._logprobs(logprobs), origin, usage, steering))
            if self.stop:
                del self.tokens[len(self.tokens) - len(tokens) + len(events) :]
                break
        return events

    def _pick(self, logits: Logits) -> tuple[int, _Scores]:
        if (count := self.request.top_logprobs) is None:
            return self.sampler.pick(logits, self.tokens), ()
        if self.request.post_sampling_probs:
            pairs = self.sampler.pick_with_chances(logits, self.tokens, count)
        else:
            row = on_host(logits)
            pairs = log_probabilities(row, self.sampler.pick(row, self.tokens), count)
        return pairs[0][0], pairs

    def _logprobs(self, scores: _Scores) -> tuple[Logprob | None, Logprobs | tuple[()]]:
        if not scores:
            return None, ()
        (token, value), *rivals = scores
        pieces = [self._piece(rival) for rival, _ in rivals]
        return Logprob(token, self._piece(token), value), Logprobs.of(rivals, pieces)

    def _spell(self, token: int) -> str:
        """Count a token, see whether it ends the answer, and return the text that can now be sent."""
        self.n_generated += 1
        if token in self._vocabulary.ends:
            self.stop, piece = StopReason.EOS, self._piece(token) if self.request.shows_special else b""
        else:
            piece = self._indentation.allowed(whole := self._piece(token))
            if self.n_generated == self._max_tokens or piece != whole or self._is_overdue(piece):
                self.stop = StopReason.LIMIT
        text = self._text.add(piece, last=self.stop is not None)
        if self._text.stop_string:
            self.stop = StopReason.WORD
        return text

    def _piece(self, token: int) -> bytes:
        return self._vocabulary.piece(token, special=self.request.shows_special or token in self._preserved)

    def _is_overdue(self, piece: bytes) -> bool:
        """The time limit ends an answer only at the end of a line."""
        limit = self.request.max_ms
        return limit is not None and b"\n" in piece and self._usage().generation_ms > limit


def _prompt_tokens(prompt: Prompt, vocabulary: Vocabulary, context_size: int) -> list[int]:
    """Of a prompt that is far too long, only the start is tokenized, and its length is an estimate."""
    tokens, n_read = list[int](), 0
    for run in vocabulary.runs(prompt, add_special=True):
        tokens += run.tokens
        n_read += run.size
        if len(tokens) > max(2 * context_size, _ALWAYS_COUNTED):
            size = sum(len(part) if isinstance(part, str) else 1 for part in prompt)
            raise _too_long(len(tokens) * size // n_read, context_size)
    if not tokens:
        raise RequestError("the prompt is empty")
    if len(tokens) >= context_size:
        raise _too_long(len(tokens), context_size)
    return tokens


def _too_long(n_tokens: int, context_size: int) -> ContextExceededError:
    """Agents compact their history if they find llama-server's, Anthropic's or OpenAI's words for this."""
    return ContextExceededError(
        f"request ({n_tokens} tokens) exceeds the available context size ({context_size} tokens), "
        "try increasing it with --ctx-size (context_length_exceeded; "
        f"prompt is too long: {n_tokens} tokens > {context_size - 1} maximum)",
        n_prompt_tokens=n_tokens,
        n_ctx=context_size,
    )
