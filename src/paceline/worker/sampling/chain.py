"""The rarer samplers, and any samplers in an unusual order, applied in turn to the whole row of logits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial

import numpy as np

from paceline.core.errors import RequestError
from paceline.core.requests import Sampling
from paceline.native.filters import Filter, new_filter
from paceline.native.passes import Floats, Ids
from paceline.native.top import top
from paceline.native.vocabulary import Vocabulary
from paceline.worker.sampling.adjustments import penalises
from paceline.worker.sampling.feedback import AdaptiveP, Mirostat, log_softmax
from paceline.worker.sampling.filters import LARGEST
from paceline.worker.sampling.noise import Noise

Narrowing = Callable[[Ids, Floats], tuple[Ids, Floats]]

_USUAL = ("top_k", "top_p", "min_p", "temperature")
_NOT_FOR_GUESSES = ("penalties", "dry", "top_n_sigma")  # these need the real history or the whole row
_MOST_SAMPLERS = 32
_MOST_FOR_INFILL = 256  # the infill sampler compares every pair of tokens
_COLDEST = 1e-6


def split_samplers(sampling: Sampling) -> tuple[Sampling, Sequence[str]]:
    """Returns the settings for the sampler's own fast path, and the samplers that need a `SamplerChain`."""
    _check(sampling)
    names = ["temperature", "mirostat"] if sampling.mirostat else _active_samplers(sampling)
    own = sampling
    if names[:1] == ["penalties"]:
        del names[0]
    else:
        own = replace(own, repeat_last_n=0)
    is_usual = names == [name for name in _USUAL if name in names]
    is_usual &= sampling.min_keep <= 1 and sampling.dynatemp_range <= 0
    neutral = Sampling(temperature=1, top_k=0, top_p=1, min_p=0)
    unused = [name for name in _USUAL if not (is_usual and name in names)]
    return replace(own, **{name: getattr(neutral, name) for name in unused}), () if is_usual else names


def _check(sampling: Sampling) -> None:
    for field in fields(sampling):
        if isinstance(value := getattr(sampling, field.name), float) and math.isnan(value):
            raise RequestError(f"{field.name} must be a number")
    if sampling.repeat_penalty <= 0:
        raise RequestError("repeat_penalty must be more than 0")
    if sampling.mirostat not in (0, 1, 2):
        raise RequestError("mirostat must be 0, 1 or 2")
    if len(sampling.samplers) > _MOST_SAMPLERS:
        raise RequestError(f"samplers can have at most {_MOST_SAMPLERS} entries")


def _active_samplers(sampling: Sampling) -> list[str]:
    acts = {
        "penalties": penalises(sampling),
        "dry": sampling.dry_multiplier != 0 and sampling.dry_base >= 1 and sampling.dry_penalty_last_n != 0,
        "top_n_sigma": sampling.top_n_sigma > 0,
        "top_k": sampling.top_k > 0,
        "typ_p": sampling.typical_p < 1,
        "top_p": sampling.top_p < 1,
        "min_p": sampling.min_p > 0,
        "xtc": sampling.xtc_probability > 0 and sampling.xtc_threshold <= 0.5,
        "temperature": sampling.temperature != 1 or sampling.dynatemp_range > 0,
        "infill": True,
        "adaptive_p": sampling.adaptive_target >= 0,
    }
    if unknown := [name for name in sampling.samplers if name not in acts]:
        raise RequestError(f"there is no sampler {unknown[0]!r}; they are {', '.join(acts)}")
    names = [name for name in sampling.samplers if acts[name]]
    return [name for name in names if name != "adaptive_p"] + ["adaptive_p"] * ("adaptive_p" in names)


class SamplerChain:
    """Samplers that narrow the tokens in turn. The caller draws from what is left at temperature 1."""

    def __init__(
        self, names: Sequence[str], sampling: Sampling, vocabulary: Vocabulary, context_size: int
    ) -> None:
        self._xtc_chance = sampling.xtc_probability
        self._narrowings = [(name, _narrowing(name, sampling, vocabulary, context_size)) for name in names]
        last = self._narrowings[-1][1]
        self.feedback = last if isinstance(last, Mirostat | AdaptiveP) else None

    def tell(self, tokens: Sequence[int]) -> None:
        """Tells the samplers that these tokens were added to the history."""
        for _, narrowing in self._narrowings:
            if isinstance(narrowing, Filter):
                narrowing.tell(tokens)

    def narrow(
        self, tokens: Ids, logits: Floats, noise: Noise, index: int, *, is_guess: bool
    ) -> tuple[Ids, Floats]:
        tokens, logits = _finite(tokens, logits)
        with np.errstate(all="ignore"):  # a request's numbers may be anything
            for name, narrowing in self._narrowings:
                if is_guess and name in _NOT_FOR_GUESSES:
                    continue
                if len(tokens) and (name != "xtc" or noise.toss(index, self._xtc_chance)):
                    tokens, logits = _finite(*narrowing(tokens, logits))
        return tokens, logits


def _narrowing(name: str, sampling: Sampling, vocabulary: Vocabulary, context_size: int) -> Narrowing:
    match name:
        case "top_k":
            return partial(_best, sampling.top_k)
        case "temperature":
            return partial(_temper, sampling)
        case "mirostat":
            return Mirostat(sampling, vocabulary.size)
        case "adaptive_p":
            return AdaptiveP(sampling)
        case "infill":
            return partial(_infill, new_filter(name, sampling, vocabulary, context_size))
        case _:
            return new_filter(name, sampling, vocabulary, context_size)


def _finite(tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
    if len(logits) and not -LARGEST <= logits.min() <= logits.max() <= LARGEST:
        kept = logits > -np.inf
        return tokens[kept], logits[kept].clip(-LARGEST, LARGEST)
    return tokens, logits


def _best(count: int, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
    best = top(logits, count)
    return tokens[best], logits[best]


def _temper(sampling: Sampling, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
    """Applies the temperature.

    A dynamic temperature rises over its range with the entropy, taken as a share of the greatest possible.
    """
    temperature, reach = sampling.temperature, sampling.dynatemp_range
    if reach > 0 and len(tokens) > 1 and not sampling.mirostat:
        log_chances = log_softmax(logits)
        share = -(np.exp(log_chances) * log_chances).sum() / math.log(len(tokens))
        coldest = max(temperature - reach, 0)
        temperature = coldest + (temperature + reach - coldest) * float(share**sampling.dynatemp_exponent)
    if temperature >= _COLDEST:
        return tokens, logits / min(temperature, LARGEST)
    return _best(1, tokens, logits)


def _infill(infill: Filter, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
    return infill(*_best(_MOST_FOR_INFILL, tokens, logits))
