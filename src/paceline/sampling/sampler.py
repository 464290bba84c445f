"""Picking one request's tokens, the same way for a draft as for the answer."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.core.requests import Sampling
from paceline.native.passes import Floats
from paceline.sampling.filters import Ids, candidates, top
from paceline.sampling.noise import gumbel

_RIVALS = 10  # confidence is a share among this many tokens, as llama-server's p_min is
_LARGEST = 1e30  # keeps adjusted logits, and differences between them, inside float32


class Sampler:
    """Stateless: a pick depends on the settings, the logits and the tokens so far, and nothing else.

    `history` is the prompt and what follows it, and `draft` any tokens assumed after that.
    """

    def __init__(self, sampling: Sampling, biases: Mapping[int, float], n_prompt: int) -> None:
        self._sampling, self._n_prompt = sampling, n_prompt
        self._biases = np.array(list(biases.values()), np.float64)
        self._biased = np.array(list(biases), np.intp)
        penalties = (sampling.repeat_penalty, sampling.presence_penalty, sampling.frequency_penalty)
        self._penalises = sampling.repeat_last_n != 0 and penalties != (1, 0, 0)

    def pick(self, logits: Floats, history: Sequence[int]) -> int:
        logits = self._adjust(logits, history, ())
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ComputeError(
                "no token can be picked: all are banned, or the model's logits are not numbers"
            )
        if self._sampling.temperature <= 0:
            return best
        ids, scores = self._race(logits, logits[best], len(history))
        return int(ids[scores.argmax()])

    def guess(self, logits: Floats, history: Sequence[int], draft: Sequence[int]) -> tuple[int, float]:
        """What `pick` gives for a drafter's logits, and a confidence from 0 to 1 that the target agrees."""
        logits = self._adjust(logits, history, draft)
        if not math.isfinite(best := logits.max()):
            return 0, 0.0
        if self._sampling.temperature <= 0:
            ids = top(logits, _RIVALS)
            scores = logits[ids].astype(np.float64)
        else:
            ids, scores = self._race(logits, best, len(history) + len(draft))
        winner = scores.argmax()
        return int(ids[winner]), float(1 / np.exp(scores - scores[winner]).sum())

    def _race(self, logits: Floats, best: float, length: int) -> tuple[Ids, NDArray[np.float64]]:
        """Gumbel-max: the token with the highest `logit + T * noise` is a draw from softmax(logit / T)."""
        ids = candidates(logits, best, self._sampling)
        noise = gumbel(self._sampling.seed, length - self._n_prompt, ids)
        return ids, logits[ids] + min(self._sampling.temperature, _LARGEST) * noise

    def _adjust(self, logits: Floats, history: Sequence[int], draft: Sequence[int]) -> Floats:
        """Biases, then penalties, on a copy."""
        if not (self._penalises or len(self._biased)):
            return logits
        logits, sampling = logits.copy(), self._sampling
        logits[self._biased] = _bounded(logits[self._biased] + self._biases)
        if self._penalises:
            window = slice(-sampling.repeat_last_n if sampling.repeat_last_n > 0 else 0, None)
            counts = Counter([*history[window], *draft][window])
            ids, repeats = np.fromiter(counts, np.intp), np.fromiter(counts.values(), np.float64)
            seen = logits[ids].astype(np.float64)
            seen = np.where(seen > 0, seen / sampling.repeat_penalty, seen * sampling.repeat_penalty)
            logits[ids] = _bounded(seen - repeats * sampling.frequency_penalty - sampling.presence_penalty)
        return logits


def _bounded(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(logits < -_LARGEST, -np.inf, np.minimum(logits, _LARGEST))


def log_probabilities(logits: Floats, token: int, count: int) -> list[tuple[int, float]]:
    """Of `token` and then of the `count` likeliest, before any bias, penalty or filter."""
    best = logits.max()
    total = best + np.log(np.exp(logits - best).sum())
    ids = [token, *(top(logits, count).tolist() if count else ())]
    return list(zip(ids, (logits[ids] - total).clip(-_LARGEST).tolist(), strict=True))
