"""Picking one request's tokens, the same way for a draft as for the answer."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from paceline.core.errors import ComputeError, RequestError
from paceline.core.requests import Generate, Sampling
from paceline.native.device_logits import DeviceLogits
from paceline.native.draw import Filters, draw
from paceline.native.passes import Floats, Ids, Logits
from paceline.native.top import best_of, top
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.adjustments import Adjustments, penalises, token_biases
from paceline.worker.sampling.chain import SamplerChain, split_samplers
from paceline.worker.sampling.constraint import Constraint, constraint_for
from paceline.worker.sampling.filters import FEW, LARGEST, candidates
from paceline.worker.sampling.noise import Noise

_RIVALS = 10  # confidence is a share among this many tokens, as llama-server's p_min is
_PATIENCE = 8  # how many more refused tokens than allowed ones make a mask the quicker way
_MOST_REFUSALS = 256
_BANNED = np.float32(-np.inf)
_NO_TOKEN = "no token can be picked: all are banned, or the model's logits are not numbers"


class Draw(NamedTuple):
    """A token, and those that it was drawn from."""

    token: int
    tokens: list[int] | Ids
    logits: list[float] | Floats


class Foresight(NamedTuple):
    """All that a guess depends on, where that is only its candidates."""

    noise: Noise
    first_index: int
    filters: Filters


class Sampler:
    """`history` is the prompt and the answer so far, and `draft` any tokens assumed after that.

    With a constraint or a chain, each `history` must go on from the last.
    """

    def __init__(
        self,
        sampling: Sampling,
        biases: Mapping[int, float],
        n_prompt: int,
        *,
        choice: int = 0,
        chain: SamplerChain | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        self._sampling, self._chain, self._constraint = sampling, chain, constraint
        self._feedback = chain.feedback if chain else None
        self._start = self._n_followed = n_prompt  # places in the history
        self._noise, self._temperature = Noise(sampling.seed, choice), min(sampling.temperature, LARGEST)
        self._adjustments = Adjustments(sampling, biases) if biases or penalises(sampling) else None
        self._is_greedy = sampling.temperature <= 0
        self._n_best = 1 if self._is_greedy else sampling.top_k if 0 < sampling.top_k <= FEW else None
        if self._is_greedy:
            self._filters = Filters(top_k=_RIVALS)
        else:  # With a chain, `sampling` has no filters of its own.
            self._filters = Filters(self._n_best or 0, sampling.top_p, sampling.min_p, self._temperature)
        self._is_plain = not (chain or penalises(sampling))
        is_narrow = sampling.temperature <= 1 or 0 < sampling.top_k <= 40
        self._is_narrow = is_narrow and not chain and not any(bias > 0 for bias in biases.values())

    @classmethod
    def of(cls, request: Generate, prompt: Sequence[int], vocabulary: Vocabulary, n_ctx: int) -> "Sampler":
        biases, (own, names) = token_biases(request.sampling, vocabulary), split_samplers(request.sampling)
        if request.grammar and vocabulary.ends and all(biases.get(t) == -math.inf for t in vocabulary.ends):
            raise RequestError("a grammar needs an end token, and ignore_eos or logit_bias bans them all")
        if sum(bias < -LARGEST for bias in biases.values()) >= vocabulary.size:
            raise RequestError("logit_bias and ignore_eos ban every token")
        if chain := SamplerChain(names, request.sampling, vocabulary, n_ctx) if names else None:
            chain.tell(prompt)
            if chain.feedback and request.so_far and request.so_far.steering is not None:
                chain.feedback.steering = request.so_far.steering
        constraint = constraint_for(request, vocabulary)
        return cls(own, biases, len(prompt), choice=request.choice, chain=chain, constraint=constraint)

    @property
    def keeps_to_likely_tokens(self) -> bool:
        """If it does not, a sound drafter's few candidates may miss the pick, however sure it is."""
        return self._is_narrow and not (self._constraint and self._constraint.binds)

    @property
    def unenforced(self) -> tuple[str, ...]:
        return self._constraint.unenforced if self._constraint else ()

    @property
    def steering(self) -> float | None:
        return self._feedback.steering if self._feedback else None

    def pick(self, logits: Logits, history: Sequence[int]) -> int:
        return self._pick(logits, history).token

    def pick_with_chances(
        self, logits: Logits, history: Sequence[int], count: int
    ) -> list[tuple[int, float]]:
        """Pick, and return log-probabilities after every sampler. Tokens with no chance are left out."""
        token, tokens, values = self._pick(logits, history)
        tokens, shifted = np.asarray(tokens), np.asarray(values, np.float64) - np.max(values)
        scaled = (shifted / max(self._temperature, 1 / LARGEST)).clip(-LARGEST).astype(np.float32)
        own, *best = log_probabilities(scaled, int((tokens == token).argmax()), count)
        return [(int(tokens[place]), value) for place, value in [own, *(p for p in best if math.exp(p[1]))]]

    def guess(
        self, ids: list[int], values: list[float], history: Sequence[int], draft: Sequence[int]
    ) -> tuple[int, float]:
        """Returns what `pick` gives among a drafter's best tokens, and a confidence in it from 0 to 1.

        `ids` are sorted best first, and `values` are their logits.
        """
        constraint = self._constraint and self._followed(history, self._constraint).after(draft)
        if constraint and constraint.forced:
            return constraint.forced[0], 1.0
        if self._adjustments:
            ids, values = self._adjustments.rerank(ids, values, history, draft)
        if constraint and (constraint.binds or not all(map(constraint.allows, ids[:1]))):
            places = [place for place, token in enumerate(ids) if constraint.allows(token)]
            ids, values = [ids[place] for place in places], [values[place] for place in places]
        index = len(history) + len(draft) - self._start
        if self._chain and not self._is_greedy:
            arrays = np.array(ids, np.int64), np.array(values, np.float32)
            ids, values = (
                one.tolist() for one in self._chain.narrow(*arrays, self._noise, index, is_guess=True)
            )
        place, n_kept, confidence = draw(ids, values, self._filters, self._noise.key(index))
        return (ids[place], confidence) if n_kept else (0, 0.0)

    def foresight(self, history: Sequence[int]) -> Foresight | None:
        """Returns None if penalties, a chain or a grammar would often change the next guesses."""
        if not self._is_plain or (self._constraint and self._constraint.binds):
            return None
        return Foresight(self._noise, len(history) - self._start, self._filters)

    def forced(self, history: Sequence[int], draft: Sequence[int]) -> Sequence[int]:
        """Returns the tokens that `pick` is bound to give next, whatever the logits."""
        return self._followed(history, self._constraint).after(draft).forced if self._constraint else ()

    def shift(self, history: Sequence[int], count: int) -> None:
        """`history` is about to lose `count` tokens."""
        self._follow(history)
        self._start, self._n_followed = self._start - count, self._n_followed - count

    def _followed(self, history: Sequence[int], constraint: Constraint) -> Constraint:
        self._follow(history)
        return constraint

    def _follow(self, history: Sequence[int]) -> None:
        if new := history[self._n_followed :]:
            self._n_followed = len(history)
            if self._chain:
                self._chain.tell(new)
            if self._constraint:
                for token in new:
                    self._constraint.advance(token)

    def _pick(self, logits: Logits, history: Sequence[int]) -> Draw:
        if self._constraint or self._chain:
            self._follow(history)
        if (constraint := self._constraint) and constraint.forced:
            token = constraint.forced[0]
            return Draw(token, [token], [0.0])
        index, before = len(history) - self._start, None
        if isinstance(logits, DeviceLogits):
            settled = self._draw_if_settled(logits, history, index)
            if settled:
                return settled
            logits = logits.whole()
        if self._adjustments:
            logits, before = self._adjustments.apply(logits, history)
        try:
            drawn = self._draw_bound(logits, index, constraint) if constraint else self._draw(logits, index)
        finally:
            if before:
                Adjustments.undo(logits, before)
        if self._feedback:
            self._feedback.learn(drawn.token)
        return drawn

    def _draw_if_settled(self, row: DeviceLogits, history: Sequence[int], index: int) -> Draw | None:
        """Draws from a row's best few tokens, or returns None if the rest of the row could change the draw.

        No other token's logit is above the last of these, and adjustments that only lower keep it so.
        """
        adjustments, constraint = self._adjustments, self._constraint
        if not self._n_best or (adjustments and not adjustments.only_lower):
            return None
        tokens, logits = row.best()
        if not math.isfinite(sum(logits)):
            return None
        floor = logits[-1]
        if adjustments:
            tokens, logits = adjustments.rerank(tokens, logits, history, ())
        places = (place for place, logit in enumerate(logits) if logit > floor)
        if constraint and constraint.binds:
            places = (place for place in places if constraint.allows(tokens[place]))
        if len(kept := list(islice(places, self._n_best))) < self._n_best:
            return None
        drawn = self._draw_from_best([tokens[at] for at in kept], [logits[at] for at in kept], index)
        return drawn if not constraint or constraint.allows(drawn.token) else None

    def _draw(self, logits: Floats, index: int) -> Draw:
        if self._is_greedy and math.isfinite(logit := logits.item(best := int(logits.argmax()))):
            return Draw(best, [best], [logit])
        if self._n_best:
            return self._draw_from_best(*best_of(logits, self._n_best), index)
        return self._draw_from_all(logits, index)

    def _draw_bound(self, logits: Floats, index: int, constraint: Constraint) -> Draw:
        """The filters see only the tokens that the grammar allows."""
        if constraint.binds:
            if self._n_best and (best := _best_allowed(logits, self._n_best, constraint)):
                return self._draw_from_best(best, logits[best].tolist(), index)
            logits = np.where(constraint.mask(), logits, _BANNED)
        for _ in range(_MOST_REFUSALS):
            drawn = self._draw(logits, index)
            if constraint.allows(drawn.token):
                return drawn
            logits = logits.copy()
            logits[drawn.token] = _BANNED
        raise ComputeError(_NO_TOKEN)

    def _draw_from_best(self, tokens: list[int], logits: list[float], index: int) -> Draw:
        place, n_kept, _ = draw(tokens, logits, self._filters, self._noise.key(index))
        if not n_kept:
            raise ComputeError(_NO_TOKEN)
        return Draw(tokens[place], tokens[:n_kept], logits[:n_kept])

    def _draw_from_all(self, logits: Floats, index: int) -> Draw:
        if self._chain:
            everyone = np.arange(len(logits))
            tokens, logits = self._chain.narrow(everyone, logits, self._noise, index, is_guess=False)
        else:
            tokens = candidates(logits, self._sampling)
            logits = logits[tokens]
        if not len(tokens):
            raise ComputeError(_NO_TOKEN)
        scores = logits + self._temperature * self._noise.gumbel(index, tokens)
        return Draw(int(tokens[scores.argmax()]), tokens, logits)


def _best_allowed(logits: Floats, count: int, constraint: Constraint) -> list[int]:
    """Ask the grammar about the best tokens in turn. Returns none if it refuses too many for that."""
    allowed: list[int] = []
    for n_asked, token in enumerate(top(logits, 2 * count + _PATIENCE).tolist()):
        if n_asked > 2 * len(allowed) + _PATIENCE:
            break
        if constraint.allows(token):
            allowed.append(token)
            if len(allowed) == count:
                return allowed
    return []


def log_probabilities(logits: Floats, token: int, count: int) -> list[tuple[int, float]]:
    """Returns those of `token` and then of the `count` likeliest, before any bias, penalty or filter."""
    best = logits.max()
    total = best + np.log(np.exp(logits - best).sum())
    ids = [token, *(top(logits, count).tolist() if count else ())]
    return list(zip(ids, (logits[ids] - total).clip(-LARGEST).tolist(), strict=True))
