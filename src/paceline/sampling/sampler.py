"""Picking one request's tokens, the same way for a draft as for the answer."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.core.requests import Sampling
from paceline.native.passes import Floats, Ids
from paceline.native.top import top
from paceline.sampling.filters import candidates
from paceline.sampling.noise import gumbel

_RIVALS = 10  # confidence is a share among this many tokens, as llama-server's p_min is
_LARGEST = 1e30  # keeps adjusted logits, and differences between them, inside float32


class Sampler:
    """Stateless: a pick depends on the settings, the logits and the tokens so far, and nothing else.

    `history` is the prompt and what follows it, and `draft` any tokens assumed after that.
    """

    def __init__(self, sampling: Sampling, biases: Mapping[int, float], n_prompt: int) -> None:
        self._sampling, self._n_prompt = sampling, n_prompt
        self._biases = biases
        self._biased = np.array(list(biases), np.int64)
        self._bias_values = np.array(list(biases.values()), np.float64)
        penalties = (sampling.repeat_penalty, sampling.presence_penalty, sampling.frequency_penalty)
        self._penalises = sampling.repeat_last_n != 0 and penalties != (1, 0, 0)

    @cached_property
    def keeps_to_likely_tokens(self) -> bool:
        """Otherwise a sound drafter's few candidates may miss the pick, however sure it is among them."""
        is_narrow = self._sampling.temperature <= 1 or 0 < self._sampling.top_k <= 40
        return is_narrow and not (self._bias_values > 0).any()

    def pick(self, logits: Floats, history: Sequence[int]) -> int:
        """Biases and penalties are applied in place and then undone: a row can be a megabyte."""
        changed: list[tuple[Ids, Floats]] = []
        if self._biases:
            changed.append((self._biased, before := logits[self._biased]))
            logits[self._biased] = _bounded(before + self._bias_values)
        if self._penalises:
            counts = self._counts(history, ())
            changed.append((seen := np.fromiter(counts, np.int64), before := logits[seen]))
            logits[seen] = self._penalised(before, np.fromiter(counts.values(), np.float64))
        try:
            return self._pick(logits, len(history))
        finally:
            for ids, before in reversed(changed):
                logits[ids] = before

    def guess(
        self, tokens: Ids, logits: Floats, history: Sequence[int], draft: Sequence[int]
    ) -> tuple[int, float]:
        """What `pick` gives among a drafter's best tokens, and a confidence from 0 to 1 that it is right."""
        if self._biases and not self._biases.keys().isdisjoint(listed := tokens.tolist()):
            biases = np.array([self._biases.get(token, 0.0) for token in listed])
            logits = _bounded(logits + biases).astype(np.float32)
        if self._penalises:
            counts = self._counts(history, draft)
            repeats = np.array([counts.get(token, 0) for token in tokens.tolist()], np.float64)
            logits = np.where(repeats, self._penalised(logits, repeats), logits).astype(np.float32)
        greedy = self._sampling.temperature <= 0
        places = top(logits, _RIVALS) if greedy else candidates(logits, self._sampling)
        if not len(places):
            return 0, 0.0
        tokens, logits = tokens[places], logits[places]
        scores = (logits if greedy else self._race(tokens, logits, len(history) + len(draft))).tolist()
        best = max(scores)
        rivalry = sum(math.exp(score - best) for score in scores)
        return int(tokens[scores.index(best)]), 1 / rivalry if rivalry >= 1 else 0.0

    def forced(self, history: Sequence[int], draft: Sequence[int]) -> Sequence[int]:
        """The tokens that `pick` is bound to give next, whatever the logits."""
        return ()

    def shift(self, history: Sequence[int], count: int) -> None:
        """`history` is about to lose `count` tokens."""
        self._n_prompt -= count

    def _pick(self, logits: Floats, length: int) -> int:
        if self._sampling.temperature <= 0:
            if math.isfinite(logits[best := int(logits.argmax())]):
                return best
        elif len(ids := candidates(logits, self._sampling)):
            return int(ids[self._race(ids, logits[ids], length).argmax() if len(ids) > 1 else 0])
        raise ComputeError("no token can be picked: all are banned, or the model's logits are not numbers")

    def _race(self, tokens: Ids, logits: Floats, length: int) -> NDArray[np.float64]:
        """Gumbel-max: the token with the highest `logit + T * noise` is a draw from softmax(logit / T)."""
        noise = gumbel(self._sampling.seed, length - self._n_prompt, tokens)
        return logits + min(self._sampling.temperature, _LARGEST) * noise

    def _counts(self, history: Sequence[int], draft: Sequence[int]) -> Counter[int]:
        window = slice(-max(self._sampling.repeat_last_n, 0), None)
        return Counter([*history[window], *draft][window])

    def _penalised(self, logits: Floats, repeats: NDArray[np.float64]) -> NDArray[np.float64]:
        sampling, values = self._sampling, logits.astype(np.float64)
        if sampling.repeat_penalty != 1:
            values = np.where(values > 0, values / sampling.repeat_penalty, values * sampling.repeat_penalty)
        return _bounded(values - (repeats * sampling.frequency_penalty + sampling.presence_penalty))


def _bounded(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(logits < -_LARGEST, -np.inf, np.minimum(logits, _LARGEST))


def log_probabilities(logits: Floats, token: int, count: int) -> list[tuple[int, float]]:
    """Of `token` and then of the `count` likeliest, before any bias, penalty or filter."""
    best = logits.max()
    total = best + np.log(np.exp(logits - best).sum())
    ids = [token, *(top(logits, count).tolist() if count else ())]
    return list(zip(ids, (logits[ids] - total).clip(-_LARGEST).tolist(), strict=True))
