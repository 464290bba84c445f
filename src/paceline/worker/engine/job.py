"""One request in the worker: its tokens, its counters, and when it ends."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, starmap
from typing import Any

from paceline.core.errors import RequestError
from paceline.core.events import (
    NO_GAIN,
    Admitted,
    Finished,
    Logprob,
    Logprobs,
    Origin,
    StopReason,
    Token,
    Usage,
)
from paceline.core.media import NATIVE_MARKER, Medium
from paceline.core.requests import Generate, SoFar
from paceline.core.reuse import NO_REUSE, ChatPart, Reuse
from paceline.native.passes import Logits, on_host
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.builder import DraftState
from paceline.worker.drafting.speculator import Draft
from paceline.worker.drafting.text_copies import TOKEN_BYTES, TextCopier
from paceline.worker.engine.prompt import ReadPrompt
from paceline.worker.engine.scoring import PromptScorer
from paceline.worker.engine.text import Indentation, TextStream
from paceline.worker.engine.verification import accept
from paceline.worker.media.store import MediaStore
from paceline.worker.prompt_cache.disk.tier import OnDisk
from paceline.worker.prompt_cache.prefix import Prefix
from paceline.worker.sampling.constraint import preserved_tokens
from paceline.worker.sampling.sampler import Sampler, log_probabilities

_LEAST_TO_SHIFT = 4  # tokens of the context that `n_keep` cannot claim

_Scores = Sequence[tuple[int, float]]  # the log-probabilities of a pick and then of its rivals, if asked for
_Details = tuple[_Scores, float | None]  # those, and the steering after the pick


class Job:
    """It holds nothing of a slot's, so it can lose one and go on in another.

    If it `may_shift`, a full context does not end it, and `shift` must be called before the next round.
    A prompt with media never shifts.
    """

    def __init__(
        self,
        request_id: int,
        request: Generate,
        vocabulary: Vocabulary,
        context_size: int,
        may_shift: bool = False,
        media: MediaStore | None = None,
    ) -> None:
        self.id, self.request = request_id, request
        self._vocabulary, self._context_size = vocabulary, context_size
        owner = request.owner if request.cache_prompt else None
        prompt = ReadPrompt(request.prompt, vocabulary, media, context_size, owner=owner)
        self.tokens = prompt.tokens  # the prompt, then the answer
        self.attachments, self.chunks, self.n_prompt = prompt.attachments, prompt.chunks, len(self.tokens)
        self.prompt_text = "".join(starmap(self._text_of, groupby(request.prompt, type)))
        if self.attachments and request.scores_prompt:
            raise RequestError("a prompt with images or audio has no log-probabilities to echo")
        self.sampler = Sampler.of(request, self.tokens, vocabulary, context_size)
        self.draft_state = self._new_draft_state()
        self._scorer = (
            PromptScorer(self.tokens, request.top_logprobs or 0, vocabulary)
            if request.scores_prompt
            else None
        )
        self.stop: StopReason | None = None
        self._ruler = prompt.ruler
        # These are lengths of the prompt that later ones are likely to share.
        self.forks: Sequence[int] = prompt.ruler.lengths_before(request.forks)
        self.reuse: Reuse | None = None  # as it was when the job first had a slot
        self.on_disk: OnDisk | None = None  # Without it, its text is neither read from the disk nor written.
        self.n_cached = self.n_generated = 0
        self.gain = NO_GAIN
        wanted = sys.maxsize if request.max_tokens is None else request.max_tokens
        self._max_tokens = (
            wanted if may_shift and not self.attachments else min(wanted, context_size - self.n_prompt)
        )
        self._text, self._indentation = TextStream(request.stop), Indentation(request.min_indent)
        self._preserved = preserved_tokens(request, vocabulary)
        self._n_drafts = self._n_drafted = self._n_predicted = self._n_predicted_accepted = 0
        self._accepted: list[int] = []
        self._started: float | None = None
        self._first_token: float | None = None
        if request.so_far:
            self._take_up(request.so_far)

    @property
    def room(self) -> int:
        """How many more tokens it may have, before its end or the context's."""
        return min(self._max_tokens - self.n_generated, self._context_size - len(self.tokens))

    @property
    def scorer(self) -> PromptScorer | None:
        """It has one for as long as it needs the logits of every token of its prompt."""
        return self._scorer if self._scorer and not self._scorer.is_done else None

    @property
    def text(self) -> Prefix:
        """It shares the job's list of tokens."""
        request = self.request
        n_prompt = self.n_prompt if request.cache_prompt else 0
        return Prefix(self.tokens, request.adapter_scales or (), n_prompt, self.attachments, request.owner)

    def common_length(self, prefix: Prefix) -> int:
        """How many of its first tokens it can take from the prefix."""
        return self.text.common_length(prefix) if self.request.cache_prompt else 0

    def resumable(self, n_common: int) -> int:
        """How many of so many tokens it can skip. It needs the logits of the last, and of any to score."""
        most = self.scorer.n_rows if self.scorer else len(self.tokens)
        length = min(n_common, most, len(self.tokens) - 1) if self.request.cache_prompt else 0
        return self.attachments.resumable(length)

    def part_at(self, length: int) -> ChatPart | None:
        """Returns the part of its chat, if it is one, that has the token after so many."""
        outline = self.request.outline
        return outline.part_at(self._ruler.place_after(length)) if outline.ends else None

    def start(self, n_cached: int) -> None:
        if self._started is None:
            self._started, self.n_cached = time.perf_counter(), n_cached

    def admitted_to(self, slot: int) -> Admitted:
        return Admitted(slot, self.prompt_text, self.n_prompt, self.n_cached, self.reuse or NO_REUSE)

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
        self.draft_state, self.forks = DraftState(self.sampler), ()
        return span

    def advance(self, logits: Iterable[Logits], draft: Draft) -> list[Token]:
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
        return Finished(reason, self._text.stop_string or "", truncated, self.usage())

    def _new_draft_state(self) -> DraftState:
        """Each round searches the prediction, so what no answer could reach of it is left out."""
        if not self._vocabulary.spells_any_text:
            return DraftState(self.sampler)
        prediction = self.request.prediction[: TOKEN_BYTES * self._context_size]
        copier = TextCopier(self._vocabulary, self.tokens, self.prompt_text, prediction)
        return DraftState(self.sampler, copier)

    def _text_of(self, kind: type, parts: Iterable[Any]) -> str:
        if issubclass(kind, int):
            return b"".join(map(self._vocabulary.piece, parts)).decode(errors="replace")
        return "".join(NATIVE_MARKER if isinstance(part, Medium) else part for part in parts)

    def _take_up(self, so_far: SoFar) -> None:
        """Take up an answer's earlier tokens. Their text has been sent, except what `_text` holds back."""
        for token in so_far.tokens:
            self.tokens.append(token)
            self._spell(token)
            self.shift()
        self._first_token = time.perf_counter() - so_far.generation_s
        self._started, self.n_cached = self._first_token - so_far.prompt_s, so_far.n_cached
        self.reuse = so_far.reuse

    def usage(self) -> Usage:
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
            gain=self.gain,
            n_predicted=self._n_predicted,
            n_predicted_accepted=self._n_predicted_accepted,
            reuse=self.reuse or NO_REUSE,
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

    def _emit(self, tokens: Sequence[int], details: Sequence[_Details], draft: Draft) -> list[Token]:
        """Make the events of accepted tokens. Those after the end of the answer's text are dropped again."""
        drafted, origins, events = draft.tokens, draft.origins, []
        self._n_drafts += bool(drafted)
        self._n_drafted += len(drafted)
        self._n_predicted += sum(draft.predicted)
        self._accepted += [0] * (len(drafted) - len(self._accepted))
        for place, (token, (logprobs, steering)) in enumerate(zip(tokens, details, strict=True)):
            if was_drafted := place < len(drafted) and token == drafted[place]:
                self._accepted[place] += 1
                self._n_predicted_accepted += draft.predicted[place]
            origin, text = origins[place] if was_drafted else Origin.TARGET, self._spell(token)
            usage = self.usage() if self.request.reports_usage else None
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
            whole = self._piece(token)
            piece = self._indentation.allowed(whole)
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
        return limit is not None and b"\n" in piece and self.usage().generation_ms > limit
