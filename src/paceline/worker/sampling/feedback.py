"""Samplers that steer by how likely their earlier picks were.

libllama's versions are not used, because they draw from their own random numbers.
"""

import math

import numpy as np
from numpy.typing import NDArray

from paceline.core.requests import Sampling
from paceline.native.passes import Floats, Ids
from paceline.native.top import top

_ZIPF_TOKENS = 100  # Mirostat 1 fits Zipf's law to this many of the best tokens
_PEAK_WIDTH, _PEAK_SHARPNESS = 0.3, 10


def log_softmax(logits: Floats) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


class Mirostat:
    """Cuts the tail so that the picks' surprise averages tau bits."""

    def __init__(self, sampling: Sampling, n_vocab: int) -> None:
        self._sampling, self._n_vocab = sampling, n_vocab
        self.steering = 2 * sampling.mirostat_tau  # the greatest surprise that a token may have

    def __call__(self, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
        count = self._zipf_count(logits) if self._sampling.mirostat == 1 else self._plain_count(logits)
        best = top(logits, int(min(count, len(logits))) if count >= 1 else 1)
        self._last = tokens[best], logits[best]
        return self._last

    def learn(self, token: int) -> None:
        """Updates the steering. `token` must have been picked from what the last call left."""
        surprise = -_log_chance(token, *self._last) / math.log(2)
        self.steering -= self._sampling.mirostat_eta * (surprise - self._sampling.mirostat_tau)

    def _plain_count(self, logits: Floats) -> float:
        return int(np.count_nonzero(log_softmax(logits) >= -self.steering * math.log(2)))

    def _zipf_count(self, logits: Floats) -> float:
        drops = -np.diff(logits[top(logits, _ZIPF_TOKENS)].astype(np.float64))
        steps = np.diff(np.log(np.arange(1, len(drops) + 2)))
        exponent = steps @ drops / (steps @ steps)
        excess = exponent - 1
        return float((excess * np.exp2(self.steering) / (1 - self._n_vocab**-excess)) ** (1 / exponent))


class AdaptiveP:
    """Favours tokens whose chance is near an aim, which is set so that the picks average the target."""

    def __init__(self, sampling: Sampling) -> None:
        self._target = self.steering = min(sampling.adaptive_target, 1)  # `steering` is the running average
        self._decay = min(max(sampling.adaptive_decay, 0), 0.99)

    def __call__(self, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
        self._last = tokens, logits
        aim = min(max(2 * self._target - self.steering, 0), 1)
        distances = np.abs(np.exp(log_softmax(logits)) - aim) / _PEAK_WIDTH
        return tokens, (-_PEAK_SHARPNESS * distances**2 / (1 + distances)).astype(np.float32)

    def learn(self, token: int) -> None:
        """Updates the steering. `token` must have been picked from what the last call left."""
        self.steering += (1 - self._decay) * (math.exp(_log_chance(token, *self._last)) - self.steering)


def _log_chance(token: int, tokens: Ids, logits: Floats) -> float:
    return float(log_softmax(logits)[tokens == token][0])
