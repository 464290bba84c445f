"""Biases and repetition penalties: what changes single logits before any filter sees them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from paceline.core.requests import Sampling
from paceline.native.passes import Floats
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.filters import FEW, LARGEST


def token_biases(sampling: Sampling, vocabulary: Vocabulary) -> dict[int, float]:
    """An id that the vocabulary lacks is skipped, since clients send the same biases to every model."""
    biases: dict[int, float] = defaultdict(float)
    for what, bias in sampling.logit_bias:
        if isinstance(what, int) and not 0 <= what < vocabulary.size:
            continue
        for token in vocabulary.tokenize((what,), add_special=False, parse_special=False):
            biases[token] += bias
    banned = [*vocabulary.suppressed, *(vocabulary.ends if sampling.ignore_eos else ())]
    return biases | dict.fromkeys(banned, -math.inf)


def penalises(sampling: Sampling) -> bool:
    sizes = (sampling.repeat_penalty, sampling.presence_penalty, sampling.frequency_penalty)
    return sampling.repeat_last_n != 0 and sizes != (1, 0, 0)


class Adjustments:
    def __init__(self, sampling: Sampling, biases: Mapping[int, float]) -> None:
        self._biases = {token: _bounded(bias) for token, bias in biases.items()}
        self._bias_row: Floats | None = None
        self._window = slice(-max(sampling.repeat_last_n, 0), None) if penalises(sampling) else slice(0)
        self._repeat, self._frequency = sampling.repeat_penalty, sampling.frequency_penalty
        self._presence = sampling.presence_penalty
        sizes = [self._repeat - 1, self._frequency, self._presence] if penalises(sampling) else []
        self.only_lower = min(sizes, default=0) >= 0 >= max(biases.values(), default=0)

    def apply(self, logits: Floats, history: Sequence[int]) -> tuple[Floats, dict[int, float]]:
        """Returns the adjusted row, and the earlier logits that `undo` needs.

        It changes `logits` in place where it can, because a row can be a megabyte.
        """
        biases, before = self._biases, {}
        if len(biases) > FEW:
            logits, biases = logits + self._dense_biases(len(logits)), {}
        row = _cells(logits)
        for token, bias in biases.items():
            before[token] = logit = row[token]
            row[token] = _bounded(logit + bias)
        for token, count in Counter(history[self._window]).items():
            logit = row[token]
            before.setdefault(token, logit)
            row[token] = self._penalised(logit, count)
        return logits, before

    @staticmethod
    def undo(logits: Floats, before: Mapping[int, float]) -> None:
        row = _cells(logits)
        for token, logit in before.items():
            row[token] = logit

    def rerank(
        self, tokens: list[int], logits: list[float], history: Sequence[int], draft: Sequence[int]
    ) -> tuple[list[int], list[float]]:
        """Adjusts the logits of a few tokens. The tokens are given best first, and are returned so too."""
        recent = [*history[self._window], *draft][self._window]
        if self._biases.keys().isdisjoint(tokens) and set(tokens).isdisjoint(recent):
            return tokens, logits
        counts, adjusted = Counter(recent), {}
        for token, logit in zip(tokens, logits, strict=True):
            logit = _bounded(logit + self._biases.get(token, 0))
            adjusted[token] = self._penalised(logit, counts[token]) if token in counts else logit
        tokens = sorted(adjusted, key=adjusted.__getitem__, reverse=True)
        return tokens, [adjusted[token] for token in tokens]

    def _dense_biases(self, size: int) -> Floats:
        if self._bias_row is None:
            self._bias_row = np.zeros(size, np.float32)
            self._bias_row[list(self._biases)] = list(self._biases.values())
        return self._bias_row

    def _penalised(self, logit: float, count: int) -> float:
        logit = logit / self._repeat if logit > 0 else logit * self._repeat
        return _bounded(logit - (count * self._frequency + self._presence))


def _cells(logits: Floats) -> "memoryview[float]":
    """Returns a view of the row, through which reaching a few logits costs less than one numpy call."""
    return logits.data.cast("B").cast("f")


def _bounded(logit: float) -> float:
    return LARGEST if logit > LARGEST else logit if logit >= -LARGEST else -math.inf
